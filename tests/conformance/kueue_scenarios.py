"""Seeded scenarios of quota, borrowing and preemption. A change here needs new answers from the real Kueue."""

from random import Random
from typing import NamedTuple

from tests.support.kueue import GPU, cluster_queue, cohort, flavor, job, local_queue, priority_class

PRIORITIES = (10, 20, 30, 40, 50)
STEPS = 14
SHARED = [
    flavor("a", nodeLabels={"pool": "a"}),
    flavor("b", nodeLabels={"pool": "b"}),
    *(priority_class(f"p{value}", value) for value in PRIORITIES),
]


class Scenario(NamedTuple):
    """Queues, and what happens to them. Its names are its own, so that all can run side by side in one cluster."""

    name: str  # also that of its namespace
    queues: list[dict]
    steps: list[dict | str]  # a Job to submit, or the name of one to delete


def scenario(seed):
    random, name = Random(seed), f"s{seed}"
    flavors = ["a"] if random.random() < 0.6 else ["a", "b"]
    parents, queues = [f"{name}-all"], []
    if random.random() < 0.3:
        for side in ("left", "right"):
            quotas = [_quotas(random, flavors, (0, 0, 2, 4), has_parent=True)] * (random.random() < 0.6)
            queues.append(cohort(f"{name}-{side}", *quotas, parentName=parents[0]))
        parents += [f"{name}-left", f"{name}-right"] * 2
    if random.random() < 0.25:
        queues.append(cohort(parents[0], _quotas(random, flavors, (2, 4), has_parent=False)))
    names = [f"{name}-q{index}" for index in range(random.choice((2, 3, 3, 4)))]
    for each in names:
        spec = {"cohortName": random.choice(parents)} if random.random() < 0.93 else {}
        own = random.sample(flavors, len(flavors) if random.random() < 0.8 else 1)
        quotas = _quotas(random, own, (0, 2, 4, 4, 6, 8), has_parent=bool(spec))
        queues += [cluster_queue(each, quotas, **spec, **_policies(random)), local_queue(each, namespace=name)]
    steps, present = [], []
    for step in range(STEPS):
        if step > 5 and random.random() < 0.3:
            steps.append(present.pop(random.randrange(len(present))))
            continue
        present.append(f"j{step}")
        requests = {"cpu": random.choice((1, 1, 2, 4)), GPU: random.choice((1, 1, 2))}
        spec = {"nodeSelector": {"pool": random.choice(flavors)}} if random.random() < 0.15 else {}
        queue, pods, priority = random.choice(names), random.choice((1, 1, 2, 3)), random.choice(PRIORITIES)
        steps.append(job(present[-1], queue, requests, pods, priority=f"p{priority}", namespace=name, **spec))
    return Scenario(name, queues, steps)


def _quotas(random, flavors, sizes, *, has_parent):
    quotas = {}
    for name in flavors:
        gpus = {"nominalQuota": random.choice(sizes)}
        if has_parent and random.random() < 0.3:
            gpus["borrowingLimit"] = random.choice((0, 2, 4))
        if has_parent and random.random() < 0.3:
            gpus["lendingLimit"] = random.randint(0, gpus["nominalQuota"])
        quotas[name] = {"cpu": gpus["nominalQuota"] * random.choice((2, 4, 4)), GPU: gpus}
    return quotas


def _policies(random):
    preemption = {
        "withinClusterQueue": random.choice(("Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority")),
        "reclaimWithinCohort": random.choice(("Never", "LowerPriority", "Any", "Any")),
    }
    if preemption["reclaimWithinCohort"] != "Never" and random.random() < 0.3:
        threshold = {"maxPriorityThreshold": random.choice(PRIORITIES)} if random.random() < 0.5 else {}
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority", **threshold}
    return {
        "preemption": preemption,
        "queueingStrategy": "StrictFIFO" if random.random() < 0.15 else "BestEffortFIFO",
        "flavorFungibility": {
            "whenCanBorrow": random.choice(("MayStopSearch", "MayStopSearch", "TryNextFlavor")),
            "whenCanPreempt": random.choice(("TryNextFlavor", "TryNextFlavor", "MayStopSearch")),
        },
    }
