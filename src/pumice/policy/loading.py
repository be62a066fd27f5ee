"""From several configurations to one policy.

A Volcano configuration decides the order of work and whether gangs hold. Nodes are judged by scheduler name, as they
would be if both schedulers ran: a KubeSchedulerConfiguration speaks for its profiles' names, and Volcano for the rest.
A YuniKorn `queues.yaml` stands where a Volcano configuration would.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pumice.api.errors import InputError, Problem
from pumice.api.manifests import Document
from pumice.api.wire import show
from pumice.framework.policy import Policy, Source
from pumice.plugins.devices.settings import DeviceSettings
from pumice.policy.custom import with_custom_orders
from pumice.policy.defaults import DEFAULT_POLICY, DEFAULT_PRESETS
from pumice.policy.devices import with_devices
from pumice.policy.kube.compiler import NamedProfile, compile_kube
from pumice.policy.presets import apply_presets
from pumice.policy.settings import Findings, Setting
from pumice.policy.sources import Spelling, configurations
from pumice.policy.volcano.compiler import compile_volcano
from pumice.policy.volcano.draft import Draft
from pumice.policy.yunikorn.compiler import compile_yunikorn


def load_policy(sources: Sequence[str | Document]) -> tuple[Policy, list[Problem]]:
    """The policy that some `--config` values spell, and the warnings. Raises `InputError` with every error."""
    findings = Findings()
    given: dict[Spelling, list[Setting]] = {spelling: [] for spelling in Spelling}
    for source in sources or DEFAULT_PRESETS:
        for spelling, setting in configurations(source, findings):
            if all(setting.value != earlier.value for earlier in given[spelling]):
                given[spelling].append(setting)
    volcano = _one_draft(given[Spelling.VOLCANO])
    policy = _combine(volcano, _profiles(given[Spelling.KUBE]))
    if yunikorn := _yunikorn(given[Spelling.YUNIKORN], given[Spelling.VOLCANO]):
        policy = replace(yunikorn, profiles=policy.profiles)
    for setting in (*given[Spelling.VOLCANO], *given[Spelling.YUNIKORN])[:1]:
        policy = replace(policy, source=Source(setting.document.file, setting.value))
    policy = with_devices(policy, volcano.devices if volcano else DeviceSettings())
    policy = apply_presets(policy, given[Spelling.PRESETS])
    policy = with_custom_orders(_with_kueue_configuration(policy, given[Spelling.KUEUE]))
    if findings.errors:
        raise InputError(_in_file_order(findings.errors))
    return policy, _in_file_order(findings.warnings)


def _with_kueue_configuration(policy: Policy, settings: list[Setting]) -> Policy:
    if not settings:
        return policy
    from pumice.policy import kueue

    for later in settings[1:]:
        later.error(f"contradicts {settings[0].origin}: give only one of Kueue's Configurations")
    if (tree := policy.shares.plugin.name) != "kueue" and policy.defines_queues:
        settings[0].error(f"contradicts {tree}: both define the queue tree")
    return kueue.configured(policy if policy.defines_queues else kueue.with_kueue(policy), settings[0])


def _one_draft(settings: list[Setting]) -> Draft | None:
    for later in settings[1:]:
        later.error(f"contradicts {settings[0].origin}: give only one Volcano configuration")
    drafts = [compile_volcano(setting) for setting in settings]
    return drafts[0] if drafts else None


def _yunikorn(settings: list[Setting], volcano: list[Setting]) -> Policy | None:
    for later in settings[1:]:
        later.error(f"contradicts {settings[0].origin}: give only one queues.yaml")
    if settings and volcano:
        settings[0].error(f"contradicts {volcano[0].origin}: both say how queues share the cluster")
    return compile_yunikorn(settings[0]) if settings else None


def _profiles(settings: list[Setting]) -> dict[str, NamedProfile]:
    by_name: dict[str, NamedProfile] = {}
    for setting in settings:
        for each in compile_kube(setting):
            first = by_name.setdefault(each.name, each)
            if first.profile != each.profile:
                each.setting.error(f"contradicts {first.setting.origin}: both define the profile {show(each.name)}")
    return by_name


def _combine(volcano: Draft | None, named: dict[str, NamedProfile]) -> Policy:
    profiles = {name: each.profile for name, each in named.items()}
    if volcano is None:
        first = next(iter(profiles.values()), DEFAULT_POLICY.default_profile)
        return replace(DEFAULT_POLICY, default_profile=first, profiles=profiles)
    policy = volcano.policy()
    rival = named.get("volcano")
    if rival and volcano.node_tuning and rival.profile != policy.default_profile:
        volcano.node_tuning[0].error(f"contradicts {rival.setting.origin}: both say how to judge nodes for 'volcano'")
    return replace(policy, profiles=profiles)


def _in_file_order(problems: list[Problem]) -> list[Problem]:
    files = list(dict.fromkeys(problem.file for problem in problems))
    return sorted(dict.fromkeys(problems), key=lambda problem: (files.index(problem.file), problem.line or 0))
