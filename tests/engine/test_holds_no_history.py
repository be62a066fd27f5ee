"""What the engine holds depends on what is in the cluster, not on what has been."""

from collections import Counter

import pytest

from benchmarks import traffic
from benchmarks.census import census, growing
from pumice.engine import Engine
from pumice.policy.defaults import DEFAULT_PRESETS
from pumice.sim import simulation
from tests.support.cli import simulate
from tests.support.manifests import manifest
from tests.support.yunikorn import queues_yaml

WARM_UP, SHIFTS = 2, 11
DEFAULT = {"presets": list(DEFAULT_PRESETS), "halfLife": "1m"}  # a deleted queue's past use is kept until it has faded
QUEUES_YAML = queues_yaml(placementrules=[{"name": "tag", "value": "namespace", "create": True}])


def timed(obj, **seconds):
    annotations = {f"sim.pumice/{name.replace('_', '-')}": f"{time}s" for name, time in seconds.items()}
    return obj | {"metadata": obj["metadata"] | {"annotations": obj["metadata"].get("annotations", {}) | annotations}}


def shifts():
    """After each shift, and a pause for every timer to run out, a ConfigMap comes and goes."""
    objects, now = traffic.standing(), 1
    for number in range(SHIFTS):
        for obj, comes, goes in traffic.shift(number, 10):
            objects.append(timed(obj, submit_at=now + 10 * comes, delete_at=now + 10 * goes))
        now += 10 * traffic.STEPS
        objects.append(timed(manifest("v1", "ConfigMap", "census"), submit_at=now + 3600, delete_at=now + 3601))
        now += 3602
    return objects


@pytest.fixture
def censuses(monkeypatch):
    """Of an engine that runs as on a real cluster. What the simulator keeps is left out."""
    taken = []

    class Counted(Engine):
        def __init__(self, policy, **options):
            super().__init__(policy, **options | {"live": True})
            self.stand_ins = options["stand_ins"]

        def run(self, now, limit=None):
            return super().run(now, limit) + self.report(now)

        def forget(self, obj):
            super().forget(obj)
            if obj.name == "census":
                taken.append(census([self], but=[*self.stand_ins, self.cluster.is_resubmitted]))

    monkeypatch.setattr("pumice.cluster.cluster._FEWEST_DEPARTURES", 1)
    monkeypatch.setattr(simulation, "Engine", Counted)
    return taken


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"presets": []}, id="no presets"),
        pytest.param(traffic.CONFIGURATION, id="Volcano's tiers"),
        pytest.param(QUEUES_YAML, id="a queues.yaml"),
        pytest.param(DEFAULT, id="the default"),
    ],
)
def test_work_that_has_gone_leaves_nothing_behind(censuses, config):
    result = simulate(shifts(), config=config)

    events = Counter(event["type"] for event in result["events"])
    assert events["Bound"] >= 9 * SHIFTS
    assert len(censuses) == SHIFTS
    grown = growing(censuses[WARM_UP:])
    assert not grown, str(grown)


def test_the_census_names_what_grows(censuses, monkeypatch):
    observe = Engine.observe

    def observe_and_remember(engine, obj):
        vars(engine.cluster).setdefault("namespaces_seen", set()).add(obj.namespace)
        observe(engine, obj)

    monkeypatch.setattr(Engine, "observe", observe_and_remember)
    simulate(shifts(), config=DEFAULT)

    assert list(growing(censuses[WARM_UP:])) == ["Cluster.namespaces_seen"]
