"""An adapter for each device plugin: how it registers cards, and the annotations by which it learns whose they are."""

from __future__ import annotations

from pumice.api.store import Store
from pumice.plugins.devices.adapters.ascend import Ascend
from pumice.plugins.devices.adapters.base import Adapter
from pumice.plugins.devices.adapters.config import hami_keys, read_config
from pumice.plugins.devices.adapters.gpushare import GpuShare
from pumice.plugins.devices.adapters.hami import Hami
from pumice.plugins.devices.adapters.mindcluster import MindCluster
from pumice.plugins.devices.adapters.vgpu import Vgpu
from pumice.plugins.devices.settings import DeviceSettings


def make_adapters(settings: DeviceSettings, store: Store) -> list[Adapter]:
    volcano = read_config(store, [settings.config_map])
    hami = read_config(store, hami_keys(settings, store))
    adapters: list[Adapter] = [Hami(hami)]
    if settings.vgpu:
        adapters.append(Vgpu(settings, volcano))
    if settings.gpu_memory or settings.gpu_number:
        adapters.append(GpuShare(settings))
    if settings.ascend:
        config = volcano if volcano.has_chips or not (volcano.is_readable or hami.has_chips) else hami
        adapters += [Ascend(settings, config, chip) for chip in config.chips]
    if settings.mindcluster:
        adapters.append(MindCluster(settings, store))
    return adapters
