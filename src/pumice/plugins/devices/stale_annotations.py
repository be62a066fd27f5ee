"""Device annotations that must not stay on a pod, because a device plugin would act on them; and HAMi's label."""

from __future__ import annotations

from pumice.api.effects import Patch
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.plugins.devices.adapters import vgpu
from pumice.plugins.devices.adapters.hami_wire import NODE_KEY
from pumice.plugins.devices.inventory import Inventory

_LONGEST_LABEL = 63


def stale_annotations_patch(inventory: Inventory, pod: Pod) -> Patch | None:
    """For a pod that is not bound, or has ended: the patch that removes them and touches nothing else."""
    if inventory.written_keys.isdisjoint(pod.annotations) and NODE_KEY not in pod.labels:
        return None
    metadata: Json = {}
    if not pod.node_name:
        if stale := sorted(inventory.written_keys.intersection(pod.annotations)):
            metadata["annotations"] = dict.fromkeys(stale)
        if NODE_KEY in pod.labels:
            metadata["labels"] = {NODE_KEY: None}
    elif pod.status.ended and vgpu.NAME in inventory.pools and "," in pod.annotations.get(vgpu.TO_ALLOCATE, ""):
        # That plugin looks at neither a pod's node nor its phase, so it would give these cards to the next container.
        metadata["annotations"] = {vgpu.TO_ALLOCATE: ""}
    # Conditional, so that it can never land after a binding and take the new annotations with it.
    return Patch(pod, {"metadata": metadata}, if_unchanged=True) if metadata else None


def node_label_patch(pod: Pod) -> Patch | None:
    """HAMi's monitor finds its node's pods by a label. A binding carries only annotations, so the label follows."""
    node = pod.node_name
    if pod.annotations.get(NODE_KEY) != node or pod.labels.get(NODE_KEY) == node or len(node) > _LONGEST_LABEL:
        return None
    return Patch(pod, {"metadata": {"labels": {NODE_KEY: node}}})
