"""What `kubectl apply` may change in a pod that exists."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from pumice.api.admission.pod_defaults import containers_of, fill
from pumice.api.admission.verdicts import require_none
from pumice.api.decoding import decode
from pumice.api.errors import FieldError
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.api.wire import Json

_SET_BY_THE_CLUSTER = ("nodeName", "priority", "priorityClassName", "overhead")
_MAY_CHANGE = "only images, activeDeadlineSeconds, added tolerations and removed schedulingGates may differ"


def update_pod(old: Pod, new: Pod) -> Pod:
    """`new`, with what admission and scheduling had given `old`. Raises `Invalid` if it changes what may not change."""
    document = msgspec.json.decode(new.raw)
    _carry_over(old.json()["spec"], document["spec"])
    merged = decode(POD, msgspec.json.encode(document))
    require_none(_check_changes(old, merged))
    return merged


def _carry_over(old: Json, new: Json) -> None:
    for key in _SET_BY_THE_CLUSTER:
        if key in old and not new.get(key):
            new[key] = old[key]
    if old.get("preemptionPolicy") == "Never":
        new["preemptionPolicy"] = "Never"
    if old.get("runtimeClassName"):
        fill(new, "nodeSelector", old.get("nodeSelector") or {})
    kept = old.get("tolerations") or []
    new["tolerations"] = kept + [each for each in new.get("tolerations") or () if each not in kept]
    for before, after in zip(containers_of(old), containers_of(new), strict=False):
        for side, amounts in (before.get("resources") or {}).items():
            if side in ("requests", "limits") and amounts:  # a LimitRange may have given these
                after["resources"] = after.get("resources") or {}
                fill(after["resources"], side, amounts)
    for key in ("affinity", "topologySpreadConstraints"):
        # Label keys are merged into selectors once, with the labels that the pod had when it was made.
        if b"atchLabelKeys" in msgspec.json.encode(old.get(key)) and not old.get("schedulingGates"):
            new[key] = old[key]


def _check_changes(old: Pod, new: Pod) -> Iterator[FieldError]:
    before, after = old.spec, new.spec
    gated = bool(before.gates)  # until its gates are lifted, a pod's choice of nodes may still be narrowed
    narrowable = (before.required_nodes, before.preferred_nodes) == (after.required_nodes, after.preferred_nodes)
    unchanged = {
        "spec.nodeName": old.node_name == new.node_name,
        "spec.schedulerName": before.scheduler_name == after.scheduler_name,
        "spec.priorityClassName": (before.priority_class, old.priority) == (after.priority_class, new.priority),
        "spec.runtimeClassName": before.runtime_class == after.runtime_class,
        "spec.containers": (before.containers, before.host_ports) == (after.containers, after.host_ports),
        "spec.resources": before.containers != after.containers or _pod_level(old) == _pod_level(new),
        "spec.nodeSelector": gated or narrowable,
        "spec.affinity": before.terms == after.terms,
        "spec.topologySpreadConstraints": before.hard_spread + before.soft_spread
        == after.hard_spread + after.soft_spread,
        "spec.resourceClaims": before.claims == after.claims,
        "spec.schedulingGroup": old.native_group == new.native_group,
        "spec.schedulingGates": set(after.gates) <= set(before.gates),
    }
    for field, same in unchanged.items():
        if not same:
            yield FieldError(field, f"cannot be changed in a pod that exists: {_MAY_CHANGE}")


def _pod_level(pod: Pod) -> object:
    return msgspec.json.decode(pod.raw)["spec"].get("resources") or None
