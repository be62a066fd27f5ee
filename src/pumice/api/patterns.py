"""Regular expressions that were written for Go."""

from __future__ import annotations

import re

_NAMED_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Z_a-z",
    "xdigit": "0-9A-Fa-f",
}
_PART = re.compile(r"\\Q(?P<quoted>.*?)(?:\\E|\Z)|\\.|(?P<set>\[\^?\]?)(?P<members>(?:\[:\^?\w+:\]|\\.|[^]])*+)", re.S)
_MEMBER = re.compile(r"\[:(?P<name>\^?\w+):\]|\\.|[\[&|~]", re.S)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Respells what Python would misread or refuse. Raises `re.error` for what it cannot read."""
    try:
        return re.compile(_PART.sub(_respell, pattern))
    except (OverflowError, RecursionError) as error:
        raise re.error(str(error)) from error


def _respell(part: re.Match[str]) -> str:
    if part["quoted"] is not None:
        return re.escape(part["quoted"])
    if part["set"]:
        return part["set"] + _MEMBER.sub(_respell_member, part["members"])
    return r"\Z" if part[0] == r"\z" else part[0]


def _respell_member(member: re.Match[str]) -> str:
    if member["name"] is None:
        return member[0] if member[0].startswith("\\") else re.escape(member[0])
    if member["name"] not in _NAMED_CLASSES:
        raise re.error(f"the class {member[0]} is not supported")
    return _NAMED_CLASSES[member["name"]]
