"""From a path to text, however the file was packed or encoded."""

from __future__ import annotations

import codecs
import gzip
import io
import sys
import zlib

from pumice.api.errors import InputError, Problem
from pumice.api.manifests.files import STANDARD_INPUT, display_name

LARGEST_LOG = 2**29  # bytes, unpacked

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: str) -> str:
    def refusal(message: str) -> InputError:
        return InputError([Problem(message, display_name(path))])

    try:
        with sys.stdin.buffer if path == STANDARD_INPUT else open(path, "rb") as file:
            data = file.read(LARGEST_LOG + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_LOG + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise refusal(f"cannot be read: {(getattr(error, 'strerror', None) or str(error)).lower()}") from None
    if len(data) > LARGEST_LOG:
        raise refusal(f"is larger than {LARGEST_LOG // 2**20} MiB: import a shorter period")
    if data.startswith(_WORKBOOKS):
        raise refusal("is a workbook or a zip file: save the sheet as CSV")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # What Excel on Windows calls CSV. Only names can come out wrong, and they are reduced to ASCII anyway.
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    if "\0" in text:
        raise refusal("is not text: expected a CSV file or the output of sacct, which may be packed by gzip")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-16-le" if data[1:4:2] == b"\0\0" else "utf-16-be" if data[0:4:2] == b"\0\0" else "utf-8"
