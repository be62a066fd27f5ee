"""From Volcano's actions and tiers to a draft of the policy. Actions are compiled first, then plugins as listed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import msgspec

from pumice.api.wire import Json, Wire, one_of, show
from pumice.framework.periodic import PeriodicEvictor
from pumice.policy.custom import is_installed
from pumice.policy.settings import Setting, check_total_weight, suggestion
from pumice.policy.volcano.custom import custom_plugin
from pumice.policy.volcano.devices import INIT_PARAMS, init_params
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.load import metrics
from pumice.policy.volcano.options import SWITCHES, Options
from pumice.policy.volcano.registry import ACTIONS, PLUGINS, Compile


class _Configuration(Wire, frozen=True):
    """The top level of the file."""

    actions: str
    tiers: tuple[Any, ...] = ()
    configurations: tuple[Any, ...] = ()
    metrics: Json = {}


class _Tier(Wire, frozen=True):
    """An entry of `tiers`."""

    plugins: tuple[Any, ...] = ()


class _Entry(Wire, frozen=True):
    """An action or a plugin, with its arguments."""

    name: str
    arguments: Json = {}


_Plugin: Any = msgspec.defstruct("_Plugin", [(name, bool, True) for name in SWITCHES], bases=(_Entry,), frozen=True)
_NEEDED_BY = {
    "preempt": "the priority or drf plugin, with enablePreemptable",
    "reclaim": "the proportion or capacity plugin",
    "gangreclaim": "the proportion or capacity plugin",
}


def compile_volcano(setting: Setting) -> Draft:
    draft = Draft(has_metrics=bool(setting["metrics"].value))
    if given := setting.parse(_Configuration):
        draft.actions = _action_names(given.actions, setting["actions"])
        _compile_actions(setting, draft)
    _compile_plugins(setting["tiers"], draft)
    for name in draft.actions:
        if (needed := _NEEDED_BY.get(name)) and not any(draft.preemption_rules(name)):
            setting["actions"].warn(f"{name} has no effect without {needed}")
    if "shuffle" in draft.actions and not any(issubclass(use.plugin, PeriodicEvictor) for use in draft.periodics):
        setting["actions"].warn("shuffle has no effect without the tdm or rescheduling plugin")
    if draft.has_metrics:
        metrics(setting["metrics"], draft)
    check_total_weight(draft.policy().default_profile, setting["tiers"])
    return draft


def _action_names(text: str, setting: Setting) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    for name in names:
        if name not in ACTIONS:  # Volcano would pass over the whole file
            setting.error(f"unknown action {show(name)}{suggestion(name, ACTIONS) or f': expected {one_of(ACTIONS)}'}")
    if "allocate" not in names:
        setting.warn("leaving out allocate has no effect: pods are always placed")
    return [name for name in names if name in ACTIONS]


def _compile_actions(setting: Setting, draft: Draft) -> None:
    configured: dict[str, Setting] = {}
    for item in setting["configurations"].items():
        if (entry := item.parse(_Entry)) is None:
            continue
        if entry.name == INIT_PARAMS:
            _compile(init_params, Options(_checked(item, entry)), draft)
        elif entry.name not in ACTIONS:
            item["name"].warn(f"unknown action {show(entry.name)}, ignored{suggestion(entry.name, ACTIONS)}")
        elif entry.name not in draft.actions:
            item["name"].warn(f"has no effect: {entry.name} is not among the actions")
        elif entry.name in configured:
            item["name"].warn(f"has no effect: {entry.name} is configured above")
        else:
            configured[entry.name] = _checked(item, entry)
    for name in draft.actions:
        _compile(ACTIONS[name], Options(configured.get(name, setting["actions"])), draft)


def _compile_plugins(tiers: Setting, draft: Draft) -> None:
    seen = set()
    for index, tier in enumerate(tiers.items()):
        tier.parse(_Tier)
        for item in tier["plugins"].items():
            if (entry := item.parse(_Plugin)) is None:
                continue
            if entry.name not in PLUGINS and not is_installed(entry.name):
                item["name"].warn(f"unknown plugin {show(entry.name)}, ignored{suggestion(entry.name, PLUGINS)}")
            elif entry.name in seen:
                item["name"].warn(f"has no effect: {entry.name} is listed above")
            else:
                _compile(PLUGINS.get(entry.name, custom_plugin), Options(_checked(item, entry), index), draft)
            seen.add(entry.name)
    if "predicates" not in seen:
        tiers.warn("without the predicates plugin, pods are placed regardless of taints, cordons, ports and affinity")


def _checked(item: Setting, entry: _Entry) -> Setting:
    """The item, less any `arguments` that are not a mapping."""
    return replace(item, value=item.value | {"arguments": entry.arguments})


def _compile(function: Compile, options: Options, draft: Draft) -> None:
    function(options, draft)
    options.warn_of_the_rest()
