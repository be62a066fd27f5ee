"""From placements that are final to the writes that make them so.

Most pods are bound at once. But a `Allocator` that names its `staged` grant may hold a binding back and ask for writes,
while the pod keeps its room and scheduling goes on:

1. `prepare`: all the pods of a decision at once. None is bound until all are ready, and nor is a later member of the
   gang that they found. If one fails or goes, or its node does, the whole decision is taken back.
2. `hand_over`: pod by pod, and on each node one at a time. A pod's turn comes once the store shows the one before it
   bound, so the objects alone tell whether that one has been served. A failure is that of a refused binding.
3. `release`: for a pod that was not bound after all. It is asked until it is ready, for a minute at most, and the
   pod's next attempt waits for it.

Each is a pure function of the objects that says what is still to be done, so a restart needs no recovery of its own.
It is asked again when its writes have ended and show in the store, when an object that it awaits changes, or at the
time that it named; otherwise it costs nothing. A write that is refused fails the stage. One that fails in any other
way is simply still to be done.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from pumice.api.effects import Bind, Effect, MarkUnschedulable, RecordEvent
from pumice.api.kinds import NODE, POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod, PodCondition
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.placements import Allocation, Placement
from pumice.framework.plugin import Allocator
from pumice.framework.steps import Binding, Step
from pumice.scheduler.binding.cleanup import Cleanup
from pumice.scheduler.binding.pacing import Paced, Pacer
from pumice.scheduler.placement.nodes import NodePicker

SCHEDULER_ERROR = "SchedulerError"

GiveUp = Callable[[Sequence[Pod], Bind | None, float], None]
"""Takes back the pods of a decision, given the binding that was to blame, if any was, and the time."""

_RELEASE_SECONDS = 60.0


class _Stage(Enum):
    PREPARING = auto()
    QUEUED = auto()  # for its turn on the node
    HANDING_OVER = auto()
    SENT = auto()
    RELEASING = auto()
    OVER = auto()


class _GangBinding:
    __slots__ = ("bindings", "followers", "founds", "leader", "unready")

    def __init__(self, leader: _GangBinding | None) -> None:
        self.bindings: list[_PodBinding] = []
        self.unready: set[_PodBinding] = set()
        self.founds: Gang | None = None  # the gang that is below its minimum without it
        self.leader = leader  # the decision that founds its gang, while that is being prepared
        self.followers: list[_GangBinding] = []


class _PodBinding(Paced):
    """One pod's way through the stages."""

    __slots__ = ("after", "allocations", "batch", "node", "pod", "since", "stage", "staged", "successor")

    def __init__(
        self, placement: Placement, node: str, staged: list[tuple[Allocator[Any], Allocation]], batch: _GangBinding
    ) -> None:
        super().__init__()
        self.pod = placement.pod
        self.node = node
        self.allocations = placement.allocations
        self.staged = staged
        self.batch = batch
        self.stage = _Stage.PREPARING
        self.since: float | None = None
        self.after: _PodBinding | None = None  # the same pod's last attempt, while it is being released
        self.successor: _PodBinding | None = None


class Binder:
    def __init__(
        self, picker: NodePicker, give_up: GiveUp, bind_failed: Callable[[Bind, float], None], *, gangs: bool
    ) -> None:
        self.pacer: Pacer[_PodBinding] = Pacer(picker.cluster.store)
        self.bindings: dict[str, _PodBinding] = {}  # by the pod's UID: its latest
        self.cleanup = Cleanup(picker.cluster, picker.default)
        self._picker = picker
        self._cluster = picker.cluster
        self._names = picker.cluster.nodes.names
        self._places_gangs_whole = gangs
        self._give_up = give_up
        self._bind_failed = bind_failed
        self._founding: dict[Gang, _GangBinding] = {}
        self._turns: dict[str, dict[_PodBinding, None]] = {}  # by node, in order
        self._bound_for: dict[str, dict[_PodBinding, None]] = {}  # by node

    def bind(self, placements: list[Placement]) -> list[Effect]:
        """Takes the placements of one decision: a single pod, or a gang's minimum. `run` sends those that must wait."""
        effects: list[Effect] = []
        for placement in placements:
            annotations = None
            if placement.allocations:
                if self._staged(placement):
                    return self._begin(placements)
                annotations = _annotations(placement.allocations)
            effects.append(Bind(placement.pod, self._names[placement.row], annotations))
        if self.bindings and (placements[0].gang in self._founding or self._any_releasing(placements)):
            return self._begin(placements)
        if (untidy := self.cleanup.untidy) and any(placement.pod.uid in untidy for placement in placements):
            return self._begin(placements)
        return effects

    def run(self, now: float) -> list[Effect]:
        """Takes every step that is due."""
        effects: list[Effect] = []
        pacer = self.pacer
        pacer.ring(now)
        while pacer.due:
            due, pacer.due = pacer.due, {}
            for binding in due:
                effects += self._check(binding, now)
            # Failures first: a decision that falls must write nothing more.
            asked = [(binding, binding.stage, self._ask(binding, now)) for binding in due if self._can_step(binding)]
            for binding, stage, steps in asked:
                if binding.stage is stage and (failure := binding.refusal or _failure(steps)):
                    effects += self._fail(binding, failure, now)
            for binding, stage, steps in asked:
                if binding.stage is stage:
                    effects += self._take(binding, steps)
            for batch in dict.fromkeys(binding.batch for binding in due):
                self._finish_preparing(batch)
        return effects

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes note of a change that is in the store."""
        obj = new or old
        self.pacer.changed((kind, obj.key))
        if kind is POD and (binding := self.bindings.get(obj.uid)) is not None:
            binding.pod = obj
            if new is None or new.node_name or new.deleted is not None or new.status.ended:
                self.pacer.due[binding] = None
        elif kind is NODE and new is None:
            self.pacer.due |= self._bound_for.get(obj.name, {})

    def refused(self, bind: Bind) -> None:
        if (binding := self.bindings.get(bind.pod.uid)) is not None and binding.stage is _Stage.SENT:
            self._enter(binding, _Stage.RELEASING)

    def _staged(self, placement: Placement) -> list[tuple[Allocator[Any], Allocation]]:
        stagers = self._picker.framework(placement.pod).stagers
        return [
            (stagers[type(allocation)], allocation)
            for allocation in placement.allocations
            if type(allocation) in stagers
        ]

    def _any_releasing(self, placements: list[Placement]) -> bool:
        return any(placement.pod.uid in self.bindings for placement in placements)

    def _begin(self, placements: list[Placement]) -> list[Effect]:
        gang = placements[0].gang
        batch = _GangBinding(None if gang is None else self._founding.get(gang))
        if batch.leader is not None:
            batch.leader.followers.append(batch)
        elif gang is not None and self._places_gangs_whole and _cannot_spare(gang, placements):
            batch.founds, self._founding[gang] = gang, batch
        for placement in placements:
            binding = _PodBinding(placement, self._names[placement.row], self._staged(placement), batch)
            if (last := self.bindings.get(binding.pod.uid)) is not None:
                binding.after, last.successor = last, binding
            self.bindings[binding.pod.uid] = binding
            self._bound_for.setdefault(binding.node, {})[binding] = self.pacer.due[binding] = None
            batch.bindings.append(binding)
        batch.unready.update(batch.bindings)
        return []

    def _check(self, binding: _PodBinding, now: float) -> list[Effect]:
        """Ends an errand whose pod or node has been taken out of its hands."""
        if binding.stage in (_Stage.RELEASING, _Stage.OVER):
            return []
        pod = binding.pod
        placement = self._cluster.placements.by_uid.get(pod.uid)
        if pod.node_name:
            binding.batch.unready.discard(binding)
            self._enter(binding, _Stage.OVER if pod.node_name == binding.node else _Stage.RELEASING)
        elif binding.stage is _Stage.SENT:
            if placement is None:
                self._enter(binding, _Stage.RELEASING)
        elif placement is None or pod.deleted is not None:
            self._drop(binding, None, now)
        elif self._cluster.store.get(NODE, binding.node) is None:
            return self._fail(binding, f'node "{binding.node}" was deleted', now)
        return []

    def _can_step(self, binding: _PodBinding) -> bool:
        is_active = binding.stage in (_Stage.PREPARING, _Stage.HANDING_OVER, _Stage.RELEASING)
        return is_active and not binding.unsettled and binding.after is None

    def _ask(self, binding: _PodBinding, now: float) -> list[Step]:
        if binding.since is None:
            binding.since = now
        state = Binding(binding.pod, binding.node, binding.since, now, binding.wrote)
        if binding.stage is _Stage.PREPARING:
            steps = [allocator.prepare(allocation, state) for allocator, allocation in binding.staged]
            return [*steps, self.cleanup.step(binding.pod)] if binding.pod.uid in self.cleanup.untidy else steps
        if binding.stage is _Stage.HANDING_OVER:
            return [allocator.hand_over(allocation, state) for allocator, allocation in binding.staged]
        deadline = binding.since + _RELEASE_SECONDS
        if now >= deadline:
            return []
        return [
            *(allocator.release(allocation, state) for allocator, allocation in binding.staged),
            Step(ready=True, wake_at=deadline),
        ]

    def _take(self, binding: _PodBinding, steps: list[Step]) -> list[Effect]:
        is_ready = all(step.ready and not step.writes for step in steps)
        if binding.stage is _Stage.PREPARING:
            # One that is ready stays watched: what it found may be undone while the others are being prepared.
            (binding.batch.unready.discard if is_ready else binding.batch.unready.add)(binding)
        elif is_ready and binding.stage is _Stage.RELEASING:
            self._enter(binding, _Stage.OVER)
            return []
        elif is_ready:
            self._enter(binding, _Stage.SENT)
            warnings = [
                RecordEvent(binding.pod, "Doubtful", step.warning, warning=True) for step in steps if step.warning
            ]
            return [Bind(binding.pod, binding.node, _annotations([*binding.allocations, *steps]) or None), *warnings]
        return self.pacer.follow(binding, steps)

    def _finish_preparing(self, batch: _GangBinding) -> None:
        if batch.unready or batch.leader is not None:
            return
        bindings, followers = self._dissolve(batch)
        for binding in bindings:
            if any(allocator.takes_turns for allocator, _ in binding.staged):
                turns = self._turns.setdefault(binding.node, {})
                turns[binding] = None
                self._enter(binding, _Stage.HANDING_OVER if len(turns) == 1 else _Stage.QUEUED)
            else:
                self._enter(binding, _Stage.HANDING_OVER)
        for follower in followers:
            self._finish_preparing(follower)

    def _dissolve(self, batch: _GangBinding) -> tuple[list[_PodBinding], list[_GangBinding]]:
        """Returns its errands that are still being prepared, and its followers."""
        bindings, followers = batch.bindings, batch.followers
        if batch.founds is not None:
            del self._founding[batch.founds]
        batch.bindings, batch.followers, batch.founds = [], [], None
        for follower in followers:
            follower.leader = None
        return [binding for binding in bindings if binding.stage is _Stage.PREPARING], followers

    def _fail(self, binding: _PodBinding, why: str, now: float) -> list[Effect]:
        if binding.stage is _Stage.RELEASING:
            self._enter(binding, _Stage.OVER)
            return []
        self._drop(binding, Bind(binding.pod, binding.node), now)
        is_told = binding.pod.status.scheduled == PodCondition("False", SCHEDULER_ERROR, why)
        return [] if is_told else [MarkUnschedulable(binding.pod, SCHEDULER_ERROR, why)]

    def _drop(self, binding: _PodBinding, blamed: Bind | None, now: float) -> None:
        if binding.stage is not _Stage.PREPARING:  # others of its decision may be bound by now
            self._enter(binding, _Stage.RELEASING)
            if blamed is not None:
                self._bind_failed(blamed, now)
            return
        bindings, followers = self._dissolve(binding.batch)
        for follower in followers:
            bindings += self._dissolve(follower)[0]
        for each in bindings:
            self._enter(each, _Stage.RELEASING)
        self._give_up([each.pod for each in bindings], blamed, now)

    def _enter(self, binding: _PodBinding, stage: _Stage) -> None:
        binding.stage, binding.since, binding.refusal = stage, None, ""
        self.pacer.follow(binding, ())
        if stage in (_Stage.HANDING_OVER, _Stage.RELEASING):
            self.pacer.due[binding] = None
        if stage is _Stage.OVER:
            self._forget(binding)

    def _forget(self, binding: _PodBinding) -> None:
        _remove(self._bound_for, binding)
        _remove(self._turns, binding)
        following = next(iter(self._turns.get(binding.node, ())), None)
        if following is not None and following.stage is _Stage.QUEUED:
            self._enter(following, _Stage.HANDING_OVER)
        if binding.after is not None:
            binding.after.successor = binding.successor
        if binding.successor is not None:
            binding.successor.after = binding.after
            self.pacer.due[binding.successor] = None
        elif binding.after is not None:
            self.bindings[binding.pod.uid] = binding.after
        else:
            del self.bindings[binding.pod.uid]


def _annotations(sources: Iterable[Allocation | Step]) -> Mapping[str, str]:
    return {key: text for source in sources for key, text in source.annotations.items()}


def _failure(steps: list[Step]) -> str:
    return next((step.failure for step in steps if step.failure), "")


def _cannot_spare(gang: Gang, placements: list[Placement]) -> bool:
    """Whether a gang would be below its minimum without these placements."""
    if gang.ready_count - len(placements) < gang.minimum.members:
        return True
    if gang.layout is not None and gang.layout.would_break(placement.pod for placement in placements):
        return True
    roles = Counter(role_of(placement.pod) for placement in placements)
    return any(gang.ready_by_role[role] - roles[role] < least for role, least in gang.minimum.roles.items())


def _remove(by_node: dict[str, dict[_PodBinding, None]], binding: _PodBinding) -> None:
    bindings = by_node.get(binding.node)
    if bindings is not None:
        bindings.pop(binding, None)
        if not bindings:
            del by_node[binding.node]
