"""The controllers that the engine runs."""

from __future__ import annotations

from collections.abc import Set

from pumice.api import kinds
from pumice.api.command import INSTALL_NAMESPACE
from pumice.controllers.automatic_groups import GangGroupController
from pumice.controllers.protocol import Controller
from pumice.controllers.queue import QueueController


def standard_controllers(
    serves: frozenset[str] | None = None,
    *,
    builtin_queues: bool = False,
    own_namespace: str = INSTALL_NAMESPACE,
    given_kinds: Set[object] | None = None,
    operator_gangs: bool = True,
    queues_of: str = "",
) -> list[Controller]:
    """Those whose writes something waits for. With `builtin_queues`, `root` and `default` are made if missing.

    A simulation knows all the `given_kinds` that users will submit. A controller that none of them calls for is not
    even imported, and it would be told of every Job or node for nothing.

    `operator_gangs` is off where a configuration's own rules say what a gang is, as YuniKorn's do.
    """

    def is_given(*needed_for: object) -> bool:
        return given_kinds is None or not given_kinds.isdisjoint(needed_for)

    controllers: list[Controller] = []
    if is_given(kinds.JOB, kinds.CRON_JOB, kinds.JOB_FLOW):
        from pumice.controllers.job import JobController

        controllers.append(JobController())
    controllers.append(QueueController(builtin=builtin_queues))
    if is_given(kinds.COMMAND, kinds.QUEUE_POLICY):  # a time limit ends a Job by a Command
        from pumice.controllers.command import CommandController

        controllers.append(CommandController(own_namespace))
    if is_given(kinds.CRON_JOB):
        from pumice.controllers.cron_job import CronJobController

        controllers.append(CronJobController())
    if is_given(kinds.JOB_FLOW, kinds.JOB_TEMPLATE):
        from pumice.controllers.job_flow import JobFlowController, JobTemplateController

        controllers += JobFlowController(), JobTemplateController()
    if is_given(kinds.HYPER_NODE, kinds.CONFIG_MAP):
        from pumice.controllers.discovery import DiscoveryController
        from pumice.controllers.hyper_node import HyperNodeController

        controllers += HyperNodeController(), DiscoveryController()
    if operator_gangs and is_given(*kinds.OPERATOR_JOBS):
        from pumice.controllers.operator_groups import OperatorGroupController

        controllers.append(OperatorGroupController(serves, queues_of))
    return [*controllers, GangGroupController(serves), *controllers_for(queues_of, serves)]


def controllers_for(queues_of: str, serves: frozenset[str] | None) -> list[Controller]:
    """Those that do the work of Kueue or of KAI, if `queues_of` names one."""
    if queues_of not in ("kueue", "kai"):
        return []
    from pumice.api.gang_requests import kai_gang, kueue_gang
    from pumice.controllers.kueue_holds import KueueHoldController
    from pumice.controllers.requested_groups import RequestedGroupController

    if queues_of == "kai":
        return [RequestedGroupController(serves, kai_gang)]
    return [KueueHoldController(serves), RequestedGroupController(serves, kueue_gang)]
