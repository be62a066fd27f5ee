"""What free space on a card is worth, given the sizes that pods ask for.

The linear programme that packs those sizes onto the fewest cards puts a price on each: what one more such pod would
cost, in cards. A size that only fills gaps which would stay empty anyway costs nothing. A gap is worth the dearest set
of pods that fits in it.

It is solved by Gilmore and Gomory's column generation: a simplex whose next column, a way to fill one card, is the
answer to a knapsack problem.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pumice.cluster.columns import Vector

CARD = 1000
"""Sizes and gaps are in thousandths of a card."""

_TOLERANCE = 1e-9
_PIVOTS_PER_SIZE = 10  # the prices are near enough long before, and a degenerate programme could cycle


def worth_of_gaps(demand: Mapping[int, int]) -> Vector:
    """For each gap from 0 to `CARD`, in the same unit. `demand` is the number of pods by size, from 1 to `CARD`."""
    sizes = np.array(sorted(demand))
    # The first basis fills each card with pods of one size. A card costs 1, and a surplus pod nothing.
    inverse, costs = np.diag(1.0 / (CARD // sizes)), np.ones(len(sizes))
    amounts = inverse @ np.array([demand[size] for size in sizes.tolist()], float)
    for _ in range(_PIVOTS_PER_SIZE * len(sizes)):
        prices = costs @ inverse
        if prices.min() < -_TOLERANCE:
            column, cost = -np.eye(len(sizes))[prices.argmin()], 0
        elif (worth := _dearest_fillings(sizes, prices))[CARD] > 1 + _TOLERANCE:
            column, cost = _filling(sizes, prices, worth), 1
        else:
            break
        step = inverse @ column
        leaving = int(np.where(step > _TOLERANCE, amounts / np.maximum(step, _TOLERANCE), np.inf).argmin())
        row, amount = inverse[leaving] / step[leaving], amounts[leaving] / step[leaving]
        inverse -= np.outer(step, row)
        amounts -= step * amount
        inverse[leaving], amounts[leaving], costs[leaving] = row, amount, cost
    return CARD * _dearest_fillings(sizes, costs @ inverse)


def _dearest_fillings(sizes: Vector, prices: Vector) -> Vector:
    worth = np.zeros(CARD + 1)
    for size, price in zip(sizes.tolist(), prices.tolist(), strict=True):
        # One, two, four... pods of a size add up to any number of them.
        while size <= CARD and price > _TOLERANCE:
            np.maximum(worth[size:], worth[:-size] + price, out=worth[size:])
            size, price = 2 * size, 2 * price
    return worth


def _filling(sizes: Vector, prices: Vector, worth: Vector) -> Vector:
    """How many pods of each size make up the dearest filling of a whole card."""
    pods, gap = np.zeros(len(sizes)), CARD
    while worth[gap] > _TOLERANCE:
        fitting = np.flatnonzero((sizes <= gap) & (prices > _TOLERANCE))
        last = fitting[(worth[gap - sizes[fitting]] + prices[fitting]).argmax()]
        pods[last] += 1
        gap -= sizes[last]
    return pods
