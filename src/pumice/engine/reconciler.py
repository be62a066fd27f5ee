"""Runs the controllers: which keys are due, which have writes under way, and which must back off.

A key is not run again until each of its writes has ended. A controller that ran before the store showed them would
make the same pod again, or count one failure twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from pumice.api.effects import Create, Delete, Effect, Failure, Patch
from pumice.api.kinds import POD, QUEUE
from pumice.api.objects import Kind, Object
from pumice.api.queue_tree import QueueTree
from pumice.api.store import Store
from pumice.controllers.entropy import Entropy
from pumice.controllers.protocol import Controller, Plan, Ref, Refusal, View
from pumice.framework.faults import blame
from pumice.framework.timers import LONGEST_BACKOFF_SECONDS, Timers, backoff_seconds
from pumice.framework.writes import Write, Writes, is_outdated, ref_of

_KEYS_PER_WRITE = 10  # under a limit, keys that have nothing to write count too, for a little
_HAVE_OUTCOMES = frozenset({Create, Patch, Delete})
_ANY_FAILURE = frozenset(Failure)

_WriteType = tuple[type[Create] | type[Patch] | type[Delete], Kind[Any]]
"""Writes that tend to fail together, such as creations of pods."""

_Item = tuple[int, str]
"""The position of a controller, and one of its keys."""


@dataclass(slots=True)
class _Backoff:
    """The latest failure of one type of write."""

    write: Write
    attempts: int
    until: float


@dataclass(slots=True)
class _Work:
    """What is outstanding for one key. It is dropped when nothing is."""

    writes: int = 0
    is_dirty: bool = False
    wake_at: float | None = None  # set as a timer once the writes have ended
    backoffs: dict[_WriteType, _Backoff] = field(default_factory=dict)
    awaits: Sequence[Ref] = ()


class Reconciler:
    """A work queue for some controllers. With a `seed`, the names and keys that they generate are repeatable."""

    def __init__(
        self, store: Store, timers: Timers, writes: Writes, controllers: Sequence[Controller], *, seed: int | None
    ) -> None:
        self._store, self._timers, self._writes = store, timers, writes
        self._view = View(store, Entropy(seed), QueueTree(store.of(QUEUE)))
        self._controllers = controllers
        self._watchers: dict[Kind[Any], list[tuple[int, Controller]]] = {}
        for position, controller in enumerate(controllers):
            for kind in controller.watches:
                self._watchers.setdefault(kind, []).append((position, controller))
        self._wants_unowned_pods = any(controller.wants_unowned_pods for controller in controllers)
        self._now = 0.0
        self._ready: dict[_Item, Object | None] = {  # with the object whose change made it due, if one did
            (position, key): None for position, each in enumerate(controllers) for key in each.first_keys
        }
        self._work: dict[_Item, _Work] = {}
        self._awaited: dict[Ref, dict[_Item, None]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._ready)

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
                    self._touch((position, key), new)

    def run(self, now: float, limit: int | None = None) -> None:
        """With a `limit`, it stops once it has sent that many writes, and the keys that are left stay due."""
        self._now, sent = now, 0
        if not self._ready:
            return
        for item in list(islice(self._ready, None if limit is None else _KEYS_PER_WRITE * limit)):
            cause = self._ready.pop(item)
            try:
                sent += self._reconcile(item, now)
            except Exception as error:
                position, key = item
                named = (self._store.get(kind, key) for kind in self._controllers[position].watches)
                blame(error, *named, cause)
                raise
            if limit is not None and sent >= limit:
                break

    def skip_retries(self, until: float) -> None:
        """For a driver that knows that it changes nothing before then, so that a refused write would be refused again.

        Those that are repeated at the longest interval move on by whole intervals, and so keep their rhythm.
        """
        until = min(until, self._timers.earliest_except(lambda key: isinstance(key, tuple) and key[0] is self))
        for item, work in self._work.items():
            for each in work.backoffs.values():
                is_steady = backoff_seconds(each.attempts + 1) == LONGEST_BACKOFF_SECONDS
                skipped = int((until - each.until) // LONGEST_BACKOFF_SECONDS)
                if is_steady and skipped > 0 and each.write.failure is Failure.REFUSED and work.wake_at == each.until:
                    each.attempts += skipped
                    work.wake_at = each.until = each.until + skipped * LONGEST_BACKOFF_SECONDS
                    self._wake_at(item, work.wake_at)

    def _reconcile(self, item: _Item, now: float) -> int:
        """Returns how many writes it sent."""
        work = self._work.pop(item, None) or _Work()
        view = self._view
        if work.backoffs:
            refused = [each for each in work.backoffs.values() if each.write.failure is Failure.REFUSED]
            view = view._replace(refusals=[Refusal(it.write.effect, it.write.message, it.attempts) for it in refused])
        position, key = item
        plan = self._controllers[position].reconcile(view, key, now)
        if work.backoffs:
            plan = self._held_back(plan, work, now)
        work.is_dirty, work.wake_at, ended = False, plan.wake_at, partial(self._write_ended, item)
        for effect in plan.effects:
            has_outcome = type(effect) in _HAVE_OUTCOMES
            work.writes += has_outcome
            self._writes.send(effect, ended if has_outcome else None, told_at_once=_ANY_FAILURE)
        if work.awaits or plan.awaits:
            self._await(item, work, plan.awaits)
        if work.writes or work.backoffs or work.awaits:
            self._work[item] = work
        self._wake_at(item, None if work.writes else plan.wake_at)
        return len(plan.effects)

    def _write_ended(self, item: _Item, write: Write) -> None:
        work, write_type = self._work[item], (type(write.effect), write.ref[0])
        last = work.backoffs.get(write_type)
        work.is_dirty |= write.failure is not None or write.is_overdue
        if write.failure is not None:
            if last is None or last.until <= write.failed_at:  # a batch that fails together is one attempt
                attempts = 1 + (last.attempts if last and last.write.failure is write.failure else 0)
                work.backoffs[write_type] = _Backoff(write, attempts, write.failed_at + backoff_seconds(attempts))
        elif last is not None and last.until <= self._now:
            del work.backoffs[write_type]
        work.writes -= 1
        if work.writes:
            return
        self._wake_at(item, work.wake_at)
        if work.is_dirty:
            self._ready[item] = None
        if not work.backoffs and not work.awaits:
            del self._work[item]

    def _held_back(self, plan: Plan, work: _Work, now: float) -> Plan:
        """The plan, less the types of write that are backing off. One write of each is let through to try again."""
        effects: list[Effect] = []
        held: dict[_WriteType, list[Effect]] = {}
        for effect in plan.effects:
            write_type = (type(effect), ref_of(effect)[0]) if isinstance(effect, Create | Patch | Delete) else None
            if write_type and write_type in work.backoffs and not self._is_outdated(work.backoffs[write_type].write):
                held.setdefault(write_type, []).append(effect)
            else:
                effects.append(effect)
        work.backoffs = {write_type: work.backoffs[write_type] for write_type in held}
        wake_at = plan.wake_at
        for write_type, waiting in held.items():
            backoff = work.backoffs[write_type]
            if backoff.until <= now:
                # They take turns, so that one that can never succeed does not hold up the rest.
                effects.append(waiting[(backoff.attempts - 1) % len(waiting)])
            elif wake_at is None or backoff.until < wake_at:
                wake_at = backoff.until
        return Plan(effects, wake_at, plan.awaits)

    def _is_outdated(self, write: Write) -> bool:
        """Whether it failed for want of a change that has come since."""
        return not write.is_worth_repeating and is_outdated(write.effect, self._store)

    def _touch(self, item: _Item, cause: Object | None = None) -> None:
        work = self._work.get(item)
        if work is not None and work.writes:
            work.is_dirty = True
        else:
            self._ready[item] = cause

    def _wake_at(self, item: _Item, time: float | None) -> None:
        if time is None:
            self._timers.cancel((self, item))
        else:
            self._timers.set((self, item), time, partial(self._touch, item))

    def _await(self, item: _Item, work: _Work, refs: Sequence[Ref]) -> None:
        for ref in set(work.awaits):
            del self._awaited[ref][item]
            if not self._awaited[ref]:
                del self._awaited[ref]
        for ref in refs:
            self._awaited.setdefault(ref, {})[item] = None
        work.awaits = refs
