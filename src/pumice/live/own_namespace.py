"""What a person with rights in one namespace can learn of its jobs: that which the scheduler has written there."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pumice.api import kinds
from pumice.api.objects import Kind
from pumice.api.place_in_line import IN_LINE, PlaceInLine
from pumice.api.pod_group import COSCHEDULING_LABEL, GROUP_ANNOTATION, KAI_GROUP_ANNOTATION
from pumice.api.wire import Json
from pumice.live.commands import fetch_all, fetch_if_allowed
from pumice.live.kube.client import ApiError, Client, path_of

_OPERATOR_KINDS = {(kind.api_version, kind.name): kind for kind in kinds.OPERATOR_JOBS}
_OWNERS_THAT_ARE_JOBS = {kind.name for kind in (*kinds.OPERATOR_JOBS, kinds.JOB)}
_WAITING_PHASES = ("", "Pending", "Inqueue", "Restarting", "Scheduling", "Unknown")


@dataclass
class OwnJob:
    """A Volcano Job, or one gang of any other job, as its objects are stored."""

    namespace: str
    name: str
    kind: str = "Job"  # of what its owner submitted
    job: Json = field(default_factory=dict)
    group: Json = field(default_factory=dict)
    pods: list[Json] = field(default_factory=list)

    @property
    def phase(self) -> str:
        status = self.job.get("status", {}).get("state", {}) if self.job else self.group.get("status", {})
        return str(status.get("phase", ""))

    @property
    def pending(self) -> list[Json]:
        return list(filter(is_pending, self.pods))

    @property
    def waits(self) -> bool:
        return bool(self.pending or self.place) or (not self.pods and self.phase in _WAITING_PHASES)

    @property
    def place(self) -> PlaceInLine | None:
        if self.group or not self.job:
            return PlaceInLine.read(condition(self.group, IN_LINE, "True").get("message", ""))
        return PlaceInLine.read(self.job.get("status", {}).get("state", {}).get("message", ""))

    @property
    def queue(self) -> str:
        """Empty if nothing says. A Job that names none may be in its namespace's."""
        return place.queue if (place := self.place) else str(self.group.get("spec", {}).get("queue", ""))


async def may_read_cluster(client: Client) -> bool:
    for kind in (kinds.NODE, kinds.POD):
        try:
            await client.request("GET", f"{path_of(kind)}?limit=1")
        except ApiError as error:
            if error.status != 403:
                raise
            return False
    return True


async def with_groups(client: Client, namespace: str, jobs: list[Json]) -> list[OwnJob]:
    """These Volcano Jobs, each with its PodGroup if that may be read."""
    groups = {_controller(each).get("uid"): each for each in await fetch_if_allowed(client, kinds.POD_GROUP, namespace)}
    return [_of_job(job, groups.get(job["metadata"]["uid"], {})) for job in jobs]


async def read_namespace(client: Client, namespace: str) -> tuple[list[OwnJob], list[Json]]:
    """Its jobs, and all its pods. Raises `ApiError` if not even the pods may be listed."""
    pods = await fetch_all(client, kinds.POD, namespace)
    jobs = {each["metadata"]["uid"]: _of_job(each, {}) for each in await fetch_if_allowed(client, kinds.JOB, namespace)}
    groups = [
        each
        for kind in (kinds.POD_GROUP, kinds.COSCHEDULING_GROUP, kinds.NATIVE_GROUP, kinds.KAI_GROUP)
        for each in await fetch_if_allowed(client, kind, namespace)
    ]
    submitted, members = await _makers(client, namespace, groups), defaultdict(list)
    for pod in pods:
        if job := jobs.get(_controller(pod).get("uid")):
            job.pods.append(pod)
        members[_group_name(pod)].append(pod)
    others = []
    for group in groups:
        owner, name = _controller(group), group["metadata"]["name"]
        if job := jobs.get(owner.get("uid")):
            job.group = group
            continue
        owner = submitted.get(owner.get("uid"), owner)
        kind, title = (owner["kind"], owner["name"]) if owner else ("Job", name)
        others.append(OwnJob(namespace, title, kind, group=group, pods=members[name]))
    return [*jobs.values(), *others], pods


def is_pending(pod: Json) -> bool:
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not (pod["spec"].get("nodeName") or has_ended or "deletionTimestamp" in pod["metadata"])


def condition(obj: Json, name: str, status: str) -> Json:
    conditions = obj.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each.get("type"), each.get("status")) == (name, status)), {})


def _of_job(job: Json, group: Json) -> OwnJob:
    return OwnJob(job["metadata"]["namespace"], job["metadata"]["name"], job=job, group=group)


async def _makers(client: Client, namespace: str, groups: list[Json]) -> dict[Any, Json]:
    """By the UID of an operator's job that another made, such as the JobSet of a TrainJob: a reference to that one."""
    owners = {(owner.get("apiVersion", ""), owner.get("kind", "")) for owner in map(_controller, groups)}
    wanted: list[Kind[Any]] = [kind for key, kind in _OPERATOR_KINDS.items() if key in owners]
    jobs = [each for kind in wanted for each in await fetch_if_allowed(client, kind, namespace)]
    makers = {each["metadata"]["uid"]: _controller(each) for each in jobs}
    return {uid: maker for uid, maker in makers.items() if maker.get("kind") in _OWNERS_THAT_ARE_JOBS}


def _controller(obj: Json) -> Json:
    return next((each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def _group_name(pod: Json) -> str:
    notes, labels = (pod["metadata"].get(each, {}) for each in ("annotations", "labels"))
    native = pod["spec"].get("schedulingGroup", {}).get("podGroupName")
    return str(
        native or notes.get(GROUP_ANNOTATION) or labels.get(COSCHEDULING_LABEL) or notes.get(KAI_GROUP_ANNOTATION)
    )
