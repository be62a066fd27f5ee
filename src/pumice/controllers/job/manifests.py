"""The objects that a Job is made of: its pods, its PodGroup and its claims."""

from __future__ import annotations

import msgspec

from pumice.api import kinds
from pumice.api.checkpoints import LAST_CHECKPOINT
from pumice.api.job import Job, Task, pod_name
from pumice.api.pod_group import GROUP_ANNOTATION, TASK_KEY
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.job.gang import PARTITION_LABEL
from pumice.controllers.job.plugins.base import JOB_NAME_KEY, JOB_NAMESPACE_KEY, append, mount
from pumice.controllers.job.pods import VERSION_ANNOTATION, first, indexes
from pumice.controllers.job.saved_state import SavedState
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.writes import owned_manifest

_INHERITED_LABELS = ("volcano.sh/preemptable", "volcano.sh/cooldown-time")
_INHERITED_ANNOTATIONS = (*_INHERITED_LABELS, "volcano.sh/revocable-zone")
_DISRUPTION_BUDGETS = ("volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable")
_SIMULATION_PREFIX = "sim.pumice/"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def planned(job: Job, store: Store | None = None) -> tuple[Json, list[Json]]:
    """The PodGroup of a valid Job, and its pods that have yet to succeed. `store` has the PriorityClasses."""
    resolved = ResolvedJob(job)
    spec = resolved.group_spec(list(resolved.tasks), store or Store(), {})
    succeeded = SavedState.read(job.body.status.controlled_resources).succeeded
    pods = [
        pod_manifest(job, resolved, task, index, group_name(job))
        for task in resolved.spec.tasks
        for index in indexes(first(task.replicas) & ~succeeded.get(task.name, 0))
    ]
    return group_manifest(job, spec), pods


def pod_manifest(job: Job, resolved: ResolvedJob, task: Task, index: int, group: str) -> Json:
    template = msgspec.json.decode(task.template)
    given, spec, status = template.get("metadata") or {}, template["spec"], job.body.status
    identity = {
        JOB_NAME_KEY: job.name,
        "volcano.sh/queue-name": resolved.spec.queue,
        TASK_KEY: task.name,
        "volcano.sh/task-index": str(index),
    }
    labels = (given.get("labels") or {}) | identity | {JOB_NAMESPACE_KEY: job.namespace}
    labels |= {key: job.labels[key] for key in _INHERITED_LABELS if key in job.labels}
    if task.partition_policy:
        labels[PARTITION_LABEL] = str(index // task.partition_policy.partition_size)
    annotations = (given.get("annotations") or {}) | identity
    annotations |= {
        GROUP_ANNOTATION: group,
        VERSION_ANNOTATION: str(status.version),
        "volcano.sh/job-retry-count": str(status.retry_count),
        "volcano.sh/template-uid": f"{job.name}-{task.name}",
    }
    budget = [key for key in _DISRUPTION_BUDGETS if key in job.annotations][:1]
    annotations |= {key: job.annotations[key] for key in (*_INHERITED_ANNOTATIONS, *budget) if key in job.annotations}
    if task.topology_policy:
        annotations["volcano.sh/numa-topology-policy"] = task.topology_policy

    spec["schedulerName"] = spec.get("schedulerName") or resolved.spec.scheduler_name
    if resolved.spec.priority_class_name and not spec.get("priorityClassName"):
        spec["priorityClassName"] = resolved.spec.priority_class_name
    for claim in dict.fromkeys(resolved.claims):
        append(spec, "volumes", {"name": _volume_name(claim), "persistentVolumeClaim": {"claimName": claim}})
    for claim, volume in zip(resolved.claims, resolved.spec.volumes, strict=True):
        mount(spec["containers"], {"name": _volume_name(claim), "mountPath": volume.mount_path})

    name = pod_name(job.name, task.name, index)
    pod = owned_manifest(job, kinds.POD, name, {"spec": spec}, labels=labels, annotations=annotations)
    for plugin in resolved.plugins:
        plugin.edit(pod, task, index)
    return pod


def renamed(pod: Json, name: str) -> Json:
    """The pod under a spare name. Its programs still see the usual one as their host's."""
    usual = pod["metadata"]["name"]
    if name != usual:
        pod["metadata"]["name"] = name
        if not pod["spec"].get("hostname") and "." not in usual and len(usual) <= 63:
            pod["spec"]["hostname"] = usual
    return pod


def group_name(job: Job) -> str:
    return f"{job.name}-{job.uid}" if job.uid else job.name


def group_manifest(job: Job, spec: Json) -> Json:
    # Those left out say how the Job itself was written, or when it comes and goes. A copy of its last
    # checkpoint would hide all later ones.
    annotations = {
        key: value
        for key, value in job.annotations.items()
        if key not in (_LAST_APPLIED, LAST_CHECKPOINT) and not key.startswith(_SIMULATION_PREFIX)
    }
    metadata = {name: texts for name, texts in (("labels", dict(job.labels)), ("annotations", annotations)) if texts}
    return owned_manifest(job, kinds.POD_GROUP, group_name(job), {"spec": spec}, **metadata)


def _volume_name(claim: str) -> str:
    """A claim's name may be longer than a volume's, and may hold dots."""
    return claim.replace(".", "-")[-63:].lstrip("-")
