"""HyperNodes, from admission to their status, and those that are made from node labels."""

import pytest

from tests.support.cli import explain, run, simulate
from tests.support.manifests import pod_group
from tests.support.timelines import final, job, node, workload
from tests.support.topology import LEVELS, discovery, hard, hyper_node


def wired(name, spine, rack, **clock):
    return node(name, meta={"labels": {"spine": spine, "rack": rack}}, **clock)


def counts(result):
    found = final(result, "HyperNode").values()
    return sorted((each["spec"]["tier"], each["spec"].get("tierName"), each["status"]["nodeCount"]) for each in found)


def bound(result):
    return sorted(event["node"] for event in result["events"] if event["type"] == "Bound")


def test_node_count_follows_the_nodes_through_every_tier():
    objects = [
        *(node("a1"), node("a2", submit_at="1m"), node("a3", delete_at="2m"), node("b1")),
        hyper_node("a", 1, selectors=[{"regexMatch": {"pattern": "^a"}}]),
        hyper_node("b", 1, nodes=["b1", "missing"]),
        hyper_node("spine", 2, children=["a", "b"]),
    ]

    assert counts(simulate(objects)) == [(1, None, 1), (1, None, 2), (2, None, 3)]


@pytest.mark.parametrize("topology", [LEVELS, {"levels": LEVELS}], ids=["a list", "a profile"])
def test_labels_make_hyper_nodes_that_jobs_keep_to(topology):
    nodes = wired("n1", "east", "1"), wired("n2", "west", "1"), wired("n3", "west", "1"), node("unlabelled")
    objects = [discovery(topology), *nodes, job("train", 2, spec={"networkTopology": hard("rack")})]

    result = simulate(objects)

    assert counts(result) == [(1, "rack", 1), (1, "rack", 2), (2, "spine", 1), (2, "spine", 2)]
    assert bound(result) == ["n2", "n3"]
    [group] = final(result, "PodGroup").values()
    assert group["metadata"]["annotations"]["volcano.sh/job-allocated-hypernode"].startswith("hypernode-fabric-tier1-1")
    assert explain(objects)["jobs"][0]["blockedBy"] == []


def test_hyper_nodes_come_and_go_with_their_nodes():
    nodes = wired("n1", "s", "1"), wired("n2", "s", "2", delete_at="1m"), wired("n3", "s", "3", submit_at="2m")
    by_hand = hyper_node("by-hand", 5, nodes=["n1"])

    result = simulate([discovery(), by_hand, *nodes])

    assert counts(result) == [(1, "rack", 1), (1, "rack", 1), (2, "spine", 2), (5, None, 1)]


@pytest.mark.parametrize(
    "config_map",
    [discovery(namespace="team-a"), discovery(text="a: ["), discovery([{"label": "rack"}])],
    ids=["in a user's namespace", "not YAML", "misspelt"],
)
def test_a_config_map_that_does_not_count_makes_none(config_map):
    assert counts(simulate([config_map, wired("n1", "s", "1")])) == []


@pytest.mark.parametrize("broken", ["a1", "a2"])
def test_a_failed_binding_moves_to_another_rack_within_the_limit(broken):
    nodes = [wired(name, "s", name[0]) for name in ("a1", "a2", "b1")]
    nodes[broken == "a2"]["metadata"]["annotations"] = {"sim.pumice/fail-binds": "always"}
    train = job("train", 2)
    train["spec"]["networkTopology"] = hard(2)

    assert bound(simulate([discovery(), *nodes, train])) == sorted({"a1", "a2", "b1"} - {broken})


@pytest.mark.parametrize("pattern", [r"^gpu-[[:digit:]]+$", r"^[[:alpha:]-]+\d\z", r"^\Qgpu-\E[^[:lower:]]"])
def test_a_pattern_is_read_as_go_reads_it(pattern):
    rack = hyper_node("rack", 1, selectors=[{"regexMatch": {"pattern": pattern}}])

    assert counts(simulate([rack, node("gpu-1"), node("gpu-2"), node("gpu-x")])) == [(1, None, 2)]


def test_partitions_of_a_job_each_get_a_rack():
    train = job("train", 4)
    train["spec"]["tasks"][0]["partitionPolicy"] = {
        "totalPartitions": 2,
        "partitionSize": 2,
        "networkTopology": hard(1),
    }
    nodes = [wired(name, "s", name[0]) for name in ("a1", "b1", "b2", "c1", "c2")]

    assert bound(simulate([discovery(), *nodes, train])) == ["b1", "b2", "c1", "c2"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_annotations_keep_the_pods_of_a_workload_in_one_rack(kind):
    web = workload(kind, "web", {"replicas": 3})
    web["spec"]["template"]["metadata"]["annotations"] = {"volcano.sh/network-topology-highest-tier": "1"}
    nodes = [wired(name, "s", name[0]) for name in ("a1", "a2", "b1")]

    assert len({name[0] for name in bound(simulate([discovery(), *nodes, web]))}) == 1


@pytest.mark.parametrize(
    ("obj", "complaint"),
    [
        (hyper_node("x", 1), "HyperNode x: spec.members: must have at least one member"),
        (hyper_node("x", -1, nodes=["n"]), "spec.tier: expected a whole number"),
        (hyper_node("x", 1, selectors=[{}]), "spec.members[0].selector: expected exactly one of"),
        (hyper_node("x", 1, selectors=[{"regexMatch": {"pattern": "("}}]), "pattern: expected a regular expression"),
        (pod_group("x", 1, networkTopology={"mode": "firm"}), "spec.networkTopology.mode: expected hard or soft"),
        (pod_group("x", 1, subGroupPolicy=[{"subGroupSize": 0}]), "spec.subGroupPolicy[0].subGroupSize"),
    ],
)
def test_bad_input_is_refused(obj, complaint):
    done = run("simulate", objects=[obj])

    assert done.status == 2
    assert complaint in done.stderr
