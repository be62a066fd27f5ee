"""The jobs that pumice runs, against those that the real Kueue admitted. `README.md` has the method."""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.conformance.kueue_scenarios import SHARED, STEPS, scenario
from tests.support.cli import Preset, simulate
from tests.support.manifests import node

ROOMY = [node(pool, cpu=1000, gpus=1000, pods=1000, labels={"pool": pool}) for pool in "ab"]
FAIR = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "fairSharing": {}}
IN_CI = {"classical": 30, "fair-sharing": 10}
ONCE_WRONG = (34, 74, 173)  # each showed a fault that no earlier seed does
DEPARTURES = {92: 9, 198: 12}
"""By seed, the first step that differs. In each, Kueue gave the quota that a preemptor had freed to another job."""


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


def recorded():
    """CI takes some scenarios of each family, and `PUMICE_SEEDS=200` all."""
    record = json.loads(gzip.decompress(Path(__file__).with_name("kueue.json.gz").read_bytes()))
    for family, config in (("classical", None), ("fair-sharing", FAIR)):
        for index, (seed, answers) in enumerate(record[family].items()):
            if index < int(os.environ.get("PUMICE_SEEDS", IN_CI[family])) or int(seed) in ONCE_WRONG:
                yield pytest.param(int(seed), config, answers, id=f"{family}-{seed}")


@pytest.mark.parametrize(("seed", "config", "admitted"), list(recorded()))
def test_the_same_jobs_run_on_the_same_flavors_after_every_step(seed, config, admitted):
    running = running_after_each_step(seed, config)

    differing = [step for step, jobs in enumerate(admitted) if running[step] != jobs]
    assert next(iter(differing), None) == DEPARTURES.get(seed)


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
