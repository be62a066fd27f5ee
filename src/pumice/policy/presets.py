"""The built-in presets. Each adjusts the policy that the other configurations spell.

One is named in place of a file or, where there are only files, as in a ConfigMap, listed under `presets`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pumice.api.errors import FieldError
from pumice.api.kinds import CLUSTER_QUEUE, KAI_QUEUE
from pumice.api.objects import Kind
from pumice.api.times import parse_duration
from pumice.api.wire import Wire, one_of, show
from pumice.cluster.end_times import DEFAULT_PATIENCE_SECONDS
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.plugins.devices.packing.score import GpuPacking
from pumice.plugins.devices.plugin import Devices
from pumice.plugins.devices.settings import DeviceSettings
from pumice.plugins.nodes.allocation import ResourceAllocation, Strategy
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.binpack import Binpack
from pumice.plugins.nodes.gpu_faults import GpuFaultFilter, GpuFaultScore, RecentRepairScore
from pumice.plugins.short_waits.order import LargeAndShortFirst
from pumice.plugins.short_waits.scores import AlreadyBusy, FullestNode
from pumice.plugins.yunikorn.orders import NodeSort, NodeSorting
from pumice.plugins.yunikorn.preemption import Reservation
from pumice.policy.devices import map_profiles
from pumice.policy.settings import Setting

_SHORT_WAITS, _FAIR_SHARE, _GOODPUT = "short-waits", "fair-share", "goodput"
_PACKING_WEIGHT = 3
_FAULT_WEIGHT = 100  # more than all the other scores together
_REPAIR_WEIGHT = 4  # above packing


class Tuning(NamedTuple):
    """The presets' settings that a user may change."""

    half_life: float
    patience: float
    checkpoint_wait: float


def _gpu_packing(policy: Policy, setting: Setting, tuning: Tuning) -> Policy:
    """It takes the place of the scores that go by resources. Those of affinity, taints, spread and images stay."""

    def pack(profile: Profile) -> Profile:
        filters = []
        for use in profile.filters:
            if use.plugin is Devices and isinstance(use.args, DeviceSettings):
                if use.args.policy:
                    setting.warn("takes the place of deviceshare.SchedulePolicy")
                use = replace(use, args=replace(use.args, packing=True))
            filters.append(use)
        for scorer in profile.scorers:
            if scorer.plugin is Binpack or (issubclass(scorer.plugin, ResourceAllocation) and scorer.args is not None):
                setting.warn(f"takes the place of the score {scorer.plugin.name} ({scorer.origin})")
        scorers = *profile.scorers, PluginConfig(GpuPacking, weight=_PACKING_WEIGHT)
        return replace(profile, filters=tuple(filters), scorers=scorers)

    return map_profiles(policy, pack)


def _short_waits(policy: Policy, setting: Setting, tuning: Tuning) -> Policy:
    """It takes the place of the scores that spread pods by resources, since a large job needs nodes that are empty."""

    def pack(profile: Profile) -> Profile:
        kept = [use for use in profile.scorers if not _spreads(use)]
        for use in profile.scorers:
            if use not in kept and use.plugin is ResourceAllocation and use.args not in (None, Strategy()):
                setting.warn(f"takes the place of the score {use.plugin.name} ({use.origin})")
        if not any(issubclass(use.plugin, (ResourceAllocation, Binpack, NodeSort)) for use in kept):
            kept.append(PluginConfig(FullestNode))
        return replace(profile, scorers=(*kept, PluginConfig(AlreadyBusy)))

    # A job that admission keeps out has no pods, so no room could be held for it, and smaller ones would pass it.
    admission = policy.admission and replace(policy.admission, spares_whole_gangs=True)
    job_order = *policy.job_order, PluginConfig(LargeAndShortFirst, policy.gangs)
    preemption_rules = tuple(
        use for use in policy.preemption_rules if use.plugin is not Reservation
    )  # it lets nothing be backfilled
    changed = replace(
        policy, admission=admission, job_order=job_order, preemption_rules=preemption_rules, patience=tuning.patience
    )
    return replace(map_profiles(changed, pack), half_life=tuning.half_life or None)


def _spreads(use: PluginConfig[Any]) -> bool:
    if use.plugin is ResourceAllocation:
        return not isinstance(use.args, Strategy) or use.args.type == "LeastAllocated"
    return use.plugin is BalancedAllocation or (isinstance(use.args, NodeSorting) and not use.args.packs)


def _fair_share(policy: Policy, setting: Setting, tuning: Tuning) -> Policy:
    if not policy.shares.plugin.orders_queues:
        setting.warn("has no effect without a plugin that orders queues, such as proportion or capacity")
    return replace(policy, half_life=tuning.half_life or None)


def _goodput(policy: Policy, setting: Setting, tuning: Tuning) -> Policy:
    def mind_faults(profile: Profile) -> Profile:
        filters = *profile.filters, PluginConfig(GpuFaultFilter)
        scorers = (
            PluginConfig(GpuFaultScore, weight=_FAULT_WEIGHT),
            PluginConfig(RecentRepairScore, weight=_REPAIR_WEIGHT),
        )
        return replace(profile, filters=filters, scorers=(*profile.scorers, *scorers))

    return replace(map_profiles(policy, mind_faults), goodput=True, checkpoint_wait=tuning.checkpoint_wait)


def _queues_of(name: str, policy: Policy, setting: Setting, tuning: Tuning) -> Policy:
    if policy.defines_queues:
        setting.error(f"contradicts {policy.shares.plugin.name}: both define the queue tree")
        return policy
    return with_queues_of(name, policy)


def with_queues_of(name: str, policy: Policy) -> Policy:
    """`name` is one of `QUEUE_KINDS`. Its plugins are imported only now, since most clusters have no use for them."""
    adjust: Callable[[Policy], Policy] = resolve_name(f"pumice.policy.{name}:with_{name}")
    return adjust(policy)


QUEUE_KINDS: Mapping[str, Kind[Any]] = {"kueue": CLUSTER_QUEUE, "kai": KAI_QUEUE}
"""The presets under which another system's objects define the queue tree, with the kind of its leaves."""

PRESETS: Mapping[str, Callable[[Policy, Setting, Tuning], Policy]] = {
    GpuPacking.name: _gpu_packing,
    _SHORT_WAITS: _short_waits,
    **{name: partial(_queues_of, name) for name in QUEUE_KINDS},
    _FAIR_SHARE: _fair_share,
    _GOODPUT: _goodput,
}


class _Presets(Wire, frozen=True):
    """The document that chooses presets and tunes them."""

    presets: tuple[str, ...] = ()
    half_life: str = ""
    patience: str = ""
    checkpoint_wait: str = ""


def apply_presets(policy: Policy, settings: list[Setting]) -> Policy:
    named: dict[str, Setting] = {}
    for setting in settings:
        for name, item in zip(
            (setting.parse(_Presets) or _Presets()).presets, setting["presets"].items(), strict=False
        ):
            named.setdefault(name, item)
            if name not in PRESETS:
                item.error(f"expected {one_of(PRESETS)}, got {show(name)}")
    tuning = Tuning(
        half_life=_duration(settings, "halfLife", named, (_SHORT_WAITS, _FAIR_SHARE), default=24 * 3600, least=0),
        patience=_duration(settings, "patience", named, (_SHORT_WAITS,), default=DEFAULT_PATIENCE_SECONDS, least=1),
        # A victim that takes any longer to go counts as slow, and is not waited for if another will do.
        checkpoint_wait=_duration(settings, "checkpointWait", named, (_GOODPUT,), default=600, least=0, most=600),
    )
    for name, preset in PRESETS.items():
        if name in named:
            policy = preset(policy, named[name], tuning)
    return policy


def _duration(
    settings: list[Setting],
    key: str,
    named: Collection[str],
    users: tuple[str, ...],
    *,
    default: float,
    least: float,
    most: float = math.inf,
) -> float:
    found: list[tuple[float, Setting]] = []
    for setting in (each[key] for each in settings if isinstance(each[key].value, str)):
        try:
            seconds = parse_duration(setting.value)
        except FieldError as error:
            setting.error(error.message)
            continue
        if seconds < least:
            setting.error(f"expected at least {least}s, got {show(setting.value)}")
        elif seconds > most:
            setting.error(f"expected at most {most}s, got {show(setting.value)}")
        elif found and seconds != found[0][0]:
            setting.error(f"contradicts {found[0][1].origin}")
        elif not any(name in named for name in users):
            setting.warn(f"has no effect without the preset {' or '.join(users)}")
        found.append((seconds, setting))
    return found[0][0] if found else default
