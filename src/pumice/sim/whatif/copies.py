"""A fresh copy of a snapshot for each dry run.

A small one is simply built again. Building a large one takes seconds, so a process is forked while the snapshot is
still untouched, and it forks again for each dry run. That costs only the memory that the dry run writes to.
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
    """A source of fresh dry runs from one snapshot."""

    def run(self, task: Callable[[DryRun], T]) -> T:
        """The task and its result must be such as can be pickled."""


def copies_of(snapshot: Snapshot) -> Copies:
    """Call it before anything more is done to the snapshot."""
    return (
        _Forked(snapshot)
        if can_fork() and len(snapshot.script.manifests.objects) >= FORKED_FROM
        else _Rebuilt(snapshot)
    )


class _Rebuilt:
    """Copies that are built from the input."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._script, self._policy = snapshot.script, snapshot.policy

    def run(self, task: Callable[[DryRun], T]) -> T:
        return task(DryRun(Snapshot(self._script, self._policy)))


class _Forked:
    """Copies that are forked from a process which keeps the snapshot untouched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._pipe, far_end = Pipe()
        if not (server_pid := fork()):
            self._pipe.close()
            _fork_for_each_task(snapshot, far_end)
        far_end.close()
        weakref.finalize(self, _stop_server, server_pid, self._pipe, os.getpid())

    def run(self, task: Callable[[DryRun], T]) -> T:
        try:
            self._pipe.send(task)
            failure, result = self._pipe.recv()
        except (EOFError, BrokenPipeError):
            raise OSError("a trial's process has died; it may have run out of memory") from None
        if failure:
            raise RuntimeError(f"a trial failed: {failure}")
        answer: T = result
        return answer


def _fork_for_each_task(snapshot: Snapshot, pipe: Connection[Any, Any]) -> NoReturn:
    """Runs one task after another, each in a process of its own, until the pipe is closed.

    Forking and exiting take as long as a trial does, so the next process is forked as soon as one has its task.
    """
    try:
        os.setpgid(0, 0)
        dry_run, previous = DryRun(snapshot), 0
        while True:
            heard, tell = os.pipe()
            if not (child := fork()):
                _run_one_task(dry_run, pipe, tell)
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


def _run_one_task(dry_run: DryRun, pipe: Connection[Any, Any], tell: int) -> NoReturn:
    status = 1
    try:
        task = pipe.recv()
        os.write(tell, b".")
        try:
            answer = "", task(dry_run)
        except Exception:
            answer = traceback.format_exc(), None
        pipe.send(answer)
        status = 0
    finally:
        os._exit(status)


def _stop_server(server_pid: int, pipe: Connection[Any, Any], owner: int) -> None:
    if os.getpid() == owner:  # and not a later fork, which has its own copy of this
        pipe.close()
        for end in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                end(server_pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(server_pid, 0)
