"""From a job log's path to its text. The file may be packed by gzip."""

from __future__ import annotations

import gzip
import io
import zlib

from pumice.api.manifests.files import decode_text, file_error, read_bytes

_LARGEST_MIB = 512  # unpacked
_ADVICE = ": import a shorter period"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: str) -> str:
    data = read_bytes(path, _LARGEST_MIB, _ADVICE)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_LARGEST_MIB * 2**20 + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise file_error(path, f"cannot be unpacked: {str(error).lower()}") from None
        if len(data) > _LARGEST_MIB * 2**20:
            raise file_error(path, f"is larger than {_LARGEST_MIB} MiB when unpacked{_ADVICE}")
    if data.startswith(_WORKBOOKS):
        raise file_error(path, "is a workbook or a zip file: save the sheet as CSV")
    return decode_text(data, path).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
