"""Admission alone, with no scheduler and no controller: all that is wrong with an input, found in one go."""

from __future__ import annotations

from pumice.api.errors import Problem
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.journal import REFUSED
from pumice.sim.input.script import Script


def validate(script: Script) -> tuple[list[Problem], list[Problem]]:
    """The errors, and a warning for each document that only the state of the cluster keeps out."""
    cluster = FakeCluster(script)
    for time, _ in script.arrivals:
        cluster.advance(time)
    refusals = (event for event in cluster.journal if event.type == REFUSED)
    warnings = [script.manifests.problem(each.subject, "", f"would be refused: {each.reason}") for each in refusals]
    return cluster.errors, warnings
