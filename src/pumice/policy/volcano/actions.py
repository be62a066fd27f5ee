"""Volcano's actions, and its plugins that protect pods from those that evict."""

from __future__ import annotations

from collections.abc import Callable

from pumice.framework.profile import PluginConfig
from pumice.framework.sharing import Protection
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_AS_KUBE_SCHEDULER = "has no effect: nodes and victims are always chosen as kube-scheduler would"


def no_arguments(options: Options, draft: Draft) -> None:
    """For `enqueue` and `shuffle`: the plugins say what they go by."""


def preempt(options: Options, draft: Draft) -> None:
    for name in (
        "enableTopologyAwarePreemption",
        "topologyAwarePreemptWorkerNum",
        "minCandidateNodesPercentage",
        "minCandidateNodesAbsolute",
        "maxCandidateNodesAbsolute",
    ):
        options.dismiss(name, _AS_KUBE_SCHEDULER)
    error_cache(options, draft)


def error_cache(options: Options, draft: Draft) -> None:
    """The one argument of `allocate`, `backfill` and `reclaim`."""
    options.dismiss("predicateErrorCacheEnable", "has no effect: pumice's cache never changes an answer")


def gang_action(name: str) -> Callable[[Options, Draft], None]:
    def compile_action(options: Options, draft: Draft) -> None:
        options.dismiss("maxDomains", "has no effect: every domain is considered")
        if options.flag("allowWholeBundle", True):
            draft.takes_whole_gangs.add(name)

    return compile_action


def protection(plugin: type[Protection]) -> Callable[[Options, Draft], None]:
    def compile_plugin(options: Options, draft: Draft) -> None:
        switches = {name: options.switch(name) for name in ("enablePreemptable", "enableReclaimable")}
        if any(switches.values()):
            draft.protections.append(PluginConfig(plugin, origin=options.setting.origin))
            for name in (name for name, is_on in switches.items() if not is_on):
                options.setting[name].warn("has no effect alone: it protects from every action unless both are off")

    return compile_plugin
