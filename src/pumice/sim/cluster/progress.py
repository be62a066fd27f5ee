"""How far each pod has come with its work, and where it goes on after an interruption.

A gang works only while it has its minimum. When it falls below that, all its members go back to their last checkpoint
at that instant, however long each then takes to go, and they start up together once it is whole again.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from pumice.api.checkpoints import Checkpoints
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.gangs import GangKey, Minimum, gang_key, role_of
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster.server import ApiServer
from pumice.sim.input.annotations import CHECKPOINT_EVERY, START_UP, seconds


@dataclass(slots=True)
class _Gang:
    members: dict[str, str] = field(default_factory=dict)  # by key: the role of each that runs or has succeeded
    is_whole: bool = False
    last_start: float = -NEVER
    saved: dict[str, float] = field(default_factory=dict)  # by role: for a member that comes back under a new name


def has_progress(pod: Pod) -> bool:
    return CHECKPOINT_EVERY in pod.annotations or START_UP in pod.annotations


def played_checkpoints(pod: Pod, *_: object) -> Checkpoints:
    """What a pod does in a simulation, whatever it declares."""
    return Checkpoints(_duration(pod, CHECKPOINT_EVERY), _duration(pod, START_UP), 0)


class Progress:
    """The work of all pods. `on_change` hears of a running pod whose end has moved because of its gang."""

    def __init__(self, server: ApiServer, run_time: Callable[[Pod], float], on_change: Callable[[Pod], None]) -> None:
        self._server = server
        self._pods = server.store.of(POD)
        self._run_time, self._on_change = run_time, on_change
        # These three are by the pod's key, which is what a pod that is made again has in common with the last.
        self._running: dict[str, GangKey | None] = {}
        self._since: dict[str, float] = {}  # when its start-up began. One that waits for its gang has none
        self._saved: dict[str, float] = {}  # seconds of work
        self._gangs: defaultdict[GangKey, _Gang] = defaultdict(_Gang)

    def finish_time(self, pod: Pod) -> float:
        if (since := self._since.get(pod.key)) is None:
            return NEVER
        left = max(0.0, self._run_time(pod) - self._saved.get(pod.key, 0))
        return after(since, _duration(pod, START_UP) + left)

    def started(self, pod: Pod) -> None:
        if pod.key in self._running:
            return
        start = self._server.now if pod.status.started is None else pod.status.started
        self._running[pod.key] = key = gang_key(pod)
        if key is None:
            self._since[pod.key] = start
            return
        gang, role = self._gangs[key], role_of(pod)
        gang.members[pod.key] = role
        gang.last_start = max(gang.last_start, start)
        if gang.is_whole:
            self._since[pod.key] = start
            return
        if role in gang.saved:
            self._saved.setdefault(pod.key, gang.saved[role])
        self._resume(key, gang.last_start)

    def succeeded(self, pod: Pod) -> None:
        """It goes on counting towards its gang's minimum. If it is run again, it has all its work to do."""
        self._running.pop(pod.key, None)
        self._since.pop(pod.key, None)
        self._saved[pod.key] = 0
        if key := gang_key(pod):
            self._gangs[key].members[pod.key] = role_of(pod)
            self.see_group(key)

    def interrupted(self, pod: Pod) -> None:
        """It has failed, or has been told to stop."""
        if pod.key not in self._running:
            return
        self._roll_back(pod)
        if (key := self._running.pop(pod.key)) is None:
            return
        gang = self._gangs[key]
        role = gang.members.pop(pod.key)
        if gang.is_whole and not self._has_minimum(key):
            gang.is_whole = False
            if gang.members:
                gang.saved[role] = self._saved.get(pod.key, 0)
            for member in self._running_members(gang):
                if self.finish_time(member) > self._server.now:  # else it ends at this same instant
                    self._roll_back(member)
                    gang.saved[role_of(member)] = self._saved.get(member.key, 0)
                    self._on_change(member)

    def see_group(self, key: GangKey) -> None:
        """Its minimum may have fallen to what it has."""
        if key in self._gangs and not self._gangs[key].is_whole:
            self._resume(key, self._server.now)

    def _resume(self, key: GangKey, since: float) -> None:
        gang = self._gangs[key]
        gang.is_whole = self._has_minimum(key)
        for member in self._running_members(gang) if gang.is_whole else ():
            self._since.setdefault(member.key, since)
            self._on_change(member)

    def _roll_back(self, pod: Pod) -> None:
        since = self._since.pop(pod.key, None)
        if since is not None and (interval := _duration(pod, CHECKPOINT_EVERY)):
            worked = max(0.0, self._server.now - since - _duration(pod, START_UP))
            # In the clock's microseconds, so that a pod which is stopped just as it saves has saved.
            checkpoints = round(worked * 1e6) // max(1, round(interval * 1e6))
            self._saved[pod.key] = self._saved.get(pod.key, 0) + checkpoints * interval

    def _running_members(self, gang: _Gang) -> list[Pod]:
        return [self._pods[key] for key in gang.members if key in self._running]

    def _has_minimum(self, key: GangKey) -> bool:
        group, members = self._server.store.get(*key), self._gangs[key].members
        minimum = Minimum() if group is None else Minimum.of(group)
        return len(members) >= minimum.members and Counter(minimum.roles) <= Counter(members.values())


def _duration(pod: Pod, annotation: str) -> float:
    return seconds(pod.annotations[annotation]) if annotation in pod.annotations else 0.0
