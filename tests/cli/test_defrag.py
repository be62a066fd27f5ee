"""`pumice defrag`."""

import pytest

from tests.support import manifests, sharing
from tests.support.cli import run
from tests.support.defrag import MOVABLE, SAVES, fixed, nodes, train
from tests.support.manifests import GPU
from tests.support.reservations import at_hour
from tests.support.timelines import workload


def dumped(name, node, gpus=1, *, started=0.5, notes=SAVES):
    """A StatefulSet and its pod, which another scheduler has placed. It is now a quarter past one."""
    owner, pod = workload("StatefulSet", name), sharing.pod(f"{name}-0", gpus=gpus, on=node, notes=notes)
    owner["metadata"] |= {"uid": name, "creationTimestamp": at_hour(1.25)}
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name, "controller": True}
    pod["metadata"] |= {"uid": f"{name}-0", "ownerReferences": [reference]}
    pod["spec"]["schedulerName"] = "default-scheduler"
    return [owner, pod | {"status": {"phase": "Running", "startTime": at_hour(started)}}]


def scattered(**keywords):
    return [*nodes(2), fixed("n1", 4), *dumped("small", "n0", 2, **keywords)]


def plans(objects, *flags):
    return run("defrag", "-o", "json", *flags, objects=objects).json()["plans"]


def why_it_stays(plan, job):
    return next(each["reason"] for each in plan["unmovable"] if job in each["jobs"])


@pytest.mark.parametrize("flags", [(), ("--for", "train"), ("--for", "default/train"), ("--for", "job/default/train")])
def test_it_gives_the_moves_and_their_cost(flags):
    [plan] = plans([*scattered(), train(at=None)], *flags)

    assert (plan["name"], plan["nodes"], plan["lostGpuHours"], plan["worthItInSeconds"]) == ("train", ["n0"], 0.5, 0)
    assert plan["moves"] == [
        {
            "job": "default/small-0",
            "queue": "default",
            "gpus": 2,
            "unsavedSeconds": 900,
            "lostGpuHours": 0.5,
            "pods": [{"name": "small-0", "from": "n0", "to": "n1"}],
        }
    ]


def test_the_table_has_the_plans_first():
    done = run("defrag", objects=[*scattered(), train(2, name="huge", at=None), sharing.pod("large", gpus=8)])

    assert done.stdout.splitlines() == [
        "default/large would start on n0: move 1 job, and lose 0.50 GPU-hours",
        "  Job              Queue    GPUs  Unsaved  GPU-hours lost  Pod      From  To",
        "  default/small-0  default     2      15m            0.50  small-0  n0    n1",
        "  By the rule of the preset goodput, these moves are worth their cost now.",
        "",
        "default/huge: no moves",
        "  It needs 16 nvidia.com/gpu, and all nodes together have 10 free.",
    ]


@pytest.mark.parametrize(
    ("objects", "reason", "message"),
    [
        ([train(1, 6, at=None)], "Fits", "It fits as things are"),
        ([train(1, 9, at=None)], "TooFewNodes", "even if they were empty"),
        ([train(at=None), sharing.queue("default", capability={GPU: 13})], "AtALimit", "queue default is at 6 of 13"),
        ([train(at=None), fixed("n1", 7)], "TooLittleFree", "have 7 free"),
        ([train(at=None), *dumped("small", "n0", 5), nodes(3)[2], fixed("n2", 4)], "NotFound", "no moves were found"),
        ([sharing.pod("train", gpus=8, schedulingGates=[{"name": "wait"}])], "HeldBack", "Scheduling gates"),
        ([sharing.pod("train", on="n1")], "NotWaiting", "It is already on node n1."),
    ],
)
def test_it_says_why_there_are_none(objects, reason, message):
    [plan] = plans([*scattered(), *objects], "--for", "train")

    assert (plan["moves"], plan["reason"]) == ([], reason)
    assert message in plan["message"]


def test_a_job_that_is_named_twice_gets_one_plan():
    assert len(plans([*scattered(), train(at=None)], "--for", "train", "--for", "default/train")) == 1


def test_it_says_that_pumice_would_move_nothing_for_a_pod_that_never_preempts():
    polite = manifests.priority_class("polite", 5, preemptionPolicy="Never")

    [plan] = plans([*scattered(), polite, sharing.pod("train", gpus=8, priority="polite")])

    assert (len(plan["moves"]), plan["worthItInSeconds"]) == (1, None)
    assert "preemptionPolicy is Never" in plan["message"]


def test_it_names_the_jobs_that_must_stay():
    objects = [*scattered(notes={}), *dumped("other", "n0", notes={MOVABLE: "false"}), train(at=None)]

    lines = [line.strip() for line in run("defrag", objects=objects).stdout.splitlines()]

    assert "default/fixed-n1, default/small-0: it declares neither checkpoints nor that it is movable." in lines
    assert "default/other-0: it says that it is not movable." in lines
    assert plans(objects, "--assume-movable")[0]["moves"] == []


def test_a_gang_with_a_pod_on_a_lost_node_stays():
    lost = manifests.node("n2", 64, gpus=8, taints=[manifests.taint("node.kubernetes.io/unreachable")])
    notes = SAVES | {manifests.GROUP_ANNOTATION: "pair"}
    gang = [manifests.pod_group("pair", 2), *dumped("small", "n0", notes=notes), *dumped("far", "n2", notes=notes)]

    [plan] = plans([*nodes(2), lost, fixed("n1", 4), *gang, train(at=None)])

    assert plan["moves"] == []
    assert "on a lost node" in why_it_stays(plan, "default/pair")


@pytest.mark.parametrize(("is_ready", "count"), [(True, 1), (False, 0)])
def test_a_stateful_sets_pod_is_moved_only_while_the_earlier_ones_are_ready(is_ready, count):
    owner, first = dumped("small", "n1", notes={})
    _, second = dumped("small", "n0")
    owner["spec"]["replicas"] = 2
    first["status"]["containerStatuses"] = [{"name": "main", "ready": is_ready}]
    first["status"]["conditions"] = [{"type": "Ready", "status": str(is_ready)}]
    second["metadata"] |= {"name": "small-1", "uid": "small-1"}

    [plan] = plans([*nodes(2), owner, first, second, train(at=None)])

    assert len(plan["moves"]) == count


@pytest.mark.parametrize(
    ("spec", "status", "leaving", "reason"),
    [
        pytest.param({"parallelism": 2}, {"succeeded": 1}, 0, "makes no more pods", id="its work queue is empty"),
        pytest.param({"backoffLimit": 2}, {}, 1, "retries", id="a pod that is terminating takes the spare retry"),
    ],
)
def test_a_batch_jobs_pod_stays(spec, status, leaving, reason):
    job, pods = workload("Job", "small", spec, status=status), [dumped("small", "n0")[1], dumped("old", "n1")[1]]
    job["metadata"] |= {"uid": "small", "creationTimestamp": at_hour(1.25)}
    for pod in pods:
        pod["metadata"]["ownerReferences"][0] |= {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": "small",
            "uid": "small",
        }
    pods[1]["metadata"]["deletionTimestamp"] = at_hour(1.26)

    [plan] = plans([*nodes(2), fixed("n1", 4), job, *pods[: 1 + leaving], train(at=None)], "--for", "train")

    assert plan["moves"] == []
    assert any(reason in each["reason"] for each in plan["unmovable"])


def test_jobs_that_declare_nothing_can_be_assumed_movable_and_lose_all_their_work():
    [plan] = plans([*scattered(notes={}), train(at=None)], "--assume-movable")

    assert plan["lostGpuHours"] == 1.5
    assert plan["worthItInSeconds"] > 0


def test_it_says_so_if_nothing_waits_or_a_name_is_unknown():
    assert run("defrag", objects=scattered()).stdout == "Nothing waits.\n"
    done = run("defrag", "--for", "trian", objects=[*scattered(), train(at=None)])
    assert (done.status, done.stdout) == (2, "")
    assert "no pod or job trian" in done.stderr
