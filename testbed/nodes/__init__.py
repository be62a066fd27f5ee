"""A cluster of two real nodes on one Linux machine, in namespaces of its own. `make test-nodes` runs tests in it."""
