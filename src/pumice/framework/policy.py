"""The one frozen policy to which every spelling of a configuration is compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pumice.api.extender import Extender
from pumice.api.load import LoadSource
from pumice.api.objects import Kind
from pumice.framework.periodic import Periodic
from pumice.framework.profile import PluginConfig, Profile
from pumice.framework.sharing import Gate, JobOrder, MemberOrder, PreemptionRule, Protection, Shares

MAX_TOTAL_WEIGHT = 20_000_000
"""Scores are summed in 32 bits."""


@dataclass(frozen=True)
class AdmissionRules:
    """What a group's `minResources` are held against."""

    by_limits: bool = False  # those of its queue
    overcommit: float | None = None  # the cluster, times this
    lets_cluster_grow: bool = False  # a gang that lacks nodes is admitted, so that an autoscaler sees its pods
    spares_whole_gangs: bool = False  # only a group whose pods come in stages, as Spark's do, must wait for room
    gates: tuple[PluginConfig[Gate], ...] = ()


@dataclass(frozen=True)
class DomainChoice:
    """How a gang chooses among the network domains of a tier."""

    weights: tuple[tuple[str, int], ...] | None = None  # of the resources in its fill; None: all that are asked for
    eviction_trials: int = 8  # how many get a real plan when room must be made


@dataclass(frozen=True)
class Source:
    """The Volcano configuration or the `queues.yaml` that a policy was compiled from."""

    file: str
    value: Any  # as it was written, so that `explain` can try it with one setting changed


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A compiled configuration: which plugins and features are on, with their settings."""

    default_profile: Profile  # for a pod whose scheduler name has none of its own
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    shares: PluginConfig[Shares]
    admission: AdmissionRules | None = None  # with none, every group in an open queue is admitted
    job_order: tuple[PluginConfig[JobOrder], ...] = ()
    pods_by_priority: bool = True
    member_order: PluginConfig[MemberOrder] | None = None
    gangs: bool = True  # otherwise a group's pods are placed one by one
    preemption_rules: tuple[PluginConfig[PreemptionRule], ...] = ()  # tried in this order for a job that finds no room
    protections: tuple[PluginConfig[Protection], ...] = ()
    patience: float | None = None  # if given, room is held for a blocked job, so long for a pod whose end is unknown
    half_life: float | None = None  # if given, a queue's past use lowers its rank, and fades by half in so many seconds
    goodput: bool = False  # lost work counts in the choice of victims, and pods may be moved
    checkpoint_wait: float = 0  # the most seconds for which a preemptor waits for its victims' next checkpoints
    periodics: tuple[PluginConfig[Periodic], ...] = ()
    load_source: LoadSource | None = None
    over_quota_rule: PluginConfig[PreemptionRule] | None = None  # who may be evicted from a queue above its limit
    placeholders: bool = False  # room is held for the task groups of applications
    defines_queues: bool = False  # the tree comes from the configuration, and no Queue object is needed
    scheduler_names: tuple[str, ...] = ()  # served by default, besides pumice's own
    kinds: tuple[Kind[Any], ...] = ()  # those that are read from a cluster only under this policy
    domain_choice: DomainChoice = DomainChoice()
    node_selector: frozenset[tuple[str, str]] = frozenset()  # if any, a node with none of these labels does not exist
    source: Source | None = field(default=None, compare=False)

    def served_names(self, chosen: Sequence[str]) -> frozenset[str]:
        """The scheduler names to answer to on a cluster: those of `--scheduler-name`, if there are any."""
        return frozenset(chosen or ("volcano", "pumice", *self.scheduler_names))

    @property
    def extenders(self) -> list[Extender]:
        profiles = self.default_profile, *self.profiles.values()
        return list(dict.fromkeys(each for profile in profiles for each in profile.extenders))
