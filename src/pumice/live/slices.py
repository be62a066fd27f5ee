"""Long loops that share the event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")

Gate = Callable[[], Awaitable[None]]
"""Returns when the next slice may start."""


async def in_slices(steps: Iterable[_T], seconds: float, gate: Gate | None = None) -> AsyncIterator[_T]:
    """Gives the loop back every so many `seconds`. What follows the last step is still within a slice."""
    if gate:
        await gate()
    due = time.monotonic() + seconds
    for step in steps:
        yield step
        if time.monotonic() > due:
            await asyncio.sleep(0)
            if gate:
                await gate()
            due = time.monotonic() + seconds
