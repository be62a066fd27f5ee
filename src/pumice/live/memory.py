"""Giving freed memory back to the system.

Each TLS connection has a buffer of 256 KiB, and a burst of writes opens dozens. Once they close, glibc keeps the holes
that they leave, so the process would stay as large as all its bursts had made it.
"""

from __future__ import annotations

import asyncio
import ctypes
import sys
from typing import NoReturn

_SECONDS = 10


async def keep_trimming() -> NoReturn:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while True:
        await asyncio.sleep(_SECONDS)
        if trim is not None:
            trim(0)
