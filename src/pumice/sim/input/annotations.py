"""The `sim.pumice/*` annotations, which drive the clock. The scheduler never reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.formats import BY_DELETION, BY_EVICTION, BY_JOB
from pumice.api.times import parse_duration

SUBMIT_AT = "sim.pumice/submit-at"
DELETE_AT = "sim.pumice/delete-at"
RUN_FOR = "sim.pumice/run-for"
START_UP = "sim.pumice/start-up"
CHECKPOINT_EVERY = "sim.pumice/checkpoint-every"
EXIT_CODE = "sim.pumice/exit-code"
EXIT_REASON = "sim.pumice/exit-reason"
WAITING_REASON = "sim.pumice/waiting-reason"
RESUBMIT = "sim.pumice/resubmit"
ENDED_BY = "sim.pumice/ended-by"
FAIL_BINDS = "sim.pumice/fail-binds"
REFUSE_PODS = "sim.pumice/refuse-pods"
UNREACHABLE = "sim.pumice/unreachable"
OUTAGES = "sim.pumice/outages"
SCALE_UP_TO = "sim.pumice/scale-up-to"
SCALE_UP_TAKES = "sim.pumice/scale-up-takes"

FOREVER = "forever"

_LARGEST_POOL = 10_000

ONLY_ON = {
    **dict.fromkeys(
        (RUN_FOR, START_UP, CHECKPOINT_EVERY, EXIT_CODE, EXIT_REASON, WAITING_REASON, RESUBMIT, ENDED_BY), "Pod"
    ),
    **dict.fromkeys((FAIL_BINDS, REFUSE_PODS, SCALE_UP_TO, SCALE_UP_TAKES, UNREACHABLE, OUTAGES), "Node"),
}


def seconds(text: str) -> float:
    duration = parse_duration(text)
    if duration < 0:
        raise FieldError("", f"expected a duration of 0 or more, got {text!r}")
    return duration


def run_time(text: str) -> float:
    return math.inf if text == FOREVER else seconds(text)


def spans(text: str) -> list[tuple[float, float]]:
    """In order of time. Those that overlap or touch are one."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(_span(each.strip()) for each in text.split(",") if each.strip()):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def exit_code(text: str) -> int:
    if not _is_count(text) or int(text) > 255:
        raise FieldError("", f"expected an exit code from 0 to 255, got {text!r}")
    return int(text)


def how_often(text: str) -> float:
    if text != "always" and not _is_count(text):
        raise FieldError("", f"expected a whole number or 'always', got {text!r}")
    return math.inf if text == "always" else int(text)


def pool_size(text: str) -> int:
    if not _is_count(text) or int(text) > _LARGEST_POOL:
        raise FieldError("", f"expected a number of nodes from 0 to {_LARGEST_POOL:,}, got {text!r}")
    return int(text)


def is_resubmitted(annotations: Mapping[str, str]) -> bool:
    return annotations.get(RESUBMIT) == "true"


def _span(text: str) -> tuple[float, float]:
    try:
        start, end = (seconds(each.strip()) for each in text.split("-"))
    except (FieldError, ValueError):
        raise FieldError("", f"expected spans such as 1h-3h,90h-91h, got {text!r}") from None
    if end <= start:
        raise FieldError("", f"expected a span that ends after it starts, got {text!r}")
    return start, end


def _interval(text: str) -> float:
    if (duration := parse_duration(text)) <= 0:
        raise FieldError("", f"expected a duration of more than 0, got {text!r}")
    return duration


def _switch(text: str) -> bool:
    if text not in ("true", "false"):
        raise FieldError("", f"expected 'true' or 'false', got {text!r}")
    return text == "true"


def _cause(text: str) -> bool:
    if text not in (BY_EVICTION, BY_JOB, BY_DELETION):
        raise FieldError("", f"expected {BY_EVICTION}, {BY_JOB} or {BY_DELETION}, got {text!r}")
    return True


def _reason(text: str) -> bool:
    if not (text.isascii() and text.isalnum()):
        raise FieldError("", f"expected one word, such as OOMKilled or ImagePullBackOff, got {text!r}")
    return True


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


READERS: Mapping[str, Callable[[str], Any]] = {
    SUBMIT_AT: seconds,
    DELETE_AT: seconds,
    RUN_FOR: run_time,
    ENDED_BY: _cause,
    START_UP: seconds,
    CHECKPOINT_EVERY: _interval,
    EXIT_CODE: exit_code,
    EXIT_REASON: _reason,
    WAITING_REASON: _reason,
    RESUBMIT: _switch,
    FAIL_BINDS: how_often,
    REFUSE_PODS: how_often,
    UNREACHABLE: _switch,
    OUTAGES: spans,
    SCALE_UP_TO: pool_size,
    SCALE_UP_TAKES: seconds,
}


def of_templates(value: Any, path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The annotations of every template below `value`, each with its field."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from of_templates(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "metadata" and isinstance(item, dict) and isinstance(item.get("annotations"), dict):
                yield f"{path}.metadata.annotations", item["annotations"]
            elif key == "annotations" and isinstance(item, dict):  # a Spark role has no metadata
                yield f"{path}.annotations", item
            elif isinstance(item, (dict, list)) and key != "containers":  # the bulk of a template, and none is in there
                yield from of_templates(item, f"{path}.{key}")
