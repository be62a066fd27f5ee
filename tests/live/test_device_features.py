"""The features of DRA that Kubernetes 1.36 turns on, against an API server that has their gates open."""

import pytest

from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane
from testbed.proxy import Faults
from tests.support.claims import (
    EXTENDED_CLASS,
    asking,
    claim,
    devices_of,
    gpu_node,
    shared_gpu,
    slice_of,
    taint_rule,
    using,
)
from tests.support.cli import run
from tests.support.libraries import needs_cel
from tests.support.live import eventually, program
from tests.support.manifests import gang, node, pod

pytestmark = needs_cel

GATES = "DRAConsumableCapacity", "DRAPartitionableDevices", "DRADeviceTaints", "DRAExtendedResource"
OURS = {"schedulerName": "pumice"}


@pytest.fixture(scope="module")
def session_cluster():
    program("kube-apiserver")
    gates = ",".join(f"{gate}=true" for gate in GATES)
    with ControlPlane(f"--feature-gates={gates}", "--runtime-config=resource.k8s.io/v1alpha3=true") as plane:
        yield Cluster(plane)


def nodes_of(cluster):
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in cluster.all("Pod", "default")}


def test_the_api_server_takes_shares_and_tolerations(cluster, start_pumice):
    gpu = shared_gpu() | {"taints": [{"key": "example.com/slow", "effect": "NoSchedule"}]}
    tolerant = asking(memory="30000M", tolerations=[{"key": "example.com/slow", "operator": "Exists"}])
    cluster.create(EXTENDED_CLASS, node("n1", cpu=8), slice_of("n1", [gpu]))
    for name in "abc":
        cluster.create(claim(name, **tolerant), pod(name, **OURS, **using(name)))

    start_pumice()

    eventually(lambda: sum(map(bool, nodes_of(cluster).values())) == 2)
    eventually(lambda: "cannot allocate all claims" in str(cluster.all("Pod", "default")))
    given = [each["status"]["allocation"] for each in cluster.all("ResourceClaim") if devices_of(each)]
    first, second = (result for each in given for result in each["devices"]["results"])
    assert first["consumedCapacity"] == second["consumedCapacity"] == {"memory": "30G"}
    assert first["shareID"] != second["shareID"]
    assert first["tolerations"] == [{"key": "example.com/slow", "operator": "Exists"}]


def test_a_taint_rule_keeps_a_device_until_it_is_deleted(cluster, start_pumice, tmp_path):
    version = "resource.k8s.io/v1alpha3"  # the only one in which this server has the kind
    rules = f"/apis/{version}/devicetaintrules"
    cluster.plane.request("POST", rules, taint_rule("faulty", pool="n1") | {"apiVersion": version})
    cluster.create(EXTENDED_CLASS, *gpu_node("n1", 1), claim("c"), pod("a", **OURS, **using("c")))
    start_pumice()
    eventually(lambda: "cannot allocate all claims" in str(cluster.get("Pod", "a")["status"]))
    saved = tmp_path / "snapshot.yaml"
    saved.write_text(run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).stdout)
    assert "have the taint example.com/unhealthy" in run("explain", "-f", saved, "-o", "json").stdout

    cluster.plane.request("DELETE", f"{rules}/faulty")

    eventually(lambda: nodes_of(cluster)["a"])


def test_a_gang_of_plain_gpu_pods_gets_claims_that_go_with_it(cluster, controller_manager, proxy, start_pumice):
    two = OURS | {"containers": [{"name": "main", "image": "work", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]}
    cluster.create(EXTENDED_CLASS, *gpu_node("n1", 4), *gang("first", 2, **two))
    proxy.faults = Faults(lost_reply=0.3, watch_lag=0.05, only=lambda call: "resourceclaims" in call.resource)
    start_pumice()
    eventually(lambda: all(nodes_of(cluster).values()))

    claims = {each["metadata"]["name"]: each for each in cluster.all("ResourceClaim")}
    assert sorted(device for each in claims.values() for device in devices_of(each)) == [
        f"n1/gpu-{i}" for i in range(4)
    ]
    for each in cluster.all("Pod", "default"):
        status = each["status"]["extendedResourceClaimStatus"]
        assert claims[status["resourceClaimName"]]["status"]["reservedFor"][0]["uid"] == each["metadata"]["uid"]
        assert [mapping["containerName"] for mapping in status["requestMappings"]] == ["main"]

    cluster.create(pod("second", **two))
    cluster.delete("PodGroup", "first")
    for name in ("first-0", "first-1"):
        cluster.delete("Pod", name, gracePeriodSeconds=0)
    eventually(lambda: nodes_of(cluster)["second"] and len(cluster.all("ResourceClaim")) == 1)
