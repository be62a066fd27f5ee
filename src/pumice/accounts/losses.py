"""Which GPU time is lost: that of each run that is ended early, by an eviction, a lost node or a restart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pumice.accounts.figures import Holder
from pumice.api.pod import Pod
from pumice.cluster.gangs import Placement

_RESTART_SECONDS = 600  # a pod that comes later than this replaces none


class Span(NamedTuple):
    """A time in which a pod held the same, for the same holder."""

    holder: Holder
    gpus: float
    start: float
    end: float


@dataclass(slots=True, eq=False)
class Run:
    """A pod's time on a node."""

    pod: Pod
    placement: Placement
    gang: Hashable | None  # if it is one job with others
    owner: Hashable | None  # what the pod that would replace it has in common with it
    holder: Holder
    gpus: float
    since: float  # from when it has had that holder and those GPUs
    counted: float  # up to when that is in the figures
    earlier: list[Span] = field(default_factory=list)
    is_stopped: bool = False
    is_lost: bool = False
    has_ended: bool = False


def lost_work(run: Run) -> Iterator[Span]:
    """What must be done again, of a run that was ended early. Nothing is known to have been saved, so all of it."""
    yield from run.earlier


class Losses:
    """Decides which runs were ended early, and passes what they lost to `count`.

    A pod that fails or is deleted may be the end of its job, or the start of a restart. Only a new pod shows which.
    """

    def __init__(self, count: Callable[[Span], None]) -> None:
        self._count = count
        self._undecided: dict[Hashable, tuple[float, list[Run]]] = {}  # by owner, with when the last of them stopped
        self._disrupted: dict[Hashable, float] = {}  # when each gang last had a member taken from it

    def stopped(self, run: Run, now: float, *, is_disrupted: bool) -> None:
        """For a pod that has failed, or is being deleted. The gang of one that was disrupted may fall with it."""
        run.is_stopped = True
        if is_disrupted and run.gang is not None:
            self._disrupted[run.gang] = now
            self.replaced(run.owner, now)
        if is_disrupted or (run.gang in self._disrupted and now <= self._disrupted[run.gang] + _RESTART_SECONDS):
            self._lose(run)
        elif run.owner is not None and (run.gang is not None or run.pod.deleted is None):
            runs = self._take_undecided(run.owner, now)
            runs.append(run)
            self._undecided[run.owner] = now, runs

    def replaced(self, owner: Hashable, now: float) -> None:
        """The owner has made a pod."""
        for run in self._take_undecided(owner, now):
            self._lose(run)

    def ended(self, run: Run) -> None:
        run.has_ended = True
        if run.is_lost:
            self._lose(run)

    def forget_old(self, now: float) -> None:
        self._disrupted = {gang: time for gang, time in self._disrupted.items() if now <= time + _RESTART_SECONDS}
        self._undecided = {owner: each for owner, each in self._undecided.items() if _is_recent(*each, now)}

    def _take_undecided(self, owner: Hashable, now: float) -> list[Run]:
        time, runs = self._undecided.pop(owner, (now, []))
        return runs if _is_recent(time, runs, now) else []

    def _lose(self, run: Run) -> None:
        run.is_lost = True
        for span in lost_work(run) if run.has_ended else ():
            self._count(span)


def _is_recent(stopped: float, runs: list[Run], now: float) -> bool:
    """A restart may wait for a long grace period."""
    if now <= stopped + _RESTART_SECONDS:
        return True
    return any(not run.has_ended or now <= run.counted + _RESTART_SECONDS for run in runs)
