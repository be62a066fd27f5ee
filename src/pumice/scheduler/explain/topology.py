"""How near a gang with a network topology or subgroups comes to starting, in words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pumice.api.native_group import SameLabel
from pumice.api.pod import Pod
from pumice.api.pod_group import NetworkTopology
from pumice.api.wire import printable, show
from pumice.cluster.gangs import Gang
from pumice.cluster.network import Domain, Tree
from pumice.framework.unit import PendingUnit
from pumice.scheduler.explain.obstacles import next_pod
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import fill_pod_set
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import place
from pumice.scheduler.placement.subgroups import TopologyPlacer

_DOMAINS_TRIED = 3


class Shortfall(NamedTuple):
    """How many of a gang's members there is room for, and if that is too few, why."""

    fits: int
    message: str = ""
    cause: str = ""  # a clause, if it is more than a lack of free resources


def shortfall(picker: NodePicker, unit: PendingUnit) -> Shortfall:
    """In the best domain."""
    gang, pods, cluster, picker = unit.gang, unit.pods, picker.cluster, picker.past_limits()
    assert gang is not None
    layout = gang.layout
    assert layout is not None
    if unit.is_minimum and gang.is_ready:
        return Shortfall(gang.ready_count)
    placer, pod_set = TopologyPlacer(picker, gang), PodSet.of(unit)
    domains = placer.domains
    with cluster.trial():
        if place(picker, unit).placements:
            return Shortfall(gang.ready_count)
    best = Shortfall(-1, *_no_domain(domains.tree, pod_set, "Its pods"))
    for domain in _roomiest(domains, pod_set, domains.tree.top):
        with cluster.trial():
            if layout.policies:
                placer.fill(pod_set, domain)
            else:
                fill_pod_set(picker, gang, pod_set, pods, placer.inside(domain))
            if gang.ready_count <= best.fits:
                continue
            left = [pod for pod in pods if pod.uid not in gang.placements]
            room = f"room for {gang.ready_count} of the {_needed(gang, pod_set)} pods that must start together"
            where = f"{_rule(pod_set.topology, 'Its pods')} " if domain.name else ""
            if unit.is_minimum:
                where += f"The best, {domain!r}, has {room}. " if domain.name else f"There is {room}. "
            message, cause = _next(picker, gang, placer, left, domain) if left else ("", "")
            best = Shortfall(gang.ready_count, message and where + message, cause)
    return best._replace(fits=gang.ready_count) if best.fits < 0 else best


def bounds(picker: NodePicker, gang: Gang, pod: Pod) -> Domain | None:
    """The widest domain that is open to a pod, if the members that are already placed hold it to one."""
    layout, domains, widest = gang.layout, Domains(picker, gang), None
    assert layout is not None
    subgroup = layout.subgroup_of(pod.labels)
    for key, topology in ((None, layout.topology), (subgroup, layout.topology_of(subgroup))):
        if topology is not None and key in layout.rows:
            allowed = domains.allowed(PodSet([pod], 1, {}, topology, layout.rows[key]), widest or domains.tree.top)
            widest = allowed[-1].domains[0] if allowed else widest
    return widest


def _needed(gang: Gang, pod_set: PodSet) -> int:
    return max(gang.minimum.members, sum(pod_set.anchors.values()) + pod_set.least)


def _next(picker: NodePicker, gang: Gang, placer: TopologyPlacer, left: list[Pod], outer: Domain) -> tuple[str, str]:
    """What stops the next pod, or the next subgroup: in sentences, and in a clause."""
    layout, domains = gang.layout, placer.domains
    assert layout is not None
    grouped = layout.by_subgroup(left)
    subgroup = min(grouped, key=lambda each: (not (each and layout.lacks_subgroups(each[0])), -len(grouped[each])))
    if subgroup is None:
        message, cause = next_pod(picker, grouped[None][0], outer)
        return f"For the next, {message}", cause
    pods, lacks = grouped[subgroup], max(1, layout.lacks(subgroup) * picker.cluster.places_gangs_whole)
    name = printable("/".join((layout.policies[subgroup[0]].name, *subgroup[1])))
    if len(pods) < lacks:
        few = f"{name} has only {len(pods)} of the {lacks} pods that must start together"
        return f"Subgroup {few}.", f"subgroup {few}"
    pod_set = PodSet(pods, lacks, {}, layout.topology_of(subgroup), dict(layout.rows.get(subgroup, {})))
    for domain in _roomiest(domains, pod_set, outer)[:1]:
        with picker.cluster.trial():
            fill_pod_set(picker, gang, pod_set, pods, placer.inside(domain))
            missed = [pod for pod in pods if pod.uid not in gang.placements]
            room = f"Subgroup {name} has room for {len(pods) - len(missed)} of its {lacks} pods in {domain!r}, at best."
            where = " in one network domain, and the best has" if domain.name else " together, and there is"
            fitting = len(pods) - len(missed) or "none"
            cause = f"subgroup {name} needs {lacks} pod{'s' * (lacks > 1)}{where} room for {fitting}"
            return (f"{room} For the next, {next_pod(picker, missed[0], domain)[0]}" if missed else room), cause
    return _no_domain(domains.tree, pod_set, f"The pods of subgroup {name}")


def _roomiest(domains: Domains, pod_set: PodSet, outer: Domain) -> list[Domain]:
    capacity = domains.room.capacity(domains.classes(pod_set.pods))
    found = []
    for tier in domains.allowed(pod_set, outer):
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


def _no_domain(tree: Tree, pod_set: PodSet, subject: str) -> tuple[str, str]:
    if not tree.domains:
        fact = "No node has it." if isinstance(pod_set.topology, SameLabel) else "No HyperNode holds any node."
    elif tree.limit(pod_set.topology) < 0:
        fact = "No HyperNode has that tierName."
    else:
        fact = "None holds all of those that are already placed." if pod_set.anchors else "There is none."
    rule = _rule(pod_set.topology, subject)
    return f"{rule} {fact}", f"{rule[0].lower()}{rule[1:-1]}, and {fact[0].lower()}{fact[1:-1]}"
