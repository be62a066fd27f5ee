"""Whatever happens to a cluster, the engine decides as the plain scheduler does, and misses nothing that fits.

Set PUMICE_SEEDS to try more than the usual few.
"""

import json
import os
import random
from dataclasses import replace

import pytest

from pumice.cluster import changes
from pumice.framework.cached import LruCache
from pumice.plugins.nodes.allocation import ResourceAllocation, Strategy
from pumice.policy.defaults import DEFAULT_POLICY, DEFAULT_PROFILE
from pumice.scheduler.restarts.restarts import Restarts
from tests.support.churn import FEATURES, Churn
from tests.support.driver import Driver
from tests.support.invariants import check_invariants
from tests.support.manifests import GPU
from tests.support.reference.scheduler import Reference

SEEDS = int(os.environ.get("PUMICE_SEEDS", "8"))
BY_PRIORITY_ALONE = replace(DEFAULT_POLICY, job_order=DEFAULT_POLICY.job_order[:2], preemption_rules=())
STRATEGIES = (
    Strategy(),
    Strategy(),
    Strategy("MostAllocated", (("cpu", 1), ("memory", 2), (GPU, 5))),
    Strategy("RequestedToCapacityRatio", (("cpu", 3), (GPU, 1)), ((10, 0), (60, 10), (100, 3))),
)
MIXES = {
    "resources": (),
    "huge": ("huge",),
    "nodes": ("selectors", "taints", "ports", "images"),
    "spread": ("spread", "services", "selectors", "taints"),
    "affinity": ("affinity",),
    "gangs": ("gangs", "ports"),
    "gangs-with-terms": ("gangs", "affinity", "spread"),
    "nominees": ("nominees", "gangs", "ports"),
    "nominees-with-terms": ("nominees", "affinity", "spread"),
    "refusals": ("refusals", "gangs"),
    "everything": (*FEATURES, "huge"),
}


class Duel:
    def __init__(self, seed, features, node_count):
        self.rng = random.Random(f"{seed} {features}")
        strategy = self.rng.choice(STRATEGIES)
        scorers = [
            replace(use, args=strategy) if use.plugin is ResourceAllocation else use for use in DEFAULT_PROFILE.scorers
        ]
        profile = replace(DEFAULT_PROFILE, scorers=tuple(scorers))
        self.driver = Driver(policy=replace(BY_PRIORITY_ALONE, default_profile=profile))
        self.churn = Churn(self.driver, self.rng, features, node_count)
        self.reference = Reference(strategy)
        self.placements = 0
        self._failed_gangs = set()

    def play(self, rounds):
        for _ in range(rounds):
            for _ in range(self.rng.choice((1, 1, 1, 4))):
                self.reference.look(self.driver.objects.values(), self.driver.now)  # a gang may be about to change
                self.churn.happen()
            if self.rng.random() < 0.2:
                self._compare_cycle(limit=self.rng.randint(1, 4))  # events come in the middle of a live cycle
                continue
            self._compare_cycle()
            while self.driver.engine.busy:
                self._compare_cycle()
            if self.rng.random() < 0.3:
                self._compare_explanation()
                self.driver.report()
                check_invariants(self.driver.engine)
        assert self.placements, "nothing was compared"

    def _compare_cycle(self, limit=None):
        reference, driver = self.reference, self.driver
        reference.look(driver.objects.values(), driver.now)
        left = binds = driver.step(limit)
        is_whole = limit is None and bool(binds or not driver.engine.busy)  # a run may write phases and nothing else
        while (left or is_whole) and (chosen := self._next_decision(left)):
            assert left[: len(chosen)] == _named(chosen)
            left = left[len(chosen) :]
            reference.placed |= chosen
        assert not left, "the engine placed pods that should wait"
        for name, node in binds:
            if node in driver.refusing:
                reference.refused(reference.pods[name], node)
        self.placements += len(binds)
        if not is_whole:
            self._failed_gangs |= {_shape(turn) for turn in reference.turns() if self._fails(turn)}

    def _fails(self, turn):
        return _depends_on_luck(turn) and not self.reference.attempt(turn)

    def _next_decision(self, upcoming):
        for turn in self.reference.turns():
            chosen = self.reference.attempt(turn)
            if not _depends_on_luck(turn):
                if chosen:
                    return chosen
            elif not chosen:
                # Where one pod at a time fails, the engine searches. Whatever it finds must be a real placement.
                if upcoming and upcoming[0][0] in _names(turn.pods):
                    return self.reference.verify(turn, upcoming)
                self._failed_gangs.add(_shape(turn))
            elif _shape(turn) not in self._failed_gangs or (upcoming and upcoming[0][0] in _names(turn.pods)):
                return chosen
        return None

    def _compare_explanation(self):
        reference = self.reference
        name = "probe"
        self.driver.apply(self.churn.probe(name))
        reference.look(self.driver.objects.values(), self.driver.now)
        scores, feasible = reference.framework(reference.pods[name], reference.placed)
        explanation = self.driver.explain(name)
        self.driver.delete("Pod", name)

        assert explanation.feasible == feasible
        assert explanation.best == reference.choose(reference.pods[name], reference.placed)
        if len(feasible) == len(scores):
            given = {node: explanation.nodes[node].scores for node in feasible}
            assert {node: {k: v for k, v in each.items() if v} for node, each in given.items()} == scores


def _named(chosen):
    return [(pod.name, node) for pod, node in chosen.items()]


def _names(pods):
    return {pod.name for pod in pods}


def _shape(turn):
    return frozenset(json.dumps([pod.spec, pod.namespace], sort_keys=True) for pod in turn.pods)


def _depends_on_luck(turn):
    """Greedy placement of unlike or interdependent members may start to succeed merely because scores moved.

    The engine does not promise to notice that. It must try such a gang once, and place it as the reference would.
    """
    return turn.group is not None and (
        len(_shape(turn)) > 1 or any(pod.near or pod.apart or pod.spreads or pod.nominated for pod in turn.pods)
    )


@pytest.fixture(autouse=True)
def no_room_is_kept_for_restarts(monkeypatch):
    """The reference decides from the objects as they stand, and those do not show the pods that a gang has lost."""
    monkeypatch.setattr(Restarts, "is_enabled", lambda policy: False)


@pytest.fixture
def short_memory(monkeypatch):
    """Logs are trimmed and caches overflow in a small cluster, as they do in a large one."""
    build = LruCache.__init__
    monkeypatch.setattr(
        LruCache, "__init__", lambda cache, caches, limit, *more: build(cache, caches, min(limit, 3), *more)
    )
    monkeypatch.setattr(changes, "_KEPT_ENTRIES", 2)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("mix", MIXES)
def test_a_small_crowded_cluster(mix, seed):
    Duel(seed, MIXES[mix], node_count=3 + seed % 5).play(rounds=60)


@pytest.mark.usefixtures("short_memory")
@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("mix", MIXES)
def test_with_trimmed_logs_and_full_caches(mix, seed):
    Duel(-seed - 1, MIXES[mix], node_count=7).play(rounds=60)


@pytest.mark.parametrize("seed", range(SEEDS // 8))
@pytest.mark.parametrize("mix", MIXES)
def test_many_nodes_changing_at_once(mix, seed):
    Duel(seed, MIXES[mix], node_count=40).play(rounds=25)
