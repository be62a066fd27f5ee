"""Showing the controllers only the workloads that have something to do.

A large cluster has thousands of Jobs and ReplicaSets that run as they should. Reconciling each of them would take
longer than all the trials together, and would write nothing.
"""

from __future__ import annotations

from collections.abc import Iterable

from pumice.api import kinds
from pumice.api.objects import Object
from pumice.api.operators.membership import JOB_KINDS, descendants, operator_job
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.controllers.job.status import FINAL
from pumice.engine.reconciler import Reconciler

_SETS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_WORKLOADS = (kinds.JOB, kinds.BATCH_JOB, *_SETS, *kinds.OPERATOR_JOBS)


class LazyControllers:
    """What the controllers have been shown of the store.

    A workload that has its pods, and none that waits, is left out until it or something that it owns changes.
    """

    def __init__(self, store: Store, reconciler: Reconciler, pending: Iterable[Pod]) -> None:
        self._store, self._reconciler = store, reconciler
        self._workloads = {obj.uid: obj for kind in _WORKLOADS for obj in store.of(kind).values()}
        self._kinds = [kind for kind in kinds.ALL if store.of(kind)]
        self._activated: set[str] = set()  # the UIDs of workloads that have been shown with all that they own
        self._shown: set[str] = set()
        for kind in self._kinds:
            for obj in store.of(kind).values() if kind is not kinds.POD else ():
                if not self._is_idle(obj) if kind in _WORKLOADS else not self._is_of_a_workload(obj):
                    self.before(obj)
        for pod in pending:
            self.before(pod)

    def before(self, changed: Object) -> None:
        """Must come before the engine hears of a change: the controllers have to know what it is a change from."""
        if changed.uid not in self._shown:
            self._shown.add(changed.uid)
            if (old := self._store.get(changed.kind, changed.key)) is not None and old.uid == changed.uid:
                self._reconciler.changed(None, old)
            if changed.uid in self._workloads:
                self._activate(changed.uid)
            for owner in changed.owners:
                self._activate(owner.uid)
            if job := operator_job(self._store, changed):
                self._activate(job.uid)

    def _activate(self, uid: str) -> None:
        if uid not in self._activated and (workload := self._workloads.get(uid)) is not None:
            self._activated.add(uid)
            self.before(workload)
            for obj in descendants(self._store, workload) if workload.kind in JOB_KINDS else ():
                self.before(obj)
            for kind in self._kinds:
                for obj in self._store.owned(kind, uid).values():
                    self.before(obj)

    def _is_of_a_workload(self, obj: Object) -> bool:
        return any(owner.uid in self._workloads for owner in obj.owners)

    def _is_idle(self, workload: Object) -> bool:
        if workload.kind in JOB_KINDS:
            return bool(self._store.kinds_owned_by(workload.uid))
        owned = self._store.owned(kinds.REPLICA_SET if workload.kind is kinds.DEPLOYMENT else kinds.POD, workload.uid)
        if workload.kind is kinds.JOB and (job := self._store.get(kinds.JOB, workload.key)) is not None:
            phase = job.body.status.state.phase
            return phase in FINAL or (phase == "Running" and bool(owned))
        return bool(owned)
