"""Which jobs go before a waiting one: those that took room first, and those that are further up its line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.framework.runtime import PodClass
from pumice.scheduler.explain.out_of_reach import OutOfReach
from pumice.scheduler.order import Rank
from pumice.scheduler.scheduler import Scheduler
from pumice.sim.whatif.outcomes import Contender, bits, name_of

_ANY_NODE = -1


def served(scheduler: Scheduler, placed: Iterable[Placement]) -> list[Contender]:
    """The jobs of these pods, and those for which room is held."""
    found: dict[str, Contender] = {}

    def add(job: Job, rows: int, resources: Iterable[str]) -> None:
        old = found.get(job.obj.uid) or _contender(job, 0, ())
        found[job.obj.uid] = old._replace(rows=old.rows | rows, resources=old.resources.union(resources))

    for placement in placed:
        if placement.job is not None:
            add(placement.job, 1 << placement.row, dict(placement.amounts))
    table, row_of = scheduler.cluster.reservations, scheduler.cluster.nodes.row_of
    for each in table.by_uid.values():
        add(each.job, 1 << row_of[each.node] if each.node in row_of else 0, dict(each.amounts))
    for hold in (*table.node_holds, *table.quota_holds.values()):
        if hold.pod is not None:  # nodes are booked for no job
            add(hold.job, sum(1 << row for row in hold.rows), dict(hold.pod.spec.requests.charge))
    return list(found.values())


def lines(scheduler: Scheduler) -> dict[str, list[Contender]]:
    found: dict[str, list[Contender]] = {}
    by_uid = {each.uids: (rank, job, each) for rank, job, each in _waiting(scheduler)}
    for _, job, contender in sorted(by_uid.values(), key=lambda each: each[0]):
        found.setdefault(job.queue.name if scheduler.shares.orders_queues else "", []).append(contender)
    return found


def _waiting(scheduler: Scheduler) -> Iterator[tuple[Rank, Job, Contender]]:
    def ranked(job: Job, gang: Gang | None, rows: int, demand: Amounts, is_out: bool) -> tuple[Rank, Job, Contender]:
        contender = _contender(job, rows, dict(demand))._replace(demand=demand, is_out_of_reach=is_out)
        return scheduler.order.of_job(job, gang), job, contender

    out_of_reach = OutOfReach(scheduler)
    open_rows: dict[PodClass, int] = {}
    queued = (unit for bucket in scheduler.backlog.buckets for unit in bucket)
    for unit in (*queued, *(unit for unit, _ in scheduler.updates.held_back.values())):
        if unit.pod is not None and not unit.job.queue.problem:
            if (pod_class := scheduler.picker.pod_class(unit.pods[-1])) not in open_rows:
                open_rows[pod_class] = bits(pod_class.framework.static_fit(pod_class))
            yield ranked(unit.job, unit.gang, open_rows[pod_class], unit.demand, out_of_reach.has_unit(unit))
    for gang in scheduler.admission.held_back:
        if gang.job is not None and not gang.job.queue.problem:
            yield ranked(gang.job, gang, _ANY_NODE, gang.minimum.resources, out_of_reach.has_group(gang))


def _contender(job: Job, rows: int, resources: Iterable[str]) -> Contender:
    obj = job.obj
    uids = frozenset([obj.uid, *(owner.uid for owner in obj.owners)])
    return Contender(name_of(obj), uids, frozenset(each.name for each in job.queue.path), rows, frozenset(resources))
