import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import final, history, job, node, pod, timed


def test_a_pod_starts_at_the_instant_when_another_ends():
    result = simulate([node("n"), pod("a", run_for="90s"), pod("b", submit_at="10s", run_for="1h30m")])

    assert history(result) == [(0, "Bound", "a"), (90, "Succeeded", "a"), (90, "Bound", "b"), (5490, "Succeeded", "b")]
    assert result["summary"]["simulatedSeconds"] == 5490


def test_fractions_of_a_second_meet_at_one_instant():
    urgent = timed("scheduling.k8s.io/v1", "PriorityClass", "urgent", fields={"value": 10})
    late = pod("late", submit_at="300ms", spec={"priorityClassName": "urgent"})

    result = simulate(
        [node("n"), urgent, pod("a", submit_at="100ms", run_for="200ms"), pod("b", submit_at=".2s"), late]
    )

    assert history(result)[-1] == (0.3, "Bound", "late")


def test_pods_that_take_no_time_all_run_at_one_instant():
    result = simulate([node("n"), *(pod(f"p{index}", run_for="0s") for index in range(30))])

    assert [event[:2] for event in history(result)] == [(0, "Bound"), (0, "Succeeded")] * 30


@pytest.mark.parametrize(
    ("until", "events", "simulated"),
    [
        pytest.param("0s", 1, 0, id="time 0 is played"),
        pytest.param("59s", 1, 59, id="what is due later is not"),
        pytest.param("1m", 2, 60, id="what is due at the limit is"),
        pytest.param("1h", 2, 60, id="a run may end before it"),
    ],
)
def test_until(until, events, simulated):
    result = simulate([node("n"), pod("a", run_for="1m")], until=until)

    assert (len(result["events"]), result["summary"]["simulatedSeconds"]) == (events, simulated)


def test_time_0_is_the_newest_creation_timestamp():
    old, new = ({"creationTimestamp": f"2025-0{month}-01T00:00:00Z"} for month in (3, 4))

    result = simulate([node("n", meta=new), pod("old", meta=old), pod("later", submit_at="1h")])

    created = {name: each["metadata"]["creationTimestamp"] for name, each in final(result, "Pod").items()}
    assert created == {"old": "2025-03-01T00:00:00Z", "later": "2025-04-01T01:00:00Z"}


def test_the_order_of_the_input_does_not_matter():
    urgent = timed("scheduling.k8s.io/v1", "PriorityClass", "urgent", fields={"value": 10})

    result = simulate([pod("a"), pod("b", spec={"priorityClassName": "urgent"}), urgent, node("n")])

    assert history(result) == [(0, "Bound", "b")]


def test_the_later_of_two_documents_at_one_time_wins():
    assert history(simulate([node("n"), pod("a", cpu=5), pod("a", cpu=1)])) == [(0, "Bound", "a")]


def test_a_name_can_be_freed_and_taken_at_one_instant():
    result = simulate([node("n"), pod("a", run_for="1h", delete_at="1m"), pod("a", submit_at="1m")])

    assert history(result) == [(0, "Bound", "a"), (60, "Deleted", "a"), (60, "Bound", "a")]
    assert result["summary"]["simulatedSeconds"] == 60


def test_a_name_that_is_still_terminating_is_refused():
    slow = {"terminationGracePeriodSeconds": 30}

    result = simulate([node("n"), pod("a", spec=slow, delete_at="1m"), pod("a", submit_at="70s")])

    assert history(result)[-1] == (70, "Refused", "a")
    assert "terminating" in result["events"][-1]["reason"]


def test_a_templates_delete_at_spares_the_replacement():
    result = simulate([node("n"), job("j", 1, template={"delete_at": "1m"})])

    assert [event[:2] for event in history(result)] == [(0, "Bound"), (60, "Deleted"), (60, "Bound")]


def test_bad_annotations_are_reported_together():
    objects = [
        node("n", fail_binds="often"),
        pod("a", run_for="-10s", exit_code="256"),
        pod("b", submit_at="-1s"),
        pod("c", submit_at="2m", delete_at="1m"),
        job("j", 1, template={"exit_code": "one"}),
    ]

    done = run("simulate", objects=objects)

    assert (done.status, done.stdout) == (2, "")
    assert [line.split(": ")[2:4] for line in done.stderr.splitlines()] == [
        ["Node n", "metadata.annotations[sim.pumice/fail-binds]"],
        ["Pod default/a", "metadata.annotations[sim.pumice/run-for]"],
        ["Pod default/a", "metadata.annotations[sim.pumice/exit-code]"],
        ["Pod default/b", "metadata.annotations[sim.pumice/submit-at]"],
        ["Pod default/c", "metadata.annotations[sim.pumice/delete-at]"],
        ["Job default/j", "spec.tasks[0].template.metadata.annotations[sim.pumice/exit-code]"],
    ]


def test_a_bad_annotation_has_its_file_and_line(tmp_path):
    path = tmp_path / "n.yaml"
    path.write_text(
        "apiVersion: v1\nkind: Node\nmetadata:\n  name: n1\n  annotations:\n    sim.pumice/fail-binds: soon\n"
    )

    assert f"{path}:6: Node n1: " in run("simulate", "-f", path).stderr


def test_an_annotation_in_the_wrong_place_gets_a_warning():
    done = run("simulate", objects=[node("n"), job("j", 1, run_for="1m")])

    assert done.status == 0
    assert "[sim.pumice/run-for]: has no effect here; it belongs on a Pod or a pod template" in done.stderr


def test_what_admission_refuses_during_the_run_is_reported_together():
    unknown = {"priorityClassName": "nowhere"}

    done = run("simulate", objects=[node("n"), pod("a", spec=unknown), pod("b", spec=unknown, submit_at="1h")])

    assert done.status == 2
    assert [line.split(": ")[2] for line in done.stderr.splitlines()] == ["Pod default/a", "Pod default/b"]
