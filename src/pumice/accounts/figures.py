"""Sums of GPU time by day."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.times import format_time
from pumice.api.usage_record import Capacity, Period, Use

DAY_SECONDS = 86400
OTHERS = "(others)"
OTHER_SCHEDULERS = "(other schedulers)"  # in place of the queue of their pods

_MOST_ROWS = 2000  # about 300 KB
_MOST_ROWS_OF_A_NAMESPACE = 100  # its UsageRecord holds a month of those


class Holder(NamedTuple):
    """Whom GPU time is counted for."""

    queue: str
    namespace: str
    flavor: str


def day_of(time: float) -> str:
    return format_time(time // DAY_SECONDS * DAY_SECONDS)[:10]


def by_day(start: float, end: float) -> Iterator[tuple[str, float]]:
    """The seconds of a span that fall on each day."""
    while start < end:
        following = min(end, (start // DAY_SECONDS + 1) * DAY_SECONDS)
        yield day_of(start), following - start
        start = following


class Figures:
    """Rows that are being added up."""

    def __init__(self, periods: Iterable[Period] = ()) -> None:
        self._use: dict[tuple[str, Holder], Use] = {}
        self._capacity: dict[str, Capacity] = {}
        for period in periods:
            for row in period.use:
                self.use(row.day, Holder(row.queue, row.namespace, row.flavor)).add(row)
            for each in period.capacity:
                self.capacity(each.day).add(each)

    def use(self, day: str, holder: Holder) -> Use:
        return self._use.get((day, holder)) or self._use.setdefault((day, holder), Use(day, *holder))

    def capacity(self, day: str) -> Capacity:
        return self._capacity.get(day) or self._capacity.setdefault(day, Capacity(day))

    def as_period(self, since: str, until: str) -> Period:
        use = tuple(self._use[key] for key in sorted(self._use))
        return Period(since, until, use, tuple(self._capacity[day] for day in sorted(self._capacity)))


def bounded(period: Period) -> Period:
    """With the smallest rows merged, if there are too many for one object. Each day's sums stay as they were."""
    kept, of_namespace = list[Use](), Counter[str]()
    for row in sorted(period.use, key=lambda row: -max(row.allocated, row.lost, row.entitled)):
        of_namespace[row.namespace] += 1
        if of_namespace[row.namespace] > _MOST_ROWS_OF_A_NAMESPACE:
            row = replace(row, queue=OTHERS, flavor="")
        kept.append(row)
    rows = sorted(Figures([Period(use=tuple(kept))]).as_period("", "").use, key=lambda row: -row.allocated - row.lost)
    rows[_MOST_ROWS:] = [replace(row, queue=OTHERS, namespace=OTHERS, flavor="") for row in rows[_MOST_ROWS:]]
    return Figures([replace(period, use=tuple(rows))]).as_period(period.since, period.until)
