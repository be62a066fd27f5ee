"""The built-in presets. Each adjusts the policy that the other configurations spell.

One is named in place of a file or, where there are only files, as in a ConfigMap, listed under `presets`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from pumice.api.wire import Wire, one_of, show
from pumice.framework.policy import Policy, Profile, Use
from pumice.plugins.applications.orders import NodeSort
from pumice.plugins.devices.packing.score import GpuPacking
from pumice.plugins.devices.plugin import Devices
from pumice.plugins.devices.score import DeviceScore
from pumice.plugins.devices.settings import DeviceSettings
from pumice.plugins.nodes.allocation import Allocation
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.binpack import Binpack
from pumice.policy.devices import map_profiles
from pumice.policy.settings import Setting

_PACKING_WEIGHT = 3
_BY_RESOURCES = (Allocation, BalancedAllocation, Binpack, DeviceScore, NodeSort)


def _gpu_packing(policy: Policy, setting: Setting) -> Policy:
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
            if scorer.plugin is Binpack or (issubclass(scorer.plugin, Allocation) and scorer.args is not None):
                setting.warn(f"takes the place of the score {scorer.plugin.name} ({scorer.origin})")
        kept = [use for use in profile.scorers if not issubclass(use.plugin, _BY_RESOURCES)]
        return replace(profile, filters=tuple(filters), scorers=(*kept, Use(GpuPacking, weight=_PACKING_WEIGHT)))

    return map_profiles(policy, pack)


PRESETS: Mapping[str, Callable[[Policy, Setting], Policy]] = {GpuPacking.name: _gpu_packing}


class _Presets(Wire, frozen=True):
    presets: tuple[str, ...] = ()


def apply_presets(policy: Policy, settings: list[Setting]) -> Policy:
    named: dict[str, Setting] = {}
    for setting in settings:
        for name, item in zip(
            (setting.parse(_Presets) or _Presets()).presets, setting["presets"].items(), strict=False
        ):
            named.setdefault(name, item)
            if name not in PRESETS:
                item.error(f"expected {one_of(PRESETS)}, got {show(name)}")
    for name, preset in PRESETS.items():
        if name in named:
            policy = preset(policy, named[name])
    return policy
