"""Runs the controllers: which keys are due, which have writes under way, and which must back off.

The store follows a watch, which may lag behind our own writes. A controller that ran in that gap would make the same
pod again or count one failure twice. So a key rests until each of its writes has ended and shows in the store.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pumice.api.effects import Create, Delete, Effect, Failure, Patch
from pumice.api.kinds import POD, QUEUE
from pumice.api.objects import Kind, Object, object_key
from pumice.api.queue_tree import QueueTree
from pumice.api.store import Store
from pumice.controllers.entropy import Entropy
from pumice.controllers.protocol import Controller, Plan, Ref, Refusal, View
from pumice.controllers.registry import standard_controllers

_FIRST_BACKOFF_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 60.0
# A watch that starts again never reports an object that came and went in the gap, so the wait for one has an end.
_PATIENCE_SECONDS = 120.0
_KEYS_PER_WRITE = 10  # under a limit, keys that have nothing to write count too, for a little

_Item = tuple[int, str]  # a controller's position, and one of its keys
_Sort = tuple[type[Effect], Kind[Any]]  # writes that tend to fail together, such as creations of pods


@dataclass(slots=True, eq=False)
class _Write:
    item: _Item
    effect: Effect
    ref: Ref
    done: bool = False
    result: Object | None = None
    departed: tuple[str, ...] = ()  # the UIDs of objects that left its name while it was under way


@dataclass(slots=True)
class _Setback:
    effect: Effect
    failure: Failure
    message: str
    attempts: int
    until: float


@dataclass(slots=True)
class _Work:
    """What is outstanding for one key. It is dropped when nothing is."""

    writes: dict[_Write, None] = field(default_factory=dict)
    unanswered: int = 0
    dirty: bool = False
    wake_at: float | None = None  # set as a timer once the writes have settled
    backoff: dict[_Sort, _Setback] = field(default_factory=dict)
    awaits: Sequence[Ref] = ()


class Reconciler:
    """`seed` makes generated keys repeatable, for simulations. Against a real cluster it must be None."""

    def __init__(self, store: Store, seed: int | None, controllers: Sequence[Controller] | None = None) -> None:
        self._store = store
        self._view = View(store, Entropy(seed), QueueTree(store.of(QUEUE)))
        self._controllers = standard_controllers() if controllers is None else controllers
        self._watchers: dict[Kind[Any], list[tuple[int, Controller]]] = {}
        for position, controller in enumerate(self._controllers):
            for kind in controller.watches:
                self._watchers.setdefault(kind, []).append((position, controller))
        self._wants_unowned_pods = any(controller.wants_unowned_pods for controller in self._controllers)
        self._now = 0.0
        self._ready: dict[_Item, None] = {
            (position, key): None for position, each in enumerate(self._controllers) for key in each.first_keys
        }
        self._work: dict[_Item, _Work] = {}
        self._unanswered: dict[int, _Write] = {}  # by the identity of the effect, which the write keeps alive
        self._unseen: dict[Ref, list[_Write]] = {}
        self._awaited: dict[Ref, dict[_Item, None]] = {}
        self._timers = _Timers()

    @property
    def busy(self) -> bool:
        return bool(self._ready)

    @property
    def next_wake(self) -> float | None:
        return self._timers.earliest()

    def changed(self, old: Object | None, new: Object | None) -> None:
        """Takes note of a change that the store already holds."""
        obj = old if new is None else new
        assert obj is not None
        kind = obj.kind
        if self._awaited:
            for item in self._awaited.get((kind, obj.key), ()):
                self._touch(item)
        unowned_pod = kind is POD and not obj.owners and (old is None or not old.owners)
        if unowned_pod and not self._wants_unowned_pods:
            return
        for position, controller in self._watchers.get(kind, ()):
            if controller.wants_unowned_pods or not unowned_pod:
                for key in controller.changed(old, new):
                    self._touch((position, key))
        if self._unseen:
            for write in tuple(self._unseen.get((kind, obj.key), ())):
                if old is not None and (new is None or new.uid != old.uid):
                    write.departed += (old.uid,)
                if write.done and self._shows(write):
                    self._settle(write)

    def run(self, now: float, limit: int | None = None) -> list[Effect]:
        """With a `limit`, it stops once it has that many writes, and the keys that are left stay due."""
        self._now = now
        for item in self._timers.due(now):
            if (work := self._work.get(item)) and not work.unanswered:
                for write in tuple(work.writes):
                    self._settle(write)
            self._touch(item)
        effects: list[Effect] = []
        for item in list(islice(self._ready, None if limit is None else _KEYS_PER_WRITE * limit)):
            del self._ready[item]
            effects += self._reconcile(item, now)
            if limit is not None and len(effects) >= limit:
                break
        return effects

    def is_writing(self, effect: Effect) -> bool:
        return id(effect) in self._unanswered

    def written(self, effect: Effect, result: Object | None) -> None:
        if (write := self._unanswered.pop(id(effect), None)) is None:
            return
        work = self._work[write.item]
        work.unanswered -= 1
        write.done, write.result = True, result
        sort = type(effect), write.ref[0]
        if (setback := work.backoff.get(sort)) and setback.until <= self._now:
            del work.backoff[sort]
        if self._shows(write):
            self._settle(write)
        self._limit_wait(write.item, work)

    def failed(self, effect: Effect, failure: Failure, message: str, now: float) -> None:
        if (write := self._unanswered.pop(id(effect), None)) is None:
            return
        work = self._work[write.item]
        work.unanswered -= 1
        work.dirty = True
        sort = type(effect), write.ref[0]
        last = work.backoff.get(sort)
        if last is None or last.until <= now:  # a batch that fails together is one attempt
            attempts = last.attempts if last and last.failure is failure else 0
            delay = min(_FIRST_BACKOFF_SECONDS * 2 ** min(attempts, 16), _LONGEST_BACKOFF_SECONDS)
            work.backoff[sort] = _Setback(effect, failure, message, attempts + 1, now + delay)
        self._settle(write)
        self._limit_wait(write.item, work)

    def skip_retries(self, until: float) -> None:
        """For a driver that knows that nothing changes before then, so that a refused write would be refused again.

        Those that are repeated at the longest interval move on by whole intervals, and so keep their rhythm.
        """
        for item, work in self._work.items():
            for setback in work.backoff.values():
                is_steady = _FIRST_BACKOFF_SECONDS * 2 ** min(setback.attempts, 16) >= _LONGEST_BACKOFF_SECONDS
                skipped = int((until - setback.until) // _LONGEST_BACKOFF_SECONDS)
                if is_steady and skipped > 0 and setback.failure is Failure.REFUSED and work.wake_at == setback.until:
                    setback.attempts += skipped
                    work.wake_at = setback.until = setback.until + skipped * _LONGEST_BACKOFF_SECONDS
                    self._timers.set(item, work.wake_at)

    def _reconcile(self, item: _Item, now: float) -> Sequence[Effect]:
        work = self._work.pop(item, None) or _Work()
        view = self._view
        if work.backoff:
            refused = [each for each in work.backoff.values() if each.failure is Failure.REFUSED]
            view = view._replace(refusals=[Refusal(each.effect, each.message, each.attempts) for each in refused])
        plan = self._controllers[item[0]].reconcile(view, item[1], now)
        if work.backoff:
            plan = self._held_back(plan, work, now)
        work.dirty = False
        for effect in plan.effects:
            if ref := _ref(effect):
                write = self._unanswered[id(effect)] = _Write(item, effect, ref)
                self._unseen.setdefault(ref, []).append(write)
                work.writes[write] = None
        work.unanswered = len(work.writes)
        if work.awaits or plan.awaits:
            self._await(item, work, plan.awaits)
        if work.writes or work.backoff or work.awaits:
            self._work[item] = work
        work.wake_at = plan.wake_at
        self._timers.set(item, None if work.writes else plan.wake_at)
        return plan.effects

    def _held_back(self, plan: Plan, work: _Work, now: float) -> Plan:
        """The plan, less the sorts of write that are backing off. One write of each is let through to try again."""
        effects: list[Effect] = []
        held: dict[_Sort, list[Effect]] = {}
        for effect in plan.effects:
            ref = _ref(effect)
            setback = work.backoff.get((type(effect), ref[0])) if ref else None
            if ref and setback and not self._outdated(setback):
                held.setdefault((type(effect), ref[0]), []).append(effect)
            else:
                effects.append(effect)
        work.backoff = {sort: work.backoff[sort] for sort in held}
        wake_at = plan.wake_at
        for sort, waiting in held.items():
            setback = work.backoff[sort]
            if setback.until <= now:
                # They take turns, so that one that can never succeed does not hold up the rest.
                effects.append(waiting[(setback.attempts - 1) % len(waiting)])
            elif wake_at is None or setback.until < wake_at:
                wake_at = setback.until
        return Plan(effects, wake_at, plan.awaits)

    def _outdated(self, setback: _Setback) -> bool:
        """Whether a write failed for want of news that has come since."""
        if setback.failure not in (Failure.CONFLICT, Failure.GONE):
            return False
        ref = _ref(setback.effect)
        assert ref is not None
        believed = setback.effect.target if isinstance(setback.effect, Patch | Delete) else None
        return self._store.get(*ref) is not believed

    def _touch(self, item: _Item) -> None:
        work = self._work.get(item)
        if work is not None and work.writes:
            work.dirty = True
        else:
            self._ready[item] = None

    def _shows(self, write: _Write) -> bool:
        """Whether the store has caught up with a write that went through."""
        current, effect, result = self._store.get(*write.ref), write.effect, write.result
        if isinstance(effect, Patch | Delete):
            if current is None or current.uid != effect.target.uid:
                return True
            return current.deleted is not None if result is None else _no_older(current, result)
        assert result is not None
        return (current is not None and current.uid == result.uid) or result.uid in write.departed

    def _settle(self, write: _Write) -> None:
        others = self._unseen[write.ref]
        others.remove(write)
        if not others:
            del self._unseen[write.ref]
        work = self._work[write.item]
        del work.writes[write]
        if work.writes:
            return
        self._timers.set(write.item, work.wake_at)
        if work.dirty:
            self._ready[write.item] = None
        if not work.backoff and not work.awaits:
            del self._work[write.item]

    def _limit_wait(self, item: _Item, work: _Work) -> None:
        if work.writes and not work.unanswered:
            self._timers.set(item, self._now + _PATIENCE_SECONDS)

    def _await(self, item: _Item, work: _Work, refs: Sequence[Ref]) -> None:
        for ref in set(work.awaits):
            del self._awaited[ref][item]
            if not self._awaited[ref]:
                del self._awaited[ref]
        for ref in refs:
            self._awaited.setdefault(ref, {})[item] = None
        work.awaits = refs


class _Timers:
    """At most one time for each key. The heap keeps cancelled times until they surface, or outnumber the rest."""

    def __init__(self) -> None:
        self._times: dict[_Item, float] = {}
        self._heap: list[tuple[float, _Item]] = []

    def set(self, item: _Item, time: float | None) -> None:
        if time is None:
            self._times.pop(item, None)
        elif self._times.get(item) != time:
            self._times[item] = time
            heapq.heappush(self._heap, (time, item))
            if len(self._heap) > 2 * len(self._times) + 64:
                self._heap = sorted((at, each) for each, at in self._times.items())

    def earliest(self) -> float | None:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self, now: float) -> list[_Item]:
        items = []
        while (time := self.earliest()) is not None and time <= now:
            items.append(heapq.heappop(self._heap)[1])
            del self._times[items[-1]]
        return items


def _ref(effect: Effect) -> Ref | None:
    """What an effect writes to, if an outcome comes back for it."""
    if isinstance(effect, Create):
        metadata = effect.manifest["metadata"]
        return effect.kind, object_key(metadata.get("namespace", ""), metadata["name"])
    return (effect.target.kind, effect.target.key) if isinstance(effect, Patch | Delete) else None


def _no_older(current: Object, result: Object) -> bool:
    """Resource versions are decimal numbers that rise, and may be of any length."""
    seen, written = current.resource_version, result.resource_version
    return (len(seen), seen) >= (len(written), written)
