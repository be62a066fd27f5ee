"""`usage` and `rescheduling`. Loads are handed to the engine, as the live driver would hand them."""

import json

import pytest

from pumice.api.load import Load, Measurement
from pumice.api.manifests import parse_documents
from pumice.policy import load_policy
from tests.support import timelines
from tests.support.cli import simulate
from tests.support.configs import complaints, volcano
from tests.support.driver import Driver
from tests.support.manifests import gang, node, pod
from tests.support.topology import SOFT, close_gang

METRICS = {"address": "http://127.0.0.1:9090"}
LOW_USE = {
    "name": "lowNodeUtilization",
    "params": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}},
}


def driver(config, *objects):
    policy, warnings = load_policy(list(parse_documents(json.dumps(config), "config")))
    assert not warnings
    return Driver(*objects, policy=policy)


def usage(**fields):
    return volcano("predicates", {"name": "usage", **fields}, metrics=METRICS)


def rescheduling(*plugins, metrics=None, **arguments):
    entry = {"name": "rescheduling", "arguments": {"strategies": [LOW_USE]} | arguments}
    return volcano("gang", "predicates", entry, *plugins, actions="allocate, shuffle", metrics=metrics or {})


def measure(cluster, period=600, **loads):
    cluster.engine.measured(Measurement(cluster.now, period, {name: Load(*load) for name, load in loads.items()}))


def running(count, **keywords):
    return [pod(f"p-{index}", nodeName="n1", **keywords) for index in range(count)]


def evictions(result):
    return [(event["time"], event["name"]) for event in result["events"] if event["type"] == "Evicted"]


@pytest.mark.parametrize(
    ("load", "reason"), [((0.81, 0), "a CPU load above"), ((0.8, 0.81), "a memory load above")], ids=["cpu", "memory"]
)
def test_a_pod_waits_until_the_load_falls_to_the_threshold(load, reason):
    cluster = driver(usage(), node("n1"), pod("p"))
    measure(cluster, n1=load)
    assert reason in cluster.why_waiting("p")[1]
    cluster.settle()

    measure(cluster, n1=load)
    assert not cluster.engine.busy

    measure(cluster, n1=(0.8, 0.8))
    assert cluster.settle() == {"p": "n1"}


def test_a_stale_load_never_blocks():
    cluster = driver(usage(), node("n1"), pod("p"))
    measure(cluster, n1=(1, 1))
    assert cluster.settle(after=299) == {}
    assert cluster.engine.next_wake == cluster.now + 1

    assert cluster.settle(after=1) == {"p": "n1"}
    assert cluster.engine.next_wake is None


def test_a_node_that_is_not_measured_takes_pods_last():
    cluster = driver(usage(), node("absent", 1), node("n1", 1), pod("p-1"), pod("p-2"))
    measure(cluster, n1=(0.5, 0.5))

    assert cluster.settle() == {"p-1": "n1", "p-2": "absent"}


@pytest.mark.parametrize(("ratio", "on_quiet"), [(1, 4), (0, 6)])
def test_new_pods_count_towards_the_load(ratio, on_quiet):
    config = usage(arguments={"memory.weight": 0, "estimator": {"request_ratio": ratio}})
    cluster = driver(config, node("busy", 10), node("quiet", 10), *(pod(f"p-{index}") for index in range(6)))
    measure(cluster, busy=(0.25, 0), quiet=(0, 0))

    assert list(cluster.settle().values()).count("quiet") == on_quiet


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (usage() | {"metrics": {"type": "elasticsearch"}}, "'elasticsearch' is not supported"),
        (usage() | {"metrics": {"interval": "30s"}}, "metrics.address: is missing"),
        (usage() | {"metrics": {"address": "prometheus:9090"}}, "expected a URL"),
        (usage() | {"metrics": METRICS | {"interval": "0s"}}, "expected 1s or more"),
        (usage(arguments={"estimator": {"be_mem": "lots"}}), "estimator.be_mem: expected a quantity"),
        (volcano("predicates", "usage"), "has no effect without metrics.address"),
        (volcano("predicates", metrics=METRICS), "has no effect without the usage or rescheduling plugin"),
        (rescheduling() | {"actions": "allocate"}, "has no effect without the shuffle action"),
        (rescheduling(strategies=[LOW_USE, {"name": "offlineOnly"}]), "the only strategy is lowNodeUtilization"),
        (rescheduling(labelSelector=["a"]), "expected labels"),
    ],
)
def test_what_cannot_work_is_said(config, said):
    _, [line] = complaints(config)

    assert said in line


def test_rescheduling_moves_a_workload_until_the_nodes_are_even():
    nodes = [timelines.node("n1", 8), timelines.node("n2", 8, submit_at="1m")]

    result = simulate(
        [*nodes, timelines.workload("Deployment", "web", {"replicas": 7})], config=rescheduling("nodeorder")
    )

    assert [time for time, _ in evictions(result)] == [300] * 3
    assert (
        sorted(each["spec"]["nodeName"] for each in timelines.final(result, "Pod").values()) == ["n1"] * 4 + ["n2"] * 3
    )


@pytest.mark.parametrize(
    ("config", "objects", "count"),
    [
        pytest.param(rescheduling("nodeorder"), running(8), 4, id="until the node is no longer busy"),
        pytest.param(rescheduling("binpack"), running(8), 0, id="not a pod that would come back"),
        pytest.param(rescheduling("nodeorder"), running(1, cpu=5), 0, id="nor one that would make another node busy"),
        pytest.param(rescheduling("nodeorder"), [*running(6), pod("q", 2, nodeName="n2")], 0, id="no node is quiet"),
        pytest.param(rescheduling("nodeorder"), gang("g", 8, min_member=7, nodeName="n1"), 1, id="a gang's surplus"),
        pytest.param(
            rescheduling("nodeorder"), running(8, labels={"volcano.sh/preemptable": "false"}), 0, id="opted out"
        ),
        pytest.param(
            rescheduling("nodeorder"), close_gang("g", 8, SOFT, min_member=1, nodeName="n1"), 0, id="topology"
        ),
        pytest.param(rescheduling("nodeorder", labelSelector={"team": "a"}), running(8), 0, id="other labels"),
        pytest.param(rescheduling("nodeorder", queueSelector=["other"]), running(8), 0, id="another queue"),
    ],
)
def test_whom_rescheduling_evicts(config, objects, count):
    assert len(evictions(simulate([node("n1", 8), node("n2", 8), *objects], config=config))) == count


def test_with_metrics_rescheduling_goes_by_the_measured_load_alone():
    cluster = driver(rescheduling("nodeorder", metrics=METRICS), node("n1", 8), node("n2", 8), *running(8))
    cluster.settle()
    cluster.settle(after=600)
    assert cluster.evicted == []

    cluster.now += 300
    measure(cluster, 300, n1=(0.6, 0), n2=(0, 0))
    cluster.settle()
    assert cluster.evicted == ["p-7"]
