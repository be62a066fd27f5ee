"""Decoding the kinds of dynamic resource allocation, so that no field that bears on scheduling is passed over.

Kubernetes adds such fields in most releases, and a claim that is read without one gets the wrong device. So the first
field that the types do not name is noted in the nearest `Checked` part, and the plugin refuses to use that part.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, inspect

from pumice.api.claims import Checked, ClaimBody, DeviceClassBody, SliceBody, SliceSpec, TaintRuleBody
from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, millis, read_millis
from pumice.api.wire import Wire, printable, read, read_value, subfield

CHECKED_BODIES = (ClaimBody, DeviceClassBody, SliceBody, TaintRuleBody)

_NOTE = inspect.type_info(Checked).fields[0].encode_name  # type: ignore[attr-defined]
_UNSET: tuple[Any, ...] = (None, "", [])


def read_checked(raw: bytes, schema: type[Wire]) -> Wire:
    """One of the `CHECKED_BODIES`. Raises `FieldError`."""
    body = read(raw, schema)
    try:
        _strict_decoder(schema).decode(raw)
    except msgspec.ValidationError:
        document = msgspec.json.decode(raw)
        _note_unknown(document.get("spec"), _spec_type(schema), "spec")
        body = read_value(document, schema)
    if isinstance(body, ClaimBody):
        _check_claim_quantities(body)
    elif isinstance(body, SliceBody):
        for field, quantities in _slice_quantities(body.spec):
            read_millis(quantities, field)
    return body


@cache
def _spec_type(schema: type[Wire]) -> inspect.Type:
    return inspect.type_info(next(each.type for each in msgspec.structs.fields(schema) if each.name == "spec"))


@cache
def _strict_decoder(schema: type[Wire]) -> msgspec.json.Decoder[Any]:
    """It fails on an unknown field, which spares nearly every object the slow search for one."""
    return msgspec.json.Decoder(msgspec.defstruct("Body", [("spec", _strict(_spec_type(schema)), None)]))


def _strict(expected: inspect.Type) -> Any:
    match _without_none(expected):
        case inspect.StructType(fields=members):
            fields = [(each.name, _strict(each.type), None) for each in members]
            names = {each.name: each.encode_name for each in members}
            return msgspec.defstruct("Part", fields, rename=names, forbid_unknown_fields=True, gc=False)
        case inspect.VarTupleType(item_type=item):
            return list[_strict(item)]  # type: ignore[misc]
        case inspect.DictType(value_type=item):
            return dict[str, _strict(item)]  # type: ignore[misc]
    return Raw


def _without_none(expected: inspect.Type) -> inspect.Type:
    return expected.types[0] if isinstance(expected, inspect.UnionType) else expected


def _note_unknown(value: Any, expected: inspect.Type, path: str) -> str:
    """Notes unknown fields in the `Checked` parts of a document. Returns the first that lies in no such part."""
    found: list[str] = []
    match _without_none(expected), value:
        case inspect.StructType(cls=cls, fields=members), dict():
            types = {each.encode_name: each.type for each in members}
            for name, member in value.items():
                if name in types:
                    found.append(_note_unknown(member, types[name], subfield(path, name)))
                elif member not in _UNSET:
                    found.append(subfield(path, printable(name)))
            if issubclass(cls, Checked):
                value[_NOTE] = next(filter(None, found), "")
                return ""
        case inspect.VarTupleType(item_type=item), list():
            found = [_note_unknown(each, item, f"{path}[{index}]") for index, each in enumerate(value)]
        case inspect.DictType(value_type=item), dict():
            found = [_note_unknown(each, item, f"{path}[{printable(key)}]") for key, each in value.items()]
    return next(filter(None, found), "")


def _check_claim_quantities(claim: ClaimBody) -> None:
    for index, request in enumerate(claim.spec.devices.requests):
        for rank, option in enumerate(request.options().values()):
            place = "exactly" if request.exactly else f"firstAvailable[{rank}]"
            read_millis(option.capacity.requests, f"spec.devices.requests[{index}].{place}.capacity.requests")
    for index, result in enumerate(claim.status.allocation.devices.results if claim.status.allocation else ()):
        read_millis(result.consumed_capacity, f"status.allocation.devices.results[{index}].consumedCapacity")


def _slice_quantities(spec: SliceSpec) -> Iterator[tuple[str, dict[str, Quantity]]]:
    for index, counter_set in enumerate(spec.shared_counters):
        yield f"spec.sharedCounters[{index}].counters", {key: each.value for key, each in counter_set.counters.items()}
    for index, device in enumerate(spec.devices):
        place = f"spec.devices[{index}]"
        for rank, consumed in enumerate(device.consumes_counters):
            counters = {key: each.value for key, each in consumed.counters.items()}
            yield f"{place}.consumesCounters[{rank}].counters", counters
        for key, capacity in device.capacity.items():
            try:
                millis(capacity.value)
            except FieldError as error:
                raise error.under(f"{place}.capacity[{printable(key)}].value") from None
            if (policy := capacity.request_policy) is not None:
                amounts: dict[str, Quantity | None] = {"default": policy.default}
                amounts |= {f"validValues[{rank}]": each for rank, each in enumerate(policy.valid_values)}
                amounts |= msgspec.structs.asdict(policy.valid_range) if policy.valid_range else {}
                given = {name: amount for name, amount in amounts.items() if amount is not None}
                yield f"{place}.capacity[{printable(key)}].requestPolicy", given
