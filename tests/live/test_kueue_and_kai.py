"""`pumice run` under the presets `kueue` and `kai`, and beside those systems without them."""

import json

import pytest

from pumice.api import kinds
from pumice.install.installation import Installation
from testbed.cluster import NAMESPACE
from tests.support import kai
from tests.support.cli import run
from tests.support.kueue import GPU, cluster_queue, flavor, job, local_queue
from tests.support.live import eventually
from tests.support.manifests import node, pod

KUEUE_KINDS = (kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.RESOURCE_FLAVOR)  # the others may be missing


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.plural},
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
        },
    }


def is_suspended(cluster, name):
    return cluster.get("batch/v1/Job", name)["spec"]["suspend"]


def play_job_controller(cluster, name):
    eventually(lambda: not is_suspended(cluster, name))
    owner = cluster.get("batch/v1/Job", name)
    reference = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": name,
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }
    for index in range(owner["spec"]["parallelism"]):
        metadata = {"name": f"{name}-{index}", "ownerReferences": [reference]}
        cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": owner["spec"]["template"]["spec"]}
        )


def bound(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.all("Pod") if each["spec"].get("nodeName"))


def told(cluster, name):
    return "".join(each.get("message", "") for each in cluster.get("Pod", name)["status"].get("conditions", ()))


@pytest.fixture
def kueue_rights(cluster):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": Installation(NAMESPACE, "").kueue_rights()})
    assert cluster.plane.kubectl("apply", "-f", "-", stdin=listed).returncode == 0
    yield
    cluster.plane.kubectl("delete", "-f", "-", stdin=listed)


@pytest.mark.usefixtures("kueue_rights")
def test_kueues_quota_is_lent_and_reclaimed_once_the_preset_is_on(cluster, kubelets, start_pumice, tmp_path):
    ours = {"schedulerName": "pumice"}
    shared = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "provision"}]}}
    cluster.create(*map(definition, KUEUE_KINDS))
    cluster.create(node("n1", gpus=8), flavor("any"), local_queue("a"), local_queue("b"))
    cluster.create(
        cluster_queue("a", {"any": {GPU: 2}}, **shared), cluster_queue("b", {"any": {GPU: 2}}, **shared, **checks)
    )
    cluster.create(job("loan", "a", {GPU: 2}, 2, **ours), job("foreign", "a", {GPU: 1}))
    cluster.create(pod("admitted", gpus=1, labels={"kueue.x-k8s.io/queue-name": "missing"}, **ours))
    config = tmp_path / "presets.yaml"
    config.write_text("presets: [gpu-packing]")
    start_pumice("--config", config)

    eventually(lambda: bound(cluster) == ["admitted"])  # beside Kueue, which has the say
    assert is_suspended(cluster, "loan")

    config.write_text("presets: [kueue]")
    play_job_controller(cluster, "loan")
    eventually(lambda: bound(cluster) == ["admitted", "loan-0", "loan-1"])
    cluster.create(job("more", "a", {GPU: 1}, **ours))
    play_job_controller(cluster, "more")
    eventually(lambda: "queue cohort/all is at 4 of 4 nvidia.com/gpu on any" in told(cluster, "more-0"))

    cluster.create(job("owed", "b", {GPU: 1}, 2, **ours))
    play_job_controller(cluster, "owed")
    eventually(lambda: bound(cluster) == ["admitted", "more-0", "owed-0", "owed-1"])
    assert is_suspended(cluster, "foreign")
    snapshot = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig, "--config", "kueue").stdout
    [waiting] = run("explain", "-f", "-", "-o", "json", "job/default/loan", stdin=snapshot).json()["jobs"]
    assert (waiting["queue"], waiting["blockedBy"]) == ("a", ["queue"])
    [warning] = eventually(lambda: [e for e in cluster.all("events.k8s.io/v1/Event") if e["reason"] == "NotSupported"])
    assert (warning["regarding"]["name"], warning["note"].split()[0]) == ("b", "spec.admissionChecksStrategy")


def test_kais_limit_and_groups_hold_for_its_scheduler_name(cluster, start_pumice):
    cluster.create(definition(kinds.KAI_QUEUE), definition(kinds.KAI_GROUP))
    cluster.create(node("n1", cpu=16, gpus=8), kai.queue("team", 2, limit=5))
    for name in ("first", "second"):
        cluster.create(kai.group(name, queue="team", minMember=3), *kai.kai_pods(name, 3, None, group=name))
    cluster.create(kai.kai_pod("part", "team", gpus=None, annotations={"gpu-fraction": "0.5"}))
    start_pumice("--config", "kai")

    eventually(lambda: "queue team is at 3 of 5 nvidia.com/gpu" in told(cluster, "second-0"))
    eventually(lambda: "gpu-fraction is not supported on a cluster" in told(cluster, "part"))
    eventually(lambda: bound(cluster) == ["first-0", "first-1", "first-2"])
