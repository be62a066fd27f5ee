"""The pods of a recording, as the runs of its jobs' members.

A recording has every pod that existed, but most restarts were the scheduler's doing, and another configuration would
not repeat them. So a pod and its replacements are read as one *member* with several *runs*. Only the first run of a
member arrives by the clock, and none does if a Job in the recording makes its pods. `sim/cluster/replay.py` starts the
others, each when the one before has gone.

A run that was cut short does not say how long its work would have taken. That is taken from the run after it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush

from msgspec.structs import replace

from pumice.api.checkpoints import Checkpoints, declared_checkpoints
from pumice.api.formats import BY_DELETION, BY_EVICTION, BY_JOB, annotation_duration, name_on_cluster
from pumice.api.kinds import JOB
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import TASK_KEY
from pumice.api.store import Store
from pumice.cluster.gangs import GROUP_KINDS, GangKey, gang_key
from pumice.sim.clock import NEVER
from pumice.sim.input.annotations import (
    DELETE_AT,
    ENDED_BY,
    EXIT_CODE,
    FOREVER,
    RESUBMIT,
    RUN_FOR,
    SUBMIT_AT,
    run_time,
    seconds,
)

_ENDING = (RUN_FOR, EXIT_CODE, DELETE_AT, ENDED_BY)
_INDEX = re.compile(r"-([0-9]+)(?:-r[0-9]+)?$")
_WATCH_LAG_SECONDS = 1


@dataclass(slots=True)
class Run:
    """One pod of a recording. Its times are seconds from the start."""

    pod: Pod
    arrival: float
    lasted: float  # infinite if that is not known
    deletion: float  # when it was evicted or deleted from outside
    is_cut_short: bool
    checkpoints: Checkpoints
    ending: dict[str, str]  # the annotations that say how it ends in a replay
    ends_as: int = 0  # the position of the run whose ending that is

    def saved_in(self, seconds: float) -> float:
        """How much work it has saved when it has run for so long, if it does as it declares."""
        interval, start_up, _ = self.checkpoints
        return max(0, seconds - start_up) // interval * interval if interval else 0

    def ending_after(self, saved: float) -> dict[str, str]:
        if not saved or self.ending[RUN_FOR] == FOREVER:
            return self.ending
        return self.ending | {RUN_FOR: annotation_duration(max(0, seconds(self.ending[RUN_FOR]) - saved))}

    def document(self, saved: float = 0) -> Pod:
        kept = {key: text for key, text in self.pod.annotations.items() if key not in _ENDING}
        return replace(self.pod, annotations=kept | self.ending_after(saved))


@dataclass(slots=True)
class Member:
    """A pod and those that replaced it."""

    is_of_job: bool
    runs: list[Run] = field(default_factory=list)


class Recorded:
    """The members of a recording: a Job's by `member_key`, and the others by the UID of their first pod."""

    def __init__(self, documents: Iterable[Object]) -> None:
        latest = {obj.uid: obj for obj in documents if _is_recorded(obj)}
        self.job_uids = {obj.uid for obj in latest.values() if obj.kind is JOB}
        self.members: dict[Hashable, Member] = {}
        pods = (obj for obj in latest.values() if isinstance(obj, Pod) and not obj.status.ended and not obj.deleted)
        owners = Store()
        for obj in latest.values():
            if obj.kind is JOB or obj.kind in GROUP_KINDS:
                owners.put(obj)
        runs = sorted((_run(pod, owners) for pod in pods), key=lambda run: run.arrival)
        self._group(runs)
        last_arrivals = {gang_key(run.pod): run.arrival for run in runs}
        for member in self.members.values():
            _settle_endings(member, last_arrivals)
        self._uids = {run.pod.uid for run in runs}
        self._first = {each.runs[0].pod.uid: each.runs[0] for each in self.members.values()}

    def to_submit(self, obj: Object) -> Object | None:
        """A document of the input as the script has it. None if the replay makes that object itself."""
        if not _is_recorded(obj):
            return obj
        is_of_job = obj.controller is not None and obj.controller.uid in self.job_uids
        if is_of_job and seconds(obj.annotations[SUBMIT_AT]):
            return None
        if obj.uid in self._uids:
            return self._first[obj.uid].document() if obj.uid in self._first else None
        if is_of_job:
            return replace(obj, annotations={key: text for key, text in obj.annotations.items() if key != DELETE_AT})
        return obj

    def _group(self, runs: list[Run]) -> None:
        """A replacement has the name of the pod that it replaces or, after an eviction, its owner and its size."""
        by_name: dict[Hashable, Member] = {}
        evicted: defaultdict[Hashable, list[tuple[float, str, Member]]] = defaultdict(list)
        for run in runs:
            pod, owner = run.pod, run.pod.controller
            name = name_on_cluster(pod.name, pod.uid)
            if owner is not None and owner.uid in self.job_uids:
                if run.lasted or not run.is_cut_short or not run.arrival:  # else it never started
                    key = member_key(owner.uid, name, pod.annotations)
                    self.members.setdefault(key, Member(is_of_job=True)).runs.append(run)
                continue
            family = owner.uid if owner else gang_key(pod) or pod.uid
            member, vacant = by_name.get((family, name)), evicted[family, pod.spec.requests.amounts]
            while owner and member is None and vacant and vacant[0][0] <= run.arrival + _WATCH_LAG_SECONDS:
                _, uid, other = heappop(vacant)
                member = other if other.runs[-1].pod.uid == uid else None
            if member is None:
                member = self.members[pod.uid] = Member(is_of_job=False)
            member.runs.append(run)
            by_name[family, name] = member
            if run.is_cut_short:
                heappush(vacant, (run.deletion, pod.uid, member))


def member_key(job_uid: str, pod_name: str, annotations: Mapping[str, str]) -> Hashable:
    """It leaves out the Job's name, which a recording may have changed."""
    index = _INDEX.search(pod_name)
    return job_uid, annotations.get(TASK_KEY), index and index[1]


def _is_recorded(obj: Object) -> bool:
    return bool(obj.uid) and SUBMIT_AT in obj.annotations


def _run(pod: Pod, owners: Store) -> Run:
    given, gang = pod.annotations, gang_key(pod)
    return Run(
        pod,
        arrival=seconds(given[SUBMIT_AT]),
        lasted=run_time(given.get(RUN_FOR, FOREVER)),
        deletion=seconds(given[DELETE_AT]) if DELETE_AT in given else NEVER,
        is_cut_short=given.get(ENDED_BY) in (BY_EVICTION, BY_JOB),
        checkpoints=declared_checkpoints(pod, owners.get(*gang) if gang else None, owners),
        # What was still running when the recording ended may well have outlasted the run time that it declares.
        ending={RUN_FOR: FOREVER} | {key: given[key] for key in (RUN_FOR, EXIT_CODE, DELETE_AT) if key in given},
    )


def _settle_endings(member: Member, last_arrivals: Mapping[GangKey | None, float]) -> None:
    following = None
    for position, run in reversed(list(enumerate(member.runs))):
        run.ends_as = position
        if run.is_cut_short and following is not None:
            run.ending, run.ends_as = dict(following.ending), following.ends_as
            if (left := run_time(run.ending[RUN_FOR])) < NEVER and run.lasted < NEVER:
                whole = run.saved_in(run.lasted) + left
                # If that is no more than it had had, it saved its work without declaring so.
                run.ending[RUN_FOR] = annotation_duration(whole if whole > run.lasted else run.lasted + left)
        elif run.is_cut_short:
            run.ending = ({} if member.is_of_job else run.ending) | {RUN_FOR: FOREVER}
        elif not member.is_of_job and (following is not None or _gang_restarted(run, last_arrivals)):
            run.ending[ENDED_BY] = BY_DELETION  # a pod that has succeeded would count towards the minimum for good
        if not member.is_of_job:
            run.ending[RESUBMIT] = "true"
        following = run


def _gang_restarted(run: Run, last_arrivals: Mapping[GangKey | None, float]) -> bool:
    gang = gang_key(run.pod)
    was_deleted = run.pod.annotations.get(ENDED_BY) == BY_DELETION
    return was_deleted and gang is not None and last_arrivals[gang] > run.arrival + _WATCH_LAG_SECONDS
