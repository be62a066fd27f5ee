"""Questions about a cluster as it is given: every object is admitted, the clock stands still, and nothing is placed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from pumice.api.admission import Invalid, Refused, prepare
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.kinds import HYPER_NODE, JOB, POD, POD_GROUP
from pumice.api.node import Node
from pumice.api.objects import Kind, Resource, object_key
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, GangKey, gang_key
from pumice.controllers.discovery import undiscovered
from pumice.controllers.job import planned
from pumice.engine import Engine
from pumice.framework.policy import Policy
from pumice.scheduler.explanation import GroupExplanation, PodExplanation
from pumice.scheduler.extenders.dialogue import Caller
from pumice.scheduler.scheduler import Scheduler
from pumice.sim.claims import ClaimController
from pumice.sim.script import Script
from pumice.sim.server import ApiServer, Removed
from pumice.sim.stand_ins.volumes import make_claims

Job = Resource[Any]
"""A Volcano Job, or a PodGroup of any spelling."""

_JOB_KINDS: tuple[Kind[Job], ...] = (JOB, *GROUP_KINDS)
_WAITING_PHASES = ("", "Pending", "Inqueue", "Restarting", "Scheduling", "Unknown")


def is_pending(pod: Pod) -> bool:
    return not pod.node_name and not pod.status.ended and pod.deleted is None


def standing(pod: Pod) -> str:
    """What became of a pod that is not pending."""
    if pod.status.ended:
        return f"has {pod.status.phase.lower()}"
    return "is being deleted" if pod.deleted is not None else f"is already on node {pod.node_name}"


def phase_of(job: Job) -> str:
    phase: str = job.body.status.state.phase if job.kind is JOB else job.body.status.phase
    return phase


def group_key(pod: Pod) -> str:
    """The key of the PodGroup that a pod names, or an empty string."""
    return key[1] if (key := gang_key(pod)) else ""


class Inquiry:
    """Raises `InputError` with every document that admission refuses for what it says."""

    def __init__(self, script: Script, policy: Policy, call: Caller | None = None) -> None:
        self.warnings: list[Problem] = []
        self.skipped = script.manifests.skipped
        self._server = ApiServer(script.start, script.seed)
        self.store = self._server.store
        errors: list[Problem] = []
        for document in script.all_at_once():
            try:
                self._server.create(document)
            except Refused as refusal:
                if faults := script.foreseeable(refusal):
                    errors += script.problems(document, faults)
                else:
                    message = f"left out, as it is refused: {refusal}"
                    self.warnings.append(script.manifests.problem(document, "", message))
            except Invalid as refusal:
                errors += script.problems(document, refusal)
        if errors:
            raise InputError(errors)
        for job in self.store.of(JOB).values():
            # A dump may hold a Job and its pods, but not the PodGroup that makes them a gang. It had been admitted.
            if self.store.owned(POD, job.uid) and not self.store.owned(POD_GROUP, job.uid):
                group = self._server.create(self.plan(job)[0])
                self._server.patch(group, {"status": {"phase": "Inqueue"}}, status=True)
        for manifest in undiscovered(self.store):
            self._server.create(prepare(HYPER_NODE, manifest))
        self._engine = Engine(policy, controllers=False, call=call)
        self._claims = ClaimController(self._server)
        for pod in [pod for pod in self.store.of(POD).values() if pod.spec.claims and is_pending(pod)]:
            self._server.update(self._claims.furnish(pod))
        self._show_engine()
        self._engine.run(script.start, limit=0)  # no turns: it only learns which groups stand admitted

    @property
    def cluster(self) -> Cluster:
        return self._engine.cluster

    @property
    def scheduler(self) -> Scheduler:
        return self._engine.scheduler

    def unfold_jobs(self) -> None:
        """Makes the PodGroup and the pods of each Job that is yet to start, so that they count as waiting."""
        for job in list(self.store.of(JOB).values()):
            if self.waits(job) and not self.members(job):
                group, pods = self.plan(job)
                for each in (group, *pods):
                    self._engine.observe(each)
        self._engine.run(self._server.now, limit=0)

    def pending(self) -> tuple[list[Pod], list[Job]]:
        pods = [pod for pod in self.store.of(POD).values() if is_pending(pod)]
        jobs = [job for kind in _JOB_KINDS for job in self.store.of(kind).values() if self.waits(job)]
        return pods, [job for job in jobs if self._owning_job(job) is None]

    def named(self, names: Iterable[str]) -> tuple[list[Pod], list[Job]]:
        """Raises `InputError` with every name that is not there."""
        pods: list[Pod] = []
        jobs: list[Job] = []
        missing = []
        for name in dict.fromkeys(names):
            parts = name.split("/")
            if len(parts) == 3 and parts[0] == "job" and (job := self._job(object_key(*parts[1:]))):
                jobs.append(job)
            elif len(parts) == 3 and parts[0] == "job" and (members := self._of_application(*parts[1:])):
                pods += members
            elif pod := self.store.get(POD, name if len(parts) > 1 else object_key("default", name)):
                pods.append(pod)
            else:
                missing.append(Problem(self._not_found(name)))
        if missing:
            raise InputError(missing)
        return pods, jobs

    def waits(self, job: Job) -> bool:
        if members := self.members(job):
            return any(map(is_pending, members))
        return job.deleted is None and phase_of(job) in _WAITING_PHASES

    def job_of(self, pod: Pod) -> Job | None:
        group: Job | None = self.store.get(*key) if (key := gang_key(pod)) else None
        return group and (self._owning_job(group) or group)

    def members(self, job: Job) -> Sequence[Pod]:
        if job.kind is JOB:
            return list(self.store.owned(POD, job.uid).values())
        return self._members.get((job.kind, job.key), ())

    def explain_pod(self, pod: Pod) -> PodExplanation:
        return self._engine.explain_pod(pod)

    def explain_job(self, job: Job) -> GroupExplanation:
        """Raises `InputError` if admission would refuse what the Job makes."""
        if job.kind is not JOB:
            return self._engine.explain_group(job)
        group, pods = self.plan(job)
        try:
            make_claims(self._server, job, pods)
        except (Invalid, Refused, FieldError) as refusal:
            raise InputError(
                [Problem(f"a claim that it makes would be refused: {refusal}", subject=repr(job))]
            ) from None
        pods = [self._claims.furnish(pod) for pod in pods]
        self._show_engine()
        return self._engine.explain_group(group, pods)

    def plan(self, job: Job) -> tuple[Job, list[Pod]]:
        """A Job's PodGroup, and the pods that it has not made yet, as they would be admitted."""
        group_manifest, pod_manifests = planned(job)
        try:
            group: Any = next(iter(self.store.owned(POD_GROUP, job.uid).values()), None)
            group = group or self.store.get(POD_GROUP, object_key(job.namespace, group_manifest["metadata"]["name"]))
            group = group or self._server.admit(prepare(POD_GROUP, group_manifest))
            pods: list[Any] = [
                self._server.admit(prepare(POD, manifest))
                for manifest in pod_manifests
                if self.store.get(POD, object_key(job.namespace, manifest["metadata"]["name"])) is None
            ]
        except (Invalid, Refused, FieldError) as refusal:
            raise InputError([Problem(f"what it makes would be refused: {refusal}", subject=repr(job))]) from None
        return group, pods

    def free(self, node: Node, resource: str) -> int:
        return dict(node.allocatable).get(resource, 0) - self._held[node.name, resource]

    @cached_property
    def has_pod_affinity(self) -> bool:
        return any(pod.spec.terms for pod in self.store.of(POD).values())

    @cached_property
    def _held(self) -> Counter[tuple[str, str]]:
        held: Counter[tuple[str, str]] = Counter()
        for pod in self.store.of(POD).values():
            if pod.node_name and not pod.status.ended:
                for resource, amount in pod.spec.requests.charge:
                    held[pod.node_name, resource] += amount
        return held

    @cached_property
    def _members(self) -> dict[GangKey | None, list[Pod]]:
        members = defaultdict(list)
        for pod in self.store.of(POD).values():
            members[gang_key(pod)].append(pod)
        return members

    def _show_engine(self) -> None:
        for change in self._server.take_changes():
            if isinstance(change, Removed):
                self._engine.forget(change.last)
            else:
                self._engine.observe(change)

    def _job(self, key: str) -> Job | None:
        return next((job for kind in _JOB_KINDS if (job := self.store.get(kind, key))), None)

    def _of_application(self, namespace: str, name: str) -> list[Pod]:
        """One of each template among its waiting pods or, if none waits, among all."""
        if (intake := self.cluster.intake) is None:
            return []
        ungrouped = self._members.get(None, ())
        members = [pod for pod in ungrouped if pod.namespace == namespace and intake.key(pod)[1] == name]
        samples: dict[tuple[int, int], Pod] = {}
        for pod in list(filter(is_pending, members)) or members:
            samples.setdefault((id(pod.spec), pod.priority), pod)
        return list(samples.values())

    def _owning_job(self, group: Job) -> Job | None:
        owner = group.controller
        job = owner and self.store.get(JOB, object_key(group.namespace, owner.name))
        return job if owner and job and job.uid == owner.uid else None

    def _not_found(self, name: str) -> str:
        known = [*self.store.of(POD), *(f"job/{key}" for kind in _JOB_KINDS for key in self.store.of(kind))]
        last = name.rpartition("/")[2]
        alike = [each for each in known if each.endswith(f"/{last}")]
        # Comparing spellings is slow, and a slip of the hand seldom changes both ends of a name.
        near = [each for each in known if each.endswith(last[-2:]) or f"/{last[:2]}" in each][:20_000]
        if guesses := list(dict.fromkeys(alike[:3] or get_close_matches(name, near, n=1))):
            return f"the input has no pod or job {name}; did you mean {' or '.join(guesses)}?"
        return f"the input has no pod or job {name}; name one as NAMESPACE/POD or job/NAMESPACE/NAME"
