"""From a path to text: folders, standard input and encodings."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pumice.api.errors import InputError, Problem
from pumice.api.wire import printable

STANDARD_INPUT = "-"

_SUFFIXES = (".yaml", ".yml", ".json")
_MARKED_ENCODINGS = (  # UTF-32 comes first, since its little-endian mark begins with that of UTF-16
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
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


def read_utf8(path: str) -> bytes:
    if path == STANDARD_INPUT and sys.stdin is None:
        raise InputError([Problem("cannot be read: it is closed", display_name(path))])
    try:
        data = sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from None
    if data.isascii():
        return data
    if data.startswith(b"\x1f\x8b"):
        raise InputError([Problem("is compressed: unpack it first, or pipe it in through zcat", display_name(path))])
    encoding = next((name for mark, name in _MARKED_ENCODINGS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        message = "is not text: expected UTF-8, or UTF-16 with a byte order mark"
        raise InputError([Problem(message, display_name(path), data.count(b"\n", 0, error.start) + 1)]) from None
    return data if encoding == "utf-8" else text.encode()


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
