"""An API server in memory.

It keeps a store of its own and knows nothing of its clients, who learn of changes from `take_changes` alone. Creating
and binding a pod only stamp the typed object: JSON is touched by patches, and when the result is printed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pumice.api.admission import Admission, prepare
from pumice.api.decoding import decode, read_body
from pumice.api.effects import Failure
from pumice.api.kinds import NAMESPACE, POD, RESOURCE_QUOTA
from pumice.api.objects import Kind, Object, Resource
from pumice.api.pod import Pod, PodStatus
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.sim.cluster.documents import document_of
from pumice.sim.cluster.patches import apply_patch, merged
from pumice.sim.cluster.quotas import QuotaLedger

ObjectT = TypeVar("ObjectT", bound=Object)

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_NAME_PREFIX = 58
_SERVERS_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")

_open = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class WriteError(Exception):
    """A write that the server did not make."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class Removed(Struct, frozen=True, gc=False):
    """A watch event for an object that has gone."""

    last: Object


Change = Object | Removed
"""A watch event: an object as it now is, or one that has gone."""


def object_of(change: Change) -> Object:
    return change.last if isinstance(change, Removed) else change


class ApiServer:
    """A store behind admission and quotas. Its writes raise `WriteError`, or admission's `Invalid` or `Refused`."""

    def __init__(self, now: float, seed: bytes, on_removed: Callable[[Object], None] = lambda _: None) -> None:
        self.store = Store()
        self.now = self._start = now
        self.version = 0
        # A cluster stamps whole seconds, and so orders the arrivals of one second by name. A replay must do the same.
        self.is_replaying = False
        self._changes: list[Change] = []
        self._on_removed = on_removed
        self._admission = Admission(self.store)
        self.queues = self._admission.queues
        self._quotas: QuotaLedger | None = None
        self._random = Random(seed)
        self._uid_prefix = str(UUID(bytes=self._random.randbytes(16), version=4))[:-12]
        self._pods = self.store.of(POD)
        self._namespaces = self.store.of(NAMESPACE)

    def take_changes(self) -> list[Change]:
        """What a watch would have sent since the last call."""
        for quota, status in self._quotas.take_statuses() if self._quotas else ():
            self._patch_status(quota, {"status": status})
        changes, self._changes = self._changes, []
        return changes

    @property
    def untaken(self) -> Sequence[Change]:
        """What `take_changes` would return, which it still will."""
        return self._changes

    def current(self, target: ObjectT, *, if_unchanged: bool = False) -> ObjectT:
        """The stored form of `target`, which is never a later object of the same name."""
        found: ObjectT | None = self.store.get(target.kind, target.key)
        if found is None or found.uid != target.uid:
            raise WriteError(Failure.GONE, f"{target!r} was not found")
        if if_unchanged and found.resource_version != target.resource_version:
            raise WriteError(Failure.CONFLICT, f"{target!r} has been modified")
        return found

    def admit(self, obj: Object) -> Object:
        """The object as `create` would store it."""
        if obj.namespace not in self._namespaces and obj.namespace:
            labels = {"kubernetes.io/metadata.name": obj.namespace}
            manifest = {"metadata": {"name": obj.namespace, "labels": labels}, "status": {"phase": "Active"}}
            self.create(decode(NAMESPACE, msgspec.json.encode(manifest)))
        if not obj.uid:
            obj = self._admission.admit(obj)
        self.version += 1
        version, now = str(self.version), self.now // 1 if self.is_replaying else self.now
        return replace(
            obj,
            uid=obj.uid or self._uid_prefix + version.zfill(12),
            resource_version=version,
            generation=obj.generation or 1,
            created=(obj.created or now) if self.now == self._start or (self.is_replaying and obj.uid) else now,
        )

    def create(self, obj: Object) -> Object:
        """Adds an object whose name is known to be free."""
        given, obj = obj, self.admit(obj)
        if self._quotas is None and obj.kind is not RESOURCE_QUOTA:
            self.store.put(obj)
        else:
            self._quotas = self._quotas or QuotaLedger(self.store)
            if not given.uid:
                self._quotas.check(obj)
            self._quotas.follow(self.store.put(obj), obj)
        self._changes.append(obj)
        return obj

    def post(self, kind: Kind[Any], manifest: Json, *, created: float = 0) -> Object:
        """Adds an object from a manifest that has had no defaults yet."""
        metadata = manifest.get("metadata", {})
        if not metadata.get("name") and (prefix := metadata.get("generateName")):
            name = prefix[:_LONGEST_NAME_PREFIX] + "".join(self._random.choices(_NAME_LETTERS, k=5))
            manifest = manifest | {"metadata": metadata | {"name": name}}
        obj = prepare(kind, manifest)
        if self.store.get(kind, obj.key) is not None:
            raise WriteError(Failure.CONFLICT, f"{obj!r} already exists")
        return self.create(replace(obj, created=created) if created else obj)

    def apply(self, old: Object, new: Object, last: Object | None) -> Object:
        """Updates `old` as `kubectl apply` of the document `new` would, after that of `last`.

        Unlike kubectl it takes a changed status too, so that a node's capacity can change.
        """
        before, wanted = last.json() if last else {}, new.json()
        patch = apply_patch(before, wanted)
        patch["metadata"] = {key: value for key, value in patch["metadata"].items() if key not in _SERVERS_METADATA}
        if not wanted.get("status") or wanted["status"] == before.get("status"):
            patch.pop("status", None)
        return self._rewrite(old, patch, admitted=bool(new.uid))

    def patch(self, target: Object, patch: Json, *, status: bool = False, if_unchanged: bool = False) -> Object:
        old = self.current(target, if_unchanged=if_unchanged)
        if status and isinstance(old, Resource):
            return self._patch_status(old, patch)
        if status or old.kind.status_subresource:
            patch = {key: value for key, value in patch.items() if (key == "status") == status}
        return self._rewrite(old, patch, admitted=status)

    def bind(self, target: Pod, node: str, annotations: Mapping[str, str] | None, status: PodStatus) -> Pod:
        """Binds a pod and sets its status in one change, since a bound pod runs at once."""
        pod = self._pods.get(target.key)
        if pod is not target:
            pod = self.current(target)
        if pod.node_name or pod.deleted is not None or pod.spec.gates:
            raise WriteError(Failure.CONFLICT, f"{pod!r} is already bound, is being deleted or has scheduling gates")
        if annotations:
            pod = replace(pod, annotations={**pod.annotations, **annotations})
        self.version += 1
        pod = replace(pod, node_name=node, status=status, resource_version=str(self.version))
        self.store.put(pod)
        self._changes.append(pod)
        return pod

    def update(self, old: ObjectT, **fields: Any) -> ObjectT:
        """Replaces typed fields of a stored object."""
        self.version += 1
        new = replace(old, resource_version=str(self.version), **fields)
        replaced = self.store.put(new)
        if self._quotas is not None:
            self._quotas.follow(replaced, new)
        self._changes.append(new)
        return new

    def remove(self, obj: Object, **last: Any) -> None:
        """`last` replaces typed fields in one more change, which only the watches see."""
        seen = obj
        if last:
            self.version += 1
            self._changes.append(seen := replace(obj, resource_version=str(self.version), **last))
        self.version += 1
        removed = self.store.remove(obj.kind, obj.key)
        if self._quotas is not None:
            self._quotas.follow(removed, None)
        self._changes.append(Removed(seen))
        self._on_removed(obj)

    def _patch_status(self, old: Resource[Any], patch: Json) -> Object:
        fields: Json = _open(old.raw)
        before = msgspec.json.decode(fields["status"]) if "status" in fields else None
        status = merged(before, patch.get("status", {}))
        if status == before:
            return old
        raw = msgspec.json.encode(fields | {"status": status})
        return self.update(old, raw=raw, body=read_body(old.kind, raw))

    def _rewrite(self, old: Object, patch: Json, *, admitted: bool) -> Object:
        before = document_of(old)
        after = merged(before, patch)
        if after == before:
            return old
        new: Object = decode(old.kind, msgspec.json.encode(after))
        if not admitted:
            # Admission takes whatever has a UID as it is.
            new = replace(self._admission.admit_update(old, replace(new, uid="")), uid=old.uid)
        # JSON keeps whole seconds only, and the order of arrivals must not change with a patch.
        exact: Json = {"created": old.created, "deleted": old.deleted}
        if isinstance(old, Pod) and after.get("status") == before["status"]:
            exact["status"] = old.status
        return self.update(new, generation=old.generation + (after.get("spec") != before.get("spec")), **exact)
