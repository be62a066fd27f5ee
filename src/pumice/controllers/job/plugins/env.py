"""Tells each pod its index in its task."""

from __future__ import annotations

from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JobPlugin, all_containers, set_variables


class Env(JobPlugin):
    """The plugin that gives each pod its index."""

    def edit(self, pod: Json, task: Task, index: int) -> None:
        set_variables(all_containers(pod), VK_TASK_INDEX=index, VC_TASK_INDEX=index)
