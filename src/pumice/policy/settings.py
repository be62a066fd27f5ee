"""A part of a configuration that knows where it stands, so that whatever is wrong with it can be pointed at."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, inspect

from pumice.api.admission.spelling import Fields, nearest, unknown_fields
from pumice.api.errors import FieldError, Problem
from pumice.api.manifests import Document
from pumice.api.wire import Wire, mismatches, read, subfield
from pumice.framework.policy import MAX_TOTAL_WEIGHT
from pumice.framework.profile import Profile

WireT = TypeVar("WireT", bound=Wire)
Percent = Annotated[int, Meta(ge=0, le=100)]

NOT_SUPPORTED = "is not supported, and is ignored"


@dataclass
class Findings:
    """The errors and warnings of all configurations."""

    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class Setting:
    """A value in a configuration, with its file and its path."""

    value: Any  # None where the file says nothing
    document: Document
    findings: Findings
    path: str = ""

    def __getitem__(self, key: str) -> Setting:
        member = self.value.get(key) if isinstance(self.value, dict) else None
        return replace(self, value=member, path=subfield(self.path, key if key.isprintable() else repr(key)))

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def origin(self) -> str:
        """The file, line and field, for a message about some other setting."""
        return str(self._problem("", ""))

    def items(self) -> list[Setting]:
        listed = self.value if isinstance(self.value, list) else ()
        return [replace(self, value=item, path=f"{self.path}[{index}]") for index, item in enumerate(listed)]

    def error(self, message: str) -> None:
        self.findings.errors.append(self._problem(message, ""))

    def warn(self, message: str) -> None:
        self.findings.warnings.append(self._problem(message, ""))

    def reject(self, errors: Iterable[FieldError]) -> None:
        """Records errors whose fields are relative to this setting."""
        self.findings.errors += (self._problem(each.message, each.field) for each in errors)

    def parse(self, schema: type[WireT]) -> WireT | None:
        """The typed value. A faulty member is reported and left out, so that the others can still be checked.

        None if the value is no mapping, or cannot do without such a member.
        """
        value = self.value if self.given else {}
        errors = list(mismatches(value, schema))
        self.reject(errors)
        if not isinstance(value, dict):
            return None
        unknown = unknown_fields(value, _fields_of(schema))
        self.findings.warnings += (self._problem(each.message, each.field) for each in unknown)
        faulty = {re.split(r"[.\[]", error.field)[0] for error in errors}
        try:
            return read(msgspec.json.encode({key: value[key] for key in value if key not in faulty}), schema)
        except FieldError as error:
            self.reject(() if errors else (error,))
            return None

    def _problem(self, message: str, inner: str) -> Problem:
        path = subfield(self.path, inner.removeprefix(".")) if inner else self.path
        return Problem(message, self.document.file, self.document.line_of(path), field=path)


def suggestion(name: str, real: Iterable[str]) -> str:
    meant = nearest(name, real)
    return f"; did you mean {meant}?" if meant else ""


@cache
def _fields_of(schema: type) -> Fields:
    return _inside(inspect.type_info(schema)) or {}


def _inside(kind: inspect.Type) -> Fields | None:
    match kind:
        case inspect.StructType(fields=members):
            return {member.encode_name: _inside(member.type) for member in members}
        case inspect.CollectionType(item_type=item_type):
            return _inside(item_type)
        case inspect.UnionType(types=options):
            return next(filter(None, map(_inside, options)), None)
    return None


def check_total_weight(profile: Profile, setting: Setting) -> None:
    total = sum(use.weight for use in profile.scorers)
    if total > MAX_TOTAL_WEIGHT:
        setting.error(f"expected weights that add up to {MAX_TOTAL_WEIGHT} at most, got {total}: scale them down")
