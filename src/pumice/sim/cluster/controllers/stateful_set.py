"""StatefulSets. A changed template applies to pods that are made later, as with the strategy `OnDelete`."""

from __future__ import annotations

from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.effects import Create, Delete, Effect
from pumice.api.operators import leader_worker_set
from pumice.api.wire import Json
from pumice.api.workloads import StatefulSet
from pumice.controllers.protocol import Plan, Ref, View
from pumice.controllers.writes import controller_key, set_status
from pumice.sim.cluster.controllers.owned_pods import PodMaker, make_pod, template_of


class StatefulSetController(PodMaker):
    """Kubernetes' StatefulSet controller."""

    kind = kinds.STATEFUL_SET

    def __init__(self) -> None:
        super().__init__()
        self._next: dict[str, int] = {}  # all pods below this ordinal run, so a set that grows one by one skips them

    def changed(self, old: Any, new: Any) -> list[str]:
        keys = super().changed(old, new)
        if old is None:
            return keys
        if new is None or (old.body.spec != new.body.spec if old.kind is self.kind else old.status.phase == "Running"):
            for key in keys:
                self._next.pop(key, None)
        return keys

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        owner = view.store.get(kinds.STATEFUL_SET, key)
        if owner is None or owner.deleted is not None or not (template := template_of(owner)):
            return Plan()
        spec, owned = owner.body.spec, self.owned_by[key]
        ordered = spec.pod_management_policy != "Parallel"
        ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
        effects: list[Effect] = []
        awaits: list[Ref] = []
        for ordinal in range(self._next.get(key, ordinals.start), ordinals.stop):
            name = f"{owner.name}-{ordinal}"
            pod = view.store.get(kinds.POD, f"{owner.namespace}/{name}")
            if pod is None:
                effects += _claims(view, owner, name) or [_pod(owner, template, name, ordinal)]
                awaits += _claim_refs(owner, name)
            elif controller_key(pod, self.kind) != key:
                awaits.append((kinds.POD, pod.key))
            elif pod.status.ended and pod.deleted is None:
                effects.append(Delete(pod))
            if ordered and (name not in owned.active or owned.active[name].status.phase != "Running"):
                self._next[key] = ordinal
                break
        else:
            wanted = {f"{owner.name}-{ordinal}" for ordinal in ordinals}
            surplus = sorted(owned.active.keys() - wanted, key=lambda name: (len(name), name), reverse=True)
            effects += [Delete(owned.active[name]) for name in surplus]
        status = {"replicas": len(owned.active), "readyReplicas": owned.ready, "availableReplicas": owned.ready}
        return Plan([*effects, *set_status(owner, status)], awaits=awaits)


def _claim_names(owner: StatefulSet, pod: str) -> dict[str, str]:
    """By the name of the volume."""
    return {each.metadata.name: f"{each.metadata.name}-{pod}" for each in owner.body.spec.volume_claim_templates}


def _claim_refs(owner: StatefulSet, pod: str) -> list[Ref]:
    return [(kinds.PERSISTENT_VOLUME_CLAIM, f"{owner.namespace}/{name}") for name in _claim_names(owner, pod).values()]


def _claims(view: View, owner: StatefulSet, pod: str) -> list[Effect]:
    """Those that a pod still lacks. They outlive the set."""
    kind, names = kinds.PERSISTENT_VOLUME_CLAIM, _claim_names(owner, pod)
    effects: list[Effect] = []
    for given in msgspec.json.decode(owner.raw)["spec"]["volumeClaimTemplates"] if names else ():
        name = names[given["metadata"]["name"]]
        if view.store.get(kind, f"{owner.namespace}/{name}") is None:
            metadata = given["metadata"] | {"name": name, "namespace": owner.namespace}
            effects.append(Create(kind, {"metadata": metadata, "spec": given.get("spec") or {}}))
    return effects


def _pod(owner: StatefulSet, template: Json, name: str, ordinal: int) -> Effect:
    if leader_worker_set.NAME in ((template.get("metadata") or {}).get("labels") or ()):
        template = leader_worker_set.as_admitted(template, owner.namespace, owner.name, ordinal)
    spec: Json = {"hostname": name}
    if owner.body.spec.service_name:
        spec["subdomain"] = owner.body.spec.service_name
    if claims := _claim_names(owner, name):
        given = (template.get("spec") or {}).get("volumes") or ()
        others = [each for each in given if str(each.get("name")) not in claims]
        own = [{"name": volume, "persistentVolumeClaim": {"claimName": claim}} for volume, claim in claims.items()]
        spec["volumes"] = own + others
    labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
    return make_pod(owner, template, name, spec, labels=labels)
