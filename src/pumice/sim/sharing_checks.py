"""What queues are promised and cannot have: lent room that is never taken back, and guarantees that are too large."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from pumice.api import kinds
from pumice.api.errors import Problem
from pumice.api.node import Node
from pumice.api.node_flavor import is_by_flavor, split_flavor
from pumice.api.objects import Object
from pumice.api.quantity import spell
from pumice.api.queue import DEFAULT_QUEUE
from pumice.api.requests import is_extended
from pumice.cluster.queues import Queue
from pumice.engine import Engine
from pumice.framework.policy import Policy
from pumice.plugins.preemption.reclaim import Reclaim
from pumice.scheduler.explain.summary import in_words
from pumice.sim.input.script import Script

_QUEUES: dict[str, Any] = {"kueue": kinds.CLUSTER_QUEUE, "kai": kinds.KAI_QUEUE}
_READ = {*_QUEUES.values(), kinds.QUEUE, kinds.COHORT, kinds.QUEUE_POLICY, kinds.NODE_FLAVOR, kinds.RESOURCE_FLAVOR}
_MOST_NAMED = 3


class SharingChecks:
    """The queue tree as the scheduler would build it, beside all the nodes and no work."""

    def __init__(self, script: Script, policy: Policy) -> None:
        self._script, self._policy = script, policy
        self._engine = engine = Engine(policy, controllers=False)
        for obj in script.all_at_once():
            if isinstance(obj, Node):  # a node that is down today says nothing about the configuration
                engine.observe(replace(obj, ready=True, unschedulable=False))
            elif obj.kind in _READ:
                engine.observe(obj)
        engine.run(script.start, limit=0)
        self._tree = engine.cluster.queues
        self._spelling = "yunikorn" if engine.cluster.applications else policy.shares.plugin.name
        self._leaves = [self._tree.by_name[name] for name in sorted(self._tree.leaves())]

    def warnings(self) -> Iterator[Problem]:
        if self._spelling == "kueue":
            yield from self._lent_within_cohorts()
        elif self._spelling == "yunikorn":
            yield from self._lent_against_guarantees()
        elif self._spelling != "kai":  # KAI always reclaims
            yield from self._lent_against_shares()
        if self._engine.cluster.nodes.count and not self._script.pool_models:
            yield from self._guarantees_above_the_cluster()

    def _lent_against_shares(self) -> Iterator[Problem]:
        queues = self._engine.store.of(kinds.QUEUE)
        owed = [each for each in self._leaves if _lends(each)]
        if self._spelling == "proportion" and self._policy.source:  # weights promise a share as well
            weighted = [each for each in self._leaves if each.name in queues and each.name != DEFAULT_QUEUE]
            owed = owed or (weighted if len(weighted) > 1 else [])
        reclaims = [each for each in self._engine.scheduler.preemptor.rules if isinstance(each, Reclaim)]
        if self._spelling != "capacity":
            for stated in [each for each in queues.values() if each.body.spec.deserved][:1]:
                message = "has no effect without the plugin capacity"
                message += "" if reclaims else ", and lent room is never taken back without the action reclaim"
                yield self._script.manifests.problem(stated, "spec.deserved", message)
        whose = _named(owed) if owed else "a queue"
        if not reclaims:
            if owed or (self._spelling == "capacity" and not self._script.manifests.objects):
                lack = "reclaim is not among the actions" if self._policy.source else "reclaim is not configured"
                message = f"{lack}, so room that others borrow from {whose} is never taken back"
                yield self._of_configuration("actions", message)
            return
        if all(each.spares_gangs for each in reclaims):
            message = f"room that a gang borrows from {whose} is never taken back, but for pods above its minimum"
            yield self._of_configuration("tiers", f"{message}: give the plugin gang enableReclaimable: false")
        for queue in filter(self._may_keep_what_it_borrows, self._leaves):
            message = "is false, so room that it borrows is never taken back: give it a capability within its share"
            yield self._of_queue(queue, "spec.reclaimable", message)

    def _lent_against_guarantees(self) -> Iterator[Problem]:
        if not (owed := [each for each in self._tree.by_name.values() if each.spec.deserved]):
            return
        if not self._tree.reclaims:
            message = f"is false, so room that others borrow from {_named(owed)} is never taken back"
            yield self._of_configuration("preemption.enabled", message)
            return
        for queue in filter(self._may_keep_what_it_borrows, self._leaves):
            if any(each not in queue.path for each in owed):
                message = "is disabled, so room that it borrows is never taken back: give it a max within its guarantee"
                yield self._of_queue(queue, "properties[preemption.policy]", message)

    def _lent_within_cohorts(self) -> Iterator[Problem]:
        given = self._engine.store.of(kinds.CLUSTER_QUEUE)
        for queue in (each for each in self._leaves if each.name in given and len(each.path) > 2):
            spec, cohort = given[queue.name].body.spec, queue.path[-2]
            quotas = [each for group in spec.resource_groups for flavor in group.flavors for each in flavor.resources]
            lends = any(str(each.nominal_quota) != "0" and str(each.lending_limit) != "0" for each in quotas)
            others = (each for each in self._leaves if each is not queue and cohort in each.path)
            borrowers = [each for each in others if _may_borrow(each, each.spec.deserved.keys() & queue.spec.deserved)]
            if lends and borrowers and spec.preemption.reclaim_within_cohort == "Never":
                message = f"is Never, so quota that it lends to {_named(borrowers)} is never taken back"
                yield self._of_queue(queue, "spec.preemption.reclaimWithinCohort", message)

    def _may_keep_what_it_borrows(self, queue: Queue) -> bool:
        others = [each for each in self._tree.by_name.values() if each not in queue.path and not each.problem]
        if queue.spec.reclaimable or not others:
            return False
        if self._spelling == "proportion":  # a share by weight has no fixed size to compare a limit with
            return not queue.limit
        return _may_borrow(queue, {name for each in others for name in each.spec.deserved})

    def _guarantees_above_the_cluster(self) -> Iterator[Problem]:
        tops = self._tree.root.children
        for name in sorted({name for each in self._tree.by_name.values() for name in self._promised(each)}):
            holders = sorted((pair for each in tops for pair in self._holders(each, name)), key=lambda each: -each[1])
            promised, total = sum(size for _, size in holders), self._tree.total(name)
            # Of a resource that no node lists there is no telling the total: it may be a class of devices.
            if promised > total and (total or split_flavor(name)[0].endswith("/gpu")):
                sizes = ", ".join(f"{queue.name}: {spell(name, size)}" for queue, size in holders[:_MOST_NAMED])
                sizes += ", ..." * (len(holders) > _MOST_NAMED)
                message = f"queues are guaranteed {in_words(name, promised)} ({sizes}), and the nodes have only "
                yield self._of_guarantee(holders[0][0], name, message + spell(name, total))

    def _holders(self, queue: Queue, resource: str) -> list[tuple[Queue, int]]:
        """The highest queues at or below this one that are guaranteed some."""
        own, below = self._promised(queue).get(resource, 0), list[tuple[Queue, int]]()
        for child in queue.children:
            below += self._holders(child, resource)
        return [(queue, own)] if own > sum(size for _, size in below) else below

    def _promised(self, queue: Queue) -> dict[str, int]:
        if self._spelling in _QUEUES:  # there a huge quota of CPUs or memory is how one says "no limit"
            return {name: size for name, size in queue.spec.deserved.items() if self._is_device(name)}
        return dict(queue.spec.deserved if self._spelling == "yunikorn" else queue.spec.guarantee)

    def _is_device(self, name: str) -> bool:
        resource = split_flavor(name)[0]
        return is_extended(resource) and self._engine.cluster.nodes.provides(resource)

    def _of_guarantee(self, queue: Queue, resource: str, message: str) -> Problem:
        policy = self._engine.store.get(kinds.QUEUE_POLICY, queue.name)
        if policy and is_by_flavor(resource) and self._spelling != "kueue":
            return self._script.manifests.problem(policy, "spec.flavors", message)
        fields = {"yunikorn": "resources.guaranteed", "kueue": "spec.resourceGroups", "kai": "spec.resources.gpu.quota"}
        return self._of_queue(queue, fields.get(self._spelling, "spec.guarantee"), message)

    def _of_queue(self, queue: Queue, field: str, message: str) -> Problem:
        obj: Object | None = self._engine.store.get(_QUEUES.get(self._spelling, kinds.QUEUE), queue.name)
        if obj is None or self._spelling == "yunikorn":
            return self._of_configuration(field, message, queue.title)
        return self._script.manifests.problem(obj, field, message)

    def _of_configuration(self, field: str, message: str, subject: str = "") -> Problem:
        source = self._policy.source
        return Problem(message, source.file, subject=subject, field=field) if source else Problem(message)


def _lends(queue: Queue) -> bool:
    """Whether others may use some of its stated share while it is idle."""
    return any(size > queue.spec.guarantee.get(name, 0) for name, size in queue.spec.deserved.items())


def _may_borrow(queue: Queue, resources: set[str]) -> bool:
    def is_held_to_its_share(name: str) -> bool:
        return any(name in each.limit and each.limit[name] <= queue.spec.deserved.get(name, 0) for each in queue.path)

    return not all(map(is_held_to_its_share, resources))


def _named(queues: list[Queue]) -> str:
    rest = len(queues) - _MOST_NAMED
    names = ", ".join(each.name for each in queues[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
    return f"queue {names}" if len(queues) == 1 else f"queues {names}"
