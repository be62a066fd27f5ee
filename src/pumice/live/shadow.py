"""`pumice run --dry-run` beside the scheduler in charge: where the two disagree in ways that matter.

The engine decides as if it were in charge, and none of its writes is made. So a pod keeps the room that it would have
had until the cluster shows it bound, wherever that is, and a difference of node settles itself. What does not settle
is a disagreement.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pumice.api.automatic_groups import lone_pod
from pumice.api.effects import Effect, Evict
from pumice.api.kinds import POD, POD_GROUP
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.jobs import Job
from pumice.live.supervisor import Supervisor

_PREEMPTED = "PreemptionByScheduler"  # kube-scheduler's reason, and Volcano's for reclaim too
_REVIEW_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Disagreement:
    """What pumice would have done with a job. `late` follows `start` when the job has started after all."""

    type: Literal["start", "admit", "spare", "late"]
    job: str
    queue: str
    since: float
    pods: list[str] = field(default_factory=list)
    victims: list[str] = field(default_factory=list)  # whom a start would have taken


class Shadow:
    """A comparison of a dry run's decisions with what happens in the cluster.

    The other scheduler has `patience` seconds to come to the same decision.
    """

    def __init__(self, patience: float, on_disagreement: Callable[[Disagreement, float], None]) -> None:
        self.counts: Counter[str] = Counter()
        self._patience = patience
        self._on_disagreement = on_disagreement
        self._unapplied: deque[tuple[Object | None, Object | None]] = deque()
        self._waiting: dict[str, Object] = {}  # by UID: unbound pods, and groups that have not been admitted
        self._our_evictions: dict[str, Evict] = {}  # by the victim's UID: those that have not happened
        self._open: dict[str, Disagreement] = {}  # by the job's UID, as are the next two
        self._reported: dict[str, Disagreement] = {}
        self._spared: dict[str, Disagreement] = {}
        self._is_stale = False
        self._reviewed_at = 0.0

    @property
    def undecided(self) -> list[Disagreement]:
        """Those for which the patience has not run out."""
        return [each for uid, each in self._open.items() if uid not in self._reported]

    def changed(self, supervisor: Supervisor, old: Object | None, new: Object | None, now: float) -> None:
        """Passes a change on, at once or after those before it."""
        self._unapplied.append((old, new))
        self._release(supervisor, now)

    def decided(self, effect: Effect) -> None:
        self._is_stale = True
        if isinstance(effect, Evict) and effect.pod.node_name:  # otherwise it runs only in our picture
            self._our_evictions[effect.pod.uid] = effect

    def review(self, supervisor: Supervisor, now: float) -> None:
        self._release(supervisor, now)
        if not supervisor.is_sound or now < self._reviewed_at + min(_REVIEW_SECONDS, self._patience):
            return
        self._reviewed_at = now
        if self._is_stale:
            self._is_stale = False
            found = self._starts(supervisor.engine.cluster, now) | dict(self._admissions(supervisor, now))
            for uid, each in found.items():
                if (known := self._open.get(uid)) and known.type == each.type:
                    found[uid] = replace(each, since=known.since)
                elif uid in self._reported and self._reported[uid].type != each.type:
                    del self._reported[uid]  # it was admitted, and now waits anew
            self._open = found
        for uid, each in self._open.items():
            if uid not in self._reported and each.since + self._patience <= now:
                self._reported[uid] = each
                self._report(each, now)
        self.report_spared(now, older_than=_REVIEW_SECONDS)  # a gang's pods are evicted one by one

    def report_spared(self, now: float, *, older_than: float = 0) -> None:
        for uid in [uid for uid, each in self._spared.items() if each.since + older_than <= now]:
            self._report(self._spared.pop(uid), now)

    def _report(self, disagreement: Disagreement, now: float) -> None:
        self.counts[disagreement.type] += 1
        self._on_disagreement(disagreement, now)

    def _release(self, supervisor: Supervisor, now: float) -> None:
        while self._unapplied:
            old, new = self._unapplied[0]
            pod = old if isinstance(old, Pod) and supervisor.is_sound else None
            # An engine that saw the victim leave would have no need to evict, and so would seem to have spared it.
            if pod and _is_evicted(pod, new) and supervisor.engine.busy:
                return
            self._unapplied.popleft()
            if pod and _is_evicted(pod, new):
                self._compare_eviction(supervisor.engine.cluster, pod, now)
            elif pod and isinstance(new, Pod) and new.node_name and not pod.node_name:
                self._note_start(supervisor.engine.cluster, pod, now)
            self._follow(old, new)
            supervisor.changed(old, new)

    def _follow(self, old: Object | None, new: Any) -> None:
        self._is_stale = True
        if old is not None:
            self._waiting.pop(old.uid, None)
            if new is None or new.deleted is not None or (isinstance(new, Pod) and new.status.ended):
                self._our_evictions.pop(old.uid, None)
                self._reported.pop(old.uid, None)
        if _waits(new):
            self._waiting[new.uid] = new

    def _note_start(self, cluster: Cluster, pod: Pod, now: float) -> None:
        uid = _uid(_job_of(cluster, pod).obj)
        self._open.pop(uid, None)  # if more of its pods are to come, the patience begins again
        if (reported := self._reported.pop(uid, None)) and reported.type == "start":
            self._report(replace(reported, type="late", victims=[]), now)

    def _compare_eviction(self, cluster: Cluster, victim: Pod, now: float) -> None:
        if not cluster.serves(victim) or victim.uid in self._our_evictions:
            return
        signature = _signature(cluster, victim)
        if ours := next(
            (each for each in self._our_evictions.values() if _signature(cluster, each.pod) == signature), None
        ):
            self._take_back(cluster, ours)  # we chose an equivalent pod on another node
            return
        job = _job_of(cluster, victim)
        self._spared.setdefault(_uid(job.obj), _about(job, "spare", now)).pods.append(victim.key)

    def _starts(self, cluster: Cluster, now: float) -> dict[str, Disagreement]:
        placed, reserved = cluster.placements.by_uid, cluster.reservations.by_uid
        victims: dict[str, list[Evict]] = {}
        for eviction in self._our_evictions.values():
            if eviction.beneficiary is not None:
                victims.setdefault(_uid(eviction.beneficiary), []).append(eviction)
        found: dict[str, Disagreement] = {}
        for uid, pod in self._waiting.items():
            if isinstance(pod, Pod) and (uid in placed or uid in reserved):
                job = _job_of(cluster, pod)
                if uid in placed or _uid(job.obj) in victims:
                    found.setdefault(_uid(job.obj), _about(job, "start", now)).pods.append(pod.key)
        for uid, evictions in victims.items():
            for eviction in evictions:
                if uid in found:
                    found[uid].victims.append(eviction.pod.key)
                else:  # the job has started without them, or has gone
                    self._take_back(cluster, eviction)
        return found

    def _admissions(self, supervisor: Supervisor, now: float) -> Iterator[tuple[str, Disagreement]]:
        """A Volcano Job gets no pods until it is admitted, so there is nothing to place."""
        engine = supervisor.engine
        for uid, group in self._waiting.items():
            gang = engine.cluster.gangs.get((POD_GROUP, group.key)) if group.kind is POD_GROUP else None
            if gang and gang.job and not gang.members and engine.scheduler.admission.has_admitted(gang):
                yield uid, _about(gang.job, "admit", now)

    def _take_back(self, cluster: Cluster, eviction: Evict) -> None:
        del self._our_evictions[eviction.pod.uid]
        if cluster.store.get(POD, eviction.pod.key) is not None:
            cluster.mark_evicted(eviction.pod, None)


def _waits(obj: Any) -> bool:
    if isinstance(obj, Pod):
        return not obj.node_name and obj.deleted is None and not obj.status.ended
    is_group = isinstance(obj, Resource) and obj.kind is POD_GROUP and not lone_pod(obj)
    return is_group and obj.body.status.phase in ("", "Pending")


def _is_evicted(old: Pod, new: Object | None) -> bool:
    last = new if isinstance(new, Pod) else old
    return old.deleted is None and (new is None or new.deleted is not None) and last.status.disruption == _PREEMPTED


def _job_of(cluster: Cluster, pod: Pod) -> Job:
    return cluster.job_of(pod, cluster.gang_of(pod))


def _signature(cluster: Cluster, pod: Pod) -> Hashable:
    job = _job_of(cluster, pod)
    return job.queue.name, job.priority, pod.spec.requests.amounts


def _uid(job: Object) -> str:
    """A lone pod is the same job before and after it is given a group."""
    return (lone_pod(job) or job).uid


def _about(job: Job, verdict: Literal["start", "admit", "spare"], now: float) -> Disagreement:
    """A group that was made for a pod or a workload goes by that one's name."""
    obj, owner = job.obj, job.obj.controller
    named = owner if owner and obj.kind is POD_GROUP and obj.name.endswith(owner.uid) else obj
    sort = "pod" if obj.kind is POD or lone_pod(obj) else "job"
    return Disagreement(verdict, f"{sort}/{obj.namespace}/{named.name}", job.queue.name, now)
