from pathlib import Path

import pytest
import yaml

from tests.scenarios.expectations import problems
from tests.support.cli import run

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.rglob("*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_scenario(path):
    case = yaml.safe_load(path.read_text())
    until = ("--until", case["until"]) if "until" in case else ()

    done = run("simulate", "-o", "json", *until, objects=case["objects"], config=case.get("config"))

    if refusals := [str(entry["refused"]).lower() for entry in case["expect"] if "refused" in entry]:
        assert done.status == 2
        assert [text for text in refusals if text not in done.stderr.lower()] == []
    else:
        assert problems(case, done.json()) == []
