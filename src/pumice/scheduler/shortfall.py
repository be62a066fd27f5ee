"""How near a gang with a network topology or subgroups comes to starting, in words."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pumice.api.native_group import SameLabel
from pumice.api.pod import Pod
from pumice.api.pod_group import NetworkTopology
from pumice.api.wire import printable, show
from pumice.cluster.gangs import Gang
from pumice.cluster.network import Domain, Tree
from pumice.scheduler.arrangement import Arrangement, job_want
from pumice.scheduler.assembly import fill_want
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.domains import Domains
from pumice.scheduler.room import Want

_DOMAINS_TRIED = 3

WhyNoNode = Callable[[Pod, Domain], str]


def shortfall(chooser: Chooser, gang: Gang, pods: list[Pod], why: WhyNoNode, *, whole: bool) -> tuple[int, str]:
    """How many members the best domain would have standing, and if that is too few, why."""
    layout, cluster = gang.layout, chooser.cluster
    assert layout is not None
    if not pods or (whole and gang.is_ready):
        return gang.standing, ""
    arrangement, want = Arrangement(chooser, gang, None), job_want(chooser, gang, pods, whole=whole)
    domains = arrangement.domains
    with cluster.trial():
        if arrangement.place(pods, whole=whole):
            return gang.standing, ""
    best = -1, _no_domain(domains.tree, want, "Its pods")
    for domain in _roomiest(domains, want, domains.tree.top):
        with cluster.trial():
            if layout.policies:
                arrangement.fill(want, domain)
            else:
                fill_want(chooser, gang, want, pods, arrangement.inside(domain))
            if gang.standing <= best[0]:
                continue
            left = [pod for pod in pods if pod.uid not in gang.placements]
            room = f"room for {gang.standing} of the {_needed(gang, want)} pods that must start together"
            where = f"{_rule(want.topology, 'Its pods')} " if domain.name else ""
            if whole:
                where += f"The best, {domain!r}, has {room}. " if domain.name else f"There is {room}. "
            best = gang.standing, (where + _next(chooser, gang, arrangement, left, domain, why)) if left else ""
    return (gang.standing, best[1]) if best[0] < 0 else best


def bounds(chooser: Chooser, gang: Gang, pod: Pod) -> Domain | None:
    """The widest domain that is open to a pod, if the members that are already placed hold it to one."""
    layout, domains, widest = gang.layout, Domains(chooser, gang), None
    assert layout is not None
    subgroup = layout.subgroup_of(pod.labels)
    for key, topology in ((None, layout.topology), (subgroup, layout.topology_of(subgroup))):
        if topology is not None and key in layout.rows:
            allowed = domains.allowed(Want([pod], 1, {}, topology, layout.rows[key]), widest or domains.tree.top)
            widest = allowed[-1].domains[0] if allowed else widest
    return widest


def _needed(gang: Gang, want: Want) -> int:
    return max(gang.minimum.members, sum(want.anchors.values()) + want.least)


def _next(
    chooser: Chooser, gang: Gang, arrangement: Arrangement, left: list[Pod], outer: Domain, why: WhyNoNode
) -> str:
    """What stops the next pod, or the next subgroup."""
    layout, domains = gang.layout, arrangement.domains
    assert layout is not None
    grouped = layout.by_subgroup(left)
    subgroup = min(grouped, key=lambda each: (not (each and layout.lacks_subgroups(each[0])), -len(grouped[each])))
    if subgroup is None:
        return f"For the next, {why(grouped[None][0], outer)}"
    pods, lacks = grouped[subgroup], max(1, layout.lacks(subgroup) * chooser.places_gangs_whole)
    name = printable("/".join((layout.policies[subgroup[0]].name, *subgroup[1])))
    if len(pods) < lacks:
        return f"Subgroup {name} has only {len(pods)} of the {lacks} pods that must start together."
    want = Want(pods, lacks, {}, layout.topology_of(subgroup), dict(layout.rows.get(subgroup, {})))
    for domain in _roomiest(domains, want, outer)[:1]:
        with chooser.cluster.trial():
            fill_want(chooser, gang, want, pods, arrangement.inside(domain))
            missed = [pod for pod in pods if pod.uid not in gang.placements]
            room = f"Subgroup {name} has room for {len(pods) - len(missed)} of its {lacks} pods in {domain!r}, at best."
            return f"{room} For the next, {why(missed[0], domain)}" if missed else room
    return _no_domain(domains.tree, want, f"The pods of subgroup {name}")


def _roomiest(domains: Domains, want: Want, outer: Domain) -> list[Domain]:
    capacity = domains.room.capacity(domains.classes(want.pods))
    found = []
    for tier in domains.allowed(want, outer):
        most = capacity(tier)
        best = np.argsort(-most, kind="stable")[:_DOMAINS_TRIED].tolist()
        found += [(float(most[index]), tier.domains[index]) for index in best]
    # Of equals, the widest: it is where the pods may go, and so where the reasons are worth knowing.
    return [domain for _, domain in sorted(found, key=lambda each: (-each[0], -each[1].tier))[:_DOMAINS_TRIED]]


def _rule(topology: NetworkTopology | None, subject: str) -> str:
    if isinstance(topology, SameLabel):
        return f"{subject} must share a value of the node label {printable(topology.key)}."
    if topology is not None and topology.highest_tier_name:
        return f"{subject} must share a HyperNode of tier {show(topology.highest_tier_name)} or lower."
    if topology is not None and topology.highest_tier_allowed is not None:
        return f"{subject} must share a HyperNode of tier {topology.highest_tier_allowed} or lower."
    return f"{subject} must share a HyperNode."


def _no_domain(tree: Tree, want: Want, subject: str) -> str:
    if not tree.domains:
        fact = "No node has it." if isinstance(want.topology, SameLabel) else "No HyperNode holds any node."
    elif tree.limit(want.topology) < 0:
        fact = "No HyperNode has that tierName."
    else:
        fact = "None holds all of those that are already placed." if want.anchors else "There is none."
    return f"{_rule(want.topology, subject)} {fact}"
