"""The jobs that pumice runs, against those that the real Kueue admitted. `README.md` has the method."""

import os

import pytest

from tests.conformance.kueue_scenarios import SHARED, STEPS, scenario
from tests.support.cli import Preset, simulate
from tests.support.manifests import node

ROOMY = [node(pool, cpu=1000, gpus=1000, pods=1000, labels={"pool": pool}) for pool in "ab"]
FAIR = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "fairSharing": {}}


def objects_of(seed):
    """The steps are a minute apart."""
    case, jobs = scenario(seed), {}
    for step, what in enumerate(case.steps):
        if isinstance(what, dict):
            jobs[what["metadata"]["name"]] = what
        job, key = (jobs[what], "delete") if isinstance(what, str) else (what, "submit")
        job["metadata"]["annotations"][f"sim.pumice/{key}-at"] = f"{step}m"
    return [*SHARED, *case.queues, *jobs.values()]


def running_after_each_step(seed, config=None):
    """The jobs that run, each with its flavor."""
    events, states = simulate([*ROOMY, *objects_of(seed)], config=config or Preset("kueue"))["events"], []
    for step in range(STEPS):
        pods = {each["name"]: each for each in events if each["time"] <= 60 * step}
        states.append({each["labels"]["job-name"]: each["node"] for each in pods.values() if each["type"] == "Bound"})
    return states


@pytest.mark.parametrize("seed", range(int(os.environ.get("PUMICE_SEEDS", 6))))
def test_with_too_few_nodes_and_slow_victims_each_eviction_starts_a_job(seed):
    nodes = [node(f"{pool}{index}", cpu=12, gpus=3, labels={"pool": pool}) for pool in "ab" for index in range(3)]
    objects = objects_of(seed)
    for job in (each for each in objects if each["kind"] == "Job"):
        job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 5
    config = [FAIR if seed % 3 == 2 else Preset("kueue"), *[Preset("short-waits")] * (seed % 2)]

    events = simulate([*nodes, *objects], config=config, until="1h")["events"]

    bindings = {each["time"] for each in events if each["type"] == "Bound"}
    evictions = {each["time"] for each in events if each["type"] == "Evicted"}
    assert max(bindings) < 60 * STEPS
    assert all(any(0 <= bound - time <= 5 for bound in bindings) for time in evictions)
