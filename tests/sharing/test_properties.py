"""What holds in any shared cluster. PUMICE_SEEDS=1000 runs the long version."""

import os
import random
from itertools import count

import pytest

from pumice.api.effects import Evict
from pumice.api.times import parse_time
from pumice.engine import Engine
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.scheduler import Scheduler
from tests.support.cli import simulate
from tests.support.shared_clusters import shared_cluster
from tests.support.sharing_audit import Audit

SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "30")))
MOST_STEPS = 5000


@pytest.fixture(autouse=True)
def livelock_fails(monkeypatch):
    """Counts cycles and turns, so that an engine that stays busy fails the test instead of hanging it."""
    steps = count()

    def counted(method):
        def step(*arguments, **options):
            assert next(steps) < MOST_STEPS, "the engine never comes to rest"
            return method(*arguments, **options)

        return step

    monkeypatch.setattr(Engine, "run", counted(Engine.run))
    monkeypatch.setattr(Backlog, "first", counted(Backlog.first))


@pytest.fixture
def unbound_victims(monkeypatch):
    victims, evict, start = [], Scheduler.evict, parse_time("2026-01-01T00:00:00Z")

    def noting(scheduler, effects):
        cluster = scheduler.cluster
        pods = [cluster.latest(each.pod) for each in effects if isinstance(each, Evict)]
        victims.extend((pod.name, cluster.now - start) for pod in pods if not pod.node_name)
        evict(scheduler, effects)

    monkeypatch.setattr(Scheduler, "evict", noting)
    return victims


@pytest.mark.parametrize("seed", [4091, 4221, 4339])
def test_reservations_that_get_in_each_others_way_come_to_rest(seed):
    cluster, rng = shared_cluster(seed), random.Random(seed)
    if {"name": "sla"} not in (plugins := cluster.config["tiers"][0]["plugins"]):
        plugins.append({"name": "sla"})
    for job in cluster.jobs.values():
        job.waiting_time = rng.choice([None, 20, 100, 100])

    assert "stopped" not in simulate(cluster.manifests(), config=cluster.config)["summary"]


@pytest.mark.parametrize("seed", sorted({*SEEDS, 169}))  # in which sibling queues once evicted each other for ever
def test_a_random_cluster_is_shared_by_the_rules(seed, unbound_victims):
    cluster = shared_cluster(seed)

    result = simulate(cluster.manifests(), config=cluster.config)

    assert "stopped" not in result["summary"], "with steady demand, evictions go on"
    audit = Audit(cluster, result, unbound_victims)
    audit.no_limit_is_passed()
    audit.evictions_start_their_beneficiaries()
    audit.no_victim_could_be_spared()
    audit.no_gang_is_left_in_part()
    audit.nothing_waits_beside_idle_room()
