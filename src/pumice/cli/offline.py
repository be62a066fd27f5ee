"""What the commands that work on files have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pumice.api.effects import Caller
from pumice.api.errors import InputError, Problem
from pumice.api.kinds import NODE
from pumice.api.manifests import Document
from pumice.api.manifests.files import display_name
from pumice.cli.failures import tell
from pumice.cli.options import NodeSelector
from pumice.framework.policy import Policy
from pumice.policy.devices import map_profiles
from pumice.sim.input.script import Script
from pumice.sim.loading import load_input


def load(
    paths: Sequence[str | Document],
    configs: Sequence[str | Document],
    node_selector: NodeSelector = frozenset(),
    told: set[Problem] | None = None,
) -> tuple[Script, Policy]:
    """Prints the warnings that are not yet in `told`, and adds them.

    Raises `InputError` with the problems of both the configurations and the manifests.
    """
    script, policy, errors, warnings = load_input(paths, configs, admit=False)
    told = set() if told is None else told
    tell("warning", [each for each in warnings if each not in told])
    told.update(warnings)
    if errors or policy is None:
        raise InputError(errors)
    nodes = (obj for obj in script.manifests.objects if obj.kind is NODE)
    if node_selector and all(node_selector.isdisjoint(node.labels.items()) for node in nodes):
        tell("warning", [Problem("no node in the input has a label that --node-selector names")])
    return script, replace(policy, node_selector=node_selector)


@contextmanager
def extenders(policy: Policy, *, may_call: bool) -> Iterator[tuple[Policy, Caller | None]]:
    """The policy to go by, and how to call its extenders. An extender may act on a question, so it takes a flag."""
    if not policy.extenders:
        yield policy, None
    elif may_call:
        from pumice.live.writing.extenders import blocking_calls

        with blocking_calls() as call:
            yield policy, call
    else:
        notice = "was not called, so this result is without its say; to call it, give --call-extenders"
        tell("warning", [Problem(f"the extender {each.service.url} {notice}") for each in policy.extenders])
        yield map_profiles(policy, lambda profile: replace(profile, extenders=())), None


def configured_by(configs: Sequence[str]) -> str:
    return " + ".join(map(display_name, configs)) or "the default configuration"
