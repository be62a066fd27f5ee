import json

import pytest

from pumice.api.queue import QUEUE_ANNOTATION
from tests.support.cli import explain, simulate
from tests.support.configs import volcano
from tests.support.manifests import member, node, pod, pod_group
from tests.support.timelines import clock_annotations, history, job
from tests.support.volcano import queue

LABEL = "volcano.sh/nodegroup-name"
NODES = [*(node(name, labels={LABEL: name}) for name in "abc"), node("plain")]


def config(hierarchy=False, **arguments):
    return volcano("gang", "predicates", {"name": "nodegroup", "enableHierarchy": hierarchy, "arguments": arguments})


def affinity(required="", preferred="", never="", rather_not=""):
    def lists(hard, soft):
        suffix = "DuringSchedulingIgnoredDuringExecution"
        return {f"required{suffix}": list(hard), f"preferred{suffix}": list(soft)}

    return {
        "affinity": {"nodeGroupAffinity": lists(required, preferred), "nodeGroupAntiAffinity": lists(never, rather_not)}
    }


def limited(name, spec, limits):
    text = limits if isinstance(limits, str) else json.dumps(limits)
    return queue(name, spec, meta={"annotations": {"volcano.sh/nodegroup-resource-limits": text}})


def queued(name, queue_name="team", **clock):
    return pod(name, annotations={QUEUE_ANNOTATION: queue_name} | clock_annotations(**clock))


def scores(queues, configuration):
    nodes = explain([*NODES, *queues, queued("p")], config=configuration)["pods"][0]["nodes"]
    return {name: each["scores"].get("nodegroup") for name, each in nodes.items() if each["fits"]}


def bindings(objects):
    events = simulate(objects, config=config())["events"]
    return {each["name"]: (each["time"], each["node"]) for each in events if each["type"] == "Bound"}


@pytest.mark.parametrize(
    ("spec", "arguments", "expected"),
    [
        pytest.param(affinity("ab", "bc"), {}, {"a": 100, "b": 150, "c": 50}, id="either list allows, and they add up"),
        pytest.param(affinity("ab", never="b"), {}, {"a": 100}, id="required anti-affinity wins"),
        pytest.param(affinity("a", never="b", rather_not="b"), {}, {"a": 101, "b": 0}, id="preferred anti allows"),
        pytest.param(
            affinity(preferred="cab"), {"enablePreferredOrder": True}, {"c": 50, "a": 33, "b": 16}, id="order"
        ),
        pytest.param({}, {}, {}, id="no affinity gets no node"),
        pytest.param({}, {"strict": False}, {"plain": None}, id="or those in no group, if not strict"),
        pytest.param(affinity("a"), {"strict": False}, {"a": 100}, id="which an affinity never gets"),
    ],
)
def test_the_groups_that_a_queue_may_use(spec, arguments, expected):
    assert scores([queue("team", spec)], config(**arguments)) == expected


@pytest.mark.parametrize(
    ("own", "hierarchy", "expected"),
    [({}, True, {"b": 100}), (affinity("c"), True, {"c": 100}), ({}, False, {})],
)
def test_the_nearest_affinity_is_inherited(own, hierarchy, expected):
    above = [queue("org", affinity("a")), queue("lab", {"parent": "org"} | affinity("b"))]

    assert scores([*above, queue("team", {"parent": "lab"} | own)], config(hierarchy)) == expected


def test_at_a_limit_pods_overflow_and_then_wait_for_their_own_queue():
    team = limited("team", affinity("ab", "a"), {"a": {"cpu": 1}, "b": {"cpu": "1", "example.com/fpga": 0}})
    others = [queue("other", affinity("a")), queued("neighbour", "other")]
    pods = [queued("p1", run_for="1m"), queued("p2"), queued("p3")]

    assert bindings([*NODES, team, *others, *pods]) == {
        "neighbour": (0, "a"),
        "p1": (0, "a"),
        "p2": (0, "b"),
        "p3": (60, "a"),
    }


def test_a_gang_that_would_pass_a_limit_leaves_it_unused():
    team = limited("team", affinity("a"), {"a": {"cpu": 2}})
    large = [pod_group("large", 3, queue="team"), *(member("large", f"large-{index}") for index in range(3))]

    assert bindings([*NODES, team, *large, queued("p1"), queued("p2")]).keys() == {"p1", "p2"}


def test_what_a_queue_holds_moves_with_a_relabelled_node():
    moved = node("a", labels={LABEL: "elsewhere"})
    moved["metadata"]["annotations"] = clock_annotations(submit_at="1m")
    nodes = [NODES[0], node("a2", labels={LABEL: "a"}), moved]
    team = limited("team", affinity("a"), {"a": {"cpu": 1}})

    assert bindings([*nodes, team, queued("p1"), queued("p2")]) == {"p1": (0, "a"), "p2": (60, "a2")}


def test_a_change_to_the_queue_wakes_its_pods():
    objects = [*NODES, queue("team"), queue("team", affinity("c"), submit_at="1m"), queued("p")]

    assert history(simulate(objects, config=config())) == [(60, "Bound", "p")]


@pytest.mark.parametrize("text", ["{", "[1]", '{"a": {"cpu": "lots"}}'])
def test_unreadable_limits_stop_only_their_own_queue(text):
    queues = [limited("team", affinity("a"), text), queue("other", affinity("a"))]
    ours, theirs = explain([*NODES, *queues, queued("p"), queued("q", "other")], config=config())["pods"]

    assert "queue team has an invalid volcano.sh/nodegroup-resource-limits" in ours["message"]
    assert theirs["feasible"] == ["a"]


def test_a_job_with_no_pods_yet_is_explained_by_its_own_queue():
    team = limited("team", affinity("a"), {"a": {"cpu": 2}})
    (explained,) = explain([*NODES, team, job("train", 3, spec={"queue": "team"})], config=config())["jobs"]

    assert explained["fits"] == 2
    assert "1 node(s) were in node group a, where queue team is out of cpu" in explained["message"]
