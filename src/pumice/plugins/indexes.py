"""Counters and nested dictionaries that drop their empty entries, so that they do not grow with history."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
L = TypeVar("L", bound=Hashable)


def add_count(counts: dict[K, int], key: K, amount: int) -> None:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        del counts[key]


def add_count_under(index: dict[K, dict[L, int]], key: K, inner: L, amount: int) -> None:
    add_count(index.setdefault(key, {}), inner, amount)
    if not index[key]:
        del index[key]


def remove_under(index: dict[K, dict[L, Any]], key: K, inner: L) -> None:
    del index[key][inner]
    if not index[key]:
        del index[key]
