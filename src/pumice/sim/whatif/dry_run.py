"""Playing a snapshot forward with the real controllers and the real scheduler, to see who starts and when.

All else that waits takes part, so room that a change makes may go to a job that is further ahead. A dry run uses up
its snapshot: `copies` gives each a fresh one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce

from pumice.api import kinds
from pumice.api.checkpoints import EVICT_AT
from pumice.api.effects import Effect
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.cluster.end_times import EndTimes
from pumice.cluster.gangs import Gang, Placement, gang_key
from pumice.controllers.cron_job import CronJobController
from pumice.controllers.registry import standard_controllers
from pumice.plugins.devices.packing.packer import Packer
from pumice.sim.clock import END_OF_TIME, NEVER
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.journal import BOUND, EVICTED, REFUSED, Event
from pumice.sim.cluster.server import Change, object_of
from pumice.sim.loop import Listener, Loop
from pumice.sim.whatif import contenders
from pumice.sim.whatif.applying import Subject, apply
from pumice.sim.whatif.changes import Configure, Remedy
from pumice.sim.whatif.lazy_controllers import LazyControllers
from pumice.sim.whatif.outcomes import Cause, Eviction, Forecast, Present, Share, Start, Trial, name_of
from pumice.sim.whatif.reconfiguring import reconfigured
from pumice.sim.whatif.snapshot import Snapshot

_MOST_IDLE_ROUNDS = 50  # with no pod left to end, so many rounds in which nothing starts are only retries
_WORK_OF_A_ROUND = 4
_OBJECTS_BUILT_IN_A_UNIT = 2
_SEARCH_IN_A_UNIT = 2  # of the search for victims, as the preemptor counts it
_LONGEST_NOMINATION = 1800  # the seconds for which a trial waits for an eviction that has been decided
LONGEST_PREEMPTION_DELAY = 60
"""The seconds for which a trial waits for YuniKorn's `preemption.delay`, which is 30 by default."""


class DryRun(Listener):
    """One run forward from a snapshot.

    Work is counted in changes, writes, placements and searches, so that a limit on it always gives the same answer.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._cluster, self._engine = snapshot, snapshot.cluster, snapshot.engine
        self._starts: dict[str, tuple[float, Sequence[Placement]]] = {}  # by UID: when, and what was bound then
        self._bound: list[Placement] = []
        self._made_pods: dict[str, None] = {}  # the names of the jobs that have
        self._evicted: defaultdict[str, list[tuple[float, Eviction]]] = defaultdict(list)  # by the UID of the job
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
        self._read_running_pods()

    def present(self, most_work: int) -> Present:
        """Plays it as a trial does, with no change and until nothing more starts."""
        self._play("", most_work)
        scheduler, queues = self._engine.scheduler, self._engine.cluster.queues.by_name
        return Present(
            {uid: self._start(uid) for uid in self._starts},
            self._trial(None),
            self._work <= most_work,
            contenders.served(scheduler, self._bound),
            contenders.lines(scheduler),
            {
                name: Share(
                    {each: queue.held(each) for each in list(queue.used)}, dict(scheduler.shares.deserved(queue))
                )
                for name, queue in queues.items()
            },
        )

    def cause(self, subject: Subject, most_work: int) -> Cause:
        """Why a job waits, once all else that waits has been tried."""
        self._play("", most_work)
        store = self._engine.store
        group = next(iter(store.owned(kinds.POD_GROUP, subject.uid).values()), None)
        if group is None and subject.kind is not kinds.JOB:
            group = store.get(subject.kind, subject.key)
        if group is None:
            return Cause("its controller makes no PodGroup for it")
        found, namespace = self._engine.explain_group(group), f"{group.namespace}/"
        refusals = [
            each.reason
            for each in self._cluster.journal
            if each.type == REFUSED
            and each.subject.kind is kinds.POD
            and each.subject.key.startswith(f"{subject.key}-")
        ]
        lacks_quota = "quota" in found.blocked_by or any("exceeded quota" in each for each in refusals)
        others = (name for name in self._made_pods if name.startswith(namespace) and name != subject.key)
        summary = f"its pods are refused: {refusals[0]}" if refusals else found.summary
        return Cause(summary, tuple(others) if lacks_quota else ())

    def trial(self, subject: Subject, remedy: Remedy, most_work: int) -> Trial:
        """Whether the subject starts without any other pod having to end, but those that are evicted or leaving."""
        if settings := [each for each in remedy if isinstance(each, Configure)]:
            script = self._snapshot.script
            other = DryRun(Snapshot(script, reduce(reconfigured, settings, self._snapshot.policy)))
            found = other.trial(subject, tuple(each for each in remedy if each not in settings), most_work)
            return found._replace(work=found.work + len(script.manifests.objects) // _OBJECTS_BUILT_IN_A_UNIT)
        for change in remedy:
            apply(self._snapshot, subject, change)
        self._play(subject.uid, most_work)
        if subject.only_admitted:
            gang = self._engine.cluster.gangs[subject.kind, subject.key]
            return self._trial(Start(0, (), ()) if self._engine.scheduler.admission.has_admitted(gang) else None)
        return self._trial(self._start(subject.uid) if subject.uid in self._starts else None)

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
        starts = {uid: self._start(uid) for uid in uids if uid in self._starts}
        running = self._engine.cluster.placements.by_uid.values() if len(starts) < len(uids) else ()
        return Forecast(starts, server.now, self._work > most_work, sum(not each.pod.is_daemon for each in running))

    def delivering(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._lazy_controllers.before(object_of(change))
        self._work += len(changes)

    def created(self, obj: Object) -> None:
        if isinstance(obj, Pod) and (owner := obj.controller):
            self._made_pods[f"{obj.namespace}/{owner.name}"] = None

    def sending(self, effects: Sequence[Effect], now: float) -> None:
        self._work += len(effects)

    def _read_running_pods(self) -> None:
        """These indexes read every pod when they are first asked. Here that is done once, before copies are forked."""
        cluster = self._engine.cluster
        if self._snapshot.policy.patience is not None:
            cluster.shared(EndTimes).counted_on_by(cluster.now)
            cluster.shared(EndTimes).latest()
        for packer in [each for each in cluster.indexes if isinstance(each, Packer)]:
            packer.count_placed_pods()

    def _play(self, uid: str, most_work: int) -> None:
        """Until this job or pod has started, or only the end of a running pod could change anything."""
        binder, timers = self._engine.scheduler.binder, self._cluster.kubelets.timers
        self._work = len(self._snapshot.pending)
        while (following := self._round()) < NEVER and uid not in self._starts:
            is_at_rest = not self._engine.busy and timers.earliest() == NEVER and not binder.bindings
            if (is_at_rest and not self._may_yet_evict(following)) or self._work > most_work:
                break
            self._snapshot.server.now = following

    def _may_yet_evict(self, time: float) -> bool:
        cluster, waited = self._engine.cluster, time - self._snapshot.script.start
        if (
            cluster.applications is not None
            and cluster.queues.root.deserved_below
            and waited <= LONGEST_PREEMPTION_DELAY
        ):
            return True
        return waited <= _LONGEST_NOMINATION and any(
            each.is_nomination for each in cluster.reservations.by_uid.values()
        )

    def _start(self, uid: str) -> Start:
        time, placed = self._starts[uid]
        names, job = self._engine.cluster.nodes.names, placed[0].job
        evictions = [each for at, each in self._evicted.get(job.obj.uid, ()) if at <= time] if job else []
        seconds = round(time - self._snapshot.script.start, 6)
        return Start(seconds, tuple(names[each.row] for each in placed), tuple(sorted(set(evictions))))

    def _trial(self, start: Start | None) -> Trial:
        evictions = sorted({each for events in self._evicted.values() for _, each in events})
        jobs = {each.job.obj.uid: each.job.obj for each in self._bound if each.job}
        return Trial(start, self._work, tuple(evictions), tuple(map(name_of, jobs.values())))

    def _round(self) -> float:
        """Does what is due, and returns when there will be more."""
        log, now = self._engine.cluster.placements.log, self._snapshot.server.now
        preemptor = self._engine.scheduler.preemptor
        placed, searched = log.end, preemptor.work
        following = self._loop.step(now)
        self._work += _WORK_OF_A_ROUND + log.end - placed + (preemptor.work - searched) // _SEARCH_IN_A_UNIT
        if not self._engine.busy:
            self._note_starts(now)
        return following

    def _note_starts(self, now: float) -> None:
        """Once the engine is at rest, since a pod that is bound and evicted at one instant has not started."""
        journal, pods = self._cluster.journal, self._snapshot.store.of(kinds.POD)
        events, self._journal_position = journal[self._journal_position :], len(journal)
        gangs: defaultdict[Gang, list[Placement]] = defaultdict(list)
        for event in events:
            if event.type == EVICTED:
                self._note_eviction(event)
            elif event.type == BOUND and (placed := self._engine.cluster.placements.by_uid.get(event.subject.uid)):
                if (pod := pods.get(placed.pod.key)) is None or pod.deleted is not None:
                    continue
                self._bound.append(placed)
                self._starts.setdefault(pod.uid, (now, [placed]))
                if placed.gang is not None:
                    gangs[placed.gang].append(placed)
        for gang, members in gangs.items():
            if gang.group is None or not gang.is_ready:
                continue
            unbound = sum(not pods[placed.pod.key].node_name for placed in gang.placements.values())
            if gang.ready_count - unbound >= gang.minimum.members:
                for uid in (gang.group.uid, *(owner.uid for owner in members[-1].pod.owners)):
                    self._starts.setdefault(uid, (now, members))

    def _note_eviction(self, event: Event) -> None:
        pod = event.subject
        assert isinstance(pod, Pod)
        group = self._snapshot.store.get(*key) if (key := gang_key(pod)) else None
        owner = pod.controller if key else None  # its group may have gone with it
        job = name_of(group) if group else f"{pod.namespace}/{owner.name}" if owner else pod.key
        self._evicted[event.beneficiary.uid if event.beneficiary else ""].append(
            (event.time, Eviction(pod.key, event.reason, job, EVICT_AT in pod.annotations))
        )
