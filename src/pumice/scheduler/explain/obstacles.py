"""What stands in a unit's way, in words: its queue, the nodes, and the room that is reserved for others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pumice.api.node_flavor import is_by_flavor, split_flavor
from pumice.api.pod import Pod
from pumice.api.quantity import spell
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import JOBS, UsageView
from pumice.cluster.reservations import PodReservation, Reservation
from pumice.framework.runtime import PodClass
from pumice.framework.unit import Blocked, PendingUnit
from pumice.framework.verdicts import Rejection, rejections, unavailable_message
from pumice.plugins.nodes.fit import ResourceFit
from pumice.scheduler.admission import sentence
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.flavors import limits_by_flavor
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import place
from pumice.scheduler.scheduler import Scheduler

_MOST_QUOTED = 3
_MOST_CAUSES = 2
_PLAIN_REASONS = {
    "TaintToleration": "node(s) are tainted",
    "NodeUnschedulable": "node(s) are cordoned",
    "NodeAffinity": "node(s) are outside its node selector or affinity",
}


@dataclass(frozen=True)
class Preemption:
    """Where a pod would go, and who would be evicted for it."""

    node: str
    victims: list[str]  # NAMESPACE/NAME


def queue_objection(picker: NodePicker, unit: PendingUnit) -> str:
    """What a job's queue, or another of its accounts, has against its taking so much more."""
    job, pod = unit.job, unit.pod
    if job.queue.problem:
        return sentence(job.queue.problem)
    view = UsageView.ACTUAL if pod is not None and pod.status.nominated_node else UsageView.CAUTIOUS
    if excess := job.excess(unit.demand, view):
        if excess.resource == JOBS:
            return f"Its application has yet to start, and {excess}."
        needed = f"{spell(excess.resource, dict(unit.demand)[excess.resource])} {excess.resource}"
        return _quoting(f"It needs {needed}, and {excess.told_to(job.queue)}.", reserved_quota(unit))
    hold = unit.cluster.reservations.quota_holds.get(job.queue)
    if hold and pod and (excess := hold.excess(pod, picker.sure_demand(unit))):
        held = f"{spell(excess.resource, hold.amounts[excess.resource])} {excess.resource}"
        return f"Of the limit of {job.queue.title}, {held} is {hold.reason_for(pod)}."
    return _flavor_objection(picker, unit) if unit.cluster.flavors.in_use and unit.pods else ""


def _flavor_objection(picker: NodePicker, unit: PendingUnit) -> str:
    """Nothing for one pod that has quota on some flavor: the reasons of the nodes tell it about the others."""
    sets = [each for tier in picker.flavors_for(unit) for each in tier]
    limits = list(limits_by_flavor(unit, sets).values())
    has_quota_elsewhere = len(limits) < len(sets)
    if not limits or (has_quota_elsewhere and len(unit.pods) == 1):
        return ""
    if len(sets) > 1 or unit.pods[0].uid in unit.cluster.reservations.by_uid:  # it may mix them, or have quota reserved
        with unit.cluster.trial():
            result = place(picker, unit)
        if not isinstance(result, Blocked) or not any(is_by_flavor(each.resource) for each in result.limits):
            return ""
    resource = split_flavor(limits[0].resource)[0]
    needed = spell(resource, dict(unit.demand)[resource])
    passed = list(dict.fromkeys(each.told_to(unit.job.queue) for each in limits))
    others = " The other flavors have too little room." if has_quota_elsewhere else ""
    return f"It needs {needed} {resource}, and {', and '.join(passed[:_MOST_QUOTED])}.{others}"


def reserved_quota(unit: PendingUnit) -> list[Reservation]:
    """The reservations that alone keep a unit from being within its limits."""
    job, table = unit.job, unit.cluster.reservations
    if not (excess := job.excess(unit.demand, UsageView.CAUTIOUS)):
        hold = table.quota_holds.get(job.queue)
        return [hold] if hold and unit.pod and hold.excess(unit.pod, unit.demand) else []
    if job.excess(unit.demand, UsageView.ACTUAL):
        return []
    return [each for each in table.by_uid.values() if excess.account in each.accounts and each.owner != unit.owner]


def held_for(cluster: Cluster, owner: str | Gang) -> str:
    """A sentence to add for the pod, by UID, or the gang for which nodes are held."""
    return "".join(f" {hold.notice}" for hold in cluster.reservations.node_holds if hold.owner == owner)


def nodes_requested(scheduler: Scheduler, unit: PendingUnit) -> str:
    """A sentence to add for a gang that gets its nodes by a request to the autoscaler."""
    return "".join(f" {note}" for hook in scheduler.hooks.nodes_requested if (note := hook(unit)))


def followed_by(message: str, note: str) -> str:
    """kube-scheduler's message for a cluster with no nodes has no full stop."""
    return f"{message.removesuffix('.')}.{note}" if message and note else message


def why_no_node(picker: NodePicker, pod: Pod, domain: Domain | None = None) -> str:
    """kube-scheduler's message for a pod that fits nowhere, and the reservations that it does not name."""
    found, reserved = rejections_of(picker, pod, domain)
    return _quoting(unavailable_message(picker.pod_class(pod), found, picker.cluster.nodes.count), reserved)


def next_pod(picker: NodePicker, pod: Pod, domain: Domain | None = None) -> tuple[str, str]:
    """The message of `why_no_node`, and the clause of `beyond_room`."""
    found, reserved = rejections_of(picker, pod, domain)
    message = _quoting(unavailable_message(picker.pod_class(pod), found, picker.cluster.nodes.count), reserved)
    return message, beyond_room(picker, pod, found, reserved)


def beyond_room(picker: NodePicker, pod: Pod, found: list[Rejection], reserved: Iterable[Reservation]) -> str:
    """A clause on what keeps a pod off nodes that do have room for it, if there are any."""
    pod_class = picker.pod_class(pod)
    if holder := next((each for each in reserved if each.owner is not picker.cluster.gang_of(pod)), None):
        return f"room is held for {holder.job.obj!r}"
    if pod_class.refusal:
        return pod_class.refusal[1]
    has_room = picker.cluster.shared(Capacity).by_resources(dict(pod_class.amounts), slice(None)) > 0
    counts: Counter[tuple[str, str]] = Counter()
    for each in (each for each in found if each.plugin != ResourceFit.name):
        counts[each.plugin, _PLAIN_REASONS.get(each.plugin, each.reason)] += int((each.nodes & has_room).sum())
    # Filters run in order, so the last reasons are those of the nodes that came nearest.
    nearest = [*(+counts).items()][: -_MOST_CAUSES - 1 : -1]
    of_devices = {plugin.name for plugin, _ in pod_class.allocators}  # which are part of the room that it needs
    clauses = [_of_nodes(count, why, with_room=plugin not in of_devices) for (plugin, why), count in nearest]
    return ", and ".join(clauses)


def _of_nodes(count: int, reason: str, *, with_room: bool) -> str:
    nodes = "1 node" if count == 1 else f"{count:,} nodes"
    if not reason.startswith("node(s) "):
        reason = f"node(s) are ruled out ({reason})"
    verb, _, rest = reason.removeprefix("node(s) ").partition(" ")
    verb = {"are": "is", "were": "was"}.get(verb, verb) if count == 1 else verb
    return f"{nodes}{' with room' * with_room} {verb} {rest}"


def _quoting(message: str, reservations: Iterable[Reservation]) -> str:
    """A hold is left out, since its own reason names its owner."""
    sentences = dict.fromkeys(each.description for each in reservations if isinstance(each, PodReservation))
    return " ".join([message, *list(sentences)[:_MOST_QUOTED]])


def pod_class_within(picker: NodePicker, pod: Pod, domain: Domain | None) -> PodClass:
    cluster, pod_class = picker.cluster, picker.pod_class(pod)
    if cluster.flavors.in_use:
        pod_class = picker.within_flavor_limits(pod, pod_class, cluster.job_of(pod, cluster.gang_of(pod)))
    return pod_class if domain is None else picker.cluster.shared(Capacity).confine(pod_class, domain)


def rejections_of(
    picker: NodePicker, pod: Pod, domain: Domain | None
) -> tuple[list[Rejection], dict[Reservation, list[int]]]:
    """Why each node is rejected, and the reservations that keep the pod off the rows that it fits."""
    cluster, table = picker.cluster, picker.cluster.nodes
    found = rejections(pod_class_within(picker, pod, domain), Nodes(table))
    is_rejected = np.logical_or.reduce([Nodes(table).none(), *(each.nodes for each in found)])
    rows = {table.row_of[name] for name in cluster.reservations.on_node if name in table.row_of}
    rows.update(row for hold in cluster.reservations.node_holds for row in hold.rows)
    if closed := picker.closed_by_nominees(pod):
        rows.update(np.flatnonzero(closed.rows).tolist())
    ahead = {row: picker.reserved_ahead(pod, row) for row in sorted(rows, key=table.names.__getitem__)}
    with_reserved = _rejections_with(picker, pod, domain, {row: each for row, each in ahead.items() if each})
    is_full = np.logical_or.reduce([Nodes(table).none(), *(each.nodes for each in with_reserved)])
    found = [Rejection(each.plugin, each.reason, each.nodes & ~is_full) for each in found] if with_reserved else found
    found += with_reserved
    reserved: dict[Reservation, list[int]] = {}
    kept: dict[tuple[str, str], list[int]] = {}
    for row in [row for row in ahead if not is_rejected[row]]:
        if is_full[row]:
            for each in ahead[row]:
                reserved.setdefault(each, []).append(row)
        elif reservation := picker.blocking(pod, row):
            reserved.setdefault(reservation, []).append(row)
            kept.setdefault((reservation.plugin, reservation.reason_for(pod)), []).append(row)
    found += [Rejection(*why, Nodes(table).among(kept[why])) for why in sorted(kept)]
    return [rejection for rejection in found if rejection.nodes.any()], reserved


def _rejections_with(
    picker: NodePicker, pod: Pod, domain: Domain | None, ahead: dict[int, list[PodReservation]]
) -> list[Rejection]:
    """As in kube-scheduler, the filters give their reasons for a node as if the pods reserved on it were there.

    One trial does for all the nodes whose reserved pods have no bearing on the others.
    """
    cluster, pod_class = picker.cluster, picker.pod_class(pod)

    def reaches_far(each: PodReservation) -> bool:
        spec = each.pod.spec
        return bool(spec.terms or spec.claims or spec.volumes) or pod_class.concerned_by([each.pod])

    apart = {row: [row] for row, reservations in ahead.items() if any(map(reaches_far, reservations))}
    rejected_rows: dict[tuple[str, str], list[int]] = {}
    for rows in filter(None, ([row for row in ahead if row not in apart], *apart.values())):
        with cluster.trial() as trial:
            for row in rows:
                picker.assume(trial, ahead[row], row)
            nodes = Nodes(cluster.nodes, np.array(rows))
            for each in rejections(pod_class_within(picker, pod, domain), nodes):
                rejected_rows.setdefault((each.plugin, each.reason), []).extend(
                    nodes.row_numbers()[each.nodes].tolist()
                )
    return [Rejection(*why, Nodes(cluster.nodes).among(rows)) for why, rows in rejected_rows.items()]


def would_evict(scheduler: Scheduler, unit: PendingUnit) -> Preemption | None:
    """What the scheduler would do, limits included. The node is that of the first pod."""
    plan = None if unit.job.queue.problem else scheduler.preemptor.would_start(unit)
    if plan is None or not plan.victims:
        return None
    node = scheduler.cluster.nodes.names[plan.placements[0].row]
    return Preemption(node, sorted(victim.pod.key for victim in plan.victims))
