"""Every container gets the cards that were chosen for it, from stand-ins that pick pods as the real plugins do."""

import json
from collections import Counter

import pytest

from testbed.control_plane import ApiError
from testbed.device_plugins import DevicePlugins
from testbed.proxy import Faults
from tests.support.devices import (
    HAMI_CARDS,
    HAMI_LOCK,
    NPU_CORES,
    VGPU_CARDS,
    ascend,
    ascend_node,
    device_config,
    device_pod,
    deviceshare,
    gpushare_node,
    hami,
    hami_node,
    mindcluster_node,
    npu_pod,
    vgpu,
    vgpu_node,
)
from tests.support.live import eventually
from tests.support.manifests import GROUP_ANNOTATION, manifest, pod_group
from tests.support.observing import metrics

LEDGERS = (VGPU_CARDS, HAMI_CARDS, "hami.io/Ascend310P-devices-allocated", "volcano.sh/gpu-index", NPU_CORES)
LOCKS = {HAMI_LOCK, "hamivgpu", "gpu"}
OURS = {"schedulerName": "pumice"}
STALE = {
    "volcano.sh/vgpu-node": "vgpu",
    "volcano.sh/devices-to-allocate": "vgpu-0,NVIDIA,1,0:",
    "volcano.sh/vgpu-time": "1",
    "volcano.sh/gpu-assigned": "true",
}
REFUSALS = [
    manifest(
        "admissionregistration.k8s.io/v1",
        "ValidatingAdmissionPolicy",
        "refuse",
        spec={
            "matchConstraints": {
                "resourceRules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
                ]
            },
            "validations": [{"expression": "!object.target.name.startsWith('a-')"}],
        },
    ),
    manifest(
        "admissionregistration.k8s.io/v1",
        "ValidatingAdmissionPolicyBinding",
        "refuse",
        spec={"policyName": "refuse", "validationActions": ["Deny"]},
    ),
]


@pytest.fixture
def plugins(cluster):
    with DevicePlugins(cluster) as running:
        yield running
    for each in cluster.all("ConfigMap", "kube-system"):  # which the cluster's own clearing leaves alone
        if (name := each["metadata"]["name"]).startswith(("hami-", "mindx-")):
            cluster.delete("ConfigMap", name, "kube-system")


def annotations(obj):
    return obj["metadata"].get("annotations", {})


def check_served(cluster, plugins, containers):
    """Returns the entries that each node's pods hold."""
    eventually(lambda: len(plugins.served) == containers, seconds=90)
    eventually(lambda: not any(LOCKS & annotations(each).keys() for each in cluster.all("Node")))
    expected, held = {}, Counter()
    for pod in (pod for pod in cluster.all("Pod", "default") if "nodeName" in pod["spec"]):
        name, [ledger] = pod["metadata"]["name"], [annotations(pod)[key] for key in LEDGERS if key in annotations(pod)]
        for container, segment in zip(pod["spec"]["containers"], ledger.split(";"), strict=False):
            expected[f"{name}/{container['name']}"] = name, segment
            held[pod["spec"]["nodeName"], segment] += 1
    assert plugins.served == expected
    return held


def test_containers_get_their_own_cards_through_lost_replies_and_kills(cluster, proxy, plugins, start_pumice):
    cluster.create(vgpu_node("vgpu", 600, 600), hami_node("hami", 600, 600), ascend_node("ascend", 2))
    cluster.create(gpushare_node("share", 2, 600), gpushare_node("number", 2), *mindcluster_node("mind", 2))
    requests = {
        "vgpu": [vgpu(300)],
        "hami": [hami(150), hami(150)],
        "ascend": [ascend(12288)],
        "share": [{"volcano.sh/gpu-memory": 300}],
    }
    counts = {"vgpu": 4, "hami": 4, "ascend": 2, "share": 4}
    for name, containers in requests.items():
        marks = {"annotations": {GROUP_ANNOTATION: name} | STALE, **OURS}
        cluster.create(
            pod_group(name, counts[name]),
            *(device_pod(f"{name}-{i}", *containers, **marks) for i in range(counts[name])),
        )
    numbered = {"nodeSelector": {"kubernetes.io/hostname": "number"}, **OURS}
    cluster.create(*(device_pod(f"number-{i}", {"volcano.sh/gpu-number": 1}, **numbered) for i in range(2)))
    cluster.create(*(npu_pod(f"mind-{i}", 4, **OURS) for i in range(4)))
    cluster.create(device_pod("never", vgpu(601), annotations=STALE | {"note": "kept"}, **OURS))
    proxy.faults = Faults(
        lost_reply=0.2,
        late_error=0.1,
        server_error=0.1,
        delay=0.05,
        watch_lag=0.05,
        only=lambda call: call.resource in ("pods", "pods/binding", "nodes") and call.verb != "list",
    )

    for served in (3, 12):
        process = start_pumice()
        eventually(lambda served=served: len(plugins.served) >= served)
        process.kill()
        process.wait()
    start_pumice()

    held = check_served(cluster, plugins, containers=24)
    assert sorted(held.values()) == [1] * 4 + [2] * 6 + [4] * 2  # every card is exactly full
    eventually(lambda: annotations(cluster.get("Pod", "never")).keys() - {GROUP_ANNOTATION} == {"note"})
    labelled = "/api/v1/pods?labelSelector=hami.io%2Fvgpu-node%3Dhami"  # as HAMi's monitor asks
    eventually(lambda: len(cluster.plane.request("GET", labelled)["items"]) == counts["hami"])
    assert proxy.injected["lost_reply"]


def test_a_refused_binding_leaves_no_lock_and_its_pod_gets_another_nodes_cards(
    cluster, proxy, plugins, start_pumice, tmp_path, port
):
    config = tmp_path / "volcano.json"
    config.write_text(json.dumps(deviceshare(VGPUEnable=True, NodeLockEnable=True)))
    cluster.create(*REFUSALS, device_config("hami-scheduler-device", nvidia={"memoryFactor": 2}))
    cluster.create(
        *(
            make(f"{letter}-{word}", 600, 600)
            for letter in "ab"
            for word, make in (("vgpu", vgpu_node), ("hami", hami_node))
        )
    )
    cluster.create(device_pod("probe", {}, schedulerName="nobody"))
    eventually(lambda: refuses(cluster))
    cluster.create(*(device_pod(f"v{i}", vgpu(400), **OURS) for i in range(2)), device_pod("h", hami(200), **OURS))

    start_pumice("--config", config, "--listen", f"127.0.0.1:{port}")

    held = check_served(cluster, plugins, containers=3)
    assert sorted(segment for _, segment in held) == [
        f"{card},NVIDIA,400,0:" for card in ("b-hami-0", "b-vgpu-0", "b-vgpu-1")
    ]
    series = metrics(port)
    assert series['volcano_schedule_attempts_total{result="error"}'] >= 3
    assert series['volcano_vgpu_device_allocated_memory{NodeName="a-vgpu",devID="a-vgpu-1"}'] == 0
    assert series['volcano_vgpu_device_allocated_memory{NodeName="b-vgpu",devID="b-vgpu-1"}'] == 400


def test_a_dry_run_takes_no_lock_and_removes_nothing(cluster, proxy, start_pumice):
    cluster.create(hami_node("n1", 600), *(device_pod(name, hami(200), annotations=STALE, **OURS) for name in "ab"))

    process = start_pumice("--dry-run", "--verbose")

    eventually(lambda: "default/b" in process.log.read_text())
    assert not proxy.writes


def refuses(cluster):
    """A policy takes a moment to come into force."""
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "probe"}, "target": {"name": "a-vgpu"}}
    try:
        cluster.plane.request("POST", "/api/v1/namespaces/default/pods/probe/binding?dryRun=All", binding)
    except ApiError as error:
        return "ValidatingAdmissionPolicy" in str(error)
    return False
