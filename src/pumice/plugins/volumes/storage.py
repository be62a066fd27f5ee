"""What the four volume filters know of the cluster.

A claim that one pod alone names is private: no other placement bears on it, so an ask need only say what sort of claim
it is, and the thousand pods of a StatefulSet are one class. A shared claim is asked for by name.

Claims and volumes change far too often to wake every pod that has one. So a change requeues only the pods that name the
claim, touches only the nodes that it counts on, and is a new supply only if it makes room.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from pumice.api import kinds
from pumice.api.objects import Resource
from pumice.api.pod import Pod
from pumice.api.pod_volumes import Attachable
from pumice.api.storage import (
    AttachmentBody,
    CapacityBody,
    Claim,
    CsiNodeBody,
    Volume,
    attachable,
    class_name,
    is_free,
)
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Allocation, Placement
from pumice.cluster.placements import PlacementIndex
from pumice.plugins.indexes import add_count, remove_under
from pumice.plugins.volumes.migration import driver_of, migrated_plugins
from pumice.plugins.volumes.pool import Capacities, Pool


class Choice(NamedTuple):
    """The volume that one claim is to get."""

    claim: str
    uid: str
    volume: str  # its name; empty if one is to be provisioned on the node
    was_written: bool = False  # the objects already said so


class Volumes(Allocation, frozen=True):
    """What a pod's unbound claims are to get."""

    choices: tuple[Choice, ...]


class _Index(dict[str, dict[str, Any]]):
    """Names under names, with no empty entries."""

    def put(self, under: str, name: str, value: Any = None) -> None:
        self.setdefault(under, {})[name] = value

    def drop(self, under: str, name: str) -> None:
        remove_under(self, under, name)


class Storage(PlacementIndex):
    """The index of claims and volumes. `assumed` and the pools hold as of the last `catch_up`, the rest always."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        store, table = cluster.store, cluster.nodes
        self.claims = store.of(kinds.PERSISTENT_VOLUME_CLAIM)
        self.volumes = store.of(kinds.PERSISTENT_VOLUME)
        self.classes = store.of(kinds.STORAGE_CLASS)
        self.pools: defaultdict[str, Pool] = defaultdict(lambda: Pool(table))
        self.capacities: defaultdict[str, Capacities] = defaultdict(lambda: Capacities(table))
        self.users = _Index()  # by claim: the keys of the pods that name it, with their UIDs
        self.kept = _Index()  # by claim: the volumes whose claimRef names it
        self.limits = _Index()  # by driver: nodes, with how many volumes each can have attached
        self.migrated = _Index()  # by in-tree plugin: the nodes on which a CSI driver has taken over
        self.attachments = _Index()  # by node: VolumeAttachments, with their specs
        self.spellings: Counter[Attachable] = Counter()  # how many volumes and pods spell out each
        self.assumed: dict[str, dict[str, tuple[Choice, int]]] = {}  # by claim and pod UID, with the pod's row
        self._cluster = cluster
        self._taken: Counter[str] = Counter()  # by volume: how many placements count on it
        self.claims_of = _Index()  # by volume: the claims whose volumeName names it
        self._attached_to = _Index()  # by volume: VolumeAttachments, with their nodes
        self._attachables: dict[str, Attachable | None] = {}  # by claim, as far as they have been asked for
        cluster.volume_watchers.append(self._pod_changed)
        cluster.watch(kinds.PERSISTENT_VOLUME_CLAIM, self._claim_changed)
        cluster.watch(kinds.PERSISTENT_VOLUME, self._volume_changed)
        cluster.watch(kinds.STORAGE_CLASS, self._class_changed)
        cluster.watch(kinds.CSI_NODE, self._csi_node_changed)
        cluster.watch(kinds.CSI_STORAGE_CAPACITY, self._capacity_changed)
        cluster.watch(kinds.VOLUME_ATTACHMENT, self._attachment_changed)

    def is_private(self, claim: str, pod: Pod) -> bool:
        users = self.users.get(claim, ())
        return len(users) == 1 and pod.key in users

    def attachable(self, key: str) -> Attachable | None:
        """What a claim takes of a node's limit. Until it has a volume, its class says which driver's."""
        if key not in self._attachables:
            if (claim := self.claims.get(key)) is None:
                return None
            if (volume := self.volumes.get(claim.body.spec.volume_name)) is not None:
                self._attachables[key] = attachable(volume)
            elif (storage_class := self.classes.get(class_name(claim))) is not None:
                self._attachables[key] = driver_of(storage_class), f"\0{key}"
        return self._attachables.get(key)

    def clear(self) -> None:
        taken, self._taken = self._taken, Counter()
        self.assumed.clear()
        for name in taken:
            self._add_to_pool(self.volumes.get(name))

    def count(self, placement: Placement, sign: int) -> None:
        for allocation in placement.allocations:
            for choice in allocation.choices if isinstance(allocation, Volumes) else ():
                if sign > 0:
                    self.assumed.setdefault(choice.claim, {})[placement.pod.uid] = choice, placement.row
                else:
                    remove_under(self.assumed, choice.claim, placement.pod.uid)
                if choice.volume:
                    self._count_taken(choice.volume, sign)

    def _count_taken(self, name: str, sign: int) -> None:
        add_count(self._taken, name, sign)
        if name not in self._taken:
            self._add_to_pool(self.volumes.get(name))
        elif (volume := self.volumes.get(name)) is not None:
            self._remove_from_pool(volume)

    def _add_to_pool(self, volume: Volume | None) -> None:
        if volume is not None and is_free(volume) and volume.name not in self._taken:
            self.pools[class_name(volume)].add(volume)

    def _remove_from_pool(self, volume: Volume) -> None:
        if (pool := self.pools.get(class_name(volume))) is not None:
            pool.discard(volume.name)

    def _pod_changed(self, pod: Pod, sign: int) -> None:
        assert pod.spec.volumes is not None
        self._cluster.changes.generation += 1
        for claim in {each.key for each in pod.spec.volumes.claims}:
            if sign < 0:
                self.users.drop(claim, pod.key)
            if len(self.users.get(claim, ())) == 1:  # it becomes private, or stops being so
                self._cluster.changes.requeue |= self.users[claim]
            if sign > 0:
                self.users.put(claim, pod.key, pod.uid)
        self._count_spellings(pod.spec.volumes.inline, sign)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old is not None and old.body.spec.volume_name:
            self.claims_of.drop(old.body.spec.volume_name, old.key)
        if new is not None and new.body.spec.volume_name:
            self.claims_of.put(new.body.spec.volume_name, new.key)
        self._reconsider({each.key for each in (old, new) if each is not None})

    def _volume_changed(self, old: Volume | None, new: Volume | None) -> None:
        claims: dict[str, None] = {}
        if old is not None:
            self._remove_from_pool(old)
        for volume, sign in ((old, -1), (new, 1)):
            if volume is None:
                continue
            self._count_spellings([attachable(volume)], sign)
            claims |= self.claims_of.get(volume.name, {})
            self._touch(self._attached_to.get(volume.name, {}).values())
            if (ref := volume.body.spec.claim_ref) is not None:
                claims[ref.key] = None
                (self.kept.put if sign > 0 else self.kept.drop)(ref.key, volume.name)
        self._add_to_pool(new)
        self._cluster.changes.supplied |= new is not None and is_free(new)
        self._reconsider(claims)

    def _class_changed(self, *_: object) -> None:
        self._attachables.clear()
        self._touch({node for nodes in self.limits.values() for node in nodes})

    def _csi_node_changed(self, old: Resource[CsiNodeBody] | None, new: Resource[CsiNodeBody] | None) -> None:
        node = new or old
        assert node is not None
        for driver in _limits(old):
            self.limits.drop(driver, node.name)
        for driver, limit in _limits(new).items():
            self.limits.put(driver, node.name, limit)
        before, after = migrated_plugins(old), migrated_plugins(new)
        for plugin in before ^ after:
            (self.migrated.put if plugin in after else self.migrated.drop)(plugin, node.name)
        row = self._cluster.nodes.row_of.get(node.name)
        if row is not None and (_limits(old), before) != (_limits(new), after):
            self._cluster.touch_rows([row], Reads.NODE_PODS | Reads.NODE_LABELS)

    def _capacity_changed(self, old: Resource[CapacityBody] | None, new: Resource[CapacityBody] | None) -> None:
        if old is not None and new is not None and old.body.storage_class_name == new.body.storage_class_name:
            self.capacities[new.body.storage_class_name].replace(new.key, old.body, new.body)
        else:
            if old is not None:
                self.capacities[old.body.storage_class_name].replace(old.key, old.body, None)
            if new is not None:
                self.capacities[new.body.storage_class_name].replace(new.key, None, new.body)
        self._cluster.changes.supplied |= new is not None

    def _attachment_changed(self, old: Resource[AttachmentBody] | None, new: Resource[AttachmentBody] | None) -> None:
        if old is not None and new is not None and old.body == new.body:
            return
        if old is not None:
            self.attachments.drop(old.body.spec.node_name, old.name)
            self._attached_to.drop(old.body.spec.source.persistent_volume_name, old.name)
        if new is not None:
            self.attachments.put(new.body.spec.node_name, new.name, new.body.spec)
            self._attached_to.put(new.body.spec.source.persistent_volume_name, new.name, new.body.spec.node_name)
        self._touch({each.body.spec.node_name for each in (old, new) if each is not None})

    def _reconsider(self, claims: Iterable[str]) -> None:
        placed, names = self._cluster.placements.by_uid, self._cluster.nodes.names
        for claim in claims:
            self._attachables.pop(claim, None)
            if users := self.users.get(claim):
                self._cluster.changes.requeue |= users
                if self.limits:
                    self._touch({names[placed[uid].row] for uid in users.values() if uid in placed})

    def _touch(self, nodes: Iterable[str]) -> None:
        """What counts against the limits of these nodes may have changed."""
        row_of = self._cluster.nodes.row_of
        if self.limits:
            self._cluster.touch_rows(sorted(row_of[name] for name in nodes if name in row_of), Reads.NODE_PODS)

    def _count_spellings(self, attachables: Iterable[Attachable | None], sign: int) -> None:
        for each in filter(None, attachables):
            add_count(self.spellings, each, sign)


def _limits(csi_node: Resource[CsiNodeBody] | None) -> dict[str, int]:
    drivers = csi_node.body.spec.drivers or () if csi_node else ()
    return {each.name: each.allocatable.count for each in drivers if each.allocatable.count is not None}
