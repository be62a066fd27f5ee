"""Times on the virtual clock."""

from __future__ import annotations

import math

from pumice.api.times import parse_time

NEVER = math.inf
END_OF_TIME = parse_time("9999-12-31T00:00:00Z")  # timestamps have four digits for the year


def after(time: float, seconds: float) -> float:
    """Rounded to the microsecond, so that 0.1 s after 0.2 s is the same instant as 0.3 s."""
    return round(total * 1e6) / 1e6 if -NEVER < (total := time + seconds) < NEVER else total
