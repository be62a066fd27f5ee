"""JSON merge patches (RFC 7386), and the one that `kubectl apply` sends."""

from __future__ import annotations

from typing import Any

from pumice.api.wire import Json


def merged(target: Any, patch: Any) -> Any:
    """`target` with `patch` applied. Neither is changed."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def apply_patch(last: Json, new: Json) -> Json:
    """Sets all that `new` says and removes what only `last` said, so that what others wrote stays."""
    patch: Json = {}
    for key in {**last, **new}:
        before, now = last.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            patch[key] = apply_patch(before, now)
        elif now is None and isinstance(before, dict) and key in ("labels", "annotations"):
            patch[key] = dict.fromkeys(before)
        elif now is not None or before is not None:
            patch[key] = now
    return patch
