"""With no configuration `gpu-packing` is on. A configuration keeps its own scores."""

import pytest

from pumice.policy import load_policy
from tests.support.cli import explain, simulate
from tests.support.driver import Driver
from tests.support.manifests import node, pod

KUBE = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
VOLCANO = {"actions": "allocate", "tiers": [{"plugins": [{"name": "predicates"}, {"name": "nodeorder"}]}]}
NODES = [node(f"n{index}", 16, gpus=8) for index in range(4)]


@pytest.mark.parametrize(
    ("config", "nodes_used"),
    [
        pytest.param(None, 1, id="no configuration"),
        pytest.param(KUBE, 4, id="kube-scheduler's"),
        pytest.param(VOLCANO, 4, id="Volcano's"),
        pytest.param({"presets": []}, 4, id="no presets"),
        pytest.param([VOLCANO, {"presets": ["gpu-packing"]}], 1, id="the preset by name"),
    ],
)
def test_small_gpu_pods_share_a_node_unless_a_configuration_says_otherwise(config, nodes_used):
    result = simulate([*NODES, *(pod(f"p{index}", gpus=1) for index in range(4))], config=config)

    assert len({event["node"] for event in result["events"]}) == nodes_used


def test_a_workload_with_no_gpus_has_kube_schedulers_scores():
    objects = [*NODES, pod("old", 4, nodeName="n0"), pod("web")]

    assert explain(objects, config={"presets": ["gpu-packing"]})["pods"] == explain(objects, config=KUBE)["pods"]


def test_a_pod_with_no_gpu_is_packed_only_while_some_pod_holds_one():
    driver = Driver(node("cpu", 4), node("gpu", 64, gpus=8), policy=load_policy(["gpu-packing"])[0])

    def node_of(name):
        driver.apply(pod(name))
        return driver.settle()[name]

    before = node_of("web-0")
    driver.apply(pod("train", 8, gpus=1, nodeName="gpu"))
    during = node_of("web-1")
    driver.delete("Pod", "train")

    assert (before, during, node_of("web-2")) == ("gpu", "cpu", "gpu")
