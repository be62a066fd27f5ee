"""Small seeded clusters on which `explain` is held to what `simulate` does."""

from collections import Counter
from random import Random
from typing import NamedTuple

from tests.support import sharing, yunikorn
from tests.support.cli import Preset, explain
from tests.support.manifests import GPU, GROUP_ANNOTATION, manifest, node, pod, pod_group, taint
from tests.support.remedies import EXPECTED, RUN_FOR

QUEUES = ("a", "b")
CONFIGS = {
    "default": None,
    "reclaim": sharing.tiers("preempt, reclaim, backfill", second=["capacity", "resourcequota"]),
    "guarded": sharing.tiers("preempt, backfill", second=["capacity"], gang="gang"),
    "short-waits": Preset("short-waits"),
    "fair-share": Preset("fair-share"),
    "yunikorn": "built from the seed",
}


class Waiting(NamedTuple):
    size: int
    minimum: int
    gpus: int
    pool: str | None


class Scene:
    """Nodes that are nearly full, and a few jobs that wait. Every job declares the time that it really runs for."""

    def __init__(self, seed, flavour):
        self.random = random = Random(f"{seed} {flavour}")
        self.config, self.is_yunikorn = CONFIGS[flavour], flavour == "yunikorn"
        self.free = {f"n{index}": random.choice([4, 8, 8]) for index in range(random.randint(3, 6))}
        self.sizes, self.used, self.quota = dict(self.free), Counter(), None
        self.objects = [*sharing.CLASSES, *(self._node(name, gpus) for name, gpus in self.free.items())]
        self.limits = {name: random.choice([None, 16, 20, 24]) for name in QUEUES}
        self._define_queues()
        for index in range(random.randint(3, 8)):
            self._running(f"r{index}")
        self.running_pods = sum(each["kind"] == "Pod" for each in self.objects)
        self.waiting = dict.fromkeys(f"w{index}" for index in range(random.randint(1, 4)))
        has_quota = not self.is_yunikorn and random.random() < 0.25
        for name in self.waiting:  # a quota would refuse bare pods for good, while a Job makes its own again
            self._waiting(name, is_job=has_quota or (not self.is_yunikorn and random.random() < 0.5))
        if has_quota:
            self.quota = random.choice([8, 12, 16])
            hard = {f"requests.{GPU}": str(self.quota)}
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
                self.used[queue] += gpus
                places.append({"nodeName": each})
        if places:
            self._gang(name, queue, gpus, places, priorityClassName=self.random.choice(["low", "mid"]))

    def _waiting(self, name, *, is_job):
        random = self.random
        size, gpus, queue = random.randint(1, 4), random.choice([2, 4, 4, 8]), random.choice(QUEUES)
        priority = random.choice(["low", "low", "mid"])
        spec = random.choice([{}, {}, {}, {"nodeSelector": {"pool": "x"}}])
        minimum = 2 if size == 4 and name == "w1" else size
        self.waiting[name] = Waiting(size, minimum, gpus, spec.get("nodeSelector", {}).get("pool"))
        if not is_job:
            stated = {"minResources": {GPU: str(minimum * gpus)}} if random.random() < 0.5 else {}
            self._gang(f"jobs/{name}", queue, gpus, [spec] * size, minimum, priorityClassName=priority, **stated)
        else:
            seconds = self._run_time()
            made = sharing.job(
                f"jobs/{name}", size, 1, priority, minimum=minimum, queue=queue, gpus=gpus, run_for=seconds, **spec
            )
            made["spec"]["runningEstimate"] = seconds
            self.objects.append(made)

    def _gang(self, key, queue, gpus, specs, minimum=None, **fields):
        seconds, name = self._run_time(), key.rpartition("/")[2]
        notes = {GROUP_ANNOTATION: name, RUN_FOR: seconds, EXPECTED: seconds}
        queue = f"root.{queue}" if self.is_yunikorn else queue
        self.objects.append(pod_group(key, minimum or len(specs), queue=queue, **fields))
        for index, spec in enumerate(specs):
            spec = spec | {"priorityClassName": fields["priorityClassName"]}
            self.objects.append(pod(f"{key}-{index}", gpus=gpus, annotations=notes, **spec))

    def _run_time(self):
        return f"{self.random.randint(1, 40) * 15}s"

    def closed_as(self, name, job):
        """The first word of why a node is not open to a job, or nothing."""
        given = next(each for each in self.objects if each["kind"] == "Node" and each["metadata"]["name"] == name)
        spec, pool = given.get("spec", {}), given["metadata"]["labels"]["pool"]
        reasons = {
            "cordoned": spec.get("unschedulable"),
            "tainted": spec.get("taints"),
            "outside": job.pool not in (None, pool),
        }
        return next((word for word, holds in reasons.items() if holds), "")

    def explained(self):
        return explain(self.objects, *(f"job/jobs/{name}" for name in self.waiting), config=self.config)["jobs"]
