"""The priority of a group.

The API server holds a pod's PriorityClass to its namespace's ResourceQuotas, and nothing does so for a group's. So a
group that names more than any of its pods has is checked here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pumice.api.core import SYSTEM_CLASSES
from pumice.api.effects import RecordEvent
from pumice.api.errors import FieldError
from pumice.api.kinds import POD_GROUP, PRIORITY_CLASS
from pumice.api.native_group import NativeSpec
from pumice.api.pod_group import PodGroup
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.quota import ResourceQuota, ScopeRequirement
from pumice.api.store import Store
from pumice.cluster.gangs import Gang

_LOWEST_SYSTEM_PRIORITY = min(each.value for each in SYSTEM_CLASSES.values())


class GroupPriorities:
    """Gives each group the priority that it names, or that of its highest pod if it may not have that."""

    def __init__(self, store: Store) -> None:
        self.above_their_pods: dict[Gang, str] = {}  # each with why it is refused, or nothing if it is not
        self._classes = store.of(PRIORITY_CLASS)
        self._quotas: dict[str, dict[str, ResourceQuota]] = {}  # by namespace and name: those scoped by class
        self._unsent_events: dict[Gang, RecordEvent] = {}

    def quota_changed(self, old: ResourceQuota | None, new: ResourceQuota | None) -> bool:
        """A watcher for `Cluster.watch`."""
        if old is not None and _class_scopes(old):
            del self._quotas[old.namespace][old.name]
            if not self._quotas[old.namespace]:
                del self._quotas[old.namespace]
        if new is not None and _class_scopes(new):
            self._quotas.setdefault(new.namespace, {})[new.name] = new
        return False

    def of(self, group: PodGroup, gang: Gang) -> int:
        """A group with no pods yet is believed: it can evict nobody, and must be admitted to get them."""
        stated, highest = self._stated(group), max(gang.pod_priorities, default=None)
        if stated is None or highest is None or stated <= highest:
            self.forget(gang)
            return (highest or 0) if stated is None else stated
        refusal = self._refusal(group, gang, stated, highest)
        if not refusal:
            self._unsent_events.pop(gang, None)
        elif refusal != self.above_their_pods.get(gang):
            message = f"It ranks as its highest pod, not at priority {stated}: {refusal}."
            self._unsent_events[gang] = RecordEvent(group, "PriorityNotAllowed", message, warning=True)
        self.above_their_pods[gang] = refusal
        return highest if refusal else stated

    def forget(self, gang: Gang) -> None:
        if self.above_their_pods.pop(gang, None):
            self._unsent_events.pop(gang, None)

    def take_events(self) -> list[RecordEvent]:
        events, self._unsent_events = self._unsent_events, {}
        return list(events.values())

    def _stated(self, group: PodGroup) -> int | None:
        """None for a group that leaves it to its pods."""
        spec = group.body.spec
        if isinstance(spec, NativeSpec) and spec.priority is not None:
            return spec.priority
        if group.kind is POD_GROUP or (isinstance(spec, NativeSpec) and spec.priority_class_name):
            return self._value_of(spec.priority_class_name)
        return None

    def _value_of(self, name: str) -> int:
        if named := self._classes.get(name):
            return named.body.value
        defaults = [each.body.value for each in self._classes.values() if each.body.global_default]
        return SYSTEM_CLASSES[name].value if name in SYSTEM_CLASSES else min(defaults, default=0)

    def _refusal(self, group: PodGroup, gang: Gang, stated: int, highest: int) -> str:
        if stated >= _LOWEST_SYSTEM_PRIORITY:
            return "a group has a system- class only if its pods do"
        for _, quota in sorted(self._quotas.get(group.namespace, {}).items()):
            if all(_covers(quota, name) for name in gang.pod_classes):
                continue  # it has counted these pods, and let them in
            for name in self._classes_claimed(group, stated, highest):
                if _covers(quota, name) and not _has_room(quota, gang):
                    return f"ResourceQuota {quota.name} would not allow its pods the class {name}"
        return ""

    def _classes_claimed(self, group: PodGroup, stated: int, highest: int) -> list[str]:
        """A number that is not its class's stands for every class that it puts the group level with or above."""
        name = group.body.spec.priority_class_name
        if name in self._classes and self._classes[name].body.value == stated:
            return [name]
        return sorted(name for name, each in self._classes.items() if highest < each.body.value <= stated)


def _class_scopes(quota: ResourceQuota) -> list[ScopeRequirement]:
    return [each for each in quota.body.spec.requirements if each.scope_name == "PriorityClass"]


def _covers(quota: ResourceQuota, class_name: str) -> bool:
    """Its other scopes are taken to hold, since a group's pods may differ in them."""
    return all(
        (class_name in each.values if each.operator in ("In", "NotIn") else bool(class_name))
        == (each.operator in ("In", "Exists"))
        for each in _class_scopes(quota)
    )


def _has_room(quota: ResourceQuota, gang: Gang) -> bool:
    used = dict(_amounts(quota.body.status.used))
    for term, hard in _amounts(quota.body.spec.hard):
        # A pod's limit is never below its request.
        resource = term.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        if (wanted := gang.requested.get(resource, 0)) and used.get(term, 0) + wanted > hard:
            return False
    return True


def _amounts(quantities: Mapping[str, Quantity]) -> Iterator[tuple[str, int]]:
    for term, quantity in quantities.items():
        try:
            amounts = read_amounts({term.removeprefix("requests.").removeprefix("limits."): quantity}, "")
        except FieldError:
            continue
        yield term, sum(amount for _, amount in amounts)
