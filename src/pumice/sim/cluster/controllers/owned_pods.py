"""What the stand-ins that make pods have in common."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.effects import Create
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.controllers.writes import controller_key, owned_manifest

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_PREFIX = 58


@dataclass(slots=True)
class OwnedPods:
    """The pods of one controller."""

    active: dict[str, Pod] = field(default_factory=dict)  # by name: neither ended nor terminating
    ready: int = 0
    seen: int = 0  # how many there have ever been, so that no name is used twice


class PodMaker:
    """A controller that makes pods.

    Pods go by their controller's name: in handwritten input, the UID that they give for it is made up.
    """

    kind: Kind[Any]
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self.watches: tuple[Kind[Any], ...] = (self.kind, kinds.POD)
        self.owned_by: defaultdict[str, OwnedPods] = defaultdict(OwnedPods)

    def changed(self, old: Any, new: Any) -> list[str]:
        if (obj := old or new).kind is self.kind:
            return [obj.key]
        was, now = controller_key(old, self.kind), controller_key(new, self.kind)
        if was and self.owned_by[was].active.pop(old.name, None) is not None:
            self.owned_by[was].ready -= old.status.phase == "Running"
        if now:
            owned = self.owned_by[now]
            owned.seen += not was
            if not new.status.ended and new.deleted is None:
                owned.active[new.name] = new
                owned.ready += new.status.phase == "Running"
        return [key for key in (was, now) if key]


def template_of(workload: Object) -> Json:
    return (msgspec.json.decode(workload.raw).get("spec") or {}).get("template") or {}


def make_pod(owner: Object, template: Json, name: str, spec: Json | None = None, **added: Mapping[str, str]) -> Create:
    """`spec`, `labels` and `annotations` are added to the template's."""
    given = template.get("metadata") or {}
    texts = {key: {**(given.get(key) or {}), **added.get(key, {})} for key in ("labels", "annotations")}
    fields = {"spec": (template.get("spec") or {}) | (spec or {})}
    return Create(kinds.POD, owned_manifest(owner, kinds.POD, name, fields, **{k: v for k, v in texts.items() if v}))


def digest(value: object, length: int) -> str:
    hashed = hashlib.sha256(msgspec.json.encode(value, order="sorted")).digest()
    return "".join([_LETTERS[byte % len(_LETTERS)] for byte in hashed[:length]])


def fresh_names(owner: Object, prefix: str, owned: OwnedPods, pods: Container[str]) -> Iterator[str]:
    """Names such as the API server generates, and none that is taken. They stay the same until a pod is made."""
    given = set()
    for serial in count(owned.seen):
        name = prefix[:_LONGEST_PREFIX] + digest((owner.uid, prefix, serial), 5)
        if name not in given and f"{owner.namespace}/{name}" not in pods:
            given.add(name)
            yield name


def least_needed(owned: OwnedPods, surplus: int) -> list[Pod]:
    """Unplaced pods first, then the newest."""
    newest_first = reversed(owned.active.values())
    return sorted(newest_first, key=lambda pod: (bool(pod.node_name), -pod.created))[:surplus]
