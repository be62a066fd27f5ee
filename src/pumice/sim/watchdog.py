"""Tells a run that could never end from one that is only long.

That cannot be known for sure, so the limits are far above what a finite workload reaches.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from pumice.api.effects import Create, Effect, Evict, Patch
from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.sim.input.annotations import FOREVER, RUN_FOR, is_resubmitted
from pumice.sim.loop import Listener

_MOST_REMAKES = 1000
_MOST_RECURRENCES = 100
# Their pods may fail many times, and yet stop coming once a head or a driver ends.
_REMAKING_OWNERS = frozenset({"RayCluster", "Pod", "DaemonSet"})
_DAY_SECONDS = 24 * 3600
_MOST_IDLE_ROUNDS = 100_000
_MOST_FAILED_ROUNDS = 20
_LONGEST_FAILING_SECONDS = 1200


class Endless(Exception):
    """An error that stops a run which would go on for ever. The message says what repeats."""


class Watchdog(Listener):
    """A count of what has repeated since the last `reset`, which is due whenever something is sure to end it."""

    def __init__(self) -> None:
        self._made: Counter[tuple[str, str]] = Counter()
        self._recurrences: Counter[str] = Counter()  # in how many rounds each owner has made more
        self._recurred: set[str] = set()  # in this round
        self._eviction_days: defaultdict[str, set[float]] = defaultdict(set)  # by owner: the days on which it lost pods
        self._rejected: defaultdict[str, set[float]] = defaultdict(set)  # by owner: when its failed pods were made
        self._remade = ""
        self._failure = ""
        self._progress = -1
        self._progress_time = 0.0
        self._idle_rounds = 0
        self._failed_rounds = 0

    def reset(self) -> None:
        self._made.clear()
        self._recurrences.clear()
        self._eviction_days.clear()
        self._rejected.clear()
        self._progress = -1

    def sending(self, effects: Sequence[Effect], now: float) -> None:
        for effect in effects:
            if type(effect) is Create:
                self._creating(effect)
            elif type(effect) is Patch and effect.status:
                self._patching(effect)
            elif type(effect) is Evict:
                self._evicting(effect, now)

    def created(self, obj: Object) -> None:
        self._made[obj.kind.name, obj.key] += 1
        if self._made[obj.kind.name, obj.key] > _MOST_REMAKES:
            self._remade = f"{obj!r} was made again {_MOST_REMAKES:,} times"

    def failed(self, message: str) -> None:
        self._failure = message

    def round_over(self, now: float, progress: int, *, waiting: bool) -> None:
        """`progress` grows whenever something new happens. `waiting` says that a pod is sure to end later."""
        recurred, self._recurred = self._recurred, set()
        for owner in sorted(recurred):
            self._recurrences[owner] += 1
            most = _MOST_REMAKES if owner.partition(" ")[0] in _REMAKING_OWNERS else _MOST_RECURRENCES
            if self._recurrences[owner] >= most:
                raise Endless(f"{owner} has started {most:,} runs, and goes on for ever; set an end with --until")
        if self._remade:
            raise Endless(self._remade)
        failure, self._failure = self._failure, ""
        if progress != self._progress or (waiting and now > self._progress_time):
            self._progress, self._progress_time = progress, now
            self._idle_rounds = self._failed_rounds = 0
            return
        self._idle_rounds += 1
        if failure:
            self._failed_rounds += 1
            hopeless = (
                self._failed_rounds > _MOST_FAILED_ROUNDS and now - self._progress_time >= _LONGEST_FAILING_SECONDS
            )
            if hopeless or self._idle_rounds > _MOST_IDLE_ROUNDS:
                raise Endless(f"nothing happens but retries: {failure}")
        elif self._idle_rounds > _MOST_IDLE_ROUNDS:
            raise Endless("timers keep firing, and change nothing")

    def _creating(self, effect: Create) -> None:
        """Some owners give a new name to each thing that they make, so their repeats count by owner."""
        metadata = effect.manifest["metadata"]
        for owner in metadata.get("ownerReferences", ()):
            remakes = owner["kind"] == "ReplicaSet" or owner["kind"] in _REMAKING_OWNERS
            ends = remakes and metadata.get("annotations", {}).get(RUN_FOR, FOREVER) != FOREVER
            if ends or owner["kind"] == "CronJob":
                self._recurred.add(f"{owner['kind']} {metadata['namespace']}/{owner['name']}")

    def _evicting(self, evict: Evict, now: float) -> None:
        """A workload that never ends may be evicted from a revocable zone every night, and come back every morning."""
        pod, owner = evict.pod, evict.pod.controller
        if comes_back := is_resubmitted(pod.annotations):
            self.created(pod)
        if evict.beneficiary is None and (owner or comes_back):
            name = f"{owner.kind} {pod.namespace}/{owner.name}" if owner else repr(pod)
            self._eviction_days[name].add(now // _DAY_SECONDS)
            if len(self._eviction_days[name]) >= _MOST_RECURRENCES:
                self._remade = f"{name} has had pods evicted on {_MOST_RECURRENCES} days; set an end with --until"

    def _patching(self, effect: Patch) -> None:
        """The scheduler may fail every pod that a controller makes."""
        owner = effect.target.controller
        if effect.target.kind is POD and owner is not None and effect.patch.get("status", {}).get("phase") == "Failed":
            name = f"{owner.kind} {effect.target.namespace}/{owner.name}"
            self._rejected[name].add(effect.target.created)
            if len(self._rejected[name]) >= _MOST_RECURRENCES:
                self._remade = f"{name} keeps making pods that are failed: {effect.patch['status']['message']}"
