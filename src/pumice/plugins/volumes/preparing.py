"""Getting a placed pod's claims bound.

pumice only says what it chose: in a volume's `claimRef`, or in a claim's selected node. The volume controller and the
provisioners do the binding. Nothing written is ever undone, as it may have been acted on: it pins the next attempt.
"""

from __future__ import annotations

from pumice.api.effects import Create, Patch
from pumice.api.kinds import NODE, PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM
from pumice.api.storage import SELECTED_NODE, Claim, Volume, is_bound, is_free, is_kept_for, volume_binding_patch
from pumice.cluster.cluster import Cluster
from pumice.framework.steps import READY, Binding, Ref, Step
from pumice.plugins.volumes.migration import reach_of
from pumice.plugins.volumes.sites import selects
from pumice.plugins.volumes.storage import Choice, Storage, Volumes

_WAITING = Step()


def prepare_volumes(cluster: Cluster, allocation: Volumes, binding: Binding, timeout_seconds: int) -> Step:
    storage = cluster.shared(Storage)
    writes: list[Create | Patch] = []
    awaits: list[Ref] = []
    unbound = ""
    for choice in allocation.choices:
        claim = storage.claims.get(choice.claim)
        if claim is None or claim.uid != choice.uid or claim.deleted is not None:
            return _failure(f"PersistentVolumeClaim {choice.claim} was deleted")
        name = claim.body.spec.volume_name or choice.volume
        if is_bound(claim):
            step = _check(cluster, storage.volumes.get(name), binding)
        elif choice.volume:
            step = _reserve(storage.volumes.get(choice.volume), claim, choice, binding)
        else:
            step = _select_node(claim, choice, binding)
        if step.failure:
            return step
        writes += step.writes
        awaits += (PERSISTENT_VOLUME_CLAIM, claim.key), (PERSISTENT_VOLUME, name)
        unbound = unbound or ("" if step.ready else claim.key)
    deadline = binding.since + timeout_seconds
    if not unbound:
        return Step(ready=True, awaits=awaits)
    if binding.now >= deadline and binding.now > binding.since:
        return _failure(f"PersistentVolumeClaim {unbound} was not bound within {timeout_seconds} s")
    return Step(writes=writes, awaits=awaits, wake_at=max(deadline, binding.since + 1))


def _check(cluster: Cluster, volume: Volume | None, binding: Binding) -> Step:
    # The watch of volumes may lag behind that of claims. Until it shows the volume as taken, the pod must hold it.
    if volume is None or volume.body.spec.claim_ref is None:
        return _WAITING
    reach, node = reach_of(volume), cluster.store.of(NODE)[binding.node]
    is_migrated = node.name in cluster.shared(Storage).migrated.get(reach.plugin, ())
    if selects(reach.once_migrated if is_migrated else reach.nodes, node.labels):
        return READY
    return _failure(f"{volume!r} cannot be reached from node {node.name}")


def _reserve(volume: Volume | None, claim: Claim, choice: Choice, binding: Binding) -> Step:
    if volume is None or volume.deleted is not None:
        return _failure(f"PersistentVolume {choice.volume} was deleted")
    is_ours = is_kept_for(volume, claim)
    if (ref := volume.body.spec.claim_ref) is not None and is_ours and ref.uid:
        return _WAITING
    if not is_ours and (not is_free(volume) or (PERSISTENT_VOLUME, volume.key) in binding.wrote):
        return _failure(f"{volume!r} is no longer set aside for {claim!r}")
    return Step(writes=[Patch(volume, volume_binding_patch(volume, claim), if_unchanged=True)])


def _select_node(claim: Claim, choice: Choice, binding: Binding) -> Step:
    selected = claim.annotations.get(SELECTED_NODE)
    if selected == binding.node:
        return _WAITING
    if selected is not None:
        return _failure(f"{claim!r} is being provisioned for node {selected}")
    if choice.was_written or (PERSISTENT_VOLUME_CLAIM, claim.key) in binding.wrote:
        return _failure(f"the provisioner gave up on {claim!r} for node {binding.node}")
    return Step(writes=[Patch(claim, {"metadata": {"annotations": {SELECTED_NODE: binding.node}}}, if_unchanged=True)])


def _failure(why: str) -> Step:
    return Step(failure=f"binding volumes: {why}")
