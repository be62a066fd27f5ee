"""Volcano's `deviceshare` plugin."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pumice.api.wire import show
from pumice.plugins.devices.settings import DeviceSettings, LabelRule
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

INIT_PARAMS = "init-params"
"""An entry of `configurations` that is no action's."""

_NVIDIA_SWITCHES = ("deviceshare.VGPUEnable", "deviceshare.GPUSharingEnable", "deviceshare.GPUNumberEnable")
_HEAVIEST = 100_000


def deviceshare(options: Options, draft: Draft) -> None:
    vgpu, gpu_memory, gpu_number = switches = [options.flag(name, False) for name in _NVIDIA_SWITCHES]
    first, *others = [name for name, is_on in zip(_NVIDIA_SWITCHES, switches, strict=True) if is_on] or [""]
    for name in others:
        options.argument(name).error(f"cannot be on together with {first}: keep one")
    namespace, _, name = DeviceSettings.config_map.partition("/")
    namespace = options.text("deviceshare.KnownGeometriesCMNamespace") or namespace
    name = options.text("deviceshare.KnownGeometriesCMName") or name
    hami_namespace = options.text("deviceshare.HAMiNamespace")
    draft.devices = replace(
        draft.devices,
        vgpu=vgpu,
        gpu_memory=gpu_memory,
        gpu_number=gpu_number,
        ascend=options.flag("deviceshare.AscendHAMiVNPUEnable", False),
        mindcluster=options.flag("deviceshare.AscendMindClusterVNPUEnable", False),
        node_lock=options.flag("deviceshare.NodeLockEnable", False),
        policy=_policy(options),
        weight=_weight(options),
        config_map=f"{namespace}/{name}",
        hami_namespaces=(hami_namespace,) if hami_namespace else DeviceSettings.hami_namespaces,
        exclusive_rules=_exclusive_rules(options),
    )
    if not options.switch("enablePredicate"):
        options.setting["enablePredicate"].warn("has no effect: a pod cannot be given cards that it does not fit")


def init_params(options: Options, draft: Draft) -> None:
    if options.flag("presetVirtualDevice", False):
        options.argument("presetVirtualDevice").warn("has no effect: preset slices are ordinary resources")
    draft.devices = replace(
        draft.devices,
        cluster_info_manager=options.flag("useClusterInfoManager", True),
        self_maintained_chips=options.flag("self-maintain-available-card", True),
    )


def _policy(options: Options) -> Any:
    policy = options.text("deviceshare.SchedulePolicy")
    if policy in ("", "binpack", "spread"):
        return policy
    options.argument("deviceshare.SchedulePolicy").warn(f"expected binpack or spread, got {show(policy)}: ignored")
    return ""


def _weight(options: Options) -> int:
    weight = options.weight("deviceshare.ScheduleWeight", 0)
    if weight > _HEAVIEST:
        options.argument("deviceshare.ScheduleWeight").error(f"expected {_HEAVIEST} at most, got {weight}")
    return weight if options.switch("enableNodeOrder") else 0


def _exclusive_rules(options: Options) -> tuple[LabelRule, ...]:
    argument = options.argument("deviceshare.GPUExclusiveRules")
    if argument.given and not isinstance(argument.value, list):
        argument.error(f"expected a list of label maps, got {show(argument.value)}")
    rules = []
    for item in argument.items():
        if isinstance(item.value, dict) and all(isinstance(value, str) for value in item.value.values()):
            rules.append(tuple(sorted(item.value.items())))
        else:
            item.error(f"expected labels and their values as strings, got {show(item.value)}")
    return tuple(filter(None, rules))
