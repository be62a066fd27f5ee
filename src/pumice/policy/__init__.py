"""Configurations, in every spelling, compiled to one policy."""

from collections.abc import Sequence

from pumice.api.errors import InputError, Problem
from pumice.framework.policy import Policy
from pumice.policy.defaults import DEFAULT_POLICY


def load_policy(sources: Sequence[str]) -> tuple[Policy, list[Problem]]:
    if sources:
        raise InputError(Problem("configurations cannot be read yet", source) for source in sources)
    return DEFAULT_POLICY, []
