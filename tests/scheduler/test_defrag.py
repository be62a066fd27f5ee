"""Under `goodput`, small jobs are moved together so that a large one can start."""

import pytest

from pumice.scheduler.defrag import defrag
from tests.support import devices, manifests, operators, sharing, topology, yunikorn
from tests.support.cli import Preset, run, simulate
from tests.support.defrag import (
    EVERY,
    MOVABLE,
    RESUBMIT,
    SAVES,
    bindings,
    config,
    drawn_to,
    fixed,
    moved,
    nodes,
    owned,
    small,
    train,
)
from tests.support.libraries import HAS_EVERY_LIBRARY
from tests.support.manifests import ZONE
from tests.support.reservations import HOUR, RUN_TIME, gpu_nodes, later, reservation
from tests.support.sharing import CLASSES, evicted, running, starts
from tests.support.timelines import final

GPU = "nvidia.com/gpu"
NEVER_SAVES = {MOVABLE: "true"}


def play(*objects, until="3h", actions="preempt, reclaim", presets=()):
    return simulate([*CLASSES, *objects], config=config(actions, *presets), until=until)


def beside(*objects, **keywords):
    """`train` needs the node n0, and n1 has room for what runs there."""
    return play(*nodes(2), fixed("n1", 4), train(), *objects, **keywords)


def volcano_job(replicas=1, *policies, notes=SAVES, **spec):
    made = sharing.job("small", replicas, gpus=1, notes=notes, affinity=drawn_to("n0"))
    made["spec"] |= {"policies": list(policies)} | spec
    return made


def on_eviction(action):
    return {"event": "PodEvicted", "action": action}


@pytest.mark.parametrize("actions", ["preempt, reclaim", "backfill"])
@pytest.mark.parametrize("presets", [(), ("short-waits",)])
def test_the_jobs_that_lose_least_are_moved_and_all_start_when_they_have_gone(actions, presets):
    intervals = {"n0": "50m", "n1": "59m", "n2": "40m", "n3": "58m"}
    pods = [small(f"small-{node}", node, notes={EVERY: every}, grace=30) for node, every in intervals.items()]
    others = [sharing.pod(f"other-{index}", gpus=1, at="1h5s") for index in range(16)]

    result = play(*nodes(4), *pods, train(2), *others, actions=actions, presets=presets)

    assert sorted(moved(result)) == evicted(result) == ["small-n1", "small-n3"]
    assert sorted(bindings(result, "train")) == [(HOUR + 30, "n1"), (HOUR + 30, "n3")]
    assert [time for time, _ in bindings(result, "small")] == [0] * 4 + [HOUR + 30] * 2
    assert running(result) == {"small": 4, "train": 2, "other": 12}


def test_a_moved_pod_displaces_smaller_ones_when_no_node_has_room_for_it():
    walls = [fixed("n1", 4), fixed("n2", 6), fixed("n3", 7)]
    result = play(*nodes(4), *walls, small("half", "n0", 4), small("two", "n1", 2), train())

    assert sorted(moved(result)) == ["half", "two"]
    assert [bindings(result, name)[-1] for name in ("train", "half", "two")] == [(HOUR, f"n{i}") for i in range(3)]


def test_room_that_comes_free_elsewhere_sets_off_a_move():
    result = play(
        *nodes(2), fixed("n1", 7), small("small", "n0", 1), sharing.pod("brief", gpus=1, on="n1", run_for="2h"), train()
    )

    assert starts(result)["train"] == 2 * HOUR


def test_a_pod_that_started_at_the_same_instant_is_moved():
    result = play(*nodes(2), fixed("n1", 4), small("small", "n0"), sharing.pod("train", gpus=8))

    assert starts(result)["train"] < 60


def test_a_moved_job_stays_on_its_flavor():
    def play_with(model):
        other = manifests.node("n1", 64, gpus=4, labels={"model": model})
        flavor = manifests.manifest(
            "scheduling.pumice/v1alpha1", "NodeFlavor", "old", spec={"nodeLabels": {"model": "old"}}
        )
        return play(*nodes(1), other, flavor, small("small", "n0"), train())

    assert (moved(play_with("new")), moved(play_with("old"))) == (["small"], [])


INDEXED = {"completionMode": "Indexed", "completions": 1}
ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([small("small", "n0", notes=NEVER_SAVES)], id="it says so, and has no checkpoints"),
        pytest.param([owned("ReplicaSet", "small", "n0", grace=30)], id="a ReplicaSet's"),
        pytest.param([owned("StatefulSet", "small", "n0", grace=30)], id="a StatefulSet's"),
        pytest.param([owned("Job", "small", "n0")], id="a batch Job's"),
        pytest.param(
            [owned("Job", "small", "n0", {"backoffLimit": 0, "podFailurePolicy": ignoring})],
            id="a batch Job's that ignores evictions",
        ),
        pytest.param(
            [owned("Job", "small", "n0", INDEXED | {"backoffLimitPerIndex": 2})], id="an index's that has retries"
        ),
        pytest.param([volcano_job(1, on_eviction("RestartJob"))], id="a Job's that restarts"),
        pytest.param(
            [small("small", "n0", grace=30), sharing.queue("default", capability={GPU: 13})],
            id="its queue is then at its limit",
        ),
    ],
)
def test_is_moved(objects):
    result = beside(*objects)

    assert len(moved(result)) == 1
    assert running(result) == {"fixed": 1, "small": 1, "train": 1}
    assert bindings(result, "small")[-1][0] <= starts(result)["train"] < 1.5 * HOUR


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([small("small", "n0", notes={})], id="it declares nothing"),
        pytest.param([small("small", "n0", notes=SAVES | {MOVABLE: "false"})], id="it says no"),
        pytest.param([small("small", "n0", priority="high")], id="it has a higher priority"),
        pytest.param([small("small", "n0", notes=SAVES | {"volcano.sh/preemptable": "false"})], id="it is protected"),
        pytest.param([small("small", "n0", grace=3600)], id="it is slow to go"),
        pytest.param([small("small", "n0", nodeSelector={manifests.HOST: "n0"})], id="no other node suits it"),
        pytest.param([small("small", "n0", 5)], id="no other node has room"),
        pytest.param([sharing.pod("small", gpus=1, on="n0", notes=NEVER_SAVES)], id="nothing would make it again"),
        pytest.param([owned("ReplicaSet", "small", "n0", on="n0")], id="its template names its node"),
        pytest.param([owned("Job", "small", "n0", {"backoffLimit": 0})], id="its batch Job would fail"),
        pytest.param(
            [owned("Job", "small", "n0", {"parallelism": 3, "completions": 3, "backoffLimit": 2})],
            id="its batch Job has a retry for one pod, but not for all three",
        ),
        pytest.param(
            [owned("Job", "small", "n0", INDEXED | {"backoffLimitPerIndex": 0})], id="its index would have failed"
        ),
        pytest.param(
            [owned("StatefulSet", "small", "n0", {"replicas": 2})], id="its StatefulSet makes one pod at a time"
        ),
        pytest.param([volcano_job(1, on_eviction("TerminateJob"))], id="its Job would be terminated"),
        pytest.param([volcano_job(1, on_eviction("RestartJob"), maxRetry=2)], id="its Job would have no retry left"),
        pytest.param([volcano_job(2, on_eviction("RestartPod"))], id="each of its pods would use a retry"),
        pytest.param(
            [small("small", "n0", labels={"app": "a"}), sharing.budget("b", {"app": "a"}, minAvailable=1)],
            id="its disruption budget is spent",
        ),
        pytest.param(
            [small("small", "n0"), sharing.budget("b", {}, maxUnavailable=0)],
            id="a disruption budget with an empty selector covers its namespace",
        ),
        pytest.param(
            [
                *(small(f"small-{index}", "n0", labels={"app": "a"}) for index in range(2)),
                sharing.budget("b", {"app": "a"}, maxUnavailable=1),
            ],
            id="a disruption budget allows only one of two",
        ),
        pytest.param(
            [small("small", "n0", 2, queue="a"), sharing.queue("a"), sharing.queue("a", capability={GPU: 1}, at="1m")],
            id="its queue's limit was lowered",
        ),
        pytest.param(
            [small("small", "n0"), sharing.queue("default", capability={GPU: 12})],
            id="their queue's limit has no room for both",
        ),
        pytest.param(
            [
                small("small", "n0", queue="a"),
                sharing.queue("a"),
                sharing.queue_rules("a", budget={"resource": GPU, "hours": 0, "per": "week"}, at="1m"),
            ],
            id="its queue's budget is spent",
        ),
        pytest.param(
            [
                small("small", "n0", queue="a"),
                sharing.queue("a"),
                sharing.queue_rules("a", namespaces=["others"], at="1m"),
            ],
            id="its namespace may no longer use its queue",
        ),
        pytest.param(
            [
                small("small", "n0"),
                manifests.manifest(
                    "v1",
                    "ResourceQuota",
                    "q",
                    annotations={"sim.pumice/submit-at": "1h"},
                    spec={"hard": {"count/pods": "2"}},
                ),
            ],
            id="a ResourceQuota was lowered",
        ),
    ],
)
def test_is_not_moved(objects):
    result = beside(*objects, actions="backfill")

    assert "small" in running(result)
    assert evicted(result) == []
    assert "train" not in running(result)


def test_the_pods_of_a_parallel_stateful_set_are_moved_together():
    result = beside(owned("StatefulSet", "small", "n0", {"replicas": 2, "podManagementPolicy": "Parallel"}))

    assert moved(result) == ["small-0", "small-1"]


def test_nothing_is_moved_onto_reserved_nodes():
    booked = manifests.node("n1", 64, gpus=4, labels={"rack": "a"})
    result = play(*nodes(1), booked, reservation("service", 0.5, 8, rack="a"), small("small", "n0"), train())

    assert (evicted(result), running(result)) == ([], {"small": 1})


@pytest.mark.parametrize(
    ("rack", "hour", "notes", "count"),
    [
        pytest.param("b", 1.5, {}, 0, id="not to where it would soon be evicted"),
        pytest.param("b", 30, {}, 1, id="the Reservation is over a day away"),
        pytest.param("b", 2.5, {RUN_TIME: "80m"}, 1, id="it would have ended by then"),
        pytest.param(None, 1.5, {}, 1, id="its own node is booked too"),
    ],
)
def test_a_job_is_moved_to_a_booked_node_only_if_it_loses_nothing_by_that(rack, hour, notes, count):
    booked = reservation("service", hour, 4, rack=rack, clock={"submit_at": "10m"})
    waiting = train(notes=SAVES, nodeSelector={manifests.HOST: "n0"})

    assert len(moved(play(*gpu_nodes("ab"), booked, small("small", "n0", notes=SAVES | notes), waiting))) == count


@pytest.mark.parametrize(("hour", "count"), [(2.7, 0), (8, 1)])
def test_a_job_gains_only_the_time_until_a_reservation_would_evict_it(hour, count):
    walls = [fixed("n1", 4), sharing.pod("brief", gpus=4, on="n1", run_for="150m")]
    booked = reservation("service", hour, 4, rack="a", clock={"submit_at": "10m"})
    dear = small("small", "n0", 4, notes={EVERY: "100m"})

    assert len(moved(play(*gpu_nodes("ab"), *walls, booked, dear, train(at="1m", notes=SAVES)))) == count


def test_the_nearest_annotation_counts():
    stays, goes = volcano_job(notes=NEVER_SAVES), volcano_job(notes={MOVABLE: "false"})
    stays["spec"]["tasks"][0]["template"]["metadata"]["annotations"] = {MOVABLE: "false"}
    goes["spec"]["tasks"][0]["template"]["metadata"]["annotations"] = NEVER_SAVES

    assert (moved(beside(stays)), moved(beside(goes))) == ([], ["small-w-0"])


def test_a_file_must_say_true_or_false():
    done = run("validate", objects=[small("small", "n0", notes={MOVABLE: "yes"})])

    assert done.status == 2
    assert f'Pod default/small: metadata.annotations[{MOVABLE}]: expected "true" or "false"' in done.stderr


@pytest.mark.parametrize("policies", [[], [on_eviction("RestartJob")]])
def test_a_gang_is_moved_whole(policies):
    gang = sharing.job("small", 3, minimum=2, gpus=2, notes=SAVES, grace=30)
    gang["spec"]["policies"] = policies
    walls = [fixed(f"n{index}", 6, run_for="10m") for index in range(3)]
    others = [sharing.pod(f"other-{index}", gpus=1, at="1h5s") for index in range(12)]

    result = play(*nodes(3), *walls, gang, train(), *others)

    assert sorted(moved(result)) == ["small-w-0", "small-w-1", "small-w-2"]
    assert [time for time, _ in bindings(result, "small")] == [0] * 3 + [HOUR + 30] * 3
    assert running(result) == {"small": 3, "train": 1, "other": 10}


def racks():
    racks = [topology.hyper_node(f"rack-{index}", 1, nodes=[f"n{2 * index}", f"n{2 * index + 1}"]) for index in (0, 1)]
    return [*nodes(4), *racks, topology.hyper_node("spine", 2, children=["rack-0", "rack-1"])]


def within_a_rack(job):
    job["spec"]["networkTopology"] = topology.hard(1)
    return job


def test_room_is_made_inside_one_network_domain():
    """The two cheapest nodes are in different racks."""
    intervals = {"n0": "59m", "n1": "45m", "n2": "58m", "n3": "55m"}
    pods = [small(f"small-{node}", node, notes={EVERY: every}) for node, every in intervals.items()]

    result = play(*racks(), *pods, within_a_rack(train(2)))

    assert sorted(moved(result)) == ["small-n2", "small-n3"]
    assert sorted(bindings(result, "train")) == [(HOUR, "n2"), (HOUR, "n3")]


@pytest.mark.parametrize(("walls", "count"), [((4, 8, 8), 2), ((6, 6, 8), 0)])
def test_a_moved_gang_keeps_to_its_own_network_topology(walls, count):
    gang = within_a_rack(sharing.job("small", 2, gpus=2, notes=SAVES))
    first = [fixed(f"n{index}", 8, run_for="1m") for index in (1, 2, 3)]
    then = [sharing.pod(f"wall-{index}", gpus=size, on=f"n{index}", at="2m") for index, size in enumerate(walls, 1)]

    assert len(moved(play(*racks(), *first, gang, *then, train()))) == count


SMALL = {"app": "small"}


@pytest.mark.parametrize(
    ("own", "others"),
    [
        pytest.param({}, {"affinity": manifests.apart(manifests.term(SMALL, ZONE))}, id="they keep away from it"),
        pytest.param(
            {"topologySpreadConstraints": [manifests.spread(SMALL)]},
            {"labels": SMALL, "topologySpreadConstraints": [manifests.spread(SMALL, nodeAffinityPolicy="Ignore")]},
            id="they would take its place in a spread",
        ),
    ],
)
def test_pods_that_come_to_its_new_zone_do_not_keep_a_moved_pod_out(own, others):
    zones = [manifests.node(f"n{index}", 64, gpus=8, labels={ZONE: zone}) for index, zone in enumerate("abb")]
    mover = small("small", "n0", labels=SMALL, grace=30, **own)
    other = sharing.pod("other", at="1h5s", nodeSelector={manifests.HOST: "n2"}, **others)

    result = play(*zones, fixed("n1", 4), fixed("n2", 8), mover, train(), other)

    assert bindings(result, "small") == [(0, "n0"), (HOUR + 30, "n1")]


def test_shares_of_cards_are_moved_together_to_free_a_whole_one():
    def share(name, node):
        return devices.device_pod(name, devices.hami(6000), annotations=RESUBMIT | SAVES, affinity=drawn_to(node))

    cards = [devices.hami_node(name, 16000) for name in ("n0", "n1")]
    whole = later(devices.device_pod("whole", devices.hami(16000)), submit_at="1h")

    result = play(*cards, share("a", "n0"), share("b", "n1"), whole)

    assert len(moved(result)) == 1
    assert running(result) == {"a": 1, "b": 1, "whole": 1}


def test_a_job_is_moved_at_most_once_a_day():
    """Each gang needs the node to which the last one had it moved."""
    times = ["1h", "3h", "5h"]
    gangs = [
        train(name=f"train{index}", at=at, run_for="1h", nodeSelector={manifests.HOST: f"n{index % 2}"})
        for index, at in enumerate(times)
    ]
    result = play(*nodes(2), small("small", "n0"), *gangs, until="30h")

    assert [time for time, _ in bindings(result, "small")] == [0, HOUR, 25 * HOUR]
    assert (
        final(result, "Pod")["small"]["metadata"]["annotations"]["scheduling.pumice/moved-at"] == "2026-01-02T01:00:00Z"
    )


def test_a_dear_move_waits_for_the_next_checkpoint():
    result = beside(small("small", "n0", 4, notes={EVERY: "90m"}))

    assert 1.5 * HOUR <= starts(result)["train"] <= 1.5 * HOUR + 30


def test_a_job_that_comes_to_be_protected_while_its_move_waits_stays():
    budget = later(sharing.budget("b", {"app": "a"}, minAvailable=1), submit_at="70m")
    closed = sharing.queue_rules("a", budget={"resource": GPU, "hours": 0, "per": "week"}, at="70m")
    dear = small("small", "n0", 4, notes={EVERY: "90m"}, labels={"app": "a"}, queue="a")

    assert [moved(beside(sharing.queue("a"), dear, *more)) for more in ([], [budget], [closed])] == [["small"], [], []]


def test_a_dear_move_is_made_once_the_wait_has_cost_more():
    result = play(*nodes(2), fixed("n1", 4), small("small", "n0", notes=NEVER_SAVES), train(at="6h"), until="24h")

    assert 7 * HOUR < starts(result)["train"] < 12 * HOUR


def test_a_run_ends_though_a_move_would_never_be_worth_it():
    result = beside(small("small", "n0", 4, notes=NEVER_SAVES), until=None)

    assert evicted(result) == []
    assert result["summary"]["simulatedSeconds"] < 2 * HOUR


@pytest.mark.parametrize(
    ("notes", "wall"),
    [
        pytest.param({RUN_TIME: "10s"}, {}, id="it would run for a moment"),
        pytest.param({}, {RUN_TIME: "1h5s"}, id="it is about to start anyway"),
    ],
)
def test_nothing_is_moved_for_a_job_that_gains_little(notes, wall):
    walls = fixed("n1", 4, notes=wall, run_for=wall.get(RUN_TIME))

    assert evicted(play(*nodes(2), walls, small("small", "n0"), train(notes=notes))) == []


def test_nothing_is_moved_for_a_pod_that_never_preempts():
    polite = manifests.priority_class("polite", 5, preemptionPolicy="Never")
    waiting = sharing.pod("train", gpus=8, priority="polite", at="1h")

    assert evicted(play(*nodes(2), polite, fixed("n1", 4), small("small", "n0"), waiting)) == []


@pytest.mark.parametrize(("every", "reasons"), [("59m", {"small": "Moved"}), ("31m", {"low": "Preempted"})])
def test_a_move_takes_the_place_of_an_eviction_that_would_lose_more(every, reasons):
    low = small("low", "n2", 8, priority="low", notes={}, at="59m")
    peers = [fixed("n1", 4, priority="mid"), small("small", "n0", priority="mid", notes={EVERY: every})]

    result = play(*nodes(3), *peers, low, train(priority="mid"), until="1h")

    assert {each["name"]: each["reason"] for each in result["events"] if each["type"] == "Evicted"} == reasons
    assert starts(result)["train"] == HOUR


def test_nothing_is_moved_into_room_that_is_held_for_another_job():
    holder = train(2, name="holder", at="10m", priority="high")
    holder["spec"]["tasks"][0]["template"]["spec"]["nodeSelector"] = {"pool": "a"}
    pool = [manifests.node(name, 64, gpus=8, labels={"pool": "a"}) for name in ("n1", "n2")]
    walls = [fixed(name, 4, priority="high", notes={RUN_TIME: "5h"}) for name in ("n1", "n2")]

    result = play(*nodes(1), *pool, *walls, small("small", "n0"), holder, train(), presets=["short-waits"])

    assert evicted(result) == []


@pytest.mark.parametrize(("presets", "notes"), [([], SAVES), ([Preset("goodput")], {})])
def test_there_is_no_search_without_the_preset_or_without_a_movable_pod(monkeypatch, presets, notes):
    monkeypatch.setattr(defrag, "plan_moves", lambda *_: pytest.fail("it searched"))
    objects = [*nodes(2), fixed("n1", 4), small("small", "n0", notes=notes), train()]

    assert evicted(simulate(objects, config=[config()[0], *presets], until="3h")) == []


def test_a_yunikorn_application_is_moved():
    def pod(name, gpus, **keywords):
        return yunikorn.app(name, "root.a", gpus=gpus, **keywords)[0]

    objects = [*nodes(2), fixed("n1", 4), pod("small", 1, notes=RESUBMIT | SAVES), pod("train", 8, at=HOUR)]
    result = simulate(objects, config=[yunikorn.queues_yaml(yunikorn.queue("a")), Preset("goodput")], until="2h")

    assert (moved(result), running(result)) == (["small-0"], {"fixed": 1, "small": 1, "train": 1})


def test_a_pytorch_job_is_moved_whole():
    spec = sharing.pod("small", gpus=1, affinity=drawn_to("n0"))["spec"]
    result = beside(operators.pytorch_job("small", 2, meta={"annotations": SAVES}, pod=spec))

    assert len(moved(result)) == 2
    assert running(result) == {"fixed": 1, "small": 2, "train": 1}


def test_its_plans_agree_with_an_exact_solver():
    if not HAS_EVERY_LIBRARY:
        pytest.skip("ortools is not built for this Python")
    from benchmarks.defrag import MOST_EXCESS, compare

    result = compare(range(12))

    assert (len(result.costs), result.wrong) == (result.possible, 0)
    assert result.mean_excess < MOST_EXCESS
