"""Keeping the garbage collector's pauses short, and giving freed memory back to the system.

A full collection stops every thread while it looks at each object that is not frozen. Most of what is read from a
cluster stays, so whatever survives a slow collection is frozen. Cycles that die after that wait for `thaw`.

Each TLS connection has a buffer of 256 KiB, and a burst of writes opens dozens. Once they close, glibc keeps the holes
that they leave, so the process would stay as large as all its bursts had made it.
"""

from __future__ import annotations

import asyncio
import ctypes
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_SECONDS = 10
_SLOW_COLLECTION_SECONDS = 0.02  # of CPU
_OLDEST_GENERATION = 2
_COLLECTIONS_PER_FULL_ONE = 3  # of the middle generation. At Python's 10, what piles up in between takes 60 ms


@contextmanager
def short_collections() -> Iterator[None]:
    began = 0.0

    def freeze_if_slow(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if details["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            began = time.thread_time()
        elif time.thread_time() - began > _SLOW_COLLECTION_SECONDS:
            gc.freeze()

    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0], thresholds[1], _COLLECTIONS_PER_FULL_ONE)
    gc.callbacks.append(freeze_if_slow)
    try:
        yield
    finally:
        gc.callbacks.remove(freeze_if_slow)
        gc.set_threshold(*thresholds)


def thaw() -> None:
    """Has the next full collection look at everything."""
    gc.unfreeze()


def collect_all() -> None:
    thaw()
    gc.collect()


async def keep_trimming() -> NoReturn:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while True:
        await asyncio.sleep(_SECONDS)
        if trim is not None:
            trim(0)
