import pytest

from tests.support.cli import explain, simulate
from tests.support.configs import complaints, volcano
from tests.support.manifests import GPU, node, pod

NAME = "resource-strategy-fit"
PACK, SPREAD = {"type": "MostAllocated"}, {"type": "LeastAllocated"}
PROPORTIONAL = {"enable": True, "resources": GPU, "resourceProportion": {f"{GPU}.cpu": 4, f"{GPU}.memory": 2}}


def fit(**arguments):
    return volcano("predicates", {"name": NAME, "arguments": arguments})


def own(weights):
    return {
        "volcano.sh/resource-strategy-scoring-type": "MostAllocated",
        "volcano.sh/resource-strategy-weight": weights,
    }


def nodes_of(result):
    return {event["name"]: event["node"] for event in result["events"] if event["type"] == "Bound"}


@pytest.mark.parametrize(
    ("resources", "annotations", "score"),
    [
        pytest.param(None, None, 700, id="by default it spreads cpu and memory"),
        pytest.param({GPU: PACK | {"weight": 3}, "cpu": SPREAD}, None, 360, id="a weighted mean of both ways"),
        pytest.param({"nvidia.com/*": PACK}, None, 250, id="a pattern"),
        pytest.param({"nvidia.*": SPREAD, "nvidia.com/*": PACK}, None, 250, id="the longest pattern wins"),
        pytest.param({"nvidia.com/gpu*": SPREAD, GPU: PACK}, None, 250, id="the exact name wins"),
        pytest.param(None, own('{"cpu": 2}'), 300, id="a pod's own strategy"),
        pytest.param(None, own("{cpu"), 700, id="unless it cannot be read"),
        pytest.param({"memory": PACK}, None, None, id="only what the pod asks for"),
    ],
)
def test_score(resources, annotations, score):
    objects = [node("n1", 100, gpus=8), pod("old", 20, nodeName="n1"), pod("new", 10, gpus=2, annotations=annotations)]

    answer = explain(objects, config=fit(resources=resources))

    assert answer["pods"][0]["nodes"]["n1"]["scores"].get(NAME) == score


def test_gpus_are_packed_while_cpu_is_spread():
    pods = [*(pod(f"gpu-{n}", None, gpus=1) for n in range(4)), *(pod(f"cpu-{n}") for n in range(4))]
    nodes = [node("n1", gpus=8), node("n2", gpus=8)]

    placed = nodes_of(simulate(nodes + pods, config=fit(resources={GPU: PACK, "cpu": SPREAD})))

    assert [placed[f"gpu-{n}"] for n in range(4)] == ["n1"] * 4
    assert [placed[f"cpu-{n}"] for n in range(4)] == ["n1", "n2"] * 2


@pytest.mark.parametrize(("enable", "chosen"), [(False, "gpu"), (True, "plain")])
def test_sra_keeps_pods_off_nodes_with_scarce_resources(enable, chosen):
    config = fit(sra={"enable": enable, "resources": GPU, "weight": 10})

    result = simulate([node("gpu", 64, gpus=8), node("plain", 8), *(pod(f"p-{n}") for n in range(4))], config=config)

    assert set(nodes_of(result).values()) == {chosen}


@pytest.mark.parametrize(
    ("asks", "fits"),
    [
        pytest.param({"cpu": 2, "memory": "6G"}, True, id="exactly enough is left"),
        pytest.param({"cpu": "2001m"}, False, id="too little cpu is left"),
        pytest.param({"memory": "6001M"}, False, id="too little memory is left"),
        pytest.param({"cpu": 10, "gpus": 1}, True, id="a pod that asks for the resource is free to"),
    ],
)
def test_proportional(asks, fits):
    answer = explain([node("n1", 10, "10G", gpus=2), pod("new", **asks)], config=fit(proportional=PROPORTIONAL))

    assert answer["pods"][0]["nodes"]["n1"]["fits"] is fits


def test_a_pod_starts_once_the_idle_gpus_are_taken():
    later = pod("train", 1, gpus=2, annotations={"sim.pumice/submit-at": "1m"})

    result = simulate([node("n1", 10, gpus=2), pod("etl", 6), later], config=fit(proportional=PROPORTIONAL))

    assert [(event["time"], event["name"]) for event in result["events"]] == [(60, "train"), (60, "etl")]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ({"resources": {"cpu": {"type": "Most"}}}, 2, "resources.cpu.type"),
        ({"resources": ["cpu"]}, 2, "expected a mapping"),
        ({"resources": {"*": PACK}}, 0, "a pattern is a prefix"),
        ({"sra": {"enable": True, "resources": GPU, "resourceWeight": {"a.io/b": 1}}}, 0, "unless resources lists"),
    ],
)
def test_mistakes_are_named(arguments, status, said):
    actual, [line] = complaints(fit(**arguments))

    assert actual == status
    assert said in line
