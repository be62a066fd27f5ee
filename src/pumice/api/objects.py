"""What all Kubernetes objects have in common.

An object is an immutable value: the fields that pumice reads, typed, beside the whole document as JSON.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from pumice.api.times import format_time
from pumice.api.wire import Json, Wire

ObjectT_co = TypeVar("ObjectT_co", bound="Object", covariant=True)
BodyT = TypeVar("BodyT")


@dataclass(frozen=True, eq=False, slots=True)
class Kind(Generic[ObjectT_co]):
    """A kind of object. There is one instance of each, in `kinds`, so they compare by identity."""

    group: str
    version: str
    name: str
    plural: str
    namespaced: bool = True
    status_subresource: bool = True
    body: type[Wire] | None = None  # the schema of `Resource.body`
    api_version: str = field(init=False)
    earlier_versions: tuple[str, ...] = ()  # those that are read too, newest first

    def __post_init__(self) -> None:
        object.__setattr__(self, "api_version", f"{self.group}/{self.version}" if self.group else self.version)

    @property
    def api_versions(self) -> tuple[str, ...]:
        """All that are read, newest first."""
        return self.api_version, *(f"{self.group}/{version}" for version in self.earlier_versions)

    def __repr__(self) -> str:
        return f"{self.name}.{self.group}" if self.group else self.name


class Owner(Wire, frozen=True):
    """An entry of `ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class Object(msgspec.Struct, frozen=True, gc=False, kw_only=True, eq=False):
    """A Kubernetes object: its typed metadata, and its whole document as JSON."""

    kind: Kind[Any]
    key: str  # NAMESPACE/NAME, or NAME for a kind that has no namespace
    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int
    created: float
    deleted: float | None  # the deletionTimestamp: it is terminating
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owners: tuple[Owner, ...]
    raw: bytes

    @staticmethod
    def stand_in(kind: Kind[Any], namespace: str, name: str, created: float) -> Object:
        """A name for something of which the API server has no object."""
        key = object_key(namespace, name)
        return Object(
            kind=kind,
            key=key,
            namespace=namespace,
            name=name,
            uid=f"{kind.name} {key}",
            resource_version="",
            generation=0,
            created=created,
            deleted=None,
            labels={},
            annotations={},
            owners=(),
            raw=b"{}",
        )

    @property
    def controller(self) -> Owner | None:
        for owner in self.owners:
            if owner.controller:
                return owner
        return None

    def json(self) -> Json:
        """The whole document, as a new dictionary.

        Typed metadata wins over `raw`, so that the simulator can stamp an object without encoding it again.
        """
        document: Json = {"apiVersion": self.kind.api_version, "kind": self.kind.name} | msgspec.json.decode(self.raw)
        stamps = {
            "name": self.name,
            "namespace": self.namespace,
            "uid": self.uid,
            "resourceVersion": self.resource_version,
            "generation": self.generation,
            "creationTimestamp": self.created and format_time(self.created),
            "deletionTimestamp": self.deleted is not None and format_time(self.deleted),
            "labels": dict(self.labels),
            "annotations": dict(self.annotations),
        }
        document["metadata"] = (document.get("metadata") or {}) | {key: value for key, value in stamps.items() if value}
        return document

    def __repr__(self) -> str:
        return f"{self.kind.name} {self.key}"


class Resource(Object, Generic[BodyT], frozen=True, kw_only=True):
    """An object of any kind but Pod and Node. `body` holds its typed fields, such as `spec` and `status`."""

    body: BodyT
    is_validated: bool = False  # pumice gave it its defaults and found no fault, so a controller need not do so again
