"""Each test runs against a real kubelet, the stand-in and the simulator's. `make test` runs the last two.

What tests and simulations find without nodes holds for a cluster only as far as the three agree. So a pod here says
twice what it does: as a script for the real kubelet, and in `sim.pumice/` annotations for the others.
"""

from contextlib import closing

import pytest

from tests.nodes.kubelets import Real, Simulated, StandIn
from tests.nodes.workloads import IMPATIENT, UNREACHABLE, UNTIL_STOPPED, container, out_of_memory, pod_spec
from tests.support.live import eventually
from tests.support.manifests import manifest

RUNNING = {"running": None, "ready": True, "started": True}
IGNORES_SIGTERM = "touch /tmp/up; sleep 9999; true"


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.real_nodes), "stand-in", "simulated"])
def kubelet(request):
    if request.param == "real":
        made = Real(request.getfixturevalue("real_nodes"))
    elif request.param == "stand-in":
        request.getfixturevalue("kubelets")
        made = StandIn(request.getfixturevalue("cluster"))
    else:
        made = Simulated()
    with closing(made):
        yield made


def pod(script, does=None, **spec):
    annotations = {f"sim.pumice/{name}": value for name, value in (does or {}).items()}
    return manifest(
        "v1", "Pod", "subject", annotations=annotations, spec=pod_spec(script, schedulerName="none", **spec)
    )


def conditions(found):
    listed = found["status"].get("conditions", ())
    return {each["type"]: f"{each['status']} {each.get('reason', '')}".strip() for each in listed}


def containers(found, field="containerStatuses"):
    """In order, as pairs of a name and what the container is doing."""

    def summary(status):
        [(state, details)] = status["state"].items()
        code = {"exitCode": details["exitCode"]} if state == "terminated" else {}
        return {state: details.get("reason"), "ready": status["ready"], "started": status["started"]} | code

    return [(each["name"], summary(each)) for each in found["status"].get(field, ())]


def ended(exit_code, reason):
    return {"terminated": reason, "exitCode": exit_code, "ready": False, "started": False}


def is_ready(found):
    return conditions(found).get("Ready") == "True"


def has_ended(found):
    """A real kubelet may report the phase first, and the sandbox gone a moment later."""
    is_over = found["status"]["phase"] in ("Succeeded", "Failed")
    return is_over and conditions(found).get("PodReadyToStartContainers") != "True"


def test_a_running_pod_lists_its_containers_by_name_and_its_init_containers_in_order(kubelet):
    sidecar = container(UNTIL_STOPPED, "proxy", restartPolicy="Always")
    mains = [container(UNTIL_STOPPED, "trainer"), container(UNTIL_STOPPED, "exporter")]
    kubelet.start(pod("", containers=mains, initContainers=[sidecar, container("true", "fetch")]))

    found = kubelet.next_pod(is_ready)

    assert found["status"]["phase"] == "Running"
    assert found["status"]["startTime"]
    kinds = "PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"
    assert conditions(found) == dict.fromkeys(kinds, "True")
    assert containers(found) == [("exporter", RUNNING), ("trainer", RUNNING)]
    fetched = ended(0, "Completed") | {"ready": True}
    assert containers(found, "initContainerStatuses") == [("proxy", RUNNING), ("fetch", fetched)]


@pytest.mark.parametrize(
    ("exit_code", "phase", "reason", "not_ready"),
    [(0, "Succeeded", "Completed", "False PodCompleted"), (3, "Failed", "Error", "False PodFailed")],
    ids=["succeeds", "fails"],
)
def test_a_pod_ends_as_its_container_does(kubelet, exit_code, phase, reason, not_ready):
    kubelet.start(pod(f"exit {exit_code}", {"run-for": "1ms", "exit-code": str(exit_code)}))

    found = kubelet.next_pod(has_ended)

    assert (found["status"]["phase"], found["status"].get("reason")) == (phase, None)
    assert containers(found) == [("main", ended(exit_code, reason))]
    assert conditions(found)["Ready"] == conditions(found)["ContainersReady"] == not_ready
    assert conditions(found)["PodReadyToStartContainers"] == "False"


def test_a_container_that_runs_out_of_memory_says_so(kubelet):
    kubelet.start(
        pod("", {"run-for": "1ms", "exit-code": "137", "exit-reason": "OOMKilled"}, containers=[out_of_memory()])
    )

    found = kubelet.next_pod(has_ended)

    assert (found["status"]["phase"], found["status"].get("reason")) == ("Failed", None)
    assert containers(found) == [("main", ended(137, "OOMKilled"))]


def test_a_pod_without_its_image_stays_pending_and_its_container_says_why(kubelet):
    missing = container("true", image="localhost/missing:1", imagePullPolicy="Never")
    kubelet.start(pod("", {"run-for": "1ms", "waiting-reason": "ErrImageNeverPull"}, containers=[missing]))

    waiting = [("main", {"waiting": "ErrImageNeverPull", "ready": False, "started": False})]
    found = kubelet.next_pod(lambda found: containers(found) == waiting)

    assert found["status"]["phase"] == "Pending"
    assert found["status"]["startTime"]
    assert conditions(found)["Ready"] == conditions(found)["ContainersReady"] == "False ContainersNotReady"


def test_a_pod_that_outlives_its_deadline_is_killed(kubelet):
    kubelet.start(pod(IGNORES_SIGTERM, activeDeadlineSeconds=2, terminationGracePeriodSeconds=1))

    status = kubelet.next_pod(has_ended)["status"]

    assert (status["phase"], status["reason"]) == ("Failed", "DeadlineExceeded")
    assert status["message"] == "Pod was active on the node longer than the specified deadline"


def test_a_refused_pod_fails_with_a_reason_and_no_container(kubelet):
    kubelet.break_gpus()
    kubelet.start(pod("true", {"run-for": "1ms"}, gpus=1))

    found = kubelet.next_pod(has_ended)

    assert (found["status"]["phase"], found["status"]["reason"]) == ("Failed", "UnexpectedAdmissionError")
    assert found["status"]["message"].startswith("Pod was rejected: ")
    assert containers(found) == []


@pytest.mark.parametrize(
    ("script", "does", "grace", "phase", "last"),
    [
        pytest.param(UNTIL_STOPPED, {}, {}, "Failed", ended(143, "Error"), id="stops when told to"),
        pytest.param(
            IGNORES_SIGTERM, {}, {"terminationGracePeriodSeconds": 1}, "Failed", ended(137, "Error"), id="is killed"
        ),
        pytest.param(
            "trap 'exit 0' TERM; touch /tmp/up; sleep 9999 & wait",
            {"run-for": "3s"},
            {"terminationGracePeriodSeconds": 600},
            "Succeeded",
            ended(0, "Completed"),
            id="finishes within its grace period",
        ),
    ],
)
def test_a_deleted_pod_gets_a_last_phase_before_it_goes(kubelet, script, does, grace, phase, last):
    has_set_its_trap = {"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    kubelet.start(pod("", does, containers=[container(script, readinessProbe=has_set_its_trap)], **grace))
    kubelet.next_pod(is_ready)

    kubelet.delete()

    found = kubelet.last_pod()
    assert found["metadata"]["deletionTimestamp"]
    assert (found["status"]["phase"], containers(found)) == (phase, [("main", last)])


def test_the_pod_of_an_unreachable_node_is_evicted_and_stays_until_the_node_is_back(kubelet):
    kubelet.start(pod(UNTIL_STOPPED, tolerations=IMPATIENT, terminationGracePeriodSeconds=1))
    kubelet.next_pod(is_ready)

    with kubelet.unreachable():
        found = kubelet.next_pod(lambda found: "deletionTimestamp" in found["metadata"] and not is_ready(found))

        assert (found["status"]["phase"], containers(found)) == ("Running", [("main", RUNNING)])
        assert conditions(found)["DisruptionTarget"] == "True DeletionByTaintManager"
        node = kubelet.node()
        assert conditions(node)["Ready"] == "Unknown NodeStatusUnknown"
        taints = {(each["key"], each["effect"]) for each in node["spec"]["taints"]}
        assert taints == {(UNREACHABLE, "NoSchedule"), (UNREACHABLE, "NoExecute")}
        assert kubelet.exists_after(seconds=2)

    assert kubelet.last_pod()["status"]["phase"] == "Failed"
    eventually(lambda: is_ready_again(kubelet.node()))


def is_ready_again(node):
    return conditions(node)["Ready"] == "True KubeletReady" and not node["spec"].get("taints")
