"""The first line of `explain` is true: of the input, and of what `simulate` then does. PUMICE_SEEDS tries more."""

import os
import re
from collections import Counter

import pytest

from pumice.sim.whatif import adviser
from tests.support import sharing
from tests.support.cli import explain, run, simulate
from tests.support.manifests import GPU, ZONE, apart, container, gang, manifest, node, pod, pod_group, taint, term
from tests.support.scenes import CONFIGS, Scene

SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "8")))
NODES = [node(f"n{index}", 64, gpus=8, labels={ZONE: f"z{index}"}) for index in (1, 2)]
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": {"restartPolicy": "Never", "containers": [container()]}}


class Facts:
    """What can be counted by hand of one waiting job, in a scene and in its simulation."""

    def __init__(self, scene, name, events):
        self.scene, self.job = scene, scene.waiting[name]
        evictions = [each for each in events if each["type"] == "Evicted"]
        undone = {(each["name"], each["time"]) for each in evictions}
        bound = [each for each in events if each["type"] == "Bound" and (each["name"], each["time"]) not in undone]
        own = Counter(each["time"] for each in bound if sharing.job_of(each["name"]) == name)
        self.start = min(own, default=None)
        self.ends = {each["time"] for each in events if each["type"] == "Succeeded"}
        self.bound = own[self.start]
        before = [each for each in evictions if own and each["time"] <= self.start]
        self.victims = [each for each in before if sharing.job_of(each["for"]["name"]) == name]

    def with_room(self, closed_as=""):
        """How many of its pods each node has room for, of the nodes that are closed to it for this reason."""
        nodes = (name for name in self.scene.free if self.scene.closed_as(name, self.job) == closed_as)
        return [room for name in nodes if (room := self.scene.free[name] // self.job.gpus)]

    def claims(self, line):
        """For each phrase that has figures: whether they are right."""
        job, scene, is_held = self.job, self.scene, "room is held" in line

        def is_room(count):
            return count <= sum(self.with_room()) if is_held else count == sum(self.with_room())

        def evicts(count, *, moved):
            return count == sum((each["reason"] == "Moved") == moved for each in self.victims)

        sizes = {size for name, size in scene.sizes.items() if not scene.closed_as(name, job) and size >= job.gpus}
        free = sum(size for name, size in scene.free.items() if scene.closed_as(name, job) != "cordoned")
        minimums = [each.minimum * each.gpus for each in scene.waiting.values() if each is not job]
        return {
            r"of the limit of queue \w, (\d+) \S+ is held": lambda count: count in minimums,
            r"ends by \S+T00:(\d+):(\d+)Z": lambda minutes, seconds: 60 * minutes + seconds in self.ends,
            r"with (\d+) more promised": lambda count: 0 < count <= sum(minimums),
            r"(\d+) \S+ \((\d+) free after the (\d+) that": lambda needed, left, promised: (
                (needed, left) == (job.minimum * job.gpus, max(free - promised, 0)) and promised <= sum(minimums)
            ),
            r"needs (\d+) pods? of (\d+) GPUs?": lambda *said: said == (job.minimum, job.gpus),
            r"needs (\d+) whole nodes?": lambda count: count == job.minimum and sizes == {job.gpus},
            r"needs (\d+) GPUs?, (\d+) (?:is|are) free": lambda *said: said == (job.minimum * job.gpus, free),
            r"needs (\d+) (?:GPUs?|nvidia.com/gpu)": lambda count: count == job.minimum * job.gpus,
            r"(\d+) (?:is|are) free": is_room,
            r"room for the (\d+) pods? that": lambda count: count == job.minimum <= sum(self.with_room()),
            r"room for (\d+)": is_room,
            r"no node that is open to it has room": lambda: not self.with_room(),
            r"(\d+) nodes? with room (?:is|are) (\w+)": lambda count, why: count == len(self.with_room(why)),
            r"queue (?:root\.)?(\w) is at (\d+) of (\d+) ": lambda name, *said: (
                said == (scene.used[name], scene.limits[name])
            ),
            r"ResourceQuota gpus is at 0 of (\d+) GPUs": lambda limit: limit == scene.quota < job.minimum * job.gpus,
            r"ResourceQuota gpus has (\d+) left": lambda left: left == scene.quota,
            r"could evict (\d+) pods?": lambda count: 0 < count <= scene.running_pods,
            r"with (\d+) of its (\d+) pods": lambda *said: said == (self.bound, job.size),
            r"its minimum is (\d+)": lambda count: count == job.minimum,
            r"evicting (\d+) pods?": lambda count: evicts(count, moved=False),
            r"moving (\d+) pods?": lambda count: evicts(count, moved=True),
            r"can start in (\d+)s": lambda seconds: seconds == self.start,
            r"jobs/(w\d)(?:-\S+)?": lambda name: name in scene.waiting and scene.waiting[name] is not job,
        }

    def untrue_parts(self, line):
        line = line.replace("a whole node", "1 whole node").replace("none is", "0 is").replace("for none", "for 0")
        untrue = []
        for pattern, is_right in self.claims(line).items():
            for found in re.finditer(pattern, line):
                untrue += (
                    [] if is_right(*(int(each) if each.isdigit() else each for each in found.groups())) else [found[0]]
                )
            line = re.sub(pattern, "", line)
        return untrue + re.findall(r"\S*\d\S*", line)  # a figure that no claim has checked


@pytest.mark.parametrize("flavour", CONFIGS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdict_its_victims_and_its_figures_agree_with_the_simulation_and_the_input(seed, flavour, monkeypatch):
    monkeypatch.setattr(adviser, "_FOR_ALL_UNNAMED", 0)  # remedies have a test of their own
    scene = Scene(seed, flavour)
    events = simulate(scene.objects, config=scene.config)["events"]
    told = run("explain", objects=scene.objects, config=scene.config).stdout
    answers = {each["name"]: each for each in explain(scene.objects, config=scene.config)["jobs"]}

    for name in scene.waiting:
        facts, answer = Facts(scene, name, events), answers[name]
        [line] = re.findall(rf"^Job jobs/{name} (.*)$", told, re.MULTILINE)
        victims = sorted(f"{each['namespace']}/{each['name']}" for each in facts.victims)

        assert facts.untrue_parts(line) == [], line
        assert answer["start"]["inSeconds"] == facts.start
        assert [each["pod"] for each in answer["start"].get("evictions", ())] == victims
        if line.startswith("can start"):
            assert facts.start is not None
            assert facts.start == 0 or "Estimated start" in told.partition(line)[2].partition("\n\n")[0]
            assert (answer["preemption"] or {"victims": []})["victims"] == victims
            assert ("of its" in line) == (facts.bound < facts.job.size), line
        else:
            assert (facts.start != 0, answer["preemption"]) == (True, None), line
            assert ("first" in line) == line.startswith("must wait its turn")


def first_line(*objects, config=None):
    return run("explain", objects=objects, config=config).stdout.partition("\n")[0]


def in_one_zone(name, size):
    group, *pods = gang(name, size, gpus=8)
    group["spec"]["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}
    return [group, *pods]


def zones():
    for index in (1, 2):
        members = [{"type": "Node", "selector": {"exactMatch": {"name": f"n{index}"}}}]
        yield manifest("topology.volcano.sh/v1alpha1", "HyperNode", f"z{index}", spec={"tier": 1, "members": members})


def partitioned():
    job = sharing.job("j", 2, gpus=8)
    topology = {"mode": "hard", "highestTierAllowed": 1}
    job["spec"]["tasks"][0]["partitionPolicy"] = {"totalPartitions": 1, "partitionSize": 2, "networkTopology": topology}
    return job


def elastic(running):
    group, *pods = gang("j", 6, min_member=2, gpus=4)
    return [group, *(each | {"spec": each["spec"] | {"nodeName": "n1"}} for each in pods[:running]), *pods[running:]]


@pytest.mark.parametrize(
    ("objects", "line"),
    [
        pytest.param(
            [
                node("n1", gpus=8, taints=[taint("a")]),
                NODES[1],
                pod("old", gpus=1, nodeName="n2"),
                *gang("j", 1, gpus=8),
            ],
            "and no node that is open to it has room; 1 node with room is tainted.",
            id="an idle node that is tainted",
        ),
        pytest.param(
            [*NODES, *gang("j", 3, gpus=1, labels={"a": "b"}, affinity=apart(term({"a": "b"})))],
            "there is room for 2; 2 nodes with room didn't match pod anti-affinity rules.",
            id="its own anti-affinity",
        ),
        pytest.param(
            [*NODES, *zones(), *in_one_zone("j", 2)],
            "in one network domain, 1 is free; 1 node with room was outside the job's network domain.",
            id="idle nodes in two domains",
        ),
        pytest.param(
            [*NODES, *zones(), partitioned()],
            "subgroup w/0 needs 2 pods in one network domain, and the best has room for 1.",
            id="a partition that no domain holds",
        ),
        pytest.param(
            [
                node("n1", gpus=1),
                sharing.job("j", 1, containers=[container(resources={"limits": {GPU: 1, f"{GPU}mem": 3000}})]),
            ],
            "needs 1 pod of 1 GPU, but 1 node had no GPUs registered for HAMi.",
            id="cards that are not registered",
        ),
        pytest.param(
            [NODES[0], pod("old", 60, nodeName="n1"), *gang("j", 1, 8, gpus=8)],
            "needs 1 pod of 8 CPUs, there is room for none.",
            id="idle GPUs beside busy CPUs",
        ),
        pytest.param(
            [node("n1", taints=[taint("a")]), pod("p")],
            "fits none of 1 node: 1 node with room is tainted.",
            id="a lone pod",
        ),
        pytest.param([NODES[0], *elastic(2)], "is running 2 of its 6 pods: 4 must wait.", id="pods above the minimum"),
        pytest.param([*NODES, *elastic(2)], ": 2 more can start, and 2 must wait.", id="room for some of those"),
        pytest.param(
            [*NODES, *elastic(0)],
            "can start with 4 of its 6 pods: its minimum is 2, and the rest must wait.",
            id="a start in part",
        ),
        pytest.param(
            [NODES[0], *(pod(f"p{index}", gpus=4) for index in range(3))],
            "and would go to n1: 2 of the 3 can start now.",
            id="like pods of which only some fit",
        ),
        pytest.param(
            [*NODES, manifest("batch/v1", "Job", "j", spec={"suspend": True, "template": TEMPLATE})],
            "Job default/j is suspended, and has no pods until it is resumed.",
            id="a suspended Job",
        ),
        pytest.param(
            [*NODES, manifest("batch/v1", "Job", "j", spec={"template": TEMPLATE})],
            "has no pods in the input, so it is not judged: `pumice simulate` makes them.",
            id="a Job whose pods are not there",
        ),
    ],
)
def test_the_first_line_gives_the_cause_that_was_met(objects, line):
    assert first_line(*objects).endswith(line)


def test_a_pod_that_fits_is_told_who_takes_its_room():
    objects = [NODES[0], *sharing.CLASSES, sharing.pod("urgent", 1, "high", gpus=8), pod("mine", gpus=8)]

    told = run("explain", "mine", objects=objects).stdout

    assert told.startswith("Pod default/mine fits 1 of 1 node, but must wait its turn: default/urgent goes first.")


def test_admission_does_not_call_what_is_free_too_little_without_saying_who_has_it():
    admitted = pod_group("first", 1, minResources={GPU: "8"}) | {"status": {"phase": "Inqueue"}}
    objects = [NODES[0], admitted, sharing.job("j", 1, gpus=8)]

    told = run("explain", "job/default/j", objects=objects, config=sharing.tiers("backfill", ["overcommit"])).stdout

    assert "8 nvidia.com/gpu (0 free after the 8 that admitted jobs wait for)" in told.partition("\n")[0]
