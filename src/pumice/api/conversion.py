"""From DRA's earlier versions to `resource.k8s.io/v1`, the only one that the rest of pumice knows.

Only `v1beta1` has another shape. A claim's status and metadata, which are all that pumice patches, are alike in all.
"""

from __future__ import annotations

from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.objects import Kind
from pumice.api.wire import Json

_GROUP = kinds.RESOURCE_CLAIM.group
_EARLIER = (f'"{_GROUP}/v1beta'.encode(), f'"{_GROUP}/v1alpha'.encode())


def in_latest_version(kind: Kind[Any], raw: bytes) -> bytes:
    """A document as the API server would convert it. What is malformed is left for decoding to report."""
    if kind.group != _GROUP:
        return raw
    text = bytes(raw)
    if not any(version in text for version in _EARLIER):
        return raw
    document = msgspec.json.decode(text)
    if document.get("apiVersion") == f"{_GROUP}/v1beta1":
        if kind is kinds.RESOURCE_SLICE:
            for device in _items(document, "spec", "devices"):
                if isinstance(device.get("basic"), dict):
                    device.update(device.pop("basic"))
        else:
            claim = document.get("spec") if kind is kinds.CLAIM_TEMPLATE else document
            for request in _items(claim, "spec", "devices", "requests"):
                _convert_request(request)
    return msgspec.json.encode(document | {"apiVersion": kind.api_version})


def _convert_request(request: Json) -> None:
    own = {name: request.pop(name) for name in list(request) if name not in ("name", "firstAvailable")}
    # Beside `firstAvailable`, the server still sends an empty `deviceClassName`.
    if own.get("deviceClassName") or not request.get("firstAvailable"):
        request["exactly"] = own


def _items(value: Any, *path: str) -> list[Json]:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
