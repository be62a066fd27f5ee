"""Placement rules: which queue an application goes in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pumice.api.queue import ROOT_QUEUE
from pumice.api.wire import show
from pumice.plugins.yunikorn.config import QUEUE_NAME, PlacementRule, QueueConfig, User

RECOVERY_QUEUE = "root.@recovery@"
_LAST_RESORT = PlacementRule("fixed", "root.default")


class Applicant(NamedTuple):
    """What placement rules know of an application."""

    user: User
    queue: str  # that it asks for
    tags: Mapping[str, str]


class NoQueueError(Exception):
    """Says why a rule, or all of them, gave no queue."""


def place(applicant: Applicant, rules: Sequence[PlacementRule], queues: Mapping[str, QueueConfig]) -> str:
    """The path of a leaf, which may have yet to be created."""
    reasons = []
    for rule in (*rules, _LAST_RESORT):
        try:
            return _checked(_follow(rule, applicant, queues), applicant.user, queues)
        except NoQueueError as miss:
            reasons.append(f"{'failing that,' if rule is _LAST_RESORT else f'by the rule {rule.name},'} {miss}")
    raise NoQueueError("; ".join(reasons))


def is_qualified(name: str) -> bool:
    return name == ROOT_QUEUE or name.startswith(f"{ROOT_QUEUE}.")


def _follow(rule: PlacementRule, applicant: Applicant, queues: Mapping[str, QueueConfig]) -> str:
    if not rule.filter.passes(applicant.user):
        raise NoQueueError(f"user {show(applicant.user.name)} is filtered out")
    given = {"provided": applicant.queue, "user": applicant.user.name, "fixed": rule.value}
    path = given.get(rule.name, applicant.tags.get(rule.value, "")).lower()
    if not path:
        raise NoQueueError("the pod names no queue" if rule.name == "provided" else f"there is no tag {rule.value}")
    if rule.name == "user" or not (path.startswith(f"{ROOT_QUEUE}.") or (rule.name == "fixed" and is_qualified(path))):
        parent = _follow(rule.parent, applicant, queues) if rule.parent else ROOT_QUEUE
        path = f"{parent}.{path if rule.name == 'fixed' else path.replace('.', '_dot_')}"
    if not all(map(QUEUE_NAME.fullmatch, path.split("."))) or f"{path}.".startswith(f"{RECOVERY_QUEUE}."):
        raise NoQueueError(f"{show(path)} cannot be the name of a queue")
    if path not in queues and not rule.creates:
        raise NoQueueError(f"queue {path} does not exist")
    return path


def _checked(path: str, user: User, queues: Mapping[str, QueueConfig]) -> str:
    nearest = path
    while nearest not in queues:
        nearest = nearest.rpartition(".")[0]
    if nearest == path and queues[path].is_parent:
        raise NoQueueError(f"queue {path} is a parent, and only a leaf takes applications")
    if nearest != path and not queues[nearest].is_parent:
        raise NoQueueError(f"queue {path} cannot be created under the leaf {nearest}")
    if not queues[nearest].acl.admits(user):
        raise NoQueueError(f"no ACL admits user {show(user.name)} to queue {path}")
    return path
