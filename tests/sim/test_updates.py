from tests.support.cli import run, simulate
from tests.support.timelines import final, history, job, node, pod, timed


def test_an_update_removes_what_only_the_earlier_document_said():
    cordoned = node("n", spec={"unschedulable": True}, meta={"labels": {"old": "1"}})

    result = simulate([cordoned, node("n", submit_at="5m"), pod("a")])

    assert history(result) == [(300, "Bound", "a")]
    assert not final(result, "Node")["n"]["metadata"].get("labels")


def test_an_update_with_no_status_keeps_a_nodes_capacity():
    labelled = timed("v1", "Node", "n", meta={"labels": {"pool": "a"}}, submit_at="1m")

    result = simulate([node("n"), labelled, pod("a", spec={"nodeSelector": {"pool": "a"}})])

    assert history(result) == [(60, "Bound", "a")]


def test_a_node_can_grow():
    assert history(simulate([node("n"), node("n", cpu=4, submit_at="1m"), pod("a", cpu=4)])) == [(60, "Bound", "a")]


def test_an_update_leaves_a_pod_running_and_can_change_when_it_ends():
    result = simulate([node("n"), pod("a", run_for="1h"), pod("a", submit_at="1m", run_for="2m")])

    assert history(result) == [(0, "Bound", "a"), (120, "Succeeded", "a")]
    assert final(result, "Pod")["a"]["metadata"]["creationTimestamp"] == "2026-01-01T00:00:00Z"


def test_lifting_a_gate_starts_a_pod():
    gated = pod("a", spec={"schedulingGates": [{"name": "example.com/data"}]})

    assert history(simulate([node("n"), gated, pod("a", submit_at="1m")])) == [(60, "Bound", "a")]


def test_an_update_of_what_may_not_change_is_bad_input():
    done = run("simulate", objects=[node("n"), pod("a"), pod("a", cpu=2, submit_at="1m")])

    assert done.status == 2
    assert "Pod default/a: spec.containers: cannot be changed" in done.stderr


def test_an_update_can_move_a_deletion():
    result = simulate([node("n"), pod("a", delete_at="2m"), pod("a", submit_at="1m", delete_at="5m")])

    assert history(result)[-1] == (300, "Deleted", "a")


def test_a_deleted_job_takes_all_that_it_made():
    result = simulate([node("n", cpu=2), job("j", 2, delete_at="1m")])

    assert {obj["kind"] for obj in result["objects"]} <= {"Node", "Namespace", "Queue"}
    assert [event[:2] for event in history(result)][2:] == [(60, "Deleted")] * 2


def test_an_object_goes_with_the_last_of_its_owners():
    owners = [timed("v1", "Service", name, meta={"uid": name}, delete_at=at) for name, at in (("x", "1m"), ("y", "2m"))]
    references = [{"apiVersion": "v1", "kind": "Service", "name": name, "uid": name} for name in "xy"]

    assert history(simulate([*owners, pod("a", meta={"ownerReferences": references})])) == [(120, "Deleted", "a")]


def test_namespaces_are_made_and_take_their_contents_with_them():
    result = simulate([timed("v1", "Namespace", "gone", delete_at="1m"), pod("gone/a"), pod("made/b")])

    assert list(final(result, "Pod")) == ["b"]
    assert final(result, "Namespace")["made"]["metadata"]["labels"] == {"kubernetes.io/metadata.name": "made"}


def test_the_objects_of_one_run_can_go_into_the_next():
    first = simulate([node("n", cpu=4), pod("a")])

    second = simulate([*first["objects"], pod("b"), pod("c")])

    uids = [obj["metadata"]["uid"] for obj in second["objects"]]
    assert len(set(uids)) == len(uids)
    assert history(second) == [(0, "Bound", "b"), (0, "Bound", "c")]
