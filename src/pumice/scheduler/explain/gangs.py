"""Why a gang can or cannot start. Its trials are thrown away."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pumice.api.native_group import WorkloadReference
from pumice.api.pod import Pod
from pumice.api.wire import show
from pumice.cluster.gangs import Gang, role_of
from pumice.framework.unit import PendingUnit
from pumice.scheduler.admission import sentence
from pumice.scheduler.explain.obstacles import (
    followed_by,
    held_for,
    next_pod,
    nodes_requested,
    queue_objection,
    would_evict,
)
from pumice.scheduler.explain.summary import summarise
from pumice.scheduler.explain.topology import Shortfall, shortfall
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.gang import fill_minimum, fit_in_any_order, orders_to_try, place_by_search, pod_placer
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.scheduler import Scheduler


@dataclass(frozen=True)
class GroupExplanation:
    """Whether a gang could start, and what is in its way."""

    namespace: str
    name: str
    queue: str
    needs: int
    fits: int
    blocked_by: tuple[str, ...]  # of "group", "queue", "quota", "admission", "pods", "gates", "wait" and "nodes"
    message: str
    victims: tuple[str, ...] = ()  # NAMESPACE/NAME: the pods that would be evicted so that it can start
    summary: str = ""  # the message in one line
    short_form: str = ""  # for a condition: the summary, and what kube-scheduler would say of the next pod


def explain_gang(scheduler: Scheduler, gang: Gang, planned: Sequence[Pod] = ()) -> GroupExplanation:
    """Considers a gang alone, with its waiting pods and any `planned` ones that are yet to be made."""
    namespace, _, name = gang.key[1].partition("/")
    needs = gang.minimum.members
    pods = sorted([*gang.candidates, *planned], key=scheduler.order.of_member)
    fits, lack_of_room, cause = _room_for(scheduler.picker, gang, pods)
    lack_of_room = lack_of_room and lack_of_room + held_for(scheduler.cluster, gang)
    obstacles = obstacles_before_nodes(scheduler, gang, pods) | ({"nodes": lack_of_room} if lack_of_room else {})
    queue = gang.job.queue.name if gang.job else "default"
    summary = summarise(scheduler.picker, gang, pods, fits, obstacles, cause)
    short_form = summary and f"{sentence(summary)} {lack_of_room.removeprefix(_room(fits, needs))}".rstrip()
    found = GroupExplanation(
        namespace, name, queue, needs, min(fits, needs), tuple(obstacles), " ".join(obstacles.values())
    )
    return replace(found, summary=summary, short_form=short_form)


def explain_gang_with_victims(scheduler: Scheduler, gang: Gang, planned: Sequence[Pod] = ()) -> GroupExplanation:
    found = explain_gang(scheduler, gang, planned)
    if found.blocked_by == ("nodes",) and (unit := scheduler.updates.unit_of(gang)):
        found = replace(found, message=followed_by(found.message, nodes_requested(scheduler, unit)))
    if not found.blocked_by or not {"nodes", "queue"}.issuperset(found.blocked_by) or gang.job is None:
        return found
    pods = sorted(
        [pod for pod in (*gang.waiting.values(), *planned) if not pod.spec.gates], key=scheduler.order.of_member
    )
    if not pods:
        return found
    preemption = would_evict(scheduler, PendingUnit.of_gang(scheduler.cluster, gang, pods))
    if not preemption:
        return found
    # It does not wait for the pods on any nodes that are held for it.
    message = found.message.replace(held_for(scheduler.cluster, gang), "")
    return replace(found, message=message, victims=tuple(preemption.victims))


def obstacles_before_nodes(scheduler: Scheduler, gang: Gang, pods: list[Pod]) -> dict[str, str]:
    """What keeps a gang from being tried at all, in a sentence for each."""
    if gang.job is None:
        if named := WorkloadReference.of(gang.key[1]):
            return {"group": f"There is no Workload {named.name} with a pod group named {show(named.pod_group)}."}
        return {"group": f"PodGroup {gang.key[1]} does not exist."}
    obstacles = {}
    if not scheduler.admission.has_admitted(gang) and (
        objection := scheduler.admission.objection(gang, scheduler.cluster.now)
    ):
        obstacles[objection.cause] = objection.message
    elif not gang.is_ready:
        unit = PendingUnit.of_gang(scheduler.cluster, gang, pods)
        if message := queue_objection(scheduler.picker, unit):
            obstacles["queue"] = message
        elif pods and (wait := scheduler.hooks.wait_for(unit)):
            obstacles["wait"] = wait.message
    gated = [pod for pod in pods if pod.spec.gates]
    if not gang.could_start_with(pods):
        obstacles["pods"] = _too_few(gang, pods)
    elif gated and not gang.could_start_with([pod for pod in pods if not pod.spec.gates]):
        gates = ", ".join(sorted({gate for pod in gated for gate in pod.spec.gates}))
        obstacles["gates"] = f"Scheduling gates hold {len(gated)} of its pods: {gates}."
    return obstacles


def _too_few(gang: Gang, pods: list[Pod]) -> str:
    if (count := gang.ready_count + len(pods)) < gang.minimum.members:
        if gang.minimum.members == 1:
            return "It has no pods."
        some = f"only {count}" if count else "none"
        return f"It has {some} of the {gang.minimum.members} pods that must start together."
    if gang.layout and (short := gang.layout.shortfall(pods)):
        return f"It has the pods for {short[1]} of the {short[2]} subgroups of {show(short[0])} that it needs."
    roles = Counter(map(role_of, pods))
    role = next(role for role in gang.minimum.roles if roles[role] < gang.lacks(role))
    count = gang.ready_by_role[role] + roles[role]
    return f"Task {role} has only {count} of the {gang.minimum.roles[role]} pods that it needs."


def _room(fits: int, needs: int) -> str:
    return f"There is room for {fits} of the {needs} pods that must start together. " if needs > 1 else ""


def _room_for(picker: NodePicker, gang: Gang, pods: list[Pod]) -> Shortfall:
    """How much of the minimum there is room for, and if not for all of it that exists, why."""
    if pods and fit_in_any_order(picker, pods):
        picker = picker.first_fit()
    if gang.layout is not None:
        if not pods:
            return Shortfall(gang.ready_count)
        return shortfall(picker, PendingUnit.of_gang(picker.cluster, gang, pods))
    best, place = Shortfall(-1), pod_placer(picker.past_limits(), gang, [])
    for order in orders_to_try(picker.cluster, pods):
        with picker.cluster.trial():
            placed = {placement.pod.uid for placement in fill_minimum(picker, gang, order, place)}
            needs = gang.minimum.members
            fits = min(gang.ready_count, needs - sum(map(gang.lacks, gang.minimum.roles)))
            left = [pod for pod in order if pod.uid not in placed]
            wanted = [pod for pod in left if gang.lacks(role_of(pod))] or (left if gang.ready_count < needs else [])
            if not wanted:
                return Shortfall(fits)
            if fits > best.fits:
                message, cause = next_pod(picker, wanted[0])
                best = Shortfall(fits, _room(fits, needs) + ("For the next, " if fits else "") + message, cause)
    with picker.cluster.trial():
        unit = PendingUnit.of_gang(picker.cluster, gang, pods)
        if best.fits and place_by_search(picker, gang, PodSet.of(unit), place):
            return Shortfall(gang.minimum.members)
    return best
