"""Dynamic resource allocation, with the real claim controller."""

from testbed.proxy import Faults
from tests.support.claims import DRIVER, GPU_CLASS, devices_of, gpu_node, template, using_template
from tests.support.libraries import needs_cel
from tests.support.live import eventually
from tests.support.manifests import gang

pytestmark = needs_cel

MEMBER = {"schedulerName": "pumice", **using_template("t")}


def nodes_of(cluster):
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in cluster.all("Pod", "default")}


def devices_by_pod(cluster):
    claims = [each for each in cluster.all("ResourceClaim") if devices_of(each)]
    return {each["status"]["reservedFor"][0]["name"]: devices_of(each) for each in claims}


def test_gangs_with_claim_templates_take_turns_at_the_devices(cluster, controller_manager, proxy, start_pumice):
    # The test bed sends JSON with spaces in it, which makes a claim with parameters refuse patches.
    config = [{"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}]
    cluster.create(GPU_CLASS, *gpu_node("n1", 2), *gpu_node("n2", 1), template("t", config=config))
    cluster.create(*gang("first", 3, **MEMBER))
    proxy.faults = Faults(lost_reply=0.3, watch_lag=0.05, only=lambda call: "resourceclaims" in call.resource)
    start_pumice()
    eventually(lambda: all(nodes_of(cluster).values()))
    cluster.create(*gang("second", 2, **MEMBER))
    eventually(lambda: "cannot allocate all claims" in str(cluster.get("Pod", "second-0")["status"]))

    nodes, devices = nodes_of(cluster), devices_by_pod(cluster)
    assert sorted(device for [device] in devices.values()) == ["n1/gpu-0", "n1/gpu-1", "n2/gpu-0"]
    assert {name: device.partition("/")[0] for name, [device] in devices.items()}.items() <= nodes.items()

    for name in devices:
        cluster.delete("Pod", name, gracePeriodSeconds=0)
    eventually(lambda: all(nodes_of(cluster).values()) and len(cluster.all("ResourceClaim")) == 2)
    assert sorted(devices_by_pod(cluster)) == ["second-0", "second-1"]

    for name in nodes_of(cluster):
        cluster.delete("Pod", name, gracePeriodSeconds=0)
    eventually(lambda: not cluster.all("ResourceClaim"))


def test_a_kill_between_writing_claims_and_binding_loses_no_device(cluster, controller_manager, proxy, start_pumice):
    cluster.create(GPU_CLASS, *gpu_node("n1", 2), *gpu_node("n2", 2), template("t", 2))
    cluster.create(*gang("kept", 1, **MEMBER), *gang("moved", 1, **MEMBER))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "pods/binding")
    first = start_pumice()
    eventually(lambda: len(devices_by_pod(cluster)) == 2)
    first.kill()
    first.wait()
    written = devices_by_pod(cluster)
    assert not any(nodes_of(cluster).values())

    kept_on, lost = (written[name][0].partition("/")[0] for name in ("kept-0", "moved-0"))
    cluster.delete("Node", lost)
    cluster.create(*gpu_node("n3", 2))
    proxy.faults = Faults()
    start_pumice()

    eventually(lambda: all(nodes_of(cluster).values()))
    assert nodes_of(cluster) == {"kept-0": kept_on, "moved-0": "n3"}
    assert devices_by_pod(cluster) == {"kept-0": written["kept-0"], "moved-0": ["n3/gpu-0", "n3/gpu-1"]}
