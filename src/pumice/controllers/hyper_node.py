"""The HyperNode controller: how many nodes each holds."""

from __future__ import annotations

from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.admission.topology import check_hyper_node
from pumice.api.effects import Patch
from pumice.cluster.hyper_nodes import HyperNodeIndex
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import invalid_spec


class HyperNodeController:
    """Keeps each HyperNode's `status.nodeCount`."""

    watches = (kinds.HYPER_NODE, kinds.NODE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._index = HyperNodeIndex()

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.HYPER_NODE:
            return sorted({obj.name, *self._index.set_hyper_node(old, new)})
        if old and new and old.labels == new.labels:
            return []
        return sorted(self._index.set_node(obj.name, new.labels if new else None))

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        hyper_node = view.store.get(kinds.HYPER_NODE, key)
        if hyper_node is None or (count := len(self._index.nodes_under(key))) == hyper_node.body.status.node_count:
            return Plan()
        patch = Patch(hyper_node, {"status": {"nodeCount": count}}, status=True, if_unchanged=True)
        return Plan([patch, *invalid_spec(hyper_node, check_hyper_node(msgspec.json.decode(hyper_node.raw)))])
