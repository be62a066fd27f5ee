import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import final, history, node, times, workload

KINDS = ["Deployment", "ReplicaSet", "StatefulSet", "Job"]


def of_size(kind, size, **keywords):
    return workload(kind, "w", {"parallelism" if kind == "Job" else "replicas": size}, **keywords)


@pytest.mark.parametrize("kind", KINDS)
def test_lost_pods_are_made_again(kind):
    result = simulate([node("a", 2, delete_at="1m"), node("b", 2, submit_at="2m"), of_size(kind, 2)])

    assert times(result, "Bound") == [0, 0, 120, 120]
    assert [each["spec"]["nodeName"] for each in final(result, "Pod").values()] == ["b", "b"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_pods_of_a_dump_are_left_alone(kind):
    first = simulate([node("n", 2), of_size(kind, 2)])

    second = simulate(first["objects"])

    assert (second["events"], final(second, "Pod").keys()) == ([], final(first, "Pod").keys())


def test_so_are_those_of_a_dump_that_has_no_replica_sets():
    first = simulate([node("n", 4), of_size("Deployment", 2)])

    assert simulate([each for each in first["objects"] if each["kind"] != "ReplicaSet"])["events"] == []


@pytest.mark.parametrize("kind", KINDS)
def test_scaling_down_takes_the_pod_that_waits(kind):
    result = simulate([node("n", 2), of_size(kind, 3), of_size(kind, 2, submit_at="1m")])

    assert (result["summary"]["pods"], result["summary"]["bound"], times(result, "Bound")) == (2, 2, [0, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_pods_go_with_their_workload(kind):
    assert simulate([node("n", 2), of_size(kind, 2, delete_at="1m")])["summary"]["pods"] == 0


@pytest.mark.parametrize(
    ("strategy", "cpus", "new", "old"),
    [
        pytest.param({}, 3, 2, 0, id="rolls with room to surge"),
        pytest.param({}, 2, 0, 2, id="sticks without"),
        pytest.param({"rollingUpdate": {"maxUnavailable": 1}}, 2, 2, 0, id="unless a pod may be missing"),
        pytest.param({"type": "Recreate"}, 2, 2, 0, id="or all may"),
    ],
)
def test_a_deployment_with_a_new_template(strategy, cpus, new, old):
    spec = {"replicas": 2, "strategy": strategy}
    versions = [workload("Deployment", "w", spec), workload("Deployment", "w", spec, image="next", submit_at="1m")]

    pods = final(simulate([node("n", cpus), *versions]), "Pod").values()

    images = [each["spec"]["containers"][0]["image"] for each in pods if "nodeName" in each["spec"]]
    assert (images.count("next"), images.count("work")) == (new, old)


@pytest.mark.parametrize(("policy", "made"), [("OrderedReady", 2), ("Parallel", 3)])
def test_a_stateful_set_waits_for_each_pod_unless_parallel(policy, made):
    result = simulate([node("n"), workload("StatefulSet", "s", {"replicas": 3, "podManagementPolicy": policy})])

    assert list(final(result, "Pod")) == [f"s-{index}" for index in range(made)]


def test_a_stateful_set_gives_each_pod_its_claims():
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }

    result = simulate([workload("StatefulSet", "s", {"volumeClaimTemplates": [claim]})])

    assert list(final(result, "PersistentVolumeClaim")) == ["data-s-0"]
    assert final(result, "Pod")["s-0"]["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "data-s-0"}


@pytest.mark.parametrize(
    ("spec", "code", "bound", "reason"),
    [
        pytest.param({}, 0, [0], "CompletionsReached", id="once"),
        pytest.param({"parallelism": 2}, 0, [0, 0], "CompletionsReached", id="a work queue"),
        pytest.param({"parallelism": 2, "completions": 3}, 0, [0, 0, 60], "CompletionsReached", id="in waves"),
        pytest.param({"backoffLimit": 2}, 1, [0, 70, 150], "BackoffLimitExceeded", id="backs off and gives up"),
        pytest.param({"activeDeadlineSeconds": 30}, 0, [0], "DeadlineExceeded", id="runs out of time"),
    ],
)
def test_how_a_batch_job_ends(spec, code, bound, reason):
    result = simulate([node("n", 4), workload("Job", "j", spec, template={"run_for": "1m", "exit_code": code})])

    assert times(result, "Bound") == bound
    assert final(result, "Job")["j"]["status"]["conditions"][0]["reason"] == reason


def test_an_indexed_job_runs_each_index_once_and_goes_after_its_ttl():
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 2, "ttlSecondsAfterFinished": 60}

    result = simulate([node("n", 4), workload("Job", "j", spec, template={"run_for": "1m"})])

    assert sorted(name[:3] for _, event, name in history(result) if event == "Succeeded") == ["j-0", "j-1", "j-2"]
    assert (final(result, "Job"), result["summary"]["simulatedSeconds"]) == ({}, 180)


def test_a_deployment_whose_pods_end_does_not_run_for_ever():
    result = simulate([node("n"), workload("Deployment", "w", template={"run_for": "1m"})], "--summary")

    assert "ReplicaSet default/w-" in result["summary"]["stopped"]


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (workload("Deployment", "w", {"selector": {"matchLabels": {"app": "other"}}}), "does not match"),
        (workload("Deployment", "w", {"template": None}), "spec.template: is required"),
        (workload("Deployment", "w", {"strategy": {"rollingUpdate": {"maxSurge": "half"}}}), "maxSurge"),
        (workload("ReplicaSet", "w", {"template": "web"}, meta={"uid": "u"}), "spec.template: expected a mapping"),
        (workload("ReplicaSet", "w", status="fine"), "status: expected a mapping"),
        (workload("StatefulSet", "w", {"replicas": -1}), "spec.replicas"),
        (workload("Job", "w", {"completionMode": "Indexed", "parallelism": 2}), "spec.completions"),
        (workload("Job", "w", meta={"annotations": {"scheduling.volcano.sh/group-min-member": "two"}}), "whole number"),
    ],
)
def test_refusals(manifest, said):
    done = run("validate", objects=[manifest])

    assert done.status == 2
    assert said in done.stderr
