"""The two inputs of `pumice compare`, and their runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from pumice.api.errors import InputError, Problem
from pumice.api.formats import without_torn_line
from pumice.api.kinds import NODE
from pumice.api.manifests import Document, read_documents, read_manifests
from pumice.api.manifests.documents import documents_in
from pumice.api.manifests.files import display_name, read_utf8
from pumice.cli import offline
from pumice.cli.failures import tell
from pumice.cli.options import NodeSelector
from pumice.framework.policy import Policy
from pumice.policy.settings import Findings
from pumice.policy.sources import configurations
from pumice.report.history.records import Run
from pumice.report.history.simulated import SimulatedHistory
from pumice.report.progress import progress
from pumice.report.words import counted, duration, skipped_kinds
from pumice.sim.input.more_nodes import nodes_like
from pumice.sim.input.script import Script
from pumice.sim.simulation import Simulation


class Change(NamedTuple):
    """What sets the candidate apart."""

    configs: Sequence[str]
    paths: Sequence[str]
    additions: Sequence[tuple[str, int]]


class Input(NamedTuple):
    """What one side of a comparison simulates."""

    role: str
    label: str
    script: Script
    policy: Policy


def load_sides(
    paths: Sequence[str], configs: Sequence[str], node_selector: NodeSelector, change: Change
) -> tuple[Input, Input]:
    """Prints the warnings, each once. Raises `InputError` before either side has run."""
    if [*paths, *configs, *change.paths, *change.configs].count("-") > 1:
        raise InputError([Problem("standard input can be read only once, but - is given twice")])
    files, settings = _rereadable(paths, _manifests), _rereadable(configs, partial(read_documents, configuration=True))
    told: set[Problem] = set()
    script, policy = offline.load(files, settings, node_selector, told)

    more = _rereadable(change.paths, _manifests)
    if not change.configs:
        _refuse_configurations(more)
    if change.additions:
        more += nodes_like(script.manifests.objects + read_manifests(more).objects, change.additions, "--add-nodes")
    other_script, other_policy = offline.load([*files, *more], change.configs or settings, node_selector, told)
    if later := other_script.start - script.start:
        message = f"a creationTimestamp in --with moves the candidate's time 0 by {duration(abs(later))}: remove it"
        tell("warning", [Problem(message)])
    if skipped := other_script.manifests.skipped:
        tell("warning", [Problem(skipped_kinds(skipped))])
    if not any(obj.kind is NODE for obj in other_script.manifests.objects):
        tell("warning", [Problem("the input has no nodes: give them with another -f, or `trace import --nodes`")])

    differences = [
        offline.configured_by(change.configs or configs),
        *(f"with {display_name(path)}" for path in change.paths),
        *(f"{counted(number, 'more node')} like {model}" for model, number in change.additions),
    ]
    return (
        Input("baseline", offline.configured_by(configs), script, policy),
        Input("candidate", ", ".join(differences), other_script, other_policy),
    )


def play(side: Input, until: float | None, *, call_extenders: bool, for_a_page: bool) -> Run:
    with offline.extenders(side.policy, may_call=call_extenders) as (policy, call):
        simulation = Simulation(side.script, policy, until, call)
        history = SimulatedHistory(simulation, for_a_page=for_a_page)
        with progress(sys.stderr, simulation.cluster, side.script, until):
            outcome = simulation.run()
    if outcome.endless:
        tell("warning", [Problem(f"stopped the {side.role}, which would never end: {outcome.endless}")])
    return history.finish(side.label, outcome)


def _refuse_configurations(sources: Sequence[str | Document]) -> None:
    """Among manifests one would be passed over, and the change would seem to make no difference."""
    for source in sources:
        if not (isinstance(source, str) and os.path.isdir(source)) and configurations(source, Findings()):
            file = display_name(source) if isinstance(source, str) else source.file
            raise InputError([Problem("holds a configuration, which --with does not read: give --with-config", file)])


def _rereadable(paths: Sequence[str], read: Callable[[str], list[Document]]) -> list[str | Document]:
    """Standard input and pipes have nothing left for a second reading, so their documents are kept."""
    sources: list[str | Document] = []
    for path in paths:
        is_pipe = path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))
        documents = read(path) if is_pipe else [path]
        if not documents:
            raise InputError([Problem("holds nothing", display_name(path))])
        sources += documents
    return sources


def _manifests(path: str) -> list[Document]:
    data = read_utf8(path)
    if (whole := without_torn_line(data)) is not data:
        tell("warning", [Problem("is cut short, so its last line is left out", display_name(path))])
    return documents_in(whole, display_name(path))
