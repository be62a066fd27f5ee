"""Kubernetes' rules for names, labels and annotations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

from pumice.api.admission.spelling import VOLCANO_DURATIONS, nearest
from pumice.api.checkpoints import CHECKPOINT_INTERVAL, LAST_CHECKPOINT, MOVABLE, START_UP_TIME
from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.pod_group import GROUP_ANNOTATION, MIN_MEMBER_ANNOTATION
from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.api.times import parse_duration, parse_time
from pumice.api.wire import one_of, printable, show

LARGEST_ANNOTATIONS = 256 * 1024
_DURATIONS = ("sim.pumice/submit-at", "sim.pumice/delete-at", "sim.pumice/run-for")
_ON_PODS = ("start-up", "checkpoint-every", "exit-code", "exit-reason", "waiting-reason", "resubmit", "ended-by")
_ON_NODES = ("fail-binds", "refuse-pods", "unreachable", "outages", "scale-up-to", "scale-up-takes")
_SIMULATOR = (*_DURATIONS, *(f"sim.pumice/{name}" for name in (*_ON_PODS, *_ON_NODES)))
_SHARING = (*VOLCANO_DURATIONS, "volcano.sh/preemptable", "volcano.sh/task-priority")
_DECLARED = (EXPECTED_RUN_TIME, CHECKPOINT_INTERVAL, START_UP_TIME, LAST_CHECKPOINT)
_ANNOTATIONS = (*_SIMULATOR, *_SHARING, GROUP_ANNOTATION, MIN_MEMBER_ANNOTATION, *_DECLARED, MOVABLE)

_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_ENDS = "that start and end with a letter or digit"


@dataclass(frozen=True, slots=True)
class Format:
    """A pattern for names or values, with the words that describe it in an error."""

    pattern: re.Pattern[str]
    description: str

    def check(self, text: str, field: str) -> tuple[FieldError, ...]:
        if self.pattern.fullmatch(text):
            return ()
        expected = f"expected {self.description}"
        return (FieldError(field, f"{expected}, got {show(text)}" if text else f"is required: {expected}"),)


DNS_LABEL = Format(re.compile(rf"(?!.{{64}}){_PART}"), f"up to 63 lower-case letters, digits and '-' {_ENDS}")
DNS_NAME = Format(
    re.compile(rf"(?!.{{254}}){_PART}(?:\.{_PART})*"), f"up to 253 lower-case letters, digits, '-' and '.' {_ENDS}"
)
LABEL_VALUE = Format(re.compile(rf"(?:{_WORD})?", re.ASCII), f"up to 63 letters, digits, '-', '_' and '.' {_ENDS}")
LABEL_KEY = Format(
    re.compile(rf"(?:(?![^/]{{254}}){_PART}(?:\.{_PART})*/)?{_WORD}", re.ASCII),
    "a key such as team or example.com/team, with up to 63 letters, digits, '-', '_' and '.' after the '/'",
)


def check_labels(labels: Mapping[str, str], field: str) -> Iterator[FieldError]:
    return chain.from_iterable(map(_check_label, labels, labels.values(), repeat(field)))


def check_unique_names(names: Iterable[tuple[str, str]], expected: Format) -> Iterator[FieldError]:
    seen = set()
    for field, name in names:
        yield from expected.check(name, field)
        if name and name in seen:
            yield FieldError(field, f"{show(name)} is used twice: each name must be different")
        seen.add(name)


@memoized(4096)
def _check_label(key: str, value: str, field: str) -> tuple[FieldError, ...]:
    place = f"{field}[{printable(key)}]"
    return LABEL_KEY.check(key, place) + LABEL_VALUE.check(value, place)


def check_annotations(annotations: Mapping[str, str], field: str) -> Iterator[FieldError]:
    size = 0
    for key, value in annotations.items():
        size += len(key) + len(value.encode())
        if faults := _check_annotation_key(key, field):
            yield from faults
        if (key in _DURATIONS or key in _DECLARED) and (key, value) != ("sim.pumice/run-for", "forever"):
            try:
                (parse_time if key == LAST_CHECKPOINT else parse_duration)(value)
            except FieldError as error:
                yield error.under(f"{field}[{key}]")
        elif key == MOVABLE and value not in ("true", "false"):
            yield FieldError(f"{field}[{key}]", f'expected "true" or "false", got {show(value)}')
    if size > LARGEST_ANNOTATIONS:
        yield FieldError(field, f"expected at most {LARGEST_ANNOTATIONS:,} bytes in all, got {size:,}")


@memoized(1024)
def _check_annotation_key(key: str, field: str) -> tuple[FieldError, ...]:
    return LABEL_KEY.check(key.lower(), f"{field}[{printable(key)}]")


@memoized(1024)
def annotation_warning(key: str) -> str | None:
    if key in _ANNOTATIONS:
        return None
    if key == "scheduling.volcano.sh/group-name":  # Volcano defines it, but does not go by it either
        return f"joins no pod to a PodGroup; did you mean {GROUP_ANNOTATION}?"
    if meant := nearest(key, _ANNOTATIONS):
        return f"unknown annotation, ignored; did you mean {meant}?"
    if key.startswith("sim.pumice/"):
        return f"unknown annotation, ignored; the simulator reads {one_of(_SIMULATOR)}"
    return None
