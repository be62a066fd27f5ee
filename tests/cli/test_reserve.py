"""`pumice reserve` on files. `tests/live/test_calendar.py` has it on a cluster."""

import json

import pytest

from tests.support import manifests, topology
from tests.support.cli import run
from tests.support.manifests import GPU
from tests.support.reservations import CHECKPOINTS, RUN_TIME, at_hour, gpu_nodes, reservation
from tests.support.sharing import job, pod, queue

RACKS = [topology.hyper_node(name, 1, nodes=nodes) for name, nodes in (("a", ["n0", "n1"]), ("b", ["n2", "n3"]))]
CLUSTER = [
    *gpu_nodes("aabb"),
    manifests.node("small", gpus=1),
    *RACKS,
    queue("vision"),
    pod("saves", gpus=8, on="n0", notes={CHECKPOINTS: "3h"}),
    pod("never-saves", gpus=8, on="n1"),
    pod("ends", gpus=8, on="n2", notes={RUN_TIME: "2h"}),
    pod("half", gpus=4, on="n3"),
]


def reserve(*flags, objects=CLUSTER):
    return run("reserve", "new", "--from", "+10h", "--for", "6h", "-o", "json", *flags, objects=objects)


def test_it_shows_who_would_be_evicted_and_what_they_would_lose():
    found = reserve("--queue", "vision", "--gpus", 20).json()

    spec = {"start": at_hour(10), "duration": "6h", "nodes": 3, "queues": ["vision"], "minAllocatable": {GPU: "8"}}
    assert (found["reservation"]["spec"], found["nodes"]) == (spec, ["n0", "n2", "n3"])
    assert [(each["job"], each["lostGpuHours"]) for each in found["evictions"]] == [
        ("default/half", 40),
        ("default/saves", 8),
    ]


def test_a_start_that_has_come_shows_its_victims_too():
    found = reserve("-l", "rack=b", "--from", "now").json()
    assert {each["job"] for each in found["evictions"]} == {"default/ends", "default/half"}


def test_a_refusal_gives_the_earliest_start_and_that_start_does():
    objects = [*CLUSTER, reservation("old", 8, 12, 3, "vision", minAllocatable={GPU: 8})]
    done = reserve("-l", "rack=a", objects=objects)

    assert (done.status, json.loads(done.stdout)["earliestStart"]) == (1, at_hour(20))
    assert f"The earliest start that would do is {at_hour(20)}" in done.stderr
    assert reserve("-l", "rack=a", "--from", at_hour(20), objects=objects).json()["canBeKept"]


@pytest.mark.parametrize(
    ("replicas", "cpu", "outcome"),
    [(4, 1, ["n2", "n3"]), (6, 1, "3 nodes in one network domain"), (4, 40, "Job default/llm would not fit")],
)
def test_a_job_gives_the_size_and_the_topology_and_is_tried_on_the_nodes(tmp_path, replicas, cpu, outcome):
    llm = job("llm", replicas, cpu, gpus=4, queue="vision")
    llm["spec"]["networkTopology"] = topology.hard(1)
    (tmp_path / "job.json").write_text(json.dumps(llm))
    found = json.loads(reserve("--job", tmp_path / "job.json").stdout)

    assert found["reservation"]["spec"]["queues"] == ["vision"]
    assert found["nodes"] == outcome if found["canBeKept"] else outcome in found["message"]


def test_it_warns_of_a_queue_that_could_not_use_the_nodes():
    assert "there is no open queue vison" in reserve("--queue", "vison", "--nodes", 1).stderr
    limited = [*CLUSTER, queue("tiny", capability={GPU: 8})]
    assert "queue tiny is limited to 8" in reserve("--queue", "tiny", "--gpus", 16, objects=limited).stderr
    tainted = [manifests.node("n", taints=[manifests.taint("mine")]), queue("vision")]
    assert "the taint mine is on 1" in reserve("--queue", "vision", "--nodes", 1, objects=tainted).stderr


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "say which nodes"),
        (["--nodes", 1, "--gpus", 8], "only one of"),
        (["--gpus", 8], "--gpus needs --queue"),
        (["-l", "rack"], "-l: expected KEY=VALUE"),
        (["-l", "rack!=a"], "-l: expected a key"),
        (["--nodes", 1, "--from", "2026-01-06T09:00"], "--from: expected a time with its zone"),
        (["--nodes", 1, "--from", "2020-01-06T09:00Z"], "--from: it would have ended already"),
        (["--nodes", 1, "--for", "2d"], "write days as hours"),
    ],
)
def test_bad_flags(flags, error):
    done = reserve(*flags)
    assert (done.status, error in done.stderr) == (2, True), done.stderr
