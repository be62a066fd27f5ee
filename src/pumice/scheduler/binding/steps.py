"""When to ask an allocator's step again: after its writes, after a change that it awaits, or at its time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Generic, TypeVar

from pumice.api.effects import Failure
from pumice.framework.steps import Ref, Step
from pumice.framework.timers import Timers
from pumice.framework.writes import Write, Writes, ref_of


class Stepper:
    """Something that takes steps."""

    __slots__ = ("awaits", "refusal", "unsettled", "wrote")

    def __init__(self) -> None:
        self.awaits: set[Ref] = set()
        self.unsettled = 0  # how many of its writes are under way
        self.wrote: set[Ref] = set()
        self.refusal = ""  # why one of its writes was refused for good


S = TypeVar("S", bound=Stepper)


class StepWaits(Generic[S]):
    """What each stepper waits for. An object takes one write at a time, so pods that share a claim do not fight."""

    def __init__(self, timers: Timers, writes: Writes) -> None:
        self.due: dict[S, None] = {}
        self._timers, self._writes = timers, writes
        self._awaited: dict[Ref, dict[S, None]] = {}
        self._waiting_to_write: dict[Ref, dict[S, None]] = {}  # for each object that is being written to

    def wake(self, stepper: S) -> None:
        self.due[stepper] = None

    def take_due(self) -> dict[S, None]:
        due, self.due = self.due, {}
        return due

    def follow(self, stepper: S, steps: Sequence[Step]) -> None:
        """Waits for what the steps wait for, and for nothing else. Sends those of their writes that may start."""
        self._await(stepper, {ref for step in steps for ref in step.awaits})
        wake_at = min((step.wake_at for step in steps if step.wake_at is not None), default=None)
        self._timers.set(stepper, wake_at, partial(self.wake, stepper))
        for patch in (patch for step in steps for patch in step.writes):
            if (waiting := self._waiting_to_write.get(ref_of(patch))) is not None:
                waiting[stepper] = None
            else:
                self._waiting_to_write[ref_of(patch)] = {stepper: None}
                stepper.unsettled += 1
                self._writes.send(patch, partial(self._write_ended, stepper), told_at_once={Failure.REFUSED})

    def changed(self, ref: Ref) -> None:
        self.due |= self._awaited.get(ref, {})

    def _write_ended(self, stepper: S, write: Write) -> None:
        stepper.unsettled -= 1
        if write.failure is None:
            stepper.wrote.add(write.ref)
        elif write.failure is Failure.REFUSED:
            stepper.refusal = f"writing to {write.ref[0].name} {write.ref[1]} was refused: {write.message}"
        self.due |= self._waiting_to_write.pop(write.ref)

    def _await(self, stepper: S, refs: set[Ref]) -> None:
        for ref in stepper.awaits - refs:
            del self._awaited[ref][stepper]
            if not self._awaited[ref]:
                del self._awaited[ref]
        for ref in refs - stepper.awaits:
            self._awaited.setdefault(ref, {})[stepper] = None
        stepper.awaits = refs
