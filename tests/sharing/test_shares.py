"""Who gets free room, and what limits a queue."""

import pytest

from tests.support.cli import simulate
from tests.support.manifests import manifest, node
from tests.support.sharing import CLASSES, job, pod, queue, running, starts, tiers
from tests.support.timelines import final
from tests.support.volcano import command

TREE = {"name": "capacity", "enableHierarchy": True}
either_plugin = pytest.mark.parametrize("plugin", ["proportion", "capacity"])


def play(plugin, *objects, cpu=12):
    return simulate([*CLASSES, node("n1", cpu), *objects], config=tiers("backfill", second=[plugin]))


def hungry(*queues, replicas=12, **keywords):
    """For each queue, an elastic job of the same name."""
    return [job(name, replicas, minimum=1, queue=name, **keywords) for name in queues]


def from_cluster(made):
    """Such an object is not validated."""
    return made | {"metadata": made["metadata"] | {"uid": f"uid-{made['metadata']['name']}"}}


def reasons(result):
    pods = final(result, "Pod").values()
    return [
        each.get("reason") for pod in pods for each in pod["status"]["conditions"] if each["type"] == "PodScheduled"
    ]


@pytest.mark.parametrize(
    ("plugin", "a", "b", "split"),
    [
        pytest.param("proportion", {"weight": 1}, {"weight": 2}, (4, 8), id="by weight"),
        pytest.param("proportion", {}, {"weight": 5, "capability": 5}, (7, 5), id="what a limit leaves goes to others"),
        pytest.param("proportion", {"deserved": 9, "guarantee": 9}, {"weight": 3}, (9, 3), id="raised to a guarantee"),
        pytest.param("proportion", {"deserved": 11}, {}, (6, 6), id="proportion ignores deserved"),
        pytest.param("proportion", {}, {"priority": 1}, (6, 6), id="priority does not raise a share"),
        pytest.param("capacity", {"deserved": 3}, {"deserved": 9, "weight": 1}, (3, 9), id="by deserved"),
        pytest.param("capacity", {"deserved": 1}, {"deserved": 2}, (4, 8), id="the rest is lent in proportion"),
        pytest.param("capacity", {"deserved": 6}, {"deserved": 6, "priority": 1}, (0, 12), id="queue priority first"),
    ],
)
def test_two_hungry_queues_split_the_cluster(plugin, a, b, split):
    counts = running(play(plugin, queue("a", **a), queue("b", **b), *hungry("a", "b")))

    assert (counts.get("a", 0), counts.get("b", 0)) == split


def test_proportion_leaves_no_room_idle_when_no_pod_fits_within_a_share():
    assert len(running(play("proportion", queue("a"), queue("b"), pod("a", 8, queue="a"), pod("b", 8, queue="b")))) == 1


def test_drf_shares_level_by_level():
    def placed(name, path, weights):
        return queue(name, notes={"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights})

    queues = (
        placed("sci", "root/sci", "1/1"),
        placed("dev", "root/eng/dev", "1/2/1"),
        placed("ops", "root/eng/ops", "1/2/3"),
    )

    result = play({"name": "drf", "enableHierarchy": True}, *queues, *hungry("sci", "dev", "ops"))

    assert running(result) == {"sci": 4, "dev": 2, "ops": 6}


@either_plugin
@pytest.mark.parametrize(("capability", "got"), [({"cpu": 5}, 5), ({"cpu": 0}, 12), ({"pods": 1}, 12)], ids=str)
def test_a_capability_limits_a_queue_but_for_zero_cpu_and_pods(plugin, capability, got):
    assert running(play(plugin, queue("a", capability=capability), *hungry("a"))) == {"a": got}


def test_a_parents_capability_limits_its_children_together():
    queues = queue("p", capability=6), queue("a", parent="p", deserved=2), queue("b", parent="p", deserved=4)

    assert running(play(TREE, *queues, *hungry("a", "b"))) == {"a": 2, "b": 4}


def test_without_hierarchy_a_parent_means_nothing():
    assert running(play("capacity", queue("p", capability=6), queue("a", parent="p"), *hungry("a"))) == {"a": 12}


@either_plugin
def test_an_idle_guarantee_is_kept(plugin):
    assert running(play(plugin, queue("a"), queue("b", deserved=5, guarantee=5), *hungry("a"))) == {"a": 7}


def test_a_queue_may_use_its_guarantee_when_the_cluster_has_shrunk_below_all_guarantees():
    queues = queue("a", deserved=2, guarantee=2), queue("b", deserved=20, guarantee=20)

    assert running(play("capacity", *queues, *hungry("a"))) == {"a": 2}


def test_pods_on_a_cordoned_node_do_not_count_against_a_guarantee():
    drained = node("n2", 8, unschedulable=True), pod("old", 8, on="n2", queue="a")

    result = play("capacity", *drained, queue("a"), queue("b", deserved=5, guarantee=5), *hungry("a"))

    assert running(result) == {"old": 1, "a": 7}


def test_a_cordoned_node_is_not_shared_out():
    result = play("proportion", node("n2", 12, unschedulable=True), queue("a"), queue("b", weight=2), *hungry("a", "b"))

    assert running(result) == {"a": 4, "b": 8}


@either_plugin
def test_a_closed_queue_places_nothing_until_it_opens(plugin):
    commands = command("CloseQueue", "a", submit_at="1m"), command("OpenQueue", "a", submit_at="10m")

    result = play(plugin, queue("a"), pod("first", 12, run_for="5m"), job("next", 1, queue="a", at="30s"), *commands)

    assert starts(result)["next"] == 600


def test_raising_a_capability_starts_what_waited():
    result = play("capacity", queue("a", capability=1), queue("a", capability=4, at="5m"), job("big", 4, queue="a"))

    assert starts(result) == {"big": 300}


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param([queue("bad", parent="gone")], id="a missing parent"),
        pytest.param([queue("bad", parent="worse"), queue("worse", parent="bad")], id="a cycle"),
        pytest.param([queue("bad"), queue("child", parent="bad")], id="a job in an inner queue"),
        pytest.param([], id="no such queue"),
    ],
)
def test_one_bad_queue_harms_only_itself(bad):
    pods = from_cluster(pod("stuck", queue="bad")), pod("fine", queue="good")

    result = play(TREE, *map(from_cluster, bad), queue("good"), *pods)

    assert running(result) == {"fine": 1}
    assert "WaitingForQueue" in reasons(result)


def test_autoscalers_see_only_the_pods_that_a_limit_has_room_for():
    result = play("capacity", queue("a", capability=5), *hungry("a", replicas=9), cpu=2)

    assert (reasons(result).count("Unschedulable"), reasons(result).count("WaitingForQueue")) == (3, 4)


def test_a_gang_that_lost_a_member_is_first_in_line():
    lost = node("n2", 2)
    lost["metadata"]["annotations"] = {"sim.pumice/delete-at": "2m"}
    others = pod("holder", 2, on="n1", run_for="5m"), pod("rival", 2, "high", at="1m")

    result = play("proportion", lost, job("broken", 2, 2, "low"), *others, cpu=4)

    assert running(result) == {"broken": 2}


@pytest.mark.parametrize(
    ("arguments", "admitted"), [({}, 2), ({"overcommit-factor": 2}, 4), ({"overcommit-factor": 1}, 2)]
)
def test_overcommit_says_how_many_jobs_get_their_pods(arguments, admitted):
    jobs = [job(f"j{index}", 1, 5) for index in range(6)]

    assert len(final(play({"name": "overcommit", "arguments": arguments}, *jobs), "Pod")) == admitted


def test_resourcequota_admits_a_gang_only_when_all_of_it_fits():
    quota = manifest("v1", "ResourceQuota", "cap", spec={"hard": {"requests.cpu": "4"}})

    result = play("resourcequota", quota, job("first", 3, run_for="5m"), job("second", 3))

    assert starts(result) == {"first": 0, "second": 300}
    assert [event for event in result["events"] if event["type"] == "Refused"] == []
