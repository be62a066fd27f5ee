"""A cluster's cards are the same whoever asks, so every profile gets the one set of device plugins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.plugins.devices.plugin import Devices
from pumice.plugins.devices.quota import DeviceQuota
from pumice.plugins.devices.score import DeviceScore
from pumice.plugins.devices.settings import DeviceSettings


def with_devices(policy: Policy, settings: DeviceSettings) -> Policy:
    """In place of any that it has."""

    added = PluginConfig(Devices, settings), PluginConfig(DeviceQuota)

    def extend(profile: Profile) -> Profile:
        filters = (*(use for use in profile.filters if use.plugin not in (Devices, DeviceQuota)), *added)
        scorers = (*(use for use in profile.scorers if use.plugin is not DeviceScore), PluginConfig(DeviceScore))
        return replace(profile, filters=filters, scorers=scorers)

    return map_profiles(policy, extend)


def map_profiles(policy: Policy, change: Callable[[Profile], Profile]) -> Policy:
    profiles = {name: change(profile) for name, profile in policy.profiles.items()}
    return replace(policy, default_profile=change(policy.default_profile), profiles=profiles)
