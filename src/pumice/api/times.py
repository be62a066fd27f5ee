"""Timestamps and durations. Inside pumice a time is seconds since the Unix epoch."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from fractions import Fraction

from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.wire import show

_UNIT_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_UNIT_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|μs|ms|s|m|h)")
_WHOLE_SECONDS = re.compile(r"[0-9]{1,9}s")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)")


@memoized(4096)
def parse_time(text: str, field: str = "") -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise FieldError(field, f"expected a time such as 2026-01-02T15:04:05Z, got {show(text)}")
    return moment.timestamp()


@memoized(4096)
def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds // 1, UTC).isoformat().replace("+00:00", "Z")


@memoized(4096)
def parse_duration(text: str, field: str = "") -> float:
    """Seconds, from a duration as Go writes it."""
    if _WHOLE_SECONDS.fullmatch(text):  # as in a trace, where few are alike
        return float(text[:-1])
    if not _DURATION.fullmatch(text):
        advice = ": write days as hours, such as 48h" if re.match(r"[0-9.]+ ?[dw]", text) else ""
        raise FieldError(field, f"expected a duration such as 90s or 1h30m, got {show(text)}{advice}")
    nanoseconds = sum(
        (int(number) if number.isdigit() else Fraction(number)) * _UNIT_NANOSECONDS[unit]
        for number, unit in _PART.findall(text)
    )
    if nanoseconds >= 2**63:
        raise FieldError(field, f"expected a duration of under 292 years, got {show(text)}")
    return float((-nanoseconds if text.startswith("-") else nanoseconds) / 10**9)


def micro_time(seconds: float) -> str:
    """The server takes exactly six decimals."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
