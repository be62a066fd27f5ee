"""For how long a pod that a gang has lost can be expected back."""

from __future__ import annotations

from pumice.api.automatic_groups import OWNER_KINDS
from pumice.api.job import Job, Phase
from pumice.api.kinds import JOB
from pumice.api.objects import Owner
from pumice.api.store import Store
from pumice.cluster.gangs import Gang
from pumice.scheduler.awaited_pods import makes_no_pods

KEEP_SECONDS = 600
_BRIEF_SECONDS = 60  # for as long as nothing shows that a new pod will come


def is_job(controller: Owner | None) -> bool:
    return controller is not None and (controller.api_version, controller.kind) == (JOB.api_version, JOB.name)


def expected_back(store: Store, gang: Gang, controller: Owner | None) -> tuple[int, int, int]:
    """How many pods may yet come; the seconds to wait for one that was deleted; and for one that failed and stays."""
    if controller is not None:
        kind = JOB if is_job(controller) else OWNER_KINDS.get((controller.api_version, controller.kind))
        if kind is not None:
            owner = store.get(kind, f"{gang.key[1].partition('/')[0]}/{controller.name}")
            if owner is None or owner.uid != controller.uid or owner.deleted is not None:
                return 0, 0, 0
            if kind is JOB:
                return _by_job(owner, gang)
    if gang.application is not None:
        # Its minimum shrinks to what is left of it. A driver pod that deletes an executor has no more use for it.
        is_replaced = gang.members and controller is not None and controller.kind != "Pod"
        wanted = sum(role.members for role in gang.application.roles) if is_replaced else 0
    elif gang.group is None or gang.group.deleted is not None or gang.is_ready:
        wanted = 0
    else:
        wanted = gang.minimum.members if controller or gang.placed or gang.waiting else 0
    seconds = KEEP_SECONDS if gang.waiting else _BRIEF_SECONDS
    return wanted - gang.ready_count, seconds, seconds


def _by_job(job: Job, gang: Gang) -> tuple[int, int, int]:
    spec, state = job.body.spec, job.body.status.state
    if state.phase not in (Phase.PENDING, Phase.RUNNING, Phase.RESTARTING) or makes_no_pods(job):
        return 0, 0, 0
    policies = [*spec.policies, *(policy for task in spec.tasks for policy in task.policies)]
    if not any(policy.action.startswith("Restart") for policy in policies):
        for_failed = 0
    else:
        is_decided = state.phase == Phase.RESTARTING or state.reason == "ActionDelayed"
        for_failed = KEEP_SECONDS if is_decided else _BRIEF_SECONDS
    return max(spec.replicas, gang.minimum.members) - gang.ready_count, KEEP_SECONDS, for_failed
