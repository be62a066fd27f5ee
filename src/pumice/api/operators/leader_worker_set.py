"""LeaderWorkerSet. Each leader and its workers are a gang of their own."""

from __future__ import annotations

from pumice.api.core import TemplateMetadata
from pumice.api.kinds import STATEFUL_SET
from pumice.api.operator_jobs import LeaderWorkerSpec
from pumice.api.operators.description import Description, PodSet, Stage, exclusive, hashed, labelled
from pumice.api.operators.membership import OperatorJob
from pumice.api.pod import Pod
from pumice.api.selectors import whole_number
from pumice.api.wire import Json

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, _SIZE, _EXCLUSIVE = f"{_PREFIX}name", f"{_PREFIX}size", f"{_PREFIX}exclusive-topology"


def leader_worker_set(job: OperatorJob, member: Pod | None) -> Description:
    """A group that was made before the size was changed keeps its own, which its `member` states."""
    spec: LeaderWorkerSpec = job.body.spec
    given, field, labels = spec.leader_worker_template, "spec.leaderWorkerTemplate", {NAME: job.name}
    size = max((member and whole_number(member.annotations.get(_SIZE, ""))) or given.size, 1)
    annotations = {_SIZE: str(size)} | {key: text for key, text in job.annotations.items() if key == _EXCLUSIVE}
    stage: Stage | None = "Bound" if _EXCLUSIVE in annotations else None
    stage = "Ready" if spec.startup_policy == "LeaderReady" else stage
    common = {"podManagementPolicy": "Parallel", "serviceName": job.name, "selector": {"matchLabels": labels}}
    leaders = PodSet(
        role="leader",
        field=f"{field}.leaderTemplate" if given.leader_template else f"{field}.workerTemplate",
        template=labelled(given.leader_template or given.worker_template, labels, annotations),
        name=job.name,
        kind=STATEFUL_SET,
        spec=common | {"replicas": spec.replicas},
        metadata=TemplateMetadata(labels),
        pods_each=spec.replicas,
        minimum=1,
    )
    workers = PodSet(
        role="worker",
        field=f"{field}.workerTemplate",
        template=labelled(given.worker_template, labels, annotations),
        name="{owner}",
        replicas=int(size > 1),
        kind=STATEFUL_SET,
        spec=common | {"replicas": size - 1, "ordinals": {"start": 1}},
        metadata=TemplateMetadata(labels),
        pods_each=size - 1,
        owner="leader",
        after=(("leader", stage),) if stage else (),
        on_failure="FailJob" if given.restart_policy in ("None", "Default") else "RecreateOwner",
    )
    return Description(pod_sets=(leaders, workers))


def group_and_role(pod: Pod) -> tuple[str, str]:
    """By names, since the labels that say so are a webhook's."""
    assert pod.controller is not None
    is_leader = pod.controller.name == pod.labels.get(NAME)
    return (pod.name if is_leader else pod.controller.name).rpartition("-")[2], "leader" if is_leader else "worker"


def as_admitted(template: Json, namespace: str, stateful_set: str, ordinal: int) -> Json:
    """The template of one pod, with what the operator's webhook adds."""
    metadata = template["metadata"]
    is_leader = stateful_set == metadata["labels"][NAME]
    leader = f"{stateful_set}-{ordinal}" if is_leader else stateful_set
    key, spec = hashed(namespace, leader), template.get("spec") or {}
    own = {"group-index": leader.rpartition("-")[2], "group-key": key, "worker-index": str(0 if is_leader else ordinal)}
    if domain := (metadata.get("annotations") or {}).get(_EXCLUSIVE):
        spec = exclusive(spec, f"{_PREFIX}group-key", key, domain)
    labels = metadata["labels"] | {_PREFIX + name: value for name, value in own.items()}
    return {"metadata": metadata | {"labels": labels}, "spec": spec}
