"""Notes each pod's rank for Huawei's collective communication library, HCCL."""

from __future__ import annotations

from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JobPlugin

_RANK_ANNOTATION = "hccl/rankIndex"


class HcclRank(JobPlugin):
    """The plugin that gives each pod its HCCL rank."""

    def edit(self, pod: Json, task: Task, index: int) -> None:
        master = self.flags["master"]
        variables = (variable for container in pod["spec"]["containers"] for variable in container.get("env") or ())
        rank = next((each["value"] for each in variables if each.get("name") == "RANK" and each.get("value")), None)
        if rank is None and task.name in (master, self.flags["worker"]):
            rank = index if task.name == master else self.replicas(master) + index
        if rank is not None:
            pod["metadata"]["annotations"].setdefault(_RANK_ANNOTATION, str(rank))
