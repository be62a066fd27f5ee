"""YAML with kubectl's meaning, built from the events of PyYAML's parser.

kubectl follows neither YAML 1.1 nor 1.2: `y` and `on` are booleans and `0644` is octal, but `1e3` is a number while
`1:30` and dates are strings. The last of two equal keys wins, even over a merge that comes before it.
But where that would drop a whole manifest or configuration, because a `---` is missing, the document is refused.
"""

from __future__ import annotations

import base64
import binascii
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from pumice.api.manifests.places import Place, Unreadable
from pumice.api.memos import memoized
from pumice.api.nesting import MAX_DEPTH, TOO_DEEP
from pumice.api.wire import show

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TAG_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}

_ALIAS_GROWTH = 100  # roughly how many bytes a document may expand to, for each character that is written
_VALUE_OVERHEAD = 8
_FOREIGN_LINES = {
    r"\s*```": "has a Markdown fence: take out the lines with ```",
    r"\s*/[/*]": "has a comment that neither JSON nor YAML allows: take it out",
    r"<{7} |={7}$|>{7} ": "has the marks of a merge conflict",
}


@dataclass
class Reading:
    """What the documents of one file share.

    `09` is no octal number, so YAML 1.1 writers leave that string unquoted, while kubectl reads it as 9. A
    configuration never passes through kubectl, and no number in one is padded, so there it is text.
    """

    is_configuration: bool = False
    spare_bytes: int = 4_000_000  # that aliases may add beyond each document's own growth


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.capitalize(), word.upper())]


_WORDS: dict[str, Any] = {
    **dict.fromkeys(_spellings("y", "yes", "on", "true"), True),
    **dict.fromkeys(_spellings("n", "no", "off", "false"), False),
    **dict.fromkeys(_spellings("", "~", "null"), None),
    **dict.fromkeys((f"{sign}.{word}" for sign in ("", "+", "-") for word in _spellings("inf")), math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_PADDED = re.compile(r"0[0-7]*[89][0-9]*")


def load_exact(text: str, line: int, reading: Reading | None = None) -> Any:
    """The value of the one document in `text`, which starts on `line` of its file."""
    try:
        return _Builder(text, line, reading or Reading()).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, line) from None
    except yaml.reader.ReaderError as error:
        at = line + text.encode().count(b"\n", 0, error.position)
        coloured = "has a terminal's colour codes: turn colour off in the command that wrote it"
        raise Unreadable(coloured if "\x1b[" in text else f"is not valid YAML: {error.reason}", at) from None


def outline(text: str, line: int) -> Place:
    """The places in a document that is known to load."""
    try:
        return _place(yaml.compose(text, Loader=_Loader), line, line)
    except yaml.YAMLError:  # such as an anchor defined twice, which kubectl allows and the composer does not
        return Place(line)


def _place(node: yaml.Node | None, line: int, first_line: int) -> Place:
    def members() -> dict[str, Place]:
        if isinstance(node, yaml.SequenceNode):
            return {str(i): _place(v, first_line + v.start_mark.line, first_line) for i, v in enumerate(node.value)}
        found: dict[str, Place] = {}
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == "<<":
                for merged in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    found |= _place(merged, line, first_line).members
            else:
                found[str(key.value)] = _place(value, first_line + key.start_mark.line, first_line)
        return found

    return Place(line, members)


@memoized(4096)
def _resolve(text: str) -> Any:
    """What a scalar without quotes means."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text if text[0] == "." else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match[1] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _resolve_unless_padded(text: str) -> Any:
    return text if _PADDED.fullmatch(text) else _resolve(text)


class _Builder:
    """Builds the value of one document from the parser's events."""

    def __init__(self, text: str, line: int, reading: Reading) -> None:
        self._resolve = _resolve_unless_padded if reading.is_configuration else _resolve
        self._next = _Loader(text).get_event
        self._line = line
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self._size = 0
        self._deepest = 0
        self._reading = reading
        self._largest = reading.spare_bytes + _ALIAS_GROWTH * len(text)

    def document(self) -> Any:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        value = self._value(self._next(), 0)
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            raise self._fault(event, "expected a line of --- before another document")
        self._reading.spare_bytes = max(min(self._reading.spare_bytes, self._largest - self._size), 0)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._written(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        self._anchors.pop(event.anchor, None)
        value = self._written(event, depth)
        self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        self._size += _VALUE_OVERHEAD
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value)
            value = self._tagged(event) if event.tag else event.value if event.style else self._resolve(event.value)
            if type(value) is float and not math.isfinite(value):
                raise self._fault(event, f"{event.value} is not a number that JSON can hold: put it in quotes")
            return value
        self._descend(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        return [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: set[str] = set()  # a key may override a merged one
        repeated: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth)
            value = self._value(self._next(), depth)
            if key == "<<" and type(event) is yaml.ScalarEvent and not event.style:
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._fault(event, f"expected a mapping or a list of them after <<, got {show(merged)}")
                    mapping |= merged
            elif isinstance(key, str):
                if key in written:
                    repeated.setdefault(key, event)
                written.add(key)
                mapping[key] = value
            elif isinstance(key, int | float):
                mapping[str(key).lower()] = value
            else:
                advice = ": if this is a template, render it first" if isinstance(key, dict) else ""
                raise self._fault(event, f"expected a string as a key, got {show(key)}{advice}")
        if repeated:
            self._refuse_joined(repeated, depth)
        return mapping

    def _refuse_joined(self, repeated: dict[str, Any], depth: int) -> None:
        """`repeated` has the event at which each key of a mapping is written for the second time."""
        key, event = next(iter(repeated.items()))
        if depth == 1 and ("kind" in repeated or self._reading.is_configuration):
            advice = "if another document starts here, put a line of --- above it"
            raise self._fault(event, f"{show(key)} is given twice, so the first would be lost: {advice}")
        if "kind" in repeated and "metadata" in repeated:
            advice = "if another item of a list starts here, begin it with a dash"
            raise self._fault(event, f"{show(key)} is given twice, so the first would be lost: {advice}")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._fault(event, f"*{event.anchor} needs a finished &{event.anchor} earlier in the same document")
        value, size, height = self._anchors[event.anchor]
        self._descend(event, depth + height)
        self._size += size
        if self._size > self._largest:
            self._reading.spare_bytes = 0
            raise self._fault(event, f"aliases expand this document to more than {_ALIAS_GROWTH} times its size")
        return value

    def _tagged(self, event: Any) -> Any:
        tag = event.tag.removeprefix(_TAG)
        if tag == "binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode(errors="replace")
            except (binascii.Error, ValueError):
                raise self._fault(event, f"expected base64 after !!binary, got {show(event.value)}") from None
        if tag not in _TAG_TYPES:
            return event.value
        if type(value := self._resolve(event.value)) not in _TAG_TYPES[tag]:
            raise self._fault(event, f"{show(event.value)} cannot be read as !!{tag}")
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while type(event := self._next()) is not end:
            yield event

    def _descend(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._fault(event, TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _fault(self, event: Any, message: str) -> Unreadable:
        return Unreadable(message, self._line + event.start_mark.line)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> Unreadable:
    lines = text.rstrip().split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    message = f"is not valid YAML: {error.problem}"
    if "nesting depth" in message:  # some versions of the parser look ahead, and stop first
        message = TOO_DEEP
    elif foreign := _foreign_line(lines, index):
        index, message = foreign
    elif re.match(r"[ -]*\t", lines[index]):
        message = "is indented with a tab: YAML allows only spaces"
    elif blank := [at for at in range(max(index - 1, 0), index + 1) if re.search(r"(?:^|:) *\xa0", lines[at])]:
        # The parser takes it for part of a word, and may stumble only on the next line.
        index, message = blank[0], "has a no-break space (U+00A0), as text pasted from a page may: use a plain one"
    elif "{{" in lines[index]:
        message += ": if this is a template, render it first"
    elif error.context and error.context_mark and error.context_mark.line != index:
        message += f" ({error.context} that starts on line {first_line + error.context_mark.line})"
    return Unreadable(message, first_line + index)


def _foreign_line(lines: list[str], index: int) -> tuple[int, str] | None:
    """The parser may read such a line as a word, and stumble only a little later."""
    nearby = range(index, max(index - 3, -1), -1)
    return next(
        ((at, told) for at in nearby for form, told in _FOREIGN_LINES.items() if re.match(form, lines[at])), None
    )
