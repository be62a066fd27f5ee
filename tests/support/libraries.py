"""Two libraries are not built for the newest Python. There alone, the tests that need them are skipped."""

import sys

import pytest

from pumice.api.cel.selector import Selector

HAS_EVERY_LIBRARY = sys.version_info < (3, 15)  # as in pyproject.toml
_NO_CEL = "the CEL library is not built for this Python"

needs_cel = pytest.mark.skipif(not HAS_EVERY_LIBRARY, reason=_NO_CEL)
"""For a test whose selectors are compiled in another process."""


@pytest.fixture(autouse=not HAS_EVERY_LIBRARY)
def skip_on_meeting_a_selector(monkeypatch):
    monkeypatch.setattr(Selector, "__init__", lambda *_: pytest.skip(_NO_CEL))
