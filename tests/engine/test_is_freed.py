"""A replaced engine is freed. The collector cannot see a cycle that passes through a `gc=False` struct."""

import gc
from collections import Counter

import pytest

from tests.faults.inputs import FEATURES
from tests.faults.run import FaultRun

STATE = {"Engine", "Cluster", "NodeTable", "Gang", "Queue", "Account", "Placement", "Job", "PodReservation", "Hold"}


@pytest.fixture(autouse=True)
def invariants_hold():
    """Takes the place of the fixture that holds on to every engine."""


def state_in_memory():
    gc.collect()
    return Counter(type(each).__name__ for each in gc.get_objects() if type(each).__module__.startswith("pumice."))


def test_nothing_is_left_of_engines_that_were_dropped_in_the_middle_of_their_work():
    before, features = state_in_memory(), set()
    for seed in range(40):
        run = FaultRun(seed)
        run.run_the_faults()
        features.update(run.inputs.features)
    del run

    left = state_in_memory() - before
    assert features == set(FEATURES)
    assert not {name: count for name, count in left.items() if name in STATE}
