"""Short manifests and configurations for tests of queues and eviction. Amounts are CPUs unless they are a mapping."""

from collections import Counter

from tests.support import manifests
from tests.support.timelines import clock_annotations
from tests.support.volcano import queue as volcano_queue

QUEUE = "scheduling.volcano.sh/queue-name"
PRIORITIES = {"low": 10, "mid": 100, "high": 1000}
CLASSES = [manifests.priority_class(name, value) for name, value in PRIORITIES.items()]
UNGUARDED_GANG = {"name": "gang", "enablePreemptable": False, "enableReclaimable": False}


def tiers(actions, first=(), second=(), *, gang=UNGUARDED_GANG, **fields):
    """`priority`, `gang` and `first`, then `predicates` and `second`. A plugin is a name or a whole entry."""
    listed = ("priority", gang, *first), ("predicates", *second)
    plugins = [[{"name": each} if isinstance(each, str) else each for each in tier] for tier in listed]
    return {"actions": f"enqueue, allocate, {actions}", "tiers": [{"plugins": tier} for tier in plugins]} | fields


def queue(name, *, deserved=None, capability=None, guarantee=None, state=None, notes=None, at=None, **spec):
    given = {"deserved": deserved, "capability": capability}
    spec |= {field: _amounts(amount) for field, amount in given.items() if amount is not None}
    if guarantee is not None:
        spec["guarantee"] = {"resource": _amounts(guarantee)}
    return volcano_queue(name, spec, state=state, meta=notes and {"annotations": notes}, **_given(submit_at=at))


def queue_rules(name, *, at=None, **spec):
    """A QueuePolicy with any fields."""
    annotations = clock_annotations(**_given(submit_at=at))
    return manifests.manifest("scheduling.pumice/v1alpha1", "QueuePolicy", name, annotations=annotations, spec=spec)


def queue_policy(name, *namespaces):
    return manifests.manifest("scheduling.pumice/v1alpha1", "QueuePolicy", name, spec={"namespaces": list(namespaces)})


def team(name, own_queue):
    """A Namespace that names its queue."""
    return manifests.manifest("v1", "Namespace", name, annotations={QUEUE: own_queue})


def pod(name, cpu=1, priority=None, *, queue=None, on=None, grace=None, at=None, run_for=None, notes=None, **keywords):
    annotations = clock_annotations(**_given(submit_at=at, run_for=run_for)) | _given(**{QUEUE: queue}) | (notes or {})
    spec = _given(priorityClassName=priority, nodeName=on, terminationGracePeriodSeconds=grace)
    return manifests.pod(name, cpu, annotations=annotations, **spec | keywords)


def job(name, replicas, cpu=1, priority=None, *, minimum=None, queue=None, at=None, notes=None, **keywords):
    """A Volcano Job, which makes its evicted pods again. They are NAME-w-0 and so on, and take `keywords` as `pod`."""
    made = pod(name, cpu, **keywords)
    template = {"metadata": {key: value for key, value in made["metadata"].items() if key != "name"}}
    minimum = minimum or replicas
    task = {"name": "w", "replicas": replicas, "minAvailable": minimum, "template": template | {"spec": made["spec"]}}
    spec = _given(minAvailable=minimum, queue=queue, priorityClassName=priority, tasks=[task])
    annotations = clock_annotations(**_given(submit_at=at)) | (notes or {})
    return manifests.manifest("batch.volcano.sh/v1alpha1", "Job", name, annotations=annotations, spec=spec)


def budget(name, labels, status=None, **spec):
    spec = {"selector": {"matchLabels": labels}} | spec
    return manifests.manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, **_given(status=status))


def job_of(pod_name):
    return pod_name.partition("-")[0]


def running(result):
    """How many pods each job has on nodes at the end. A job's pods are those whose names start alike, up to a dash."""
    pods = (each for each in result["objects"] if each["kind"] == "Pod" and each["status"]["phase"] == "Running")
    return dict(Counter(job_of(each["metadata"]["name"]) for each in pods))


def evicted(result):
    return sorted(event["name"] for event in result["events"] if event["type"] == "Evicted")


def losses(result):
    return dict(Counter(map(job_of, evicted(result))))


def starts(result):
    """When each job's first pod was bound."""
    bindings = (event for event in reversed(result["events"]) if event["type"] == "Bound")
    return {job_of(event["name"]): event["time"] for event in bindings}


def _amounts(amount):
    return {name: str(size) for name, size in (amount if isinstance(amount, dict) else {"cpu": amount}).items()}


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}
