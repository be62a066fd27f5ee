"""The protocol of plugins that act as time passes, with no pod asking."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from pumice.cluster.gangs import Placement
from pumice.framework.sharing import Rule


class EvictionRound(ABC):
    """One round of evictions. What has been evicted in it shows in the cluster at once."""

    @abstractmethod
    def eviction_group(self, victim: Placement) -> list[Placement]:
        """A pod, followed by any of its gang that would fall with it. Empty if they may not go."""

    @abstractmethod
    def destination(self, victim: Placement) -> Placement | None:
        """Where a pod like it would be placed, once it had gone."""

    @abstractmethod
    def evict(self, eviction_group: list[Placement], replacement: Placement | None = None) -> None:
        """The replacement holds its room for the rest of the round."""


class Periodic(Rule, ABC):
    """A plugin that acts as time passes."""

    @abstractmethod
    def advance(self, now: float) -> None:
        """Called before each cycle."""

    @property
    def due_at(self) -> float | None:
        """When `advance` will have something to do that cannot wait for the next cycle."""
        return None


class PeriodicEvictor(Periodic):
    """A periodic plugin that evicts, in rounds."""

    reason: ClassVar[str]  # as events give it
    period_seconds: float  # the least time between two rounds

    @property
    @abstractmethod
    def has_work(self) -> bool: ...

    @abstractmethod
    def sweep(self, sweep: EvictionRound) -> None: ...
