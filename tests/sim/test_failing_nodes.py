"""Simulated nodes that refuse pods or cannot be reached, and what Jobs make of that."""

import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import final, history, job, node, pod, workload
from tests.support.volcano import queue

BOTH = {"policies": [{"event": "PodEvicted", "action": "RestartJob"}, {"event": "PodFailed", "action": "TerminateJob"}]}


def bindings(result):
    return [(each["time"], each["name"], each["node"]) for each in result["events"] if each["type"] == "Bound"]


def outage(name, begins, ends):
    return node(name), node(name, submit_at=begins, unreachable="true"), node(name, submit_at=ends)


def test_a_job_whose_pod_is_refused_runs_without_using_a_run():
    result = simulate([node("n", refuse_pods=2), job("train", 1, template={"run_for": "1m"}, spec=BOTH)])

    assert [each["reason"] for each in result["events"] if each["type"] == "Failed"] == ["UnexpectedAdmissionError"] * 2
    status = final(result, "Job")["train"]["status"]
    assert (status["state"]["phase"], status.get("retryCount", 0)) == ("Completed", 0)


def test_a_run_ends_though_the_only_node_refuses_every_pod():
    result = simulate([node("n", refuse_pods="always"), job("train", 1)])

    assert "train-worker-0" in result["summary"]["stopped"]


def test_a_gang_restarts_elsewhere_five_minutes_after_its_node_became_unreachable():
    nodes = *outage("a", "1m", "1h"), node("b"), node("c", submit_at="2m")

    result = simulate([*nodes, job("train", 2, spec=BOTH)], until="30m")

    assert sorted((time, on) for time, _, on in bindings(result)) == [(0, "a"), (0, "b"), (360, "b"), (360, "c")]
    terminating = [each for each in final(result, "Pod").values() if "deletionTimestamp" in each["metadata"]]
    assert [each["spec"]["nodeName"] for each in terminating] == ["a"]


@pytest.mark.parametrize(
    ("back", "expected"),
    [
        pytest.param("3m", [(0, "Bound", "a"), (180, "Succeeded", "a")], id="an end is reported when the node is back"),
        pytest.param("1h", [(0, "Bound", "a"), (360, "Deleted", "a")], id="too late, the pod has been evicted"),
    ],
)
def test_a_pod_whose_work_ends_during_an_outage(back, expected):
    assert history(simulate([*outage("n", "1m", back), pod("a", run_for="2m")])) == expected


def test_a_pod_that_tolerates_an_outage_outlasts_it():
    patient = pod("a", spec={"tolerations": [{"operator": "Exists"}]}, run_for="2h")

    assert history(simulate([*outage("n", "1m", "1h"), patient]))[-1] == (7200, "Succeeded", "a")


def test_deleting_an_unreachable_node_frees_its_pods_at_once():
    nodes = node("n", delete_at="2m"), node("n", submit_at="1m", unreachable="true"), node("n", submit_at="3m")

    result = simulate([*nodes, workload("Job", "once", template={"run_for": "10m"})])

    assert [time for time, _, _ in bindings(result)] == [0, 180]
    assert final(result, "Job")["once"]["status"]["succeeded"] == 1


def test_a_pod_that_waits_on_its_node_holds_its_room_and_never_ends():
    result = simulate([node("n"), pod("a", waiting_reason="ImagePullBackOff", run_for="1m"), pod("b", submit_at="1s")])

    assert history(result) == [(0, "Bound", "a")]
    assert final(result, "Pod")["a"]["status"]["phase"] == "Pending"


@pytest.mark.parametrize(
    ("given", "annotation"),
    [
        (node("n", unreachable="yes"), "unreachable"),
        (node("n", refuse_pods="-1"), "refuse-pods"),
        (pod("a", exit_reason="out of memory"), "exit-reason"),
        (pod("a", waiting_reason=""), "waiting-reason"),
    ],
)
def test_a_value_that_cannot_be_understood_is_an_error(given, annotation):
    done = run("simulate", objects=[given])

    assert done.status == 2
    assert f"metadata.annotations[sim.pumice/{annotation}]: expected" in done.stderr


def test_a_queue_at_its_limit_starts_the_successor_of_a_pod_on_a_lost_node():
    limited = queue("default", {"capability": {"cpu": "2"}})
    nodes = *outage("a", "1m", "1h"), node("b"), node("c", 2, submit_at="2m")
    train = job("train", 2, spec=BOTH)
    train["spec"]["tasks"][0]["template"]["spec"]["terminationGracePeriodSeconds"] = 30

    result = simulate([limited, *nodes, train, pod("extra", submit_at="3m")], until="2h")

    assert [(time, name[:5]) for time, name, _ in bindings(result)][2:] == [(420, "train")] * 2


def test_a_lost_pod_of_any_owner_gives_its_quota_back_when_its_grace_period_is_over():
    lost = pod("lost", spec={"terminationGracePeriodSeconds": 30})
    nodes = *outage("a", "1m", "1h"), node("b", submit_at="2m")

    result = simulate([queue("default", {"capability": {"cpu": "1"}}), *nodes, lost, pod("next", submit_at="3m")])

    assert bindings(result) == [(0, "lost", "a"), (390, "next", "b")]
