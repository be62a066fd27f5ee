"""The `short-waits` preset: room is held for a blocked job, and others use it only if they end in time."""

import os
import random

import pytest

from tests.support import sharing, yunikorn
from tests.support.cli import explain, run, simulate
from tests.support.configs import complaints, kube, policy_of, volcano
from tests.support.devices import annotated, device_pod, hami, hami_node
from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, apart, node, pod, taint, term
from tests.support.shared_clusters import shared_cluster
from tests.support.sharing import CLASSES, queue
from tests.support.sharing_audit import Audit
from tests.support.timelines import clock_annotations, final, workload
from tests.support.topology import hard, network
from tests.support.waits import EXPECTED, HOUR, SHORT_WAITS, group, nodes, starts, stream, task

NOT_PREEMPTABLE = {"volcano.sh/preemptable": "false"}


def blocked(*, says=True, runs=100, **keywords):
    """Of two nodes one is busy, and from 10 s a gang waits for both."""
    return [*nodes(2), task("first", 4, runs, says=says), *group("big", 2, 4, 50, at=10, **keywords)]


@pytest.mark.parametrize(
    ("late", "start"),
    [
        pytest.param(task("late", 1, 80, at=20), 20, id="one that ends just in time goes ahead"),
        pytest.param(task("late", 1, 81, at=20), 150, id="one that ends a second later waits"),
        pytest.param(task("late", 1, 5, at=20, says=None), 150, id="one that declares nothing waits"),
        pytest.param(task("late", 1, 5, at=20, says=500), 150, id="only what is declared counts"),
        pytest.param(task("late", 1, 5, at=20, says=None, activeDeadlineSeconds=60), 20, id="a deadline declares"),
        pytest.param(task("late", 1, 5, at=20, says=500, activeDeadlineSeconds=60), 20, id="a deadline caps"),
    ],
)
def test_only_what_ends_in_time_is_backfilled(late, start):
    assert starts([*blocked(), late]) == {"first": 0, "big": 100, "late": start}


@pytest.mark.parametrize(
    "configs",
    [
        pytest.param([], id="alone"),
        pytest.param([{"presets": ["gpu-packing", "short-waits"]}], id="gpu-packing"),
        pytest.param([kube({})], id="kube-scheduler"),
        pytest.param([volcano("priority", "gang", "drf", "predicates", "proportion", "nodeorder")], id="Volcano"),
        pytest.param([yunikorn.queues_yaml(yunikorn.queue("default"))], id="YuniKorn"),
    ],
)
def test_it_combines_with_any_configuration(configs):
    others = [task("long", 1, 500, at=20), task("short", 1, 30, at=30)]
    assert starts([*blocked(), *others], *configs) == {"first": 0, "short": 30, "big": 100, "long": 150}


def test_room_is_held_for_yunikorns_task_groups():
    def app(name, count, cpu, runs, at, **notes):
        return yunikorn.app(name, "root.q", count, cpu, at=at, run=runs, notes={EXPECTED: f"{runs}s"} | notes)

    big = app("big", 2, 4, 50, 10, **yunikorn.task_groups("w", w=(2, 4)))
    objects = [*nodes(2), *app("first", 1, 4, 100, 0), *big, *app("long", 1, 1, 500, 20), *app("short", 1, 1, 9, 30)]
    assert starts(objects, yunikorn.queues_yaml(yunikorn.queue("q"))) == {
        "first": 0,
        "short": 30,
        "big": 100,
        "long": 150,
    }


def test_volcano_jobs_declare_by_their_running_estimate():
    def job(name, replicas, cpu, runs, at):
        made = sharing.job(name, replicas, cpu, at=f"{at}s", run_for=f"{runs}s")
        made["spec"]["runningEstimate"] = f"{runs}s"
        return made

    jobs = job("first", 1, 4, 100, 0), job("big", 2, 4, 50, 10), job("long", 1, 1, 500, 20), job("short", 1, 1, 9, 30)
    assert starts([*nodes(2), *jobs]) == {"first": 0, "short": 30, "big": 100, "long": 150}


def test_a_batch_jobs_deadline_declares_for_its_pods():
    late = workload("Job", "late", {"activeDeadlineSeconds": 60}, template={"run_for": "5s"}, submit_at="20s")
    assert starts([*blocked(), late])["late"] == 20


def test_a_short_job_gets_past_a_like_one_that_is_too_long():
    """The silent one has waited enough to be ahead in line."""
    objects = [
        *blocked(runs=9 * HOUR),
        task("silent", 4, 5, at=20, says=None),
        *stream(2, 4, 5, every=0, first=8 * HOUR),
    ]
    started = starts(objects)
    assert (started["small0"], started["small1"], started["big"]) == (8 * HOUR, 8 * HOUR + 5, 9 * HOUR)


def test_a_long_job_may_have_what_the_holder_will_not_need():
    objects = [*nodes(2), task("first", 4, 100), *group("big", 2, 3, 50, at=10), *stream(2, 1, 500, every=1, first=20)]
    assert starts(objects) == {"first": 0, "small0": 20, "big": 100, "small1": 100}


def test_the_nodes_that_come_free_first_are_held():
    running = [task("slow", 3, 900, on="n1"), task("quick", 3, 100, on="n2"), task("quicker", 3, 50, on="n3")]
    result = simulate(
        [*nodes(3), *running, *group("big", 2, 4, 50, at=10), task("long", 1, 500, at=20)], config=SHORT_WAITS
    )
    assert (sharing.starts(result)["big"], final(result, "Pod")["long"]["spec"]["nodeName"]) == (100, "n1")


def test_a_job_that_ends_early_lets_the_holder_start_early():
    assert starts([*blocked(says=1000), task("long", 1, 2000, at=20)]) == {"first": 0, "big": 100, "long": 150}


@pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
@pytest.mark.parametrize("says", [True, None, 5], ids=["truthful", "silent", "overrunning"])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(size, says):
    objects = [*nodes(size), *stream(40, 1, 70, every=20 // size, says=says), *group("big", size, 4, 50, at=65)]
    assert sharing.starts(simulate(objects, config={"presets": []}))["big"] > 400
    assert starts(objects)["big"] <= 130


@pytest.mark.parametrize("says", [None, 15], ids=["declares nothing", "has overrun"])
def test_nothing_is_backfilled_while_a_pod_that_is_waited_for_might_end_at_any_moment(says):
    assert starts([*blocked(says=says), task("short", 1, 30, at=80)]) == {"first": 0, "big": 100, "short": 150}


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(group("big", 3, 4, 50), id="larger than the cluster"),
        pytest.param(group("big", 2, 4, 50, nodeSelector={"kubernetes.io/hostname": "n1"}), id="too few nodes match"),
        pytest.param(
            group("big", 3, 2, 50, labels={"a": "b"}, affinity=apart(term({"a": "b"}))), id="its pods repel each other"
        ),
        pytest.param([queue("q", capability=7), *group("big", 2, 4, 50, spec={"queue": "q"})], id="above its quota"),
        pytest.param([workload("Deployment", "web"), *group("big", 2, 4, 50, at=5)], id="behind a service"),
        pytest.param(group("big", 2, 4, 50, spec={"networkTopology": hard(1)}), id="no domain holds it"),
    ],
)
def test_a_job_that_can_never_start_holds_nothing(objects):
    started = starts([*nodes(2), task("first", 1, 100), *objects, *stream(2, 3, 500, every=0, first=20, says=None)])
    assert "big" not in started
    assert started["small0"] == 20


def test_a_pod_that_never_ends_is_given_up_on():
    objects = [*blocked(runs=None), task("long", 1, 500, at=20)]
    assert starts(objects) == {"first": 0, "long": 12 * HOUR}
    assert starts(objects, SHORT_WAITS | {"patience": "5m"}) == {"first": 0, "long": 300}


def test_nodes_are_held_only_once_the_job_could_start_within_patience():
    others = task("lent", 4, 60, at=20, says=None), task("barred", 4, 60, at=700, says=None)
    started = starts([*blocked(runs=1000), *others], SHORT_WAITS | {"patience": "5m"})
    assert started == {"first": 0, "lent": 20, "big": 1000, "barred": 1050}


def test_quota_is_held_only_once_the_job_could_start_within_patience():
    own = [task("first", 2, 1000, queue="q"), task("big", 4, 50, at=10, queue="q")]
    own += [task(name, 1, 60, at=at, says=None, queue="q") for name, at in (("lent", 20), ("barred", 701))]
    started = starts([*nodes(3), queue("q", capability=4), *own], SHORT_WAITS | {"patience": "5m"})
    assert started == {"first": 0, "lent": 20, "big": 1000, "barred": 1050}


def test_a_job_with_a_distant_start_does_not_keep_the_hold_from_the_next():
    objects = [*nodes(3), task("pin", 4, 99 * HOUR), *group("whole", 3, 4, 50, at=1), *stream(40, 1, 70, every=10)]
    assert starts([*objects, *group("big", 2, 4, 50, at=65)])["big"] <= 130


def test_nodes_are_held_as_soon_as_the_distant_pod_ends_early():
    objects = [*nodes(2), task("pin", 1, 100, says=99 * HOUR), *group("big", 2, 4, 50, at=1)]
    assert starts([*objects, *stream(60, 1, 70, every=15)])["big"] <= 170


def test_a_stream_of_jobs_that_declare_more_than_patience_does_not_starve_a_large_one():
    objects = [*nodes(2), *stream(100, 1, 700, every=100), *group("big", 2, 4, 50, at=650)]
    assert starts(objects, SHORT_WAITS | {"patience": "10s"})["big"] < 4000


def overran(objects):
    result = simulate(objects, config=SHORT_WAITS)
    events = (each for each in result["events"] if each["type"] == "Evicted")
    return sharing.starts(result)["big"], [(each["name"], each["reason"], each["time"]) for each in events]


def test_a_backfilled_pod_that_overruns_is_evicted_once_it_alone_is_in_the_way():
    liar = task("liar", 4, 5000, at=20, says=10, terminationGracePeriodSeconds=5)
    assert overran([*blocked(runs=500), liar]) == (505, [("liar", "Overran", 500)])


def test_a_pod_that_overruns_in_held_quota_is_evicted():
    own = task("first", 2, 500, queue="q"), task("big", 4, 50, at=10, queue="q")
    liar = task("liar", 1, 5000, at=20, says=10, queue="q", terminationGracePeriodSeconds=5)
    assert overran([*nodes(3), queue("q", capability=4), *own, liar]) == (505, [("liar", "Overran", 500)])


@pytest.mark.parametrize(
    ("late", "start"),
    [
        pytest.param(task("late", 4, 900, at=5, says=10), 905, id="it came before the hold"),
        pytest.param(task("late", 4, 110, at=20, says=80), 130, id="it is under a minute late"),
        pytest.param(task("late", 4, 900, at=20, says=10, notes=NOT_PREEMPTABLE), 100, id="it was not let in"),
    ],
)
def test_other_pods_that_overrun_are_not_evicted(late, start):
    assert overran([*blocked(), late]) == (start, [])


def test_patience_grows_until_it_outlasts_any_stream():
    objects = [*nodes(2), *stream(100, 1, 700, every=100, says=None), *group("big", 2, 4, 50, at=650)]
    assert starts(objects, SHORT_WAITS | {"patience": "10s"})["big"] < 4000


def test_a_job_holds_room_again_once_the_service_in_its_way_has_gone():
    service = workload("Deployment", "web", delete_at="200s")
    objects = [*nodes(2), service, *stream(60, 1, 70, every=15), *group("big", 2, 4, 50, at=10)]
    assert starts(objects)["big"] <= 270


def test_a_higher_priority_takes_held_room_and_a_lower_does_not():
    big = group("big", 2, 4, 50, at=10, priority="mid", spec={"priorityClassName": "mid"})
    others = task("meek", 1, 500, at=15, priority="low"), task("urgent", 1, 200, at=20, priority="high")
    objects = [*CLASSES, *nodes(2), task("first", 4, 100, priority="high"), *big, *others]
    assert starts(objects) == {"first": 0, "urgent": 20, "big": 220, "meek": 270}


def test_a_queue_of_higher_priority_takes_held_room():
    others = task("equal", 1, 500, at=15, queue="same"), task("urgent", 1, 200, at=20, queue="vip")
    objects = [queue("vip", priority=5), queue("same"), *blocked(), *others]
    assert starts(objects) == {"first": 0, "urgent": 20, "big": 220, "equal": 270}


def test_a_borrower_holds_no_room_against_a_queue_within_what_it_deserves():
    queues = queue("default", deserved=4), queue("owner", deserved=1)
    objects = [*queues, *blocked(), *stream(2, 1, 200, every=1, first=20, queue="owner")]
    started = starts(objects, volcano("gang", "predicates", "capacity"))
    assert (started["small0"], started["small1"] > 100) == (20, True)


@pytest.mark.parametrize("spelling", ["PodGroup", "Job"])
def test_quota_is_held_within_a_queue_and_other_queues_keep_the_nodes(spelling):
    job = sharing.job("big", 2, 2, queue="q", at="10s", run_for="50s")
    big = [job] if spelling == "Job" else group("big", 2, 2, 50, at=10, spec={"queue": "q"})
    own = (
        task("first", 2, 100, queue="q"),
        task("long", 1, 500, at=20, queue="q"),
        task("short", 1, 9, at=30, queue="q"),
    )
    objects = [*nodes(3), queue("q", capability=4), *own, *big, *stream(2, 4, 500, every=0, first=20, name="other")]
    assert starts(objects) == {"first": 0, "other0": 20, "other1": 20, "short": 30, "big": 100, "long": 150}


def test_like_jobs_that_two_holds_keep_out_in_turn_come_to_rest():
    """The nodes are held against the claimant of the quota, and the quota against the one that is in time for them."""
    own = task("claimant", 2, 50, at=20, says=None, queue="q"), task("brief", 2, 30, at=8 * HOUR, queue="q")
    objects = [*blocked(runs=9 * HOUR), queue("q", capability=2), *own]
    assert starts(objects)["big"] == 9 * HOUR


def test_two_jobs_with_different_rights_do_not_take_the_hold_from_each_other_for_ever():
    running = task("full", 4, 100, on="n1"), task("nearly", 3, 100, on="n2")
    urgent = group("urgent", 3, 1, 10, at=10, spec={"priorityClassName": "high"})
    objects = [*CLASSES, *nodes(2), *running, *group("big", 8, 1, 50, at=5), *urgent]
    started = starts(objects, volcano("gang", "predicates"))
    assert (started["urgent"], started["big"]) == (100, 110)


def test_a_preemptor_evicts_on_a_held_node():
    running = task("first", 4, 100, priority="high", on="n1"), task("meek", 4, 90, priority="low", on="n2")
    big = group("big", 2, 4, 50, at=10, priority="mid", spec={"priorityClassName": "mid"})
    started = starts([*CLASSES, *nodes(2), *running, *big, task("urgent", 4, 200, at=20, priority="high")])
    assert (started["urgent"], started["big"]) == (20, 220)


def test_a_preemptor_that_a_hold_kept_off_evicts_once_the_holder_is_deleted():
    big = task("big", 4, 50, at=10, queue="b", notes=clock_annotations(delete_at="100s"))
    own = task("meek", 2, 500, priority="low", queue="a"), task("urgent", 3, 900, at=20, priority="mid", queue="a")
    assert starts([*CLASSES, *nodes(1), queue("a"), queue("b"), big, *own])["urgent"] == 100


def test_quota_is_not_held_for_a_job_that_no_node_could_take():
    big = task("big", 5, 50, at=10, queue="q")
    objects = [*nodes(2), queue("q", capability=5), task("first", 2, 100, queue="q"), big]
    assert starts([*objects, task("long", 1, 500, at=20, queue="q")]) == {"first": 0, "long": 20}


def test_only_nodes_that_the_holder_could_use_are_held():
    other = node("n0", taints=[taint("other")])
    tolerant = task("long", 4, 500, at=20, tolerations=[{"operator": "Exists"}])
    assert starts([other, *blocked(), tolerant]) == {"first": 0, "long": 20, "big": 100}


def test_the_nodes_that_are_held_are_in_one_network_domain():
    running = [task("a", 4, 900, on="a1"), task("b", 4, 100, on="b1")]
    big = group("big", 2, 4, 50, at=10, spec={"networkTopology": hard(1)})
    objects = [*network({"a": 2, "b": 2}, cpu=4), *running, *big, *stream(2, 4, 500, every=0, first=20)]
    started = starts(objects)
    assert (started["big"], started["small0"], started["small1"]) == (100, 20, 150)


def test_a_card_is_held_for_a_pod_that_needs_all_of_it():
    def on_card(name, percent, runs, at):
        notes = clock_annotations(submit_at=f"{at}s", run_for=f"{runs}s") | {EXPECTED: f"{runs}s"}
        return annotated(device_pod(name, hami(percent=percent)), notes)

    pods = on_card("first", 50, 100, 0), on_card("big", 100, 50, 10), on_card("long", 25, 500, 20)
    others = on_card("short", 25, 30, 30), task("cardless", 1, 500, at=30)
    started = starts([hami_node("n1", {}), *pods, *others])
    assert started == {"first": 0, "short": 30, "cardless": 30, "big": 100, "long": 150}


def test_of_jobs_that_wait_the_short_and_the_large_go_first():
    jobs = task("tiny", 1, 10), task("long", 4, 900), task("short", 4, 10)
    assert starts([*nodes(1), *jobs]) == {"short": 0, "long": 10, "tiny": 910}


def test_both_sides_are_told_why_they_wait():
    result = simulate([*blocked(), task("long", 1, 500, at=20)], config=SHORT_WAITS, until="30s")
    told = {name: each["status"]["conditions"][0].get("message") for name, each in final(result, "Pod").items()}
    assert told["long"] == (
        "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) were held for PodGroup default/big "
        "and the pod does not declare that it ends by 2026-01-01T00:01:40Z."
    )
    notice = "Room is held for it on 2 nodes, whose pods have declared that they end by 2026-01-01T00:01:40Z."
    assert notice in told["big-0"]
    assert notice in final(result, "PodGroup")["big"]["status"]["conditions"][0]["message"]


def test_explain_knows_of_the_hold():
    objects = [*nodes(2), task("first", 4, 100, on="n1"), *group("big", 2, 4, 50), *group("long", 1, 1, 500)]
    found = explain([*objects, task("short", 1, 30)], config=SHORT_WAITS)
    pods, jobs = ({each["name"]: each for each in found[part]} for part in ("pods", "jobs"))
    assert (pods["short"]["feasible"], pods["long-0"]["feasible"]) == (["n2"], [])
    assert pods["long-0"]["nodes"]["n2"]["plugin"] == "short-waits"
    assert "held for PodGroup default/big" in jobs["long"]["message"]
    assert "Room is held for it on 2 nodes" in jobs["big"]["message"]


def test_a_job_is_told_for_whom_its_queues_quota_is_held():
    own = task("first", 2, 100, queue="q", on="n1"), task("big", 4, 50, queue="q"), task("long", 1, 500, queue="q")
    objects = [*nodes(3), queue("q", capability=4), *own]
    words = "Of the limit of queue q, 4 cpu is held for Pod default/big and the pod does not declare that it ends by"
    [condition] = final(simulate(objects, config=SHORT_WAITS, until="1s"), "Pod")["long"]["status"]["conditions"]
    assert (condition["reason"], condition["message"].startswith(words)) == ("WaitingForQueue", True)
    assert words in " ".join(run("explain", "default/long", objects=objects, config=SHORT_WAITS).stdout.split())


def test_the_hold_follows_a_change_to_what_a_running_job_declares():
    first, member = group("first", 1, 4, 100)
    driver = Driver(*nodes(2), first, member, policy=policy_of(SHORT_WAITS))
    driver.settle()
    driver.apply(*group("big", 2, 4, 50), task("long", 1, 500))
    assert driver.settle() == {}
    driver.patch("PodGroup", "first", metadata={"annotations": {EXPECTED: "10m"}})
    assert driver.settle() == {"long": "n2"}


def test_another_schedulers_pod_on_a_held_node_moves_the_hold():
    mine = {"schedulerName": "volcano"}
    objects = *nodes(2), task("first", 4, 100, on="n1", **mine), *group("big", 2, 4, 50, **mine)
    driver = Driver(*objects, task("long", 1, 500, **mine), policy=policy_of(SHORT_WAITS), serves={"volcano"})
    assert driver.settle() == {}
    driver.apply(task("foreign", 1, 900, on="n2"))
    assert driver.settle() == {"long": "n2"}


def test_a_gang_that_has_lost_a_member_takes_held_room():
    members = [pod(f"old-{i}", 1, annotations={GROUP_ANNOTATION: "old", EXPECTED: "100s"}) for i in range(2)]
    driver = Driver(*nodes(2), group("old", 2, 1, 100)[0], *members, policy=policy_of(SHORT_WAITS))
    driver.settle()
    driver.apply(*group("big", 2, 4, 50))
    driver.delete("Pod", "old-1")
    driver.settle(after=50)
    driver.apply(members[1])
    assert list(driver.settle()) == ["old-1"]


@pytest.mark.parametrize("seed", range(8))
def test_with_true_run_times_the_one_large_job_starts_as_if_nothing_came_after_it(seed):
    draw = random.Random(seed)

    def small(name, at):
        return task(name, draw.choice([1, 1, 2, 3, 4]), draw.randint(5, 300), at=at)

    before = [*nodes(5), *(small(f"early{i}", 0) for i in range(5)), *group("big", draw.randint(3, 5), 4, 50, at=1)]
    after = [small(f"late{i}", draw.randint(2, 300)) for i in range(40)]
    started = starts([*before, *after])
    assert started["big"] == starts(before)["big"]
    assert len(started) == 46


@pytest.mark.parametrize("seed", range(int(os.environ.get("PUMICE_SEEDS", "15"))))
def test_in_a_random_shared_cluster_no_hold_outlasts_its_use(seed):
    cluster, draw = shared_cluster(seed), random.Random(seed)
    objects = cluster.manifests()
    for each in objects:
        if each["kind"] in ("Job", "Pod") and (says := draw.choice([None, 30, 200, 1000])):
            each["metadata"]["annotations"][EXPECTED] = f"{says}s"

    result = simulate(objects, config=[cluster.config, SHORT_WAITS | {"patience": "5m"}])

    assert "stopped" not in result["summary"]
    audit = Audit(cluster, result)
    audit.no_limit_is_passed()
    audit.no_gang_is_left_in_part()
    audit.nothing_waits_beside_idle_room(at=[HOUR + result["summary"]["simulatedSeconds"]])


@pytest.mark.parametrize(
    ("config", "status", "words"),
    [
        (SHORT_WAITS | {"patience": "2d"}, 2, "patience: expected a duration such as 90s"),
        (SHORT_WAITS | {"patience": "0s"}, 2, "patience: expected at least 1s"),
        (SHORT_WAITS | {"halfLife": 3}, 2, "halfLife: expected"),
        ([SHORT_WAITS | {"halfLife": "1h"}, SHORT_WAITS | {"halfLife": "2h"}], 2, "contradicts config0.yaml"),
        ({"presets": ["fair-share"], "patience": "1h"}, 0, "has no effect without the preset short-waits"),
        ([{"presets": ["fair-share"]}, volcano("gang")], 0, "has no effect without a plugin that orders queues"),
    ],
)
def test_a_bad_setting_is_named(config, status, words):
    found, lines = complaints(config)
    assert (found, any(words in line for line in lines)) == (status, True), lines


def test_a_running_estimate_that_cannot_be_read_is_bad_input():
    job = sharing.job("odd", 1)
    job["spec"]["runningEstimate"] = "2 days"
    done = run("simulate", objects=[*nodes(1), job])
    assert (done.status, "spec.runningEstimate: expected a duration" in done.stderr) == (2, True)


def test_a_run_time_that_cannot_be_read_is_bad_input():
    done = run("simulate", objects=[*nodes(1), task("odd", 1, 5, notes={EXPECTED: "2 days"})])
    assert done.status == 2
    assert f"Pod default/odd: metadata.annotations[{EXPECTED}]: expected a duration" in done.stderr


def test_a_preemptor_takes_the_room_of_its_victims_and_not_what_is_held():
    machines = [sharing.manifests.node(name, 4, labels={"big": str(name != "c")}) for name in "abc"]
    running = sharing.pod("slow", 4, on="a", run_for="1h"), sharing.pod("victim", 4, "low", on="c", queue="b", grace=60)
    big = sharing.job("big", 2, 4, queue="a", at="1m", nodeSelector={"big": "True"})
    queues = sharing.queue("a"), sharing.queue("b")
    eager = sharing.pod("eager", 4, "high", queue="b", at="2m")

    result = simulate([*sharing.CLASSES, *machines, *queues, *running, big, eager])

    assert [sharing.starts(result)[name] for name in ("eager", "big")] == [180, 3600]
