"""Writes that several controllers make."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from pumice.api.effects import Create, Effect, Patch, RecordEvent, merge_patch
from pumice.api.errors import FieldError
from pumice.api.objects import Kind, Object
from pumice.api.wire import Json
from pumice.controllers.protocol import View


def reference_to(owner: Object) -> Json:
    return {"apiVersion": owner.kind.api_version, "kind": owner.kind.name, "name": owner.name, "uid": owner.uid}


def owned_manifest(owner: Object, kind: Kind[Any], name: str, fields: Json, **metadata: Any) -> Json:
    owners = [reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}]
    identity = {"name": name, "namespace": owner.namespace, "ownerReferences": owners}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": identity | metadata} | fields


def controller_key(obj: Object | None, kind: Kind[Any]) -> str:
    """The key of an object's controller, if that is of this kind; else empty."""
    if obj is not None:
        for owner in obj.owners:
            if owner.controller and owner.kind == kind.name and owner.api_version == kind.api_version:
                return f"{obj.namespace}/{owner.name}"
    return ""


def set_status(target: Object, fields: Json) -> list[Effect]:
    """The write that gives those fields of the status these values, if they differ. An empty value removes one."""
    stored = msgspec.json.decode(target.raw).get("status") or {}
    old = {name: stored[name] for name in fields if stored.get(name)}
    changes = merge_patch(old, {name: value for name, value in fields.items() if value})
    return [Patch(target, {"status": changes}, status=True, if_unchanged=True)] if changes else []


def invalid_spec(target: Object, faults: Iterable[FieldError]) -> list[Effect]:
    """A warning, if there are faults. No webhook checks these kinds, so their controllers do."""
    message = "; ".join(map(str, faults))
    return [RecordEvent(target, "InvalidSpec", message, warning=True)] if message else []


def tell_refusals(view: View, target: Object) -> list[Effect]:
    """A warning for each creation that has just begun to be refused."""
    return [
        RecordEvent(
            target, "FailedCreate", f"{effect.manifest['metadata']['name']} was refused: {message}", warning=True
        )
        for effect, message, attempts in view.refusals
        if isinstance(effect, Create) and attempts == 1
    ]
