"""Which nodes are of use to the pods of some queue. Only those are shared out by weight."""

from __future__ import annotations

import numpy as np

from pumice.api.constraints import RequiredNodes, Tolerations
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.columns import Mask
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Placements

NodeConstraints = tuple[Tolerations, RequiredNodes | None]

_MATCHED_ON = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value


def node_constraints(pod: Pod) -> NodeConstraints:
    return pod.spec.tolerations, pod.spec.required_nodes


def allowed_by(constraints: NodeConstraints, nodes: Nodes) -> Mask:
    tolerations, required = constraints
    tolerated = ~nodes.repelling(tolerations)
    return tolerated if required is None else tolerated & nodes.satisfying(required)


class UsefulNodes:
    """The nodes on which some queue's pod runs, or could run as far as taints and required node affinity go.

    Pods are only counted by their constraints as they come and go. Nodes are matched when somebody asks, and then only
    those that no other constraints have matched. DaemonSets are left out, since they run everywhere.
    """

    def __init__(self, table: NodeTable, placements: Placements) -> None:
        self._table = table
        self._placements = placements
        self._position = NEVER  # in the table's log
        self._pods: dict[NodeConstraints, int] = {}
        self._untried: set[NodeConstraints] = set()
        self._relied_on: set[NodeConstraints] = set()  # those that were the first to match some node
        self._unmatched = np.zeros(0, np.intp)  # rows
        self._unmatched_names: set[str] = set()
        self._useless: list[int] | None = None

    def count(self, pod: Pod, sign: int) -> None:
        if pod.status.ended or (pod.owners and pod.is_daemon):
            return
        constraints = node_constraints(pod)
        before = self._pods.get(constraints, 0)
        self._pods[constraints] = before + sign
        if not before:
            self._untried.add(constraints)
        elif not before + sign:
            del self._pods[constraints]
            self._untried.discard(constraints)
            if constraints in self._relied_on:
                self._position = NEVER
        if pod.node_name in self._unmatched_names:
            self._useless = None

    def useless_rows(self) -> list[int]:
        """It is the same list for as long as the answer stands. With no pods to judge by, it is empty."""
        table = self._table
        changes = None if self._position == NEVER else table.log.since(self._position)
        self._position = table.log.end
        if changes is None or any(changed & _MATCHED_ON for _, changed in changes):
            self._unmatched, self._useless = np.flatnonzero(table.present), None
            self._untried, self._relied_on = set(self._pods), set()
        while self._untried and len(self._unmatched):
            constraints = self._untried.pop()
            allowed = allowed_by(constraints, Nodes(table, self._unmatched))
            if allowed.any() or not self._relied_on:
                self._relied_on.add(constraints)
                self._unmatched, self._useless = self._unmatched[~allowed], None
        if self._useless is None:
            rows = self._unmatched.tolist() if self._pods else []
            self._unmatched_names = {table.names[row] for row in rows}
            self._useless = [row for row in rows if not self._runs_queued_pod(row)]
        return self._useless

    def _runs_queued_pod(self, row: int) -> bool:
        residents = self._placements.on_row.get(row, {}).values()
        return any(each.job is not None and not each.pod.is_daemon for each in residents)
