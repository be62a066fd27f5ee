"""A priority queue for entries that mostly come in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import chain
from typing import Any

Entry = tuple[Any, ...]


class Heap:
    """Pods arrive in the order in which they are served, as a rule. Each then costs one comparison, not a heap's 30."""

    __slots__ = ("_in_order", "_rest")

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._in_order = deque(sorted(entries))
        self._rest: list[Entry] = []

    def __len__(self) -> int:
        return len(self._in_order) + len(self._rest)

    def __iter__(self) -> Iterator[Entry]:
        return chain(self._in_order, self._rest)

    def push(self, entry: Entry) -> None:
        in_order = self._in_order
        if in_order and entry < in_order[-1]:
            heappush(self._rest, entry)
        else:
            in_order.append(entry)

    def first(self) -> Entry | None:
        in_order, rest = self._in_order, self._rest
        if rest and (not in_order or rest[0] < in_order[0]):
            return rest[0]
        return in_order[0] if in_order else None

    def drop_first(self, first: Entry) -> None:
        if self._rest and self._rest[0] is first:
            heappop(self._rest)
        else:
            self._in_order.popleft()
