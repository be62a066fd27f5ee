"""Tells an MPI launcher where its workers are."""

from __future__ import annotations

from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JobPlugin, all_containers, open_port, set_variables


class Mpi(JobPlugin):
    """The plugin that tells an MPI master its workers."""

    def edit(self, pod: Json, task: Task, index: int) -> None:
        open_port(all_containers(pod), "mpijob-port", self.flags["port"])
        if task.name == self.flags["master"]:
            set_variables(all_containers(pod), MPI_HOST=",".join(self.hosts(self.flags["worker"])))
