"""The rules of HyperNodes, and of the parts of a PodGroup that refer to them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import DNS_NAME
from pumice.api.admission.placement_checks import check_selector
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.hyper_node import HyperNodeBody, MemberSelector
from pumice.api.patterns import compile_pattern
from pumice.api.pod_group import NetworkTopology, PodGroupSpec
from pumice.api.wire import Json, read_value, show

HYPER_NODE_FIELDS = top_level(
    "status",
    spec=fields(
        "tier tierName",
        members=fields("type", selector=fields("labelMatch", exactMatch=fields("name"), regexMatch=fields("pattern"))),
    ),
)


def check_hyper_node(manifest: Json) -> Iterator[FieldError]:
    members = read_value(manifest, HyperNodeBody).spec.members
    if not members:
        yield FieldError("spec.members", "must have at least one member")
    for index, member in enumerate(members):
        yield from _check_selector(member.selector, f"spec.members[{index}].selector")


def check_group_topology(spec: PodGroupSpec) -> Iterator[FieldError]:
    yield from check_network_topology(spec.network_topology, "spec.networkTopology")
    for index, policy in enumerate(spec.sub_group_policy):
        place = f"spec.subGroupPolicy[{index}]"
        if not policy.sub_group_size:
            yield FieldError(f"{place}.subGroupSize", "expected a whole number, 1 or more, got 0")
        yield from check_selector(policy.label_selector, f"{place}.labelSelector")
        yield from check_network_topology(policy.network_topology, f"{place}.networkTopology")


def check_network_topology(topology: NetworkTopology | None, field: str) -> Iterator[FieldError]:
    if topology is None:
        return
    if topology.mode not in ("", "hard", "soft"):
        yield FieldError(f"{field}.mode", f"expected hard or soft, got {show(topology.mode)}")
    if topology.highest_tier_allowed is not None and topology.highest_tier_name:
        yield FieldError(field, "must not specify 'highestTierAllowed' and 'highestTierName' simultaneously")


def _check_selector(selector: MemberSelector, field: str) -> Iterator[FieldError]:
    if sum(each is not None for each in (selector.exact_match, selector.regex_match, selector.label_match)) != 1:
        yield FieldError(field, "expected exactly one of exactMatch, regexMatch and labelMatch")
    if selector.exact_match is not None:
        yield from DNS_NAME.check(selector.exact_match.name, f"{field}.exactMatch.name")
    if selector.regex_match is not None:
        pattern, place = selector.regex_match.pattern, f"{field}.regexMatch.pattern"
        if not pattern:
            yield FieldError(place, "is required: expected a regular expression")
        try:
            compile_pattern(pattern)
        except re.error as error:
            yield FieldError(place, f"expected a regular expression, got {show(pattern)}: {error}")
    yield from check_selector(selector.label_match, f"{field}.labelMatch")
