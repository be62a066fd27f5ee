from tests.support.cli import explain, run
from tests.support.devices import (
    VGPU_REGISTER,
    annotated,
    device_config,
    device_pod,
    gpushare_node,
    mindcluster_node,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.manifests import node

CLUSTER = [
    vgpu_node("n1", 16000, 16000, 16000, 16000, unhealthy=[3]),
    vgpu_node("n2", 16000, cpu=1),
    gpushare_node("n3", 1),
    *mindcluster_node("n4", 1),
    tenant("a", "n1", "n1-0,NVIDIA,15000,0:", vgpu(15000)),
    tenant("b", "n1", "n1-1,NVIDIA,4000,100:;gone,NVIDIA,4000,0:", vgpu(4000, cores=100), vgpu(4000)),
    tenant("c", "n2", "n2-0,NVIDIA,4000,0:", vgpu(4000)),
]


def test_each_card_is_shown_with_its_tenants_and_why_it_is_stranded():
    cards = {card["id"]: card for card in run("devices", "-o", "json", "n1", "n2", objects=CLUSTER).json()["cards"]}

    assert {name: (card["stranded"], card["fault"]) for name, card in cards.items()} == {
        "n1-0": ("no pod's request fits", None),
        "n1-1": ("no free cores", None),
        "n1-2": (None, None),
        "n1-3": (None, "is unhealthy"),
        "gone": (None, "is no longer registered"),
        "n2-0": ("the node lacks cpu, memory or room for a pod", None),
    }
    assert cards["n1-1"]["memory"] == {"total": 16000, "used": 4000}
    assert cards["n1-1"]["tenants"] == [
        {"namespace": "default", "name": "b", "memory": 4000, "cores": 100, "partitions": []}
    ]


def test_the_table_sums_up_each_protocol():
    lines = [" ".join(line.split()) for line in run("devices", objects=CLUSTER).stdout.splitlines()]

    assert "29% in use, 20% free, 31% stranded, 20% out of service" in lines
    assert "n1 n1-1 4000/16000 100/100 1/10 default/b (4000, 100 cores) stranded: no free cores" in lines
    assert {"Volcano gpushare: 1 GPU on 1 node", "MindCluster: 1 NPU on 1 node", "n4 0 - 0/8 0/7"} <= set(lines)


def test_a_cluster_with_no_cards_says_so_and_an_unknown_node_is_an_error():
    assert "No node registers" in run("devices", objects=[node("n1")]).stdout
    done = run("devices", "n9", objects=[node("n1")])
    assert (done.status, "the input has no node n9" in done.stderr) == (2, True)


def test_a_garbled_registration_and_memory_without_a_number_are_warned_of():
    garbled = annotated(vgpu_node("n1", 16000), {VGPU_REGISTER: "nonsense"})

    warnings = run("devices", objects=[garbled, device_pod("p", vgpu(1, count=None))]).stderr

    assert "Node n1: its registration for Volcano vGPU lists no card that can be read" in warnings
    assert "has volcano.sh/vgpu-memory but no volcano.sh/vgpu-number" in warnings


def test_explain_says_which_card_lacks_what():
    objects = [
        vgpu_node("n1", 16000, 16000, 16000, 16000, slots=2, unhealthy=[3]),
        tenant("old", "n1", "n1-0,NVIDIA,15000,0:;n1-1,NVIDIA,1,80:;n1-2,NVIDIA,1,0:;n1-2,NVIDIA,1,0:"),
        device_pod("new", vgpu(4000, cores=30)),
    ]

    verdict = explain(objects)["pods"][0]["nodes"]["n1"]

    assert (verdict["plugin"], verdict["reasons"]) == (
        "deviceshare",
        ["node(s) had too few GPUs with enough free cores"],
    )
    assert verdict["details"] == [
        "n1-0 has 1000 of the 4000 memory needed",
        "n1-1 has 20 of the 30 cores needed",
        "n1-2 has 0 of the 1 slots needed",
        "n1-3 is unhealthy",
    ]
    assert "On n1, n1-1 has 20 of the 30 cores needed." in run("explain", objects=objects).stdout


def test_a_config_map_that_cannot_be_read_is_warned_of():
    warnings = run("devices", objects=[vgpu_node("n1", 16000), device_config(nvidia={"gpuMemoryFactor": "x"})]).stderr

    assert "volcano-vgpu-device-config cannot be read: device-config.yaml: nvidia.gpuMemoryFactor" in warnings
