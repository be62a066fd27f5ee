import pytest

from pumice.api import kinds
from pumice.api.admission import Invalid, prepare
from pumice.api.admission.job import check_job_update
from tests.support.job_cluster import job, on, task

HALVES = {"totalPartitions": 2, "partitionSize": 2}


def test_defaults():
    tasks = (
        task("", pod={"hostNetwork": True}),
        task("master", minAvailable=0),
        task(replicas=4, partitionPolicy=HALVES | {"minPartitions": 1}),
    )

    spec = prepare(kinds.JOB, job(*tasks, maxRetry=0, plugins={"mpi": []}, networkTopology={})).json()["spec"]

    assert (spec["queue"], spec["schedulerName"], spec["maxRetry"], spec["minAvailable"]) == (
        "default",
        "volcano",
        3,
        4,
    )
    assert [(each["name"], each["minAvailable"]) for each in spec["tasks"]] == [
        ("default0", 2),
        ("master", 0),
        ("worker", 2),
    ]
    assert spec["tasks"][0]["template"]["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert (set(spec["plugins"]), spec["networkTopology"]) == ({"mpi", "svc", "ssh"}, {"mode": "hard"})


@pytest.mark.parametrize(
    ("manifest", "field", "text"),
    [
        (job(tasks=[]), "spec.tasks", "No task specified"),
        (job(tasks=[None]), "spec.tasks[0]", "expected a mapping"),
        (job(task(), task()), "spec.tasks[1].name", "duplicated task name worker"),
        (job(task("Big")), "spec.tasks[0].name", "lower-case"),
        (job(name="x" * 55), "spec.tasks[0].name", "validate failed"),
        (job(name="x" * 64), "metadata.name", "validate failed"),
        (job(queue="A b"), "spec.queue", "lower-case"),
        (job(task(replicas=-1)), "spec.tasks[0].replicas", "whole number"),
        (job(task(replicas=10**9)), "spec.tasks", "150000 replicas at most"),
        (job(task(minAvailable=3), minAvailable=1), "spec.tasks[0].minAvailable", "is greater than 'replicas'"),
        (job(minAvailable=3), "spec.minAvailable", "should not be greater than total replicas"),
        (job(minSuccess=0), "spec.minSuccess", "1 or more"),
        (job(task(pod={"containers": []})), "spec.tasks[0].template.spec.containers", "at least one"),
        (job(task(template=None)), "spec.tasks[0].template.spec.containers", "at least one"),
        (job(task(template="web")), "spec.tasks[0].template", "expected a mapping"),
        (job(task(container={"env": "A=1"})), "spec.tasks[0].template.spec.containers[0].env", "a list"),
        (job(policies=[on("PodFailed", "AbortJob", exitCode=1)]), "spec.policies[0]", "event and exitCode"),
        (job(policies=[{"action": "AbortJob"}]), "spec.policies[0]", "event and exitCode"),
        (job(policies=[on("OutOfSync", "AbortJob")]), "spec.policies[0]", "invalid policy event"),
        (job(task(policies=[on("*", "SyncJob")])), "spec.tasks[0].policies[0].action", "invalid policy action"),
        (job(policies=[on("PodFailed", "AbortJob")] * 2), "spec.policies[1]", "duplicate event"),
        (job(policies=[{"exitCode": 1, "action": "AbortJob"}] * 2), "spec.policies[1].exitCode", "duplicate exitCode"),
        (job(policies=[{"exitCode": 0, "action": "AbortJob"}]), "spec.policies[0].exitCode", "not a valid error code"),
        (job(policies=[on("*", "AbortJob", events=["Unknown"])]), "spec.policies", "if there's * here"),
        (job(policies=[on("*", "AbortJob", timeout="soon")]), "spec.policies[0].timeout", "expected a duration"),
        (job(plugins={"jax": []}), "spec.plugins", "unable to find job plugin"),
        (job(plugins={"mpi": []}), "spec.plugins.mpi", "mpi master task was not found"),
        (job(task(dependsOn={"name": ["worker"]})), "spec.tasks", "directed acyclic graph(DAG)"),
        (job(task(dependsOn={"name": ["ps"]})), "spec.tasks[0].dependsOn.name", "directed acyclic graph(DAG)"),
        (job(task(dependsOn={"iteration": "some"})), "spec.tasks[0].dependsOn.iteration", "any or all"),
        (job(volumes=[{"mountPath": "/a"}]), "spec.volumes[0]", "VolumeClaimName"),
        (job(volumes=[{"mountPath": "/a", "volumeClaimName": "a", "volumeClaim": {}}]), "spec.volumes[0]", "not both"),
        (job(volumes=[{"mountPath": "/a", "volumeClaimName": "a"}] * 2), "spec.volumes[1].mountPath", "duplicated"),
        (job(task(partitionPolicy=HALVES)), "spec.tasks[0].replicas", "are not equal to"),
        (job(task(partitionPolicy={})), "spec.tasks[0].partitionPolicy", "1 or more"),
        (
            job(task(replicas=4, minAvailable=3, partitionPolicy=HALVES | {"minPartitions": 1})),
            "spec.tasks[0].minAvailable",
            "is not equal to",
        ),
        (
            job(networkTopology={"highestTierAllowed": 1, "highestTierName": "a"}),
            "spec.networkTopology",
            "simultaneously",
        ),
        (
            job(task(topologyPolicy="restricted", container={"resources": {"requests": {"cpu": "1500m"}}})),
            "spec.tasks[0].template.spec.containers[0].resources",
            "the cpu request isn't an integer",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(manifest, field, text):
    with pytest.raises(Invalid) as refusal:
        prepare(kinds.JOB, manifest)

    assert [error.field for error in refusal.value.errors] == [field]
    assert text in refusal.value.errors[0].message


@pytest.mark.parametrize(
    ("new", "fields"),
    [
        pytest.param(job(task(replicas=5, minAvailable=1), priorityClassName="high"), [], id="sizes and priority"),
        pytest.param(job(queue="other"), ["spec.queue"], id="the queue"),
        pytest.param(job(task(container={"image": "other"})), ["spec.tasks[0].template"], id="a template"),
        pytest.param(job(task(pod={"hostname": "other"})), ["spec.tasks[0].template"], id="a pod's field"),
        pytest.param(job(task(metadata={"labels": {"a": ""}})), ["spec.tasks[0].template"], id="an empty label"),
        pytest.param(job(plugins={"env": []}), ["spec.plugins"], id="a plugin with no flags"),
        pytest.param(job(ttlSecondsAfterFinished=0), ["spec.ttlSecondsAfterFinished"], id="a count of nought"),
        pytest.param(job(task(), task("ps")), ["spec.tasks"], id="a new task"),
    ],
)
def test_what_an_update_may_change(new, fields):
    faults = check_job_update(prepare(kinds.JOB, job()), prepare(kinds.JOB, new))

    assert [fault.field for fault in faults] == fields
