"""Kubernetes quantities (`500m`, `1.5Gi`, `1e3`), read exactly."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.wire import show

Quantity = str | int | float
"""A quantity as a manifest spells it."""

Amounts = tuple[tuple[str, int], ...]
"""Resource names, sorted, with their amounts: thousandths for `cpu`, whole units for the rest."""

_SPELLING = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]{1,3})|([numkMGTPE]|[KMGTPE]i)?)")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_LARGEST_MILLIS = (2**63 - 1) * 1000
_LONGEST_SPELLING = 100


@memoized(8192, typed=True)
def millis(quantity: Quantity) -> int:
    """The quantity in thousandths, rounded up as the API server rounds it."""
    text = str(quantity).strip()
    match = _SPELLING.fullmatch(text) if len(text) <= _LONGEST_SPELLING else None
    if match is None:
        raise FieldError("", f"expected a quantity such as 2, 500m or 4Gi, got {show(quantity)}")
    number, exponent, suffix = match.groups("")
    bits, power = (_BINARY[suffix], 3) if suffix in _BINARY else (0, 3 + int(exponent or _DECIMAL[suffix]))
    if number.isdigit() and power >= 0:  # as nearly all are, and fractions are slow
        return min(int(number + "0" * power) << bits, _LARGEST_MILLIS)
    exact = Fraction(number) * 2**bits * Fraction(10) ** power
    size = min(math.ceil(abs(exact)), _LARGEST_MILLIS)
    return size if exact >= 0 else -size


def read_millis(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """A resource list in thousandths. Sums are taken at this precision, and rounded only then."""
    read = {}
    for name, quantity in quantities.items():
        try:
            read[name] = millis(quantity)
        except FieldError as error:
            raise error.under(f"{field}[{name}]") from None
        if read[name] < 0:
            raise FieldError(f"{field}[{name}]", f"expected a quantity of 0 or more, got {show(quantity)}")
    return read


def to_amounts(thousandths: Mapping[str, int]) -> Amounts:
    return tuple(sorted([(name, size if name == "cpu" else -(-size // 1000)) for name, size in thousandths.items()]))


def read_amounts(quantities: Mapping[str, Quantity], field: str) -> Amounts:
    return to_amounts(read_millis(quantities, field))


def spell(resource: str, amount: int) -> str:
    """An amount as the shortest quantity that says it exactly."""
    if (resource := resource.partition(" ")[0]) == "cpu":  # a flavor may follow the name
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and ("memory" in resource or "storage" in resource or "hugepages-" in resource):
        for suffix, bits in reversed(_BINARY.items()):
            if amount % 2**bits == 0:
                return f"{amount >> bits}{suffix}"
    return f"{amount:.3f}".rstrip("0").rstrip(".") if isinstance(amount, float) else str(amount)  # KAI's fractions
