"""What a job plugin is, and the edits that plugins make to a pod."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from pumice.api.job import Task, pod_name
from pumice.api.objects import Kind
from pumice.api.wire import Json
from pumice.controllers.entropy import Entropy

JOB_NAME_KEY = "volcano.sh/job-name"
JOB_NAMESPACE_KEY = "volcano.sh/job-namespace"


class Attachment(NamedTuple):
    """An object that a plugin needs. It is made before the first pod, and deleted when the Job stops."""

    kind: Kind[Any]
    name: str
    fields: Callable[[Entropy], Json]  # all but the metadata
    data: dict[str, str] | None = None  # a ConfigMap's, to be kept up to date as the Job scales
    irreplaceable: bool = False  # it would come out differently if it were made again


class JobPlugin:
    """One of a Job's `plugins`: it edits the pods, and may need objects beside them."""

    def __init__(self, namespace: str, job: str, tasks: Mapping[str, Task], flags: Mapping[str, Any]) -> None:
        self.job = job
        self.tasks = tasks
        self.flags = flags
        self.selector = {JOB_NAME_KEY: job, JOB_NAMESPACE_KEY: namespace}
        self._hosts: dict[str, list[str]] = {}

    def attachments(self) -> Iterable[Attachment]:
        return ()

    def edit(self, pod: Json, task: Task, index: int) -> None:
        """Changes the manifest of a pod that is about to be made."""
        raise NotImplementedError

    def replicas(self, task: str) -> int:
        return self.tasks[task].replicas if task in self.tasks else 0

    def host(self, task: str, index: int) -> str:
        spec = msgspec.json.decode(self.tasks[task].template)["spec"]
        return f"{spec.get('hostname') or pod_name(self.job, task, index)}.{spec.get('subdomain') or self.job}"

    def hosts(self, task: str) -> list[str]:
        """The DNS names of a task's pods. A template that gives a hostname gives it to them all."""
        if task not in self._hosts:
            self._hosts[task] = list(dict.fromkeys(self.host(task, index) for index in range(self.replicas(task))))
        return self._hosts[task]


def all_containers(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


def append(parent: Json, field: str, *items: Json) -> None:
    parent[field] = [*(parent.get(field) or ()), *items]


def set_variables(containers: Iterable[Json], **values: object) -> None:
    for container in containers:
        append(container, "env", *({"name": name, "value": str(value)} for name, value in values.items()))


def mount(containers: Iterable[Json], volume_mount: Json) -> None:
    for container in containers:
        append(container, "volumeMounts", dict(volume_mount))


def open_port(containers: Iterable[Json], name: str, number: int) -> None:
    for container in containers:
        if all(port.get("containerPort") != number for port in container.get("ports") or ()):
            append(container, "ports", {"name": name, "containerPort": number})
