"""Offline, Kueue's or KAI's queues define the tree whenever they are in the input."""

from __future__ import annotations

from pumice.api.errors import Problem
from pumice.api.kinds import QUEUE, RESOURCE_FLAVOR
from pumice.api.manifests import Manifests
from pumice.api.objects import Object
from pumice.api.unsupported import unsupported_fields
from pumice.framework.policy import Policy
from pumice.policy.presets import QUEUE_KINDS, with_queues_of
from pumice.sim.input.warnings import told_once


def with_given_queues(policy: Policy, manifests: Manifests) -> tuple[Policy, list[Problem]]:
    """The policy, and warnings of the queues and fields that it leaves without effect."""
    given = {obj.kind for obj in manifests.objects}
    for name, kind in QUEUE_KINDS.items():
        if kind in given and not policy.defines_queues:
            policy = with_queues_of(name, policy)
    tree = policy.shares.plugin.name
    idle = {kind for name, kind in QUEUE_KINDS.items() if name != tree} | ({QUEUE} if tree in QUEUE_KINDS else set())
    if tree not in QUEUE_KINDS and idle.isdisjoint(given):
        return policy, []
    flavors = {obj.name: obj for obj in manifests.objects if obj.kind is RESOURCE_FLAVOR}
    alike: dict[tuple[str, str], list[Object]] = {}
    for obj in manifests.objects:
        if obj.kind in idle:
            alike.setdefault(("", f"has no effect, since the queue tree is that of {tree}"), []).append(obj)
        for fault in unsupported_fields(obj, flavors, policy.shares.args) if tree in QUEUE_KINDS else ():
            alike.setdefault((fault.field, fault.message), []).append(obj)
    return policy, [told_once(manifests, objects, *fault) for fault, objects in alike.items()]
