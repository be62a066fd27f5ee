"""What a live engine tells a waiting job of its place in line and why it waits, and what that costs."""

import json

import pytest

from pumice.api.effects import Evict, MarkWaiting, Patch
from pumice.api.place_in_line import PlaceInLine
from pumice.api.privacy import as_seen_from
from pumice.policy import load_policy
from tests.support.driver import Driver
from tests.support.manifests import GPU, gang, node, pod, pod_group, taint
from tests.support.places import conditions, place_of, training
from tests.support.sharing import CLASSES, queue

PACKING, SHORT_WAITS = (load_policy(presets)[0] for presets in (["gpu-packing"], ["gpu-packing", "short-waits"]))


def live(*objects, policy=PACKING):
    driver = Driver(*objects, policy=policy, live=True)
    writes_until_rest(driver)
    return driver


def writes_until_rest(driver):
    writes = []
    for _ in range(50):
        driver.now += 10
        if not (effects := driver.report()) and not driver.report():
            return writes
        writes += effects
    raise AssertionError("it never stops writing")


def reason_of(driver, name):
    return conditions(driver.objects["PodGroup", name]["status"])["Unschedulable"]


def many(count, **keywords):
    return [each for index in range(count) for each in training(f"job{index}", 1, 8, **keywords)]


@pytest.mark.parametrize(
    ("place", "text"),
    [
        (1, "1st in vision"),
        (3, "3rd in vision"),
        (12, "12th in vision"),
        (21, "21st to 50th in vision"),
        (200, "101st to 200th in vision"),
        (9999, "5001st to 10000th in vision"),
    ],
)
def test_a_place_is_exact_at_the_front_and_a_range_behind_it(place, text):
    assert str(PlaceInLine.at("vision", place)) == text
    assert PlaceInLine.read(text) == PlaceInLine.at("vision", place)


def test_each_queue_has_its_own_line_in_the_order_of_scheduling():
    jobs = [*training("a", 1, 8, queue="vision"), *training("b", 1, 8, queue="speech")]
    driver = live(*CLASSES, queue("vision"), queue("speech"), *jobs, *training("c", 1, 8, queue="vision"))

    driver.apply(*training("urgent", 1, 8, queue="vision", priority="high"))
    writes_until_rest(driver)

    places = [str(place_of(driver, name)) for name in ("urgent", "a", "c", "b")]
    assert places == ["1st in vision", "2nd in vision", "3rd in vision", "1st in speech"]


def test_a_job_that_starts_leaves_the_line_and_the_rest_move_up():
    driver = live(*many(3))

    driver.apply(node("n1", gpus=8))
    writes_until_rest(driver)

    assert list(conditions(driver.status("PodGroup", "job0"))) == ["Scheduled"]
    assert [str(place_of(driver, name)) for name in ("job1", "job2")] == ["1st in default", "2nd in default"]


def test_groups_that_are_not_admitted_and_lone_pods_stand_in_the_same_line():
    held = pod_group("held", 1, minResources={"cpu": "3"})
    driver = live(queue("default", capability=2), pod("alone"), *gang("first", 1), held, *gang("last", 1))

    assert [place_of(driver, name).first for name in ("first", "held", "last")] == [2, 3, 4]


@pytest.mark.parametrize(
    "hopeless",
    [
        pytest.param(training("hopeless", 1, 16), id="a pod larger than any node"),
        pytest.param(training("hopeless", 4, 5), id="more pods than the nodes hold"),
        pytest.param(training("hopeless", 3, 8), id="more than its queue's limit"),
        pytest.param([pod_group("hopeless", 1, minResources={GPU: "24"})], id="not admitted, and with no pods"),
    ],
)
def test_a_job_that_can_never_fit_stands_behind_those_that_can(hopeless):
    nodes = [node(f"n{index}", gpus=8) for index in range(3)]
    driver = live(queue("default", capability={GPU: 20}), *nodes, *training("running", 2, 8))

    driver.apply(*hopeless, *training("small", 1, 8))
    writes_until_rest(driver)

    assert [place_of(driver, name).first for name in ("small", "hopeless")] == [1, 2]


def test_a_job_gets_its_place_back_once_there_are_nodes_that_could_hold_it():
    driver = live(node("n1", gpus=8), *training("running", 1, 8))
    driver.apply(*training("large", 2, 8), *training("small", 1, 8))
    writes_until_rest(driver)

    driver.apply(node("n2", gpus=8), pod("other", gpus=8, nodeName="n2"))
    writes_until_rest(driver)

    assert [place_of(driver, name).first for name in ("large", "small")] == [1, 2]


def test_jobs_that_come_between_two_updates_never_share_a_place():
    def places():
        driver.report()
        return [(place := place_of(driver, name)) and place.first for name in ("urgent", "old", "a", "b")]

    driver = Driver(*CLASSES, *training("old", 1, 8), policy=PACKING, live=True)
    driver.report()

    driver.now += 1
    driver.apply(*training("urgent", 1, 8, priority="high"), *training("a", 1, 8), *training("b", 1, 8))

    assert places() == [None, 1, 2, 3]
    driver.now += 10
    assert places() == [1, 2, 3, 4]


def test_a_job_whose_queue_does_not_exist_has_no_place():
    assert place_of(live(*training("lost", 1, 8, queue="typo")), "lost") is None


@pytest.mark.parametrize("limit", [None, {GPU: 999}], ids=["in a queue with no limit", "in one with a limit"])
def test_a_reason_follows_the_room_that_others_take(limit):
    nodes = [node(f"n{index}", gpus=8) for index in range(3)]
    driver = live(queue("default", capability=limit), *nodes, *training("big", 4, 8))
    before = reason_of(driver, "big"), driver.why_waiting("big-0")

    driver.apply(*training("small", 3, 8))
    writes_until_rest(driver)

    assert "3 are free" in before[0]
    assert "3 are free" not in reason_of(driver, "big")
    assert driver.why_waiting("big-0") != before[1]


def test_far_back_in_line_a_reason_has_no_figures_that_could_go_stale():
    driver = live(node("n1", gpus=4), node("n2", gpus=8, taints=[taint("broken")]), *many(22))

    plain = "Too few nodes are available: Insufficient nvidia.com/gpu; node(s) had untolerated taint(s)."
    assert driver.why_waiting("job21-0") == ("Unschedulable", plain)
    assert reason_of(driver, "job21") == plain
    assert "0/2 nodes are available" in reason_of(driver, "job19")

    driver.delete("Pod", "job0-0", "job1-0")
    writes_until_rest(driver)

    assert "0/2 nodes are available" in reason_of(driver, "job21")


@pytest.mark.parametrize("policy", [PACKING, SHORT_WAITS], ids=["by arrival", "with holds"])
@pytest.mark.parametrize("limit", [None, {GPU: 8}], ids=["for nodes", "for its queue"])
def test_one_start_rewrites_the_front_of_a_long_line_and_an_idle_cluster_nothing(policy, limit):
    nodes = [node("n1", gpus=8), node("n2", gpus=4)]
    driver = live(queue("default", capability=limit), *nodes, *many(250, run_time="1h"), policy=policy)

    driver.set_phase("Succeeded", "job0-0")
    writes = writes_until_rest(driver)

    assert str(place_of(driver, "job2")).startswith("1st in default, about ")
    assert str(place_of(driver, "job249")) == "201st to 500th in default"
    assert 20 <= sum(isinstance(each, Patch) for each in writes) <= 30
    assert sum(isinstance(each, MarkWaiting) for each in writes) <= 25
    trials = driver.engine.cluster.placements.log.end
    assert (writes_until_rest(driver), driver.engine.cluster.placements.log.end) == ([], trials)


def test_only_the_first_pods_of_a_large_job_are_rewritten_when_its_room_changes():
    driver = live(node("n1", gpus=8), node("n2", gpus=8), *training("big", 100, 8))

    driver.apply(*training("small", 1, 8))

    assert sum(isinstance(each, MarkWaiting) for each in writes_until_rest(driver)) == 20


def test_a_report_does_a_bounded_amount_and_later_ones_do_the_rest(monkeypatch):
    monkeypatch.setattr("pumice.scheduler.explain.status._MOST_WORK", 100)
    driver = Driver(*many(60), policy=PACKING, live=True)

    assert 0 < len(driver.report()) < 60
    writes_until_rest(driver)
    assert place_of(driver, "job59") == PlaceInLine.at("default", 60)


def test_a_restart_writes_no_place_again():
    driver = live(node("n1", gpus=8), *many(30))

    assert Driver(*driver.objects.values(), policy=PACKING, live=True).report() == []


def test_no_status_names_the_job_of_another_namespace_for_which_room_is_held():
    running = training("ml/running", 1, 8, "1h")
    driver = live(node("n1", gpus=8), node("n2", gpus=8), *running, policy=SHORT_WAITS)

    driver.apply(*training("ml/secret", 2, 8), *training("ml/own", 1, 8), *training("guest/job", 1, 8))
    writes_until_rest(driver)

    of_guest = json.dumps([each for (_, name), each in driver.objects.items() if name.startswith("guest/")])
    assert "held for a job in another namespace" in of_guest
    assert "secret" not in of_guest
    assert "held for PodGroup ml/secret" in driver.why_waiting("ml/own-0")[1]


@pytest.mark.parametrize(
    "template",
    [
        "Room is reserved for {}, which is restarting, until it starts or no longer can.",
        "1 node(s) were held for {} and the pod does not declare that it ends by 14:00, 2 Insufficient example/gpu.",
        "1 node(s) were reserved for {} until its new nodes come",
        "Needs a whole node, but room is held for {}.",
    ],
)
@pytest.mark.parametrize("owner", ["Pod ml/a.b-0", "PodGroup ml/llm", "Application ml/Any text. Even this"])
def test_any_owner_of_reserved_room_is_named_only_in_its_own_namespace(template, owner):
    assert as_seen_from("guest", template.format(owner)) == template.format("a job in another namespace")
    assert as_seen_from("ml", template.format(owner)) == template.format(owner)


def test_a_victim_is_not_told_the_name_of_a_preemptor_in_another_namespace():
    driver = live(*CLASSES, node("n1", gpus=8), *training("guest/job", 1, 8, priority="low"))

    driver.apply(*training("ml/secret", 1, 8, priority="high"))
    driver.perform(effects := driver.engine.run(driver.now))

    [eviction] = [each for each in effects if isinstance(each, Evict)]
    assert eviction.message == "Preempted by a job in another namespace on node n1"
