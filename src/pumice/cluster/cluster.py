"""The scheduler's picture of the cluster, and how it follows the objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pumice.api.kinds import NAMESPACE, POD
from pumice.api.node import Node
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod, same_template
from pumice.api.pod_group import PodGroup
from pumice.api.store import Store
from pumice.cluster.changes import Log, News, Reads
from pumice.cluster.gangs import Gang, GangKey, Minimum, gang_key, role_of
from pumice.cluster.node_table import NodeTable
from pumice.cluster.placements import Grant, Placement, Placements, Trial

T = TypeVar("T")

ObjectChange = tuple[Any, Any]
"""An object before and after; None where it did not exist."""


class Cluster:
    """Every pod that has not ended is placed, or waits, or is another scheduler's to place.

    A pod is placed from the moment that it is given a node, while its binding may still be on its way.
    """

    def __init__(self, store: Store, serves: frozenset[str] | None = None) -> None:
        self.store = store
        self.news = News()
        self.nodes = NodeTable()
        self.placements = Placements(self.nodes, self.news)
        self.gangs: dict[GangKey, Gang] = {}
        self.nominees: dict[str, dict[str, Pod]] = {}  # by node name and UID: waiting pods that were promised room
        self.holders: dict[str, Callable[[Pod], Grant | None]] = {}  # by plugin: what a bound pod was granted
        self.repelling_nominees = 0  # how many of them have required anti-affinity
        self.claimants: dict[str, dict[str, Pod]] = {}  # by a ResourceClaim's key and UID: waiting pods that name it
        self.volume_watchers: list[Callable[[Pod, int], None]] = []  # told as a pod with volumes comes (1) or goes (-1)
        self.parameters: frozenset[str] = frozenset()  # resources that size a share of a device, and that no node has
        self._watchers: dict[Kind[Any], list[Callable[[Any, Any], bool | None]]] = {}
        self._serves = serves
        self._object_logs: dict[Kind[Any], Log[ObjectChange]] = {}
        self._shared: dict[Callable[[Cluster], Any], Any] = {}

    def trial(self) -> Trial:
        return Trial(self.placements)

    def shared(self, make: Callable[[Cluster], T]) -> T:
        """The one `make(self)` of this cluster: how plugins share an index."""
        if make not in self._shared:
            self._shared[make] = make(self)
        made: T = self._shared[make]
        return made

    def object_log(self, kind: Kind[Any]) -> Log[ObjectChange]:
        return self._object_logs.setdefault(kind, Log())

    def watch(self, kind: Kind[Any], watcher: Callable[[Any, Any], bool | None]) -> None:
        """Tells of each change as it comes, for a plugin that works out for itself which rows it touches.

        The watcher may return False to say that no ask is any different.
        """
        self._watchers.setdefault(kind, []).append(watcher)

    def touch_rows(self, rows: Iterable[int], changed: Reads) -> None:
        """Something other than a Node or a placement has changed the answers about these rows."""
        for row in rows:
            self.nodes.log.append((row, changed.value))
            self.news.touch(row, changed.value)
        self.nodes.log.trim(0)

    def start_afresh(self) -> None:
        """A plugin reads objects differently from now on, so no answer stands, and nor does what a bound pod holds."""
        self.nodes.layout += 1
        self.touch_rows(self.nodes.row_of.values(), Reads.NODE_NAME)
        for placement in list(self.placements.by_uid.values()):
            if (pod := self.store.get(POD, placement.pod.key)) is not None and pod.node_name:
                self._follow_placement(placement, pod, placement.gang)

    def serves(self, pod: Pod) -> bool:
        return self._serves is None or pod.spec.scheduler_name in self._serves

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.store.get(NAMESPACE, name)
        return {"kubernetes.io/metadata.name": name, **(namespace.labels if namespace else {})}

    def gang_of(self, pod: Pod) -> Gang | None:
        key = gang_key(pod)
        return None if key is None else self.gangs.get(key)

    def is_waiting(self, pod: Pod) -> bool:
        return (
            not pod.node_name
            and pod.deleted is None
            and not pod.status.ended
            and pod.uid not in self.placements.by_uid
            and (self._serves is None or pod.spec.scheduler_name in self._serves)
        )

    def update_node(self, name: str, node: Node | None) -> None:
        row = self.nodes.row_for(name)
        if changed := self.nodes.set(row, node):
            self.news.touch(row, changed)
            self.news.context += 1
        if node is None:
            self._release_if_unused(row)

    def update_object(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        for watcher in self._watchers.get(kind, ()):
            self.news.context += watcher(old, new) is not False
        if (log := self._object_logs.get(kind)) is not None:
            log.append((old, new))
            log.trim(len(self.store.of(kind)))
            self.news.kinds.add(kind)
            if kind is NAMESPACE and self.repelling_nominees:  # whom their terms select may have changed
                for name in self.nominees.keys() & self.nodes.row_of.keys():
                    self.news.touch(self.nodes.row_of[name], Reads.NODE_PODS.value)
            self.news.context += 1

    def update_group(self, key: GangKey, group: PodGroup | None) -> Gang:
        gang = self._gang(key)
        if group is None:
            gang.minimum = Minimum()
        elif gang.group is None or gang.group.body.spec != group.body.spec:
            gang.minimum = Minimum.of(group)
        gang.group = group
        self._forget_if_empty(gang)
        return gang

    def update_pod(self, old: Pod | None, new: Pod) -> Gang | None:
        """Takes in a new pod, or a change to `old`, which has the same UID. Returns the pod's gang."""
        key = gang_key(new)
        gang = None if key is None else self._gang(key)
        if gang is not None:
            gang.count_member(new, 1)
        if old is not None:
            self._leave(old)
        elif new.spec.volumes is not None:
            for watcher in self.volume_watchers:
                watcher(new, 1)
        current = self.placements.by_uid.get(new.uid)
        if current is not None or new.node_name:
            self._follow_placement(current, new, gang)
        if self.is_waiting(new):
            self._start_waiting(new, gang)
        return gang

    def confirms(self, old: Pod, new: Pod) -> Placement | None:
        """Takes in a change that only shows a placed pod bound or running, as most do. None for any other."""
        placement = self.placements.by_uid.get(new.uid)
        if placement is None or new.status.ended or new.deleted is not None or not same_template(old, new):
            return None
        if new.node_name != self.nodes.names[placement.row] or (placement.grants and not old.node_name):
            return None
        if (gang := placement.gang) is not None:
            gang.phases[old.status.phase] -= 1
            gang.phases[new.status.phase] += 1
        return placement

    def remove_pod(self, old: Pod) -> None:
        self._replace(self.placements.by_uid.get(old.uid), None)
        self._leave(old)
        for watcher in self.volume_watchers if old.spec.volumes is not None else ():
            watcher(old, -1)

    def take_back(self, pod: Pod) -> None:
        """Frees the room of a pod whose binding was refused."""
        self._replace(self.placements.by_uid.get(pod.uid), None)
        if self.is_waiting(pod):
            self._start_waiting(pod, self.gang_of(pod))

    def stop_waiting(self, pod: Pod, gang: Gang | None) -> None:
        if gang is not None:
            gang.waiting.pop(pod.uid, None)
        for claim in pod.spec.claims:
            if self.claimants.get(claim.key, {}).pop(pod.uid, None) and not self.claimants[claim.key]:
                del self.claimants[claim.key]
        node_name = pod.status.nominated_node
        if node_name and pod.uid in self.nominees.get(node_name, ()):
            self._count_nominee(self.nominees[node_name].pop(pod.uid), -1)
            if not self.nominees[node_name]:
                del self.nominees[node_name]
            if (row := self.nodes.row_of.get(node_name)) is not None:
                self.news.touch(row, Reads.NODE_PODS.value)
                self.news.pods.append(pod)

    def _start_waiting(self, pod: Pod, gang: Gang | None) -> None:
        if gang is not None:
            gang.waiting[pod.uid] = pod
        for claim in pod.spec.claims:
            self.claimants.setdefault(claim.key, {})[pod.uid] = pod
        if pod.status.nominated_node:
            nominees = self.nominees.setdefault(pod.status.nominated_node, {})
            if pod.uid not in nominees:
                self._count_nominee(pod, 1)
            nominees[pod.uid] = pod

    def _count_nominee(self, pod: Pod, sign: int) -> None:
        if pod.spec.terms is not None and pod.spec.terms.apart:
            self.repelling_nominees += sign
            self.news.context += 1

    def _leave(self, old: Pod) -> None:
        gang = self.gang_of(old)
        self.stop_waiting(old, gang)
        if gang is not None:
            gang.count_member(old, -1)
            self._forget_if_empty(gang)

    def _follow_placement(self, current: Placement | None, pod: Pod, gang: Gang | None) -> None:
        if pod.status.ended:
            self._replace(current, None)
            return
        row = current.row if current is not None and not pod.node_name else self.nodes.row_for(pod.node_name)
        if pod.deleted is not None:
            gang = None  # it holds its room, but its gang cannot count on it
        # Once a pod is bound the objects say what it holds, as they would after a restart.
        grants = current.grants if current is not None and not pod.node_name else self._holdings(pod)
        if (
            current is None
            or (current.row, current.gang, current.grants) != (row, gang, grants)
            or _weighs_differently(current.pod, pod)
        ):
            self._replace(current, Placement(pod, row, gang, grants))

    def _holdings(self, pod: Pod) -> tuple[Grant, ...]:
        return tuple([grant for holding in self.holders.values() if (grant := holding(pod)) is not None])

    def _replace(self, old: Placement | None, new: Placement | None) -> None:
        with self.trial() as trial:
            if old is not None:
                trial.remove(old)
            if new is not None:
                trial.place(new)
            trial.keep()
        if old is not None:
            self._release_if_unused(old.row)

    def _release_if_unused(self, row: int) -> None:
        if self.nodes.objects[row] is None and not self.placements.on_row[row]:
            self.nodes.release(row)

    def _gang(self, key: GangKey) -> Gang:
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = Gang(key)
        return gang

    def _forget_if_empty(self, gang: Gang) -> None:
        if gang.group is None and not gang.members:
            del self.gangs[gang.key]


def _weighs_differently(old: Pod, new: Pod) -> bool:
    """Whether a change to a placed pod could alter any answer about another."""
    return (
        (old.spec is not new.spec and old.spec != new.spec)
        or (old.labels is not new.labels and old.labels != new.labels)
        or (old.annotations is not new.annotations and role_of(old) != role_of(new))
        or (old.deleted is None) != (new.deleted is None)
    )
