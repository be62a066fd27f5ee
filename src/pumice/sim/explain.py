"""Questions about a cluster as it is given: every object is admitted, the clock stands still, and nothing is placed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from pumice.api.admission import Invalid, Refused
from pumice.api.effects import Caller
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.gang_requests import REQUESTED
from pumice.api.job import pod_name
from pumice.api.kinds import BATCH_JOB, JOB, NATIVE_GROUP, OPERATOR_JOBS, POD, RESOURCE_QUOTA
from pumice.api.native_group import WorkloadReference
from pumice.api.node import Node
from pumice.api.objects import Kind, Object, Resource, object_key
from pumice.api.operators.membership import GANG_ANNOTATION, descendants, operator_job, submitted_job
from pumice.api.pod import Pod
from pumice.api.pod_trouble import trouble_of
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, GangKey, gang_key
from pumice.controllers.job.pods import task_and_index
from pumice.framework.cached import LruCache
from pumice.framework.policy import Policy
from pumice.scheduler.explain.gangs import GroupExplanation
from pumice.scheduler.explain.pods import PodExplanation
from pumice.scheduler.explain.summary import in_words
from pumice.scheduler.scheduler import Scheduler
from pumice.sim.cluster.controllers.volumes import make_claims
from pumice.sim.input.script import Script
from pumice.sim.loop import show
from pumice.sim.whatif.adviser import Adviser
from pumice.sim.whatif.copies import copies_of
from pumice.sim.whatif.limits import limits_on
from pumice.sim.whatif.snapshot import Job, Snapshot, is_pending, manifests_of
from pumice.sim.whatif.waiting_job import WaitingJob
from pumice.sim.without_pods import ending_of, why_no_pods

_JOB_KINDS: tuple[Kind[Job], ...] = (JOB, *GROUP_KINDS)
_KIND_NAMES = {"job": (*OPERATOR_JOBS, BATCH_JOB)} | {
    name: (kind,) for kind in OPERATOR_JOBS for name in (kind.name.lower(), kind.plural, repr(kind).lower())
}
_MOST_WAITING_JOBS = 16  # each holds columns over all nodes
_WAITING_PHASES = ("", "Pending", "Inqueue", "Restarting", "Scheduling", "Unknown")


def what_became_of(pod: Pod) -> str:
    """What became of a pod that waits for no node, with what its node says is wrong."""
    if pod.status.refused:
        fate = f"was refused by node {pod.node_name}"
    elif pod.status.ended:
        fate = f"has {pod.status.phase.lower()}"
    else:
        fate = "is being deleted" if pod.deleted is not None else f"is already on node {pod.node_name}"
    return f"{fate}: {trouble.description}" if (trouble := trouble_of(pod.json())) else fate


def phase_of(job: Job) -> str:
    phase: str = job.body.status.state.phase if job.kind is JOB else job.body.status.phase
    return phase


def group_key(pod: Pod) -> str:
    """The key of the PodGroup that a pod names, or an empty string."""
    return key[1] if (key := gang_key(pod)) else ""


class Explainer:
    """A snapshot that answers questions about what waits in it.

    Raises `InputError` with every document that admission refuses for what it says.

    Only one that `advises` can give an `adviser`. Extenders may act on what they hear, so they are told no what-ifs.
    """

    def __init__(self, script: Script, policy: Policy, call: Caller | None = None, *, advises: bool = False) -> None:
        self._snapshot = snapshot = Snapshot(script, policy, call)
        self.warnings, self.store, self.skipped = snapshot.warnings, snapshot.store, script.manifests.skipped
        self._server, self._engine = snapshot.server, snapshot.engine
        self._copies = copies_of(snapshot) if advises and call is None else None
        self.notes: list[str] = []  # about jobs that were named, and have neither a gang nor a pod that waits
        self._planned: dict[str, tuple[Job, list[Pod]]] = {}
        self._explanations: dict[str, GroupExplanation] = {}
        self._waiting_jobs: LruCache[str, WaitingJob] = LruCache(self.cluster.caches, _MOST_WAITING_JOBS)
        self._engine.run(script.start, limit=0)  # no attempts: it only learns which groups stand admitted

    @property
    def cluster(self) -> Cluster:
        return self._engine.cluster

    @property
    def scheduler(self) -> Scheduler:
        return self._engine.scheduler

    def unfold_jobs(self) -> None:
        """Makes the PodGroup and the pods of each Job that is yet to start, so that they count as waiting."""
        for job in list(self.store.of(JOB).values()):
            if self.waits(job) and not self.store.owned(POD, job.uid):
                group, pods = self.plan(job)
                for each in (group, *pods):
                    self._engine.observe(each)
        self._engine.run(self._server.now, limit=0)

    def pending(self) -> tuple[list[Pod], list[Job]]:
        pods = [pod for pod in self.store.of(POD).values() if is_pending(pod)]
        jobs = [job for kind in _JOB_KINDS for job in self._jobs_of(kind).values() if self.waits(job)]
        return pods, [job for job in jobs if self._owning_job(job) is None]

    def named(self, names: Iterable[str], namespace: str = "default") -> tuple[list[Pod], list[Job]]:
        """`namespace` is for names that give none. Raises `InputError` with every name that is not there."""
        pods: list[Pod] = []
        jobs: list[Job] = []
        missing = []
        for name in dict.fromkeys(names):
            parts = name.split("/")
            if len(parts) == 2 and parts[0].lower() in _KIND_NAMES and self.store.get(POD, name) is None:
                parts.insert(1, namespace)
            if len(parts) == 3 and parts[0] == "job" and (job := self._job(object_key(*parts[1:]))):
                jobs.append(job)
            elif len(parts) == 3 and (submitted := self._operator_job(parts[0], object_key(*parts[1:]))):
                loose, groups = self._of_operator_job(submitted)
                pods, jobs = pods + loose, jobs + groups
            elif len(parts) == 3 and parts[0] == "job" and (members := self._of_application(*parts[1:])):
                pods += members
            elif pod := self.store.get(POD, name if len(parts) > 1 else object_key(namespace, name)):
                pods.append(pod)
            else:
                missing.append(Problem(self._not_found("/".join(parts))))
        if missing:
            raise InputError(missing)
        return pods, jobs

    def without_refused(self, pods: list[Pod], jobs: list[Job]) -> tuple[list[Pod], list[Job], list[Problem]]:
        """Leaves out the Jobs that could make no pods, and tells why. No webhook keeps those out of a cluster."""
        problems: dict[str, list[Problem]] = {}
        for job in jobs:
            try:
                self._group_and_pods(job)
            except InputError as error:
                problems[job.uid] = list(error.problems)
        sound = [pod for pod in pods if not any(owner.uid in problems for owner in pod.owners)]
        return (
            sound,
            [job for job in jobs if job.uid not in problems],
            [each for of in problems.values() for each in of],
        )

    def waits(self, job: Job) -> bool:
        if job.uid in self._snapshot.invalid:
            return False
        if self.pending_members(job):
            return True
        return not self._has_members(job) and job.deleted is None and phase_of(job) in _WAITING_PHASES

    def surplus(self, job: Job) -> tuple[int, Sequence[Pod]] | None:
        """Of a job that has started with its minimum and has pods that wait: how many pods run, and those that wait."""
        if not self.waits(job) or not (pending := self.pending_members(job)):
            return None
        gang = self.cluster.gang_of(pending[0])
        if gang is None or not (gang.ready_count and gang.is_ready):
            return None
        return gang.placed, sorted(pending, key=self.scheduler.order.of_member)

    def job_of(self, pod: Pod) -> Job | None:
        group: Job | None = self._jobs_of(key[0]).get(key[1]) if (key := gang_key(pod)) else None
        return group and (self._owning_job(group) or group)

    def pending_members(self, job: Job) -> Sequence[Pod]:
        if job.kind is JOB:
            return list(filter(is_pending, self.store.owned(POD, job.uid).values()))
        return self._pending_members.get((job.kind, job.key), ())

    def placed_members(self, job: Job) -> list[Pod]:
        if job.kind is JOB:
            return [pod for pod in self.store.owned(POD, job.uid).values() if pod.node_name]
        return self._placed_members.get((job.kind, job.key), [])

    def explain_pod(self, pod: Pod) -> PodExplanation:
        return self._engine.explain_pod(pod)

    def explain_job(self, job: Job) -> GroupExplanation:
        """Raises `InputError` if admission would refuse what the Job makes."""
        if job.uid not in self._explanations:
            found = self._explanations[job.uid] = self._engine.explain_group(*self._group_and_pods(job))
            if self.store.of(RESOURCE_QUOTA) and "quota" not in found.blocked_by:
                self._explanations[job.uid] = self._with_quotas(job, found)
        return self._explanations[job.uid]

    def adviser(self, pods: Sequence[Pod], jobs: Sequence[Job], *, named: bool) -> Adviser | None:
        if self._copies is None:
            return None
        asked = [each for each in map(self.what_must_start, (*jobs, *pods)) if each is not None]
        surpluses = [surplus[1] for surplus in map(self.surplus, jobs) if surplus]
        return Adviser(self._snapshot, self._copies, asked, surpluses, named=named)

    def what_must_start(self, asked: Object) -> Object | None:
        """For a pod, its job, unless that has started. None if nothing waits, or it has no object to change."""
        if WorkloadReference.of(asked.native_group if isinstance(asked, Pod) else asked.name):
            return None
        if not isinstance(asked, Pod):
            assert isinstance(asked, Resource)
            if not self.waits(asked):
                return None
            group = self._group_and_pods(asked)[0]
            gang = self.cluster.gangs.get((group.kind, group.key))
            return None if gang and gang.ready_count and gang.is_ready else asked
        if not is_pending(asked):
            return None
        job, gang = self.job_of(asked), self.cluster.gang_of(asked)
        return job if job and gang and not gang.is_ready else asked

    def waiting_job(self, obj: Object) -> WaitingJob:
        """`obj` is what `what_must_start` returned, or any pod that waits."""
        return self._waiting_jobs.get(obj.uid) or self._waiting_jobs.put(obj.uid, self._waiting_job(obj))

    def _waiting_job(self, obj: Object) -> WaitingJob:
        picker = self.scheduler.picker
        if isinstance(obj, Pod):
            job = self.cluster.job_of(obj, self.cluster.gang_of(obj))
            return WaitingJob(obj, picker, job, None, [obj], 0, int(picker.choose(obj, picker.pod_class(obj)) is None))
        assert isinstance(obj, Resource)
        found, (group, unmade) = self.explain_job(obj), self._group_and_pods(obj)
        with self._engine.supposing(group) as gang:
            assert gang.job is not None
            order = self.scheduler.order.of_member
            pods = [*sorted(gang.candidates, key=order), *sorted(unmade, key=order)]
            waiting = WaitingJob(
                obj, picker, gang.job, gang, pods, len(unmade), found.needs - found.fits if pods else 0
            )
            _ = waiting.shapes  # what a pod needs may depend on its gang's queue
        return waiting

    def plan(self, job: Job) -> tuple[Job, list[Pod]]:
        """A Job's PodGroup, and the pods that it has not made yet, as they would be admitted."""
        staying = (pod for pod in self.store.owned(POD, job.uid).values() if pod.deleted is None)
        made = {pod_name(job.name, *place) for pod in staying if (place := task_and_index(job.name, pod))}
        unmade = (
            manifest
            for manifest in manifests_of(job)[1]
            if (name := manifest["metadata"]["name"]) not in made  # perhaps under a spare name
            and ((pod := self.store.get(POD, object_key(job.namespace, name))) is None or pod.deleted is not None)
        )
        return self._snapshot.group_of(job), [self._snapshot.as_admitted(job, POD, manifest) for manifest in unmade]

    def free(self, node: Node, resource: str) -> int:
        table = self.cluster.nodes
        return int(table.resource(resource).free[table.row_of[node.name]])

    @cached_property
    def has_pod_affinity(self) -> bool:
        return any(pod.spec.terms for pod in self.store.of(POD).values())

    @cached_property
    def _pending_members(self) -> dict[GangKey | None, list[Pod]]:
        members, pods = defaultdict(list), self.store.of(POD)
        for pod in self._snapshot.pending:
            members[gang_key(pod)].append(pods[pod.key])
        return members

    @cached_property
    def _placed_members(self) -> dict[GangKey | None, list[Pod]]:
        members = defaultdict(list)
        for pod in self.store.of(POD).values():
            if pod.node_name:
                members[gang_key(pod)].append(pod)
        return members

    def _has_members(self, job: Job) -> bool:
        if job.kind is JOB:
            return any(pod.deleted is None for pod in self.store.owned(POD, job.uid).values())
        gang = self.cluster.gangs.get((job.kind, job.key))
        return gang is not None and gang.members > 0

    def _group_and_pods(self, job: Job) -> tuple[Job, list[Pod]]:
        """Its group, and the pods that are yet to be made, with the claims that they would have."""
        if job.kind is not JOB:
            return job, []
        if job.uid not in self._planned:
            group, pods = self.plan(job)
            try:
                make_claims(self._server, job, pods)
            except (Invalid, Refused, FieldError) as refusal:
                message = f"a claim that it makes would be refused: {refusal}"
                raise InputError([Problem(message, subject=repr(job))]) from None
            self._planned[job.uid] = group, [self._snapshot.claims.furnish(pod) for pod in pods]
            show(self._snapshot.engine, self._server.take_changes())
        return self._planned[job.uid]

    def _with_quotas(self, job: Job, found: GroupExplanation) -> GroupExplanation:
        """Whatever the scheduler's configuration, the API server refuses the pods for which a quota has no room."""
        waiting = self.waiting_job(job)
        for limit in limits_on(waiting) if waiting.pods else ():
            if limit.is_sure_quota and limit.excess > 0:
                needs = f"needs {in_words(limit.resource, limit.wanted)}"
                return replace(
                    found,
                    blocked_by=(*found.blocked_by, "quota"),
                    message=f"{found.message} It {needs}, and {limit}.".lstrip(),
                    summary=f"{found.summary or needs}; {limit}",
                    victims=(),
                )
        return found

    def _jobs_of(self, kind: Kind[Any]) -> Mapping[str, Job]:
        """Only the engine has the PodGroups that stand for the groups of a Workload."""
        return (self._engine.store if kind is NATIVE_GROUP else self.store).of(kind)

    def _job(self, key: str) -> Job | None:
        return next((job for kind in _JOB_KINDS if (job := self._jobs_of(kind).get(key))), None)

    def _operator_job(self, kind_name: str, key: str) -> Job | None:
        return next(
            (job for kind in _KIND_NAMES.get(kind_name.lower(), ()) if (job := self.store.get(kind, key))), None
        )

    def _of_operator_job(self, job: Job) -> tuple[list[Pod], list[Job]]:
        """Its gangs that wait, with its waiting pods that are in none; if nothing waits, all its gangs."""
        owned: list[Any] = list(descendants(self.store, job))
        pods = [each for each in owned if isinstance(each, Pod)]
        found = [*(each for each in owned if each.kind in GROUP_KINDS), *filter(None, map(self.job_of, pods))]
        groups = list({group.uid: group for group in found}.values())
        loose = [pod for pod in pods if is_pending(pod) and self.job_of(pod) is None]
        if not groups and not loose:
            why = f"it has {ending.lower()}" if (ending := ending_of(job)) else "none of its pods waits"
            self.notes.append(f"{job!r} {why_no_pods(self.store, job) or f'is not pending: {why}'}.")
        return loose, list(filter(self.waits, groups)) or ([] if loose else groups)

    def submitted_as(self, job: Job) -> Job | None:
        """The operator's job for which pumice made this PodGroup, if it did."""
        owner = operator_job(self.store, job) if GANG_ANNOTATION in job.annotations else None
        return owner and submitted_job(self.store, owner)

    def title(self, job: Job) -> str:
        if REQUESTED in job.annotations and job.controller:
            return f"{job.controller.kind} {object_key(job.namespace, job.controller.name)}"
        if (submitted := self.submitted_as(job)) is None:
            return f"Job {job.key}"
        part = job.annotations[GANG_ANNOTATION]
        return f"{submitted!r}" + (f" ({'group' if part.isdecimal() else 'stage'} {part})" if part else "")

    def _of_application(self, namespace: str, name: str) -> list[Pod]:
        """One of each template among its waiting pods or, if none waits, among all."""
        if (applications := self.cluster.applications) is None:
            return []
        ungrouped = (pod for pod in self.store.of(POD).values() if pod.namespace == namespace and not gang_key(pod))
        members = [pod for pod in ungrouped if applications.key(pod)[1] == object_key(namespace, name)]
        samples: dict[tuple[int, int], Pod] = {}
        for pod in list(filter(is_pending, members)) or members:
            samples.setdefault((id(pod.spec), pod.priority), pod)
        return list(samples.values())

    def _owning_job(self, group: Job) -> Job | None:
        owner = group.controller
        job = owner and self.store.get(JOB, object_key(group.namespace, owner.name))
        return job if owner and job and job.uid == owner.uid and job.uid not in self._snapshot.invalid else None

    def _not_found(self, name: str) -> str:
        known = [*self.store.of(POD), *(f"job/{key}" for kind in _JOB_KINDS for key in self._jobs_of(kind))]
        known += (f"{kind.name.lower()}/{key}" for kind in OPERATOR_JOBS for key in self.store.of(kind))
        last = name.rpartition("/")[2]
        alike = [each for each in known if each.endswith(f"/{last}")]
        # Comparing spellings is slow, and a slip of the hand seldom changes both ends of a name.
        near = [each for each in known if each.endswith(last[-2:]) or f"/{last[:2]}" in each][:20_000]
        if guesses := list(dict.fromkeys(alike[:3] or get_close_matches(name, near, n=1))):
            return f"the input has no pod or job {name}; did you mean {' or '.join(guesses)}?"
        return f"the input has no pod or job {name}; name one as NAMESPACE/POD or job/NAMESPACE/NAME"
