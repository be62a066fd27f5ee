"""What a user who is bound to a Role in one namespace is told of the jobs that wait there."""

import json
import re
import time

import pytest

from pumice.api.place_in_line import PlaceInLine
from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.report.from_status import clock_time
from tests.support import sharing
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GPU, gang, manifest, namespace, node
from tests.support.places import conditions

RBAC, CRD = "rbac.authorization.k8s.io/v1", "CustomResourceDefinition"
PRESETS = "--config", "gpu-packing", "--config", "short-waits"
TEXT, COUNT = {"type": "string"}, {"type": "integer"}


@pytest.fixture
def researcher(cluster):
    """The kubeconfig of an account that may use the namespace ml, and see nothing else."""
    groups = ["", "batch.volcano.sh", "scheduling.volcano.sh", "events.k8s.io"]
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "create"]}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "researcher"}
    account = {"kind": "ServiceAccount", "name": "ada", "namespace": "ml"}
    cluster.create(namespace("ml"), namespace("rival"), manifest("v1", "ServiceAccount", "ml/ada"))
    cluster.create(manifest(RBAC, "Role", "ml/researcher", rules=rules))
    cluster.create(manifest(RBAC, "RoleBinding", "ml/researcher", roleRef=role, subjects=[account]))
    kubeconfig = cluster.plane.account_kubeconfig("ml", "ada")
    eventually(lambda: run("job", "list", "--kubeconfig", kubeconfig).status == 0)
    return "--kubeconfig", kubeconfig


def job(name, replicas, run_time):
    return sharing.job(name, replicas, gpus=8, queue="vision", notes={EXPECTED_RUN_TIME: run_time})


def state(cluster, name, where="ml"):
    return cluster.get("Job", name, where).get("status", {}).get("state", {})


def prune_as_volcano_does(cluster):
    """Its CRDs list the fields of a status, and the API server drops any other."""

    def record(*texts, **others):
        return {"type": "object", "properties": dict.fromkeys(texts, TEXT) | others}

    def listed(item):
        return {"type": "array", "items": item}

    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    condition = record("type", "status", "reason", "message", "transitionID", "lastTransitionTime")
    counts = dict.fromkeys(("running", "succeeded", "failed"), COUNT)
    of_job = counts | dict.fromkeys(
        ("pending", "terminating", "unknown", "minAvailable", "version", "retryCount"), COUNT
    )
    of_job |= {"state": record("phase", "reason", "message", "lastTransitionTime"), "taskStatusCount": anything}
    of_job |= {"conditions": listed(record("status", "lastTransitionTime")), "controlledResources": anything}
    for name, status in (
        ("podgroups.scheduling.volcano.sh", record("phase", conditions=listed(condition), **counts)),
        ("jobs.batch.volcano.sh", record("runningDuration", **of_job)),
    ):
        [version] = cluster.get(CRD, name)["spec"]["versions"]
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = status
        cluster.patch(CRD, name, {"spec": {"versions": [version]}})
    probe = gang("probe", 1)[0] | {"status": {"unknownField": "kept"}}
    eventually(lambda: "unknownField" not in cluster.dry_run(probe).get("status", {}))


def test_a_researcher_is_told_place_and_start_and_nothing_of_other_namespaces(
    cluster, kubelets, proxy, start_pumice, researcher
):
    prune_as_volcano_does(cluster)
    cluster.create(*(node(f"n{index}", gpus=8) for index in range(3)), sharing.queue("vision"))
    cluster.create(job("rival/secret-a", 2, "1h"))
    start_pumice(*PRESETS)
    eventually(lambda: state(cluster, "secret-a", "rival").get("phase") == "Running")
    began = time.time()
    cluster.create(job("rival/secret-b", 3, "1h"), job("rival/secret-c", 3, "2h"), job("ml/train", 1, "9h"))

    message = eventually(lambda: re.match("3rd in vision, about .*", state(cluster, "train").get("message", "")))[0]
    start = PlaceInLine.read(message).start
    assert abs(start - (began + 4 * 3600)) < 120
    told = f"3rd in vision, about {clock_time(start, time.time())}"

    explained, listed = run("explain", *researcher).stdout, run("job", "list", *researcher).stdout
    assert explained.startswith(f"Job ml/train waits: {told}.\n")
    assert "held for a job in another namespace" in explained
    assert run("explain", "job/train", *researcher).stdout == explained
    assert told in run("explain", "train-w-0", *researcher).stdout
    assert listed.splitlines()[1].endswith(told)
    assert f"It is {told}." in run("job", "describe", "train", *researcher).stdout
    [answer] = run("explain", "-o", "json", *researcher).json()["jobs"]
    assert (answer["queue"], answer["place"], answer["blockedBy"]) == ("vision", {"first": 3, "last": 3}, ["nodes"])
    for kind in ("vcjob", "pg"):
        assert "3rd in vision, about " in cluster.plane.kubectl("get", kind, *map(str, researcher)).stdout
    flags = "--image", "work", "--queue", "vision", "--dry-run"
    assert f"At least 3 jobs wait in its queue: job/train is {told}." in (
        run("job", "submit", "next", *flags, *researcher).stdout
    )

    eventually(lambda: [each for each in cluster.all("Event", "ml") if "another namespace" in json.dumps(each)])
    assert "secret" not in json.dumps([cluster.all(kind, "ml") for kind in ("Job", "PodGroup", "Pod", "Event")])
    refused = run("explain", "job/rival/secret-b", *researcher)
    assert (refused.status, refused.stdout, "forbidden" in refused.stderr) == (1, "", True)
    missing = run("explain", "job/typo", *researcher)
    assert (missing.status, "namespace ml has no job typo" in missing.stderr) == (2, True)

    # What the server prunes is not written again and again.
    writes = proxy.writes["patch", "podgroups"], proxy.writes["patch", "jobs/status"]
    cluster.create(sharing.pod("last", 99, schedulerName="volcano"))
    eventually(lambda: conditions(cluster.get("Pod", "last")["status"]))
    assert proxy.writes["patch", "jobs/status"] == writes[1] > 0
    assert proxy.writes["patch", "podgroups"] <= writes[0] + 2


def test_an_operators_job_is_found_through_its_group(cluster, researcher):
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "llm", "uid": "1", "controller": True}
    group = gang("ml/llm-1", 2)[0]
    group["metadata"]["ownerReferences"] = [owner]
    said = {"Unschedulable": "Too few nodes are available: Insufficient cpu.", "InLine": "21st to 50th in vision"}
    group["status"] = {"conditions": [{"type": name, "status": "True", "message": said[name]} for name in said]}
    cluster.create(group, sharing.pod("ml/loose"))

    assert run("explain", "pytorchjob/llm", *researcher).stdout.splitlines()[:3] == [
        "PyTorchJob ml/llm waits: 21st to 50th in vision.",
        "  Too few nodes are available: Insufficient cpu.",
        "  Its start is unknown: only the jobs at the front of a line get an estimate.",
    ]
    assert "Pod ml/loose waits.\n  The scheduler has not said why yet." in run("explain", *researcher).stdout
    assert "must be allowed to list nodes" in run("explain", "--config", "gpu-packing", *researcher).stderr


def test_a_dry_run_in_one_namespace_says_only_what_can_be_known_there(cluster, researcher):
    hard = {f"requests.{GPU}": "16"}
    cluster.create(manifest("v1", "ResourceQuota", "ml/gpus", spec={"hard": hard}))
    cluster.patch(
        "ResourceQuota", "gpus", {"status": {"hard": hard, "used": {f"requests.{GPU}": "8"}}}, "ml", status=True
    )

    def outlook(replicas):
        flags = "--image", "work", "--requests", f"{GPU}=8", "--replicas", replicas, "--dry-run"
        return run("job", "submit", "next", *flags, *researcher).stdout.splitlines()[1].strip()

    assert outlook(1) == "Whether it would start at once cannot be told with rights in namespace ml alone."
    assert outlook(2) == f"It would wait: it needs 16 {GPU}, and ResourceQuota gpus has 8 left."
    assert outlook(3) == f"It would never start: it needs 24 {GPU}, and ResourceQuota gpus allows 16."


def test_a_dry_run_with_full_rights_says_whether_and_when_the_job_would_start(cluster, kubelets):
    cluster.create(node("n1", gpus=8), node("n2", gpus=8))
    cluster.create(sharing.pod("old", gpus=8, on="n1", notes={EXPECTED_RUN_TIME: "2h"}, schedulerName="volcano"))
    eventually(lambda: cluster.get("Pod", "old")["status"]["phase"] == "Running")

    def submit(replicas, *more):
        flags = "--image", "work", "--requests", f"{GPU}=8", "--replicas", replicas, "--dry-run", *more
        return run("job", "submit", "next", *flags, "--kubeconfig", cluster.plane.kubeconfig)

    assert (
        submit(1).stdout == "job/next submitted (dry run)\n  It can start: there is room for the 1 pod that it needs.\n"
    )
    _, waits, starts = submit(2).stdout.splitlines()
    assert waits == "  It cannot start: needs 2 whole nodes, 1 is free."
    assert re.match(r"  It would start in (2h|1h5\dm), at about \d\d:\d\d", starts)
    assert "Its start is unknown: waiting will not start it" in submit(3).stdout
    as_json = submit(1, "-o", "json", "--run-time", "90m")
    assert as_json.json()["metadata"]["annotations"] == {EXPECTED_RUN_TIME: "90m"}
    assert "It can start" in as_json.stderr
    assert (submit(1, "--run-time", "2d").status, cluster.all("Job")) == (2, [])


def test_commands_that_read_the_whole_cluster_say_which_right_they_need_and_what_to_use(researcher, monkeypatch):
    # `record` would send the logs of all later tests to a stream that is closed.
    monkeypatch.setattr("pumice.live.logs.log_to_standard_error", lambda **_: None)
    booking = "reserve", "create", "soon", "--from", "+2h", "--for", "1h", "--nodes", 1, "--dry-run"

    for command in ("queue", "list"), ("snapshot",), ("defrag",), ("record", "--for", "1s"), booking:
        done = run(*command, *researcher)

        [message] = done.stderr.splitlines()
        assert (done.status, done.stdout) == (1, "")
        assert "nodes and the pods of all namespaces" in message
        assert "`pumice explain`" in message
        assert "`pumice job list`" in message


def test_submitting_to_a_queue_of_another_team_warns_if_the_user_may_read_that(cluster, researcher):
    def warnings(*flags, user=researcher):
        done = run("job", "submit", "next", "--image", "work", "-n", "ml", "--dry-run", *flags, *user)
        assert done.status == 0, done.stderr
        return done.stderr

    queues = sharing.queue("theirs"), sharing.queue("below", parent="theirs"), sharing.queue("ours")
    policies = (sharing.queue_policy(*each) for each in (("theirs", "rival"), ("default", "rival"), ("ours", "ml")))
    cluster.create(*queues, sharing.queue("default"), *policies)
    assert warnings("--queue", "below") == ""

    groups = ["scheduling.volcano.sh", "scheduling.pumice"]
    rules = [{"apiGroups": groups, "resources": ["queues", "queuepolicies"], "verbs": ["get", "list"]}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "queues"}
    account = {"kind": "ServiceAccount", "name": "ada", "namespace": "ml"}
    cluster.create(manifest(RBAC, "ClusterRole", "queues", rules=rules))
    cluster.create(manifest(RBAC, "ClusterRoleBinding", "queues", roleRef=role, subjects=[account]))

    told = "it will wait: its namespace may not use queue below: QueuePolicy theirs does not list it"
    eventually(lambda: told in warnings("--queue", "below"))
    assert warnings("--queue", "ours") == ""
    assert "QueuePolicy default does not list it" in warnings()

    # Its Namespace may name another queue, so without the right to read that, nothing is known of `default`.
    only_jobs = [{"apiGroups": ["batch.volcano.sh"], "resources": ["jobs"], "verbs": ["create"]}]
    cluster.patch("Role", "researcher", {"rules": only_jobs}, "ml")
    eventually(lambda: warnings() == "")
