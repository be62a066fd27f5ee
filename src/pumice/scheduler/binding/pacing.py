"""When to ask a step again.

A step judges by the store, which lags behind our own writes. So whoever has written rests until the store shows the
write, and an object takes one write at a time: a hundred pods that share a claim do not fight over it.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from pumice.api.effects import Effect, Failure, Patch
from pumice.api.objects import Object
from pumice.api.store import Store
from pumice.framework.steps import Ref, Step

_PAUSE_SECONDS = 1.0  # after a write that failed, unless its target changes first


class Paced:
    """Something that takes steps."""

    __slots__ = ("awaits", "refusal", "unsettled", "wake_at", "wrote")

    def __init__(self) -> None:
        self.awaits: set[Ref] = set()
        self.wake_at: float | None = None
        self.unsettled = 0  # how many of its writes are under way
        self.wrote: set[Ref] = set()
        self.refusal = ""  # why a write of its was refused for good


P = TypeVar("P", bound=Paced)


class _Write(Generic[P]):
    __slots__ = ("failed", "owner", "patch", "ref", "result", "waiting", "wake_at")

    def __init__(self, owner: P, patch: Patch, ref: Ref) -> None:
        self.owner = owner
        self.patch = patch
        self.ref = ref
        self.result: Object | None = None
        self.failed = False
        self.wake_at: float | None = None
        self.waiting: dict[P, None] = {}  # those that have something to write to the same object


class Pacer(Generic[P]):
    def __init__(self, store: Store) -> None:
        self.due: dict[P, None] = {}
        self.writes: dict[Ref, _Write[P]] = {}
        self._store = store
        self._awaited: dict[Ref, dict[P, None]] = {}
        self._timers: list[tuple[float, int, P | _Write[P]]] = []  # a heap; an entry counts while `wake_at` agrees
        self._tickets = count()

    @property
    def next_wake(self) -> float | None:
        timers = self._timers
        while timers and timers[0][2].wake_at != timers[0][0]:
            heappop(timers)
        return timers[0][0] if timers else None

    def ring(self, now: float) -> None:
        while (time := self.next_wake) is not None and time <= now:
            sleeper = heappop(self._timers)[2]
            sleeper.wake_at = None
            if isinstance(sleeper, _Write):
                self._settle(sleeper)
            else:
                self.due[sleeper] = None

    def follow(self, paced: P, steps: Sequence[Step]) -> list[Effect]:
        """Waits for what the steps wait for, and for nothing else. Returns those of their writes that may start."""
        self._await(paced, {ref for step in steps for ref in step.awaits})
        self._set_timer(paced, min((step.wake_at for step in steps if step.wake_at is not None), default=None))
        effects: list[Effect] = []
        for step in steps:
            for patch in step.writes:
                ref = patch.target.kind, patch.target.key
                if (earlier := self.writes.get(ref)) is not None:
                    earlier.waiting[paced] = None
                else:
                    self.writes[ref] = _Write(paced, patch, ref)
                    paced.unsettled += 1
                    effects.append(patch)
        return effects

    def changed(self, ref: Ref) -> None:
        if waiting := self._awaited.get(ref):
            self.due |= waiting
        if (write := self.writes.get(ref)) is not None:
            self._review(write)

    def is_writing(self, patch: Patch) -> bool:
        write = self.writes.get((patch.target.kind, patch.target.key))
        return write is not None and write.patch is patch

    def written(self, patch: Patch, result: Object | None) -> None:
        write = self.writes[patch.target.kind, patch.target.key]
        write.result = result or patch.target
        self._review(write)

    def failed(self, patch: Patch, failure: Failure, message: str, now: float) -> None:
        write = self.writes[patch.target.kind, patch.target.key]
        write.failed = True
        if failure is Failure.REFUSED:
            write.owner.refusal = f"writing to {patch.target!r} was refused: {message}"
            self._settle(write)
        else:
            self._set_timer(write, now + _PAUSE_SECONDS)
            self._review(write)

    def _review(self, write: _Write[P]) -> None:
        current, result = self._store.get(*write.ref), write.result
        if write.failed:
            if current is not write.patch.target:
                self._settle(write)
        elif result is not None and (current is None or current.uid != result.uid or _no_older(current, result)):
            write.owner.wrote.add(write.ref)
            self._settle(write)

    def _settle(self, write: _Write[P]) -> None:
        del self.writes[write.ref]
        write.wake_at = None
        write.owner.unsettled -= 1
        self.due[write.owner] = None
        self.due |= write.waiting

    def _await(self, paced: P, refs: set[Ref]) -> None:
        for ref in paced.awaits - refs:
            del self._awaited[ref][paced]
            if not self._awaited[ref]:
                del self._awaited[ref]
        for ref in refs - paced.awaits:
            self._awaited.setdefault(ref, {})[paced] = None
        paced.awaits = refs

    def _set_timer(self, sleeper: P | _Write[P], time: float | None) -> None:
        if time is not None and time != sleeper.wake_at:
            heappush(self._timers, (time, next(self._tickets), sleeper))
        sleeper.wake_at = time


def _no_older(current: Object, result: Object) -> bool:
    """Resource versions are decimal numbers that rise, and may be of any length."""
    seen, written = current.resource_version, result.resource_version
    return (len(seen), seen) >= (len(written), written)
