import re

import pytest

from pumice.api import kinds
from pumice.api.admission import prepare
from pumice.controllers.job import planned
from tests.support.job_cluster import Cluster, job, running, task


def plan(*tasks, **spec):
    return planned(prepare(kinds.JOB, job(*tasks, **spec)))


def test_a_pod_has_its_templates_metadata_and_only_the_inherited_part_of_the_jobs():
    template = {"name": "x", "labels": {"app": "a", "volcano.sh/job-name": "x"}, "annotations": {"note": "b"}}
    budgets = {"volcano.sh/jdb-min-available": "1", "volcano.sh/jdb-max-unavailable": "1", "owner": "c"}
    metadata = {"labels": {"team": "vision", "volcano.sh/preemptable": "true"}, "annotations": budgets}

    group, pods = plan(task(metadata=template), metadata=metadata)

    made = pods[1]["metadata"]
    assert made["name"] == "train-worker-1"
    assert made["labels"] == {
        "app": "a",
        "volcano.sh/job-name": "train",
        "volcano.sh/job-namespace": "default",
        "volcano.sh/queue-name": "default",
        "volcano.sh/task-spec": "worker",
        "volcano.sh/task-index": "1",
        "volcano.sh/preemptable": "true",
    }
    assert {"note", *budgets} & set(made["annotations"]) == {"note", "volcano.sh/jdb-min-available"}
    assert (group["metadata"]["labels"], group["metadata"]["annotations"]) == (metadata["labels"], budgets)


def test_a_template_outranks_the_jobs_scheduler_and_priority():
    own = task("own", 1, pod={"schedulerName": "other", "priorityClassName": "low"})

    _, pods = plan(own, task(replicas=1), priorityClassName="high")

    chosen = [(pod["spec"]["schedulerName"], pod["spec"]["priorityClassName"]) for pod in pods]
    assert chosen == [("other", "low"), ("volcano", "high")]


def test_min_resources_are_in_a_quotas_terms():
    resources = {"requests": {"cpu": "500m"}, "limits": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": 1}}

    group, _ = plan(task(replicas=5, minAvailable=3, container={"resources": resources}))

    assert group["spec"]["minResources"] == {
        **dict.fromkeys(("pods", "count/pods", "limits.cpu", "nvidia.com/gpu", "requests.nvidia.com/gpu"), "3"),
        **dict.fromkeys(("cpu", "requests.cpu"), "1500m"),
        **dict.fromkeys(("memory", "requests.memory", "limits.memory"), "3Gi"),
    }


@pytest.mark.parametrize(("minimum", "cpu"), [(1, "10"), (2, "11"), (3, "21")])
def test_min_resources_count_tasks_by_falling_priority(minimum, cpu):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    big = task(
        "big", minAvailable=1, pod={"priorityClassName": "high"}, container={"resources": {"limits": {"cpu": 10}}}
    )

    cluster = Cluster().add(high).add(job(task(minAvailable=1), big, minAvailable=minimum))

    assert cluster.all(kinds.POD_GROUP)[0].body.spec.min_resources["cpu"] == cpu


def test_partitions_label_the_pods_and_shape_the_group():
    policy = {
        "totalPartitions": 2,
        "partitionSize": 2,
        "minPartitions": 1,
        "networkTopology": {"highestTierAllowed": 1},
    }

    group, pods = plan(task(replicas=4, partitionPolicy=policy))

    assert [pod["metadata"]["labels"]["volcano.sh/partition-id"] for pod in pods] == ["0", "0", "1", "1"]
    assert group["spec"]["minMember"] == 2
    assert group["spec"]["subGroupPolicy"] == [
        {
            "name": "worker",
            "subGroupSize": 2,
            "minSubGroups": 1,
            "labelSelector": {"matchLabels": {"volcano.sh/task-spec": "worker"}},
            "matchLabelKeys": ["volcano.sh/partition-id"],
            "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
        }
    ]


def test_a_claim_is_made_named_in_the_spec_mounted_and_kept():
    wanted = {
        "storageClassName": "fast",
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    cluster = running(volumes=[{"mountPath": "/data", "volumeClaim": wanted}])

    name = cluster.job.body.spec.volumes[0].volume_claim_name
    assert re.fullmatch("train-pvc-[a-z0-9]{12}", name)
    assert cluster.pod("worker-0").json()["spec"]["containers"][0]["volumeMounts"] == [
        {"name": name, "mountPath": "/data"}
    ]

    assert cluster.end("worker-0", "worker-1").status.state.phase == "Completed"
    assert cluster.get(kinds.PERSISTENT_VOLUME_CLAIM, name).json()["spec"] == wanted | {"volumeMode": "Filesystem"}


def test_a_group_that_bears_the_jobs_name_is_used():
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "train"}}

    cluster = Cluster().add(group).add(job())

    assert cluster.pod("worker-0").annotations["scheduling.k8s.io/group-name"] == "train"
    assert len(cluster.all(kinds.POD_GROUP)) == 1
