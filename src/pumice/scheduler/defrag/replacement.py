"""Whether anything would make an evicted pod again, at no harm to its job."""

from __future__ import annotations

from collections.abc import Sequence

from pumice.api.automatic_groups import OWNER_KINDS, owner_of
from pumice.api.job import Action, Event, Job, Phase, names_its_node
from pumice.api.kinds import BATCH_JOB, JOB, MPI_JOB, PYTORCH_JOB, RESOURCE_QUOTA
from pumice.api.operators.membership import operator_job
from pumice.api.pod import Pod
from pumice.api.quantity import millis
from pumice.api.queue import QUEUE_GATE
from pumice.api.run_times import job_of
from pumice.api.store import Store
from pumice.api.workloads import BatchJob
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import role_of
from pumice.scheduler.restarts.expected import is_job

_PINNED = "its template names its node"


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
    return _by_batch_job(store.of(BATCH_JOB)[owner.key], len(pods)) if owner.kind is BATCH_JOB else ""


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
    return "it would use up its Job's retries" if used and status.retry_count + used + 1 >= spec.max_retry else ""


def _by_batch_job(job: BatchJob, count: int) -> str:
    """Kubernetes counts an evicted pod as failed, unless the Job's podFailurePolicy says otherwise."""
    spec = job.body.spec
    rules = spec.pod_failure_policy.rules if spec.pod_failure_policy else ()
    for rule in rules:
        is_for_evictions = any(each.type == "DisruptionTarget" for each in rule.on_pod_conditions)
        if is_for_evictions and rule.action == "Ignore":
            return ""
        if rule.action.startswith("Fail"):  # a rule on exit codes may match a pod that is killed
            return "a policy could end its Job"
        if is_for_evictions:
            break
    return "it would use up its Job's retries" if job.body.status.failed + count >= spec.backoff_limit else ""


def _is_over_quota(store: Store, namespace: str) -> bool:
    """A quota that was lowered lets running pods stay, and takes no new ones."""
    return any(
        millis(used) > millis(quota.body.spec.hard.get(name, used))
        for quota in store.of(RESOURCE_QUOTA).values()
        if quota.namespace == namespace
        for name, used in quota.body.status.used.items()
    )
