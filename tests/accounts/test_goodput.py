"""Useful, lost and start-up GPU-hours, which `simulate`, `compare` and `usage` must all give alike."""

import json

import pytest

from tests.accounts.test_usage import RESTARTS, annotated, node, usage
from tests.support.cli import run, simulate
from tests.support.sharing import CLASSES, job, pod

SAVES = {"sim.pumice/checkpoint-every": "1h", "sim.pumice/start-up": "15m"}
FIELDS = "usefulGpuHours", "lostWorkGpuHours", "startUpGpuHours"


def gang(*, restarts, notes=SAVES, run_for="4h", **keywords):
    made = job("gang", 2, gpus=8, run_for=run_for, **keywords)
    made["spec"]["tasks"][0]["template"]["metadata"]["annotations"] |= notes
    made["spec"] |= {"policies": RESTARTS * restarts, "maxRetry": 9}
    return made


def urgent(at):
    return pod("urgent", 1, "high", gpus=8, at=at, run_for="1h")


@pytest.mark.parametrize(
    ("objects", "useful", "lost", "start_up"),
    [
        pytest.param([node("n2"), gang(restarts=True)], 64, 0, 4, id="start-up is not useful"),
        pytest.param(
            [node("n2", outages="2h45m-3h"), gang(restarts=True)],
            64,
            16 * 0.75,
            4,
            id="an outage loses the start-up and the time since the last checkpoint",
        ),
        pytest.param(
            [node("n2", outages="2h15m-3h"), gang(restarts=True)], 64, 4, 4, id="one that stops as it saves has saved"
        ),
        pytest.param(
            [node("n2", outages="2h45m-2h50m"), gang(restarts=False)],
            64,
            16 * 0.75 + 8 * 5 / 60,
            4,
            id="the rest of a broken gang goes back too, and does nothing until it is whole",
        ),
        pytest.param(
            [node("n2"), gang(restarts=True, grace=900), urgent("1h45m")],
            72,
            16,
            4,
            id="an eviction loses its grace period too",
        ),
        pytest.param(
            [node("n2"), gang(restarts=True, notes={"scheduling.pumice/checkpoint-interval": "1h"}), urgent("150m")],
            72,
            40,
            0,
            id="a checkpoint that is only declared saves nothing in a simulation",
        ),
        pytest.param(
            [node("n2"), annotated(gang(restarts=True), delete_at="105m")], 24, 0, 4, id="a job that its owner deletes"
        ),
        pytest.param([node("n2"), annotated(gang(restarts=True), delete_at="6m")], 0, 0, 1.6, id="or during start-up"),
    ],
)
def test_every_command_gives_the_same_figures(objects, useful, lost, start_up):
    objects, expected = [node("n1"), node("spare", 0), *CLASSES, *objects], pytest.approx([useful, lost, start_up])

    summary, total = simulate(objects)["summary"], usage(objects)["total"]
    baseline = run("compare", "--add-nodes", "spare=1", "-o", "json", objects=objects).json()["baseline"]

    assert [summary[name] for name in FIELDS] == expected
    assert [baseline[name] for name in FIELDS] == expected
    assert [total[name] for name in ("useful", "lost", "startUp")] == expected


def test_a_node_that_goes_under_a_gang_shows_as_a_loss_and_as_no_gain(tmp_path):
    objects = [*(node(f"n{index}") for index in range(4)), gang(restarts=True, notes={}, run_for="48h")]
    (change := tmp_path / "change.json").write_text(json.dumps(node("n0", delete_at="24h")))

    result = run("compare", "--with", change, "-o", "json", objects=objects).json()
    lines = [" ".join(line.split()) for line in run("compare", "--with", change, objects=objects).stdout.splitlines()]

    (interruption,) = result["interruptions"]
    assert (interruption["job"], interruption["reason"]) == ("default/gang", "NodeLost")
    assert interruption["candidate"]["lostWorkGpuHours"] == 384
    assert (result["evictions"], result["candidate"]["lostGpuHours"]) == ([], 0), "these are of evictions only"
    assert lines[5:8] == [
        "Useful GPU-hours 768.0 768.0",
        "Lost work, GPU-hours 0.0 384.0 +384.0",
        "Goodput 100.0% 66.7% -33.3 pt",
    ]
    assert "default/gang default NodeLost - - 0 0.0 → 384.0" in lines


def test_a_side_that_comes_to_rest_first_is_measured_for_as_long_as_the_other():
    objects = [node("n"), pod("a-service", gpus=8), pod("batch", gpus=8, run_for="10h")]

    result = run("compare", "--add-nodes", "n=1", "-o", "json", objects=objects, config={"presets": []}).json()

    assert (result["baseline"]["simulatedSeconds"], result["spanSeconds"]) == (0, 36000)
    assert [result[side]["usefulGpuHours"] for side in ("baseline", "candidate")] == [80, 160]


def test_a_pod_that_came_running_loses_what_it_did_before_time_0():
    old = pod("old", gpus=8, on="n", status={"phase": "Running", "startTime": "2025-12-31T21:00:00Z"})

    told = run("simulate", objects=[*CLASSES, node("n"), old, urgent("1h")]).stdout

    assert told.splitlines()[1] == "  GPU-hours: 8.0 useful, 32.0 lost."
    assert "default/old 32.0 1 Preempted" in " ".join(told.split())


def test_a_wait_that_is_cut_off_counts_as_far_as_it_went():
    pods = [pod(f"p{index}", gpus=8, run_for="1h") for index in range(4)]
    flags = "compare", "--add-nodes", "n=3", "--until", "90m"

    lines = [" ".join(line.split()) for line in run(*flags, objects=[node("n"), *pods]).stdout.splitlines()]
    baseline = run(*flags, "-o", "json", objects=[node("n"), *pods]).json()["baseline"]

    assert {"Median wait 1h 0s -1h", "p95 wait ≥ 1h30m 0s -1h30m", "Never started 0 0"} <= set(lines)
    assert "Still waiting 2 0 -2" in lines
    assert (baseline["neverStarted"], baseline["p95WaitSeconds"], baseline["p95WaitedSeconds"]) == (2, "never", 5400)
