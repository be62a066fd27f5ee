"""From a KubeSchedulerConfiguration to profiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from pumice.api.wire import Json, Wire, show
from pumice.framework.plugin import Filter
from pumice.framework.profile import PluginConfig, Profile
from pumice.policy.kube.arguments import Arguments
from pumice.policy.kube.custom import with_custom_plugins
from pumice.policy.kube.extenders import read_extenders
from pumice.policy.kube.points import EnabledPlugins, is_usable, merge_plugins
from pumice.policy.kube.registry import PLUGINS
from pumice.policy.settings import Percent, Setting, check_total_weight

_Positive = Annotated[int, Meta(ge=1)]

_ABOUT_THE_PROCESS = "it tunes kube-scheduler's own process"
_ABOUT_BACKOFF = "a waiting pod is tried again when something changes that could help it"
_WITHOUT_EFFECT = {
    "parallelism": _ABOUT_THE_PROCESS,
    "leaderElection": _ABOUT_THE_PROCESS,
    "clientConnection": _ABOUT_THE_PROCESS,
    "enableProfiling": _ABOUT_THE_PROCESS,
    "enableContentionProfiling": _ABOUT_THE_PROCESS,
    "delayCacheUntilActive": _ABOUT_THE_PROCESS,
    "podInitialBackoffSeconds": _ABOUT_BACKOFF,
    "podMaxBackoffSeconds": _ABOUT_BACKOFF,
}


class _Configuration(Wire, frozen=True):
    """The top level of the file."""

    api_version: Literal["kubescheduler.config.k8s.io/v1"]
    kind: Literal["KubeSchedulerConfiguration"]
    profiles: tuple[Any, ...] = ()
    extenders: tuple[Json, ...] = ()
    percentage_of_nodes_to_score: Percent = 0
    parallelism: _Positive = 16
    leader_election: Json = {}
    client_connection: Json = {}
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    delay_cache_until_active: bool = False
    pod_initial_backoff_seconds: _Positive = 1
    pod_max_backoff_seconds: _Positive = 10


class _Profile(Wire, frozen=True):
    """An entry of `profiles`."""

    scheduler_name: str = ""
    percentage_of_nodes_to_score: Percent = 0
    plugins: Json = {}
    plugin_config: tuple[Any, ...] = ()


class _PluginConfig(Wire, frozen=True):
    """An entry of `pluginConfig`."""

    name: str
    args: Json = {}


class NamedProfile(NamedTuple):
    """A compiled profile, with its scheduler name and its place in the file."""

    name: str
    profile: Profile
    setting: Setting


def compile_kube(setting: Setting) -> list[NamedProfile]:
    setting.parse(_Configuration)
    for key, reason in _WITHOUT_EFFECT.items():
        if setting[key].given:
            setting[key].warn(f"has no effect: {reason}")
    _check_sampling(setting)
    extender_settings = read_extenders(setting["extenders"])
    listed = setting["profiles"].items() or [setting["profiles"]["0"]]
    profiles: dict[str, NamedProfile] = {}
    for item in listed:
        name = (item.parse(_Profile) or _Profile()).scheduler_name
        if len(listed) > 1 and item["schedulerName"].value in (None, ""):
            item["schedulerName"].error("is required when there are several profiles")
        elif name and name in profiles:
            item["schedulerName"].error(f"repeats {show(name)}: keep one")
        profile = extender_settings.added_to(_profile(item))
        profiles[name] = NamedProfile(name or "default-scheduler", profile, item if item.given else setting)
    return list(profiles.values())


def _profile(setting: Setting) -> Profile:
    _check_sampling(setting)
    enabled_plugins = merge_plugins(setting["plugins"])
    arguments = dict.fromkeys(PLUGINS, Arguments()) | _arguments(setting["pluginConfig"], enabled_plugins)
    origin = setting.origin
    profile = Profile(
        filters=tuple(
            PluginConfig(plugin, arguments[name].filter, origin=origin) for name, plugin in _filters(enabled_plugins)
        ),
        scorers=tuple(
            PluginConfig(scorer, arguments[name].scorer, enabled_plugins.weights[name], origin)
            for name, plugin in PLUGINS.items()
            if (scorer := plugin.scorer) and name in enabled_plugins.at["score"]
        ),
        preempts="DefaultPreemption" in enabled_plugins.at["postFilter"],
    )
    profile = with_custom_plugins(profile, setting)
    check_total_weight(profile, setting["plugins"])
    return profile


def _filters(enabled_plugins: EnabledPlugins) -> Iterator[tuple[str, type[Filter[Any]]]]:
    early, late = enabled_plugins.at["preFilter"], enabled_plugins.at["filter"]
    for name in early:
        if name not in late and (alone := PLUGINS[name].pre_filter_alone):
            yield name, alone
    for name in late:
        plugin = PLUGINS[name]
        if chosen := plugin.filter if name in early else plugin.without_pre_filter or plugin.filter:
            yield name, chosen


def _arguments(setting: Setting, enabled_plugins: EnabledPlugins) -> dict[str, Arguments]:
    arguments: dict[str, Arguments] = {}
    for item in setting.items():
        if (config := item.parse(_PluginConfig)) is None or not is_usable(config.name, item["name"]):
            continue
        name, args = config.name, item["args"]
        if name in arguments:
            item["name"].error(f"repeats {name}: keep one")
        if args["kind"].value not in (None, f"{name}Args"):
            args["kind"].error(f"expected {name}Args, got {show(args['kind'].value)}")
        own = arguments[name] = PLUGINS[name].read_arguments(args) if config.args else Arguments()
        if not enabled_plugins.runs(name):
            item.warn(f"has no effect: {name} is disabled")
        elif own.scorer not in (None, own.filter) and name not in enabled_plugins.at["score"]:
            item.warn(f"has no effect on scores: {name} is disabled at score")
    return arguments


def _check_sampling(setting: Setting) -> None:
    percentage = setting["percentageOfNodesToScore"]
    if percentage.value not in (None, 0, 100):
        percentage.warn("has no effect: every node is always considered")
