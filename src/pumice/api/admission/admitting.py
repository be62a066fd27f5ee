"""The part of admission that looks at other objects."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from pumice.api.admission.claims import check_admin_access
from pumice.api.admission.limit_range import apply_defaults, check_bounds, is_satisfied
from pumice.api.admission.pod_checks import check_typed_spec
from pumice.api.admission.pod_schema import Spec
from pumice.api.admission.pod_updates import update_pod
from pumice.api.admission.priority import Priorities
from pumice.api.admission.queue import check_place
from pumice.api.admission.rules import NO_RULES, RULES
from pumice.api.admission.runtime_class import adds_anything, apply_runtime_class
from pumice.api.admission.spelling import nearest
from pumice.api.admission.storage import with_default_class
from pumice.api.admission.verdicts import Invalid, Missing, QueueRefused, Refused, require_none
from pumice.api.core import LimitRangeBody, RuntimeClassBody
from pumice.api.decoding import Metadata, assemble_pod
from pumice.api.errors import FieldError
from pumice.api.kinds import (
    CLAIM_TEMPLATE,
    JOB,
    LIMIT_RANGE,
    NAMESPACE,
    PERSISTENT_VOLUME_CLAIM,
    POD_GROUP,
    PRIORITY_CLASS,
    QUEUE,
    RESOURCE_CLAIM,
    RUNTIME_CLASS,
    STORAGE_CLASS,
)
from pumice.api.memos import memoized
from pumice.api.objects import Object, Resource
from pumice.api.operators.membership import JOB_KINDS
from pumice.api.pod import Pod
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE
from pumice.api.queue_choice import queue_for
from pumice.api.queue_tree import QueueTree, parent_of
from pumice.api.storage import Claim
from pumice.api.store import Store
from pumice.api.wire import read, show

_ObjectT = TypeVar("_ObjectT", bound=Object)
_LimitRanges = tuple[Resource[LimitRangeBody], ...]

_open = msgspec.json.Decoder(dict[str, Raw]).decode


class Admission:
    """Admits prepared objects to a store, as it is at the time of each call. It never writes to the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.queues = QueueTree(store.of(QUEUE))
        self._namespaces = store.of(NAMESPACE)
        self._groups = store.of(POD_GROUP)
        self._storage_classes = store.of(STORAGE_CLASS)
        self._priority_classes = store.of(PRIORITY_CLASS)
        self._priorities = Priorities(self._priority_classes)
        self._runtime_classes = store.of(RUNTIME_CLASS)
        self._limit_ranges = store.of(LIMIT_RANGE)
        self._indexed: dict[str, Resource[LimitRangeBody]] = {}
        self._by_namespace: dict[str, _LimitRanges] = {}

    def admit(self, obj: _ObjectT) -> _ObjectT:
        """The object as it would be created. Raises `Invalid`, or `Refused` if only the cluster is against it."""
        if obj.uid:
            return obj
        if isinstance(obj, Pod):
            pod: Pod = obj
            spec = pod.spec
            if self._limit_ranges or spec.runtime_class:
                pod = self._shape(pod)
            if (
                spec.priority_class
                or pod.priority
                or not spec.may_preempt
                or (self._priority_classes and self._priorities.default_class())
            ):
                pod = self._priorities.resolve(pod)
            return pod  # type: ignore[return-value]  # a cast would be a call, for every pod
        if obj.kind is PRIORITY_CLASS:
            self._check_only_default(obj)
        elif obj.kind is QUEUE:
            self._check_place(obj)
        elif obj.kind is JOB or (obj.kind is POD_GROUP and not obj.owners):  # a group's owner has answered for it
            self._check_queue_of(obj)
        elif obj.kind is PERSISTENT_VOLUME_CLAIM:
            return cast(_ObjectT, with_default_class(cast(Claim, obj), self._storage_classes))
        elif obj.kind in (RESOURCE_CLAIM, CLAIM_TEMPLATE):
            require_none(check_admin_access(obj, self._namespaces.get(obj.namespace)))
        elif obj.kind in JOB_KINDS:
            self._check_operator_job(obj)
        return obj

    def admit_update(self, old: _ObjectT, new: _ObjectT) -> _ObjectT:
        """`new` as it would replace `old`. Raises `Invalid` if it changes what may not change."""
        if new.uid:
            return new
        if isinstance(old, Pod) and isinstance(new, Pod):
            return cast(_ObjectT, update_pod(old, new))
        require_none(_check_update(old, new))
        if new.kind is PRIORITY_CLASS:
            self._check_only_default(new)
        elif new.kind is QUEUE:
            self._check_place(new)
        elif new.kind in JOB_KINDS:
            self._check_operator_job(new)
        return new

    def _check_operator_job(self, job: Any) -> None:
        from pumice.api.admission.operators import check_operator_job

        require_none(check_operator_job(job, self._store))

    def _check_queue_of(self, job: Any) -> None:
        name = queue_for(self._store, job.namespace, job.body.spec.queue)
        if refusal := self.queues.refusal(name):
            is_named = name in (job.body.spec.queue, DEFAULT_QUEUE)
            raise QueueRefused(name, refusal, "" if is_named else f" (the queue of Namespace {job.namespace})")

    def _check_place(self, queue: Any) -> None:
        require_none(check_place(self.queues, queue))
        parent = parent_of(queue)
        if parent in ("", ROOT_QUEUE) or self.queues.children(parent):
            return
        for group in self._groups.values():
            is_admitted = group.body.status.phase not in ("", "Pending")
            if is_admitted and queue_for(self._store, group.namespace, group.body.spec.queue) == parent:
                raise Refused(f"the queue `{parent}` has pods, so it cannot become a parent")

    def _check_only_default(self, obj: Any) -> None:
        current = self._priorities.default_class()
        if obj.body.global_default and current not in ("", obj.name):
            message = f"PriorityClass {current} is the global default already, and there can be only one"
            raise Invalid([FieldError("globalDefault", message)])

    def _shape(self, pod: Pod) -> Pod:
        ranges = self._ranges_in(pod.namespace)
        runtime = self._runtime(pod.spec.runtime_class) if pod.spec.runtime_class else None
        satisfied = all(is_satisfied(pod.spec.containers, each.body) for each in ranges)
        if satisfied and not (runtime and adds_anything(runtime.body)):
            return pod
        document = _open(pod.raw)
        given = bytes(document["spec"])
        shaped = _shaped_spec(given, ranges, runtime)
        if shaped == given:
            return pod
        spec = assemble_pod(Metadata(pod.name, pod.namespace), shaped, bytes(document.get("status", b"")), pod.raw).spec
        return replace(pod, spec=spec, raw=msgspec.json.encode(document | {"spec": Raw(shaped)}))

    def _ranges_in(self, namespace: str) -> _LimitRanges:
        if self._indexed != self._limit_ranges:
            self._indexed, self._by_namespace = dict(self._limit_ranges), {}
            for _, each in sorted(self._indexed.items()):
                self._by_namespace[each.namespace] = (*self._by_namespace.get(each.namespace, ()), each)
        return self._by_namespace.get(namespace, ())

    def _runtime(self, name: str) -> Resource[RuntimeClassBody]:
        if name in self._runtime_classes:
            return self._runtime_classes[name]
        meant = nearest(name, self._runtime_classes)
        advice = f"; did you mean {meant}?" if meant else ": add it to the input"
        raise Invalid([Missing("spec.runtimeClassName", f"there is no RuntimeClass {show(name)}{advice}", name)])


@memoized(4096)
def _shaped_spec(data: bytes, ranges: _LimitRanges, runtime: Resource[RuntimeClassBody] | None) -> bytes:
    """Objects are immutable and hash by identity, so a changed range or class is a new key."""
    spec = msgspec.json.decode(data)
    for each in ranges:
        apply_defaults(spec, each.body)
    faults = list(apply_runtime_class(spec, runtime)) if runtime else []
    shaped = msgspec.json.encode(spec)
    if ranges:
        typed = read(shaped, Spec, "spec")
        names = ", ".join(each.name for each in ranges)
        for fault in check_typed_spec(typed, "spec", {}):
            faults.append(FieldError(fault.field, f"{fault.message} (with the defaults of LimitRange {names})"))
        faults += (fault for each in ranges for fault in check_bounds(typed, each.name, each.body))
    require_none(faults)
    return shaped


def _check_update(old: Object, new: Object) -> Iterator[FieldError]:
    rules = RULES.get(new.kind, NO_RULES)
    if rules.check_update:
        yield from rules.check_update(old, new)
    for field in rules.immutable:
        before, after = _value_at(old, field), _value_at(new, field)
        if before != after:
            yield FieldError(field, f"cannot be changed once it is set: expected {show(before)}, got {show(after)}")


def _value_at(obj: Object, field: str) -> Any:
    value = msgspec.json.decode(obj.raw)
    for key in field.split("."):
        value = (value or {}).get(key)
    return value
