"""Deployments: a ReplicaSet for each template, and the roll from one to the next."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.effects import Create, Effect, Patch
from pumice.api.wire import Json
from pumice.api.workloads import Deployment, ReplicaSet
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import controller_key, owned_manifest, set_status
from pumice.sim.cluster.controllers.owned_pods import digest, template_of

_HASH_LABEL = "pod-template-hash"
_NOT_INHERITED = ("sim.pumice/", "kubectl.kubernetes.io/", "deployment.kubernetes.io/")


class DeploymentController:
    """Kubernetes' Deployment controller."""

    watches = (kinds.DEPLOYMENT, kinds.REPLICA_SET)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._sets: defaultdict[str, dict[str, ReplicaSet]] = defaultdict(dict)

    def changed(self, old: Any, new: Any) -> list[str]:
        if (obj := old or new).kind is kinds.DEPLOYMENT:
            return [obj.key]
        if was := controller_key(old, kinds.DEPLOYMENT):
            del self._sets[was][old.name]
        if now := controller_key(new, kinds.DEPLOYMENT):
            self._sets[now][new.name] = new
        return [key for key in (was, now) if key]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        deployment = view.store.get(kinds.DEPLOYMENT, key)
        if deployment is None or deployment.deleted is not None or not (template := template_of(deployment)):
            return Plan()
        sets = sorted(self._sets[key].values(), key=lambda each: (each.created, each.name))
        if not sets and deployment.body.status.replicas:
            return Plan()  # a dump that leaves out the ReplicaSets: a new one would double the pods
        current = next((each for each in sets if _unhashed(template_of(each)) == _unhashed(template)), None)
        if deployment.body.spec.paused and current is None:
            return Plan()
        older = [each for each in sets if each is not current]
        effects = _roll(view, deployment, template, current, older)
        ready = sum(each.body.status.ready_replicas for each in sets)
        status = {
            "replicas": sum(each.body.status.replicas for each in sets),
            "updatedReplicas": current and current.body.status.replicas,
            "readyReplicas": ready,
            "availableReplicas": ready,
        }
        return Plan(effects or set_status(deployment, status))


def _roll(
    view: View, deployment: Deployment, template: Json, current: ReplicaSet | None, older: list[ReplicaSet]
) -> list[Effect]:
    spec = deployment.body.spec
    wanted, old_size = spec.replicas, sum(each.body.spec.replicas for each in older)
    size = current.body.spec.replicas if current else 0
    if spec.strategy.type == "Recreate":
        if old_size or any(each.body.status.replicas for each in older):
            return [_scale(each, 0) for each in older if each.body.spec.replicas]
        surge = unavailable = 0
    else:
        rolling = spec.strategy.rolling_update
        surge = _share(rolling.max_surge, wanted, round_up=True)
        unavailable = _share(rolling.max_unavailable, wanted, round_up=False) or int(not surge)
    target = min(wanted, max(size, wanted + surge - old_size))
    if current is None:
        manifest = _new_set(deployment, template, target)
        taken = view.store.get(kinds.REPLICA_SET, f"{deployment.namespace}/{manifest['metadata']['name']}")
        return [] if taken else [Create(kinds.REPLICA_SET, manifest)]
    if target != size:
        return [_scale(current, target)]
    if inherited := {k: v for k, v in _inherited(deployment).items() if current.annotations.get(k) != v}:
        return [Patch(current, {"metadata": {"annotations": inherited}})]
    # Old pods go as far as leaves enough that are available, or will be.
    spare = old_size + min(current.body.status.ready_replicas, size) - (wanted - unavailable)
    oldest = next((each for each in older if each.body.spec.replicas), None)
    return [_scale(oldest, max(oldest.body.spec.replicas - spare, 0))] if oldest and spare > 0 else []


def _new_set(deployment: Deployment, template: Json, replicas: int) -> Json:
    label = {_HASH_LABEL: digest(template, 10)}
    metadata = template.get("metadata") or {}
    labels = (metadata.get("labels") or {}) | label
    selector = msgspec.json.decode(deployment.raw)["spec"].get("selector") or {}
    spec = {
        "replicas": replicas,
        "selector": selector | {"matchLabels": (selector.get("matchLabels") or {}) | label},
        "template": template | {"metadata": metadata | {"labels": labels}},
    }
    name = f"{deployment.name[:242]}-{label[_HASH_LABEL]}"
    annotations = _inherited(deployment)
    return owned_manifest(deployment, kinds.REPLICA_SET, name, {"spec": spec}, labels=labels, annotations=annotations)


def _inherited(deployment: Deployment) -> dict[str, str]:
    return {key: value for key, value in deployment.annotations.items() if not key.startswith(_NOT_INHERITED)}


def _unhashed(template: Json) -> Json:
    metadata = template.get("metadata") or {}
    labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key != _HASH_LABEL}
    return template | {"metadata": metadata | {"labels": labels}}


def _scale(replica_set: ReplicaSet, replicas: int) -> Effect:
    return Patch(replica_set, {"spec": {"replicas": replicas}})


def _share(given: int | str, whole: int, *, round_up: bool) -> int:
    if isinstance(given, int):
        return given
    percent = given.removesuffix("%")
    hundredths = whole * int(percent) if percent.isdecimal() else 0
    return (hundredths + 99 * round_up) // 100
