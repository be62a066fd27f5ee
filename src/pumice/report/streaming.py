"""JSON in pieces, so that a large result is never held whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

FORMAT_VERSION = 1
"""Of saved results. It advances when a field is removed or changes its meaning, and not when one is added."""

_PIECE_BYTES = 2**16


def json_document(values: Mapping[str, Any], lists: Mapping[str, Iterable[Any]]) -> Iterator[bytes]:
    """One JSON object. Each item of `lists` has a line to itself, for the sake of grep and diff."""
    encode = msgspec.json.encode
    piece = bytearray(b"{" + b",\n".join(encode(name) + b":" + encode(value) for name, value in values.items()))
    for index, (name, items) in enumerate(lists.items()):
        piece += (b",\n" if values or index else b"") + encode(name) + b":["
        separator = b"\n"
        for item in items:
            piece += separator
            piece += encode(item)
            separator = b",\n"
            if len(piece) > _PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        piece += b"]"
    yield bytes(piece + b"}\n")
