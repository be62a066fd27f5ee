"""What a client with Go's types changes in an object that it reads and writes back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.quantity import millis
from pumice.api.times import parse_duration

_READERS: dict[str, Callable[[str], float]] = {
    **dict.fromkeys(("requests", "limits", "overhead", "sizeLimit", "divisor"), millis),
    **dict.fromkeys(("timeout", "runningEstimate"), parse_duration),
}
_CONTAINERS = (dict, list)
_VERBATIM = frozenset(("labels", "annotations", "nodeSelector", "matchLabels", "plugins"))
_SET_THOUGH_ZERO = frozenset(  # pointers in Go, for which 0 or false is not the same as nothing
    (
        *("ttlSecondsAfterFinished", "highestTierAllowed", "terminationGracePeriodSeconds", "tolerationSeconds"),
        *("runAsUser", "runAsGroup", "fsGroup", "allowPrivilegeEscalation", "automountServiceAccountToken"),
        *("enableServiceLinks", "hostUsers"),
    )
)


def meaning(value: Any, read: Callable[[str], float] | None = None) -> Any:
    """Plain data less its empty fields, with quantities and durations as numbers: for comparing, and nothing else."""
    if isinstance(value, dict):
        kept = {}
        for name, field in value.items():
            reader = read or _READERS.get(name)
            is_plain = name in _VERBATIM or not (reader or isinstance(field, _CONTAINERS))
            meant = field if is_plain else meaning(field, reader)
            if meant or (meant == 0 and name in _SET_THOUGH_ZERO):
                kept[name] = meant
        return kept
    if isinstance(value, list):
        return [meaning(each) for each in value]
    if read is None or not value:
        return value
    try:
        return read(str(value))
    except FieldError:
        return value
