"""What the commands that work on files have in common."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pumice.api.errors import InputError, Problem
from pumice.api.manifests import read_manifests
from pumice.cli.failures import tell
from pumice.framework.policy import Policy
from pumice.policy import load_policy
from pumice.sim.gaps import gaps
from pumice.sim.script import Script


def load(paths: Sequence[str], configs: Sequence[str]) -> tuple[Script, Policy]:
    """Prints the warnings. Raises `InputError` with the problems of both the configurations and the manifests."""
    errors: list[Problem] = []
    try:
        policy, warnings = load_policy(configs)
        tell("warning", warnings)
    except InputError as error:
        errors += error.problems
    try:
        script = Script(read_manifests(paths))
        tell("warning", [*script.manifests.warnings, *script.warnings, *gaps(script.manifests)])
    except InputError as error:
        errors += error.problems
    if errors:
        raise InputError(errors)
    return script, policy


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that a run allocates lives to its end, so the cycle collector would only scan it over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def write(chunks: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()
