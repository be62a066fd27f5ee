"""Remedies and estimates for the jobs of one question, within a limit on the work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter, methodcaller
from typing import NamedTuple

import numpy as np

from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.queue import QUEUE_GATE
from pumice.api.times import format_time
from pumice.cluster.queues import UsageView
from pumice.sim.clock import NEVER
from pumice.sim.whatif.changes import Configure, Finish, Remedy
from pumice.sim.whatif.copies import Copies
from pumice.sim.whatif.dry_run import DryRun
from pumice.sim.whatif.harm import Harm, Proved
from pumice.sim.whatif.limits import WaitingDemand, limits_on, prerequisites
from pumice.sim.whatif.no_eviction import EvictionSearch, NoEviction
from pumice.sim.whatif.outcomes import Cause, Contender, Forecast, Present, Start, Trial, bits
from pumice.sim.whatif.remedies import find_remedies
from pumice.sim.whatif.snapshot import Snapshot
from pumice.sim.whatif.waiting_job import WaitingJob

# In a dry run's units of work, of which about 40,000 take a second.
_FOR_A_FORECAST = 1_000_000
_FOR_A_NAMED_JOB = 600_000
_FOR_ALL_UNNAMED = 150_000
_FOR_A_DETAIL = 30_000
_FOR_A_COPY = 100
_OBJECTS_COPIED_IN_A_UNIT = 100
_MOST_CAUSES = 16
_MOST_NAMED = 8  # a script may name hundreds, and each search may take seconds


class Estimate(NamedTuple):
    """How long a job will wait."""

    start: Start | None
    reason: str = ""  # why it is unknown


class Remedies(NamedTuple):
    """The result of the search for one job."""

    found: list[Proved]  # the least harmful first
    is_cut_short: bool = False
    why_no_eviction: str = ""


class _OutOfBudget(Exception):
    """The work that was allowed has been done."""


class Adviser:
    """The remedies and estimates of the jobs and pods that are `asked` about. One forecast serves them all.

    `surpluses` has the waiting pods of each job that is asked about and already runs with its minimum.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        copies: Copies,
        asked: Sequence[Object],
        surpluses: Sequence[Sequence[Pod]],
        *,
        named: bool,
    ) -> None:
        self.now = snapshot.script.start
        self.is_thorough = named and len({obj.uid for obj in asked}) + len(surpluses) <= _MOST_NAMED
        self._snapshot, self._copies, self._asked, self._surpluses = snapshot, copies, asked, surpluses
        self._demand = WaitingDemand(snapshot.engine.cluster, snapshot.invalid)
        self._budget = _FOR_ALL_UNNAMED
        self._overhead = _FOR_A_COPY + len(snapshot.script.manifests.objects) // _OBJECTS_COPIED_IN_A_UNIT
        self._remedies: dict[str, Remedies] = {}
        self._causes_left = _MOST_CAUSES
        self._forecast: Forecast | None = None

    def remedies(self, waiting: WaitingJob) -> Remedies:
        """A job that starts as things are needs no remedy, and gets none."""
        if waiting.obj.uid not in self._remedies:
            if self.is_thorough:
                self._budget = _FOR_A_NAMED_JOB
            self._remedies[waiting.obj.uid] = self._search(waiting)
        return self._remedies[waiting.obj.uid]

    @cached_property
    def present(self) -> Present:
        """What the scheduler does now, with all that waits taking part."""
        return self._copies.run(partial(DryRun.present, most_work=_FOR_A_NAMED_JOB))

    def start_now(self, waiting: WaitingJob) -> Start | None:
        """How it starts, if it need not wait for any running pod to end."""
        if (start := self.present.starts.get(waiting.obj.uid)) is None or not start.seconds:
            return start
        # A pod that ends meanwhile may spare a victim, which only the forecast sees.
        is_forecast = any(each.uid == waiting.obj.uid for each in self._asked)
        return (is_forecast and self.estimate(waiting).start) or start

    def waits(self, waiting: WaitingJob) -> bool:
        """Whether it was seen not to start as things are."""
        return bool(waiting.pods) and self.present.is_complete and waiting.obj.uid not in self.present.starts

    def first_to_wait(self, pods: Sequence[Pod]) -> Pod:
        return next((pod for pod in pods if pod.uid not in self.present.starts), pods[0])

    def ahead(self, waiting: WaitingJob) -> Iterator[str]:
        """The names of the waiting jobs that go before it, if it waits."""
        if self.waits(waiting):
            # Where it has too little room anyway, a smaller job that starts now has not taken its place.
            served = [] if waiting.lack > 0 else list(self.served_first(waiting))
            yield from served
            yield from (name for name in self.ahead_in_line(waiting) if name not in served)

    def served_first(self, waiting: WaitingJob) -> Iterator[str]:
        """The waiting jobs that get room or quota which it could have had."""
        return (each.name for each in _rivals(waiting, self.present.served) if not waiting.is_itself(each))

    def ahead_in_line(self, waiting: WaitingJob) -> Iterator[str]:
        """The jobs that go on waiting, for the same nodes or quota, are tried before it, and could ever start."""
        return (each.name for each in self._ahead_in_line(waiting) if not each.is_out_of_reach)

    def _ahead_in_line(self, waiting: WaitingJob) -> Iterator[Contender]:
        lines = self.present.lines
        line = lines.get(waiting.job.queue.name) or lines.get("", [])
        place = next((index for index, each in enumerate(line) if waiting.is_itself(each)), 0)
        return _rivals(waiting, islice(line, place))

    def cause_met(self, waiting: WaitingJob) -> Cause:
        """For a job that nothing blocks when it is judged alone. It costs a dry run, so only the first few get one."""
        self._causes_left -= 1
        if self._causes_left < 0:
            return Cause("others that wait go first")
        return self._copies.run(partial(DryRun.cause, subject=waiting.subject, most_work=_FOR_A_NAMED_JOB))

    def estimate(self, waiting: WaitingJob) -> Estimate:
        if reason := _never(waiting):
            return Estimate(None, reason)
        if self._forecast is None:
            uids = [obj.uid for obj in (*self._asked, *map(self.first_to_wait, self._surpluses))]
            self._forecast = self._copies.run(methodcaller("forecast", uids, _FOR_A_FORECAST))
        forecast = self._forecast
        if (start := forecast.starts.get(waiting.obj.uid)) is not None:
            return Estimate(start)
        if forecast.is_cut_short:
            earliest = format_time(forecast.until)
            return Estimate(None, f"too much happens first to work it out, but it is not before {earliest}")
        if refusal := next((each.pod_class.refusal for each in waiting.shapes if each.pod_class.refusal), None):
            return Estimate(None, f"no node will take it for now: {refusal[1]}")
        if not forecast.still_running:
            return Estimate(None, "waiting will not start it, as it stays pending after all others have ended")
        return Estimate(None, self._undeclared(waiting))

    def _search(self, waiting: WaitingJob) -> Remedies:
        present = self.present
        if waiting.obj.uid in present.starts:
            return Remedies([])
        trials: dict[Remedy, Trial] = {(): present.trial} if waiting.pods else {}
        cost = present.trial.work + self._overhead

        def attempt(remedy: Remedy) -> Start | None:
            nonlocal cost
            if remedy not in trials:
                if self._budget <= 0:
                    raise _OutOfBudget
                trial = trials[remedy] = self._copies.run(
                    methodcaller("trial", waiting.subject, remedy, _FOR_A_NAMED_JOB)
                )
                self._budget -= trial.work + self._overhead
                if not any(isinstance(each, Configure) for each in remedy):
                    cost = trial.work + self._overhead
                if trial.work > _FOR_A_NAMED_JOB:
                    raise _OutOfBudget
            return trials[remedy].start

        def starts(remedy: Remedy) -> bool:
            return attempt(remedy) is not None

        # Some reasons need no dry run, so the few jobs that are shown get those even when the work has run out.
        if not present.is_complete or (self._budget <= 0 and len(self._remedies) >= _MOST_CAUSES):
            return Remedies([], is_cut_short=True)
        found, is_cut_short, no_eviction = dict[Remedy, None](), False, NoEviction()
        try:
            if _is_kept_out_by_others(waiting):
                search = EvictionSearch(self._snapshot.engine.scheduler, waiting, present.shares)
                no_eviction = search.run(attempt, others_go_first=any(self.served_first(waiting)))
                found |= {no_eviction.remedy: None} if no_eviction.remedy else {}
            if not starts(()):
                ahead = sum((Counter(dict(each.demand)) for each in self._ahead_in_line(waiting)), Counter[str]())
                for remedy in find_remedies(
                    waiting, self._demand, ahead, starts, lambda count: count * cost <= _FOR_A_DETAIL
                ):
                    found[remedy] = None
        except _OutOfBudget:
            is_cut_short = True
        harm = Harm(waiting)
        proved = [harm.assess(each, trials[each], present) for each in found]
        return Remedies(sorted(proved, key=attrgetter("harm")), is_cut_short, no_eviction.message)

    def _undeclared(self, waiting: WaitingJob) -> str:
        remedies = self._remedies.get(waiting.obj.uid, Remedies([], is_cut_short=True))
        keys = [
            key for each in remedies.found for part in each.changes if isinstance(part, Finish) for key in part.pods
        ]
        pods, kubelets = self._snapshot.store.of(POD), self._snapshot.cluster.kubelets
        if endless := [key for key in keys if kubelets.declared_end(pods[key]) == NEVER]:
            return f"it waits for pods that declare no run time or have overrun it, such as {endless[0]}"
        # Some pods run for ever in every cluster, and nothing has shown that they are what is in its way.
        return "it still waits after all pods that keep to a declared run time have ended"


def _rivals(waiting: WaitingJob, contenders: Iterable[Contender]) -> Iterator[Contender]:
    rows, limited = (
        bits(waiting.open_rows),
        {each.name for each in waiting.job.queue.path if each.limit or each.most_jobs},
    )
    for each in contenders:
        if not each.resources.isdisjoint(waiting.scarce) and (each.rows & rows or not limited.isdisjoint(each.queues)):
            yield each


def _is_kept_out_by_others(waiting: WaitingJob) -> bool:
    """Whether it lacks room or quota that running pods hold, so that one may wonder why they are not evicted."""
    if not waiting.pods or prerequisites(waiting) or _never(waiting):
        return False
    on_row, queue = waiting.cluster.placements.on_row, waiting.job.queue
    if waiting.lack > 0:
        rows = np.flatnonzero(waiting.open_rows).tolist()
        return any(not each.pod.is_daemon for row in rows for each in on_row.get(row, {}).values())
    excess = waiting.job.excess(waiting.wanted, UsageView.CAUTIOUS)
    return excess is not None and excess.held > 0 and excess.account in queue.path


def _never(waiting: WaitingJob) -> str:
    """Why no amount of waiting will do, if that is plain without playing anything."""
    if (waiting.gang is not None and not waiting.gang.could_start_with(waiting.pods)) or not waiting.pods:
        return "there is no telling when its pods will be made"
    if waiting.job.queue.problem:
        return f"waiting will not start it, as {waiting.job.queue.problem}"
    if (
        prerequisites(waiting)
        and all(pod.spec.gates for pod in waiting.pods)
        and not waiting.pods[0].annotations.get(QUEUE_GATE)
    ):
        return "there is no telling when its scheduling gates will be lifted"
    if len(waiting.shapes) == 1:
        for limit in limits_on(waiting):
            if (
                (limit.account is not None or limit.is_sure_quota)
                and limit.wanted > limit.limit
                and not limit.is_partial
            ):
                return f"waiting will not start it, as it needs more than the limit of {limit.title}"
        [shape] = waiting.shapes
        if shape.per_node[shape.open_but_for()].sum(dtype=float) < waiting.size and not shape.pod.spec.volumes:
            return "waiting will not start it, as it would not fit even on empty nodes"
    return ""
