"""Choosing a node for one pod."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement, Trial
from pumice.cluster.queues import OverLimit, Queue, UsageView
from pumice.framework.pod_class import PodClass
from pumice.framework.policy import Policy
from pumice.framework.runtime import Framework

if TYPE_CHECKING:
    from pumice.scheduler.backfill.reservation import NodeHold, QuotaHold


class NodePicker:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster
        self.places_gangs_whole = policy.gangs
        self.domain_choice = policy.domain_choice
        self.failed_nodes: dict[str, set[str]] = {}  # by a pod's UID: the nodes to which binding it has failed
        self.unbound_at_start: set[str] = (
            set()
        )  # the UIDs that partly bound gangs lacked at the start, until each is tried
        self.overrules: Callable[[Placement], bool] | None = None  # while victims are sought: who could be one
        self.hold: NodeHold | None = None
        self.quota_holds: dict[Queue, QuotaHold] = {}
        self._reservations = cluster.reservations
        self.default = Framework(cluster, policy.default_profile)
        self._frameworks = {
            name: Framework(cluster, profile)
            for name, profile in policy.profiles.items()
            if profile != policy.default_profile
        }

    @property
    def frameworks(self) -> list[Framework]:
        return [self.default, *self._frameworks.values()]

    def framework(self, pod: Pod) -> Framework:
        return self._frameworks.get(pod.spec.scheduler_name, self.default)

    def placement(self, pod: Pod, pod_class: PodClass, job: Job, gang: Gang | None) -> Placement | OverLimit | None:
        """The best node for a pod, with all that it would be granted there; or the limit that is in its way."""
        if not job.queue.is_bounded and not job.accounts and not job.slots:
            return self.placement_past_limits(pod, pod_class, job, gang)
        reservation = self._reservations.by_uid.get(pod.uid)
        is_owed = bool(self.failed_nodes or self.unbound_at_start) and self._is_owed_room(pod)
        view = (
            UsageView.ACTUAL
            if is_owed or (reservation is not None and reservation.sole_user is None)
            else UsageView.CAUTIOUS
        )
        if excess := job.excess(pod.spec.requests.charge, view):
            return excess
        held = None if is_owed else self.quota_holds.get(job.queue)
        if held and (excess := held.excess(pod, pod.spec.requests.charge)):
            return excess
        placement = self.placement_past_limits(pod, pod_class, job, gang)
        return (placement and placement.allocations and job.excess(placement.amounts, view)) or placement

    def placement_past_limits(self, pod: Pod, pod_class: PodClass, job: Job, gang: Gang | None) -> Placement | None:
        row = self.choose(pod, pod_class)
        if row is None:
            return None
        return Placement(pod, row, gang, pod_class.allocate(pod, row) if pod_class.allocators else (), job)

    def choose(self, pod: Pod, pod_class: PodClass) -> int | None:
        """The row of the best node for a pod whose needs, as of now, are `pod_class`."""
        if not self._reservations.by_uid and not self.failed_nodes and self.hold is None:
            return pod_class.framework.best_row(pod, pod_class)
        row_of = self.cluster.nodes.row_of
        failed_nodes = {row_of[name] for name in self.failed_nodes.get(pod.uid, ()) if name in row_of}
        reservation = self._reservations.by_uid.get(pod.uid)
        reserved = None if reservation is None else row_of.get(reservation.node)
        if reserved is not None and reserved not in failed_nodes and self._fits(pod, pod_class, reserved):
            return reserved
        row = self._best_unpromised(pod, pod_class, set(failed_nodes))
        if row is None and failed_nodes:
            row = self._best_unpromised(pod, pod_class, set())
        if row is None and pod.uid in self.unbound_at_start and self._is_owed_room(pod):
            # A nomination can outlive a crash that its evictions did not, and then seems to claim this pod's room.
            return pod_class.framework.best_row(pod, pod_class)
        return row

    def nominated_ahead(self, pod: Pod, row: int) -> list[Pod]:
        """The pods whose promised room on a node this one must leave them.

        A higher priority takes the room of a lower in its own queue, unless the promise is firm. Otherwise, of two
        promises on one node the earlier comes first, or each pod could wait for the other. Reservations come last: no
        pod was evicted for them. Getting a promise must add no rival, or it would be withdrawn and made for ever.
        """
        reservations = self._reservations.on_node.get(self.cluster.nodes.names[row])
        if not reservations:
            return []
        job, placed = self.cluster.job_of(pod, self.cluster.gang_of(pod)), self.cluster.placements.by_uid
        nominated_ahead, own, is_owed = [], reservations.get(pod.uid), self._is_owed_room(pod)
        for uid, reservation in reservations.items():
            if (
                uid == pod.uid
                or uid in placed
                or reservation.sole_user is not None
                or (is_owed and reservation.is_reservation)
            ):
                continue
            lead = reservation.job.priority - job.priority if reservation.job.queue is job.queue else 0
            if own is None:
                is_rival = lead >= 0 or reservation.is_firm
            elif reservation.is_reservation and not own.is_reservation:
                is_rival = False
            elif lead and not (own if lead > 0 else reservation).is_firm:
                is_rival = lead > 0
            elif own.is_reservation and not reservation.is_reservation:
                is_rival = True
            else:
                is_rival = (reservation.serial, reservation.pod.created, reservation.pod.key) < (
                    own.serial,
                    pod.created,
                    pod.key,
                )
            if is_rival:
                nominated_ahead.append(reservation.pod)
        return nominated_ahead

    def is_kept_from(self, pod: Pod, row: int) -> bool:
        """Whether a node is kept or held for another. That gives way to a DaemonSet, and to who could evict it."""
        if self._is_owed_room(pod):
            return False
        if self.hold is not None and self.hold.bars(pod, row):
            return True
        reservations = self._reservations.on_node.get(self.cluster.nodes.names[row], {})
        for reservation in reservations.values() if pod.uid not in reservations else ():
            user = reservation.sole_user
            if user is None or pod.is_daemon or user is self.cluster.gang_of(pod):
                continue
            if self.overrules is None or not self.overrules(Placement(reservation.pod, row, None, (), reservation.job)):
                return True
        return False

    def _is_owed_room(self, pod: Pod) -> bool:
        """A member whose binding failed or was never made had room of its own, so that room did not come free."""
        was_placed = pod.uid in self.failed_nodes or pod.uid in self.unbound_at_start
        return was_placed and (gang := self.cluster.gang_of(pod)) is not None and gang.is_broken

    def suppose(self, trial: Trial, pods: list[Pod], row: int) -> None:
        """Puts pods that have promises on their node, whether or not they fit yet."""
        for pod in pods:
            pod_class = self.framework(pod).pod_class(pod)
            allocations = (
                pod_class.allocate(pod, row)
                if pod_class.allocators and pod_class.framework.fits(pod_class, row)
                else ()
            )
            trial.place(Placement(pod, row, None, allocations, self._reservations.by_uid[pod.uid].job))

    def _best_unpromised(self, pod: Pod, pod_class: PodClass, avoid: set[int]) -> int | None:
        row = pod_class.framework.best_row(pod, pod_class, avoid)
        if row is None or self._leaves_promises(pod, pod_class, row):
            return row
        if self.hold is not None:
            avoid = avoid | self.hold.surely_barred(pod)
        rows = pod_class.framework.ranked_rows(pod, pod_class)
        return next((row for row in rows if row not in avoid and self._leaves_promises(pod, pod_class, row)), None)

    def _fits(self, pod: Pod, pod_class: PodClass, row: int) -> bool:
        return pod_class.framework.fits(pod_class, row) and self._leaves_promises(pod, pod_class, row)

    def _leaves_promises(self, pod: Pod, pod_class: PodClass, row: int) -> bool:
        if self.is_kept_from(pod, row):
            return False
        if not (nominated_ahead := self.nominated_ahead(pod, row)):
            return True
        taken = [dict(nominee.spec.requests.charge) for nominee in nominated_ahead]
        for name, amount in pod_class.amounts:  # which mostly settles it, without a trial
            if self.cluster.nodes.resource(name).free_at[row] - sum(each.get(name, 0) for each in taken) < amount:
                return False
        with self.cluster.trial() as trial:
            self.suppose(trial, nominated_ahead, row)
            return pod_class.framework.fits(pod_class.framework.pod_class(pod), row)
