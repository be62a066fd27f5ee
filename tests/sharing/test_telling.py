"""What people are told of queues, evictions and their own manifests."""

import pytest

from tests.support.cli import explain, run
from tests.support.manifests import node
from tests.support.sharing import CLASSES, budget, job, pod, queue, tiers

FULL = [*CLASSES, node("n1"), node("n2"), pod("old-1", 4, "low", on="n1"), pod("old-2", 4, "low", on="n2")]
LIMITED = [*CLASSES, node("n1", 8), queue("lab", capability=2), pod("old", 2, "low", on="n1", queue="lab")]
AT_LIMIT = "It needs 1 cpu, and queue lab is at 2 of 2 cpu."


def text(*arguments, objects):
    done = run(*arguments, objects=objects)
    assert done.status == 0, done.stderr
    return " ".join(done.stdout.split())


def test_explain_gives_the_queues_objection_to_a_pod_that_fits():
    objects = [*LIMITED, pod("new", 1, "low", queue="lab")]

    [found] = explain(objects)["pods"]

    assert (found["feasible"], found["queueMessage"], found["preemption"]) == (["n1"], AT_LIMIT, None)
    assert f"but its queue holds it back. It asks for 1 cpu. {AT_LIMIT}" in text("explain", objects=objects)


def test_explain_names_the_victims_that_make_room_under_a_limit():
    [found] = explain([*LIMITED, pod("new", 1, "high", queue="lab")])["pods"]

    assert found["preemption"] == {"node": "n1", "victims": ["default/old"]}


def test_explain_promises_no_preemption_that_a_limit_would_make_useless():
    objects = [*CLASSES, node("n1"), queue("lab", capability=3), pod("old", 2, "low", on="n1", queue="lab")]

    assert explain([*objects, pod("new", 4, "high", queue="lab")])["pods"][0]["preemption"] is None


def test_explain_says_whom_a_pod_would_evict():
    assert "can start on n1 by evicting 1 pod. It would evict default/old-1." in text(
        "explain", objects=[*FULL, pod("new", 4, "high")]
    )


@pytest.mark.parametrize(
    ("size", "preemption", "verdict"),
    [
        pytest.param(2, {"victims": ["default/old-1", "default/old-2"]}, "can start by evicting 2 pods", id="enough"),
        pytest.param(3, None, "cannot start: needs 3 whole nodes, none is free", id="too large even then"),
    ],
)
def test_explain_says_whom_a_job_with_no_pods_yet_would_evict(size, preemption, verdict):
    objects = [*FULL, job("train", size, 4, "high")]

    [found] = explain(objects)["jobs"]

    assert (found["blockedBy"], found["preemption"]) == (["nodes"], preemption)
    assert f"Job default/train {verdict}." in text("explain", objects=objects)


def test_explain_shows_a_reclaim():
    lent = [node("n1"), queue("a", deserved=0), queue("b", deserved=4), pod("lent", 4, on="n1", queue="a")]

    [found] = explain([*lent, job("owner", 2, queue="b")], config=tiers("reclaim", second=["capacity"]))["jobs"]

    assert found["preemption"] == {"victims": ["default/lent"]}


def test_simulate_says_who_was_evicted_for_whom():
    page = text("simulate", objects=[*FULL, job("train", 2, 4, "high", at="1m")])

    assert "1m default/train Preempted default/old-1, default/old-2" in page


@pytest.mark.parametrize(
    ("made", "status", "complaint"),
    [
        (budget("b", {}, minAvailable=1, maxUnavailable=1), 2, "spec: minAvailable and maxUnavailable cannot be both"),
        (budget("b", {}, minAvailable=-1), 2, "spec.minAvailable: expected a whole number"),
        (budget("b", {}, maxUnavailable="120%"), 2, "spec.maxUnavailable: expected a whole number"),
        (budget("b", {}, maxUnavailable="2"), 2, "spec.maxUnavailable: expected a whole number"),
        (budget("b", {"a b": "c"}, minAvailable=1), 2, "spec.selector.matchLabels"),
        (budget("b", {}, minAvailble=1), 0, "did you mean minAvailable?"),
        (pod("p", notes={"volcano.sh/cooldown-time": "600"}), 0, "annotations[volcano.sh/cooldown-time]: ignored"),
        (job("j", 1, notes={"sla-waiting-time": "1d"}), 0, "annotations[sla-waiting-time]: ignored"),
        (pod("p", notes={"volcano.sh/preemptible": "false"}), 0, "did you mean volcano.sh/preemptable?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_pointed_out(made, status, complaint):
    done = run("simulate", objects=[node("n1"), made])

    assert done.status == status
    assert complaint in done.stderr


def test_like_pods_in_different_queues_are_explained_apart():
    said = text("explain", objects=[*LIMITED, pod("free", 1), pod("held", 1, queue="lab")])

    assert "Pod default/free fits 1 of 1 node, and would go to n1." in said
    assert "Pod default/held fits 1 of 1 node, but its queue holds it back." in said
