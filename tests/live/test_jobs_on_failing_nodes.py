"""Jobs whose pods are refused, preempted or lost with their nodes, and what users are told of it."""

import json

from tests.support.cli import run
from tests.support.job_cluster import job, on, task
from tests.support.live import eventually
from tests.support.manifests import node, priority_class, taint
from tests.support.observing import await_log, events, pod

BOTH = [on("PodEvicted", "RestartJob"), on("PodFailed", "TerminateJob")]
ONE_GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}


def runs_on(cluster, retries):
    """The nodes of the Job's pods by name, once both pods of that run are running."""
    status = cluster.get("Job", "train").get("status", {})
    if (status.get("running"), status.get("retryCount", 0), status.get("state", {}).get("phase")) != (
        2,
        retries,
        "Running",
    ):
        return None
    staying = (each for each in cluster.all("Pod") if "deletionTimestamp" not in each["metadata"])
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in staying}


def test_a_job_outlives_a_refusal_a_preemption_and_a_lost_node(cluster, kubelets, start_pumice):
    kubelets.refusing["a"] = "UnexpectedAdmissionError"
    cluster.create(*(node(name, gpus=1) for name in "abc"), priority_class("high", 1000))
    cluster.create(job(task(container=ONE_GPU, pod={"terminationGracePeriodSeconds": 1}), policies=BOTH, maxRetry=9))
    start_pumice()

    assert set(eventually(lambda: runs_on(cluster, 0)).values()) == {"b", "c"}
    assert (
        "on node a: UnexpectedAdmissionError" in eventually(lambda: events(cluster, "train", "PodRefused"))[0]["note"]
    )

    kubelets.refusing.clear()
    briefly = {"sim.pumice/run-for": "1s"}
    on_b = {"kubernetes.io/hostname": "b"}
    cluster.create(pod("urgent", gpus=1, priorityClassName="high", nodeSelector=on_b, annotations=briefly))
    lost = eventually(lambda: runs_on(cluster, 1))["train-worker-0"]

    cluster.patch("Pod", "train-worker-0", {"metadata": {"finalizers": ["example.com/stays"]}})
    taints = [taint("node.kubernetes.io/unreachable", effect) for effect in ("NoSchedule", "NoExecute")]
    cluster.patch("Node", lost, {"spec": {"taints": taints}})
    cluster.delete("Pod", "train-worker-0")

    nodes = eventually(lambda: runs_on(cluster, 2))
    assert {nodes["train-worker-0-r1"], nodes["train-worker-1"]} == set("abc") - {lost}


def test_describe_and_explain_give_the_reasons_of_the_node(cluster, start_pumice):
    cluster.create(node("n1"), job(task(replicas=3)))
    start_pumice()
    eventually(lambda: [each["spec"].get("nodeName") for each in cluster.all("Pod")] == ["n1"] * 3)
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    states = [
        (
            "Pending",
            {"state": {"waiting": {"reason": "ErrImageNeverPull", "message": 'image "busybox" is not present'}}},
        ),
        ("Running", {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": killed, "restartCount": 4}),
        ("Failed", {"state": killed}),
    ]
    for index, (phase, state) in enumerate(states):
        main = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0} | state
        cluster.patch(
            "Pod", f"train-worker-{index}", {"status": {"phase": phase, "containerStatuses": [main]}}, status=True
        )

    def ask(*words):
        return run(*words, "--kubeconfig", str(cluster.plane.kubeconfig)).stdout

    described, explained = ask("job", "describe", "train"), ask("explain", "job/default/train")
    for page in described, explained, run("explain", "job/default/train", "-f", "-", stdin=ask("snapshot")).stdout:
        assert "Pod train-worker-0 on node n1: container main is waiting: ErrImageNeverPull" in page
        assert "container main is in CrashLoopBackOff (restarts: 4); it exited with code 137 (OOMKilled)." in page
        assert "Pod train-worker-2 on node n1: container main exited with code 137 (OOMKilled)." in page
    assert "Failed (OOMKilled)" in described
    assert explained.startswith("Job default/train waits for no node: its pods are placed")
    assert 'image "busybox" is not present' in ask("explain", "train-worker-0")


def test_the_last_line_of_a_json_log_is_json(cluster, start_pumice):
    process = start_pumice("--log-format=json")
    eventually(lambda: cluster.get("Queue", "default"))

    cluster.patch("Lease", "pumice", {"spec": {"holderIdentity": "rival"}}, "pumice-system")

    await_log(process, "this replica has stopped writing")
    assert process.wait(60) == 1
    assert [json.loads(line)["level"] for line in process.log.read_text().splitlines()][-1] == "error"
