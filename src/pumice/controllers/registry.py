"""The controllers that the engine runs."""

from __future__ import annotations

from collections.abc import Set

from pumice.api import kinds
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
    serves: frozenset[str] | None = None,
    *,
    builtin_queues: bool = False,
    own_namespace: str = INSTALL_NAMESPACE,
    given_kinds: Set[object] | None = None,
) -> list[Controller]:
    """Those whose writes something waits for. With `builtin_queues`, `root` and `default` are made if missing.

    A simulation knows all the `given_kinds` that users will submit. A controller that none of them calls for is left
    out, since it would be told of every Job or node for nothing.
    """
    controllers: list[tuple[Controller, set[object]]] = [
        (JobController(), set()),
        (QueueController(builtin=builtin_queues), set()),
        (CommandController(own_namespace), {kinds.COMMAND}),
        (CronJobController(), {kinds.CRON_JOB}),
        (JobFlowController(), {kinds.JOB_FLOW}),
        (JobTemplateController(), {kinds.JOB_TEMPLATE}),
        (HyperNodeController(), {kinds.HYPER_NODE, kinds.CONFIG_MAP}),
        (DiscoveryController(), {kinds.CONFIG_MAP}),
        (GangGroupController(serves), set()),
    ]
    return [
        controller
        for controller, needed_for in controllers
        if given_kinds is None or not needed_for or not needed_for.isdisjoint(given_kinds)
    ]
