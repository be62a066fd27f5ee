"""Fit, least allocated and balance in one calculation, for the usual pod under the usual profile.

When classes change from pod to pod, numpy's calls are most of what a decision costs. Together the three plugins need
half as many: they share each node's room, and a node that fits needs no clipping. The plugins remain the
definition, and any other pod, profile or state of the cluster is left to them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pumice.api.quantity import Amounts
from pumice.cluster.columns import LARGEST_FLOAT_AMOUNT, Rows, Vector
from pumice.cluster.node_table import NodeTable
from pumice.framework.plugin import MAX_SCORE, Scorer, Shortcut
from pumice.plugins.nodes.allocation import ResourceAllocation
from pumice.plugins.nodes.balance import BalancedAllocation

# numpy would convert a Python number anew in every call.
_ZERO, _HALF, _ONE, _TWO = (np.array(number, float) for number in (0, 0.5, 1, 2))
_FIFTY, _HUNDRED, _UNFIT = (np.array(number, float) for number in (MAX_SCORE / 2, MAX_SCORE, -1))


def default_ranking(
    table: NodeTable, ask: Amounts, scorings: Sequence[tuple[Scorer[Any], Any, int]]
) -> Shortcut | None:
    if len(scorings) != 2 or len(ask) < 2 or ask[0][0] != "cpu" or ask[1][0] != "memory":
        return None
    (least, least_ask, least_weight), (balance, balance_ask, balance_weight) = scorings
    if type(least) is not ResourceAllocation or type(balance) is not BalancedAllocation:
        return None
    if least_weight != 1 or balance_weight != 1 or least_ask != ask or balance_ask != ask:
        return None
    if not least.is_default or not balance.weighs_only_cpu_and_memory(ask):
        return None
    if ask[0][1] > LARGEST_FLOAT_AMOUNT or ask[1][1] > LARGEST_FLOAT_AMOUNT:
        return None
    return _DefaultRanking(table, ask)


class _DefaultRanking:
    """The combined filter and score for one pod's requests."""

    __slots__ = ("_ask", "_table")

    def __init__(self, table: NodeTable, ask: Amounts) -> None:
        self._table = table
        self._ask = ask

    def rank(self, rows: Rows) -> Vector | None:
        table, ask = self._table, self._ask
        if table.is_wide:
            return None
        cpu, memory = table.resource("cpu"), table.resource("memory")
        cpu_left, memory_left = cpu.free[rows] - float(ask[0][1]), memory.free[rows] - float(ask[1][1])
        cpu_whole, memory_whole = cpu.divisor[rows], memory.divisor[rows]
        unfit = np.minimum(cpu_left, memory_left) < _ZERO
        unfit |= table.resource("pods").free[rows] < _ONE
        for name, amount in ask[2:]:
            unfit |= table.resource(name).free[rows] < amount

        gap, memory_used = cpu_whole - cpu_left, memory_whole - memory_left
        gap /= cpu_whole
        memory_used /= memory_whole
        gap -= memory_used
        np.subtract(_TWO, np.abs(gap, gap), gap)
        gap *= _FIFTY

        for name, left in (("cpu", cpu_left), ("memory", memory_left)) if table.has_padding else ():
            if (padding := table.padding(name)) is not None:
                left += padding.free[rows]
                np.maximum(left, padding.zeros[: len(left)], out=left)
        cpu_left *= _HUNDRED
        cpu_left /= cpu_whole
        memory_left *= _HUNDRED
        memory_left /= memory_whole
        total = np.floor(cpu_left, cpu_left)
        total += np.floor(memory_left, memory_left)
        total *= _HALF
        total += np.floor(gap, gap)
        total[unfit] = _UNFIT
        ranking: Vector = total.astype(np.int32)  # which rounds the mean down
        return ranking

    def row_ranking(self, vetoes: Sequence[int]) -> Callable[[int], int] | None:
        table, ask = self._table, self._ask
        if table.is_wide:
            return None
        cpu, memory, pods_free = table.resource("cpu"), table.resource("memory"), table.resource("pods").free_at
        cpu_free, cpu_all, cpu_amount = cpu.free_at, cpu.allocatable_at, float(ask[0][1])
        memory_free, memory_all, memory_amount = memory.free_at, memory.allocatable_at, float(ask[1][1])
        others = [(table.resource(name).free_at, amount) for name, amount in ask[2:]]
        cpu_padding, memory_padding = table.padding("cpu"), table.padding("memory")

        def of_row(row: int) -> int:
            cpu_left, memory_left = cpu_free[row] - cpu_amount, memory_free[row] - memory_amount
            if vetoes[row] or cpu_left < 0.0 or memory_left < 0.0 or pods_free[row] < 1.0:
                return -1
            for free, amount in others:
                if free[row] < amount:
                    return -1
            cpu_whole, memory_whole = cpu_all[row], memory_all[row]
            gap = (cpu_whole - cpu_left) / cpu_whole - (memory_whole - memory_left) / memory_whole
            if cpu_padding is not None:
                cpu_left = max(cpu_left + cpu_padding.free_at[row], 0.0)
            if memory_padding is not None:
                memory_left = max(memory_left + memory_padding.free_at[row], 0.0)
            least = int(cpu_left * 100.0 / cpu_whole) + int(memory_left * 100.0 / memory_whole)
            return least // 2 + int((2.0 - abs(gap)) * 50.0)

        return of_row
