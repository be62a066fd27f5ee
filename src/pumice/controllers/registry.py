"""The controllers that the engine runs."""

from __future__ import annotations

from pumice.api.command import INSTALL_NAMESPACE
from pumice.controllers.automatic_groups import GangGroupController
from pumice.controllers.command import CommandController
from pumice.controllers.cron_job import CronJobController
from pumice.controllers.discovery import DiscoveryController
from pumice.controllers.hyper_node import HyperNodeController
from pumice.controllers.job import JobController
from pumice.controllers.job_flow import JobFlowController, JobTemplateController
from pumice.controllers.protocol import Controller
from pumice.controllers.queue import QueueController


def standard_controllers(
    serves: frozenset[str] | None = None, *, builtin_queues: bool = False, own_namespace: str = INSTALL_NAMESPACE
) -> list[Controller]:
    """Those whose writes something waits for. With `builtin_queues`, `root` and `default` are made if missing."""
    return [
        JobController(),
        QueueController(builtin=builtin_queues),
        CommandController(own_namespace),
        CronJobController(),
        JobFlowController(),
        JobTemplateController(),
        HyperNodeController(),
        DiscoveryController(),
        GangGroupController(serves),
    ]
