"""The invariant of reserved room, and the rules that each kind of reservation must obey (see docs/room.md).

When the engine is at rest, a waiting unit that fits on free room, within its limits, is kept off it by a reservation,
and every reservation in its way obeys the rules. The units come from the pods, not from the backlog, and the rules are
worked out here from the objects. The state stands until the engine's next timer, so it must be right until then.
"""

import math
from collections import Counter
from itertools import islice
from weakref import WeakKeyDictionary

from pumice.api.automatic_groups import awaits_group
from pumice.api.kinds import POD, POD_GROUP, PROVISIONING_REQUEST
from pumice.api.run_times import run_time
from pumice.api.times import parse_time
from pumice.cluster.gangs import Placement, gang_key
from pumice.cluster.queues import UsageView
from pumice.cluster.reservations import Hold, ReservationKind
from pumice.framework.unit import PendingUnit
from pumice.plugins.queues.flavors import FlavorFilter
from pumice.plugins.queues.orders import waiting_time
from pumice.scheduler.defrag.defrag import Defrag
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import would_place

MINUTE = 60
_DEFAULT_PATIENCE = 12 * 60 * MINUTE
_MOST_UNITS = 12  # that differ from each other
_MOST_PODS = 200  # a larger gang would take longer to try than its test does

_holders = WeakKeyDictionary()  # by engine: who held nodes before its latest cycle
_backfilled = WeakKeyDictionary()  # by engine: the holder whose room each pod entered, by the pod's UID


class RoomError(AssertionError):
    """A breach of the invariant. `rule` says which rule was broken."""

    def __init__(self, rule, complaint):
        super().__init__(f"{rule}: {complaint}")
        self.rule = rule


class _FreeRoom(NodePicker):
    """A picker that knows of no reservation."""

    def __init__(self, picker):
        vars(self).update(vars(picker))

    def placement(self, pod, pod_class, job, gang):
        if excess := job.excess(pod.spec.requests.charge, UsageView.ACTUAL):
            return excess
        closed, flavors = {}, self.cluster.flavors
        while (row := self.choose(pod, self.cluster.shared(FlavorFilter).confine(pod_class, closed))) is not None:
            allocations = pod_class.allocate(pod, row) if pod_class.allocators else ()
            placement = flavors.charging(Placement(pod, row, gang, allocations, job))
            if not job.excess(placement.by_flavor, UsageView.ACTUAL):
                return job.excess(placement.amounts, UsageView.ACTUAL) or placement
            closed[flavors.of_row(row)] = "at a limit"
        return None

    def choose(self, pod, pod_class):
        return pod_class.framework.best_row(pod, pod_class)

    def blocking(self, pod, row):
        return None

    def held_against(self, *pods):
        return set()

    def kept_from(self, pods):
        return {}

    def limit_in_way(self, pod, job, amounts):
        return job.excess(amounts, UsageView.ACTUAL)

    def reserved_ahead(self, pod, row):
        return []


def is_at_rest(engine):
    return not engine.busy and not engine.scheduler.backlog.is_awake and _next_timer(engine) > engine.cluster.now


def room_is_kept_only_by_the_rules(engine):
    scheduler = engine.scheduler
    if not is_at_rest(engine) or scheduler.policy.extenders:  # an extender may refuse any node
        return
    _check_admission(engine)
    _check_overruns(engine)
    for unit in islice(_waiting_units(engine), _MOST_UNITS):
        if not (placements := would_place(_FreeRoom(scheduler.picker), unit)):
            continue
        name = repr(unit.gang if unit.is_minimum else unit.pod)
        in_way = [each for each in engine.cluster.reservations if _bears_on(each, unit, placements)]
        # A job for which pods are being moved does not use its nomination to pass a hold.
        awaits_moves = (defrag := scheduler.hooks.find(Defrag)) and defrag.place(unit)
        is_kept_off = awaits_moves or not would_place(scheduler.picker, unit)
        _require(in_way and is_kept_off, "table", f"{name} fits, and nothing keeps it off")
        for reservation in in_way:
            if complaint := _complaint(engine, reservation):
                kept = f"{name} is kept off by the {reservation.kind.name} of {reservation.job.obj!r}"
                raise RoomError(complaint[0], f"{kept}, {complaint[1]}")


def note_bindings(engine, binds):
    """Which pods enter held room for their run time cannot be told from the objects later."""
    cluster = engine.cluster
    holds = [hold for hold in _backfill_holds(cluster) if hold.owner in _holders.get(engine, ())]
    _holders[engine] = {hold.owner for hold in _backfill_holds(cluster)}
    sizes = Counter(cluster.gang_of(bind.pod) for bind in binds) if holds else {}
    # A gang that has lost a member is first in line, whatever its run time.
    repaired = {gang for gang, size in sizes.items() if gang and 0 < gang.ready_count - size < gang.minimum.members}
    for hold in holds:
        for placement in filter(None, (cluster.placements.by_uid.get(bind.pod.uid) for bind in binds)):
            is_peer = placement.job.queue is hold.job.queue and placement.job.priority <= hold.job.priority
            is_peer &= placement.gang not in repaired
            is_in_time = cluster.now + _run_time(engine, placement.pod) <= hold.start
            if placement.row in hold.rows and is_peer and is_in_time and not placement.pod.status.nominated_node:
                _backfilled.setdefault(engine, {})[placement.pod.uid] = hold.owner


def _backfill_holds(cluster):
    return [hold for hold in cluster.reservations.node_holds if hold.kind is ReservationKind.BACKFILL]


def _waiting_units(engine):
    """Those that ask for room now: not the gated, the unadmitted, nor those that back off or are told to wait."""
    cluster, scheduler, updates = engine.cluster, engine.scheduler, engine.scheduler.updates
    seen = set()
    for uid, (job, gang) in cluster.waiting.items():
        pod = gang.waiting[uid] if gang else engine.store.current(job.obj)
        is_minimum = gang is not None and not gang.is_ready and cluster.places_gangs_whole
        signature = gang if is_minimum else (gang, job.queue, job.priority, job.accounts, id(pod.spec))
        if (
            signature in seen
            or job.queue.problem
            or pod.spec.gates
            or not updates.held_back.keys().isdisjoint({uid, gang})
        ):
            continue
        seen.add(signature)
        if gang is None:
            if not updates.is_set_aside(uid) and not awaits_group(engine.store, pod):
                yield PendingUnit.of_pod(cluster, pod)
        elif scheduler.admission.has_admitted(gang) and not any(map(updates.is_set_aside, gang.waiting)):
            pods = updates.candidates(gang)
            if is_minimum and 0 < len(pods) <= _MOST_PODS and gang.could_start_with(pods):
                yield PendingUnit.of_gang(cluster, gang, pods)
            elif not is_minimum:
                subgroup = gang.layout and gang.layout.subgroup_of(pod.labels)
                mates = [each for each in pods if subgroup and gang.layout.subgroup_of(each.labels) == subgroup]
                yield PendingUnit(cluster, job, gang, mates if mates and gang.layout.lacks(subgroup) else [pod])


def _bears_on(reservation, unit, placements):
    if reservation.owner == unit.owner:
        return False
    rows = {each.row for each in placements}
    if isinstance(reservation, Hold):
        return reservation.queue is unit.job.queue or not rows.isdisjoint(reservation.rows)
    if reservation.is_nomination and _is_entangled(unit, reservation.pod):
        return True
    shared = set(reservation.accounts) & set(unit.job.all_accounts())
    is_limited = any(each.limit or getattr(each, "guaranteed_to_children", None) for each in shared)
    return is_limited or unit.cluster.nodes.row_of.get(reservation.node) in rows


def _is_entangled(unit, nominee):
    """Whether they have a claim in common, or one of the unit's filters counts the nominee on any node."""
    claims = {each.key for each in nominee.spec.claims}
    return any(each.key in claims for pod in unit.pods for each in pod.spec.claims) or any(
        pod_class.concerned_by([nominee]) for pod_class in unit.pod_classes
    )


def _complaint(engine, reservation):
    """The rule that a reservation breaks, and how."""
    if (
        reservation.pod
        and reservation.kind not in (ReservationKind.RESTART, ReservationKind.MOVE)
        and reservation.pod.uid not in engine.cluster.waiting
    ):
        return "table", "whose pod does not wait"
    if reservation.end < _next_timer(engine) and reservation.kind is not ReservationKind.BACKFILL:
        return "table", "which outlasts its end"
    rule, check = _RULES[reservation.kind]
    return (complaint := check(engine, reservation)) and (rule, complaint)


def _of_restart(engine, reservation):
    gang, cluster = reservation.owner, engine.cluster
    leaving = [pod.deleted for pod in _terminating(engine) if gang_key(pod) == gang.key]
    if reservation.end > max([cluster.now, *leaving]) + 10 * MINUTE:
        return "which would last over 10 minutes after the old pods have gone"
    kept = Counter()
    for each in cluster.reservations.by_uid.values():
        if each.owner is gang and each.kind is ReservationKind.RESTART:
            kept.update(dict(each.amounts))
    if gang.had and any(gang.used.get(name, 0) + amount > gang.had.get(name, 0) for name, amount in kept.items()):
        return f"which keeps {dict(kept)} beside {dict(gang.used)}, and had only {gang.had}"
    return None


def _of_move(engine, reservation):
    """No pod that takes over 10 minutes to go is moved, and its place is kept for 10 more."""
    if not engine.scheduler.policy.goodput:
        return "though no preset asks for moves"
    return "which would last over 20 minutes" if reservation.end > engine.cluster.now + 20 * MINUTE else None


def _of_hold(engine, hold):
    if not engine.scheduler.policy.patience:
        return "though no preset asks for holds"
    for each in hold.awaited:
        if each.uid in engine.cluster.placements.by_uid and not _is_worth_waiting_for(engine, each.placement.pod, hold):
            return f"which waits for {each.placement.pod!r} beyond its patience"
    return None


def _of_provisioning(engine, hold):
    """It rests on a request that the autoscaler has taken up, and lasts a quarter of an hour from its last word."""
    owned = (engine.store.owned(PROVISIONING_REQUEST, uid).values() for uid in hold.owner.waiting)
    times = [
        parse_time(each.last_transition_time)
        for requests in owned
        for request in requests
        for each in request.body.status.conditions
        if each.status == "True"
    ]
    if not times or hold.end > max(times) + 15 * MINUTE:
        return "which rests on no request that was taken up in the last 15 minutes"
    return "which has more nodes than pods" if len(hold.rows) > len(hold.owner.waiting) else None


def _of_sla(engine, reservation):
    rules = [each for each in engine.scheduler.policy.preemption_rules if each.plugin.name == "sla"]
    seconds = min((min(waiting_time(reservation.job, None), each.args or math.inf) for each in rules), default=math.inf)
    if engine.cluster.now < reservation.job.obj.created + seconds:
        return "which is not past its sla-waiting-time"
    return _of_emptying_nodes(engine, reservation)


def _of_emptying_nodes(engine, reservation):
    """A queue's limit, or a term about other pods, may have it wait for a pod on any node."""
    if not any(_is_worth_waiting_for(engine, pod, reservation) for pod in _in_its_way(engine, reservation)):
        return "which waits for no pod that could end within its patience"
    return None


def _of_nomination(engine, nomination):
    """It waits for a pod that is nearly gone, or on its own node for a slow one. Neither may be stuck.

    One whose owner has lent its room once, and had to evict slow pods again, may wait for those on any node.
    A pod that cannot be tried, or cannot preempt under this policy, has two minutes.
    """
    cluster, until = engine.cluster, _next_timer(engine)
    scheduler = engine.scheduler
    if scheduler.updates.is_set_aside(nomination.pod.uid) or scheduler.preemptor.nominations.is_clearing(nomination):
        return None
    gang = cluster.gang_of(nomination.pod)
    lacks_pods = gang and not (gang.job and gang.could_start_with(list(gang.waiting.values())))
    is_untried = nomination.pod.spec.gates or nomination.job.queue.problem or lacks_pods
    if (is_untried or not engine.scheduler.policy.preemption_rules) and until <= cluster.now + 2 * MINUTE:
        return None
    for pod in _in_its_way(engine, nomination):
        if pod.deleted is not None:
            evicted = max(cluster.now, pod.deleted)  # later, if the eviction waits for its next checkpoint
            due = cluster.latest(pod).deleted or evicted + (pod.spec.grace_seconds or 0)
            is_near = due <= cluster.now + 10 * MINUTE
            node = cluster.nodes.names[cluster.placements.by_uid[pod.uid].row]
            if until <= due + 2 * MINUTE and (is_near or node == nomination.node or nomination.lends_nothing):
                return None
    return "which waits for no terminating pod that it may count on"


def _of_booking(engine, booking):
    obj = engine.store.current(booking.job.obj)
    if obj is None or obj.body.status.phase == "Ended":
        return "which was cancelled, or has ended"
    if len(booking.rows) > (booking.spec.nodes or math.inf):
        return f"which keeps {len(booking.rows)} nodes, and asked for {booking.spec.nodes}"
    return None


_RULES = {
    ReservationKind.CALENDAR: ("booking", _of_booking),
    ReservationKind.BACKFILL: ("patience", _of_hold),
    ReservationKind.WHOLE_NODE: ("patience", _of_emptying_nodes),
    ReservationKind.PROVISIONING: ("provisioning", _of_provisioning),
    ReservationKind.SLA: ("patience", _of_sla),
    ReservationKind.RESTART: ("restart room", _of_restart),
    ReservationKind.MOVE: ("move", _of_move),
    ReservationKind.NOMINATION: ("slow victims", _of_nomination),
}


def _check_admission(engine):
    """A group that is held back has an objection against it, and claims come only from groups whose pods can come."""
    cluster, admission = engine.cluster, engine.scheduler.admission
    if not admission.held_back:
        return
    for gang in admission.held_back[:_MOST_UNITS]:
        _require(admission.objection(gang, cluster.now), "admission", f"{gang} is held back for no reason")
    is_timed, allowed = _next_timer(engine) <= cluster.now + MINUTE, Counter()
    for gang in filter(admission.has_admitted, cluster.gangs.values()):
        has_pods = gang.members and gang.ready_count + len(gang.waiting) >= gang.minimum.members
        if has_pods or (is_timed and (gang.members or gang.key[0] is POD_GROUP)):
            allowed += Counter(dict(gang.minimum.resources)) - Counter(gang.used)
    excess = Counter(cluster.queues.root.claimed) - allowed
    _require(not excess, "admission", f"{dict(excess)} is claimed for pods that cannot come")


def _check_overruns(engine):
    cluster, until = engine.cluster, _next_timer(engine)
    for hold in _backfill_holds(cluster) if engine in _backfilled else ():
        pods = [cluster.latest(each.placement.pod) for each in hold.awaited]
        is_all_overrun = pods and all(
            _backfilled[engine].get(pod.uid) == hold.owner
            and cluster.placements.by_uid[pod.uid].pod.deleted is None
            and pod.status.started is not None
            and pod.status.started + _run_time(engine, pod) + 2 * MINUTE < until
            for pod in pods
        )
        _require(not is_all_overrun, "overrun", f"{hold.job.obj!r} waits only for {pods}, which overran in its room")


def _in_its_way(engine, reservation):
    """The pods for which its owner may be waiting: those on its nodes, or those that share its limits or its terms."""
    cluster, pod = engine.cluster, reservation.pod
    nodes = {each.node for each in cluster.reservations.by_uid.values() if each.owner == reservation.owner}
    is_wide = (
        reservation.job.queue.is_bounded or reservation.job.accounts or engine.scheduler.picker.pod_class(pod).wide
    )
    placed = cluster.placements.by_uid.values()
    return [each.pod for each in placed if is_wide or cluster.nodes.names[each.row] in nodes]


def _is_worth_waiting_for(engine, pod, reservation):
    """Patience grows to the time for which the owner had waited when the pod started."""
    now, latest = engine.cluster.now, engine.cluster.latest(pod)
    started = latest.status.started or now
    patience = max(engine.scheduler.policy.patience or _DEFAULT_PATIENCE, started - reservation.job.obj.created)
    if pod.deleted is not None:
        return True
    end = started + _run_time(engine, latest)
    return now <= started + patience if end == math.inf else end - patience <= now <= end + patience


def _run_time(engine, pod):
    declared = run_time(pod, engine.store.get(*key) if (key := gang_key(pod)) else None, engine.store)
    return min(declared, engine.cluster.time_limit(pod)) if engine.cluster.time_limit else declared


def _terminating(engine):
    return [pod for pod in engine.store.of(POD).values() if pod.deleted is not None]


def _next_timer(engine):
    return math.inf if engine.next_wake is None else engine.next_wake


def _require(condition, rule, complaint):
    if not condition:
        raise RoomError(rule, complaint)
