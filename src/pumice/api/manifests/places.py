"""Where a field stands in its file. Nothing is worked out until a message needs a line."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial

import msgspec
from msgspec import Raw

_LONGEST_KEY = 400
_STEP_END = re.compile(r"[.\[]|$")


class Unreadable(Exception):
    """Text that is not well-formed YAML or JSON."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.message = message
        self.line = line


class Place:
    """The line of a value, and the places of its members: by key, or by index written as text."""

    def __init__(self, line: int, find_members: Callable[[], Mapping[str, Place]] = dict) -> None:
        self.line = line
        self._find_members = find_members

    @cached_property
    def members(self) -> Mapping[str, Place]:
        return self._find_members()

    def nearest(self, field: str) -> Place:
        """The place of a field such as `spec.containers[0].name`, or of as much of it as is written."""
        if field.startswith("["):
            key, _, rest = field[1:].partition("]")
            steps = [(key, rest)]
        else:  # a key may hold dots of its own
            ends = _STEP_END.finditer(field[:_LONGEST_KEY]) if field else ()
            steps = [(field[: end.start()], field[end.start() :]) for end in ends]
        for key, rest in reversed(steps):
            if key in self.members:
                return self.members[key].nearest(rest.removeprefix("."))
        return self


def json_place(value: bytes | Raw, line: int) -> Place:
    return Place(line, partial(_json_members, value, line))


def _json_members(value: bytes | Raw, line: int) -> dict[str, Place]:
    text = bytes(value)
    members: list[tuple[str, bytes, Raw]] = []
    if text.startswith(b"{"):
        members = [(k, msgspec.json.encode(k), v) for k, v in msgspec.json.decode(text, type=dict[str, Raw]).items()]
    elif text.startswith(b"["):
        members = [(str(i), b"", item) for i, item in enumerate(msgspec.json.decode(text, type=list[Raw]))]
    places = {}
    counted = position = 1
    for key, spelling, member in members:
        # Only punctuation lies between one member and the next, so the first match is the right one.
        start = text.find(member, max(text.find(spelling, position), position) + len(spelling))
        if start < 0:  # a repeated key has upset the order
            break
        line += text.count(b"\n", counted, start)
        places[key] = json_place(member, line)
        counted, position = start, start + len(member)
    return places
