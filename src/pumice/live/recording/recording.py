"""From a cluster's changes to the documents of a trace. It does no I/O and reads no clock.

A trace is only ever added to. An object is written when it arrives, and written again, with the same `submit-at`, when
more is known: that it ran for so long, or was deleted. Of two documents for one object at one time the later wins, so
a trace that is cut off anywhere still plays. Only what is alive is remembered.

Pods are recorded, and not the Jobs or ReplicaSets that make them, so that the pods of any operator play back.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.automatic_groups import GROUP_PREFIX, lone_pod
from pumice.api.config_map import DEVICE_REPORT_PREFIXES
from pumice.api.errors import FieldError
from pumice.api.formats import annotation_duration, header
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.pod_group import COSCHEDULING_LABEL, GROUP_ANNOTATION, KAI_GROUP_ANNOTATION
from pumice.api.queue import QUEUE_GATE
from pumice.api.run_times import EXPECTED_RUN_TIME, UNKNOWN, run_time
from pumice.api.storage import BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE
from pumice.api.store import Store
from pumice.api.times import parse_time
from pumice.api.wire import Json
from pumice.cluster.gangs import GROUP_KINDS, GangKey, gang_key
from pumice.live.recording.redaction import Redactor
from pumice.scheduler.order import Rank, by_arrival

JOB_KINDS = (kinds.JOB, kinds.BATCH_JOB)
"""They are not written, but what they declare of their run time is, on their pods."""

# Their later states follow from where the pods went, which a replay decides for itself.
_WRITTEN_ONCE = (
    kinds.PERSISTENT_VOLUME,
    kinds.PERSISTENT_VOLUME_CLAIM,
    kinds.VOLUME_ATTACHMENT,
    kinds.RESOURCE_CLAIM,
    kinds.NUMA_TOPOLOGY,
)
# The simulator's own annotations, device plugins' locks and heartbeats, and where the scheduler put a gang.
_NOT_REPLAYED = re.compile(r"sim\.pumice/.*|.*handshake.*|.*/mutex\.lock|gpu|hamivgpu|.*/job-allocated-hypernode")
_AUTOMATIC_GROUP = re.compile(GROUP_PREFIX + "[0-9a-f-]{36}")
_PROMPT_SECONDS = 0.25  # a binding within this time of its cause follows from it
_KUBELET_LAG_SECONDS = 1  # a pod's room is free when its kubelet says so


@dataclass(slots=True)
class _Entry:
    """An object that is alive."""

    document: bytes  # as last written, less what is kept beside it here
    name: str  # in the trace
    at: float
    arrival: Rank  # that of its job
    sim_annotations: dict[str, str] = field(default_factory=dict)
    # Of a pod:
    priority: int = 0
    gang: GangKey | None = None
    group_name: str = ""  # in the trace
    started: float | None = None
    leaving: float | None = None
    # Of a group:
    has_started: bool = False
    admitted: float | None = None
    has_finished_pods: bool = False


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
        self._late_starters: deque[_Entry] = deque(maxlen=256)  # the latest pods to start after a wait

    def begin(self, objects: Iterable[Object]) -> None:
        """Writes the cluster as it stands."""
        self._write(header("Trace", self._start))
        for obj in sorted(objects, key=lambda obj: (obj.kind is kinds.POD, repr(obj.kind), obj.key)):
            self.changed(None, obj, self._start)

    def changed(self, old: Object | None, new: Object | None, now: float, *, after_gap: bool = False) -> None:
        """`after_gap` says that changes may have been missed, so that a new pod may have been scheduled already."""
        obj = new or old
        assert obj is not None
        if obj.kind in JOB_KINDS:
            if new is None:
                self._jobs.remove(obj.kind, obj.key)
            else:
                self._jobs.put(obj)
        elif isinstance(obj, Pod):
            if old is None or (new and obj.uid not in self._entries and isinstance(old, Pod) and _is_gated(old)):
                self._pod_arrived(obj, now, after_gap, was_gated=old is not None)
            if entry := self._entries.get(obj.uid):
                self._follow_pod(entry, obj, now, is_gone=new is None)
        elif new is None:
            self._object_went(obj, now)
        elif old is None or not (obj.kind in _WRITTEN_ONCE or obj.key.startswith(DEVICE_REPORT_PREFIXES)):
            self._object_came(obj, now)

    def _pod_arrived(self, pod: Pod, now: float, after_gap: bool, *, was_gated: bool) -> None:
        is_initial, key = now == self._start, gang_key(pod)
        if _is_gated(pod) or (is_initial and pod.status.ended and key is None):
            return
        document = self._document(pod)
        assert document is not None
        group = self._groups.get(key) if key else None
        at = now if is_initial or was_gated else self._moment(now, pod.created)
        if not is_initial:
            document.pop("status", None)
            document["metadata"].pop("deletionTimestamp", None)
            if after_gap or was_gated:
                document["spec"].pop("nodeName", None)
            # A Volcano Job gets no pods until it is admitted. That wait is the scheduler's doing, and not an arrival.
            is_jobs = any(".volcano.sh/" in each.api_version for each in pod.owners)
            if group and is_jobs and not group.has_started and not self._was_overtaken(group, pod, now):
                at = min(at, group.at)
        if pod.owners and (declared := run_time(pod, None, self._jobs)) not in (UNKNOWN, pod.spec.deadline_seconds):
            document["metadata"]["annotations"].setdefault(EXPECTED_RUN_TIME, annotation_duration(declared))
        arrival = group.arrival if group else by_arrival(pod)
        entry = _Entry(msgspec.json.encode(document), self._names.claim(pod), at, arrival, priority=pod.priority)
        if is_initial and pod.node_name:
            entry.started = now if pod.status.phase == "Pending" or pod.status.started is None else pod.status.started
        self._join(entry, pod)
        self._put(entry)
        if is_initial and pod.status.ended:
            self._leave(entry, pod.uid)
        else:
            self._entries[pod.uid] = entry
            self.counts["arrived"] += 1

    def _was_overtaken(self, group: _Entry, pod: Pod, now: float) -> bool:
        """Whether a job that may rank behind took the room while this one's pods were made. A replay must lose too."""
        since = (group.admitted or now) - _PROMPT_SECONDS
        started = (each for each in self._late_starters if (each.started or 0) > since)
        return any(each.arrival > group.arrival or each.priority < pod.priority for each in started)

    def _follow_pod(self, entry: _Entry, pod: Pod, now: float, *, is_gone: bool) -> None:
        if gang_key(pod) != entry.gang:  # as when a controller gives a ReplicaSet's pods their group
            before = entry.group_name
            self._join(entry, pod)
            if entry.group_name != before:
                self._put(entry)
        group = self._groups.get(entry.gang) if entry.gang else None
        if pod.node_name and entry.started is None:
            entry.started = max(entry.at, self._moment(now, _bound_at(pod)))
            if entry.started > entry.at + _PROMPT_SECONDS:
                self._late_starters.append(entry)
        if pod.node_name and group:
            group.has_started = True
        if pod.deleted is not None and entry.leaving is None:
            entry.leaving = now
        if is_gone or pod.status.ended:
            self._end_pod(entry, pod, now if is_gone else self._moment(now, _finished_at(pod) + _KUBELET_LAG_SECONDS))
            if group and "run-for" in entry.sim_annotations:
                group.has_finished_pods = True
            self._leave(entry, pod.uid)
            del self._entries[pod.uid]
            self.counts["ended"] += 1

    def _end_pod(self, entry: _Entry, pod: Pod, end: float) -> None:
        document = msgspec.json.decode(entry.document)
        was_deleted = entry.leaving is not None or not pod.status.ended
        is_service = document["spec"].get("restartPolicy") == "Always" and not entry.group_name
        if "deletionTimestamp" in document["metadata"]:  # it was on its way out when the recording began
            document["spec"]["terminationGracePeriodSeconds"] = int(end - self._start)
        elif entry.started is None or (was_deleted and (pod.status.disruption or is_service)):
            # It did not end because its work was done, so it goes when it went, whenever a replay starts it.
            grace = int(max(0, end - (entry.leaving or end))) if entry.started is not None else 0
            document["spec"]["terminationGracePeriodSeconds"] = grace
            entry.sim_annotations["delete-at"] = annotation_duration(max(entry.at, end - grace) - self._start)
        else:
            entry.sim_annotations["run-for"] = annotation_duration(max(0, end - entry.started))
            if pod.status.phase == "Failed" and not was_deleted:
                entry.sim_annotations["exit-code"] = str((pod.status.exit_code or 1) % 256 or 1)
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
        encoded = msgspec.json.encode(document)
        if entry := self._entries.get(obj.uid):
            if is_group and entry.admitted is None and obj.body.status.phase not in ("", "Pending"):
                entry.admitted = now
            if _settings(msgspec.json.decode(entry.document)) != _settings(document):
                entry.document, entry.at = encoded, now
                self._put(entry)
            return
        at = self._moment(now, obj.created) if is_group and not is_initial else now
        name = self._names.claim(obj) if is_group else obj.name
        entry = self._entries[obj.uid] = _Entry(encoded, name, at, by_arrival(obj))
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
        # What was cleared away after its pods had finished must stay for a replay in which they start later.
        if not entry.has_finished_pods and obj.kind not in _WRITTEN_ONCE:
            entry.sim_annotations["delete-at"] = annotation_duration(max(now, entry.at) - self._start)
            self._put(entry)

    def _document(self, obj: Object) -> Json | None:
        if (document := self._redactor.document(obj)) is not None:
            given = document["metadata"].get("annotations", {})
            kept = {key: text for key, text in given.items() if not _NOT_REPLAYED.fullmatch(key)}
            document["metadata"]["annotations"] = kept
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
    """Gives a pod or group a new name if an earlier one had its own: in a replay, both may be alive at once.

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
        # The number that ends a pod's name gives its place in its gang, so the mark goes before that.
        return obj.name if is_new else re.sub(r"(-[0-9]+)?$", rf".{obj.uid[:8]}\1", obj.name, count=1)


def _is_gated(pod: Pod) -> bool:
    """Such a pod arrives when it is let in, by Kueue say."""
    return any(gate != QUEUE_GATE for gate in pod.spec.gates)


def _is_made_in_a_replay(obj: Any, is_initial: bool) -> bool:
    if lone_pod(obj):
        return True
    if is_initial:
        return False
    if obj.kind is kinds.PERSISTENT_VOLUME:
        return "pv.kubernetes.io/provisioned-by" in obj.annotations
    return obj.kind in _WRITTEN_ONCE and (
        obj.kind is kinds.VOLUME_ATTACHMENT or any(owner.kind == "Pod" for owner in obj.owners)
    )


def _drop_outcomes(kind: Kind[Any], document: Json, is_initial: bool) -> None:
    """Leaves what was asked for, without what came of it."""
    if kind is kinds.QUEUE:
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
