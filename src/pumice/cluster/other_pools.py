"""What queues hold in the node pools of other processes. It counts against their limits, and in no share."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.queue import QUEUE_ANNOTATION
from pumice.cluster.changes import Changes
from pumice.cluster.gangs import gang_key
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account, post

_KUBE_SCHEDULER = "default-scheduler"


def is_in_a_queue(pod: Pod) -> bool:
    """A process does not know the others' scheduler names, so it leaves out only the plain pods of kube-scheduler."""
    if pod.spec.scheduler_name not in ("", _KUBE_SCHEDULER):
        return True
    return QUEUE_ANNOTATION in pod.annotations or gang_key(pod) is not None


class OtherPools:
    """The charges of pods in other processes' node pools.

    Keeps `Account.elsewhere`. These pods are never victims here, so no trial has to undo it.
    """

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._charges: dict[str, tuple[Job, Amounts]] = {}  # by UID

    def charge(self, pod: Pod, job: Job, amounts: Amounts) -> None:
        self._charges[pod.uid] = job, amounts
        for account in job.all_accounts():
            post(account.elsewhere, amounts, 1)

    def limits_on(self, pod: Pod) -> list[tuple[Account, str]]:
        """Each account and resource with a limit that the pod counts against."""
        if pod.uid not in self._charges:
            return []
        job, amounts = self._charges[pod.uid]
        return [(account, name) for account in job.all_accounts() for name, _ in amounts if name in account.limit]

    def release(self, pod: Pod) -> Job | None:
        """Returns the job that the pod was charged to, if it was."""
        if pod.uid not in self._charges:
            return None
        job, amounts = self._charges.pop(pod.uid)
        for account in job.all_accounts():
            post(account.elsewhere, amounts, -1)
            if account.limit:
                self._changes.accounts.add(account)
        return job
