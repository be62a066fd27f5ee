"""What Kubernetes' node lifecycle and taint eviction controllers write about a node that is unreachable or down."""

from __future__ import annotations

from pumice.api.times import format_time
from pumice.api.wire import Json

BY_NODE_TAINT = {"reason": "DeletionByTaintManager", "message": "Taint manager: deleting due to NoExecute taint"}
BY_DEVICE_TAINT = {
    "reason": "DeletionByDeviceTaintManager",
    "message": "Device Taint manager: deleting due to NoExecute taint",
}

UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"

_READINESS = {
    "": {"status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status"},
    NOT_READY_TAINT: {"status": "False", "reason": "KubeletNotReady", "message": "The node has an outage."},
    UNREACHABLE_TAINT: {
        "status": "Unknown",
        "reason": "NodeStatusUnknown",
        "message": "Kubelet stopped posting node status.",
    },
}


def node_taints(node: Json, now: float, taint: str, *, was: str) -> Json:
    """A merge patch, as are the others here. A node that is ready has "" for its taint."""
    taints = [each for each in (node.get("spec") or {}).get("taints") or () if each.get("key") not in (taint, was)]
    if taint:
        taints += ({"key": taint, "effect": it, "timeAdded": format_time(now)} for it in ("NoSchedule", "NoExecute"))
    return {"spec": {"taints": taints or None}}


def node_readiness(node: Json, now: float, taint: str) -> Json:
    return _with_condition(node, now, {"type": "Ready"} | _READINESS[taint])


def pod_readiness(pod: Json, now: float, *, ready: bool) -> Json:
    """Its phase and its containers stay as the kubelet last reported them."""
    return _with_condition(pod, now, {"type": "Ready", "status": str(ready)})


def pod_eviction(pod: Json, now: float, why: Json) -> Json:
    return _with_condition(pod, now, {"type": "DisruptionTarget", "status": "True"} | why)


def tolerated_seconds(pod: Json, taint: str) -> float:
    """How long the pod may stay on a node with this taint. The first toleration that matches says."""
    for each in pod["spec"].get("tolerations") or ():
        matches = each.get("key") in (None, "", taint) and each.get("effect") in (None, "", "NoExecute")
        if matches and (each.get("operator") == "Exists" or not each.get("value")):
            seconds = each.get("tolerationSeconds")
            return max(seconds, 0) if isinstance(seconds, int) else float("inf")
    return 0


def _with_condition(document: Json, now: float, condition: Json) -> Json:
    given = (document.get("status") or {}).get("conditions") or ()
    others = [each for each in given if each.get("type") != condition["type"]]
    return {"status": {"conditions": [*others, condition | {"lastTransitionTime": format_time(now)}]}}
