"""Cues: the `sim.pumice/*` annotations, which drive the clock. The scheduler never reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.times import parse_duration

PREFIX = "sim.pumice/"
SUBMIT_AT = f"{PREFIX}submit-at"
DELETE_AT = f"{PREFIX}delete-at"
RUN_FOR = f"{PREFIX}run-for"
EXIT_CODE = f"{PREFIX}exit-code"
FAIL_BINDS = f"{PREFIX}fail-binds"

ONLY_ON = {RUN_FOR: "Pod", EXIT_CODE: "Pod", FAIL_BINDS: "Node"}


def seconds(text: str) -> float:
    duration = parse_duration(text)
    if duration < 0:
        raise FieldError("", f"expected a duration of 0 or more, got {text!r}")
    return duration


def exit_code(text: str) -> int:
    if not _is_count(text) or int(text) > 255:
        raise FieldError("", f"expected an exit code from 0 to 255, got {text!r}")
    return int(text)


def bind_failures(text: str) -> float:
    if text != "always" and not _is_count(text):
        raise FieldError("", f"expected a whole number or 'always', got {text!r}")
    return math.inf if text == "always" else int(text)


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


_READERS: Mapping[str, Callable[[str], float]] = {
    SUBMIT_AT: seconds,
    DELETE_AT: seconds,
    RUN_FOR: seconds,
    EXIT_CODE: exit_code,
    FAIL_BINDS: bind_failures,
}


def read(name: str, text: str) -> float:
    """The value of any annotation that starts with `PREFIX`."""
    if name not in _READERS:
        nearest = get_close_matches(name, _READERS, n=1, cutoff=0.8)
        advice = f"did you mean {nearest[0]}?" if nearest else f"it knows {', '.join(_READERS)}"
        raise FieldError("", f"the simulator has no such annotation; {advice}")
    return _READERS[name](text)


def of_templates(value: Any, path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The annotations of every template below `value`, each with its field."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from of_templates(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "metadata" and isinstance(item, dict) and isinstance(item.get("annotations"), dict):
                yield f"{path}.metadata.annotations", item["annotations"]
            else:
                yield from of_templates(item, f"{path}.{key}")
