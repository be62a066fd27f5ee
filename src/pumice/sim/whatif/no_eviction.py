"""Why nothing is evicted for a job: the settings that forbid it, or else the right that the job lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from pumice.api.node_flavor import split_flavor
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue
from pumice.scheduler.explain.summary import in_words
from pumice.scheduler.scheduler import Scheduler
from pumice.sim.whatif.barriers import Barrier, Barriers
from pumice.sim.whatif.changes import Remedy
from pumice.sim.whatif.outcomes import Share, Start
from pumice.sim.whatif.waiting_job import WaitingJob

_MOST_VICTIMS = 5000
_MOST_REASONS = 3
_SHARE_FIELDS = {"capacity": "spec.deserved", "kueue": "nominalQuota", "kai": "quota"}


class NoEviction(NamedTuple):
    """A sentence that says why, and the changes after which eviction was seen to start the job."""

    message: str = ""
    remedy: Remedy = ()


class EvictionSearch:
    """The search for one job. `shares` are as the scheduler had them once it had tried all that waits."""

    def __init__(self, scheduler: Scheduler, waiting: WaitingJob, shares: Mapping[str, Share]) -> None:
        self._scheduler, self._waiting, self._shares = scheduler, waiting, shares
        self._cluster, self._queue = scheduler.cluster, waiting.job.queue
        self._barriers = Barriers(scheduler, waiting)
        self._is_yunikorn = self._cluster.applications is not None
        is_any_lower = any(each < waiting.job.priority for each in self._queue.priorities)
        self._preempts = is_any_lower and not self._is_yunikorn  # which never preempts within a queue
        self._lenders, self._no_claim = self._claim()

    def run(self, attempt: Callable[[Remedy], Start | None], *, others_go_first: bool) -> NoEviction:
        victims = list(islice(self._possible_victims(), _MOST_VICTIMS))
        if not victims:
            where = " on the nodes that it could use" if self._preempts else ""
            own = "" if self._is_yunikorn else f"no job of {self._queue.title}{where} has a lower priority"
            others = (
                "no queue that borrows has pods on the nodes that it could use" if self._lenders else self._no_claim
            )
            return NoEviction(_sentence([*filter(None, (own, others))]))
        settings = self._barriers.settings

        def everything(pods: Sequence[Placement]) -> list[Barrier]:
            return settings(pods) + self._barriers.protections(pods)

        tried: list[Barrier] = []
        for barriers_of in (settings, everything):  # a pod's protection is the last thing to give up
            if (tried := barriers_of(victims)) and (start := attempt(_remedy(tried))) and start.evictions:
                evicted = {each.pod for each in start.evictions}
                narrowed = barriers_of([each for each in victims if each.pod.key in evicted])
                needed = _needed(narrowed if narrowed and attempt(_remedy(narrowed)) else tried, attempt)
                remedy = _remedy(needed) if all(each.is_advisable for each in needed) else ()
                return NoEviction(_sentence([each.reason for each in needed]), remedy)
        beside = " for it as well as the jobs that go first" if others_go_first else ""
        too_little = _sentence([f"the pods that it has a right to evict would not make enough room{beside}"])
        if not tried:
            return NoEviction(too_little)
        others = f", and {len(tried) - 1:,} more settings have a like effect" * (len(tried) > 2)
        reasons = "; and ".join(each.reason for each in tried[: 1 if others else 2])
        return NoEviction(f"{too_little} Besides, {reasons}{others}, but changing that would not start it.")

    def _possible_victims(self) -> Iterator[Placement]:
        """Those on the nodes that it could use, and the rest of their gangs, which may be evicted with them."""
        if not self._preempts and not self._lenders:
            return
        waiting, seen = self._waiting, set[Placement]()
        is_anywhere = any(each.limit for each in self._queue.path)  # then a victim elsewhere gives quota back
        for each in self._cluster.placements.by_uid.values():
            if (job := each.job) is None or each in seen or each.pod.deleted is not None:
                continue
            is_lower = self._preempts and job.queue is self._queue and job.priority < waiting.job.priority
            if (is_lower or job.queue in self._lenders) and (is_anywhere or waiting.open_rows[each.row]):
                group = list(each.gang.placements.values()) if each.gang else [each]
                seen.update(group)
                yield from group

    def _claim(self) -> tuple[set[Queue], str]:
        """The queues from which it might take back room. If there are none, a clause that says why."""
        queue, wanted, scarce = self._queue, dict(self._waiting.wanted), self._waiting.scarce
        others = [each for each in self._cluster.queues.by_name.values() if each.priorities and each is not queue]
        is_at_limit = any(queue.held(name) + size > queue.limit.get(name, 2**80) for name, size in wanted.items())
        if not others or (is_at_limit and not self._preempts):
            return set(), ""
        if self._scheduler.shares.name == "queues":
            return set(), "without the plugin proportion or capacity, no queue has a share to reclaim"
        word = "guarantee" if self._is_yunikorn else "share"
        # An ancestor's share counts only where it can stand in for the queue's own.
        path = queue.path[:-1] if self._is_yunikorn or self._scheduler.shares.name == "capacity" else (queue,)
        stated = [
            (each, name, share.held.get(name, 0) + wanted.get(split_flavor(name)[0], 0), amount)
            for each in path
            if (share := self._shares.get(each.name))
            for name, amount in share.deserved.items()
            if split_flavor(name)[0] in scarce
        ]
        if not stated:
            field = "resources.guaranteed" if self._is_yunikorn else _SHARE_FIELDS.get(self._scheduler.shares.name)
            return set(), f"{queue.title} has no {word} of {scarce[0]} to take back{f' ({field})' if field else ''}"
        if not self._preempts and all(then > amount for _, _, then, amount in stated):
            holder, name, _, amount = stated[0]
            return set(), f"it would take {holder.title} above its {word} of {in_words(name, int(amount))}"
        lenders = {each for each in others if each.spec.shares and self._is_above_share(each)}
        return lenders, "" if lenders else f"no other queue is above its {word}"

    def _is_above_share(self, queue: Queue) -> bool:
        held, deserved = self._shares.get(queue.name) or Share({}, {})
        for resource in self._waiting.scarce:
            names = [name for name in deserved if split_flavor(name)[0] == resource] or [resource]
            if any(held.get(name, 0) > deserved.get(name, 0) for name in names):
                return True
        return False


def _remedy(barriers: Sequence[Barrier]) -> Remedy:
    return tuple(each.change for each in barriers)


def _needed(barriers: list[Barrier], attempt: Callable[[Remedy], Start | None]) -> list[Barrier]:
    for barrier in barriers[::-1]:
        if (fewer := [each for each in barriers if each is not barrier]) and attempt(_remedy(fewer)):
            barriers = fewer
    return barriers


def _sentence(reasons: Sequence[str]) -> str:
    rest = len(reasons[_MOST_REASONS:])
    told = [*reasons[:_MOST_REASONS], *([f"{rest:,} more settings protect others"] if rest else [])]
    return f"Nothing is evicted for it: {'; and '.join(told)}." if told else ""
