"""From `-f` paths to objects, with every problem in them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from pumice.api import kinds
from pumice.api.admission import Invalid
from pumice.api.admission.preparing import prepare_json
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.formats import HEADER_GROUP, read_header, without_torn_line
from pumice.api.manifests.documents import Document, scan
from pumice.api.manifests.dumps import Dump, read_dump
from pumice.api.manifests.files import display_name, list_files, read_utf8
from pumice.api.manifests.skipped import Skipped, makes_pods
from pumice.api.manifests.versions import find_kind, misspelt_kind
from pumice.api.nesting import TOO_DEEP
from pumice.api.objects import Kind, Object, object_key
from pumice.api.wire import Wire, printable, read, show

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH, _LONGEST_PREFIX = 5, 58


class _Header(Wire, frozen=True):
    """The fields that tell a document's kind, or that it is a list."""

    api_version: str = ""
    kind: str = ""
    items: Raw = Raw()


class _Origin(msgspec.Struct, frozen=True, gc=False):
    """Where an object was written."""

    document: Document
    path: tuple[int, ...]  # the index in each list that encloses the object

    def problem(self, subject: str, field: str, message: str) -> Problem:
        place = self.document.place.nearest("".join(f"items[{index}]." for index in self.path) + field)
        return Problem(message, self.document.file, place.line, subject, printable(field))


class Manifests:
    """The objects, errors and warnings of some input. Two documents for one object are both kept."""

    def __init__(self) -> None:
        self.objects: list[Object] = []
        self.errors: list[Problem] = []  # the documents that they speak of are not among `objects`
        self.warnings: list[Problem] = []
        self.skipped = Skipped()
        self.start: float | None = None  # when the earliest recording among them began
        self._origins: list[_Origin] = []

    def problem(self, obj: Object, field: str, message: str) -> Problem:
        """A problem with one of `objects`, or with a later version of it, at the place where it was written."""
        subject = f"{obj.kind.name} {printable(obj.key)}"
        origin = self._origin_by_identity.get(id(obj.raw)) or self._origin_by_identity.get((obj.kind, obj.key))
        return origin.problem(subject, field, message) if origin else Problem(message, subject=subject, field=field)

    def may_have_lost(self, name: str) -> bool:
        """Whether an object of this name may be in a document that could not be read."""
        return any(not each.subject or each.subject.endswith((f" {name}", f"/{name}")) for each in self.errors)

    @cached_property
    def _origin_by_identity(self) -> dict[object, _Origin]:
        pairs = zip(self.objects, self._origins, strict=False)
        return {identity: origin for obj, origin in pairs for identity in (id(obj.raw), (obj.kind, obj.key))}


def read_manifests(paths: Sequence[str | Document]) -> Manifests:
    """Reads files, folders and `-`. Raises `InputError` with all that is wrong in any of them."""
    manifests = salvage_manifests(paths)
    if manifests.errors:
        raise InputError(manifests.errors)
    return manifests


def salvage_manifests(paths: Sequence[str | Document]) -> Manifests:
    """All that can be read, with the errors of the rest."""
    reader = _Reader()
    for path in paths:
        if isinstance(path, Document):
            with reader.noting_errors():
                reader.add_document(path)
        else:
            reader.add_path(path)
    return reader.finish()


class _Reader:
    """Gathers `Manifests` from one file after another."""

    def __init__(self) -> None:
        self._manifests = Manifests()
        self._errors = self._manifests.errors
        self._warnings: dict[tuple[str, str, str], Problem] = {}
        self._repeats: Counter[tuple[str, str, str]] = Counter()
        self._generated_names: set[str] = set()

    def add_path(self, path: str) -> None:
        before = self._count()
        with self.noting_errors():
            for file in list_files(path):
                with self.noting_errors():
                    if dump := read_dump(file):
                        self._add_dump(dump)
                        continue
                    for found in scan(self._read(file), display_name(file)):
                        if isinstance(found, Problem):
                            self._errors.append(found)
                        else:
                            self.add_document(found)
        if self._count() == before:  # as when the command before a pipe has failed
            self._manifests.warnings.append(Problem("holds no objects", display_name(path)))

    def add_document(self, document: Document) -> None:
        self._manifests.warnings += document.warnings
        self._add(document.json, _Origin(document, ()), "", "")

    def finish(self) -> Manifests:
        for key, warning in self._warnings.items():
            others = self._repeats[key] - 1
            message = f"{warning.message} (and in {others:,} more)" if others else warning.message
            self._manifests.warnings.append(replace(warning, message=message))
        return self._manifests

    def _read(self, file: str) -> bytes:
        data = read_utf8(file)
        whole = without_torn_line(data)
        if whole is not data:
            message = "is cut short, as when a recording is killed, so this last line is left out"
            self._manifests.warnings.append(Problem(message, display_name(file), whole.count(b"\n") + 1))
        return whole

    def _count(self) -> int:
        return len(self._manifests.objects) + self._manifests.skipped.total() + len(self._errors)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._errors += error.problems

    def _add_dump(self, dump: Dump) -> None:
        objects, origins = self._manifests.objects, self._manifests._origins
        for index, item in enumerate(dump.items):
            origin = _Origin(dump.frame, (index,))
            if isinstance(item, bytes):
                self._add(item, origin, "", "")
            else:
                objects.append(item)
                origins.append(origin)

    def _add(self, raw: bytes, origin: _Origin, implied_version: str, implied_kind: str) -> None:
        name = implied_kind
        try:
            if not raw.startswith(b"{"):
                is_log = origin.document.file.lower().endswith((".csv", ".tsv", ".txt"))
                advice = "; `pumice trace import` reads a log of jobs" if is_log else ""
                raise FieldError("", f"expected an object with apiVersion and kind, got {show(_value(raw))}{advice}")
            header = read(raw, _Header)
            version, name = header.api_version or implied_version, header.kind or implied_kind
            if name.endswith("List") and (header.items or name == "List"):
                self._add_items(header, origin)
            elif version.startswith(HEADER_GROUP):
                self._take_header(name, raw, origin)
            elif kind := find_kind(version, name):
                is_typed = header.kind and header.api_version
                self._add_object(kind, raw if is_typed else _typed(version, name, raw), origin)
            else:
                self._skip(version, name, raw, origin)
        except Invalid as invalid:
            subject = _subject(name, raw)
            self._errors += [origin.problem(subject, each.field, each.message) for each in invalid.errors]
        except FieldError as error:
            self._errors.append(origin.problem(_subject(name, raw), error.field, error.message))
        except RecursionError:
            self._errors.append(origin.problem(printable(name), "", TOO_DEEP))
        except msgspec.DecodeError as error:  # such as a number too large for any type
            self._errors.append(origin.problem(_subject(name, raw), "", str(error)))

    def _take_header(self, name: str, raw: bytes, origin: _Origin) -> None:
        try:
            start = read_header(raw)
        except FieldError as error:  # the rest of the file is given up, since its errors would only mislead
            raise InputError([origin.problem(printable(name), error.field, error.message)]) from None
        if start is not None:
            self._manifests.start = min(start, self._manifests.start or start)

    def _add_items(self, header: _Header, origin: _Origin) -> None:
        name = header.kind.removesuffix("List")
        version = header.api_version if name else ""
        document, path = origin.document, origin.path
        given = header.items and header.items != Raw(b"null")
        for index, item in enumerate(read(header.items, list[Raw], "items") if given else ()):
            self._add(bytes(item), _Origin(document, (*path, index)), version, name)

    def _add_object(self, kind: Kind[Any], raw: bytes, origin: _Origin) -> None:
        obj, warnings = prepare_json(kind, self._named(raw) if b'"generateName"' in raw else raw)
        self._manifests.objects.append(obj)
        self._manifests._origins.append(origin)
        for warning in warnings:
            self._warn(origin, kind.name, raw, warning)

    def _skip(self, version: str, name: str, raw: bytes, origin: _Origin) -> None:
        self._manifests.skipped[printable(name)] += 1
        warning = misspelt_kind(version, name)
        if makes_pods(version, raw):
            self._manifests.skipped.with_pods[printable(name)] += 1
            message = f"holds a pod template, but pumice does not read {printable(name)} of {printable(version)}"
            warning = warning or FieldError("", f"{message}, so its pods are left out")
        if warning:
            self._warn(origin, name, raw, warning)

    def _warn(self, origin: _Origin, kind: str, raw: bytes, warning: FieldError) -> None:
        """A typo in a template is in every pod made from it, so it is told once and counted."""
        key = (kind, warning.field, warning.message)
        self._repeats[key] += 1
        if key not in self._warnings:
            self._warnings[key] = origin.problem(_subject(kind, raw), warning.field, warning.message)

    def _named(self, raw: bytes) -> bytes:
        """Gives a name to an object that asks for one, the same on every run."""
        meta = read(raw, _Identity).metadata
        if meta.name or not meta.generate_name:
            return raw
        prefix = meta.generate_name[:_LONGEST_PREFIX]
        candidates = (prefix + _suffix(seed) for seed in count(len(self._generated_names)))
        name = next(each for each in candidates if each not in self._generated_names)
        self._generated_names.add(name)
        manifest = _value(raw)
        manifest["metadata"]["name"] = name
        return msgspec.json.encode(manifest)


class _Names(Wire, frozen=True):
    """The names in an object's `metadata`."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _Identity(Wire, frozen=True):
    """An object, for its names."""

    metadata: _Names = _Names()


def _suffix(seed: int) -> str:
    digest = hashlib.sha256(str(seed).encode()).digest()[:_SUFFIX_LENGTH]
    return "".join(_SUFFIX_LETTERS[byte % len(_SUFFIX_LETTERS)] for byte in digest)


def _value(raw: bytes) -> Any:
    return msgspec.json.decode(raw)


def _typed(api_version: str, kind: str, raw: bytes) -> bytes:
    """An item of a typed list, made to stand alone."""
    header = {"apiVersion": api_version, "kind": kind}
    return msgspec.json.encode(header | msgspec.json.decode(raw, type=dict[str, Raw]) | header)


def _subject(kind_name: str, raw: bytes) -> str:
    key = ""
    with suppress(FieldError):
        meta = read(raw, _Identity).metadata
        namespaced = any(kind.namespaced for kind in kinds.ALL if kind.name == kind_name)
        if name := meta.name or meta.generate_name:
            key = object_key(meta.namespace or "default" if namespaced else "", name)
    return printable(f"{kind_name} {key}".strip())
