"""The volume controller, a provisioner for every class that names one, and the controller of ephemeral volumes.

Provisioning takes no time and never fails.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pumice.api import kinds
from pumice.api.effects import Create, Delete, Effect, Patch
from pumice.api.job import Job
from pumice.api.kinds import PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, STORAGE_CLASS
from pumice.api.pod import Pod
from pumice.api.storage import (
    BIND_COMPLETED,
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    Claim,
    StorageClass,
    Volume,
    claim_reference,
    claimed_size,
    class_name,
    could_serve,
    default_class,
    is_bound,
    is_free,
    is_kept_for,
    volume_binding_patch,
    volume_size,
    wanted_labels,
    wants_default_class,
)
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.protocol import Plan, View
from pumice.plugins.volumes.migration import driver_of
from pumice.sim.cluster.server import ApiServer


class VolumeController:
    """Kubernetes' controller of volumes, with the provisioners.

    Its keys are those of claims, and the names of volumes, which have no slash.
    """

    watches = (PERSISTENT_VOLUME_CLAIM, PERSISTENT_VOLUME, STORAGE_CLASS)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._free: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)  # by class: sizes and names, in order
        self._kept: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by claim: the volumes that name it
        self._unserved: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by class: claims that found nothing
        # Only these release a volume: an input may well hold volumes without their claims.
        self._deleted_claims: set[str] = set()

    def changed(self, old: Any, new: Any) -> Iterable[str]:
        obj = new or old
        if obj.kind is STORAGE_CLASS:
            return [*self._unserved.pop(obj.name, ()), *self._unserved.pop("", ())]
        if obj.kind is PERSISTENT_VOLUME:
            return self._volume_changed(old, new)
        if new is None:
            self._deleted_claims.add(old.uid)
            return list(self._kept.get(old.key, ()))
        return () if is_bound(new) and new.body.status.phase == "Bound" else [new.key]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        if "/" not in key:
            volume = view.store.get(PERSISTENT_VOLUME, key)
            return Plan(self._reclaim(volume) if volume else ())
        claim = view.store.get(PERSISTENT_VOLUME_CLAIM, key)
        if claim is None or claim.deleted is not None:
            return Plan()
        if not (name := claim.body.spec.volume_name):
            return Plan(self.serve(view.store, claim))
        volume = view.store.get(PERSISTENT_VOLUME, name)
        if volume is not None and (is_kept_for(volume, claim) or (is_free(volume) and _suits(volume, claim))):
            self._take(volume)
            return Plan([*_bind(volume, claim), *self._free_the_spares(view.store, claim)])
        is_lost = volume is None and is_bound(claim) and claim.body.status.phase != "Lost"
        return Plan([_set_phase(claim, "Lost")] if is_lost else (), awaits=[(PERSISTENT_VOLUME, name)])

    def _volume_changed(self, old: Volume | None, new: Volume | None) -> list[str]:
        keys: list[str] = []
        if old is not None:
            self._take(old)
            if ref := old.body.spec.claim_ref:
                del self._kept[ref.key][old.name]
                keys += [ref.key] if new is None else []
        if new is None:
            return keys
        if ref := new.body.spec.claim_ref:
            self._kept[ref.key][new.name] = None
            return [ref.key] if old is None or old.body.spec.claim_ref != ref else []
        if not is_free(new):
            return [new.name]
        insort(self._free[class_name(new)], (volume_size(new), new.name))
        return list(self._unserved.pop(class_name(new), ()))

    def _free_the_spares(self, store: Store, claim: Claim) -> Iterator[Effect]:
        """A scheduler may have set a second volume aside for a claim, with a write that came late."""
        for name in self._kept.get(claim.key, ()):
            volume = store.of(PERSISTENT_VOLUME)[name]
            is_spare = name != claim.body.spec.volume_name and volume.body.status.phase == "Available"
            if is_spare and BOUND_BY_CONTROLLER in volume.annotations and is_kept_for(volume, claim):
                undo = {"metadata": {"annotations": {BOUND_BY_CONTROLLER: None}}, "spec": {"claimRef": None}}
                yield Patch(volume, undo)

    def _take(self, volume: Volume) -> None:
        """Done as soon as a volume is chosen, so that the other claims of the same instant pass it over."""
        if is_free(volume):
            free, entry = self._free[class_name(volume)], (volume_size(volume), volume.name)
            if free[(index := bisect_left(free, entry)) : index + 1] == [entry]:
                del free[index]

    def serve(self, store: Store, claim: Claim) -> Sequence[Effect]:
        volumes, classes, name = store.of(PERSISTENT_VOLUME), store.of(STORAGE_CLASS), class_name(claim)
        for volume in [volumes[each] for each in self._kept.get(claim.key, ())]:
            if is_kept_for(volume, claim) and could_serve(volume, claim):
                return _bind(volume, claim)
        storage_class, node = classes.get(name), claim.annotations.get(SELECTED_NODE)
        waits = storage_class is not None and storage_class.body.waits_for_consumer
        if waits and node is None:
            return []
        free = [] if waits else self._free[name]
        for index in range(bisect_left(free, (claimed_size(claim), "")), len(free)):
            if _suits(volume := volumes[free[index][1]], claim):
                del free[index]
                return _bind(volume, claim)
        if wants_default_class(claim) and (default := default_class(classes)):
            return [Patch(claim, {"spec": {"storageClassName": default}})]
        if storage_class is not None and storage_class.body.can_provision and claim.body.spec.selector is None:
            return [Create(PERSISTENT_VOLUME, _provisioned(store, claim, storage_class, node or ""))]
        self._unserved[name][claim.key] = None
        return []

    def _reclaim(self, volume: Volume) -> list[Effect]:
        ref, phase = volume.body.spec.claim_ref, volume.body.status.phase
        if ref is None:
            return [_set_phase(volume, "Available")] if phase != "Available" else []
        if ref.uid not in self._deleted_claims or phase == "Released":
            return []
        goes = volume.body.spec.persistent_volume_reclaim_policy == "Delete"
        return [Delete(volume) if goes else _set_phase(volume, "Released")]


class EphemeralController:
    """The controller that makes the claims of a pod's ephemeral volumes."""

    watches = (kinds.POD, PERSISTENT_VOLUME_CLAIM)
    wants_unowned_pods = True
    first_keys = ()

    def changed(self, old: Any, new: Any) -> Iterable[str]:
        volumes = new.spec.volumes if old is None and new.kind is kinds.POD else None
        return [new.key] if volumes is not None and any(use.is_ephemeral for use in volumes.claims) else ()

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        pod = view.store.get(kinds.POD, key)
        if pod is None or pod.deleted is not None:
            return Plan()
        effects, awaits = [], []
        for manifest in _ephemeral_claims(pod):
            claim = view.store.get(PERSISTENT_VOLUME_CLAIM, f"{pod.namespace}/{manifest['metadata']['name']}")
            if claim is None:
                effects.append(Create(PERSISTENT_VOLUME_CLAIM, manifest))
            elif claim.controller is None or claim.controller.uid != pod.uid:
                awaits.append((claim.kind, claim.key))
        return Plan(effects, awaits=awaits)


def make_claims(server: ApiServer, job: Job, planned: Iterable[Pod]) -> None:
    """Makes the claims that a Job and its pods would get, for a question that runs no controllers.

    Those that do not wait for a pod are provisioned, but take no free volume: each job is judged alone.
    """
    manifests = [
        {"metadata": {"name": name, "namespace": job.namespace}, "spec": volume.volume_claim}
        for name, volume in zip(ResolvedJob(job).claims, job.body.spec.volumes, strict=True)
        if volume.volume_claim is not None
        and server.store.get(PERSISTENT_VOLUME_CLAIM, f"{job.namespace}/{name}") is None
    ]
    controller = VolumeController()
    for manifest in [*manifests, *(each for pod in planned for each in _ephemeral_claims(pod))]:
        if earlier := server.store.get(PERSISTENT_VOLUME_CLAIM, f"{job.namespace}/{manifest['metadata']['name']}"):
            server.remove(earlier)
        claim: Any = server.post(PERSISTENT_VOLUME_CLAIM, manifest)
        for create in (each for each in controller.serve(server.store, claim) if isinstance(each, Create)):
            volume: Any = server.post(create.kind, create.manifest)
            for patch in _bind(volume, claim):
                server.patch(patch.target, patch.patch, status=patch.status)


def _ephemeral_claims(pod: Pod) -> Iterator[Json]:
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    for volume in pod.json()["spec"]["volumes"] if pod.spec.volumes else ():
        if template := (volume.get("ephemeral") or {}).get("volumeClaimTemplate"):
            own = {"name": f"{pod.name}-{volume['name']}", "namespace": pod.namespace, "ownerReferences": [owner]}
            yield {"metadata": (template.get("metadata") or {}) | own, "spec": template.get("spec") or {}}


def _suits(volume: Volume, claim: Claim) -> bool:
    selector = wanted_labels(claim)
    return (
        could_serve(volume, claim)
        and class_name(volume) == class_name(claim)
        and set(claim.body.spec.access_modes) <= set(volume.body.spec.access_modes)
        and (selector is None or selector.matches(volume.labels))
    )


def _set_phase(obj: Claim | Volume, phase: str, **more: Any) -> Patch:
    return Patch(obj, {"status": {"phase": phase, **more}}, status=True)


def _bind(volume: Volume, claim: Claim) -> list[Patch]:
    effects = []
    spec = volume.body.spec
    if spec.claim_ref is None or not spec.claim_ref.uid:
        effects.append(Patch(volume, volume_binding_patch(volume, claim)))
    if volume.body.status.phase != "Bound":
        effects.append(_set_phase(volume, "Bound"))
    if not is_bound(claim):
        marks = {BIND_COMPLETED: "yes"} | ({} if claim.body.spec.volume_name else {BOUND_BY_CONTROLLER: "yes"})
        effects.append(Patch(claim, {"metadata": {"annotations": marks}, "spec": {"volumeName": volume.name}}))
    if claim.body.status.phase != "Bound":
        effects.append(_set_phase(claim, "Bound", accessModes=list(spec.access_modes), capacity=spec.capacity))
    return effects


def _provisioned(store: Store, claim: Claim, storage_class: StorageClass, node: str) -> Json:
    wanted, name = claim.body.spec, f"pvc-{claim.uid}"
    spec: Json = {
        "capacity": {"storage": wanted.resources.requests.get("storage", 1)},
        "accessModes": list(wanted.access_modes),
        "volumeMode": wanted.volume_mode,
        "storageClassName": storage_class.name,
        "persistentVolumeReclaimPolicy": storage_class.body.reclaim_policy,
        "csi": {"driver": driver_of(storage_class), "volumeHandle": name},
        "claimRef": claim_reference(claim),
    }
    if wanted.volume_attributes_class_name:
        spec["volumeAttributesClassName"] = wanted.volume_attributes_class_name
    if topology := _topology(store, storage_class, node):
        term = [{"key": key, "operator": "In", "values": [value]} for key, value in topology.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": term}]}}
    annotations = {"pv.kubernetes.io/provisioned-by": storage_class.body.provisioner}
    return {"metadata": {"name": name, "annotations": annotations}, "spec": spec, "status": {"phase": "Bound"}}


def _topology(store: Store, storage_class: StorageClass, node_name: str) -> dict[str, str]:
    """Where a new volume is: with its node, as far as the driver or the class tells nodes apart."""
    allowed = [term.match_label_expressions for term in storage_class.body.allowed_topologies]
    if (node := store.get(kinds.NODE, node_name)) is None:
        return {each.key: each.values[0] for term in allowed[:1] for each in term if each.values}
    csi_node = store.get(kinds.CSI_NODE, node_name)
    drivers = csi_node.body.spec.drivers or () if csi_node else ()
    keys = [key for each in drivers if each.name == driver_of(storage_class) for key in each.topology_keys or ()]
    keys = keys or [each.key for term in allowed for each in term]
    return {key: node.labels[key] for key in keys if key in node.labels}
