"""The policy with no configuration: kube-scheduler's default filters, scores and weights."""

from __future__ import annotations

from pumice.framework.policy import Policy, Profile, Use
from pumice.plugins.devices.settings import DeviceSettings
from pumice.policy.devices import with_devices
from pumice.policy.kube.registry import PLUGINS

DEFAULT_PROFILE = Profile(
    filters=tuple(Use(each.filter) for each in PLUGINS.values() if each.filter),
    scorers=tuple(Use(each.scorer, weight=each.weight) for each in PLUGINS.values() if each.scorer),
)
DEFAULT_POLICY = with_devices(Policy(DEFAULT_PROFILE), DeviceSettings())
