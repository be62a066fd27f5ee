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
from pumice.sim.whatif.limits import WaitingDemand, limits_on, prerequisites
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
_MOST_NAMED = 8  # a script may name hundreds, and each search may take seconds


class Estimate(NamedTuple):
    """How long a job will wait."""

    seconds: float | None  # from the snapshot's instant
    reason: str = ""  # why it is unknown


class Remedies(NamedTuple):
    """The result of the search for one job."""

    found: list[Remedy]
    is_cut_short: bool = False
    are_needed: bool = False  # it was seen not to start as things are


class _OutOfBudget(Exception):
    """The work that was allowed has been done."""


class Adviser:
    """The remedies and estimates of the jobs and pods that are `asked` about. One forecast serves them all."""

    def __init__(self, snapshot: Snapshot, copies: Copies, asked: Sequence[Object], *, named: bool) -> None:
        self.now = snapshot.script.start
        self.is_thorough = named and len({obj.uid for obj in asked}) <= _MOST_NAMED
        self._snapshot, self._copies, self._asked = snapshot, copies, asked
        self._demand = WaitingDemand(snapshot.engine.cluster, snapshot.invalid)
        self._budget = _FOR_ALL_UNNAMED
        self._overhead = _FOR_A_COPY + len(snapshot.script.manifests.objects) // _OBJECTS_COPIED_IN_A_UNIT
        self._remedies: dict[str, Remedies] = {}
        self._forecast: Forecast | None = None

    def remedies(self, waiting: WaitingJob) -> Remedies:
        """A job that starts as things are needs no remedy, and gets none."""
        if waiting.obj.uid not in self._remedies:
            if self.is_thorough:
                self._budget = _FOR_A_NAMED_JOB
            self._remedies[waiting.obj.uid] = self._search(waiting)
        return self._remedies[waiting.obj.uid]

    def is_outrun(self, waiting: WaitingJob) -> bool:
        """Whether others that wait go first. Ask it only of a job that nothing blocks when it is judged alone."""
        return self.remedies(waiting).are_needed

    def estimate(self, waiting: WaitingJob) -> Estimate:
        if reason := _never(waiting):
            return Estimate(None, reason)
        if self._forecast is None:
            uids = [obj.uid for obj in self._asked]
            self._forecast = self._copies.run(methodcaller("forecast", uids, _FOR_A_FORECAST))
        forecast = self._forecast
        if (start := forecast.starts.get(waiting.obj.uid)) is not None:
            return Estimate(round(start - self.now, 6))
        if forecast.is_cut_short:
            return Estimate(None, f"too much happens first; it is at least {forecast.until - self.now:.0f} s away")
        if refusal := next((each.pod_class.refusal for each in waiting.shapes if each.pod_class.refusal), None):
            return Estimate(None, f"no node will take it for now: {refusal[1]}")
        if not forecast.still_running:
            return Estimate(None, "waiting will not start it, as it stays pending after all others have ended")
        return Estimate(None, self._undeclared(waiting))

    def _search(self, waiting: WaitingJob) -> Remedies:
        outcomes: dict[Remedy, bool] = {}
        cost = 0

        def starts(remedy: Remedy) -> bool:
            nonlocal cost
            if remedy not in outcomes:
                if self._budget <= 0:
                    raise _OutOfBudget
                trial: Trial = self._copies.run(methodcaller("trial", waiting.subject, remedy, _FOR_A_NAMED_JOB))
                outcomes[remedy], cost = trial.starts, trial.work + self._overhead
                self._budget -= cost
                if trial.work > _FOR_A_NAMED_JOB:
                    raise _OutOfBudget
            return outcomes[remedy]

        found, is_cut_short = list[Remedy](), False
        try:
            if not starts(()):
                for remedy in find_remedies(
                    waiting, self._demand, starts, lambda trials: trials * cost <= _FOR_A_DETAIL
                ):
                    found += [] if remedy in found else [remedy]
        except _OutOfBudget:
            is_cut_short = True
        return Remedies(sorted(found, key=len), is_cut_short, are_needed=outcomes.get(()) is False)

    def _undeclared(self, waiting: WaitingJob) -> str:
        remedies = self._remedies.get(waiting.obj.uid, Remedies([], is_cut_short=True))
        keys = [key for each in remedies.found for part in each if isinstance(part, Finish) for key in part.pods]
        pods, kubelets = self._snapshot.store.of(POD), self._snapshot.cluster.kubelets
        if endless := [key for key in keys if kubelets.declared_end(pods[key]) == NEVER]:
            return f"it waits for pods that declare no run time or have overrun it, such as {endless[0]}"
        # Some pods run for ever in every cluster, and nothing has shown that they are what is in its way.
        return "it still waits after all pods that keep to a declared run time have ended"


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
