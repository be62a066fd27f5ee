"""Each effect as a request, and what its answer means. A new effect takes an entry in `_REQUESTS`."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pumice.api.effects import (
    Answer,
    Bind,
    Call,
    Create,
    Delete,
    Effect,
    Evict,
    Failure,
    MarkWaiting,
    Nominate,
    Patch,
    RecordEvent,
)
from pumice.api.kinds import POD
from pumice.api.objects import Kind, Object
from pumice.api.times import format_time
from pumice.api.wire import Json, Wire, read
from pumice.live.kube.client import JSON, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client, path_of
from pumice.live.kube.decoding import header, keep
from pumice.live.kube.discovery import is_not_installed
from pumice.live.permissions import Detail
from pumice.live.writing import finalizers
from pumice.live.writing.events import EventRecorder
from pumice.live.writing.extenders import ExtenderClient
from pumice.scheduler.extenders.kube import binding_error

LONGEST_WRITE_SECONDS = 30

_ANSWER_MARGIN_SECONDS = 2
_MOST_ATTEMPTS = 4  # of any write but a binding; the engine then decides whether it is still wanted
_FAILURES = {404: Failure.GONE, 409: Failure.CONFLICT}


class Done(NamedTuple):
    """A write went through."""

    result: Object | None = None
    answer: Answer | None = None  # to a call


class Failed(NamedTuple):
    """A write has failed for good."""

    failure: Failure
    message: str


class Again(NamedTuple):
    """A write is to be repeated after a pause."""

    seconds: float
    message: str


@dataclass(slots=True, eq=False)
class Write:
    """An effect, and the attempts made at it so far."""

    effect: Effect
    attempts: int = 0
    doubt_until: float = -math.inf  # an earlier attempt that went unanswered may take effect until then


class _Request(NamedTuple):
    """One request to the API server."""

    method: str
    path: str
    body: Json
    content_type: str = JSON
    answers_with: Kind[Any] | None = None


class _BoundSpec(Wire, frozen=True):
    """A pod's `spec`, for its node."""

    node_name: str = ""


class _BoundPod(Wire, frozen=True):
    """A pod that is read back to learn where it is bound."""

    spec: _BoundSpec = _BoundSpec()


class Writer:
    """The part that turns an effect into requests."""

    def __init__(self, client: Client, identity: str) -> None:
        self._client = client
        self._events = EventRecorder(client, identity)
        self.extender_client = ExtenderClient()

    async def attempt(self, write: Write, seconds: int) -> Done | Failed | Again:
        """Makes one attempt, which the server is told to abandon after `seconds`.

        Every write is safe to repeat: it names a UID or a version, or makes an object of a fixed name.
        """
        effect = write.effect
        write.attempts += 1
        if isinstance(effect, Call):
            return Done(answer=await self.extender_client.call(effect))
        if isinstance(effect, Bind) and effect.through is not None:
            return await self._bind_through(write, effect, effect.through)
        began = time.monotonic()
        try:
            if isinstance(effect, RecordEvent):
                await self._events.record(effect)
                return Done()
            timeout = seconds + _ANSWER_MARGIN_SECONDS
            if isinstance(effect, Evict):
                method, path, body, content_type, _ = _disruption_target(effect)
                await self._client.attempt(method, f"{path}?timeout={seconds}s", body, content_type, seconds=timeout)
            method, path, body, content_type, kind = self._request(effect)
            try:
                answer = await self._client.attempt(
                    method, f"{path}?timeout={seconds}s", body, content_type, seconds=timeout
                )
            except ApiError as error:
                if not (isinstance(effect, Patch) and finalizers.needs_protobuf(effect, error)):
                    raise
                answer = await finalizers.protect(self._client, effect.target, timeout)
        except ApiError as error:
            if error.in_doubt:
                write.doubt_until = began + seconds + _ANSWER_MARGIN_SECONDS
            if isinstance(effect, Bind):
                return await self._settle(write, effect, error)
            if error.is_passing and not (isinstance(effect, Create) and await self._lacks(effect.kind, error)):
                return (
                    _again(write, error) if write.attempts < _MOST_ATTEMPTS else Failed(Failure.UNAVAILABLE, str(error))
                )
            return _failed(error)
        return Done(keep(kind, Detail.FIELDS, answer) if kind else None)

    def _request(self, effect: Effect) -> _Request:
        if isinstance(effect, Patch):  # the only write to kinds that have several versions
            return _patch(effect, self._client.served(effect.target.kind))
        return _REQUESTS[type(effect)](effect)

    async def _lacks(self, kind: Kind[Any], error: ApiError) -> bool:
        try:
            return await is_not_installed(self._client, kind, error)
        except ApiError:
            return False

    async def _bind_through(self, write: Write, bind: Bind, call: Call) -> Done | Failed | Again:
        if not (problem := binding_error(await self.extender_client.call(call))):
            return Done()
        # It may have bound the pod all the same.
        outcome = await self._settle(write, bind, ApiError(409, problem))
        if isinstance(outcome, Failed) and outcome.failure is Failure.CONFLICT:
            return Failed(Failure.REFUSED, f"extender {call.service.url}: {problem}")
        return outcome

    async def _settle(self, write: Write, bind: Bind, error: ApiError) -> Done | Failed | Again:
        """A binding has failed only once it is certain that the pod is not on the node and will not get there."""
        if error.is_passing:
            return _again(write, error)
        if error.status != 409 and write.doubt_until == -math.inf:
            return _failed(error)
        # A conflict may be with our own earlier attempt, or with that of the process before us.
        asked = time.monotonic()
        try:
            pod = await self._client.attempt("GET", path_of(POD, bind.pod.namespace, bind.pod.name))
        except ApiError as unread:
            return _failed(unread) if unread.missing else _again(write, unread)
        if header(pod).uid != bind.pod.uid:
            return Failed(Failure.GONE, str(error))
        if node := read(pod, _BoundPod).spec.node_name:
            return Done() if node == bind.node else Failed(Failure.CONFLICT, str(error))
        # A refusal by admission comes before the store is asked, so it does not shut out an attempt that is under way.
        return _again(write, error) if error.status != 409 and asked < write.doubt_until else _failed(error)


def _again(write: Write, error: ApiError) -> Again:
    backoff = min(0.1 * 2 ** min(write.attempts, 8), 10) * random.uniform(0.5, 1)
    return Again(max(backoff, error.retry_after or 0), str(error))


def _failed(error: ApiError) -> Failed:
    # To the server, a patch that names the UID of an earlier object of the name is an attempt to change the UID.
    if error.status == 422 and "metadata.uid: Invalid value" in str(error):
        return Failed(Failure.GONE, str(error))
    return Failed(_FAILURES.get(error.status, Failure.REFUSED), str(error))


def _path(target: Object, subresource: str = "") -> str:
    return path_of(target.kind, target.namespace, target.name, subresource)


def _bind(bind: Bind) -> _Request:
    metadata: Json = {"name": bind.pod.name, "uid": bind.pod.uid}
    if bind.annotations:
        metadata["annotations"] = dict(bind.annotations)
    body = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": bind.node}}
    return _Request("POST", _path(bind.pod, "binding"), body)


def _mark_unschedulable(mark: MarkWaiting) -> _Request:
    condition = {"type": "PodScheduled", "status": "False", "reason": mark.reason, "message": mark.message}
    if (was := mark.pod.status.scheduled) is None or was.status != "False":
        condition["lastTransitionTime"] = format_time(int(time.time()))
    # Without the version, a late patch would turn a bound pod's condition back.
    body = {"metadata": {"resourceVersion": mark.pod.resource_version}, "status": {"conditions": [condition]}}
    return _Request("PATCH", _path(mark.pod, "status"), body, STRATEGIC_PATCH)


def _disruption_target(evict: Evict) -> _Request:
    """Goes before the deletion, so that a batch Job's `podFailurePolicy` can tell an eviction from a fault."""
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    condition |= {"message": evict.message, "lastTransitionTime": format_time(int(time.time()))}
    body = {"metadata": {"uid": evict.pod.uid}, "status": {"conditions": [condition]}}
    return _Request("PATCH", _path(evict.pod, "status"), body, STRATEGIC_PATCH)


def _evict(evict: Evict) -> _Request:
    return _delete(Delete(evict.pod))


def _nominate(nominate: Nominate) -> _Request:
    body = {"metadata": {"uid": nominate.pod.uid}, "status": {"nominatedNodeName": nominate.node or None}}
    return _Request("PATCH", _path(nominate.pod, "status"), body, MERGE_PATCH)


def _create(create: Create) -> _Request:
    kind, namespace = create.kind, create.manifest["metadata"].get("namespace", "")
    body = {"apiVersion": kind.api_version, "kind": kind.name} | create.manifest
    return _Request("POST", path_of(kind, namespace), body, JSON, kind)


def _patch(patch: Patch, served: Kind[Any]) -> _Request:
    target = patch.target
    guard = {"uid": target.uid} | ({"resourceVersion": target.resource_version} if patch.if_unchanged else {})
    body = patch.patch | {"metadata": patch.patch.get("metadata", {}) | guard}
    path = path_of(
        served, target.namespace, target.name, "status" if patch.status and served.status_subresource else ""
    )
    return _Request("PATCH", path, body, MERGE_PATCH, target.kind)


def _delete(delete: Delete) -> _Request:
    options = {"preconditions": {"uid": delete.target.uid}, "propagationPolicy": delete.propagation}
    return _Request("DELETE", _path(delete.target), options)


_REQUESTS: Mapping[type[Effect], Callable[[Any], _Request]] = {
    Bind: _bind,
    MarkWaiting: _mark_unschedulable,
    Evict: _evict,
    Nominate: _nominate,
    Create: _create,
    Delete: _delete,
}
