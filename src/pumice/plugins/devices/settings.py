"""What a configuration says about devices. The rest comes from the device plugins' own ConfigMaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

LabelRule = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class DeviceSettings:
    """The arguments of `deviceshare`. By default every protocol is on. HAMi's own is never off."""

    vgpu: bool = True
    gpu_memory: bool = True
    gpu_number: bool = True
    ascend: bool = True
    mindcluster: bool = True
    chosen: bool = False  # the switches above were set by hand, so every node is meant to run those plugins
    node_lock: bool = False
    policy: Literal["", "binpack", "spread"] = ""
    weight: int = 0
    config_map: str = "kube-system/volcano-vgpu-device-config"
    hami_namespaces: tuple[str, ...] = ("kube-system", "hami-system")
    exclusive_rules: tuple[LabelRule, ...] = ()
    cluster_info_manager: bool = True
    self_maintained_chips: bool = True
    packing: bool = False  # cards are chosen by the score of `gpu-packing`


HAMI_ONLY = DeviceSettings(vgpu=False, gpu_memory=False, gpu_number=False, ascend=False, mindcluster=False, chosen=True)
