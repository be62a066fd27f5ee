"""Objects by kind and key, and by owner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pumice.api.kinds import QUEUE
from pumice.api.objects import Kind, Object, ObjectT_co
from pumice.api.queue_tree import Queues

ObjectT = TypeVar("ObjectT", bound=Object)


class Store:
    """The latest version of each object, indexed by kind and key, and by owner."""

    def __init__(self) -> None:
        self._objects: defaultdict[Kind[Any], dict[str, Any]] = defaultdict(dict, {QUEUE: Queues()})
        self._owned: dict[str, dict[Kind[Any], dict[str, Any]]] = {}  # by the owner's UID
        self.expected: set[str] = set()  # what a lagging watch may bring soon: see `engine/late_owners.py`

    def get(self, kind: Kind[ObjectT_co], key: str) -> ObjectT_co | None:
        return self._objects[kind].get(key)

    def current(self, obj: ObjectT) -> ObjectT | None:
        """The latest version of an object, which is never a later object of the same name."""
        found: ObjectT | None = self._objects[obj.kind].get(obj.key)
        return found if found is not None and found.uid == obj.uid else None

    def of(self, kind: Kind[ObjectT_co]) -> Mapping[str, ObjectT_co]:
        """Every object of a kind, by key. The mapping is live: it follows later changes."""
        return self._objects[kind]

    def owned(self, kind: Kind[ObjectT_co], owner_uid: str) -> Mapping[str, ObjectT_co]:
        return owned.get(kind, {}) if (owned := self._owned.get(owner_uid)) else {}

    def kinds_owned_by(self, owner_uid: str) -> Collection[Kind[Any]]:
        return self._owned.get(owner_uid, ())

    def put(self, new: Object) -> Object | None:
        """Adds or replaces an object, and returns the one that had its key."""
        objects = self._objects[new.kind]
        old: Object | None = objects.get(new.key)
        objects[new.key] = new
        if old is not None and old.owners and old.owners != new.owners:
            self._disown(old)
        for owner in new.owners:
            self._owned.setdefault(owner.uid, {}).setdefault(new.kind, {})[new.key] = new
        return old

    def remove(self, kind: Kind[ObjectT_co], key: str) -> ObjectT_co | None:
        old: ObjectT_co | None = self._objects[kind].pop(key, None)
        if old is not None:
            self._disown(old)
        return old

    def _disown(self, old: Object) -> None:
        for uid in {owner.uid for owner in old.owners}:
            owned = self._owned[uid]
            del owned[old.kind][old.key]
            if not owned[old.kind]:
                del owned[old.kind]
            if not owned:
                del self._owned[uid]
