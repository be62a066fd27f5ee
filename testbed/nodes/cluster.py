"""The control plane and the two nodes together."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from testbed.binaries import SetupError, binary
from testbed.cluster import Objects
from testbed.nodes import network
from testbed.nodes.control_plane import FullControlPlane
from testbed.nodes.node import GPUS, Node

ARCHIVES = "PUMICE_TESTBED_IMAGES"  # `python -m testbed.nodes` sets this variable for the command that it runs
_READY_SECONDS = 300


class RealCluster(Objects):
    """A cluster whose nodes, n1 and n2, run real containers. Nothing of pumice is installed but its images."""

    def __init__(self, plane: FullControlPlane, nodes: list[Node]) -> None:
        super().__init__(plane)
        self.nodes = {node.name: node for node in nodes}

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return _output(self.plane.kubectl(*arguments, stdin=stdin))

    def helm(self, *arguments: object) -> str:
        command = [binary("helm"), f"--kubeconfig={self.plane.kubeconfig}", *map(str, arguments)]
        home = {"HOME": str(self.plane.folder)}
        return _output(subprocess.run(command, capture_output=True, text=True, env=home))

    def log(self, pod: str, namespace: str = "default") -> str:
        return self.plane.request("GET", f"/api/v1/namespaces/{namespace}/pods/{pod}/log?timestamps=true")

    @contextmanager
    def unreachable(self, node: str) -> Iterator[None]:
        """Cuts the node's link. Its containers go on running."""
        network.set_link(node, up=False)
        try:
            yield
        finally:
            network.set_link(node, up=True)
            self.await_nodes()

    def await_nodes(self) -> None:
        """Until both are ready, untainted and have all their GPUs."""
        self._await(lambda: all(map(self._is_ready, self.nodes)))

    def _is_ready(self, name: str) -> bool:
        self.nodes[name].check_alive()
        node = self.get("Node", name)
        return bool(
            node
            and not node["spec"].get("taints")
            and node["status"]["allocatable"].get("nvidia.com/gpu") == str(GPUS)
            and any((it["type"], it["status"]) == ("Ready", "True") for it in node["status"]["conditions"])
        )

    def _await(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _READY_SECONDS
        while not ready():
            if time.monotonic() > deadline:
                raise SetupError("\n".join(["the nodes are not ready", *(it.logs() for it in self.nodes.values())]))
            time.sleep(0.2)


@contextmanager
def real_cluster() -> Iterator[RealCluster]:
    if ARCHIVES not in os.environ:
        raise SetupError("real nodes would change the host's network: start them with `make test-nodes`")
    nodes = [Node("n1", 1), Node("n2", 2)]
    network.lay_out([node.name for node in nodes])
    with FullControlPlane() as plane, ExitStack() as stack:
        for node in nodes:
            stack.enter_context(node.running(plane.kubeconfig, os.environ[ARCHIVES].split(os.pathsep)))
        plane.start_the_rest()
        cluster = RealCluster(plane, nodes)
        cluster.await_nodes()
        yield cluster


def _output(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        raise SetupError(f"`{' '.join(done.args)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout
