import os
from functools import cache
from pathlib import Path

import pytest
import yaml

from pumice.sim.loop import Loop
from tests.scenarios.expectations import problems, seconds
from tests.support.cli import run
from tests.support.room import room_is_kept_only_by_the_rules

SCENARIOS = sorted(Path(__file__).parent.rglob("*.yaml"))
SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "1")))
LONGEST_DELAY = "20ms"
SLACK_SECONDS = 0.9  # for the delays of a whole run. Scenarios tell times apart that differ by a second

each_scenario = pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: f"{path.parent.name}/{path.stem}")


@pytest.fixture(autouse=True)
def room_is_checked_throughout(monkeypatch):
    """At the end of most scenarios nothing waits, so the usual check then would have little to see."""
    step = Loop.step

    def step_and_check(loop, now):
        following = step(loop, now)
        room_is_kept_only_by_the_rules(loop.engine)
        return following

    monkeypatch.setattr(Loop, "step", step_and_check)


@cache
def read(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def differences(case, *flags, slack=0):
    until = ("--until", f"{seconds(case['until']) + slack}s") if "until" in case else ()

    done = run("simulate", "-o", "json", *until, *flags, objects=case["objects"], config=case.get("config"))

    if refusals := [str(entry["refused"]).lower() for entry in case["expect"] if "refused" in entry]:
        assert done.status == 2
        return [text for text in refusals if text not in done.stderr.lower()]
    return problems(case, done.json(), slack)


@each_scenario
def test_scenario(path):
    assert differences(read(path)) == []


@each_scenario
def test_delays_change_nothing_but_the_times(path):
    for seed in SEEDS:
        assert differences(read(path), "--delays", LONGEST_DELAY, "--seed", seed, slack=SLACK_SECONDS) == [], seed
