"""A short cut for a large dump by kubectl.

Most of one is spaces. It is compacted a piece at a time, straight from the disk's cache, and by a second process if
there is a core for one. Indentation only suggests where to cut: the whole is sound if the frame and every piece parse.

Without it, `benchmarks.explain` takes about half as long again, and 2.5 times the memory.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from pumice.api.admission.preparing import stored_pod
from pumice.api.forks import can_fork, made_aside
from pumice.api.manifests.documents import Document
from pumice.api.manifests.files import LARGEST_FILE_MIB, STANDARD_INPUT, display_name, read_utf8
from pumice.api.manifests.places import Place, json_place
from pumice.api.nesting import nests_deeply
from pumice.api.pod import Pod

SMALLEST_BYTES = 2**23
PIECE_BYTES = 2**18  # small enough to stay in the processor's cache through all the passes over it

_FRAME_BYTES = 1000
_OPENING, _SEAM, _CLOSING = b'\n    "items": [\n', b"\n        },\n", b"\n    ]"


class Dump(NamedTuple):
    """A large `List`, split into its items."""

    frame: Document  # the List without its items
    items: list[Pod | bytes]  # pods that need no further look are decoded already


class _List(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """A list of objects, as `kubectl get` prints it."""

    items: list[Raw]
    kind: str = ""
    api_version: str = ""
    metadata: dict[str, str] = {}


_decode_list = msgspec.json.Decoder(_List).decode
_decode_piece = msgspec.json.Decoder(tuple[list[Raw]]).decode


def read_dump(path: str) -> Dump | None:
    """None for any other file, and for one with a fault: the usual way of reading says what that is."""
    with suppress(OSError, ValueError, RecursionError):
        if path == STANDARD_INPUT or not SMALLEST_BYTES <= os.path.getsize(path) <= LARGEST_FILE_MIB * 2**20:
            return None
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            start = text.find(_OPENING, 0, _FRAME_BYTES) + len(_OPENING)
            end = text.rfind(_CLOSING, max(len(text) - _FRAME_BYTES, start))
            if start < len(_OPENING) or end < 0:
                return None
            frame = text[:start] + text[end:]
            if _decode_list(frame).kind != "List" or frame.count(b'"items"') > 1 or b"\\" in frame:
                return None
            pieces = _compacted(text, start, end)
            with closing(made_aside(pieces) if can_fork() and (os.cpu_count() or 1) > 1 else pieces) as compact:
                items = list(_items(compact))
        # Lines matter only to a message, and the file is read again for one.
        place = Place(1, lambda: json_place(read_utf8(path), 1).members)
        return Dump(Document(display_name(path), frame, place), items)
    return None


def _compacted(text: mmap.mmap, start: int, end: int) -> Generator[bytes, None, None]:
    """Each piece is put in two arrays, so that it lies as deep as it did. Raises `ValueError` for any fault."""
    while start < end:
        seam = text.find(_SEAM, start + PIECE_BYTES, end)
        stop = end if seam < 0 else seam + len(_SEAM) - len(b",\n")
        piece = msgspec.json.format(b"[[%b]]" % text[start:stop], indent=-1)
        if not (piece.isascii() or piece.decode()) or nests_deeply(piece) or not piece.startswith(b"[[{"):
            raise ValueError("the usual way will tell")
        yield piece
        start = stop + 1


def _items(pieces: Iterator[bytes]) -> Iterator[Pod | bytes]:
    for piece in pieces:
        for raw in map(bytes, _decode_piece(piece)[0]):
            yield stored_pod(raw) or raw
