"""A fresh copy of a stage for each rehearsal.

A small one is simply built again. Building a large one takes seconds, so a process is forked while the stage is still
untouched, and it forks again for each rehearsal. That costs only the memory that the rehearsal writes to.
"""

from __future__ import annotations

import os
import signal
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, Protocol, TypeVar

from pumice.api.forks import can_fork, fork
from pumice.sim.whatif.dry_run import DryRun
from pumice.sim.whatif.snapshot import Snapshot

T = TypeVar("T")

FORKED_FROM = 2000
"""The number of objects at which forking is quicker than building."""


class Copies(Protocol):
    def run(self, errand: Callable[[DryRun], T]) -> T:
        """The errand and its result must be such as can be pickled."""


def copies_of(stage: Snapshot) -> Copies:
    """Call it before anything more is done to the stage."""
    return _Forked(stage) if can_fork() and len(stage.script.manifests.objects) >= FORKED_FROM else _Rebuilt(stage)


class _Rebuilt:
    def __init__(self, stage: Snapshot) -> None:
        self._script, self._policy = stage.script, stage.policy

    def run(self, errand: Callable[[DryRun], T]) -> T:
        return errand(DryRun(Snapshot(self._script, self._policy)))


class _Forked:
    def __init__(self, stage: Snapshot) -> None:
        self._pipe, far_end = Pipe()
        if not (backfill := fork()):
            self._pipe.close()
            _keep(stage, far_end)
        far_end.close()
        weakref.finalize(self, _dismiss, backfill, self._pipe, os.getpid())

    def run(self, errand: Callable[[DryRun], T]) -> T:
        try:
            self._pipe.send(errand)
            failure, result = self._pipe.recv()
        except (EOFError, BrokenPipeError):
            raise OSError("a trial's process has died; it may have run out of memory") from None
        if failure:
            raise RuntimeError(f"a trial failed: {failure}")
        answer: T = result
        return answer


def _keep(stage: Snapshot, pipe: Connection[Any, Any]) -> NoReturn:
    """Runs one errand after another, each in a process of its own, until the pipe is closed.

    Forking and exiting take as long as a trial does, so the next process is forked as soon as one has its errand.
    """
    try:
        os.setpgid(0, 0)
        rehearsal, previous = DryRun(stage), 0
        while True:
            heard, tell = os.pipe()
            if not (child := fork()):
                _serve(rehearsal, pipe, tell)
            os.close(tell)
            if (previous and os.waitpid(previous, 0)[1]) or not os.read(heard, 1):
                break
            os.close(heard)
            previous = child
        os.kill(child, signal.SIGKILL)
    except Exception:
        pipe.send((traceback.format_exc(), None))
    finally:
        os._exit(0)


def _serve(rehearsal: DryRun, pipe: Connection[Any, Any], tell: int) -> NoReturn:
    status = 1
    try:
        errand = pipe.recv()
        os.write(tell, b".")
        try:
            answer = "", errand(rehearsal)
        except Exception:
            answer = traceback.format_exc(), None
        pipe.send(answer)
        status = 0
    finally:
        os._exit(status)


def _dismiss(backfill: int, pipe: Connection[Any, Any], owner: int) -> None:
    if os.getpid() == owner:  # and not a later fork, which has its own copy of this
        pipe.close()
        for end in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                end(backfill, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(backfill, 0)
