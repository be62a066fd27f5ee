"""VolumeBinding: bound volumes must be within a node's reach, and claims that waited for a pod get theirs."""

from __future__ import annotations

from typing import NamedTuple

from pumice.api.kinds import CSI_DRIVER, STORAGE_CLASS
from pumice.api.pod import Pod
from pumice.api.pod_volumes import ClaimUse
from pumice.api.selectors import NodeSelector
from pumice.api.storage import (
    SELECTED_NODE,
    Claim,
    class_name,
    could_serve,
    is_bound,
    is_kept_for,
    reachable_from,
)
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Allocator
from pumice.framework.steps import Binding, Step
from pumice.plugins.volumes.migration import EVERYWHERE, Reach, reach_of
from pumice.plugins.volumes.pool import Want
from pumice.plugins.volumes.preparing import prepare_volumes
from pumice.plugins.volumes.sites import selects
from pumice.plugins.volumes.storage import Choice, Storage, Volumes

DEFAULT_TIMEOUT_SECONDS = 600

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_LOST = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class _Kept(NamedTuple):
    """A volume that is set aside for a claim."""

    name: str
    nodes: NodeSelector | None


class _Demand(NamedTuple):
    """An unbound claim."""

    shared_as: str  # its key, unless it is private
    storage_class: str
    want: Want
    selected_node: str | None
    kept: _Kept | None
    can_provision: bool
    allowed_nodes: NodeSelector | None
    minds_capacity: bool


class Claims(NamedTuple):
    """What a pod's PersistentVolumeClaims require of a node."""

    bound: tuple[Reach, ...] = ()  # as far as the first whose volume is missing
    has_lost_one: bool = False
    unbound: tuple[_Demand, ...] = ()  # in the order in which they are served
    refusal: str = ""


class VolumeBinding(Allocator[Claims]):
    """The allocator of PersistentVolumes."""

    name = "VolumeBinding"
    reads = Reads.NODE_LABELS
    kinds = (STORAGE_CLASS, CSI_DRIVER)
    by_template = True
    staged = Volumes

    def __init__(self, cluster: Cluster, args: int | None = None) -> None:
        super().__init__(cluster)
        self._storage = cluster.shared(Storage)
        self._drivers = cluster.store.of(CSI_DRIVER)
        self._timeout_seconds = DEFAULT_TIMEOUT_SECONDS if args is None else args

    def ask(self, pod: Pod) -> Claims | None:
        if pod.spec.volumes is None:
            return None
        storage, uses = self._storage, pod.spec.volumes.claims
        for use in uses:
            if refusal := _unusable(use, storage.claims.get(use.key), pod):
                return Claims(refusal=refusal)
        bound: dict[Reach, None] = {}
        has_lost_one = False
        for claim in [storage.claims[use.key] for use in uses]:
            if not is_bound(claim):
                storage_class = storage.classes.get(class_name(claim))
                if claim.body.spec.volume_name or storage_class is None or not storage_class.body.waits_for_consumer:
                    return Claims(refusal="pod has unbound immediate PersistentVolumeClaims")
            elif (volume := storage.volumes.get(claim.body.spec.volume_name)) is None:
                has_lost_one = True
            elif not has_lost_one and (reach := reach_of(volume)) != EVERYWHERE:
                bound[reach] = None
        unbound = tuple([demand for demand, _ in self._demands(pod)])
        return Claims(tuple(bound), has_lost_one, unbound) if bound or has_lost_one or unbound else None

    def is_wide(self, ask: Claims) -> bool:
        return bool(ask.unbound)

    def refuse(self, ask: Claims) -> str | None:
        return ask.refusal or None

    def concerns(self, ask: Claims, pod: Pod) -> bool:
        return pod.spec.volumes is not None and pod.uid not in self.cluster.placements.by_uid

    def reject(self, ask: Claims, nodes: Nodes) -> dict[str, Mask]:
        out_of_reach = nodes.none()
        for reach in ask.bound:
            out_of_reach |= ~self._reached(reach, nodes)
        reasons = {_OUT_OF_REACH: out_of_reach}
        if ask.unbound:
            reasons[_NO_VOLUME], reasons[_NO_SPACE] = self._unserved(ask.unbound, nodes)
        if ask.has_lost_one:
            reasons[_LOST] = ~out_of_reach
        return reasons

    def allocate(self, ask: Claims, pod: Pod, row: int) -> Volumes | None:
        if not ask.unbound:
            return None
        node, claims = self.cluster.nodes.objects[row], [claim for _, claim in self._demands(pod)]
        assert node is not None
        demands = self._as_assumed(ask.unbound)
        volumes = [each.kept.name if each.kept and selects(each.kept.nodes, node.labels) else "" for each in demands]
        for storage_class, indices in _seeking(demands).items():
            chosen = self._storage.pools[storage_class].choose(tuple([demands[each].want for each in indices]), row)
            for index, name in zip(indices, chosen, strict=True):
                volumes[index] = name
        choices = [
            Choice(claim.key, claim.uid, volume, was_written=not volume and SELECTED_NODE in claim.annotations)
            for claim, volume in zip(claims, volumes, strict=True)
        ]
        return Volumes(tuple(choices))

    def prepare(self, allocation: Volumes, binding: Binding) -> Step:
        return prepare_volumes(self.cluster, allocation, binding, self._timeout_seconds)

    def _demands(self, pod: Pod) -> list[tuple[_Demand, Claim]]:
        assert pod.spec.volumes is not None
        claims = [self._storage.claims[key] for key in dict.fromkeys([use.key for use in pod.spec.volumes.claims])]
        demands = [(self._demand(claim, pod), claim) for claim in claims if not is_bound(claim)]
        if len(demands) > 1:
            demands.sort(key=lambda each: each[0].want.size if each[0].selected_node is None else -1)
        return demands

    def _demand(self, claim: Claim, pod: Pod) -> _Demand:
        storage, name = self._storage, class_name(claim)
        storage_class, selected_node = storage.classes[name].body, claim.annotations.get(SELECTED_NODE)
        driver, kept = self._drivers.get(storage_class.provisioner), None
        for volume in [storage.volumes[each] for each in sorted(storage.kept.get(claim.key, ()), reverse=True)]:
            if selected_node is None and class_name(volume) == name and is_kept_for(volume, claim):
                kept = _Kept(volume.name, reachable_from(volume)) if could_serve(volume, claim) else kept
        return _Demand(
            "" if storage.is_private(claim.key, pod) else claim.key,
            name,
            Want.of(claim),
            selected_node,
            kept,
            storage_class.can_provision,
            storage_class.allowed_nodes(),
            driver is not None and driver.body.spec.storage_capacity,
        )

    def _as_assumed(self, demands: tuple[_Demand, ...]) -> list[_Demand]:
        """A claim gets what another pod that shares it was allocated, whether or not that is written yet."""
        storage, resolved = self._storage, list(demands)
        storage.catch_up()
        for index, demand in enumerate(demands):
            if assumptions := storage.assumed.get(demand.shared_as):
                choice, row = next(iter(assumptions.values()))
                if not choice.volume:
                    resolved[index] = demand._replace(selected_node=self.cluster.nodes.names[row], kept=None)
                elif (volume := storage.volumes.get(choice.volume)) is not None:
                    kept = _Kept(volume.name, reachable_from(volume))
                    resolved[index] = demand._replace(selected_node=None, kept=kept, can_provision=False)
        return resolved

    def _unserved(self, unbound: tuple[_Demand, ...], nodes: Nodes) -> tuple[Mask, Mask]:
        """The nodes on which some claim can get no volume, and those on which there is no space to make one."""
        storage, demands = self._storage, self._as_assumed(unbound)
        served = {index: _matching(each.kept.nodes, nodes) for index, each in enumerate(demands) if each.kept}
        for name, indices in _seeking(demands).items():
            if pool := storage.pools.get(name):
                masks = pool.served(tuple([demands[index].want for index in indices]))
                served.update({index: mask[nodes.rows] for index, mask in zip(indices, masks, strict=True)})
        no_volume, no_space = nodes.none(), nodes.none()
        for demand in demands:
            if demand.selected_node is not None:
                no_volume |= ~nodes.named([demand.selected_node])
        for index, demand in enumerate(demands):
            to_make = ~(no_volume | no_space | served[index]) if index in served else ~(no_volume | no_space)
            if not demand.can_provision:
                no_volume |= to_make
                continue
            if demand.allowed_nodes is not None:
                no_volume |= to_make & ~nodes.matching_any(demand.allowed_nodes)
            if demand.minds_capacity:
                largest = storage.capacities[demand.storage_class].largest()[nodes.rows]
                no_space |= to_make & ~no_volume & (largest < demand.want.size)
        return no_volume, no_space

    def _reached(self, reach: Reach, nodes: Nodes) -> Mask:
        reached = _matching(reach.nodes, nodes)
        if names := self._storage.migrated.get(reach.plugin):
            migrated = nodes.named(names)
            reached = (reached & ~migrated) | (_matching(reach.once_migrated, nodes) & migrated)
        return reached


def _unusable(use: ClaimUse, claim: Claim | None, pod: Pod) -> str:
    if claim is None:
        waiting = f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{use.name}"'
        return waiting if use.is_ephemeral else f'persistentvolumeclaim "{use.name}" not found'
    if claim.body.status.phase == "Lost":
        volume = claim.body.spec.volume_name
        return f'persistentvolumeclaim "{use.name}" bound to non-existent persistentvolume "{volume}"'
    if claim.deleted is not None:
        return f'persistentvolumeclaim "{use.name}" is being deleted'
    if use.is_ephemeral and not ((owner := claim.controller) and owner.uid == pod.uid):
        return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    return ""


def _seeking(demands: list[_Demand]) -> dict[str, list[int]]:
    """By class, the positions of the claims that may have any free volume."""
    seeking: dict[str, list[int]] = {}
    for index, demand in enumerate(demands):
        if demand.selected_node is None and demand.kept is None:
            seeking.setdefault(demand.storage_class, []).append(index)
    return seeking


def _matching(selector: NodeSelector | None, nodes: Nodes) -> Mask:
    return ~nodes.none() if selector is None else nodes.matching_any(selector)
