"""Starts a Ray cluster: a head, workers that join it, and a Service for its clients."""

from __future__ import annotations

from collections.abc import Iterator
from shlex import quote

from pumice.api import kinds
from pumice.api.job import Task
from pumice.api.pod_group import TASK_KEY
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import Attachment, JobPlugin, open_port

_PORT_FLAGS = {"gcs": "port", "dashboard": "dashboardPort", "client-server": "clientPort"}


class Ray(JobPlugin):
    """The plugin that starts a Ray head and its workers."""

    def attachments(self) -> Iterator[Attachment]:
        ports = [
            {"name": name, "port": self.flags[flag], "targetPort": self.flags[flag], "protocol": "TCP"}
            for name, flag in _PORT_FLAGS.items()
        ]
        spec = {"selector": self.selector | {TASK_KEY: self.flags["head"]}, "ports": ports}
        yield Attachment(kinds.SERVICE, f"{self.job}-head-svc", lambda _: {"spec": spec})

    def edit(self, pod: Json, task: Task, index: int) -> None:
        flags = self.flags
        if task.name == flags["head"]:
            command = (
                f"ray start --head --block --dashboard-host=0.0.0.0 --port={flags['port']} "
                f"--dashboard-port={flags['dashboardPort']} --ray-client-server-port={flags['clientPort']}"
            )
            head = _run(pod, flags["headContainer"], command)
            for name, flag in _PORT_FLAGS.items():
                open_port(head, name, flags[flag])
        elif task.name == flags["worker"] and flags["head"] in self.tasks:
            address = quote(f"{self.host(flags['head'], 0)}:{flags['port']}")
            _run(pod, flags["workerContainer"], f"ray start --block --address={address}")


def _run(pod: Json, container_name: str, command: str) -> list[Json]:
    named = [container for container in pod["spec"]["containers"] if container.get("name") == container_name]
    for container in named:
        container["command"] = ["sh", "-c", command]
    return named
