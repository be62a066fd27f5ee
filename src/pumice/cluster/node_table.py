"""Nodes as rows of columns, kept up to date by events."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from functools import reduce
from operator import or_
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from pumice.api.node import Node
from pumice.api.quantity import Amounts
from pumice.api.requests import PADDING_OF
from pumice.cluster.changes import Caches, Log, Reads
from pumice.cluster.columns import LARGEST_FLOAT_AMOUNT, CodedColumn, Mask, ResourceColumn, V

_EVERYTHING = int(reduce(or_, Reads))
_ALLOCATABLE = Reads.NODE_ALLOCATABLE.value
_MOST_CODED_COLUMNS = 512
_SPECIAL = frozenset({*PADDING_OF, *PADDING_OF.values()})


class NodeTable:
    """The nodes, as one row each of numpy columns.

    A node keeps its row for life. A row also stands for a node that pods name but that does not exist.
    """

    def __init__(self, caches: Caches) -> None:
        self.caches = caches
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self.objects: list[Node | None] = []
        self.present: Mask = np.zeros(0, bool)
        self.count = 0
        self.with_gpu_faults = 0  # how many nodes report one
        self.last_repair = 0.0  # the latest of the nodes'
        self.supplied: dict[
            int, Amounts
        ] = {}  # by row: extended resources that a node has through DRA, and does not list
        self.log: Log[tuple[int, int]] = Log(caches)  # a row, and the `Reads` that changed there
        self.epoch = 0  # advances when arrays are replaced: whatever holds on to one must start afresh
        self.has_padding = False
        self.is_wide = False  # cpu or memory has met an amount too large for float64
        self._resources: dict[str, ResourceColumn] = {}
        self._swept: WeakValueDictionary[str, ResourceColumn] = WeakValueDictionary()  # while a plugin holds on to one
        self._coded: dict[Hashable, CodedColumn[Any]] = {}
        self._spare_rows: list[int] = []
        self._name_order: NDArray[np.intp] | None = None
        self._name_order_is_known = False
        self._grow()

    def __len__(self) -> int:
        """The length of every column, rows without a node included."""
        return len(self.names)

    def resource(self, name: str) -> ResourceColumn:
        column = self._resources.get(name)
        if column is None:
            column = self._resources[name] = self._swept.get(name) or ResourceColumn(len(self))
            if name in PADDING_OF.values():
                self.has_padding = True
                self.epoch += 1
        return column

    def provides(self, resource: str) -> bool:
        return resource in self._resources and self._resources[resource].providers > 0

    def provided(self) -> list[str]:
        return list(filter(self.provides, self._resources))

    def padding(self, resource: str) -> ResourceColumn | None:
        """The column of a resource's padding, which exists only once a pod has needed some."""
        return self._resources.get(PADDING_OF.get(resource, ""))

    def coded(self, key: Hashable, read: Callable[[Node], V | None]) -> CodedColumn[V]:
        """The column of `read(node)`, made on first use and known by `key` from then on."""
        column = self._coded.get(key)
        if column is None:
            column = self._coded[key] = CodedColumn(read, self.objects)
        return column

    def label(self, key: str) -> CodedColumn[str]:
        return self._coded.get(key) or self.coded(key, lambda node: node.labels.get(key))

    def name_order(self) -> NDArray[np.intp] | None:
        """The rows by name, which is how ties are broken; None while the rows happen to be in that order."""
        if not self._name_order_is_known:
            rows = [self.row_of[name] for name in sorted(self.row_of)]
            self._name_order = None if rows == sorted(rows) else np.array(rows, np.intp)
            self._name_order_is_known = True
        return self._name_order

    def row_for(self, name: str) -> int:
        row = self.row_of.get(name)
        if row is None:
            if not self._spare_rows:
                self._grow()
            row = self.row_of[name] = self._spare_rows.pop()
            self.names[row] = name
            self._name_order_is_known = False
        return row

    def release(self, row: int) -> None:
        """Frees the row of a node that is gone and has no pods left."""
        del self.row_of[self.names[row]]
        self.names[row] = ""
        self._spare_rows.append(row)

    def set(self, row: int, node: Node | None) -> int:
        """Puts a node in its row, or takes it out. Returns the `Reads` that changed: none for a heartbeat."""
        old, self.objects[row] = self.objects[row], node
        changed = _differences(old, node)
        if not changed:
            return 0
        self.present[row] = node is not None
        self.count += (node is not None) - (old is not None)
        self.with_gpu_faults += bool(node and node.gpu_fault) - bool(old and old.gpu_fault)
        if old and old.repaired == self.last_repair > 0:
            self.last_repair = max([each.repaired for each in self.objects if each], default=0)
        elif node:
            self.last_repair = max(node.repaired, self.last_repair)
        if changed & _ALLOCATABLE:
            for name, _ in _offered(old):
                self.resource(name).set_allocatable(row, 0)
            for name, amount in _offered(node):
                self._column_for(name, amount).set_allocatable(row, amount)
        if self._coded:
            for column in self._coded.values():
                column.set(row, node)
            self._drop_stale_codes()
        self.log.append((row, changed))
        self.log.trim(0)
        return changed

    def supply(self, row: int, amounts: Amounts) -> bool:
        """Sets what a node has beyond what it lists. Returns whether that has changed."""
        before = self.supplied.get(row, ())
        if amounts == before:
            return False
        listed = dict(_offered(self.objects[row]))
        for name, _ in self.supplied.pop(row, ()):
            self.resource(name).set_allocatable(row, listed.get(name, 0))
        for name, amount in amounts:
            self._column_for(name, amount).set_allocatable(row, amount)
        if amounts:
            self.supplied[row] = amounts
        return True

    def charge(self, row: int, amounts: Amounts, sign: int) -> None:
        columns = self._resources
        for name, amount in amounts:
            column = columns.get(name)
            if column is None or amount > LARGEST_FLOAT_AMOUNT:
                column = self._column_for(name, amount)
            column.free_at[row] -= sign * amount

    def sweep(self, wanted: Container[str]) -> None:
        """Drops the columns of resources that no node has and no pod holds, unless they are `wanted`."""
        for name, column in list(self._resources.items()):
            if not column.providers and name not in wanted and name not in _SPECIAL and not column.free.any():
                self._swept[name] = self._resources.pop(name)
                self.epoch += 1
        self._drop_stale_codes()

    def forget_codes(self) -> None:
        self._coded.clear()
        self.epoch += 1

    def _column_for(self, name: str, amount: int) -> ResourceColumn:
        column = self._resources.get(name) or self.resource(name)
        if amount > LARGEST_FLOAT_AMOUNT and not column.is_wide:
            column.widen()
            self.is_wide |= name in PADDING_OF
            self.epoch += 1
        return column

    def _grow(self) -> None:
        # Every spare row is paid for in each pass over the nodes, so there are few.
        old_size, more = len(self), len(self) // 32 + 32
        self.names += [""] * more
        self.objects += [None] * more
        self.present = np.concatenate((self.present, np.zeros(more, bool)))
        self._spare_rows += reversed(range(old_size, len(self)))
        for column in {*self._resources.values(), *self._swept.values()}:
            column.grow(len(self))
        self._coded.clear()
        self.epoch += 1

    def _drop_stale_codes(self) -> None:
        """Codes are never reused, so under churn a column would grow with history."""
        stale = any(len(column.values) > 2 * len(self) for column in self._coded.values())
        if stale or len(self._coded) > _MOST_CODED_COLUMNS:
            self.forget_codes()


def _offered(node: Node | None) -> Amounts:
    """A kubelet also lists what its node has none of: huge pages, and devices whose plugin has gone."""
    return tuple([each for each in node.allocatable if each[1]]) if node else ()


def _differences(old: Node | None, new: Node | None) -> int:
    if old is None or new is None:
        return 0 if old is new else _EVERYTHING
    differences = (
        (Reads.NODE_LABELS, old.labels != new.labels or old.declared_features != new.declared_features),
        (Reads.NODE_ANNOTATIONS, old.annotations != new.annotations),
        (Reads.NODE_TAINTS, old.taints != new.taints),
        (
            Reads.NODE_CORDON,
            _usability(old) != _usability(new),
        ),
        (Reads.NODE_ALLOCATABLE, old.allocatable != new.allocatable or old.capacity != new.capacity),
        (Reads.NODE_IMAGES, old.images != new.images),
    )
    return sum(aspect for aspect, differs in differences if differs)


def _usability(node: Node) -> Hashable:
    return node.unschedulable, node.ready, node.gpu_fault, node.repaired
