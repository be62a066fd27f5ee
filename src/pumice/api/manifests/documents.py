"""The documents of a file, in YAML or JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.manifests.files import display_name, read_utf8
from pumice.api.manifests.json_text import looks_like_json, split_json
from pumice.api.manifests.places import Place, Unreadable
from pumice.api.manifests.tool_output import failure_in, without_tool_output
from pumice.api.manifests.yaml_exact import Reading
from pumice.api.manifests.yaml_text import likely_mistakes, split_yaml, yaml_to_json
from pumice.api.wire import printable, read

_T = TypeVar("_T")

_LARGEST_SETTINGS_MIB = 64  # a configuration may come inside an installer's whole manifest
_LARGEST_HANDWRITTEN = 2**20  # bytes. A larger file that fails as JSON is not worth a slow second try as YAML.


@dataclass(frozen=True)
class Document:
    """One YAML or JSON document as JSON, with its place in its file."""

    file: str
    json: bytes
    place: Place
    warnings: tuple[Problem, ...] = ()

    @cached_property
    def value(self) -> Any:
        try:
            return msgspec.json.decode(self.json)
        except msgspec.DecodeError as error:
            raise InputError([Problem(str(error), self.file, self.place.line)]) from None

    def line_of(self, field_path: str) -> int | None:
        """The line of a field such as `tiers[0].plugins`, or of the nearest thing that encloses it."""
        return self.place.nearest(field_path).line


def read_documents(path: str, *, configuration: bool = False) -> list[Document]:
    """The documents of a small file, or of standard input for `-`, less the empty ones. Raises `InputError`."""
    return documents_in(read_utf8(path, _LARGEST_SETTINGS_MIB), display_name(path), configuration)


def parse_documents(text: str, file: str, *, configuration: bool = False) -> list[Document]:
    return documents_in(text.encode(errors="replace"), file, configuration)


def read_embedded(text: str, schema: type[_T], *, configuration: bool = False) -> _T:
    """The first document in a value of a ConfigMap. Raises `FieldError`."""
    found = next(scan(text.encode(errors="replace"), "", configuration=configuration), None)
    if isinstance(found, Problem):
        raise FieldError(f"line {found.line or 1}", found.message)
    return read(found.json if found else b"{}", schema)


def scan(data: bytes, file: str, *, configuration: bool = False) -> Iterator[Document | Problem]:
    """Every document, and a problem in place of each that is malformed."""
    data, json_fault, reading = without_tool_output(data), None, Reading(configuration)
    if failure := failure_in(data):
        yield Problem(f"holds the message of a command that failed: {printable(failure)}", file)
        return
    if looks_like_json(data):
        try:
            yield from [Document(file, *found) for found in split_json(data)]
            return
        except Unreadable as fault:
            json_fault = Problem(fault.message, file, fault.line)
    # YAML in flow style begins as JSON does. If it is not that either, the name and the quotes say what was meant.
    meant_json = file.endswith(".json") or (data[:200].lstrip(b"{[ \t\r\n")[:1] == b'"' and b"\n---" not in data)
    if json_fault and meant_json and len(data) > _LARGEST_HANDWRITTEN:
        yield json_fault
        return
    for text, line in split_yaml(data.decode()):
        try:
            json, place = yaml_to_json(text, line, reading)
        except Unreadable as fault:
            if json_fault and meant_json:
                yield json_fault
                return
            yield Problem(fault.message, file, fault.line)
        else:
            if json != b"null":
                warnings = tuple(Problem(message, file, at) for message, at in likely_mistakes(text, line))
                yield Document(file, json, place, warnings)


def documents_in(data: bytes, file: str, configuration: bool = False) -> list[Document]:
    """Raises `InputError` if any is malformed."""
    found = list(scan(data, file, configuration=configuration))
    if problems := [each for each in found if isinstance(each, Problem)]:
        raise InputError(problems)
    return [each for each in found if isinstance(each, Document)]
