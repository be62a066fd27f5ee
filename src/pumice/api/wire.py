"""Decoding JSON into the few fields that pumice reads."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from pumice.api.errors import FieldError

Json = dict[str, Any]
T = TypeVar("T")

_AT = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Part of a manifest, field for field. What it does not name is skipped, and survives in `Object.raw`."""


@cache
def _decoder(schema: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(schema)


def read(data: bytes | msgspec.Raw, schema: type[T], field: str = "") -> T:
    """Decodes `data`, which stands at `field` of its object. As in Kubernetes, a null is an absent field."""
    decoded: T
    try:
        decoded = _decoder(schema).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        tidied = msgspec.json.encode(_without_nulls(msgspec.json.decode(data)))
        try:
            decoded = _decoder(schema).decode(tidied)  # type: ignore[arg-type]
        except msgspec.ValidationError as error:
            raise _field_error(error, field) from None
    return decoded


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _field_error(error: msgspec.ValidationError, parent: str) -> FieldError:
    match = _AT.fullmatch(str(error))
    assert match
    found = FieldError(match[2] or "", match[1])
    return found.under(parent) if parent else found
