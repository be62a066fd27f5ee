import pytest

from tests.support.cli import explain, simulate
from tests.support.manifests import ZONE, manifest, node, pod
from tests.support.storage import DRIVER, claim, csi_node, ephemeral, on, storage_class, using, volume

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}


def after(*objects):
    found = simulate([node("n1", labels={ZONE: "z1"}), *objects])["objects"]
    return {kind: {each["metadata"]["name"]: each for each in found if each["kind"] == kind} for kind in KINDS}.values()


KINDS = ("Pod", "PersistentVolumeClaim", "PersistentVolume")


def annotated(given, annotations):
    return given | {"metadata": given["metadata"] | {"annotations": annotations}}


def test_claims_that_do_not_wait_take_the_smallest_volumes_and_then_are_provisioned():
    disks = [volume("large", "9Gi", "now"), volume("small", "2Gi", "now"), volume("tiny", "1Mi", "now")]
    _, claims, volumes = after(storage_class("now", DRIVER, waits=False), *disks, *(claim(n, of="now") for n in "abc"))

    made = f"pvc-{claims['c']['metadata']['uid']}"
    assert [claims[name]["spec"]["volumeName"] for name in "abc"] == ["small", "large", made]
    assert {each["status"]["phase"] for each in (*claims.values(), volumes["small"], volumes[made])} == {"Bound"}


def test_a_claim_that_waits_is_provisioned_where_its_pod_goes():
    objects = storage_class("dynamic", DRIVER), csi_node("n1", 9, keys=[ZONE]), claim("a", of="dynamic")
    pods, claims, volumes = after(*objects, claim("unused", of="dynamic"), pod("p", volumes=using("a")))

    assert pods["p"]["spec"]["nodeName"] == "n1"
    assert [each["spec"]["nodeAffinity"] for each in volumes.values()] == [on("z1", key=ZONE)]
    assert claims["unused"]["status"]["phase"] == "Pending"


@pytest.mark.parametrize("when", [{}, {"sim.pumice/submit-at": "1m"}], ids=["at once", "later"])
def test_a_claim_with_no_class_gets_the_default(when):
    default = annotated(storage_class("usual", DRIVER), DEFAULT | when)
    pods, claims, _ = after(default, claim("a", of=None), claim("none", of=""), pod("p", volumes=using("a")))

    assert [claims[name]["spec"]["storageClassName"] for name in ("a", "none")] == ["usual", ""]
    assert pods["p"]["spec"]["nodeName"] == "n1"


@pytest.mark.parametrize(("policy", "left"), [("Delete", []), ("Retain", ["Released"])])
def test_an_ephemeral_claim_comes_and_goes_with_its_pod(policy, left):
    brief = pod("p", volumes=[ephemeral("scratch", "dynamic")], annotations={"sim.pumice/delete-at": "1m"})
    result = simulate([node("n1"), storage_class("dynamic", DRIVER, reclaimPolicy=policy), brief])

    assert [each["type"] for each in result["events"]] == ["Bound", "Deleted"]
    assert [each["status"]["phase"] for each in result["objects"] if each["kind"].startswith("Persistent")] == left


def test_the_pods_of_a_stateful_set_get_a_volume_each():
    template = {"metadata": {"labels": {"app": "db"}}, "spec": pod("db")["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    db = manifest("apps/v1", "StatefulSet", "db", spec=spec | {"volumeClaimTemplates": [claim("data")]})
    pods, _, _ = after(storage_class(), volume("d1"), volume("d2"), db)

    assert [each["spec"].get("nodeName") for each in pods.values()] == ["n1", "n1", None]


def test_explain_judges_a_job_with_the_claims_that_would_be_made_for_it():
    task = {
        "name": "worker",
        "replicas": 2,
        "template": {"spec": pod("p", volumes=[ephemeral("own", "local")])["spec"]},
    }
    spec = {"tasks": [task], "volumes": [{"mountPath": "/data", "volumeClaim": claim("data")["spec"]}]}
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "train", spec=spec)
    disks = [volume(f"d{index}") for index in range(3)]

    fits = [explain([node("n1"), storage_class(), *disks[:count], job])["jobs"][0]["fits"] for count in (2, 3)]
    assert fits == [1, 2]


def test_a_second_volume_that_was_set_aside_for_a_claim_is_freed():
    aside = {"pv.kubernetes.io/bound-by-controller": "yes"}
    disks = [annotated(volume(name, claimRef={"namespace": "default", "name": "a"}), aside) for name in ("one", "two")]

    _, claims, volumes = after(storage_class(), *disks, claim("a", volumeName="one"))

    assert claims["a"]["status"]["phase"] == "Bound"
    assert "claimRef" not in volumes["two"]["spec"]
