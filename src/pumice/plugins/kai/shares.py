"""KAI's Queues as a tree, and their shares.

Level by level, each queue gets the lesser of its quota and its demand. The rest goes to the queues of the highest
priority by their `overQuotaWeight`, up to demand and limit, and what they leave to those of the next.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from pumice.api.kai import UNLIMITED, Allowance
from pumice.api.kinds import KAI_QUEUE
from pumice.api.queue import ROOT_QUEUE
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue, QueueSpec
from pumice.plugins.kai.fractions import GPU, gpu_amount
from pumice.plugins.kai.jobs import KaiJobs, tree_name
from pumice.plugins.queues.proportion import ROUNDING, Claim, Proportion, fill

_GPUS = (GPU, "amd.com/gpu")
_LARGEST = 2**40


class KaiShares(Proportion):
    """Shares by quota, then by priority and weight."""

    name = "kai"

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._jobs = cluster.jobs.rules = KaiJobs(cluster)
        self._allowances: dict[str, dict[str, Allowance]] = {}
        cluster.queues.builtin = (ROOT_QUEUE,)

    def specs(self) -> Iterator[QueueSpec]:
        specs, self._allowances = [], {}
        for queue in self.cluster.store.of(KAI_QUEUE).values():
            given, name = queue.body.spec, tree_name(queue.name)
            allowances = dict.fromkeys(_GPUS, given.resources.gpu)
            allowances |= {"cpu": given.resources.cpu, "memory": given.resources.memory}
            self._allowances[name] = allowances
            specs.append(
                QueueSpec(
                    name,
                    tree_name(given.parent_queue) or ROOT_QUEUE,
                    weight=given.resources.gpu.over_quota_weight,
                    priority=given.priority,
                    created=queue.created,
                    limit=self._amounts({resource: each.limit for resource, each in allowances.items()}),
                    deserved=self._amounts({resource: each.quota for resource, each in allowances.items()}),
                )
            )
        self._jobs.set_quotas({spec.name: spec.deserved for spec in specs})
        yield from specs
        yield QueueSpec(self._jobs.unmanaged, reclaimable=False, shares=False)

    def rank(self, queue: Queue) -> tuple[Any, ...]:
        """A queue that is under its quota goes before any priority."""
        is_over = any(0 < queue.held(name) >= quota for name, quota in queue.spec.deserved.items())
        return is_over, *super().rank(queue)

    def _divide(self, parent: Queue, demands: dict[Queue, Counter[str]]) -> None:
        active = [child for child in parent.children if demands[child]]
        self._deserved |= {child: {} for child in active}
        for name, whole in self._deserved[parent].items():
            if name not in (*_GPUS, "cpu", "memory"):
                continue
            claims = {child: self._claim(child, name, demands) for child in active if name in demands[child]}
            self._is_short |= sum(claim.most for claim in claims.values()) > whole
            left = whole - sum(claim.least for claim in claims.values())
            shares: dict[Queue, float] = {child: claim.least for child, claim in claims.items()}
            wanting = sorted((each for each in claims if claims[each].weight > 0), key=lambda each: -each.spec.priority)
            for _, run in groupby(wanting, lambda each: each.spec.priority):
                beyond = {each: Claim(claims[each].weight, 0, claims[each].most - claims[each].least) for each in run}
                for child, amount in zip(beyond, fill(max(left, 0), list(beyond.values())), strict=True):
                    shares[child] += amount
                    left -= amount
            for child, amount in shares.items():
                self._deserved[child][name] = amount * ROUNDING
        for child in active:
            if child.children:
                self._divide(child, demands)

    def _claim(self, queue: Queue, resource: str, demands: Mapping[Queue, Counter[str]]) -> Claim:
        if queue.name not in self._allowances:  # unmanaged work keeps what it has, and has a right to no more
            return Claim(0, queue.held(resource), queue.held(resource))
        below = [self._claim(child, resource, demands).most for child in queue.children]
        demand = sum(below) if below else demands[queue][resource]
        most = min(demand, queue.limit.get(resource, demand))
        weight = min(self._allowances[queue.name][resource].over_quota_weight, _LARGEST)
        return Claim(weight, min(most, queue.spec.deserved.get(resource, most)), most)

    def _amounts(self, given: Mapping[str, float]) -> dict[str, int]:
        sizes = {name: min(max(size, 0), _LARGEST) for name, size in given.items() if size != UNLIMITED}
        return {
            name: gpu_amount(size, round_up=True) if name in _GPUS else int(size * (10**6 if name == "memory" else 1))
            for name, size in sizes.items()
        }
