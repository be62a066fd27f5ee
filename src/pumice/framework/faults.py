"""Saying which objects a step was working on when it raised, so that a live driver can go on without them.

A step calls `blame` in an `except` clause and raises again, which costs nothing while all is well.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pumice.api.objects import Object
from pumice.cluster.gangs import Gang


def blame(error: Exception, *objects: Object | Gang | None) -> None:
    """A gang stands for its group, and then its waiting pods."""
    for each in objects:
        suspects(error).extend(filter(None, (each.group, *each.waiting.values()) if isinstance(each, Gang) else [each]))


@contextmanager
def blaming(*objects: Object | Gang | None) -> Iterator[None]:
    """The same, for a step that is too rare for the cost of a block to matter."""
    try:
        yield
    except Exception as error:
        blame(error, *objects)
        raise


def suspects(error: Exception) -> list[Object]:
    """All that was blamed, by the innermost step first."""
    blamed: list[Object] = vars(error).setdefault("suspects", [])
    return blamed
