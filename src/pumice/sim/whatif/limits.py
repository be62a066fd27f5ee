"""The limits that may stand in a job's way, as adjustments: its queues', and its namespace's ResourceQuotas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import gcd
from typing import NamedTuple

from pumice.api.demand import Demand, spell_term
from pumice.api.kinds import JOB, POD, QUEUE, QUEUE_POLICY, RESOURCE_QUOTA
from pumice.api.node_flavor import split_flavor
from pumice.api.quantity import read_amounts, spell
from pumice.api.queue_policy import amounts_by_flavor, policy_names
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import JOBS, Account, Queue, UsageView
from pumice.framework.unit import PendingUnit
from pumice.scheduler.explain.summary import in_words
from pumice.scheduler.placement.flavors import limits_by_flavor
from pumice.sim.whatif.changes import LiftGates, LowerGuarantee, OpenQueue, RaiseLimit
from pumice.sim.whatif.search import Adjustment, switch
from pumice.sim.whatif.waiting_job import WaitingJob

_MOST_GUARANTEES = 3


class WaitingDemand:
    """All that waits, summed up: a bound on what others could take of any change."""

    def __init__(self, cluster: Cluster, invalid_jobs: set[str]) -> None:
        self._cluster = cluster
        self._invalid_jobs = invalid_jobs  # by UID: they will never have pods

    @cached_property
    def terms(self) -> Counter[str]:
        """As a ResourceQuota counts them."""
        total: Counter[str] = Counter()
        for amounts, count in self._waiting:
            total.update({term: size * count for term, size in amounts.items()})
        return total

    def step(self, term: str) -> int:
        """An amount of which every pod asks for a multiple, so that nothing between two multiples can matter."""
        return gcd(*(each.get(term, 0) for each in (*self._placed, *(amounts for amounts, _ in self._waiting))))

    @cached_property
    def _waiting(self) -> list[tuple[dict[str, int], int]]:
        store, waiting = self._cluster.store, self._cluster.waiting
        pods = [pod for pod in store.of(POD).values() if not pod.node_name and pod.uid in waiting]
        specs, counts = {id(pod.spec): pod.spec for pod in pods}, Counter(id(pod.spec) for pod in pods)
        found = [(dict(Demand.of_fields(spec)), counts[key]) for key, spec in specs.items()]
        for job in (each for each in store.of(JOB).values() if each.uid not in self._invalid_jobs):
            if job.body.status.state.phase in ("", "Pending", "Restarting") and not store.owned(POD, job.uid):
                found += [(Demand.of(task).amounts, task.replicas) for task in job.body.spec.tasks]
        return found

    @cached_property
    def _placed(self) -> list[dict[str, int]]:
        specs = {id(each.pod.spec): each.pod.spec for each in self._cluster.placements.by_uid.values()}
        return [dict(amounts) for amounts in {each.requests.amounts for each in specs.values()}]


class Limit(NamedTuple):
    """One limit on one resource, with what is held of it and what the job wants."""

    change: Callable[..., RaiseLimit]  # takes `before` and `after`
    title: str
    term: str
    held: int
    wanted: int
    limit: int
    account: Account | None  # None for a ResourceQuota
    is_sure_quota: bool = False  # a ResourceQuota with no scopes; whether a scoped one applies is left to the trials
    flavor: str = ""  # it counts only the pods there
    is_partial: bool = False  # the job could also use other flavors

    @property
    def excess(self) -> int:
        return self.held + self.wanted - self.limit

    @property
    def resource(self) -> str:
        return self.term.removeprefix("requests.").removeprefix("limits.")

    def __str__(self) -> str:
        where = f" on {self.flavor}" if self.flavor else ""
        return f"{self.title} is at {spell(self.resource, self.held)} of {in_words(self.resource, self.limit)}{where}"

    def adjustment(
        self, demand: WaitingDemand, *, once_empty: bool = False, grain: int = 0, ahead: int = 0
    ) -> Adjustment:
        """`grain` is the step by which another adjustment changes what pods ask for, if one does.

        `ahead` is how much of the resource the jobs ahead of it in line ask for.
        """
        step = 1 if self.term == JOBS else gcd(demand.step(self.term), self.held, self.wanted, grain) or 1
        base, others = self.limit // step, demand.terms["pods" if self.term == JOBS else self.term]

        def raised(steps: int) -> RaiseLimit:
            return self.change(
                before=spell_term(self.term, self.limit), after=spell_term(self.term, (base + steps) * step)
            )

        if once_empty:
            return Adjustment(raised, *[max(self.wanted // step - base, 0)] * 2)
        needed = (self.held + self.wanted) // step - base
        return Adjustment(
            raised, max(needed, 0), max(needed + others // step, 0), max(needed + ahead // step, 0) - max(needed, 0)
        )


def limits_on(waiting: WaitingJob) -> list[Limit]:
    return [*_of_accounts(waiting), *_of_flavor(waiting), *_of_quotas(waiting)]


def guarantees_to_lower(waiting: WaitingJob, demand: WaitingDemand) -> Iterator[Adjustment]:
    """Those of other Queues that keep room idle which the job could use."""
    queue, tree = waiting.job.queue, waiting.cluster.queues
    excess = waiting.job.excess(waiting.wanted, UsageView.CAUTIOUS)
    if excess is None or not excess.for_guarantees:
        return
    name, keeping = excess.resource, queue.idle_guarantees(excess.resource)
    idle = {each: each.spec.guarantee[name] - each.used[name] for each in keeping}
    lack = tree.root.held(name) + sum(idle.values()) + dict(waiting.wanted).get(name, 0) - tree.total(name)
    for other in keeping[:_MOST_GUARANTEES]:
        given = waiting.cluster.store.get(QUEUE, other.name)
        if given is not None and name in given.body.spec.guarantee.resource:
            before = other.spec.guarantee[name]
            step = gcd(demand.step(name), before, idle[other]) if name in ("cpu", "memory") else 1
            guess = min(max(-(-lack // step), 0), idle[other] // step)
            lack -= guess * step
            yield Adjustment(partial(_lowered, other.name, name, before, step), guess, idle[other] // step)


def _lowered(queue: str, resource: str, before: int, step: int, steps: int) -> LowerGuarantee:
    return LowerGuarantee(queue, resource, spell(resource, before), spell(resource, before - steps * step))


def prerequisites(waiting: WaitingJob) -> list[Adjustment]:
    """What must be undone whatever else is done."""
    queues = waiting.cluster.store.of(QUEUE)
    closed = [each.name for each in reversed(waiting.job.queue.path) if not each.spec.is_open and each.name in queues]
    gates = tuple(sorted({gate for pod in waiting.pods for gate in pod.spec.gates}))
    return [*(switch(OpenQueue(name)) for name in closed), *([switch(LiftGates(gates))] if gates else [])]


def _of_accounts(waiting: WaitingJob) -> Iterator[Limit]:
    job, kind = waiting.job, "queues.yaml" if waiting.cluster.applications else QUEUE.name
    for account in () if waiting.cluster.jobs.rules else job.all_accounts():  # Kueue's and KAI's are not changed
        holder, _, name = (
            ("", "", account.name) if isinstance(account, Queue) else account.title.rpartition(" in queue ")
        )
        change = partial(RaiseLimit, kind=kind, name=name, holder=holder)
        if account.most_jobs and job.needs_slot:
            of_jobs = partial(change, resource=JOBS)
            yield Limit(of_jobs, account.title, JOBS, len(account.jobs), 1, account.most_jobs, account)
        for resource, amount in waiting.wanted:
            if (limit := account.limit.get(resource)) is not None:
                of_resource = partial(change, resource=resource)
                held = account.held(resource) + account.elsewhere.get(resource, 0)
                yield Limit(of_resource, account.title, resource, held, amount, limit, account)


def _of_flavor(waiting: WaitingJob) -> Iterator[Limit]:
    """Those of one flavor: of the ones on which a limit is in the job's way, that with the most room for it."""
    cluster, job = waiting.cluster, waiting.job
    if not cluster.flavors.in_use or not waiting.pods:
        return
    unit = PendingUnit(cluster, job, waiting.gang, waiting.pods, demand=waiting.wanted)
    sets, room = [each for tier in waiting.picker.flavors_for(unit) for each in tier], waiting.shapes[0].room
    if not (closed := limits_by_flavor(unit, sets)):
        return
    roomiest = max(closed, key=lambda each: room[cluster.flavors.column.among([each], slice(None))].sum(dtype=float))
    policies = cluster.store.of(QUEUE_POLICY)
    for account in job.all_accounts():
        queue = account.title.removeprefix("queue ")
        policy = next((policies[name] for name in (queue, *policy_names(queue)) if name in policies), None)
        stated = amounts_by_flavor(policy.body.spec.flavors, "capability") if policy else {}
        for name, amount in cluster.flavors.amounts(job.queue, roomiest, waiting.wanted):
            if policy and name in stated and name in account.limit:
                resource, flavor = split_flavor(name)
                change = partial(RaiseLimit, kind=QUEUE_POLICY.name, name=policy.name, resource=resource, flavor=flavor)
                held = account.held(name) + account.elsewhere.get(name, 0)
                limit = Limit(change, account.title, resource, held, amount, account.limit[name], account)
                yield limit._replace(flavor=flavor, is_partial=len(sets) > 1)


def _of_quotas(waiting: WaitingJob) -> Iterator[Limit]:
    """A quota has let in the pods that exist, and has no more say over them."""
    quotas = [
        each for each in waiting.cluster.store.of(RESOURCE_QUOTA).values() if each.namespace == waiting.obj.namespace
    ]
    wanted: Counter[str] = Counter()
    if not waiting.pods and waiting.gang and waiting.gang.group:
        for name, amount in read_amounts(waiting.gang.group.body.spec.min_resources, ""):
            wanted[name] = wanted[f"requests.{name}"] = amount
    for pod in waiting.pods[len(waiting.pods) - waiting.unmade : waiting.size] if quotas else ():
        wanted.update(dict(Demand.of_fields(pod.spec)))
    for quota in quotas:
        spec, used = quota.body.spec, quota.body.status.used
        for term in sorted(spec.hard.keys() & wanted.keys(), key=lambda term: ("/" not in term, term)):
            if "/" not in term or term.startswith(("requests.", "count/")):
                name = term.rpartition(".")[2] if term.endswith("cpu") else term
                held, most = (read_amounts({name: each}, "")[0][1] for each in (used.get(term, 0), spec.hard[term]))
                change = partial(RaiseLimit, kind=RESOURCE_QUOTA.name, name=quota.key, resource=term)
                yield Limit(
                    change, f"ResourceQuota {quota.name}", term, held, wanted[term], most, None, not spec.requirements
                )
