"""HAMi's ConfigMap, MIG, label and chips, as its releases from 2.5 to 2.10 have them."""

import pytest

from tests.support.cli import explain, run, simulate
from tests.support.devices import (
    HAMI_CARDS,
    ascend,
    ascend_node,
    device_config,
    device_pod,
    deviceshare,
    given,
    hami,
    hami_node,
    pods_of,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.driver import START, Driver

NAME, LABEL = "hami-scheduler-device", "hami.io/vgpu-node"
A100 = {"type": "NVIDIA-NVIDIA A100-PCIE-40GB", "mode": "mig", "devmem": 40536, "count": 7}
LAYOUTS = [
    [{"name": "1g.5gb", "memory": 5120, "core": 14, "count": 7}],
    [
        {"name": "1g.5gb", "memory": 5120, "core": 14, "count": 1},
        {"name": "2g.10gb", "memory": 10240, "core": 28, "count": 3},
    ],
    [{"name": "7g.40gb", "memory": 40960, "core": 100, "count": 1}],
]
GEOMETRIES = {"models": ["A100-PCIE-40GB"], "allowedGeometries": LAYOUTS}
RELEASED = device_config(NAME, nvidia={"knownMigGeometries": [GEOMETRIES]})
CHIP_910C = {"commonWord": "Ascend910C", "resourceName": "huawei.com/Ascend910C", "memoryAllocatable": 64000}


def test_a_mig_card_without_profiles_gets_a_layout_and_a_position_from_the_config_map():
    held = tenant("old", "n1", "n1-0[1-1],NVIDIA,10240,28:;", key=HAMI_CARDS)
    pods = [device_pod(name, hami(memory)) for name, memory in (("a", 9000), ("b", 10), ("c", 20000))]

    result = simulate([RELEASED, hami_node("n1", A100), held, *pods])

    cards = given(result, HAMI_CARDS)
    assert [cards[name] for name in "abc"] == ["n1-0[1-2],NVIDIA,10240,28:;", "n1-0[1-0],NVIDIA,5120,14:;", None]
    assert "hami.io/vgpu-mig-allocations" not in pods_of(result)["a"]["metadata"]["annotations"]


def test_a_whole_mig_card_is_its_largest_instance_though_the_card_reports_less():
    result = simulate([RELEASED, hami_node("n1", A100), device_pod("p", hami())])

    assert given(result, HAMI_CARDS)["p"] == "n1-0[2-0],NVIDIA,40960,100:;"


@pytest.mark.parametrize(
    ("known", "words"),
    [
        ([], "HAMi's ConfigMap has no knownMigGeometries for NVIDIA-NVIDIA A100-PCIE-40GB"),
        ([GEOMETRIES | {"allowedGeometries": [7]}], "nvidia.knownMigGeometries[0].allowedGeometries[0]"),
        ("all", "nvidia.knownMigGeometries"),
    ],
)
def test_missing_or_unreadable_geometries_stop_only_mig_cards_and_are_named(known, words):
    config = device_config(NAME, nvidia={"knownMigGeometries": known})

    [found] = explain([config, hami_node("mig", A100), hami_node("t4", 9), device_pod("p", hami(1))])["pods"]

    assert found["feasible"] == ["t4"]
    assert words in found["nodes"]["mig"]["details"][0]


@pytest.mark.parametrize(
    ("sections", "stopped"),
    [
        ({"vnpus": 3}, {"a"}),
        ({"vnpus": [CHIP_910C | {"templates": 1}, "no chip"]}, {"c"}),
        ({"nvidia": {"gpuMemoryFactor": "ten"}}, {"v"}),
        ({"nvidia": {"defaultCores": "all"}}, {"h"}),
        ({"nvidia": {"knownMigGeometries": [[]]}, "cambricon": [1]}, set()),
        ({"nvidia": "none"}, {"h", "v"}),
    ],
)
def test_a_part_that_cannot_be_read_stops_only_the_pods_that_need_it(sections, stopped):
    chip_310p = {"commonWord": "Ascend310P", "resourceName": "huawei.com/Ascend310P", "memoryAllocatable": 21527}
    vnpus = sections.get("vnpus", [CHIP_910C])
    sections = sections | {"vnpus": [*vnpus, chip_310p] if isinstance(vnpus, list) else vnpus}
    nodes = [hami_node("h", 9), vgpu_node("v", 9), ascend_node("a", 1), ascend_node("c", 2, "Ascend910C", 64000)]
    limits = {"h": hami(1), "v": vgpu(1), "a": ascend(), "c": ascend(word="Ascend910C")}
    configs = [device_config(NAME, **sections), device_config(**sections)]

    result = simulate([*configs, *nodes, *(device_pod(name, each) for name, each in limits.items())])

    assert {name for name, each in pods_of(result).items() if "nodeName" not in each["spec"]} == stopped
    assert run("validate", objects=configs).status == 2


def test_validate_accepts_bare_lists_of_instances():
    assert run("validate", objects=[RELEASED]).status == 0


@pytest.mark.parametrize(
    ("namespace", "arguments", "memory"),
    [("kube-system", {}, 20), ("gpu", {}, 10), ("gpu", {"HAMiNamespace": "gpu"}, 20)],
)
def test_the_config_map_of_any_release_is_read_but_only_in_hamis_namespace(namespace, arguments, memory):
    config = device_config("prod-hami-scheduler-device", nvidia={"memoryFactor": 2})
    config["metadata"]["namespace"] = namespace
    objects = [config, hami_node("n1", 100), device_pod("p", hami(10))]

    assert given(simulate(objects, config=deviceshare(**arguments)), HAMI_CARDS)["p"] == f"n1-0,NVIDIA,{memory},0:;"
    warnings = run("devices", objects=objects, config=deviceshare(**arguments)).stderr
    assert ("is not used for HAMi" in warnings) == (memory == 10)


def test_a_pod_that_was_bound_without_the_monitors_label_gets_it():
    held = tenant("old", "n1", "n1-0,NVIDIA,70,0:;", key=HAMI_CARDS)
    held["metadata"]["annotations"][LABEL] = "n1"
    driver = Driver(hami_node("n1", 100), held)

    driver.settle()

    assert driver.objects["Pod", "old"]["metadata"]["labels"] == {LABEL: "n1"}


def test_a_pod_without_hamis_runtime_class_is_warned():
    config = device_config(NAME, nvidia={"runtimeClassName": "nvidia"})
    driver = Driver(config, hami_node("n1", 100), device_pod("p", hami(10)))
    driver.step()

    _, warning = driver.engine.run(START)

    assert "lacks runtimeClassName: nvidia" in warning.message


def test_910c_chips_are_given_out_in_whole_modules():
    cluster = [device_config(NAME, vnpus=[CHIP_910C]), ascend_node("n1", 6, "Ascend910C", 64000)]
    key = "hami.io/Ascend910C-devices-allocated"
    cluster += [tenant(f"old-{chip}", "n1", f"n1-{chip},Ascend910C,64000,0:;", key=key) for chip in (0, 5)]

    def asking(count):
        return [*cluster, device_pod("p", ascend(count=count, word="Ascend910C"))]

    assert given(simulate(asking(2)), key)["p"] == "n1-2,Ascend910C,64000,0:n1-3,Ascend910C,64000,0:;"
    assert given(simulate(asking(1)), key)["p"] in ("n1-1,Ascend910C,64000,0:;", "n1-4,Ascend910C,64000,0:;")
    assert "4 NPUs are needed in whole modules" in explain(asking(4))["pods"][0]["nodes"]["n1"]["details"]
    assert "come in pairs" in explain(asking(3))["pods"][0]["message"]
