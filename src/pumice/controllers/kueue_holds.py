"""Undoing the holds that Kueue's jobs come with. Their pods then wait for quota in the scheduler, as all others do."""

from __future__ import annotations

from typing import Any

from pumice.api import kinds, kueue
from pumice.api.effects import Patch
from pumice.api.objects import Object
from pumice.api.store import Store
from pumice.controllers.protocol import Plan, View

_KINDS = {repr(kind): kind for kind in (kinds.POD, kinds.BATCH_JOB)}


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
        spec = obj.body.spec
        names = [spec.template.spec.scheduler_name if spec.template and spec.template.spec else ""]
        is_ours = spec.suspend and kueue.QUEUE_NAME in obj.labels and self._serves_all(names)
        return Plan([Patch(obj, {"spec": {"suspend": False}}, if_unchanged=True)] * is_ours)

    def _serves_all(self, scheduler_names: list[str]) -> bool:
        return self._serves is None or all((name or "default-scheduler") in self._serves for name in scheduler_names)


def _is_deactivated(store: Store, job: Object) -> bool:
    return any(not each.body.spec.active for each in store.owned(kinds.KUEUE_WORKLOAD, job.uid).values())
