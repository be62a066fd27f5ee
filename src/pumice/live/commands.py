"""What a person asks of a cluster: a few reads, or a Command. Objects stay plain JSON, so that none is unreadable."""

from __future__ import annotations

import asyncio
import time
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.objects import Kind
from pumice.api.queue import DEFAULT_QUEUE, QUEUE_ANNOTATION, ROOT_QUEUE
from pumice.api.queue_policy import not_listed, policy_names
from pumice.api.queue_tree import QueueTree
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JOB_NAME_KEY
from pumice.live.kube.client import ApiError, Client, path_of
from pumice.live.kube.discovery import is_not_installed
from pumice.live.permissions import EVENT

_POLL_SECONDS = 0.1


async def fetch(client: Client, kind: Kind[Any], namespace: str, name: str) -> Json:
    found: Json = msgspec.json.decode(await client.request("GET", path_of(kind, namespace, name)))
    return found


async def fetch_all(client: Client, kind: Kind[Any], namespace: str = "", **query: str) -> list[Json]:
    header = {"apiVersion": kind.api_version, "kind": kind.name}  # which the items of a built-in list lack
    try:
        return [header | msgspec.json.decode(raw) async for raw in client.list(kind, namespace, **query)]
    except ApiError as error:
        raise await _with_advice(client, error, kind) from None


async def create(client: Client, kind: Kind[Any], manifest: Json, *, dry_run: bool = False) -> Json:
    path = path_of(kind, manifest["metadata"].get("namespace", "")) + ("?dryRun=All" if dry_run else "")
    try:
        stored: Json = msgspec.json.decode(await client.request("POST", path, manifest))
    except ApiError as error:
        raise await _with_advice(client, error, kind) from None
    return stored


async def queue_tree(client: Client) -> QueueTree:
    """Empty if the Queues may not be listed: it only serves to give advice."""
    queues = await fetch_if_allowed(client, kinds.QUEUE, "")
    decoded = (decode(kinds.QUEUE, msgspec.json.encode(_place_in_tree(queue))) for queue in queues)
    return QueueTree({queue.name: queue for queue in decoded})


async def queues_of(client: Client, jobs: list[Json]) -> list[str]:
    """The queue of each Job: the one that it names, else its Namespace's, if that may be read."""
    own: dict[str, str] = {}
    queues = []
    for job in jobs:
        namespace, named = job["metadata"]["namespace"], job.get("spec", {}).get("queue") or DEFAULT_QUEUE
        if named == DEFAULT_QUEUE and namespace not in own:
            own[namespace] = await _queue_of_namespace(client, namespace) or DEFAULT_QUEUE
        queues.append(own[namespace] if named == DEFAULT_QUEUE else named)
    return queues


async def queue_refusal(client: Client, tree: QueueTree, namespace: str, named: str | None) -> str:
    """Why a Job that names this queue will wait. Empty if it will not, or if the user's rights do not show it."""
    name = named if named and named != DEFAULT_QUEUE else await _queue_of_namespace(client, namespace)
    if name is None:
        return ""
    if refusal := tree.refusal(name):
        return refusal
    if (queue := tree.queues.get(name)) is None and name == DEFAULT_QUEUE:
        return ""  # the rules of a `queues.yaml` may choose another
    binding = [each.name for each in (queue, *tree.ancestors(queue))] if queue else policy_names(name)
    for policy in dict.fromkeys([*binding, ROOT_QUEUE]):
        found = await _fetch_one_if_allowed(client, kinds.QUEUE_POLICY, policy) or {}
        if (allowed := found.get("spec", {}).get("namespaces")) is not None and namespace not in allowed:
            return not_listed(name, policy)
    return ""


async def _queue_of_namespace(client: Client, namespace: str) -> str | None:
    """None if the Namespace may not be read."""
    if (found := await _fetch_one_if_allowed(client, kinds.NAMESPACE, namespace)) is None:
        return None
    return str(found["metadata"].get("annotations", {}).get(QUEUE_ANNOTATION) or DEFAULT_QUEUE)


async def _fetch_one_if_allowed(client: Client, kind: Kind[Any], name: str) -> Json | None:
    """For a kind that has no namespace. None also if there is no such object."""
    try:
        return await fetch(client, kind, "", name)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None


async def describe_job(client: Client, namespace: str, name: str) -> Json:
    """A Job with its PodGroup, its pods, and the Events of the first two."""
    job = await fetch(client, kinds.JOB, namespace, name)
    uid = job["metadata"]["uid"]
    pods = await fetch_if_allowed(client, kinds.POD, namespace, labelSelector=f"{JOB_NAME_KEY}={name}")
    groups = [each for each in await fetch_if_allowed(client, kinds.POD_GROUP, namespace) if _is_owned(each, uid)]
    events = []
    for each in (job, *groups):
        events += await fetch_if_allowed(
            client, EVENT, namespace, fieldSelector=f"regarding.uid={each['metadata']['uid']}"
        )
    own_pods = [pod for pod in pods if _is_owned(pod, uid)]
    [queue] = await queues_of(client, [job])
    return {"job": job, "queue": queue, "podGroup": groups[0] if groups else None, "pods": own_pods, "events": events}


async def send_command(client: Client, action: str, target: Json, namespace: str, patience_seconds: float) -> None:
    """Waits until a controller has taken the Command, unless the patience is 0. If none does, withdraws it."""
    name = target["metadata"]["name"]
    owner = {"apiVersion": target["apiVersion"], "kind": target["kind"], "name": name, "uid": target["metadata"]["uid"]}
    metadata = {"generateName": f"{action.lower()}-", "namespace": namespace, "ownerReferences": [owner]}
    header = {"apiVersion": kinds.COMMAND.api_version, "kind": kinds.COMMAND.name, "metadata": metadata}
    command = await create(client, kinds.COMMAND, header | {"action": action, "target": owner})
    command_name, deadline = command["metadata"]["name"], time.monotonic() + patience_seconds
    while patience_seconds and await _exists(client, kinds.COMMAND, namespace, command_name):
        if time.monotonic() > deadline:
            try:
                await client.request("DELETE", path_of(kinds.COMMAND, namespace, command_name))
            except ApiError as error:
                if error.missing:  # it was taken at the last moment
                    return
                outcome = f"It stays, and will take effect, as it cannot be withdrawn: {error}"
            else:
                outcome = "It has been withdrawn"
            raise TimeoutError(
                f"no controller has taken the Command {namespace}/{command_name} in {patience_seconds:g}s. "
                f"Is pumice running? {outcome}"
            )
        await asyncio.sleep(_POLL_SECONDS)


async def _exists(client: Client, kind: Kind[Any], namespace: str, name: str) -> bool:
    try:
        await fetch(client, kind, namespace, name)
    except ApiError as error:
        if not error.missing:
            raise
        return False
    return True


async def fetch_if_allowed(client: Client, kind: Kind[Any], namespace: str, **query: str) -> list[Json]:
    try:
        return await fetch_all(client, kind, namespace, **query)
    except ApiError as error:
        if error.status != 403 and not await is_not_installed(client, kind, error):
            raise
        return []


def _place_in_tree(queue: Json) -> Json:
    spec, status = queue.get("spec", {}), queue.get("status", {})
    return {
        "metadata": {"name": queue["metadata"]["name"]},
        "spec": {"parent": spec.get("parent", "")},
        "status": {"state": status.get("state", "")},
    }


def _is_owned(obj: Json, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in obj["metadata"].get("ownerReferences", ()))


async def _with_advice(client: Client, error: ApiError, kind: Kind[Any]) -> ApiError:
    if not await is_not_installed(client, kind, error):
        return error
    advice = "install the CRDs with: pumice manifests --crds | kubectl apply -f -"
    return ApiError(404, f"this cluster has no {kind.plural}.{kind.group}; {advice}")
