import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import history, job, node, pod

RESTARTING = {"maxRetry": 10**9, "policies": [{"event": "PodFailed", "action": "RestartJob"}]}


def test_endless_failed_bindings_stop_the_run_with_the_reason():
    done = run("simulate", "-o", "json", objects=[node("n", fail_binds="always"), pod("a")])

    assert "sim.pumice/fail-binds" in done.json()["summary"]["stopped"]
    assert "would never end" in done.stderr


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([node("n", fail_binds=500), pod("a")], id="the failures run out"),
        pytest.param([node("n", fail_binds="always"), node("m", submit_at="2h"), pod("a")], id="a node will come"),
        pytest.param(
            [node("n", fail_binds="always"), node("m"), pod("b", spec={"nodeName": "m"}, run_for="2h"), pod("a")],
            id="a pod will end",
        ),
    ],
)
def test_retries_go_on_while_there_is_hope(objects):
    result = simulate(objects)

    assert history(result)[-1][1:] == ("Bound", "a")
    assert "stopped" not in result["summary"]


def test_the_clock_stops_short_of_what_a_timestamp_cannot_hold():
    result = simulate([node("n"), pod("a", spec={"terminationGracePeriodSeconds": 10**15}, delete_at="1m")])

    assert "9999" in result["summary"]["stopped"]


def test_until_lets_retries_go_on():
    summary = simulate([node("n", fail_binds="always"), pod("a")], until="2h")["summary"]

    assert (summary["simulatedSeconds"], summary.get("stopped")) == (7200, None)


@pytest.mark.parametrize(("run_for", "until"), [("1m", None), ("0s", "1h")])
def test_endless_restarts_stop_the_run(run_for, until):
    failing = job("j", 1, template={"run_for": run_for, "exit_code": 1}, spec=RESTARTING)

    assert "made again" in simulate([node("n"), failing], "--summary", until=until)["summary"]["stopped"]
