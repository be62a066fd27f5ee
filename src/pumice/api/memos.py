"""Functions that remember their latest results, listed so that a process that runs for months can empty them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

_clears: list[Callable[[], None]] = []


def memoized(limit: int, *, typed: bool = False) -> Callable[[F], F]:
    """`lru_cache`, for a function or class at the top of a module."""

    def decorate(function: F) -> F:
        cached = lru_cache(limit, typed)(function)
        _clears.append(cached.cache_clear)
        return cast(F, cached)

    return decorate


def clear_memos() -> None:
    for clear in _clears:
        clear()
