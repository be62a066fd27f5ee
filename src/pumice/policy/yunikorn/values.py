"""The values of a `queues.yaml`. Any scalar will do for text, and an unknown key is an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.quantity import millis
from pumice.api.times import parse_duration
from pumice.api.wire import one_of, show
from pumice.plugins.yunikorn.config import Properties
from pumice.policy.settings import Setting, suggestion

_AMOUNT = re.compile(r"([0-9]{1,19})\s*(m|[kMGTPE]|[KMGTPE]i)?")


def keys(setting: Setting, *known: str) -> list[str]:
    """The keys of a mapping, which must be among those that are `known`, if any are."""
    if not isinstance(setting.value, dict):
        if setting.given:
            setting.error(f"expected a mapping, got {show(setting.value)}")
        return []
    for key in setting.value:
        if known and key not in known:
            hint = f"; did you mean {key.lower()}?" if key.lower() in known else suggestion(key, known)
            setting[key].error(f"unknown key{hint or f': expected {one_of(known)}'}")
    return list(setting.value)


def items(setting: Setting) -> list[Setting]:
    if setting.given and not isinstance(setting.value, list):
        setting.error(f"expected a list, got {show(setting.value)}")
    return setting.items()


def text(setting: Setting) -> str:
    if isinstance(setting.value, dict | list):
        setting.error(f"expected text, got {show(setting.value)}")
        return ""
    if isinstance(setting.value, bool):
        return str(setting.value).lower()
    return str(setting.value) if setting.given else ""


def switch(setting: Setting, *, default: bool = False) -> bool:
    if setting.given and not isinstance(setting.value, bool):
        setting.error(f"expected true or false, got {show(setting.value)}")
    return setting.value if isinstance(setting.value, bool) else default


def count(setting: Setting) -> int:
    if type(setting.value) is int and setting.value >= 0:
        return setting.value
    if setting.given:
        setting.error(f"expected a whole number, 0 or more, got {show(setting.value)}")
    return 0


def resource_name(key: str) -> str:
    return "cpu" if key == "vcore" else key


def amounts(setting: Setting) -> dict[str, int]:
    """By Kubernetes' names, and in pumice's units."""
    read = {}
    for key in keys(setting):
        match = _AMOUNT.fullmatch(text(setting[key]).strip())
        if key == "cpu":
            setting[key].warn("has no effect: CPUs are called vcore")
        elif match is None or (match[2] == "m" and key != "vcore"):
            examples = "2 or 500m" if key == "vcore" else "2, 500M or 4Gi"
            setting[key].error(
                f"expected a whole number with a unit if any, such as {examples}, got {show(setting[key].value)}"
            )
        else:
            read[resource_name(key)] = millis("".join(match.groups(""))) // (1 if key == "vcore" else 1000)
    return read


def _choice(**meanings: dict[str, bool]) -> Callable[[str], Mapping[str, Any]]:
    def read(value: str) -> Mapping[str, Any]:
        if value.lower() not in meanings:
            raise FieldError("", f"expected {one_of(meanings)}, got {show(value)}")
        return meanings[value.lower()]

    return read


def _number(field: str, least: int) -> Callable[[str], Mapping[str, Any]]:
    def read(value: str) -> Mapping[str, Any]:
        if not re.fullmatch(r"[+-]?[0-9]{1,10}", value) or not least <= int(value) < 2**31:
            raise FieldError("", f"expected a whole number from {least} to {2**31 - 1}, got {show(value)}")
        return {field: int(value)}

    return read


def _delay(field: str, *, may_be_zero: bool = False) -> Callable[[str], Mapping[str, Any]]:
    def read(value: str) -> Mapping[str, Any]:
        if (seconds := parse_duration(value)) < 0 or not (seconds or may_be_zero):
            raise FieldError("", f"expected a duration above 0, got {show(value)}")
        return {field: seconds}

    return read


_PROPERTIES = {
    "application.sort.policy": _choice(
        fifo={"sorts_fairly": False}, fair={"sorts_fairly": True}, stateaware={"sorts_fairly": False}
    ),
    "application.sort.priority": _choice(enabled={"sorts_by_priority": True}, disabled={"sorts_by_priority": False}),
    "priority.offset": _number("priority_offset", -(2**31)),
    "priority.policy": _choice(default={}, fence={"is_priority_fence": True}),
    "preemption.policy": _choice(
        default={"is_preemptable": True},
        fence={"is_preemptable": True, "is_preemption_fence": True},
        disabled={"is_preemptable": False},
    ),
    "preemption.delay": _delay("preemption_delay"),
    "quota.preemption.delay": _delay("quota_preemption_delay", may_be_zero=True),
    "application.unschedasks.backoff": _number("backoff_asks", 0),
    "application.unschedasks.backoff.delay": _delay("backoff_delay"),
}


def properties(setting: Setting, parent: Properties) -> Properties:
    found = replace(parent, priority_offset=0, is_priority_fence=False, is_preemption_fence=False)
    for key in keys(setting):
        if key not in _PROPERTIES:
            setting[key].warn(f"unknown property, ignored{suggestion(key, _PROPERTIES)}")
            continue
        try:
            found = replace(found, **_PROPERTIES[key](text(setting[key])))
        except FieldError as error:
            setting[key].warn(f"is ignored: {error.message}")
    return found
