"""Numbers, sizes, durations and dates as people write them. What could mean two things is an error, not a guess."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pumice.api.errors import FieldError
from pumice.api.wire import show
from pumice.traces.columns import BYTES_IN, PARTS_IN, SECONDS_IN

LONGEST_VALUE = 1000  # characters
LONGEST_SECONDS = 100 * 365 * 86400
EPOCH_FROM = 10**8  # a smaller number of seconds counts from the start of the log

_NOTHING = {"", "-", "--", "n/a", "na", "#n/a", "nan", "nat", "nil", "null", "none", "unknown", "\\n"}
_GAPS = "'’ \u00a0\u202f"  # between thousands
_NUMBER = rf"[0-9][0-9.,{_GAPS}]*+(?:e[+-]?[0-9]{{1,2}})?+|[.,][0-9]++"
_MEASURE = re.compile(rf"\+?({_NUMBER}) ?([a-z]*+)[ ,]*+")
_MEASURES = re.compile(rf"(?:{_MEASURE.pattern})++")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = {
    point: re.compile(rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+)(?:[{point}][0-9]*)?(?:e.*)?")
    for point, other in (".,", ",.")
}
_CLOCK = re.compile(r"(?:([0-9]{1,5})(?:-|\.| days?,? |d ?))?([0-9]{1,7}):([0-5]?[0-9]):([0-5]?[0-9](?:[.,][0-9]+)?)")
_SHORT_CLOCK = re.compile(r"([0-9]{1,7}):([0-5][0-9](?:\.[0-9]+)?)")
_TIME_OF_DAY = re.compile(
    r"(?:^|[ T,_-]+)(?:at )?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(Z|UTC|GMT)? ?(?:([+-][0-9]{2}):?([0-9]{2})?)?(?= |$)",
    re.IGNORECASE,
)
_DAY_OR_MONTH_FIRST = re.compile(r"([0-9]{1,2})([/.-])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_SPREADSHEET_DAYS = (36526, 55000)  # 2000 to 2050
_A_DATE = "a time such as 2026-01-31 14:30:00"


def is_nothing(text: str) -> bool:
    return text.lower() in _NOTHING


def _decimal_mark(texts: Iterable[str]) -> str:
    """`.` or `,` if the numbers show which it is; otherwise empty."""
    shown: set[str] = set()
    for text in texts:
        if ("," in text or "." in text) and (match := _MEASURE.fullmatch(text[:LONGEST_VALUE].lower())):
            fitting = [point for point, pattern in _GROUPED.items() if pattern.fullmatch(match[1].strip())]
            shown.update(fitting if len(fitting) == 1 else ())
    return shown.pop() if len(shown) == 1 else ""


def date_order(texts: Iterable[str]) -> str:
    """`dmy` or `mdy` if the dates show which it is; otherwise empty. Nobody writes the month first with dots."""
    shown = set()
    for match in filter(None, map(_DAY_OR_MONTH_FIRST.match, texts)):
        if int(match[3]) > 12:
            shown.add("mdy")
        elif int(match[1]) > 12 or match[2] == ".":
            shown.add("dmy")
    return shown.pop() if len(shown) == 1 else ""


@dataclass(frozen=True, slots=True)
class ValueFormat:
    """How one file writes its values. Each method raises `FieldError`."""

    decimal: str
    date_order: str
    is_slurm: bool

    @classmethod
    def of(
        cls,
        numbers: Sequence[str],
        times: Sequence[str],
        decimal: str,
        order: str,
        *,
        has_decimal_points: bool,
        is_slurm: bool = False,
    ) -> ValueFormat:
        """As a file's values show it, unless `decimal` and `order` are given."""
        shown = _decimal_mark([*numbers, *times])
        if not shown and has_decimal_points and not any("," in each for each in numbers):
            shown = "."
        return cls(decimal or shown, order or date_order(times), is_slurm)

    def number(self, text: str) -> float:
        if self.is_slurm and re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?K", text):  # as sacct shortens 1,024 or more
            return round(1024 * float(text[:-1]))
        if not (match := _MEASURE.fullmatch(text.lower())) or match[2]:
            raise _expected("a number, 0 or more", text)
        return self._number(match[1], text)

    def count(self, text: str) -> int:
        if (number := self.number(text)) % 1:
            raise _expected("a whole number", text)
        return int(number)

    def amount(self, text: str, unit: str) -> float:
        """Of CPUs or GPUs."""
        if match := re.fullmatch(r"(.*[0-9]) ?(m|%)", text):
            text, unit = match[1], "m" if match[2] == "m" else "percent"
        return self.number(text) / PARTS_IN.get(unit, 1)

    def size(self, text: str, unit: str) -> float:
        """In bytes."""
        match = _MEASURE.fullmatch(text.lower())
        if not match or (match[2] and match[2] not in BYTES_IN):
            raise _expected("a size such as 16G", text)
        number = self._number(match[1], text)
        if number and not (match[2] or unit):
            raise FieldError("", f"{show(text)} has no unit: write 16G, or put one in the column's title: mem_gb")
        return number * BYTES_IN[match[2] or unit or "b"]

    def duration(self, text: str, unit: str) -> float:
        """In seconds. With no `unit`, a bare number is an error."""
        lowered = text.lower()
        if clock := _CLOCK.fullmatch(lowered):
            days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
            return 86400 * days + 3600 * hours + 60 * minutes + seconds
        if clock := _SHORT_CLOCK.fullmatch(lowered):
            if not self.is_slurm:
                raise FieldError("", f"{show(text)} could be hours or minutes: write it as H:MM:SS")
            return 60 * float(clock[1]) + float(clock[2])
        if re.fullmatch(r"p([0-9.]+d)?(t.+)?", lowered):  # ISO 8601, less years and months
            lowered = lowered[1:].replace("t", "")
        parts = _MEASURE.findall(lowered) if _MEASURES.fullmatch(lowered) else []
        if len(parts) == 1 and not parts[0][1]:
            if not unit:
                raise FieldError(
                    "", f"{show(text)} has no unit: write 90m, or put one in the column's title: limit_min"
                )
            parts = [(parts[0][0], unit)]
        if not parts or any(name not in SECONDS_IN for _, name in parts):
            raise _expected("a duration such as 90, 1h30m or 1-12:00:00", text)
        return sum(self._number(number, text) * SECONDS_IN[name] for number, name in parts)

    def time(self, text: str, unit: str, first_clock: str) -> tuple[str, float]:
        """In which form it is, and its seconds. All of a file's times must be in the form of the first."""
        if moment := self.moment(text):
            clock, seconds = f"a date with {'a' if moment.tzinfo else 'no'} time zone", epoch_seconds(moment)
        else:
            clock, seconds = "a number", self.duration(text, unit or "s")
            while not unit and seconds >= 10**11:  # since 1970, in milliseconds or finer
                seconds /= 1000
        if first_clock not in ("", clock):
            raise _expected(f"{first_clock}, as in the first row", text)
        return clock, seconds

    def moment(self, text: str) -> datetime | None:
        """None if it is no date, but may be a number or a duration."""
        if len(text) == 14 and text.isdigit() and text.startswith("20"):  # too many digits for milliseconds
            text = f"{text[:8]}T{text[8:]}"
        if _MEASURES.fullmatch(lowered := text.lower()) and not _looks_like_a_date(lowered):
            return None
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
        if _CLOCK.fullmatch(lowered):
            return None
        clock = _TIME_OF_DAY.search(text)
        try:
            day = self._day(f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text, text)
            return datetime.fromisoformat(f"{day}T{_time_of_day(clock)}" if clock else day)
        except (ValueError, KeyError):
            raise _expected(_A_DATE, text) from None

    def _day(self, text: str, whole: str) -> str:
        parts = re.findall(r"[a-z]+|[0-9]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)", "", _WEEKDAY.sub("", text.lower())))
        first, second, year = parts
        if len(first) == 4 and first.isdigit():
            year, month, day = parts
        elif first.isalpha() or second.isalpha():
            month, day = (first, second) if first.isalpha() else (second, first)
        elif self.date_order or int(first) == int(second):
            month, day = (first, second) if self.date_order == "mdy" else (second, first)
        else:
            advice = "give --date-order dmy or --date-order mdy"
            raise FieldError("", f"{show(whole)} could have the day or the month first: {advice}")
        number = _MONTH_NUMBERS[month] if month.isalpha() else int(month)
        return f"{'20' + year if len(year) == 2 else year}-{number:02}-{int(day):02}"

    def _number(self, digits: str, whole: str) -> float:
        digits = digits.strip()
        if not digits.isdigit():
            if not self.decimal and _AMBIGUOUS.fullmatch(digits):
                advice = "give --decimal point or --decimal comma"
                raise FieldError("", f"{show(whole)} could be a fraction or thousands: {advice}")
            marks = [mark for mark in self.decimal or ".," if _GROUPED[mark].fullmatch(digits)]
            if not marks:
                raise _expected(f"a number such as 1234{self.decimal or '.'}5", whole)
            digits = re.sub(rf"[^0-9e+{marks[0]}-]", "", digits).replace(",", ".")
        if (number := float(digits)) >= 1e19:
            raise _expected("a smaller number", whole)
        return number


def doubt_about_days(clock: str, unit: str, title: str, first: float, last: float) -> str:
    """An error's message, if a column's times may all be a spreadsheet's count of days."""
    if clock != "a number" or unit or not _SPREADSHEET_DAYS[0] <= first <= last <= _SPREADSHEET_DAYS[1]:
        return ""
    advice = f"name the column {show(title + ' (days)')} or {show(title + ' (s)')}"
    return f"{first:g} could be seconds, or a spreadsheet's date: {advice}"


def epoch_seconds(moment: datetime) -> float:
    """A time with no zone is taken as it reads."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _looks_like_a_date(lowered: str) -> bool:
    return bool(re.match(r"[0-9]+\.[0-9]{1,2}\.|[0-9]{8}t|20[0-9]{2}[01][0-9][0-3][0-9]$", lowered)) or any(
        word in _MONTH_NUMBERS for word in re.findall(r"[a-z]{3,}", lowered)
    )


def _time_of_day(clock: re.Match[str]) -> str:
    hour, minute, second, half, utc, zone_hours, zone_minutes = clock.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    zone = f"{zone_hours}:{zone_minutes or '00'}" if zone_hours else "Z" if utc else ""
    return f"{hours:02}:{minute}:{second or '00'}{zone}"


def _expected(what: str, text: str) -> FieldError:
    return FieldError("", f"expected {what}, got {show(text)}")
