"""Reservation objects: what is confirmed, who may borrow the nodes, and who is evicted when."""

import itertools
import random

import pytest

from pumice.api.times import format_time
from tests.support import manifests, topology, yunikorn
from tests.support.cli import Preset, explain, run, simulate
from tests.support.driver import START, Driver
from tests.support.manifests import GPU
from tests.support.reservations import CHECKPOINTS, HOUR, RUN_TIME, at_hour, gpu_nodes, later, reservation
from tests.support.sharing import CLASSES, evicted, job, pod, queue, queue_rules, running, starts, tiers
from tests.support.timelines import final

PAPER = queue("paper")


def whole(name, **keywords):
    return pod(name, gpus=8, **keywords)


def status(result, name):
    return final(result, "Reservation")[name]["status"]


def evictions(result):
    return {event["name"]: event["time"] / HOUR for event in result["events"] if event["type"] == "Evicted"}


def nodes_of(result, prefix):
    return {
        event["node"] for event in result["events"] if event["type"] == "Bound" and event["name"].startswith(prefix)
    }


@pytest.mark.parametrize(
    ("comes", "declares", "grace", "starts_at", "evicted_at"),
    [
        pytest.param(7, {}, None, 7, 20, id="what declares nothing, until 12 hours before"),
        pytest.param(9, {}, None, 26, None, id="and not after that"),
        pytest.param(15, {RUN_TIME: "5h"}, None, 15, 20, id="what ends in time, and is evicted if it overruns"),
        pytest.param(15, {RUN_TIME: "5h"}, 60, 26, None, id="its grace period must be over too"),
        pytest.param(1, {RUN_TIME: "20h"}, None, 26, None, id="not what declares that it runs into the start"),
        pytest.param(19, {CHECKPOINTS: "1h", RUN_TIME: "20h"}, 1800, 19, 19.5, id="what declares checkpoints"),
        pytest.param(19, {CHECKPOINTS: "1h"}, 7200, 26, None, id="unless it could not be gone in time"),
        pytest.param(21, {RUN_TIME: "1m"}, None, 26, None, id="nobody during maintenance"),
    ],
)
def test_who_may_borrow_the_nodes(comes, declares, grace, starts_at, evicted_at):
    work = whole("work", at=f"{comes}h", notes=declares | {"sim.pumice/run-for": "forever"}, grace=grace)
    result = simulate([*gpu_nodes("a"), reservation("repair", 20, 6, rack="a"), work])

    assert (starts(result)["work"] / HOUR, evictions(result).get("work")) == (starts_at, evicted_at)
    assert status(result, "repair")["phase"] == "Ended"


@pytest.mark.parametrize("config", [None, tiers("preempt"), {"presets": []}])
def test_a_short_pod_gets_past_a_like_one_that_is_too_long(config):
    pods = [whole(name, at="10h", notes={RUN_TIME: time}) for name, time in (("a", "30h"), ("b", "1h"))]
    result = simulate([*gpu_nodes("a"), reservation("repair", 20, 6, rack="a"), *pods], config=config, until="10h30m")
    assert running(result) == {"b": 1}


def test_a_pod_that_could_have_ended_in_time_does_not_keep_back_one_that_still_can():
    waiting = [whole(name, at="1h", notes={RUN_TIME: time}) for name, time in (("a", "15h"), ("b", "2h"))]
    objects = [*gpu_nodes("a"), reservation("repair", 20, 6, rack="a"), whole("first", run_for="10h"), *waiting]
    assert running(simulate(objects, config={"presets": []}, until="11h")) == {"b": 1}


def test_a_gang_goes_whole_and_a_daemon_and_a_protected_pod_are_told_apart():
    daemon = pod("daemon", on="n0")
    daemon["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}]
    protected = pod("protected", on="n0", notes={"volcano.sh/preemptable": "false"})
    objects = [*gpu_nodes("ab"), *manifests.gang("train", 2, gpus=8), daemon, protected]
    result = simulate([*objects, reservation("repair", 20, 6, rack="a")])

    assert evictions(result) == {"train-0": 20, "train-1": 20, "protected": 20}
    assert {event["reason"] for event in result["events"] if event["type"] == "Evicted"} == {"Reserved"}


@pytest.mark.parametrize(
    ("cheap", "dear"),
    [
        pytest.param({"at": "5h"}, {}, id="the job that started last"),
        pytest.param({"notes": {CHECKPOINTS: "1h"}}, {"at": "5h"}, id="the job with checkpoints"),
        pytest.param({"priority": "low"}, {"priority": "high", "at": "5h"}, id="the lowest priority first"),
        pytest.param({}, {"at": "5h", "notes": {"volcano.sh/preemptable": "false"}}, id="not a protected job"),
    ],
)
def test_the_nodes_that_lose_the_least_are_taken(cheap, dear):
    work = [whole("cheap", **cheap), whole("dear", **dear)]
    assert evicted(simulate([*CLASSES, *gpu_nodes("aa"), PAPER, reservation("r", 48, 6, 1, "paper"), *work])) == [
        "cheap"
    ]


def test_one_gang_is_evicted_for_its_nodes_rather_than_parts_of_two():
    gangs = [
        [
            each | ({"spec": each["spec"] | {"nodeName": f"n{first + 2 * (index - 1)}"}} if index else {})
            for index, each in enumerate(manifests.gang(name, 2, gpus=8))
        ]
        for first, name in enumerate("xy")
    ]
    result = simulate([*gpu_nodes("aaaa"), PAPER, reservation("r", 48, 6, 2, "paper"), *gangs[0], *gangs[1]])
    assert evicted(result) == ["x-0", "x-1"]


def test_a_node_that_comes_free_at_the_last_moment_spares_the_victim():
    work = [whole("young", at="1h", grace=60), whole("old", run_for="47h58m")]
    assert evicted(simulate([*gpu_nodes("aa"), PAPER, reservation("r", 48, 6, 1, "paper"), *work])) == []


def test_the_booking_moves_to_a_node_whose_job_ends_in_time_so_that_another_can_start():
    short = whole("short", on="n1", at="1h", run_for="5h", notes={RUN_TIME: "5h"})
    result = simulate([*gpu_nodes("aa"), PAPER, reservation("r", 10, 6, 1, "paper"), short, whole("open", at="2h")])
    assert (starts(result)["open"], evicted(result)) == (2 * HOUR, [])


def test_a_job_that_would_be_evicted_goes_elsewhere_if_it_can():
    work = job("train", 2, gpus=8, notes={CHECKPOINTS: "1h"})
    result = simulate([*gpu_nodes("aabb"), reservation("repair", 20, 6, rack="a"), work])
    assert (nodes_of(result, "train"), evicted(result)) == ({"n2", "n3"}, [])


def test_a_queue_is_given_gpu_nodes_and_not_the_idle_control_plane():
    control = manifests.node("a-control", taints=[manifests.taint("node-role.kubernetes.io/control-plane")])
    objects = [control, manifests.node("a-cpu"), *gpu_nodes("a"), PAPER, whole("work")]
    assert status(simulate([*objects, reservation("r", 48, 6, 1, "paper")]), "r")["nodes"] == ["n0"]


@pytest.mark.parametrize(
    "failure",
    [
        pytest.param({"spec": {"unschedulable": True}}, id="cordoned"),
        pytest.param({"spec": {"taints": [manifests.taint("node.kubernetes.io/not-ready")]}}, id="not ready"),
        pytest.param({"status": manifests.node("n0", 64, gpus=7)["status"]}, id="short of a GPU"),
    ],
)
def test_a_node_that_fails_while_it_is_booked_is_replaced(failure):
    nodes, booked = gpu_nodes("aa"), reservation("r", 1, 6, 1, "paper", minAllocatable={GPU: 8})
    work = [whole("other", on="n1", grace=60), whole("paper", queue="paper", at="3h")]
    result = simulate([*nodes, PAPER, booked, later(nodes[0] | failure, submit_at="2h"), *work], until="4h")

    assert (evictions(result), status(result, "r")["nodes"]) == ({"other": 2}, ["n1"])
    assert starts(result)["paper"] == 3 * HOUR


def test_it_says_when_no_node_is_left_to_replace_one_and_takes_the_next():
    first, second, third = gpu_nodes("aaa")
    objects = [first, later(second, delete_at="2h"), later(third, submit_at="4h"), reservation("r", 1, 6, 2, "paper")]

    assert "It has 1 of its 2 nodes" in status(simulate([*objects, PAPER], until="3h"), "r")["message"]
    after = status(simulate([*objects, PAPER], until="5h"), "r")
    assert (after["nodes"], after.get("message")) == (["n0", "n2"], None)


def test_a_pod_that_names_a_booked_node_is_evicted_but_not_in_a_tight_loop():
    pods = [whole("first", on="n0", at="2h"), whole("second", on="n0", at="2h1s")]
    result = simulate([*gpu_nodes("a"), reservation("repair", 1, 6, rack="a"), *pods])
    assert evictions(result) == {"first": 2, "second": 2 + 1 / 60}


def test_cancelling_opens_the_nodes():
    objects = [*gpu_nodes("a"), reservation("r", 1, 6, rack="a", clock={"delete_at": "3h"}), whole("work", at="2h")]
    assert starts(simulate(objects))["work"] == 3 * HOUR


@pytest.mark.parametrize(
    ("earlier", "asked", "message"),
    [
        pytest.param([], reservation("new", 1, 1, rack="z"), "No node matches.", id="no such nodes"),
        pytest.param([], reservation("new", 1, 1, 5), "It needs 5 nodes, and only 4 match.", id="too few"),
        pytest.param(
            [reservation("x", 10, 10, 3), reservation("y", 20, 10, 3)],
            reservation("new", 15, 1, 2),
            "It needs 2 nodes, and can have 1 at that time. Others are kept by Reservation x. "
            f"The earliest start that would do is {at_hour(30)}.",
            id="booked by others",
        ),
        pytest.param(
            [whole("slow", on="n0", grace=7200)],
            reservation("new", 1, 1, rack="a"),
            "It needs 2 nodes, and can have 1 at that time. The grace period of Pod default/slow would not be over by "
            "then. The earliest start that would do is 2026-01-01T02:01:00Z.",
            id="a pod could not be gone",
        ),
        pytest.param([reservation("x", 10, 10, 2)], reservation("new", 15, 1, rack="a"), None, id="another makes way"),
        pytest.param(
            [reservation("x", 10, 10, rack="a"), reservation("y", 20, 10, 2), whole("p", on="n0"), whole("q", on="n1")],
            reservation("new", 15, 10, 2),
            None,
            id="two that follow each other share nodes",
        ),
    ],
)
def test_the_verdict(earlier, asked, message):
    found = status(simulate([*gpu_nodes("aabb"), *earlier, asked], until="1m"), "new")
    assert (found["phase"], found.get("message")) == ("Refused" if message else "Confirmed", message)


@pytest.mark.parametrize("seed", range(25))
def test_it_is_confirmed_exactly_if_some_assignment_of_nodes_keeps_every_promise(seed):
    draw, racks = random.Random(seed), "aabbc"
    asked = [
        (f"r{index}", draw.randint(1, 5), draw.randint(1, 3), draw.randint(1, 3), draw.choice([None, None, "a", "b"]))
        for index in range(6)
    ]
    result = simulate([*gpu_nodes(racks), *(reservation(*each[:4], rack=each[4]) for each in asked)], until="1m")

    def can_be_kept(left, given=()):
        if not left:
            return True
        _, start, hours, count, rack = left[0]
        busy = {
            node
            for (_, other, lasts, *_), nodes in given
            if other < start + hours and start < other + lasts
            for node in nodes
        }
        free = [node for node, own in enumerate(racks) if rack in (None, own) and node not in busy]
        return any(can_be_kept(left[1:], (*given, (left[0], nodes))) for nodes in itertools.combinations(free, count))

    confirmed = []
    for each in asked:
        confirmed += [each] * can_be_kept([*confirmed, each])
    assert [each for each in asked if status(result, each[0])["phase"] == "Confirmed"] == confirmed


def test_a_change_that_cannot_be_kept_leaves_the_promise_and_one_that_can_keeps_the_nodes():
    objects = [*gpu_nodes("aa"), PAPER, reservation("r", 1, 5, 1, "paper"), reservation("next", 10, 5, 2)]
    objects += [whole("paper", queue="paper", at="1h"), whole("other", at="1h", notes={CHECKPOINTS: "1h"})]

    def extended(hours):
        return simulate([*objects, reservation("r", 1, hours, 1, "paper", clock={"submit_at": "2h"})], until="5h")

    kept, refused = extended(9), status(extended(10), "r")
    assert (status(kept, "r")["confirmed"]["duration"], evicted(kept)) == ("9h", [])
    assert status(kept, "r")["nodes"] == sorted(nodes_of(kept, "paper"))
    assert (refused["phase"], refused["confirmed"]["duration"]) == ("Active", "5h")
    assert refused["message"].startswith("The change is refused")


def test_with_a_topology_its_nodes_are_in_one_domain_and_the_job_starts_on_the_dot():
    racks = [topology.hyper_node(name, 1, nodes=nodes) for name, nodes in (("a", ["n0", "n1"]), ("b", ["n2", "n3"]))]
    paper = job("paper", 2, gpus=8, queue="paper", at="48h")
    paper["spec"]["networkTopology"] = topology.hard(1)
    objects = [*gpu_nodes("aabb"), *racks, PAPER, whole("old", on="n0"), whole("young", on="n3", at="5h"), paper]
    asked = [
        reservation(name, 48, 6, count, "paper", networkTopology=topology.hard(1))
        for name, count in (("big", 3), ("r", 2))
    ]
    result = simulate([*objects, *asked], config={"presets": []})

    assert (evicted(result), nodes_of(result, "paper"), starts(result)["paper"]) == (["young"], {"n2", "n3"}, 48 * HOUR)
    assert "3 nodes in one network domain, and the largest of that tier has 2" in status(result, "big")["message"]


@pytest.mark.parametrize("shares", ["capacity", "proportion"])
def test_use_inside_counts_towards_no_share_and_is_reclaimed_only_after_the_end(shares):
    queues = [queue(name, deserved={GPU: 8}) for name in ("paper", "rival")]
    paper = job("paper", 2, gpus=8, queue="paper", at="1h")
    others = [job("rival", 4, gpus=8, queue="rival", minimum=1, at="1h"), whole("own", queue="paper", at="2h")]
    objects = [*gpu_nodes("aaaa"), *queues, reservation("r", 1, 5, 2, "paper"), paper, *others]
    result = simulate(objects, config=tiers("reclaim", second=[shares]), until="5h")

    assert running(result) == {"paper": 2, "own": 1, "rival": 1}
    after = simulate(
        [*objects, queue("rival", deserved={GPU: 24}, weight=3, at="3h")], config=tiers("reclaim", second=[shares])
    )
    assert {time for name, time in evictions(after).items() if name.startswith("paper")} == {6}


def test_neither_a_guarantee_to_others_nor_a_small_share_keeps_the_queue_off_its_nodes():
    queues = [queue("paper", deserved={GPU: 1}), queue("idle", deserved={GPU: 8}, guarantee={GPU: 8})]
    paper = job("paper", 2, gpus=8, queue="paper", at="20h", notes={"volcano.sh/preemptable": "false"})
    objects = [*gpu_nodes("aaaa"), *queues, reservation("r", 20, 5, 2, "paper"), *map(whole, "xyz"), paper]
    assert starts(simulate(objects, config=tiers("reclaim", second=["capacity"])))["paper"] == 20 * HOUR


def test_a_limit_and_priorities_hold_inside():
    objects = [*CLASSES, *gpu_nodes("aa"), queue("paper", capability={GPU: 8}), reservation("r", 0, 5, 2, "paper")]
    work = [
        whole("low", priority="low", queue="paper", grace=30),
        whole("high", priority="high", queue="paper", at="1h"),
    ]
    result = simulate([*objects, *work], until="2h")
    assert (running(result), evicted(result)) == ({"high": 1}, ["low"])


def test_the_next_booking_of_its_nodes_does_not_keep_a_queue_off_them():
    booked = [reservation("r", 1, 5, 1, "paper"), reservation("repair", 6, 1, rack="a")]
    result = simulate([*gpu_nodes("a"), PAPER, *booked, whole("paper", queue="paper", at="1h")])
    assert (starts(result), evictions(result)) == ({"paper": HOUR}, {"paper": 6})


def test_it_is_for_the_queues_below_and_for_yunikorns_too():
    config = yunikorn.queues_yaml(yunikorn.queue("lab", yunikorn.queue("paper")), yunikorn.queue("rival"))
    pods = [
        whole(name, labels={"applicationId": name, "queue": path})
        for name, path in (("rival", "root.rival"), ("paper", "root.lab.paper"))
    ]
    result = simulate([*gpu_nodes("aa"), reservation("r", 0, 5, 2, "lab"), *pods], config=config, until="1h")
    assert running(result) == {"paper": 1}


def test_a_restarting_gang_does_not_keep_room_on_nodes_that_are_now_booked():
    train = job("train", 2, gpus=8, grace=120)
    train["spec"]["policies"] = [{"events": ["PodFailed"], "action": "RestartJob"}]
    notes = train["spec"]["tasks"][0]["template"]["metadata"].setdefault("annotations", {})
    notes |= {"sim.pumice/run-for": "19h57m", "sim.pumice/exit-code": "1"}
    objects = [*gpu_nodes("aa"), PAPER, reservation("r", 20, 5, 2, "paper"), train]
    result = simulate([*objects, job("paper", 2, gpus=8, queue="paper", at="20h")], until="21h")
    assert starts(result)["paper"] == 20 * HOUR


def test_no_room_is_held_for_a_large_job_that_could_not_end_before_the_nodes_are_booked():
    def declared(name, hours, **keywords):
        return whole(name, run_for=f"{hours}h", notes={RUN_TIME: f"{hours}h"}, **keywords)

    large = job("large", 2, gpus=8, at="1m", notes={RUN_TIME: "8h"})
    objects = [*gpu_nodes("aa"), reservation("repair", 10, 5, rack="a"), declared("first", 5), large]
    result = simulate([*objects, declared("small", 7, at="2m")], config=Preset("short-waits"))
    assert (starts(result)["small"], starts(result)["large"]) == (120, 15 * HOUR)


def test_explain_names_the_reservation_and_estimates_the_start_by_its_end():
    objects = [*gpu_nodes("aa"), reservation("repair", 2, 6, rack="a"), whole("lone"), job("train", 2, gpus=8)]
    found = explain(objects)
    [lone], [train] = found["pods"], [each for each in found["jobs"] if each["name"] == "train"]

    kept = f"kept by Reservation repair for maintenance from {at_hour(2)} until {at_hour(8)}"
    assert f"2 node(s) were {kept}, and the pod declares neither checkpoints nor a run time" in lone["message"]
    assert [(each["kind"], each["end"], each["nodes"]) for each in lone["reservations"]] == [
        ("calendar", at_hour(8), ["n0", "n1"])
    ]
    assert kept in train["message"]
    assert explain([*objects[:3], objects[-1]])["jobs"][0]["start"]["inSeconds"] == 8 * HOUR


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"start": "Friday"}, "spec.start: expected a time such as"),
        ({"start": "9999-12-31T00:00:00Z"}, "spec.start: expected a time between"),
        ({"duration": "2d"}, "spec.duration: expected a duration such as"),
        ({"duration": "0s"}, "spec.duration: expected a duration above 0"),
        ({"nodes": 0}, "spec.nodes: expected"),
        ({"networkTopology": {"highestTierAllowed": 1}}, "spec.networkTopology: needs spec.nodes"),
    ],
)
def test_a_bad_reservation_is_an_error_in_a_file_and_is_refused_in_a_cluster(spec, error):
    bad = reservation("bad", 1, 1)
    bad["spec"] |= spec
    done = run("validate", objects=[bad])
    assert (done.status, f"Reservation bad: {error}" in done.stderr) == (2, True)

    if "nodes" not in spec:  # which cannot be read at all
        bad["metadata"]["uid"] = "1"
        assert status(simulate([*gpu_nodes("a"), bad]), "bad")["message"].startswith(error)


def test_the_text_of_a_simulation_tells_of_a_refusal_and_of_a_misspelt_queue():
    done = run("simulate", objects=[*gpu_nodes("a"), reservation("big", 1, 1, 2, "papr")])
    assert "It needs 2 nodes, and only 1 match." in done.stdout
    assert "spec.queues[0]: names no queue" in done.stderr


def test_a_scheduler_of_one_node_pool_keeps_only_the_reservations_of_that_pool():
    asked = [reservation("ours", 1, 1, rack="a"), reservation("theirs", 1, 1, rack="b"), reservation("both", 5, 1, 1)]
    found = final(simulate([*gpu_nodes("ab"), *asked], "--node-selector", "rack:a", until="1m"), "Reservation")
    phases = {name: each.get("status", {}).get("phase") for name, each in found.items()}
    assert phases == {"ours": "Confirmed", "theirs": None, "both": "Refused"}


def test_another_schedulers_pod_is_evicted_for_the_start_and_later_only_for_a_gpu():
    driver = Driver(*gpu_nodes("a"), pod("before", on="n0"), serves=frozenset({"volcano"}))
    driver.apply(reservation("repair", format_time(START + 60), 6, rack="a"))
    driver.settle()
    driver.settle(after=60)
    driver.apply(pod("again", on="n0"), whole("gpu", on="n0"))
    driver.settle(after=60)
    assert driver.evicted == ["before", "gpu"]


def test_a_node_on_which_a_victim_is_stuck_is_replaced():
    work = whole("stuck", on="n0", notes={CHECKPOINTS: "1s"}), whole("next", on="n1")
    driver = Driver(*gpu_nodes("aa"), PAPER, *work, reservation("r", format_time(START + 60), 6, 1, "paper"))
    driver.settle()
    driver.settle(after=60)
    assert driver.evicted == ["stuck"]
    driver.settle(after=120)
    assert (driver.evicted, [*driver.status("Reservation", "r")["nodes"]]) == (["stuck", "next"], ["n1"])


def test_a_node_on_which_a_pod_is_stuck_is_replaced_before_the_start_and_is_not_traded_back():
    stuck = whole("stuck", on="n0")
    stuck["metadata"]["deletionTimestamp"] = format_time(START)
    booked = reservation("r", format_time(START + HOUR), 6, 1, "paper")
    driver = Driver(*gpu_nodes("aa"), PAPER, stuck, whole("ends", on="n1"), booked)
    assert [*driver.status("Reservation", "r")["nodes"]] == ["n0"]

    driver.settle(after=120)
    assert [*driver.status("Reservation", "r")["nodes"]] == ["n1"]

    driver.delete("Pod", "ends")
    driver.apply(whole("next"))
    assert (driver.settle(), [*driver.status("Reservation", "r")["nodes"]]) == ({}, ["n1"])


def test_a_limit_by_flavor_holds_inside():
    flavor = manifests.manifest("scheduling.pumice/v1alpha1", "NodeFlavor", "a", spec={"nodeLabels": {"rack": "a"}})
    quota = {"flavors": [{"name": "a", "deserved": {GPU: 0}, "capability": {GPU: 16}}]}
    policy = manifests.manifest("scheduling.pumice/v1alpha1", "QueuePolicy", "paper", spec=quota)
    work = [job("paper", 3, gpus=8, queue="paper", minimum=1, at="1h"), job("rival", 3, gpus=8, minimum=1, at="2h")]
    objects = [*gpu_nodes("aaaa"), flavor, policy, PAPER, reservation("r", 1, 5, 3, "paper"), *work]
    assert running(simulate(objects, until="3h")) == {"paper": 2, "rival": 1}


@pytest.mark.parametrize("size", [1, 2])
def test_work_that_is_not_preemptable_cannot_keep_the_nodes_past_the_end(size):
    queues = [queue("paper", deserved={GPU: 1}), queue("rival", deserved={GPU: 16})]
    paper = job("paper", size, gpus=8, queue="paper", notes={"volcano.sh/preemptable": "false"})
    objects = [
        *gpu_nodes("aa"),
        *queues,
        reservation("r", 0, 5, 2, "paper"),
        paper,
        job("rival", 2, gpus=8, queue="rival"),
    ]
    assert starts(simulate(objects, config=tiers("reclaim", second=["capacity"]))) == {"paper": 0, "rival": 5 * HOUR}


def test_booked_nodes_do_not_stand_for_a_guarantee():
    idle = queue("idle", deserved={GPU: 8}, guarantee={GPU: 8})
    objects = [*gpu_nodes("abb"), idle, reservation("repair", 0, 5, rack="a"), whole("x"), whole("y")]
    assert starts(simulate(objects, config=tiers("reclaim", second=["capacity"]))) == {"x": 0, "y": 5 * HOUR}


@pytest.mark.parametrize("flags", [[], ["--node-selector", "rack:a"]])
def test_use_inside_is_taken_from_the_budget_once(flags):
    budget = queue_rules("paper", budget={"resource": GPU, "hours": 20, "per": "week"})
    work = [whole(name, queue="paper", at=f"{2 * index}h", run_for="2h") for index, name in enumerate("xyz")]
    objects = [*gpu_nodes("a"), PAPER, budget, reservation("r", 0, 9, 1, "paper"), *work]
    assert starts(simulate(objects, *flags, until="8h")) == {"x": 0, "y": 2 * HOUR}


def test_bookings_of_different_days_come_to_share_nodes_so_that_a_long_job_can_start():
    early = whole("early", run_for="1h", notes={RUN_TIME: "500h"}, on="n0")
    booked = [reservation("x", 50, 6, 1, "paper"), reservation("y", 100, 6, 1, "paper", clock={"submit_at": "2h"})]
    long = whole("long", at="3h", notes={RUN_TIME: "500h"})
    result = simulate([*gpu_nodes("aa"), PAPER, early, *booked, long])
    assert (starts(result)["long"], evicted(result)) == (3 * HOUR, [])


def test_a_booking_takes_the_idle_node_of_a_later_one_whose_own_victim_then_ends_in_time():
    booked = [reservation("late", 30, 6, 1, "paper"), reservation("early", 20, 20, 1, "paper")]
    result = simulate([*gpu_nodes("aa"), PAPER, whole("work", on="n0", run_for="25h"), *booked])
    assert (evicted(result), status(result, "early")["nodes"], status(result, "late")["nodes"]) == ([], ["n1"], ["n0"])


def test_a_later_booking_keeps_a_node_that_it_cannot_do_without():
    booked = [reservation("late", 30, 6, 1, "paper", rack="b"), reservation("early", 20, 20, 1, "paper")]
    result = simulate([*gpu_nodes("ab"), PAPER, whole("work", on="n0", run_for="25h"), *booked])
    assert (evictions(result), status(result, "late")["nodes"]) == ({"work": 20}, ["n1"])


@pytest.mark.parametrize(("namespace", "victims"), [("kube-system", []), ("team", ["static"])])
def test_a_tenant_cannot_keep_a_booked_node_with_the_marks_of_a_static_pod(namespace, victims):
    static = whole("static", on="n0", notes={"kubernetes.io/config.mirror": "1"})
    static["metadata"]["namespace"] = namespace
    assert evicted(simulate([*gpu_nodes("a"), static, reservation("repair", 20, 6)])) == victims


@pytest.mark.parametrize(("allowed", "victims"), [("default", []), ("other", ["guest"])])
def test_a_pod_that_names_a_booked_node_stays_only_if_its_namespace_may_use_the_queue(allowed, victims):
    guest = whole("guest", on="n0", at="2h", labels={"applicationId": "guest", "queue": "root.paper"})
    objects = [*gpu_nodes("a"), queue_rules("paper", namespaces=[allowed]), reservation("r", 1, 5, 1, "paper"), guest]
    assert evicted(simulate(objects, config=yunikorn.queues_yaml(yunikorn.queue("paper")))) == victims


def test_a_misspelt_tier_is_not_taken_for_a_lack_of_free_nodes():
    asked = reservation("r", 1, 1, 1, networkTopology={"highestTierName": "rakc"})
    assert status(simulate([*gpu_nodes("a"), asked]), "r")["message"].endswith("no HyperNode of that tier has any.")


@pytest.mark.parametrize(("racks", "victims"), [("a", []), ("ab", ["low-b"])])
def test_nobody_is_evicted_for_a_job_that_could_no_longer_borrow_the_node_once_they_had_gone(racks, victims):
    nodes = [manifests.node(rack, gpus=8, labels={"rack": rack}) for rack in racks]
    lows = [whole(f"low-{rack}", priority="low", on=rack, grace=300, notes={RUN_TIME: "9h"}) for rack in racks]
    urgent = whole("urgent", priority="high", at=f"{8 * HOUR - 60}s")

    result = simulate([*CLASSES, *nodes, *lows, reservation("repair", 20, 6, rack="a"), urgent], until="510m")

    assert evicted(result) == victims
    assert nodes_of(result, "urgent") == set(racks) - {"a"}


def test_a_gang_that_started_in_time_is_completed_though_a_binding_fails_until_the_nodes_are_no_longer_lent():
    booked = reservation("repair", format_time(START + 12 * HOUR + 1), 6, rack="a")
    driver = Driver(*gpu_nodes("aa"), booked, *manifests.gang("pair", 2, gpus=8))
    driver.refusing = {"n1"}
    driver.settle()
    driver.patch("Pod", "pair-0", status={"phase": "Running", "startTime": format_time(START)})
    driver.refusing = set()

    assert list(driver.settle(after=5).values()) == ["n1"]
