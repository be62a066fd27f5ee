"""No operator runs here: each test makes the pods that one would."""

import json

import pytest

from pumice.api.pod_group import MIN_MEMBER_ANNOTATION
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GROUP_ANNOTATION, node, pod
from tests.support.operators import job_set, pytorch_job, spark_application
from tests.support.timelines import workload

KUBEFLOW, JOB_SET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"


def definition(job):
    (group, version), plural = job["apiVersion"].split("/"), job["kind"].lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": job["kind"], "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def made_by(owner, name, labels, scheduler="pumice"):
    made = pod(name, labels=labels, schedulerName=scheduler)
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    made["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return made


def replica(job, role, index, **keywords):
    return made_by(job, f"{job['metadata']['name']}-{role}-{index}", {f"{KUBEFLOW}replica-type": role}, **keywords)


def bound(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.all("Pod") if each["spec"].get("nodeName"))


def all_have_joined(cluster):
    return all(GROUP_ANNOTATION in each["metadata"].get("annotations", {}) for each in cluster.all("Pod"))


@pytest.fixture
def operators(cluster):
    definitions = [definition(make("a", 2)) for make in (pytorch_job, job_set, spark_application)]
    cluster.create(*definitions)
    yield
    cluster.clear()
    eventually(lambda: not any(cluster.get(each["kind"], each["metadata"]["name"]) for each in definitions))


def test_jobs_whose_pods_come_in_turns_run_one_after_the_other_through_a_restart(
    cluster, operators, kubelets, start_pumice
):
    first = start_pumice()
    _, a, b = cluster.create(node("n1", 4), pytorch_job("a", 3), pytorch_job("b", 3))
    cluster.create(*(replica(job, role, 0) for role in ("master", "worker") for job in (a, b)))
    eventually(lambda: all_have_joined(cluster))
    first.kill()
    first.wait()
    assert bound(cluster) == []

    start_pumice()
    cluster.create(replica(a, "worker", 1))
    eventually(lambda: bound(cluster) == ["a-master-0", "a-worker-0", "a-worker-1"])
    cluster.create(replica(b, "worker", 1))
    eventually(lambda: all_have_joined(cluster))
    [why] = run("explain", "pytorchjob/b", "--kubeconfig", cluster.plane.kubeconfig, "-o", "json").json()["jobs"]
    assert (why["name"], why["needs"], why["fits"], len(bound(cluster))) == ("b", 3, 1, 3)

    for name in bound(cluster):
        kubelets.finish(cluster.get("Pod", name))
    eventually(lambda: len(bound(cluster)) == 6)


def test_a_gang_waits_for_no_pod_that_cannot_join_it(cluster, operators, start_pumice):
    staged = job_set("staged", 3, spec={"startupPolicy": {"startupPolicyOrder": "InOrder"}})
    unreadable = pytorch_job("unreadable", 3, spec={"elasticPolicy": "text"})
    _, mixed, staged, unreadable = cluster.create(node("n1", 9), pytorch_job("mixed", 3), staged, unreadable)
    labels = {f"{JOB_SET}jobset-name": "staged", f"{JOB_SET}replicatedjob-name": "lead"}
    its_job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "staged-lead-0", "uid": "1"}}
    cluster.create(replica(mixed, "master", 0, scheduler="another"), made_by(its_job, "staged-lead", labels))
    cluster.create(replica(mixed, "worker", 0), replica(mixed, "worker", 1), replica(unreadable, "worker", 0))

    start_pumice()

    eventually(lambda: bound(cluster) == ["mixed-worker-0", "mixed-worker-1", "staged-lead", "unreadable-worker-0"])


def test_a_snapshot_has_the_sizes_of_jobs_and_none_of_their_secrets(cluster, operators):
    secret = {"containers": [{"name": "main", "image": "work", "args": ["hunter2"]}]}
    role = {"annotations": {"example.com/token": "hunter2"}, "sidecars": secret["containers"]}
    spark = spark_application("spark", 2, spec={"sparkConf": {"spark.key": "hunter2"}, "driver": role})
    train = pytorch_job("train", 3, pod=secret)
    train["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["metadata"] = {"annotations": role["annotations"]}
    cluster.create(node("n1"), spark, train)

    saved = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).stdout

    assert "hunter2" not in saved
    assert json.loads(run("simulate", "-f", "-", "--summary", "-o", "json", stdin=saved).stdout)["summary"]["pods"] == 5


def test_a_gang_deployment_is_rolled_out_on_a_full_node(cluster, kubelets, controller_manager, start_pumice):
    web = workload("Deployment", "web", {"replicas": 4}, meta={"annotations": {MIN_MEMBER_ANNOTATION: "4"}})
    web["spec"]["template"]["spec"]["schedulerName"] = "pumice"

    def runs(image):
        pods = [(each["spec"]["containers"][0]["image"], each["status"]["phase"]) for each in cluster.all("Pod")]
        return pods == [(image, "Running")] * 4

    cluster.create(node("n1", 4), web)
    start_pumice()
    eventually(lambda: runs("work"))

    web["spec"]["template"]["spec"]["containers"][0]["image"] = "new"
    cluster.patch("Deployment", "web", {"spec": web["spec"]})

    eventually(lambda: runs("new") and [each["spec"]["minMember"] for each in cluster.all("PodGroup")] == [4])
