"""Why each unit that failed is waiting, as its pods are told.

Autoscalers add nodes for pods that lack nodes. So a pod is said to lack them only if its limits have room for it after
all that wait before it: more nodes would not start the rest.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, spell
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account
from pumice.framework.faults import blame
from pumice.plugins.custom.adapters import failure_among
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.explain.gangs import explain_gang
from pumice.scheduler.explain.obstacles import held_for, queue_objection, why_no_node
from pumice.scheduler.explain.topology import shortfall
from pumice.scheduler.provisioning.flavors import charge_on, required_flavors
from pumice.scheduler.scheduler import Scheduler


class Reason(NamedTuple):
    """Why a unit waits."""

    kind: str  # "nodes", "queue" or "error"
    message: str
    short_form: str = ""  # for a gang's group, if it has one of its own


_LIMITS, _NODES = Reason("queue", ""), Reason("nodes", "")


class Reasons:
    """The reasons of all blocked units, worked out once for each report."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._of_bucket: dict[Bucket, Reason] = {}
        self._beyond: dict[str, Reason] = {}  # by the UID of a unit's pod

    def unreported_units(self) -> list[QueuedUnit]:
        backlog = self._scheduler.backlog
        units = dict.fromkeys(backlog.take_unreported())
        if limited := {account for unit in units for account in _limited(unit.job)}:
            buckets = (bucket for bucket in backlog.failed if not limited.isdisjoint(_limited(bucket.head().job)))
            sharing = sorted((unit for bucket in buckets for unit in bucket), key=lambda unit: unit.rank)
            self._spend_headroom(sharing)
            units |= dict.fromkeys(sharing)
        return list(units)

    def of_gang(self, unit: QueuedUnit) -> Reason:
        return self._beyond.get(unit.pods[0].uid) or self._shared(unit)

    def of_single(self, unit: QueuedUnit) -> Iterator[tuple[Pod, Reason]]:
        try:
            shared = self._shared(unit)
        except Exception as error:
            blame(error, *unit.pods)
            raise
        for pod in self._scheduler.updates.pods_of(unit):
            yield pod, self._beyond.get(pod.uid) or shared

    def _shared(self, unit: QueuedUnit) -> Reason:
        assert unit.bucket is not None
        reservations = self._scheduler.cluster.reservations
        holds = *reservations.node_holds, reservations.quota_holds.get(unit.job.queue)
        if any(hold and hold.owner == unit.owner for hold in holds):
            return self._find(unit)  # what is held for it keeps the rest of its bucket out
        if unit.bucket not in self._of_bucket:
            self._of_bucket[unit.bucket] = self._find(unit)
        return self._of_bucket[unit.bucket]

    def _find(self, unit: QueuedUnit) -> Reason:
        scheduler, first = self._scheduler, unit.pods[0]
        if failure := failure_among(unit.bucket.pod_classes if unit.bucket else ()):
            return Reason("error", failure)
        if reservation := scheduler.cluster.reservations.by_uid.get(first.uid):
            return Reason("nodes", reservation.notice)
        if isinstance(unit.owner, Gang):
            explanation = explain_gang(scheduler, unit.owner)
            kind = "queue" if "queue" in explanation.blocked_by else "nodes"
            return Reason(kind, explanation.message, explanation.short_form)
        if message := queue_objection(scheduler.picker, unit):
            return Reason("queue", message)
        if unit.gang and unit.gang.layout and (message := shortfall(scheduler.picker, unit)[1]):
            return Reason("nodes", message)
        return Reason("nodes", why_no_node(scheduler.picker, first) + held_for(scheduler.cluster, unit.owner))

    def _spend_headroom(self, units: list[QueuedUnit]) -> None:
        ahead: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        reserved = self._scheduler.cluster.reservations.by_uid
        for unit in units:
            reservation = reserved.get(unit.pods[0].uid)
            if self._shared(unit).kind != "nodes" or (reservation is not None and reservation.accounts):
                continue
            charges = self._possible_charges(unit)
            pods = unit.pods[:1] if isinstance(unit.owner, Gang) else self._scheduler.updates.pods_of(unit)
            for pod in sorted(pods, key=self._scheduler.order.of_member):
                causes = [_beyond_headroom(unit.job, amounts, ahead) for amounts in charges]
                if causes[0] and all(causes):
                    self._beyond[pod.uid] = causes[0]
                else:
                    for account in _limited(unit.job):
                        ahead[account].update(dict(charges[causes.index(None)]))

    def _possible_charges(self, unit: QueuedUnit) -> list[Amounts]:
        """Where the nodes that there are do not settle its flavor, new ones may have any that it could use."""
        sure = self._scheduler.picker.sure_demand(unit)
        if sure != unit.demand or not unit.cluster.flavors.labels:
            return [sure]
        flavors = required_flavors(unit)
        may_mix = len(unit.pods) > 1 and len(flavors) > 1 and not unit.job.queue.spec.flavor_groups
        return [sure] if may_mix or not flavors else [sure + charge_on(unit, each) for each in flavors]


class LazyReasons(Reasons):
    """For a report that may tell only some of those that wait.

    Sharing out a queue's headroom takes only the kind of each reason. Its words take trials, and can wait.
    """

    _kinds: dict[Bucket | None, Reason] | None = None  # while the headroom is shared out

    def _spend_headroom(self, units: list[QueuedUnit]) -> None:
        self._kinds = {}
        super()._spend_headroom(units)
        self._kinds = None

    def _shared(self, unit: QueuedUnit) -> Reason:
        if self._kinds is None:
            return super()._shared(unit)
        if (kind := self._kinds.get(unit.bucket)) is None:
            is_reserved = unit.pods[0].uid in self._scheduler.cluster.reservations.by_uid
            is_at_a_limit = not is_reserved and queue_objection(self._scheduler.picker, unit)
            kind = self._kinds[unit.bucket] = _LIMITS if is_at_a_limit else _NODES
        return kind


def _limited(job: Job) -> list[Account]:
    return [account for account in job.all_accounts() if account.limit] if job.queue.is_bounded or job.accounts else []


def _beyond_headroom(job: Job, amounts: Amounts, ahead: dict[Account, Counter[str]]) -> Reason | None:
    for account in _limited(job):
        for name, amount in amounts:
            limit = account.limit.get(name)
            held = account.held(name) + account.elsewhere.get(name, 0)
            if limit is not None and held + ahead[account][name] + amount > limit:
                above = f"{account.title} above its limit of {spell(name, limit)} {name}"
                return Reason("queue", f"With the pods that wait before it, it would take {above}.")
    return None
