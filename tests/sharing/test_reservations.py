"""Every reservation has an owner, a reason and an end, under every configuration."""

import pytest

from tests.support import yunikorn
from tests.support.cli import explain, run, simulate
from tests.support.sharing import CLASSES, queue, starts, tiers
from tests.support.timelines import clock_annotations, final, workload
from tests.support.waits import HOUR, nodes, task

CONFIGS = {
    "sla": tiers("backfill", [{"name": "sla", "arguments": {"sla-waiting-time": "5s"}}]),
    "whole_node": yunikorn.queues_yaml(yunikorn.queue("default")),
}
BIG = task("big", 4, 50, at=1)


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize(
    ("first", "at", "start"),
    [
        pytest.param(task("first", 1, 100), 60, 150, id="a pod that ends is waited for"),
        pytest.param(task("first", 1, None), 60, 12 * HOUR, id="one that never ends is given up on"),
        pytest.param(workload("Deployment", "web"), 60, 60, id="a service is never waited for"),
        pytest.param(task("first", 1, 20 * HOUR), 60, 60, id="a distant end is not waited for"),
        pytest.param(task("first", 1, 20 * HOUR), 9 * HOUR, 20 * HOUR + 50, id="until it is within patience"),
    ],
)
def test_a_node_is_left_idle_only_for_a_pod_that_may_end_within_patience(kind, first, at, start):
    result = simulate([*nodes(1), first, BIG, task("small", 1, 10, at=at)], config=CONFIGS[kind])
    assert starts(result)["small"] == start


@pytest.mark.parametrize(("kind", "owner"), [("sla", "Pod default/big"), ("whole_node", "Application default/")])
def test_a_pod_is_told_for_whom_and_until_when_room_is_reserved(kind, owner):
    objects = [*nodes(1), task("first", 1, None), BIG, task("small", 1, 10, at=60)]
    [condition] = final(simulate(objects, config=CONFIGS[kind], until="2m"), "Pod")["small"]["status"]["conditions"]
    assert f"Room is reserved for {owner}" in condition["message"]
    assert condition["message"].endswith("until 2026-01-01T12:00:00Z at the latest.")


def test_explain_names_the_nomination_that_keeps_a_pod_off_a_node():
    nominated = task("big", 4, 50, priorityClassName="high") | {"status": {"nominatedNodeName": "n1"}}
    objects = [*CLASSES, *nodes(1), nominated, task("small", 1, 10)]
    reason = (
        "Room is reserved for Pod default/big, which waits for pods to terminate, until it starts or no longer can."
    )

    [small] = (each for each in explain(objects)["pods"] if each["name"] == "small")

    assert small["message"] == "0/1 nodes are available: 1 Insufficient cpu."
    assert small["reservations"] == [
        {"owner": "Pod default/big", "kind": "nomination", "reason": reason, "end": None, "nodes": ["n1"]}
    ]
    assert reason in " ".join(run("explain", "default/small", objects=objects).stdout.split())


def test_explain_names_the_nomination_that_keeps_a_pod_out_of_its_queues_limit():
    nominated = task("big", 4, 50, queue="q") | {"status": {"nominatedNodeName": "n1"}}
    objects = [*nodes(2), queue("q", capability=4), nominated, task("small", 1, 10, queue="q")]

    [small] = (each for each in explain(objects)["pods"] if each["name"] == "small")

    assert "Room is reserved for Pod default/big" in small["queueMessage"]
    assert [each["owner"] for each in small["reservations"]] == ["Pod default/big"]


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_pod_that_takes_weeks_to_terminate_is_not_waited_for(kind):
    stuck = task("first", 1, None, on="n1", terminationGracePeriodSeconds=1000 * HOUR)
    stuck["metadata"]["annotations"] |= clock_annotations(delete_at="30s")
    result = simulate([*nodes(1), stuck, BIG, task("small", 1, 10, at=60)], config=CONFIGS[kind])
    assert starts(result)["small"] <= 12 * HOUR
