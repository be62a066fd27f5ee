"""Writes a history from the changes that a driver sees. Each change costs the same, whatever the cluster's size.

It goes by the objects, so a pod runs once it is seen on a node, whoever put it there. It asks the scheduler's state
only for what objects do not say in one way: a pod's queue, its gang and its cards.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from pumice.accounts.losses import CheckpointSource
from pumice.api import gpu_amounts
from pumice.api.checkpoints import declared_checkpoints
from pumice.api.kinds import JOB, NODE, POD, RESERVATION, RESOURCE_SLICE
from pumice.api.node import is_lost
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, Placement
from pumice.plugins import gpus
from pumice.report.history.interruptions import InterruptionTracker, JobRun
from pumice.report.history.jobs import Entry, JobTracker, name_queue
from pumice.report.history.nodes import NodeTracker
from pumice.report.history.reasons import ReasonTracker, place_in_line
from pumice.report.history.records import LOST, History, PodRecord, PodRun, Reason
from pumice.report.history.reservations import ReservationTracker
from pumice.report.waits import NOT_TRIED
from pumice.scheduler.explain.places import Places
from pumice.scheduler.scheduler import Scheduler

KINDS = (NODE, RESOURCE_SLICE, RESERVATION, POD, JOB, *GROUP_KINDS)
"""Those that it reads."""

_MOST_DEPARTED = 4096


class _TrackedPod(JobRun, kw_only=True):
    """A pod that waits or runs."""

    asked: float
    placement: Placement | None = None
    run: PodRun | None = None  # the last of its `rows`, until that ends
    record: PodRecord | None = None


class HistoryBuilder:
    """Turns changes to objects into the rows of a `History`."""

    def __init__(
        self,
        origin: float,
        checkpoints_of: CheckpointSource = declared_checkpoints,
        *,
        backdate: bool = False,
        sees_jobs: bool = True,
    ) -> None:
        self.history = History(origin)
        self._nodes = NodeTracker(self.history)
        self._jobs = JobTracker(self.history, backdate=backdate, sees_jobs=sees_jobs)
        self._interruptions = InterruptionTracker(self.history, checkpoints_of)
        self._reservations = ReservationTracker(self.history)
        self._members: dict[str, _TrackedPod] = {}  # by UID: the pods that wait or run
        self._departed: OrderedDict[str, _TrackedPod] = OrderedDict()  # a watch may outrun the answer to an eviction
        self._holdings = gpus.Holdings()

    def advance(self, now: float) -> None:
        self.history.now = max(self.history.now, round(now - self.history.origin, 6))

    def forget(self, *, most_rows: int, most_seconds: float) -> None:
        self.history.forget(most_rows=most_rows, most_seconds=most_seconds)
        self._interruptions.forget_old()

    def see(self, cluster: Cluster, changes: Iterable[tuple[Any, bool]]) -> None:
        """Takes objects, each with whether it is gone. `cluster` must have heard of them already."""
        for obj, is_gone in changes:
            kind = obj.kind
            if kind is POD:
                self._see_pod(cluster, obj, is_gone)
            elif kind is NODE:
                self._nodes.node_changed(obj.name)
            elif kind is RESOURCE_SLICE:
                self._nodes.slice_changed(obj.name, None if is_gone else obj)
            elif kind is RESERVATION:
                self._reservations.see(obj, is_gone=is_gone)
            elif kind in KINDS:
                self._jobs.see(cluster, obj, is_gone=is_gone)
        self._nodes.catch_up(cluster)
        self._jobs.catch_up(cluster)

    def forget_unreadable(self, cluster: Cluster, obj: Object) -> None:
        """Of an object of which no more is known than its metadata."""
        member = self._members.get(obj.uid)
        if member or obj.kind is not POD:
            self.see(cluster, [(member.pod if member else obj, True)])

    def refused(self, cluster: Cluster, obj: Object) -> None:
        """What was refused to a controller is no job: the controller tries again. Nor is a refused update."""
        if obj.kind in (JOB, POD) and isinstance(obj, Resource | Pod) and cluster.store.get(obj.kind, obj.key) is None:
            self._jobs.refuse(cluster, obj)

    def evicted(self, pod: Object, reason: str, beneficiary: Object | None) -> None:
        if (member := self._members.get(pod.uid) or self._departed.get(pod.uid)) is None or member.is_victim:
            return
        entry = member.entry
        if member.record:
            member.record.ending = member.record.ending or "evicted"
        self._interruptions.evicted(member, *self._named(beneficiary), reason)
        if pod.uid in self._departed and entry.row.end is not None:
            entry.row.state = "evicted"

    def follow_reasons(self, least_pause: float) -> ReasonTracker:
        """From now on, for the pages. The caller makes the tracker `look` when the scheduler is at rest."""
        tracker = ReasonTracker(self.history, least_pause)
        self._jobs.on_wait = tracker.began
        return tracker

    def why(self, cluster: Cluster, entry: Entry) -> str:
        return self._jobs.why(cluster, entry, cluster.store)

    def look_at_reserved_room(self, cluster: Cluster) -> None:
        self._reservations.look(cluster, self._named)

    def reasons(self, scheduler: Scheduler, store: Store, places: Places | None) -> Iterator[Reason]:
        """One for each job that may yet change, as the objects in `store` say. Most have no message."""
        history = self.history
        for entry in list(self._jobs.entries.values()):
            message = self._jobs.why(scheduler.cluster, entry, store) or (NOT_TRIED if entry.wait else "")
            reason = Reason(entry.row.id, len(entry.pending), message)
            if message and (place := place_in_line(scheduler, places, entry)):
                reason.place = place.position
                if place.start is not None and place.start - history.origin >= history.now:
                    reason.start = round(place.start - history.origin, 6)
            yield reason

    def _named(self, beneficiary: Object | None) -> tuple[str, str]:
        if beneficiary is None:
            return "", ""
        member = self._members.get(beneficiary.uid)
        entry = member.entry if member else self._jobs.entry_of(beneficiary)
        return (entry.row.name, entry.row.queue) if entry else (beneficiary.key, "")

    def _see_pod(self, cluster: Cluster, pod: Pod, is_gone: bool) -> None:
        is_over = is_gone or pod.status.ended or (pod.deleted is not None and not _has_kubelet(cluster, pod))
        if (member := self._members.get(pod.uid)) is None:
            if is_over or (pod.deleted is not None and pod.uid in self._departed):
                return
            member = self._add_pod(cluster, pod)
        member.pod, entry = pod, member.entry
        self._jobs.stale[entry] = None
        is_cut_short = (is_gone or pod.deleted is not None) and not _has_ended_by_itself(pod)
        if record := member.record:
            record.pod = pod
            if not record.ending and (is_cut_short or is_over):
                is_lost_with_node = member.run is not None and is_cut_short and not _has_kubelet(cluster, pod)
                record.ending = LOST if is_lost_with_node else "deleted" if is_cut_short else pod.status.phase.lower()
        if is_cut_short and entry.interruption and self._jobs.is_stopped(cluster, entry):
            self._interruptions.stopped_by_job(member)
        if member.rows and (is_cut_short or is_over):
            self._interruptions.stopped(cluster, member)
        if is_over:
            self._remove_pod(cluster, member)
        elif pod.node_name:
            placement = cluster.placements.by_uid.get(pod.uid)
            if member.run is None or placement not in (None, member.placement):
                self._start_run(cluster, member, placement)
        else:
            entry.pending[pod.uid] = pod
            name_queue(cluster, entry, pod)

    def _add_pod(self, cluster: Cluster, pod: Pod) -> _TrackedPod:
        entry, asked = self._jobs.entry_of_pod(cluster, pod), gpu_amounts.sizes(pod.spec.requests.amounts).asked
        if pod.spec.claims:
            asked += gpus.asked_by_claims(cluster.store, pod.namespace, pod.spec.claims)
        entry.asked += asked
        entry.came_running |= bool(pod.node_name)
        member = self._members[pod.uid] = _TrackedPod(pod, entry=entry, asked=asked)
        self._interruptions.arrived(pod)
        if details := self.history.details:
            member.record = details.pods[pod.uid] = PodRecord(pod, self._waits_from(pod, entry), bool(pod.node_name))
        return member

    def _waits_from(self, pod: Pod, entry: Entry) -> float:
        """A Job gets no pods until it is admitted, so those made before it starts have waited since it came."""
        if entry.key[0] is JOB and entry.row.started is None:
            return entry.row.arrived
        return max(round(pod.created - self.history.origin, 6), 0)

    def _start_run(self, cluster: Cluster, member: _TrackedPod, placement: Placement | None) -> None:
        """Begins a run, unless the present one says what the pod holds."""
        history, pod, entry, old = self.history, member.pod, member.entry, member.run
        member.placement = placement
        name_queue(cluster, entry, pod)
        held = self._holdings.of(cluster, pod, placement)
        if old is not None and (old.gpus, old.cpu, old.memory, old.cards) == held:
            return
        self._end_run(member)
        member.run = history.pod_runs.add(PodRun(entry.row.id, pod.node_name, *held, history.now))
        member.rows += (member.run,)
        if details := history.details:
            charge, cards = pod.spec.requests.charge, gpus.held_in_cards(cluster, placement) if placement else {}
            details.amounts[member.run] = tuple((dict(charge) | cards).items()) if cards else charge
            if old is None:
                details.pods[pod.uid] = record = details.pods.pop(pod.uid)
                record.started = history.now
        if old is None:
            entry.pending.pop(pod.uid, None)
            entry.running += 1
            self._interruptions.started(cluster, member)

    def _end_run(self, member: _TrackedPod) -> None:
        if (run := member.run) is not None:
            run.end, member.run = self.history.now, None
            self.history.retire(run)

    def _remove_pod(self, cluster: Cluster, member: _TrackedPod) -> None:
        pod, entry = member.pod, member.entry
        del self._members[pod.uid]
        entry.pending.pop(pod.uid, None)
        entry.asked -= member.asked
        ending = pod.status.phase.lower() if _has_ended_by_itself(pod) else "deleted"
        entry.ending = "evicted" if member.is_victim else "interrupted" if member.is_disrupted else ending
        if member.run is None:
            return
        entry.running -= 1
        if entry.row.started is None:  # it came and went within one batch
            entry.row.started = member.run.start
        self._end_run(member)
        self._interruptions.ended(cluster, member)
        self._departed[pod.uid] = member
        if len(self._departed) > _MOST_DEPARTED:
            self._departed.popitem(last=False)
        for uid in self._holdings.release(member.placement) if member.placement else ():
            if next_user := self._members.get(uid):
                self._start_run(cluster, next_user, next_user.placement)


def _has_kubelet(cluster: Cluster, pod: Pod) -> bool:
    """Nothing may ever confirm that a pod on a lost node has stopped."""
    node = cluster.store.get(NODE, pod.node_name)
    return node is not None and not is_lost(node)


def _has_ended_by_itself(pod: Pod) -> bool:
    """A kubelet also reports a pod that it stopped for its deletion as Failed."""
    return pod.status.phase == "Succeeded" or (pod.status.ended and pod.deleted is None)
