"""Admission: the pods of a group that states `minResources` are not tried, or even made, until there is room for that.

An admitted group has a claim on its queue until its pods are placed. The claim ends early if they are tried and do not
fit, so that a job that cannot be placed holds no quota, or if they can no longer be expected: see `awaited_pods`. And
a group that eviction could start is let in regardless.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from typing import NamedTuple, Protocol

from pumice.api.automatic_groups import is_automatic, lone_pod
from pumice.api.job import Job
from pumice.api.kinds import POD_GROUP
from pumice.api.native_group import NativeSpec
from pumice.api.node import is_in_cloud_pool
from pumice.api.quantity import Amounts, spell
from pumice.api.requests import is_extended
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.queue_access import BarredQueue
from pumice.cluster.queues import OverLimit, Queue, ResourceTotals, UsageView, post
from pumice.framework.faults import blame
from pumice.framework.policy import Policy
from pumice.framework.sharing import Shares
from pumice.framework.timers import Timers
from pumice.framework.unit import PendingUnit
from pumice.scheduler.awaited_pods import AwaitedPods, makes_no_pods, owning_job
from pumice.scheduler.order import Order, Rank
from pumice.scheduler.preemption.preemptor import Preemptor


class Objection(NamedTuple):
    """Why a group is not admitted."""

    cause: str  # "queue", "quota" or "admission"
    message: str


class Veto(Protocol):
    """An outsider, who is asked last, and about each group by itself."""

    def applies_to(self, gang: Gang) -> bool: ...
    def objection(self, gang: Gang) -> str: ...
    def admitted(self, gang: Gang) -> None: ...


class _Contribution(NamedTuple):
    """What a group adds to its queues' totals."""

    path: tuple[Queue, ...]
    wanted: Amounts  # demand that no pod shows yet
    claim: Amounts  # the part of its minimum that is not placed, unless that has been tried
    unplaced: Amounts  # the same, tried or not
    elastic: Amounts  # what it holds above its minimum


class Admission:
    """The groups that are admitted, with their claims, and those that are held back."""

    def __init__(
        self, cluster: Cluster, policy: Policy, order: Order, shares: Shares, preemptor: Preemptor, timers: Timers
    ) -> None:
        self.gangs_ask_for_nodes = False  # by ProvisioningRequests, which can make up for idle guarantees
        self.is_due = False  # whether a group that is held back might now be admitted
        self._veto: Veto | None = None
        self._timers = timers
        self._cluster = cluster
        self._rules = policy.admission
        self._gates = [use.plugin(cluster, use.args) for use in policy.admission.gates] if policy.admission else []
        self._order, self._shares, self._preemptor = order, shares, preemptor
        self._admitted: dict[Gang, str] = {}  # with the UID of the group that was
        self._held: dict[Gang, tuple[Rank, Hashable]] = {}
        self._alike: dict[Hashable, list[tuple[Rank, Gang]]] = {}  # heaps of the held: if one fails, so do the rest
        self._untried: dict[Gang, None] = {}
        self._stalled: set[Gang] = set()
        self._growing: Gang | None = None  # see `_may_grow_in_stages`
        self._contributions: dict[Gang, _Contribution] = {}
        self._awaiting_pods: dict[str, dict[Gang, None]] = {}  # by namespace
        self._unplaced: ResourceTotals = defaultdict(int)
        self._to_recount: dict[Gang, None] = {}
        self._awaited = AwaitedPods(cluster, timers, self._claim_changed)

    def retry(self) -> None:
        """Something has changed that may let a group in."""
        self.is_due |= bool(self._held)

    def add_veto(self, veto: Veto) -> None:
        self._veto = veto

    @property
    def held_back(self) -> list[Gang]:
        return list(self._held)

    def rank_of(self, gang: Gang) -> Rank | None:
        """If it is held back."""
        return self._held[gang][0] if gang in self._held else None

    def is_ruled_out(self, gang: Gang) -> bool:
        """Whether a gate would object to it even if nothing else ran."""
        return any(gate.rules_out(gang) for gate in self._gates)

    def has_admitted(self, gang: Gang) -> bool:
        if gang.application is not None:
            return gang.job is not None and not gang.is_resting and not gang.refusal
        return gang.group is not None and self._admitted.get(gang) == gang.group.uid

    def has_run(self, gang: Gang) -> bool:
        """Known only of a group that states `minResources`."""
        return self._awaited.has_run(gang)

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        """The Job may no longer be able to make its pods, or now can."""
        if new is not None and makes_no_pods(old) != makes_no_pods(new):
            for group in self._cluster.store.owned(POD_GROUP, new.uid).values():
                self._claim_changed(self._cluster.gangs[POD_GROUP, group.key])

    def review(self, gang: Gang) -> bool:
        """Whether a gang is admitted. That is never taken back, and the group's phase carries it over a restart."""
        if gang.application is not None:
            return self.has_admitted(gang)
        if not self.has_admitted(gang):
            self._admitted.pop(gang, None)
            self._stalled.discard(gang)
            if gang.group is None or gang.job is None:
                self._stop_holding(gang)
            elif gang.group.body.status.phase not in ("", "Pending") or gang.ready_count or self._needs_no_check(gang):
                self.admit(gang)
            else:
                self._hold(gang)
        self.recount(gang)
        return gang in self._admitted

    def admit_held(self, now: float) -> list[Gang]:
        """Goes through the groups that are held back, in order. A refusal does not block those behind it."""
        self.is_due, soonest = False, math.inf
        ranks: dict[Queue, Rank] = {}
        heads = [head for signature in list(self._alike) if (head := self._head(signature, ranks))]
        heapify(heads)
        admitted = []
        while heads:
            gang = heappop(heads)[-1]
            signature = self._held[gang][1]
            try:
                objection = self.objection(gang, now)
            except Exception as error:
                blame(error, gang)
                raise
            if objection is None:
                lacks_nodes = self._lacks_nodes(gang)
                self.admit(gang)
                if lacks_nodes and not self._starts_whole(gang):
                    self._growing = gang
                elif lacks_nodes and not any(self._preemptor.eligible_rules(self._unit_of(gang), now)):
                    self._stalled.add(gang)  # it is let in only to be seen, and must keep no other out
                self.recount(gang)
                admitted.append(gang)
                if head := self._head(signature, ranks):
                    heappush(heads, head)
            elif chance := self._preemptor.next_chance(self._unit_of(gang), now):
                soonest = min(soonest, chance)
        self._timers.set(self, soonest, self.retry)  # for when time alone might let one in
        return admitted

    def first_admissible(self, now: float) -> Gang | None:
        """The first group that is held back and that nothing objects to. It may be asked within a trial."""
        ranks: dict[Queue, Rank] = {}
        heads = sorted(head for signature in list(self._alike) if (head := self._head(signature, ranks)))
        return next((gang for *_, gang in heads if self.objection(gang, now) is None), None)

    def has_unit(self, gang: Gang) -> None:
        if gang in self._contributions and gang not in self._stalled:
            self._untried[gang] = None

    def all_were_tried(self) -> None:
        untried, self._untried = self._untried, {}
        for gang in untried:
            if not gang.is_ready and self.has_admitted(gang):
                self._stalled.add(gang)
                self.recount(gang)

    def recount(self, gang: Gang) -> None:
        expects_pods = self._awaited.review(gang, is_admitted=gang in self._admitted)
        if gang is self._growing and not (gang in self._admitted and _is_still_growing(gang)):
            self._growing = None
            self.retry()
        if self._gates:
            namespace = gang.key[1].partition("/")[0]
            awaiting = self._awaiting_pods.setdefault(namespace, {})
            if expects_pods and self.has_admitted(gang) and not gang.members:
                awaiting[gang] = None
            elif gang in awaiting:
                del awaiting[gang]
                self.is_due |= bool(self._held)
            if not awaiting:
                del self._awaiting_pods[namespace]
        if not gang.minimum.resources and gang not in self._contributions:
            return
        old, new = self._contributions.pop(gang, None), self._contribution(gang, expects_pods=expects_pods)
        if new is not None:
            self._contributions[gang] = new
        if old != new:
            self._post(old, -1)
            self._post(new, 1)
            self.is_due |= bool(self._held)

    def recount_all(self) -> None:
        for gang in list(self._contributions):
            self.recount(gang)

    def take_changed_claims(self) -> dict[Gang, None]:
        """The gangs whose pods have come to be expected, or ceased to be. They must be recounted."""
        gangs, self._to_recount = self._to_recount, {}
        return gangs

    def objection(self, gang: Gang, now: float) -> Objection | None:
        assert gang.job is not None
        queue, minimum = gang.job.queue, gang.minimum.resources
        if queue.problem:
            return Objection("queue", sentence(queue.problem))
        if field := _unsupported_field(gang):
            return Objection("group", f"Its PodGroup must wait: pumice does not support {field}.")
        if self._rules is None or not minimum:
            return None
        for gate in self._gates:
            if message := gate.objection(gang, self._awaiting_pods.get(gang.job.obj.namespace, {})):
                return Objection("quota", message)
        lacks_nodes = self._lacks_nodes(gang)
        found = self._over_limit(queue, minimum, by_guarantees=not lacks_nodes) if self._rules.by_limits else None
        found = found or (None if lacks_nodes else self._overcommitted(minimum))
        if found and not any(amount > each.limit.get(name, amount) for each in queue.path for name, amount in minimum):
            is_spared = self._is_spared(gang) or any(self._preemptor.eligible_rules(self._unit_of(gang), now))
            found = None if is_spared else found
        if self._veto and not found and self._veto.applies_to(gang) and (message := self._veto.objection(gang)):
            return Objection("admission", message)
        return found

    def _is_spared(self, gang: Gang) -> bool:
        """Whether it is to wait with its pods, so that room can be held for them."""
        if not (self._rules and self._rules.spares_whole_gangs):
            return False
        return self._starts_whole(gang) or all(gang.requested[name] >= size for name, size in gang.minimum.resources)

    def _unit_of(self, gang: Gang) -> PendingUnit:
        assert gang.job is not None
        return PendingUnit(self._cluster, gang.job, gang, [], is_minimum=True, demand=gang.minimum.resources)

    def _needs_no_check(self, gang: Gang) -> bool:
        assert gang.job is not None
        # Room may be reserved before the group's phase is written, and the reservation would count against the group.
        is_reserved = (reserved := self._cluster.reservations.by_uid) and not reserved.keys().isdisjoint(gang.waiting)
        is_moot = self._rules is None or not gang.minimum.resources or bool(is_reserved) or self._is_anothers(gang)
        is_moot |= gang.key in self._cluster.reservations.moving
        had = gang.had if gang.is_restarting else None  # its group may have been made again
        is_moot |= had is not None and all(amount <= had.get(name, 0) for name, amount in gang.minimum.resources)
        return (is_moot or _only_informs(gang)) and not (gang.job.queue.problem or _unsupported_field(gang))

    def _is_anothers(self, gang: Gang) -> bool:
        """Whether its pods are, or will be, another scheduler's. Room on our nodes then has no bearing on it."""
        if gang.members or gang.group is None:
            return gang.members == gang.foreign > 0
        job = owning_job(self._cluster.store, gang.group)
        if job is None or not (name := job.body.spec.scheduler_name):
            return False
        return not self._cluster.serves_name(name)

    def _lacks_nodes(self, gang: Gang) -> bool:
        """Whether its pods would show an autoscaler what is missing."""
        if not (self._rules and self._rules.lets_cluster_grow):
            return False
        if not (self._starts_whole(gang) or self._may_grow_in_stages(gang)):
            return False
        if self.gangs_ask_for_nodes and gang.job:
            excess = gang.job.queue.excess(gang.minimum.resources, UsageView.SETTLED)
            if excess and excess.for_guarantees:
                return True
        totals = self._cluster.totals
        return any(
            amount > totals.free(name)
            for name, amount in gang.minimum.resources
            if name not in self._cluster.parameters
        )

    def _may_grow_in_stages(self, gang: Gang) -> bool:
        """A Spark driver must start before an autoscaler sees its executors.

        So one at a time starts without room for them, and keeps none: several could fill the cluster with drivers. A
        leader does not, since it and another could each hold a node that the other's workers all wait for.
        """
        if self._growing is not None or not _is_spark_driver(gang):
            return False
        in_pools = self._cluster.nodes.coded(("in a cloud pool",), is_in_cloud_pool)
        return self.gangs_ask_for_nodes or bool(in_pools.map(bool, slice(None)).any())

    def _starts_whole(self, gang: Gang) -> bool:
        return gang.minimum.members > 1 or (
            gang.group is not None and owning_job(self._cluster.store, gang.group) is not None
        )

    def _over_limit(self, queue: Queue, minimum: Amounts, *, by_guarantees: bool) -> Objection | None:
        """What guarantees leave depends on the size of the cluster."""
        has_booking = queue.is_bounded and any(admits(queue) for admits in self._cluster.placements.booked.values())
        for each in queue.path if queue.is_bounded else ():
            for name, amount in minimum:
                guaranteed = by_guarantees and not has_booking and each.parent and each.parent.kept.get(name)
                own = each.spec.guarantee.get(name, 0)
                limit = max(each.ceiling(name), own) if guaranteed else each.limit.get(name)
                held = each.held(name, UsageView.SETTLED) + each.claimed[name] - each.elastic[name]
                if (away := each.elsewhere.get(name)) and held + away + amount > each.limit.get(name, math.inf):
                    held, limit = held + away, each.limit[name]
                if limit is not None and held + amount > limit:
                    excess = OverLimit(each, name, held, max(limit, 0), limit != each.limit.get(name))
                    return Objection("queue", f"It needs {spell(name, amount)} {name}, and {excess.told_to(queue)}.")
        return None

    def _overcommitted(self, minimum: Amounts) -> Objection | None:
        assert self._rules is not None
        factor, totals, claims = self._rules.overcommit, self._cluster.totals, self._cluster.queues.root.claimed
        if factor is None:
            return None
        # An extended resource that no node lists may be a device's parameter, or one that an autoscaler would add.
        wanted = [
            (name, amount, totals.free(name)) for name, amount in minimum if not _is_parameter(name, self._cluster)
        ]
        if all(amount + claims[name] <= free for name, amount, free in wanted):
            return None
        short = [
            f"{spell(name, amount)} {name} ({_free_beside(name, free, self._unplaced.get(name, 0))})"
            for name, amount, free in wanted
            if amount + self._unplaced.get(name, 0) > free + (factor - 1) * totals.allocatable(name)
        ]
        message = f"Its minResources are more than the cluster has free: {', '.join(short)}."
        if not self._rules.lets_cluster_grow:
            message += " The overcommit plugin therefore holds it back, and no autoscaler adds nodes for it."
        return Objection("admission", message) if short else None

    def admit(self, gang: Gang) -> None:
        assert gang.group is not None
        self._stop_holding(gang)
        self._admitted[gang] = gang.group.uid
        if self._veto and self._rules and gang.group.body.status.phase in ("", "Pending") and not gang.ready_count:
            self._veto.admitted(gang)

    def _hold(self, gang: Gang) -> None:
        assert gang.job is not None
        job = gang.job
        quota = self._gates and (job.obj.namespace, repr(gang.group and gang.group.body.spec.min_resources))
        own = gang if self._veto and self._veto.applies_to(gang) else quota or None
        asks = gang.minimum.resources, self._starts_whole(gang), self._is_spared(gang), _is_spark_driver(gang)
        signature = job.queue, job.priority, asks, self._preemptor.signature(job), own
        place = self._order.of_job(job, gang), signature
        if self._held.get(gang) != place:
            self._held[gang] = place
            heappush(self._alike.setdefault(signature, []), (place[0], gang))
            self.is_due = True

    def _stop_holding(self, gang: Gang) -> None:
        if self._held.pop(gang, None) and not self._held:
            self._timers.cancel(self)

    def _claim_changed(self, gang: Gang) -> None:
        self._to_recount[gang] = None
        self._cluster.changes.demand = True

    def _head(self, signature: Hashable, ranks: dict[Queue, Rank]) -> tuple[Rank, Rank, Gang] | None:
        heap = self._alike[signature]
        while heap and self._held.get(heap[0][1]) != (heap[0][0], signature):
            heappop(heap)
        if not heap:
            del self._alike[signature]
            return None
        rank, gang = heap[0]
        assert gang.job is not None
        queue = gang.job.queue
        if queue not in ranks:
            is_contested = self._shares.orders_queues and len(self._cluster.queues.by_name) > 2
            ranks[queue] = tuple(map(self._shares.rank, queue.path[-2::-1])) if is_contested else ()
        return ranks[queue], rank, gang

    def _contribution(self, gang: Gang, *, expects_pods: bool) -> _Contribution | None:
        # One that runs on without a failed pod, as Spark does without an executor, will replace it.
        is_ending = gang.phases["Succeeded"] or (gang.phases["Failed"] and not (gang.is_ready and gang.placed))
        if gang.job is None or gang.group is None or is_ending or (not gang.members and lone_pod(gang.group)):
            self._stalled.discard(gang)
            return None
        if self._is_anothers(gang) or isinstance(gang.job.queue, BarredQueue):
            return None
        if gang.is_ready:
            self._stalled.discard(gang)
        gaps = [(name, amount - gang.used[name]) for name, amount in gang.minimum.resources]
        missing = tuple([gap for gap in gaps if gap[1] > 0]) if expects_pods else ()
        unplaced = missing if missing and gang in self._admitted and not _only_informs(gang) else ()
        unplaced = () if gang is self._growing else unplaced
        if gated := gang.gated:  # whoever holds those pods may be waiting for other jobs to end
            unplaced = tuple([(name, amount - gated[name]) for name, amount in unplaced if amount > gated[name]])
        return _Contribution(
            gang.job.queue.path,
            () if gang.waiting else missing,
            () if gang in self._stalled or gang.is_restarting else unplaced,  # reservations count for a restart
            unplaced,
            tuple([(name, -gap) for name, gap in gaps if gap < 0]),
        )

    def _post(self, contribution: _Contribution | None, sign: int) -> None:
        if contribution is not None:
            post(contribution.path[0].wanted, contribution.wanted, sign)
            post(self._unplaced, contribution.unplaced, sign)
            for name, _ in contribution.unplaced:
                if not self._unplaced[name]:
                    del self._unplaced[name]
            for queue in contribution.path:
                post(queue.claimed, contribution.claim, sign)
                post(queue.elastic, contribution.elastic, sign)


def _free_beside(resource: str, free: int, claimed: int) -> str:
    """What is free to a group. Those that were admitted before it have the first claim."""
    left = f"{spell(resource, max(free - claimed, 0))} free"
    return f"{left} after the {spell(resource, claimed)} that admitted jobs wait for" if claimed and free else left


def _is_spark_driver(gang: Gang) -> bool:
    return len(gang.waiting) == 1 and next(iter(gang.waiting.values())).labels.get("spark-role") == "driver"


def _is_still_growing(gang: Gang) -> bool:
    is_live = bool(gang.waiting or gang.placed)
    return is_live and any(gang.used[name] < amount for name, amount in gang.minimum.resources)


def _only_informs(gang: Gang) -> bool:
    """Its pods were tried with no admission before they joined it, and joining must change nothing for anyone."""
    return gang.minimum.members <= 1 and bool(gang.members) and gang.group is not None and is_automatic(gang.group)


def _unsupported_field(gang: Gang) -> str:
    spec = gang.group and gang.group.body.spec
    return spec.unsupported_field if isinstance(spec, NativeSpec) else ""


def _is_parameter(resource: str, cluster: Cluster) -> bool:
    return resource in cluster.parameters or (is_extended(resource) and not cluster.nodes.provides(resource))


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
