"""The jobs that pumice runs, against those that the real Kueue admitted. `README.md` has the method."""

from tests.conformance.kueue_scenarios import SHARED, STEPS, scenario
from tests.support.cli import Preset, simulate
from tests.support.manifests import node

NODES = [node(pool, cpu=1000, gpus=1000, pods=1000, labels={"pool": pool}) for pool in "ab"]


def running_after_each_step(seed, config=None):
    """For each step, a minute apart: the jobs that run, each with its flavor."""
    case, jobs = scenario(seed), {}
    for step, what in enumerate(case.steps):
        if isinstance(what, dict):
            jobs[what["metadata"]["name"]] = what
        job, key = (jobs[what], "delete") if isinstance(what, str) else (what, "submit")
        job["metadata"]["annotations"][f"sim.pumice/{key}-at"] = f"{step}m"
    events = simulate([*NODES, *SHARED, *case.queues, *jobs.values()], config=config or Preset("kueue"))["events"]
    states = []
    for step in range(STEPS):
        pods = {each["name"]: each for each in events if each["time"] <= 60 * step}
        states.append({each["labels"]["job-name"]: each["node"] for each in pods.values() if each["type"] == "Bound"})
    return states
