"""Making a change to a snapshot, as an administrator or the job's owner would."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.node import CORDON_TAINT, HOST_LABEL
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.quantity import millis, read_amounts, spell
from pumice.api.times import parse_duration
from pumice.api.wire import Json
from pumice.cluster.gangs import GROUP_KINDS, gang_key
from pumice.plugins.yunikorn.registry import applications_of
from pumice.sim.cluster.documents import document_of
from pumice.sim.whatif import changes
from pumice.sim.whatif.changes import Change
from pumice.sim.whatif.snapshot import Snapshot

_MAY_PREEMPT = "PreemptLowerPriority"


class Subject(NamedTuple):
    """The job or the pod that is asked about, in terms that mean the same in every copy of a snapshot."""

    api_version: str
    kind_name: str
    key: str
    uid: str
    only_admitted: bool = False  # it is a group that has no pods yet, so being admitted is as far as it can get

    @property
    def kind(self) -> Kind[Any]:
        kind = kinds.find(self.api_version, self.kind_name)
        assert kind is not None
        return kind


def apply(snapshot: Snapshot, subject: Subject, change: Change) -> None:
    store = snapshot.store
    match change:
        case changes.RaiseLimit():
            _raise_limit(snapshot, change)
        case changes.OpenQueue(name):
            snapshot.server.patch(store.of(kinds.QUEUE)[name], {"status": {"state": "Open"}}, status=True)
        case changes.Finish(pods):
            for key in pods:
                snapshot.cluster.kubelets.end(store.of(kinds.POD)[key])
        case changes.AddNodes(like, count):
            _add_nodes(snapshot, like, count)
        case changes.Uncordon(nodes):
            for name in nodes:
                with _editing(snapshot, store.of(kinds.NODE)[name]) as node:
                    taints = [each for each in node["spec"].get("taints") or () if each["key"] != CORDON_TAINT]
                    node["spec"] |= {"unschedulable": False, "taints": taints}
        case changes.Tolerate(toleration):
            added = msgspec.to_builtins(toleration)
            _edit_specs(
                snapshot, subject, lambda spec: spec.update(tolerations=[*(spec.get("tolerations") or ()), added])
            )
        case changes.DropNodeSelector(key):
            _edit_specs(snapshot, subject, lambda spec: (spec.get("nodeSelector") or {}).pop(key, None))
        case changes.LiftGates():
            _edit_specs(snapshot, subject, lambda spec: spec.pop("schedulingGates", None))
        case changes.Shrink():
            _patch(snapshot, store.of(subject.kind)[subject.key], change.patch)
        case changes.AskLess():
            _edit_specs(snapshot, subject, lambda spec: _ask_less(spec, change))
            if subject.kind in GROUP_KINDS:
                _lower_min_resources(snapshot, subject, change)
        case changes.LowerGuarantee(name, resource, _, after):
            with _editing(snapshot, store.of(kinds.QUEUE)[name]) as queue:
                queue["spec"]["guarantee"]["resource"][resource] = after
        case changes.SetField():
            _set_field(snapshot, change)
        case changes.Mark():
            _mark(snapshot, change)
        case changes.AllowDisruptions(name, _, after):
            _set(snapshot, store.of(kinds.DISRUPTION_BUDGET)[name], "status.disruptionsAllowed", after)
        case changes.AllowPreemption(priority_class):
            _edit_specs(snapshot, subject, lambda spec: spec.pop("preemptionPolicy", None))
            group = store.get(kinds.NATIVE_GROUP, subject.key) if subject.kind is kinds.NATIVE_GROUP else None
            if group is not None:
                _set(snapshot, group, "spec.preemptionPolicy", _MAY_PREEMPT)
            if given := store.get(kinds.PRIORITY_CLASS, priority_class):
                _set(snapshot, given, "preemptionPolicy", _MAY_PREEMPT)
        case changes.Configure():
            raise AssertionError("a configuration is changed before its snapshot is built")


@contextmanager
def _editing(snapshot: Snapshot, old: Object) -> Iterator[Json]:
    """With no admission, as if the object had been written so in the first place. It keeps its place in line."""
    document = document_of(old)
    yield document
    snapshot.server.update(decode(old.kind, msgspec.json.encode(document)), created=old.created)


def _patch(snapshot: Snapshot, obj: Object, operations: tuple[changes.Operation, ...]) -> None:
    with _editing(snapshot, obj) as document:
        for operation in operations:
            *parents, last = (step.replace("~1", "/").replace("~0", "~") for step in operation.path.split("/")[1:])
            place: Any = document
            for step in parents:
                place = place[int(step) if isinstance(place, list) else step]
            place[last] = operation.value


def _set(snapshot: Snapshot, obj: Object, field: str, value: object) -> None:
    *parents, last = field.split(".")
    with _editing(snapshot, obj) as document:
        place = document
        for name in parents:
            place[name] = place.get(name) or {}
            place = place[name]
        place[last] = value


def _of_kind(snapshot: Snapshot, name: str) -> Mapping[str, Object]:
    return snapshot.store.of(next(kind for kind in kinds.ALL if repr(kind) == name))


def _set_field(snapshot: Snapshot, change: changes.SetField) -> None:
    if change.kind != "queues.yaml":
        _set(snapshot, _of_kind(snapshot, change.kind)[change.name], change.field, change.value)
    elif change.field == "preemption.delay":
        tree = applications_of(snapshot.engine.cluster).tree
        tree.set_properties(change.name, preemption_delay=parse_duration(str(change.value)))
    else:
        tree = applications_of(snapshot.engine.cluster).tree
        tree.set_properties(change.name, is_preemptable=True, is_preemption_fence=False)


def _mark(snapshot: Snapshot, change: changes.Mark) -> None:
    objects = _of_kind(snapshot, change.kind)
    for name in change.names:
        with _editing(snapshot, objects[name]) as document:
            metadata = document["metadata"]
            metadata["labels"] = (metadata.get("labels") or {}) | {change.key: change.value}
            if change.key in (metadata.get("annotations") or {}):
                metadata["annotations"][change.key] = change.value


def _raise_limit(snapshot: Snapshot, change: changes.RaiseLimit) -> None:
    if change.kind == "queues.yaml":
        title = f"{change.holder} in queue {change.name}" if change.holder else f"queue {change.name}"
        [(_, amount)] = read_amounts({change.resource: change.after}, "")
        applications_of(snapshot.engine.cluster).tree.set_limit(title, change.resource, amount)
    elif change.flavor:
        with _editing(snapshot, snapshot.store.of(kinds.QUEUE_POLICY)[change.name]) as document:
            for quota in (each for each in document["spec"]["flavors"] if each["name"] == change.flavor):
                quota["capability"][change.resource] = change.after
    else:
        kind: Kind[Any] = kinds.QUEUE if change.kind == kinds.QUEUE.name else kinds.RESOURCE_QUOTA
        with _editing(snapshot, snapshot.store.of(kind)[change.name]) as document:
            document["spec"]["capability" if kind is kinds.QUEUE else "hard"][change.resource] = change.after


def _add_nodes(snapshot: Snapshot, like: str, count: int) -> None:
    """A new node gets the pods of the DaemonSets too, and they take their share of it."""
    cluster, server = snapshot.engine.cluster, snapshot.server
    nodes = snapshot.store.of(kinds.NODE)
    model = nodes[like]
    daemons = [
        each.pod for each in cluster.placements.on_row[cluster.nodes.row_of[like]].values() if each.pod.is_daemon
    ]
    unused = (index for index in itertools.count() if f"{like}-new-{index}" not in nodes)
    for index in itertools.islice(unused, count):
        name = f"{like}-new-{index}"
        labels = {**model.labels, HOST_LABEL: name} if HOST_LABEL in model.labels else model.labels
        server.create(msgspec.structs.replace(model, name=name, key=name, uid=f"{model.uid}-{index}", labels=labels))
        for pod in daemons:
            names = {field: f"{getattr(pod, field)}-new-{index}" for field in ("name", "key", "uid")}
            server.create(msgspec.structs.replace(pod, node_name=name, **names))


def _waiting_pods(snapshot: Snapshot, subject: Subject) -> list[Pod]:
    def is_its_own(pod: Pod) -> bool:
        is_owned = any(owner.uid == subject.uid for owner in pod.owners)
        return pod.uid == subject.uid or is_owned or gang_key(pod) == own_key

    own_key = subject.kind, subject.key
    return [snapshot.store.of(kinds.POD)[pod.key] for pod in snapshot.pending if is_its_own(pod)]


def _edit_specs(snapshot: Snapshot, subject: Subject, edit: Callable[[Json], object]) -> None:
    """Those of the subject's waiting pods, and of its templates."""
    for pod in _waiting_pods(snapshot, subject):
        with _editing(snapshot, pod) as document:
            edit(document["spec"])
    if subject.kind is kinds.JOB:
        with _editing(snapshot, snapshot.store.of(kinds.JOB)[subject.key]) as document:
            for task in document["spec"]["tasks"]:
                edit(task["template"]["spec"])


def _ask_less(spec: Json, change: changes.AskLess) -> None:
    for container in spec["containers"]:
        for side in ("requests", "limits"):
            amounts = (container.get("resources") or {}).get(side) or {}
            if millis(amounts.get(change.resource, 0)) == millis(change.before):
                amounts[change.resource] = change.after


def _lower_min_resources(snapshot: Snapshot, subject: Subject, change: changes.AskLess) -> None:
    with _editing(snapshot, snapshot.store.of(subject.kind)[subject.key]) as document:
        minimum = document["spec"].get("minResources") or {}
        if change.resource in minimum:
            [(name, amount)] = read_amounts({change.resource: minimum[change.resource]}, "")
            minimum[name] = spell(name, amount * millis(change.after) // millis(change.before))
