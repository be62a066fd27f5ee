"""What Kueue asks of the cycle: queues that are stopped or strictly in order, and one flavor for each pod set."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from pumice.api import kueue
from pumice.api.kinds import CLUSTER_QUEUE, KUEUE_WORKLOAD, LOCAL_QUEUE, PYTORCH_JOB, RESOURCE_FLAVOR
from pumice.api.objects import Kind
from pumice.api.wire import printable
from pumice.cluster.changes import Changes
from pumice.cluster.jobs import Job
from pumice.cluster.queues import OverLimit, Queue
from pumice.framework.extension import Extension, Wait
from pumice.framework.policy import Policy
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.order import Rank
from pumice.scheduler.placement.place import place
from pumice.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from pumice.api.pod import Pod
    from pumice.plugins.kueue.shares import KueueShares

DRAINED = "QueueStopped"
# What its operator's init container asks for. Kueue reads only a job's templates, so a queue need not cover that.
_INIT_PYTORCH = {"cpu": 50, "memory": 10 * 2**20}

_BEHIND = Wait("Its ClusterQueue is StrictFIFO, and an earlier job has yet to start.")
_KEPT = "The quota that it needs is kept for"


class _WithKueue(Extension):
    """The base of the extensions that are on under the preset `kueue`."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.shares.plugin.name == "kueue"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._store = scheduler, scheduler.cluster, scheduler.cluster.store
        self._shares = cast("KueueShares", scheduler.shares)


class StoppedQueues(_WithKueue):
    """Holds back a job that its queues would not admit whatever their use, and drains those that ask for it."""

    _has_changed = False

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind in (CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR, KUEUE_WORKLOAD):
            self._has_changed |= (old and old.body) != (new and new.body)

    @property
    def is_due(self) -> bool:
        return self._has_changed

    def before_cycle(self, now: float) -> None:
        if not self._has_changed:
            return
        self._has_changed, cluster = False, self._cluster
        self._scheduler.updates.retry_held_back()
        queues: list[Any] = [*self._store.of(CLUSTER_QUEUE).values(), *self._store.of(LOCAL_QUEUE).values()]
        if any(each.body.spec.stop_policy == "HoldAndDrain" for each in queues):
            running = [each for each in cluster.placements.by_uid.values() if each.pod.deleted is None]
            victims = [
                each for each in running if each.job and "HoldAndDrain" in self._stops(each.job, each.pod).values()
            ]
            self._scheduler.evict([cluster.evict(each, DRAINED) for each in victims])

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        job, shares = unit.job, self._shares
        if not shares.manages(job.queue) or not unit.pods:
            return None
        spec, title = shares.tree.cluster_queues[job.queue.name], f"ClusterQueue {job.queue.name}"
        for owner in shares.jobs.sources(job.obj, unit.pod) if self._store.of(KUEUE_WORKLOAD) else ():
            for workload in self._store.owned(KUEUE_WORKLOAD, owner.uid).values():
                if not workload.body.spec.active:
                    return Wait(f"Its {workload!r} is deactivated.")
        for queue, policy in self._stops(job, unit.pods[0]).items():
            if policy == "HoldAndDrain" or not (unit.gang and unit.gang.placed):  # one that runs was admitted
                return Wait(f"{queue} is stopped: its stopPolicy is {policy}.")
        for flavor in (flavor.name for group in spec.resource_groups for flavor in group.flavors):
            if flavor not in self._store.of(RESOURCE_FLAVOR):
                return Wait(f"{title} is inactive: its ResourceFlavor {printable(flavor)} does not exist.")
        covered = {name for group in spec.resource_groups if group.flavors for name in group.covered_resources}
        controller = unit.pods[0].controller
        added = _INIT_PYTORCH if controller and controller.kind == PYTORCH_JOB.name else {}
        for name, amount in (
            each for requests in {pod.spec.requests for pod in unit.pods} for each in requests.amounts
        ):
            is_excluded = name.startswith(shares.settings.excluded_prefixes)
            if amount > added.get(name, 0) and name not in covered and not is_excluded:
                return Wait(f"It requests {printable(name)}, of which {title} has no quota.")
        return None

    def _stops(self, job: Job, pod: Pod) -> dict[str, str]:
        """The `stopPolicy` of each of its two queues that has one."""
        if not self._shares.manages(job.queue):
            return {}
        key = kueue.local_queue_key(self._store.of(LOCAL_QUEUE), self._shares.jobs.sources(job.obj, pod))
        local = self._store.get(LOCAL_QUEUE, key)
        policies = {f"ClusterQueue {job.queue.name}": self._shares.tree.cluster_queues[job.queue.name].stop_policy}
        policies[f"LocalQueue {key}"] = local.body.spec.stop_policy if local else "None"
        return {title: policy for title, policy in policies.items() if policy != "None"}


class StrictOrder(_WithKueue):
    """In a ClusterQueue with `StrictFIFO`, no job starts before the first, nor borrows what that waits for."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._lines: defaultdict[Queue, list[tuple[Rank, int, QueuedUnit]]] = defaultdict(list)
        self._serials = count()
        self._firsts: list[QueuedUnit] = []
        self._has_changed = False  # whether a unit that waits for another queue's first job may now pass

    def cluster_changed(self, changes: Changes) -> None:
        self._has_changed |= bool(changes.accounts)

    def queued(self, unit: PendingUnit) -> None:
        if self._is_in_line(unit):
            assert isinstance(unit, QueuedUnit)
            heappush(self._lines[unit.job.queue], (unit.rank, next(self._serials), unit))

    def before_next_unit(self) -> None:
        updates, before = self._scheduler.updates, self._firsts
        self._firsts = list(filter(None, map(self._first, list(self._lines))))
        due = [each for each in self._firsts if updates.held_back.get(each.owner, (None, None))[1] is _BEHIND]
        if before and (self._has_changed or {each.owner for each in before} - {each.owner for each in self._firsts}):
            due += [unit for unit, wait in updates.held_back.values() if wait.message.startswith(_KEPT)]
        self._has_changed = False
        for unit in due:
            updates.requeue(unit, alone=True)
        if due:
            updates.apply()

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        queue, shares = unit.job.queue, self._shares
        if not self._lines or not shares.manages(queue) or not unit.pods or (unit.gang and unit.gang.placed):
            return None
        if unit.pods[0].uid in self._cluster.reservations.by_uid:  # pods were evicted for it
            return None
        for first in filter(None, map(self._first, list(self._lines))):
            if first.job.queue is queue:
                if first.job.obj.uid != unit.job.obj.uid:
                    return _BEHIND
            elif first.job.queue.path[-2] is queue.path[-2] and self._keeps_quota(first, unit):
                return Wait(f"{_KEPT} {first.job.obj!r}, which is first in the StrictFIFO {first.job.queue.title}.")
        return None

    def applies_to(self, queue: Queue) -> bool:
        spec = self._shares.tree.cluster_queues.get(queue.name)
        return spec is not None and spec.queueing_strategy == "StrictFIFO"

    def _keeps_quota(self, first: PendingUnit, unit: PendingUnit) -> bool:
        shares, order = self._shares, self._scheduler.order
        if not shares.manages(first.job.queue) or not shares.is_kept_for(first, unit):
            return False
        ranks = [(shares.rank_in_turn(each), order.of_job(each.job, each.gang)) for each in (first, unit)]
        return ranks[0] < ranks[1]

    def _is_in_line(self, unit: PendingUnit) -> bool:
        """A job that has started is no longer, and nor is one whose LocalQueue is stopped."""
        if not self.applies_to(unit.job.queue) or unit.job.queue.problem or not unit.pods:
            return False
        local_queues = self._store.of(LOCAL_QUEUE)
        local = local_queues.get(kueue.local_queue_key(local_queues, self._shares.jobs.sources(unit.job.obj, unit.pod)))
        return not (unit.gang and unit.gang.placed) and (local is None or local.body.spec.stop_policy == "None")

    def _first(self, queue: Queue) -> QueuedUnit | None:
        line, updates = self._lines[queue], self._scheduler.updates
        while line:
            unit = line[0][-1]
            if updates.unit_of(unit.owner) is unit or updates.held_back.get(unit.owner, (None,))[0] is unit:
                return unit
            heappop(line)
        del self._lines[queue]
        return None


class FlavorChoice(_WithKueue):
    """Places pods that are alike on one flavor, in the order of their queue's `flavorFungibility`."""

    def place(self, unit: PendingUnit) -> Placed | Blocked | None:
        from pumice.plugins.kueue.shares import Way

        scheduler, queue, reserved = self._scheduler, unit.job.queue, self._cluster.reservations.by_uid
        has_choice = any(len(group.flavors) > 1 for group in queue.spec.flavor_groups)
        if not has_choice or not unit.is_one_pod_set or (unit.gang and (unit.gang.placed or unit.gang.is_restarting)):
            return None
        if (own := reserved.get(unit.pods[0].uid)) is not None:  # elsewhere its victims would have gone in vain
            flavors = self._cluster.flavors.of_name(own.node)
            sets = next((each for each in self._shares.nodes_by_charge(unit) if flavors in each), None)
            return place(scheduler.picker.among(sets, unit), unit) if sets and own.is_nomination else None
        limits: list[OverLimit] = []
        options = self._shares.options(unit)
        has_quota_somewhere = any(each.way is Way.FITS for each in options)
        for option in options:
            with self._cluster.trial() as trial:
                result = place(scheduler.picker.among(option.sets, unit), unit)
                if isinstance(result, Placed):
                    trial.keep()
                    return result
            limits += [limit._replace(is_partial=len(options) > 1) for limit in result.limits]
            would_rather_evict = option is options[0] and option.way is not Way.FITS and has_quota_somewhere
            if would_rather_evict and scheduler.preemptor.would_start(unit):
                break
        return Blocked(limits)
