"""Scaling raw scores to the range that all plugins share."""

from __future__ import annotations

from pumice.cluster.columns import Vector
from pumice.framework.plugin import MAX_SCORE

ROUNDING_SLACK = 1e-9  # so that exactly 29 in 100, which float64 makes 28.999..., is not rounded down


def against_highest(raw: Vector) -> Vector:
    highest = int(raw.max())
    return raw * MAX_SCORE // highest if highest else raw
