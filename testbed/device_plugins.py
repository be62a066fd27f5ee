"""Stand-ins for kubelets with device plugins.

As on a real node, the kubelet admits pods one by one and tells the plugin only how many devices a container wants. The
plugin works out whose they are from the API server, in the way that its real counterpart does.
"""

import random
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from testbed.cluster import Cluster
from testbed.control_plane import REQUEST_ERRORS

Pod = dict[str, Any]

_SERVED = "18446744073709551615"
_HAMI_LOCK = "hami.io/mutex.lock"
_POLL_SECONDS = 0.1


class DevicePlugins:
    """A context manager. `served` has, for each container by POD/CONTAINER, the pod picked and the devices given."""

    def __init__(self, cluster: Cluster) -> None:
        self.served: dict[str, tuple[str, str] | None] = {}
        self._cluster = cluster
        self._admitted: set[str] = set()
        self._dice = random.Random(0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._admit_pods, daemon=True)
        self._plugins: dict[str, Callable[[str, int], tuple[str, str] | None]] = {
            "volcano.sh/vgpu-number": self._vgpu,
            "volcano.sh/gpu-memory": lambda node, amount: self._gpushare(node, amount, "volcano.sh/gpu-memory"),
            "volcano.sh/gpu-number": lambda node, amount: self._gpushare(node, amount, "volcano.sh/gpu-number"),
            "nvidia.com/gpu": lambda node, _: self._hami(node, "vgpu"),
            "huawei.com/Ascend310P": lambda node, _: self._hami(node, "Ascend310P"),
            "huawei.com/npu-core": self._mindcluster,
        }

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _admit_pods(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            with suppress(*REQUEST_ERRORS):
                pods = [pod for pod in self._pods() if _node(pod) and pod["metadata"]["uid"] not in self._admitted]
                self._dice.shuffle(pods)  # a kubelet does not admit pods in the order in which they were bound
                for pod in pods:
                    self._admit(pod)

    def _admit(self, pod: Pod) -> None:
        self._admitted.add(pod["metadata"]["uid"])
        for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
            for resource, amount in container["resources"].get("limits", {}).items():
                if plugin := self._plugins.get(resource):
                    self.served[f"{_name(pod)}/{container['name']}"] = plugin(_node(pod), int(amount))
        self._cluster.patch("Pod", _name(pod), {"status": {"phase": "Running"}}, status=True)

    def _vgpu(self, node: str, count: int) -> tuple[str, str] | None:
        """Of all pods in the cluster, bound or not, that name the node and have so many entries: the earliest."""
        key = "volcano.sh/devices-to-allocate"
        named = (pod for pod in self._pods() if _said(pod, "volcano.sh/vgpu-node") == node)
        fitting = (pod for pod in named if _said(pod, key).count(":") == count)
        if (pod := min(fitting, key=lambda pod: int(_said(pod, "volcano.sh/vgpu-time")), default=None)) is None:
            return None
        given, left = _first_segment(_said(pod, key))
        self._annotate(pod, {key: left, "volcano.sh/vgpu-time": _SERVED, "volcano.sh/bind-phase": "success"})
        self._unlock(node, "hamivgpu")
        return _name(pod), given

    def _gpushare(self, node: str, amount: int, resource: str) -> tuple[str, str] | None:
        """The oldest pending pod on the node that is not assigned, and has a container that asks for so much."""
        fitting = (
            pod
            for pod in self._pods()
            if _node(pod) == node and _is_pending(pod) and _said(pod, "volcano.sh/gpu-assigned") != "true"
            if any(each["resources"]["limits"].get(resource) == str(amount) for each in pod["spec"]["containers"])
        )
        if (pod := min(fitting, key=lambda pod: int(_said(pod, "volcano.sh/predicate-time")), default=None)) is None:
            return None
        self._annotate(pod, {"volcano.sh/gpu-assigned": "true"})
        self._unlock(node, "gpu")
        return _name(pod), _said(pod, "volcano.sh/gpu-index")

    def _hami(self, node: str, word: str) -> tuple[str, str] | None:
        """The pod that the lock names, or else the first pending one of the node, served or not."""
        key, holder = f"hami.io/{word}-devices-to-allocate", _said(self._cluster.get("Node", node), _HAMI_LOCK)
        fitting = (
            pod
            for pod in self._pods()
            if (_name(pod) == holder.split(",")[2] if holder.count(",") == 2 else _awaits_hami(pod, node))
        )
        if (pod := next(fitting, None)) is None:
            return None
        given, left = _first_segment(_said(pod, key))
        self._annotate(pod, {key: left})
        if "," not in left:
            self._annotate(pod, {"hami.io/bind-phase": "success"})
            self._unlock(node, _HAMI_LOCK)
        return _name(pod), given

    def _mindcluster(self, node: str, cores: int) -> tuple[str, str] | None:
        """The oldest pod on the node whose annotation stands for so many cores."""
        key = "huawei.com/npu-core"
        fitting = (pod for pod in self._pods() if _node(pod) == node and _cores(_said(pod, key)) == cores)
        if (pod := min(fitting, key=lambda pod: int(_said(pod, "predicate-time")), default=None)) is None:
            return None
        self._annotate(pod, {"predicate-time": _SERVED})
        self._annotate(pod, {"huawei.com/AscendReal": f"Ascend310P-{cores}c-100-{_said(pod, key)[0]}_0"})
        return _name(pod), _said(pod, key)

    def _pods(self) -> list[Pod]:
        return self._cluster.all("Pod", "default")

    def _annotate(self, pod: Pod, annotations: dict[str, str]) -> None:
        self._cluster.patch("Pod", _name(pod), {"metadata": {"annotations": annotations}})

    def _unlock(self, node: str, key: str) -> None:
        self._cluster.patch("Node", node, {"metadata": {"annotations": {key: None}}})


def _name(pod: Pod) -> str:
    return pod["metadata"]["name"]


def _node(pod: Pod) -> str:
    return pod["spec"].get("nodeName", "")


def _said(obj: Pod, key: str) -> str:
    return obj["metadata"].get("annotations", {}).get(key, "")


def _is_pending(pod: Pod) -> bool:
    return pod["status"]["phase"] == "Pending"


def _awaits_hami(pod: Pod, node: str) -> bool:
    is_own = _node(pod) == _said(pod, "hami.io/vgpu-node") == node
    return is_own and _is_pending(pod) and _said(pod, "hami.io/bind-phase") in ("allocating", "success")


def _first_segment(text: str) -> tuple[str, str]:
    """The first that is not empty, and the list without it."""
    first = next(filter(None, text.split(";")), "")
    return first, text.replace(first, "", 1)


def _cores(text: str) -> int:
    return int(slice_[1]) if (slice_ := re.search(r"-vir0(\d)", text)) else 8 * len(text.split(",")) * bool(text)
