"""Scaling raw scores to the range that all plugins share."""

from __future__ import annotations

from pumice.cluster.columns import Vector
from pumice.framework.plugin import MAX_SCORE


def against_highest(raw: Vector) -> Vector:
    highest = int(raw.max())
    return raw * MAX_SCORE // highest if highest else raw
