"""HyperNodes: nodes, or other HyperNodes, that share a switch."""

from __future__ import annotations

from typing import Literal

from pumice.api.objects import Resource
from pumice.api.pod_group import Count
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire

ALLOCATED_ANNOTATION = "volcano.sh/job-allocated-hypernode"


class ExactMatch(Wire, frozen=True):
    """Selects a member by its name."""

    name: str = ""


class RegexMatch(Wire, frozen=True):
    """Selects members by a pattern for their names."""

    pattern: str = ""


class MemberSelector(Wire, frozen=True):
    """One of the three ways to select a HyperNode's members."""

    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(Wire, frozen=True):
    """An entry of a HyperNode's `members`."""

    type: Literal["Node", "HyperNode"]
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Wire, frozen=True):
    """A HyperNode's `spec`."""

    tier: Count
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNodeStatus(Wire, frozen=True):
    """A HyperNode's `status`."""

    node_count: int | None = None


class HyperNodeBody(Wire, frozen=True):
    """A HyperNode."""

    spec: HyperNodeSpec
    status: HyperNodeStatus = HyperNodeStatus()


HyperNode = Resource[HyperNodeBody]
