"""Keeping the promises of Reservations: confirming them, lending their nodes, and clearing those in time.

A booking always has nodes, so that it can be kept. They are chosen again whenever it matters: 12 hours before the
start, before each eviction, at the start, and when a job waits for one that an equally good node could replace.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from pumice.api.effects import Effect, Nominate
from pumice.api.gpu_amounts import sizes
from pumice.api.kinds import NODE, RESERVATION
from pumice.api.reservation import ReservationObject
from pumice.api.selectors import EVERYTHING, compile_selector
from pumice.cluster.changes import NEVER, Changes, Reads
from pumice.cluster.gangs import Placement
from pumice.framework.extension import Extension
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.calendar.booking import NOTICE_SECONDS, Booking, Lending
from pumice.scheduler.calendar.plan import Plan
from pumice.scheduler.calendar.records import Record
from pumice.scheduler.calendar.verdicts import Refusal, judge
from pumice.scheduler.placement.place import place
from pumice.scheduler.preemption.evicted_with import evicted_with
from pumice.scheduler.preemption.terminating import LATE_SECONDS, due
from pumice.scheduler.scheduler import Scheduler

REASON = "Reserved"

_LIVE_MARGIN_SECONDS = 15  # for the writes of an eviction, and for a kubelet to report the pod gone
_PAUSE_SECONDS = 60  # before evicting a pod that came back, or whose deletion was refused
_OF_NODES = Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS | Reads.NODE_CORDON | Reads.NODE_ALLOCATABLE
_MATCHED_ON = _OF_NODES.value


class Calendar(Extension):
    """The Reservations of a cluster."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.records: dict[str, Record] = {}  # by UID
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._lending = Lending(self._cluster, _LIVE_MARGIN_SECONDS if scheduler.is_live else 0)
        self._objects = self._cluster.object_log(RESERVATION)
        self._needs_review = self._needs_writing = False
        self._object_position = self._node_position = self._network_version = NEVER
        self._moved_at: dict[Booking, int] = {}  # in `Placements.commits`

    @property
    def is_due(self) -> bool:
        return self._needs_review or self._needs_writing or self._object_position != self._objects.end

    def before_cycle(self, now: float) -> None:
        self._lending.forget()
        self._read_objects()
        self._note_nodes_and_queues()
        if self._needs_review:
            self._needs_review = False
            self._review(now)
        if self._needs_writing:
            self._needs_writing = False
            for record in self.records.values():
                record.write(self._scheduler.writes, self._write_ended)

    def cluster_changed(self, changes: Changes) -> None:
        """A pod that has come to booked nodes may have to be evicted sooner than any other."""
        placed = self._cluster.placements.by_uid
        came = [placed[pod.uid] for pod in changes.pods if pod.uid in placed] if self._lending.bookings else []
        for booking in self._lending.bookings if came else ():
            if rows := booking.rows.intersection([each.row for each in came]):
                self._set_due(booking, min([booking.due, *self._eviction_times(booking, rows).values()]))

    def place(self, unit: PendingUnit) -> Placed | Blocked | None:
        """On its queue's booked nodes if it fits there; else, if it can be, where no booking will evict it."""
        if not self._lending.bookings:
            return None
        cluster, picker, terms = self._cluster, self._scheduler.picker, self._lending.terms(unit.pods[0])
        if own := self._lending.own_rows(unit.job.queue):
            others = frozenset(cluster.nodes.row_of.values()) - own
            with cluster.reservations.closing(unit.job, others), cluster.queues.beyond_shares(unit.job.queue):
                if isinstance(result := place(picker, unit), Placed):
                    return result
        # A booking that is far off and can move will look for cheaper nodes, so there is no need to avoid its own.
        risky = frozenset[int]().union(*[each.rows for each in terms.at_risk if each.is_near or not each.is_movable])
        if not risky and not terms.bars:
            return None
        with cluster.trial() as trial:
            result = place(picker, unit)
            if isinstance(result, Placed) and self._should_stay(result.placements, risky):
                trial.keep()
                return result
        if isinstance(result, Placed):
            with cluster.reservations.closing(unit.job, risky):
                result = place(picker, unit)
            return result if isinstance(result, Placed) else place(picker, unit)
        return place(picker, unit) if not result.limits and self._move_off(unit, terms.bars) else result

    def _should_stay(self, placements: list[Placement], risky: frozenset[int]) -> bool:
        """Room that was kept for a pod is where its victims went, or where its gang was."""
        reserved = self._cluster.reservations.by_uid
        return all(each.row not in risky or each.pod.uid in reserved for each in placements)

    def _move_off(self, unit: PendingUnit, bookings: Collection[Booking]) -> bool:
        """Once while nothing starts or ends, or two units could move a booking back and forth."""
        plan, commits = Plan(self._scheduler, self._lending.bookings), self._cluster.placements.commits
        movable = (each for each in bookings if each.is_movable and self._moved_at.get(each) != commits)
        if moved := [each for each in movable if plan.move_off(each, unit.pod_classes, bookings)]:
            self._moved_at = {each: at for each, at in self._moved_at.items() if at == commits}
            self._moved_at |= dict.fromkeys(moved, commits)
            self._adopt(plan)
            for booking in moved:
                self._set_due(booking, min([booking.due, *self._eviction_times(booking, booking.rows).values()]))
        return bool(moved)

    def _read_objects(self) -> None:
        if self._object_position == self._objects.end:
            return
        self._object_position, self._needs_writing, known = self._objects.end, True, self.records
        objects = (obj for obj in self._cluster.store.of(RESERVATION).values() if obj.deleted is None)
        self.records = {}
        for obj in sorted(objects, key=_by_age):
            if record := known.get(obj.uid):
                record.obj = obj
            elif self._pools_of(obj)[0]:
                record, self._needs_review = Record.of(obj, self._lending), True
            if record:
                self.records[obj.uid] = record
                self._needs_review |= record.judged != obj.body.spec
        self._needs_review |= not known.keys() <= self.records.keys()

    def _pools_of(self, obj: ReservationObject) -> tuple[bool, bool]:
        """Whether it is for nodes of this process's pool, and whether for those of another."""
        if not self._scheduler.policy.node_selector:
            return True, False
        given, row_of = obj.body.spec.node_selector, self._cluster.nodes.row_of
        selector, present = EVERYTHING if given is None else compile_selector(given), self._cluster.nodes.present
        names = (name for name, node in self._cluster.store.of(NODE).items() if selector.matches(node.labels))
        are_ours = {name in row_of and bool(present[row_of[name]]) for name in names}
        return True in are_ours, False in are_ours

    def _note_nodes_and_queues(self) -> None:
        cluster, log = self._cluster, self._cluster.nodes.log
        changes, self._node_position = log.since(self._node_position), log.end
        has_changed = changes is None or any(changed & _MATCHED_ON for _, changed in changes)
        if has_changed and self._scheduler.policy.node_selector:  # a Reservation may have become this pool's
            self._object_position = NEVER
            self._read_objects()
        has_changed |= self._network_version != cluster.network.version or cluster.changes.queue_tree
        self._network_version = cluster.network.version
        self._needs_review |= has_changed and bool(self._lending.bookings)

    def _review(self, now: float) -> None:
        bookings = [each.booking for each in self.records.values() if each.booking and each.booking.end > now]
        # Those that cannot move come first, in case a node is wanted by two.
        bookings.sort(key=lambda each: (each.is_movable, each.start))
        plan = Plan(self._scheduler, ())
        for booking in bookings:
            booking.forget_queues()
            plan.take_up(booking, booking.nodes)
        kept = dict(plan.rows)
        for booking in bookings:
            plan.fill(booking, in_time=False)
        for record in self.records.values():
            if record.judged != record.obj.body.spec:
                self._judge(plan, record, kept)
        # By their starts, since one may take nodes from a later one, which must then choose again.
        for booking in sorted((each for each in plan.rows if each.spec.nodes is not None), key=lambda each: each.start):
            if booking.is_active:
                losses, held = plan.losses(booking), kept.get(booking, frozenset()) & plan.rows[booking]
                plan.choose(
                    booking, frozenset([row for row in held if not losses.is_stuck(row) or losses.has_owners(row)])
                )
            elif min(booking.due, booking.start) <= now or plan.rows[booking] != kept.get(booking):
                plan.choose(booking)
        self._adopt(plan)
        for booking in self._lending.bookings:
            self._clear(booking, now)

    def _judge(self, plan: Plan, record: Record, kept: dict[Booking, frozenset[int]]) -> None:
        record.judged, former = record.obj.body.spec, record.booking
        verdict: Booking | Refusal = Refusal("Its nodeSelector matches nodes outside one scheduler's node pool.")
        if not self._pools_of(record.obj)[1]:
            verdict = judge(plan, self._lending, record.obj, former)
        if isinstance(verdict, Refusal):
            record.refusal = verdict
            return
        record.booking, record.refusal = verdict, None
        if former in kept and verdict.is_active:
            kept[verdict] = kept[former]

    def _adopt(self, plan: Plan) -> None:
        """Makes the plan the table's, and tells all that the change bears on."""
        cluster, lending, table = self._cluster, self._lending, self._cluster.reservations
        gone, touched, is_news = [each for each in lending.bookings if each not in plan.rows], set[int](), False
        for booking in gone:
            table.remove_hold(booking)
            self._scheduler.timers.cancel(booking)
            touched |= booking.rows
        for booking, rows in plan.rows.items():
            if is_new := booking not in lending.bookings:
                table.add_hold(booking)
            if is_new or (booking.start <= cluster.now and not booking.is_active):
                booking.is_active, is_news = booking.is_active or booking.start <= cluster.now, True
                touched |= rows
            elif booking.due <= cluster.now:  # fewer pods may borrow them from now on
                touched |= rows
            if rows != booking.rows or is_new:
                touched |= rows ^ booking.rows
                booking.cleared_at = booking.cleared_at if rows <= booking.rows else -math.inf
            booking.rows, booking.nodes = rows, tuple(sorted(map(plan.name_of, rows)))
            booking.wanted = plan.wanted(booking)
        lending.bookings, self._needs_writing = list(plan.rows), True
        lending.forget()
        table.terms = lending.signature if lending.bookings else None
        cluster.charges.book({row: each.admits for each in lending.bookings if each.is_active for row in each.rows})
        cluster.touch_rows(
            sorted(row for row in touched if cluster.nodes.present[row]), Reads.NODE_PODS | Reads.NODE_STATE
        )
        if is_news or gone:
            self._scheduler.backlog.wake_all()

    def _clear(self, booking: Booking, now: float) -> None:
        """Evicts the outsiders whose time has come, and sets the timer for what is next."""
        cluster, effects = self._cluster, list[Effect]()
        for victim, time in self._eviction_times(booking, booking.rows).items():
            if time <= now and cluster.placements.by_uid.get(victim.pod.uid) is victim:
                group = [victim, *evicted_with(cluster, victim)]
                effects += [cluster.evict(each, REASON, booking.job.obj) for each in group]
        if effects:
            booking.cleared_at = now
        if effects := effects + (self._withdraw_others(booking) if booking.is_active else []):
            self._scheduler.evict(effects)
        times = [booking.start - NOTICE_SECONDS, booking.start, booking.end]
        times += self._eviction_times(booking, booking.rows).values()
        leaving = (each.pod for row in booking.rows for each in booking.outsiders(row) if each.pod.deleted is not None)
        times += [due(cluster, pod) + LATE_SECONDS for pod in leaving if booking.is_near]
        self._set_due(booking, min(time for time in times if time > now))

    def _eviction_times(self, booking: Booking, rows: Iterable[int]) -> dict[Placement, float]:
        times = {}
        for each in (
            each for row in sorted(rows, key=self._cluster.nodes.names.__getitem__) for each in booking.outsiders(row)
        ):
            time = booking.clears_at(each.pod)
            # Another scheduler would only put its pod back, again and again. That is worth it only for a GPU.
            is_left = each.job is None and each.pod.created >= time and not sizes(each.amounts).asked
            if each.pod.deleted is None and not is_left:
                times[each] = time if time > booking.cleared_at else booking.cleared_at + _PAUSE_SECONDS
        return times

    def _withdraw_others(self, booking: Booking) -> list[Effect]:
        """Room that is kept on its nodes for other queues' pods. `Restarts` sees to its own."""
        table, effects = self._cluster.reservations, list[Effect]()
        for each in [each for node in booking.nodes for each in table.on_node.get(node, {}).values()]:
            if not each.is_for_a_replacement and not booking.admits(each.job.queue) and not each.pod.is_daemon:
                pod = self._cluster.latest(each.pod)
                table.withdraw(pod.uid)
                self._scheduler.updates.pod_changed(pod, pod)
                effects += [Nominate(pod, "")] * each.is_nomination
        return effects

    def _set_due(self, booking: Booking, time: float) -> None:
        if time != booking.due or time <= self._cluster.now:
            booking.due = time
            self._needs_review |= time <= self._cluster.now
            self._scheduler.timers.set(booking, time, self._timer_fired)

    def _timer_fired(self) -> None:
        self._needs_review = True

    def _write_ended(self) -> None:
        self._needs_writing = True


def _by_age(obj: ReservationObject) -> tuple[float, int, str]:
    """Creation times are whole seconds. Of two that await a verdict, the earlier has the lower resourceVersion."""
    return obj.created, len(obj.resource_version), obj.resource_version
