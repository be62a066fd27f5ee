"""How deeply JSON nests, found without recursion. Decoders recurse, and an API server stores 10,000 levels."""

from __future__ import annotations

import re

MAX_DEPTH = 100
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_CONTENT = bytes(set(range(256)) - set(b'[]{}"'))
_BARE_STRING = re.compile(rb'"[^"]*"')
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<open>[\[{])|(?P<close>[\]}])')


def nests_deeply(json: bytes) -> bool:
    if b"\\" in json:
        json = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Quotes that stand together have no bracket between them. Dropping them first leaves few strings to match.
    brackets = _BARE_STRING.sub(b"", json.translate(_BRACES_AS_BRACKETS, _CONTENT).replace(b'""', b""))
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # the innermost level
        if not brackets:
            break
    return bool(brackets)


def pruned(json: bytes) -> bytes:
    """With null for whatever lies far past the limit: it can then be decoded, and still `nests_deeply`."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(json):
        if token["open"]:
            depth += 1
            if depth == 2 * MAX_DEPTH:
                kept += [json[start : token.start()], b"null"]
        elif token["close"]:
            if depth == 2 * MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, json[start:]] if depth < 2 * MAX_DEPTH else kept)
