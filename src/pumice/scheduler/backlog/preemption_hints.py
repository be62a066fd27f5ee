"""Waking the buckets for which eviction, or a reservation, may have become possible."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple

from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue
from pumice.cluster.reservations import ReservationKind
from pumice.framework.sharing import Obstacle, PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.preemption.preemptor import Preemptor
from pumice.scheduler.preemption.terminating import TerminatingPods, turning_points

_DEEP_BACKLOG = 100  # blocked buckets
_BUCKETS_PER_SECOND = 25
_LONGEST_PAUSE_SECONDS = 60


class _Chances(NamedTuple):
    """All that a unit's right to evict rests on."""

    rules: Mapping[PreemptionRule, Hashable]  # those that apply, each with its eligibility and its slack
    protects: Hashable


class PreemptionHints:
    """The blocked buckets that a preemption rule applies to, each with the chances that it had when it failed.

    Most have an obstacle under every rule. Those cost nothing each: only the distinct obstacles are checked.

    Both the backlog and the rate of changes grow with a cluster, so a look after each change would cost its square.
    A deep backlog is therefore given a pause after each look: 8 s with 200 buckets, and at most a minute.
    """

    def __init__(self, cluster: Cluster, backlog: Backlog, preemptor: Preemptor) -> None:
        self.is_due = False
        self._cluster = cluster
        self._backlog = backlog
        self._preemptor = preemptor
        self._watched: dict[Bucket, tuple[PendingUnit, object]] = {}
        self._behind: dict[Obstacle, set[Bucket]] = {}
        self._obstructed: dict[Bucket, tuple[PendingUnit, frozenset[Obstacle], int]] = {}  # and its serial
        self._turns = count()
        self._changed_rows: set[int] = set()  # since obstacles were last checked
        self._unopposed: dict[Queue, int] = {}  # the highest priority that failed with no lower one to evict
        self._reservations = 0  # the most that there were since the last look
        self._room_has_changed = False  # since then
        self._looked_at: Hashable = None  # the state of the cluster then
        self._paused_until = -math.inf

    def watch(self, unit: QueuedUnit, now: float) -> None:
        bucket = unit.bucket
        assert bucket is not None
        self._forget_obstacles(bucket)
        held = self._preemptor.nominations.of(unit)
        if held and held[0].is_nomination and not any(map(self._preemptor.nominations.awaits_slow_victim, held)):
            self._backlog.wake_at(bucket, self._preemptor.nominations.next_review(held, now))
            return  # its victims' going will wake it sooner
        self._backlog.wake_at(bucket, self._preemptor.next_chance(unit, now))
        rules = self._preemptor.applicable(unit)
        if rules or held:
            self._await_turning_point()
        if not rules:
            queue, priority = unit.job.queue, unit.job.priority
            if self._preemptor.rules and min(queue.priorities, default=priority) >= priority:
                self._unopposed[queue] = max(priority, self._unopposed.get(queue, priority))
            return
        self._reservations = max(self._reservations, len(self._cluster.reservations.by_uid))
        protects = self._preemptor.protects(now)
        if self._preemptor.last_search_was_outdated:
            self._watched[bucket], self._looked_at = (unit, object()), None  # which no chances equal
        elif not self._obstruct(bucket, unit, now):
            self._watched[bucket] = unit, self._chances(unit, now, protects)

    def note_changed(self, rows: Collection[int]) -> None:
        if self._behind:
            self._changed_rows.update(rows)

    def start_round(self, changed_rows: Collection[int]) -> None:
        """Controllers may take several rounds to come to rest, and one `look` does for them all."""
        self.note_changed(changed_rows)
        self._room_has_changed |= bool(changed_rows)
        self.is_due = bool(self._backlog.failed)

    def note_hold_ended(self) -> None:
        """Victims in the room that it held are now of use to others."""
        if self._watched:
            self.is_due, self._room_has_changed, self._looked_at = True, True, None

    def look(self, now: float) -> None:
        self.is_due = False
        # A pod that takes up its reservation was in the way already, and only now can be evicted.
        self._room_has_changed |= len(self._cluster.reservations.by_uid) < self._reservations
        self._reservations = len(self._cluster.reservations.by_uid)
        cluster, blocked = self._cluster, len(self._backlog.failed)
        state = now, cluster.changes.round, cluster.placements.commits, cluster.reservations.edits.end
        if state == self._looked_at:
            return
        if blocked > _DEEP_BACKLOG:
            if now < self._paused_until:
                self._backlog.timers.set(self, self._paused_until)
                return
            self._paused_until = now + min(blocked // _BUCKETS_PER_SECOND, _LONGEST_PAUSE_SECONDS)
        self._backlog.timers.cancel(self)
        self._looked_at, room_has_changed, self._room_has_changed = state, self._room_has_changed, False
        for queue, priority in list(self._unopposed.items()):
            if min(queue.priorities, default=priority) < priority or not any(queue.wanted.values()):
                self._wake_those_unopposed(queue)
        protects = self._preemptor.protects(now) if self._watched or self._obstructed else None
        self._look_at_obstacles()
        for bucket, (unit, before) in list(self._watched.items()):
            if bucket.hints is not None and bucket.size:
                if before is None and self._obstruct(bucket, unit, now):  # as is usual when one obstacle has fallen
                    continue
                chances = self._chances(unit, now, protects)
                self._watched[bucket] = unit, chances
                if chances == before and chances is not None and not room_has_changed:
                    continue
                if bucket.reserved_rows is None:
                    if chances is None or self._preemptor.is_short(unit, chances.rules):
                        if before is not None:
                            self._obstruct(bucket, unit, now)
                        continue
                # Room that is kept for a bucket must be given up when its claim lapses.
                elif chances == before and (chances is None or not self._could_evict(unit, now)):
                    continue
                self._backlog.wake(bucket)
            del self._watched[bucket]
            self._forget_obstacles(bucket)

    def _await_turning_point(self) -> None:
        """The time at which a terminating pod will be nearly gone, or stuck."""
        terminating = self._cluster.shared(TerminatingPods).catch_up()
        passed = partial(self._pass_turning_point, self._cluster.now)
        self._backlog.timers.set(terminating, terminating.next_turning_point, passed)

    def _pass_turning_point(self, since: float) -> None:
        """The pod has mostly gone by then. A large cluster always has another, so waking for it would never end."""
        cluster = self._cluster
        if any(
            since < time <= cluster.now for time in turning_points(cluster, cluster.placements.terminating.values())
        ):
            for bucket in list(self._backlog.failed):
                if bucket in self._watched or bucket in self._obstructed or bucket.reserved_rows:
                    self._backlog.wake(bucket)
        if self._backlog.failed:
            self._await_turning_point()

    def _obstruct(self, bucket: Bucket, unit: PendingUnit, now: float) -> bool:
        """Has a bucket wait for one of its obstacles to fall, if it has one under every rule."""
        obstacles = self._preemptor.obstacles(unit, now) if bucket.reserved_rows is None else None
        if not obstacles:
            return False
        self._watched.pop(bucket, None)
        self._forget_obstacles(bucket)
        self._obstructed[bucket] = unit, obstacles, next(self._turns)
        for obstacle in obstacles:
            self._behind.setdefault(obstacle, set()).add(bucket)
        return True

    def _look_at_obstacles(self) -> None:
        """A bucket is watched by itself while one of its obstacles is down.

        Most fall for room that has just come free, and stand again once another has taken it.
        """
        if len(self._obstructed) > len(self._backlog.failed):
            for bucket in self._obstructed.keys() - self._backlog.failed.keys():
                self._forget_obstacles(bucket)
        changed_rows, self._changed_rows = self._changed_rows, set()
        fallen = [buckets for obstacle, buckets in self._behind.items() if not obstacle.stands(changed_rows)]
        exposed = set[Bucket]().union(*fallen)
        for bucket in (self._watched.keys() & self._obstructed.keys()) - exposed:
            del self._watched[bucket]
        for bucket in sorted(exposed - self._watched.keys(), key=lambda bucket: self._obstructed[bucket][2]):
            self._watched[bucket] = self._obstructed[bucket][0], None

    def _forget_obstacles(self, bucket: Bucket) -> None:
        if (entry := self._obstructed.pop(bucket, None)) is not None:
            for obstacle in entry[1]:
                self._behind[obstacle].remove(bucket)
                if not self._behind[obstacle]:
                    del self._behind[obstacle]

    def _wake_those_unopposed(self, queue: Queue) -> None:
        """They fail again, and are watched from then on if the queue has come to hold a lower priority."""
        del self._unopposed[queue]
        for bucket in list(self._backlog.failed) if any(queue.wanted.values()) else ():
            if (
                bucket.size
                and bucket not in self._watched
                and bucket not in self._obstructed
                and bucket.head().job.queue is queue
            ):
                self._backlog.wake(bucket)

    def _could_evict(self, unit: PendingUnit, now: float) -> bool:
        return not all(
            rule.reserves is ReservationKind.WHOLE_NODE for rule, _ in self._preemptor.eligible_rules(unit, now)
        )

    def _chances(self, unit: PendingUnit, now: float, protects: Hashable) -> _Chances | None:
        rules = {rule: (eligibility, rule.slack()) for rule, eligibility in self._preemptor.eligible_rules(unit, now)}
        return _Chances(rules, protects) if rules else None
