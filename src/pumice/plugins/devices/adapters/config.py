"""The `device-config.yaml` of Volcano's vGPU plugin and of HAMi, as far as scheduling reads it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, field

from pumice.api.config_map import DEVICE_CONFIG_KEY
from pumice.api.errors import FieldError
from pumice.api.kinds import CONFIG_MAP
from pumice.api.manifests import read_embedded
from pumice.api.store import Store
from pumice.api.wire import Wire
from pumice.plugins.devices.settings import DeviceSettings

HAMI_KEYS = ("kube-system/hami-scheduler-device", "hami-system/hami-scheduler-device")
"""Not in any namespace, or whoever may make a ConfigMap could rename the cluster's resources."""

Size = Annotated[int, Meta(ge=0, lt=10**13)]


class Instances(Wire, frozen=True):
    """A number of MIG instances of one size."""

    memory: Size
    count: Annotated[int, Meta(ge=0, le=64)]


class Layout(Wire, frozen=True):
    """One way to cut a card into MIG instances."""

    group: str
    geometries: tuple[Instances, ...] = ()


class Geometries(Wire, frozen=True):
    """The MIG layouts that some models allow."""

    models: tuple[str, ...] = ()
    allowed_geometries: tuple[Layout, ...] = ()


class Nvidia(Wire, frozen=True):
    """The `nvidia` section."""

    resource_count_name: str = ""
    resource_memory_name: str = ""
    resource_memory_percentage_name: str = ""
    resource_core_name: str = ""
    default_memory: Size = 0
    default_cores: Size = 0
    gpu_memory_factor: Size = 1
    memory_factor: Size = 1
    known_mig_geometries: tuple[Geometries, ...] = ()


class Template(Wire, frozen=True):
    """A size of slice that an Ascend chip offers."""

    name: str
    memory: Size


class Chip(Wire, frozen=True):
    """A model of Ascend chip."""

    common_word: str
    resource_name: str
    memory_allocatable: Size
    resource_memory_name: str = ""
    resource_core_name: str = ""
    memory_capacity: Size = 0
    memory_factor: Size = 1
    templates: tuple[Template, ...] = ()


class Vnpus(Wire, frozen=True):
    """The `vnpus` section, where it is a mapping."""

    hami_vnpu_core: bool = False
    configs: tuple[Chip, ...] = ()


_ASCEND_310P = Chip(
    "Ascend310P",
    "huawei.com/Ascend310P",
    memory_allocatable=21527,
    memory_capacity=24576,
    templates=(Template("vir01", 3072), Template("vir02", 6144), Template("vir04", 12288)),
)


class DeviceConfig(Wire, frozen=True):
    """The whole file."""

    nvidia: Nvidia = Nvidia()
    vnpus: Vnpus | tuple[Chip, ...] = ()
    fault: str = field(default="", name=" fault")  # why it cannot be read: its pods wait, since defaults could mislead

    @property
    def chips(self) -> list[Chip]:
        chips = (self.vnpus.configs if isinstance(self.vnpus, Vnpus) else self.vnpus) or (_ASCEND_310P,)
        return list({chip.common_word: chip for chip in chips}.values())

    @property
    def slices_in_software(self) -> bool:
        return isinstance(self.vnpus, Vnpus) and self.vnpus.hami_vnpu_core


def config_keys(settings: DeviceSettings) -> tuple[str, ...]:
    return settings.config_map, *HAMI_KEYS


def read_config(store: Store, keys: Iterable[str]) -> DeviceConfig | None:
    """That of the first of these ConfigMaps that has one."""
    for key in keys:
        if (config_map := store.get(CONFIG_MAP, key)) and (text := config_map.body.data.get(DEVICE_CONFIG_KEY)):
            try:
                return read_embedded(text, DeviceConfig)
            except FieldError as error:
                return DeviceConfig(fault=f"ConfigMap {key} cannot be read: {DEVICE_CONFIG_KEY}: {error}")
    return None
