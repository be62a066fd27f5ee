"""Loading a cluster, and asking of it what the commands do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.manifests import Document
from pumice.api.manifests.places import Place
from pumice.framework.policy import Policy
from pumice.library.predicates import PredicateManager
from pumice.policy.devices import map_profiles
from pumice.report.explanation_json import explanation_json
from pumice.report.history.goodput import total_goodput
from pumice.report.history.simulated import SimulatedHistory, has_gpus
from pumice.report.simulation_json import simulation_json
from pumice.sim.explain import Explainer
from pumice.sim.input.annotations import seconds
from pumice.sim.input.script import Script
from pumice.sim.loading import load_input
from pumice.sim.simulation import Simulation

Source = str | os.PathLike[str] | Mapping[str, Any]


class Cluster:
    """Objects and a configuration, as `load` has read them. Nothing that is asked of it changes it."""

    def __init__(self, script: Script, policy: Policy, warnings: Iterable[Problem]) -> None:
        self.warnings = [str(warning) for warning in warnings]
        self._script = script
        self._policy = policy

    def simulate(self, *, until: str | None = None, summary: bool = False) -> dict[str, Any]:
        """What `pumice simulate -o json` prints."""
        try:
            limit = None if until is None else seconds(str(until))
        except FieldError as error:
            raise InputError([Problem(error.message, field="until")]) from None
        simulation = Simulation(self._script, self._policy, limit)
        history = SimulatedHistory(simulation).history if has_gpus(self._script) else None
        outcome = simulation.run()
        work = total_goodput(history) if history else None
        return _decoded(simulation_json(outcome, self._script.manifests.skipped, work, summary_only=summary))

    def explain(self, *names: str) -> dict[str, Any]:
        """What `pumice explain -o json` prints for `NAMESPACE/POD` or `job/NAMESPACE/NAME`, or for all that wait."""
        pods, jobs = self._explainer.named(names) if names else self._explainer.pending()
        return _decoded(explanation_json(self._explainer, pods, jobs, named=bool(names)))

    @cached_property
    def predicates(self) -> PredicateManager:
        return PredicateManager(Explainer(self._script, self._policy).scheduler.picker)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._script, self._policy, advises=True)


def load(*sources: Source | Iterable[Source], config: Source | Iterable[Source] = ()) -> Cluster:
    """Reads what `-f` and `--config` would, and dictionaries too. Raises `InputError` with all that is wrong."""
    script, policy, errors, warnings = load_input(_inputs(sources, "manifest"), _inputs([config], "config"), admit=True)
    if errors or policy is None:
        raise InputError(errors)
    warnings += (Problem(f"the extender {each.service.url} is not called") for each in policy.extenders)
    return Cluster(script, map_profiles(policy, lambda profile: replace(profile, extenders=())), warnings)


def _inputs(given: Iterable[Source | Iterable[Source]], noun: str) -> list[str | Document]:
    found: list[str | Document] = []
    for group in given:
        for source in group if isinstance(group, Iterable) and not isinstance(group, str | Mapping) else [group]:
            if isinstance(source, Mapping):
                found.append(Document(f"<{noun} {len(found) + 1}>", msgspec.json.encode(dict(source)), Place(0)))
            else:
                found.append(os.fspath(source))
    return found


def _decoded(pieces: Iterable[bytes]) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.json.decode(b"".join(pieces))
    return document
