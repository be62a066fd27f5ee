"""What each placed pod is charged, and to whom. That changes with the pod, and with its node's flavor or booking."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import structs

from pumice.api.kinds import NODE
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.store import Store
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.flavors import Flavors
from pumice.cluster.gangs import Allocation, Gang, Placement
from pumice.cluster.job_resolver import JobResolver
from pumice.cluster.node_table import NodeTable
from pumice.cluster.other_pools import OtherPools, is_in_a_queue
from pumice.cluster.placements import Booked, Placements, Trial, with_usage
from pumice.cluster.totals import Totals


class _Cluster(Protocol):
    """What the charges need of the cluster."""

    store: Store
    changes: Changes
    nodes: NodeTable
    flavors: Flavors
    placements: Placements
    totals: Totals
    jobs: JobResolver
    other_pools: OtherPools | None
    holders: dict[str, Callable[[Pod], Allocation | None]]
    expected_usage: Callable[[Pod], Amounts]

    def serves(self, pod: Pod) -> bool: ...
    def latest(self, pod: Pod) -> Pod: ...
    def gang_of(self, pod: Pod) -> Gang | None: ...
    def reconsider(self, gang: Gang) -> bool: ...
    def touch_rows(self, rows: Iterable[int], changed: Reads) -> None: ...


class Charges:
    """Replaces a pod's placement whenever it should be another. Placing a pod that waits is the scheduler's job."""

    def __init__(self, cluster: _Cluster) -> None:
        self.evicted: dict[str, float] = {}  # by UID: when
        self.lost: set[str] = set()  # the UIDs of pods that hold their room, but are charged to no queue
        self._cluster, self._store, self._nodes, self._jobs = cluster, cluster.store, cluster.nodes, cluster.jobs
        self._placements, self._flavors, self._other_pools = cluster.placements, cluster.flavors, cluster.other_pools

    def follow(self, current: Placement | None, pod: Pod, gang: Gang | None) -> None:
        """Makes a placed or bound pod's placement true to the pod."""
        if self._other_pools is not None:
            self._follow_other_pool(
                self._other_pools, pod, holds_room=not pod.status.ended and pod.uid not in self.lost
            )
        if pod.status.ended:
            self.replace(current, None)
            return
        row = current.row if current is not None and not pod.node_name else self._nodes.row_for(pod.node_name)
        job = self._jobs.of_placed_pod(pod, gang) if self._cluster.serves(pod) and pod.uid not in self.lost else None
        if job is not None and job.accounts and current is not None:
            job = self._jobs.recharged(current, job)
        if pod.deleted is None and pod.uid in self.evicted:
            pod = structs.replace(pod, deleted=self.evicted[pod.uid])
        if pod.deleted is not None:
            gang = None  # it holds its room, but its gang cannot count on it
        # Once a pod is bound the objects say what it holds, as they would after a restart.
        allocations = current.allocations if current is not None and not pod.node_name else self._holdings(pod)
        if (
            current is None
            or (current.row, current.gang, current.allocations) != (row, gang, allocations)
            or (current.job is not None if job is None else not job.is_charged_like(current.job))
            or _affects_scheduling(current.pod, pod)
        ):
            placement = Placement(pod, row, gang, allocations, job)
            self.replace(current, self._flavors.charging(placement) if self._flavors.in_use else placement)

    def release(self, pod: Pod) -> None:
        """For a pod that has gone."""
        self.replace(self._placements.by_uid.get(pod.uid), None)
        self._jobs.protected.forget(pod, self._cluster.gang_of(pod))
        if self._other_pools is not None:
            self._follow_other_pool(self._other_pools, pod, holds_room=False)
        self.evicted.pop(pod.uid, None)
        self.lost.discard(pod.uid)

    def book(self, booked: Booked) -> None:
        """From now on these nodes are not shared out, and what their queues use on them counts towards no share."""
        self._cluster.changes.demand |= booked != self._placements.booked
        self._cluster.totals.set_booked(booked)
        for crossed in self._placements.book(booked):
            placement = self._placements.by_uid[crossed.pod.uid]
            if placement not in self._placements.inside and self._jobs.protected.lapses(placement):
                if (gang := placement.gang) is not None:
                    self._cluster.reconsider(gang)
                for each in list(gang.placements.values()) if gang else [placement]:
                    self.follow(each, self._cluster.latest(each.pod), gang)

    def follow_flavors(self, rows: list[int]) -> None:
        """Moves the charges of the pods on some nodes, and of those that have room reserved there, to new flavors."""
        self._cluster.touch_rows(rows, Reads.NODE_NAME | Reads.NODE_ALLOCATABLE)
        for row in rows:
            for placement in list(self._placements.on_row.get(row, {}).values()):
                if self._other_pools is not None and placement.job is None:
                    pod = self._store.current(placement.pod) or placement.pod
                    self._follow_other_pool(self._other_pools, pod, holds_room=pod.uid not in self.lost)
                elif (charged := self._flavors.charging(placement)) is not placement:
                    self.replace(placement, charged)
            for reservation in list(self._placements.reservations.on_node.get(self._nodes.names[row], {}).values()):
                self._placements.reservations.make(reservation)

    def replace(self, old: Placement | None, new: Placement | None) -> None:
        if old is None and new is not None:  # as for every pod that is running when the cluster is first read
            self._placements.settle(new)
            return
        if old is not None and old.gang is not None:
            old.gang.remember_size()
        with Trial(self._placements) as trial:
            if old is not None:
                trial.remove(old)
            if new is not None:
                trial.place(new)
            trial.keep()
        if old is not None:
            self.release_if_unused(old.row)

    def release_if_unused(self, row: int) -> None:
        if self._nodes.objects[row] is None and not self._placements.on_row[row]:
            self._nodes.release(row)

    def _follow_other_pool(self, pools: OtherPools, pod: Pod, *, holds_room: bool) -> None:
        former, applications = pools.release(pod), self._jobs.applications
        if holds_room and not self._cluster.serves(pod) and is_in_a_queue(pod):
            job = (
                applications.enter_from_other_pool(pod)
                if applications
                else self._jobs.of_placed_pod(pod, self._cluster.gang_of(pod))
            )
            if job is not None:
                amounts = with_usage(pod.spec.requests.charge, self._cluster.expected_usage(pod))
                if self._flavors.in_use and (node := self._store.get(NODE, pod.node_name)) is not None:
                    amounts += self._flavors.amounts(job.queue, self._flavors.of_node(node), amounts)
                pools.charge(pod, job, amounts)
        if former is not None and applications is not None:
            applications.leave_from_other_pool(former)

    def _holdings(self, pod: Pod) -> tuple[Allocation, ...]:
        return tuple(
            [allocation for holding in self._cluster.holders.values() if (allocation := holding(pod)) is not None]
        )


def _affects_scheduling(old: Pod, new: Pod) -> bool:
    """Whether a change to a placed pod could alter any answer about another, or about evicting it."""
    return (
        (old.spec is not new.spec and old.spec != new.spec)
        or (old.labels is not new.labels and old.labels != new.labels)
        or (old.annotations is not new.annotations and _scheduling_annotations(old) != _scheduling_annotations(new))
        or (old.deleted is None) != (new.deleted is None)
    )


def _scheduling_annotations(pod: Pod) -> dict[str, str]:
    return {key: text for key, text in pod.annotations.items() if key.startswith(("volcano.sh/", "scheduling.pumice/"))}
