"""Under `goodput`, nodes whose conditions say that a GPU is failing."""

import pytest

from tests.support import sharing
from tests.support.cli import explain, run, simulate
from tests.support.manifests import gang, node, pod
from tests.support.timelines import clock_annotations

GOODPUT = {"presets": ["gpu-packing", "short-waits", "goodput"]}


def machine(name, fault=None, status="True", at=None, **keywords):
    made = node(name, 64, gpus=8, **keywords)
    made["status"]["conditions"] += [{"type": fault, "status": status}] if fault else []
    made["metadata"]["annotations"] = clock_annotations(submit_at=at) if at else {}
    return made


def bindings(objects, config=GOODPUT):
    events = simulate(objects, config=config)["events"]
    return sorted((each["time"], each["node"]) for each in events if each["type"] == "Bound")


TRAIN = gang("train", 2, gpus=8)
FULL = [machine("a", "GpuMemWatch"), machine("b"), machine("c"), sharing.pod("busy", gpus=8, on="c", run_for="1h")]


@pytest.mark.parametrize(
    ("fault", "status", "nodes"),
    [
        ("GpuMemWatch", "True", "bc"),
        ("GpuNvlinkWatch", "True", "bc"),
        ("SysLogsXIDError", "True", "bc"),
        ("SysLogsGPUFallenOff", "True", "bc"),
        ("GpuMemWatch", "False", "ab"),
        ("GpuMemWatch", "Unknown", "ab"),
        ("GpuDriverReady", "True", "ab"),
    ],
)
def test_which_conditions_count(fault, status, nodes):
    assert bindings([machine("a", fault, status), machine("b"), machine("c"), *TRAIN]) == [(0, each) for each in nodes]


def test_a_large_gang_waits_for_healthy_nodes():
    assert bindings([*FULL, *TRAIN]) == [(3600, "b"), (3600, "c")]


def test_without_the_preset_conditions_do_not_count():
    assert bindings([*FULL, *TRAIN], {"presets": ["gpu-packing"]}) == [(0, "a"), (0, "b")]


def test_a_large_gang_preempts_for_healthy_nodes():
    urgent = gang("train", 2, gpus=8, priorityClassName="high")
    urgent[0]["spec"]["priorityClassName"] = "high"

    assert bindings([*sharing.CLASSES, *FULL, *urgent]) == [(0, "b"), (0, "c")]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(machine("a", "GpuMemWatch", "False", at="10m"), id="the node recovers"),
        pytest.param(machine("c", at="10m", unschedulable=True), id="too few healthy nodes are left"),
        pytest.param(machine("c", "GpuMemWatch", at="10m"), id="another fails"),
    ],
)
def test_it_stops_waiting(change):
    assert bindings([*FULL, *TRAIN, change]) == [(600, "a"), (600, "b")]


def test_a_gang_that_healthy_nodes_could_never_hold_takes_as_few_others_as_it_can():
    nodes = machine("a", "GpuMemWatch", labels={"pool": "x"}), machine("b", "GpuMemWatch", labels={"pool": "x"})
    nodes += machine("c", labels={"pool": "x"}), machine("d")

    assert bindings([*nodes, *gang("train", 2, gpus=8, nodeSelector={"pool": "x"})]) == [(0, "a"), (0, "c")]


def test_smaller_work_takes_such_a_node_as_a_last_resort():
    nodes = machine("a", "GpuMemWatch"), machine("b"), sharing.pod("half", gpus=4, on="a")

    assert bindings([*nodes, pod("one", gpus=4)]) == [(0, "b")]
    assert bindings([*nodes, *gang("small", 3, gpus=4)]) == [(0, "a"), (0, "b"), (0, "b")]


def test_explain_names_the_fault():
    verdict = explain([*FULL, *TRAIN], "default/train-0", config=GOODPUT)["pods"][0]["nodes"]["a"]

    assert (verdict["plugin"], verdict["reasons"]) == ("GpuFaults", ["node(s) had a failing GPU"])
    assert "failing GPU" in run("explain", objects=[*FULL, *TRAIN], config=GOODPUT).stdout


def test_with_no_fault_the_plugin_has_no_say():
    assert "GpuFaults" not in explain([machine("a"), *TRAIN], config=GOODPUT)["pods"][0]["nodes"]["a"]["scores"]


@pytest.mark.parametrize("is_full", [False, True], ids=["free nodes", "by preemption"])
@pytest.mark.parametrize(
    ("outages", "nodes"),
    [
        pytest.param({"a": "40h-41h"}, "bc", id="one was repaired"),
        pytest.param({"a": "40h-41h", "b": "50h-51h", "c": "2h-3h"}, "ac", id="all were, at different times"),
    ],
)
def test_a_large_gang_avoids_the_node_that_was_repaired_last(is_full, outages, nodes):
    machines = {name: machine(name) for name in "abc"}
    for name, span in outages.items():
        machines[name]["metadata"]["annotations"] = clock_annotations(outages=span)
    residents = [sharing.pod(f"on{name}", 1, "low", gpus=8, on=name, at="55h") for name in "abc" if is_full]
    train = sharing.job("train", 2, 1, "high", gpus=8, at="56h")

    events = simulate([*sharing.CLASSES, *machines.values(), *residents, train], config=GOODPUT)["events"]

    assert sorted(each["node"] for each in events if each["type"] == "Bound" and "train" in each["name"]) == list(nodes)
