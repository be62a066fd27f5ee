"""The operators of PyTorchJobs, JobSets and the like. Each is played from its kind's description."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.effects import Create, Delete, Effect, Patch
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.operators.description import Description, PodSet, labelled
from pumice.api.operators.membership import JOB_KINDS, OperatorJob, job_key, operator_job, pods_of
from pumice.api.operators.registry import OPERATORS, describe
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.times import format_time, parse_time
from pumice.api.wire import Json
from pumice.controllers.protocol import Plan, Ref, View
from pumice.controllers.writes import owned_manifest, set_status
from pumice.sim.cluster.controllers.owned_pods import digest, make_pod

_KINDS = {kind.name: kind for kind in kinds.OPERATOR_JOBS}
_REACHED = {"Bound": ("Bound", "Ready", "Succeeded"), "Ready": ("Ready", "Succeeded"), "Complete": ("Succeeded",)}


class OperatorController:
    """All those operators. A key is a job's kind and key."""

    watches = (kinds.POD, kinds.BATCH_JOB, kinds.STATEFUL_SET, *kinds.OPERATOR_JOBS)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()  # by the job's UID, as are the next two
        self._made: Counter[str] = Counter()  # so that no generated name is used twice
        self._times: dict[tuple[str, str], float] = {}  # when it started, and when it ended
        self._disrupted: set[str] = set()  # the UIDs of StatefulSets that have lost a pod from its node

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        keys = [(obj.kind, obj.key)] if obj.kind in JOB_KINDS else []
        if job := job_key(obj):
            keys.append(job)
            is_lost = obj.kind is kinds.POD and obj.node_name and (new is None or new.deleted is not None)
            if is_lost and obj.controller.kind == kinds.STATEFUL_SET.name:
                self._disrupted.add(obj.controller.uid)
        return [f"{kind.name}/{key}" for kind, key in keys]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        kind, _, name = key.partition("/")
        store = view.store
        if (job := store.get(_KINDS[kind], name)) is None or job.deleted is not None:
            return Plan()
        try:
            described = describe(job, store)
        except FieldError:  # it came from a cluster, so nothing has refused it
            return Plan()
        sets = [
            (each, owner, _made(store, job, each, owner))
            for each in described.pod_sets
            for owner in _owners(store, job, each)
        ]
        everything = [obj for _, _, objects in sets for obj in objects if obj.deleted is None]
        if job.body.status.ending:
            return self._clean_up(job, described, everything, now)
        if described.is_suspended:
            self._times.pop((job.uid, "start"), None)
            return Plan([Delete(obj) for obj in everything])
        seconds = math.inf if described.deadline_seconds is None else described.deadline_seconds
        deadline = self._times.setdefault((job.uid, "start"), now) + seconds
        states = {each.role: list[str]() for each in described.pod_sets}
        for each, _, objects in sets:
            states[each.role] += [*map(_state, objects), *[""] * (each.replicas - len(objects))]
        results = [state == "Succeeded" for role in described.ends_with for state in states.get(role, ())]
        if results and (any if described.ends_with_any else all)(results):
            return Plan(_end(job, "Succeeded", now))
        if deadline <= now:
            return Plan(_end(job, "Failed", now))
        if effects := self._after_failures(job, described, sets, everything, now):
            return Plan(effects)
        awaits: list[Ref] = []
        for each, owner, objects in sets:
            if all(
                state in _REACHED[stage]
                for role, stage in each.after
                for state in ([_state(owner)] if role == each.owner else states[role])
            ):
                effects += self._resize(store, job, each, owner, objects, awaits)
        if job.kind is kinds.RAY_CLUSTER and all(state == "Ready" for each in states.values() for state in each):
            effects += set_status(job, {"state": "ready"})
        return Plan(effects, None if deadline == math.inf else deadline, awaits)

    def _after_failures(
        self,
        job: OperatorJob,
        described: Description,
        sets: list[tuple[PodSet, Object, list[Object]]],
        everything: list[Object],
        now: float,
    ) -> list[Effect]:
        effects: list[Effect] = []
        for each, owner, objects in sets:
            for obj in objects:
                if each.on_failure == "RecreateOwner" and obj.uid in self._disrupted:
                    effects.append(Delete(owner))
                if obj.deleted is not None or _state(obj) != "Failed":
                    continue
                if not (each.owner or (isinstance(obj, Pod) and (obj.status.evicted or obj.status.refused))):
                    failures = self._failures[job.uid] = max(self._failures[job.uid], job.body.status.restarts) + 1
                    if each.on_failure == "FailJob" or (described.retries is not None and failures > described.retries):
                        return _end(job, "Failed", now)
                    if each.on_failure == "RestartJob":
                        return [*set_status(job, {"restarts": failures}), *map(Delete, everything)]
                effects.append(Delete(obj))
        return effects

    def _resize(
        self, store: Store, job: OperatorJob, pod_set: PodSet, owner: Object, objects: list[Object], awaits: list[Ref]
    ) -> list[Effect]:
        staying, kind = [obj for obj in objects if obj.deleted is None], pod_set.kind
        if pod_set.name.endswith("-"):
            fresh = (pod_set.name + digest((job.uid, serial), 5) for serial in count(self._made[job.uid]))
            free = (name for name in fresh if store.get(kind, f"{job.namespace}/{name}") is None)
            missing = list(enumerate(islice(free, max(pod_set.replicas - len(staying), 0)), len(staying)))
            self._made[job.uid] += len(missing)
            surplus = sorted(staying, key=lambda obj: (not _state(obj), obj.created))[pod_set.replicas :]
        else:
            names = {name: index for index, name in enumerate(_names(pod_set, owner))}
            others = names.keys() - {obj.name for obj in objects}
            taken = {name for name in others if store.get(kind, f"{job.namespace}/{name}")}
            awaits += [(kind, f"{job.namespace}/{name}") for name in sorted(taken)]
            missing = sorted((names[name], name) for name in others - taken)
            surplus = [obj for obj in staying if obj.name not in names]
        effects: list[Effect] = [*map(Delete, surplus), *(_create(pod_set, owner, *each) for each in missing)]
        if kind is kinds.STATEFUL_SET and not pod_set.owner:
            sets: list[Any] = staying
            wanted = pod_set.spec["replicas"]
            effects += [Patch(obj, {"spec": {"replicas": wanted}}) for obj in sets if obj.body.spec.replicas != wanted]
        return effects

    def _clean_up(self, job: OperatorJob, described: Description, everything: list[Object], now: float) -> Plan:
        ended = self._times.setdefault((job.uid, "end"), _ended_at(job, now))
        cleaning = math.inf if described.clean_up == "None" else ended + described.clean_up_seconds
        expiry = math.inf if described.ttl_seconds is None else ended + described.ttl_seconds
        if expiry <= now:
            return Plan([Delete(job)])
        doomed = [
            obj
            for obj in (everything if cleaning <= now else ())
            if described.clean_up == "All"
            or obj.kind is kinds.RAY_CLUSTER
            or _state(obj) not in ("Succeeded", "Failed")
        ]
        wake_at = min((time for time in (cleaning, expiry) if now < time < math.inf), default=None)
        return Plan([Delete(obj) for obj in doomed], wake_at)


def _owners(store: Store, job: OperatorJob, pod_set: PodSet) -> list[Object]:
    if not pod_set.owner:
        return [job]
    pods = (pod for pod in pods_of(store, job) if pod.deleted is None and operator_job(store, pod) is job)
    return [pod for pod in pods if OPERATORS[job.kind].place_of(pod)[1] == pod_set.owner]


def _names(pod_set: PodSet, owner: Object) -> Iterator[str]:
    name = pod_set.name.replace("{owner}", owner.name)
    return (name.replace("{index}", str(index)) for index in range(pod_set.replicas))


def _made(store: Store, job: OperatorJob, pod_set: PodSet, owner: Object) -> list[Object]:
    """The objects that a set has."""
    owned = [obj for obj in store.owned(pod_set.kind, owner.uid).values() if obj.controller.uid == owner.uid]
    if pod_set.kind is kinds.POD:
        return [pod for pod in owned if OPERATORS[job.kind].place_of(pod)[1] == pod_set.role]
    names = set(_names(pod_set, owner))
    return [obj for obj in owned if obj.name in names or pod_set.name.endswith("-")]


def _state(obj: Any) -> str:
    """Bound, Ready, Succeeded or Failed. Empty for an object that has not come so far, or is being deleted."""
    if obj.deleted is not None or obj.kind is kinds.STATEFUL_SET:
        return ""
    if isinstance(obj, Pod):
        phase = obj.status.phase
        return phase if obj.status.ended else "Ready" if phase == "Running" else "Bound" if obj.node_name else ""
    spec, status = obj.body.spec, obj.body.status
    if obj.kind is not kinds.BATCH_JOB:
        return str(status.ending or ("Ready" if status.state == "ready" else ""))
    for each in status.conditions:
        if each.status == "True" and each.type in ("Complete", "Failed"):
            return "Failed" if each.type == "Failed" else "Succeeded"
    at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    return "Ready" if status.ready + status.succeeded >= at_once else ""


def _create(pod_set: PodSet, owner: Object, index: int, name: str) -> Create:
    labels, metadata = pod_set.labels(index), pod_set.metadata
    template = pod_set.template and msgspec.to_builtins(labelled(pod_set.template, labels))
    if template and pod_set.kind is kinds.POD:
        return make_pod(owner, template, name)
    spec = {key: value for key, value in (pod_set.spec | {"template": template}).items() if value is not None}
    texts = {"labels": {**metadata.labels, **labels}, "annotations": metadata.annotations}
    return Create(pod_set.kind, owned_manifest(owner, pod_set.kind, name, {"spec": spec}, **texts))


def _end(job: OperatorJob, ending: str, now: float) -> list[Effect]:
    has_succeeded = ending == "Succeeded"
    condition = OPERATORS[job.kind].success if has_succeeded else ending
    status: Json = {"conditions": [{"type": condition, "status": "True", "lastTransitionTime": format_time(now)}]}
    if job.kind is kinds.RAY_JOB:
        status = {"jobDeploymentStatus": "Complete" if has_succeeded else ending, "jobStatus": ending.upper()}
    elif job.kind is kinds.SPARK_APPLICATION:
        status = {"applicationState": {"state": "COMPLETED" if has_succeeded else "FAILED"}}
    return set_status(job, status)


def _ended_at(job: OperatorJob, now: float) -> float:
    """A job in a dump may have ended long ago. A condition has whole seconds only, so a recent one means now."""
    with suppress(FieldError, ValueError):
        said = max(parse_time(each.last_transition_time) for each in job.body.status.conditions)
        return said if said <= now - 1 else now
    return now
