"""The built-in presets. Each is named in place of a file, and adjusts the policy that the files spell."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from pumice.api.errors import Problem
from pumice.framework.policy import Policy, Profile, Use
from pumice.plugins.devices.packing.score import GpuPacking
from pumice.plugins.devices.plugin import Devices
from pumice.plugins.devices.score import DeviceScore
from pumice.plugins.devices.settings import DeviceSettings
from pumice.plugins.nodes.allocation import Allocation
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.binpack import Binpack
from pumice.policy.devices import map_profiles
from pumice.policy.settings import Findings

_PACKING_WEIGHT = 3
_BY_RESOURCES = (Allocation, BalancedAllocation, Binpack, DeviceScore)


def _gpu_packing(policy: Policy, findings: Findings) -> Policy:
    """It takes the place of the scores that go by resources. Those of affinity, taints, spread and images stay."""

    def pack(profile: Profile) -> Profile:
        filters = []
        for use in profile.filters:
            if use.plugin is Devices and isinstance(use.args, DeviceSettings):
                if use.args.policy:
                    findings.warnings.append(Problem("takes the place of deviceshare.SchedulePolicy", GpuPacking.name))
                use = replace(use, args=replace(use.args, packing=True))
            filters.append(use)
        for scorer in profile.scorers:
            if scorer.plugin is Binpack or (issubclass(scorer.plugin, Allocation) and scorer.args is not None):
                message = f"takes the place of {scorer.plugin.name}: {scorer.origin}"
                findings.warnings.append(Problem(message, GpuPacking.name))
        kept = [use for use in profile.scorers if not issubclass(use.plugin, _BY_RESOURCES)]
        return replace(profile, filters=tuple(filters), scorers=(*kept, Use(GpuPacking, weight=_PACKING_WEIGHT)))

    return map_profiles(policy, pack)


PRESETS: Mapping[str, Callable[[Policy, Findings], Policy]] = {GpuPacking.name: _gpu_packing}
