"""The device plugins of all nodes. Each serves a pod the moment that it is bound, and unlocks its node."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pumice.api.kinds import NODE
from pumice.sim.cluster.server import ApiServer

_SERVED_TIME = "18446744073709551615"
_HAMI_LOCK = "hami.io/mutex.lock"


def serve(server: ApiServer, node_name: str, annotations: Mapping[str, str]) -> dict[str, str]:
    """Returns the annotations that the plugin would set on a pod that comes with these."""
    changes: dict[str, str] = {}
    locks = []
    if annotations.get("volcano.sh/bind-phase") == "allocating":
        changes["volcano.sh/devices-to-allocate"] = _emptied(annotations.get("volcano.sh/devices-to-allocate", ""))
        changes |= {"volcano.sh/bind-phase": "success", "volcano.sh/vgpu-time": _SERVED_TIME}
        locks.append("hamivgpu")
    if annotations.get("hami.io/bind-phase") == "allocating":
        changes |= {key: _emptied(text) for key, text in annotations.items() if key.endswith("-devices-to-allocate")}
        changes["hami.io/bind-phase"] = "success"
        locks.append(_HAMI_LOCK)
    if "volcano.sh/gpu-index" in annotations:
        changes["volcano.sh/gpu-assigned"] = "true"
        locks.append("gpu")
    if chips := annotations.get("huawei.com/npu-core"):
        changes["predicate-time"] = _SERVED_TIME
        if "huawei.com/AscendReal" not in annotations:
            # Which vGroup a slice lands in is the hardware's choice, so none is named.
            changes["huawei.com/AscendReal"] = f"Ascend310P-{chips}"
    node = server.store.get(NODE, node_name)
    if node is not None and not node.annotations.keys().isdisjoint(locks):
        server.patch(node, {"metadata": {"annotations": dict.fromkeys(locks)}})
    return changes


def _emptied(device_list: str) -> str:
    return re.sub(r"[^;]+", "", device_list)
