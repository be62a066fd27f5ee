import pytest

from tests.support.cli import explain, simulate
from tests.support.configs import volcano
from tests.support.manifests import GPU, node, pod

WITH_GPUS = {"binpack.resources": f" {GPU}, example.com/fpga", f"binpack.resources.{GPU}": 2}


def binpack(arguments):
    return volcano("predicates", {"name": "binpack", "arguments": arguments})


@pytest.mark.parametrize(
    ("arguments", "asks", "score"),
    [
        pytest.param({}, {"cpu": 10, "memory": "50Gi"}, 45, id="the mean fill with the pod added"),
        pytest.param({}, {"cpu": 9}, 29, id="only what the pod asks for, and exactly"),
        pytest.param({}, {"cpu": 10, "gpus": 6}, 30, id="an unlisted resource does not count"),
        pytest.param(WITH_GPUS, {"cpu": 10, "gpus": 6}, 60, id="a listed one counts by its weight"),
        pytest.param({"binpack.cpu": 0}, {"cpu": 10, "memory": "50Gi"}, 60, id="a weight of 0 leaves a resource out"),
        pytest.param({"binpack.weight": 10}, {"cpu": 10}, 300, id="the plugin's weight"),
        pytest.param({}, {"cpu": None}, None, id="a pod that asks for nothing"),
    ],
)
def test_score(arguments, asks, score):
    objects = [node("n1", 100, "100Gi", gpus=8), pod("old", 20, "10Gi", nodeName="n1"), pod("new", **asks)]

    answer = explain(objects, config=binpack(arguments))

    assert answer["pods"][0]["nodes"]["n1"]["scores"].get("binpack") == score


@pytest.mark.parametrize("unit", ["Gi", "Pi"])
def test_the_fullest_node_is_filled_before_another_is_begun(unit):
    nodes = [node(f"n{index}", 4, f"4{unit}") for index in range(3)]
    pods = [pod("old", 1, f"1{unit}", nodeName="n2"), *(pod(f"p-{index}", 1, f"1{unit}") for index in range(8))]

    events = simulate(nodes + pods, config=binpack({}))["events"]

    assert [event["node"] for event in events if event["name"] != "old"] == ["n2"] * 3 + ["n0"] * 4 + ["n1"]
