"""Which plugins run at each extension point, in what order, and with what weights.

kube-scheduler merges in two steps. A profile's `multiPoint` is laid over the default plugins, and then each other
point is laid over those of the result that can run there.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from pumice.api.wire import Wire, one_of, printable, show
from pumice.policy.custom import is_installed
from pumice.policy.kube.registry import PLUGINS, POINTS
from pumice.policy.settings import Setting, suggestion

_ALL = "*"
_MULTI = "multiPoint"
_ALWAYS = (
    ("preEnqueue", "SchedulingGates", "the API server refuses to bind a gated pod"),
    ("queueSort", "PrioritySort", "pumice orders pods itself"),
    ("bind", "DefaultBinder", "pumice binds pods itself"),
)


class _Entry(Wire, frozen=True):
    """An entry of `enabled` or `disabled`."""

    name: str
    weight: Annotated[int, Meta(ge=0)] = 0  # which means 1, not the plugin's default weight


class _PluginSet(Wire, frozen=True):
    """What a profile says at one extension point."""

    enabled: tuple[Any, ...] = ()
    disabled: tuple[Any, ...] = ()


class _Changes(NamedTuple):
    """The valid entries of a `_PluginSet`."""

    enabled: dict[str, int]  # with weights
    disabled: set[str]


@dataclass(frozen=True)
class EnabledPlugins:
    """The plugins that a profile runs."""

    at: dict[str, list[str]]  # by extension point
    weights: dict[str, int]

    def runs(self, name: str) -> bool:
        return any(name in names for names in self.at.values())


def merge_plugins(setting: Setting) -> EnabledPlugins:
    """`setting` is a profile's `plugins`."""
    for key in setting.value if isinstance(setting.value, dict) else ():
        if key not in (_MULTI, *POINTS):
            setting[key].warn(f"unknown extension point, ignored{suggestion(key, (_MULTI, *POINTS))}")
    multi = _changes(setting[_MULTI], _MULTI)
    kept = {name: each.weight for name, each in PLUGINS.items() if multi.disabled.isdisjoint((name, _ALL))}
    everywhere = kept | multi.enabled
    changes = {point: _changes(setting[point], point) for point in POINTS}
    at = {point: _order(point, changes[point], list(everywhere)) for point in POINTS}
    _warn_of_gaps(at, setting)
    return EnabledPlugins(at, everywhere | changes["score"].enabled)


def is_usable(name: str, setting: Setting) -> bool:
    """Warns if a plugin that the file asks for is not to be had. A user's own is left to `kube.custom`."""
    if name not in PLUGINS and is_installed(name):
        return False
    if name not in PLUGINS:
        setting.warn(f"unknown plugin {show(name)}, ignored{suggestion(name, PLUGINS)}")
    return name in PLUGINS


def _warn_of_gaps(at: dict[str, list[str]], setting: Setting) -> None:
    for point, name, reason in _ALWAYS:
        if name not in at[point]:
            setting[point].warn(f"leaving out {name} has no effect: {reason}")
    for before, point in (("preFilter", "filter"), ("preScore", "score")):
        for name in at[point]:
            plugin = PLUGINS[name]
            matters = point == "filter" and plugin.without_pre_filter
            if before in plugin.points and name not in at[before] and not matters:
                setting[before].warn(f"leaving out {name} has no effect while it runs at {point}")


def _order(point: str, own: _Changes, everywhere: list[str]) -> list[str]:
    """First those that the point names again, then the rest of `multiPoint`, then those that only the point names."""
    inherited = [name for name in everywhere if point in PLUGINS[name].points and own.disabled.isdisjoint((name, _ALL))]
    return list(dict.fromkeys([*(name for name in own.enabled if name in inherited), *inherited, *own.enabled]))


def _changes(setting: Setting, point: str) -> _Changes:
    changes = _Changes({}, set())
    if not setting.given or setting.parse(_PluginSet) is None:
        return changes
    for item in setting["disabled"].items():
        if entry := item.parse(_Entry):
            changes.disabled.add(entry.name)
            if entry.name in PLUGINS and not _can_run(entry.name, point):
                item["name"].warn(f"has no effect: {entry.name} does not run at {point}")
            elif entry.name not in PLUGINS and entry.name != _ALL:
                is_usable(entry.name, item["name"])
    for item in setting["enabled"].items():
        if (entry := item.parse(_Entry)) is None or not is_usable(entry.name, item["name"]):
            continue
        points = PLUGINS[entry.name].points
        if not _can_run(entry.name, point):
            item["name"].error(f"{entry.name} cannot run at {point}, only at {one_of(points)}")
        elif entry.name in changes.enabled:
            item["name"].error(f"repeats {printable(entry.name)}: keep one")
        else:
            changes.enabled[entry.name] = entry.weight or 1
            if entry.weight and not (point in (_MULTI, "score") and "score" in points):
                item["weight"].warn("has no effect: only scores are weighted")
    return changes


def _can_run(name: str, point: str) -> bool:
    return point == _MULTI or point in PLUGINS[name].points
