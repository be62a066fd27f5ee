import pytest

from tests.support.cli import simulate
from tests.support.timelines import final, history, node, pod, times

ON_N = {"nodeName": "n"}
SLOW = {"terminationGracePeriodSeconds": 30}


def conditions(manifest):
    return {each["type"]: each["status"] for each in manifest["status"]["conditions"]}


@pytest.mark.parametrize(
    ("given", "time", "phase", "code"),
    [
        pytest.param(pod("a", run_for="1m"), 60, "Succeeded", 0, id="it succeeds by default"),
        pytest.param(pod("a", run_for="1m", exit_code=3), 60, "Failed", 3, id="an exit code fails it"),
        pytest.param(pod("a", spec={"activeDeadlineSeconds": 9}), 9, "Failed", 137, id="so does its deadline"),
        pytest.param(
            pod("a", spec={"activeDeadlineSeconds": 60}, run_for="1m"), 60, "Succeeded", 0, id="just in time is enough"
        ),
        pytest.param(pod("a", spec=ON_N, run_for="1m"), 60, "Succeeded", 0, id="one that comes bound runs too"),
    ],
)
def test_how_a_pod_ends(given, time, phase, code):
    result = simulate([node("n"), given])

    status = final(result, "Pod")["a"]["status"]
    assert history(result)[-1] == (time, phase, "a")
    assert (status["phase"], status["containerStatuses"][0]["state"]["terminated"]["exitCode"]) == (phase, code)


def test_a_running_pod_looks_as_it_would_in_a_cluster():
    init = [{"name": "fetch", "image": "i"}, {"name": "proxy", "image": "i", "restartPolicy": "Always"}]

    running = final(simulate([node("n"), pod("a", submit_at="1m", spec={"initContainers": init})]), "Pod")["a"]

    status = running["status"]
    assert (running["spec"]["nodeName"], status["phase"], status["startTime"]) == (
        "n",
        "Running",
        "2026-01-01T00:01:00Z",
    )
    assert conditions(running) == dict.fromkeys(
        ("Initialized", "Ready", "ContainersReady", "PodScheduled", "PodReadyToStartContainers"), "True"
    )
    assert [[*each["state"]] for each in status["initContainerStatuses"]] == [["terminated"], ["running"]]


def test_a_waiting_pod_says_why():
    waiting = final(simulate([node("n"), pod("a", cpu=2)]), "Pod")["a"]

    assert (waiting["status"]["phase"], conditions(waiting)) == ("Pending", {"PodScheduled": "False"})
    assert "1 Insufficient cpu" in waiting["status"]["conditions"][0]["message"]


def test_a_pod_from_a_cluster_comes_back_as_it_was():
    status = {"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "example.com/ok", "status": "True"}]}
    given = pod("a", spec=ON_N | {"futureField": [1, {"a": None}]}, status=status, meta={"uid": "u"})

    returned = final(simulate([node("n"), given]), "Pod")["a"]

    assert (returned["spec"], returned["status"], returned["metadata"]["uid"]) == (given["spec"], status, "u")


def test_a_pod_that_comes_running_counts_from_its_start_time():
    status = {"phase": "Running", "startTime": "2025-12-31T23:59:00Z"}

    assert history(simulate([node("n"), pod("a", spec=ON_N, status=status, run_for="100s")])) == [
        (40, "Succeeded", "a")
    ]


@pytest.mark.parametrize(
    ("first", "freed"),
    [
        pytest.param(pod("a", delete_at="1m"), 60, id="no grace period is no time"),
        pytest.param(pod("a", delete_at="1m", spec=SLOW), 90, id="a grace period holds the room"),
        pytest.param(pod("a", delete_at="1m", spec=SLOW, run_for="70s"), 70, id="unless the pod ends sooner"),
        pytest.param(
            pod("a", spec=SLOW | ON_N, meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
            30,
            id="it comes terminating",
        ),
    ],
)
def test_a_deleted_pod_frees_its_room(first, freed):
    result = simulate([node("n"), first, pod("b")])

    assert history(result)[-1] == (freed, "Bound", "b")
    assert [event["type"] for event in result["events"] if event["name"] == "a"].count("Deleted") == 1
    assert list(final(result, "Pod")) == ["b"]


def test_a_deleted_node_loses_its_pods_at_once():
    nodes = [node("m", delete_at="1m"), node("n", submit_at="2m", delete_at="3m")]

    result = simulate([*nodes, pod("a", spec=SLOW), pod("b", spec=SLOW)])

    assert history(result) == [(0, "Bound", "a"), (60, "Deleted", "a"), (120, "Bound", "b"), (180, "Deleted", "b")]
    assert result["summary"]["simulatedSeconds"] == 180


def test_a_failed_binding_is_tried_again_within_10_seconds():
    ((time, kind, _),) = history(simulate([node("n", fail_binds=2), pod("a")]))

    assert kind == "Bound"
    assert 0 < time <= 20


def test_a_failed_binding_goes_to_another_node():
    (event,) = simulate([node("big", cpu=8, fail_binds="always"), node("small"), pod("a")])["events"]

    assert event["node"] == "small"


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        pytest.param(pod("a", run_for="1m", resubmit="true"), [0, 10], id="it starts over, and once only"),
        pytest.param(pod("a", resubmit="false"), [0], id="unless it says not to"),
        pytest.param(pod("a", resubmit="true", delete_at="5s"), [0], id="its own deletion is for good"),
        pytest.param(pod("a", resubmit="true", delete_at="20s"), [0, 10], id="and still comes"),
        pytest.param(pod("a", resubmit="true", run_for="5s"), [0], id="one that has ended is done"),
        pytest.param(pod("a", resubmit="true", spec=ON_N), [], id="one that came bound has nowhere to go"),
    ],
)
def test_a_pod_that_loses_its_node_may_be_submitted_again(given, bound):
    result = simulate([node("n", delete_at="10s"), node("other", submit_at="10s"), given])

    assert times(result, "Bound") == bound
    assert result["summary"]["pending"] == 0
