"""QueuePolicy: rules for a queue and those below it, however the queue tree is spelt."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from pumice.api.errors import FieldError
from pumice.api.node_flavor import on_flavor
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.queue import ROOT_QUEUE
from pumice.api.wire import Wire

UNSUPPORTED_FIELDS = ("maxRunTime", "budget")
"""Reserved for limits that are not enforced yet. They are refused, so that nobody relies on them."""


class FlavorQuota(Wire, frozen=True):
    """As a queue's own amounts, but counting only the pods on one flavor's nodes."""

    name: str = ""
    guarantee: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    capability: dict[str, Quantity] = {}


class QueuePolicySpec(Wire, frozen=True):
    """A QueuePolicy's `spec`."""

    namespaces: frozenset[str] | None = None  # None allows every namespace, and an empty list allows none
    flavors: tuple[FlavorQuota, ...] = ()


class QueuePolicyBody(Wire, frozen=True):
    """A QueuePolicy."""

    spec: QueuePolicySpec = QueuePolicySpec()


def amounts_by_flavor(quotas: Iterable[FlavorQuota], field: str) -> dict[str, int]:
    """One field of each. An amount that cannot be read is left out: admission has said why."""
    amounts: dict[str, int] = {}
    for quota in quotas:
        for resource, quantity in getattr(quota, field).items():
            with suppress(FieldError):
                amounts |= {on_flavor(name, quota.name): size for name, size in read_amounts({resource: quantity}, "")}
    return amounts


def policy_names(queue: str) -> tuple[str, str]:
    """The names that a policy may have for a queue that is known by its path: with `root.` in front, and without.

    An object's name cannot hold every character that a path can, so the others are written as dashes.
    """
    dotted = queue.replace("/", ".") if queue.startswith(f"{ROOT_QUEUE}/") else queue
    name = re.sub("[^a-z0-9.-]", "-", dotted.lower())
    return name, name.removeprefix(f"{ROOT_QUEUE}.")
