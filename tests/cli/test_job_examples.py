"""Each example runs as the command in its own header says."""

from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.timelines import final, times

ROOT = Path(__file__).parents[2]
OUTCOMES = {
    "pytorch": (["Completed"], 2, 45 * 60),
    "mpi": (["Completed"], 5, 20 * 60),
    "ray": (["Running"], 5, 0),
    "pipeline": (["Completed"] * 4, 8, 230 * 60),
    "nightly": (["Completed"] * 3, 28, 168 * 3600),
}


@pytest.mark.parametrize("path", sorted((ROOT / "examples/jobs").iterdir()), ids=lambda path: path.stem)
def test_example(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    arguments = next(line.split()[2:] for line in path.read_text().splitlines() if line.startswith("#   pumice"))

    done = run(*arguments, "-o", "json")

    result = done.json()
    phases = [job["status"]["state"]["phase"] for job in final(result, "Job").values()]
    assert (phases, len(times(result, "Bound")), result["summary"]["simulatedSeconds"]) == OUTCOMES[path.stem]
    assert done.stderr == ""
