"""Describes the cluster to TensorFlow, in TF_CONFIG."""

from __future__ import annotations

from functools import cached_property

import msgspec

from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JobPlugin, set_variables

_ROLES = ("ps", "worker", "chief", "evaluator")


class TensorFlow(JobPlugin):
    """The plugin that sets `TF_CONFIG`."""

    def edit(self, pod: Json, task: Task, index: int) -> None:
        if len(self.tasks) == 1 and task.replicas == 1:
            return
        role = next((role for role in _ROLES if self.flags[role] == task.name), task.name)
        config = {"cluster": self._cluster, "task": {"type": role, "index": index}}
        set_variables(pod["spec"]["containers"], TF_CONFIG=msgspec.json.encode(config).decode())

    @cached_property
    def _cluster(self) -> msgspec.Raw:
        roles = {role: [f"{host}:{self.flags['port']}" for host in self.hosts(self.flags[role])] for role in _ROLES}
        return msgspec.Raw(msgspec.json.encode({role: addresses for role, addresses in roles.items() if addresses}))
