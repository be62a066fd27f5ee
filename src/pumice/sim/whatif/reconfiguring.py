"""The policy as it would be with a setting of its configuration changed."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any

import msgspec

from pumice.api.manifests import parse_documents
from pumice.api.wire import Json
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig
from pumice.plugins.preemption.reclaim import Reclaim
from pumice.plugins.yunikorn.preemption import Guarantee
from pumice.policy.devices import map_profiles
from pumice.policy.settings import Findings, Setting
from pumice.policy.volcano.compiler import compile_volcano
from pumice.policy.volcano.draft import Draft
from pumice.sim.whatif.changes import Configure

ACTIONS, PLUGINS = "actions", "plugins"
CONFORMANCE, DEFAULT_PREEMPTION, YUNIKORN_PREEMPTION = "conformance", "DefaultPreemption", "preemption.enabled"


def draft_of(configuration: Json) -> Draft:
    """Of a Volcano configuration that has been compiled before, and so has no errors."""
    [document] = parse_documents(msgspec.json.encode(configuration).decode(), "", configuration=True)
    return compile_volcano(Setting(document.value, document, Findings()))


def reconfigured(policy: Policy, change: Configure) -> Policy:
    if change.setting == DEFAULT_PREEMPTION:
        return map_profiles(policy, lambda profile: replace(profile, preempts=True))
    if change.setting == CONFORMANCE:
        return replace(policy, protections=tuple(use for use in policy.protections if use.plugin.name != CONFORMANCE))
    if change.setting == YUNIKORN_PREEMPTION:
        return _with_rule(policy, PluginConfig(Guarantee))
    if policy.source is None:  # reclaim is all that the default lacks
        return _with_rule(policy, PluginConfig(Reclaim))
    edited = _edited(policy.source.value, change)
    old, new = draft_of(policy.source.value).policy(), draft_of(edited).policy()
    # What presets have added or taken out stays so.
    evicting = [use for use in new.preemption_rules if use.plugin.evicts]
    return replace(
        policy,
        preemption_rules=(*evicting, *(use for use in policy.preemption_rules if not use.plugin.evicts)),
        job_order=(*new.job_order, *(use for use in policy.job_order if use not in old.job_order)),
        pods_by_priority=new.pods_by_priority,
        source=replace(policy.source, value=edited),
    )


def _with_rule(policy: Policy, rule: PluginConfig[Any]) -> Policy:
    rules = sorted((*policy.preemption_rules, rule), key=lambda use: not use.plugin.evicts)
    return replace(policy, preemption_rules=tuple(rules))


def _edited(configuration: Json, change: Configure) -> Json:
    edited = deepcopy(configuration)
    tiers = edited["tiers"] = edited.get("tiers") or []
    if change.setting == ACTIONS:
        edited[ACTIONS] += f", {change.value}"
    elif change.setting == PLUGINS:
        tiers.insert(0, {PLUGINS: [{"name": change.value}]})
    else:
        name, _, key = change.setting.partition(".")
        for plugin in (plugin for tier in tiers for plugin in (tier or {}).get(PLUGINS) or ()):
            if plugin["name"] == name:
                plugin[key] = change.value
        for action in edited.get("configurations") or ():
            if action["name"] == name:
                action["arguments"] = (action.get("arguments") or {}) | {key: change.value}
    return edited
