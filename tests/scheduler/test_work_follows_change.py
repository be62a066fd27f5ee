"""Work is counted in attempts, by a plugin, and never in time."""

import pytest

from benchmarks.features import SCENARIOS
from benchmarks.loads.full_cluster import at_the_limit
from pumice.framework.runtime import Framework
from pumice.plugins.devices.packing.packer import Packer
from pumice.plugins.dra.allocator import DeviceAllocator
from pumice.scheduler.backfill import backfill, earliest_start
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.victims import Victims
from tests.support import sharing, waits
from tests.support.cli import simulate
from tests.support.driver import Driver
from tests.support.manifests import (
    ZONE,
    apart,
    container,
    gang,
    near,
    node,
    pod,
    priority_class,
    service,
    spread,
    taint,
    term,
)
from tests.support.spies import AttemptSpy, with_spy
from tests.support.topology import hard, network


def spied_on(*manifests):
    """A cluster at rest, and the list to which the `kind` label of each pod that is tried from now on is added."""
    attempts = []
    driver = Driver(*manifests, policy=with_spy(AttemptSpy, attempts))
    driver.settle()
    attempts.clear()
    return driver, attempts


def of_kind(kind, count=3, **keywords):
    return [pod(f"{kind}-{index}", labels={"kind": kind}, **keywords) for index in range(count)]


@pytest.fixture
def blocked():
    return spied_on(
        node("open", cpu=4),
        node("tainted", labels={"pool": "tainted"}, taints=[taint("spot")]),
        node("cordoned", labels={"pool": "cordoned"}, unschedulable=True),
        pod("hog", cpu=2, labels={"app": "hog"}, nodeName="open"),
        pod("rival", cpu=0, labels={"app": "rival"}, nodeName="open"),
        pod("bystander", cpu=0, labels={"app": "bystander"}, nodeName="tainted"),
        *of_kind("large", cpu=3),
        *of_kind("giant", cpu=50),
        *of_kind("picky", nodeSelector={"disk": "ssd"}),
        *of_kind("intolerant", nodeSelector={"pool": "tainted"}),
        *of_kind("cordoned", nodeSelector={"pool": "cordoned"}),
    )


def relabel(name, **labels):
    return lambda driver: driver.patch("Node", name, metadata={"labels": labels})


@pytest.mark.parametrize(
    ("change", "woken"),
    [
        pytest.param(lambda d: d.delete("Pod", "hog"), {"large"}, id="room is freed"),
        pytest.param(lambda d: d.set_phase("Succeeded", "hog"), {"large"}, id="a pod ends"),
        pytest.param(relabel("open", disk="ssd"), {"picky"}, id="a label is added"),
        pytest.param(lambda d: d.apply(node("new", cpu=3)), {"large"}, id="a node joins"),
        pytest.param(lambda d: d.apply(node("open", cpu=6)), {"large"}, id="a node grows"),
        pytest.param(
            lambda d: d.patch("Node", "tainted", spec={"taints": None}, status={"allocatable": {"cpu": "2"}}),
            {"intolerant"},
            id="a taint is lifted",
        ),
        pytest.param(
            lambda d: d.patch("Node", "cordoned", spec={"unschedulable": None}),
            {"cordoned"},
            id="a cordon is lifted, and the first class takes all the room",
        ),
        pytest.param(relabel("open", rack="7"), set(), id="a label that nobody asks for"),
        pytest.param(lambda d: d.delete("Pod", "rival"), set(), id="too little room is freed"),
        pytest.param(lambda d: d.delete("Pod", "bystander"), set(), id="room is freed behind a taint"),
        pytest.param(lambda d: d.set_phase("Running", "hog"), set(), id="a pod starts"),
        pytest.param(lambda d: d.patch("Node", "open"), set(), id="a heartbeat"),
        pytest.param(lambda d: d.delete("Node", "cordoned"), set(), id="a node leaves"),
        pytest.param(lambda d: d.apply(service("web", {"kind": "large"})), set(), id="a Service comes"),
        pytest.param(lambda d: d.apply(*of_kind("more", cpu=50)), set(), id="more of a blocked class come"),
        pytest.param(lambda d: d.report(), set(), id="pods are told why they wait"),
    ],
)
def test_a_change_wakes_just_the_pods_that_it_could_help(blocked, change, woken):
    driver, attempts = blocked

    change(driver)
    placed = driver.settle()

    assert set(attempts) == woken
    assert {name.partition("-")[0] for name in placed} == woken


@pytest.mark.parametrize(
    ("change", "woken"),
    [
        pytest.param(lambda d: d.delete("Pod", "rival"), {"aloof"}, id="the rival leaves"),
        pytest.param(lambda d: d.apply(pod("db", 0, labels={"app": "db"}, nodeName="n1")), {"clingy"}, id="friend"),
        pytest.param(lambda d: d.apply(pod("other", 0, labels={"app": "x"}, nodeName="n1")), set(), id="stranger"),
    ],
)
def test_a_pod_wakes_just_those_whose_terms_select_it(change, woken):
    driver, attempts = spied_on(
        node("n1", labels={ZONE: "a"}),
        node("n2", labels={ZONE: "a"}, unschedulable=True),
        pod("rival", labels={"app": "rival"}, nodeName="n2"),
        *of_kind("aloof", affinity=apart(term({"app": "rival"}, ZONE))),
        *of_kind("clingy", affinity=near(term({"app": "db"}))),
    )

    change(driver)
    driver.settle()

    assert set(attempts) == woken


def test_a_backlog_of_like_pods_costs_one_attempt():
    driver, attempts = spied_on(node("n1"))

    driver.apply(*of_kind("giant", 500, cpu=50))
    driver.settle()

    assert attempts == ["giant"]
    assert (driver.engine.busy, driver.engine.next_wake) == (False, None)


@pytest.mark.parametrize("backlog", [10, 500])
def test_freed_room_costs_the_same_whatever_the_backlog(backlog):
    driver, attempts = spied_on(node("n1", cpu=1), *of_kind("small", backlog))

    driver.set_phase("Succeeded", "small-0")

    assert driver.settle() == {"small-1": "n1"}
    assert attempts == ["small"]


def one_to_a_node(name, size):
    """A gang of which only a trial shows that it does not fit."""
    ports = [{"containerPort": 80, "hostPort": 80}]
    return gang(name, size, labels={"kind": "member"}, containers=[container(ports=ports)])


def test_a_backlog_of_like_gangs_costs_one_trial():
    driver, attempts = spied_on(node("n1"), node("n2"))

    driver.apply(*(obj for index in range(50) for obj in one_to_a_node(f"g{index}", 3)))
    driver.settle()

    assert attempts == ["member"] * 3


def test_a_gang_that_rolls_back_wakes_nobody():
    driver, attempts = spied_on(node("n1"), *of_kind("clingy", affinity=near(term({"kind": "member"}))))

    driver.apply(*one_to_a_node("train", 2))

    assert driver.settle() == {}
    assert set(attempts) == {"member"}


@pytest.mark.parametrize(
    "lacking",
    [
        pytest.param(gang("train", 9, labels={"kind": "member"}), id="room"),
        pytest.param(gang("train", 3, labels={"kind": "member"}, affinity=apart(term({"kind": "member"}))), id="nodes"),
    ],
)
def test_a_gang_that_a_count_rules_out_costs_no_trial(lacking):
    driver, attempts = spied_on(node("n1"), node("n2"))

    driver.apply(*lacking)

    assert driver.settle() == {}
    assert attempts == []


def calls_of(monkeypatch, owner, name):
    """The list to which the arguments of each call are added."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **keywords: calls.append(args) or real(*args, **keywords))
    return calls


def test_a_holds_start_is_not_sought_again_while_pods_end_as_they_declared(monkeypatch):
    plans = calls_of(monkeypatch, backfill, "earliest_start")
    running = [waits.task(f"old{index}", 4, 100 + index) for index in range(30)]

    assert waits.starts([*waits.nodes(30), *running, *waits.group("big", 30, 4, 50, at=10)])["big"] == 129
    assert len(plans) <= 3


def test_a_hold_in_one_rack_is_found_without_a_search(monkeypatch):
    searches = calls_of(monkeypatch, earliest_start, "_search")
    names = [f"{rack}{index}" for index in (1, 2) for rack in "abc"]
    running = [waits.task(f"on-{name}", 1, 100 + index, nodeName=name) for index, name in enumerate(names)]
    big = waits.group("big", 2, 1, 50, at=10, spec={"networkTopology": hard(1)})

    assert waits.starts([*network({"a": 2, "b": 2, "c": 2}), *running, *big])["big"] == 103
    assert searches == []


def test_nodes_that_are_reserved_for_others_are_not_tried_one_by_one(monkeypatch):
    victims = [pod(f"old{index}", 2, nodeName=f"n{index}") for index in range(1, 21)]
    driver = Driver(*waits.nodes(20), *victims, *of_kind("urgent", 20, cpu=4, priority=5))
    driver.settle()
    assert len(driver.engine.cluster.reservations.on_node) == 20
    tests = calls_of(monkeypatch, NodePicker, "is_open")

    driver.apply(pod("small", 1))

    assert driver.settle() == {}
    assert tests == []


def test_gpu_nodes_that_are_alike_are_weighed_once(monkeypatch):
    weighings = calls_of(monkeypatch, Packer, "_weigh")
    driver = Driver(*(node(f"n{index}", 16, gpus=4) for index in range(30)), *of_kind("gpu", 120, gpus=1))

    assert len(driver.settle()) == 120
    assert sum(len(states) for _, _, states in weighings) <= 4


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda d: d.delete("Node", "empty"), id="its last node leaves"),
        pytest.param(relabel("empty", **{ZONE: "a"}), id="its last node moves"),
        pytest.param(lambda d: d.patch("Node", "empty", spec={"taints": [taint("spot")]}), id="it is tainted"),
    ],
)
def test_a_spread_pod_wakes_when_the_emptiest_zone_stops_counting(change):
    evenly = [spread({"app": "web"}, nodeTaintsPolicy="Honor")]
    driver = Driver(
        node("roomy", labels={ZONE: "a"}),
        node("empty", cpu=0, labels={ZONE: "b"}),
        *(pod(f"web-{index}", labels={"app": "web"}, topologySpreadConstraints=evenly) for index in range(2)),
    )
    assert driver.settle() == {"web-0": "roomy"}

    change(driver)

    assert driver.settle() == {"web-1": "roomy"}


def test_the_nominated_pods_of_one_application_are_not_queued_again_for_each_other(monkeypatch):
    filings, add = [], Backlog.add
    monkeypatch.setattr(Backlog, "add", lambda *arguments: filings.append(add(*arguments)))

    def filings_for(pods):
        scenario = SCENARIOS["large-application"](pods)
        filings.clear()
        assert simulate(scenario.objects, config=scenario.config)["summary"]["evicted"] == scenario.evicted
        return len(filings)

    assert filings_for(384) < 2.5 * filings_for(192)


def test_a_device_that_every_node_reaches_is_not_sought_once_for_each(monkeypatch):
    attempts, solve = [], DeviceAllocator.solve
    monkeypatch.setattr(DeviceAllocator, "solve", lambda *arguments: attempts.append(arguments) or solve(*arguments))
    scenario = SCENARIOS["dra-pooled"](20)
    nodes = [node(f"n{index}") for index in range(50)]

    assert simulate([*scenario.objects, *nodes])["summary"]["bound"] == 20
    assert len(attempts) < 5 * 20


def of_many_sizes(kind, count, **keywords):
    """Each is a bucket of its own."""
    return [
        pod(f"{kind}-{index}", f"{100 + index}m", gpus=1, labels={"kind": kind}, **keywords) for index in range(count)
    ]


def test_room_that_the_first_in_line_takes_is_not_offered_to_the_rest(monkeypatch):
    driver = Driver(node("n1", gpus=1), pod("old", gpus=1, nodeName="n1"), *of_many_sizes("new", 40))
    driver.settle()
    looks = calls_of(monkeypatch, Framework, "fits_locally")

    driver.delete("Pod", "old")

    assert driver.settle() == {"new-0": "n1"}
    assert len(looks) <= 2


def test_room_goes_down_the_line_to_a_pod_that_fits_it():
    large = [pod(f"large-{index}", 3 + index, gpus=1) for index in range(3)]
    hog, old = pod("hog", 6, nodeName="n1"), pod("old", 1, gpus=1, nodeName="n1")
    driver = Driver(node("n1", 8, gpus=1), hog, old, *large, pod("small", 2, gpus=1))
    driver.settle()

    driver.delete("Pod", "old")

    assert driver.settle() == {"small": "n1"}


def test_room_that_a_victim_leaves_for_its_preemptor_wakes_no_other_pod():
    victims = [pod(f"old{index}", gpus=1, nodeName="n1") for index in range(2)]
    driver, attempts = spied_on(
        node("n1", gpus=2), *victims, *of_many_sizes("new", 5), pod("urgent", gpus=2, priority=5)
    )

    driver.delete("Pod", "old0")

    assert driver.settle() == {}
    assert "new" not in attempts


@pytest.mark.parametrize(("waiting", "start"), [pytest.param(10, 11, id="shallow"), pytest.param(199, 18, id="deep")])
def test_a_deep_backlog_is_asked_about_victims_only_after_a_pause(waiting, start):
    """From 11 s one victim is enough for `urgent`. With 200 buckets, the look at 10 s is followed by 8 s of pause."""

    def running(name, priority, ends):
        return pod(name, 1, nodeName="n1", priorityClassName=f"p{priority}", annotations={"sim.pumice/run-for": ends})

    residents = running("first", 9, "10s"), running("second", 9, "11s"), running("low", 0, "1h")
    objects = [node("n1", 3), *residents, pod("urgent", 3, priorityClassName="p5"), *of_many_sizes("new", waiting)]
    objects += [priority_class(f"p{value}", value) for value in (0, 5, 9)]

    events = simulate(objects)["events"]

    assert [each["time"] for each in events if (each["type"], each["name"]) == ("Bound", "urgent")] == [start]


def test_preemptors_that_wait_for_their_victims_are_not_looked_over_for_a_hold(monkeypatch):
    asked, may_hold = [], backfill.Backfill._may_hold
    monkeypatch.setattr(backfill.Backfill, "_may_hold", lambda self, unit: asked.append(unit) or may_hold(self, unit))

    result = simulate(list(at_the_limit(60)))

    assert result["summary"]["evicted"] == 60
    assert len(asked) <= 5 * 60


@pytest.mark.parametrize(
    "budgets", [[], [sharing.budget("all", {"kind": "old"}, maxUnavailable=0)]], ids=["no budget", "a spent budget"]
)
def test_preemptors_that_come_seconds_apart_try_one_node_each(monkeypatch, budgets):
    trials = calls_of(monkeypatch, Victims, "on_node")
    olds = [sharing.pod(f"old{index}", 4, "low", on=f"n{index}", labels={"kind": "old"}) for index in range(1, 121)]
    urgents = [sharing.pod(f"urgent{index}", 4, "high", at=f"{60 + index}s") for index in range(10)]

    result = simulate([*sharing.CLASSES, *waits.nodes(120), *budgets, *olds, *urgents])

    assert result["summary"]["evicted"] == 10
    assert len(trials) <= 20


def test_a_gang_under_a_limit_is_checked_against_its_budget_once(monkeypatch):
    groups = calls_of(monkeypatch, Victims, "evicted_with")
    old = sharing.job("old", 40, 1, "low", queue="q", labels={"kind": "old"})
    limits = sharing.queue("q", capability=40), sharing.budget("all", {"kind": "old"}, maxUnavailable=1)

    result = simulate(
        [*sharing.CLASSES, *waits.nodes(11), *limits, old, sharing.pod("new", 1, "high", queue="q", at="1m")]
    )

    assert result["summary"]["evicted"] == 40
    assert len(groups) <= 10
