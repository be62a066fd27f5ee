"""Cron schedules, in the dialect of Kubernetes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.times import parse_duration
from pumice.api.wire import show

_DESCRIPTORS = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
# croniter also takes seconds, years, L, W, # and H, which a cluster would refuse.
_VALUE = "(?:[0-9]{1,2}|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat)"
_RANGE = rf"(?:[*?]|{_VALUE}(?:-{_VALUE})?)(?:/[0-9]{{1,4}})?"
_FIELD = re.compile(rf"{_RANGE}(?:,{_RANGE})*")


@dataclass(frozen=True, slots=True)
class Interval:
    """`@every`, which counts from the last run."""

    seconds: int

    def latest(self, since: float, now: float) -> float | None:
        runs = (now - since // 1) // self.seconds
        return since // 1 + runs * self.seconds if runs > 0 else None

    def following(self, since: float, now: float) -> float | None:
        return (self.latest(since, now) or since // 1) + self.seconds


@dataclass(frozen=True, slots=True)
class Calendar:
    """A cron expression in a time zone."""

    expression: str
    zone: tzinfo

    def latest(self, since: float, now: float) -> float | None:
        """The last time that is after `since` and not after `now`."""
        first = self._step(since, forward=True)
        if first is None or first > now:
            return None
        last = self._step(now // 1 + 1, forward=False)
        return last if last is not None and first <= last <= now else first

    def following(self, since: float, now: float) -> float | None:
        """The first time after both. None for a date that never comes."""
        return self._step(max(since, now), forward=True)

    def _step(self, start: float, *, forward: bool) -> float | None:
        from croniter import croniter

        try:
            times = croniter(self.expression, datetime.fromtimestamp(start // 1, self.zone))
            found: float = times.get_next(float) if forward else times.get_prev(float)
        except (ValueError, OverflowError):
            return None
        return found


@memoized(1024)
def read_schedule(text: str, zone: str | None) -> Interval | Calendar:
    """Raises `FieldError` for `schedule` or `timeZone`. With no zone, times are in UTC."""
    from croniter import croniter

    place = _read_zone(zone)
    if "TZ" in text:
        raise FieldError("schedule", "cannot use TZ or CRON_TZ in schedule: use timeZone")
    if text.startswith("@every "):
        return Interval(max(int(parse_duration(text.removeprefix("@every "), "schedule")), 1))
    parts = text.lower().split()
    plain = len(parts) == 5 and all(map(_FIELD.fullmatch, parts))
    expression = " ".join(parts).replace("?", "*")
    if text not in _DESCRIPTORS and not (plain and croniter.is_valid(expression)):
        raise FieldError("schedule", f"expected a schedule such as '0 2 * * *', @daily or @every 1h, got {show(text)}")
    return Calendar(expression, place)


def _read_zone(name: str | None) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        if name not in ("Local", "localtime"):
            return UTC if name is None else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise FieldError("timeZone", f"expected a time zone such as Europe/Paris or UTC, got {show(name)}")
