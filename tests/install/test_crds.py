"""The CRDs on a real API server, with no webhook."""

import pytest

from pumice.api import kinds
from pumice.api.admission import Invalid, prepare
from pumice.install.crds import definitions
from testbed.control_plane import ApiError
from tests.support.job_cluster import AS_GO_WRITES_IT, AS_WRITTEN, job, on, task
from tests.support.manifests import manifest, pod_group

BATCH, FLOW = "batch.volcano.sh/v1alpha1", "flow.volcano.sh/v1alpha1"
METADATA = {"labels": {"team": "vision"}, "annotations": {"example.com/note": "a\nb"}, "finalizers": ["example.com/x"]}
HALVES = {"totalPartitions": 2, "partitionSize": 2}
CLAIM = {"mountPath": "/a", "volumeClaim": {"resources": {"requests": {"storage": "1Gi"}}}}


@pytest.fixture(scope="module")
def server(session_cluster):
    """For tests that store nothing, and so need no clearing between them."""
    return session_cluster


def cron_job(name="nightly", spec=None, metadata=None, **fields):
    template = {"metadata": metadata or {}, "spec": spec or job()["spec"]}
    return manifest(BATCH, "CronJob", name, spec={"schedule": "0 3 * * *", "jobTemplate": template} | fields)


def job_flow(*flows):
    return manifest(FLOW, "JobFlow", "pipeline", spec={"flows": list(flows)})


def queue(name="ml", **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def command(action, kind):
    target = {"apiVersion": BATCH, "kind": kind, "name": "train", "uid": "1"}
    return manifest("bus.volcano.sh/v1alpha1", "Command", "order", action=action, target=target)


def hyper_node(*selectors):
    members = [{"type": "Node", "selector": selector} for selector in selectors]
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", "rack", spec={"tier": 1, "members": members})


def test_every_volcano_kind_that_pumice_knows_is_defined_as_it_expects():
    defined = {
        (spec["group"], version["name"], spec["names"]["kind"], spec["names"]["plural"]): (
            spec["scope"] == "Namespaced",
            "subresources" in version,
        )
        for spec in (each["spec"] for each in definitions())
        for version in spec["versions"]
    }
    known = {
        (kind.group, kind.version, kind.name, kind.plural): (kind.namespaced, kind.status_subresource)
        for kind in kinds.ALL
        if kind.group.endswith(".volcano.sh")
    }
    assert known.items() <= defined.items()


def test_every_field_of_every_embedded_template_comes_back(server):
    claim_template = {"ephemeral": {"volumeClaimTemplate": {"metadata": METADATA, "spec": {}}}}
    pod = {"volumes": [{"name": "scratch"} | claim_template], "fieldOfALaterKubernetes": {"deep": [1]}}
    worker = task(metadata=METADATA, pod=pod, container={"alsoNew": True})
    spec = job(worker, volumes=[CLAIM])["spec"]

    stored_job = server.dry_run(job(worker, volumes=[CLAIM]))["spec"]
    stored_cron = server.dry_run(cron_job(spec=spec, metadata=METADATA))["spec"]["jobTemplate"]
    stored_template = server.dry_run(manifest(FLOW, "JobTemplate", "step", spec=spec))["spec"]
    stored_flow = server.dry_run(job_flow({"name": "step", "patch": {"jobSpec": spec}}))["spec"]["flows"][0]

    assert stored_cron["metadata"] == METADATA
    for stored in (stored_job, stored_cron["spec"], stored_template, stored_flow["patch"]["jobSpec"]):
        assert stored["tasks"][0]["template"] == worker["template"]
        assert stored["volumes"] == [CLAIM]


@pytest.mark.parametrize(
    "written",
    [
        job(task(replicas=4, partitionPolicy=HALVES), networkTopology={}),
        job(task("master"), task(dependsOn={"name": ["master"]}), plugins={"mpi": [], "env": None}),
        job(task("chief"), plugins={"mpi": ["--master=chief"]}),
        job(policies=[on("*", "RestartJob", timeout="1m30s"), {"exitCode": 3, "action": "AbortJob"}]),
        job(task(replicas=10), name="x" * 54),
        job(*(task(f"{'t' * 50}{index}") for index in range(256))),
        cron_job(timeZone="Europe/Paris"),
        queue(guarantee={"resource": {"cpu": "500m", "memory": 0}}, deserved={"cpu": 1}, capability={"cpu": "1000m"}),
        command("AbortJob", "Job"),
    ],
    ids=["partitions", "plugins", "flags", "policies", "longest name", "most tasks", "cron", "queue", "command"],
)
def test_the_servers_defaults_do_not_change_what_a_manifest_means(server, written):
    kind = kinds.find(written["apiVersion"], written["kind"])
    stored = server.dry_run(written)

    def meaning(each):
        document = prepare(kind, each | {"metadata": written["metadata"]}).json()
        document.get("spec", {}).pop("dequeueStrategy", None)  # never read
        document.get("spec", {}).pop("jobTemplate", None)  # its Jobs get the same defaults later
        return document

    assert meaning(stored) == meaning(written)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (job(tasks=[]), "No task specified in job spec"),
        (job(task(), task()), "duplicated task name worker"),
        (job(name="x" * 64), "validate failed: a Job's name may have 63 characters at most"),
        (job(task(replicas=11), name="x" * 54), "validate failed: the pod name"),
        (job(task(replicas=150_001)), "expected 150000 replicas at most in all"),
        (job(task(minAvailable=3), minAvailable=1), "'minAvailable' is greater than 'replicas': 3 > 2"),
        (job(minAvailable=3), "job 'minAvailable' should not be greater than total replicas in tasks: 3 > 2"),
        (job(policies=[on("PodFailed", "AbortJob", exitCode=1)]), "must not specify event and exitCode"),
        (job(policies=[{"action": "AbortJob"}]), "either event and exitCode should be specified"),
        (job(policies=[on("OutOfSync", "AbortJob")]), "invalid policy event 'OutOfSync': use *, PodFailed"),
        (job(task(policies=[on("*", "SyncJob")])), "invalid policy action 'SyncJob': use RestartJob"),
        (job(policies=[on("Unknown", "AbortJob"), {"events": ["Unknown"], "action": "AbortJob"}]), "event Unknown"),
        (job(policies=[{"exitCode": 1, "action": "AbortJob"}] * 2), "duplicate exitCode"),
        (job(policies=[{"exitCode": 0, "action": "AbortJob"}]), "0 is not a valid error code"),
        (job(policies=[on("*", "AbortJob", events=["Unknown"])]), "if there's * here, no other policy should be"),
        (job(plugins={"jax": []}), "unable to find job plugin 'jax': use env"),
        (job(plugins={"mpi": []}), "The specified mpi master task was not found: 'master'"),
        (job(task(dependsOn={"name": ["worker"]})), "doesn't form a directed acyclic graph(DAG)"),
        (job(volumes=[{"mountPath": "/a"}]), "either VolumeClaim or VolumeClaimName must be specified"),
        (job(volumes=[CLAIM | {"volumeClaimName": "a"}]), "or VolumeClaim to make one, but not both"),
        (job(volumes=[CLAIM] * 2), "duplicated mountPath"),
        (job(task(partitionPolicy=HALVES)), "'Replicas' are not equal to TotalPartitions*PartitionSize"),
        (job(task(replicas=4, minAvailable=3, partitionPolicy=HALVES | {"minPartitions": 1})), "is not equal to Min"),
        (job(networkTopology={"highestTierAllowed": 1, "highestTierName": "a"}), "'highestTierName' simultaneously"),
        (cron_job(spec=job(task(), task())["spec"]), "duplicated task name worker"),
        (cron_job("x" * 53), "must be no more than 52 characters"),
        (cron_job(schedule="TZ=UTC 0 3 * * *"), "cannot use TZ or CRON_TZ in schedule: use timeZone"),
        (cron_job(timeZone="Local"), "expected a time zone such as Europe/Paris or UTC"),
        (manifest(FLOW, "JobTemplate", "step", spec=job(minAvailable=3)["spec"]), "greater than total replicas"),
        (job_flow({"name": "a", "dependsOn": {"targets": ["a"]}}), "the flows are not a DAG, as they form a cycle"),
        (queue(parent="ml"), "a queue cannot use itself as parent, and root has none"),
        (queue("root", parent="ml"), "a queue cannot use itself as parent, and root has none"),
        (queue(guarantee={"resource": {"memory": "2Gi"}}, deserved={"memory": "2G"}), "expected at most its deserved"),
        (queue(guarantee={"resource": {"cpu": 1}}), "is required"),
        (queue(deserved={"nvidia.com/gpu": 9}, capability={"nvidia.com/gpu": "8"}), "expected at most its capability"),
        (command("AbortJob", "Pod"), "expected Job or Queue"),
        (command("AbortJob", "Queue"), "expected OpenQueue or CloseQueue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_server_refuses_in_the_words_used_for_files(server, written, text):
    with pytest.raises(ApiError, match=r"^422") as live:
        server.dry_run(written)
    with pytest.raises(Invalid) as offline:
        prepare(kinds.find(written["apiVersion"], written["kind"]), written)

    assert text in live.value.message
    assert any(text in str(error) for error in offline.value.errors)


@pytest.mark.parametrize(
    ("written", "field"),
    [
        (job(task("Big")), "spec.tasks[0].name"),
        (job(task(replicas=-1)), "spec.tasks[0].replicas"),
        (job(minSuccess=0), "spec.minSuccess"),
        (job(policies=[on("*", "AbortJob", timeout="soon")]), "spec.policies[0].timeout"),
        (job(task(pod={"containers": {}})), "spec.tasks[0].template.spec.containers"),
        (job(task(metadata={"labels": {"on": True}})), "spec.tasks[0].template.metadata.labels.on"),
        (job_flow({"name": "a"}, {"name": "a"}), "spec.flows[1]"),
        (pod_group("train", -1), "spec.minMember"),
        (queue(weight=0), "spec.weight"),
        (queue(capability={"pods": -1}), "spec.capability.pods"),
        (queue(capability={"pods": "-1"}), "spec.capability.pods"),
        (hyper_node(), "spec.members"),
        (hyper_node({"exactMatch": {"name": "n1"}, "labelMatch": {}}), "spec.members[0].selector"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_value_is_refused_by_its_field(server, written, field):
    with pytest.raises(ApiError, match=r"^422") as refusal:
        server.dry_run(written)

    assert f"{field}: " in refusal.value.message


def test_an_update_may_change_only_sizes_and_priority(cluster):
    def refusal(**spec):
        try:
            cluster.patch("Job", "train", {"spec": spec})
        except ApiError as error:
            return error.message
        return ""

    cluster.create(job(volumes=[CLAIM], policies=[], plugins={"env": []}))
    fixed = "job updates may not change fields other than"

    assert refusal(tasks=[task(replicas=5, minAvailable=1)], minAvailable=4, priorityClassName="high") == ""
    assert refusal(volumes=[CLAIM | {"volumeClaimName": "train-pvc-abcdefghijkl"}], policies=None) == ""
    assert "should not be greater than total replicas" in refusal(tasks=[task(replicas=3)])
    assert "may not add or remove tasks" in refusal(tasks=[task(replicas=5), task("ps")])
    for change in (
        {"queue": "other"},
        {"minSuccess": 1},
        {"plugins": None},
        {"volumes": [CLAIM | {"mountPath": "/b"}]},
        {"tasks": [task(replicas=5, container={"image": "other"})]},
        {"tasks": [task(replicas=5, maxRetry=9)]},
    ):
        assert fixed in refusal(**change), change


def test_a_client_with_gos_types_may_scale_a_job(cluster):
    cluster.create(job(**AS_WRITTEN))

    assert cluster.patch("Job", "train", {"spec": AS_GO_WRITES_IT})["spec"]["tasks"][0]["replicas"] == 3


def test_the_largest_job_stays_within_the_budget_of_an_update(cluster):
    tasks = [task(f"t{index}", policies=[on("PodFailed", "RestartTask")]) for index in range(256)]
    cluster.create(job(*tasks))

    scaled = cluster.patch("Job", "train", {"spec": {"tasks": [each | {"replicas": 3} for each in tasks]}})

    assert {each["replicas"] for each in scaled["spec"]["tasks"]} == {3}


def test_kubectl_get_shows_how_things_stand(cluster):
    def row(short_name):
        header, line = cluster.plane.kubectl("get", short_name, "-o", "wide").stdout.splitlines()
        return {name: cell for name, cell in zip(header.split(), line.split(), strict=True) if name != "AGE"}

    waiting = {"type": "Unschedulable", "message": "full"}
    in_line = {"type": "InLine", "message": "3rd"}
    group = pod_group("train", 2) | {"status": {"phase": "Inqueue", "running": 1, "conditions": [waiting, in_line]}}
    cluster.create(job(), group, queue(parent="root", deserved={"cpu": 4}, capability={"cpu": 8}))
    counts = {"minAvailable": 10, "pending": 1, "running": 2, "succeeded": 3, "failed": 4, "retryCount": 5}
    state = {"phase": "Running", "reason": "PodsStarted", "message": "fine"}
    cluster.patch("Job", "train", {"status": {"state": state, **counts}}, status=True)
    allocated = {"cpu": "3", "memory": "1Gi", "nvidia.com/gpu": 8}
    cluster.patch("Queue", "ml", {"status": {"state": "Open", "allocated": allocated}}, status=True)

    assert " ".join(row("vcjob").values()) == "train Running default 10 1 2 3 4 PodsStarted 5 fine"
    assert row("pg") == {
        "NAME": "train",
        "STATUS": "Inqueue",
        "QUEUE": "default",
        "MINMEMBER": "2",
        "RUNNING": "1",
        "PLACE": "3rd",
        "MESSAGE": "full",
    }
    assert " ".join(row("q").values()) == 'ml Open root 1 3 1Gi 8 {"cpu":4} {"cpu":8}'
