"""Handing work to a forked process, which starts with all that this one has in memory."""

from __future__ import annotations

import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterable
from contextlib import suppress


def can_fork() -> bool:
    """A fork has only the thread that made it, and so would wait for ever on a lock that another held."""
    return hasattr(os, "fork") and threading.active_count() == 1


def fork() -> int:
    with warnings.catch_warnings():  # numpy's idle threads count as threads
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def made_aside(pieces: Iterable[bytes]) -> Generator[bytes, None, None]:
    """The same pieces, none of which may be empty, each made while the last is used. Raises `OSError` if that fails."""
    from multiprocessing.connection import Pipe

    near_end, far_end = Pipe()
    if not (child := fork()):
        try:
            near_end.close()
            for piece in pieces:
                far_end.send_bytes(piece)
            far_end.send_bytes(b"")
        finally:
            os._exit(0)
    far_end.close()
    try:
        yield from iter(near_end.recv_bytes, b"")
    except EOFError:
        raise OSError("a forked process ended before its work did") from None
    finally:
        near_end.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
