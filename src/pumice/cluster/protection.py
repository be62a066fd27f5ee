"""Work that says that it is not preemptable.

Where borrowed room is taken back, such work is also charged to its queue's `protected` account, whose limit is what the
queue deserves. So it never borrows, while the rest of the queue may.
"""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.api.pod_group import says_preemptable
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import QueueTree, UsageView


class ProtectedWork:
    """Tells which pods are protected. A mark that is added on borrowed room does not count, until a restart."""

    def __init__(self, queues: QueueTree) -> None:
        self._queues = queues
        self._too_late: set[str | Gang] = set()  # the UIDs of single pods, and gangs that fall together

    def covers(self, pod: Pod, gang: Gang | None) -> bool:
        """A pod's own annotation overrides its group's."""
        said = says_preemptable(pod)
        if said is None and gang is not None and gang.group is not None:
            said = says_preemptable(gang.group)
        return said is False and self._is_in_time(pod, gang)

    def charged(self, job: Job, pod: Pod, gang: Gang | None) -> Job:
        """The job, as one of its pods is charged to it. Of members that fall together, one protects all."""
        if not self._queues.reclaims:
            return job
        is_protected = gang is not None and gang.opting_out > 0 and _falls_together(gang)
        return job.charged_as(protected=self._is_in_time(pod, gang) if is_protected else self.covers(pod, gang))

    def charged_for_minimum(self, job: Job, gang: Gang) -> Job:
        if not self._queues.reclaims:
            return job
        opts_out = gang.opting_out > 0 or (gang.group is not None and says_preemptable(gang.group) is False)
        return job.charged_as(protected=opts_out and gang not in self._too_late)

    def recharged(self, current: Placement, job: Job) -> Job:
        """For a placed pod that has changed. It becomes protected only if its queue's share has room for that."""
        was, gang = current.job, current.gang
        # At the start a group may be read after its pods, and that is another job, not a change to one.
        if was is None or was.is_protected or not job.is_protected or was.obj.uid != job.obj.uid:
            return job
        unit: str | Gang = current.pod.uid
        amounts = current.amounts
        if gang is not None and _falls_together(gang):
            if any(each.job is not None and each.job.is_protected for each in reversed(gang.placements.values())):
                return job
            unit, amounts = gang, tuple([(name, amount) for name, amount in gang.used.items() if amount])
        if job.queue.protected.excess(amounts, UsageView.CLEARED) is None:
            return job
        self._too_late.add(unit)
        return job.charged_as(protected=False)

    def lapses(self, placement: Placement) -> bool:
        """For a pod whose node is no longer booked for it. If it now borrows, it is protected no longer."""
        job, gang = placement.job, placement.gang
        if job is None or not job.is_protected:
            return False
        if job.queue.protected.excess(tuple([(name, 0) for name, _ in placement.charged]), UsageView.CLEARED) is None:
            return False
        self._too_late.add(gang if gang is not None and _falls_together(gang) else placement.pod.uid)
        return True

    def forget(self, pod: Pod, gang: Gang | None) -> None:
        """For a pod that has gone. A gang that starts anew is checked anew."""
        self._too_late.discard(pod.uid)
        if gang is not None and not gang.placed:
            self._too_late.discard(gang)

    def _is_in_time(self, pod: Pod, gang: Gang | None) -> bool:
        return pod.uid not in self._too_late and gang not in self._too_late


def _falls_together(gang: Gang) -> bool:
    return gang.minimum.members > 1 or gang.minimum.is_indivisible
