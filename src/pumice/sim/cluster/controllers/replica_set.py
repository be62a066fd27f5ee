"""ReplicaSets."""

from __future__ import annotations

from itertools import islice

from pumice.api import kinds
from pumice.api.effects import Delete
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import set_status
from pumice.sim.cluster.controllers.owned_pods import PodMaker, fresh_names, least_needed, make_pod, template_of


class ReplicaSetController(PodMaker):
    kind = kinds.REPLICA_SET
    needed_for = (kinds.REPLICA_SET, kinds.DEPLOYMENT)

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        owner = view.store.get(kinds.REPLICA_SET, key)
        if owner is None or owner.deleted is not None or not (template := template_of(owner)):
            return Plan()
        crew = self.crews[key]
        lacking = owner.body.spec.replicas - len(crew.active)
        if lacking < 0:
            return Plan([Delete(pod) for pod in least_needed(crew, -lacking)])
        names = islice(fresh_names(owner, f"{owner.name}-", crew, view.store.of(kinds.POD)), lacking)
        status = {"replicas": len(crew.active), "readyReplicas": crew.ready, "availableReplicas": crew.ready}
        return Plan([*(make_pod(owner, template, name) for name in names), *set_status(owner, status)])
