"""The engine that both drivers run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, tzinfo

from pumice.api.automatic_groups import OWNER_KINDS, min_member
from pumice.api.command import INSTALL_NAMESPACE
from pumice.api.effects import Answer, Bind, Call, Effect, Evict, Failure, MarkUnschedulable, Nominate, Patch
from pumice.api.kinds import POD, RESOURCE_CLAIM
from pumice.api.load import Measurement
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroup
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Minimum
from pumice.controllers.automatic_groups import PlainGroupController
from pumice.controllers.protocol import Controller
from pumice.controllers.registry import standard_controllers
from pumice.engine.caches import Caches
from pumice.engine.eviction_marks import EvictionMarks
from pumice.engine.late_owners import LateOwners
from pumice.engine.reconciler import Reconciler
from pumice.engine.refusals import RefusedPatches
from pumice.framework.policy import Policy
from pumice.framework.sharing import Asker
from pumice.plugins.dra.ledger import Ledger
from pumice.plugins.nodes.usage import Loads
from pumice.scheduler.cycle import Scheduler
from pumice.scheduler.explain.explanation import (
    GroupExplanation,
    PodExplanation,
    explain_gang_with_victims,
    explain_pod,
)
from pumice.scheduler.explain.status import Reporter
from pumice.scheduler.extenders.calls import Caller

_GROUP_WRITES_PER_REPORT = 100
_OWNER_KINDS = frozenset(OWNER_KINDS.values())


class Engine:
    """A driver feeds it what the API server says, calls `run` while it is `busy`, and makes the writes that it returns.

    It schedules the pods with a scheduler name in `serves`; all of them if that is None. Generated
    names and keys come from `seed`, which must be None on a real cluster: they are then truly random.

    Only on a real cluster does it make the PodGroups that nothing waits for and, unless `builtin_queues` is off, the
    Queues `root` and `default`: the simulator provides both at less cost. `stand_ins` run beside the controllers.
    Calls to extenders are effects, unless there is a `call` to make them on the spot. A driver that may die between
    two writes asks that it `marks_victims`.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        serves: frozenset[str] | None = None,
        controllers: bool = True,
        seed: int | None = 0,
        builtin_queues: bool = True,
        stand_ins: Sequence[Controller] = (),
        call: Caller | None = None,
        time_zone: tzinfo = UTC,
        marks_victims: bool = False,
        own_namespace: str = INSTALL_NAMESPACE,
    ) -> None:
        self.store = Store()
        self.cluster = Cluster(self.store, serves, is_one_pool=bool(policy.node_selector))
        self.cluster.time_zone = time_zone
        self.load_source = policy.load_source
        self.scheduler = Scheduler(self.cluster, policy, call)
        self._extender_calls = self.scheduler.extender_calls
        self.extenders = policy.extenders
        self._pacer = self.scheduler.binder.pacer
        beside_volcano = not controllers and serves is not None and "volcano" not in serves
        self._reporter = Reporter(self.scheduler, beside_volcano=beside_volcano)
        live = self._is_live = seed is None
        builtin_queues = builtin_queues and not policy.defines_queues
        standard = standard_controllers(serves, builtin_queues=live and builtin_queues, own_namespace=own_namespace)
        urgent = [*standard, *stand_ins]
        self._reconciler = Reconciler(self.store, seed, urgent) if controllers else None
        groups = live and controllers and builtin_queues
        self._groups = Reconciler(self.store, seed, [PlainGroupController(serves)]) if groups else None
        self._groups_due: float | None = None  # when to wake the driver, so that it asks for another report
        self._late_owners = LateOwners(self.store) if live else None
        self._caches = Caches(self.scheduler) if live else None
        self._refused = RefusedPatches() if live else None  # offline, a refusal is for good
        self._marks = EvictionMarks(self.scheduler) if marks_victims else None

    @property
    def busy(self) -> bool:
        is_due = self.scheduler.touched or self._pacer.due or (self._reconciler and self._reconciler.busy)
        is_waited_on = (self._extender_calls and self._extender_calls.busy) or (self._marks and self._marks.busy)
        return self.scheduler.busy or bool(is_due or self.scheduler.cleanup.due or is_waited_on)

    @property
    def next_wake(self) -> float | None:
        parts = self.scheduler, self._pacer, self._reconciler, self._late_owners, self._extender_calls
        times = (part.next_wake for part in (*parts, self._refused, self._marks) if part)
        return min((time for time in (*times, self._groups_due) if time is not None), default=None)

    def start_controllers(self, controllers: Sequence[Controller]) -> Reconciler:
        """For an offline engine that was built with none. Of what is already there, they know what the caller tells."""
        self._reconciler = Reconciler(self.store, 0, controllers)
        return self._reconciler

    def follow(self, earlier: Engine) -> None:
        """Before it observes anything: learns which reservations the engine that it replaces may yet take back."""
        for index in earlier.cluster.indexes:
            if isinstance(index, Ledger) and index.dropping:
                self.cluster.shared(Ledger).dropping |= index.dropping

    def observe(self, obj: Object) -> None:
        """An object was added or has changed."""
        old = self.store.put(obj)
        if old is not None and old.uid != obj.uid:  # the name was taken again, so the first must go before
            self.store.put(old)
            self.forget(old)
            old = self.store.put(obj)
        self.scheduler.changed(obj.kind, old, obj)
        if self._reconciler is not None:
            self._reconciler.changed(old, obj)
        if self._late_owners is not None:
            if old is None and obj.owners and isinstance(obj, Pod):
                self._late_owners.expect_owner_of(obj)
            if self._groups is not None:
                self._groups.changed(old, obj)
        if self._marks is not None and obj.annotations and isinstance(obj, Pod):
            self._marks.see(obj)
        if obj.kind in _OWNER_KINDS:
            waited_for = self._late_owners is not None and self._late_owners.arrived(obj.uid)
            if waited_for or min_member(old) != min_member(obj):
                self._file_again(obj.uid)

    def forget(self, obj: Object) -> None:
        """An object was deleted."""
        old = self.store.get(obj.kind, obj.key)
        if old is not None and old.uid == obj.uid:
            self.store.remove(obj.kind, obj.key)
            self.scheduler.changed(obj.kind, old, None)
            for reconciler in filter(None, (self._reconciler, self._groups)):
                reconciler.changed(old, None)
            if self._marks is not None:
                self._marks.forget(old.uid)
            if old.kind in _OWNER_KINDS:
                self._file_again(old.uid)

    def written(self, effect: Effect, result: Object | None) -> None:
        """A Create, Patch or Delete went through, and left `result`."""
        if self.scheduler.checkpoint and self.scheduler.checkpoint.is_writing(effect):
            return
        if isinstance(effect, Patch) and self._reporter.is_writing(effect):
            self._reporter.write_ended(effect)
        elif isinstance(effect, Patch) and self._pacer.is_writing(effect):
            self._pacer.written(effect, result)
        elif isinstance(effect, Patch) and self._marks and self._marks.is_writing(effect):
            self._marks.write_ended(effect)
        elif self._reconciler and not isinstance(effect, Bind | MarkUnschedulable | Evict | Nominate):
            self._reconciler.written(effect, result)
            if self._groups:
                self._groups.written(effect, result)

    def answered(self, call: Call, answer: Answer) -> None:
        if self._extender_calls:
            self._extender_calls.answered(call, answer)

    def measured(self, measurement: Measurement) -> None:
        """The `load_source` has answered."""
        self.cluster.shared(Loads).replace(measurement.period_seconds, measurement)

    def failed(self, effect: Effect, failure: Failure, message: str, now: float) -> None:
        if self.scheduler.checkpoint and self.scheduler.checkpoint.is_writing(effect):
            self.scheduler.checkpoint.write_failed(now)
            return
        if isinstance(effect, Patch) and self._marks and self._marks.is_writing(effect):
            if failure is Failure.REFUSED:
                self._marks.write_refused(effect, now)
            self._marks.write_ended(effect, failure)
            return
        if failure is Failure.REFUSED and self._refused and isinstance(effect, Patch) and not self._is_paced(effect):
            self._refused.add(effect, now)
            return
        if failure is Failure.UNAVAILABLE and isinstance(effect, Patch) and isinstance(effect.target, Pod):
            self.scheduler.cleanup.see(effect.target)
            if self.scheduler.placeholders:
                self.scheduler.placeholders.write_failed(effect.target)
        if isinstance(effect, Bind):
            self.scheduler.bind_failed(effect, now, message)
        elif isinstance(effect, Evict):
            self.scheduler.evict_failed(effect, failure, now)
            if self._marks and failure is Failure.REFUSED:
                self._marks.eviction_refused(effect.pod, now)
        elif isinstance(effect, Nominate):
            return  # the room is kept all the same; only a restart would forget it
        elif isinstance(effect, MarkUnschedulable):
            if failure is Failure.UNAVAILABLE and (pod := self.store.get(POD, effect.pod.key)):
                self.scheduler.changed(POD, pod, pod)
        elif isinstance(effect, Patch) and self._reporter.is_writing(effect):
            self._reporter.write_ended(effect, worth_repeating=failure is Failure.UNAVAILABLE)
        elif isinstance(effect, Patch) and self._pacer.is_writing(effect):
            self._pacer.failed(effect, failure, message, now)
        elif isinstance(effect, Patch) and self.scheduler.gate.is_lifting(effect):
            if failure is Failure.UNAVAILABLE:
                self.scheduler.gate.try_again(effect.target.uid)
        elif isinstance(effect, Patch) and effect.target.kind is RESOURCE_CLAIM:
            if failure is Failure.UNAVAILABLE:  # it was to unblock a pod, which nothing else would wake
                self.scheduler.cleanup.due[effect.target.uid] = effect
        elif self._reconciler:
            self._reconciler.failed(effect, failure, message, now)
            if self._groups:
                self._groups.failed(effect, failure, message, now)

    def run(self, now: float, limit: int | None = None) -> list[Effect]:
        """The controllers, then a scheduling cycle of at most `limit` turns.

        With no limit, nothing is placed until the controllers are at rest: a Job whose pods are about to be made must
        not lose its room to a later one. A live driver cannot wait for that, and gives a limit.
        """
        effects = self._reconciler.run(now) if self._reconciler else []
        if self._groups_due is not None and self._groups_due <= now:
            self._groups_due = None
        for uid in self._late_owners.given_up(now) if self._late_owners else ():
            self._file_again(uid)
        if self._extender_calls:
            self._extender_calls.now = now
        for patch in self._refused.rested(now) if self._refused else ():
            self.failed(patch, Failure.UNAVAILABLE, "", now)
        self.scheduler.admit(now)
        if self._marks and (unfinished := self._marks.resume(now)):
            effects += unfinished
            self.scheduler.admit(now)
        if (gate := self.scheduler.gate).pods or gate.noted:
            effects += gate.lift(self.scheduler.touched, now)
        effects += self._reporter.urgent(now)
        if limit is not None or not effects:
            effects += self.scheduler.allocate(limit)
            effects += self._reporter.urgent(now)
        effects += self.scheduler.binder.run(now) + self.scheduler.cleanup.take()
        if self._marks:
            effects = self._marks.screen(effects)
        return self._extender_calls.run(now, effects) if self._extender_calls else effects

    def report(self, now: float) -> list[Effect]:
        """The writes that nothing waits for: why pods wait, the status of groups, and some automatic PodGroups."""
        effects = self._reporter.report(now)
        effects += self.cluster.priorities.take_events()
        if self.scheduler.checkpoint:
            effects += self.scheduler.checkpoint.report(now, may_create=self._is_live)
        if (groups := self._groups) is not None:
            effects += groups.run(now, _GROUP_WRITES_PER_REPORT)
            self._groups_due = now if groups.busy else groups.next_wake
        if self._caches is not None:
            self._caches.empty_if_due()
        return effects

    def explain_pod(self, pod: Pod) -> PodExplanation:
        if self.scheduler.backfill:
            self.scheduler.backfill.foresee()
        if not self._extender_calls:
            return explain_pod(self.scheduler, pod)
        gang = self.cluster.gang_of(pod)
        with self._extender_calls.advising(
            [pod], Asker(self.cluster.job_of(pod, gang), gang, pod.spec.requests.charge, pod)
        ):
            return explain_pod(self.scheduler, pod)

    def explain_group(self, group: PodGroup, planned: Sequence[Pod] = ()) -> GroupExplanation:
        """Judges a group, which need not exist yet, with its waiting pods and any that are `planned`."""
        with (
            self.supposing(group, planned) as gang,
            self._extender_calls.advising([*gang.waiting.values(), *planned])
            if self._extender_calls
            else nullcontext(),
        ):
            return explain_gang_with_victims(self.scheduler, gang, planned)

    @contextmanager
    def supposing(self, group: PodGroup, planned: Sequence[Pod] = ()) -> Iterator[Gang]:
        """The gang of a group, which need not exist yet."""
        if self.scheduler.backfill:
            self.scheduler.backfill.foresee()
        gang = self.cluster.gangs.get((group.kind, group.key))
        if gang is None or gang.group is None:
            gang = Gang((group.kind, group.key))
            gang.group, gang.minimum = group, Minimum.of(group)
            gang.lay_out(group)
            is_plain = self.cluster.applications is None  # otherwise the intake files the job under this very gang
            gang.job = self.cluster.planned_job(group, planned) if is_plain else self.cluster.job_of_group(group, gang)
        with self.cluster.supposing(gang):
            yield gang

    def _is_paced(self, patch: Patch) -> bool:
        """Whether the part that asked for it tries again by itself."""
        return any(part.is_writing(patch) for part in (self._pacer, self._reconciler, self._groups) if part)

    def _file_again(self, owner_uid: str) -> None:
        """Whether an owner's pods must wait for their group may have changed."""
        for pod in self.store.owned(POD, owner_uid).values():
            if self.cluster.is_waiting(pod):
                self.scheduler.changed(POD, pod, pod)
