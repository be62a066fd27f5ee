"""A real Kubernetes control plane on loopback, for benchmarks, live tests and demos. It is no part of the package."""
