"""A waiting job's place in line and estimated start, as its status gives them.

They are the message of one condition. Volcano's own CRDs keep any condition, but prune a field that they do not know.
"""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import NamedTuple

IN_LINE = "InLine"
"""The type of the condition, and its reason."""

EXACT_PLACES = 20
"""Later places are given as ranges, or each start would change the status of every job behind it."""

_TIME = "%Y-%m-%d %H:%M UTC"
_TEXT = re.compile(
    r"(\d{1,9})[a-z]{2}(?: to (\d{1,9})th)? in (\S+?)(?:, about (\d{4}-\d\d-\d\d \d\d:\d\d UTC))?(?:: |$)"
)


class PlaceInLine(NamedTuple):
    """Where a job stands among the waiting jobs of its queue: from `first` to `last`, counting from 1."""

    queue: str
    first: int
    last: int
    start: float | None = None  # a whole minute

    @staticmethod
    def at(queue: str, place: int, start: float | None = None) -> PlaceInLine:
        if place <= EXACT_PLACES:
            return PlaceInLine(queue, place, place, start)
        before, last = EXACT_PLACES, end_of_next_range(EXACT_PLACES)
        while last < place:
            before, last = last, end_of_next_range(last)
        return PlaceInLine(queue, before + 1, last, start)

    @staticmethod
    def read(message: str) -> PlaceInLine | None:
        """From the message of the condition, or of a Job, which starts with it."""
        if (found := _TEXT.match(message)) is None:
            return None
        first, last, queue, time = found.groups()
        try:
            start = datetime.strptime(time, _TIME).replace(tzinfo=UTC).timestamp() if time else None
        except ValueError:
            return None
        return PlaceInLine(queue, int(first), int(last or first), start)

    @property
    def is_exact(self) -> bool:
        return self.first == self.last

    @property
    def position(self) -> str:
        """Such as `3rd in vision`, or `21st to 50th in vision`."""
        return f"{ordinal(self.first)}{'' if self.is_exact else f' to {ordinal(self.last)}'} in {self.queue}"

    def __str__(self) -> str:
        if self.start is None:
            return self.position
        return f"{self.position}, about {datetime.fromtimestamp(self.start, UTC).strftime(_TIME)}"


def end_of_next_range(last: int) -> int:
    """50, 100, 200, 500 and so on."""
    return last * 5 // 2 if str(last).startswith("2") else last * 2


def ordinal(number: int) -> str:
    ending = "th" if 10 <= number % 100 <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"
