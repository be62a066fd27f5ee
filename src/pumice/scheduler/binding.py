"""From placements that are final to the writes that make them so.

Most pods are bound at once. But a `Granter` that names its `staged` grant may hold a binding back and ask for writes,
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

from pumice.api.effects import Announce, Bind, Effect, MarkWaiting
from pumice.api.kinds import NODE, POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod, PodCondition
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.placements import Grant, Placement
from pumice.framework.plugin import Granter
from pumice.framework.steps import Binding, Step
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.pacing import Paced, Pacer
from pumice.scheduler.tidying import Tidier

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


class _Decision:
    __slots__ = ("errands", "followers", "founds", "leader", "unready")

    def __init__(self, leader: _Decision | None) -> None:
        self.errands: list[_Errand] = []
        self.unready: set[_Errand] = set()
        self.founds: Gang | None = None  # the gang that is below its minimum without it
        self.leader = leader  # the decision that founds its gang, while that is being prepared
        self.followers: list[_Decision] = []


class _Errand(Paced):
    """One pod's way through the stages."""

    __slots__ = ("after", "decision", "grants", "node", "pod", "since", "stage", "staged", "successor")

    def __init__(
        self, placement: Placement, node: str, staged: list[tuple[Granter[Any], Grant]], decision: _Decision
    ) -> None:
        super().__init__()
        self.pod = placement.pod
        self.node = node
        self.grants = placement.grants
        self.staged = staged
        self.decision = decision
        self.stage = _Stage.PREPARING
        self.since: float | None = None
        self.after: _Errand | None = None  # the same pod's last attempt, while it is being released
        self.successor: _Errand | None = None


class Binder:
    def __init__(
        self, chooser: Chooser, give_up: GiveUp, bind_failed: Callable[[Bind, float], None], *, gangs: bool
    ) -> None:
        self.pacer: Pacer[_Errand] = Pacer(chooser.cluster.store)
        self.errands: dict[str, _Errand] = {}  # by the pod's UID: its latest
        self.tidier = Tidier(chooser.cluster, chooser.default)
        self._chooser = chooser
        self._cluster = chooser.cluster
        self._names = chooser.cluster.nodes.names
        self._places_gangs_whole = gangs
        self._give_up = give_up
        self._bind_failed = bind_failed
        self._founding: dict[Gang, _Decision] = {}
        self._turns: dict[str, dict[_Errand, None]] = {}  # by node, in order
        self._bound_for: dict[str, dict[_Errand, None]] = {}  # by node

    def bind(self, placements: list[Placement]) -> list[Effect]:
        """Takes the placements of one decision: a single pod, or a gang's minimum. `run` sends those that must wait."""
        effects: list[Effect] = []
        for placement in placements:
            annotations = None
            if placement.grants:
                if self._staged(placement):
                    return self._begin(placements)
                annotations = _annotations(placement.grants)
            effects.append(Bind(placement.pod, self._names[placement.row], annotations))
        if self.errands and (placements[0].gang in self._founding or self._any_releasing(placements)):
            return self._begin(placements)
        if (untidy := self.tidier.untidy) and any(placement.pod.uid in untidy for placement in placements):
            return self._begin(placements)
        return effects

    def run(self, now: float) -> list[Effect]:
        """Takes every step that is due."""
        effects: list[Effect] = []
        pacer = self.pacer
        pacer.ring(now)
        while pacer.due:
            due, pacer.due = pacer.due, {}
            for errand in due:
                effects += self._check(errand, now)
            # Failures first: a decision that falls must write nothing more.
            asked = [(errand, errand.stage, self._ask(errand, now)) for errand in due if self._can_step(errand)]
            for errand, stage, steps in asked:
                if errand.stage is stage and (failure := errand.refusal or _failure(steps)):
                    effects += self._fail(errand, failure, now)
            for errand, stage, steps in asked:
                if errand.stage is stage:
                    effects += self._take(errand, steps)
            for decision in dict.fromkeys(errand.decision for errand in due):
                self._finish_preparing(decision)
        return effects

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes note of a change that is in the store."""
        obj = new or old
        self.pacer.changed((kind, obj.key))
        if kind is POD and (errand := self.errands.get(obj.uid)) is not None:
            errand.pod = obj
            if new is None or new.node_name or new.deleted is not None or new.status.ended:
                self.pacer.due[errand] = None
        elif kind is NODE and new is None:
            self.pacer.due |= self._bound_for.get(obj.name, {})

    def refused(self, bind: Bind) -> None:
        if (errand := self.errands.get(bind.pod.uid)) is not None and errand.stage is _Stage.SENT:
            self._enter(errand, _Stage.RELEASING)

    def _staged(self, placement: Placement) -> list[tuple[Granter[Any], Grant]]:
        stagers = self._chooser.judge(placement.pod).stagers
        return [(stagers[type(grant)], grant) for grant in placement.grants if type(grant) in stagers]

    def _any_releasing(self, placements: list[Placement]) -> bool:
        return any(placement.pod.uid in self.errands for placement in placements)

    def _begin(self, placements: list[Placement]) -> list[Effect]:
        gang = placements[0].gang
        decision = _Decision(None if gang is None else self._founding.get(gang))
        if decision.leader is not None:
            decision.leader.followers.append(decision)
        elif gang is not None and self._places_gangs_whole and _cannot_spare(gang, placements):
            decision.founds, self._founding[gang] = gang, decision
        for placement in placements:
            errand = _Errand(placement, self._names[placement.row], self._staged(placement), decision)
            if (last := self.errands.get(errand.pod.uid)) is not None:
                errand.after, last.successor = last, errand
            self.errands[errand.pod.uid] = errand
            self._bound_for.setdefault(errand.node, {})[errand] = self.pacer.due[errand] = None
            decision.errands.append(errand)
        decision.unready.update(decision.errands)
        return []

    def _check(self, errand: _Errand, now: float) -> list[Effect]:
        """Ends an errand whose pod or node has been taken out of its hands."""
        if errand.stage in (_Stage.RELEASING, _Stage.OVER):
            return []
        pod = errand.pod
        placement = self._cluster.placements.by_uid.get(pod.uid)
        if pod.node_name:
            errand.decision.unready.discard(errand)
            self._enter(errand, _Stage.OVER if pod.node_name == errand.node else _Stage.RELEASING)
        elif errand.stage is _Stage.SENT:
            if placement is None:
                self._enter(errand, _Stage.RELEASING)
        elif placement is None or pod.deleted is not None:
            self._drop(errand, None, now)
        elif self._cluster.store.get(NODE, errand.node) is None:
            return self._fail(errand, f'node "{errand.node}" was deleted', now)
        return []

    def _can_step(self, errand: _Errand) -> bool:
        is_active = errand.stage in (_Stage.PREPARING, _Stage.HANDING_OVER, _Stage.RELEASING)
        return is_active and not errand.unsettled and errand.after is None

    def _ask(self, errand: _Errand, now: float) -> list[Step]:
        if errand.since is None:
            errand.since = now
        binding = Binding(errand.pod, errand.node, errand.since, now, errand.wrote)
        if errand.stage is _Stage.PREPARING:
            steps = [granter.prepare(grant, binding) for granter, grant in errand.staged]
            return [*steps, self.tidier.step(errand.pod)] if errand.pod.uid in self.tidier.untidy else steps
        if errand.stage is _Stage.HANDING_OVER:
            return [granter.hand_over(grant, binding) for granter, grant in errand.staged]
        deadline = errand.since + _RELEASE_SECONDS
        if now >= deadline:
            return []
        return [
            *(granter.release(grant, binding) for granter, grant in errand.staged),
            Step(ready=True, wake_at=deadline),
        ]

    def _take(self, errand: _Errand, steps: list[Step]) -> list[Effect]:
        is_ready = all(step.ready and not step.writes for step in steps)
        if errand.stage is _Stage.PREPARING:
            # One that is ready stays watched: what it found may be undone while the others are being prepared.
            (errand.decision.unready.discard if is_ready else errand.decision.unready.add)(errand)
        elif is_ready and errand.stage is _Stage.RELEASING:
            self._enter(errand, _Stage.OVER)
            return []
        elif is_ready:
            self._enter(errand, _Stage.SENT)
            warnings = [Announce(errand.pod, "Doubtful", step.warning, warning=True) for step in steps if step.warning]
            return [Bind(errand.pod, errand.node, _annotations([*errand.grants, *steps]) or None), *warnings]
        return self.pacer.follow(errand, steps)

    def _finish_preparing(self, decision: _Decision) -> None:
        if decision.unready or decision.leader is not None:
            return
        errands, followers = self._dissolve(decision)
        for errand in errands:
            if any(granter.takes_turns for granter, _ in errand.staged):
                turns = self._turns.setdefault(errand.node, {})
                turns[errand] = None
                self._enter(errand, _Stage.HANDING_OVER if len(turns) == 1 else _Stage.QUEUED)
            else:
                self._enter(errand, _Stage.HANDING_OVER)
        for follower in followers:
            self._finish_preparing(follower)

    def _dissolve(self, decision: _Decision) -> tuple[list[_Errand], list[_Decision]]:
        """Returns its errands that are still being prepared, and its followers."""
        errands, followers = decision.errands, decision.followers
        if decision.founds is not None:
            del self._founding[decision.founds]
        decision.errands, decision.followers, decision.founds = [], [], None
        for follower in followers:
            follower.leader = None
        return [errand for errand in errands if errand.stage is _Stage.PREPARING], followers

    def _fail(self, errand: _Errand, why: str, now: float) -> list[Effect]:
        if errand.stage is _Stage.RELEASING:
            self._enter(errand, _Stage.OVER)
            return []
        self._drop(errand, Bind(errand.pod, errand.node), now)
        is_told = errand.pod.status.scheduled == PodCondition("False", SCHEDULER_ERROR, why)
        return [] if is_told else [MarkWaiting(errand.pod, SCHEDULER_ERROR, why)]

    def _drop(self, errand: _Errand, blamed: Bind | None, now: float) -> None:
        if errand.stage is not _Stage.PREPARING:  # others of its decision may be bound by now
            self._enter(errand, _Stage.RELEASING)
            if blamed is not None:
                self._bind_failed(blamed, now)
            return
        errands, followers = self._dissolve(errand.decision)
        for follower in followers:
            errands += self._dissolve(follower)[0]
        for each in errands:
            self._enter(each, _Stage.RELEASING)
        self._give_up([each.pod for each in errands], blamed, now)

    def _enter(self, errand: _Errand, stage: _Stage) -> None:
        errand.stage, errand.since, errand.refusal = stage, None, ""
        self.pacer.follow(errand, ())
        if stage in (_Stage.HANDING_OVER, _Stage.RELEASING):
            self.pacer.due[errand] = None
        if stage is _Stage.OVER:
            self._forget(errand)

    def _forget(self, errand: _Errand) -> None:
        _remove(self._bound_for, errand)
        _remove(self._turns, errand)
        following = next(iter(self._turns.get(errand.node, ())), None)
        if following is not None and following.stage is _Stage.QUEUED:
            self._enter(following, _Stage.HANDING_OVER)
        if errand.after is not None:
            errand.after.successor = errand.successor
        if errand.successor is not None:
            errand.successor.after = errand.after
            self.pacer.due[errand.successor] = None
        elif errand.after is not None:
            self.errands[errand.pod.uid] = errand.after
        else:
            del self.errands[errand.pod.uid]


def _annotations(sources: Iterable[Grant | Step]) -> Mapping[str, str]:
    return {key: text for source in sources for key, text in source.annotations.items()}


def _failure(steps: list[Step]) -> str:
    return next((step.failure for step in steps if step.failure), "")


def _cannot_spare(gang: Gang, placements: list[Placement]) -> bool:
    """Whether a gang would be below its minimum without these placements."""
    if gang.standing - len(placements) < gang.minimum.members:
        return True
    if gang.layout is not None and gang.layout.would_break(placement.pod for placement in placements):
        return True
    roles = Counter(role_of(placement.pod) for placement in placements)
    return any(gang.standing_by_role[role] - roles[role] < least for role, least in gang.minimum.roles.items())


def _remove(by_node: dict[str, dict[_Errand, None]], errand: _Errand) -> None:
    errands = by_node.get(errand.node)
    if errands is not None:
        errands.pop(errand, None)
        if not errands:
            del by_node[errand.node]
