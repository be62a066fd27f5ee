"""Splitting YAML text into documents, and turning each into JSON by the quickest way that keeps its meaning.

yaml-rs is several times faster than the exact path, but reads YAML 1.2. It gets only text in which nothing could mean
something else to kubectl, and whatever it refuses, such as a key given twice, goes to the exact path, which has the
last word.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import yaml_rs

from pumice.api.manifests.places import Place, Unreadable
from pumice.api.manifests.yaml_exact import Reading, load_exact, outline
from pumice.api.nesting import MAX_DEPTH

_SEPARATOR = re.compile(r"\n\ufeff?---(?=[ \t\n#])")
_PREAMBLE = re.compile(r"(?:[ \t]*(?:#.*)?\n|%.*\n)*+")
_ITEMS = re.compile(r"^items:\n(?=- )", re.MULTILINE)
_ITEMS_END = re.compile(r"\n(?![ \n#]|- )")
_ITEM_START = re.compile(r"\n(?=- )")
_NO_BREAK_INDENT = re.compile(r"\n *\xa0")

_ODD_CHARACTER = re.compile(r"[\x00-\t\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\U0010ffff]")
_ORDINARY_BYTES = bytes([ord("\n"), *range(0x20, 0x7F)])
_END = r"(?=[ ]*(?:[\n,\]}]|:\s)|[ ]+\#)"
# Its branches: anchors, tags, merges and other indicators; block scalars but the plainest; booleans and nulls that
# only one version has; and numbers but the plainest.
# The first character of a word is matched first, and only then told apart, because the search for it is quick.
_AMBIGUOUS = re.compile(
    rf"""[-+._0-9yYnNoOTF&*!<?%@`|>:] (?<![^\s\[{{,].) (?:
          (?<=[&*!<?%@`:])
        | (?<=[|>]) (?!-?\n[ ]+[^\s])
        | (?<=[yYnNoOTF]) (?i:es|o|n|ff|rue|alse|ULL(?<!null))? {_END} (?<!null)
        | (?<=[-+._0-9]) (?<!-(?=\s)) (?!(?<=[1-9])[0-9]{{0,14}}{_END}|(?<=0)(?:\.[0-9]{{0,3}}[1-9])?{_END})
          (?: [0-9_]*+\.?[0-9_]*+(?:[eE][-+_]*[0-9_]+)?
            | (?<=[-+_0])[0_]*[xXoObB][-+]?[0-9a-fA-F_]+
            | \.?(?i:inf|nan) ) {_END}
    )""",
    re.VERBOSE,
)
_FLOW_START = re.compile(r"[\[{](?<![^\s].)(?![\]}]\n)")
_ONE_LINE_FLOW = re.compile(r"""(?:[\w./ ,\[\]{}-]|(?<=[\w"]):(?=[ ])|"[^"\\\n]*")*+(?<=[\]}])\n""")


def split_yaml(text: str) -> Iterator[tuple[str, int]]:
    """The text of each document that is not empty, with the line on which it starts."""
    line = 0
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    for chunk in _SEPARATOR.split("\n" + text.removesuffix("\n") + "\n--- "):
        chunk += "\n"
        preamble = _PREAMBLE.match(chunk)
        assert preamble
        if preamble.end() < len(chunk):
            yield chunk[preamble.end() :], line + preamble[0].count("\n")
        line += chunk.count("\n")


def likely_mistakes(text: str, line: int) -> Iterator[tuple[str, int]]:
    """What is valid, and read as kubectl reads it, but hardly what was meant. Each comes with its line."""
    if "\xa0" in text and (found := _NO_BREAK_INDENT.search(text)):
        at = line + text.count("\n", 0, found.end())
        yield "is indented with no-break spaces, as text from a web page is; YAML needs plain ones", at


def yaml_to_json(text: str, line: int, reading: Reading) -> tuple[bytes, Place]:
    if not reading.is_configuration and (items := _ITEMS.search(text)):
        # If the pieces do not stand alone, because of an alias or a fault, the whole is read instead.
        with suppress(Unreadable):
            return _list_to_json(text, items.start(), items.end(), line, reading)
    return _to_json(text, line, reading), _lazy_place(text, line)


def load_fast(text: str) -> bytes | None:
    """The document as JSON, or None if only the exact path can tell what it means."""
    if text.encode().translate(None, _ORDINARY_BYTES) and _ODD_CHARACTER.search(text):
        return None
    if _AMBIGUOUS.search(text) or _may_nest_deeply(text) or not _flows_are_simple(text):
        return None
    try:
        value: Any = yaml_rs.loads(text, parse_datetime=False)
        return msgspec.json.encode(value) if isinstance(value, dict) else None
    except (ValueError, TypeError):
        return None


def _to_json(text: str, line: int, reading: Reading) -> bytes:
    fast = None if reading.is_configuration else load_fast(text)
    return fast or msgspec.json.encode(load_exact(text, line, reading))


def _lazy_place(text: str, line: int) -> Place:
    return Place(line, lambda: outline(text, line).members)


def _may_nest_deeply(text: str) -> bool:
    """In block style, two levels take a column at least."""
    return " " * (MAX_DEPTH // 2) in text or "- - - " in text


def _flows_are_simple(text: str) -> bool:
    position = 0
    while start := _FLOW_START.search(text, position):
        flow = _ONE_LINE_FLOW.match(text, start.start())
        if flow is None or flow[0].count("[") + flow[0].count("{") > MAX_DEPTH // 4:
            return False
        position = flow.end()
    return True


def _list_to_json(text: str, key: int, first: int, line: int, reading: Reading) -> tuple[bytes, Place]:
    """A list as kubectl writes it, an item at a time: that bounds memory, and one odd item slows only itself."""
    end = _ITEMS_END.search(text, first)
    assert end
    frame = f"{text[:key]}items: 0\n{text[end.end() :]}"
    header = load_exact(frame, line, reading)
    if not isinstance(header, dict) or header.get("items") != 0 or "*" in frame:
        raise Unreadable("is not a plain list", line)
    items, places = [], {}
    item_line = line + text.count("\n", 0, first)
    for index, piece in enumerate(_ITEM_START.split(text[first : end.start()])):
        item = f" {piece[1:]}\n"
        items.append(msgspec.Raw(_to_json(item, item_line, reading)))
        places[str(index)] = _lazy_place(item, item_line)
        item_line += item.count("\n")
    members = {"items": Place(line + text.count("\n", 0, key), lambda: places)}
    return msgspec.json.encode(header | {"items": items}), Place(line, lambda: members)
