"""The scheduler's picture of the cluster, and how it follows the objects."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, tzinfo
from typing import Any, TypeVar

from pumice.api.effects import Evict
from pumice.api.kinds import ALL, HYPER_NODE, NAMESPACE, NODE, POD, PRIORITY_CLASS, QUEUE_POLICY, RESOURCE_QUOTA
from pumice.api.memos import clear_memos
from pumice.api.node import Node
from pumice.api.node_flavor import FlavorLabels
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod, same_template
from pumice.api.pod_group import PodGroup
from pumice.api.quantity import Amounts
from pumice.api.queue import own_queue
from pumice.api.store import Store
from pumice.cluster.applications import ApplicationRules
from pumice.cluster.changes import Caches, Changes, Log, Reads
from pumice.cluster.charges import Charges
from pumice.cluster.flavors import Flavors
from pumice.cluster.gangs import Allocation, Gang, GangKey, Minimum, Placement, gang_key
from pumice.cluster.job_resolver import JobResolver
from pumice.cluster.jobs import Job
from pumice.cluster.network import Network
from pumice.cluster.node_table import NodeTable
from pumice.cluster.other_pools import OtherPools
from pumice.cluster.placements import Placements, Trial, added, with_usage
from pumice.cluster.queue_access import BarredQueue
from pumice.cluster.queues import Queue, QueueSpec, QueueTree, post
from pumice.cluster.reservations import PodReservation
from pumice.cluster.totals import Totals
from pumice.cluster.useful_nodes import UsefulNodes

T = TypeVar("T")

ObjectChange = tuple[Any, Any]
"""An object before and after; None where it did not exist."""

_NODE_LABELS = Reads.NODE_LABELS.value
_NODE_USABILITY = (Reads.NODE_LABELS | Reads.NODE_TAINTS | Reads.NODE_CORDON | Reads.NODE_ALLOCATABLE).value
_FEWEST_DEPARTURES = 200

_SOON_SECONDS = 720  # within which a victim that is not slow has gone, or is stuck


class Cluster:
    """The nodes, queues, gangs and placements, as the scheduler sees them.

    Every pod that has not ended is placed, or waits, or is another scheduler's to place.

    A pod is placed from the moment that it is given a node, while its binding may still be on its way. It counts as
    terminating from the moment that it is chosen as a victim. Other schedulers' pods take room, but have no job.
    """

    def __init__(
        self,
        store: Store,
        serves: frozenset[str] | None = None,
        *,
        is_one_pool: bool = False,
        places_gangs_whole: bool = True,
    ) -> None:
        self.store = store
        self.places_gangs_whole = places_gangs_whole
        self.now = 0.0  # as of the latest cycle
        self.time_zone: tzinfo = UTC  # of the hours that a configuration gives
        self.is_only_watched = False  # the trials of the moment decide nothing, so no plugin may learn from them
        self.changes = Changes()
        self.caches = Caches()
        self.nodes = NodeTable(self.caches)
        self.network = Network(self.nodes)
        self.flavors = Flavors(store, self.nodes)
        self.placements = Placements(self.nodes, self.changes, self.flavors)
        self._useful_nodes = UsefulNodes(self.nodes, self.placements)
        self.totals = Totals(self.nodes, self._useful_nodes, self.flavors)
        self.queues = QueueTree(self.totals.unbooked, self.totals.stranded)
        self.queues.flavors_inside = self.flavors.inside
        self.must_reassign = False  # whether jobs may belong in other queues than they are in
        self._accounts_have_changed = False  # since `reassign`
        self.jobs = JobResolver(store, self.queues)
        self._moved_namespaces: set[str] = set()  # those whose own queue has changed since `reassign`
        self.other_pools = OtherPools(self.changes) if is_one_pool else None
        self.reservations = self.placements.reservations
        self.gangs: dict[GangKey, Gang] = {}
        self.applications: ApplicationRules | None = None
        self.placeholders: dict[str, Pod] = {}  # by key: pods that hold room for real ones, and exist only here
        self.waiting: dict[str, tuple[Job, Gang | None]] = {}  # by UID
        self.holders: dict[str, Callable[[Pod], Allocation | None]] = {}  # by plugin: a bound pod's allocation
        self.claimants = self.placements.reservations.claimants
        self.volume_watchers: list[Callable[[Pod, int], None]] = []  # told as a pod with volumes comes (1) or goes (-1)
        self.node_watchers: list[Callable[[int], None]] = []  # told the row of a node that has changed
        self.parameters: frozenset[str] = frozenset()  # resources that size a share of a device, and that no node has
        self.expected_usage: Callable[[Pod], Amounts] = lambda _: ()  # the GPU shares that a waiting pod may take
        self.expected_devices: Callable[[Iterable[Pod]], Amounts] = lambda _: ()  # the least that claims will take
        self.time_limit: Callable[[Pod], float] | None = None  # after how long a pod is evicted, if any may be
        self.is_resubmitted: Callable[[Pod], bool] = lambda _: False  # whether the driver makes a bare pod again
        self._expected: dict[str, Amounts] = {}  # by UID: what such a pod adds to its queue's `wanted`
        self._watchers: dict[Kind[Any], list[Callable[[Any, Any], bool | None]]] = {}
        self.watch(HYPER_NODE, self.network.set_hyper_node)
        self.watch(RESOURCE_QUOTA, self.jobs.priorities.quota_changed)
        self._serves = serves
        self.departures = 0  # how many objects have been deleted
        self._swept_at = self._emptied_at = 0  # in departures
        self.charges = Charges(self)
        self._object_logs: dict[Kind[Any], Log[ObjectChange]] = {}
        self._shared: dict[Callable[[Cluster], Any], Any] = {}

    def trial(self) -> Trial:
        return Trial(self.placements)

    def shared(self, make: Callable[[Cluster], T]) -> T:
        """This cluster's one instance of an index, such as `cluster.shared(Ledger)`, built on first use.

        Each profile has its own plugin objects, and this is how they all see the same devices, volumes or budgets.
        """
        if make not in self._shared:
            self._shared[make] = make(self)
        made: T = self._shared[make]
        return made

    @property
    def indexes(self) -> Iterable[object]:
        """All that `shared` has built so far."""
        return self._shared.values()

    def object_log(self, kind: Kind[Any]) -> Log[ObjectChange]:
        if kind not in self._object_logs:
            self._object_logs[kind] = Log(self.caches)
        return self._object_logs[kind]

    def watch(self, kind: Kind[Any], watcher: Callable[[Any, Any], bool | None]) -> None:
        """Tells of each change as it comes, for a plugin that works out for itself which rows it touches.

        The watcher may return False to say that the change cannot alter what `Plugin.ask` returns for any pod.
        """
        self._watchers.setdefault(kind, []).append(watcher)

    @property
    def watched_kinds(self) -> list[Kind[Any]]:
        return list(self._watchers)

    def touch_rows(self, rows: Iterable[int], changed: Reads) -> None:
        """Something other than a Node or a placement has changed the answers about these rows."""
        for row in rows:
            self.nodes.log.append((row, changed.value))
            self.changes.touch(row, changed.value)
        self.nodes.log.trim(0)

    def held_by(self, queue: Queue) -> Mapping[str, int]:
        """What its pods hold, on nodes that are booked for it too. With node pools, those count as another pool's."""
        return queue.used if self.other_pools else queue.used_in_all_pools()

    def start_afresh(self) -> None:
        """A plugin reads objects differently from now on, so no answer stands, and nor does what a bound pod holds."""
        self.nodes.epoch += 1
        self.touch_rows(self.nodes.row_of.values(), Reads.NODE_NAME)
        self.changes.requeue |= {key: None for key, pod in self.store.of(POD).items() if pod.uid in self.waiting}
        for placement in list(self.placements.by_uid.values()):
            if (pod := self.store.get(POD, placement.pod.key)) is not None and pod.node_name:
                self.charges.follow(placement, pod, placement.gang)

    def define_queues(self, specs: Iterable[QueueSpec], flavors: FlavorLabels) -> bool:
        """Gives the queue tree its shape, with the amounts that QueuePolicies add. Tells whether anything changed."""
        builtin = map(QueueSpec, self.queues.builtin)
        accounts = self.flavors.outer_accounts
        specs, flavors_differ = self.flavors.define((*builtin, *specs), flavors)
        has_changed = self.queues.define(specs)
        if accounts != self.flavors.outer_accounts:
            self.jobs.outer_accounts, self._accounts_have_changed = self.flavors.outer_accounts, True
        if flavors_differ:
            self.charges.follow_flavors(list(self.nodes.row_of.values()))
        self.changes.generation += flavors_differ or (has_changed and self.flavors.in_use)
        return has_changed or flavors_differ

    def recharge_claims(self) -> None:
        """What a device is charged as has changed, for the pods that have claims and for those that wait for them."""
        placed = [self.latest(each.pod) for each in self.placements.by_uid.values() if each.pod.spec.claims]
        waiting = {uid: pod for pods in self.claimants.values() for uid, pod in pods.items()}
        for pod in (*placed, *waiting.values()):
            self.update_pod(pod, pod)

    def sweep_if_due(self) -> None:
        """Forgets the names of queues, resources and labels that went with their objects. Not for within a trial.

        It looks at all that waits and at every node, so it is done only once as many objects have gone.
        """
        cost = len(self.gangs) + len(self.waiting) + len(self.queues.by_name) + self.nodes.count
        if self.departures - self._swept_at < cost:
            return
        self._swept_at = self.departures
        jobs = [*(job for job, _ in self.waiting.values()), *(gang.job for gang in self.gangs.values())]
        self.queues.sweep({job.queue for job in jobs if job is not None})
        self.jobs.access.sweep()
        self.nodes.sweep({name for queue in self.queues.by_name.values() for name in queue.wanted})
        self.totals.sweep()

    @property
    def has_turned_over(self) -> bool:
        """Whether as many objects have been deleted, since the caches were last emptied, as there now are."""
        gone = self.departures - self._emptied_at
        return gone >= _FEWEST_DEPARTURES and gone >= sum(len(self.store.of(kind)) for kind in ALL)

    def empty_caches(self) -> None:
        """For a process that runs for months. Not for within a trial.

        Each cache has a limit, but one made for the largest cluster, so it would fill with pods that are long gone.
        Refilling them costs about as much as reading the cluster, so wait until that `has_turned_over`.
        """
        self._emptied_at = self.departures
        self.nodes.forget_codes()
        for cache in list(self.caches):
            cache.clear()
        clear_memos()
        gc.collect()  # much of it is in cycles, and old: the collector would let several such lots pile up

    def serves(self, pod: Pod) -> bool:
        return self._serves is None or pod.spec.scheduler_name in self._serves

    def serves_name(self, scheduler_name: str) -> bool:
        return self._serves is None or scheduler_name in self._serves

    def find_pod(self, key: str) -> Pod | None:
        """A real pod, or a placeholder."""
        return self.store.get(POD, key) or self.placeholders.get(key)

    def latest(self, pod: Pod) -> Pod:
        """A placed or waiting pod as it now is."""
        return self.store.get(POD, pod.key) or self.placeholders[pod.key]

    @property
    def has_victims(self) -> bool:
        """Whether any pod that pumice has evicted is still there."""
        return bool(self.charges.evicted)

    def awaits_victims(self, nomination: PodReservation) -> bool:
        """Whether any of the pods that it was made to wait for has yet to go, and none is slow or stuck."""
        is_in_time = nomination.awaited_until - _SOON_SECONDS <= self.now < nomination.awaited_until
        return is_in_time and not self.placements.terminating.keys().isdisjoint(nomination.awaited)

    def is_victim(self, pod: Pod) -> bool:
        return pod.uid in self.charges.evicted

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.store.get(NAMESPACE, name)
        return {"kubernetes.io/metadata.name": name, **(namespace.labels if namespace else {})}

    def gang_of(self, pod: Pod) -> Gang | None:
        key = gang_key(pod) if self.applications is None else self._gang_key(pod, self.applications)
        return None if key is None else self.gangs.get(key)

    def job_of(self, pod: Pod, gang: Gang | None) -> Job:
        return self.jobs.of_pod(pod, gang)

    def use_applications(self, rules: ApplicationRules) -> None:
        """Before any pod is seen: these rules decide each pod's gang and job, in place of PodGroups."""
        self.applications = rules
        self.jobs.use_applications(rules)

    @contextmanager
    def supposing(self, gang: Gang) -> Iterator[None]:
        """Within the block, pods find this gang, and so their queue, though its group may be yet to be made."""
        real, self.gangs[gang.key] = self.gangs.get(gang.key), gang
        self.changes.generation += real is not gang
        try:
            yield
        finally:
            self.changes.generation += real is not gang
            if real is None:
                del self.gangs[gang.key]
            else:
                self.gangs[gang.key] = real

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
            self.changes.touch(row, changed)
            self.changes.generation += 1
            if self.nodes.with_gpu_faults and changed & _NODE_USABILITY:  # the healthy ones may no longer hold a gang
                self.changes.kinds.add(NODE)
            if changed & _NODE_LABELS:
                self.network.set_node(name, node)
                if self.flavors.in_use and self.flavors.set_node(row, node):
                    self.charges.follow_flavors([row])
            for watcher in self.node_watchers:
                watcher(row)
        if node is None:
            self.departures += 1
            self.charges.release_if_unused(row)

    def update_object(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        self.departures += new is None
        if kind is NAMESPACE and own_queue(old) != own_queue(new):
            self._moved_namespaces.update(each.name for each in (old, new) if each)
        self.must_reassign |= kind is QUEUE_POLICY or bool(self._moved_namespaces)
        if self.jobs.rules is not None:
            self.must_reassign |= self.jobs.rules.changed(kind, old, new)
        for watcher in self._watchers.get(kind, ()):
            self.changes.generation += watcher(old, new) is not False
        if (log := self._object_logs.get(kind)) is not None:
            log.append((old, new))
            log.trim(len(self.store.of(kind)))
            self.changes.kinds.add(kind)
            if kind is NAMESPACE and self.reservations.repelling:  # whom their terms select may have changed
                for name in self.reservations.on_node.keys() & self.nodes.row_of.keys():
                    self.changes.touch(self.nodes.row_of[name], Reads.NODE_PODS.value)
            self.changes.generation += 1

    def update_group(self, key: GangKey, group: PodGroup | None) -> Gang:
        gang = self._gang(key)
        if gang.group is not None and (group is None or gang.group.body.spec != group.body.spec):
            gang.remember_size(afresh=True)
        if group is None:
            self.departures += 1
            self.jobs.priorities.forget(gang)
            gang.minimum = Minimum()
            gang.lay_out(None)
        elif gang.group is None or gang.group.body.spec != group.body.spec:
            gang.minimum = Minimum.of(group)
            gang.lay_out(group)
            self.changes.generation += gang.layout is not None or bool(self.nodes.with_gpu_faults)
        gang.group = group
        self.reconsider(gang)
        self._forget_if_empty(gang)
        return gang

    def reconsider(self, gang: Gang) -> bool:
        """Works out a gang's job again. If its queue or priority has changed, moves its pods' charges and says so."""
        old = gang.job
        gang.job = self.jobs.of_gang(gang)
        if (old is None and gang.job is None) or (old is not None and old.is_charged_like(gang.job)):
            return False
        for placement in list(gang.placements.values()):
            self.charges.follow(placement, self.latest(placement.pod), gang)
        for pod in list(gang.waiting.values()):
            self._count_out(pod)
            self._start_waiting(pod, gang)
        self.changes.generation += bool(gang.members)
        return True

    def reassign(self) -> tuple[list[Gang], list[Pod]]:
        """Follows changes to QueuePolicies, to Namespaces' own queues and to the tree, many in one pass over the pods.

        Returns the gangs whose queue has changed, and the waiting pods that must be taken in again for a new one.
        """
        moved, self._moved_namespaces, self.must_reassign = self._moved_namespaces, set(), False
        is_for_all, self._accounts_have_changed = self.jobs.refresh() or self._accounts_have_changed, False
        if not is_for_all and not moved:
            return [], []
        gangs = [gang for gang in list(self.gangs.values()) if self.reconsider(gang)]
        waiting = []
        for pod in (pod for pod in self.store.of(POD).values() if is_for_all or pod.namespace in moved):
            if (placement := self.placements.by_uid.get(pod.uid)) is not None:
                self.charges.follow(placement, pod, self.gang_of(pod))
            elif (entry := self.waiting.get(pod.uid)) and not entry[0].is_charged_like(self.jobs.of_pod(pod, entry[1])):
                waiting.append(pod)
        self.changes.generation += 1
        return gangs, waiting

    def reconsider_priorities(self, kind: Kind[Any], changed: Object) -> list[Gang]:
        """The gangs whose priority a change to a PriorityClass or a ResourceQuota has altered."""
        if kind is PRIORITY_CLASS:
            return list(filter(self.reconsider, self.gangs.values()))
        doubtful = self.jobs.priorities.above_their_pods if kind is RESOURCE_QUOTA else ()
        nearby = [gang for gang in doubtful if gang.group is not None and gang.group.namespace == changed.namespace]
        return [gang for gang in nearby if self.gangs.get(gang.key) is gang and self.reconsider(gang)]

    def update_pod(self, old: Pod | None, new: Pod) -> Gang | None:
        """Takes in a new pod, or a change to `old`, which has the same UID. Returns the pod's gang."""
        key = gang_key(new) if self.applications is None else self._gang_key(new, self.applications)
        gang = None if key is None else self._gang(key)
        if is_served := self.serves(new):
            self._useful_nodes.count(new, 1)
        if gang is not None:
            gang.count_member(new, 1)
            self._tell_applications(new, gang, 1)
            gang.foreign += not is_served
            if self.jobs.rules is not None and _speaks_for(new, gang):
                gang.first_member = new
            if gang.had is None and old is not None and old.node_name and self.gang_of(old) is not gang:
                gang.had = {}  # a running pod that joins a gang is no sign that the gang has run
        if old is not None:
            self._leave(old)
        elif new.spec.volumes is not None:
            for watcher in self.volume_watchers:
                watcher(new, 1)
        current = self.placements.by_uid.get(new.uid)
        if current is not None or new.node_name:
            self.charges.follow(current, new, gang)
            if current is not None and new.spec.claims and new.node_name and not (old and old.node_name):
                self.touch_rows([current.row], Reads.NODE_DEVICES)  # only from now would evicting it free its devices
        if self.is_waiting(new):
            self._start_waiting(new, gang)
        elif old is not None:
            self.reservations.drop(new.uid)
        if gang is not None and (self.applications is not None or self.jobs.depends_on_members(gang)):
            self.reconsider(gang)
        return gang

    def confirms(self, old: Pod, new: Pod) -> Placement | None:
        """Takes in a change that only shows a placed pod bound or running, as most do. None for any other."""
        placement = self.placements.by_uid.get(new.uid)
        if placement is None or new.status.ended or placement.pod.deleted is not None or new.deleted is not None:
            return None
        if new.node_name != self.nodes.names[placement.row] or not same_template(old, new):
            return None
        if placement.allocations and not old.node_name:
            return None
        if (gang := placement.gang) is not None:
            gang.phases[old.status.phase] -= 1
            gang.phases[new.status.phase] += 1
        return placement

    def remove_pod(self, old: Pod) -> None:
        self.departures += 1
        if old.status.ended and (gang := self.gang_of(old)) is not None:  # it may count towards the minimum
            gang.remember_size()
        self.charges.release(old)
        self._leave(old)
        for watcher in self.volume_watchers if old.spec.volumes is not None else ():
            watcher(old, -1)
        self.reservations.drop(old.uid)
        if (gang := self.gang_of(old)) is not None and self.jobs.depends_on_members(gang):
            self.reconsider(gang)

    def take_back(self, pod: Pod) -> None:
        """Frees the room of a pod whose binding was refused."""
        self.charges.replace(self.placements.by_uid.get(pod.uid), None)
        if self.is_waiting(pod) and pod.uid not in self.waiting:
            self._start_waiting(pod, self.gang_of(pod))

    def evict(self, victim: Placement, reason: str, beneficiary: Object | None = None) -> Evict:
        """Counts a pod as terminating from now on, and returns the write that will make it so."""
        return Evict(self.mark_evicted(victim.pod, self.now), self.nodes.names[victim.row], reason, beneficiary)

    def mark_evicted(self, pod: Pod, since: float | None) -> Pod:
        """Counts a placed pod as terminating before the API server does; with None, no longer. Returns the pod."""
        pod = self.latest(pod)
        if since is None:
            self.charges.evicted.pop(pod.uid, None)
        else:
            self.charges.evicted[pod.uid] = since
        if (current := self.placements.by_uid.get(pod.uid)) is not None:
            was_changed = current.row in self.changes.nodes
            self.charges.follow(current, pod, self.gang_of(pod))
            if since is not None and not was_changed:  # it holds its room as before
                self.changes.nodes.pop(current.row, None)
        return pod

    def mark_lost(self, pod: Pod, *, is_lost: bool) -> None:
        """Stops charging a placed, terminating pod to its queue, or charges it again."""
        if is_lost != (pod.uid in self.charges.lost):
            self.charges.lost ^= {pod.uid}
            self.charges.follow(self.placements.by_uid[pod.uid], pod, self.gang_of(pod))
            self.changes.demand = True

    def stop_waiting(self, pod: Pod) -> None:
        """For a pod that has been placed."""
        self._count_out(pod)
        if self.reservations.by_uid or self.reservations.withdrawn:
            self.reservations.drop(pod.uid)

    def _start_waiting(self, pod: Pod, gang: Gang | None) -> None:
        job = self.jobs.of_pod(pod, gang)
        self.waiting[pod.uid] = job, gang
        amounts = pod.spec.requests.amounts
        if usage := self.expected_usage(pod):
            amounts = self._expected[pod.uid] = with_usage(amounts, usage)
        if pod.spec.claims:
            amounts = self._expected[pod.uid] = added(amounts, self.expected_devices([pod]))
        post(job.queue.wanted, amounts, 1)
        if gang is not None:
            gang.waiting[pod.uid] = pod
            if self.applications is not None:
                self.applications.count_waiting(pod, job, gang, 1)
        for claim in pod.spec.claims:
            self.claimants.setdefault(claim.key, {})[pod.uid] = pod
        if pod.status.nominated_node or self.reservations.by_uid or self.reservations.withdrawn:
            self.reservations.follow(pod, job, gang, usage and with_usage(pod.spec.requests.charge, usage))
            if isinstance(job.queue, BarredQueue) and pod.uid in self.reservations.by_uid:
                self.reservations.withdraw(pod.uid)

    def _count_out(self, pod: Pod) -> None:
        if (waited := self.waiting.pop(pod.uid, None)) is not None:
            job, gang = waited
            post(job.queue.wanted, self._expected.pop(pod.uid, pod.spec.requests.amounts), -1)
            if gang is not None:
                del gang.waiting[pod.uid]
                if self.applications is not None:
                    self.applications.count_waiting(pod, job, gang, -1)
            for claim in pod.spec.claims:
                if self.claimants.get(claim.key, {}).pop(pod.uid, None) and not self.claimants[claim.key]:
                    del self.claimants[claim.key]

    def _leave(self, old: Pod) -> None:
        if self.serves(old):
            self._useful_nodes.count(old, -1)
        self._count_out(old)
        if (gang := self.gang_of(old)) is not None:
            gang.count_member(old, -1)
            gang.foreign -= not self.serves(old)
            self._tell_applications(old, gang, -1)
            self._forget_if_empty(gang)

    def _gang_key(self, pod: Pod, applications: ApplicationRules) -> GangKey | None:
        return gang_key(pod) or (applications.key(pod) if self.serves(pod) else None)

    def _tell_applications(self, pod: Pod, gang: Gang, sign: int) -> None:
        if self.applications is not None and pod.uid not in gang.placeholders and self.serves(pod):
            self.applications.count_member(pod, gang, sign)

    def _gang(self, key: GangKey) -> Gang:
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = Gang(key)
        return gang

    def _forget_if_empty(self, gang: Gang) -> None:
        if gang.group is None and not gang.members:
            del self.gangs[gang.key]


def _speaks_for(pod: Pod, gang: Gang) -> bool:
    """The oldest member does, so that one added later cannot move a running gang to another queue."""
    first = gang.first_member
    return first is None or gang.members == 1 or (pod.created, pod.name) <= (first.created, first.name)
