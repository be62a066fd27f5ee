"""Choosing a node for one pod."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement, Trial
from pumice.cluster.queues import Excess, Outlook, Queue
from pumice.framework.judge import Judge
from pumice.framework.needs import Needs
from pumice.framework.policy import Policy

if TYPE_CHECKING:
    from pumice.scheduler.backfill.hold import NodeHold, QuotaHold


class Chooser:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster
        self.places_gangs_whole = policy.gangs
        self.domain_choice = policy.domain_choice
        self.shunned: dict[str, set[str]] = {}  # by a pod's UID: the nodes to which binding it has failed
        self.cut_short: set[str] = set()  # the UIDs that partly bound gangs lacked at the start, until each is tried
        self.overrules: Callable[[Placement], bool] | None = None  # while victims are sought: who could be one
        self.hold: NodeHold | None = None
        self.quota_holds: dict[Queue, QuotaHold] = {}
        self._promises = cluster.promises
        self.default = Judge(cluster, policy.default_profile)
        self._judges = {
            name: Judge(cluster, profile)
            for name, profile in policy.profiles.items()
            if profile != policy.default_profile
        }

    @property
    def judges(self) -> list[Judge]:
        return [self.default, *self._judges.values()]

    def judge(self, pod: Pod) -> Judge:
        return self._judges.get(pod.spec.scheduler_name, self.default)

    def placement(self, pod: Pod, needs: Needs, job: Job, gang: Gang | None) -> Placement | Excess | None:
        """The best node for a pod, with all that it would be granted there; or the limit that is in its way."""
        if not job.queue.is_bounded and not job.accounts and not job.slots:
            return self.placement_past_limits(pod, needs, job, gang)
        promise = self._promises.by_uid.get(pod.uid)
        is_owed = bool(self.shunned or self.cut_short) and self._is_owed_room(pod)
        outlook = Outlook.ACTUAL if is_owed or (promise is not None and promise.sole_user is None) else Outlook.CAUTIOUS
        if excess := job.excess(pod.spec.requests.charge, outlook):
            return excess
        held = None if is_owed else self.quota_holds.get(job.queue)
        if held and (excess := held.excess(pod, pod.spec.requests.charge)):
            return excess
        placement = self.placement_past_limits(pod, needs, job, gang)
        return (placement and placement.grants and job.excess(placement.amounts, outlook)) or placement

    def placement_past_limits(self, pod: Pod, needs: Needs, job: Job, gang: Gang | None) -> Placement | None:
        row = self.choose(pod, needs)
        if row is None:
            return None
        return Placement(pod, row, gang, needs.grants(pod, row) if needs.granting else (), job)

    def choose(self, pod: Pod, needs: Needs) -> int | None:
        """The row of the best node for a pod whose needs, as of now, are `needs`."""
        if not self._promises.by_uid and not self.shunned and self.hold is None:
            return needs.judge.best_row(pod, needs)
        row_of = self.cluster.nodes.row_of
        shunned = {row_of[name] for name in self.shunned.get(pod.uid, ()) if name in row_of}
        promise = self._promises.by_uid.get(pod.uid)
        promised = None if promise is None else row_of.get(promise.node)
        if promised is not None and promised not in shunned and self._fits(pod, needs, promised):
            return promised
        row = self._best_unpromised(pod, needs, set(shunned))
        if row is None and shunned:
            row = self._best_unpromised(pod, needs, set())
        if row is None and pod.uid in self.cut_short and self._is_owed_room(pod):
            # A nomination can outlive a crash that its evictions did not, and then seems to claim this pod's room.
            return needs.judge.best_row(pod, needs)
        return row

    def rivals(self, pod: Pod, row: int) -> list[Pod]:
        """The pods whose promised room on a node this one must leave them.

        A higher priority takes the room of a lower in its own queue, unless the promise is firm. Otherwise, of two
        promises on one node the earlier comes first, or each pod could wait for the other. Reservations come last: no
        pod was evicted for them. Getting a promise must add no rival, or it would be withdrawn and made for ever.
        """
        promises = self._promises.on_node.get(self.cluster.nodes.names[row])
        if not promises:
            return []
        job, placed = self.cluster.job_of(pod, self.cluster.gang_of(pod)), self.cluster.placements.by_uid
        rivals, own, is_owed = [], promises.get(pod.uid), self._is_owed_room(pod)
        for uid, promise in promises.items():
            if uid == pod.uid or uid in placed or promise.sole_user is not None or (is_owed and promise.is_reservation):
                continue
            lead = promise.job.priority - job.priority if promise.job.queue is job.queue else 0
            if own is None:
                is_rival = lead >= 0 or promise.is_firm
            elif promise.is_reservation and not own.is_reservation:
                is_rival = False
            elif lead and not (own if lead > 0 else promise).is_firm:
                is_rival = lead > 0
            elif own.is_reservation and not promise.is_reservation:
                is_rival = True
            else:
                is_rival = (promise.serial, promise.pod.created, promise.pod.key) < (own.serial, pod.created, pod.key)
            if is_rival:
                rivals.append(promise.pod)
        return rivals

    def is_kept_from(self, pod: Pod, row: int) -> bool:
        """Whether a node is kept or held for another. That gives way to a DaemonSet, and to who could evict it."""
        if self._is_owed_room(pod):
            return False
        if self.hold is not None and self.hold.bars(pod, row):
            return True
        promises = self._promises.on_node.get(self.cluster.nodes.names[row], {})
        for promise in promises.values() if pod.uid not in promises else ():
            user = promise.sole_user
            if user is None or pod.is_daemon or user is self.cluster.gang_of(pod):
                continue
            if self.overrules is None or not self.overrules(Placement(promise.pod, row, None, (), promise.job)):
                return True
        return False

    def _is_owed_room(self, pod: Pod) -> bool:
        """A member whose binding failed or was never made had room of its own, so that room did not come free."""
        was_placed = pod.uid in self.shunned or pod.uid in self.cut_short
        return was_placed and (gang := self.cluster.gang_of(pod)) is not None and gang.is_broken

    def suppose(self, trial: Trial, pods: list[Pod], row: int) -> None:
        """Puts pods that have promises on their node, whether or not they fit yet."""
        for pod in pods:
            needs = self.judge(pod).needs(pod)
            grants = needs.grants(pod, row) if needs.granting and needs.judge.fits(needs, row) else ()
            trial.place(Placement(pod, row, None, grants, self._promises.by_uid[pod.uid].job))

    def _best_unpromised(self, pod: Pod, needs: Needs, avoid: set[int]) -> int | None:
        row = needs.judge.best_row(pod, needs, avoid)
        if row is None or self._leaves_promises(pod, needs, row):
            return row
        if self.hold is not None:
            avoid = avoid | self.hold.surely_barred(pod)
        rows = needs.judge.ranked_rows(pod, needs)
        return next((row for row in rows if row not in avoid and self._leaves_promises(pod, needs, row)), None)

    def _fits(self, pod: Pod, needs: Needs, row: int) -> bool:
        return needs.judge.fits(needs, row) and self._leaves_promises(pod, needs, row)

    def _leaves_promises(self, pod: Pod, needs: Needs, row: int) -> bool:
        if self.is_kept_from(pod, row):
            return False
        if not (rivals := self.rivals(pod, row)):
            return True
        taken = [dict(rival.spec.requests.charge) for rival in rivals]
        for name, amount in needs.amounts:  # which mostly settles it, without a trial
            if self.cluster.nodes.resource(name).free_at[row] - sum(each.get(name, 0) for each in taken) < amount:
                return False
        with self.cluster.trial() as trial:
            self.suppose(trial, rivals, row)
            return needs.judge.fits(needs.judge.needs(pod), row)
