"""Kubernetes' quantity and semver libraries.

The evaluator has no room for new types, so both travel as bytes: a letter for the type, then a canonical spelling,
which makes `==` compare values.
"""

from __future__ import annotations

import re
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, millis

_NUMBER = r"0|[1-9][0-9]{0,18}"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"(({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19})(?:\.([0-9]{1,19})(.*))?)?")


def quantity(text: Quantity) -> bytes:
    try:
        return _of_millis(millis(text))
    except FieldError as error:
        raise ValueError(error.message) from None


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if (match := _SEMVER.fullmatch(text)) is None:
        raise ValueError(f"expected a version such as 1.2.3, got {text!r}")
    return b"v" + match[1].encode()


def is_quantity(text: str) -> bool:
    try:
        return bool(quantity(text))
    except ValueError:
        return False


def is_semver(text: str, normalize: bool = False) -> bool:
    try:
        return bool(semver(text, normalize))
    except ValueError:
        return False


def compare(first: bytes, second: bytes) -> int:
    rank: Any = _precedence if first.startswith(b"v") else _millis
    return int(rank(first) > rank(second)) - int(rank(first) < rank(second))


def sign(value: bytes) -> int:
    return compare(value, _of_millis(0))


def add(value: bytes, other: bytes | int) -> bytes:
    return _of_millis(_millis(value) + _operand(other))


def subtract(value: bytes, other: bytes | int) -> bytes:
    return _of_millis(_millis(value) - _operand(other))


def is_integer(value: bytes) -> bool:
    whole, rest = divmod(_millis(value), 1000)
    return not rest and -(2**63) <= whole < 2**63


def as_integer(value: bytes) -> int:
    if not is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _millis(value) // 1000


def as_float(value: bytes) -> float:
    return _millis(value) / 1000


def version_part(value: bytes, index: int) -> int:
    return _precedence(value)[0][index]


def _of_millis(amount: int) -> bytes:
    return b"q%d" % amount


def _millis(value: bytes) -> int:
    if not value.startswith(b"q"):
        raise ValueError("no such overload: expected a quantity")
    return int(value[1:])


def _operand(value: bytes | int) -> int:
    return value * 1000 if isinstance(value, int) else _millis(value)


def _precedence(value: bytes) -> tuple[tuple[int, ...], bool, list[tuple[bool, int | str]]]:
    match = _SEMVER.fullmatch(value[1:].decode()) if value.startswith(b"v") else None
    if match is None:
        raise ValueError("no such overload: expected a version")
    labels = match[5].split(".") if match[5] else []
    ranked = [(False, int(label)) if label.isdigit() else (True, label) for label in labels]
    return tuple(map(int, match.group(2, 3, 4))), not labels, list(ranked)
