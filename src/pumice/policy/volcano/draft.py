"""The policy that a Volcano configuration builds up, an action or a plugin at a time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pumice.api.extender import Extender
from pumice.api.load import LoadSource
from pumice.framework.periodic import Periodic
from pumice.framework.plugin import Filter, RelativeScorer, Scorer
from pumice.framework.policy import AdmissionRules, DomainChoice, Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.framework.sharing import JobOrder, MemberOrder, PreemptionRule, Protection, Shares
from pumice.plugins.devices.settings import HAMI_ONLY, DeviceSettings
from pumice.plugins.nodes.fit import ResourceFit
from pumice.plugins.nodes.node_name import NodeName
from pumice.plugins.nodes.tdm import PreemptOutsideZones
from pumice.plugins.preemption.preempt import Preempt, Preemption, PreemptWithinJob
from pumice.plugins.preemption.reclaim import Reclaim, Reclamation
from pumice.plugins.queues.volcano_queues import Unshared
from pumice.policy.kube.registry import PLUGINS
from pumice.policy.settings import Setting
from pumice.policy.volcano.options import Options

_KUBE_ORDER = {name: index for index, name in enumerate(PLUGINS)}


@dataclass
class Draft:
    """A policy under construction. It starts as a configuration with no plugins would leave it."""

    actions: list[str] = field(default_factory=list)
    filters: list[PluginConfig[Filter[Any]]] = field(
        default_factory=lambda: [PluginConfig(NodeName), PluginConfig(ResourceFit)]
    )
    scorers: list[PluginConfig[Scorer[Any] | RelativeScorer[Any]]] = field(default_factory=list)
    node_tuning: list[Setting] = field(default_factory=list)  # where it departs from kube-scheduler's view of nodes
    extenders: tuple[Extender, ...] = ()
    devices: DeviceSettings = HAMI_ONLY
    gangs: bool = False
    shares: PluginConfig[Shares] | None = None
    admission: AdmissionRules = field(default_factory=AdmissionRules)
    job_order: list[PluginConfig[JobOrder]] = field(default_factory=list)
    pods_by_priority: bool = False
    member_order: PluginConfig[MemberOrder] | None = None
    victim_voters: dict[str, int] = field(default_factory=dict)  # the tier of each plugin that votes on preemption
    preempt_spares_gangs: bool = False
    reclaim_spares_gangs: bool = False
    takes_whole_gangs: set[str] = field(default_factory=set)  # the gang actions that may
    ancestor_levels: int = 0
    domain_choice: DomainChoice = field(default_factory=DomainChoice)
    reservations: list[PluginConfig[PreemptionRule]] = field(default_factory=list)
    protections: list[PluginConfig[Protection]] = field(default_factory=list)
    periodics: list[PluginConfig[Periodic]] = field(default_factory=list)
    has_metrics: bool = False
    load_periods: set[int] = field(default_factory=set)  # the seconds over which plugins want loads averaged
    load_source: LoadSource | None = None

    def add_filter(self, options: Options, plugin: type[Filter[Any]], args: Hashable = None) -> None:
        if options.switch("enablePredicate"):
            self.filters.append(PluginConfig(plugin, args, origin=options.setting.origin))

    def add_scorer(
        self, options: Options, plugin: type[Scorer[Any] | RelativeScorer[Any]], args: Hashable = None, weight: int = 1
    ) -> None:
        if options.switch("enableNodeOrder") and weight:
            self.scorers.append(PluginConfig(plugin, args, weight, options.setting.origin))

    def add_job_order(self, options: Options, plugin: type[JobOrder], args: Hashable = None) -> None:
        if options.switch("enableJobOrder"):
            self.job_order.append(PluginConfig(plugin, args, origin=options.setting.origin))

    def policy(self) -> Policy:
        # Reasons come in kube-scheduler's order whatever the tiers, and those of Volcano's own filters last.
        filters = sorted(self.filters, key=lambda use: _KUBE_ORDER.get(use.plugin.name, len(_KUBE_ORDER)))
        return Policy(
            default_profile=Profile(tuple(filters), tuple(self.scorers), self.extenders),
            shares=self.shares or PluginConfig(Unshared),
            admission=self.admission if "enqueue" in self.actions else None,
            job_order=tuple(self.job_order),
            pods_by_priority=self.pods_by_priority,
            member_order=self.member_order,
            gangs=self.gangs,
            domain_choice=self.domain_choice,
            preemption_rules=(
                *dict.fromkeys(use for name in self.actions for use in self.preemption_rules(name)),
                *self.reservations,
            ),
            protections=tuple(self.protections),
            periodics=tuple(self.periodics),
            load_source=self.load_source,
        )

    def preemption_rules(self, action: str) -> Iterator[PluginConfig[PreemptionRule]]:
        """What an action may take. The gang actions go by priority and share, whatever the plugins' switches."""
        spares_gangs = action not in self.takes_whole_gangs
        if action == "preempt":
            # The voters of one tier must agree. If they find no victims the next tier is asked, but a veto is final.
            for tier in sorted(set(self.victim_voters.values())):
                voters = {name for name, own in self.victim_voters.items() if own == tier}
                rules = Preemption("priority" in voters, "drf" in voters, self.preempt_spares_gangs, like_for_like=True)
                yield PluginConfig(PreemptOutsideZones if "tdm" in voters else Preempt, rules)
                if "tdm" in voters:
                    break
                if "priority" in voters:
                    yield PluginConfig(PreemptWithinJob)
        elif action == "gangpreempt":
            yield PluginConfig(Preempt, Preemption(spares_gangs=spares_gangs))
        elif action in ("reclaim", "gangreclaim") and self.shares is not None:
            spares_gangs = self.reclaim_spares_gangs if action == "reclaim" else spares_gangs
            yield PluginConfig(Reclaim, Reclamation(spares_gangs, self.ancestor_levels))
