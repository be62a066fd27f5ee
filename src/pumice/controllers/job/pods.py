"""A Job's pods, indexed so that a reconcile costs the same for five pods as for five thousand.

A set of a task's pods is an integer, in which bit N stands for the pod of index N.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from pumice.api.job import MOST_PODS
from pumice.api.memos import memoized
from pumice.api.pod import Pod

VERSION_ANNOTATION = "volcano.sh/job-version"

_SPARE_SUFFIX = re.compile(r"-r[0-9]+$")

PodSet = int
_Key = TypeVar("_Key")


@dataclass(slots=True)
class TaskPods:
    """The pods of one task, as sets by state."""

    pods: dict[int, Pod] = field(default_factory=dict)
    present: PodSet = 0
    terminating: PodSet = 0  # these are in no phase below
    terminating_by_deadline: dict[float, PodSet] = field(default_factory=dict)
    evicted: PodSet = 0  # Failed, but not of themselves, and yet to be deleted. These are in no phase either
    refused: PodSet = 0  # by their kubelets. They never ran, so they count as Pending
    phases: defaultdict[str, PodSet] = field(default_factory=lambda: defaultdict(int))
    ready: PodSet = 0
    pending_since: dict[float, PodSet] = field(default_factory=dict)
    by_version: dict[int, PodSet] = field(default_factory=dict)
    failed_by_code: dict[int | None, PodSet] = field(default_factory=dict)
    restarts: int = 0  # of containers, in the pods that are still at work
    cleared: PodSet = 0  # they succeeded, and are terminating or gone. Each reconcile sets it from the saved state
    abandoned: dict[str, Pod] = field(default_factory=dict)  # by name: they exist, and are in none of the sets

    @property
    def succeeded(self) -> PodSet:
        return self.phases["Succeeded"] | self.cleared

    @property
    def ended(self) -> PodSet:
        return self.phases["Succeeded"] | self.phases["Failed"]

    @property
    def unfinished(self) -> PodSet:
        return self.present & ~self.terminating & ~self.ended & ~self.evicted

    def older_than(self, version: int) -> PodSet:
        return sum(pods for made_in, pods in self.by_version.items() if made_in < version) if version else 0

    def oldest(self, pending: PodSet) -> int:
        since = min(since for since, pods in self.pending_since.items() if pods & pending)
        return lowest(self.pending_since[since] & pending)

    def add(self, index: int, pod: Pod) -> None:
        """Of two pods with one index, the one that is to go first is abandoned."""
        if (other := self.pods.get(index)) is not None:
            if (pod.deleted or math.inf) <= (other.deleted or math.inf):
                self.abandoned[pod.name] = pod
                return
            self.abandon(index)
        self.pods[index] = pod
        self._flip(1 << index, pod, +1)

    def abandon(self, index: int) -> None:
        self.abandoned[self.pods[index].name] = self.pods[index]
        self.remove(index)

    def free_name(self, usual: str) -> str:
        """The usual name of a pod or, while an abandoned pod has that, a spare one."""
        if usual not in self.abandoned:
            return usual
        return next(name for serial in itertools.count(1) if (name := f"{usual}-r{serial}") not in self.abandoned)

    def remove(self, index: int) -> None:
        self._flip(1 << index, self.pods.pop(index), -1)

    def _flip(self, bit: PodSet, pod: Pod, sign: int) -> None:
        status = pod.status
        self.present ^= bit
        if (version := _number(pod.annotations.get(VERSION_ANNOTATION, ""))) is not None:
            _flip_under(self.by_version, version, bit)
        if pod.deleted is not None:
            self.terminating ^= bit
            _flip_under(self.terminating_by_deadline, pod.deleted, bit)
            return
        if status.evicted:
            self.evicted ^= bit
            return
        phase = status.phase
        if status.refused:
            self.refused ^= bit
            phase = "Pending"
        self.phases[phase] ^= bit
        if phase == "Pending":
            _flip_under(self.pending_since, pod.created, bit)
        elif phase == "Failed":
            _flip_under(self.failed_by_code, status.exit_code, bit)
        if status.ready:
            self.ready ^= bit
        if not status.ended:
            self.restarts += sign * status.restarts


class JobPods(defaultdict[str, TaskPods]):
    """By task. It goes by pods' names, which cannot be edited and do not repeat."""

    def __init__(self) -> None:
        super().__init__(TaskPods)
        self.size = 0

    def follow(self, job: str, old: Pod | None, new: Pod | None) -> None:
        pod = old if new is None else new
        assert pod is not None
        if (place := task_and_index(job, pod)) is None:
            return
        task, index = self[place[0]], place[1]
        if task.abandoned and (was := task.abandoned.pop(pod.name, None)) is not None:
            if new is not None and new.uid == was.uid:
                task.abandoned[new.name] = new
                return
            self.size -= 1
        elif index in task.pods and task.pods[index].name == pod.name:
            task.remove(index)
            self.size -= 1
        if new is not None:
            task.add(index, new)
            self.size += 1


def task_and_index(job: str, pod: Pod) -> tuple[str, int] | None:
    prefix, _, suffix = pod.name.rpartition("-")
    if suffix.startswith("r"):
        prefix, _, suffix = _SPARE_SUFFIX.sub("", pod.name).rpartition("-")
    index = _number(suffix)
    if index is None or index >= MOST_PODS or not prefix.startswith(f"{job}-"):
        return None
    return prefix[len(job) + 1 :], index


def first(count: int) -> PodSet:
    return (1 << (count if count < MOST_PODS else MOST_PODS)) - 1


def lowest(pods: PodSet) -> int:
    return (pods & -pods).bit_length() - 1


def indexes(pods: PodSet) -> Iterator[int]:
    for start, end in _runs(pods):
        yield from range(start, end)


@memoized(256)
def spell_set(pods: PodSet) -> str:
    """As in `0-3,7`."""
    return ",".join(str(start) if end == start + 1 else f"{start}-{end - 1}" for start, end in _runs(pods))


@memoized(256)
def read_set(text: str) -> PodSet:
    pods = 0
    for start, last in re.findall(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", text):
        pods |= first(int(last or start) + 1) & ~first(int(start))
    return pods


def _flip_under(sets: dict[_Key, PodSet], key: _Key, bit: PodSet) -> None:
    if pods := sets.pop(key, 0) ^ bit:
        sets[key] = pods


def _runs(pods: PodSet) -> Iterator[tuple[int, int]]:
    while pods:
        start = lowest(pods)
        carried = pods + (1 << start)  # the carry clears the lowest run, and stops just past it
        yield start, lowest(carried)
        pods &= carried


@memoized(4096)
def _number(text: str) -> int | None:
    plain = text.isascii() and text.isdigit() and len(text) < 10 and (text[0] != "0" or text == "0")
    return int(text) if plain else None
