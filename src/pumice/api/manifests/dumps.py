"""A short cut for a large dump by kubectl. Most of it is spaces, so it is compacted straight from the disk's cache."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress

from pumice.api.manifests.documents import Document
from pumice.api.manifests.files import LARGEST_FILE_MIB, STANDARD_INPUT, display_name, read_utf8
from pumice.api.manifests.json_text import without_indentation
from pumice.api.manifests.places import Place, json_place
from pumice.api.nesting import nests_deeply

SMALLEST_BYTES = 2**23


def read_dump(path: str) -> Document | None:
    """None for any other file, and for one with a fault: the usual way of reading says what that is."""
    with suppress(OSError, ValueError):
        if path == STANDARD_INPUT or not SMALLEST_BYTES <= os.path.getsize(path) <= LARGEST_FILE_MIB * 2**20:
            return None
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            compact = without_indentation(text)
        if compact and (compact.isascii() or compact.decode()) and not nests_deeply(compact):
            # Lines matter only to a message, and the file is read again for one.
            return Document(display_name(path), compact, Place(1, lambda: json_place(read_utf8(path), 1).members))
    return None
