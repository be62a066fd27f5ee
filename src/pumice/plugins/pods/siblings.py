"""The pods from which a pod is spread when it has no constraints of its own."""

from __future__ import annotations

from typing import Any

from pumice.api.core import PlainSelecting
from pumice.api.kinds import REPLICA_SET, REPLICATION_CONTROLLER, SERVICE, STATEFUL_SET
from pumice.api.objects import Kind, Resource
from pumice.api.pod import Pod
from pumice.api.selectors import Requirement, Selector, compile_selector
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.plugins.pods.selector_index import SelectorIndex

SIBLING_KINDS = (SERVICE, REPLICATION_CONTROLLER, REPLICA_SET, STATEFUL_SET)
_SET_KINDS: tuple[Kind[Resource[Any]], ...] = (REPLICA_SET, STATEFUL_SET)


class Siblings:
    """Selects the pods that are behind all of a pod's Services and belong to its controller."""

    def __init__(self, cluster: Cluster) -> None:
        self._store = cluster.store
        self._services = cluster.store.of(SERVICE)
        self._log = cluster.object_log(SERVICE)
        self._position = NEVER
        self._index: SelectorIndex[tuple[str, Selector, str]] = SelectorIndex()

    def of(self, pod: Pod) -> Selector | None:
        if not pod.owners and not self._services:
            return None
        self._catch_up()
        labels = {
            requirement.key: requirement.values[0]
            for namespace, selector, _ in self._index.candidates(pod.labels)
            if namespace == pod.namespace and selector.matches(pod.labels)
            for requirement in selector.requirements
        }
        more: tuple[Requirement, ...] = ()
        if owner := pod.controller:
            kind, key = (owner.api_version, owner.kind), f"{pod.namespace}/{owner.name}"
            if kind == ("v1", "ReplicationController") and (old_style := self._store.get(REPLICATION_CONTROLLER, key)):
                labels |= old_style.body.spec.selector or {}
            for set_kind in _SET_KINDS:
                found = self._store.get(set_kind, key) if kind == (set_kind.api_version, set_kind.name) else None
                if found and found.body.spec.selector is not None:
                    more = compile_selector(found.body.spec.selector).requirements
        return Selector(Selector.of(labels).requirements + more) if labels or more else None

    def _catch_up(self) -> None:
        changes = self._log.since(self._position)
        self._position = self._log.end
        if changes is None:
            self._index = SelectorIndex()
            changes = [(None, service) for service in self._services.values()]
        for old, new in changes:
            if entry := _entry(old):
                self._index.remove(entry[1], entry)
            if entry := _entry(new):
                self._index.add(entry[1], entry)


def _entry(service: Resource[PlainSelecting] | None) -> tuple[str, Selector, str] | None:
    if service is None or not service.body.spec.selector:
        return None
    return service.namespace, Selector.of(service.body.spec.selector), service.name
