import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import final, history, job, node, timed
from tests.support.volcano import command, queue

TREE = [queue("vision", {"parent": "research"}), queue("speech", {"parent": "research"}), queue("research")]


def states(result):
    return {
        name: each["status"]["state"]
        for name, each in final(result, "Queue").items()
        if name not in ("root", "default")
    }


def test_root_and_default_are_made_and_a_queue_gets_its_defaults():
    queues = final(simulate([queue("a")]), "Queue")

    assert sorted(queues) == ["a", "default", "root"]
    assert queues["a"]["spec"] == {"weight": 1, "reclaimable": True, "parent": "root"}
    assert queues["a"]["status"]["state"] == "Open"


def test_a_given_default_queue_wins():
    assert final(simulate([queue("default", {"weight": 7})]), "Queue")["default"]["spec"]["weight"] == 7


@pytest.mark.parametrize(("until", "state"), [("2m", "Closing"), ("1h", "Closed")])
def test_closing_a_parent_lets_its_jobs_finish(until, state):
    work = job("j", 1, template={"run_for": "10m"}, spec={"queue": "vision"})

    result = simulate([node("n"), *TREE, work, command("CloseQueue", "research", submit_at="1m")], until=until)

    assert states(result) == {"research": "Closed", "speech": "Closed", "vision": state}


def test_opening_a_parent_opens_only_the_children_that_it_closed():
    orders = [
        command("CloseQueue", "research", submit_at="1m"),
        command("CloseQueue", "speech", submit_at="2m"),
        command("OpenQueue", "research", submit_at="3m"),
    ]

    result = simulate([*TREE, *orders])

    assert states(result) == {"research": "Open", "vision": "Open", "speech": "Closed"}
    assert not final(result, "Command")


def test_root_does_not_close_and_a_child_does_not_open_under_a_closed_parent():
    orders = [
        command("CloseQueue", "root"),
        command("CloseQueue", "research"),
        command("OpenQueue", "vision", submit_at="1m"),
    ]

    result = simulate([*TREE, *orders])

    assert (final(result, "Queue")["root"]["status"]["state"], states(result)["vision"]) == ("Open", "Closed")


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([queue("q"), command("CloseQueue", "q", submit_at="1m")], id="closed by a Command"),
        pytest.param([queue("q"), queue("q", state="Closed", submit_at="1m")], id="closed by an update"),
        pytest.param([queue("q", delete_at="1m")], id="deleted"),
        pytest.param([queue("q", submit_at="1h")], id="yet to come"),
    ],
)
def test_a_job_that_only_the_moment_is_against_is_refused_and_the_run_goes_on(objects):
    result = simulate([node("n"), *objects, job("late", 1, spec={"queue": "q"}, submit_at="2m")])

    assert history(result) == [(120, "Refused", "late")]


@pytest.mark.parametrize("tool", ["simulate", "explain", "validate"])
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("absent", "unable to find job queue"),
        ("shut", "queue `shut` status is `Closed`"),
        ("root", "can not submit job to root queue"),
        ("research", "can only submit job to leaf queue"),
    ],
)
def test_a_job_for_a_queue_that_never_took_any_is_bad_input(tool, name, said):
    group = timed("scheduling.volcano.sh/v1beta1", "PodGroup", "g", fields={"spec": {"queue": name}})

    done = run(
        tool, objects=[*TREE, queue("shut", state="Closed"), job("j", 1, spec={"queue": name}, submit_at="1h"), group]
    )

    assert (done.status, done.stderr.count(said)) == (2, 2)
    assert "Job default/j: spec.queue" in done.stderr


def cpu(amount):
    return {"cpu": amount}


@pytest.mark.parametrize(
    ("queues", "said"),
    [
        ([queue("q", {"weight": 0})], "spec.weight"),
        ([queue("q", {"capability": cpu("-1")})], "0 or more"),
        ([queue("q", {"guarantee": {"resource": cpu(1)}})], "spec.deserved[cpu]: is required"),
        ([queue("q", {"guarantee": {"resource": cpu(2)}, "deserved": cpu(1)})], "at most its deserved"),
        ([queue("q", {"deserved": cpu(2), "capability": cpu(1)})], "at most its capability"),
        ([queue("q", {"parent": "q"})], "itself"),
        ([queue("q", {"parent": "p"})], "there is no parent"),
        ([queue("p"), queue("q", {"parent": "p"}), queue("p", {"parent": "q"}, submit_at="1m")], "is below this queue"),
        ([queue("q0"), *(queue(f"q{i + 1}", {"parent": f"q{i}"}) for i in range(5))], "depth of 5"),
        ([queue("p", {"capability": cpu(1)}), queue("q", {"parent": "p", "capability": cpu(2)})], "its ancestor p"),
        ([queue("p", {"deserved": cpu(3)}), *(queue(n, {"parent": "p", "deserved": cpu(2)}) for n in "ab")], "the sum"),
        ([queue("root", {"capability": cpu(1)}, submit_at="1m")], "root queue cannot be changed"),
        (
            [queue("q", meta={"annotations": {"volcano.sh/hierarchy": "a/b", "volcano.sh/hierarchy-weights": "1"}})],
            "same length",
        ),
    ],
)
def test_an_unsound_queue_is_bad_input(queues, said):
    done = run("validate", objects=queues)

    assert done.status == 2
    assert said in done.stderr


@pytest.mark.parametrize("name", ["default", "research"])
def test_a_queue_that_others_need_is_not_deleted(name):
    result = simulate([*TREE, queue(name, delete_at="1m")])

    assert history(result) == [(60, "Refused", name)]
    assert name in final(result, "Queue")
