"""From a path to text, for every reader: folders, standard input, and decoding."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext

from pumice.api.errors import InputError, Problem
from pumice.api.wire import printable

STANDARD_INPUT = "-"
LARGEST_FILE_MIB = 16 * 1024  # kubectl's dump of a million pods

_CHUNK_BYTES = 2**20
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_SUFFIXES = (".yaml", ".yml", ".json")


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
        raise file_error(path, "this folder has no .yaml, .yml or .json files")
    return found


def read_utf8(path: str, largest_mib: int = LARGEST_FILE_MIB) -> bytes:
    """The text of a file in UTF-8, with no byte order mark."""
    data = read_bytes(path, largest_mib)
    if data.startswith(_ARCHIVES):
        raise file_error(path, "is compressed: unpack it first, or pipe it in through zcat")
    # A dump may have gigabytes, so one that needs no decoding is not copied.
    return data if data.isascii() and b"\0" not in data[:4] else decode_text(data, path).encode()


def read_bytes(path: str, largest_mib: int, advice: str = "") -> bytes:
    """The size of a file is known before it is read, and that of a pipe only as it is."""
    if path == STANDARD_INPUT and sys.stdin is None:
        raise file_error(path, "cannot be read: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            if path == STANDARD_INPUT or not os.path.isfile(path):
                chunks: list[bytes] = []
                while len(chunks) <= largest_mib:
                    if not (chunk := file.read(_CHUNK_BYTES)):
                        return b"".join(chunks)
                    if not chunks and chunk.startswith(bytes(4)):  # /dev/zero would fill the memory first
                        raise file_error(path, "is not text: it has zero bytes")
                    chunks.append(chunk)
            elif os.path.getsize(path) <= largest_mib * _CHUNK_BYTES:
                return file.read()
    except OSError as error:
        raise _unreadable(path, error) from None
    raise file_error(path, f"is larger than the limit of {largest_mib:,} MiB for one file{advice}")


def decode_text(data: bytes, path: str) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it. Another code page is refused, since nothing in a file says which."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        cause = f"is not text in {error.encoding.upper()} (at the byte 0x{error.object[error.start]:02X})"
        raise file_error(path, f"{cause}: save it as UTF-8", line) from None
    if "\0" in text:
        raise file_error(path, "is not text: it has zero bytes")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")  # files joined with `cat` each bring their own mark


def file_error(path: str, message: str, line: int | None = None) -> InputError:
    return InputError([Problem(message, display_name(path), line)])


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
    return file_error(path, f"cannot be read: {(error.strerror or str(error)).lower()}")
