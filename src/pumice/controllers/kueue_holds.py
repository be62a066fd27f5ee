"""Undoing the holds that Kueue's jobs come with. Their pods then wait for quota in the scheduler, as all others do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from pumice.api import kinds, kueue
from pumice.api.effects import Patch
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.operators.membership import job_key
from pumice.api.store import Store
from pumice.controllers.protocol import Plan, View

_KINDS = {repr(kind): kind for kind in (kinds.POD, kinds.BATCH_JOB, *kinds.OPERATOR_JOBS)}


class KueueHoldController:
    """Resumes each suspended job that names a LocalQueue, and lifts Kueue's scheduling gates.

    It leaves alone the work of other schedulers, which would run with no regard to quota.
    """

    watches = (*_KINDS.values(), kinds.KUEUE_WORKLOAD)
    wants_unowned_pods = True
    first_keys = ()

    def __init__(self, serves: frozenset[str] | None) -> None:
        self._serves = serves

    def changed(self, old: Any, new: Any) -> list[str]:
        if (obj := new or old).kind is kinds.KUEUE_WORKLOAD:  # its job may have been activated again
            owners = ((kinds.find(each.api_version, each.kind), each.name) for each in obj.owners)
            return [f"{kind!r} {obj.namespace}/{name}" for kind, name in owners if repr(kind) in _KINDS]
        is_held = new and (new.spec.gates if new.kind is kinds.POD else kueue.QUEUE_NAME in new.labels)
        return [f"{new.kind!r} {new.key}"] if is_held else []

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        kind, _, name = key.partition(" ")
        obj: Any = view.store.get(_KINDS[kind], name)
        if obj is None or obj.deleted is not None or _is_deactivated(view.store, obj):
            return Plan()
        if obj.kind is kinds.POD:
            left = [{"name": gate} for gate in obj.spec.gates if gate not in kueue.GATES]
            is_ours = len(left) < len(obj.spec.gates) and self._serves_all([obj.spec.scheduler_name])
            return Plan([Patch(obj, {"spec": {"schedulingGates": left or None}}, if_unchanged=True)] * is_ours)
        if kueue.QUEUE_NAME not in obj.labels or job_key(obj):  # a part of a job follows that job
            return Plan()
        patch = {"runPolicy": {"suspend": False}} if hasattr(obj.body.spec, "run_policy") else {"suspend": False}
        names = _schedulers_if_suspended(view.store, obj)
        return Plan([Patch(obj, {"spec": patch}, if_unchanged=True)] if names and self._serves_all(names) else [])

    def _serves_all(self, scheduler_names: list[str]) -> bool:
        return self._serves is None or all((name or "default-scheduler") in self._serves for name in scheduler_names)


def _is_deactivated(store: Store, job: Object) -> bool:
    return any(not each.body.spec.active for each in store.owned(kinds.KUEUE_WORKLOAD, job.uid).values())


def _schedulers_if_suspended(store: Store, job: Any) -> list[str]:
    """The scheduler name of each of its templates."""
    if job.kind is kinds.BATCH_JOB:
        spec = job.body.spec
        return [spec.template.spec.scheduler_name] if spec.suspend and spec.template and spec.template.spec else []
    from pumice.api.operators.registry import describe

    try:
        described = describe(job, store)
    except FieldError:  # its operator could make nothing of it either
        return []
    parts = msgspec.to_builtins([(each.template, each.spec) for each in described.pod_sets])
    return list(_scheduler_names(parts)) if described.is_suspended else []


def _scheduler_names(value: Any) -> Iterator[str]:
    """A RayJob or a TrainJob has its templates inside the job that it makes."""
    if isinstance(value, dict) and "containers" in value:
        yield str(value.get("schedulerName") or "")
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _scheduler_names(each)
