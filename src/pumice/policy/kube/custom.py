"""Users' own plugins in a profile. They come after kube-scheduler's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pumice.api.wire import one_of
from pumice.framework.profile import Profile
from pumice.plugins.custom import interface
from pumice.plugins.custom.guard import Custom
from pumice.policy.custom import as_filter, as_order, as_score, is_installed, load_custom
from pumice.policy.kube.registry import PLUGINS, POINTS
from pumice.policy.settings import Setting

_MULTI = "multiPoint"
_ROLES = {"filter": interface.Filter, "score": interface.Score, "queueSort": interface.Order}
_PREPARES = {"preFilter": "filter", "preScore": "score"}


def with_custom_plugins(profile: Profile, setting: Setting) -> Profile:
    """`setting` is the profile's. The shape of its entries is checked with those of the other plugins."""
    plugins = setting["plugins"]
    enabled: dict[str, dict[str, Setting]] = {}
    for point in (_MULTI, *POINTS):
        for name, item in _custom_entries(plugins[point]["enabled"]):
            enabled.setdefault(name, {})[point] = item
    configs: dict[str, Setting] = {}
    for name, item in _custom_entries(setting["pluginConfig"]):
        if configs.setdefault(name, item) is not item:
            item["name"].error(f"repeats {name}: keep one")
        elif name not in enabled:
            item.warn(f"has no effect: {name} is not enabled")
    for name, items in enabled.items():
        given = configs[name]["args"].value if name in configs else None
        arguments = (
            {key: given[key] for key in given if key not in ("apiVersion", "kind")} if type(given) is dict else {}
        )
        if custom := load_custom(name, arguments, next(iter(items.values()))["name"]):
            profile = _added(profile, custom, _running_at(custom, items, plugins))
    return profile


def _custom_entries(listed: Setting) -> Iterator[tuple[str, Setting]]:
    for item in listed.items():
        if isinstance(name := item["name"].value, str) and name not in PLUGINS and is_installed(name):
            yield name, item


def _running_at(custom: Custom, items: dict[str, Setting], plugins: Setting) -> dict[str, Setting]:
    """The entry that enables it at each of its points."""
    own = [point for point, role in _ROLES.items() if issubclass(custom.plugin, role)]
    for point, item in items.items():
        if _PREPARES.get(point, point) not in (_MULTI, *own):
            item["name"].error(f"{custom.name} cannot run at {point}, only at {one_of(own)}")
        elif point in _PREPARES and items.keys().isdisjoint((_MULTI, _PREPARES[point])):
            item["name"].warn(f"has no effect unless {custom.name} is enabled at {_PREPARES[point]}")
        elif item["weight"].value and not (point in (_MULTI, "score") and "score" in own):
            item["weight"].warn("has no effect: only scores are weighted")
    running = {}
    for point in own:
        is_disabled = any(each["name"].value in (custom.name, "*") for each in plugins[point]["disabled"].items())
        if entry := items.get(point) or (None if is_disabled else items.get(_MULTI)):
            running[point] = entry
    return running


def _added(profile: Profile, custom: Custom, running: dict[str, Setting]) -> Profile:
    filters, scorers = profile.filters, profile.scorers
    if item := running.get("filter"):
        filters += (as_filter(custom, item.origin),)
    if item := running.get("score"):
        weight = item["weight"].value
        check, score = as_score(custom, weight if type(weight) is int and weight else 1, item.origin)
        filters, scorers = (*filters, check), (*scorers, score)
    if item := running.get("queueSort"):
        filters += (as_order(custom, item.origin)[0],)  # the order itself is the whole policy's
    return replace(profile, filters=filters, scorers=scorers)
