"""QueuePolicy: rules for a queue and those below it, however the queue tree is spelt."""

from __future__ import annotations

import re

from pumice.api.queue import ROOT_QUEUE
from pumice.api.wire import Wire

UNSUPPORTED_FIELDS = ("flavors", "maxRunTime", "budget")
"""Reserved for limits that are not enforced yet. They are refused, so that nobody relies on them."""


class QueuePolicySpec(Wire, frozen=True):
    """A QueuePolicy's `spec`."""

    namespaces: frozenset[str] | None = None  # None allows every namespace, and an empty list allows none


class QueuePolicyBody(Wire, frozen=True):
    """A QueuePolicy."""

    spec: QueuePolicySpec = QueuePolicySpec()


def policy_names(queue: str) -> tuple[str, str]:
    """The names that a policy may have for a queue that is known by its path: with `root.` in front, and without.

    An object's name cannot hold every character that a path can, so the others are written as dashes.
    """
    dotted = queue.replace("/", ".") if queue.startswith(f"{ROOT_QUEUE}/") else queue
    name = re.sub("[^a-z0-9.-]", "-", dotted.lower())
    return name, name.removeprefix(f"{ROOT_QUEUE}.")
