"""Preemption and reclaim, where only cards are short."""

import pytest

from tests.support.cli import explain, simulate
from tests.support.devices import (
    A30_LAYOUTS,
    HAMI_CARDS,
    NPU_CORES,
    VGPU_CARDS,
    ascend,
    ascend_node,
    at,
    device_config,
    device_pod,
    deviceshare,
    given,
    gpushare_node,
    hami,
    hami_node,
    mindcluster_node,
    npu_pod,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.manifests import GROUP_ANNOTATION, manifest, pod_group, priority_class

CLASSES = [priority_class("low", 1), priority_class("mid", 10), priority_class("high", 100)]
LOW = {"priorityClassName": "low", "terminationGracePeriodSeconds": 30}


def times(result, kind):
    return {event["name"]: event["time"] for event in result["events"] if event["type"] == kind}


def queue(name, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


@pytest.mark.parametrize(
    ("nodes", "resources", "ledger"),
    [
        ([vgpu_node("n", 100, 100)], vgpu(60), VGPU_CARDS),
        ([hami_node("n", 100, 100)], hami(60), HAMI_CARDS),
        ([hami_node("n", 100, 100)], hami(), HAMI_CARDS),
        ([gpushare_node("n", 2, 100)], {"volcano.sh/gpu-memory": 60}, "volcano.sh/gpu-index"),
        ([ascend_node("n", 2)], ascend(12288), "hami.io/Ascend310P-devices-allocated"),
        (mindcluster_node("n", 2), {NPU_CORES: 8}, NPU_CORES),
    ],
)
def test_one_victim_goes_and_its_card_is_kept_for_the_preemptor(nodes, resources, ledger):
    labels = npu_pod("any", 1)["metadata"]["labels"]
    lows = [device_pod(f"low-{i}", resources, labels=labels, **LOW) for i in range(3)]
    urgent = at("10s", device_pod("urgent", resources, labels=labels, priorityClassName="high"))

    result = simulate([*CLASSES, *nodes, *lows, urgent])

    assert list(times(result, "Evicted").values()) == [10]
    assert times(result, "Bound") == {"low-0": 0, "low-1": 0, "urgent": 40}
    assert len(set(given(result, ledger).values())) == 3


def test_a_mig_card_is_emptied_to_be_recut():
    cards = device_config(nvidia={"knownMigGeometries": [A30_LAYOUTS]}), vgpu_node("n", 24576, model="A30", mode="mig")
    lows = [device_pod(f"low-{i}", vgpu(1000), **LOW) for i in range(2)]

    result = simulate([*CLASSES, *cards, *lows, at("10s", device_pod("urgent", vgpu(7000), priorityClassName="high"))])

    assert (len(times(result, "Evicted")), times(result, "Bound")["urgent"]) == (2, 40)


@pytest.mark.parametrize(("size", "evicted"), [(2, 2), (3, 0)])
def test_a_gang_evicts_only_if_all_its_members_then_have_cards(size, evicted):
    lows = [device_pod(f"low-{i}", hami(60), **LOW) for i in range(2)]
    marks = {"annotations": {GROUP_ANNOTATION: "g"}, "priorityClassName": "high"}
    gang = [
        pod_group("g", size, priorityClassName="high"),
        *(device_pod(f"g-{i}", hami(60), **marks) for i in range(size)),
    ]

    result = simulate([*CLASSES, hami_node("n", 100, 100), *lows, *(at("10s", each) for each in gang)])

    assert len(times(result, "Evicted")) == len(times(result, "Bound")) - 2 == evicted


def test_explain_names_the_victim():
    running = simulate([*CLASSES, hami_node("n", 100), device_pod("low", hami(60), **LOW)])["objects"]

    [pod] = explain([*running, device_pod("urgent", hami(60), priorityClassName="high")])["pods"]

    assert pod["preemption"] == {"node": "n", "victims": ["default/low"]}


@pytest.mark.parametrize("plugin", ["proportion", "capacity"])
@pytest.mark.parametrize(
    ("cards", "resources", "memory"),
    [
        pytest.param(vgpu_node("n", 100, 100), vgpu(50), "volcano.sh/vgpu-memory", id="vGPU memory"),
        pytest.param(vgpu_node("n", 100, 100), vgpu(percent=50), "volcano.sh/vgpu-memory", id="a percentage"),
        pytest.param(hami_node("n", 100, 100), hami(50), "nvidia.com/gpumem", id="HAMi memory"),
    ],
)
def test_a_queue_reclaims_its_share_of_card_memory(plugin, cards, resources, memory):
    def pods(name):
        marks = {"scheduling.volcano.sh/queue-name": name}
        return [device_pod(f"{name}-{i}", resources, annotations=marks) for i in range(4)]

    queues = [queue(name, **({"deserved": {memory: "100"}} if plugin == "capacity" else {})) for name in "ab"]
    config = deviceshare(plugin, actions="enqueue, allocate, reclaim", VGPUEnable=True)

    result = simulate([cards, *queues, *pods("a"), *(at("10s", each) for each in pods("b"))], config=config)

    assert [name[0] for name in times(result, "Evicted")] == ["a", "a"]
    assert [name[0] for name, time in times(result, "Bound").items() if time] == ["b", "b"]


@pytest.mark.parametrize("wanted", [vgpu(percent=90), vgpu(45, count=2)])
def test_the_quota_that_is_kept_for_a_preemptor_is_the_sum_over_its_cards(wanted):
    objects = [
        vgpu_node("n", 100, 100, 100),
        queue("default", capability={"volcano.sh/vgpu-memory": "100"}),
        device_pod("low", vgpu(80), **LOW),
        at("10s", device_pod("urgent", wanted, priorityClassName="high")),
        at("15s", device_pod("small", vgpu(20), **LOW)),
    ]
    config = deviceshare("capacity", actions="enqueue, allocate, preempt", VGPUEnable=True)

    assert times(simulate([*CLASSES, *objects], config=config), "Bound") == {"low": 0, "urgent": 40}


@pytest.mark.parametrize(
    ("usual", "last", "victims"),
    [
        pytest.param([(10, "low"), (80, "mid")], [(10, "low"), (80, "low")], ["n119-1"], id="the lowest priority"),
        pytest.param([(30, "low")] * 3, [(90, "low")], ["n119-0"], id="the fewest"),
    ],
)
def test_the_best_victims_are_found_among_more_nodes_than_are_tried(usual, last, victims):
    objects = [*CLASSES, device_pod("urgent", hami(80), priorityClassName="high")]
    for number in range(120):
        objects.append(hami_node(name := f"n{number:03}", 100))
        for index, (memory, rank) in enumerate(last if number == 119 else usual):
            cards = f"{name}-0,NVIDIA,{memory},0:;"
            objects.append(tenant(f"{name}-{index}", name, cards, hami(memory), key=HAMI_CARDS, priorityClassName=rank))

    assert list(times(simulate(objects), "Evicted")) == victims
