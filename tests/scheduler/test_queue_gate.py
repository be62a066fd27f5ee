from pumice.api.effects import Failure
from tests.support.cli import simulate
from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, TASK, pod_group, priority_class
from tests.support.timelines import final, history, node, pod, times
from tests.support.volcano import queue

GATE = "scheduling.volcano.sh/queue-allocation-gate"
IN_TEAM = {"scheduling.volcano.sh/queue-name": "team"}


def team(cpu, **clock):
    return queue("team", {"capability": {"cpu": str(cpu)}}, **clock)


def gated(name, *other_gates, annotations=IN_TEAM, spec=None, **clock):
    gates = {"schedulingGates": [{"name": gate} for gate in (GATE, *other_gates)]}
    return pod(name, spec=gates | (spec or {}), meta={"annotations": {GATE: "true"} | annotations}, **clock)


def still_gated(result):
    return sorted(name for name, each in final(result, "Pod").items() if each["spec"].get("schedulingGates"))


def test_pods_go_through_in_order_as_the_queue_has_room():
    objects = [node("n1", 8), team(2), *(gated(f"p{index}", run_for="1m") for index in range(5))]

    assert still_gated(simulate(objects, until="30s")) == ["p2", "p3", "p4"]
    assert times(simulate(objects), "Bound") == [0, 0, 60, 60, 120]


def test_an_autoscaler_sees_only_as_many_pods_as_the_queue_could_run():
    result = simulate([team(2), *(gated(f"p{index}") for index in range(5))])

    assert still_gated(result) == ["p2", "p3", "p4"]
    assert [final(result, "Pod")[name]["status"]["conditions"][0]["reason"] for name in ("p0", "p1")] == [
        "Unschedulable"
    ] * 2


def test_those_already_through_count_after_a_restart():
    through = pod("through", meta={"annotations": {GATE: "true"} | IN_TEAM})

    assert still_gated(simulate([team(2), through, gated("p0"), gated("p1")])) == ["p1"]


def test_a_raised_limit_or_a_deleted_pod_lets_more_through():
    pods = [gated("p0", delete_at="1m"), *(gated(f"p{index}") for index in range(1, 4))]
    objects = [team(1), team(2, submit_at="2m"), *pods]

    assert still_gated(simulate(objects, until="90s")) == ["p2", "p3"]
    assert still_gated(simulate(objects)) == ["p3"]


def test_a_gang_s_minimum_goes_through_whole_or_not_at_all():
    def members(group, tasks):
        return [
            gated(f"{group}-{index}", annotations={GROUP_ANNOTATION: group, TASK: task})
            for index, task in enumerate(tasks)
        ]

    first = [pod_group("a", 4, queue="team"), *members("a", "wwww")]
    second = [pod_group("b", 2, queue="team", minTaskMember={"h": 1}), *members("b", "wwwh")]

    result = simulate([node("n1", 8), team(3), *first, *second])

    assert still_gated(result) == ["a-0", "a-1", "a-2", "a-3", "b-2"]
    assert sorted(name for _, _, name in history(result)) == ["b-0", "b-1", "b-3"]


def test_a_running_gang_s_surplus_goes_through_singly():
    def member(index):
        return gated(f"g-{index}", annotations={GROUP_ANNOTATION: "g"}, run_for="1m", submit_at=f"{index}s")

    result = simulate([node("n1", 8), team(2), pod_group("g", 1, queue="team"), *map(member, range(5))])

    assert times(result, "Bound") == [0, 1, 60, 61, 120]


def test_it_is_the_last_gate_to_go():
    objects = [node("n1"), team(1), gated("p", "example.com/hold"), gated("p", submit_at="1m")]

    assert len(final(simulate(objects, until="30s"), "Pod")["p"]["spec"]["schedulingGates"]) == 2
    assert history(simulate(objects)) == [(60, "Bound", "p")]


def test_a_pod_that_may_preempt_in_its_full_queue_goes_through():
    urgent = gated("urgent", spec={"priorityClassName": "high"}, submit_at="1m")

    result = simulate([node("n1", 8), team(1), priority_class("high", 9), gated("low"), gated("next"), urgent])

    assert history(result) == [(0, "Bound", "low"), (60, "Evicted", "low"), (60, "Bound", "urgent")]
    assert still_gated(result) == ["next"]


def test_a_missing_queue_lets_nothing_through():
    assert history(simulate([node("n1"), gated("p"), team(1, submit_at="1m")])) == [(60, "Bound", "p")]


def test_a_write_that_is_lost_is_made_again():
    driver = Driver(node("n1"), team(1), gated("p"))
    [lift] = driver.engine.run(driver.now)

    driver.engine.failed(lift, Failure.UNAVAILABLE, "timed out", driver.now)

    assert driver.engine.next_wake == driver.now + 1
    assert driver.settle(after=1) == {"p": "n1"}
