"""The Job controller: decide, store the decision, and only then touch pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from pumice.api import kinds
from pumice.api.admission.job import UPDATE_RULE
from pumice.api.effects import Create, Delete, Effect, RecordEvent
from pumice.api.errors import FieldError
from pumice.api.job import Action, Phase, pod_bytes, pod_name
from pumice.api.objects import Object, Owner, object_key
from pumice.api.pod import Pod
from pumice.api.times import parse_time
from pumice.controllers.job import dependencies as supports
from pumice.controllers.job import lifecycle
from pumice.controllers.job.manifests import pod_manifest
from pumice.controllers.job.pods import Roster, first, indexes
from pumice.controllers.job.policies import PARTIAL_RESTARTS, triggers
from pumice.controllers.job.spec import Blueprint
from pumice.controllers.job.status import ACTIVE, FINAL, STOPPED, Draft
from pumice.controllers.job.successes import Successes
from pumice.controllers.protocol import Plan, Ref, View

_MOST_REFUSALS = 15
# For one pass. Writes go out in order, so other Jobs wait behind no more than this of a huge one.
_MOST_CREATIONS, _MOST_CREATION_BYTES = 128, 2**23
_REFUSAL_REASONS = {
    kinds.POD: "FailedCreate",
    kinds.POD_GROUP: "PodGroupError",
    kinds.PERSISTENT_VOLUME_CLAIM: "PVCError",
}


class JobController:
    watches = (kinds.JOB, kinds.POD, kinds.PERSISTENT_VOLUME_CLAIM, *supports.DISPOSABLE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._rosters: dict[str, Roster] = {}  # by the Job's UID
        self._blueprints: dict[str, Blueprint] = {}  # by its key
        self._successes = Successes()

    def changed(self, old: Object | None, new: Object | None) -> Sequence[str]:
        obj = old if new is None else new
        assert obj is not None
        if obj.kind is kinds.JOB:
            if new is None:
                self._blueprints.pop(obj.key, None)
            return (obj.key,)
        was, now = old and _job_of(old), new and _job_of(new)
        if obj.kind is kinds.POD:
            if was and was != now:
                self._follow(was, cast(Pod, old), None)
            if was:
                self._successes.follow(was, cast(Pod, old), cast(Pod | None, new))
            if now:
                self._follow(now, cast(Pod | None, old), cast(Pod, new))
        return [object_key(obj.namespace, owner.name) for owner in (was, now) if owner]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        job = view.store.get(kinds.JOB, key)
        if job is None or job.deleted is not None:
            self._successes.forget(key)
            return Plan()  # the garbage collector does the rest
        blueprint = self._blueprints.get(key)
        if blueprint is None or not blueprint.describes(job):
            blueprint = self._blueprints[key] = Blueprint(job)
        draft, roster = Draft(job, now), self._rosters.get(job.uid) or Roster()
        self._successes.record(draft, blueprint, roster)
        return _Pass(view, draft, blueprint, roster).plan()

    def _follow(self, job: Owner, old: Pod | None, new: Pod | None) -> None:
        if (roster := self._rosters.get(job.uid)) is None:
            roster = self._rosters[job.uid] = Roster()
        roster.follow(job.name, old, new)
        if not roster.size:
            del self._rosters[job.uid]


def _job_of(obj: Object) -> Owner | None:
    for owner in obj.owners:
        if owner.controller and owner.kind == kinds.JOB.name and owner.api_version == kinds.JOB.api_version:
            return owner
    return None


class _Pass:
    """One reconcile of one Job."""

    def __init__(self, view: View, draft: Draft, blueprint: Blueprint, roster: Roster) -> None:
        self.view, self.draft, self.blueprint, self.roster = view, draft, blueprint, roster
        self.job, self.now = draft.job, draft.now
        self.fault = blueprint.fault or self._forbidden_update()
        self.notices: list[Effect] = []  # they go out with the status that they speak of
        self.awaits: list[Ref] = []
        self.wake_at: float | None = None

    def plan(self) -> Plan:
        draft = self.draft
        if not draft.phase:
            draft.enter(Phase.PENDING)
            self.notices += [
                RecordEvent(self.job, "PluginError", text, warning=True) for text in self.blueprint.bad_flags
            ]
        if not self.fault and draft.phase not in FINAL:
            self._note_spec()
        lifecycle.finish_action(draft, self.blueprint, self.roster)
        released = [] if self.fault else lifecycle.released_tasks(self.blueprint, self.roster)
        if draft.phase in ACTIVE and self.fault:
            self._warn("InvalidSpec", self.fault)
        elif draft.phase in ACTIVE:
            self._apply_policies()
            if draft.phase in ACTIVE:
                lifecycle.follow_pods(draft, self.blueprint, self.roster, released)

        decisive = draft.decisive
        effects: list[Effect] = []
        if draft.phase in ACTIVE and not self.fault:
            effects = self._build(released, decisive)
            if draft.phase not in ACTIVE:  # it was given up, after too many refusals
                effects, decisive = [], True
        if not decisive:
            effects += self._deletions()
        # Counts that are about to change are not worth a write.
        if decisive or self.view.refusals or not effects:
            if patch := draft.patch(self.roster):
                effects += [patch, *self.notices]
            elif not effects and draft.phase in FINAL:
                effects += self._expire()
        return Plan(effects, self.wake_at, self.awaits)

    def _forbidden_update(self) -> str:
        """With no webhook to refuse an update, the digest of the spec as first seen is what shows one up."""
        generation, _, digest = self.draft.ledger.spec.partition(":")
        # Within one generation the digest changes only with the CRD's defaults, which is no doing of the user.
        edited = digest and digest != self.blueprint.digest and generation != str(self.job.generation)
        return f"{UPDATE_RULE}; undo the change, or submit a new Job" if edited else ""

    def _note_spec(self) -> None:
        ledger, blueprint = self.draft.ledger, self.blueprint
        if not ledger.spec.endswith(blueprint.digest):
            ledger.spec = f"{self.job.generation}:{blueprint.digest}"
        self.draft.min_available = blueprint.spec.min_available
        ledger.resources |= {f"plugin-{name}": name for name in blueprint.spec.plugins}
        ledger.resources |= {f"volume-pvc-{name}": name for name in blueprint.claims}

    def _apply_policies(self) -> None:
        draft, blueprint, ledger = self.draft, self.blueprint, self.draft.ledger
        if not blueprint.has_policies:
            return
        found = triggers(blueprint, self.roster, ledger, draft.version, gang_broken=self._gang_broken(), now=self.now)
        if due := [trigger for trigger in found if trigger.due <= self.now]:
            # An action on the whole Job covers any other. Partial restarts come one by one, and each costs a retry.
            trigger = min(due, key=lambda each: each.action in PARTIAL_RESTARTS)
            lifecycle.answer(draft, blueprint, trigger.action, trigger.cause)
            self.notices.append(RecordEvent(self.job, "ExecuteAction", draft.message))
            return
        self.wake_at = found[0].due if found else None
        for task in blueprint.spec.tasks:
            pods = self.roster[task.name]
            staying = pods.present & ~pods.terminating & ~pods.older_than(draft.version)
            leaving = pods.terminating & ledger.seen.get(task.name, 0)
            ledger.seen[task.name] = (staying | leaving) & first(task.replicas)

    def _gang_broken(self) -> bool:
        group = supports.find_group(self.view.store, self.job)
        # A gang that grows as its tasks are released is short for a while, and nothing is wrong.
        growing = self.blueprint.has_dependencies and not self.draft.has_been(Phase.RUNNING)
        if group is None or group.body.status.phase != "Unknown" or self.draft.version or growing:
            return False
        # So is one whose succeeded pods have been cleared away, until the scheduler has seen its lower minimum.
        tasks = self.roster.values()
        standing = sum((pods.succeeded | pods.phases["Running"]).bit_count() for pods in tasks)
        return not any(pods.cleared for pods in tasks) or standing < self.blueprint.spec.min_available

    def _build(self, released: list[str], decisive: bool) -> list[Effect]:
        """The writes that bring a Pending or Running Job up to its spec. It also says how the Job stands."""
        has_pods = any(pods.unfinished for pods in self.roster.values())
        cleared = {name: pods.cleared for name, pods in self.roster.items() if pods.cleared}
        group_spec = self.blueprint.group_spec(released, self.view.store, cleared)
        provided = supports.provide(self.view, self.job, self.blueprint, group_spec, has_pods=has_pods)
        self.awaits += provided.awaits
        effects = provided.effects
        if provided.ready and not decisive:
            # This write and one of the status would conflict, so it waits for a pass that has nothing to decide.
            if naming := supports.name_claims(self.job, self.blueprint):
                effects.append(naming)
            else:
                effects += self._creations(released, provided)
        if provided.obstacle:
            self._warn(*provided.obstacle)
        elif not self._report_refusal(effects):
            self._describe(released, admitted=bool(provided.group))
        return effects

    def _creations(self, released: list[str], provided: supports.Supports) -> Iterator[Effect]:
        job, allowance = self.job, _MOST_CREATION_BYTES
        for name in released:
            task = self.blueprint.tasks[name]
            if not (lacking := first(task.replicas) & ~self.roster[name].present & ~self.roster[name].cleared):
                continue
            cost = max(pod_bytes(self.blueprint.spec, task), _MOST_CREATION_BYTES // _MOST_CREATIONS + 1)
            for index in indexes(lacking):
                key = object_key(job.namespace, pod_name(job.name, name, index))
                if self.view.store.get(kinds.POD, key) is None:
                    yield Create(kinds.POD, pod_manifest(job, self.blueprint, task, index, provided.group))
                    if (allowance := allowance - cost) <= 0:
                        return  # the arrival of these pods brings the next pass
                else:
                    self.awaits.append((kinds.POD, key))
                    provided.obstacle = provided.obstacle or ("FailedCreate", f"the pod {key} is not this Job's")

    def _deletions(self) -> list[Effect]:
        effects: list[Effect] = []
        for name, pods in sorted(self.roster.items()):
            task = None if self.fault else self.blueprint.tasks.get(name)
            condemned = lifecycle.doomed(self.draft, name, pods, task.replicas if task else None)
            effects += [Delete(pods.pods[index]) for index in indexes(condemned)]
        return effects + supports.withdraw(self.view.store, self.job) if self.draft.phase in STOPPED else effects

    def _report_refusal(self, effects: list[Effect]) -> bool:
        """Says why something that is still wanted is not being made, and gives up on a Job that can never start."""
        wanted = {effect.kind for effect in effects if isinstance(effect, Create)}
        for effect, message, attempts in self.view.refusals:
            if isinstance(effect, Create) and effect.kind in wanted:
                reason = _REFUSAL_REASONS.get(effect.kind, "PluginError")
                self._warn(reason, f"{effect.kind.name} {effect.manifest['metadata']['name']} was refused: {message}")
                # A quota frees up by itself, and work that has begun is not thrown away.
                if attempts >= _MOST_REFUSALS and "exceeded quota" not in message and self.draft.phase == Phase.PENDING:
                    lifecycle.act(self.draft, self.blueprint, Action.TERMINATE_JOB)
                return True
        return False

    def _describe(self, released: list[str], *, admitted: bool) -> None:
        draft, spec = self.draft, self.blueprint.spec
        if draft.ledger.delays:
            cause, delay = min(draft.ledger.delays.items(), key=lambda entry: (entry[1].due, entry[0]))
            draft.say("ActionDelayed", f"{delay.action} will follow {cause.event}, once its timeout has passed")
        elif draft.phase == Phase.RUNNING:
            draft.say("PodsStarted", f"the Job has started the {spec.min_available} pods that it needs")
        elif not admitted:
            queue = supports.queue_of(self.view, self.job, self.blueprint)
            draft.say("PodGroupPending", f"waiting for the queue {queue} to admit the Job")
        elif later := [name for name in self.blueprint.tasks if name not in released]:
            draft.say("DependenciesPending", f"task {later[0]} waits for the tasks that it depends on")
        else:
            draft.say("PodsPending", f"waiting for {spec.min_available} pods to run")

    def _warn(self, reason: str, message: str) -> None:
        self.draft.say(reason, message)
        state = self.draft.stored.state
        if (state.reason, state.message) != (reason, self.draft.message):
            self.notices.append(RecordEvent(self.job, reason, self.draft.message, warning=True))

    def _expire(self) -> list[Effect]:
        ttl = self.job.body.spec.ttl_seconds_after_finished
        if ttl is None:
            return []
        try:
            expiry = parse_time(self.draft.stored.state.last_transition_time) + ttl
        except FieldError:
            return []  # nothing says when it finished
        if expiry <= self.now:
            return [Delete(self.job, "Foreground")]
        self.wake_at = expiry
        return []
