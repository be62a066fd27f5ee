"""The HyperNode controller: how many nodes each holds."""

from __future__ import annotations

from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.admission.topology import check_hyper_node
from pumice.api.effects import Effect, Patch, RecordEvent
from pumice.cluster.hyper_nodes import HyperNodeIndex
from pumice.controllers.protocol import Plan, View


class HyperNodeController:
    watches = (kinds.HYPER_NODE, kinds.NODE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._wiring = HyperNodeIndex()

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.HYPER_NODE:
            return sorted({obj.name, *self._wiring.set_hyper_node(old, new)})
        if old and new and old.labels == new.labels:
            return []
        return sorted(self._wiring.set_node(obj.name, new.labels if new else None))

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        hyper_node = view.store.get(kinds.HYPER_NODE, key)
        if hyper_node is None or (count := len(self._wiring.nodes_under(key))) == hyper_node.body.status.node_count:
            return Plan()
        effects: list[Effect] = [Patch(hyper_node, {"status": {"nodeCount": count}}, status=True, if_unchanged=True)]
        if faults := list(check_hyper_node(msgspec.json.decode(hyper_node.raw))):  # no webhook has judged it
            effects.append(RecordEvent(hyper_node, "InvalidSpec", "; ".join(map(str, faults)), warning=True))
        return Plan(effects)
