"""A test for each way in which device scheduling has been seen to go wrong."""

import pytest

from pumice.api.effects import Bind, Patch
from pumice.api.kinds import NODE
from pumice.api.times import format_time
from pumice.live.metrics.devices import device_metrics
from tests.support.cli import run, simulate
from tests.support.devices import (
    A30_LAYOUTS,
    CORES,
    HAMI_CARDS,
    HAMI_LOCK,
    LOCKING,
    MEMORY,
    VGPU_CARDS,
    VGPU_REGISTER,
    annotated,
    annotations_of,
    ascend,
    ascend_node,
    at,
    device_config,
    device_pod,
    given,
    gpushare_node,
    hami,
    hami_node,
    mindcluster_node,
    npu_pod,
    pods_of,
    policy_of,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.driver import START, Driver
from tests.support.manifests import GROUP_ANNOTATION, manifest, node, pod, pod_group, priority_class

STALE = {VGPU_CARDS: "n1-0,NVIDIA,1,0:", "volcano.sh/vgpu-node": "n1", "volcano.sh/bind-phase": "allocating"}


def members(group, count, resources):
    pods = [device_pod(f"{group}-{i}", resources, annotations={GROUP_ANNOTATION: group}) for i in range(count)]
    return [pod_group(group, count), *pods]


def serve(driver, name):
    """As HAMi's plugin does."""
    node_name = driver.objects["Pod", name]["spec"]["nodeName"]
    driver.patch("Pod", name, metadata={"annotations": {"hami.io/bind-phase": "success"}})
    driver.patch("Node", node_name, metadata={"annotations": {HAMI_LOCK: None}})


def cards_shown(objects):
    return run("devices", "-o", "json", objects=objects).json()["cards"]


@pytest.mark.parametrize(
    ("request_", "room_for"),
    [
        pytest.param(vgpu(6000), 4, id="memory"),
        pytest.param(vgpu(1, cores=40), 4, id="cores"),
        pytest.param(vgpu(1), 6, id="slots"),
    ],
)
def test_1_no_card_is_given_more_than_it_has_within_one_cycle(request_, room_for):
    pods = [device_pod(f"p{i}", request_) for i in range(8)]

    cards = [
        text.split(",")[0] for text in given(simulate([vgpu_node("n1", 16000, 16000, slots=3), *pods])).values() if text
    ]

    assert sorted(cards) == sorted(["n1-0", "n1-1"] * (room_for // 2))


def test_2_each_containers_share_counts_once_sidecars_included():
    work = device_pod("work", hami(1000), hami(2000), sidecars=[hami(4000)], init=[hami(6500)])

    [card] = cards_shown(simulate([hami_node("n1", 16000), work])["objects"])

    assert (card["memory"]["used"], card["slots"]["used"]) == (7000, 3)


def test_3_a_trial_that_rolls_back_writes_nothing_and_holds_nothing():
    driver = Driver(vgpu_node("n1", 16000), *members("big", 3, vgpu(8000)), policy=policy_of(LOCKING))

    effects = driver.engine.run(START)
    driver.apply(device_pod("whole", vgpu(16000)))

    assert [each for each in effects if isinstance(each, Bind) or each.target.kind.name != "PodGroup"] == []
    assert driver.settle() == {"whole": "n1"}


def test_4_the_node_in_the_annotations_is_the_pods_own_or_absent():
    refusing = annotated(vgpu_node("n1", 16000), {"sim.pumice/fail-binds": "always"})
    pods = [device_pod(name, vgpu(8000), annotations=STALE) for name in ("first", "second")]

    result = simulate([refusing, vgpu_node("n2", 8000), *pods], config=LOCKING, until="1m")

    nodes = {name: each["spec"].get("nodeName") for name, each in pods_of(result).items()}
    assert given(result, "volcano.sh/vgpu-node") == nodes
    assert set(nodes.values()) == {"n2", None}


def test_5_a_pending_pods_annotations_never_replace_the_fit_check():
    full = tenant("full", "n1", "n1-0,NVIDIA,16000,0:")

    result = simulate([vgpu_node("n1", 16000), full, device_pod("late", vgpu(1), annotations=STALE | {"a": "b"})])

    late = pods_of(result)["late"]
    assert "nodeName" not in late["spec"]
    assert late["metadata"]["annotations"].keys() - {GROUP_ANNOTATION} == {"a"}


@pytest.mark.parametrize("order", [list, reversed], ids=["nodes first", "pods first"])
def test_6_usage_after_a_restart_is_what_it_was_with_terminating_pods(order):
    def usage(driver):
        return {(s.name, *s.labels.values()): s.value for m in device_metrics(driver.engine.cluster) for s in m.samples}

    first = Driver(
        device_config(nvidia={"knownMigGeometries": [A30_LAYOUTS]}), vgpu_node("n1", 24576, model="A30", mode="mig")
    )
    first.apply(vgpu_node("n2", 16000), hami_node("n3", 16000))
    for name, resources in {"a": vgpu(17000), "b": vgpu(3000, cores=20), "c": hami(percent=50)}.items():
        first.apply(device_pod(name, resources))
        first.settle()
    first.patch("Pod", "b", metadata={"deletionTimestamp": format_time(START + 30)})

    second = Driver(*order(first.objects.values()))

    assert usage(second) == usage(first)
    assert usage(second)["volcano_vgpu_device_allocated_memory", "n1-0", "n1"] == 24576
    assert usage(second)["volcano_vgpu_device_allocated_cores", "n2-0", "n2"] == 20
    assert usage(second)["hami_vgpu_memory_allocated_bytes", "n3-0", "n3", "default", "c"] == 8000 * 2**20


def test_7_a_pod_that_is_gone_holds_nothing_though_its_deletion_was_missed():
    driver = Driver(vgpu_node("n1", 16000), tenant("work", "n1", "n1-0,NVIDIA,16000,0:"))

    del driver.objects["Pod", "work"]
    driver.apply(pod("work", nodeName="n1"), device_pod("next", vgpu(16000)))

    assert driver.settle() == {"next": "n1"}
    samples = [sample for metric in device_metrics(driver.engine.cluster) for sample in metric.samples]
    assert {sample.labels["podName"] for sample in samples if "podName" in sample.labels} == {"next"}


def test_8_a_plugin_never_has_two_pods_to_choose_between():
    driver = Driver(vgpu_node("n1", 16000), *(device_pod(name, vgpu(1000)) for name in "abc"))

    assert driver.settle() == {"a": "n1"}
    driver.patch("Pod", "a", metadata={"annotations": {"volcano.sh/bind-phase": "failed"}})
    assert driver.settle() == {"b": "n1"}
    assert driver.settle(after=4) == {}
    driver.delete("Pod", "b")
    assert driver.settle() == {"c": "n1"}
    assert (
        annotations_of(driver, "Pod", "a")["volcano.sh/vgpu-time"]
        < annotations_of(driver, "Pod", "c")["volcano.sh/vgpu-time"]
    )


@pytest.mark.parametrize(
    ("held", "wanted"),
    [pytest.param("10000,0", vgpu(10000), id="memory"), pytest.param("1,60", vgpu(1, cores=60), id="cores")],
)
def test_9_a_lack_on_cards_preempts_only_the_pod_that_is_in_the_way(held, wanted):
    objects = [
        *(priority_class("low", 1), priority_class("high", 100), vgpu_node("n1", 16000, 16000)),
        tenant("victim", "n1", f"n1-0,NVIDIA,{held}:", wanted, priorityClassName="low"),
        tenant("bystander", "n1", "n1-0,NVIDIA,1,0:", vgpu(1), priorityClassName="low"),
        tenant("peer", "n1", f"n1-1,NVIDIA,{held}:", wanted, priorityClassName="high"),
        device_pod("urgent", wanted, priorityClassName="high"),
    ]

    result = simulate(objects)

    assert [event["name"] for event in result["events"] if event["type"] == "Evicted"] == ["victim"]
    assert given(result)["urgent"] == f"n1-0,NVIDIA,{held}:"


def test_10_a_gang_waits_out_a_busy_lock_and_never_its_own():
    busy = annotated(hami_node("n2", 16000), {HAMI_LOCK: "2026-01-01T00:00:00Z"})

    result = simulate(
        [hami_node("n1", 16000), busy, *members("g", 4, hami(8000)), at("1s", device_pod("rival", hami(8000)))]
    )

    bound = [(event["time"], event["node"]) for event in result["events"] if event["type"] == "Bound"]
    assert bound == [(0, "n1"), (0, "n1"), (300, "n2"), (300, "n2")]
    assert given(result, HAMI_CARDS)["rival"] is None


@pytest.mark.parametrize("ending", ["served", "deleted", "five minutes"])
def test_11_a_lock_delays_its_own_node_only_and_not_for_ever(ending):
    driver = Driver(hami_node("n1", 16000), device_pod("first", hami(1000)))
    driver.settle()
    driver.apply(device_pod("second", hami(1000)), vgpu_node("n2", 16000), device_pod("elsewhere", vgpu(1000)))
    driver.apply(pod("plain", nodeSelector={"kubernetes.io/hostname": "n1"}))

    assert driver.settle(after=299) == {"elsewhere": "n2", "plain": "n1"}
    assert annotations_of(driver, "Node", "n1")[HAMI_LOCK] == f"{format_time(START)},default,first"
    if ending == "served":
        serve(driver, "first")
    elif ending == "deleted":
        driver.delete("Pod", "first")
    assert driver.settle(after=ending == "five minutes") == {"second": "n1"}
    assert annotations_of(driver, "Node", "n1")[HAMI_LOCK].endswith(",default,second")


def test_12_nodes_are_written_for_locks_alone_and_no_handshake_bars_one():
    handshakes = dict.fromkeys(("volcano.sh/node-vgpu-handshake", "hami.io/node-handshake"), "Deleted_2020.01.01")
    nodes = [annotated(each, handshakes) for each in (vgpu_node("n1", 16000), hami_node("n2", 16000))]
    driver = Driver(*nodes, device_pod("a", vgpu(1000)), device_pod("b", hami(1000)))

    effects = driver.engine.run(START)
    driver.perform(effects)

    [lock] = [each for each in effects if isinstance(each, Patch) and each.target.kind is NODE]
    assert (lock.target.name, list(lock.patch["metadata"]["annotations"]), lock.if_unchanged) == (
        "n2",
        [HAMI_LOCK],
        True,
    )
    assert [each.node for each in effects if isinstance(each, Bind)] == ["n1"]
    assert driver.settle() == {"b": "n2"}


def test_13_an_unhealthy_card_gets_no_new_pod_even_one_that_had_been_given_it():
    driver = Driver(vgpu_node("n1", 16000, 16000), device_pod("a", vgpu(1000)), device_pod("b", vgpu(1000)))
    assert driver.settle() == {"a": "n1"}

    driver.apply(vgpu_node("n1", 16000, 16000, unhealthy=[1]))
    driver.settle(after=10)
    driver.settle(after=10)

    assert [annotations_of(driver, "Pod", name)[VGPU_CARDS][:4] for name in "ab"] == ["n1-1", "n1-0"]


@pytest.mark.parametrize(("percent", "sizes"), [(None, (50, 24001)), (50, (25, 12000)), (1, (1, 240))])
def test_14_percentages_are_worked_out_for_each_card_and_never_come_to_nothing(percent, sizes):
    result = simulate(
        [vgpu_node("n1", 50, 24001), device_pod("p", vgpu(count=2, percent=percent))], config={"presets": []}
    )

    assert given(result)["p"] == f"n1-1,NVIDIA,{sizes[1]},0:n1-0,NVIDIA,{sizes[0]},0:"


def test_15_segments_line_up_with_containers():
    pods = [
        device_pod(name, {}, spell(100), {}, init=[{}]) for name, spell in (("v", vgpu), ("h", hami), ("a", ascend))
    ]

    result = simulate([vgpu_node("n1", 16000), hami_node("n2", 16000), ascend_node("n3", 1), *pods])

    assert given(result)["v"] == ";n1-0,NVIDIA,100,0:"
    assert given(result, HAMI_CARDS)["h"] == ";;n2-0,NVIDIA,100,0:;;"
    assert given(result, "hami.io/Ascend310P-devices-allocated")["a"] == ";;n3-0,Ascend310P,3072,0:;;"


@pytest.mark.parametrize(
    ("capability", "wanted"),
    [
        pytest.param({MEMORY: "20000"}, vgpu(4000, count=2), id="memory on each card"),
        pytest.param({MEMORY: "20000"}, vgpu(percent=50), id="a percentage"),
        pytest.param({CORES: "100"}, vgpu(1, count=2, cores=20), id="cores"),
        pytest.param({"nvidia.com/gpumem": "20000"}, hami(4000, count=2), id="a resource that no node has"),
    ],
)
def test_16_queue_limits_bind_card_memory_and_cores(capability, wanted):
    queue = manifest("scheduling.volcano.sh/v1beta1", "Queue", "team", spec={"capability": capability})
    pods = [device_pod(f"p{i}", wanted, annotations={"scheduling.volcano.sh/queue-name": "team"}) for i in range(4)]

    result = simulate([queue, vgpu_node("n1", *[16000] * 4), hami_node("n2", *[16000] * 4), *pods])

    assert result["summary"]["bound"] == 2


def test_17_nodes_with_different_devices_or_none_or_broken_ones_leave_each_other_alone():
    nodes = [
        *(node("bare"), node("plain", gpus=1), vgpu_node("vgpu", 16000), hami_node("hami", 16000)),
        *(gpushare_node("share", 1, 16000), ascend_node("ascend", 1), *mindcluster_node("mind", 1)),
        annotated(vgpu_node("a-garbled", 16000), {VGPU_REGISTER: "x,,-1,:::"}),
        annotated(hami_node("b-garbled", 16000), {"hami.io/node-nvidia-register": '[{"id": 3'}),
        tenant("garbled", "vgpu", "vgpu-0,NVIDIA,lots,0:;gone,NVIDIA,5,0:"),
    ]
    pods = [
        *(device_pod("vgpu", vgpu(16000)), device_pod("hami", hami(1)), device_pod("plain", hami())),
        *(device_pod("share", {"volcano.sh/gpu-memory": 1}), device_pod("ascend", ascend(1)), npu_pod("mind", 2)),
    ]

    result = simulate([*nodes, *pods])

    assert all(pods_of(result)[name]["spec"].get("nodeName") == name for name in (p["metadata"]["name"] for p in pods))


def test_18_a_mig_card_is_recut_only_when_its_last_pod_is_gone():
    small = device_pod("small", vgpu(1000), terminationGracePeriodSeconds=30)
    objects = [
        *(device_config(nvidia={"knownMigGeometries": [A30_LAYOUTS]}), vgpu_node("n1", 24576, model="A30", mode="mig")),
        *(annotated(small, {"sim.pumice/delete-at": "60s"}), at("1s", device_pod("large", vgpu(7000)))),
    ]

    result = simulate(objects)

    assert [event["time"] for event in result["events"] if event["type"] == "Bound"] == [0, 90]
    assert given(result)["large"] == "n1-0[mixed-0],NVIDIA,7000,0:"
