"""DaemonSets. A changed template replaces every pod at once."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pumice.api import kinds
from pumice.api.constraints import REQUIRED, Toleration, Tolerations, WireAffinity
from pumice.api.effects import Delete, Effect
from pumice.api.errors import FieldError
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.selectors import Selector
from pumice.api.wire import Json, Wire, read_value
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import controller_key
from pumice.sim.cluster.controllers.owned_pods import PodMaker, digest, fresh_names, make_pod, template_of

_TOLERATED = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for key in keys
]
_REVISION = "sim.pumice/revision"


class _Constraints(Wire, frozen=True):
    """What a template says of the nodes that get a pod."""

    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: WireAffinity = WireAffinity()
    tolerations: tuple[Toleration, ...] = ()

    def admit(self, node: Node, *, has_pod: bool) -> bool:
        """A pod that is there stays, though the node have a taint that only keeps new ones off."""
        required, tolerations = self.affinity.node_affinity.required, Tolerations(self.tolerations)
        effects = ("NoExecute",) if has_pod else ("NoExecute", "NoSchedule")
        return (
            self.node_name in ("", node.name)
            and Selector.of(self.node_selector).matches(node.labels)
            and (required is None or required.matches(node.name, node.labels))
            and all(tolerations.tolerate(taint) for taint in node.taints if taint.effect in effects)
        )


class DaemonSetController(PodMaker):
    """Kubernetes' DaemonSet controller. It looks only at the nodes that have changed, or whose pods have."""

    kind = kinds.DAEMON_SET

    def __init__(self) -> None:
        super().__init__()
        self.watches = (*self.watches, kinds.NODE)
        self._due: dict[str, dict[str, None] | None] = {}  # by DaemonSet: the names of nodes, or None for all
        self._pods: defaultdict[tuple[str, str], dict[str, Pod]] = defaultdict(dict)  # by DaemonSet and node

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is self.kind:
            self._due[obj.key] = None
            return [obj.key]
        if obj.kind is kinds.NODE:
            keys, node = list(self._due), obj.name
        elif key := controller_key(obj, self.kind):
            keys, node = super().changed(old, new), node_of(obj)
            self._pods[key, node].pop(obj.name, None)
            self._pods[key, node] |= {new.name: new} if new else {}
        else:
            return []
        for key in keys:
            if (due := self._due.get(key)) is not None:
                due[node] = None
        return keys

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        owner, nodes = view.store.get(kinds.DAEMON_SET, key), view.store.of(kinds.NODE)
        if owner is None or owner.deleted is not None or not (template := template_of(owner)):
            return Plan()
        given = template.get("spec") or {}
        try:
            read_value(given, _Constraints)
        except FieldError:  # it came from a cluster, so nothing has refused it
            return Plan()
        tolerations = _tolerations(given)
        constraints = read_value(given | {"tolerations": tolerations}, _Constraints)
        names = fresh_names(owner, f"{owner.name}-", self.owned_by[key], view.store.of(kinds.POD))
        revision, due, effects = digest(template, 10), self._due[key], list[Effect]()
        unsettled = self._due[key] = {}  # a write may be refused, so these are looked at again
        for name in nodes if due is None else due:
            pods, before = list(self._pods[key, name].values()), len(effects)
            is_wanted = name in nodes and constraints.admit(nodes[name], has_pod=bool(pods))
            for pod in pods:
                is_outdated = pod.labels.get(_REVISION, revision) != revision
                if pod.deleted is None and (not is_wanted or is_outdated or pod.status.phase == "Failed"):
                    effects.append(Delete(pod))
            if is_wanted and not pods:
                spec = {"tolerations": tolerations, "affinity": _pinned(given.get("affinity") or {}, name)}
                effects.append(make_pod(owner, template, next(names), spec, labels={_REVISION: revision}))
            unsettled |= {name: None} if len(effects) > before else {}
        return Plan(effects)


def would_run_on(node: Node, spec: Json) -> bool:
    """Whether a new node would get a pod from a DaemonSet whose template has this spec. Raises `FieldError`."""
    return read_value(spec | {"tolerations": _tolerations(spec)}, _Constraints).admit(node, has_pod=False)


def _tolerations(spec: Json) -> list[Json]:
    given = list(spec.get("tolerations") or ())
    return given + [each for each in _TOLERATED if each not in given]


def node_of(pod: Pod) -> str:
    """The node that a DaemonSet's pod is on, or is for."""
    required = pod.spec.required_nodes and pod.spec.required_nodes.affinity
    fields = (field for term in (required.node_selector_terms if required else ()) for field in term.match_fields)
    return pod.node_name or next((field.values[0] for field in fields if field.values), "")


def _pinned(affinity: Json, node: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return affinity | {"nodeAffinity": (affinity.get("nodeAffinity") or {}) | {REQUIRED: {"nodeSelectorTerms": [term]}}}
