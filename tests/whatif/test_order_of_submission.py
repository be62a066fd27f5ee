from pathlib import Path

import pytest

from tests.support import timelines
from tests.support.cli import run

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpu-cluster"


@pytest.mark.parametrize(("make", "kind"), [(timelines.job, "Job"), (timelines.pod, "Pod")])
def test_what_is_submitted_later_waits_behind_whatever_its_name(make, kind):
    objects = [timelines.node("n1", 2), make("z-early", 2), make("a-late", 2, submit_at="1h")]

    answer = run("explain", "-o", "json", objects=objects).json()

    starts = {each["name"]: each["start"]["inSeconds"] for each in answer[f"{kind.lower()}s"]}
    assert starts == {"z-early": 0, "a-late": None}


def test_explain_says_of_the_demo_what_simulate_does():
    events = run("simulate", "-f", EXAMPLE, "-o", "json").json()["events"]
    simulated = {each["name"].partition("-")[0]: each["time"] for each in events if each["type"] == "Bound"}

    jobs = run("explain", "-f", EXAMPLE, "-o", "json").json()["jobs"]

    assert simulated == {"finetune": 0, "validate": 7200}
    assert {each["name"]: each["start"]["inSeconds"] for each in jobs} == simulated | {"pretrain": None}
