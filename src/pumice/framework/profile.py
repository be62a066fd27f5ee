"""Plugins with their arguments, and the profiles by which nodes are filtered and scored."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pumice.api.extender import Extender
from pumice.framework.plugin import Filter, RelativeScorer, Scorer

PluginT_co = TypeVar("PluginT_co", covariant=True)


@dataclass(frozen=True)
class PluginConfig(Generic[PluginT_co]):
    """A plugin as a profile uses it."""

    plugin: type[PluginT_co]
    args: Hashable = None
    weight: int = 1
    origin: str = field(default="the defaults", compare=False)  # where the setting came from, for messages


@dataclass(frozen=True)
class Profile:
    """The filters and scorers for the pods of one scheduler name."""

    filters: tuple[PluginConfig[Filter[Any]], ...]  # in the order in which their reasons are given
    scorers: tuple[PluginConfig[Scorer[Any] | RelativeScorer[Any]], ...]
    extenders: tuple[Extender, ...] = ()
    preempts: bool = True  # whether anything is evicted for its pods
