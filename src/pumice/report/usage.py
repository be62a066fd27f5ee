"""How much of each resource was held during a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from pumice.report.history.records import Machine, PodRun, Sizes


@dataclass(slots=True)
class Use:
    """One resource's capacity and use over a run."""

    allocatable: float = 0  # this and `held` are as at the end
    held: float = 0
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


def usage(amounts: Mapping[PodRun | Machine, Sizes], end: float) -> dict[str, Use]:
    """By resource, for those that some node had. A pod on a node that was never there holds nothing."""
    nodes = {row.name for row in amounts if isinstance(row, Machine)}
    rows = [row for row in amounts if isinstance(row, Machine) or row.node in nodes]
    steps = [(row.start, 1, row) for row in rows] + [(row.end, -1, row) for row in rows if row.end is not None]
    uses: defaultdict[str, Use] = defaultdict(Use)
    now = 0.0
    for time, sign, row in sorted(steps, key=lambda step: step[0]):
        if time > now:
            for use in uses.values():
                use.last_for(time - now)
            now = time
        for resource, size in amounts[row]:
            if isinstance(row, Machine):
                uses[resource].allocatable += sign * size
            else:
                uses[resource].held = round(uses[resource].held + sign * size, 6)
    for use in uses.values():
        use.last_for(end - now)
    return {name: use for name, use in uses.items() if use.allocatable or use.allocatable_seconds}
