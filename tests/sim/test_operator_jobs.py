import pytest

from tests.support.caps import capped
from tests.support.cli import explain, run, simulate
from tests.support.manifests import GROUP_ANNOTATION, manifest
from tests.support.operators import (
    job_set,
    leader_worker_set,
    mpi_job,
    pytorch_job,
    ray_cluster,
    ray_job,
    replicated,
    runtime,
    spark_application,
    template,
    train_job,
)
from tests.support.timelines import clock_annotations, final, node, pod, times, workload

THAT_END = [pytorch_job, mpi_job, job_set, train_job, ray_cluster, ray_job, spark_application]
WHOLE_AT_ONCE = [pytorch_job, mpi_job, job_set, train_job, ray_cluster, ray_job, leader_worker_set]
RACK = "example.com/rack"


def when(result, prefix, event="Bound"):
    return [each["time"] for each in result["events"] if each["type"] == event and each["name"].startswith(prefix)]


def running(result):
    return sorted(name for name, each in final(result, "Pod").items() if each["status"]["phase"] == "Running")


def ending(result, kind):
    [job] = final(result, kind).values()
    return [each["type"] for each in job.get("status", {}).get("conditions", ())]


def queue(name, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


@pytest.mark.parametrize("delays", [(), ("--delays", "20ms")])
@pytest.mark.parametrize("make", THAT_END)
def test_two_jobs_that_would_deadlock_run_one_after_the_other(make, delays):
    jobs = [make("a", 3, run_for="1h"), make("b", 3, run_for="1h", at="2s")]

    result = simulate([node("n", 4), runtime(run_for="1h"), *jobs], *delays)

    assert {round(time / 60) for time in when(result, "a-")} == {0}
    assert {round(time / 60) for time in when(result, "b-")} == {60}
    assert len(when(result, "b-")) == 3 + (make is ray_job)
    assert not running(result)


@pytest.mark.parametrize("make", WHOLE_AT_ONCE)
def test_a_job_that_is_too_large_gets_nothing_and_explain_says_why(make):
    objects = [node("n", 2), runtime(), job := make("big", 3, meta={"namespace": "ml"})]

    [found] = explain(objects, f"{job['kind'].lower()}/big", "-n", "ml")["jobs"]

    assert times(simulate(objects), "Bound") == []
    assert (found["kind"], found["name"], found["needs"], found["fits"]) == (job["kind"], "big", 3, 2)
    assert [each["message"] for each in found["remedies"]] == ["Add 1 node like n."]
    assert run("explain", objects=objects).stdout.startswith(f"{job['kind']} ml/big ")


@pytest.mark.parametrize("make", [*WHOLE_AT_ONCE, spark_application])
def test_the_result_of_a_run_can_be_run_again_and_explained(make):
    first = simulate([node("n", 4), runtime(), job := make("a", 3), make("b", 3, at="1m")])

    second = simulate(first["objects"])

    assert (second["events"], running(second)) == ([], running(first))
    assert [each["name"] for each in explain(first["objects"])["jobs"]] == ["b"]
    assert "is not pending" in run("explain", f"{job['kind']}/a", objects=first["objects"]).stdout


@pytest.mark.parametrize("make", [*WHOLE_AT_ONCE, spark_application])
def test_a_job_is_preempted_whole_and_comes_back(make):
    urgent = pod("urgent", 3, spec={"priorityClassName": "high"}, submit_at="1m", run_for="1m")
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)

    result = simulate([node("n", 3.5), runtime(), high, make("a", 3), urgent], until="1h")

    assert when(result, "urgent") == [60]
    assert len(running(result)) == 3 + (make is ray_job)


@pytest.mark.parametrize(
    ("job", "names"),
    [
        (pytorch_job("a", 3), ["a-master-0", "a-worker-0", "a-worker-1"]),
        (mpi_job("a", 2), ["a-launcher-", "a-worker-0"]),
        (job_set("a", 3), ["a-lead-0-0-", "a-rest-0-0-", "a-rest-0-1-"]),
        (leader_worker_set("a", 2, groups=2), ["a-0", "a-0-1", "a-1", "a-1-1"]),
        (ray_cluster("a", 9, group={"maxReplicas": 1, "numOfHosts": 2}), ["a-head-", "a-w-worker-", "a-w-worker-"]),
        (spark_application("a", 2), ["a-driver", "a-exec-"]),
    ],
)
def test_pods_have_the_names_that_their_operator_gives(job, names):
    made = running(simulate([node("n", 9), job]))

    assert [name[: -5 if wanted.endswith("-") else None] for name, wanted in zip(made, names, strict=True)] == names


@pytest.mark.parametrize(
    ("job", "started"),
    [
        pytest.param(pytorch_job("a", 5, spec={"elasticPolicy": {"minReplicas": 2}}), 3, id="elastic workers"),
        pytest.param(pytorch_job("a", 5, spec={"elasticPolicy": {"maxReplicas": 4}}), 0, id="maxReplicas alone"),
        pytest.param(
            pytorch_job("a", 5, spec={"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}), 3, id="minAvailable"
        ),
        pytest.param(ray_cluster("a", 5, group={"minReplicas": 1}), 0, id="Ray needs its replicas"),
        pytest.param(
            ray_cluster("a", 5, group={"minReplicas": 1}, spec={"enableInTreeAutoscaling": True}),
            2,
            id="unless it scales",
        ),
        pytest.param(mpi_job("a", 4, spec={"launcherCreationPolicy": "WaitForWorkersReady"}), 3, id="a late launcher"),
        pytest.param(pytorch_job("a", 2, spec={"runPolicy": {"suspend": True}}), 0, id="suspended"),
    ],
)
def test_the_minimum_is_the_jobs_own(job, started):
    assert len(running(simulate([node("n", 3), job]))) == started


@pytest.mark.parametrize(
    "job",
    [
        mpi_job("a", 4, spec={"launcherCreationPolicy": "WaitForWorkersReady"}),
        job_set("a", 4, spec={"startupPolicy": {"startupPolicyOrder": "InOrder"}}),
        job_set("a", jobs=[replicated("x", 1), replicated("y", 3, after={"x": "Ready"})]),
        job_set("a", 4, meta={"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}}),
        leader_worker_set("a", 4, spec={"startupPolicy": "LeaderReady"}),
        leader_worker_set("a", 4, meta={"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}}),
        spark_application("a", 4),
    ],
)
@pytest.mark.parametrize("delays", [(), ("--delays", "20ms")])
def test_a_minimum_never_counts_pods_that_come_only_after_others_run(job, delays):
    nodes = [node(name, 4, meta={"labels": {RACK: name}}) for name in "mn"]

    assert len(running(simulate([*nodes, job], *delays))) == 4


def test_each_stage_of_a_job_set_is_a_gang():
    stages = [replicated("init", 1, run_for="1m"), replicated("train", 3, after={"init": "Complete"})]

    result = simulate([node("n", 2), node("m", 1, submit_at="5m"), job_set("a", jobs=stages)])

    assert (when(result, "a-init"), when(result, "a-train")) == ([0], [300] * 3)


def test_leaders_that_start_alone_do_not_take_each_others_room():
    serve = leader_worker_set("a", 3, groups=2, spec={"startupPolicy": "LeaderReady"})

    assert len(running(simulate([node("n", 4), serve]))) == 3


def test_a_group_that_loses_a_worker_is_made_again_and_the_others_stay():
    objects = [node("n", 3), node("m", 1, delete_at="1m"), node("o", 1, submit_at="1m")]

    result = simulate([*objects, leader_worker_set("a", 2, groups=2)])

    assert (len(running(result)), times(result, "Bound")) == (4, [0, 0, 0, 0, 60, 60])


def test_scaling_a_leader_worker_set_down_takes_its_groups_away():
    result = simulate([node("n", 9), leader_worker_set("a", 2, groups=3), leader_worker_set("a", 2, at="1m")])

    assert (running(result), len(final(result, "PodGroup"))) == (["a-0", "a-0-1"], 1)


@pytest.mark.parametrize(
    ("job", "bound"),
    [
        (pytorch_job("a", 2, restart="Never", run_for="1m", exit_code=1), 2),
        (pytorch_job("a", 1, spec={"runPolicy": {"backoffLimit": 2}}, run_for="1m", exit_code=1), 3),
        (pytorch_job("a", 2, spec={"runPolicy": {"activeDeadlineSeconds": 60}}), 2),
        (job_set("a", 2, spec={"failurePolicy": {"maxRestarts": 1}}, run_for="1m", exit_code=1), 4),
    ],
)
def test_a_job_fails_by_its_own_policy(job, bound):
    result = simulate([node("n", 2), job])

    assert (ending(result, job["kind"]), len(times(result, "Bound"))) == (["Failed"], bound)


@pytest.mark.parametrize(("policy", "starts"), [("Running", [60]), ("None", [])])
def test_workers_go_with_their_launcher_only_if_the_job_says_so(policy, starts):
    job = mpi_job("a", 3, spec={"runPolicy": {"cleanPodPolicy": policy}})
    job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"] = template(run_for="1m")

    result = simulate([node("n", 3), job, pod("next", 3, submit_at="1s")])

    assert (ending(result, "MPIJob"), when(result, "next")) == (["Succeeded"], starts)


def test_a_job_that_is_suspended_keeps_no_room_and_resumes_whole():
    versions = [pytorch_job("a", 3, spec={"runPolicy": {"suspend": at == "1m"}}, at=at) for at in ("0s", "1m", "2m")]

    result = simulate([node("n", 3), *versions, pod("next", submit_at="1s", run_for="5m")])

    assert (when(result, "next"), when(result, "a-")) == ([60], [0, 0, 0, 360, 360, 360])


def test_a_job_that_started_in_another_group_gets_its_lost_pod_back():
    """As after an upgrade, when the pods of a Job have joined the automatic group of their own controller."""
    dump = [each for each in simulate([node("n", 3), job_set("a", 3)])["objects"] if each["kind"] != "PodGroup"]
    pods = [each for each in dump if each["kind"] == "Pod"]
    for each in pods:
        each["metadata"]["annotations"][GROUP_ANNOTATION] = "podgroup-" + each["metadata"]["ownerReferences"][0]["uid"]
    pods[-1]["metadata"]["annotations"]["sim.pumice/delete-at"] = "1m"

    assert len(running(simulate(dump))) == 3


def test_indexes_that_have_succeeded_and_gone_are_not_waited_for():
    dump = simulate([node("n", 3), job_set("a", jobs=[replicated("x", 3)])])["objects"]
    [job] = [each for each in dump if each["kind"] == "Job"]
    job["status"] = {"succeeded": 2, "completedIndexes": "0-1"}

    assert len(running(simulate([each for each in dump if each["kind"] != "Pod"]))) == 1


def test_under_a_queues_yaml_task_groups_alone_say_what_a_gang_is():
    config = "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: default}]}]}]"

    result = simulate([node("n", 2), pytorch_job("a", 3)], config=config)

    assert (len(running(result)), final(result, "PodGroup")) == (2, {})


def test_a_job_goes_to_its_queue_and_its_group_gets_its_scheduling_labels():
    labels = {"kueue.x-k8s.io/queue-name": "local", "app.kubernetes.io/instance": "private"}
    meta = {"labels": labels, "annotations": {"scheduling.volcano.sh/queue-name": "small"}}

    result = simulate([node("n", 9), queue("small", capability={"cpu": 2}), runtime(), train_job("a", 3, meta=meta)])

    [group] = final(result, "PodGroup").values()
    assert (running(result), group["spec"]["queue"]) == ([], "small")
    assert group["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "local"}


def test_a_train_job_sizes_and_patches_its_runtime():
    jobs = [replicated("launcher", 1), replicated("node", 1)]
    patch = {"name": "node", "template": {"spec": {"template": {"spec": {"nodeSelector": {RACK: "r"}}}}}}
    spec = {
        "trainer": {"numNodes": 3, "resourcesPerNode": {"limits": {"cpu": 2}}},
        "runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [patch]}}}}],
    }

    result = simulate([runtime(jobs=jobs, policy={"mpi": {"runLauncherAsNode": True}}), train_job("a", 0, spec=spec)])

    specs = [each["spec"] for name, each in final(result, "Pod").items() if "-node-" in name]
    assert [(each["nodeSelector"], each["containers"][0]["resources"]["requests"]) for each in specs] == [
        ({RACK: "r"}, {"cpu": 2})
    ] * 2


def test_a_pytorch_worker_asks_for_what_its_init_container_does():
    [master, worker] = final(simulate([pytorch_job("a", 2)]), "Pod").values()

    assert "initContainers" not in master["spec"]
    assert worker["spec"]["initContainers"][0]["resources"]["requests"] == {"cpu": "50m", "memory": "10Mi"}


def test_spark_pods_ask_for_their_memory_with_its_overhead():
    executor = {"memory": "10g", "coreRequest": "500m", "gpu": {"name": "nvidia.com/gpu", "quantity": 1}}

    result = simulate(
        [node("n"), spark_application("a", 2, spec={"type": "Python", "executor": executor})], config="presets: []"
    )

    assert [each["spec"]["containers"][0]["resources"]["requests"] for each in final(result, "Pod").values()][:1] == [
        {"cpu": "1", "memory": "896Mi"}
    ]
    [group] = final(result, "PodGroup").values()
    assert (group["spec"]["minMember"], group["spec"]["minResources"]["memory"]) == (1, "15232Mi")


def test_a_job_that_has_no_pods_is_explained_in_words():
    objects = [node("n"), pytorch_job("a", 2, spec={"runPolicy": {"suspend": True}})]

    assert (
        "PyTorchJob default/a is suspended, and has no pods until it is resumed."
        in run("explain", "pytorchjob/a", objects=objects).stdout
    )
    assert "did you mean pytorchjob/default/a?" in run("explain", "pytorchjob/a", "-n", "ml", objects=objects).stderr


def test_the_report_has_one_row_for_a_job():
    objects = [node("n", 3), runtime(run_for="1h"), train_job("first", 3), mpi_job("second", 3, at="1s", run_for="1h")]

    done = run("compare", "--add-nodes", "n=1", "-o", "json", objects=objects).json()

    assert done["baseline"]["jobs"] == 2


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (train_job("a", 2), "spec.runtimeRef.name: there is no ClusterTrainingRuntime 'torch'"),
        (pytorch_job("a", 0), "spec.pytorchReplicaSpecs.Worker.replicas: expected a whole number"),
        (pytorch_job("a", 10**9), "spec: expected 150000 at most"),
        (pytorch_job("a", 10**9, meta={"uid": "1"}), "spec: expected 150000 pods at most"),
        (pytorch_job("a", 2, spec={"pytorchReplicaSpecs": {}}), "spec: describes no pods"),
        (
            ray_job("a", 2, pod={"containers": []}),
            "spec.rayClusterSpec.headGroupSpec.template.spec.containers: is required",
        ),
        (
            job_set("a", jobs=[replicated("x", 1, after={"y": "Ready"})]),
            "spec.replicatedJobs[0].dependsOn: expected an earlier",
        ),
        (spark_application("a", 2, spec={"driver": {"memory": "4Gi"}}), "spec.driver.memory: expected a size as Java"),
        (spark_application("a", 2, run_for="soon"), "spec.driver.annotations[sim.pumice/run-for]"),
        (mpi_job("a", 2, pod={"nodeSelecter": {}}), "did you mean nodeSelector?"),
    ],
)
def test_a_bad_job_is_told_by_its_field(job, message):
    done = run("validate", "--strict", objects=[job])

    assert (done.status, f"{job['kind']} default/a" in done.stderr, message in done.stderr) == (2, True, True), (
        done.stderr
    )


@pytest.mark.parametrize("version", ["kubeflow.org/v1", "example.com/v1"])
def test_a_skipped_kind_with_a_pod_template_makes_every_answer_incomplete(version):
    objects = [node("n"), mpi_job("a", 2) | {"apiVersion": version}]
    commands = [["simulate"], ["explain"], ["validate"], ["compare", "--add-nodes", "n=1"]]

    for command in commands:
        assert "Incomplete: the pods of 1 MPIJob are left out." in run(*command, objects=objects).stdout
        told = run(*command, "-o", "json", objects=objects).json()
        assert told.get("summary", told)["incomplete"] == {"MPIJob": 1}
    assert run("validate", "--strict", objects=objects).status == 2


def test_a_skipped_kind_that_makes_no_pods_does_not():
    revision = manifest("apps/v1", "ControllerRevision", "r", data={"spec": {"template": template()}})

    assert run("validate", "--strict", objects=[revision]).status == 0


def daemon_set(spec=None, **clock):
    made = workload("DaemonSet", "agent", **clock)
    made["spec"]["template"]["spec"] |= spec or {}
    return made


def test_a_daemon_set_follows_the_nodes_that_suit_it():
    pool, taints = {"labels": {"pool": "a"}}, {"taints": [{"key": "x", "effect": "NoSchedule"}]}
    nodes = [
        node("plain", meta=pool),
        node("cordoned", meta=pool, spec={"unschedulable": True}),
        node("late", meta=pool, submit_at="1m"),
        node("tainted", meta=pool, spec=taints),
        node("other"),
        node("gone", meta=pool, delete_at="1m"),
        node("relabelled", meta=pool),
        node("relabelled", meta={"labels": {"pool": "b"}}, submit_at="1m"),
    ]

    result = simulate([*nodes, daemon_set({"nodeSelector": {"pool": "a"}})])

    assert sorted(each["spec"]["nodeName"] for each in final(result, "Pod").values()) == ["cordoned", "late", "plain"]
    assert simulate(result["objects"])["events"] == []


def test_a_daemon_set_replaces_its_pods_for_a_new_template():
    result = simulate([node("n"), daemon_set(), daemon_set(image="new", submit_at="1m")])

    assert [each["spec"]["containers"][0]["image"] for each in final(result, "Pod").values()] == ["new"]


def test_explain_counts_the_room_that_a_daemon_set_takes():
    [found] = explain([node("n", 3), daemon_set(), pytorch_job("a", 3)])["jobs"]

    assert (found["needs"], found["fits"]) == (3, 2)


@pytest.mark.parametrize("delays", [(), ("--delays", "20ms")])
@pytest.mark.parametrize(
    ("replicas", "cpus", "rolling"),
    [
        (2, 9, {}),
        (8, 8, {}),
        (4, 4, {"maxSurge": 0, "maxUnavailable": 1}),
        (4, 5, {"maxSurge": 1, "maxUnavailable": 0}),
    ],
)
def test_a_gang_deployment_finishes_a_rolling_update(replicas, cpus, rolling, delays):
    spec = {"replicas": replicas, "strategy": {"rollingUpdate": rolling}}
    meta = {"annotations": {"scheduling.volcano.sh/group-min-member": str(replicas)}}
    versions = [workload("Deployment", "web", spec, meta=meta, image=at, submit_at=at) for at in ("0s", "1m")]

    result = simulate([node("n", cpus), *versions], *delays)

    assert [each["spec"]["containers"][0]["image"] for each in final(result, "Pod").values()] == ["1m"] * replicas
    assert (len(running(result)), max(times(result, "Bound")) < 65) == (replicas, True)
    assert [each["spec"]["minMember"] for each in final(result, "PodGroup").values()] == [replicas]


@pytest.mark.parametrize(
    ("job", "field"),
    [
        (job_set("a", jobs=[replicated(f"r{index}", 1) for index in range(257)]), "replicatedJobs"),
        (ray_cluster("a", 1, spec={"workerGroupSpecs": [{"groupName": "w"}] * 257}), "workerGroupSpecs"),
        (train_job("a", 1, spec={"runtimePatches": [{}] * 257}), "runtimePatches"),
    ],
)
def test_a_job_of_very_many_parts_is_refused(job, field):
    done = run("simulate", objects=[node("n"), runtime(), job])

    assert done.status == 2
    assert f"default/a: spec.{field}: expected 256 entries at most, got 257" in done.stderr


@pytest.mark.parametrize(
    "job",
    [
        ray_cluster("a", 1, run_for="1m", exit_code="1"),
        spark_application("a", 1, spec={"executor": {"annotations": clock_annotations(run_for="1m", exit_code="1")}}),
    ],
    ids=["a Ray head", "a Spark executor"],
)
def test_a_run_in_which_pods_fail_under_ever_new_names_comes_to_an_end(job, monkeypatch):
    monkeypatch.setattr("pumice.sim.watchdog._MOST_REMAKES", 20)

    with capped():
        done = run("simulate", "--summary", objects=[node("n", 4), job])

    assert "has started 20 runs, and goes on for ever" in done.stdout + done.stderr
