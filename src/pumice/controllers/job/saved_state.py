"""What the controller must remember about a Job and cannot read from its pods.

It is kept in `status.controlledResources`, the one open map in Volcano's schema for the status. There it changes in
the same write as the phase and the retry count, so no crash can part them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pumice.api.job import Action
from pumice.controllers.job.pods import PodSet, read_set, spell_set

_PREFIX = "pumice/"
_DELAY = re.compile(rf"({'|'.join(Action)}) at ([0-9]{{1,12}}(?:\.[0-9]+)?)")
_OCCURRENCE = re.compile(r"(\w+)\.([-a-z0-9]*)\.([0-9]{1,6})")


class Occurrence(NamedTuple):
    """An event, and the pod that raised it. An event of the whole Job has no task."""

    event: str
    task: str = ""
    pod: int = 0


class Delay(NamedTuple):
    """An action that waits for its policy's timeout."""

    action: Action
    due: float


@dataclass(slots=True)
class SavedState:
    """The controller's entries in a Job's `controlledResources`."""

    spec: str = ""  # GENERATION:DIGEST of the fields that may not change
    command: str = ""  # the UID of the last Command that was carried out
    seen: dict[str, PodSet] = field(default_factory=dict)  # by task: one of these that is missing was evicted
    restarting: dict[str, PodSet] = field(default_factory=dict)  # by task: to be deleted, even if they have ended
    succeeded: dict[str, PodSet] = field(default_factory=dict)  # by task: not to be made again, though they go
    refused: dict[str, PodSet] = field(default_factory=dict)  # by task: refused by a kubelet, and not started since
    refused_since: int = 0  # when the first of those was
    delays: dict[Occurrence, Delay] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)  # the entries that Volcano writes too

    @staticmethod
    def read(entries: Mapping[str, str]) -> SavedState:
        saved = SavedState()
        for key, value in entries.items():
            topic, _, rest = key.removeprefix(_PREFIX).partition(".")
            if not key.startswith(_PREFIX):
                saved.resources[key] = value
            elif topic == "spec":
                saved.spec = value
            elif topic == "command":
                saved.command = value
            elif topic == "seen":
                saved.seen[rest] = read_set(value)
            elif topic == "restarting":
                saved.restarting[rest] = read_set(value)
            elif topic == "succeeded":
                saved.succeeded[rest] = read_set(value)
            elif topic == "refused":
                saved.refused[rest] = read_set(value)
            elif topic == "refused-since" and re.fullmatch("[0-9]{1,12}", value):
                saved.refused_since = int(value)
            elif topic == "delay" and (what := _OCCURRENCE.fullmatch(rest)) and (when := _DELAY.fullmatch(value)):
                saved.delays[Occurrence(what[1], what[2], int(what[3]))] = Delay(Action(when[1]), float(when[2]))
        return saved

    def entries(self) -> dict[str, str]:
        entries = self.resources.copy()
        for topic, value in (("spec", self.spec), ("command", self.command), ("refused-since", self.refused_since)):
            if value:
                entries[_PREFIX + topic] = str(value)
        by_topic = {
            "seen": self.seen,
            "restarting": self.restarting,
            "succeeded": self.succeeded,
            "refused": self.refused,
        }
        for topic, sets in by_topic.items():
            for task, pods in sets.items() if sets else ():
                if pods:
                    entries[f"{_PREFIX}{topic}.{task}"] = spell_set(pods)
        for (event, task, pod), (action, due) in self.delays.items():
            entries[f"{_PREFIX}delay.{event}.{task}.{pod}"] = f"{action} at {due:.3f}"
        return entries
