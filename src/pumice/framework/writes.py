"""Every write that the engine asks for, from when it is sent until its sender has been told how it ended.

The store follows a watch, which lags behind our own writes. Whoever decided again in that gap would make the same pod
twice. So a write that went through ends only once the store shows it, and one that failed ends once it is worth
trying again: when its target has changed, or after a backoff.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pumice.api.effects import Answer, Call, Create, Delete, Effect, Failure, Patch
from pumice.api.objects import Object, object_key
from pumice.api.store import Store
from pumice.framework.steps import Ref
from pumice.framework.timers import LONGEST_BACKOFF_SECONDS, Timers, backoff_seconds

EffectT = TypeVar("EffectT", bound=Effect)

# A watch that starts again never reports an object that came and went in the gap, so the wait for one has an end.
_LONGEST_WATCH_LAG_SECONDS = 120.0


@dataclass(slots=True, eq=False)
class Write:
    """A Create, Patch or Delete that has an owner, and what came of it."""

    effect: Create | Patch | Delete
    ref: Ref
    owner: Callable[[Write], object]
    told_at_once: Container[Failure]
    is_answered: bool = False
    is_overdue: bool = False  # it ended by a timer, with no change to its object seen
    result: Object | None = None
    failure: Failure | None = None
    message: str = ""
    failed_at: float = 0
    departed: tuple[str, ...] = ()  # the UIDs of objects that left its name while it was under way

    @property
    def is_worth_repeating(self) -> bool:
        """After any other failure the target has changed or gone, and the watch brings that up by itself."""
        return self.failure in (Failure.UNAVAILABLE, Failure.REFUSED)


class Writes:
    """The effects that the driver has yet to take, and the writes whose owners have yet to be told.

    A webhook or a permission may be put right with no event to say so, so a live engine `retries_refusals`. Offline,
    a refused write waits for its target to change.
    """

    def __init__(self, store: Store, timers: Timers, *, retries_refusals: bool = False) -> None:
        self.unsent: list[Effect] = []
        self.under_way: dict[Ref, list[Write]] = {}
        self._store = store
        self._timers = timers
        self._retries_refusals = retries_refusals
        self._unanswered: dict[Effect, Write] = {}
        self._calls: dict[Call, Callable[[Answer], None]] = {}
        self._failures: dict[Ref, tuple[int, float]] = {}  # how many in a row, and when the last was; oldest first
        self._listeners: defaultdict[type[Effect], list[Callable[[Any, Failure, str, float], None]]] = defaultdict(list)

    def send(
        self, effect: Effect, owner: Callable[[Write], object] | None = None, *, told_at_once: Container[Failure] = ()
    ) -> None:
        """`owner` is called once, when the write has ended. For a failure in `told_at_once` that is with no backoff."""
        self.unsent.append(effect)
        if owner is not None:
            assert isinstance(effect, (Create, Patch, Delete))
            write = self._unanswered[effect] = Write(effect, ref_of(effect), owner, told_at_once)
            self.under_way.setdefault(write.ref, []).append(write)

    def send_all(self, effects: Iterable[Effect]) -> None:
        """For effects with no owner."""
        self.unsent += effects

    def send_until_done(self, patch: Patch) -> None:
        """For a patch that nothing else would bring up again."""

        def ended(write: Write) -> None:
            if write.is_worth_repeating and self._store.current(patch.target) is not None:
                self.send(patch, ended)

        self.send(patch, ended)

    def call(self, call: Call, caller: Callable[[Answer], None]) -> None:
        self.unsent.append(call)
        self._calls[call] = caller

    def on_failure(self, sort: type[EffectT], listener: Callable[[EffectT, Failure, str, float], None]) -> None:
        """For bindings, evictions and pods' conditions, which are too many to track one by one."""
        self._listeners[sort].append(listener)

    def take(self) -> list[Effect]:
        effects, self.unsent = self.unsent, []
        return effects

    def written(self, effect: Effect, result: Object | None, now: float) -> None:
        if (write := self._unanswered.pop(effect, None)) is not None:
            write.is_answered, write.result = True, result
            self._failures.pop(write.ref, None)
            if self._has_ended(write):
                self._end(write)
            else:
                self._timers.set(write, now + _LONGEST_WATCH_LAG_SECONDS, partial(self._time_out, write))

    def answered(self, call: Call, answer: Answer) -> None:
        if (caller := self._calls.pop(call, None)) is not None:
            caller(answer)

    def failed(self, effect: Effect, failure: Failure, message: str, now: float) -> None:
        for listener in self._listeners.get(type(effect), ()):
            listener(effect, failure, message, now)
        if (write := self._unanswered.pop(effect, None)) is None:
            return
        write.is_answered, write.failure, write.message, write.failed_at = True, failure, message, now
        if failure in write.told_at_once or self._has_ended(write):
            self._end(write)
        elif failure is not Failure.REFUSED or self._retries_refusals:
            backoff = backoff_seconds(self._count_failure(write.ref, now))
            self._timers.set(write, now + backoff, partial(self._time_out, write))

    def changed(self, old: Object | None, new: Object | None) -> None:
        """Takes note of a change that the store already holds."""
        obj = new or old
        assert obj is not None
        for write in tuple(self.under_way.get((obj.kind, obj.key), ())):
            if new is None:
                write.departed += (obj.uid,)
            if write.is_answered and self._has_ended(write):
                self._end(write)

    def _count_failure(self, ref: Ref, now: float) -> int:
        """Failures that nobody has followed up are forgotten, or those of objects that are long gone would stay."""
        failures = self._failures
        while failures and failures[oldest := next(iter(failures))][1] < now - 2 * LONGEST_BACKOFF_SECONDS:
            del failures[oldest]
        failures[ref] = failures.pop(ref, (0, now))[0] + 1, now
        return failures[ref][0]

    def _has_ended(self, write: Write) -> bool:
        if write.failure is not None:
            return is_outdated(write.effect, self._store)
        current, effect, result = self._store.get(*write.ref), write.effect, write.result
        if isinstance(effect, Create):
            assert result is not None
            return (current is not None and current.uid == result.uid) or result.uid in write.departed
        if current is None or current.uid != effect.target.uid:
            return True
        if result is None:
            return isinstance(effect, Patch) or current.deleted is not None
        seen, written = current.resource_version, result.resource_version
        return (len(seen), seen) >= (len(written), written)  # they are decimal numbers, of any length

    def _time_out(self, write: Write) -> None:
        write.is_overdue = True
        self._end(write)

    def _end(self, write: Write) -> None:
        self._timers.cancel(write)
        others = self.under_way[write.ref]
        others.remove(write)
        if not others:
            del self.under_way[write.ref]
        write.owner(write)


def ref_of(effect: Create | Patch | Delete) -> Ref:
    if isinstance(effect, Create):
        metadata = effect.manifest["metadata"]
        return effect.kind, object_key(metadata.get("namespace", ""), metadata["name"])
    return effect.target.kind, effect.target.key


def is_outdated(effect: Create | Patch | Delete, store: Store) -> bool:
    """Whether the store holds something other than what the write was worked out from."""
    current = store.get(*ref_of(effect))
    if isinstance(effect, Create):
        return current is not None
    target = effect.target
    return current is None or (current.uid, current.resource_version) != (target.uid, target.resource_version)
