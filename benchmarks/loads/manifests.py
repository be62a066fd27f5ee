"""Builders for the parts of manifests that the loads have in common."""

from benchmarks.workloads import HOST, Json

GPU = "nvidia.com/gpu"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
SUBMIT_AT, RUN_FOR = "sim.pumice/submit-at", "sim.pumice/run-for"

_API_VERSIONS = {
    "Deployment": "apps/v1",
    "HyperNode": "topology.volcano.sh/v1alpha1",
    "Job": "batch.volcano.sh/v1alpha1",
    "Node": "v1",
    "Pod": "v1",
    "PodDisruptionBudget": "policy/v1",
    "PodGroup": "scheduling.volcano.sh/v1beta1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "Queue": "scheduling.volcano.sh/v1beta1",
}


def manifest(
    kind: str,
    name: str,
    namespace: str = "",
    labels: Json | None = None,
    annotations: Json | None = None,
    **fields: object,
) -> Json:
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    given = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": _API_VERSIONS[kind], "kind": kind, "metadata": given, **fields}


def rack(name: str) -> Json:
    """A HyperNode of the nodes whose label `rack` has its name."""
    member = {"type": "Node", "selector": {"labelMatch": {"matchLabels": {"rack": name}}}}
    return manifest("HyperNode", name, spec={"tier": 1, "members": [member]})


def within_tier(tier: int) -> Json:
    return {"mode": "hard", "highestTierAllowed": tier}


def one_per_host(labels: Json) -> Json:
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": labels}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def preferred_spread(key: str, labels: Json) -> list[Json]:
    selector = {"matchLabels": labels}
    return [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}]
