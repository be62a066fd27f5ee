"""From placements that are final to the writes that make them so.

Most pods are bound at once. But an `Allocator` that names its `staged` allocation may hold a binding back and ask for
writes, while the pod keeps its room and scheduling goes on:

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

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from pumice.api.effects import Bind, Failure, MarkWaiting, RecordEvent
from pumice.api.kinds import NODE, POD
from pumice.api.objects import Kind
from pumice.api.pod import PodCondition
from pumice.cluster.gangs import Allocation, Gang, Placement
from pumice.framework.plugin import Allocator
from pumice.framework.steps import Binding, Step
from pumice.framework.timers import Timers
from pumice.framework.writes import Writes
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.binding.backoff import BindBackoff
from pumice.scheduler.binding.cleanup import Cleanup
from pumice.scheduler.binding.steps import Stepper, StepWaits
from pumice.scheduler.placement.nodes import NodePicker

SCHEDULER_ERROR = "SchedulerError"

_RELEASE_SECONDS = 60.0


class _Stage(Enum):
    """How far a pod's binding has come."""

    PREPARING = auto()
    QUEUED = auto()  # for its turn on the node
    HANDING_OVER = auto()
    SENT = auto()
    RELEASING = auto()
    OVER = auto()


class _GangBinding:
    """The bindings of one unit, while they are being prepared."""

    __slots__ = ("bindings", "followers", "founds", "leader", "unready")

    def __init__(self, leader: _GangBinding | None) -> None:
        self.bindings: list[_PodBinding] = []
        self.unready: set[_PodBinding] = set()
        self.founds: Gang | None = None  # the gang that is below its minimum without it
        self.leader = leader  # the decision that founds its gang, while that is being prepared
        self.followers: list[_GangBinding] = []


class _PodBinding(Stepper):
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
    """Binds what has been placed."""

    def __init__(self, picker: NodePicker, updates: BacklogUpdates, timers: Timers, writes: Writes) -> None:
        self.bindings: dict[str, _PodBinding] = {}  # by the pod's UID: its latest
        self.backoff = BindBackoff(picker, updates, timers)
        self._cleanup = Cleanup(picker.cluster, picker.default, writes)
        self._waits: StepWaits[_PodBinding] = StepWaits(timers, writes)
        self._writes = writes
        self._picker = picker
        self._cluster = picker.cluster
        self._names = picker.cluster.nodes.names
        self._founding: dict[Gang, _GangBinding] = {}
        self._turns: dict[str, dict[_PodBinding, None]] = {}  # by node, in order
        self._bound_for: dict[str, dict[_PodBinding, None]] = {}  # by node
        writes.on_failure(Bind, self._bind_failed)

    @property
    def is_due(self) -> bool:
        return bool(self._waits.due or self._cleanup.due)

    def bind(self, placements: list[Placement]) -> None:
        """Takes the placements of one unit. `run` sends those that must wait."""
        if self._cluster.placeholders and placements[0].pod.key in self._cluster.placeholders:
            return
        if self._must_wait(placements):
            self._begin(placements)
            return
        for each in placements:
            annotations = _annotations(each.allocations) if each.allocations else None
            self._writes.unsent.append(Bind(each.pod, self._names[each.row], annotations))

    def cancel_evicted(self, now: float) -> None:
        """Drops the bindings of pods that the same cycle has evicted. An application's pods are left as they are."""
        if self._cluster.has_victims and self._cluster.applications is None:
            self._writes.send_all(self.backoff.without_needless_bindings(self._writes.take(), now))

    def run(self, now: float) -> None:
        """Takes every step that is due."""
        while due := self._waits.take_due():
            for binding in due:
                self._check(binding, now)
            # Failures first: a unit that is taken back must write nothing more.
            asked = [(binding, binding.stage, self._ask(binding, now)) for binding in due if self._can_step(binding)]
            for binding, stage, steps in asked:
                if binding.stage is stage and (failure := binding.refusal or _failure(steps)):
                    self._fail(binding, failure, now)
            for binding, stage, steps in asked:
                if binding.stage is stage:
                    self._take(binding, steps)
            for batch in dict.fromkeys(binding.batch for binding in due):
                self._finish_preparing(batch)
        self._cleanup.send_due()

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes note of a change that is in the store."""
        if self.bindings:
            self._wake_bindings(kind, new or old, is_gone=new is None)
        if kind is not POD:
            return
        was_due = False
        if old is not None:
            if self.backoff.failures and (new is None or new.node_name):
                self.backoff.forget(old.uid)
            if self._cleanup.untidy:
                was_due = old.uid in self._cleanup.due
                self._cleanup.forget(old)
        if new is None:
            return
        if not new.node_name or new.status.ended or (new.annotations and (was_due or old is None or not old.node_name)):
            self._cleanup.see(new)

    def _wake_bindings(self, kind: Kind[Any], obj: Any, *, is_gone: bool) -> None:
        self._waits.changed((kind, obj.key))
        if kind is POD and (binding := self.bindings.get(obj.uid)) is not None:
            binding.pod = obj
            if is_gone or obj.node_name or obj.deleted is not None or obj.status.ended:
                self._waits.wake(binding)
        elif kind is NODE and is_gone:
            for each in self._bound_for.get(obj.name, ()):
                self._waits.wake(each)

    def _bind_failed(self, bind: Bind, failure: Failure, message: str, now: float) -> None:
        if (binding := self.bindings.get(bind.pod.uid)) is not None and binding.stage is _Stage.SENT:
            self._enter(binding, _Stage.RELEASING)
        self.backoff.binding_failed(bind, now, message)

    def _must_wait(self, placements: list[Placement]) -> bool:
        untidy = self._cleanup.untidy
        for each in placements:
            if (each.allocations and self._staged(each)) or each.pod.uid in untidy or each.pod.uid in self.bindings:
                return True
        return bool(self._founding) and placements[0].gang in self._founding

    def _staged(self, placement: Placement) -> list[tuple[Allocator[Any], Allocation]]:
        stagers = self._picker.framework(placement.pod).stagers
        return [
            (stagers[type(allocation)], allocation)
            for allocation in placement.allocations
            if type(allocation) in stagers
        ]

    def _begin(self, placements: list[Placement]) -> None:
        gang = placements[0].gang
        batch = _GangBinding(None if gang is None else self._founding.get(gang))
        if batch.leader is not None:
            batch.leader.followers.append(batch)
        elif gang is not None and self._cluster.places_gangs_whole and gang.needs([each.pod for each in placements]):
            batch.founds, self._founding[gang] = gang, batch
        for placement in placements:
            binding = _PodBinding(placement, self._names[placement.row], self._staged(placement), batch)
            if (last := self.bindings.get(binding.pod.uid)) is not None:
                binding.after, last.successor = last, binding
            self.bindings[binding.pod.uid] = binding
            self._bound_for.setdefault(binding.node, {})[binding] = None
            self._waits.wake(binding)
            batch.bindings.append(binding)
        batch.unready.update(batch.bindings)

    def _check(self, binding: _PodBinding, now: float) -> None:
        """Ends a binding whose pod or node has been taken out of its hands."""
        if binding.stage in (_Stage.RELEASING, _Stage.OVER):
            return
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
            self._fail(binding, f'node "{binding.node}" was deleted', now)

    def _can_step(self, binding: _PodBinding) -> bool:
        is_active = binding.stage in (_Stage.PREPARING, _Stage.HANDING_OVER, _Stage.RELEASING)
        return is_active and not binding.unsettled and binding.after is None

    def _ask(self, binding: _PodBinding, now: float) -> list[Step]:
        if binding.since is None:
            binding.since = now
        state = Binding(binding.pod, binding.node, binding.since, now, binding.wrote)
        if binding.stage is _Stage.PREPARING:
            steps = [allocator.prepare(allocation, state) for allocator, allocation in binding.staged]
            return [*steps, self._cleanup.step(binding.pod)] if binding.pod.uid in self._cleanup.untidy else steps
        if binding.stage is _Stage.HANDING_OVER:
            return [allocator.hand_over(allocation, state) for allocator, allocation in binding.staged]
        deadline = binding.since + _RELEASE_SECONDS
        if now >= deadline:
            return []
        return [
            *(allocator.release(allocation, state) for allocator, allocation in binding.staged),
            Step(ready=True, wake_at=deadline),
        ]

    def _take(self, binding: _PodBinding, steps: list[Step]) -> None:
        is_ready = all(step.ready and not step.writes for step in steps)
        if binding.stage is _Stage.PREPARING:
            # One that is ready stays watched: what it found may be undone while the others are being prepared.
            (binding.batch.unready.discard if is_ready else binding.batch.unready.add)(binding)
        elif is_ready and binding.stage is _Stage.RELEASING:
            self._enter(binding, _Stage.OVER)
            return
        elif is_ready:
            self._enter(binding, _Stage.SENT)
            annotations = _annotations([*binding.allocations, *steps]) or None
            self._writes.send(Bind(binding.pod, binding.node, annotations))
            for warning in filter(None, (step.warning for step in steps)):
                self._writes.send(RecordEvent(binding.pod, "Doubtful", warning, warning=True))
            return
        self._waits.follow(binding, steps)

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
        """Returns its bindings that are still being prepared, and its followers."""
        bindings, followers = batch.bindings, batch.followers
        if batch.founds is not None:
            del self._founding[batch.founds]
        batch.bindings, batch.followers, batch.founds = [], [], None
        for follower in followers:
            follower.leader = None
        return [binding for binding in bindings if binding.stage is _Stage.PREPARING], followers

    def _fail(self, binding: _PodBinding, why: str, now: float) -> None:
        if binding.stage is _Stage.RELEASING:
            self._enter(binding, _Stage.OVER)
            return
        self._drop(binding, Bind(binding.pod, binding.node), now)
        if binding.pod.status.scheduled != PodCondition("False", SCHEDULER_ERROR, why):
            self._writes.send(MarkWaiting(binding.pod, SCHEDULER_ERROR, why))

    def _drop(self, binding: _PodBinding, blamed: Bind | None, now: float) -> None:
        if binding.stage is not _Stage.PREPARING:  # others of its decision may be bound by now
            self._enter(binding, _Stage.RELEASING)
            if blamed is not None:
                self.backoff.binding_failed(blamed, now)
            return
        bindings, followers = self._dissolve(binding.batch)
        for follower in followers:
            bindings += self._dissolve(follower)[0]
        for each in bindings:
            self._enter(each, _Stage.RELEASING)
        self.backoff.give_up([each.pod for each in bindings], blamed, now)

    def _enter(self, binding: _PodBinding, stage: _Stage) -> None:
        binding.stage, binding.since, binding.refusal = stage, None, ""
        self._waits.follow(binding, ())
        if stage in (_Stage.HANDING_OVER, _Stage.RELEASING):
            self._waits.wake(binding)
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
            self._waits.wake(binding.successor)
        elif binding.after is not None:
            self.bindings[binding.pod.uid] = binding.after
        else:
            del self.bindings[binding.pod.uid]


def _annotations(sources: Iterable[Allocation | Step]) -> Mapping[str, str]:
    return {key: text for source in sources for key, text in source.annotations.items()}


def _failure(steps: list[Step]) -> str:
    return next((step.failure for step in steps if step.failure), "")


def _remove(by_node: dict[str, dict[_PodBinding, None]], binding: _PodBinding) -> None:
    bindings = by_node.get(binding.node)
    if bindings is not None:
        bindings.pop(binding, None)
        if not bindings:
            del by_node[binding.node]
