"""Whether anything would make an evicted pod again, at no harm to its job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from pumice.api.automatic_groups import OWNER_KINDS, owner_of
from pumice.api.job import Action, Event, Job, Phase, names_its_node
from pumice.api.kinds import BATCH_JOB, JOB, MPI_JOB, POD, PYTORCH_JOB, RESOURCE_QUOTA, STATEFUL_SET
from pumice.api.operators.membership import operator_job
from pumice.api.pod import Pod
from pumice.api.quantity import millis
from pumice.api.queue import QUEUE_GATE
from pumice.api.run_times import job_of
from pumice.api.store import Store
from pumice.api.workloads import BatchJob, StatefulSet
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import role_of
from pumice.scheduler.restarts.expected import is_job

_PINNED = "its template names its node"
_NO_RETRY = "it would use up its Job's retries"
_FAILURES_OF_INDEX = "batch.kubernetes.io/job-index-failure-count"


def why_not_replaced(cluster: Cluster, pods: Sequence[Pod], *, says_movable: bool) -> str:
    """For the pods of one job. Empty if all would be made again.

    A controller that pumice does not know is trusted only for pods that say outright that they are movable.
    """
    if any(pod.controller is None and not cluster.is_resubmitted(pod) for pod in pods):
        return "it has no controller to make it again"
    if any(QUEUE_GATE in pod.annotations for pod in pods):
        return "its new pods would wait at their queue's gate"
    if _is_over_quota(cluster.store, pods[0].namespace):
        return "a ResourceQuota would refuse its new pods"
    for controller in dict.fromkeys(pod.controller for pod in pods if pod.controller):
        own = [pod for pod in pods if pod.controller == controller]
        if problem := _by_controller(cluster.store, own, says_movable=says_movable):
            return problem
    return ""


def why_not_together(store: Store, pods: Iterable[Pod], leaving: Counter[str]) -> str:
    """Why their controllers could not bear to lose so many at once, beside those that are `leaving`, by its UID.

    Each pod of a batch/v1 Job or a StatefulSet may be a job of its own, so this is also asked of a whole plan.
    """
    by_controller: dict[str, list[Pod]] = {}
    for pod in pods:
        if controller := pod.controller:
            by_controller.setdefault(controller.uid, []).append(pod)
    for uid, own in by_controller.items():
        owner, count = owner_of(store, own[0]), len(own) + leaving[uid]
        if owner is None:
            continue
        if owner.kind is BATCH_JOB and (problem := _by_batch_job(store.of(BATCH_JOB)[owner.key], own, count)):
            return problem
        if owner.kind is STATEFUL_SET and _waits_its_turn(store, store.of(STATEFUL_SET)[owner.key], own[0], count):
            return "its StatefulSet would make it again only after another pod is ready"
    return ""


def _by_controller(store: Store, pods: list[Pod], *, says_movable: bool) -> str:
    pod, controller = pods[0], pods[0].controller
    assert controller is not None
    if controller.kind in ("DaemonSet", "Node"):
        return "it belongs to its node"
    if not is_job(controller) and (controller.api_version, controller.kind) not in OWNER_KINDS:
        job = operator_job(store, pod)
        is_known = job is not None and job.kind in (PYTORCH_JOB, MPI_JOB) and job.deleted is None
        return "" if is_known or says_movable else f"its {controller.kind} is not known to make it again"
    owner = job_of(pod, store) or owner_of(store, pod)
    if owner is None or owner.deleted is not None:
        return f"its {controller.kind} is not there to make it again"
    if owner.kind is JOB:
        return _by_volcano_job(store.of(JOB)[owner.key], pods)
    if (template := store.of(owner.kind)[owner.key].body.spec.template) and template.spec and template.spec.node_name:
        return _PINNED
    return ""


def _by_volcano_job(job: Job, pods: list[Pod]) -> str:
    spec, status = job.body.spec, job.body.status
    if status.state.phase not in ("", Phase.PENDING, Phase.RUNNING):
        return f"its Job is {status.state.phase}"
    if any(task.depends_on.name for task in spec.tasks):
        return "its tasks would start again one after another"
    if any(names_its_node(task) for task in spec.tasks):
        return _PINNED
    policies = {task.name: task.policies + spec.policies for task in spec.tasks}
    raised = [(policies.get(role_of(pod), spec.policies), Event.POD_EVICTED) for pod in pods]
    actions = [
        next((each.action for each in its if event in each.all_events or Event.ANY in each.all_events), "")
        for its, event in (*raised, *[(spec.policies, Event.UNKNOWN)] * (len(pods) > 1))
    ]
    restarts = [action for action in actions if action not in ("", Action.RESUME_JOB)]
    if not all(action.startswith("Restart") for action in restarts):
        return "a policy would end its Job"
    used = 1 if set(restarts) == {Action.RESTART_JOB} else len(restarts)
    # It must still be able to restart after a failure of its own.
    return _NO_RETRY if used and status.retry_count + used + 1 >= spec.max_retry else ""


def _by_batch_job(job: BatchJob, pods: list[Pod], count: int) -> str:
    """Kubernetes counts an evicted pod as failed, unless the Job's podFailurePolicy says otherwise."""
    spec = job.body.spec
    if spec.completions is None and job.body.status.succeeded:
        return "its Job has no completions, and so makes no more pods once one has succeeded"
    rules = spec.pod_failure_policy.rules if spec.pod_failure_policy else ()
    for rule in rules:
        is_for_evictions = any(each.type == "DisruptionTarget" for each in rule.on_pod_conditions)
        if is_for_evictions and rule.action == "Ignore":
            return ""
        if rule.action.startswith("Fail"):  # a rule on exit codes may match a pod that is killed
            return "a policy could end its Job"
        if is_for_evictions:
            break
    per_index = job.json()["spec"].get("backoffLimitPerIndex") if spec.completion_mode == "Indexed" else None
    if isinstance(per_index, int) and max(map(_failures_of_index, pods)) + 1 >= per_index:
        return _NO_RETRY
    return _NO_RETRY if job.body.status.failed + count >= spec.backoff_limit else ""


def _failures_of_index(pod: Pod) -> int:
    text = pod.annotations.get(_FAILURES_OF_INDEX, "")
    return int(text) if text.isdecimal() and len(text) <= 10 else 0


def _waits_its_turn(store: Store, owner: StatefulSet, pod: Pod, count: int) -> bool:
    """Unless it is `Parallel`, it makes one pod at a time, and only while all the earlier ones are ready."""
    spec = owner.body.spec
    if spec.pod_management_policy == "Parallel":
        return False
    if count > 1:
        return True
    for ordinal in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        if (key := f"{owner.key}-{ordinal}") == pod.key:
            break
        if (earlier := store.get(POD, key)) is None or not earlier.status.ready:
            return True
    return False


def _is_over_quota(store: Store, namespace: str) -> bool:
    """A quota that was lowered lets running pods stay, and takes no new ones."""
    return any(
        millis(used) > millis(quota.body.spec.hard.get(name, used))
        for quota in store.of(RESOURCE_QUOTA).values()
        if quota.namespace == namespace
        for name, used in quota.body.status.used.items()
    )
