"""Short manifests for tests of the clock. Keywords such as `run_for` become `sim.pumice/*` annotations."""

from tests.support.manifests import GROUP_ANNOTATION, container, manifest, pod_group


def timed(api_version, kind, name, *, meta=None, fields=None, **clock):
    made = manifest(api_version, kind, name)
    metadata = made["metadata"] | (meta or {})
    if clock:
        metadata["annotations"] = metadata.get("annotations", {}) | clock_annotations(**clock)
    return made | {"metadata": metadata, **(fields or {})}


def clock_annotations(**clock):
    return {f"sim.pumice/{name.replace('_', '-')}": str(value) for name, value in clock.items()}


def node(name, cpu=1, *, spec=None, meta=None, **clock):
    status = {"capacity": {"cpu": str(cpu), "memory": "8Gi", "pods": "110"}}
    return timed("v1", "Node", name, meta=meta, fields={"spec": spec or {}, "status": status}, **clock)


def pod_spec(cpu=1):
    return {"containers": [container(requests={"cpu": cpu}, image="work")]}


def pod(name, cpu=1, *, spec=None, status=None, meta=None, **clock):
    fields = {"spec": pod_spec(cpu) | (spec or {}), **({"status": status} if status else {})}
    return timed("v1", "Pod", name, meta=meta, fields=fields, **clock)


def gang(name, size, **clock):
    member = {"annotations": {GROUP_ANNOTATION: name}}
    return [pod_group(name, size), *(pod(f"{name}-{index}", meta=member, **clock) for index in range(size))]


def job(name, replicas, *, template=None, spec=None, **clock):
    pods = {"metadata": {"annotations": clock_annotations(**template or {})}, "spec": pod_spec()}
    tasks = {"tasks": [{"name": "worker", "replicas": replicas, "template": pods}]}
    return timed("batch.volcano.sh/v1alpha1", "Job", name, fields={"spec": tasks | (spec or {})}, **clock)


def history(result):
    return [(event["time"], event["type"], event["name"]) for event in result["events"]]


def final(result, kind):
    return {obj["metadata"]["name"]: obj for obj in result["objects"] if obj["kind"] == kind}


def workload(kind, name, spec=None, *, template=None, image="work", meta=None, status=None, **clock):
    """A Deployment, a ReplicaSet, a StatefulSet or a batch/v1 Job. `template` is the clock of its pods."""
    labels = {"app": name}
    pods = {"metadata": {"labels": labels, "annotations": clock_annotations(**template or {})}, "spec": pod_spec()}
    pods["spec"]["containers"][0]["image"] = image
    selector = {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    fields = {"spec": selector | {"template": pods} | (spec or {}), **({"status": status} if status else {})}
    return timed("batch/v1" if kind == "Job" else "apps/v1", kind, name, meta=meta, fields=fields, **clock)


def times(result, event_type):
    return [event["time"] for event in result["events"] if event["type"] == event_type]
