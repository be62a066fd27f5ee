"""What is wrong with an input, said so that its author can find it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


class FieldError(Exception):
    """One field of one object cannot be understood. Whoever knows the object and its file adds those."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field
        self.message = message

    def under(self, parent: str) -> FieldError:
        return FieldError(f"{parent}.{self.field}" if self.field else parent, self.message)


@dataclass(frozen=True, slots=True)
class Problem:
    """An error or a warning, with as much of its place as is known."""

    message: str
    file: str = ""
    line: int | None = None
    subject: str = ""  # such as "PodGroup ml/train"
    field: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.subject, self.field, self.message) if part)


class InputError(Exception):
    """Manifests or configurations that cannot be used, with every problem found in them."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))
