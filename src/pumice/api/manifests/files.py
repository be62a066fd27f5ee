"""From a path to text: folders, standard input and encodings."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import BinaryIO

from pumice.api.errors import InputError, Problem
from pumice.api.wire import printable

STANDARD_INPUT = "-"
LARGEST_FILE_MIB = 16 * 1024  # kubectl's dump of a million pods

_CHUNK_BYTES = 2**20
_NOT_TEXT = "is not text: expected UTF-8 or UTF-16"
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_SUFFIXES = (".yaml", ".yml", ".json")
_MARKED_ENCODINGS = (  # UTF-32 comes first, since its little-endian mark begins with that of UTF-16
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_INPUT else printable(path)


def list_files(path: str) -> list[str]:
    """The path itself or, for a folder, the manifests under it in name order."""
    if path == STANDARD_INPUT or not os.path.isdir(path):
        return [path]
    try:
        found = list(_walk(path, set()))
    except OSError as error:
        raise _unreadable(error.filename or path, error) from None
    if not found:
        raise InputError([Problem("this folder has no .yaml, .yml or .json files", display_name(path))])
    return found


def read_utf8(path: str, largest_mib: int = LARGEST_FILE_MIB) -> bytes:
    """The text of a file, however it was encoded, with no byte order mark."""
    name = display_name(path)
    if path == STANDARD_INPUT and sys.stdin is None:
        raise InputError([Problem("cannot be read: it is closed", name)])
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            head = file.read(_CHUNK_BYTES)
            encoding = _encoding(head, name)
            data = _whole(file, head, path, largest_mib)
    except OSError as error:
        raise _unreadable(path, error) from None
    if encoding == "utf-8" and data.isascii():
        return data
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError([Problem(_NOT_TEXT, name, data.count(b"\n", 0, error.start) + 1)]) from None
    # Files that were joined with `cat` each bring their own mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").encode() if "\ufeff" in text or encoding != "utf-8" else data


def _encoding(head: bytes, name: str) -> str:
    if head.startswith(_ARCHIVES):
        raise InputError([Problem("is compressed: unpack it first, or pipe it in through zcat", name)])
    if marked := next((encoding for mark, encoding in _MARKED_ENCODINGS if head.startswith(mark)), None):
        return marked
    # With no mark, the zeros beside the first characters tell, as YAML has it.
    zeros = [byte == 0 for byte in head[:4]]
    if zeros in ([False, True] * 2, [True, False] * 2):
        return "utf-16-be" if zeros[0] else "utf-16-le"
    if any(zeros):
        raise InputError([Problem(_NOT_TEXT, name)])
    return "utf-8"


def _whole(file: BinaryIO, head: bytes, path: str, largest_mib: int) -> bytes:
    """The size of a file is known before it is read, and that of a pipe only as it is."""
    if len(head) < _CHUNK_BYTES:
        return head
    if path != STANDARD_INPUT and os.path.isfile(path):
        if os.path.getsize(path) <= largest_mib * _CHUNK_BYTES:
            file.seek(0)
            return file.read()
    else:
        chunks = [head]
        while len(chunks) <= largest_mib:
            if not (chunk := file.read(_CHUNK_BYTES)):
                return b"".join(chunks)
            chunks.append(chunk)
    raise InputError([Problem(f"is larger than the limit of {largest_mib:,} MiB for one file", display_name(path))])


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in visited:  # a link back up the tree
        return
    visited.add(real)
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith("."):  # .git, editors' lock files, and the second copy in a mounted ConfigMap
            continue
        if os.path.isdir(path):
            yield from _walk(path, visited)
        elif name.lower().endswith(_SUFFIXES):
            yield path


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError([Problem(f"cannot be read: {(error.strerror or str(error)).lower()}", display_name(path))])
