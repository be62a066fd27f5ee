"""NodePorts."""

from __future__ import annotations

from collections.abc import Callable

from pumice.api.pod import HostPort, Pod
from pumice.api.pod_decoding import ANY_ADDRESS
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.plugin import Filter
from pumice.plugins.indexes import add_count_under

Ports = tuple[HostPort, ...]


class NodePorts(Filter[Ports]):
    """The filter for host ports."""

    name = "NodePorts"
    reads = Reads.NODE_PODS
    by_template = True

    def ask(self, pod: Pod) -> Ports | None:
        return pod.spec.host_ports or None

    def reject(self, ask: Ports, nodes: Nodes) -> dict[str, Mask]:
        users = self.cluster.shared(_PortUsers).clashing(ask)
        taken = nodes.among(row for rows in users for row in rows)
        return {"node(s) didn't have free ports for the requested pod ports": taken}

    def row_test(self, ask: Ports) -> Callable[[int], bool]:
        in_use = self.cluster.shared(_PortUsers)
        return lambda row: not any(row in rows for rows in in_use.clashing(ask))


class _PortUsers(PlacementIndex):
    """The nodes on which each host port is in use."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self._rows: dict[tuple[str, int], dict[str, dict[int, int]]] = {}  # by protocol and port, then by address

    def clashing(self, wanted: Ports) -> list[dict[int, int]]:
        self.catch_up()
        return [
            rows
            for port in wanted
            for address, rows in self._rows.get(port[:2], {}).items()
            if port.address == address or ANY_ADDRESS in (port.address, address)
        ]

    def clear(self) -> None:
        self._rows.clear()

    def count(self, placement: Placement, sign: int) -> None:
        for port in placement.pod.spec.host_ports:
            addresses = self._rows.setdefault(port[:2], {})
            add_count_under(addresses, port.address, placement.row, sign)
            if not addresses:
                del self._rows[port[:2]]
