"""The job that pods were evicted for starts once they have gone, whatever comes or crashes meanwhile."""

from random import Random

import pytest

from pumice.api.effects import Evict, Failure, Nominate
from pumice.api.times import format_time
from tests.engine.test_recovery import PREEMPTING, RUNNING, of_type, start
from tests.support import claims, sharing, storage, yunikorn
from tests.support.configs import policy_of
from tests.support.driver import Driver
from tests.support.manifests import ZONE, gang, node, pod, pod_group, spread

DRA = claims.GPU_CLASS, claims.claim("shared")
SHARED = claims.using("shared")


def running(name, cpu, on, **keywords):
    return pod(name, cpu, nodeName=on, **RUNNING, **keywords)


def nominated(driver):
    pods = {name: each.get("status") or {} for (kind, name), each in driver.objects.items() if kind == "Pod"}
    return {name: status["nominatedNodeName"] for name, status in pods.items() if status.get("nominatedNodeName")}


@pytest.mark.parametrize("mishap", [None, Failure.UNAVAILABLE])
def test_nobody_is_evicted_until_the_nomination_has_landed(mishap):
    driver = start(Driver(node("n1", 1), running("low", 1, "n1"), pod("high", priority=9)))
    effects = driver.engine.run(driver.now)
    if mishap:
        driver.engine.failed(*of_type(Nominate, effects), mishap, "", driver.now)
        effects = driver.engine.run(driver.now)
    assert of_type(Evict, effects + driver.engine.run(driver.now)) == []

    driver.perform(effects)
    driver.settle()

    assert (nominated(driver), driver.evicted) == ({"high": "n1"}, ["low"])


@pytest.mark.parametrize("mishap", ["is refused", "never shows"])
def test_evictions_go_ahead_without_a_nomination_that(mishap):
    driver = start(Driver(node("n1", 1), running("low", 1, "n1"), pod("high", priority=9)))
    [nominate] = of_type(Nominate, driver.engine.run(driver.now))
    if mishap == "is refused":
        driver.engine.failed(nominate, Failure.REFUSED, "no", driver.now)

    driver.settle(after=0 if mishap == "is refused" else 120)

    assert driver.evicted == ["low"]


def test_pods_that_spread_are_not_nominated_to_one_zone():
    nodes = [node(name, 1, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")]
    lows = [running(f"on-{name}", 1, name, priority=int(name == "b1")) for name in ("a1", "a2", "b1")]
    terms = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread({"app": "web"})], "priority": 9}
    driver = Driver(*nodes, *lows, pod("web-0", **terms), pod("web-1", **terms), policy=PREEMPTING)
    driver.settle()

    driver.delete("Pod", *driver.evicted)

    assert driver.settle() == {"web-0": "a1", "web-1": "b1"}
    assert driver.evicted == ["on-a1", "on-b1"]


def contested_claim():
    nodes = *claims.gpu_node("n1", 1, cpu=4), *claims.gpu_node("n2", 1, cpu=1)
    return [*DRA, *nodes], SHARED, SHARED


def contested_volume():
    volumes = storage.storage_class(), storage.volume("only"), storage.claim("a"), storage.claim("b")
    return [*volumes, node("n1", 4), node("n2", 1)], {"volumes": storage.using("a")}, {"volumes": storage.using("b")}


@pytest.mark.parametrize("contested", [contested_claim, contested_volume])
def test_a_pod_on_another_node_does_not_take_what_a_nominee_needs(contested):
    objects, nominees, others = contested()
    driver = Driver(*objects, running("low", 4, "n1"), pod("high", 4, priority=9, **nominees), policy=PREEMPTING)
    driver.settle()
    driver.apply(pod("later", **others))

    assert "Room is reserved for Pod default/high" in driver.why_waiting("later")[1]
    assert driver.engine.cluster.placements.by_uid.keys() == {driver.objects["Pod", "low"]["metadata"]["uid"]}

    driver.delete("Pod", "high")
    driver.settle()

    assert driver.objects["Pod", "later"]["metadata"]["uid"] in driver.engine.cluster.placements.by_uid


def test_a_pod_with_a_claim_of_its_own_is_not_held_up_with_one_that_shares_a_nominees():
    objects, *_ = contested_claim()
    high = pod("high", 4, priority=9, **SHARED)
    driver = Driver(*objects, claims.claim("own"), running("low", 4, "n1"), high, policy=PREEMPTING)
    driver.settle()

    driver.apply(pod("a-sharer", **SHARED), pod("loner", **claims.using("own")))

    assert driver.settle() == {"loner": "n2"}


def test_a_gang_that_shares_a_claim_preempts_though_its_first_pod_fits_elsewhere():
    objects, *_ = contested_claim()
    high = pod_group("high", 3, priorityClassName="high"), *gang("high", 3, **SHARED)[1:]
    driver = Driver(*sharing.CLASSES, *objects, running("low", 4, "n1"), *high, policy=PREEMPTING)
    driver.settle()

    driver.delete("Pod", *driver.evicted)

    assert driver.settle() == {"high-0": "n1", "high-1": "n1", "high-2": "n1"}


def test_a_gang_that_shares_a_claim_preempts_though_many_nodes_have_no_volume_for_it():
    volumes = [storage.volume(name, nodeAffinity=storage.on(name)) for name in ("n1", "n2")]
    nodes = [node("n1", 4), node("n2", 1), *(node(f"diskless-{index}") for index in range(8))]
    high = pod_group("high", 3, priorityClassName="high"), *gang("high", 3, volumes=storage.using("a"))[1:]
    objects = storage.storage_class(), storage.claim("a"), *volumes, *nodes, running("low", 4, "n1")
    driver = Driver(*sharing.CLASSES, *objects, *high, policy=PREEMPTING)

    driver.settle()

    assert driver.evicted == ["low"]


def test_a_nominee_whose_victim_is_still_there_leaves_another_the_quota_of_its_victims():
    ours = {"annotations": {sharing.QUEUE: "q"}}
    lows = [running(f"low-{index}", 1, "n1", **ours) for index in range(3)]
    queue = sharing.queue("q", capability=3, state="Open")
    driver = Driver(queue, node("n1", 9), *lows, pod("first", 2, priority=9, **ours), policy=PREEMPTING)
    driver.settle()
    driver.apply(pod("second", 1, priority=9, **ours))
    driver.settle()
    one, another, _ = driver.evicted

    driver.delete("Pod", one)
    assert driver.settle() == {}
    driver.delete("Pod", another)
    assert driver.settle() == {"first": "n1"}


@pytest.mark.parametrize("as_task_group", [True, False])
def test_after_a_crash_a_lost_members_placeholder_does_not_take_a_nominees_room(as_task_group):
    soon = {"preemption.delay": "1s"}
    queues = yunikorn.queue("a", guaranteed=1), yunikorn.queue("b", guaranteed=1, properties=soon)
    policy = policy_of(yunikorn.queues_yaml(*queues))
    placed = {"nodeName": "n1", "status": {"phase": "Running", "startTime": format_time(Driver().now)}}
    halved = yunikorn.app("halved", "root.a", notes=yunikorn.task_groups("all", all=(2, 1)), priority=5, **placed)
    victim = yunikorn.app("victim", "root.a", nodeName="n2", **RUNNING)
    driver = start(Driver(node("n1", 1), node("n2", 1), *halved, *victim), policy)
    driver.apply(
        *yunikorn.app("new", "root.b", priority=5, notes=as_task_group and yunikorn.task_groups("w", w=(1, 1)))
    )
    driver.settle()
    driver.settle(after=1)
    assert (nominated(driver), driver.evicted) == ({"new-0": "n2"}, ["victim-0"])
    del driver.objects["Pod", "victim-0"]

    assert start(driver, policy).settle() == {"new-0": "n2"}


@pytest.mark.parametrize("seed", range(5))
def test_pods_that_spread_take_one_victim_each_whichever_go_first(seed):
    names, rng = [f"{zone}{index}" for zone in "abc" for index in range(5)], Random(seed)
    nodes = [node(name, 1, labels={ZONE: name[0]}) for name in names]
    terms = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread({"app": "web"})], "priority": 9}
    webs = [pod(f"web-{index}", **terms) for index in range(7)]
    driver = Driver(*nodes, *(running(name, 1, name) for name in names), *webs, policy=PREEMPTING)
    bound = driver.settle()

    while leaving := [name for name in driver.evicted if ("Pod", name) in driver.objects]:
        driver.delete("Pod", rng.choice(leaving))
        bound |= driver.settle(after=1)

    assert sorted(bound.values()) == sorted(driver.evicted)
    assert len(bound) == 7


def test_a_nominee_does_not_wait_for_its_slow_victim_once_other_quota_is_free():
    ours = {"annotations": {sharing.QUEUE: "q"}}
    lows = [running(f"low-{index}", 1, "n1", terminationGracePeriodSeconds=3600, **ours) for index in range(3)]
    driver = Driver(sharing.queue("q", capability=3, state="Open"), node("n1", 3), *lows, policy=PREEMPTING)
    for name in ("first", "second"):
        driver.apply(pod(name, priority=9, **ours))
        driver.settle()
    for name in driver.evicted:
        driver.patch("Pod", name, metadata={"deletionTimestamp": format_time(driver.now + 3600)})

    driver.delete("Pod", *{"low-0", "low-1", "low-2"} - set(driver.evicted))

    assert driver.settle() == {"first": "n1"}
