"""A gang keeps its room while its pods are replaced, and only for as long as they can come."""

import copy

import pytest

from pumice.api.times import format_time
from pumice.engine import Engine
from pumice.framework.faults import suspects
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.scheduler.restarts import restarts
from tests.support import sharing, yunikorn
from tests.support.cli import explain, simulate
from tests.support.configs import policy_of
from tests.support.driver import START, Driver
from tests.support.manifests import coscheduled_gang, gang, member, node, pod, pod_group
from tests.support.reservations import HOUR, RUN_TIME, reservation
from tests.support.volcano import command

RESTART = [{"events": ["PodEvicted", "PodFailed"], "action": "RestartJob"}]
OPERATOR = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "big", "uid": "u", "controller": True}
NO_PREEMPTION = sharing.tiers("backfill", second=["capacity"])


def at(manifest, **times):
    notes = {f"sim.pumice/{name.replace('_', '-')}": time for name, time in times.items()}
    manifest["metadata"].setdefault("annotations", {}).update(notes)
    return manifest


def big(*, slow=120, policies=RESTART, **keywords):
    """Three pods, of which the last is slow to go."""
    job = sharing.job("big", 2, 4, grace=5, **{"queue": "a"} | keywords)
    last = copy.deepcopy(job["spec"]["tasks"][0]) | {"name": "z", "replicas": 1, "minAvailable": 1}
    last["template"]["spec"]["terminationGracePeriodSeconds"] = slow
    job["spec"] |= {"tasks": [*job["spec"]["tasks"], last], "minAvailable": 3, "policies": policies}
    return job


def setting(*, spare="1010s", capability=None):
    """The first node fails at 1,000 s."""
    nodes = [at(node("n0"), delete_at="1000s"), node("n1"), node("n2")]
    queues = sharing.queue("a", capability=capability), sharing.queue("b")
    return [*sharing.CLASSES, *queues, *nodes, *([at(node("spare"), submit_at=spare)] if spare else [])]


def bindings(result, job):
    return [each["time"] for each in result["events"] if each["type"] == "Bound" and each["name"].startswith(job)]


def test_a_node_that_comes_free_during_a_restart_goes_to_the_gang():
    result = simulate([*setting(), big(), sharing.pod("other", 4, queue="b", at="10s")], config=NO_PREEMPTION)

    assert sharing.running(result) == {"big": 3}
    assert max(bindings(result, "big")) == 1120


def test_the_quota_is_kept_too():
    objects = [
        *setting(spare="1s", capability=12),
        node("roomy", 3),
        big(),
        sharing.pod("other", 3, queue="a", at="10s"),
    ]

    assert sharing.running(simulate(objects, config=NO_PREEMPTION)) == {"big": 3}


def test_an_overdue_job_does_not_take_the_quota_of_a_gang_that_restarts():
    waiting_time = {"volcano.sh/sla-waiting-time": "1m"}
    overdue = sharing.pod("overdue", 3, queue="a", at="10s", notes=waiting_time)
    ends = sharing.pod("ends", 3, queue="b", on="roomy", run_for="600s")
    takes_the_quota = sharing.pod("direct", 1, queue="a", on="small", at="500s")
    objects = [*setting(capability=15), node("roomy", 3), node("small", 1), ends, big(), overdue, takes_the_quota]

    result = simulate(objects, config=sharing.tiers("backfill", second=["capacity", "sla"]))

    assert sharing.running(result) == {"big": 3, "direct": 1}


def test_a_gang_that_cannot_be_made_whole_gives_up_each_node_ten_minutes_after_it_came_free():
    others = [sharing.pod(f"other-{index}", 4, queue="b", at="10s") for index in range(2)]

    result = simulate([*setting(spare=None), big(), *others], config=NO_PREEMPTION)

    assert bindings(result, "other") == [1605, 1720]


@pytest.mark.parametrize(
    ("grace", "job", "start"),
    [pytest.param(3600, "big", 4600, id="an hour"), pytest.param(86400, "other", 1600, id="but not a day")],
)
def test_the_room_is_kept_while_a_member_takes_long_to_go(grace, job, start):
    objects = [*setting(), big(slow=grace), sharing.pod("other", 4, queue="b", at="10s")]

    assert max(bindings(simulate(objects, config=NO_PREEMPTION), job)) == start


@pytest.mark.parametrize(
    ("config", "labels", "running"),
    [
        pytest.param(None, None, {"urgent": 1}, id="it could evict the gang"),
        pytest.param(NO_PREEMPTION, None, {"big": 3}, id="nothing is preempted"),
        pytest.param(None, {"volcano.sh/preemptable": "false"}, {"big": 3}, id="the gang is protected"),
    ],
)
def test_a_higher_priority_is_kept_out_unless_it_could_evict_the_gang(config, labels, running):
    urgent = sharing.pod("urgent", 4, "high", queue="a", at="1020s")

    result = simulate([*setting(), big(priority="low", labels=labels), urgent], config=config)

    assert sharing.running(result) == running
    assert not sharing.evicted(result)


@pytest.mark.parametrize("ending", ["deleted", "aborted", "failed"])
def test_nothing_is_kept_for_pods_that_will_not_come(ending):
    job, commands = big(policies=[]), []
    if ending == "deleted":
        at(job, delete_at="100s")
    elif ending == "aborted":
        commands.append(command("AbortJob", "big", submit_at="100s"))
    else:
        at(job["spec"]["tasks"][0]["template"], run_for="105s", exit_code="1")

    result = simulate([*setting(), job, *commands, sharing.pod("other", 4, queue="b", at="10s")], config=NO_PREEMPTION)

    assert bindings(result, "other")[0] == 105


def test_an_evicted_gang_keeps_nothing():
    urgent = sharing.pod("urgent", 4, "high", queue="a", at="100s")

    result = simulate(
        [*setting(), big(priority="low"), urgent, sharing.pod("other", 4, queue="b", at="101s")], until="300s"
    )

    assert sharing.running(result) == {"urgent": 1, "other": 1}


def operators(name, cpu=4):
    made = member("big", name, cpu)
    made["metadata"]["ownerReferences"] = [OPERATOR]
    return made


def after_its_operator_deleted_its_pods():
    driver = Driver(node("n1"), node("n2"), pod_group("big", 2), operators("big-a"), operators("big-b"))
    driver.settle()
    driver.apply(pod("other", 4))
    driver.delete("Pod", "big-a", "big-b")
    assert driver.settle() == {}
    return driver


def test_an_operators_new_pods_go_back_to_the_same_nodes():
    driver = after_its_operator_deleted_its_pods()
    assert "which is restarting" in driver.why_waiting("other")[1]
    driver.now += 50
    driver.apply(operators("big-c"))
    assert driver.settle() == driver.settle(after=500) == {}

    driver.apply(node("a-new-one", 64), operators("big-d"))

    assert driver.settle() == {"big-c": "n1", "big-d": "n2", "other": "a-new-one"}


def test_an_operator_that_makes_no_new_pod_keeps_the_room_for_a_minute():
    driver = after_its_operator_deleted_its_pods()

    assert driver.settle(after=59) == {}
    assert driver.settle(after=1).keys() == {"other"}


def test_an_operator_that_deletes_the_group_too_keeps_nothing():
    driver = after_its_operator_deleted_its_pods()

    driver.delete("PodGroup", "big")

    assert driver.settle().keys() == {"other"}


def a_running_job(*more, live=False):
    """Returns the driver, and a maker of the Job's pods."""
    job = sharing.job("big", 2, 4) | {"status": {"state": {"phase": "Running"}}}
    driver = Driver(node("n1"), node("n2"), job, *more, live=live)
    uid = driver.objects["Job", "big"]["metadata"]["uid"]

    def owned(name):
        made = member("big", name, 4)
        owner = {"apiVersion": job["apiVersion"], "kind": "Job", "name": "big", "uid": uid, "controller": True}
        return made | {"metadata": made["metadata"] | {"ownerReferences": [owner]}}

    driver.apply(pod_group("big", 2), owned("big-a"), owned("big-b"))
    driver.settle()
    driver.apply(pod("other", 4))
    return driver, owned


def test_a_job_keeps_its_room_while_its_group_is_made_again():
    driver, owned = a_running_job()

    driver.delete("Pod", "big-a", "big-b")
    driver.delete("PodGroup", "big")
    assert driver.settle() == driver.settle(after=300) == {}
    driver.apply(pod_group("big", 2), owned("big-c"), owned("big-d"))

    assert driver.settle().keys() == {"big-c", "big-d"}


def test_the_next_leader_keeps_the_node_that_took_the_place_of_a_drained_one():
    driver, _ = a_running_job(sharing.queue("default"), live=True)
    drained = driver.objects["Pod", "big-a"]["spec"]["nodeName"]
    driver.delete("Pod", "big-a", "big-b")
    driver.settle()
    driver.patch("Node", drained, spec={"unschedulable": True})
    driver.apply(node("spare"))
    assert driver.settle() == {}

    driver.engine = Engine(DEFAULT_POLICY, live=True, controllers=False)
    driver.apply(*driver.objects.values())

    assert driver.settle() == {}


@pytest.mark.parametrize("pod_goes_first", [False, True])
def test_a_job_that_is_scaled_down_keeps_nothing(pod_goes_first):
    driver, _ = a_running_job()
    if pod_goes_first:
        driver.delete("Pod", "big-b")
        assert driver.settle() == {}

    driver.patch("Job", "big", spec=sharing.job("big", 1, 4)["spec"])
    driver.apply(pod_group("big", 1))
    if not pod_goes_first:
        driver.delete("Pod", "big-b")

    assert driver.settle().keys() == {"other"}


def test_a_fault_in_following_a_restart_is_blamed_on_its_gang(monkeypatch):
    driver, _ = a_running_job()
    driver.delete("Pod", "big-b")
    monkeypatch.setattr(restarts, "expected_back", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError) as fault:
        driver.settle()

    assert list(map(repr, suspects(fault.value))) == ["PodGroup default/big"]


def test_a_yunikorn_application_keeps_the_room_of_a_pod_that_its_controller_replaces():
    pods = yunikorn.app("big", "root.default", 3, 4, notes=yunikorn.task_groups("all", all=(2, 4)))
    for each in pods:
        each["metadata"]["ownerReferences"] = [OPERATOR]
    policy = policy_of(yunikorn.queues_yaml(yunikorn.queue("default")))
    driver = Driver(node("n1"), node("n2"), *pods[:2], policy=policy)
    nodes = driver.settle()
    driver.apply(*yunikorn.app("other", "root.default", 1, 4))
    driver.settle()
    driver.settle(after=10)

    driver.delete("Pod", "big-1")
    assert driver.settle() == driver.settle(after=30) == {}
    driver.apply(pods[2])

    assert driver.settle() == {"big-2": nodes["big-1"]}


def test_a_gang_that_comes_back_larger_is_not_first_in_line():
    driver = after_its_operator_deleted_its_pods()
    driver.apply(pod_group("big", 3), *map(operators, ["big-c", "big-d", "big-e"]))
    driver.patch("Pod", "other", spec={"priority": 1})
    driver.apply(node("n3"))

    assert driver.settle() == {"other": "n3"}


def test_explain_counts_on_the_room_of_pods_that_are_terminating():
    old = [operators(f"big-{index}") for index in range(2)]
    for index, each in enumerate(old):
        each["spec"] |= {"nodeName": f"n{index}", "terminationGracePeriodSeconds": 30 + 60 * index}
        each["metadata"]["deletionTimestamp"] = f"2026-01-01T00:0{index}:30Z"
    objects = [node("n0"), node("n1"), pod_group("big", 2), *old, operators("big-c"), operators("big-d")]

    answer = explain([*sharing.CLASSES, *objects, sharing.pod("other", 4, "high")], config=NO_PREEMPTION)

    [job] = [each for each in answer["jobs"] if "big" in each["name"]]
    assert job["start"]["inSeconds"] == 90


def test_a_gang_whose_binding_goes_on_being_refused_says_so_and_is_released():
    driver = Driver(node("n1"), node("n2"), *gang("big", 2, 4))
    driver.refusing = {"n2"}
    for _ in range(60):
        driver.settle(after=10)
        status = driver.status("PodGroup", "big")
        assert status["phase"] != "Running"
        assert status["conditions"][0]["reason"] == "BindingRefused"
    assert "pod big-1 was refused" in status["conditions"][0]["message"]
    assert not driver.evicted

    driver.settle(after=10)
    assert driver.evicted == ["big-0"]

    driver.refusing = set()
    driver.delete("Pod", "big-0")
    driver.apply(member("big", "big-0", 4))
    assert driver.settle(after=30) == {}
    assert "tried again after 10 minutes" in driver.why_waiting("big-0")[1]
    assert driver.settle(after=570).keys() == {"big-0", "big-1"}
    assert driver.status("PodGroup", "big")["phase"] == "Running"


def test_a_preemptor_whose_binding_goes_on_being_refused_gives_back_the_room_that_it_took():
    victims = [pod(f"low-{index}", 4, nodeName=f"n{index}") for index in range(4)]
    urgent = [*gang("big", 4, 4, priority=1000), pod_group("big", 4, priorityClassName="high")]
    driver = Driver(*sharing.CLASSES, *(node(f"n{index}") for index in range(4)), *victims, *urgent)
    driver.refusing = {"n3"}
    driver.settle()
    driver.delete("Pod", *driver.evicted)
    driver.evicted.clear()

    driver.settle()
    assert driver.status("PodGroup", "big")["conditions"][0]["reason"] == "BindingRefused"
    for _ in range(61):
        assert driver.status("PodGroup", "big")["phase"] != "Running"
        driver.settle(after=10)

    assert len(driver.evicted) == 3


def test_a_refusal_that_passes_costs_the_gang_nothing():
    driver = Driver(node("n1"), node("n2"), *gang("big", 2, 4))
    driver.refusing = {"n2"}
    driver.settle()
    driver.refusing = set()

    assert driver.settle(after=700) == {"big-1": "n2"}
    assert (driver.status("PodGroup", "big")["phase"], driver.evicted) == ("Running", [])


def test_a_refused_member_keeps_its_room_beside_a_nomination():
    pair = coscheduled_gang("pair", 2, 2, priority=5)
    driver = Driver(node("n1", 2), node("n2", 4), pod("old", 2, nodeName="n2"), *pair)
    driver.refusing.add("n2")
    driver.settle()
    driver.apply(pod("urgent", 2, priority=5))
    driver.settle()
    assert driver.evicted == ["old"]
    driver.refusing.clear()

    assert [name.partition("-")[0] for name in driver.settle(after=1)] == ["pair"]


def test_a_member_that_stays_terminating_does_not_keep_the_gang_restarting_for_ever():
    driver = Driver(node("n1"), node("n2"), *gang("big", 2, 4))
    driver.settle()
    driver.patch("Pod", "big-0", metadata={"deletionTimestamp": format_time(driver.now)})
    driver.delete("Pod", "big-1")
    driver.apply(member("big", "big-0-r1", 4), member("big", "big-1", 4), pod("other", 4))

    assert driver.settle() == driver.settle(after=599) == {}
    assert list(driver.settle(after=1)) == ["other"]
    assert not driver.engine.cluster.reservations.by_uid


def test_a_member_that_starts_elsewhere_takes_the_place_of_the_one_that_was_lost():
    job = sharing.job("big", 2, 4, minimum=1) | {"status": {"state": {"phase": "Running"}}}
    driver = Driver(node("n1"), job, pod_group("big", 1))
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {"name": "big", "controller": True}
    for each in member("big", "big-0", 4), member("big", "big-1", 4):
        each["metadata"]["ownerReferences"] = [owner | {"uid": driver.objects["Job", "big"]["metadata"]["uid"]}]
        driver.apply(each)
    assert driver.settle() == {"big-0": "n1"}
    driver.patch("Pod", "big-0", metadata={"deletionTimestamp": format_time(driver.now + 30)})
    driver.apply(node("n2"))
    assert driver.settle() == {"big-1": "n2"}

    driver.delete("Pod", "big-0")
    driver.apply(pod("other", 4))

    assert driver.settle() == {"other": "n1"}


def test_a_lost_member_frees_its_room_on_a_held_node_while_there_is_a_reservation():
    declared = {"annotations": {RUN_TIME: "1h"}}
    old = [member("big", f"big-{index}", 1, nodeName="n1") for index in range(2)]
    booked = reservation("far", format_time(START + 99 * HOUR), 1, rack="none")
    objects = node("n1", 8), node("n2", 1, labels={"rack": "none"}), pod_group("big", 2), *old, booked
    driver = Driver(
        *objects,
        pod("ends", 4, nodeName="n1", **declared),
        pod("large", 5),
        policy=policy_of({"presets": ["short-waits"]}),
    )
    driver.settle()

    driver.patch("Pod", "big-0", metadata={"deletionTimestamp": format_time(driver.now + 30)})
    driver.settle()
    driver.delete("Pod", "big-0", "big-1", "ends", "large")
    driver.delete("PodGroup", "big")
    driver.apply(pod("whole", 8))

    assert driver.settle() == {"whole": "n1"}
