"""Under `goodput`, a gang that stays below its minimum gives its nodes to work that can use them."""

import pytest

from tests.support import sharing
from tests.support.cli import simulate
from tests.support.timelines import final, job, node

HOUR = 3600
GOODPUT = {"presets": ["goodput"]}
PLAIN = [sharing.tiers("preempt, reclaim", second=["capacity"]), GOODPUT]
CONFIGS = {
    "volcano": PLAIN,
    "no preemption": [sharing.tiers("backfill", second=["capacity"]), GOODPUT],
    "overcommit": [sharing.tiers("backfill", second=["overcommit"]), GOODPUT],
    "short-waits": [{"presets": ["gpu-packing", "short-waits", "goodput"]}],
}


def broken(back="1000h", name="big", **spec):
    """It has three nodes, and loses one after an hour."""
    return node(f"{name}-a", outages=f"1h-{back}"), node(f"{name}-b"), node(f"{name}-c"), job(name, 3, spec=spec)


def evictions(result):
    return [(each["time"], each["name"], each["reason"]) for each in result["events"] if each["type"] == "Evicted"]


def released_at(time):
    return [(time, f"big-worker-{index}", "GangBroken") for index in (1, 2)]


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("comes", "starts"), [("30m", HOUR + 600), ("5h", 5 * HOUR)])
def test_it_goes_whole_after_ten_minutes_or_when_work_comes(config, comes, starts):
    result = simulate([*broken(), job("next", 2, submit_at=comes)], config=CONFIGS[config], until="6h")

    assert sorted(evictions(result)) == released_at(starts)
    assert sharing.starts(result)["next"] == starts


@pytest.mark.parametrize(
    ("objects", "config"),
    [
        pytest.param(broken(), PLAIN, id="nothing waits"),
        pytest.param([*broken(), job("next", 3, submit_at="30m")], PLAIN, id="what waits would not start"),
        pytest.param([*broken("69m"), job("next", 2, submit_at="30m")], PLAIN, id="its node is back in time"),
        pytest.param([*broken(), job("next", 2, submit_at="30m")], PLAIN[0], id="without the preset"),
    ],
)
def test_it_keeps_its_nodes(objects, config):
    assert evictions(simulate(objects, config=config, until="6h")) == []


def test_a_gang_that_is_not_preemptable_keeps_its_nodes():
    *nodes, big = broken()
    big["spec"]["tasks"][0]["template"]["metadata"]["annotations"]["volcano.sh/preemptable"] = "false"

    assert evictions(simulate([*nodes, big, job("next", 2, submit_at="30m")], config=PLAIN, until="6h")) == []


def test_it_goes_once_the_rest_of_what_another_needs_is_free():
    objects = *broken(), job("next", 3, submit_at="30m"), node("late", submit_at="3h")
    objects[-1]["spec"]["taints"] = [{"key": "other", "effect": "NoSchedule"}]
    objects[-2]["spec"]["tasks"][0]["template"]["spec"]["tolerations"] = [{"key": "other", "operator": "Exists"}]

    result = simulate(objects, config=PLAIN, until="6h")

    assert sorted(evictions(result)) == released_at(3 * HOUR)
    assert sharing.running(result) == {"next": 3}


def test_the_ten_minutes_start_again_with_each_loss():
    nodes = node("a", outages="60m-68m,69m-5h"), node("b"), node("c")

    result = simulate([*nodes, job("big", 3), job("next", 2, submit_at="30m")], config=PLAIN, until="2h")

    assert sorted(evictions(result)) == released_at(79 * 60)


def test_it_goes_before_a_gang_that_works_is_preempted():
    others = node("x", submit_at="1s"), node("y", submit_at="1s"), job("low", 2, submit_at="1s", spec={"queue": "q"})
    urgent = job("urgent", 2, submit_at="2h", spec={"priorityClassName": "high", "queue": "q"})

    result = simulate([*sharing.CLASSES, sharing.queue("q"), *broken(), *others, urgent], config=PLAIN, until="3h")

    assert sorted(evictions(result)) == released_at(2 * HOUR)


def test_it_gives_up_quota_too():
    objects = sharing.queue("default", capability=3), node("a", outages="1h-9h"), node("b"), node("c"), job("big", 3)
    wide = job("next", 1, submit_at="30m")
    wide["spec"]["tasks"][0]["template"]["spec"] |= {"tolerations": [{"key": "other", "operator": "Exists"}]}
    wide["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"
    spare = node("d", 2, spec={"taints": [{"key": "other", "effect": "NoSchedule"}]})

    result = simulate([*objects, spare, wide], config=CONFIGS["no preemption"], until="2h")

    assert sorted(evictions(result)) == released_at(HOUR + 600)


@pytest.mark.parametrize(
    ("until", "reason", "message"),
    [
        ("59m", "PodsStarted", "the Job has started the 2 pods that it needs"),
        ("61m", "BelowMinimum", "only 1 of the 2 pods that the Job needs run or have succeeded"),
    ],
)
@pytest.mark.parametrize(
    "fate", [pytest.param({"run_for": "1h", "exit_code": 1}, id="fails"), pytest.param({"delete_at": "1h"}, id="goes")]
)
def test_a_job_says_when_it_does_not_run_whole(fate, until, reason, message):
    train, other = job("train", 1, template=fate), job("train", 1)["spec"]["tasks"][0] | {"name": "other"}
    train["spec"]["tasks"][0]["template"]["spec"]["terminationGracePeriodSeconds"] = 300
    train["spec"]["tasks"].append(other)

    state = final(simulate([node("n", 2), train], until=until), "Job")["train"]["status"]["state"]

    assert (state["phase"], state["reason"], state["message"]) == ("Running", reason, message)


def test_a_job_says_when_one_task_is_short_though_it_has_enough_pods():
    train = job("train", 3, spec={"minAvailable": 3})
    train["spec"]["tasks"][0]["minAvailable"] = 2
    train["spec"]["tasks"].append(job("", 1, template={"run_for": "1h", "exit_code": 1})["spec"]["tasks"][0])
    train["spec"]["tasks"][1]["name"] = "master"

    state = final(simulate([node("n", 4), train]), "Job")["train"]["status"]["state"]

    assert state["message"] == "only 0 of the 1 pods that task master needs run or have succeeded"
