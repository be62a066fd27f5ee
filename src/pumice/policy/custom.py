"""Finding users' plugins by entry point, and putting them in a policy. None is imported unless it is named."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from pumice.api.wire import Json
from pumice.cluster.changes import Reads
from pumice.framework.plugin import Filter, RelativeScorer
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.framework.sharing import JobOrder
from pumice.plugins.custom import interface
from pumice.plugins.custom.adapters import CustomFilter, CustomOrder, CustomScore, OrderCheck, ScoreCheck, adapted
from pumice.plugins.custom.guard import Custom, Fault, guarded
from pumice.policy.devices import map_profiles
from pumice.policy.settings import Setting

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_GROUP = "pumice.plugins"


def is_installed(name: str) -> bool:
    return name in _entry_points().names


def load_custom(name: str, arguments: Json, setting: Setting) -> Custom | None:
    """None, with an error, if it cannot be used."""
    points = _entry_points().select(name=name)
    if len(targets := sorted({point.value for point in points})) > 1:
        setting.error(f"several packages provide the plugin {name}: {' and '.join(targets)}; remove all but one")
        return None
    plugin = guarded(points[name].load)
    if isinstance(plugin, Fault):
        problem = f"cannot be imported: {plugin.what}"
    elif not (isinstance(plugin, type) and issubclass(plugin, interface.Filter | interface.Score | interface.Order)):
        problem = "is not a subclass of pumice.Filter, pumice.Score or pumice.Order"
    elif not isinstance(getattr(plugin, "reads", Reads.NODE_NAME), Reads):
        problem = "must declare `reads` as pumice.Reads, such as Reads.NODE_LABELS"
    else:
        custom = Custom(name, plugin, msgspec.json.encode(arguments, order="sorted"))
        if not isinstance(made := guarded(custom.make), Fault):
            return custom
        problem = f"cannot be made: {made.what}"
    setting.error(f"the plugin {name} ({targets[0]}) {problem}")
    return None


def as_filter(custom: Custom, origin: str) -> PluginConfig[Filter[Any]]:
    return PluginConfig(adapted(CustomFilter, custom), custom, origin=origin)


def as_score(
    custom: Custom, weight: int, origin: str
) -> tuple[PluginConfig[Filter[Any]], PluginConfig[RelativeScorer[Any]]]:
    check = PluginConfig(adapted(ScoreCheck, custom), custom, origin=origin)
    return check, PluginConfig(adapted(CustomScore, custom), custom, weight, origin)


def as_order(custom: Custom, origin: str) -> tuple[PluginConfig[Filter[Any]], PluginConfig[JobOrder]]:
    check = PluginConfig(adapted(OrderCheck, custom), custom, origin=origin)
    return check, PluginConfig(adapted(CustomOrder, custom), custom, origin=origin)


def with_custom_orders(policy: Policy) -> Policy:
    """Jobs have one order, whatever their profiles. One that a profile names goes first, and all must check each."""
    profiles = policy.default_profile, *policy.profiles.values()
    named = [use for profile in profiles for use in profile.filters if issubclass(use.plugin, OrderCheck)]
    uses: list[PluginConfig[Any]] = [*named, *policy.job_order]
    pairs = [as_order(use.args, use.origin) for use in uses if isinstance(use.args, Custom)]
    if not pairs:
        return policy

    def check_all(profile: Profile) -> Profile:
        return replace(profile, filters=tuple(dict.fromkeys([*profile.filters, *(check for check, _ in pairs)])))

    first = dict.fromkeys(order for _, order in pairs if order not in policy.job_order)
    return replace(map_profiles(policy, check_all), job_order=(*first, *policy.job_order))


def _entry_points() -> EntryPoints:
    from importlib.metadata import entry_points  # slow to import, and most configurations never need it

    return entry_points(group=_GROUP)
