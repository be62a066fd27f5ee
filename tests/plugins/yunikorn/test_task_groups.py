import json

import pytest

from pumice.api.times import format_time
from tests.support.cli import run
from tests.support.configs import policy_of
from tests.support.driver import START, Driver
from tests.support.manifests import node
from tests.support.yunikorn import Played, Y, app, queue, queues_yaml, task_groups

N1 = node("n1")
CONFIG = queues_yaml(queue("q"))
MINUTE = "placeholderTimeoutInSeconds=60"
HARD = f"{MINUTE} gangSchedulingStyle=Hard"


def spark(role, count=1, cpu=1, **keywords):
    return app("spark", "q", count, cpu, notes=task_groups(role, MINUTE, driver=(1, 1), executor=(3, 1)), **keywords)


def test_room_is_held_for_members_that_do_not_exist_yet_until_the_timeout():
    played = Played(CONFIG, N1, spark("driver"), app("other", "q", at=5), spark("executor", 2, at=20, first=1))

    assert played.times() == {"spark-0": 0, "spark-1": 20, "spark-2": 20, "other-0": 60}


def test_holds_count_against_quota_and_go_with_their_application():
    config = queues_yaml(queue("q", max=4))

    played = Played(config, node("n1", 64), spark("driver", run=30), app("other", "q", at=5))

    assert played.times() == {"spark-0": 0, "other-0": 30}


def test_a_member_takes_the_node_of_its_hold():
    groups = [{"name": "w", "minMember": 1, "minResource": {"cpu": 1}, "nodeSelector": {"pool": "b"}}]
    notes = {Y + "task-group-name": "w", Y + "task-groups": json.dumps(groups)}

    played = Played(CONFIG, N1, node("n2", labels={"pool": "b"}), app("a", "q", 2, notes=notes))

    assert (played.node("a-0"), played.node("a-1")) == ("n2", "n1")


def test_a_member_that_is_larger_than_its_hold_goes_singly():
    assert Played(CONFIG, N1, spark("driver"), spark("executor", 1, 3, at=5, first=1)).times()["spark-1"] == 5


def test_two_gangs_do_not_deadlock():
    gangs = [app(name, "q", 3, run=30, notes=task_groups("w", w=(3, 1))) for name in "ab"]

    assert sorted(Played(CONFIG, N1, *gangs).times().values()) == [0, 0, 0, 30, 30, 30]


def test_a_waiting_gang_keeps_the_room_that_comes_free():
    old = [app(f"old{index}", "q", run=10 * index) for index in (1, 2, 3, 4)]

    played = Played(CONFIG, N1, *old, app("gang", "q", 4, at=1, notes=task_groups("w", w=(4, 1))), app("z", "q", at=5))

    assert (set(played.times(prefix="gang").values()), played.running("z")) == ({40}, 0)


def test_the_timer_starts_when_one_member_could_be_placed_and_a_hard_gang_is_not_retried():
    notes = task_groups("w", HARD, w=(2, 2))
    old = app("stays", "q", 1, 2), app("ends", "q", 1, 2, run=100)

    played = Played(CONFIG, N1, *old, app("gang", "q", 1, 2, at=1, notes=notes), app("gang", "q", at=500, first=1))

    assert played.times("Failed") == {"gang-0": 160, "gang-1": 500}
    assert played.why("gang-0")[0] == "ResourceReservationTimeout"


def test_a_waiting_gang_says_how_much_of_it_fits():
    objects = [node("n1", 3), *spark("driver")]
    message = "There is room for 3 of the 4 pods that must start together."

    reason, told = Played(CONFIG, objects, until="30s").why("spark-0")

    assert (reason, told[: len(message)]) == ("Unschedulable", message)
    assert "room for 3 of the 4" in run("explain", objects=objects, config=CONFIG).stdout


@pytest.mark.parametrize(
    ("leaf", "notes", "cause"),
    [
        (queue("q", max=3), task_groups("w", w=(4, 1)), "need 4 cpu, and the max of queue root.q is 3"),
        (queue("q", properties={"application.sort.policy": "fair"}), task_groups("w", w=(1, 1)), "by fair share"),
        (queue("q"), {Y + "task-groups": "[{"}, "cannot be read"),
        (queue("q"), {Y + "task-groups": '[{"name": "w", "minMember": 1}]'}, "minResource"),
        (queue("q"), task_groups("w", w=(1, "lots")), "expected a quantity"),
        (queue("q"), task_groups("w", w=(10**9, 1)), "minMember"),
    ],
)
def test_a_gang_that_could_never_be_held_is_rejected(leaf, notes, cause):
    reason, message = Played(queues_yaml(leaf), N1, app("a", "q", notes=notes)).why("a-0")

    assert reason == "ApplicationRejected"
    assert cause in message


@pytest.mark.parametrize(("age", "is_held"), [(50, True), (70, False)])
def test_after_a_restart_a_gang_with_time_left_gets_its_holds_back(age, is_held):
    bound = spark("driver", nodeName="n1", status={"phase": "Running", "startTime": format_time(START - age)})
    driver = Driver(N1, *bound, *app("other", "q"), policy=policy_of(CONFIG))

    assert ("other-0" not in driver.settle()) == is_held
    assert ("other-0" in driver.settle(after=10)) == is_held


def test_explain_does_not_blame_the_queue_for_a_gang_that_lacks_nodes():
    objects = [node("n1", 2), *app("a", "leaf", notes=task_groups("w", w=(4, 1)))]

    told = run("explain", "a-0", objects=objects, config=queues_yaml(queue("leaf"))).stdout

    assert "but its gang cannot start" in told
    assert "room for 2 of the 4" in told


def test_a_task_group_whose_holds_are_preempted_before_its_pods_take_them_gathers_anew():
    quick = {"preemption.delay": "2s"}
    config = queues_yaml(queue("lent", guaranteed=8), queue("owed", max=8, guaranteed=8, properties=quick))
    running = app("first", "root.owed", 3, 2, run=21), app("base", "root.lent", 2, 4, notes=task_groups("a", a=(2, 4)))
    waiting = (
        app("rival", "root.owed", 1, 4, at=6),
        app("late", "root.lent", 3, 2, at=15, notes=task_groups("a", a=(3, 2))),
    )

    played = Played(config, [node(f"n{index}", 4) for index in range(4)], *running, *waiting, until="60s")

    assert (played.running("rival"), played.running("late")) == (1, 0)
