"""On seeded clusters, `explain` is held to what `simulate` then does. Set PUMICE_SEEDS to try more of them."""

import os
from itertools import product

import pytest

from pumice.sim.whatif import copies
from tests.support.remedies import one_unit_less, starts, starts_at_once
from tests.support.scenes import CONFIGS, Scene

SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "3")))
ONCE_FAILED = [
    pytest.param(14, "default", id="a gang is bound and evicted at one instant"),
    pytest.param(16, "default", id="smaller pods need finer steps of quota"),
]


@pytest.mark.parametrize(("seed", "flavour"), [*product(SEEDS, CONFIGS), *ONCE_FAILED])
def test_each_remedy_starts_the_job_and_one_unit_less_does_not(seed, flavour):
    scene = Scene(seed, flavour)

    for job in scene.explained():

        def works(changes, job=job):
            return starts_at_once(job["name"], scene.objects, scene.config, filter(None, changes))

        assert works([]) == (job["start"]["inSeconds"] == 0)
        for changes in (remedy["changes"] for remedy in job["remedies"]):
            assert works(changes), (job["name"], changes)
            for index, change in enumerate(changes):
                for less in one_unit_less(change):
                    assert not works([*changes[:index], less, *changes[index + 1 :]]), (job["name"], changes, less)


@pytest.mark.parametrize("flavour", CONFIGS)
@pytest.mark.parametrize("seed", range(len(SEEDS), 2 * len(SEEDS)))
def test_with_true_run_times_each_estimate_is_the_simulated_start(seed, flavour):
    scene = Scene(seed, flavour)
    simulated = starts(scene.objects, scene.config)

    estimates = {job["name"]: job["start"]["inSeconds"] for job in scene.explained()}

    assert estimates == {name: simulated.get(name) for name in scene.waiting}


@pytest.mark.parametrize("flavour", ["reclaim", "short-waits", "yunikorn"])
def test_forked_copies_give_the_answers_of_rebuilt_ones(flavour, monkeypatch):
    scene = Scene(2, flavour)
    rebuilt = scene.explained()
    monkeypatch.setattr(copies, "FORKED_FROM", 0)
    monkeypatch.setattr(copies, "can_fork", lambda: True)  # other tests' idle threads hold no lock
    monkeypatch.delattr(copies, "_Rebuilt")

    assert scene.explained() == rebuilt
    assert any(job["remedies"] for job in rebuilt)
