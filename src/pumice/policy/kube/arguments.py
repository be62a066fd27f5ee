"""The arguments of kube-scheduler's plugins, with its defaults and its validation."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from pumice.api.admission.metadata import LABEL_KEY
from pumice.api.admission.placement_checks import check_node_term
from pumice.api.admission.pod_schema import SpreadConstraint
from pumice.api.admission.spelling import resource_warning
from pumice.api.constraints import PREFERRED, REQUIRED, NodeAffinity, Spread
from pumice.api.requests import is_extended, is_scalar
from pumice.api.selectors import NOTHING, NodeSelectorTerm, whole_number
from pumice.api.wire import Wire, show
from pumice.plugins.nodes.allocation import ALWAYS_SCORED, Strategy
from pumice.plugins.nodes.fit import IgnoredResources
from pumice.plugins.pods.affinity import AffinityWeights
from pumice.plugins.pods.spread import DefaultSpread
from pumice.plugins.volumes.binding import DEFAULT_TIMEOUT_SECONDS
from pumice.policy.settings import Percent, Setting

NO_FILTER_TIMEOUT = "has no effect: the search for devices is limited in steps, so that every machine answers alike"

NO_STORAGE_SCORE = "has no effect: as in Kubernetes 1.34 by default, nodes are not scored by their storage"
_HEAVIEST_PREFERENCE = 10_000  # a node's sum of them is multiplied by 100 in 32 bits


class Arguments(NamedTuple):
    """What a plugin's filter and its scorer are given. None stands for their defaults."""

    filter: Hashable = None
    scorer: Hashable = None


class _Args(Wire, frozen=True):
    """The fields that every plugin's arguments have."""

    api_version: str = ""
    kind: str = ""


class _Resource(Wire, frozen=True):
    """A resource that is scored, with its weight."""

    name: str
    weight: Percent = 0  # which means 1


class _Point(Wire, frozen=True):
    """A point of a scoring curve."""

    utilization: Percent = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class _Ratio(Wire, frozen=True):
    """A `requestedToCapacityRatio`."""

    shape: tuple[_Point, ...] = ()


class _Strategy(Wire, frozen=True):
    """A `scoringStrategy`."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[_Resource, ...] = ()
    requested_to_capacity_ratio: _Ratio | None = None


class _FitArgs(_Args, frozen=True):
    """The arguments of NodeResourcesFit."""

    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: _Strategy | None = None


class _BalanceArgs(_Args, frozen=True):
    """The arguments of NodeResourcesBalancedAllocation."""

    resources: tuple[_Resource, ...] = ()


class _NodeAffinityArgs(_Args, frozen=True):
    """The arguments of NodeAffinity."""

    added_affinity: NodeAffinity | None = None


class _SpreadArgs(_Args, frozen=True):
    """The arguments of PodTopologySpread."""

    defaulting_type: Literal["", "System", "List"] = ""
    default_constraints: tuple[SpreadConstraint, ...] = ()


class _PodAffinityArgs(_Args, frozen=True):
    """The arguments of InterPodAffinity."""

    hard_pod_affinity_weight: Percent = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _ClaimArgs(_Args, frozen=True):
    """The arguments of DynamicResources."""

    filter_timeout: str = ""


def claim_arguments(setting: Setting) -> Arguments:
    if (setting.parse(_ClaimArgs) or _ClaimArgs()).filter_timeout:
        setting["filterTimeout"].warn(NO_FILTER_TIMEOUT)
    return Arguments()


class _VolumeArgs(_Args, frozen=True):
    """The arguments of VolumeBinding."""

    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = DEFAULT_TIMEOUT_SECONDS
    shape: tuple[_Point, ...] = ()


class _PreemptionArgs(_Args, frozen=True):
    """The arguments of DefaultPreemption."""

    min_candidate_nodes_percentage: Percent = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


def preemption_arguments(setting: Setting) -> Arguments:
    given = setting.parse(_PreemptionArgs)
    if given and given != _PreemptionArgs(api_version=given.api_version, kind=given.kind):
        setting.warn("has no effect: every node is a candidate")
    return Arguments()


def no_arguments(setting: Setting) -> Arguments:
    if setting.value:
        setting.warn("has no effect: this plugin takes no arguments")
    return Arguments()


def fit_arguments(setting: Setting) -> Arguments:
    given = setting.parse(_FitArgs) or _FitArgs()
    for name, item in zip(given.ignored_resources, setting["ignoredResources"].items(), strict=False):
        item.reject(LABEL_KEY.check(name, ""))
        if not is_extended(name):
            item.warn("has no effect: only an extended resource, such as example.com/fpga, can be ignored")
    for group, item in zip(given.ignored_resource_groups, setting["ignoredResourceGroups"].items(), strict=False):
        if "/" in group:
            item.error(f"expected the part of a resource's name before the '/', got {show(group)}")
        else:
            item.reject(LABEL_KEY.check(group, ""))
    ignored = IgnoredResources(frozenset(given.ignored_resources), frozenset(given.ignored_resource_groups))
    strategy = _strategy(given.scoring_strategy, setting["scoringStrategy"]) if given.scoring_strategy else None
    return Arguments(None if ignored == IgnoredResources() else ignored, None if strategy == Strategy() else strategy)


def balance_arguments(setting: Setting) -> Arguments:
    given = setting.parse(_BalanceArgs) or _BalanceArgs()
    names: list[str] = []
    for resource, item in zip(given.resources, setting["resources"].items(), strict=False):
        _check_scored(resource.name, item["name"])
        if resource.name in names:
            item["name"].error(f"repeats {show(resource.name)}: keep one")
        if resource.weight > 1:
            item["weight"].error(f"expected 1, since resources are balanced as equals, got {resource.weight}")
        names.append(resource.name)
    return Arguments(scorer=None if names in ([], ["cpu", "memory"]) else tuple(names))


def node_affinity_arguments(setting: Setting) -> Arguments:
    added = (setting.parse(_NodeAffinityArgs) or _NodeAffinityArgs()).added_affinity
    if added is None:
        return Arguments()
    required, preferred = setting["addedAffinity"][REQUIRED], setting["addedAffinity"][PREFERRED]
    terms = added.required.node_selector_terms if added.required else ()
    if added.required and not terms:
        required.warn("has no terms, so no node matches it")
    for term, item in zip(terms, required["nodeSelectorTerms"].items(), strict=True):
        _check_term(term, item)
    for each, item in zip(added.preferred, preferred.items(), strict=True):
        _check_term(each.preference, item["preference"])
        if not 0 <= each.weight <= _HEAVIEST_PREFERENCE:
            item["weight"].error(f"expected a whole number from 0 to {_HEAVIEST_PREFERENCE}, got {each.weight}")
    return Arguments(added, added)


def spread_arguments(setting: Setting) -> Arguments:
    given = setting.parse(_SpreadArgs) or _SpreadArgs()
    spreads: dict[str, dict[str, Spread]] = {"DoNotSchedule": {}, "ScheduleAnyway": {}}
    for each, item in zip(given.default_constraints, setting["defaultConstraints"].items(), strict=False):
        item.reject(LABEL_KEY.check(each.topology_key, "topologyKey"))
        if each.label_selector is not None:
            item["labelSelector"].error("expected none: it is worked out from each pod's Services and controller")
        if each.match_label_keys:
            item["matchLabelKeys"].warn("has no effect on a default constraint")
        if each.topology_key in spreads[each.when_unsatisfiable]:
            item.error(f"repeats {show(each.topology_key)} with {each.when_unsatisfiable}: keep one")
        spreads[each.when_unsatisfiable][each.topology_key] = Spread(
            each.topology_key,
            each.max_skew,
            NOTHING,
            each.min_domains or 1,
            honors_affinity=each.node_affinity_policy == "Honor",
            honors_taints=each.node_taints_policy == "Honor",
        )
    if given.defaulting_type != "List":
        if given.default_constraints:
            setting["defaultingType"].error("expected List, since there are defaultConstraints")
        return Arguments()
    hard, soft = (tuple(each.values()) for each in spreads.values())
    defaults = DefaultSpread(hard, soft, is_system=False)
    return Arguments(defaults, defaults)


def pod_affinity_arguments(setting: Setting) -> Arguments:
    given = setting.parse(_PodAffinityArgs) or _PodAffinityArgs()
    weights = AffinityWeights(given.hard_pod_affinity_weight, given.ignore_preferred_terms_of_existing_pods)
    return Arguments(scorer=None if weights == AffinityWeights() else weights)


def volume_arguments(setting: Setting) -> Arguments:
    seconds = (setting.parse(_VolumeArgs) or _VolumeArgs()).bind_timeout_seconds
    if setting["shape"].given:
        setting["shape"].warn(NO_STORAGE_SCORE)
    return Arguments(None if seconds == DEFAULT_TIMEOUT_SECONDS else seconds)


def _strategy(given: _Strategy, setting: Setting) -> Strategy:
    for resource, item in zip(given.resources, setting["resources"].items(), strict=True):
        _check_scored(resource.name, item["name"])
    weights = tuple((each.name, each.weight or 1) for each in given.resources) or Strategy().weights
    ratio, place = given.requested_to_capacity_ratio, setting["requestedToCapacityRatio"]
    shape = tuple((point.utilization, point.score) for point in ratio.shape) if ratio else ()
    wants_shape = given.type == "RequestedToCapacityRatio"
    if not shape and (wants_shape or ratio):
        place["shape"].error("is required: expected at least one point")
    for before, point, item in zip(shape, shape[1:], place["shape"].items()[1:], strict=False):
        if point[0] <= before[0]:
            item["utilization"].error(f"expected more than the {before[0]} before it, got {point[0]}")
    if shape and not wants_shape:
        place.warn(f"has no effect with the type {given.type}")
    return Strategy(given.type, weights, shape if wants_shape else ())


def _check_scored(resource: str, setting: Setting) -> None:
    if doubt := resource_warning(resource):
        setting.warn(doubt)
    elif resource not in ALWAYS_SCORED and not is_scalar(resource):
        setting.warn(f"has no effect: {show(resource)} is not a resource that is scored")


def _check_term(term: NodeSelectorTerm, setting: Setting) -> None:
    setting.reject(check_node_term(term, "", any_values=False))
    for each, item in zip(term.match_expressions, setting["matchExpressions"].items(), strict=True):
        if each.operator in ("Gt", "Lt") and any(whole_number(value) is None for value in each.values):
            item["values"].error(f"expected a whole number with {each.operator}, got {show(each.values)}")
