"""Whatever a tenant gets past the real API server harms only the tenant's own work."""

import json

import pytest

from testbed.control_plane import ApiError
from tests.support.claims import DRIVER, claim
from tests.support.devices import VGPU_CARDS, device_pod, vgpu, vgpu_node
from tests.support.job_cluster import job, task
from tests.support.live import eventually
from tests.support.manifests import node

CRD, JOBS = "CustomResourceDefinition", "jobs.batch.volcano.sh"
BILLION = job(task(replicas=10**9), name="billion")


def runs_a_job(cluster, name):
    cluster.create(job(name=name))
    names = [f"{name}-worker-{index}" for index in range(2)]
    return eventually(lambda: all((cluster.get("Pod", each) or {"spec": {}})["spec"].get("nodeName") for each in names))


def is_taken(cluster, manifest):
    try:
        return cluster.dry_run(manifest)
    except ApiError:
        return False


def test_a_job_with_a_billion_replicas(cluster, start_pumice):
    with pytest.raises(ApiError, match="150000 replicas at most"):
        cluster.create(BILLION)
    # Volcano's own CRD has no such rule.
    [version] = cluster.get(CRD, JOBS)["spec"]["versions"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    cluster.patch(CRD, JOBS, {"spec": {"versions": [version | {"schema": schema}]}})
    eventually(lambda: is_taken(cluster, BILLION))
    cluster.create(node("n1"), BILLION)

    process = start_pumice()

    assert runs_a_job(cluster, "honest")
    state = eventually(lambda: cluster.get("Job", "billion").get("status"))["state"]
    assert (state["reason"], "150000 replicas at most" in state["message"]) == ("InvalidSpec", True)
    assert len(cluster.all("Pod")) == 2
    assert "a fault" not in process.log.read_text()


def test_the_largest_job_does_not_keep_others_waiting_for_all_its_pods(cluster, start_pumice):
    nowhere = task(replicas=150_000, minAvailable=1, pod={"nodeSelector": {"no": "such"}})
    cluster.create(node("n1"), job(nowhere, name="huge", minAvailable=1))
    process = start_pumice()
    eventually(lambda: cluster.get("Pod", "huge-worker-0"))

    assert runs_a_job(cluster, "honest")

    process.kill()
    assert cluster.get("Pod", "huge-worker-3000") is None
    cluster.plane.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")


def test_objects_that_nest_too_deeply_to_decode(cluster, start_pumice):
    config = [{"opaque": {"driver": DRIVER, "parameters": {"a": "DEEP"}}}]
    deep = {"early": job(task(pod={"x": "DEEP"}), name="early"), "late": job(task(pod={"x": "DEEP"}), name="late")}
    deep["claim"] = claim("deep", config=config)

    def create(name, levels):  # through kubectl, since Python's own JSON would give up
        text = json.dumps(deep[name]).replace('"DEEP"', "[" * levels + "]" * levels)
        assert not cluster.plane.kubectl("create", "--validate=false", "-f", "-", stdin=text).stderr

    cluster.create(node("n1", cpu=8))
    try:
        create("early", 3000)
        create("claim", 3000)
        process = start_pumice()
        assert runs_a_job(cluster, "first")
        create("late", 3000)
        assert runs_a_job(cluster, "second")
        eventually(lambda: sum("nested more than 100" in each["note"] for each in events(cluster)) == 3)
    finally:
        cluster.plane.kubectl("delete", f"{JOBS},resourceclaims", "--all", "--wait=false")
    assert "a fault" not in process.log.read_text()


def events(cluster):
    return cluster.plane.request("GET", "/apis/events.k8s.io/v1/events")["items"]


def test_hostile_annotations(cluster, start_pumice):
    hostile = {
        "scheduling.pumice/expected-run-time": "1s" * 20_000,
        "scheduling.volcano.sh/group-min-member": "9" * 5000,
        "volcano.sh/cooldown-time": "9" * 5000 + "h",
        "volcano.sh/task-priority": "1e999999999",
        "volcano.sh/resource-strategy-weight": "[" * 20_000,
        "sla-waiting-time": "\0",
        VGPU_CARDS: "[" * 150_000 + "],NVIDIA,1,1:",
    }
    cluster.create(
        vgpu_node("n1", 8000), job(task(metadata={"annotations": hostile}), metadata={"annotations": hostile})
    )
    cluster.create(device_pod("squatter", vgpu(1), nodeName="n1", annotations=hostile))
    cluster.create(device_pod("greedy", vgpu(1, count=10**9), schedulerName="pumice", annotations=hostile))
    cluster.create(device_pod("modest", vgpu(1000), schedulerName="pumice"))

    process = start_pumice()

    assert runs_a_job(cluster, "honest")
    eventually(lambda: cluster.get("Pod", "modest")["spec"].get("nodeName"))
    assert "a fault" not in process.log.read_text()
