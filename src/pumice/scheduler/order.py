"""Who goes first."""

from __future__ import annotations

from typing import Any

from pumice.api.kinds import POD_GROUP, PRIORITY_CLASS
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import TASK_PRIORITY_ANNOTATION
from pumice.api.selectors import whole_number
from pumice.api.store import Store
from pumice.cluster.gangs import Gang

Rank = tuple[Any, ...]
"""Lower goes first."""

_DIGITS = "0123456789"
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Order:
    def __init__(self, store: Store, *, by_priority: bool) -> None:
        self._classes = store.of(PRIORITY_CLASS)
        self._by_priority = by_priority

    def of_lone_pod(self, pod: Pod) -> Rank:
        return self._rank(pod, pod.priority, broken=False, ready=False)

    def of_gang(self, gang: Gang) -> Rank:
        """A gang that lost a member is first of all. At equal priority, gangs start before any grows."""
        assert gang.group is not None
        return self._rank(gang.group, self.priority(gang), broken=gang.is_broken, ready=gang.is_ready)

    def of_member(self, pod: Pod) -> Rank:
        """Within a gang: by priority, then by the number that ends the name, so that tasks take turns."""
        stated = whole_number(pod.annotations.get(TASK_PRIORITY_ANNOTATION, ""))
        priority = pod.priority if stated is None else stated
        index = int(pod.name[len(pod.name.rstrip(_DIGITS)) :] or 0)
        return -priority if self._by_priority else 0, index, pod.created, pod.name

    def priority(self, gang: Gang) -> int:
        if gang.group is None or gang.group.kind is not POD_GROUP:
            return max((pod.priority for pod in gang.waiting.values()), default=0)
        name = gang.group.body.spec.priority_class_name
        if named := self._classes.get(name):
            return named.body.value
        defaults = (each.body.value for each in self._classes.values() if each.body.global_default)
        return _SYSTEM_PRIORITIES.get(name) or min(defaults, default=0)

    def _rank(self, obj: Object, priority: int, *, broken: bool, ready: bool) -> Rank:
        key = obj.key
        # Stem, length and then text put job-9 before job-10. The UID keeps a pod and a group of one name apart.
        return (
            not broken,
            -priority if self._by_priority else 0,
            ready,
            obj.created,
            key.rstrip(_DIGITS),
            len(key),
            key,
            obj.uid,
        )
