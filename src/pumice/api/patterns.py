"""Regular expressions that users write. RE2 reads Go's syntax and, unlike `re`, takes time linear in the text."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from pumice.api.memos import memoized

_LONGEST_PATTERN = 100_000  # characters: a list of a few thousand names


@dataclass(frozen=True)
class Pattern:
    """A compiled regular expression, which compares by its text."""

    text: str
    _search: Callable[[bytes], object] = field(compare=False, repr=False)

    def search(self, text: str) -> bool:
        return self._search(text.encode(errors="replace")) is not None


@memoized(64)
def compile_pattern(text: str) -> Pattern:
    """Raises `re.error` for one that is malformed, or too large."""
    import re2

    if len(text) > _LONGEST_PATTERN:
        raise re.error(f"it has over {_LONGEST_PATTERN:,} characters")
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return Pattern(text, re2.compile(text.encode(errors="replace"), options).search)
    except re2.error as error:
        raise re.error(error.args[0].decode(errors="replace").partition(": ")[0]) from None
