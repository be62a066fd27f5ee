"""One `pumice run`, over a network that fails.

The `Supervisor` and the `Writer` are the real ones, so a reply, or the lack of one, means here what it means live.
The rest follows the live driver, outbox and informers without their event loop. Writes that are under way
together may land in any order.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from types import coroutine

from msgspec.structs import replace

from pumice.accounts.records import UsageRecords
from pumice.api.effects import Bind, Evict, MarkWaiting, Nominate, Patch, RecordEvent
from pumice.engine import Engine
from pumice.live.kube.client import ApiError
from pumice.live.permissions import Detail, watched
from pumice.live.supervisor import Supervisor
from pumice.live.writing.writer import LONGEST_WRITE_SECONDS, Again, Write, Writer
from pumice.sim.cluster.server import Removed
from tests.faults.timeline import TICK
from tests.support.room import note_bindings

WATCHED = watched(controllers=True)
_SERVES = frozenset({"volcano", "yunikorn"})


class _Supervisor(Supervisor):
    """A supervisor that hides no exception."""

    def _fault(self, error, arriving=None):
        raise error  # live it would carry on without the object, but here it is a finding


class _Client:
    """A client that hands each request to whoever runs the writer."""

    def served(self, kind):
        return kind

    @coroutine
    def attempt(self, method, *_, **__):
        return (yield method)


@dataclass
class _Informer:
    """The objects of one kind as a replica knows them, and the changes that are on their way to it."""

    objects: dict = field(default_factory=dict)
    on_its_way: deque = field(default_factory=deque)  # when each change arrives, and the change
    stalled_until: float = 0


class Replica:
    """One process of pumice, which leads or stands by."""

    def __init__(self, timeline, network, configuration, rng, checker, *, keeps_accounts=False):
        self._keeps_accounts = keeps_accounts
        self.is_alive, self.is_leading = True, False
        self.configuration = configuration
        self._checker = checker
        self.informers = defaultdict(_Informer)
        self.supervisor = _Supervisor(self._make_engine, self._objects, lambda _: None)
        self._timeline, self._network, self._rng = timeline, network, rng
        self._writer = Writer(_Client(), "replica")
        self._queued = {}
        self._cut = set()  # the kinds whose watch is down
        self._attempts_per_cycle = rng.choice([1, 8, 8])
        self._report_at = math.inf
        self._list_all()

    @property
    def next_wake(self):
        if not self.is_leading or self._cut:
            return math.inf
        engine, soon = self.supervisor.engine, self._timeline.now + TICK
        wake = soon if engine.busy else engine.next_wake
        return max(soon, min(self._report_at, math.inf if wake is None else wake))

    @property
    def decisions(self):
        return self.supervisor.engine.scheduler.preemptor.nominations.decisions

    def lead(self):
        self._list_all()
        self.is_leading = True
        self._checker.engine_replaced()
        self._schedule_report()

    def configure(self, configuration):
        self.configuration = configuration
        self._queued = {key: write for key, write in self._queued.items() if isinstance(write.effect, Bind | Evict)}
        self.supervisor.rebuild()
        self._checker.engine_replaced()
        self._schedule_report()

    def step(self):
        if not self.is_leading or self._cut:
            return
        supervisor, now = self.supervisor, self._timeline.now
        wake = supervisor.engine.next_wake
        if supervisor.engine.busy or (wake is not None and wake <= now):
            effects = supervisor.run(now, self._attempts_per_cycle)
            note_bindings(supervisor.engine, [each for each in effects if isinstance(each, Bind)])
            self._submit(effects)
            self._schedule_report()
        if self._report_at <= now:
            self._report_at = math.inf
            self._submit(supervisor.report(now))

    def receive(self, kind, change):
        informer, now = self.informers[kind], self._timeline.now
        arrival = max(now + TICK, informer.stalled_until)
        if not informer.on_its_way or informer.on_its_way[-1][0] < arrival:
            self._timeline.after(arrival - now, self._deliver, kind)
        informer.on_its_way.append((arrival, change))

    def stall(self, kind, seconds):
        informer = self.informers[kind]
        informer.stalled_until = max(informer.stalled_until, self._timeline.now + seconds)

    def cut(self, kind, seconds, *, must_list):
        if kind not in self._cut:
            self._cut.add(kind)
            self._timeline.after(seconds, self._reconnect, kind, must_list)

    def _make_engine(self):
        engine = Engine(self.configuration.policy, serves=_SERVES, live=True, marks_victims=True)
        engine.scheduler.hooks.before_evicting.insert(0, self._note_choices)
        engine.scheduler.hooks.before_evicting.append(self._note_victims)
        if self._keeps_accounts:
            engine.scheduler.hooks.add(UsageRecords(engine.scheduler))
        return engine

    def _note_choices(self, effects):
        """Before any eviction is put off for a checkpoint."""
        self._checker.victims_planned(each.pod.uid for each in effects if isinstance(each, Evict))
        return effects

    def _note_victims(self, effects):
        for effect in effects:
            if isinstance(effect, Evict):
                self._checker.victim_chosen(
                    effect.pod.uid, effect.beneficiary and effect.beneficiary.name, effect.reason
                )
            elif isinstance(effect, Nominate) and effect.node:
                self._checker.pod_nominated(effect.pod.name)
        return effects

    def _objects(self):
        return [obj for kind in WATCHED if kind in self.informers for obj in self.informers[kind].objects.values()]

    def _schedule_report(self):
        self._report_at = min(self._report_at, self._timeline.now + 1)

    def _reconnect(self, kind, must_list):
        self._cut.discard(kind)
        if self.is_alive:
            (self._list if must_list else self._deliver)(kind)

    def _list_all(self):
        kinds = [kind for kind in WATCHED if self._network.listed(kind) or kind in self.informers]
        for kind in self._rng.sample(kinds, len(kinds)):
            self._list(kind)

    def _list(self, kind):
        informer, listed = self.informers[kind], self._network.listed(kind)
        informer.on_its_way.clear()
        for key in sorted(listed):
            old, new = informer.objects.get(key), listed[key]
            if old is None or (old.uid, old.resource_version) != (new.uid, new.resource_version):
                self._put(informer, new)
        for key in sorted(informer.objects.keys() - listed.keys()):
            self._remove(informer, key)

    def _deliver(self, kind):
        informer = self.informers[kind]
        changes = informer.on_its_way
        while self.is_alive and kind not in self._cut and changes and changes[0][0] <= self._timeline.now:
            change = changes.popleft()[1]
            if isinstance(change, Removed):
                self._remove(informer, change.last.key)
            else:
                self._put(informer, change)

    def _put(self, informer, new):
        if WATCHED[new.kind] in (Detail.FIELDS, Detail.NAME):
            new = replace(new, raw=b"")
        if (old := informer.objects.get(new.key)) is not None and old.uid != new.uid:
            self._remove(informer, old.key)
            old = None
        informer.objects[new.key] = new
        self.supervisor.changed(old, new)
        self._schedule_report()

    def _remove(self, informer, key):
        if (old := informer.objects.pop(key, None)) is not None:
            self.supervisor.changed(old, None)
            self._schedule_report()

    def _submit(self, effects):
        for effect in effects:
            if isinstance(effect, RecordEvent):
                continue
            if isinstance(effect, Bind):
                self._queued.pop((MarkWaiting, effect.pod.uid), None)
            key = (type(effect), effect.pod.uid) if isinstance(effect, MarkWaiting | Nominate) else id(effect)
            self._queued[key] = write = Write(effect)
            self._timeline.after(self._network.queueing(effect), self._start, key, write)

    def _resume(self, key, write):
        if self._queued.setdefault(key, write) is write:
            self._start(key, write)

    def _start(self, key, write):
        if not self.is_alive or self._queued.get(key) is not write:
            return
        del self._queued[key]
        effect = write.effect
        condition = effect.pod if isinstance(effect, MarkWaiting) else None
        if isinstance(effect, Patch) and effect.if_unchanged:
            condition = effect.target
        if self._cut and not isinstance(effect, Bind):
            self._end(key, write, Again(1, "a watch is down"))
        elif condition is not None and (conflict := self.supervisor.is_outdated(condition)):
            self._end(key, write, conflict)
        else:
            self._advance(key, write, self._writer.attempt(write, LONGEST_WRITE_SECONDS), None)

    def _advance(self, key, write, attempt, answer):
        """Runs the writer until it makes a request or has an outcome."""
        if not self.is_alive:
            attempt.close()
            return
        try:
            method = attempt.throw(answer) if isinstance(answer, ApiError) else attempt.send(answer)
        except StopIteration as stop:
            self._end(key, write, stop.value)
        else:
            self._network.send(method, write.effect, lambda answer: self._advance(key, write, attempt, answer))

    def _end(self, key, write, outcome):
        if isinstance(outcome, Again):
            self._timeline.after(outcome.seconds, self._resume, key, write)
        else:
            self.supervisor.ended(write.effect, outcome)
            self._schedule_report()
