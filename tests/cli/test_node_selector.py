import pytest

from tests.support.cli import explain, run, simulate
from tests.support.manifests import pod_group
from tests.support.timelines import final, history, node, pod


def pooled(name, pool, **keywords):
    return node(name, meta={"labels": {"example.com/pool": pool}}, **keywords)


NODES = [pooled("a", "web"), pooled("b", "train"), pooled("c", "tune"), node("d")]


@pytest.mark.parametrize(
    ("selectors", "used"),
    [
        pytest.param([], "abcd", id="all without one"),
        pytest.param(["example.com/pool:train"], "b", id="one label"),
        pytest.param(["example.com/pool:train", "example.com/pool:tune"], "bc", id="any of several"),
        pytest.param(["example.com/pool:train,example.com/pool:tune"], "bc", id="a list"),
    ],
)
def test_only_selected_nodes_are_used(selectors, used):
    flags = [f"--node-selector={each}" for each in selectors]
    objects = [*NODES, *(pod(f"p{index}") for index in range(4))]

    assert "".join(sorted(event["node"] for event in simulate(objects, *flags)["events"])) == used
    assert "".join(explain(objects, "p0", *flags)["pods"][0]["nodes"]) == used


def test_a_node_joins_and_leaves_with_its_label_and_keeps_its_pods():
    relabelled = [
        pooled("a", "web", cpu=2),
        pooled("a", "train", cpu=2, submit_at="1m"),
        pooled("a", "web", cpu=2, submit_at="2m"),
    ]

    result = simulate(
        [*relabelled, pod("early"), pod("late", submit_at="3m")], "--node-selector=example.com/pool:train"
    )

    assert history(result) == [(60, "Bound", "early")]


def test_other_nodes_are_not_counted_as_room():
    result = simulate(
        [*NODES, pod_group("job", 1, minResources={"cpu": "2"})], "--node-selector=example.com/pool:train"
    )

    assert final(result, "PodGroup")["job"]["status"]["phase"] == "Pending"


def test_a_selector_that_matches_nothing_gets_a_warning():
    done = run("simulate", "--node-selector=pool:train", objects=NODES)

    assert (done.status, done.stderr) == (0, "warning: no node in the input has a label that --node-selector names\n")


def test_kubectl_s_spelling_is_refused_since_its_commas_mean_and():
    done = run("simulate", "--node-selector=pool=train", objects=NODES)

    assert done.status == 2
    assert "expected KEY:VALUE" in done.stderr
