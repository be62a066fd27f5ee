"""Numbers, durations and names, as people read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pumice.api.manifests.skipped import Skipped

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_BYTE_UNITS = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def escaped(text: str) -> str:
    """The text with whatever a terminal would act on spelt out, such as an escape or a change of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def skipped_kinds(counts: Mapping[str, int]) -> str:
    kinds = [f"{count:,} {kind}" for kind, count in sorted(counts.items())]
    return f"Skipped, as pumice does not read these kinds: {some_of(kinds, 6)}."


def incomplete(skipped: Skipped) -> str:
    kinds = [f"{count:,} {kind}" for kind, count in sorted(skipped.with_pods.items())]
    return f"Incomplete: the pods of {some_of(kinds, 6)} are left out."


def duration(seconds: float) -> str:
    """To its two largest units, such as `1h30m`."""
    if seconds < 59.5:
        return f"{round(seconds, 3):.3g}s"
    left = round(seconds)
    first = next(index for index, (_, size) in enumerate(_TIME_UNITS) if left >= size)
    parts = []
    for unit, size in _TIME_UNITS[first : first + 2]:
        count, left = divmod(left, size)
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts)


def amount(resource: str, size: int) -> str:
    """A quantity, rounded down so that what is free never looks like enough when it is not."""
    suffix, unit = "", 1000 if resource == "cpu" else 1
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        suffix, unit = next(((name, unit) for name, unit in _BYTE_UNITS if size >= unit), ("", 1))
    elif resource == "cpu" and 0 < size < 1000:
        suffix, unit = "m", 1
    whole, tenths = divmod(size * 10 // unit, 10)
    return f"{whole:,}.{tenths}".removesuffix(".0") + suffix
