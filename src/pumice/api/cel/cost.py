"""An upper estimate of the work that an expression could do, from its syntax tree.

The evaluator counts only iterations. A few variables that each repeat the last make a value of gigabytes with none,
in native code that cannot be stopped, and the API server lets some such expressions through.

The tree comes as protobuf, and the numbers below are those of the fields in CEL's `syntax.proto`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_MOST_WORK = 5_000_000
_MOST_ITERATIONS = 10_000  # the evaluator's own limit
_LONGEST_RANGE = 1_000_000  # as is this
_LONGEST_ATTRIBUTE = 64
_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
_TESTS = frozenset(("_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "size", "matches"))
_PAIRWISE = frozenset(("distinct", "sets.contains", "sets.intersects", "sets.equivalent", "matches"))


class _Size(NamedTuple):
    """At most so many characters and values: in all, in one item, and how many items."""

    total: int
    item: int
    items: int


def is_affordable(serialized: bytes) -> bool:
    """`serialized` is an expression that was parsed and not checked."""
    estimate = _Estimate()
    estimate.size(_fields(_fields(serialized)[2][0])[2][0], {}, 1)
    return estimate.work <= _MOST_WORK


class _Estimate:
    """A walk over a syntax tree that adds up its work."""

    work = 0

    def size(self, expression: bytes, scope: Mapping[bytes, _Size], repeats: int) -> _Size:
        if self.work > _MOST_WORK:
            return _any(1)
        sort, [content] = next(each for each in _fields(expression).items() if each[0] >= _CONSTANT)
        node = _fields(content)
        if sort == _CONSTANT:
            size = _any(len(content) - 1)
        elif sort == _NAME:
            size = scope.get(node[1][0], _any(_LONGEST_ATTRIBUTE))
        elif sort == _LOOP:
            size = self._loop(node, scope, repeats)
        else:
            parts = [self.size(child, scope, repeats) for child in _children(sort, node)]
            total = sum(part.total for part in parts)
            if sort == _CALL:
                size = self._call(node, parts, repeats)
            else:
                size = (
                    _any(total) if sort == _SELECT else _Size(total + 1, max(parts, default=_any(0)).total, len(parts))
                )
        self.work += size.total * repeats
        return size

    def _call(self, node: Mapping[int, list[Any]], parts: Sequence[_Size], repeats: int) -> _Size:
        name, total = node[2][0].decode(), sum(part.total for part in parts)
        if name in _PAIRWISE or f"sets.{name}" in _PAIRWISE:
            self.work += parts[-1].items * parts[-min(2, len(parts))].total * repeats
        if name in _TESTS:
            return _any(1)
        if name in ("_[_]", "_[?_]"):
            return _any(parts[0].item)
        if name in ("_+_", "_?_:_", "orValue"):
            return _Size(total, max(part.item for part in parts), sum(part.items for part in parts))
        if name == "range":
            literal = _fields(node[3][0])[_CONSTANT] if node[3] else []
            count = min([_LONGEST_RANGE, *(number for each in literal for number in _fields(each)[3])])
            return _Size(count, 1, count)
        if name in ("replace", "join") and len(parts) > 1:
            return _any((parts[0].total + 1) * parts[1 if name == "join" else 2].total)
        return _any(total * 10 if name == "format" else total)

    def _loop(self, node: Mapping[int, list[Any]], scope: Mapping[bytes, _Size], repeats: int) -> _Size:
        """Every macro is one, `cel.bind` too: its range is empty, and its variable is the accumulator."""
        over, start = self.size(node[2][0], scope, repeats), self.size(node[4][0], scope, repeats)
        accumulator = node[3][0]
        inner = {**scope, **dict.fromkeys(node[1] + node[8], _any(over.item)), accumulator: _any(0)}
        step = self.size(node[6][0], inner, min(repeats * over.items, _MOST_ITERATIONS))
        rounds = min(over.items, _MOST_ITERATIONS)
        grown = _Size(start.total + rounds * step.total, max(start.item, step.item), start.items + rounds * step.items)
        return self.size(node[7][0], {**scope, accumulator: grown}, repeats)


def _children(sort: int, node: Mapping[int, list[Any]]) -> list[bytes]:
    if sort == _MAP:
        return [part for entry in map(_fields, node[2]) for part in entry[3] + entry[4]]
    return node[1] + node[3] if sort == _CALL else node[1]


def _any(total: int) -> _Size:
    return _Size(total, total, total)


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """By number: whole numbers as such, and anything else as bytes."""
    fields, at = defaultdict[int, list[Any]](list), 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, at = (8, at) if tag & 7 == 1 else _varint(message, at)  # a double has no length before it
        fields[tag >> 3].append(message[at : at + number] if tag & 7 else number)
        at += number if tag & 7 else 0
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    end = next(index for index in range(at, len(message)) if message[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[at:end])), end
