"""Volcano's plugins that share the cluster among queues and order jobs."""

from __future__ import annotations

from dataclasses import replace

from pumice.api.errors import FieldError
from pumice.api.times import parse_duration
from pumice.api.wire import show
from pumice.framework.profile import PluginConfig
from pumice.framework.sharing import Shares
from pumice.plugins.preemption.sla import Overdue, OverdueByRequest
from pumice.plugins.queues.orders import ByDeadline, ByDominantShare, ByPriority, UnreadyFirst
from pumice.plugins.queues.proportion import Proportion
from pumice.plugins.queues.resource_quota import WithinQuota
from pumice.plugins.queues.volcano_queues import Capacity, QueueSettings
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_ALWAYS_BY_SHARE = "has no effect: reclaim always takes from queues above their share, for queues within theirs"
_DEFAULT_OVERCOMMIT = 1.2


def priority(options: Options, draft: Draft) -> None:
    draft.add_job_order(options, ByPriority)
    draft.pods_by_priority = options.switch("enableTaskOrder")
    if options.switch("enablePreemptable"):
        draft.victim_voters["priority"] = options.tier
    options.dismiss_switch("enableJobStarving", "has no effect: any pod that finds no room may preempt")


def gang(options: Options, draft: Draft) -> None:
    draft.add_job_order(options, UnreadyFirst)
    draft.gangs = options.switch("enableJobReady")
    draft.preempt_spares_gangs = options.switch("enablePreemptable")
    draft.reclaim_spares_gangs = options.switch("enableReclaimable")
    for name in ("enableJobStarving", "enableJobPipelined"):
        options.dismiss_switch(name, "has no effect: nothing is evicted unless the whole gang then starts")


def drf(options: Options, draft: Draft) -> None:
    draft.add_job_order(options, ByDominantShare)
    if options.switch("enablePreemptable"):
        draft.victim_voters["drf"] = options.tier
    options.dismiss_switch("enableReclaimable", _ALWAYS_BY_SHARE)
    if options.switch("enableHierarchy"):
        settings = QueueSettings(hierarchy=True, orders_queues=options.switch("enableQueueOrder"))
        _share_by(options, draft, Proportion, settings)


def proportion(options: Options, draft: Draft) -> None:
    _share_by(options, draft, Proportion, _queue_settings(options, draft))


def capacity(options: Options, draft: Draft) -> None:
    settings = replace(_queue_settings(options, draft), hierarchy=options.switch("enableHierarchy"))
    draft.ancestor_levels = options.weight("ancestorReclaimLevel", 0)
    for name in ("capacity.DynamicResourceAllocationEnable", "capacity.DRAConsumableCapacityEnable"):
        options.dismiss(name, "has no effect: a device class is limited wherever a queue names it")
    _share_by(options, draft, Capacity, settings)


def overcommit(options: Options, draft: Draft) -> None:
    argument, factor = options.argument("overcommit-factor"), _DEFAULT_OVERCOMMIT
    if type(argument.value) in (int, float) and argument.value >= 1:
        factor = argument.value
    elif argument.given:
        argument.warn(f"expected a number, 1 or more, got {show(argument.value)}: using {factor}, as Volcano does")
    if _votes_on_admission(options, draft):
        draft.admission = replace(draft.admission, overcommit=factor)


def resourcequota(options: Options, draft: Draft) -> None:
    if _votes_on_admission(options, draft):
        draft.admission = replace(draft.admission, gates=(PluginConfig(WithinQuota, origin=options.setting.origin),))


def sla(options: Options, draft: Draft) -> None:
    waiting_time = None
    if text := options.text("sla-waiting-time"):
        try:
            waiting_time = max(parse_duration(text), 0) or None
        except FieldError as error:
            options.argument("sla-waiting-time").warn(f"{error.message}: ignored, as Volcano does")
    draft.add_job_order(options, ByDeadline, waiting_time)
    if options.switch("enableJobPipelined") | options.switch("enableJobEnqueued"):
        for rule in (Overdue, OverdueByRequest):
            draft.reservations.append(PluginConfig(rule, waiting_time, origin=options.setting.origin))


def _votes_on_admission(options: Options, draft: Draft) -> bool:
    if "enqueue" not in draft.actions:
        options.setting["name"].warn("has no effect without the enqueue action")
    return options.switch("enableJobEnqueued")


def _queue_settings(options: Options, draft: Draft) -> QueueSettings:
    if options.switch("enableJobEnqueued"):
        draft.admission = replace(draft.admission, by_limits=True)
    for name in ("enableReclaimable", "enablePreemptive", "enabledOverused"):
        options.dismiss_switch(name, _ALWAYS_BY_SHARE)
    return QueueSettings(False, options.switch("enableQueueOrder"), options.switch("enabledAllocatable"))


def _share_by(options: Options, draft: Draft, plugin: type[Shares], settings: QueueSettings) -> None:
    if draft.shares is None:
        draft.shares = PluginConfig(plugin, settings, origin=options.setting.origin)
    else:
        options.setting["name"].warn(f"does not share the cluster: the plugin at {draft.shares.origin} already does")
