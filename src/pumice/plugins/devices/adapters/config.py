"""The `device-config.yaml` of Volcano's vGPU plugin and of HAMi, as far as scheduling reads it.

Each part is read by itself, and has a `fault` if it cannot be. What needs that part waits, since a default could
mislead. Nothing else does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

from msgspec import Meta, field
from msgspec.structs import replace

from pumice.api.config_map import DEVICE_CONFIG_KEY
from pumice.api.errors import FieldError
from pumice.api.kinds import CONFIG_MAP
from pumice.api.manifests import read_embedded
from pumice.api.store import Store
from pumice.api.wire import Wire, read_value
from pumice.plugins.devices.settings import DeviceSettings

_HAMI_SUFFIX = "-scheduler-device"  # after the name of its Helm release

Size = Annotated[int, Meta(ge=0, lt=10**13)]


class Part(Wire, frozen=True, kw_only=True):
    """Something that is read apart from the rest of the file."""

    fault: str = field(default="", name=" fault")


class Names(Part, frozen=True):
    """The names of resources, in the `nvidia` section."""

    resource_count_name: str = ""
    resource_memory_name: str = ""
    resource_memory_percentage_name: str = ""
    resource_core_name: str = ""


class VgpuOptions(Part, frozen=True):
    """What only Volcano's vGPU reads of that section."""

    gpu_memory_factor: Size = 1


class HamiOptions(Part, frozen=True):
    """What only HAMi reads of it."""

    resource_priority_name: str = ""
    runtime_class_name: str = ""
    default_memory: Size = 0
    default_cores: Size = 0
    memory_factor: Size = 1


class Instances(Wire, frozen=True):
    """A number of MIG instances of one size."""

    memory: Size
    count: Annotated[int, Meta(ge=0, le=64)]
    core: Size = 0


class Layout(Wire, frozen=True):
    """One way to cut a card into MIG instances, as Volcano's plugin writes it. HAMi writes the bare list."""

    group: str
    geometries: tuple[Instances, ...] = ()


class Models(Part, frozen=True):
    """The cards that an entry of `knownMigGeometries` is for."""

    models: tuple[str, ...] = ()


class Geometries(Models, frozen=True):
    """The MIG layouts that some models allow."""

    allowed_geometries: tuple[Layout | tuple[Instances, ...], ...] = ()

    def covers(self, model: str) -> bool:
        """An entry whose models cannot be read may be for any."""
        return any(part in model for part in self.models) or bool(self.fault and not self.models)


class Template(Wire, frozen=True):
    """A size of slice that an Ascend chip offers."""

    name: str
    memory: Size


class ChipNames(Part, frozen=True):
    """What tells the pods and nodes of one model of Ascend chip."""

    common_word: str
    resource_name: str


class Chip(ChipNames, frozen=True):
    """A model of Ascend chip."""

    memory_allocatable: Size
    resource_memory_name: str = ""
    resource_core_name: str = ""
    memory_capacity: Size = 0
    memory_factor: Size = 1
    templates: tuple[Template, ...] = ()


class _Mig(Part, frozen=True):
    """The MIG geometries in a device configuration."""

    known_mig_geometries: tuple[Any, ...] = ()


class _Vnpus(Part, frozen=True):
    """The virtual NPUs in a device configuration."""

    hami_vnpu_core: bool = False
    configs: tuple[Any, ...] = ()


_P = TypeVar("_P", bound=Part)

_ASCEND_310P = Chip(
    "Ascend310P",
    "huawei.com/Ascend310P",
    memory_allocatable=21527,
    memory_capacity=24576,
    templates=(Template("vir01", 3072), Template("vir02", 6144), Template("vir04", 12288)),
)


class DeviceConfig:
    """The whole file, from the ConfigMap of that key."""

    def __init__(self, text: str = "", key: str = "") -> None:
        self.key = key
        self.errors: list[FieldError] = []
        self._syntax_fault = ""
        try:
            sections = read_embedded(text, dict[str, Any]) if text else {}
        except FieldError as error:
            sections, self._syntax_fault = {}, self._note(error)
        nvidia, vnpus = sections.get("nvidia") or {}, sections.get("vnpus") or {}
        self.names = self._read(nvidia, Names(), "nvidia")
        self.vgpu = self._read(nvidia, VgpuOptions(), "nvidia")
        self.hami = self._read(nvidia, HamiOptions(), "nvidia")
        self.geometries = tuple(self._geometries(self._read(nvidia, _Mig(), "nvidia")))
        is_list = isinstance(vnpus, list)
        section = _Vnpus(configs=tuple(vnpus)) if is_list else self._read(vnpus, _Vnpus(), "vnpus")
        self.has_chips = bool(vnpus)
        self.slices_in_software = section.hami_vnpu_core
        self.chips = self._chips(section, "vnpus" if is_list else "vnpus.configs")

    @property
    def is_readable(self) -> bool:
        return not self._syntax_fault

    @property
    def faults(self) -> list[str]:
        return list(dict.fromkeys(map(self._describe, self.errors)))

    def _geometries(self, section: _Mig) -> Iterator[Geometries]:
        if section.fault:
            yield Geometries(fault=section.fault)
        for index, entry in enumerate(section.known_mig_geometries):
            path = f"nvidia.knownMigGeometries[{index}]"
            yield self._read(entry, Geometries(self._read(entry, Models(), path).models), path)

    def _chips(self, section: _Vnpus, path: str) -> list[Chip]:
        chips, fault = {}, section.fault
        for index, entry in enumerate(section.configs):
            names = self._read(entry, ChipNames("", ""), f"{path}[{index}]")
            if names.fault:
                fault = names.fault
            else:
                unreadable = Chip(names.common_word, names.resource_name, memory_allocatable=0)
                chips[names.common_word] = self._read(entry, unreadable, f"{path}[{index}]")
        return list(chips.values()) or [replace(_ASCEND_310P, fault=fault)]

    def _read(self, value: Any, fallback: _P, path: str) -> _P:
        """A part of the type of `fallback`; or that, with a fault."""
        if self._syntax_fault:
            return replace(fallback, fault=self._syntax_fault)
        try:
            return read_value(value, type(fallback), path)
        except FieldError as error:
            return replace(fallback, fault=self._note(error))

    def _note(self, error: FieldError) -> str:
        self.errors.append(error)
        return self._describe(error)

    def _describe(self, error: FieldError) -> str:
        return f"ConfigMap {self.key} cannot be read: {DEVICE_CONFIG_KEY}: {error}"


def check_config(text: str) -> None:
    """Raises the first `FieldError` of any part."""
    for error in DeviceConfig(text).errors:
        raise error


def is_named_like_hamis(key: str) -> bool:
    return key.endswith(_HAMI_SUFFIX)


def is_hamis(settings: DeviceSettings, key: str) -> bool:
    """Not in any namespace, or whoever may make a ConfigMap could rename the cluster's resources."""
    return is_named_like_hamis(key) and key.partition("/")[0] in settings.hami_namespaces


def is_device_config(settings: DeviceSettings, key: str) -> bool:
    return key == settings.config_map or is_hamis(settings, key)


def hami_keys(settings: DeviceSettings, store: Store) -> list[str]:
    """That of a release named `hami` comes first."""
    keys = (key for key in store.of(CONFIG_MAP) if is_hamis(settings, key))
    rank = settings.hami_namespaces.index
    return sorted(keys, key=lambda key: (not key.endswith(f"/hami{_HAMI_SUFFIX}"), rank(key.partition("/")[0]), key))


def read_config(store: Store, keys: Iterable[str]) -> DeviceConfig:
    """That of the first of these ConfigMaps that has one, or the defaults."""
    for key in keys:
        if (config_map := store.get(CONFIG_MAP, key)) and (text := config_map.body.data.get(DEVICE_CONFIG_KEY)):
            return DeviceConfig(text, key)
    return DeviceConfig()
