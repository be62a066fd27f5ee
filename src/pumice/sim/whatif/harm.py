"""What it would cost others to end their pods for a job, and what else a remedy was seen to do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pumice.api.kinds import NODE, POD
from pumice.cluster.gangs import Gang, Placement
from pumice.plugins.preemption.budgets import Budgets
from pumice.plugins.preemption.protections import Critical
from pumice.scheduler.preemption.evicted_with import is_essential
from pumice.sim.whatif.barriers import PREEMPTABLE
from pumice.sim.whatif.changes import AddNodes, AllowDisruptions, DropNodeSelector, Finish, Mark, Remedy
from pumice.sim.whatif.outcomes import Eviction, Present, Start, Trial, name_of
from pumice.sim.whatif.waiting_job import WaitingJob

_MODEL_LABELS = ("nvidia.com/gpu.product", "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator")
ORDINARY, IMPORTANT, PROTECTED = range(3)


class OtherNodes(NamedTuple):
    """A label in which the nodes that it would get differ from those that it could have now."""

    key: str
    before: tuple[str, ...]
    after: tuple[str, ...]
    is_model: bool


class Proved(NamedTuple):
    """A remedy that a dry run has proved, with what else it did."""

    changes: Remedy
    start: Start
    other_evictions: tuple[Eviction, ...]  # for other jobs, and not made as things are
    also_started: tuple[str, ...]  # other jobs that wait as things are
    displaced: tuple[str, ...]  # jobs that start as things are, and then do not
    broken: tuple[tuple[str, int], ...]  # gangs that cannot go on without the pods that finish, with their sizes
    protected: tuple[tuple[str, str], ...]  # pods that finish, each with what protects it
    other_nodes: tuple[OtherNodes, ...]
    harm: tuple[int, ...]  # lower is better


class Harm:
    """The costs of ending pods, in the resource that one job lacks most."""

    def __init__(self, waiting: WaitingJob) -> None:
        self._waiting, self._cluster = waiting, waiting.cluster
        self._resource = waiting.scarce[0]
        self._critical = Critical(self._cluster)
        self._budgets = self._cluster.shared(Budgets)
        self._budgets.catch_up()

    def protector(self, placement: Placement) -> str:
        """What says that a pod should stay, whether or not the configuration enforces it."""
        if self._cluster.jobs.protected.covers(placement.pod, placement.gang):
            return f'{PREEMPTABLE}: "false"'
        if self._critical.protects(placement, self._cluster.now):
            return "its place in kube-system or its system- priority class"
        return next(
            (f"PodDisruptionBudget {name}" for name, allowed in self._budgets.of(placement.pod) if allowed < 1), ""
        )

    def level(self, placement: Placement) -> int:
        """A service is important: it never finishes of itself."""
        if self.protector(placement):
            return PROTECTED
        pod = placement.pod
        is_service = any(owner.kind == "ReplicaSet" for owner in pod.owners) or bool(self._budgets.of(pod))
        outranks = (placement.job.priority if placement.job else pod.priority) > self._waiting.job.priority
        return IMPORTANT if is_service or outranks else ORDINARY

    def size(self, placement: Placement) -> int:
        return next((amount for name, amount in placement.amounts if name == self._resource), 0)

    def broken_by(self, placement: Placement) -> Gang | None:
        """Its gang, if the other members could not go on without it."""
        gang = placement.gang
        return gang if gang and gang.placed > 1 and is_essential(self._cluster, placement) else None

    def lost(self, placements: Iterable[Placement], already: Iterable[Gang] = ()) -> int:
        """How much running work stops with these pods, besides that of some gangs."""
        total, gangs = 0, set[Gang]()
        for each in placements:
            if gang := self.broken_by(each):
                gangs.add(gang)
            else:
                total += self.size(each)
        return total + sum(gang.used.get(self._resource, 0) for gang in gangs.difference(already))

    def assess(self, remedy: Remedy, trial: Trial, present: Present) -> Proved:
        assert trial.start is not None
        as_things_are = present.trial
        finishing = self._placements(key for each in remedy if isinstance(each, Finish) for key in each.pods)
        expected = {each.pod for each in (*trial.start.evictions, *as_things_are.evictions)}
        others = tuple(each for each in trial.evictions if each.pod not in expected)
        waiting = {each.name for line in present.lines.values() for each in line if not self._waiting.is_itself(each)}
        also_started = tuple(name for name in trial.started if name in waiting and name not in as_things_are.started)
        displaced = tuple(sorted(set(as_things_are.started).difference(trial.started)))
        gangs = dict.fromkeys(filter(None, map(self.broken_by, finishing)))
        keys = {each.pod.key for each in finishing}
        broken = tuple(
            (name_of(gang.job.obj), gang.placed)
            for gang in gangs
            if gang.job and any(each.pod.key not in keys for each in gang.placements.values())
        )
        protected = tuple((each.pod.key, by) for each in finishing if (by := self.protector(each)))
        stopped = finishing + self._placements(each.pod for each in (*trial.start.evictions, *others))
        overrules = bool(protected) or any(isinstance(each, (Mark, AllowDisruptions)) for each in remedy)
        harm = overrules, self.lost(stopped), len(stopped), len(displaced), len(remedy)
        other_nodes = tuple(self._other_nodes(remedy, trial.start))
        return Proved(remedy, trial.start, others, also_started, displaced, broken, protected, other_nodes, harm)

    def _placements(self, keys: Iterable[str]) -> list[Placement]:
        pods, placed = self._cluster.store.of(POD), self._cluster.placements.by_uid
        return [placed[pods[key].uid] for key in keys if key in pods and pods[key].uid in placed]

    def _other_nodes(self, remedy: Remedy, start: Start) -> Iterator[OtherNodes]:
        waiting, nodes = self._waiting, self._cluster.store.of(NODE)
        like = next((each.like for each in remedy if isinstance(each, AddNodes)), "")
        taken = [nodes[name if name in nodes else like] for name in set(start.nodes) if name in nodes or like]
        selector = waiting.shapes[0].pod.json()["spec"].get("nodeSelector") or {} if waiting.pods else {}
        dropped = [each.key for each in remedy if isinstance(each, DropNodeSelector)]
        for key in dict.fromkeys((*dropped, *_MODEL_LABELS)) if taken else ():
            if not (after := {node.labels[key] for node in taken if key in node.labels}):
                continue
            usable = (
                node for node, is_open in zip(self._cluster.nodes.objects, waiting.open_rows, strict=False) if is_open
            )
            before = (
                {selector[key]} if key in selector else {node.labels.get(key, "") for node in usable if node} - {""}
            )
            if before and not after <= before:
                yield OtherNodes(key, tuple(sorted(before)), tuple(sorted(after - before)), key in _MODEL_LABELS)
