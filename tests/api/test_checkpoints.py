"""What a pod would lose to an eviction, by what it declares."""

import pytest

from pumice.api.checkpoints import Checkpoints
from tests.support.cli import run
from tests.support.manifests import pod


@pytest.mark.parametrize(
    ("declared", "now", "at", "lost"),
    [
        pytest.param((0, 0, 0), 1500, None, 500, id="with no checkpoints, all since the start"),
        pytest.param((100, 30, 0), 1129, None, 129, id="the first comes an interval after start-up"),
        pytest.param((100, 30, 0), 1130, None, 0, id="nothing at a checkpoint"),
        pytest.param((100, 30, 0), 1100, 1375, 45, id="at a later time"),
        pytest.param((100, 0, 1010), 1350, None, 340, id="a reported checkpoint is believed, though the next is late"),
        pytest.param((100, 0, 1010), 1350, 1420, 10, id="those to come follow the reported one"),
        pytest.param((0, 0, 900), 1350, None, 350, id="one from an earlier run is not this run's"),
        pytest.param((0, 0, 2000), 1350, None, 350, id="nor does one in the future count"),
    ],
)
def test_the_time_that_is_not_saved(declared, now, at, lost):
    assert Checkpoints(*declared).unsaved_seconds(1000, now, at) == lost


@pytest.mark.parametrize("name", ["checkpoint-interval", "start-up-time", "last-checkpoint"])
def test_a_declaration_that_cannot_be_read_is_an_error_in_a_file(name):
    key = f"scheduling.pumice/{name}"
    result = run("validate", objects=[pod("a", annotations={key: "soon"})])
    assert result.status == 2
    assert f"metadata.annotations[{key}]: expected a" in result.stderr
