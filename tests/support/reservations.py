"""Short manifests for tests of Reservations. Times are hours since the start of a simulation."""

from pumice.api.times import format_time, parse_time
from tests.support import manifests
from tests.support.timelines import clock_annotations

HOUR = 3600
RUN_TIME, CHECKPOINTS = "scheduling.pumice/expected-run-time", "scheduling.pumice/checkpoint-interval"


def at_hour(hour):
    return format_time(parse_time("2026-01-01T00:00:00Z") + hour * HOUR)


def reservation(name, start, hours, nodes=None, *queues, rack=None, clock=None, **spec):
    spec |= {"start": at_hour(start) if not isinstance(start, str) else start, "duration": f"{hours}h"}
    spec |= {"nodes": nodes, "queues": list(queues), "nodeSelector": rack and {"matchLabels": {"rack": rack}}}
    notes = clock_annotations(**clock or {})
    spec = {field: value for field, value in spec.items() if value}
    return manifests.manifest("scheduling.pumice/v1alpha1", "Reservation", name, annotations=notes, spec=spec)


def gpu_nodes(racks):
    """A node of 8 GPUs for each letter, which names its rack."""
    return [manifests.node(f"n{index}", 64, gpus=8, labels={"rack": rack}) for index, rack in enumerate(racks)]


def later(manifest, **clock):
    """The manifest with `sim.pumice/*` annotations."""
    metadata = manifest["metadata"]
    return manifest | {
        "metadata": metadata | {"annotations": metadata.get("annotations", {}) | clock_annotations(**clock)}
    }
