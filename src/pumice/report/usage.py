"""How much of each resource was held during a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.sim.cluster.journal import APPEARED, BOUND, FAILED, GONE, SUCCEEDED, Event

_TAKING = frozenset({APPEARED, BOUND})
_GIVING_BACK = frozenset({SUCCEEDED, FAILED, GONE})


@dataclass(slots=True)
class Use:
    """One resource's capacity and use over a run."""

    allocatable: int = 0  # this and `held` are as at the end
    held: int = 0
    peak_share: float = 0.0
    allocatable_seconds: float = 0.0
    held_seconds: float = 0.0

    @property
    def share(self) -> float:
        return self.held / self.allocatable if self.allocatable else 0.0

    @property
    def average_share(self) -> float:
        return self.held_seconds / self.allocatable_seconds if self.allocatable_seconds else self.share

    def last_for(self, seconds: float) -> None:
        self.allocatable_seconds += self.allocatable * seconds
        self.held_seconds += self.held * seconds
        self.peak_share = max(self.peak_share, self.share)


def usage(journal: Sequence[Event], start: float, end: float) -> dict[str, Use]:
    """By resource, for those that some node had. A pod on a node that is not there holds nothing."""
    uses: defaultdict[str, Use] = defaultdict(Use)
    offered: dict[str, Amounts] = {}
    charged: dict[str, Amounts] = {}
    ever_there = {event.subject.key for event in journal if isinstance(event.subject, Node)}
    now = start
    for event in journal:
        if event.time > now:
            for use in uses.values():
                use.last_for(event.time - now)
            now = event.time
        subject, taking = event.subject, event.type in _TAKING
        if not taking and event.type not in _GIVING_BACK:
            continue
        if isinstance(subject, Pod):
            for resource, size in charged.pop(subject.key, ()):
                uses[resource].held -= size
            if taking and subject.node_name in ever_there:
                charged[subject.key] = charge = subject.spec.requests.charge
                for resource, size in charge:
                    uses[resource].held += size
        elif isinstance(subject, Node):
            for resource, size in offered.pop(subject.key, ()):
                uses[resource].allocatable -= size
            if taking:
                offered[subject.key] = subject.allocatable
                for resource, size in subject.allocatable:
                    uses[resource].allocatable += size
    for use in uses.values():
        use.last_for(end - now)
    return {name: use for name, use in uses.items() if use.allocatable or use.allocatable_seconds}
