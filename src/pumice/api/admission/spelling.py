"""Finding typos, which would otherwise be ignored in silence and change where pods run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from pumice.api import pod_fields
from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.times import parse_duration
from pumice.api.wire import Json, printable

Fields: TypeAlias = Mapping[str, "Fields | Callable[[str], str | None] | None"]
"""Every real field at one place, each with what is known of its inside: more fields (of it, or of each of its items),
a function that may warn about the keys of a free mapping, or None if it is not looked into."""

VOLCANO_DURATIONS = ("volcano.sh/sla-waiting-time", "sla-waiting-time", "volcano.sh/cooldown-time")

_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods", "nvidia.com/gpu", "amd.com/gpu")
_LONGEST_WORD = 100
_OF_METADATA = ("metadata", "labels", "annotations", "namespace")


class PodSpecFields(dict[str, Any]):
    """The `Fields` of a pod's spec, where an unknown one makes the pod wait unless it is a slip."""


class OpenFields(dict[str, Any]):
    """Some of the `Fields` at a place. Others are taken to be real."""


def fields(leaves: str = "", **branches: Fields | Callable[[str], str | None]) -> Fields:
    return {**dict.fromkeys(leaves.split()), **branches}


def unknown_fields(value: Any, known: Fields, field: str = "") -> Iterator[FieldError]:
    for path, message in _unknown(value, known):
        yield FieldError(field + path if field else path.removeprefix("."), message)


def _unknown(value: Any, known: Fields, in_pod: bool = False) -> list[tuple[str, str]]:
    """Each warning, with its path below `value`. Most manifests have none, so a path is spelt only on the way back."""
    found: list[tuple[str, str]] = []
    in_pod = in_pod or type(known) is PodSpecFields
    if isinstance(value, list):
        for index, item in enumerate(value):
            if below := _unknown(item, known, in_pod):
                found += [(f"[{index}]{path}", message) for path, message in below]
    elif isinstance(value, dict):
        for name, member in value.items():
            if name not in known:
                if type(known) is OpenFields:
                    continue
                waits = in_pod and pod_fields.is_set(member) and not _is_slip(name, known)
                result = "so the pod will wait" if waits else f"ignored{_advice(name, known)}"
                found.append((f".{printable(name)}", f"unknown field, {result}"))
            elif (inside := known[name]) is None:
                continue
            elif not callable(inside):
                if below := _unknown(member, inside, in_pod):
                    found += [(f".{name}{path}", message) for path, message in below]
            elif isinstance(member, dict):
                for key, given in member.items():
                    if warning := inside(key) or (key in _VALUE_WARNINGS and _VALUE_WARNINGS[key](given)):
                        found.append((f".{name}[{printable(key)}]", warning))
    return found


def drop_slips(spec: Json) -> None:
    """Takes misspelt and misplaced fields out of a pod's spec, as any API server would. Others may be a later one's."""
    for each in list(pod_fields.find_unknown(spec)):
        if _is_slip(each.name, each.known):
            del each.parent[each.name]


def _is_slip(name: str, known: Fields) -> bool:
    is_misplaced = name in pod_fields.SPEC or name in pod_fields.CONTAINER or name in _OF_METADATA
    return is_misplaced or bool(_advice(name, known))


@memoized(1024)
def resource_warning(name: str) -> str | None:
    meant = nearest_resource(name)
    return f"unknown resource; did you mean {meant}?" if meant else None


def _millibytes_warning(amount: Any) -> str | None:
    if str(amount).endswith("m") and re.fullmatch(r"[1-9][0-9]{0,4}m", amount):
        return f"{amount} is in thousandths of a byte; did you mean {amount[:-1]}Mi?"
    return None


def _duration_warning(text: Any) -> str | None:
    """Volcano takes a manifest with a bad one, so it is no error."""
    try:
        parse_duration(str(text))
    except FieldError as error:
        return f"ignored: {error.message}"
    return None


_VALUE_WARNINGS: dict[str, Callable[[Any], str | None]] = {  # by the key in a free mapping
    **dict.fromkeys(("memory", "ephemeral-storage"), _millibytes_warning),
    **dict.fromkeys(VOLCANO_DURATIONS, _duration_warning),
}


def nearest_resource(name: str) -> str | None:
    if name in _RESOURCES:
        return None
    if name.lower() in ("gpu", "gpus"):
        return "nvidia.com/gpu"
    meant = nearest(name, _RESOURCES)
    # Vendors have real resources a letter or two from their best known one: nvidia.com/vgpu, nvidia.com/gpumem.
    if meant and "/" in meant and name.startswith(meant.removesuffix("gpu")):
        return meant if name.rpartition("/")[2].lower() in ("gpu", "gpus", "gup", "gp", "gpuu") else None
    return None if meant == "amd.com/gpu" and _distance(name.lower(), meant) > 1 else meant


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate of which `word` is most likely a misspelling, if any is near enough."""
    if len(word) > _LONGEST_WORD:
        return None
    allowed = 1 if len(word) <= 5 else 2 if len(word) <= 16 else 3
    similar = (each for each in candidates if abs(len(each) - len(word)) <= allowed)
    distance, best = min(((_distance(word.lower(), each.lower()), each) for each in similar), default=(0, None))
    return best if distance <= allowed else None


def _advice(name: str, known: Fields) -> str:
    meant = nearest(name, known)
    if meant is None:  # a real field, a level too high
        homes = (f"{key}.{name}" for key, inside in known.items() if isinstance(inside, Mapping) and name in inside)
        meant = next(homes, None)
    if meant is None and len(name) >= 4:  # a real field, cut short or drawn out
        meant = next((key for key in known if key[:24].lower().startswith(name[:24].lower())), None)
    return f"; did you mean {meant}?" if meant else ""


@memoized(4096)
def _distance(first: str, second: str) -> int:
    """How many letters must be added, dropped, changed or swapped with a neighbour."""
    before: list[int] = []
    above = list(range(len(second) + 1))
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (letter != other)))
            if i > 1 and j > 1 and letter == second[j - 2] and other == first[i - 2]:
                row[-1] = min(row[-1], before[j - 2] + 1)
        before, above = above, row
    return above[-1]
