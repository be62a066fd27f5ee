"""The two ways in which an object is rejected."""

from __future__ import annotations

from collections.abc import Iterable

from pumice.api.errors import FieldError


class Invalid(Exception):
    """The manifest is wrong for what it says."""

    def __init__(self, errors: Iterable[FieldError]) -> None:
        self.errors = list({(error.field, error.message): error for error in errors}.values())
        super().__init__("; ".join(map(str, self.errors)))


class Refused(Exception):
    """Only the state of the cluster is against the object, so it could be admitted at another time."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class QueueRefused(Refused):
    """The state of a queue is against a job. Whether that is bad input depends on how the queue came to be so."""

    def __init__(self, queue: str, message: str, origin: str = "") -> None:
        super().__init__(message + origin)
        self.queue = queue
        self.origin = origin  # the end of a message, if the object does not name the queue itself


class Missing(FieldError):
    """A field names an object that is not there."""

    def __init__(self, field: str, message: str, name: str) -> None:
        super().__init__(field, message)
        self.name = name


def require_none(errors: Iterable[FieldError]) -> None:
    if found := list(errors):
        raise Invalid(found)
