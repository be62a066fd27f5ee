"""Lent room comes back."""

import pytest

from tests.support.cli import simulate
from tests.support.manifests import GPU, HOST, node
from tests.support.sharing import CLASSES, evicted, job, losses, pod, queue, running, starts, tiers

CAPACITY = tiers("reclaim", second=["capacity"])
HALVES = queue("a", deserved=4), queue("b", deserved=4)


def play(*objects, config=CAPACITY):
    return simulate([*CLASSES, node("n1", 8, gpus=8), *objects], config=config, until="1h")


def elastic(name, replicas, queue, priority=None, **keywords):
    return job(name, replicas, 1, priority, minimum=1, queue=queue, **keywords)


def tree(level=0):
    capacity = {"name": "capacity", "enableHierarchy": True, "arguments": {"ancestorReclaimLevel": level}}
    return tiers("reclaim", second=[capacity])


@pytest.mark.parametrize("action", ["reclaim", "gangreclaim"])
@pytest.mark.parametrize("plugin", ["proportion", "capacity"])
def test_a_queue_takes_back_its_share_whatever_the_priorities(action, plugin):
    queues = queue("a", deserved=2), queue("b", deserved=6, weight=3)
    jobs = elastic("lent", 8, "a", "high"), elastic("owner", 8, "b", "low", at="1m")

    result = play(*queues, *jobs, config=tiers(action, second=[plugin]))

    assert (running(result), losses(result)) == ({"lent": 2, "owner": 6}, {"lent": 6})
    assert {event["reason"] for event in result["events"] if event["type"] == "Evicted"} == {"Reclaimed"}


@pytest.mark.parametrize(
    ("queues", "taker"),
    [
        pytest.param([queue("a", deserved=4, reclaimable=False), HALVES[1]], {}, id="from an unreclaimable queue"),
        pytest.param([queue("a", deserved=8), HALVES[1]], {}, id="from a queue within its share"),
        pytest.param([HALVES[0], queue("b")], {}, id="for a queue that deserves nothing"),
        pytest.param(HALVES, {"replicas": 5}, id="for a gang that is larger than the share"),
    ],
)
def test_nothing_is_reclaimed(queues, taker):
    owner = job("owner", taker.get("replicas", 2), queue="b", at="1m")

    assert running(play(*queues, elastic("lent", 8, "a"), owner)) == {"lent": 8}


@pytest.mark.parametrize(
    ("config", "lost"),
    [
        pytest.param(CAPACITY, {"lent": 8}, id="goes whole"),
        pytest.param(tiers("reclaim", second=["capacity"], gang="gang"), {}, id="stays while gang guards it"),
        pytest.param(tiers("gangreclaim", second=["capacity"], gang="gang"), {"lent": 8}, id="goes by gangreclaim"),
    ],
)
def test_a_gang_at_its_minimum(config, lost):
    assert losses(play(*HALVES, job("lent", 8, queue="a"), job("owner", 2, queue="b", at="1m"), config=config)) == lost


def test_a_victims_queue_keeps_its_guarantee():
    queues = queue("a", deserved=4, guarantee=2), HALVES[1]

    assert evicted(play(*queues, job("lent", 8, queue="a"), job("owner", 2, queue="b", at="1m"))) == []


def test_only_holders_of_what_is_lacking_go():
    queues = queue("a", deserved={"cpu": 1, GPU: 4}), queue("b", deserved={"cpu": 4, GPU: 4})
    lent = pod("cpus", 2, "low", queue="a"), job("cards", 2, 1, "mid", minimum=1, gpus=4, queue="a")

    assert evicted(play(*queues, *lent, pod("owner", 1, gpus=4, queue="b", at="1m"))) == ["cards-w-1"]


def test_the_nearest_relative_gives_first():
    queues = [queue("p", deserved=6), queue("far", deserved=2), *(queue(name, parent="p", deserved=3) for name in "ab")]
    lent = elastic("near", 5, "a", "high"), elastic("far", 3, "far", "low")

    assert losses(play(*queues, *lent, pod("owner", queue="b", at="1m"), config=tree())) == {"near": 1}


def test_the_queue_of_lower_priority_gives_first():
    queues = queue("a", deserved=2, priority=9), queue("c", deserved=2, priority=1), HALVES[1]
    lent = elastic("favoured", 4, "a", "low"), elastic("plain", 4, "c", "high")

    assert losses(play(*queues, *lent, pod("owner", queue="b", at="1m"))) == {"plain": 1}


@pytest.mark.parametrize(("level", "got"), [(0, 1), (1, 4)])
def test_ancestor_reclaim_level_lets_a_queue_use_its_parents_share(level, got):
    queues = queue("p", deserved=4), queue("b", parent="p", deserved=1), queue("a", deserved=4)

    result = play(*queues, elastic("lent", 8, "a"), elastic("owner", 8, "b", at="1m"), config=tree(level))

    assert running(result)["owner"] == got


@pytest.mark.parametrize(("level", "lost"), [(0, {"lent": 1}), (1, {})])
def test_ancestor_reclaim_level_spares_a_queue_whose_parent_is_within_its_share(level, lost):
    queues = queue("p", deserved=8), queue("a", parent="p", deserved=1), queue("b", deserved=4)

    assert losses(play(*queues, elastic("lent", 8, "a"), pod("owner", queue="b", at="1m"), config=tree(level))) == lost


def test_room_that_was_reclaimed_is_not_taken_by_a_job_above_the_share():
    lent = job("lent", 8, queue="a", grace=30)
    takers = job("small", 1, 1, "low", queue="b", at="1m"), job("large", 8, 1, "high", queue="b", at="1m")

    assert running(play(*HALVES, lent, *takers)) == {"small": 1}


def test_preemption_and_reclaim_do_not_feed_each_other():
    jobs = [job(f"large{name}", 8, 1, "high", queue=name, at=at, grace=10) for name, at in (("a", "0s"), ("b", "1m"))]
    jobs += [job(f"small{name}", 1, 1, "low", queue=name, at="2m", grace=10) for name in "ab"]

    result = play(*HALVES, *jobs, config=tiers("preempt, reclaim", second=["capacity"]))

    assert (running(result), losses(result)) == ({"smalla": 1, "smallb": 1}, {"largea": 8})


def test_a_nomination_within_a_guarantee_does_not_void_another_queues():
    queues = queue("a", deserved=4), queue("b", deserved=4, guarantee=2)
    olds = pod("old", 4, "low", queue="a", grace=60), pod("filler", 2, "low", queue="b", run_for="61s")
    stay = pod("keep", 2, "high", queue="a")

    result = play(
        *queues,
        *olds,
        stay,
        pod("urgent", 4, "high", queue="a", at="1m"),
        pod("owner", 2, queue="b", at="70s"),
        config=tiers("preempt, reclaim", second=["capacity"]),
    )

    assert (starts(result)["urgent"], evicted(result)) == (120, ["old"])


def test_an_earlier_nomination_is_served_before_a_later_one_to_an_older_pod():
    olds = pod("quick", 4, "low", queue="a", grace=30), pod("slow", 4, "mid", queue="a", grace=600)
    # `older` is held until the first nomination has been made.
    gated = pod("older", 4, "high", queue="a", schedulingGates=[{"name": "wait"}])
    later = pod("older", 4, "high", queue="a", at="70s")

    result = play(
        *HALVES,
        *olds,
        gated,
        later,
        pod("owner", 4, queue="b", at="1m"),
        config=tiers("preempt, reclaim", second=["capacity"]),
    )

    assert (starts(result)["owner"], starts(result)["older"]) == (90, 670)


BRANCHES = queue("p", deserved=4), queue("p1", parent="p", deserved=1), queue("q", deserved=4)


def test_a_branch_gives_only_what_it_has_borrowed_while_another_borrows():
    queues = queue("p", deserved=3), *BRANCHES[1:], queue("r", deserved=2)
    lent = elastic("branch", 4, "p1", "low"), elastic("other", 4, "r", "high")

    result = play(*queues, *lent, pod("owner", 3, queue="q", at="1m"), config=tree())

    assert losses(result) == {"branch": 1, "other": 2}


@pytest.mark.parametrize(
    ("borrower", "taker"),
    [
        pytest.param({"reclaimable": False}, {}, id="is not reclaimable"),
        pytest.param({}, {"nodeSelector": {HOST: "n1"}}, id="is on other nodes"),
    ],
)
def test_a_branch_within_its_share_gives_if_the_one_that_borrows(borrower, taker):
    queues = queue("p", deserved=8), *BRANCHES[1:], queue("r", deserved=1, **borrower)
    lent = elastic("branch", 8, "p1", nodeSelector={HOST: "n1"}), elastic("other", 4, "r", nodeSelector={HOST: "n2"})

    result = play(node("n2", 4), *queues, *lent, pod("owner", queue="q", at="1m", **taker), config=tree())

    assert losses(result) == {"branch": 1}


@pytest.mark.parametrize(
    "borrowed",
    [
        pytest.param([pod("other", 4, queue="r", on="n2", notes={"volcano.sh/preemptable": "false"})], id="protected"),
        pytest.param([pod("other", 2, queue="r", on="n2"), pod("kept", 2, queue="s", on="n2")], id="too little"),
    ],
)
def test_a_branch_within_its_share_gives_if_what_others_borrow_is(borrowed):
    queues = queue("p", deserved=8), *BRANCHES[1:], queue("r", deserved=1), queue("s", deserved=2)
    branch = elastic("branch", 8, "p1")

    result = play(node("n2", 4), *queues, branch, *borrowed, pod("owner", 4, queue="q", at="1m"), config=tree())

    assert (losses(result), starts(result)["owner"] < 100) == ({"branch": 4}, True)


def test_gpus_that_are_idle_in_small_pieces_do_not_stop_reclaim():
    queues = [queue(name, deserved={"cpu": 1, GPU: 4}) for name in "ab"]
    lent = [pod(f"lent-{n}", 1, gpus=6, queue="a", on=n) for n in ("n1", "n2")]

    result = play(node("n2", 8, gpus=8), *queues, *lent, pod("owner", 4, gpus=4, queue="b", at="1m"))

    assert running(result) == {"lent": 1, "owner": 1}


def test_queues_that_find_different_resources_scarce_do_not_evict_each_other():
    queues = queue("a", deserved={"cpu": 8, GPU: 1}), queue("b", deserved={"cpu": 1, GPU: 8})
    idle = node("cpus", 64, labels={"b": "yes"}), node("gpus", 1, gpus=64, labels={"a": "yes"})
    both = node("both", 8, gpus=8, labels={"a": "yes", "b": "yes"})
    jobs = [
        job(name, 1, 8, gpus=8, queue=name, nodeSelector={name: "yes"}, grace=30, at=at)
        for name, at in (("a", "0s"), ("b", "1m"))
    ]

    result = simulate([both, *idle, *queues, *jobs], config=CAPACITY, until="1h")

    assert (running(result), losses(result)) == ({"b": 1}, {"a": 1})


TOLERANT = {"tolerations": [{"operator": "Exists"}]}
DAEMON = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}]}


@pytest.mark.parametrize(
    ("third", "metadata", "taken"),
    [
        pytest.param({"nodeSelector": {HOST: "nowhere"}, **TOLERANT}, {}, 4, id="a pod that selects other nodes"),
        pytest.param({"on": "n2", **TOLERANT}, DAEMON, 4, id="a DaemonSet"),
        pytest.param({"on": "n2", "run_for": "30s", **TOLERANT}, {}, 4, id="a pod that has ended"),
        pytest.param({"schedulingGates": [{"name": "wait"}], **TOLERANT}, {}, 0, id="a waiting pod that tolerates it"),
        pytest.param({"on": "n2"}, {}, 0, id="a pod that ran there before the taint"),
    ],
)
def test_whether_a_tainted_node_is_shared_out_for(third, metadata, taken):
    tainted = node("n2", 8, taints=[{"key": "reserved", "effect": "NoSchedule"}])
    other = pod("third", None, queue="a", **third)
    other["metadata"] |= metadata
    jobs = elastic("lent", 8, "a"), elastic("owner", 8, "b", at="1m")

    result = play(tainted, other, queue("a"), queue("b"), *jobs, config=tiers("reclaim", second=["proportion"]))

    assert running(result).get("owner", 0) == taken
