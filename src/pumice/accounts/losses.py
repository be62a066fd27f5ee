"""Which GPU time is useful. `usage`, `simulate`, `compare` and the pages all go by this.

A run that is ended early, by an eviction, a lost node or a restart, loses its start-up and all that it did after its
last checkpoint. The start-up of any other run is neither lost nor useful. The rest is useful.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from pumice.api.automatic_groups import is_automatic
from pumice.api.checkpoints import Checkpoints
from pumice.api.kinds import NODE
from pumice.api.node import is_lost
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import as_one_job, gang_key

NODE_LOST, EVICTED, RESTARTED = "NodeLost", "Evicted", "Restarted"

RESTART_SECONDS = 600  # a pod that comes later than this replaces none
_ROUNDING_SECONDS = 1e-4  # so that a pod which is stopped just as it saves has saved
_NO_CHECKPOINTS = Checkpoints(0, 0, 0)

CheckpointSource = Callable[[Pod, Object | None, Store], Checkpoints]
"""Given a pod and its group: what it declares or, in a simulation, what is played."""


@dataclass(slots=True)
class Setback:
    """A time at which a pod lost its unsaved work."""

    time: float
    cause: str  # empty if it fell with its gang
    since: float  # when its start-up had begun
    ready: float  # and when that would end
    saved: float
    resumed: float = math.inf  # when it began to start up again, without leaving its node


class Overhead(NamedTuple):
    """A time that was not useful."""

    start: float
    end: float  # infinite while it goes on
    setback: Setback | None  # in which it was lost. Otherwise it is start-up


class Run(Struct, eq=False):
    """A pod's time on a node. `Losses` keeps its fields."""

    pod: Pod
    gang: Hashable | None = None  # if it is one job with others
    owner: Hashable | None = None  # what the pod that would replace it has in common with it
    checkpoints: Checkpoints = _NO_CHECKPOINTS
    since: float | None = None  # when its last start-up began. None after a setback, until it resumes
    stopped: float | None = None  # when it failed, or was told to stop
    ended: float = math.inf
    setbacks: tuple[Setback, ...] = ()

    def overheads(self) -> Iterator[Overhead]:
        for each in self.setbacks:
            if each.saved > each.ready:
                yield Overhead(each.since, each.ready, each)
            yield Overhead(each.saved if each.saved > each.ready else each.since, min(each.resumed, self.ended), each)
        if self.since is not None and self.checkpoints.start_up:
            yield Overhead(self.since, min(self.since + self.checkpoints.start_up, self.ended), None)


RunT = TypeVar("RunT", bound=Run)


@dataclass(slots=True)
class _Gang(Generic[RunT]):
    """The members of a gang that have not stopped, of those that start up or save."""

    members: dict[RunT, None]
    needed: int = 0


class Losses(Generic[RunT]):
    """Decides which runs were ended early. `changed` hears of each whose `overheads` may have changed.

    A pod that fails or is deleted may be the end of its job, or the start of a restart. Only a new pod shows which.
    """

    def __init__(self, checkpoints_of: CheckpointSource, changed: Callable[[RunT], None]) -> None:
        self._checkpoints_of, self._changed = checkpoints_of, changed
        self._undecided: dict[Hashable, tuple[float, list[RunT]]] = {}  # by owner, with when the last of them stopped
        self._disrupted: dict[Hashable, float] = {}  # when each gang last had a member taken from it
        self._gangs: dict[Hashable, _Gang[RunT]] = {}

    def arrived(self, pod: Pod, now: float) -> None:
        """For a new pod, which may replace others."""
        if self._undecided:
            for owner in (gang_key(pod), pod.controller and pod.controller.uid):
                self._replaced(owner, now)

    def started(self, cluster: Cluster, run: RunT, since: float) -> None:
        pod, gang = run.pod, as_one_job(cluster.gang_of(run.pod))
        group, run.gang, run.since = gang.group if gang else None, gang and gang.key, since
        run.owner = run.gang if group and not is_automatic(group) else pod.controller and pod.controller.uid
        run.checkpoints = self._checkpoints_of(pod, group, cluster.store)
        if run.checkpoints == _NO_CHECKPOINTS:
            return
        self._changed(run)
        if gang is not None:
            own = self._gangs.setdefault(gang.key, _Gang({}))
            own.members[run], own.needed = None, gang.minimum.members - gang.phases["Succeeded"]
            for member in own.members if len(own.members) == own.needed else ():
                if member.since is None:
                    member.since = member.setbacks[-1].resumed = since
                    self._changed(member)

    def stopped(self, cluster: Cluster, run: RunT, now: float, *, is_victim: bool) -> None:
        """For a pod that has ended, or is being deleted. The gang of one that was disrupted may fall with it."""
        pod = run.pod
        if run.stopped is not None:
            return
        run.stopped, has_finished = now, pod.status.phase == "Succeeded" and pod.deleted is None
        if (own := self._gangs.get(run.gang)) and run in own.members:
            del own.members[run]
            own.needed -= has_finished
            if not own.members:
                del self._gangs[run.gang]
        if has_finished:
            return
        self._read_checkpoints(cluster, run)
        node = cluster.store.get(NODE, pod.node_name)
        if node is None or is_lost(node):
            self.disrupted(run, NODE_LOST)
        elif is_victim or pod.status.evicted or pod.status.disruption:
            self.disrupted(run, EVICTED)
        elif run.gang in self._disrupted and now <= self._disrupted[run.gang] + RESTART_SECONDS:
            self._lose(run, "")
        elif run.owner is not None and (run.gang is not None or pod.deleted is None):
            runs = self._take_undecided(run.owner, now)
            runs.append(run)
            self._undecided[run.owner] = now, runs

    def disrupted(self, run: RunT, cause: str) -> None:
        """A run that has stopped was stopped from outside."""
        assert run.stopped is not None
        self._lose(run, cause)
        if run.gang is not None:
            self._disrupted[run.gang] = run.stopped
            for other in self._take_undecided(run.owner, run.stopped):
                self._lose(other, "")

    def ended(self, cluster: Cluster, run: RunT, now: float) -> None:
        """A pod may save in its grace period, and report that."""
        run.ended = now
        if run.since is None:
            self._read_checkpoints(cluster, run)
            if run.setbacks[-1].saved < run.checkpoints.last <= now:
                run.setbacks[-1].saved = run.checkpoints.last
        if run.setbacks or run.checkpoints.start_up:
            self._changed(run)

    def forget_old(self, now: float) -> None:
        self._disrupted = {gang: time for gang, time in self._disrupted.items() if now <= time + RESTART_SECONDS}
        self._undecided = {owner: each for owner, each in self._undecided.items() if _is_recent(*each, now)}

    def _read_checkpoints(self, cluster: Cluster, run: RunT) -> None:
        """Its Job may be gone by now, with what it declared."""
        group = cluster.store.get(*key) if (key := gang_key(run.pod)) else None
        latest = self._checkpoints_of(run.pod, group, cluster.store)
        run.checkpoints = run.checkpoints._replace(last=max(run.checkpoints.last, latest.last))

    def _replaced(self, owner: Hashable, now: float) -> None:
        for run in self._take_undecided(owner, now):
            self._lose(run, RESTARTED)

    def _take_undecided(self, owner: Hashable, now: float) -> list[RunT]:
        time, runs = self._undecided.pop(owner, (now, []))
        return runs if _is_recent(time, runs, now) else []

    def _lose(self, run: RunT, cause: str) -> None:
        """A gang that this takes below its minimum goes back to its checkpoint, and waits until it is whole again."""
        assert run.stopped is not None
        self._set_back(run, run.stopped, cause)
        if cause and (own := self._gangs.get(run.gang)) and len(own.members) < own.needed:
            for member in own.members:
                self._set_back(member, run.stopped, "")

    def _set_back(self, run: RunT, time: float, cause: str) -> None:
        if (since := run.since) is None or time < since:
            return
        late = time + _ROUNDING_SECONDS
        saved = min(time, round(late - run.checkpoints.unsaved_seconds(since, late), 6))
        run.setbacks += (Setback(time, cause, since, since + run.checkpoints.start_up, saved),)
        run.since = None
        self._changed(run)


def _is_recent(stopped: float, runs: list[RunT], now: float) -> bool:
    """A restart may wait for a long grace period."""
    return now <= stopped + RESTART_SECONDS or any(now <= run.ended + RESTART_SECONDS for run in runs)
