"""PodGroups for the pods of operators' jobs that name none, so that each job is a gang with no set-up.

A pod joins only once the group has the minimum that counts it. The minimum never counts a pod that cannot come or
join: one that is made only after others run, is another scheduler's or another group's, or has succeeded and gone.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.automatic_groups import has_group
from pumice.api.demand import Demand, spell_term
from pumice.api.effects import Create, Delete, Effect, Patch, merge_patch
from pumice.api.errors import FieldError
from pumice.api.gang_requests import operator_layout
from pumice.api.operators.description import Description, PodSet
from pumice.api.operators.membership import GANG_ANNOTATION, JobKey, OperatorJob, job_key, submitted_job
from pumice.api.operators.registry import OPERATORS, describe
from pumice.api.pod import Pod
from pumice.api.pod_group import GROUP_ANNOTATION, TASK_KEY
from pumice.api.queue import QUEUE_ANNOTATION
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.automatic_groups import group_manifest
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import reference_to, tell_refusals

PASSED_ON = re.compile(r"([a-z0-9.-]+\.)?(volcano\.sh|scheduling\.pumice|kueue\.x-k8s\.io|kai\.scheduler)/.*")
"""The labels and annotations of a job that its PodGroups get too."""

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_KINDS = {kind.name: kind for kind in kinds.OPERATOR_JOBS}


class OperatorGroupController:
    """Makes and sizes those groups. A key is a job, and one of its like groups if it has any, as a LeaderWorkerSet."""

    watches = (kinds.POD, kinds.POD_GROUP, kinds.BATCH_JOB, *kinds.OPERATOR_JOBS)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self, serves: frozenset[str] | None, queues_of: str = "") -> None:
        self._serves, self._queues_of = serves, queues_of
        self._pods: dict[JobKey, dict[str, dict[str, Pod]]] = {}  # by job, group and name

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.POD_GROUP:
            if (part := obj.annotations.get(GANG_ANNOTATION)) is None or (job := job_key(obj)) is None:
                return []
            return [_key(job, part if job[0] is kinds.LEADER_WORKER_SET else "")]
        if obj.kind is not kinds.POD:
            if old and new and _sizing(old) == _sizing(new):  # as with most changes of status
                return []
            job = job_key(obj) if obj.kind is kinds.BATCH_JOB else (obj.kind, obj.key)
            return [_key(job, group) for group in self._pods.get(job, ("",))] if job else []
        keys = []
        for pod in filter(None, (old, new)):
            if job := job_key(pod):
                group = OPERATORS[job[0]].place_of(pod)[0]
                groups = self._pods.setdefault(job, {})
                pods = groups.setdefault(group, {})
                keys.append(_key(job, group))
                if pod is new:
                    pods[pod.name] = pod
                elif pods.pop(pod.name, None) and not pods and groups.pop(group) is not None and not groups:
                    del self._pods[job]
        return [] if len(keys) == 2 and _standing(old) == _standing(new) else keys

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        kind, namespace, name, index = key.split("/", 3)
        store, of_job = view.store, (_KINDS[kind], f"{namespace}/{name}")
        if (job := store.get(*of_job)) is None:
            return Plan()
        pods = list(self._pods.get(of_job, {}).get(index, {}).values())
        try:
            described = describe(job, store, max(pods, key=lambda pod: pod.created, default=None))
        except FieldError:  # its pods are there all the same, and must not wait
            described = Description(pod_sets=())
        sets_by_gang: defaultdict[str, list[PodSet]] = defaultdict(list, {"": []})
        for each in described.pod_sets:
            sets_by_gang[each.gang].append(each)
        gang_of_role = {each.role: each.gang for each in described.pod_sets}
        pods_by_gang: defaultdict[str, defaultdict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for pod in pods:
            role = OPERATORS[job.kind].place_of(pod)[1]
            pods_by_gang[gang_of_role.get(role, "")][role].append(pod)
        effects = tell_refusals(view, job)
        for stage, sets in sets_by_gang.items():
            effects += _Gang(store, job, described, index, stage, sets, pods_by_gang[stage], self._serves).writes(
                self._queues_of
            )
        return Plan(effects)


class _Gang:
    """The pod sets of one job that start together, with the pods that they have, by role."""

    def __init__(
        self,
        store: Store,
        job: OperatorJob,
        described: Description,
        index: str,
        stage: str,
        sets: Sequence[PodSet],
        pods: Mapping[str, Sequence[Pod]],
        serves: frozenset[str] | None,
    ) -> None:
        self._store, self._job, self._described, self._sets, self._pods = store, job, described, sets, pods
        self._serves, self._part = serves, index or stage
        # The operator may make a group of the job's own name, and a later job may take that name.
        suffix = sha256(f"{job.uid}/{self._part}".encode()).hexdigest()[:5]
        self._name = "-".join(filter(None, (job.name[:160].rstrip(".-"), self._part.lower()[:63], suffix)))
        is_dropped = index.isdecimal() and int(index) >= sum(each.pods for each in sets[:1])
        self._is_stopped = bool(described.is_suspended or job.body.status.ending or job.deleted or is_dropped)

    def writes(self, queues_of: str) -> list[Effect]:
        group = self._store.get(kinds.POD_GROUP, f"{self._job.namespace}/{self._name}")
        everyone = [(role, pod) for role, pods in self._pods.items() for pod in pods]
        live = [(role, pod) for role, pod in everyone if self._is_member(pod) and _is_live(pod)]
        if group is None:
            highest = max((pod for _, pod in live), key=lambda pod: pod.priority, default=None)
            return [Create(kinds.POD_GROUP, self._manifest(highest, queues_of))] if highest else []
        if self._is_stopped and not everyone:
            return [Delete(group)] if group.deleted is None else []
        spec = group.body.spec
        stored = {
            "minMember": spec.min_member,
            "minTaskMember": spec.min_task_member,
            "minResources": spec.min_resources,
        }
        if changes := merge_patch(stored, self._minimums()):
            return [Patch(group, {"spec": changes})]
        return [
            Patch(pod, {"metadata": {"annotations": {GROUP_ANNOTATION: self._name, TASK_KEY: role}}})
            for role, pod in live
            if not has_group(pod)
        ]

    def _is_member(self, pod: Pod) -> bool:
        """Whether it has joined, or will."""
        if has_group(pod):
            return not pod.native_group and pod.annotations.get(GROUP_ANNOTATION) == self._name
        return not pod.status.ended and (self._serves is None or pod.spec.scheduler_name in self._serves)

    def _manifest(self, pod: Pod, queues_of: str) -> Json:
        job, described = self._job, self._described
        submitted = submitted_job(self._store, job)
        manifest = group_manifest(self._store, pod, None)
        metadata, spec = manifest["metadata"], manifest["spec"]
        metadata |= {"name": self._name, "ownerReferences": [reference_to(job) | {"controller": True}]}
        for field in ("labels", "annotations"):
            given = {**getattr(job, field), **getattr(submitted, field)}
            metadata[field] = {key: text for key, text in given.items() if PASSED_ON.fullmatch(key)} | metadata.get(
                field, {}
            )
        metadata["annotations"][GANG_ANNOTATION] = self._part
        named = described.queue or metadata["annotations"].get(QUEUE_ANNOTATION)
        spec["queue"] = named or metadata["labels"].get("volcano.sh/queue-name") or spec["queue"]
        spec |= {"priorityClassName": described.priority_class} if described.priority_class else {}
        spec |= self._minimums()
        operator_layout(queues_of, self._store, submitted, self._sets, pod).written_to(manifest)
        return manifest | {"spec": {key: value for key, value in spec.items() if value != {}}}

    def _minimums(self) -> Json:
        if self._is_stopped:  # so that no room is kept for the pods that go
            return {"minMember": 0, "minTaskMember": {}, "minResources": {}}
        can_join = {each.role: max(self._expected(each) - self._lost(each), 0) for each in self._sets}
        roles = {
            each.role: min(can_join[each.role], each.pods if each.minimum is None else each.minimum)
            for each in self._sets
        }
        members = sum(roles.values())
        if self._described.minimum is not None:
            early = (can_join[each.role] for each in self._sets if not self._is_staged(each))
            members, roles = min(self._described.minimum, sum(early)), {}
        elif not self._pods.keys() <= roles.keys():
            roles = {}
        by_role = {role: count for role, count in roles.items() if count}
        return {"minMember": max(members, 1), "minTaskMember": by_role, "minResources": self._room()}

    def _is_staged(self, pod_set: PodSet) -> bool:
        return any(role == each.role for role, _ in pod_set.after for each in self._sets)

    def _expected(self, pod_set: PodSet) -> int:
        """How many of a set's pods are there, or will be made with no other having to start first."""
        pods = [pod for pod in self._pods.get(pod_set.role, ()) if pod.deleted is None and pod.status.phase != "Failed"]
        if self._is_staged(pod_set) and not pods:
            return 0
        if pod_set.first_pod_leads:
            leading = sum(bool(pod.node_name) and pod.annotations.get(_COMPLETION_INDEX) == "0" for pod in pods)
            return min(pod_set.replicas + leading * (pod_set.pods_each - 1), pod_set.pods)
        return self._size(pod_set)

    def _size(self, pod_set: PodSet) -> int:
        """A pod that owns a set has one for itself, and each such pod is in a gang of its own."""
        return 1 if any(each.owner == pod_set.role != "" for each in self._sets) else pod_set.pods

    def _lost(self, pod_set: PodSet) -> int:
        """How many of them will never count: they are not members, or have succeeded and been deleted."""
        pods = [pod for pod in self._pods.get(pod_set.role, ()) if pod.status.phase != "Failed"]
        outside = sum(
            not self._is_member(pod) and pod.deleted is None and pod.created >= self._job.created for pod in pods
        )
        if pod_set.kind is not kinds.BATCH_JOB:
            return outside
        prefix = pod_set.name.removesuffix("{index}")
        jobs = self._store.owned(kinds.BATCH_JOB, self._job.uid).values()
        own = (job for job in jobs if job.name.startswith(prefix) and (job.name[len(prefix) :] or "0").isdecimal())
        succeeded = sum(job.body.status.succeeded for job in own if job.deleted is None)
        return outside + max(succeeded - sum(pod.status.phase == "Succeeded" for pod in pods), 0)

    def _room(self) -> dict[str, str]:
        """Where some pods come later, the first are admitted only if there is room for all, and that room is kept."""
        total: Counter[str] = Counter()
        if any(self._is_staged(each) or each.first_pod_leads for each in self._sets):
            for each in self._sets:
                pods = max(self._size(each) - self._lost(each), 0)
                with suppress(FieldError):
                    amounts = Demand.of_spec(msgspec.json.encode(each.template.spec if each.template else {})).amounts
                    total.update({term: amount * pods for term, amount in amounts.items()})
        return {term: spell_term(term, amount) for term, amount in sorted(total.items()) if amount}


def _key(job: JobKey, group: str) -> str:
    return f"{job[0].name}/{job[1]}/{group}"


def _is_live(pod: Pod) -> bool:
    return pod.deleted is None and not pod.status.ended


def _sizing(job: OperatorJob) -> tuple[object, ...]:
    """All that a group's size depends on, of a job or of one of its batch/v1 Jobs."""
    status = job.body.status
    return (
        job.deleted,
        job.annotations,
        job.body.spec,
        status.succeeded if job.kind is kinds.BATCH_JOB else status.ending,
    )


def _standing(pod: Pod) -> tuple[object, ...]:
    """All that a group's size and members depend on."""
    return pod.deleted, pod.status.ended, pod.node_name, pod.owners, pod.labels, pod.annotations.get(GROUP_ANNOTATION)
