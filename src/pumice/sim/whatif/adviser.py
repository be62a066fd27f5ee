"""Remedies and estimates for the jobs of one question, within a limit on the work."""

from __future__ import annotations

from collections.abc import Sequence
from operator import methodcaller
from typing import NamedTuple

from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.queue import QUEUE_GATE
from pumice.sim.clock import NEVER
from pumice.sim.whatif.changes import Finish, Remedy
from pumice.sim.whatif.copies import Copies
from pumice.sim.whatif.dry_run import Forecast, Trial
from pumice.sim.whatif.limits import Backlog, limits_on, locks_on
from pumice.sim.whatif.remedies import find_remedies
from pumice.sim.whatif.snapshot import Snapshot
from pumice.sim.whatif.waiting_job import WaitingJob

# In a rehearsal's units of work, of which about 40,000 take a second.
_FOR_A_FORECAST = 1_000_000
_FOR_A_NAMED_JOB = 600_000
_FOR_ALL_UNNAMED = 150_000
_FOR_A_DETAIL = 30_000
_FOR_A_COPY = 100
_OBJECTS_COPIED_IN_A_UNIT = 100
_MOST_NAMED = 8  # a script may name hundreds, and each search may take seconds


class Estimate(NamedTuple):
    seconds: float | None  # from the stage's instant
    reason: str = ""  # why it is unknown


class Remedies(NamedTuple):
    found: list[Remedy]
    is_cut_short: bool = False
    are_needed: bool = False  # it was seen not to start as things are


class _Spent(Exception):
    """The work that was allowed has been done."""


class Adviser:
    """`asked` are the waiting jobs and pods of the question. One forecast serves them all."""

    def __init__(self, stage: Snapshot, copies: Copies, asked: Sequence[Object], *, named: bool) -> None:
        self.now = stage.script.start
        self.is_thorough = named and len({obj.uid for obj in asked}) <= _MOST_NAMED
        self._stage, self._copies, self._asked = stage, copies, asked
        self._backlog = Backlog(stage.engine.cluster, stage.invalid)
        self._allowance = _FOR_ALL_UNNAMED
        self._overhead = _FOR_A_COPY + len(stage.script.manifests.objects) // _OBJECTS_COPIED_IN_A_UNIT
        self._remedies: dict[str, Remedies] = {}
        self._forecast: Forecast | None = None

    def remedies(self, case: WaitingJob) -> Remedies:
        """A job that starts as things are needs no remedy, and gets none."""
        if case.obj.uid not in self._remedies:
            if self.is_thorough:
                self._allowance = _FOR_A_NAMED_JOB
            self._remedies[case.obj.uid] = self._search(case)
        return self._remedies[case.obj.uid]

    def is_outrun(self, case: WaitingJob) -> bool:
        """Whether others that wait go first. Ask it only of a job that nothing blocks when it is judged alone."""
        return self.remedies(case).are_needed

    def estimate(self, case: WaitingJob) -> Estimate:
        if reason := _never(case):
            return Estimate(None, reason)
        if self._forecast is None:
            uids = [obj.uid for obj in self._asked]
            self._forecast = self._copies.run(methodcaller("forecast", uids, _FOR_A_FORECAST))
        forecast = self._forecast
        if (start := forecast.starts.get(case.obj.uid)) is not None:
            return Estimate(round(start - self.now, 6))
        if forecast.is_cut_short:
            return Estimate(None, f"too much happens first; it is at least {forecast.until - self.now:.0f} s away")
        if refusal := next((each.needs.refusal for each in case.shapes if each.needs.refusal), None):
            return Estimate(None, f"no node will take it for now: {refusal[1]}")
        if not forecast.lingering:
            return Estimate(None, "waiting will not start it, as it stays pending after all others have ended")
        return Estimate(None, self._undeclared(case))

    def _search(self, case: WaitingJob) -> Remedies:
        outcomes: dict[Remedy, bool] = {}
        cost = 0

        def starts(remedy: Remedy) -> bool:
            nonlocal cost
            if remedy not in outcomes:
                if self._allowance <= 0:
                    raise _Spent
                trial: Trial = self._copies.run(methodcaller("trial", case.subject, remedy, _FOR_A_NAMED_JOB))
                outcomes[remedy], cost = trial.starts, trial.work + self._overhead
                self._allowance -= cost
                if trial.work > _FOR_A_NAMED_JOB:
                    raise _Spent
            return outcomes[remedy]

        found, is_cut_short = list[Remedy](), False
        try:
            if not starts(()):
                for remedy in find_remedies(case, self._backlog, starts, lambda trials: trials * cost <= _FOR_A_DETAIL):
                    found += [] if remedy in found else [remedy]
        except _Spent:
            is_cut_short = True
        return Remedies(sorted(found, key=len), is_cut_short, are_needed=outcomes.get(()) is False)

    def _undeclared(self, case: WaitingJob) -> str:
        remedies = self._remedies.get(case.obj.uid, Remedies([], is_cut_short=True))
        keys = [key for each in remedies.found for part in each if isinstance(part, Finish) for key in part.pods]
        pods, kubelets = self._stage.store.of(POD), self._stage.world.kubelets
        if endless := [key for key in keys if kubelets.declared_end(pods[key]) == NEVER]:
            return f"it waits for pods that declare no run time or have overrun it, such as {endless[0]}"
        # Some pods run for ever in every cluster, and nothing has shown that they are what is in its way.
        return "it still waits after all pods that keep to a declared run time have ended"


def _never(case: WaitingJob) -> str:
    """Why no amount of waiting will do, if that is plain without playing anything."""
    if (case.gang is not None and not case.gang.could_start_with(case.pods)) or not case.pods:
        return "there is no telling when its pods will be made"
    if case.job.queue.problem:
        return f"waiting will not start it, as {case.job.queue.problem}"
    if locks_on(case) and all(pod.spec.gates for pod in case.pods) and not case.pods[0].annotations.get(QUEUE_GATE):
        return "there is no telling when its scheduling gates will be lifted"
    if len(case.shapes) == 1:
        for limit in limits_on(case):
            if (limit.account is not None or limit.is_sure_quota) and limit.wanted > limit.limit:
                return f"waiting will not start it, as it needs more than the limit of {limit.title}"
        [shape] = case.shapes
        if shape.per_node[shape.open_but_for()].sum(dtype=float) < case.size and not shape.pod.spec.volumes:
            return "waiting will not start it, as it would not fit even on empty nodes"
    return ""
