"""The two sorts of column in which node state is kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pumice.api.node import Node

Mask = NDArray[np.bool_]
Vector = NDArray[Any]
Rows = NDArray[np.intp] | slice
V = TypeVar("V", bound=Hashable)

LARGEST_FLOAT_AMOUNT = 2**46
"""Up to here (70 TiB) a hundred times an amount is below 2**53, so float64 gives exactly the integer scores."""


class ResourceColumn:
    """One resource on every node.

    float64 divides several times faster than int64. A column that meets an amount too large for it holds Python's
    own integers from then on: slower, but exact at any size.
    """

    __slots__ = (
        "__weakref__",
        "_divisor_at",
        "allocatable",
        "allocatable_at",
        "divisor",
        "free",
        "free_at",
        "providers",
        "zeros",
    )

    def __init__(self, size: int) -> None:
        self.providers = 0  # how many nodes have any
        self._adopt(np.zeros(size), np.zeros(size))

    @property
    def is_wide(self) -> bool:
        return self.free.dtype == object

    def set_allocatable(self, row: int, amount: int) -> None:
        before = self.allocatable_at[row]
        self.providers += (amount > 0) - (before > 0)
        self.free_at[row] += amount - before
        self.allocatable_at[row] = amount
        self._divisor_at[row] = amount or 1

    def grow(self, size: int) -> None:
        more = np.zeros(size - len(self.free), self.free.dtype)
        self._adopt(np.concatenate((self.allocatable, more)), np.concatenate((self.free, more)))

    def widen(self) -> None:
        self._adopt(self.allocatable.astype(np.int64).astype(object), self.free.astype(np.int64).astype(object))

    def _adopt(self, allocatable: Vector, free: Vector) -> None:
        self.allocatable, self.free = allocatable, free
        self.divisor: Vector = np.maximum(allocatable, 1)
        self.zeros = np.zeros_like(free)  # numpy compares with an array twice as fast as with a number
        # A memoryview reads and writes one cell several times faster than its array does.
        self.allocatable_at: Any = allocatable if self.is_wide else allocatable.data
        self._divisor_at: Any = self.divisor if self.is_wide else self.divisor.data
        self.free_at: Any = free if self.is_wide else free.data


class CodedColumn(Generic[V]):
    """One property of every node, as small codes, so that a question is asked once for each distinct value.

    Code 0 stands for None: the node lacks the property, or the row has no node.
    """

    def __init__(self, read: Callable[[Node], V | None], nodes: Sequence[Node | None]) -> None:
        self._read = read
        self.code_of: dict[V | None, int] = {None: 0}
        self.values: list[V | None] = [None]
        self.codes: NDArray[np.intp] = np.fromiter(map(self._code, nodes), np.intp, len(nodes))

    def set(self, row: int, node: Node | None) -> None:
        self.codes[row] = self._code(node)

    def map(self, function: Callable[[V | None], Any], rows: Rows, dtype: type = bool) -> Vector:
        codes = self.codes[rows]
        if len(codes) < len(self.values):
            return np.array([function(self.values[code]) for code in codes.tolist()], dtype)
        return np.array([function(value) for value in self.values], dtype).take(codes)

    def among(self, values: Sequence[V], rows: Rows) -> Mask:
        wanted = np.zeros(len(self.values), bool)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted.take(self.codes[rows])

    def _code(self, node: Node | None) -> int:
        value = None if node is None else self._read(node)
        code = self.code_of.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        return code
