"""The compiler of YuniKorn's `queues.yaml`."""
