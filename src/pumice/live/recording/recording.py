"""From a cluster's changes to the documents of a trace. It does no I/O and reads no clock.

A trace is only ever added to. An object is written when it arrives, and written again, with the same `submit-at`, when
more is known: that it ran for so long, or was deleted. Of two documents for one object at one time the later wins, so
a trace that is cut off anywhere still plays. Only what is alive is remembered.

A Volcano Job is recorded, and makes its own pods in a replay. Its recorded pods say how long those run. Of other
owners only the pods are recorded, so that those of any operator play back. `sim/input/recorded.py` reads both.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.automatic_groups import GROUP_PREFIX, lone_pod
from pumice.api.config_map import DEVICE_REPORT_PREFIXES
from pumice.api.errors import FieldError
from pumice.api.formats import BY_DELETION, BY_EVICTION, BY_JOB, annotation_duration, header, name_in_recording
from pumice.api.job import Phase
from pumice.api.objects import Kind, Object, object_key
from pumice.api.pod import Pod
from pumice.api.pod_group import COSCHEDULING_LABEL, GROUP_ANNOTATION, KAI_GROUP_ANNOTATION
from pumice.api.queue import QUEUE_GATE
from pumice.api.run_times import EXPECTED_RUN_TIME, UNKNOWN, job_of, run_time
from pumice.api.storage import BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE
from pumice.api.store import Store
from pumice.api.times import parse_time
from pumice.api.wire import Json
from pumice.cluster.gangs import GROUP_KINDS, GangKey, gang_key
from pumice.controllers.job.pods import VERSION_ANNOTATION
from pumice.live.recording.redaction import Redactor
from pumice.scheduler import time_limits

# Their later states follow from where the pods went, which a replay decides for itself.
_WRITTEN_ONCE = (
    kinds.PERSISTENT_VOLUME,
    kinds.PERSISTENT_VOLUME_CLAIM,
    kinds.VOLUME_ATTACHMENT,
    kinds.RESOURCE_CLAIM,
    kinds.NUMA_TOPOLOGY,
    kinds.COMMAND,
)
# The simulator's own annotations, device plugins' locks and heartbeats, and where the scheduler put a gang.
_NOT_REPLAYED = re.compile(r"sim\.pumice/.*|.*handshake.*|.*/mutex\.lock|gpu|hamivgpu|.*/job-allocated-hypernode")
_AUTOMATIC_GROUP = re.compile(GROUP_PREFIX + "[0-9a-f-]{36}")
_PREEMPTED = "PreemptionByScheduler"
_LONGEST_JOB_NAME = 32  # before its mark. Its pods add a task and an index, and have 63
_KUBELET_LAG_SECONDS = 1  # a pod's room is free when its kubelet says so


@dataclass(slots=True)
class _Entry:
    """An object that is alive."""

    document: bytes  # as last written, less what is kept beside it here
    name: str  # in the trace
    at: float
    sim_annotations: dict[str, str] = field(default_factory=dict)
    # Of a pod:
    gang: GangKey | None = None
    group_name: str = ""  # in the trace
    started: float | None = None
    leaving: float | None = None
    job: _Entry | None = None  # its Volcano Job, if that is recorded
    is_stopped_by_job: bool = False
    # Of a group or a Job:
    is_kept: bool = False  # its deletion is not played
    is_gone: bool = False


class Recording:
    """A trace that is being written: it takes changes, and writes documents."""

    def __init__(self, redactor: Redactor, write: Callable[[Json], None], start: float) -> None:
        self.counts: Counter[str] = Counter()  # of the pods that arrived and that ended
        self._redactor = redactor
        self._write = write
        self._start = start // 1
        self._entries: dict[str, _Entry] = {}  # by UID
        self._groups: dict[GangKey, _Entry] = {}
        self._members: defaultdict[GangKey, dict[str, _Entry]] = defaultdict(dict)
        self._jobs = Store()
        self._names = _UsedNames()

    def begin(self, objects: Iterable[Object]) -> None:
        """Writes the cluster as it stands."""
        self._write(header("Trace", self._start))
        for obj in sorted(objects, key=lambda obj: (obj.kind in (kinds.POD, kinds.COMMAND), repr(obj.kind), obj.key)):
            self.changed(None, obj, self._start)

    def changed(self, old: Object | None, new: Object | None, now: float, *, after_gap: bool = False) -> None:
        """`after_gap` says that changes may have been missed, so that a new pod may have been scheduled already."""
        obj = new or old
        assert obj is not None
        if obj.kind in (kinds.JOB, kinds.BATCH_JOB):
            self._job_changed(obj, now, is_gone=new is None)
        elif isinstance(obj, Pod):
            if old is None or (new and obj.uid not in self._entries and isinstance(old, Pod) and _is_gated(old)):
                self._pod_arrived(obj, now, after_gap, was_gated=old is not None)
            if entry := self._entries.get(obj.uid):
                self._follow_pod(entry, obj, now, is_gone=new is None)
        elif new is None:
            self._object_went(obj, now)
        elif old is None or not (obj.kind in _WRITTEN_ONCE or obj.key.startswith(DEVICE_REPORT_PREFIXES)):
            self._object_came(obj, now)

    def _job_changed(self, job: Any, now: float, *, is_gone: bool) -> None:
        """A batch/v1 Job is not written, but what it declares of its run time is, on its pods."""
        if is_gone:
            self._jobs.remove(job.kind, job.key)
        else:
            self._jobs.put(job)
        if job.kind is kinds.JOB and not is_gone and job.deleted is None:
            self._object_came(job, now)
        elif entry := self._entries.get(job.uid):
            # One that was deleted as it ran had the run time that its pods had, whenever a replay starts it.
            entry.is_kept = job.body.status.state.phase not in ("", Phase.PENDING, Phase.RESTARTING)
            self._object_went(job, now)

    def _pod_arrived(self, pod: Pod, now: float, after_gap: bool, *, was_gated: bool) -> None:
        is_initial, key = now == self._start, gang_key(pod)
        if _is_gated(pod) or (is_initial and pod.status.ended and key is None):
            return
        document = self._document(pod)
        assert document is not None
        at = now if is_initial or was_gated else self._moment(now, pod.created)
        if not is_initial:
            document.pop("status", None)
            document["metadata"].pop("deletionTimestamp", None)
            if after_gap or was_gated:
                document["spec"].pop("nodeName", None)
        if pod.owners and (declared := run_time(pod, None, self._jobs)) not in (UNKNOWN, pod.spec.deadline_seconds):
            document["metadata"]["annotations"].setdefault(EXPECTED_RUN_TIME, annotation_duration(declared))
        entry = _Entry(msgspec.json.encode(document), self._names.claim(pod), at)
        if is_initial and pod.node_name:
            entry.started = now if pod.status.phase == "Pending" or pod.status.started is None else pod.status.started
        self._join(entry, pod)
        self._put(entry)
        if is_initial and pod.status.ended:
            self._leave(entry, pod.uid)
        else:
            self._entries[pod.uid] = entry
            self.counts["arrived"] += 1

    def _follow_pod(self, entry: _Entry, pod: Pod, now: float, *, is_gone: bool) -> None:
        if gang_key(pod) != entry.gang:  # as when a controller gives a ReplicaSet's pods their group
            before = entry.group_name
            self._join(entry, pod)
            if entry.group_name != before:
                self._put(entry)
        group = self._groups.get(entry.gang) if entry.gang else None
        if pod.node_name and entry.started is None:
            entry.started = max(entry.at, self._moment(now, _bound_at(pod)))
        job = job_of(pod, self._jobs)
        if job is not None and entry.job is None:
            entry.job = self._entries.get(job.uid)
        if (is_gone or pod.deleted is not None) and entry.leaving is None:
            entry.leaving = now
            entry.is_stopped_by_job = job is not None and entry.job is not None and _stops(job, pod)
        if is_gone or pod.status.ended:
            self._end_pod(entry, pod, now if is_gone else self._moment(now, _finished_at(pod) + _KUBELET_LAG_SECONDS))
            if group and "delete-at" not in entry.sim_annotations:
                group.is_kept = True
            self._leave(entry, pod.uid)
            del self._entries[pod.uid]
            self.counts["ended"] += 1

    def _end_pod(self, entry: _Entry, pod: Pod, end: float) -> None:
        document = msgspec.json.decode(entry.document)
        spec, notes, job = document["spec"], entry.sim_annotations, entry.job
        was_deleted, has_run = entry.leaving is not None, entry.started is not None and not pod.status.refused
        was_evicted = was_deleted and has_run and pod.status.disruption == _PREEMPTED
        ran = annotation_duration(max(0, end - (entry.started or end)))
        grace = int(max(0, end - (entry.leaving or end))) if has_run else 0
        if "deletionTimestamp" in document["metadata"]:  # it was on its way out when the recording began
            spec["terminationGracePeriodSeconds"] = int(end - self._start)
        elif job is not None and job.is_gone and job.is_kept and not was_evicted:
            notes["run-for"] = ran
        elif job is not None and (was_evicted or entry.is_stopped_by_job or not has_run):
            notes |= {"run-for": ran if has_run else "0s", "ended-by": BY_EVICTION if was_evicted else BY_JOB}
            spec["terminationGracePeriodSeconds"] = grace
        elif entry.started is None or _was_stopped_from_outside(entry, pod, spec):
            # It did not end because its work was done, so it goes when it went, whenever a replay starts it.
            spec["terminationGracePeriodSeconds"] = grace
            notes["delete-at"] = annotation_duration(max(entry.at, end - grace) - self._start)
            notes |= {"run-for": ran, "ended-by": BY_EVICTION} if was_evicted else {}
        elif was_deleted:
            notes |= {"run-for": ran, "ended-by": BY_DELETION}
        else:
            notes["run-for"] = ran
            if pod.status.phase == "Failed":
                notes["exit-code"] = str((pod.status.exit_code or 1) % 256 or 1)
        entry.document = msgspec.json.encode(document)
        self._put(entry)

    def _join(self, entry: _Entry, pod: Pod) -> None:
        self._leave(entry, pod.uid)
        entry.gang, entry.group_name = (key := gang_key(pod)), ""
        if key is not None:
            self._members[key][pod.uid] = entry
            name = key[1].partition("/")[2]
            if key in self._groups:
                entry.group_name = self._groups[key].name
            elif not _AUTOMATIC_GROUP.fullmatch(name):
                entry.group_name = name

    def _leave(self, entry: _Entry, uid: str) -> None:
        if entry.gang is not None:
            del self._members[entry.gang][uid]
            if not self._members[entry.gang]:
                del self._members[entry.gang]

    def _object_came(self, obj: Any, now: float) -> None:
        is_initial, is_group = now == self._start, obj.kind in GROUP_KINDS
        if (document := self._document(obj)) is None or _is_made_in_a_replay(obj, is_initial):
            return
        _drop_outcomes(obj.kind, document, is_initial)
        if obj.kind is kinds.COMMAND:
            job = self._jobs.get(kinds.JOB, object_key(obj.namespace, obj.body.target.name))
            if job is not None and job.uid in self._entries:
                document["target"]["name"] = self._entries[job.uid].name
        encoded = msgspec.json.encode(document)
        if entry := self._entries.get(obj.uid):
            if _settings(before := msgspec.json.decode(entry.document)) != _settings(document):
                if obj.kind is kinds.JOB and before["spec"].get("volumes") != document["spec"].get("volumes"):
                    entry.document = msgspec.json.encode(before | {"spec": document["spec"]})  # its claims got names
                else:
                    entry.document, entry.at = encoded, now
                self._put(entry)
            return
        is_work = is_group or obj.kind is kinds.JOB
        at = self._moment(now, obj.created) if is_work and not is_initial else now
        entry = self._entries[obj.uid] = _Entry(encoded, self._names.claim(obj) if is_work else obj.name, at)
        self._put(entry)
        if is_group:
            self._groups[obj.kind, obj.key] = entry
            for member in self._members.get((obj.kind, obj.key), {}).values():  # their watch was ahead
                if member.group_name != entry.name and member.leaving is None:
                    member.group_name = entry.name
                    self._put(member)

    def _object_went(self, obj: Object, now: float) -> None:
        if (entry := self._entries.pop(obj.uid, None)) is None:
            return
        self._groups.pop((obj.kind, obj.key), None)
        entry.is_gone = True
        # What was cleared away after its pods had finished must stay for a replay in which they start later.
        if not entry.is_kept and obj.kind not in _WRITTEN_ONCE:
            entry.sim_annotations["delete-at"] = annotation_duration(max(now, entry.at) - self._start)
            self._put(entry)

    def _document(self, obj: Object) -> Json | None:
        if (document := self._redactor.document(obj)) is not None:
            _drop_annotations(document["metadata"])
            for task in document.get("spec", {}).get("tasks", ()) if obj.kind is kinds.JOB else ():
                _make_playable(task.get("template"))
        return document

    def _put(self, entry: _Entry) -> None:
        document = msgspec.json.decode(entry.document)
        metadata = document["metadata"]
        metadata["name"] = entry.name
        sim_annotations = {"submit-at": annotation_duration(entry.at - self._start)} | entry.sim_annotations
        metadata["annotations"] |= {f"sim.pumice/{name}": text for name, text in sim_annotations.items()}
        if entry.gang is not None:
            _name_group(document, entry.gang[0], entry.group_name)
        self._write(document)

    def _moment(self, now: float, stamp: float) -> float:
        """When something happened. Our clock is finer than the cluster's stamps, but a watch can lag."""
        return max(min(now, stamp + 1), self._start + 0.001)


class _UsedNames:
    """Gives a pod, group or Job a new name if an earlier one had its own: in a replay, both may be alive at once.

    It is a Bloom filter, so that its size is fixed. A mistake only renames what need not have been.
    """

    _BYTES = 2**23

    def __init__(self) -> None:
        self._bits = bytearray(self._BYTES)

    def claim(self, obj: Object) -> str:
        digest, is_new = blake2b(f"{obj.kind!r} {obj.key}".encode(), digest_size=16).digest(), False
        for offset in range(0, len(digest), 4):
            byte, bit = divmod(int.from_bytes(digest[offset : offset + 4]) % (8 * self._BYTES), 8)
            is_new |= not self._bits[byte] & 1 << bit
            self._bits[byte] |= 1 << bit
        if is_new:
            return obj.name
        if obj.kind is kinds.JOB:  # its name is part of host names, which have no dots
            return f"{obj.name[:_LONGEST_JOB_NAME].rstrip('.')}-{obj.uid[:8]}"
        return name_in_recording(obj.name, obj.uid)


def _stops(job: Any, pod: Pod) -> bool:
    """Whether a Job is in the middle of an action that deletes this pod. A replay's Job decides that for itself."""
    status = job.body.status
    is_outdated = pod.annotations.get(VERSION_ANNOTATION, "0") != str(status.version)
    return is_outdated or status.state.phase not in ("", Phase.PENDING, Phase.RUNNING)


def _was_stopped_from_outside(entry: _Entry, pod: Pod, spec: Json) -> bool:
    if entry.job is not None:
        return entry.leaving is not None or pod.status.evicted
    is_service = spec.get("restartPolicy") == "Always" and not entry.group_name
    return entry.leaving is not None and bool(pod.status.disruption or is_service)


def _drop_annotations(metadata: Json) -> None:
    given = metadata.get("annotations", {})
    metadata["annotations"] = {key: text for key, text in given.items() if not _NOT_REPLAYED.fullmatch(key)}


def _make_playable(template: Any) -> None:
    """A template is stored unchecked. One of the wrong shape makes no pods, in a replay as on the cluster."""
    with suppress(AttributeError, TypeError):
        _drop_annotations(template.get("metadata", {}))
        if gates := template.get("spec", {}).get("schedulingGates"):  # nothing in a replay would lift the others
            template["spec"]["schedulingGates"] = [gate for gate in gates if gate.get("name") == QUEUE_GATE]


def _is_gated(pod: Pod) -> bool:
    """Such a pod arrives when it is let in, by Kueue say."""
    return any(gate != QUEUE_GATE for gate in pod.spec.gates)


def _is_made_in_a_replay(obj: Any, is_initial: bool) -> bool:
    if lone_pod(obj):
        return True
    if obj.kind is kinds.COMMAND:  # what one does to a Queue shows in that Queue
        return bool(obj.body.target.kind != kinds.JOB.name or obj.body.reason == time_limits.REASON)
    if is_initial:
        return False
    if obj.kind is kinds.PERSISTENT_VOLUME:
        return "pv.kubernetes.io/provisioned-by" in obj.annotations
    return obj.kind in _WRITTEN_ONCE and (
        obj.kind is kinds.VOLUME_ATTACHMENT or any(owner.kind == "Pod" for owner in obj.owners)
    )


def _drop_outcomes(kind: Kind[Any], document: Json, is_initial: bool) -> None:
    """Leaves what was asked for, without what came of it."""
    if kind is kinds.COMMAND:
        document.pop("reason", None)  # free text
    elif kind is kinds.QUEUE:
        document.get("status", {}).pop("allocated", None)
    elif kind in (kinds.DISRUPTION_BUDGET, kinds.RESOURCE_QUOTA) or not (is_initial or kind is kinds.NODE):
        document.pop("status", None)
    if kind is kinds.PERSISTENT_VOLUME_CLAIM and not is_initial:
        notes = document["metadata"]["annotations"]
        if notes.pop(BOUND_BY_CONTROLLER, None):
            document["spec"].pop("volumeName", None)
        notes.pop(BIND_COMPLETED, None)
        notes.pop(SELECTED_NODE, None)


def _settings(document: Json) -> object:
    """The parts of which a change is worth a line."""
    metadata, status = document["metadata"], document.get("status", {})
    notes = {key: text for key, text in metadata["annotations"].items() if "pumice/" not in key}
    rest = {key: value for key, value in document.items() if key not in ("metadata", "status")}
    states = ("state", "capacity", "allocatable", *(["conditions"] if document["kind"] == "Node" else []))
    return metadata.get("labels"), notes, rest, [status.get(name) for name in states]


def _name_group(pod: Json, kind: Kind[Any], name: str) -> None:
    metadata = pod["metadata"]
    if kind is kinds.NATIVE_GROUP:
        pod["spec"]["schedulingGroup"] = {"podGroupName": name}
    elif kind is kinds.COSCHEDULING_GROUP:
        metadata.setdefault("labels", {})[COSCHEDULING_LABEL] = name
    elif kind is kinds.KAI_GROUP:
        metadata["annotations"][KAI_GROUP_ANNOTATION] = name
    elif name:
        metadata["annotations"][GROUP_ANNOTATION] = name
    else:
        metadata["annotations"].pop(GROUP_ANNOTATION, None)


def _bound_at(pod: Pod) -> float:
    conditions = pod.json().get("status", {}).get("conditions") or ()
    return _latest(each.get("lastTransitionTime") for each in conditions if each.get("type") == "PodScheduled")


def _finished_at(pod: Pod) -> float:
    states = (each.get("state") or {} for each in pod.json().get("status", {}).get("containerStatuses") or ())
    return _latest((state.get("terminated") or {}).get("finishedAt") for state in states)


def _latest(stamps: Iterable[str | None]) -> float:
    """Infinite if there is none."""
    try:
        return max((parse_time(each) for each in stamps if each), default=UNKNOWN)
    except FieldError:
        return UNKNOWN
