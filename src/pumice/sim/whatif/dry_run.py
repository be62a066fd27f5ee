"""Playing a snapshot forward with the real controllers and the real scheduler, to see who starts and when.

All else that waits takes part, so room that a change makes may go to a job that is further ahead. A dry run uses up
its snapshot: `copies` gives each a fresh one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pumice.api import kinds
from pumice.api.effects import Effect
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang
from pumice.controllers.cron_job import CronJobController
from pumice.controllers.registry import standard_controllers
from pumice.sim.clock import END_OF_TIME, NEVER
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.journal import BOUND
from pumice.sim.cluster.server import Change, object_of
from pumice.sim.loop import Listener, Loop
from pumice.sim.whatif.applying import Subject, apply
from pumice.sim.whatif.changes import Remedy
from pumice.sim.whatif.lazy_controllers import LazyControllers
from pumice.sim.whatif.snapshot import Snapshot

_MOST_IDLE_ROUNDS = 50  # with no pod left to end, so many rounds in which nothing starts are only retries
_WORK_OF_A_ROUND = 4


class Trial(NamedTuple):
    """Whether a remedy started the job, and the work that it took to find out."""

    starts: bool
    work: int


class Forecast(NamedTuple):
    """When the jobs that were asked about will start."""

    starts: dict[str, float]  # by UID
    until: float  # how far it was played
    is_cut_short: bool
    still_running: int  # pods that were still running at the end, DaemonSets' apart


class DryRun(Listener):
    """One run forward from a snapshot.

    Work is counted in changes, writes and placements, so that a limit on it gives the same answer every time.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._cluster, self._engine = snapshot, snapshot.cluster, snapshot.engine
        self._starts: dict[str, float] = {}
        self._work = self._journal_position = 0
        # What a CronJob makes is a new arrival.
        has_operators = not snapshot.script.kinds.isdisjoint(kinds.OPERATOR_JOBS)
        standard = standard_controllers(
            operator_gangs=has_operators and self._engine.cluster.applications is None,
            queues_of=self._engine.scheduler.shares.name,
        )
        controllers = [each for each in standard if not isinstance(each, CronJobController)]
        self._reconciler = self._engine.start_controllers([*controllers, *stand_ins(snapshot.script.kinds)])
        self._lazy_controllers = LazyControllers(self._engine.store, self._reconciler, snapshot.pending)
        pods = snapshot.store.of(kinds.POD).values()
        for pod in [
            pod for pod in pods if pod.deleted is not None or (pod.status.phase == "Pending" and pod.node_name)
        ]:
            self._cluster.kubelets.see_pod(pod, None)
        self._loop = Loop(self._cluster, self._engine, [self])
        self._loop.write(snapshot.unwritten)
        self._loop.deliver()

    def trial(self, subject: Subject, remedy: Remedy, most_work: int) -> Trial:
        """Whether the subject starts without any other pod having to end, but those that are evicted or leaving."""
        for change in remedy:
            apply(self._snapshot, subject, change)
        binder, timers = self._engine.scheduler.binder, self._cluster.kubelets.timers
        self._work = len(self._snapshot.pending)
        while (following := self._round()) < NEVER and subject.uid not in self._starts:
            is_at_rest = not self._engine.busy and timers.earliest() == NEVER and not binder.bindings
            if is_at_rest or self._work > most_work:
                break
            self._snapshot.server.now = following
        if subject.only_admitted:
            gang = self._engine.cluster.gangs[subject.kind, subject.key]
            return Trial(self._engine.scheduler.admission.has_admitted(gang), self._work)
        return Trial(subject.uid in self._starts, self._work)

    def forecast(self, uids: Collection[str], most_work: int) -> Forecast:
        """Plays on declared run times until all of these jobs and pods have started, or nothing more can happen."""
        server, journal, kubelets = self._snapshot.server, self._cluster.journal, self._cluster.kubelets
        kubelets.honor_run_times()
        waiting, idle_rounds, progress = list(uids), 0, 0
        while (following := self._round()) < END_OF_TIME and self._work <= most_work:
            while waiting and waiting[-1] in self._starts:
                waiting.pop()
            if following > server.now:
                idle_rounds, progress = idle_rounds + 1 if len(journal) == progress else 0, len(journal)
            ending = kubelets.timers.earliest()
            if not waiting or (idle_rounds > _MOST_IDLE_ROUNDS and ending == NEVER):
                break
            if idle_rounds and following > server.now and ending < NEVER:
                self._reconciler.skip_retries(ending)
            server.now = following
        starts = {uid: self._starts[uid] for uid in uids if uid in self._starts}
        running = self._engine.cluster.placements.by_uid.values() if len(starts) < len(uids) else ()
        return Forecast(starts, server.now, self._work > most_work, sum(not each.pod.is_daemon for each in running))

    def delivering(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._lazy_controllers.before(object_of(change))
        self._work += len(changes)

    def sending(self, effects: Sequence[Effect], now: float) -> None:
        self._work += len(effects)

    def _round(self) -> float:
        """Does what is due, and returns when there will be more."""
        log, now = self._engine.cluster.placements.log, self._snapshot.server.now
        placed = log.end
        following = self._loop.step(now)
        self._work += _WORK_OF_A_ROUND + log.end - placed
        if not self._engine.busy:
            self._note_starts(now)
        return following

    def _note_starts(self, now: float) -> None:
        """Once the engine is at rest, since a pod that is bound and evicted at one instant has not started."""
        journal, pods = self._cluster.journal, self._snapshot.store.of(kinds.POD)
        bound, self._journal_position = (
            [each.subject for each in journal[self._journal_position :] if each.type == BOUND],
            len(journal),
        )
        gangs: dict[Gang, Pod] = {}
        for each in bound:
            if (pod := pods.get(each.key)) is None or pod.uid != each.uid or pod.deleted is not None:
                continue
            self._starts.setdefault(pod.uid, now)
            if (gang := self._engine.cluster.gang_of(pod)) is not None and gang.group is not None:
                gangs[gang] = pod
        for gang, member in gangs.items():
            unbound = sum(not pods[placed.pod.key].node_name for placed in gang.placements.values())
            if gang.group is not None and gang.is_ready and gang.ready_count - unbound >= gang.minimum.members:
                for uid in (gang.group.uid, *(owner.uid for owner in member.owners)):
                    self._starts.setdefault(uid, now)
