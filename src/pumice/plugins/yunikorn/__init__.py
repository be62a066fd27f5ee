"""Applications in a configured tree of queues, as a YuniKorn `queues.yaml` describes them."""
