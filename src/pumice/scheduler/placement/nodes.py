"""Choosing a node for one pod, within its limits and the room that is reserved for others."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from itertools import chain

import numpy as np

from pumice.api.node_flavor import FlavorSet, split_flavor
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Allocation, Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Trial
from pumice.cluster.queues import OverLimit, UsageView
from pumice.cluster.reservations import PodReservation, Reservation, ReservationKind
from pumice.framework.policy import Policy
from pumice.framework.runtime import Framework, PodClass
from pumice.framework.unit import PendingUnit, pod_demand
from pumice.plugins.queues.flavors import FlavorFilter
from pumice.scheduler.placement.distant_nominees import Closed, DistantNominees
from pumice.scheduler.placement.flavors import (
    flavors_of_gang,
    in_tiers,
    leading_pod,
    limits_by_flavor,
    reserved_flavors,
    uses_devices,
)
from pumice.scheduler.placement.reserved_room import ReservedRoom

_WEAKEST = min(ReservationKind)
_OTHER_FLAVOR = "node(s) had another flavor than the rest of the job"


def _is_no_booking(reservation: Reservation) -> bool:
    return reservation.kind is not ReservationKind.CALENDAR


class NodePicker:
    """Picks nodes. `past_limits` and the like give pickers with other options and the same state."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster
        self.domain_choice = policy.domain_choice
        self.failed_nodes: dict[str, set[str]] = {}  # by a pod's UID: the nodes to which binding it has failed
        self.refusing_nodes: dict[tuple[str, str], set[str]] = {}  # by namespace and owner's UID: they refused its pods
        self.unbound_at_start: set[str] = set()  # the UIDs that partly bound gangs lacked then, until each is tried
        self.all_gangs_have_fitted: bool | None = None  # None until one has been tried
        self.default = Framework(cluster, policy.default_profile)
        self._frameworks = {
            name: Framework(cluster, profile)
            for name, profile in policy.profiles.items()
            if profile != policy.default_profile
        }
        self._reservations = cluster.reservations
        self._flavors = cluster.flavors
        self._among: Collection[FlavorSet] | None = None
        self._confines_all = False  # to those flavors, or else only the pods with devices
        self.distant = DistantNominees(cluster, self.pod_class)
        self._heeds_limits = True
        self._owes_room = False
        self._takes_first_fit = False
        self._heeds_restarts = True  # all of them
        self._gives_way: Callable[[Reservation], bool] = lambda _: False

    def past_limits(self) -> NodePicker:
        """One that asks only whether the nodes have room."""
        picker = copy(self)
        picker._heeds_limits = False
        return picker

    def overruling(self, gives_way: Callable[[Reservation], bool]) -> NodePicker:
        """One that pays no heed to some holds, and some reservations for whole nodes or restarts."""
        picker = copy(self)
        picker._gives_way, picker._heeds_restarts = gives_way, False
        return picker

    def past_holds(self) -> NodePicker:
        """One that pays no heed to the nodes that backfill holds."""
        picker = copy(self)
        picker._gives_way = lambda reservation: reservation.kind is ReservationKind.BACKFILL
        return picker

    def owing_room(self) -> NodePicker:
        """One that treats any member of a partly bound gang as if its binding had failed."""
        picker = copy(self)
        picker._owes_room = True
        return picker

    def first_fit(self) -> NodePicker:
        """One that scores nothing: for asking whether pods fit, and not where they should go."""
        picker = copy(self)
        picker._takes_first_fit = True
        return picker

    def among(self, sets: Collection[FlavorSet], unit: PendingUnit) -> NodePicker:
        """One that keeps a unit's pods to some flavors. If any has devices, those that have none may go anywhere."""
        picker = copy(self)
        picker._among, picker._confines_all = sets, bool(unit.pods) and not uses_devices(leading_pod(unit))
        return picker

    def for_unit(self, unit: PendingUnit) -> NodePicker:
        """One that keeps to the unit's `flavors`, if it has any."""
        return self if unit.flavors is None else self.among([unit.flavors], unit)

    def with_quota_for(self, unit: PendingUnit) -> NodePicker:
        """One that keeps to the flavors on which all of a unit would be within its limits, if there are any."""
        if not self._flavors.in_use:
            return self
        sets = list(chain.from_iterable(self.flavors_for(unit)))
        closed = limits_by_flavor(unit, sets)
        return self.among([each for each in sets if each not in closed], unit) if 0 < len(closed) < len(sets) else self

    def sure_demand(self, unit: PendingUnit) -> Amounts:
        """Its demand, with what it would be charged on the flavors that all the nodes that it could use have."""
        if not self._flavors.in_use or not unit.pods:
            return unit.demand
        first, *others = self.cluster.shared(FlavorFilter).reachable(self.pod_class(leading_pod(unit))) or [()]
        common = tuple(name for name in first if all(name in each for each in others))
        has_launcher = len(set(map(uses_devices, unit.pods))) > 1  # which may go anywhere
        bound = tuple(each for each in unit.demand if not has_launcher or is_extended(each[0]))
        return unit.demand + self._flavors.amounts(unit.job.queue, common, bound)

    def flavors_for(self, unit: PendingUnit) -> list[list[FlavorSet]]:
        """The flavors of the nodes that a unit could ever use, in tiers of preference."""
        cluster, queue, flavors = self.cluster, unit.job.queue, self.cluster.shared(FlavorFilter)
        if not unit.pods:
            barred = flavors.barred(queue, unit.demand)
            return in_tiers(cluster, queue, [each for each in self._flavors.sets if each not in barred], unit.demand)
        first = (unit.gang and flavors_of_gang(cluster, unit.gang)) or reserved_flavors(unit)
        return in_tiers(cluster, queue, flavors.reachable(self.pod_class(leading_pod(unit))), unit.demand, first)

    @property
    def frameworks(self) -> list[Framework]:
        return [self.default, *self._frameworks.values()]

    def framework(self, pod: Pod) -> Framework:
        return self._frameworks.get(pod.spec.scheduler_name, self.default)

    def pod_class(self, pod: Pod) -> PodClass:
        pod_class = self._frameworks.get(pod.spec.scheduler_name, self.default).pod_class(pod)
        return self._confined(pod, pod_class) if self._flavors.in_use else pod_class

    def _confined(self, pod: Pod, pod_class: PodClass) -> PodClass:
        """Without the flavors that its queue may never use, or that this picker leaves out."""
        cluster, flavors = self.cluster, self.cluster.shared(FlavorFilter)
        closed = flavors.barred(cluster.job_of(pod, cluster.gang_of(pod)).queue, pod.spec.requests.charge)
        if self._among is not None and (self._confines_all or uses_devices(pod)):
            closed = {each: _OTHER_FLAVOR for each in self._flavors.sets if each not in self._among} | closed
        return flavors.confine(pod_class, closed)

    def placement(self, pod: Pod, pod_class: PodClass, job: Job, gang: Gang | None) -> Placement | OverLimit | None:
        """The best node for a pod, with all that it would be allocated there; or the limit that is in its way."""
        is_limited = (job.queue.is_bounded or job.accounts or job.slots) and self._heeds_limits
        if is_limited and (excess := self.limit_in_way(pod, job, pod.spec.requests.charge)):
            return excess
        if self._flavors.in_use:
            return self._placement_by_flavor(pod, pod_class, job, gang)
        if (row := self.choose(pod, pod_class)) is None:
            return None
        placement = Placement(pod, row, gang, self._allocate(pod, pod_class, row) if pod_class.allocators else (), job)
        if is_limited and placement.allocations:
            return self._excess(pod, job, placement.amounts) or placement
        return placement

    def _allocate(self, pod: Pod, pod_class: PodClass, row: int) -> tuple[Allocation, ...]:
        """Cards that leave room for the pods which are being moved to the node, if there are such."""
        here = self._reservations.on_node.get(self.cluster.nodes.names[row], {}) if pod_class.allocators else {}
        placed = self.cluster.placements.by_uid
        moving = [each for uid, each in here.items() if each.kind is ReservationKind.MOVE and uid not in placed]
        if others := [each for each in moving if each.pod.uid != pod.uid]:
            with self.cluster.trial() as trial:
                self.assume(trial, others, row)
                if pod_class.framework.fits_locally(pod_class, row):
                    return pod_class.allocate(pod, row)
        return pod_class.allocate(pod, row)

    def _placement_by_flavor(
        self, pod: Pod, pod_class: PodClass, job: Job, gang: Gang | None
    ) -> Placement | OverLimit | None:
        """On the flavors that it prefers, among those that have room and on which it is within its limits."""
        cluster, flavors = self.cluster, self.cluster.shared(FlavorFilter)
        limits, reachable = self.flavor_limits(pod, pod_class, job), flavors.reachable(pod_class)
        own = self._reservations.by_uid.get(pod.uid)
        first = [self._flavors.of_name(own.node)] if own else []
        if not first and gang is not None and len(reachable) > 1 and uses_devices(pod):
            first = flavors_of_gang(cluster, gang)
        is_open = [each for each in reachable if each not in limits]
        for tier in in_tiers(cluster, job.queue, is_open, pod.spec.requests.charge, first):
            while tier and (row := self.choose(pod, self._only_on(tier, pod_class))) is not None:
                placement = self._flavors.charging(Placement(pod, row, gang, self._allocate(pod, pod_class, row), job))
                is_checked = not (placement.allocations and self._heeds_limits)  # cards may make the charge larger
                if is_checked or not (limit := self._excess(pod, job, placement.charged)):
                    return placement
                limits[self._flavors.of_row(row)] = limit
                tier.remove(self._flavors.of_row(row))
        if not limits:
            return None
        # Whatever is given back to a queue is given back to its ancestors, so the highest account wakes it for all.
        accounts = (
            *job.queue.path[:0:-1],
            *self._flavors.outer_accounts.get(job.queue.name, ())[::-1],
            job.queue,
            *job.accounts,
        )
        limit = limits.get(first[0]) if own else None
        limit = limit or min(limits.values(), key=lambda each: accounts.index(each.account))
        return limit._replace(is_partial=len(limits) < len(reachable))

    def flavor_limits(self, pod: Pod, pod_class: PodClass, job: Job) -> dict[FlavorSet, OverLimit]:
        """For each flavor that a pod could use and on which it would pass a limit, that limit."""
        if not self._heeds_limits or not (job.queue.is_bounded or job.accounts):
            return {}
        own, demand, limits = self._reservations.by_uid.get(pod.uid), pod_demand(self.cluster, pod), {}
        for each in self.cluster.shared(FlavorFilter).reachable(pod_class):
            amounts = self._flavors.amounts(job.queue, each, demand)
            is_elsewhere = own is not None and self._flavors.of_name(own.node) != each  # it holds no quota here
            if (
                limit := job.excess(amounts, UsageView.CAUTIOUS)
                if is_elsewhere
                else self.limit_in_way(pod, job, amounts)
            ):
                limits[each] = limit
        return limits

    def within_flavor_limits(self, pod: Pod, pod_class: PodClass, job: Job) -> PodClass:
        """The class without the flavors on which the pod would pass a limit, unless that leaves it none."""
        if not self._flavors.in_use:
            return pod_class
        flavors, limits = self.cluster.shared(FlavorFilter), self.flavor_limits(pod, pod_class, job)
        if len(limits) == len(flavors.reachable(pod_class)):
            return pod_class
        return flavors.confine(pod_class, {each: _at_limit(limit) for each, limit in limits.items()})

    def _only_on(self, sets: list[FlavorSet], pod_class: PodClass) -> PodClass:
        flavors = self.cluster.shared(FlavorFilter)
        return flavors.confine(
            pod_class, {each: _OTHER_FLAVOR for each in flavors.reachable(pod_class) if each not in sets}
        )

    def limit_in_way(self, pod: Pod, job: Job, amounts: Amounts) -> OverLimit | None:
        """The limit that keeps a pod from taking so much, given what is reserved of it for others."""
        if not self._heeds_limits:
            return None
        if excess := self._excess(pod, job, amounts):
            return excess
        hold = self._reservations.quota_holds.get(job.queue)
        return None if hold is None or self.is_owed_room(pod) else hold.excess(pod, amounts)

    def _excess(self, pod: Pod, job: Job, amounts: Amounts) -> OverLimit | None:
        own, is_owed_room = self._reservations.by_uid.get(pod.uid), self.is_owed_room(pod)
        if not is_owed_room and (own is None or not own.accounts):
            return job.excess(amounts, UsageView.CAUTIOUS)
        excess = job.excess(amounts, UsageView.ACTUAL)
        if excess is None and not is_owed_room and own is not None and own.kind is ReservationKind.SLA:
            return self._reservations.excess_beside_restarts(own, amounts)
        if excess is None and not is_owed_room and own and self.cluster.awaits_victims(own):
            # Its own victims have yet to go, so this quota may have come from those of another. Its share is reserved.
            return job.excess(tuple([(name, 0) for name, _ in amounts]), UsageView.BOOKED)
        return excess

    def choose(self, pod: Pod, pod_class: PodClass) -> int | None:
        """The row of the best node for a pod whose class, as of now, is `pod_class`."""
        reservations, framework = self._reservations, pod_class.framework
        is_kept_off = reservations.by_uid or reservations.node_holds or self.failed_nodes or self.refusing_nodes
        if not is_kept_off and not self._takes_first_fit:
            return framework.best_row(pod, pod_class)
        row_of = self.cluster.nodes.row_of
        failed = {row_of[name] for name in self.nodes_to_avoid(pod) if name in row_of}
        own = reservations.by_uid.get(pod.uid)
        row = None if own is None else row_of.get(own.node)
        if (
            row is not None
            and row not in failed
            and framework.fits(pod_class, row)
            and self.is_open(pod, pod_class, row)
        ):
            return row
        row = self.best_open(pod, pod_class, failed)
        if row is None and failed:
            row = self.best_open(pod, pod_class, set())
        if row is None and (self._owes_room or pod.uid in self.unbound_at_start) and self.is_owed_room(pod):
            # A nomination can outlive a crash that its evictions did not, and then seems to claim this pod's room.
            row = framework.best_row(pod, pod_class)
            return None if row is None or self.blocking(pod, row) else row
        if row is None and failed and self.is_owed_room(pod):
            # It kept its room until now, so a nomination there waits for victims, and has no claim to that room.
            tried = sorted(row_of[name] for name in self.failed_nodes.get(pod.uid, ()) if name in row_of)
            is_open = (each for each in tried if framework.fits(pod_class, each) and not self.blocking(pod, each))
            return next(is_open, None)
        return row

    def nodes_to_avoid(self, pod: Pod) -> Collection[str]:
        """Those to which its binding failed, and those whose kubelets have lately refused a pod of its owner."""
        failed = self.failed_nodes.get(pod.uid, ())
        owner = pod.controller if self.refusing_nodes else None
        return {*failed, *self.refusing_nodes.get((pod.namespace, owner.uid), ())} if owner else failed

    def blocking(self, pod: Pod, row: int) -> Reservation | None:
        """The reservation that keeps a pod off a node altogether."""
        if (closed := self.closed_by_nominees(pod)) and closed.rows[row]:
            return closed.by
        gives_way = _is_no_booking if self.is_owed_room(pod) else self._gives_way
        return self._reservations.blocking(pod, self.cluster.gang_of(pod), row, gives_way)

    def closed_by_nominees(self, pod: Pod) -> Closed | None:
        """The nodes on which a pod would take what pods that are nominated elsewhere need."""
        return self.distant.closed_to(pod) if self._reservations.far_reaching and not self.is_owed_room(pod) else None

    def held_against(self, *pods: Pod) -> set[int]:
        """Rows that a hold keeps some pods of one job and class off. It may be `blocking` others too."""
        holds = self._reservations.node_holds
        gives_way = _is_no_booking if holds and self.is_owed_room(pods[0]) else self._gives_way
        return set[int]().union(*[hold.surely_blocks(pods) for hold in holds if not gives_way(hold)])

    def kept_from(self, pods: list[Pod]) -> dict[str, Vector]:
        """By resource: what some pods of one job must leave free on each node. More may be `reserved_ahead`."""
        if not self._reservations.on_node or self.is_owed_room(pods[0]):
            return {}
        cluster, gang = self.cluster, self.cluster.gang_of(pods[0])
        job = cluster.job_of(pods[0], gang)
        return cluster.shared(ReservedRoom).kept_from(pods, job, gang, with_restarts=self._heeds_restarts)

    def reserved_ahead(self, pod: Pod, row: int) -> list[PodReservation]:
        """The reservations on a node that a pod must leave room for."""
        cluster = self.cluster
        if (node := cluster.nodes.names[row]) not in self._reservations.on_node:
            return []
        weakest = ReservationKind.NOMINATION if self.is_owed_room(pod) else _WEAKEST
        gang = cluster.gang_of(pod)
        ahead = self._reservations.ahead_of(pod, cluster.job_of(pod, gang), gang, node, weakest)
        return [each for each in ahead if each.kind is not ReservationKind.RESTART or not self._gives_way(each)]

    def assume(self, trial: Trial, reservations: list[PodReservation], row: int) -> None:
        """Puts the pods of some reservations on their node, whether or not they fit yet."""
        for each in reservations:
            pod_class = self.pod_class(each.pod)
            has_devices = pod_class.allocators and pod_class.framework.fits(pod_class, row)
            allocations = pod_class.allocate(each.pod, row) if has_devices else ()
            trial.place(Placement(each.pod, row, None, allocations, each.job, each.by_flavor))

    def is_owed_room(self, pod: Pod) -> bool:
        """A member whose binding failed or was never made had room of its own, so that room did not come free."""
        was_placed = self._owes_room or pod.uid in self.failed_nodes or pod.uid in self.unbound_at_start
        return was_placed and (gang := self.cluster.gang_of(pod)) is not None and gang.is_broken

    def best_open(self, pod: Pod, pod_class: PodClass, avoid: set[int]) -> int | None:
        """Nodes are scored only if several may be open, so a pod that reservations keep out costs little."""
        candidates = pod_class.framework.candidates(pod, pod_class)
        if not len(rows := candidates.rows):
            return None
        may_be_open = np.ones(len(self.cluster.nodes), bool)
        if closed := avoid | self.held_against(pod):
            may_be_open[list(closed)] = False
        if by_nominees := self.closed_by_nominees(pod):
            may_be_open &= ~by_nominees.rows
        may_be_open = may_be_open.take(rows)
        if kept := self.kept_from([pod]):
            for name, amount in pod_class.amounts:
                if name in kept:
                    may_be_open &= (self.cluster.nodes.resource(name).free - kept[name]).take(rows) >= amount
        in_order = rows[may_be_open].data if self._takes_first_fit else candidates.best_first(may_be_open)
        return next((row for row in in_order if self.is_open(pod, pod_class, row)), None)

    def is_open(self, pod: Pod, pod_class: PodClass, row: int) -> bool:
        """Whether a pod that fits a node also fits with what is reserved there."""
        if self.blocking(pod, row):
            return False
        if not (ahead := self.reserved_ahead(pod, row)):
            return True
        taken = [dict(each.pod.spec.requests.charge) for each in ahead]
        for name, amount in pod_class.amounts:  # which mostly settles it, without a trial
            if self.cluster.nodes.resource(name).free_at[row] - sum(each.get(name, 0) for each in taken) < amount:
                return False
        with self.cluster.trial() as trial:
            self.assume(trial, ahead, row)
            return pod_class.framework.fits(self.pod_class(pod), row)


def _at_limit(limit: OverLimit) -> str:
    resource, flavor = split_flavor(limit.resource)
    cause = (
        "is guaranteed to other queues" if limit.for_guarantees else f"would pass the limit of {limit.account.title}"
    )
    return f"node(s) had flavor {flavor}, where more {resource} {cause}"
