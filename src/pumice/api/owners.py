"""An object's chain of owners."""

from __future__ import annotations

from collections.abc import Sequence

from pumice.api import kinds
from pumice.api.objects import Object, object_key
from pumice.api.store import Store

_MOST_OWNERS = 8  # references may form a cycle


def lineage(store: Store, obj: Object) -> list[Object]:
    """An object and its owners, the top one first, as far as they are known."""
    chain = [obj]
    while chain[0].owners and len(chain) <= _MOST_OWNERS:
        reference = chain[0].controller or chain[0].owners[0]
        kind = kinds.find(reference.api_version, reference.kind)
        owner = store.get(kind, object_key(obj.namespace, reference.name)) if kind else None
        if owner is None or owner.uid != reference.uid:
            break
        chain.insert(0, owner)
    return chain


def label_of(objects: Sequence[Object], key: str) -> str:
    """The first that any of them has."""
    return next((each.labels[key] for each in objects if each.labels.get(key)), "")
