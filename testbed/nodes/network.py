"""A bridge that joins the control plane and the nodes. No namespace has a default route, so nothing leads out."""

import subprocess
from collections.abc import Sequence

from testbed.control_plane import SERVICE_RANGE

NODE_RANGE, POD_RANGE, BRIDGE_ADDRESS = "10.1.0.0/24", "10.2.0.0/16", "10.1.0.254"


def node_address(number: int) -> str:
    return f"10.1.0.{number}"


def pod_range(number: int) -> str:
    return f"10.2.{number}.0/24"


def lay_out(nodes: Sequence[str]) -> None:
    """Each node gets a network namespace of its name, and a link of that name to the bridge. They count from 1."""
    _ip("link add nodes up type bridge")
    _ip(f"address add {BRIDGE_ADDRESS}/24 dev nodes")
    for number, name in enumerate(nodes, 1):
        _ip(f"netns add {name}")
        _ip(f"link add {name} master nodes up type veth peer name eth0 netns {name}")
        _ip(f"-n {name} address add {node_address(number)}/24 dev eth0")
        _ip(f"-n {name} link set eth0 up")
        _ip(f"-n {name} route add {SERVICE_RANGE} via {BRIDGE_ADDRESS}")  # kube-proxy sees only what has a route
        _ip(f"route add {pod_range(number)} via {node_address(number)}")
        for other in set(range(1, len(nodes) + 1)) - {number}:
            _ip(f"-n {name} route add {pod_range(other)} via {node_address(other)}")


def set_link(node: str, *, up: bool) -> None:
    _ip(f"link set {node} {'up' if up else 'down'}")


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
