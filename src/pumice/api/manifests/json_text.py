"""Splitting JSON text into its documents, without decoding them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Raw

from pumice.api.manifests.places import Place, Unreadable, json_place
from pumice.api.nesting import TOO_DEEP, nests_deeply

_CONTENT = re.compile(rb"\S")
_FAULT = re.compile(r"(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\))?", re.DOTALL)


def looks_like_json(data: bytes) -> bool:
    first = _CONTENT.search(data)
    return first is not None and first[0] in b"{["


def split_json(data: bytes) -> Iterator[tuple[bytes, Place]]:
    """Each of the values that stand one after another in `data`."""
    if (compact := _without_indentation(data)) is not None:
        if nests_deeply(compact):
            raise Unreadable(TOO_DEEP, 1)
        yield compact, json_place(data, 1)
        return
    line, counted, end = 1, 0, 0
    while content := _CONTENT.search(data, end):
        start = content.start()
        line += data.count(b"\n", counted, start)
        counted, end = start, start + _value_length(memoryview(data)[start:], line)
        value = data[start:end]
        if nests_deeply(value):
            raise Unreadable(TOO_DEEP, line)
        yield value, json_place(value, line)


def _without_indentation(data: bytes) -> bytes | None:
    """Most of what kubectl writes is spaces, which each later pass would go over. None unless it is one value."""
    if data.startswith((b"{\n", b"{\r\n")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.format(data, indent=-1)
    return None


def _value_length(rest: memoryview, line: int) -> int:
    try:
        msgspec.json.decode(rest, type=Raw)
    except RecursionError:
        raise Unreadable(TOO_DEEP, line) from None
    except msgspec.DecodeError as error:
        match = _FAULT.fullmatch(str(error))
        assert match
        if match[1] == "trailing characters":  # the offset is just past the first byte of the next value
            return int(match[2]) - 1
        before = bytes(rest[: int(match[2])]) if match[2] else bytes(rest).rstrip()
        raise Unreadable(f"is not valid JSON: {match[1].lower()}", line + before.count(b"\n")) from None
    return len(rest)
