"""From manifests and configurations to what an offline run needs, with all that is wrong in either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pumice.api.errors import InputError, Problem
from pumice.api.manifests import Document, salvage_manifests
from pumice.framework.policy import Policy
from pumice.policy import load_policy
from pumice.sim.input.given_queues import with_given_queues
from pumice.sim.input.limits import excesses
from pumice.sim.input.script import Script
from pumice.sim.input.warnings import (
    idle_queue_fields,
    idle_queue_policies,
    invalid_annotations,
    invalid_settings,
    omissions,
)
from pumice.sim.validation import validate


class LoadedInput(NamedTuple):
    """The script and the policy, as far as they could be read, with what is wrong in them."""

    script: Script
    policy: Policy | None
    errors: list[Problem]
    warnings: list[Problem]


def load_input(paths: Sequence[str | Document], configs: Sequence[str | Document], *, admit: bool) -> LoadedInput:
    """Without `admit`, admission is left to the run that follows, unless there are errors and so will be none."""
    policy, errors, warnings = None, list[Problem](), list[Problem]()
    try:
        policy, config_warnings = load_policy(configs)
        warnings += config_warnings
    except InputError as error:
        errors += error.problems
    manifests = salvage_manifests(paths)
    if policy is not None:
        policy, doubts = with_given_queues(policy, manifests)
        warnings += doubts
    script = Script(manifests, builtin_queues=policy is None or not policy.defines_queues)
    errors += manifests.errors + script.errors
    warnings += [*manifests.warnings, *script.warnings, *idle_queue_fields(manifests)]
    if not manifests.errors:  # or a node that could not be read would pass for a missing one
        warnings += omissions(manifests)
    if policy is not None and not manifests.errors:
        warnings += idle_queue_policies(manifests, policy)
    if policy is not None and policy.placeholders:
        warnings += invalid_annotations(manifests)
    if admit or errors:
        faults, refusals = validate(script)
        errors += faults
        warnings += refusals if admit else ()
    if admit:
        errors += [*invalid_settings(manifests), *excesses(manifests)]
    if admit and policy is not None and not errors:
        from pumice.sim.sharing_checks import SharingChecks

        warnings += SharingChecks(script, policy).warnings()
    return LoadedInput(script, policy, errors, warnings)
