"""ReplicaSets."""

from __future__ import annotations

from itertools import islice

from pumice.api import kinds
from pumice.api.effects import Delete
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import set_status
from pumice.sim.cluster.controllers.owned_pods import PodMaker, fresh_names, least_needed, make_pod, template_of


class ReplicaSetController(PodMaker):
    """Kubernetes' ReplicaSet controller."""

    kind = kinds.REPLICA_SET

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        owner = view.store.get(kinds.REPLICA_SET, key)
        if owner is None or owner.deleted is not None or not (template := template_of(owner)):
            return Plan()
        owned = self.owned_by[key]
        lacking = owner.body.spec.replicas - len(owned.active)
        if lacking < 0:
            return Plan([Delete(pod) for pod in least_needed(owned, -lacking)])
        names = islice(fresh_names(owner, f"{owner.name}-", owned, view.store.of(kinds.POD)), lacking)
        status = {"replicas": len(owned.active), "readyReplicas": owned.ready, "availableReplicas": owned.ready}
        return Plan([*(make_pod(owner, template, name) for name in names), *set_status(owner, status)])
