"""The Job controller: decide, store the decision, and only then touch pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, cast

from pumice.api import kinds
from pumice.api.admission.job import UPDATE_RULE
from pumice.api.effects import Create, Delete, Effect, RecordEvent
from pumice.api.errors import FieldError
from pumice.api.job import Action, JobStatus, Phase, pod_bytes, pod_name
from pumice.api.objects import Object, Owner, object_key
from pumice.api.place_in_line import IN_LINE
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroupCondition
from pumice.api.times import parse_time
from pumice.controllers.job import dependencies, lifecycle, replacements
from pumice.controllers.job.manifests import pod_manifest, renamed
from pumice.controllers.job.pods import JobPods, first, indexes, lowest
from pumice.controllers.job.policies import PARTIAL_RESTARTS, triggers
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.job.status import ACTIVE, FINAL, STOPPED, StatusDraft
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
    """The controller of Volcano's Jobs."""

    watches = (kinds.JOB, kinds.POD, kinds.PERSISTENT_VOLUME_CLAIM, *dependencies.DISPOSABLE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._pods_by_job: dict[str, JobPods] = {}  # by the Job's UID
        self._resolved_jobs: dict[str, ResolvedJob] = {}  # by its key
        self._successes = Successes()
        self._settled: dict[str, JobStatus] = {}  # by its key: being written, and calling for nothing more

    def changed(self, old: Object | None, new: Object | None) -> Sequence[str]:
        obj = old if new is None else new
        assert obj is not None
        if obj.kind is kinds.JOB:
            if new is None:
                self._resolved_jobs.pop(obj.key, None)
            is_own_write = _only_sets_status(old, new, self._settled.pop(obj.key, None))
            return () if is_own_write else (obj.key,)
        was = old and _job_of(old)
        now = was if old and new and old.owners is new.owners else new and _job_of(new)
        if obj.kind is kinds.POD:
            if was and was != now:
                self._follow(was, cast(Pod, old), None)
            if was:
                self._successes.follow(was, cast(Pod, old), cast(Pod | None, new))
            if now:
                self._follow(now, cast(Pod | None, old), cast(Pod, new))
        if was and now and was.name != now.name:
            return object_key(obj.namespace, was.name), object_key(obj.namespace, now.name)
        return (object_key(obj.namespace, owner.name),) if (owner := was or now) else ()

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        self._settled.pop(key, None)
        job = view.store.get(kinds.JOB, key)
        if job is None or job.deleted is not None:
            self._successes.forget(key)
            return Plan()  # the garbage collector does the rest
        resolved = self._resolved_jobs.get(key)
        if resolved is None or not resolved.describes(job):
            resolved = self._resolved_jobs[key] = ResolvedJob(job)
        draft, job_pods = StatusDraft(job, now), self._pods_by_job.get(job.uid) or JobPods()
        self._successes.record(draft, resolved, job_pods)
        reconcile = _Reconcile(view, draft, resolved, job_pods)
        plan = reconcile.plan()
        if reconcile.is_settled:
            self._settled[key] = draft.patched
        return plan

    def _follow(self, job: Owner, old: Pod | None, new: Pod | None) -> None:
        if (job_pods := self._pods_by_job.get(job.uid)) is None:
            job_pods = self._pods_by_job[job.uid] = JobPods()
        job_pods.follow(job.name, old, new)
        if not job_pods.size:
            del self._pods_by_job[job.uid]


def _only_sets_status(old: Any, new: Any, status: JobStatus | None) -> bool:
    if status is None or old is None or new is None or new.body.status != status:
        return False
    return (old.generation, old.deleted, old.body.spec) == (new.generation, new.deleted, new.body.spec)


def _job_of(obj: Object) -> Owner | None:
    for owner in obj.owners:
        if owner.controller and owner.kind == kinds.JOB.name and owner.api_version == kinds.JOB.api_version:
            return owner
    return None


def _fate(pod: Pod) -> str:
    verb = "refused" if pod.status.refused else "evicted"
    return f"pod {pod.name} was {verb} on node {pod.node_name}: {pod.status.cause}"


def _place_in_line(conditions: Sequence[PodGroupCondition]) -> str:
    """As the scheduler has told a Job's group, with the first sentence of why it waits."""
    said = {each.type: each.message for each in conditions}
    if IN_LINE not in said:
        return ""
    return ": ".join(filter(None, (said[IN_LINE], said.get("Unschedulable", "").partition(". ")[0].rstrip("."))))


class _Reconcile:
    """One reconcile of one Job."""

    def __init__(self, view: View, draft: StatusDraft, resolved: ResolvedJob, job_pods: JobPods) -> None:
        self.view, self.draft, self.resolved, self.job_pods = view, draft, resolved, job_pods
        self.job, self.now = draft.job, draft.now
        self.fault = resolved.fault or self._forbidden_update()
        self.notices: list[Effect] = []  # they go out with the status that they speak of
        self.awaits: list[Ref] = []
        self.wake_at: float | None = None
        self.is_settled = False  # whether it writes a status, over which another pass would find nothing to do

    def plan(self) -> Plan:
        draft = self.draft
        if not draft.phase:
            draft.enter(Phase.PENDING)
            self.notices += [
                RecordEvent(self.job, "PluginError", text, warning=True) for text in self.resolved.bad_flags
            ]
        if not self.fault and draft.phase not in FINAL:
            self._note_spec()
            replacements.note_refusals(draft.saved, self.resolved, self.job_pods, self.now)
        for time in replacements.abandon_overdue(self.job_pods, self.view.store, self.now):
            self._wake_by(time)
        lifecycle.finish_action(draft, self.resolved, self.job_pods)
        released = [] if self.fault else lifecycle.released_tasks(self.resolved, self.job_pods)
        if draft.phase in ACTIVE and self.fault:
            self._warn("InvalidSpec", self.fault)
        elif draft.phase in ACTIVE:
            self._apply_policies()
            if draft.phase in ACTIVE:
                lifecycle.follow_pods(draft, self.resolved, self.job_pods, released)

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
            if patch := draft.patch(self.job_pods):
                self.is_settled = not effects and self._only_follows_pods()
                effects += [patch, *self.notices]
            elif not effects and draft.phase in FINAL:
                effects += self._expire()
        return Plan(effects, self.wake_at, self.awaits)

    def _only_follows_pods(self) -> bool:
        """Whether the Job has all its pods and no action under way, as it does for most changes of its status."""
        draft, resolved, saved = self.draft, self.resolved, self.draft.saved
        stays_active = draft.stored.state.phase in ACTIVE and draft.phase in ACTIVE
        is_acting = saved.delays or saved.restarting or saved.refused or self.view.refusals
        if not stays_active or is_acting or self.fault or resolved.has_dependencies or resolved.claims:
            return False
        is_complete = all(self.job_pods[task.name].present == first(task.replicas) for task in resolved.spec.tasks)
        return is_complete and not self._deletions()

    def _wake_by(self, time: float) -> None:
        self.wake_at = time if self.wake_at is None else min(self.wake_at, time)

    def _forbidden_update(self) -> str:
        """With no webhook to refuse an update, the digest of the spec as first seen is what shows one up."""
        generation, _, digest = self.draft.saved.spec.partition(":")
        # Within one generation the digest changes only with the CRD's defaults, which is no doing of the user.
        edited = digest and digest != self.resolved.digest and generation != str(self.job.generation)
        return f"{UPDATE_RULE}; undo the change, or submit a new Job" if edited else ""

    def _note_spec(self) -> None:
        saved, resolved = self.draft.saved, self.resolved
        if not saved.spec.endswith(resolved.digest):
            saved.spec = f"{self.job.generation}:{resolved.digest}"
        self.draft.min_available = resolved.spec.min_available
        saved.resources |= resolved.controlled_resources

    def _apply_policies(self) -> None:
        draft, resolved, saved = self.draft, self.resolved, self.draft.saved
        if not resolved.has_policies:
            return
        found = triggers(resolved, self.job_pods, saved, draft.version, gang_broken=self._gang_broken(), now=self.now)
        if due := [trigger for trigger in found if trigger.due <= self.now]:
            # An action on the whole Job covers any other. Partial restarts come one by one, and each costs a retry.
            trigger = min(due, key=lambda each: each.action in PARTIAL_RESTARTS)
            lifecycle.answer(draft, resolved, trigger.action, trigger.cause)
            self.notices.append(RecordEvent(self.job, "ExecuteAction", draft.message))
            return
        if found:
            self._wake_by(found[0].due)
        for task in resolved.spec.tasks:
            pods = self.job_pods[task.name]
            staying = pods.present & ~pods.terminating & ~pods.refused & ~pods.older_than(draft.version)
            leaving = pods.terminating & saved.seen.get(task.name, 0)
            saved.seen[task.name] = (staying | leaving) & first(task.replicas)

    def _gang_broken(self) -> bool:
        group = dependencies.find_group(self.view.store, self.job)
        # A gang that grows as its tasks are released is short for a while, and nothing is wrong.
        growing = self.resolved.has_dependencies and not self.draft.has_been(Phase.RUNNING)
        if group is None or group.body.status.phase != "Unknown" or self.draft.version or growing:
            return False
        if self.draft.saved.refused:  # replacing a refused pod must use none of the Job's runs
            return False
        # A gang whose succeeded pods have been cleared away is short until the scheduler has seen its lower minimum.
        tasks = self.job_pods.values()
        standing = sum((pods.succeeded | pods.phases["Running"]).bit_count() for pods in tasks)
        return not any(pods.cleared for pods in tasks) or standing < self.resolved.spec.min_available

    def _build(self, released: list[str], decisive: bool) -> list[Effect]:
        """The writes that bring a Pending or Running Job up to its spec. It also says how the Job stands."""
        has_pods = any(pods.unfinished for pods in self.job_pods.values())
        cleared = {name: pods.cleared for name, pods in self.job_pods.items() if pods.cleared}
        group_spec = self.resolved.group_spec(released, self.view.store, cleared)
        provided = dependencies.provide(self.view, self.job, self.resolved, group_spec, has_pods=has_pods)
        self.awaits += provided.awaits
        effects = provided.effects
        if provided.ready and not decisive:
            # This write and one of the status would conflict, so it waits for a pass that has nothing to decide.
            if naming := dependencies.name_claims(self.job, self.resolved):
                effects.append(naming)
            else:
                effects += self._creations(released, provided)
        if provided.obstacle:
            self._warn(*provided.obstacle)
        elif not self._report_refusal(effects) and not self._report_refused_pod():
            place = _place_in_line(provided.conditions) if provided.conditions else ""
            self._describe(released, place, admitted=bool(provided.group))
        return effects

    def _creations(self, released: list[str], provided: dependencies.Dependencies) -> Iterator[Effect]:
        job, allowance = self.job, _MOST_CREATION_BYTES
        for name in released:
            task = self.resolved.tasks[name]
            if not (lacking := first(task.replicas) & ~self.job_pods[name].present & ~self.job_pods[name].cleared):
                continue
            cost = max(pod_bytes(self.resolved.spec, task), _MOST_CREATION_BYTES // _MOST_CREATIONS + 1)
            for index in indexes(lacking):
                free_name = self.job_pods[name].free_name(pod_name(job.name, name, index))
                key = object_key(job.namespace, free_name)
                if self.view.store.get(kinds.POD, key) is None:
                    manifest = pod_manifest(job, self.resolved, task, index, provided.group)
                    yield Create(kinds.POD, renamed(manifest, free_name))
                    if (allowance := allowance - cost) <= 0:
                        return  # the arrival of these pods brings the next pass
                else:
                    self.awaits.append((kinds.POD, key))
                    provided.obstacle = provided.obstacle or ("FailedCreate", f"the pod {key} is not this Job's")

    def _deletions(self) -> list[Effect]:
        effects: list[Effect] = []
        for name, pods in sorted(self.job_pods.items()):
            task = None if self.fault else self.resolved.tasks.get(name)
            unwanted = lifecycle.pods_to_delete(self.draft, name, pods, task.replicas if task else None)
            if (pods.evicted or pods.refused) and task and self.draft.phase in ACTIVE:
                unwanted |= pods.evicted
                effects += [
                    RecordEvent(self.job, "PodEvicted", _fate(pods.pods[index]), warning=True)
                    for index in indexes(pods.evicted)
                ]
                for time, refused in replacements.refused_by_time(self.draft.saved, pods):
                    if time <= self.now:
                        unwanted |= refused
                    else:
                        self._wake_by(time)
            if unwanted:
                effects += [Delete(pods.pods[index]) for index in indexes(unwanted)]
            if pods.abandoned:  # only a write that was in flight during a crash can make a second pod with one index
                effects += [Delete(pod) for pod in pods.abandoned.values() if pod.deleted is None]
        return effects + dependencies.withdraw(self.view.store, self.job) if self.draft.phase in STOPPED else effects

    def _report_refusal(self, effects: list[Effect]) -> bool:
        """Says why something that is still wanted is not being made, and gives up on a Job that can never start."""
        if not self.view.refusals:
            return False
        wanted = {effect.kind for effect in effects if isinstance(effect, Create)}
        for effect, message, attempts in self.view.refusals:
            if isinstance(effect, Create) and effect.kind in wanted:
                reason = _REFUSAL_REASONS.get(effect.kind, "PluginError")
                self._warn(reason, f"{effect.kind.name} {effect.manifest['metadata']['name']} was refused: {message}")
                # A quota frees up by itself, and work that has begun is not thrown away.
                if attempts >= _MOST_REFUSALS and "exceeded quota" not in message and self.draft.phase == Phase.PENDING:
                    lifecycle.act(self.draft, self.resolved, Action.TERMINATE_JOB)
                return True
        return False

    def _report_refused_pod(self) -> bool:
        """The message outlasts the pod, until another has started in its place."""
        for _, pods in sorted(self.job_pods.items()):
            if pods.refused:
                self._warn("PodRefused", _fate(pods.pods[lowest(pods.refused)]))
                return True
        return bool(self.draft.saved.refused) and self.draft.reason == "PodRefused"

    def _describe(self, released: list[str], place: str, *, admitted: bool) -> None:
        draft, spec = self.draft, self.resolved.spec
        needed = "1 pod" if spec.min_available == 1 else f"{spec.min_available} pods"
        if draft.saved.delays:
            cause, delay = min(draft.saved.delays.items(), key=lambda entry: (entry[1].due, entry[0]))
            draft.say("ActionDelayed", f"{delay.action} will follow {cause.event}, once its timeout has passed")
        elif draft.phase == Phase.RUNNING and (lack := lifecycle.missing_pods(self.resolved, self.job_pods, released)):
            draft.say("BelowMinimum", lack)
        elif draft.phase == Phase.RUNNING:
            draft.say("PodsStarted", f"the Job has started the {needed} that it needs")
        elif not admitted:
            queue = dependencies.queue_of(self.view, self.job, self.resolved)
            draft.say("PodGroupPending", place or f"waiting for the queue {queue} to admit the Job")
        elif later := [name for name in self.resolved.tasks if name not in released]:
            draft.say("DependenciesPending", f"task {later[0]} waits for the tasks that it depends on")
        else:
            draft.say("PodsPending", place or f"waiting for {needed} to run")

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
        self._wake_by(expiry)
        return []
