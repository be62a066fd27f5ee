import random

import pytest

from tests.support.manifests import HOST, container, node, priority_class
from tests.support.sharing import budget
from tests.support.topology import close_gang, hard, network, parted_gang
from tests.support.yunikorn import Played, Y, app, queue, queues_yaml, task_groups

N1 = node("n1")
HIGH = priority_class("high", 100)
OWED = queue("owed", guaranteed=2)
FENCE = {"priority.policy": "fence"}


@pytest.mark.parametrize(
    ("hog", "of_hog", "owed", "of_owed", "evicted"),
    [
        pytest.param(queue("hog"), {}, OWED, {}, 2, id="up to the guarantee"),
        pytest.param(queue("hog", guaranteed=3), {}, OWED, {}, 1, id="not below the victim's"),
        pytest.param(queue("hog"), {}, queue("owed"), {"priorityClassName": "high"}, 0, id="no guarantee"),
        pytest.param(queue("hog"), {}, OWED, {"preemptionPolicy": "Never", "priorityClassName": "meek"}, 0, id="never"),
        pytest.param(queue("hog", properties={"preemption.policy": "disabled"}), {}, OWED, {}, 0, id="disabled"),
        pytest.param(queue("hog"), {"priorityClassName": "high"}, OWED, {}, 0, id="a higher priority"),
        pytest.param(queue("hog", properties={"priority.offset": "1"}), {}, OWED, {}, 0, id="a higher offset"),
        pytest.param(queue("hog", properties=FENCE), {"priorityClassName": "high"}, OWED, {}, 2, id="behind a fence"),
    ],
)
def test_the_laws(hog, of_hog, owed, of_owed, evicted):
    meek = priority_class("meek", 0, preemptionPolicy="Never")

    played = Played(
        queues_yaml(hog, owed), N1, HIGH, meek, app("hog", "hog", 4, **of_hog), app("owed", "owed", 3, at=10, **of_owed)
    )

    assert list(played.times("Evicted").values()) == [40] * evicted
    assert played.running("owed") == evicted


def test_preemption_can_be_turned_off():
    config = queues_yaml(queue("hog"), OWED, preemption={"enabled": False})

    assert not Played(config, N1, app("hog", "hog", 4), app("owed", "owed", at=10)).times("Evicted")


def test_a_full_parent_is_a_fence():
    config = queues_yaml(queue("p", queue("hog"), OWED, max=2), queue("other"))
    pods = app("hog", "root.p.hog", 2), app("other", "other", 2, at=1), app("owed", "root.p.owed", at=10)

    played = Played(config, node("n1", 64), *pods)

    assert (played.times("Evicted"), played.times(prefix="owed")) == ({"hog-1": 40}, {"owed-0": 40})


def test_siblings_under_one_guarantee_leave_each_other_alone():
    config = queues_yaml(queue("p", queue("a"), queue("b"), guaranteed=8))

    assert not Played(config, N1, app("a", "root.p.a", 4), app("b", "root.p.b", at=10)).times("Evicted")


def test_a_leaf_may_lean_on_its_parents_guarantee_against_a_sibling_above_its_own():
    config = queues_yaml(queue("p", queue("a", guaranteed=3), queue("b"), guaranteed=8))

    assert Played(config, N1, app("a", "root.p.a", 4), app("b", "root.p.b", 2, at=10)).times("Evicted") == {"a-3": 40}


def test_victims_that_opt_out_go_last_and_first_pods_before_them():
    precious = priority_class("precious", 0, annotations={Y + "allow-preemption": "false"})
    pods = app("old", "hog", 2), app("young", "hog", at=1), app("shy", "hog", at=2, priorityClassName="precious")
    preemptors = [app("owed", "owed", at=10 * (index + 1), first=index) for index in range(4)]

    played = Played(queues_yaml(queue("hog"), queue("owed", guaranteed=4)), N1, precious, *pods, *preemptors)

    assert list(played.times("Evicted")) == ["old-1", "young-0", "old-0", "shy-0"]


def test_a_lenders_backlog_does_not_reserve_a_guarantee_away():
    played = Played(queues_yaml(queue("hog"), OWED), N1, app("hog", "hog", 9), app("owed", "owed", 2, at=10))

    assert played.times(prefix="owed") == {"owed-0": 40, "owed-1": 40}


def daemon(name, **keywords):
    [pod] = app(name, "system", nodeSelector={HOST: "n1"}, **keywords)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def test_a_daemon_clears_its_node_and_is_never_a_victim():
    config = queues_yaml(queue("system"), queue("owed", guaranteed=4))

    played = Played(config, N1, app("owed", "owed", 5), daemon("agent", at=10))

    assert (played.times(prefix="agent"), played.times("Evicted")) == ({"agent-0": 10}, {"owed-3": 10})


def test_a_gang_is_evicted_whole():
    members = app("gang", "hog", 4, notes=task_groups("w", w=(4, 1)))

    assert len(Played(queues_yaml(queue("hog"), OWED), N1, members, app("owed", "owed", at=10)).times("Evicted")) == 4


@pytest.mark.parametrize(("members", "evicted"), [(2, 2), (3, 0)])
def test_a_gang_evicts_only_if_all_of_it_then_starts(members, evicted):
    pods = app("gang", "owed", members, at=10, notes=task_groups("w", w=(members, 1)))

    played = Played(queues_yaml(queue("hog"), OWED), N1, app("hog", "hog", 4, terminationGracePeriodSeconds=5), pods)

    assert (len(played.times("Evicted")), list(played.times(prefix="gang").values())) == (evicted, [45] * evicted)


@pytest.mark.parametrize(("enabled", "delay", "evicted"), [(True, "20s", 2), (False, "20s", 0), (True, "0s", 0)])
def test_a_queue_above_its_max_is_brought_down_after_the_delay(enabled, delay, evicted):
    lowered = queue("q", max=2, properties={"quota.preemption.delay": delay})
    config = queues_yaml(lowered, preemption={"quotapreemptionenabled": enabled})

    played = Played(config, N1, app("a", "q", 4, nodeName="n1"))

    assert list(played.times("Evicted").values()) == [20] * evicted


def test_a_queue_above_its_max_first_loses_the_pods_that_no_budget_covers():
    lowered = queue("q", max=2, properties={"quota.preemption.delay": "20s"})
    config = queues_yaml(lowered, preemption={"quotapreemptionenabled": True})
    web = app("web", "q", 2, nodeName="n1")
    batch = app("batch", "q", 2, nodeName="n1", priorityClassName="high")

    played = Played(config, N1, HIGH, budget("web", web[0]["metadata"]["labels"], maxUnavailable=1), web, batch)

    assert sorted(played.times("Evicted")) == ["batch-1", "web-1"]


def test_the_node_that_is_closest_to_fitting_is_reserved_and_takes_no_other_pod():
    bound = app("x", "q", 1, 3, nodeName="n1"), app("y", "q", 1, 2, nodeName="n2"), app("z", "q", nodeName="small")
    late = app("late", "q", 4, at=5, priorityClassName="high")

    played = Played(
        queues_yaml(queue("q")), N1, node("n2"), node("small", 1), HIGH, *bound, app("big", "q", 1, 4), late, until="1h"
    )

    assert played.why("big-0")[1] == "Room is kept for it on node n2, where it waits for pods to end."
    assert (played.node("late-0"), played.running("late")) == ("n1", 1)
    assert "1 node(s) were reserved" in played.why("late-3")[1]


@pytest.mark.parametrize(("cpu", "most"), [pytest.param(5, 9, id="too large"), pytest.param(4, 4, id="over quota")])
def test_a_pod_that_waiting_would_not_help_reserves_nothing(cpu, most):
    config = queues_yaml(queue("q", max=most))

    assert Played(config, N1, app("a", "q"), app("big", "q", 1, cpu, at=1), app("late", "q", at=9)).running("late")


def crosswise(*gangs):
    """Each rack has a node that is nearly free and one that is not, until all are at 60 s."""
    used = {"a1": 1, "a2": 3, "b1": 1, "b2": 3}
    bound = [app(f"on-{name}", "q", 1, cpu, nodeName=name, run=60) for name, cpu in used.items()]
    return Played(queues_yaml(queue("default"), queue("q")), network({"a": 2, "b": 2}, cpu=4), *bound, *gangs)


def test_a_gang_with_a_hard_topology_reserves_nodes_that_it_can_use_together():
    gangs = [close_gang(name, 2, hard(1), cpu=4) for name in ("g", "h")]

    played = crosswise(*gangs, app("late", "q", at=10))

    assert played.times() == dict.fromkeys(["g-0", "g-1", "h-0", "h-1"], 60)


DISTANT = {"scheduling.pumice/expected-run-time": "100h"}


def test_a_node_is_reserved_though_a_hundred_closer_ones_are_not_worth_the_wait():
    names = [f"a{index}" for index in range(101)]
    long = [app(f"on-{name}", "q", nodeName=name, notes=DISTANT) for name in names]
    pods = app("short", "q", 1, 2, nodeName="n1", run=60), app("big", "q", 1, 4)
    late = app("late", "q", at=10, nodeSelector={HOST: "n1"})

    played = Played(queues_yaml(queue("q")), N1, *map(node, names), *long, *pods, late, until="2m")

    assert played.times() == {"big-0": 60}


def test_a_domain_is_reserved_though_eight_roomier_ones_are_not_worth_the_wait():
    racks = dict.fromkeys("abcdefghz", 2)
    long = [app(f"on-{rack}", "q", nodeName=f"{rack}1", notes=DISTANT) for rack in "abcdefgh"]
    short = [app(f"on-{name}", "q", nodeName=name, run=60) for name in ("z1", "z2")]
    pods = close_gang("g", 2, hard(1), cpu=4), app("late", "q", at=10, nodeSelector={HOST: "z1"})

    played = Played(queues_yaml(queue("default"), queue("q")), network(racks, cpu=4), *long, *short, *pods, until="2m")

    assert played.times() == {"g-0": 60, "g-1": 60}


def test_gangs_whose_subgroups_have_hard_limits_do_not_block_each_other_with_reservations():
    played = crosswise(*[parted_gang(name, 1, 2, hard(1), cpu=4) for name in ("g", "h")])

    assert played.times() == dict.fromkeys(["g-0-0", "g-0-1", "h-0-0", "h-0-1"], 60)


def test_a_node_whose_port_is_taken_is_not_worth_the_wait():
    server = {"containers": [container(requests={"cpu": 1}, ports=[{"containerPort": 80, "hostPort": 80}])]}
    pods = app("a", "q", **server), app("b", "q", at=1, **server), app("late", "q", at=9)

    assert Played(queues_yaml(queue("q")), N1, *pods).times() == {"a-0": 0, "late-0": 9}


def test_a_reservation_ends_when_quota_no_longer_has_room():
    config = queues_yaml(queue("q", max=4), queue("other"))
    bound = app("x", "other", 1, 3, nodeName="n1"), app("y", "other", 1, 4, nodeName="n2", run=9)
    pods = app("big", "q", 2, 4), app("late", "other", at=20)

    assert Played(config, N1, node("n2"), *bound, *pods).times() == {"big-1": 9, "late-0": 20}


@pytest.mark.parametrize("seed", range(12))
def test_whatever_arrives_all_that_is_not_evicted_runs_to_its_end(seed):
    pick = random.Random(seed)
    limits = [{"users": ["*"], "maxresources": {"vcore": 6}, "maxapplications": 2}]
    leaves = queue("a", guaranteed=pick.randint(0, 3)), queue("b", guaranteed=pick.randint(0, 3), limits=limits)
    resting = queue("c", guaranteed=2, maxapplications=2, properties={"application.unschedasks.backoff": "2"})
    config = queues_yaml(queue("p", *leaves, max=8), resting, placementrules=[{"name": "provided", "create": True}])
    pods = []
    for index in range(14):
        size, cpu, timeout = pick.randint(1, 3), pick.randint(1, 2), pick.choice([20, 300])
        members = task_groups("w", f"placeholderTimeoutInSeconds={timeout}", w=(size, cpu))
        pods += app(
            f"app{index}",
            pick.choice(["root.p.a", "root.p.b", "c", "root.new.d"]),
            pick.randint(1, 4),
            cpu,
            at=pick.randint(0, 90),
            run=pick.randint(10, 150),
            user=pick.choice(["ann", "bob"]),
            notes=pick.choice([members, None]),
            terminationGracePeriodSeconds=pick.choice([0, 7]),
            priorityClassName=pick.choice(["", "", "high"]),
        )
    flaky = node("n3", 2) | {"metadata": {"name": "n3", "annotations": {"sim.pumice/fail-binds": "2"}}}

    played = Played(config, N1, node("n2"), flaky, HIGH, pods)

    assert len(played.times("Succeeded") | played.times("Evicted")) == len(pods)
