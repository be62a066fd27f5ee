"""The engine that both drivers run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING

from pumice.api.automatic_groups import OWNER_KINDS, min_member
from pumice.api.command import INSTALL_NAMESPACE
from pumice.api.effects import Answer, Call, Caller, Effect, Failure
from pumice.api.kinds import JOB, NATIVE_GROUP, POD, QUEUE_POLICY, RESERVATION, WORKLOAD
from pumice.api.load import Measurement
from pumice.api.native_group import WorkloadReference
from pumice.api.objects import Object, Resource
from pumice.api.operators.membership import JOB_KINDS, pods_of
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroup
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Minimum
from pumice.controllers.automatic_groups import PlainGroupController
from pumice.controllers.protocol import Controller
from pumice.controllers.registry import standard_controllers
from pumice.engine.eviction_marks import EvictionMarks
from pumice.engine.late_owners import LateOwners
from pumice.engine.new_jobs import NewJobs
from pumice.engine.nominations_first import NominationsFirst
from pumice.engine.reconciler import Reconciler
from pumice.engine.workload_groups import WorkloadGroups
from pumice.framework.policy import Policy
from pumice.framework.timers import Timers
from pumice.framework.unit import PendingUnit
from pumice.framework.writes import Writes
from pumice.plugins.dra.claim_tracker import ClaimTracker
from pumice.plugins.nodes.usage import Loads
from pumice.scheduler.cycle import Cycle
from pumice.scheduler.explain.gangs import GroupExplanation, explain_gang_with_victims
from pumice.scheduler.explain.pods import PodExplanation, explain_pod
from pumice.scheduler.explain.status import Reporter
from pumice.scheduler.registry import CALENDAR, add_extension, add_extensions_for, extensions_for
from pumice.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from pumice.scheduler.explain.places import Places
    from pumice.scheduler.provisioning.provisioning import Provisioning

_GROUP_WRITES_PER_REPORT = 100
_OWNER_KINDS = frozenset(OWNER_KINDS.values())


class Engine:
    """The scheduler and the controllers, with no I/O: changes go in, and writes come out.

    A driver feeds it what the API server says, calls `run` while it is `busy`, and makes the writes that it returns.

    It schedules the pods with a scheduler name in `serves`; all of them if that is None. `stand_ins` run beside the
    controllers. Calls to extenders are effects, unless there is a `call` to make them on the spot. A driver that may
    die between two writes asks that it `marks_victims`.

    A `live` engine serves a real cluster. It makes truly random names and keys, tries refused writes again, and allows
    for watches that lag. It also makes the PodGroups that nothing waits for and, unless `builtin_queues` is off, the
    Queues `root` and `default`: the simulator provides both at less cost.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        live: bool = False,
        watches_lag: bool = False,
        serves: frozenset[str] | None = None,
        controllers: bool = True,
        builtin_queues: bool = True,
        stand_ins: Sequence[Controller] = (),
        given_kinds: Set[object] | None = None,
        call: Caller | None = None,
        time_zone: tzinfo = UTC,
        marks_victims: bool = False,
        own_namespace: str = INSTALL_NAMESPACE,
    ) -> None:
        self.store = Store()
        self.cluster = Cluster(
            self.store, serves, is_one_pool=bool(policy.node_selector), places_gangs_whole=policy.gangs
        )
        self.cluster.time_zone = time_zone
        self.load_source = policy.load_source
        self.extenders = policy.extenders
        self._timers = Timers()
        self._writes = Writes(self.store, self._timers, retries_refusals=live)
        self.scheduler = scheduler = Scheduler(
            self.cluster, policy, self._timers, self._writes, is_live=live, call=call
        )
        against_crashes = (NominationsFirst, EvictionMarks) if marks_victims else ()
        for extension in [*extensions_for(scheduler), *(each(scheduler) for each in against_crashes)]:
            scheduler.hooks.add(extension)
        self._cycle = Cycle(scheduler)
        self._provisioning: Provisioning | None = None
        beside_volcano = not controllers and serves is not None and "volcano" not in serves
        self._reporter = Reporter(scheduler, beside_volcano=beside_volcano)
        makes_builtins = live and builtin_queues and not policy.defines_queues
        self._reconciler: Reconciler | None = None
        self._groups: Reconciler | None = None
        if controllers:
            standard = standard_controllers(
                serves,
                builtin_queues=makes_builtins,
                own_namespace=own_namespace,
                given_kinds=given_kinds,
                operator_gangs=self.cluster.applications is None,
                queues_of=scheduler.shares.name,
            )
            self.start_controllers([*standard, *stand_ins])
            self._groups = self._new_reconciler([PlainGroupController(serves)]) if makes_builtins else None
        self._workload_groups = WorkloadGroups(self.store)
        self._new_jobs = NewJobs(self._writes, self._timers) if live or watches_lag else None
        self._late_owners = LateOwners(self.store, self._timers, self._requeue_pods_of) if live or watches_lag else None

    @property
    def busy(self) -> bool:
        is_due = self._writes.unsent or self.scheduler.updates.touched or (self._reconciler and self._reconciler.busy)
        if self._new_jobs and self._new_jobs.are_awaited:
            return bool(is_due) or self._cycle.events.is_due or self.scheduler.binder.is_due
        return bool(is_due) or self._cycle.is_due

    @property
    def next_wake(self) -> float | None:
        return None if (time := self._timers.earliest()) == math.inf else time

    @property
    def places(self) -> Places | None:
        """Each waiting job's place in line and estimated start, as of the last report. Only a live engine has them."""
        return self._reporter.places

    def start_controllers(self, controllers: Sequence[Controller]) -> Reconciler:
        """Of the objects that are already there, they know only what the caller tells them."""
        self._reconciler = self._new_reconciler(controllers)
        return self._reconciler

    def use_provisioning_requests(self, are_served: bool) -> None:
        """Says whether the cluster serves that kind. Until it does, no gang asks for nodes, and that costs nothing."""
        if are_served and self._provisioning is None:
            from pumice.scheduler.provisioning.provisioning import Provisioning

            self._provisioning = Provisioning(self.scheduler)
            self.scheduler.hooks.add(self._provisioning)
        if self._provisioning is not None:
            self._provisioning.set_served(are_served)
        self.scheduler.admission.gangs_ask_for_nodes = are_served

    def follow(self, earlier: Engine) -> None:
        """Before it observes anything: learns which claims the engine that it replaces may yet take back."""
        for index in earlier.cluster.indexes:
            if isinstance(index, ClaimTracker) and index.dropping:
                self.cluster.shared(ClaimTracker).dropping |= index.dropping

    def observe(self, obj: Object) -> None:
        """An object was added or has changed."""
        old = self.store.put(obj)
        if old is not None and old.uid != obj.uid:  # the name was taken again, so the first must go before
            self.store.put(old)
            self.forget(old)
            old = self.store.put(obj)
        self._changed(obj, old, obj)
        if isinstance(obj, Pod):
            if old is None and obj.native_group:
                self._update_groups(obj.namespace, self._workload_groups.pod_added(obj))
            if old is None and obj.owners and self._late_owners is not None:
                self._late_owners.expect_owner_of(obj)
                if self._reconciler is not None:
                    self._late_owners.expect_job_of(obj)
            return
        if obj.kind is WORKLOAD:
            self._update_groups(obj.namespace, self._workload_groups.workload_changed(obj))
        elif obj.kind is QUEUE_POLICY and isinstance(obj, Resource):
            add_extensions_for(self.scheduler, obj.body.spec)
        elif obj.kind is RESERVATION:
            add_extension(self.scheduler, CALENDAR)
        if self._new_jobs is not None and old is None and obj.kind is JOB:
            self._new_jobs.arrived()
        if obj.kind in _OWNER_KINDS:
            waited_for = self._late_owners is not None and self._late_owners.arrived(obj.uid)
            if waited_for or min_member(old) != min_member(obj):
                self._requeue_pods_of(obj.uid)

    def forget(self, obj: Object) -> None:
        """An object was deleted."""
        if (old := self.store.current(obj)) is not None:
            self.store.remove(obj.kind, obj.key)
            self._changed(old, old, None)
            if isinstance(old, Pod) and old.native_group:
                self._update_groups(old.namespace, self._workload_groups.pod_removed(old))
            elif old.kind is WORKLOAD:
                self._update_groups(old.namespace, self._workload_groups.workload_changed(old))
            if old.kind in _OWNER_KINDS:
                self._requeue_pods_of(old.uid)
            elif old.kind in JOB_KINDS:
                self._requeue(pods_of(self.store, old))

    def written(self, effect: Effect, result: Object | None) -> None:
        """A Create, Patch or Delete went through, and left `result`."""
        self._writes.written(effect, result, self.cluster.now)

    def failed(self, effect: Effect, failure: Failure, message: str, now: float) -> None:
        self._writes.failed(effect, failure, message, now)
        self._cycle.events.extensions_were_called()

    def answered(self, call: Call, answer: Answer) -> None:
        self._writes.answered(call, answer)

    def measured(self, measurement: Measurement) -> None:
        """The `load_source` has answered."""
        self.cluster.shared(Loads).replace(measurement.period_seconds, measurement)

    def run(self, now: float, limit: int | None = None) -> list[Effect]:
        """The controllers, then a scheduling cycle of at most `limit` attempts.

        With no limit, nothing is placed until the controllers are at rest: a Job whose pods are about to be made must
        not lose its room to a later one. A live driver gives a limit, and waits only a moment: see `new_jobs`.
        """
        self.cluster.now = now
        if self._late_owners:
            self._late_owners.start_waiting(now)
        self._timers.fire(now)
        if self._reconciler:
            self._reconciler.run(now)
        self._cycle.admit(now)
        self._reporter.write_phases(now)
        if new_jobs := self._new_jobs:
            new_jobs.update(now)
        if (limit is not None or not self._writes.unsent) and not (new_jobs and new_jobs.are_awaited):
            self._cycle.allocate(now, limit)
            if new_jobs:
                new_jobs.cycle_ended(is_idle=not self.scheduler.backlog.is_awake)
            self._reporter.write_phases(now)
        self.scheduler.binder.run(now)
        return self._take_effects()

    def report(self, now: float) -> list[Effect]:
        """The writes that nothing waits for: why pods wait, the status of groups, and some automatic PodGroups."""
        for hook in self.scheduler.hooks.report:
            hook(now)
        self._reporter.report(now)
        if (groups := self._groups) is not None:
            groups.run(now, _GROUP_WRITES_PER_REPORT)
            self._timers.set(groups, now if groups.busy else None)  # so that the driver asks for another report
        if self.scheduler.is_live and self.cluster.has_turned_over:
            self.cluster.empty_caches()
        return self._take_effects()

    def explain_pod(self, pod: Pod) -> PodExplanation:
        with self._explaining([pod], PendingUnit.of_pod(self.cluster, pod)):
            return explain_pod(self.scheduler, pod)

    def explain_group(self, group: PodGroup, planned: Sequence[Pod] = ()) -> GroupExplanation:
        """Explains a group, which need not exist yet, with its waiting pods and any that are `planned`."""
        with self.supposing(group, planned) as gang, self._explaining([*gang.waiting.values(), *planned], None):
            return explain_gang_with_victims(self.scheduler, gang, planned)

    @contextmanager
    def supposing(self, group: PodGroup, planned: Sequence[Pod] = ()) -> Iterator[Gang]:
        """The gang of a group, which need not exist yet."""
        gang = self.cluster.gangs.get((group.kind, group.key))
        if gang is None or gang.group is None:
            gang = Gang((group.kind, group.key))
            gang.group, gang.minimum = group, Minimum.of(group)
            gang.lay_out(group)
            jobs = self.cluster.jobs  # an application's job is kept under this very gang, so it cannot be planned
            gang.job = jobs.of_group(group, gang) if jobs.applications else jobs.of_planned_group(group, planned)
        with self._explaining([], None), self.cluster.supposing(gang):
            yield gang

    def _changed(self, obj: Object, old: Object | None, new: Object | None) -> None:
        self._cycle.events.changed(obj.kind, old, new)
        if self._reconciler is not None:
            self._reconciler.changed(old, new)
        if self._groups is not None:
            self._groups.changed(old, new)
        if self._writes.under_way:
            self._writes.changed(old, new)

    def _update_groups(self, namespace: str, references: list[WorkloadReference]) -> None:
        for reference in references:
            if group := self._workload_groups.group(namespace, reference):
                self.observe(group)
            elif old := self.store.get(NATIVE_GROUP, f"{namespace}/{reference.group_name}"):
                self.forget(old)

    def _take_effects(self) -> list[Effect]:
        effects = self._writes.take()
        for hook in self.scheduler.hooks.before_writing:
            effects = hook(effects)
        self._cycle.events.extensions_were_called()
        return effects + self._writes.take()

    def _explaining(self, pods: Sequence[Pod], unit: PendingUnit | None) -> ExitStack:
        with ExitStack() as stack:
            for hook in self.scheduler.hooks.explaining:
                stack.enter_context(hook(pods, unit))
            return stack.pop_all()

    def _new_reconciler(self, controllers: Sequence[Controller]) -> Reconciler:
        return Reconciler(
            self.store, self._timers, self._writes, controllers, seed=None if self.scheduler.is_live else 0
        )

    def _requeue_pods_of(self, owner: str) -> None:
        """By its UID, or as `LateOwners` names it."""
        pod = self.store.get(POD, owner)
        self._requeue([pod] if pod else self.store.owned(POD, owner).values())

    def _requeue(self, pods: Iterable[Pod]) -> None:
        """Whether these must wait for their group may have changed."""
        for pod in pods:
            if self.cluster.is_waiting(pod):
                self.scheduler.updates.pod_changed(pod, pod)
