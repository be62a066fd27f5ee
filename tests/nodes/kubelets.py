"""Three sorts of kubelet behind one interface: real ones, the stand-ins, and the simulator's.

Each has a node n1 with four GPUs. `start` makes a pod and binds it there, and `next_pod` and `last_pod` follow
what a watch then shows of it.
"""

import json
import time
from collections import deque
from contextlib import contextmanager

from pumice.api import kinds
from pumice.api.effects import Bind, Create, Delete, Patch
from pumice.api.manifests import Manifests
from pumice.sim.cluster.documents import document_of
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Removed, object_of
from pumice.sim.input.script import Script
from testbed.nodes.node import GPUS
from tests.support.live import eventually
from tests.support.manifests import node

_PATIENCE_SECONDS = 120


class Kubelet:
    """What the three share. A subclass gives `_events`, which yields whether the pod has gone, and the pod."""

    def next_pod(self, wanted):
        """The next form of the pod of which `wanted` is true."""
        for has_gone, pod in self._events():
            assert not has_gone, f"the pod went as {pod}"
            if wanted(pod):
                return pod
        raise AssertionError("the pod never came to that")

    def last_pod(self):
        """The pod as it is when it goes."""
        return next(pod for has_gone, pod in self._events() if has_gone)

    def break_gpus(self):
        self._annotate_node({"sim.pumice/refuse-pods": "always"})

    @contextmanager
    def unreachable(self):
        self._annotate_node({"sim.pumice/unreachable": "true"})
        yield
        self._annotate_node({"sim.pumice/unreachable": None})


class Live(Kubelet):
    def __init__(self, cluster):
        self._cluster, self._watch = cluster, None

    def start(self, pod):
        [self._pod] = self._cluster.create(pod)
        name, version = self._pod["metadata"]["name"], self._pod["metadata"]["resourceVersion"]
        pods = "/api/v1/namespaces/default/pods"
        query = f"watch=1&fieldSelector=metadata.name%3D{name}&resourceVersion={version}"
        self._watch = self._cluster.plane.stream(f"{pods}?{query}", timeout=_PATIENCE_SECONDS)
        binding = {"metadata": {"name": name}, "target": {"name": "n1"}}
        self._cluster.plane.request("POST", f"{pods}/{name}/binding", binding)

    def delete(self):
        self._cluster.delete("Pod", self._pod["metadata"]["name"])

    def node(self):
        return self._cluster.get("Node", "n1")

    def exists_after(self, seconds):
        time.sleep(seconds)
        return self._cluster.get("Pod", self._pod["metadata"]["name"]) is not None

    def close(self):
        if self._watch:
            self._watch.close()

    def _events(self):
        return ((event["type"] == "DELETED", event["object"]) for event in map(json.loads, self._watch))


class Real(Live):
    def break_gpus(self):
        self._cluster.nodes["n1"].set_unhealthy_gpus(GPUS)
        eventually(lambda: self.node()["status"]["allocatable"]["nvidia.com/gpu"] == "0")

    def unreachable(self):
        return self._cluster.unreachable("n1")


class StandIn(Live):
    def __init__(self, cluster):
        super().__init__(cluster)
        cluster.create(node("n1", gpus=GPUS))

    def break_gpus(self):
        super().break_gpus()
        self._cluster.patch("Node", "n1", {"status": {"capacity": {"hugepages-2Mi": None}}}, status=True)
        eventually(lambda: "hugepages-2Mi" in self.node()["status"]["capacity"])  # so they have seen the change

    def _annotate_node(self, annotations):
        self._cluster.patch("Node", "n1", {"metadata": {"annotations": annotations}})


class Simulated(Kubelet):
    def __init__(self):
        script = Script(Manifests())
        self._fake_cluster, self._unread = FakeCluster(script), deque()
        self._fake_cluster.advance(script.start)
        self._node = self._fake_cluster.perform(Create(kinds.NODE, node("n1", gpus=GPUS)))

    def start(self, pod):
        self._pod = self._fake_cluster.perform(Create(kinds.POD, pod))
        self._fake_cluster.perform(Bind(self._pod, "n1"))

    def delete(self):
        self._fake_cluster.perform(Delete(self._pod))

    def node(self):
        return document_of(self._fake_cluster.server.current(self._node))

    def exists_after(self, seconds):
        self._fake_cluster.advance(self._fake_cluster.server.now + seconds)
        return self._fake_cluster.server.store.get(kinds.POD, self._pod.key) is not None

    def close(self):
        pass

    def _annotate_node(self, annotations):
        self._fake_cluster.perform(Patch(self._node, {"metadata": {"annotations": annotations}}))

    def _events(self):
        for _ in range(_PATIENCE_SECONDS):
            self._unread += (each for each in self._fake_cluster.take_changes() if object_of(each).kind is kinds.POD)
            while self._unread:
                change = self._unread.popleft()
                yield isinstance(change, Removed), document_of(object_of(change))
            self._fake_cluster.advance(self._fake_cluster.server.now + 1)
