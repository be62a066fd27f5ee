"""What preemption costs on a full cluster, counted in pods moved in trials and in attempts, and never in time."""

import random

import pytest

from pumice.api.times import format_time
from pumice.scheduler import cycle
from pumice.scheduler.preemption import estimates
from tests.support.configs import policy_of
from tests.support.driver import START, Driver
from tests.support.manifests import HOST, apart, member, node, pod, pod_group, term
from tests.support.sharing import CLASSES, QUEUE, queue, tiers
from tests.support.topology import close_gang, hard, network

PREEMPT = tiers("preempt", second=["capacity"])


def full_cluster(nodes, *more, priority=10, config=PREEMPT, live=False, **keywords):
    """Nodes of 4 CPUs, each with four pods."""
    machines = [node(f"n{index:03}", labels={HOST: f"n{index:03}"}) for index in range(nodes)]
    residents = [
        pod(f"old-{index}-{slot}", nodeName=f"n{index:03}", priority=priority, **keywords)
        for index in range(nodes)
        for slot in range(4)
    ]
    driver = Driver(*CLASSES, *machines, *residents, *more, policy=policy_of(config), live=live)
    driver.settle()
    return driver


def urgent_gang(name, size, cpu=4, priority="high", **keywords):
    members = [member(name, f"{name}-{index}", cpu, labels={"job": name}, **keywords) for index in range(size)]
    return [pod_group(name, size, priorityClassName=priority), *members]


def moves(driver, *objects):
    """How many times a pod is put on a node or taken off one, in trials too, once these objects come."""
    before = driver.engine.cluster.placements.log.end
    driver.apply(*objects)
    driver.settle()
    return driver.engine.cluster.placements.log.end - before


@pytest.fixture
def attempts(monkeypatch):
    tried, attempt = [], cycle.Cycle._attempt
    monkeypatch.setattr(cycle.Cycle, "_attempt", lambda self, unit: tried.append(unit) or attempt(self, unit))
    return tried


@pytest.mark.parametrize(
    "gang",
    [
        pytest.param(urgent_gang("big", 20, affinity=apart(term({"job": "big"}))), id="one to a node"),
        pytest.param(
            [*urgent_gang("big", 20)[1:], member("big", "launcher"), pod_group("big", 21, priorityClassName="high")],
            id="with a launcher",
        ),
    ],
)
def test_a_gang_is_not_placed_again_for_each_victim(gang):
    plain, other = full_cluster(110), full_cluster(110)

    assert moves(other, *gang) < 1.5 * moves(plain, *urgent_gang("big", 20))
    assert len(other.evicted) >= len(plain.evicted) == 80


def test_a_pod_that_ends_wakes_no_gang_that_eviction_could_not_start(attempts):
    waiting = [each for index in range(30) for each in urgent_gang(f"g{index}", 2, f"{3500 + index}m", "mid")]
    driver = full_cluster(6, pod("idler", 0, nodeName="n005", priority=10), *waiting, priority=100)
    attempts.clear()

    for name in ("old-0-0", "old-0-1", "old-0-2", "old-0-3", "old-1-0", "old-1-1", "old-1-2"):
        driver.delete("Pod", name)
        driver.settle()
    assert attempts == []

    driver.delete("Pod", "old-1-3")
    assert len(driver.settle()) == 2


def test_a_surplus_pod_is_tried_only_for_room_in_its_gangs_rack(attempts):
    driver = Driver(*CLASSES, *network({"a": 3, "b": 4}), policy=policy_of(PREEMPT))
    driver.apply(pod("peer", nodeName="a3", priority=10**6))
    driver.apply(*(pod(f"low-{index}", nodeName=f"b{index}", priority=10) for index in range(1, 5)))
    driver.apply(*close_gang("elastic", 3, hard(1), min_member=2, group={"priorityClassName": "high"}))
    assert sorted(driver.settle().values()) == ["a1", "a2"]
    attempts.clear()

    for index in range(1, 4):
        driver.delete("Pod", f"low-{index}")
        driver.settle()
    assert attempts == []

    driver.delete("Pod", "peer")
    assert driver.settle() == {"elastic-2": "a3"}


def test_a_gang_that_lacked_victims_evicts_as_soon_as_they_are_enough():
    driver = full_cluster(2, node("spare"), pod("low", 4, nodeName="spare", priority=10), priority=1000)
    driver.apply(*urgent_gang("big", 2))
    driver.settle()
    assert driver.evicted == []

    driver.delete("Pod", *(f"old-0-{slot}" for slot in range(4)))
    driver.settle()

    assert driver.evicted == ["low"]


def test_nominated_gangs_are_tried_for_room_elsewhere_only_if_it_would_start_one(attempts):
    driver = full_cluster(20)
    driver.apply(*(each for index in range(10) for each in urgent_gang(f"g{index}", 2)))
    driver.settle()
    assert len(driver.evicted) == 80
    attempts.clear()

    driver.apply(node("first"))
    assert driver.settle() == {}
    assert attempts == []

    driver.apply(node("second"))
    assert sorted(driver.settle().values()) == ["first", "second"]


@pytest.mark.parametrize("has_gone", [True, False])
def test_a_blocked_gang_is_tried_again_for_a_late_victim_only_if_that_is_still_there(attempts, has_gone):
    driver = full_cluster(3)
    driver.apply(pod("urgent", priority=1000))
    driver.settle()
    driver.apply(*urgent_gang("big", 4))
    driver.settle()
    [victim] = driver.evicted
    if has_gone:
        driver.delete("Pod", victim)
    driver.settle()
    attempts.clear()

    driver.settle(after=200)

    assert any(unit.is_minimum for unit in attempts) != has_gone


def test_preemptors_at_a_limit_are_not_tried_again_for_each_others_victims(attempts):
    in_team = {"annotations": {QUEUE: "team"}}
    driver = full_cluster(25, queue("team", capability=100), node("empty", cpu=100), **in_team)
    attempts.clear()

    driver.apply(*(pod(f"urgent-{index}", priority=1000, **in_team) for index in range(100)))
    driver.settle()
    assert len(driver.evicted) == 100
    assert len(attempts) <= 200

    driver.delete("Pod", *driver.evicted)
    assert len(driver.settle()) == 100


def test_the_first_preemptor_looks_at_the_pods_of_few_nodes(monkeypatch):
    rows, estimate = [], estimates.CostEstimates._estimate
    monkeypatch.setattr(estimates.CostEstimates, "_estimate", lambda *given: rows.append(given[-1]) or estimate(*given))
    driver = full_cluster(150)

    driver.apply(pod("urgent", 2, priority=1000))
    driver.settle()

    assert len(driver.evicted) == 2
    assert len(rows) < 5


@pytest.mark.parametrize("seed", range(4))
def test_bounds_change_no_victim(monkeypatch, seed):
    def victims():
        chance = random.Random(seed)
        residents = [
            pod(
                f"old-{index}-{slot}",
                chance.randint(1, 2),
                f"{chance.randint(1, 4)}Gi",
                nodeName=f"n{index}",
                priority=chance.choice([-5, 0, 10, 20]),
                status={"phase": "Running", "startTime": format_time(START - chance.randrange(100))},
            )
            for index in range(30)
            for slot in range(4)
        ]
        driver = Driver(*(node(f"n{index}", 8) for index in range(30)), *residents, policy=policy_of(PREEMPT))
        for index in range(15):
            size = chance.randint(5, 8), f"{chance.randint(1, 14)}Gi"
            driver.apply(pod(f"urgent-{index}", *size, priority=chance.choice([5, 15, 100])))
            driver.settle()
        return driver.evicted

    with_bounds = victims()
    monkeypatch.setattr(estimates, "_FEW_ROWS", 1000)

    assert with_bounds == victims() != []


class TestALongSearch:
    @pytest.fixture
    def driver(self, monkeypatch):
        monkeypatch.setattr(cycle, "SEARCH_BUDGET", 100)
        driver = full_cluster(30, node("small", cpu=1))
        driver.apply(*urgent_gang("big", 20))
        driver.step(limit=10)
        driver.step(limit=10)
        assert (driver.evicted, driver.engine.busy) == ([], True)
        return driver

    @staticmethod
    def finish(driver):
        for _ in range(50):
            driver.step(limit=10)
        assert not driver.engine.busy

    def test_it_ends_with_the_victims_of_one_that_never_paused(self, driver):
        self.finish(driver)

        at_once = full_cluster(30, node("small", cpu=1))
        at_once.apply(*urgent_gang("big", 20))
        at_once.settle()
        assert driver.evicted == at_once.evicted != []

    def test_other_pods_are_bound_meanwhile(self, driver):
        driver.apply(pod("little"))

        assert driver.step(limit=10) == [("little", "small")]
        assert driver.evicted == []

    def test_it_gives_up_victims_that_it_may_no_longer_take(self, driver):
        driver.patch("Pod", "old-0-0", metadata={"annotations": {"volcano.sh/preemptable": "false"}})
        driver.patch("Node", "n001", spec={"unschedulable": True})
        self.finish(driver)

        assert len(driver.evicted) == 80
        assert not [name for name in driver.evicted if name.startswith(("old-0-", "old-1-"))]

    def test_one_that_fails_ends_though_the_cluster_keeps_changing(self, monkeypatch):
        monkeypatch.setattr(cycle, "SEARCH_BUDGET", 20)
        driver = full_cluster(12, node("spare", 1000, unschedulable=True))
        for index in range(12):
            driver.patch("Node", f"n{index:03}", metadata={"labels": {"zone": f"z{index % 2}"}})
        driver.apply(*urgent_gang("big", 3, affinity=apart(term({"job": "big"}, "zone"))))

        work = []
        for index in range(60):
            driver.apply(pod(f"daemon-{index}", nodeName="spare", priority=2000))
            driver.step(limit=10)
            work.append(driver.engine.scheduler.preemptor.work)

        assert work[0] < work[30] == work[-1]
        assert driver.evicted == []


class TestBetweenAVictimAndItsReplacement:
    @staticmethod
    def replica(name, **spec):
        made = pod(name, 4, priority=100, **spec)
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": True}
        made["metadata"]["ownerReferences"] = [owner]
        return made

    @pytest.fixture
    def driver(self):
        objects = [node("n1", labels={"fast": "yes"}), node("n2"), self.replica("db-0", nodeName="n1")]
        driver = Driver(*objects, pod("low", 4, nodeName="n2", priority=1), policy=policy_of(PREEMPT), live=True)
        driver.apply(pod("urgent", 4, priority=1000, nodeSelector={"fast": "yes"}))
        driver.settle()
        driver.delete("Pod", "db-0")
        driver.apply(pod("modest", 4, priority=10))
        assert driver.settle(1) == {"urgent": "n1"}
        assert driver.evicted == ["db-0"]
        return driver

    def test_the_replacement_gets_the_room(self, driver):
        driver.apply(self.replica("db-1"))
        driver.settle(1)
        driver.settle(2)  # the watch has not shown its owner, which might make it one of a gang
        driver.delete("Pod", "low")

        assert driver.settle() == {"db-1": "n2"}

    def test_a_lower_job_evicts_once_no_replacement_has_come_in_time(self, driver):
        driver.settle(10)

        assert driver.evicted == ["db-0", "low"]
