import io
from pathlib import Path

import pytest

from pumice.api.manifests import Manifests, read_manifests
from pumice.api.manifests.skipped import Skipped
from pumice.policy import load_policy
from pumice.report.history.simulated import SimulatedHistory
from pumice.report.page import Page
from pumice.report.progress import progress
from pumice.report.simulation_text import describe_run
from pumice.report.words import amount, duration
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.input.script import Script
from pumice.sim.simulation import Simulation
from tests.support import devices, manifests
from tests.support.cli import explain, run, simulate
from tests.support.sharing import tiers
from tests.support.timelines import gang, job, node, pod, timed


class Terminal(io.StringIO):
    def isatty(self):
        return True


def text(*arguments, objects):
    done = run(*arguments, objects=objects)
    assert done.status == 0, done.stderr
    return done.stdout


def row(page, first):
    return next(line.split() for line in page.splitlines() if line.split()[:1] == [first])


def test_use_is_averaged_over_time_and_over_what_there_was():
    objects = [node("m", cpu=2), node("n", cpu=4, submit_at="1m", delete_at="2m"), pod("a", cpu=2, run_for="1m")]

    _, allocatable, held, _, average, peak = row(text("simulate", objects=objects), "cpu")

    assert (allocatable, held, average, peak) == ("2", "0", "25%", "100%")


def test_use_counts_pods_that_come_bound():
    assert row(text("simulate", objects=[node("n", cpu=4), pod("a", spec={"nodeName": "n"})]), "cpu")[-1] == "25%"


def test_use_leaves_out_pods_on_nodes_that_are_not_in_the_input():
    objects = [node("n", cpu=4), pod("a", spec={"nodeName": "n"}), pod("b", spec={"nodeName": "elsewhere"})]

    assert row(text("simulate", objects=objects), "cpu")[-1] == "25%"


@pytest.mark.parametrize(
    ("nodes", "asks", "expected"),
    [
        pytest.param([], [devices.hami(4000)] * 3, ("2", "0.75", "38%"), id="a share is its part of a card"),
        pytest.param([], [devices.hami(count=2)], ("2", "2", "100%"), id="whole cards fill the node"),
        pytest.param(
            [manifests.node("plain", gpus=8)],
            [devices.hami(8000), devices.hami(count=4)],
            ("10", "4.5", "45%"),
            id="cards add up with the GPUs of an ordinary node",
        ),
    ],
)
def test_use_counts_shared_gpus_in_cards_and_not_in_slots(nodes, asks, expected):
    pods = [devices.device_pod(f"p{index}", each) for index, each in enumerate(asks)]

    page = text("simulate", objects=[devices.hami_node("shared", 16000, 16000), *nodes, *pods])

    _, allocatable, held, _, share = row(page, "nvidia.com/gpu")
    assert (allocatable, held, share) == expected


def test_use_counts_shared_npus_in_chips_and_not_in_slots():
    objects = [devices.ascend_node("n", 2), devices.device_pod("a", devices.ascend())]

    _, allocatable, held, _, share = row(text("simulate", objects=objects), "huawei.com/Ascend310P")

    assert (allocatable, held, share) == ("2", "1", "50%")


@pytest.mark.parametrize(
    ("loss", "event"), [({"outages": "1m-2m"}, "Failed"), ({"delete_at": "1m"}, "Deleted")], ids=["outage", "deleted"]
)
def test_pods_that_go_with_their_node_are_not_called_deleted(loss, event):
    objects = [node("n", cpu=4, **loss), *gang("pair", 2), pod("lone"), pod("cancelled", delete_at="30s")]

    page = text("simulate", objects=objects)

    assert "2 lost with their node" in " ".join(row(page, "default/pair"))
    assert "1 lost with its node" in " ".join(row(page, "default/lone"))
    assert "1 deleted" in " ".join(row(page, "default/cancelled"))
    assert [each["type"] for each in simulate(objects)["events"] if each["name"] == "lone"] == ["Bound", event]


def test_a_job_that_runs_again_after_an_outage_says_which_pods_were_lost():
    objects = [node("n", cpu=2, outages="1m-2m"), job("train", 2, template={"run_for": "1h"})]

    assert "2 lost with their node, 2 succeeded" in text("simulate", objects=objects)


def test_the_headline_accounts_for_lost_nodes_and_for_pods_that_the_run_did_not_start():
    pods = [pod("a", spec={"nodeName": "m"}), pod("b"), pod("c", delete_at="1m")]

    assert text("simulate", objects=[node("m"), node("n", delete_at="1h"), *pods]).splitlines()[:3] == [
        "1h simulated on 2 nodes (1 at the end): 1 pod started, nothing waiting.",
        "  1 pod came with a node.",
        "  1 pod was deleted while waiting.",
    ]


def test_a_pipe_gets_each_message_on_one_line():
    resources = {"resources": {"limits": {f"example.com/device-{index}": "1" for index in range(5)}}}
    objects = [node("n"), pod("a", spec={"containers": [{"name": "main", "image": "work", **resources}]})]

    assert explain(objects)["pods"][0]["message"] in text("simulate", objects=objects)


@pytest.mark.parametrize("columns", [60, 70, 80])
def test_bars_shrink_to_fit_a_narrow_terminal(monkeypatch, columns):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    script = Script(read_manifests([str(Path(__file__).parents[2] / "examples/gpu-cluster")]))
    page = Page(Terminal())
    simulation = Simulation(script, load_policy([])[0])
    history = SimulatedHistory(simulation, with_details=True)
    outcome = simulation.run()

    describe_run(page, outcome, history.finish("", outcome), Skipped(), summary_only=True)

    gpus = next(line for line in page.render().decode().splitlines() if "nvidia.com/gpu" in line)
    assert gpus.count("█") + gpus.count("░") == columns - 60


def test_a_jobs_first_pods_wait_from_its_arrival_though_they_are_made_one_by_one():
    example = Path(__file__).parents[2] / "examples/gpu-cluster"

    assert "started: median 1h30m, mean 1h," in run("simulate", "-f", example, "--delays", "200ms").stdout


def test_both_commands_count_the_kinds_that_they_skip():
    objects = [node("n"), timed("example.com/v1", "Widget", "w")]

    assert explain(objects)["skipped"] == {"Widget": 1}
    for command in ("simulate", "explain"):
        assert "does not read these kinds: 1 Widget." in text(command, objects=objects)


def test_waits():
    page = text("simulate", objects=[node("n"), *(pod(f"p{index}", run_for="1m") for index in range(3))])

    assert "Of the 3 pods that started: median 1m, mean 1m, 95th percentile 2m, longest 2m." in page


def test_a_jobs_wait_includes_the_time_before_it_had_pods():
    objects = [node("n"), job("first", 1, template={"run_for": "1h"}), job("second", 1, submit_at="10m")]

    assert row(text("simulate", objects=objects), "default/second")[1:3] == ["1h", "50m"]


def test_a_job_with_no_pods_is_listed_as_waiting_with_its_reason():
    page = run("simulate", objects=[node("n"), job("big", 2)], config=tiers("backfill", ["overcommit"])).stdout

    assert "1 job still waiting" in page
    assert "default/big: 1 job with no pods yet\n    Needs " in page


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_a_large_cluster_gets_a_short_page(command):
    nodes = [node(f"n{index}", cpu=1) for index in range(100)]
    pods = [pod(f"team{index % 30}/p{index}", cpu=f"{900 + index}m") for index in range(400)]

    assert len(text(command, objects=[*nodes, *pods]).splitlines()) < 60


def test_waiting_pods_are_grouped_by_reason():
    page = text("simulate", objects=[node("n"), *(pod(f"p{index}", cpu=2) for index in range(50))])

    assert "default/p*: 50 pods\n    Each asks for 2 cpu.\n    0/1 nodes are available: 1 Insufficient cpu." in page


def test_explain_says_how_near_a_pod_came():
    page = text("explain", "a", objects=[node("m", cpu=2), node("n", cpu=3), pod("a", cpu=4)])

    assert "Pod default/a fits none of 2 nodes." in page
    assert "Insufficient cpu (at most 3 free)" in page


def test_explain_puts_what_is_stuck_first_and_answers_once_for_pods_that_are_alike():
    fitting = [pod(f"p{index}", meta={"labels": {"app": f"a{index}"}}) for index in range(20)]

    page = text("explain", objects=[node("n"), *fitting, pod("stuck", cpu=2)])

    assert page.startswith("Pod default/stuck fits none of 1 node.")
    assert "Pod default/p0 (and 19 like it) fits 1 of 1 node" in page


@pytest.mark.parametrize(
    "held",
    [
        pytest.param({"spec": {"schedulingGates": [{"name": "example.com/data"}]}}, id="by a gate"),
        pytest.param({"meta": {"annotations": {"scheduling.k8s.io/group-name": "g"}}}, id="for its PodGroup"),
    ],
)
def test_explain_takes_a_pod_that_fits_but_is_held_for_stuck(held):
    fitting = [pod(f"p{index}", cpu=f"{index + 1}m") for index in range(20)]

    assert text("explain", objects=[node("n"), *fitting, pod("stuck", **held)]).startswith("Pod default/stuck")


def test_explain_a_job_that_has_ended():
    ended = simulate([node("n"), job("j", 1, template={"run_for": "1m"})])["objects"]

    assert text("explain", "job/default/j", objects=ended) == "Job default/j is not pending: it is Completed.\n"


def test_explain_goes_on_from_a_pod_that_fits_to_its_gang():
    page = text("explain", "default/g-0", objects=[node("n"), *gang("g", 2)])

    assert "fits 1 of 1 node, but its gang cannot start" in page
    assert "Its job default/g cannot start: needs 2 " in page


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (pod("a", spec={"nodeName": "n"}), "is not pending: it is already on node n"),
        (pod("a", spec={"schedulingGates": [{"name": "example.com/data"}]}), "removed: example.com/data"),
        (pod("a", meta={"annotations": {"scheduling.k8s.io/group-name": "g"}}), "PodGroup default/g, which is not in"),
    ],
)
def test_explain_covers_what_is_not_about_room(given, said):
    assert said in text("explain", "a", objects=[node("n"), given])


@pytest.mark.parametrize("arguments", [("simulate",), ("explain",), ("explain", "no\x1b[2Jsuch")])
def test_markup_and_escapes_stay_text(arguments):
    name = "[bold]:smile:\x1b[2J\u202e"
    objects = [node(name, meta={"uid": "n"}), pod(name, meta={"uid": "p"})]

    done = run(*arguments, objects=objects)

    said = done.stdout + done.stderr
    assert r"\x1b[2J" in said
    assert said.replace("\n", "").isprintable()
    assert done.status == 2 or "[bold]:smile:" in said


def test_progress_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")

    script = Script(Manifests())
    terminal, pipe = Terminal(), io.StringIO()

    for stream in (terminal, pipe):
        with progress(stream, FakeCluster(script), script, 3600):
            pass

    assert "Simulating: 0s of 1h (0%)" in terminal.getvalue()
    assert pipe.getvalue() == ""


@pytest.mark.parametrize(
    ("seconds", "said"), [(0, "0s"), (0.25, "0.25s"), (59.9, "1m"), (5400, "1h30m"), (3601, "1h"), (90000, "1d1h")]
)
def test_durations(seconds, said):
    assert duration(seconds) == said


@pytest.mark.parametrize(
    ("resource", "size", "said"),
    [("cpu", 250, "250m"), ("cpu", 1500, "1.5"), ("memory", 3 * 2**29, "1.5Gi"), ("nvidia.com/gpu", 4096, "4,096")],
)
def test_amounts(resource, size, said):
    assert amount(resource, size) == said


def test_a_huge_amount_is_exact():
    assert amount("pods", 2**63 - 1) == "9,223,372,036,854,775,807"
