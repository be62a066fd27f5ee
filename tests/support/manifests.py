"""Builders of manifests, as plain dictionaries. A name may be given as NAMESPACE/NAME.

Nodes and pods carry what a real cluster adds to every one, whether or not a test cares about it.
"""

from zlib import crc32

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GROUP_ANNOTATION, COSCHEDULING_LABEL = "scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group"
TASK = "volcano.sh/task-spec"
NO_HUGE_PAGES = {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}
_HEALTHY = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def manifest(api_version, kind, name, *, labels=None, annotations=None, **fields):
    namespace, _, name = name.rpartition("/")
    metadata = _given(name=name, namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu=4, memory="16Gi", *, gpus=None, pods=110, resources=None, labels=None, images=None, **spec):
    """Other keywords go to the spec: `taints=[...]`, `unschedulable=True`."""
    amounts = _quantities({"cpu": cpu, "memory": memory, GPU: gpus, "pods": pods} | NO_HUGE_PAGES | (resources or {}))
    conditions = [{"type": each, "status": status} for each, status in _HEALTHY.items()]
    status = _given(allocatable=amounts, capacity=dict(amounts), conditions=conditions, images=images)
    return manifest("v1", "Node", name, labels={HOST: name} | (labels or {}), spec=spec, status=status)


def container(name="main", requests=None, *, image="work:1", **fields):
    requests = _quantities(requests or {})
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}
    return {"name": name, "image": image, "resources": _given(requests=requests, limits=limits), **fields}


def pod(name, cpu=1, memory=None, *, gpus=None, labels=None, annotations=None, status=None, **spec):
    """Other keywords go to the spec: `nodeName="n1"`, `priority=5`."""
    spec = {"containers": [container(requests={"cpu": cpu, "memory": memory, GPU: gpus})]} | spec
    spec = with_token(name, spec)
    return manifest("v1", "Pod", name, labels=labels, annotations=annotations, spec=spec, **_given(status=status))


def with_token(name, spec):
    """Admission gives each pod a volume for its ServiceAccount's token, under a name that no other pod has."""
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
    token = {"name": f"kube-api-access-{crc32(name.encode()) % 16**5:05x}", "projected": {"sources": sources}}
    return {"serviceAccountName": "default"} | spec | {"volumes": [*spec.get("volumes", ()), token]}


def pod_group(name, min_member, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec={"minMember": min_member} | spec)


def member(group, name, cpu=1, *, task=None, **keywords):
    return pod(name, cpu, annotations={GROUP_ANNOTATION: group} | _given(**{TASK: task}), **keywords)


def gang(name, size, cpu=1, *, min_member=None, **keywords):
    """A Volcano PodGroup and its pods, NAME-0 and so on."""
    pods = [member(name.rpartition("/")[2], f"{name}-{index}", cpu, **keywords) for index in range(size)]
    return [pod_group(name, size if min_member is None else min_member), *pods]


def coscheduled_gang(name, size, cpu=1, *, min_member=None, labels=None, **keywords):
    """The same in the spelling of the coscheduling plugin."""
    spec = {"minMember": size if min_member is None else min_member}
    labels = (labels or {}) | {COSCHEDULING_LABEL: name.rpartition("/")[2]}
    pods = [pod(f"{name}-{index}", cpu, labels=labels, **keywords) for index in range(size)]
    return [manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec=spec), *pods]


def namespace(name, labels=None):
    return manifest("v1", "Namespace", name, labels=labels)


def service(name, selector):
    return manifest("v1", "Service", name, spec={"selector": selector})


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def taint(key, effect="NoSchedule", value=None):
    return _given(key=key, effect=effect, value=value)


def term(labels, key=HOST, **fields):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(labels, key=ZONE, max_skew=1, when="DoNotSchedule", **fields):
    return term(labels, key, maxSkew=max_skew, whenUnsatisfiable=when, **fields)


def _given(**fields):
    return {name: value for name, value in fields.items() if value}


def _quantities(amounts):
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}
