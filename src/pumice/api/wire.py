"""Decoding JSON into the few fields that pumice reads, and saying plainly what does not fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from pumice.api.errors import FieldError

Json = dict[str, Any]
T = TypeVar("T")
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
"""No API server holds more in such a field, and more would overflow the arrays."""

_LONGEST_SHOWN = 60
_SEQUENCES = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_EXPECTED: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.StrType: ((str,), "a string"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.NoneType: ((type(None),), ""),
    inspect.DictType: ((dict,), "a mapping"),
    inspect.StructType: ((dict,), "a mapping"),
    **dict.fromkeys(_SEQUENCES, ((list,), "a list")),
}


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Part of a manifest, field for field. What it does not name is skipped, and survives in `Object.raw`."""


_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
_type_info = cache(inspect.type_info)


def read(data: bytes | msgspec.Raw, schema: type[T], field: str = "") -> T:
    """Decodes `data`, which stands at `field` of its object. As in Kubernetes, a null is an absent field."""
    decoded: T
    try:
        decoded = _decoder(schema).decode(data)
    except msgspec.ValidationError:
        value = None
        try:
            value = _tidy(msgspec.json.decode(data))
            decoded = _decoder(schema).decode(msgspec.json.encode(value))
        except msgspec.ValidationError as error:
            found = None if value is None else next(mismatches(value, schema, field), None)
            raise found or FieldError(field, str(error)) from None
    return decoded


def read_value(value: Any, schema: type[T], field: str = "") -> T:
    """As `read`, from plain data."""
    return read(msgspec.json.encode(value), schema, field)


def mismatches(value: Any, schema: Any, field: str = "") -> Iterator[FieldError]:
    """Every place where plain data does not have the types of a schema. Slow: for when `read` has failed."""
    return _mismatches(_tidy(value), _type_info(schema), field)


def show(value: Any) -> str:
    """A value for a message: short, on one line, and with control characters escaped."""
    text = repr(value) if isinstance(value, str) else ascii(msgspec.json.encode(value).decode())[1:-1]
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def printable(text: str) -> str:
    """A name or a key for a message. It is quoted only if a terminal could take it for a command."""
    return text if text.isprintable() else repr(text)


def one_of(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def subfield(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def _tidy(value: Any) -> Any:
    """Drops nulls, and makes 2 of 2.0, as happens to a manifest on its way through kubectl."""
    if isinstance(value, dict):
        return {key: _tidy(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _mismatches(value: Any, expected: inspect.Type, field: str) -> Iterator[FieldError]:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    match next((option for option in options if _admits(option, value)), None):
        case None:
            yield FieldError(field, _complaint(value, options))
        case inspect.StructType(fields=members):
            for member in members:
                place = subfield(field, member.encode_name)
                if member.encode_name in value:
                    yield from _mismatches(value[member.encode_name], member.type, place)
                elif member.required:
                    yield FieldError(place, f"is required: expected {_describe(member.type)}")
        case inspect.DictType(value_type=item_type):
            for key, item in value.items():
                yield from _mismatches(item, item_type, f"{field}[{printable(key)}]")
        case inspect.CollectionType(item_type=item_type):
            for index, item in enumerate(value):
                yield from _mismatches(item, item_type, f"{field}[{index}]")


def _admits(expected: inspect.Type, value: Any) -> bool:
    if isinstance(expected, inspect.LiteralType):
        return value in expected.values
    if type(expected) not in _EXPECTED:
        return True
    if type(value) not in _EXPECTED[type(expected)][0]:
        return False
    if isinstance(expected, inspect.IntType):
        return (expected.ge is None or value >= expected.ge) and (expected.le is None or value <= expected.le)
    return True


def _describe(expected: inspect.Type) -> str:
    match expected:
        case inspect.LiteralType(values=values):
            return one_of(str(each) for each in values if each != "")
        case inspect.IntType(ge=int(least), le=int(most)):
            return f"a whole number from {least} to {most}"
        case inspect.IntType(ge=int(least)):
            return f"a whole number, {least} or more"
    return _EXPECTED.get(type(expected), ((), "a value"))[1]


def _complaint(value: Any, options: tuple[inspect.Type, ...]) -> str:
    wanted = dict.fromkeys(filter(None, map(_describe, options)))
    if "a number" in wanted:
        wanted.pop("a whole number", None)
    advice = ""
    if list(wanted) == ["a string"] and isinstance(value, int | float):
        reason = " (YAML reads y, n, yes, no, on and off as booleans)" if isinstance(value, bool) else ""
        advice = f": put it in quotes{reason}"
    elif isinstance(value, str) and any(_admits(option, _unquoted(value)) for option in options):
        advice = ": leave out the quotes"
    return f"expected {one_of(wanted)}, got {show(value)}{advice}"


def _unquoted(text: str) -> Any:
    if text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    return {"true": True, "false": False}.get(text, text)
