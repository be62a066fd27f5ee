"""On seeded clusters, `explain` is held to what `simulate` then does. Set PUMICE_SEEDS to try more of them."""

import os
from itertools import product
from random import Random

import pytest

from pumice.sim.whatif import copies
from tests.support import sharing, yunikorn
from tests.support.cli import Preset, explain
from tests.support.manifests import GPU, GROUP_ANNOTATION, manifest, node, pod, pod_group, taint
from tests.support.remedies import EXPECTED, RUN_FOR, one_unit_less, starts, starts_at_once

SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "3")))
ONCE_FAILED = [
    pytest.param(14, "default", id="a gang is bound and evicted at one instant"),
    pytest.param(16, "default", id="smaller pods need finer steps of quota"),
]
QUEUES = ("a", "b")
CONFIGS = {
    "default": None,
    "reclaim": sharing.tiers("preempt, reclaim, backfill", second=["capacity", "resourcequota"]),
    "short-waits": Preset("short-waits"),
    "fair-share": Preset("fair-share"),
    "yunikorn": "built from the seed",
}


class Scene:
    """Nodes that are nearly full, and a few jobs that wait. Every job declares the time that it really runs for."""

    def __init__(self, seed, flavour):
        self.random = random = Random(f"{seed} {flavour}")
        self.config, self.is_yunikorn = CONFIGS[flavour], flavour == "yunikorn"
        self.free = {f"n{index}": random.choice([4, 8, 8]) for index in range(random.randint(3, 6))}
        self.objects = [*sharing.CLASSES, *(self._node(name, gpus) for name, gpus in self.free.items())]
        self.limits = {name: random.choice([None, 16, 20, 24]) for name in QUEUES}
        self._define_queues()
        for index in range(random.randint(3, 8)):
            self._running(f"r{index}")
        self.waiting = [f"w{index}" for index in range(random.randint(1, 4))]
        has_quota = not self.is_yunikorn and random.random() < 0.25
        for name in self.waiting:  # a quota would refuse bare pods for good, while a Job makes its own again
            self._waiting(name, is_job=has_quota or (not self.is_yunikorn and random.random() < 0.5))
        if has_quota:
            hard = {f"requests.{GPU}": str(random.choice([8, 12, 16]))}
            self.objects.append(manifest("v1", "ResourceQuota", "jobs/gpus", spec={"hard": hard}))

    def _node(self, name, gpus):
        spec = self.random.choice([{}, {}, {}, {}, {"taints": [taint("reserved")]}, {"unschedulable": True}])
        return node(name, 64, gpus=gpus, labels={"pool": self.random.choice("xy")}, **spec)

    def _define_queues(self):
        limits = {name: most and {GPU: most} for name, most in self.limits.items()}
        if self.is_yunikorn:
            self.config = yunikorn.queues_yaml(*(yunikorn.queue(name, max=most) for name, most in limits.items()))
        else:
            self.objects += [sharing.queue(name, capability=most, deserved={GPU: 8}) for name, most in limits.items()]

    def _running(self, name):
        gpus, queue, places = self.random.choice([1, 2, 4]), self.random.choice(QUEUES), []
        for each in self.random.choices(list(self.free), k=self.random.randint(1, 3)):
            if self.free[each] >= gpus:
                self.free[each] -= gpus
                places.append({"nodeName": each})
        if places:
            self._gang(name, queue, gpus, places, priorityClassName=self.random.choice(["low", "mid"]))

    def _waiting(self, name, *, is_job):
        random = self.random
        size, gpus, queue = random.randint(1, 4), random.choice([2, 4, 4, 8]), random.choice(QUEUES)
        priority = random.choice(["low", "low", "mid"])
        spec = random.choice([{}, {}, {}, {"nodeSelector": {"pool": "x"}}])
        if not is_job:
            stated = {"minResources": {GPU: str(size * gpus)}} if random.random() < 0.5 else {}
            self._gang(f"jobs/{name}", queue, gpus, [spec] * size, priorityClassName=priority, **stated)
        else:
            seconds = self._run_time()
            made = sharing.job(f"jobs/{name}", size, 1, priority, queue=queue, gpus=gpus, run_for=seconds, **spec)
            made["spec"]["runningEstimate"] = seconds
            self.objects.append(made)

    def _gang(self, key, queue, gpus, specs, **fields):
        seconds, name = self._run_time(), key.rpartition("/")[2]
        notes = {GROUP_ANNOTATION: name, RUN_FOR: seconds, EXPECTED: seconds}
        self.objects.append(pod_group(key, len(specs), queue=f"root.{queue}" if self.is_yunikorn else queue, **fields))
        for index, spec in enumerate(specs):
            spec = spec | {"priorityClassName": fields["priorityClassName"]}
            self.objects.append(pod(f"{key}-{index}", gpus=gpus, annotations=notes, **spec))

    def _run_time(self):
        return f"{self.random.randint(1, 40) * 15}s"

    def explained(self):
        return explain(self.objects, *(f"job/jobs/{name}" for name in self.waiting), config=self.config)["jobs"]


@pytest.mark.parametrize(("seed", "flavour"), [*product(SEEDS, CONFIGS), *ONCE_FAILED])
def test_each_remedy_starts_the_job_and_one_unit_less_does_not(seed, flavour):
    scene = Scene(seed, flavour)

    for job in scene.explained():

        def works(changes, job=job):
            return starts_at_once(job["name"], scene.objects, scene.config, filter(None, changes))

        assert works([]) == (job["start"]["inSeconds"] == 0)
        for changes in (remedy["changes"] for remedy in job["remedies"]):
            assert works(changes), (job["name"], changes)
            for index, change in enumerate(changes):
                for less in one_unit_less(change):
                    assert not works([*changes[:index], less, *changes[index + 1 :]]), (job["name"], changes, less)


@pytest.mark.parametrize("flavour", CONFIGS)
@pytest.mark.parametrize("seed", range(len(SEEDS), 2 * len(SEEDS)))
def test_with_true_run_times_each_estimate_is_the_simulated_start(seed, flavour):
    scene = Scene(seed, flavour)
    simulated = starts(scene.objects, scene.config)

    estimates = {job["name"]: job["start"]["inSeconds"] for job in scene.explained()}

    assert estimates == {name: simulated.get(name) for name in scene.waiting}


@pytest.mark.parametrize("flavour", ["reclaim", "short-waits", "yunikorn"])
def test_forked_copies_give_the_answers_of_rebuilt_ones(flavour, monkeypatch):
    scene = Scene(2, flavour)
    rebuilt = scene.explained()
    monkeypatch.setattr(copies, "FORKED_FROM", 0)
    monkeypatch.setattr(copies, "can_fork", lambda: True)  # other tests' idle threads hold no lock
    monkeypatch.delattr(copies, "_Rebuilt")

    assert scene.explained() == rebuilt
    assert any(job["remedies"] for job in rebuilt)
