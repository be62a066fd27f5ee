"""Volcano's `network-topology-aware`. Jobs' limits hold without it: it says how domains are filled."""

from __future__ import annotations

from pumice.api.admission.spelling import resource_warning
from pumice.api.wire import show
from pumice.framework.policy import DomainChoice
from pumice.framework.profile import PluginConfig
from pumice.plugins.topology.packing import DomainPacking, Packing
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_BINPACK = "hypernode.binpack"
_FADING = 0.8
_MOST_FADING = 100


def network_topology_aware(options: Options, draft: Draft) -> None:
    keys = {"cpu": f"{_BINPACK}.cpu", "memory": f"{_BINPACK}.memory"}
    for name in filter(None, map(str.strip, options.text(f"{_BINPACK}.resources").split(","))):
        keys.setdefault(name, f"{_BINPACK}.resources.{name}")
        if doubt := resource_warning(name):
            options.argument(f"{_BINPACK}.resources").warn(doubt)
    weights = tuple((name, weight) for name, key in keys.items() if (weight := options.weight(key, 1)))
    trials = max(1, options.whole_number("hypernode.gradient.evict.max-hypernodes", DomainChoice.eviction_trials))
    draft.domain_choice = DomainChoice(weights if options.switch("enabledHyperNodeOrder") else (), trials)
    options.dismiss_switch("enabledHyperNodeGradient", "has no effect: a job's network topology is always heeded")
    weight, packing = options.weight("weight", 1), Packing(weights, _fading(options))
    packs = options.flag(f"{_BINPACK}.normal-pod.enable", True)
    if options.switch("enableNodeOrder") and packs and weight:
        draft.scorers.append(PluginConfig(DomainPacking, packing, weight, options.setting.origin))


def _fading(options: Options) -> float:
    argument = options.argument(f"{_BINPACK}.normal-pod.fading")
    if type(argument.value) in (int, float) and 0 <= argument.value <= _MOST_FADING:
        return float(argument.value)
    if argument.given:
        argument.warn(f"expected a number from 0 to {_MOST_FADING}, got {show(argument.value)}: using {_FADING}")
    return _FADING
