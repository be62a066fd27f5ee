"""The input as it stands at one instant, in an API server and an engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from pumice.api.admission import Invalid, Refused, prepare
from pumice.api.admission.verdicts import QueueRefused
from pumice.api.effects import Caller
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.kinds import DAEMON_SET, HYPER_NODE, JOB, NODE, OPERATOR_JOBS, POD, POD_GROUP, PROVISIONING_REQUEST
from pumice.api.objects import Object, Resource, object_key
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.cluster.gangs import GROUP_KINDS, gang_key
from pumice.controllers.discovery import undiscovered
from pumice.controllers.job import planned
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.job.status import STOPPED
from pumice.engine import Engine
from pumice.framework.policy import Policy
from pumice.sim.cluster.claims import ClaimController
from pumice.sim.cluster.server import Change
from pumice.sim.input.script import Script
from pumice.sim.loop import show
from pumice.sim.whatif.declared import DeclaredCluster

Job = Resource[Any]
"""A Volcano Job, or a PodGroup of any spelling."""


def is_pending(pod: Pod) -> bool:
    return not pod.node_name and not pod.status.ended and pod.deleted is None


def manifests_of(job: Job) -> tuple[Json, list[Json]]:
    """Of a Job's PodGroup and pods. One that came from a cluster has met no admission here, and may be invalid."""
    if fault := ResolvedJob(job).fault:
        raise InputError([Problem(fault, subject=repr(job))])
    return planned(job)


class Snapshot:
    """A fake cluster and an engine that hold the whole input.

    The engine has come to rest on what runs. It has seen what waits, but has decided nothing about it.

    So whatever is tried from here costs what waits, not what runs. Raises `InputError` with every document that
    admission refuses for what it says.
    """

    def __init__(self, script: Script, policy: Policy, call: Caller | None = None) -> None:
        self.script, self.policy = script, policy
        self.warnings: list[Problem] = []
        for model in (obj for obj in script.manifests.objects if obj.kind is NODE) if script.pool_models else ():
            if model.name in script.pool_models:
                message = "is the model of a pool, which grows only in a simulation: none of its nodes counts here"
                self.warnings.append(script.manifests.problem(model, "", message))
        self.cluster = DeclaredCluster(script)
        self.server = server = self.cluster.server
        self.store = store = server.store
        self.engine = Engine(policy, controllers=False, call=call)
        self.engine.cluster.is_resubmitted = self.cluster.would_come_back
        self._create_all()
        self.invalid = set(self._invalid_jobs())  # their UIDs
        for job in store.of(JOB).values():
            # A dump may hold a Job and its pods, but not the PodGroup that makes them a gang. It had been admitted.
            is_over = job.body.status.state.phase in STOPPED or job.uid in self.invalid
            if not is_over and store.owned(POD, job.uid) and not store.owned(POD_GROUP, job.uid):
                server.patch(server.create(self.group_of(job)), {"status": {"phase": "Inqueue"}}, status=True)
        for manifest in undiscovered(store):
            with suppress(Invalid):  # as the controller's write would be refused
                server.create(prepare(HYPER_NODE, manifest))
        if self.engine.cluster.jobs.rules or not script.kinds.isdisjoint((DAEMON_SET, *OPERATOR_JOBS)):
            from pumice.sim.whatif.first_pods import make_first_pods

            self.warnings += make_first_pods(
                self.cluster,
                script,
                gangs=self.engine.cluster.applications is None,
                queues_of=policy.shares.plugin.name,
            )
        self.claims = ClaimController(server)
        self.pending = [pod for pod in store.of(POD).values() if not pod.node_name and is_pending(pod)]
        for pod in self.pending:
            if pod.spec.claims:
                server.update(self.claims.furnish(pod))

        self.engine.use_provisioning_requests(PROVISIONING_REQUEST in script.kinds)
        settled, waiting = self._split_by_waiting(server.take_changes())
        show(self.engine, settled)
        self.unwritten = self.engine.run(script.start, limit=0)
        show(self.engine, waiting)

    def group_of(self, job: Job) -> Job:
        """A Job's PodGroup, as it is or as it would be admitted."""
        group: Any = next(iter(self.store.owned(POD_GROUP, job.uid).values()), None)
        if group is None:
            manifest = manifests_of(job)[0]
            group = self.store.get(POD_GROUP, object_key(job.namespace, manifest["metadata"]["name"]))
            group = group or self.as_admitted(job, POD_GROUP, manifest)
        found: Job = group
        return found

    def as_admitted(self, maker: Job, kind: Any, manifest: Json) -> Any:
        try:
            obj = prepare(kind, manifest)
            try:
                return self.server.admit(obj)
            except QueueRefused:  # a Job in a cluster waits for its queue, and that is what there is to explain
                return self.server.admit(replace(obj, uid=f"{maker.uid} {obj.name}"))
        except (Invalid, Refused, FieldError) as refusal:
            raise InputError([Problem(f"what it makes would be refused: {refusal}", subject=repr(maker))]) from None

    def _create_all(self) -> None:
        script, create, errors = self.script, self.cluster.add, list[Problem]()
        for document in script.all_at_once():
            try:
                create(document)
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

    def _invalid_jobs(self) -> Iterator[str]:
        """One tenant's Job in a dump must not keep every other question from an answer."""
        manifests = self.script.manifests
        dumped: list[Any] = [obj for obj in manifests.objects if obj.kind is JOB and obj.uid]
        for job in dumped:
            if job.body.status.state.phase not in STOPPED and (fault := ResolvedJob(job).fault):
                self.warnings.append(manifests.problem(job, "", f"gets no pods, as it is invalid: {fault}"))
                yield job.uid

    def _split_by_waiting(self, changes: list[Change]) -> tuple[list[Change], list[Change]]:
        """The changes to what has started, and those to what waits."""
        groups = {(kind, key): group for kind in GROUP_KINDS for key, group in self.store.of(kind).items()}
        unsure = {key for key, group in groups.items() if group.body.status.phase not in ("Running", "Completed")}
        if len(unsure) > len(self.pending):  # as when a file gives no statuses
            unsure -= {gang_key(pod) for pod in self.store.of(POD).values() if pod.node_name}
        keys = unsure | {key for pod in self.pending if (key := gang_key(pod)) in groups}
        uids = {pod.uid for pod in self.pending} | {groups[key].uid for key in keys}
        waiting: list[Change] = [each for each in changes if isinstance(each, Object) and each.uid in uids]
        return [each for each in changes if not isinstance(each, Object) or each.uid not in uids], waiting
