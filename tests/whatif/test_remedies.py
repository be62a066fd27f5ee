"""What `explain` says would start a job, and when it will start."""

import os

import pytest

import pumice
from pumice.sim.whatif import adviser, copies
from tests.support import sharing, yunikorn
from tests.support.cli import Preset, explain, run
from tests.support.manifests import GPU, ZONE, apart, container, gang, manifest, node, pod, pod_group, taint, term
from tests.support.remedies import EXPECTED, RUN_FOR, starts

NODES = [node(f"n{index}", 64, gpus=8) for index in (1, 2)]
DAEMON = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "d"}]}


def busy(name, on, gpus=8, **notes):
    return pod(name, gpus=gpus, nodeName=on, annotations=notes)


def train(replicas, gpus=8, **keywords):
    return sharing.job("train", replicas, gpus=gpus, **keywords)


def with_metadata(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | metadata}


def answer(*objects, name="job/default/train", config=None):
    found = explain(objects, name, config=config)
    return [*found["jobs"], *found["pods"]][0]


def remedies(*objects, **keywords):
    return [each["message"] for each in answer(*objects, **keywords)["remedies"]]


def test_two_obstacles_are_told_in_one_line_and_a_remedy_has_a_part_for_each():
    held = sharing.pod("old", gpus=8, queue="vision", on="n1")

    found = answer(*NODES, sharing.queue("vision", capability={GPU: 16}), held, train(2, queue="vision"))

    assert found["summary"] == "needs 2 whole nodes, 1 is free; queue vision is at 8 of 16 GPUs"
    assert [each["changes"] for each in found["remedies"]][1:] == [
        [
            {"type": "addNodes", "like": "n1", "count": 1},
            {"type": "raiseLimit", "kind": "Queue", "name": "vision", "resource": GPU, "before": "16", "after": "24"},
        ],
        [{"type": "finish", "pods": ["default/old"]}],
    ]


@pytest.mark.parametrize(
    ("objects", "remedy"),
    [
        pytest.param(
            [*NODES, sharing.queue("q", state="Closed"), with_metadata(train(1, queue="q"), uid="from-a-cluster")],
            "Open queue q.",
            id="a closed queue",
        ),
        pytest.param(
            [*NODES, *gang("train", 2, schedulingGates=[{"name": "a.io/b"}])],
            "Lift its scheduling gates (a.io/b).",
            id="gates",
        ),
        pytest.param(
            [*NODES, train(1, nodeSelector={"pool": "x"})], "Drop pool from its nodeSelector.", id="a node selector"
        ),
        pytest.param([*NODES, train(1, gpus=9)], "Ask for 8 GPUs a pod in place of 9.", id="pods larger than any node"),
        pytest.param(
            [node("n1", gpus=8, taints=[taint("gpu")]), train(2)],
            "Add 1 node like n1, and tolerate the taint gpu:NoSchedule.",
            id="a pool that is both tainted and too small",
        ),
        pytest.param(
            [node("n1", gpus=8, unschedulable=True, taints=[taint("node.kubernetes.io/unschedulable")]), train(1)],
            "Uncordon n1.",
            id="a cordon with its taint",
        ),
        pytest.param(
            [*NODES, manifest("v1", "ResourceQuota", "q", spec={"hard": {"requests.cpu": "1500m"}}), train(2)],
            "Raise requests.cpu in ResourceQuota default/q from 1500m to 2.",
            id="a ResourceQuota",
        ),
        pytest.param(
            [
                node("n1"),
                pod("bystander", nodeName="n1"),
                pod("rival", labels={"a": "b"}, nodeName="n1"),
                *gang("train", 1, affinity=apart(term({"a": "b"}))),
            ],
            "Have 1 pod finish (default/rival).",
            id="a pod that it shuns",
        ),
        pytest.param(
            [node("n1", 4), with_metadata(pod("agent", 1, nodeName="n1"), **DAEMON), *gang("train", 4, 2)],
            "Add 3 nodes like n1.",
            id="new nodes run the DaemonSets too",
        ),
        pytest.param(
            [NODES[0], node("n1-new-0", 64, gpus=8), train(3)],
            "Add 1 node like n1.",
            id="a new node never takes the place of one that is there",
        ),
        pytest.param(
            [*NODES, busy("a", "n1"), busy("b", "n2"), sharing.job("ahead", 2, gpus=8), train(2)],
            "Add 4 nodes like n1.",
            id="a job that is ahead takes the first new nodes",
        ),
        pytest.param(
            [
                *NODES,
                sharing.queue("q", capability={GPU: 8}),
                pod_group("train", 2, queue="q", minResources={GPU: "16"}),
            ],
            "Raise the limit of queue q from 8 to 16 GPUs.",
            id="a group with no pods is admitted",
        ),
    ],
)
def test_a_remedy_is_found_for(objects, remedy):
    assert remedy in remedies(*objects)


def test_pods_must_finish_within_one_network_domain():
    racks = [node(f"{rack}{index}", 64, gpus=8, labels={ZONE: rack}) for rack in "ab" for index in (1, 2)]
    domains = [
        manifest("topology.volcano.sh/v1alpha1", "HyperNode", rack, spec={"tier": 1, "members": [members]})
        for rack in "ab"
        for members in [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {ZONE: rack}}}}]
    ]
    job = train(2)
    job["spec"]["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}

    found = answer(*racks, *domains, busy("x", "a1"), busy("y", "a2"), busy("z", "b1"), job)

    assert found["summary"] == "needs 2 whole nodes in one network domain, 1 is free"
    assert {"Have 1 pod finish (default/z).", "Add 1 node like b1."} <= {each["message"] for each in found["remedies"]}


@pytest.mark.parametrize(
    ("limits", "remedy"),
    [
        ({"max": 2}, "Raise the limit of queue root.a from 2 to 3 CPUs."),
        ({"maxapplications": 1}, "Raise the limit of queue root.a from 1 to 2 applications."),
        (
            {"limits": [{"users": ["sue"], "maxresources": {"vcore": 2}}]},
            "Raise the limit of user sue in queue root.a from 2 to 3 CPUs.",
        ),
    ],
)
def test_an_application_is_told_which_of_yunikorns_limits_to_raise(limits, remedy):
    config = yunikorn.queues_yaml(yunikorn.queue("a", **limits))
    pods = (
        *yunikorn.app("old", "root.a", cpu=2, user="sue", nodeName="n1"),
        *yunikorn.app("train", "root.a", user="sue"),
    )

    assert remedies(*NODES, *pods, config=config) == [remedy, "Have 1 pod finish (default/old-0)."]


def test_a_broken_nodes_taint_and_a_daemons_pod_are_no_remedy():
    broken = node("n2", gpus=8, taints=[taint("node.kubernetes.io/not-ready")])

    assert remedies(NODES[0], broken, with_metadata(busy("agent", "n1"), **DAEMON), train(1)) == []


def test_a_resource_quota_blocks_a_job_under_any_configuration():
    found = answer(*NODES, manifest("v1", "ResourceQuota", "q", spec={"hard": {f"requests.{GPU}": "8"}}), train(2))

    assert (found["blockedBy"], found["summary"]) == (["quota"], "needs 16 GPUs; ResourceQuota q is at 0 of 8 GPUs")


def test_a_job_that_fits_alone_is_told_that_others_go_first():
    objects = [*NODES, sharing.job("ahead", 2, gpus=8, notes={EXPECTED: "1h"}), train(2)]

    page = run("explain", "job/default/train", objects=objects).stdout

    assert page.startswith("Job default/train must wait its turn: it would fit alone, but default/ahead goes first.")
    assert "Estimated start: in 1h (2026-01-01T01:00:00Z)" in page


def started_long_ago(obj):
    return obj | {"status": {"phase": "Running", "startTime": "2025-12-31T23:00:00Z"}}


@pytest.mark.parametrize(
    ("running", "seconds", "reason"),
    [
        pytest.param(busy("old", "n1", **{EXPECTED: "90m"}), 5400, "", id="an annotation"),
        pytest.param(pod("old", gpus=8, nodeName="n1", activeDeadlineSeconds=70), 70, "", id="a deadline"),
        pytest.param(started_long_ago(busy("old", "n1", **{EXPECTED: "90m"})), 1800, "", id="part of it has passed"),
        pytest.param(started_long_ago(busy("old", "n1", **{EXPECTED: "30m"})), None, "overrun", id="it has overrun"),
        pytest.param(
            busy("old", "n1", **{RUN_FOR: "1m"}),
            None,
            "such as default/old",
            id="the simulator's annotation is not read",
        ),
    ],
)
def test_the_estimate_goes_by_what_is_declared(running, seconds, reason):
    start = answer(NODES[0], running, train(1))["start"]

    assert start["inSeconds"] == seconds
    assert reason in start["reason"]


def test_the_estimate_counts_on_a_running_jobs_own_controller():
    """The master's end completes the Job, which takes the worker with it though that declares nothing."""
    job = sharing.job("old", 1, gpus=4)
    master = {"containers": [container(requests={GPU: 4})]}
    template = {"metadata": {"annotations": {EXPECTED: "10m"}}, "spec": master}
    policies = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    job["spec"]["tasks"].append({"name": "m", "replicas": 1, "policies": policies, "template": template})
    dump = run("simulate", "-o", "json", "--until", "0s", objects=[NODES[0], job]).json()["objects"]

    assert answer(*dump, train(1))["start"]["inSeconds"] == 600


def test_a_job_that_a_quota_refuses_starts_at_the_retry_that_the_simulator_starts_it_at(monkeypatch):
    monkeypatch.setattr(adviser, "_FOR_A_FORECAST", 500)  # too little to make each of the retries
    quota = manifest("v1", "ResourceQuota", "q", spec={"hard": {f"requests.{GPU}": "8"}})
    objects = [*NODES, quota, busy("old", "n1", **{EXPECTED: "2h", RUN_FOR: "2h"}), train(1)]

    assert answer(*objects)["start"]["inSeconds"] == starts(objects, None)["train"] > 7200


def test_an_answer_says_when_its_work_was_cut_short(monkeypatch):
    monkeypatch.setattr(adviser, "_FOR_A_NAMED_JOB", 100)
    monkeypatch.setattr(adviser, "_FOR_A_FORECAST", 1)

    found = answer(NODES[0], busy("old", "n1", **{EXPECTED: "1h"}), train(1))

    assert found["remediesCutShort"]
    assert found["start"]["reason"].startswith("too much happens first")


def test_the_python_api_gives_the_same_answer_each_time_that_it_is_asked():
    objects = [*NODES, busy("old", "n1", **{EXPECTED: "1h"}), train(2)]
    cluster = pumice.load(objects)

    for names in (["job/default/train"], [], ["job/default/train"]):
        assert cluster.explain(*names) == explain(objects, *names)


MISSING_CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.mark.parametrize(
    ("waiting", "summary"),
    [
        pytest.param(
            train(2, nodeSelector={"pool": "x"}),
            "needs 2 pods of 8 GPUs, but no node is open to it: "
            "2 nodes with room are outside its node selector or affinity",
        ),
        pytest.param(train(1, gpus=9), "needs 1 pod of 9 GPUs, but no node that is open to it is large enough"),
        pytest.param(train(3, gpus=1, cpu=40), "needs 3 pods of 40 CPUs, there is room for 2"),
        pytest.param(
            train(2, volumes=MISSING_CLAIM), 'needs 2 pods of 8 GPUs, but persistentvolumeclaim "data" not found'
        ),
    ],
)
def test_the_short_form_names_what_is_really_lacking(waiting, summary):
    assert answer(*NODES, waiting)["summary"] == summary


def test_a_job_that_can_start_by_evicting_is_not_said_to_wait_for_held_room():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    urgent = gang("train", 1, gpus=8, priorityClassName="high")
    urgent[0]["spec"]["priorityClassName"] = "high"

    objects = [*NODES, busy("a", "n1"), busy("b", "n2"), high, *urgent]

    said = run("explain", "job/default/train", objects=objects, config=Preset("short-waits")).stdout

    assert (said.startswith("Job default/train can start by evicting 1 pod."), "is held" in said) == (True, False)


def test_the_short_form_says_for_whom_free_room_is_held():
    objects = [*NODES, busy("old", "n1", 4, **{EXPECTED: "1h"}), *gang("large", 2, gpus=8), train(1, gpus=1)]

    found = answer(*objects, config=Preset("short-waits"))

    assert found["summary"] == "needs 1 pod of 1 GPU, but room is held for PodGroup default/large"


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        pytest.param([train(1, volumes=MISSING_CLAIM)], '"data" not found', id="a missing claim"),
        pytest.param(
            [train(3, gpus=1, labels={"app": "x"}, affinity=apart(term({"app": "x"})))],
            "it still waits after",
            id="its own anti-affinity",
        ),
        pytest.param(
            [train(1), manifest("v1", "ResourceQuota", "default/gpus", spec={"hard": {f"requests.{GPU}": "4"}})],
            "more than the limit of ResourceQuota",
            id="a quota below its size",
        ),
    ],
)
def test_a_service_that_is_not_in_the_way_is_not_blamed_for_an_unknown_start(objects, reason):
    start = answer(*NODES, pod("service", nodeName="n1"), *objects)["start"]

    assert start["inSeconds"] is None
    assert reason in start["reason"]


@pytest.mark.parametrize(("count", "searched"), [(8, True), (9, False)])
def test_a_long_list_of_pods_gets_estimates_but_no_search_for_each(count, searched):
    names = [f"p{index}" for index in range(count)]

    pods = explain([node("n", cpu=1), *(pod(name, cpu=2) for name in names)], *names)["pods"]

    assert [("remedies" in each, "start" in each) for each in pods] == [(searched, True)] * count


def test_a_trial_whose_process_dies_is_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr(copies, "FORKED_FROM", 0)
    monkeypatch.setattr(copies, "can_fork", lambda: True)
    monkeypatch.setattr(copies.DryRun, "forecast", lambda *_: os._exit(9))

    with pytest.raises(OSError, match="a trial's process has died"):
        pumice.load(*NODES, busy("old", "n1"), train(2)).explain("job/default/train")
