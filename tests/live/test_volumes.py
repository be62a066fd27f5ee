"""Volumes, bound by the real volume controller."""

import pytest

from tests.support.live import eventually
from tests.support.manifests import HOST, member, node, pod, pod_group
from tests.support.storage import DRIVER, SELECTED_NODE, claim, on, storage_class, using, volume

OURS = {"schedulerName": "pumice"}


@pytest.fixture(scope="module", autouse=True)
def volume_controller(session_cluster):
    process = session_cluster.plane.start_controller_manager("persistentvolume-binder-controller")
    yield
    session_cluster.plane.end(process)


def node_of(cluster, name):
    return cluster.get("Pod", name)["spec"].get("nodeName")


def selected_node(cluster, name):
    return cluster.get("PersistentVolumeClaim", name)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def volume_of(cluster, name):
    return cluster.get("PersistentVolumeClaim", name)["spec"].get("volumeName")


def provision(cluster, name, host):
    """As a provisioner would."""
    uid = cluster.get("PersistentVolumeClaim", name)["metadata"]["uid"]
    reference = {"namespace": "default", "name": name, "uid": uid}
    cluster.create(volume(f"made-for-{name}", of="dynamic", claimRef=reference, nodeAffinity=on(host)))


def test_a_local_volume_is_found_by_the_hostname_label(cluster, start_pumice):
    cluster.create(node("n1", labels={HOST: "n2"}), node("n2", labels={HOST: "n1"}), storage_class())
    cluster.create(volume("disk", nodeAffinity=on("n1"), source={"local": {"path": "/mnt/disk"}}), claim("data"))
    cluster.create(pod("a", volumes=using("data"), **OURS))
    start_pumice()

    assert eventually(lambda: node_of(cluster, "a")) == "n2"
    assert volume_of(cluster, "data") == "disk"


def test_a_gang_is_bound_once_all_its_claims_are_even_across_a_kill(cluster, start_pumice):
    cluster.create(node("n1"), node("n2"), storage_class(), storage_class("dynamic", DRIVER), pod_group("g", 3))
    cluster.create(*(volume(f"disk-{name}", nodeAffinity=on(name)) for name in ("n1", "n2")))
    cluster.create(claim("a"), claim("b"), claim("c", of="dynamic"))
    cluster.create(*(member("g", name, volumes=using(name), **OURS) for name in "abc"))
    first = start_pumice()
    chosen = eventually(lambda: selected_node(cluster, "c"))
    disks = [eventually(lambda name=name: volume_of(cluster, name)) for name in "ab"]
    cluster.create(pod("later", **OURS))
    eventually(lambda: node_of(cluster, "later"))
    assert [node_of(cluster, name) for name in "abc"] == [None] * 3

    first.kill()
    start_pumice()
    provision(cluster, "c", chosen)
    nodes = [eventually(lambda name=name: node_of(cluster, name)) for name in "abc"]
    assert nodes == [*(disk.removeprefix("disk-") for disk in disks), chosen]
    assert sorted(disks) == ["disk-n1", "disk-n2"]


def test_another_node_is_tried_when_the_provisioner_gives_up(cluster, start_pumice):
    cluster.create(node("n1"), node("n2"), storage_class("dynamic", DRIVER), claim("data", of="dynamic"))
    cluster.create(pod("a", volumes=using("data"), **OURS))
    start_pumice()
    assert eventually(lambda: selected_node(cluster, "data")) == "n1"

    cluster.patch("PersistentVolumeClaim", "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert eventually(lambda: selected_node(cluster, "data")) == "n2"
    provision(cluster, "data", "n2")
    assert eventually(lambda: node_of(cluster, "a")) == "n2"
