"""What a live engine does about writes that were cut short, refused, or made too late."""

import json

import pytest

from pumice.api.effects import Bind, Evict, Failure, Nominate, Patch
from pumice.api.kinds import POD
from pumice.api.manifests import parse_documents
from pumice.engine import Engine
from pumice.engine.eviction_marks import MARK
from pumice.policy import load_policy
from pumice.sim.cluster.patches import merged
from tests.support import claims, sharing, topology, yunikorn
from tests.support.cli import simulate
from tests.support.configs import policy_of
from tests.support.driver import Driver, decoded
from tests.support.manifests import GROUP_ANNOTATION, gang, member, node, pod, pod_group

PREEMPTING = policy_of(sharing.tiers("preempt, reclaim", second=["proportion"]))
RECLAIMING = policy_of(sharing.tiers("preempt, reclaim", second=["capacity"]))
GATE = "scheduling.volcano.sh/queue-allocation-gate"
RUNNING = {"status": {"phase": "Running"}}


def start(driver, policy=PREEMPTING):
    """As a new process would, from the objects alone."""
    for each in list(driver.engine.store.of(POD).values()):  # the dead one must not be held to what it never saw done
        driver.engine.forget(each)
    driver.engine = Engine(policy, controllers=False, live=True, marks_victims=True)
    for manifest in driver.objects.values():
        driver.engine.observe(decoded(manifest))
    return driver


def of_type(sort, effects):
    return [effect for effect in effects if isinstance(effect, sort)]


def marked(driver):
    pods = (each["metadata"] for (kind, _), each in driver.objects.items() if kind == "Pod")
    return sorted(each["name"] for each in pods if MARK in each.get("annotations", {}))


@pytest.fixture
def contested():
    """One pod needs the room of one member, and so the whole gang must go. It has just been nominated."""
    driver = start(Driver(node("n1", 3), *gang("low", 3, nodeName="n1", **RUNNING), pod("high", priority=9)))
    driver.step()
    return driver


def test_no_member_is_deleted_until_all_are_marked(contested):
    first = contested.engine.run(contested.now)
    *some, last = of_type(Patch, first)
    contested.perform(some)
    contested.engine.failed(last, Failure.UNAVAILABLE, "", contested.now)
    contested.now += 1
    again = contested.engine.run(contested.now)
    contested.perform(again)

    assert of_type(Evict, first + again) == []
    assert marked(contested) == ["low-0", "low-1", "low-2"]
    contested.settle()
    assert sorted(contested.evicted) == ["low-0", "low-1", "low-2"]


@pytest.mark.parametrize(("marks", "deletions"), [(1, 0), (3, 0), (3, 1), (3, 2)])
def test_a_new_leader_finishes_the_eviction_of_a_gang(contested, marks, deletions):
    contested.perform(of_type(Patch, contested.engine.run(contested.now))[:marks])
    contested.perform(of_type(Evict, contested.engine.run(contested.now))[:deletions])
    contested.delete("Pod", *contested.evicted)

    start(contested).settle()

    assert sorted(contested.evicted) == ["low-0", "low-1", "low-2"]


@pytest.mark.parametrize("mishap", ["a crash", "a refusal"])
@pytest.mark.parametrize("size", [3, 4])
def test_a_surplus_member_whose_eviction_is_under_way_is_not_left_behind_by_its_gang(size, mishap):
    members = gang("low", size, min_member=size - 1, nodeName="n1", **RUNNING)
    driver = start(Driver(node("n1", size), *members, pod("high", priority=9)))
    driver.step()
    [under_way] = of_type(Evict, driver.engine.run(driver.now))
    driver.apply(pod("as-high", priority=9))
    driver.settle()
    driver.delete("Pod", *driver.evicted)

    if mishap == "a crash":
        start(driver)
    else:
        driver.engine.failed(under_way, Failure.REFUSED, "no", driver.now)
    driver.settle()
    driver.settle(after=30)

    assert len(driver.evicted) == size


def test_a_standby_does_not_act_on_a_mark_that_was_taken_back():
    standby = start(Driver(node("n1", 3), *gang("low", 3, nodeName="n1", **RUNNING)))
    uid = standby.objects["Pod", "low-0"]["metadata"]["uid"]
    standby.patch("Pod", "low-0", metadata={"annotations": {MARK: uid}})
    standby.patch("Pod", "low-0", metadata={"annotations": {MARK: None}})

    standby.settle()

    assert standby.evicted == []


def test_a_victim_that_was_neither_bound_nor_deleted_loses_its_mark():
    driver = start(Driver(node("n1", 2), *gang("low", 2)))
    binds = of_type(Bind, driver.engine.run(driver.now))
    driver.apply(pod("high", 2, priority=9))
    driver.step()  # the nomination
    driver.step()  # the marks
    effects = driver.engine.run(driver.now)
    assert marked(driver) == ["low-0", "low-1"]
    for refused in (*of_type(Evict, effects), *binds):
        driver.engine.failed(refused, Failure.REFUSED, "no", driver.now)
    driver.settle(after=1)

    driver.settle(after=30)

    assert (marked(driver), driver.evicted) == ([], [])


def test_a_mark_that_was_copied_from_another_pod_means_nothing():
    driver = Driver(node("n1", 3), *gang("low", 3, nodeName="n1", **RUNNING))
    driver.patch("Pod", "low-0", metadata={"annotations": {MARK: "another-uid"}})

    start(driver).settle()

    assert driver.evicted == []


@pytest.mark.parametrize(
    ("refusals", "evicted"),
    [
        pytest.param(1, 3, id="a gang that is left in part is evicted later"),
        pytest.param(3, 0, id="one that is left whole loses its marks"),
    ],
)
def test_refused_deletions(contested, refusals, evicted):
    contested.step()
    evictions = of_type(Evict, contested.engine.run(contested.now))
    contested.perform(evictions[refusals:])
    for evict in evictions[:refusals]:
        contested.engine.failed(evict, Failure.REFUSED, "no", contested.now)
    contested.delete("Pod", "high")

    contested.settle(after=30)

    assert (len(contested.evicted), len(marked(contested))) == (evicted, evicted)


def test_a_mark_is_taken_back_though_that_is_refused_at_first(contested):
    contested.step()
    for evict in of_type(Evict, contested.engine.run(contested.now)):
        contested.engine.failed(evict, Failure.REFUSED, "no", contested.now)
    contested.delete("Pod", "high")
    contested.settle()
    contested.now += 30
    for patch in of_type(Patch, contested.engine.run(contested.now)):
        contested.engine.failed(patch, Failure.REFUSED, "no", contested.now)

    contested.settle(after=30)

    assert (marked(contested), contested.evicted) == ([], [])


@pytest.mark.parametrize(
    "awaited",
    [
        pytest.param(pod_group("g", 1), id="a group's phase"),
        pytest.param(pod("p", schedulingGates=[{"name": GATE}]), id="the lifting of a gate"),
    ],
)
def test_a_refused_patch_is_made_again_after_longer_and_longer_waits(awaited):
    driver = start(Driver(node("n1"), sharing.queue("default"), awaited))
    [refused] = driver.engine.run(driver.now)
    first, waits = refused.patch, []

    for _ in range(8):
        driver.engine.failed(refused, Failure.REFUSED, "a webhook said no", driver.now)
        waits.append(driver.engine.next_wake - driver.now)
        driver.now += waits[-1]
        assert driver.engine.run(driver.now - 0.5) == []
        [refused] = driver.engine.run(driver.now)
        assert refused.patch == first

    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]


@pytest.mark.parametrize(
    ("victims_queue", "winner"),
    [
        pytest.param("lender", "nominee", id="reclaimed room is kept against any priority"),
        pytest.param("owner", "urgent", id="preempted room goes to a higher priority"),
    ],
)
def test_reserved_room_after_a_restart(victims_queue, winner):
    victim = sharing.pod("victim", 2, queue=victims_queue, on="n1", **RUNNING)
    nominee = pod("nominee", 2, annotations={sharing.QUEUE: "owner"}, priority=1)
    driver = start(Driver(node("n1", 2), sharing.queue("lender"), sharing.queue("owner", deserved=2)), RECLAIMING)
    driver.apply(victim, nominee)
    driver.settle()
    assert driver.evicted == ["victim"]

    urgent = pod("urgent", 2, annotations={sharing.QUEUE: "owner"}, priority=9, preemptionPolicy="Never")
    start(driver, RECLAIMING).apply(urgent)
    driver.settle()
    driver.delete("Pod", "victim")

    assert driver.step() == [(winner, "n1")]
    driver.settle()


def test_an_allocation_that_lands_late_does_not_put_two_pods_on_a_device():
    objects = claims.GPU_CLASS, *claims.gpu_node("n1", 1), claims.claim("first"), claims.claim("late")
    driver = Driver(*objects, pod("a", **claims.using("first")))
    assert driver.settle() == {"a": "n1"}
    allocation = driver.objects["ResourceClaim", "first"]["status"]["allocation"]

    driver.patch("ResourceClaim", "late", status={"allocation": allocation})
    driver.apply(pod("b", **claims.using("late")))

    assert driver.settle() | driver.settle(after=60) == {}
    assert claims.devices_of(driver.objects["ResourceClaim", "late"]) == []


def test_a_gated_gang_does_not_wait_for_pods_that_wait_for_its_claim():
    in_team = {"queue": "team", "minResources": {"cpu": "2"}}
    admitted = pod_group("first", 1, **in_team) | {"status": {"phase": "Inqueue"}}
    let_through = pod("b", 2, annotations={GATE: "true", GROUP_ANNOTATION: "second"})
    gated = member("first", "a", 2, schedulingGates=[{"name": GATE}])
    objects = node("n1"), sharing.queue("team", capability=2), admitted, pod_group("second", 1, **in_team)

    assert Driver(*objects, let_through, gated).settle() == {"a": "n1"}


def test_a_pod_that_joins_a_group_while_its_victim_leaves_is_not_held_back_by_its_own_nomination():
    victim, in_team = sharing.pod("victim", 2, queue="team", on="n1", **RUNNING), {sharing.QUEUE: "team"}
    objects = node("n1", 2), sharing.queue("team", capability=2), victim, pod("p", 2, annotations=in_team, priority=9)
    driver = Driver(*objects, policy=PREEMPTING)
    driver.settle()

    driver.apply(pod_group("automatic", 1, queue="team", minResources={"cpu": "2"}))
    driver.patch("Pod", "p", metadata={"annotations": {GROUP_ANNOTATION: "automatic"}})
    driver.settle()
    driver.delete("Pod", "victim")

    assert driver.settle() == {"p": "n1"}


def test_reclaim_is_tried_again_when_a_lender_takes_more():
    def loan(name, **keywords):
        return sharing.pod(name, 2, queue="lender", **keywords)

    queues = sharing.queue("lender", deserved=2), sharing.queue("owner", deserved=4)
    loans = [loan(name, on="n1", **RUNNING) for name in "ab"]
    objects = node("n1", 4), node("n2", 2), *queues, *loans, sharing.pod("big", 4, queue="owner")
    driver = Driver(*objects, policy=RECLAIMING)
    driver.settle()
    assert driver.evicted == []

    driver.apply(loan("c"))
    driver.settle()

    assert sorted(driver.evicted) == ["a", "b"]


def test_a_pod_preempts_one_that_came_after_it_once_that_would_do():
    driver = Driver(node("n1", 4), pod("peer", 2, priority=5, nodeName="n1", **RUNNING), pod("big", 4, priority=5))
    driver.settle()
    driver.apply(pod("small", 2))
    assert driver.settle() == {"small": "n1"}

    driver.delete("Pod", "peer")
    driver.settle()

    assert driver.evicted == ["small"]


def test_a_pod_reclaims_from_one_that_was_nominated_once_it_is_placed():
    queues = sharing.queue("lender", deserved=1), sharing.queue("owner", deserved=4)
    pods = (
        sharing.pod("other", 2, "high", queue="lender", on="n1"),
        sharing.pod("victim", 2, "low", queue="lender", on="n1", grace=10),
        sharing.pod("loan", 2, "high", queue="lender", at="1s"),
        sharing.pod("owed", 4, queue="owner", at="2s"),
    )
    config = sharing.tiers("preempt, reclaim", second=["capacity"])

    result = simulate([node("n1", 4), *sharing.CLASSES, *queues, *pods], config=config)

    assert sharing.running(result) == {"owed": 1}


def test_a_reservation_does_not_take_the_room_of_a_member_whose_binding_failed():
    sla = {"name": "sla", "arguments": {"sla-waiting-time": "1s"}}
    driver = Driver(node("n1", 2), node("n2", 2), *gang("g", 2, 2), policy=policy_of(sharing.tiers("backfill", [sla])))
    driver.refusing = {"n2"}
    driver.settle()
    driver.apply(*gang("overdue", 2, 2))
    driver.settle(after=2)

    driver.refusing = set()

    assert driver.settle(after=10) == {"g-1": "n2"}


def test_a_task_group_keeps_its_minimum_when_a_binding_fails():
    members = yunikorn.app("app", "root.q", 2, 2, notes=yunikorn.task_groups("all", all=(2, 2)))
    driver = Driver(node("n1", 2), node("n2", 2), *members, policy=policy_of(yunikorn.queues_yaml(yunikorn.queue("q"))))
    driver.refusing = {"n2"}
    driver.settle()
    driver.apply(*yunikorn.app("rival", "root.q", 1, 2, priority=9))

    driver.refusing = set()

    assert driver.settle(after=1) == {"app-1": "n2"}


def test_a_member_whose_binding_failed_goes_before_a_pod_that_has_reserved_its_node():
    members = yunikorn.app("app", "root.q", 2, 2, notes=yunikorn.task_groups("all", all=(2, 2)))
    driver = Driver(node("n1", 2), node("n2", 2), *members, policy=policy_of(yunikorn.queues_yaml(yunikorn.queue("q"))))
    driver.refusing = {"n2"}
    driver.settle()
    driver.apply(*yunikorn.app("rival", "root.q", 1, 2, priority=9))
    driver.settle(after=3)

    driver.refusing = set()

    assert driver.settle(after=10) == {"app-1": "n2"}


def test_the_last_member_of_a_task_group_is_evicted_again_after_a_refusal():
    members = yunikorn.app("app", "root.q", 2, notes=yunikorn.task_groups("all", all=(2, 1)), nodeName="n1", **RUNNING)
    driver = Driver(node("n1"), *members)
    uid = driver.objects["Pod", "app-0"]["metadata"]["uid"]
    driver.patch("Pod", "app-0", metadata={"annotations": {MARK: uid}})
    start(driver, policy_of(yunikorn.queues_yaml(yunikorn.queue("q")))).step()
    done, refused = of_type(Evict, driver.engine.run(driver.now))
    driver.perform([done])
    driver.engine.failed(refused, Failure.REFUSED, "no", driver.now)
    driver.settle()

    driver.settle(after=30)

    assert sorted(driver.evicted) == ["app-0", "app-1"]


def test_the_queue_that_keeps_past_use_under_yunikorn_holds_no_job_back():
    config = yunikorn.queues_yaml(yunikorn.queue("q"))
    root = sharing.queue("root", state="Open")

    result = simulate([node("n1"), root, sharing.job("j", 1, queue="root.q")], config=config)

    assert sharing.running(result) == {"j": 1}


def test_a_pod_reclaims_on_a_node_that_is_held_for_the_lender():
    config = json.dumps(sharing.tiers("reclaim", second=["capacity"])) + '\n---\n{"presets": ["short-waits"]}'
    queues = sharing.queue("lender", deserved=1, priority=1), sharing.queue("owner", deserved=3)
    loans = [sharing.pod(f"loan-{index}", 2, queue="lender", on="n1", **RUNNING) for index in range(2)]
    policy = load_policy(parse_documents(config, "config"))[0]
    driver = Driver(node("n1", 4), *queues, *loans, sharing.pod("large", 4, queue="lender"), policy=policy)
    driver.settle()

    driver.apply(sharing.pod("owed", 2, queue="owner"))
    driver.settle()

    assert len(driver.evicted) == 1


def test_reclaim_is_tried_again_when_a_lender_comes_to_deserve_less():
    hosts = "n1", "n1", "n2"
    loans = [sharing.pod(f"loan-{index}", 2, queue="lender", on=on, **RUNNING) for index, on in enumerate(hosts)]
    queues = sharing.queue("lender"), sharing.queue("owner", weight=10), sharing.queue("third", weight=10)
    nodes = node("n1", 4), node("n2", 2), node("n3", 2)
    driver = Driver(*nodes, *queues, *loans, sharing.pod("big", 4, queue="owner"), policy=PREEMPTING)
    driver.settle()
    assert driver.evicted == []

    driver.apply(sharing.pod("unplaceable", 2, queue="third", nodeSelector={"no": "where"}))
    driver.settle()

    assert sorted(driver.evicted) == ["loan-0", "loan-1"]


def test_a_reservation_does_not_take_the_quota_of_a_member_whose_binding_failed():
    sla = {"name": "sla", "arguments": {"sla-waiting-time": "1s"}}
    objects = node("n1", 2), node("n2", 2), sharing.queue("default", capability=4), *gang("g", 2, 2)
    driver = Driver(*objects, policy=policy_of(sharing.tiers("backfill", [sla], ["capacity"])))
    driver.refusing = {"n2"}
    driver.settle()
    driver.apply(*gang("overdue", 2, 2))
    driver.settle(after=2)

    driver.refusing = set()

    assert driver.settle(after=10) == {"g-1": "n2"}


def test_a_group_that_is_held_back_is_admitted_once_another_queue_borrows():
    queues = sharing.queue("default", deserved=1), sharing.queue("owner", deserved=4)
    held = pod_group("held", 1, queue="owner", minResources={"cpu": "2"})
    claim = pod_group("claim", 1, queue="owner", minResources={"cpu": "4"}) | {"status": {"phase": "Inqueue"}}
    queues[1]["spec"]["capability"] = {"cpu": "4"}
    driver = Driver(node("n1", 8), *queues, claim, held, policy=RECLAIMING)
    assert driver.status("PodGroup", "held")["phase"] == "Pending"

    driver.apply(pod("loan", 2))

    assert driver.status("PodGroup", "held")["phase"] == "Inqueue"


def test_a_nominated_pod_that_is_reclaimed_before_it_is_bound_lets_its_room_go():
    queues = sharing.queue("lender", deserved=1), sharing.queue("owner", deserved=4)
    loan = sharing.pod("loan", 4, queue="lender", status={"nominatedNodeName": "n1"})
    driver = Driver(node("n1", 4), *queues, loan, policy=RECLAIMING)
    driver.apply(sharing.pod("owed", 4, queue="owner"))

    binds = driver.settle()

    assert (binds, driver.evicted) == ({"owed": "n1"}, [])


def test_a_gated_member_is_let_through_beside_one_that_is_nominated():
    nominee = pod("a", 2, annotations={GATE: "true", GROUP_ANNOTATION: "g"}, status={"nominatedNodeName": "n1"})
    gated = member("g", "b", 2, schedulingGates=[{"name": GATE}])
    objects = node("n1", 4), sharing.queue("team", capability=4), pod_group("g", 2, queue="team"), nominee, gated

    assert Driver(*objects, policy=PREEMPTING).settle() == {"a": "n1", "b": "n1"}


def test_after_a_restart_a_partly_bound_gang_has_its_quota_before_a_nominee():
    members = member("g", "g-0", 2, nodeName="n1", **RUNNING), member("g", "g-1", 2)
    nominee = pod("nominee", 2, status={"nominatedNodeName": "n2"})
    driver = Driver(node("n1", 4), node("n2", 2), sharing.queue("default", capability=4), pod_group("g", 2))
    driver.apply(*members, nominee)

    assert start(driver, RECLAIMING).settle() == {"g-1": "n1"}


def test_after_a_restart_a_nominee_whose_victim_still_runs_leaves_a_partly_bound_gang_its_node():
    members = member("g", "g-0", 2, nodeName="n1", priority=5, **RUNNING), member("g", "g-1", 2, priority=5)
    nominee = pod("nominee", 2, priority=5, status={"nominatedNodeName": "n2"})
    driver = Driver(node("n1", 2), node("n2", 4), pod_group("g", 2), pod("victim", 2, nodeName="n2", **RUNNING))
    driver.apply(*members, nominee)

    assert (start(driver).settle(), driver.evicted) == ({"g-1": "n2"}, ["victim"])


def test_a_new_leader_goes_on_counting_the_time_for_which_a_binding_is_refused():
    driver = start(Driver(node("n1"), node("n2"), *gang("big", 2, 4)))
    driver.refusing = {"n2"}
    driver.report()
    driver.now += 500
    start(driver).settle()
    driver.settle(after=90)
    assert driver.evicted == []

    driver.settle(after=10)

    assert driver.evicted == ["big-0"]


def test_the_nomination_of_a_refused_member_ends_once_its_gang_is_short_of_pods():
    driver = Driver(node("n1", 1), node("n2", 1), node("n3", 1), *gang("big", 3))
    driver.patch("Pod", "big-2", status={"nominatedNodeName": "n3"})
    driver.refusing = {"n3"}
    driver.settle()
    driver.delete("Pod", "big-0")
    driver.settle()
    driver.settle(after=1)

    driver.settle(after=120)

    assert "nominatedNodeName" not in driver.objects["Pod", "big-2"]["status"]


def test_a_new_leader_evicts_a_backfilled_pod_that_overruns():
    def says(seconds):
        return {"annotations": {"scheduling.pumice/expected-run-time": f"{seconds}s"}}

    policy = policy_of({"presets": ["short-waits"]})
    driver = start(Driver(node("n1", 4), pod("first", 2, **says(500))), policy)
    driver.settle()
    driver.apply(pod("big", 4, **says(50)))
    driver.settle()
    driver.apply(pod("liar", 2, **says(10)))
    assert driver.settle(after=1) == {"liar": "n1"}

    start(driver, policy).settle(after=100)
    driver.delete("Pod", "first")
    driver.settle(after=400)

    assert driver.evicted == ["liar"]


def test_a_gang_does_not_start_in_another_rack_until_its_evicted_members_are_deleted():
    group, running, waiting = topology.close_gang("low", 2, topology.hard(1), min_member=1)
    running = merged(running, {"spec": {"nodeName": "a1"}} | RUNNING)
    high = pod("high", priority=9, nodeSelector={"kubernetes.io/hostname": "a1"})
    driver = start(Driver(*topology.network({"a": 1, "b": 1}), group, running, waiting, high))

    assert driver.step() == []
    effects = driver.engine.run(driver.now)
    assert ([each.pod.name for each in of_type(Evict, effects)], of_type(Bind, effects)) == (["low-0"], [])

    driver.perform(effects)
    assert driver.settle() == {"low-1": "b1"}


def test_a_victim_may_go_while_its_eviction_waits_for_the_nomination():
    members = gang("low", 3, min_member=1, nodeName="n1", **RUNNING)
    driver = start(Driver(node("n1", 3), *members, pod("high", priority=9)))
    nominations = driver.engine.run(driver.now)
    driver.delete("Pod", "low-2")
    driver.perform(nominations)
    effects = driver.engine.run(driver.now)
    driver.perform(of_type(Bind, effects))
    assert [each.pod.name for each in of_type(Evict, effects)] == ["low-2"]

    driver.apply(pod("as-high", priority=9))
    driver.settle()

    assert driver.evicted == ["low-1"]


def test_room_that_is_kept_for_an_overdue_pod_does_not_pass_to_a_group_that_is_not_overdue():
    sla = {"name": "sla", "arguments": {"sla-waiting-time": "1m"}}
    running = [pod("same", 2, nodeName="n1", **RUNNING), pod("low", 4, priority=-1, nodeName="n2", **RUNNING)]
    driver = Driver(node("n1", 4), node("n2", 4), *running, pod("a", 4), pod("b", 4))
    start(driver, policy_of(sharing.tiers("preempt", second=[sla]))).settle(after=60)
    driver.apply(pod("small", 2))
    assert (driver.settle(), driver.evicted) == ({}, ["low"])

    driver.apply(pod_group("both", 1))
    for name in "ab":
        driver.patch("Pod", name, metadata={"annotations": {GROUP_ANNOTATION: "both"}})

    assert driver.settle() == {"small": "n1"}


def test_a_victim_whose_binding_failed_keeps_its_room_until_its_gang_is_marked():
    driver = start(Driver(node("n1", 1), node("n2", 2), *gang("low", 3)))
    driver.refusing = {"n2"}
    driver.settle()
    driver.apply(pod("high", 2, priority=9))
    nominations = driver.engine.run(driver.now)
    driver.refusing = set()

    assert driver.settle(after=5) == {}

    driver.perform(nominations)
    driver.settle()
    assert sorted(driver.evicted) == ["low-0", "low-1", "low-2"]


def test_a_nomination_is_withdrawn_though_that_is_refused_at_first():
    driver = start(Driver(node("n1", 1), pod("low", nodeName="n1", **RUNNING), pod("high", priority=9)))
    driver.settle()
    driver.patch("Node", "n1", spec={"unschedulable": True})
    [withdrawal] = of_type(Nominate, driver.engine.run(driver.now))
    driver.engine.failed(withdrawal, Failure.REFUSED, "no", driver.now)

    driver.settle(after=60)

    assert "nominatedNodeName" not in driver.objects["Pod", "high"]["status"]


def test_a_nomination_that_lands_late_is_withdrawn_with_the_room_that_was_kept_for_its_pod():
    sla = {"name": "sla", "arguments": {"sla-waiting-time": "1m"}}
    driver = Driver(node("n1", 4), node("n2", 1), pod("running", 2, nodeName="n1", **RUNNING), pod("overdue", 4))
    start(driver, policy_of(sharing.tiers("preempt", second=[sla]))).settle(after=60)
    driver.patch("Pod", "overdue", status={"nominatedNodeName": "n2"})
    driver.patch("Node", "n1", spec={"unschedulable": True})

    driver.settle()

    assert "nominatedNodeName" not in driver.objects["Pod", "overdue"]["status"]
