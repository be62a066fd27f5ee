"""A partition as it is compiled: checked, with names in lower case and properties already inherited."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pumice.api.patterns import Pattern

ANYONE = "*"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")


class User(NamedTuple):
    """Who submitted an application."""

    name: str
    groups: tuple[str, ...]


@dataclass(frozen=True)
class Acl:
    """The users and groups that may submit to a queue."""

    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, user: User) -> bool:
        is_open = ANYONE in self.users or ANYONE in self.groups
        return is_open or user.name in self.users or not self.groups.isdisjoint(user.groups)


@dataclass(frozen=True)
class Properties:
    """A queue's `properties`."""

    sorts_fairly: bool = False
    sorts_by_priority: bool = True
    priority_offset: int = 0
    is_priority_fence: bool = False
    is_preemption_fence: bool = False
    is_preemptable: bool = True
    preemption_delay: float = 30
    quota_preemption_delay: float = 0
    backoff_asks: int = 0
    backoff_delay: float = 30

    def lift(self, priority: int) -> int:
        """A priority inside the queue, as the queue's siblings see it."""
        return self.priority_offset + (0 if self.is_priority_fence else priority)


@dataclass(frozen=True)
class Allowance:
    """The limit of one user or group in a queue."""

    resources: Mapping[str, int]
    applications: int


@dataclass(frozen=True)
class Quota:
    """What a queue has of its own, or what a template gives to a created one."""

    max: Mapping[str, int] = field(default_factory=dict)
    guaranteed: Mapping[str, int] = field(default_factory=dict)
    applications: int = 0
    properties: Properties = Properties()


@dataclass(frozen=True)
class QueueConfig:
    """One queue."""

    path: str
    is_parent: bool
    quota: Quota = field(default_factory=Quota)
    acl: Acl = Acl()  # with its ancestors'
    template: Quota = field(default_factory=Quota)  # its own, or its nearest ancestor's
    users: Mapping[str, Allowance] = field(default_factory=dict)
    groups: Mapping[str, Allowance] = field(default_factory=dict)

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]


@dataclass(frozen=True)
class RuleFilter:
    """The users and groups that a placement rule applies to."""

    allows: bool = True
    users: frozenset[str] | Pattern = frozenset()
    groups: frozenset[str] | Pattern = frozenset()

    def passes(self, user: User) -> bool:
        if not self.users and not self.groups:
            return self.allows
        is_listed = _lists(self.users, user.name) or any(_lists(self.groups, group) for group in user.groups)
        return is_listed == self.allows


def _lists(names: frozenset[str] | Pattern, name: str) -> bool:
    return names.search(name) if isinstance(names, Pattern) else name in names


@dataclass(frozen=True)
class PlacementRule:
    """A rule that gives an application its queue."""

    name: str  # provided, user, tag or fixed
    value: str = ""
    creates: bool = False
    parent: PlacementRule | None = None
    filter: RuleFilter = RuleFilter()


@dataclass(frozen=True)
class Partition:
    """The queues and placement rules of the partition `default`."""

    queues: tuple[QueueConfig, ...] = field(hash=False)  # each after its parent
    rules: tuple[PlacementRule, ...]
    preempts_for_quota: bool = False
