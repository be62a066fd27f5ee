"""The documents of kinds that pumice does not read."""

from __future__ import annotations

from collections import Counter
from typing import Any

import msgspec

from pumice.api.wire import Json

_COPIES_TEMPLATES = ("kueue.x-k8s.io/",)  # its Workloads describe other objects' pods, and make none


class Skipped(Counter[str]):
    """How many there were of each kind. Those `with_pods` would make pods, which every answer then lacks."""

    def __init__(self, *counts: Any) -> None:
        super().__init__(*counts)
        self.with_pods: Counter[str] = Counter()

    def as_json(self) -> Json:
        counts = {"skipped": self, "incomplete": self.with_pods}
        return {name: dict(sorted(each.items())) for name, each in counts.items() if each}


def makes_pods(api_version: str, raw: bytes) -> bool:
    """Whether there is a pod template in its `spec`."""
    if b'"containers"' not in raw or api_version.startswith(_COPIES_TEMPLATES):
        return False
    values = [msgspec.json.decode(raw).get("spec")]
    for value in values:
        if isinstance(value, dict):
            if isinstance(value.get("containers"), list) and value["containers"]:
                return True
            values += value.values()
        elif isinstance(value, list):
            values += value
    return False
