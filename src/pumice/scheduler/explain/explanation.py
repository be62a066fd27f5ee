"""Why a pod or a gang can or cannot start: trials that are thrown away."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import spell
from pumice.api.wire import show
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import JOBS, UsageView
from pumice.framework.pod_class import PodClass
from pumice.framework.sharing import Asker
from pumice.framework.verdicts import Rejection, rejections, unavailable_message, weighted_scores
from pumice.scheduler.admission.admission import sentence
from pumice.scheduler.cycle import Scheduler
from pumice.scheduler.explain.summary import summarise
from pumice.scheduler.explain.topology import bounds, shortfall
from pumice.scheduler.placement.capacity import Capacity, lacking
from pumice.scheduler.placement.gang import (
    charge_of,
    fill_minimum,
    least_needed,
    orders_to_try,
    place_by_search,
    pod_placer,
)
from pumice.scheduler.placement.nodes import NodePicker


@dataclass(frozen=True, slots=True)
class NodeVerdict:
    fits: bool
    plugin: str = ""
    reasons: tuple[str, ...] = ()
    scores: dict[str, int] = field(default_factory=dict)
    total: int = 0
    details: tuple[str, ...] = ()  # such as what each card lacks


@dataclass(frozen=True)
class Preemption:
    node: str
    victims: list[str]  # NAMESPACE/NAME


@dataclass(frozen=True)
class PodExplanation:
    pod: Pod
    feasible: list[str]
    best: str | None
    message: str
    nodes: dict[str, NodeVerdict]
    gates: tuple[str, ...]
    preemption: Preemption | None = None
    queue_message: str = ""  # what its queue has against it, whatever the nodes
    awaits_gang: bool = False  # its application's task groups cannot all start, and `queue_message` says why


@dataclass(frozen=True)
class GroupExplanation:
    namespace: str
    name: str
    queue: str
    needs: int
    fits: int
    blocked_by: tuple[str, ...]  # of "group", "queue", "quota", "admission", "pods", "gates" and "nodes"
    message: str
    victims: tuple[str, ...] = ()  # NAMESPACE/NAME: the pods that would be evicted so that it can start
    summary: str = ""  # the message in one line
    short_form: str = ""  # for a condition: the summary, and what kube-scheduler would say of the next pod


def explain_pod(scheduler: Scheduler, pod: Pod) -> PodExplanation:
    """Judges a pod alone. One that is already placed is judged as if it were not."""
    picker, cluster, table = scheduler.picker, scheduler.cluster, scheduler.cluster.nodes
    gang = cluster.gang_of(pod)
    asker = Asker(cluster.job_of(pod, gang), gang, charge_of(cluster, pod), pod)
    with cluster.trial() as trial:
        if (own := cluster.placements.by_uid.get(pod.uid)) is not None:
            trial.remove(own)
        domain = bounds(picker, gang, pod) if gang and gang.layout else None
        found = _rejections(picker, pod, domain)
        fitting = table.present.copy()
        verdicts: dict[int, NodeVerdict] = {}
        questions = {each[0].name: each for each in picker.framework(pod).pod_class(pod).questions}
        for rejection in found:
            fitting &= ~rejection.nodes
            plugin, ask = questions.get(rejection.plugin, (None, None))
            for row in np.flatnonzero(rejection.nodes).tolist():
                earlier = verdicts[row].reasons if row in verdicts else ()
                details = plugin.details(ask, row) if plugin else ()
                verdicts[row] = NodeVerdict(False, rejection.plugin, (*earlier, rejection.reason), details=details)
        rows = np.flatnonzero(fitting)
        framework = picker.framework(pod)
        columns = {
            name: values.tolist() for name, values in weighted_scores(framework, pod, Nodes(table, rows)).items()
        }
        for index, row in enumerate(rows.tolist()):
            scores = {name: values[index] for name, values in columns.items()}
            verdicts[row] = NodeVerdict(True, scores=scores, total=sum(scores.values()))
        needs = _needs(picker, pod, domain)
        best = picker.choose(pod, needs)
        choice = None if len(rows) else scheduler.preemptor.as_kube_scheduler(asker, scheduler.now)
        if choice and domain and choice.row not in domain.row_set:
            choice = None
        preemption = Preemption(choice.node, sorted(victim.pod.key for victim in choice.victims)) if choice else None
        if queue_message := queue_objection(asker) or held_quota(picker, asker):
            preemption = _preemption(scheduler, asker, [pod], whole=False)
    of_gang = (
        explain_gang(scheduler, gang).message if gang is not None and gang.placeholders and not gang.is_ready else ""
    )
    nodes = dict(sorted((table.names[row], verdict) for row, verdict in verdicts.items()))
    return PodExplanation(
        pod,
        [name for name, verdict in nodes.items() if verdict.fits],
        None if best is None else table.names[best],
        "" if len(rows) else unavailable_message(needs, found, table.count) + held_for(picker, pod.uid),
        nodes,
        pod.spec.gates,
        preemption,
        of_gang or queue_message,
        bool(of_gang),
    )


def queue_objection(asker: Asker) -> str:
    """What a job's queue, or another of its accounts, has against its taking so much more."""
    job = asker.job
    if job.queue.problem:
        return sentence(job.queue.problem)
    is_promised = asker.pod is not None and asker.pod.status.nominated_node
    if excess := job.excess(asker.amounts, UsageView.ACTUAL if is_promised else UsageView.CAUTIOUS):
        if excess.resource == JOBS:
            return f"Its application has yet to start, and {excess}."
        return (
            f"It needs {spell(excess.resource, dict(asker.amounts)[excess.resource])} {excess.resource}, and {excess}."
        )
    return ""


def held_quota(picker: NodePicker, asker: Asker) -> str:
    """Why a job that is within its queue's limit may not have the rest of it."""
    hold = picker.quota_holds.get(asker.job.queue)
    return hold.objection(asker.pod, asker.amounts) if hold and asker.pod else ""


def held_for(picker: NodePicker, owner: str | Gang) -> str:
    """A sentence to add for the pod, by UID, or the gang for which nodes are held."""
    return f" {picker.hold.notice}" if picker.hold and picker.hold.unit.owner == owner else ""


def why_no_node(picker: NodePicker, pod: Pod, domain: Domain | None = None) -> str:
    """kube-scheduler's line for a pod that fits nowhere."""
    found = _rejections(picker, pod, domain)
    return unavailable_message(picker.framework(pod).pod_class(pod), found, picker.cluster.nodes.count)


def why_no_domain(picker: NodePicker, gang: Gang, pods: list[Pod]) -> str:
    """For the next pod or subgroup of a gang that has started."""
    return shortfall(picker, gang, pods, partial(why_no_node, picker), whole=False)[1]


def _needs(picker: NodePicker, pod: Pod, domain: Domain | None) -> PodClass:
    needs = picker.framework(pod).pod_class(pod)
    return needs if domain is None else picker.cluster.shared(Capacity).confine(needs, domain)


def _rejections(picker: NodePicker, pod: Pod, domain: Domain | None) -> list[Rejection]:
    cluster = picker.cluster
    table = cluster.nodes
    found, kept = rejections(_needs(picker, pod, domain), Nodes(table)), []
    for row in (table.row_of[name] for name in cluster.reservations.on_node if name in table.row_of):
        if picker.is_kept_from(pod, row):
            kept.append(row)
        if not (nominated_ahead := picker.nominated_ahead(pod, row)):
            continue
        # A node must do both with the pods that were promised room on it and without them.
        with cluster.trial() as trial:
            picker.suppose(trial, nominated_ahead, row)
            with_rivals = rejections(_needs(picker, pod, domain), Nodes(table, np.array([row])))
        if with_rivals:
            only_row = Nodes(table).among([row])
            found = [Rejection(each.plugin, each.reason, each.nodes & ~only_row) for each in found]
            found += [Rejection(each.plugin, each.reason, only_row) for each in with_rivals]
    if (hold := picker.hold) is not None:
        turned_away = np.logical_or.reduce([Nodes(table).none(), *(each.nodes for each in found)])
        barred = [row for row in hold.assignments if not turned_away[row] and hold.bars(pod, row)]
        found.append(Rejection("short-waits", hold.reason, Nodes(table).among(barred)))
    if kept:
        reserved = Nodes(table).among(kept)
        for each in found:
            reserved &= ~each.nodes
        found.append(Rejection("Reservation", "node(s) were reserved for a pod that has waited longer", reserved))
    return [rejection for rejection in found if rejection.nodes.any()]


def explain_gang(scheduler: Scheduler, gang: Gang, planned: Sequence[Pod] = ()) -> GroupExplanation:
    """Judges a gang alone, with its waiting pods and any `planned` ones that are yet to be made."""
    namespace, _, name = gang.key[1].partition("/")
    needs = gang.minimum.members
    pods = sorted([*gang.candidates, *planned], key=scheduler.order.of_member)
    fits, lack_of_room = _room_for(scheduler.picker, gang, pods)
    lack_of_room = lack_of_room and lack_of_room + held_for(scheduler.picker, gang)
    obstacles = obstacles_before_nodes(scheduler, gang, pods) | ({"nodes": lack_of_room} if lack_of_room else {})
    queue = gang.job.queue.name if gang.job else "default"
    summary = summarise(scheduler.picker, gang, pods, fits, obstacles)
    short_form = summary and f"{sentence(summary)} {lack_of_room.removeprefix(_room(fits, needs))}".rstrip()
    found = GroupExplanation(
        namespace, name, queue, needs, min(fits, needs), tuple(obstacles), " ".join(obstacles.values())
    )
    return replace(found, summary=summary, short_form=short_form)


def explain_gang_with_victims(scheduler: Scheduler, gang: Gang, planned: Sequence[Pod] = ()) -> GroupExplanation:
    found = explain_gang(scheduler, gang, planned)
    if not found.blocked_by or not {"nodes", "queue"}.issuperset(found.blocked_by) or gang.job is None:
        return found
    pods = sorted(
        [pod for pod in (*gang.waiting.values(), *planned) if not pod.spec.gates], key=scheduler.order.of_member
    )
    if not pods:
        return found
    asker = Asker(gang.job, gang, least_needed(scheduler.cluster, gang, pods), pods[0])
    preemption = _preemption(scheduler, asker, pods, whole=True)
    return replace(found, victims=tuple(preemption.victims)) if preemption else found


def _preemption(scheduler: Scheduler, asker: Asker, pods: list[Pod], *, whole: bool) -> Preemption | None:
    """What the scheduler would do, limits included. The node is that of the first pod."""
    plan = None if asker.job.queue.problem else scheduler.preemptor.would_start(asker, pods, scheduler.now, whole=whole)
    if plan is None or not plan.victims:
        return None
    node = scheduler.cluster.nodes.names[plan.placements[0].row]
    return Preemption(node, sorted(victim.pod.key for victim in plan.victims))


def obstacles_before_nodes(scheduler: Scheduler, gang: Gang, pods: list[Pod]) -> dict[str, str]:
    """What keeps a gang from being tried at all, in a sentence for each."""
    if gang.job is None:
        return {"group": f"PodGroup {gang.key[1]} does not exist."}
    obstacles = {}
    if not scheduler.admission.has_admitted(gang) and (objection := scheduler.admission.objection(gang, scheduler.now)):
        obstacles[objection.cause] = objection.message
    elif not gang.is_ready:
        asker = Asker(gang.job, gang, least_needed(scheduler.cluster, gang, pods))
        first = Asker(gang.job, gang, asker.amounts, pods[0] if pods else None)
        if message := queue_objection(asker) or held_quota(scheduler.picker, first):
            obstacles["queue"] = message
    gated = [pod for pod in pods if pod.spec.gates]
    if not gang.could_start_with(pods):
        obstacles["pods"] = _too_few(gang, pods)
    elif gated and not gang.could_start_with([pod for pod in pods if not pod.spec.gates]):
        gates = ", ".join(sorted({gate for pod in gated for gate in pod.spec.gates}))
        obstacles["gates"] = f"Scheduling gates hold {len(gated)} of its pods: {gates}."
    return obstacles


def _too_few(gang: Gang, pods: list[Pod]) -> str:
    if (count := gang.ready_count + len(pods)) < gang.minimum.members:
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


def _room_for(picker: NodePicker, gang: Gang, pods: list[Pod]) -> tuple[int, str]:
    """How much of the minimum there is room for, and if not for all of it that exists, why."""
    if gang.layout is not None:
        return shortfall(picker, gang, pods, partial(why_no_node, picker), whole=True)
    best, place = (-1, ""), pod_placer(picker, gang, None)
    for order in orders_to_try(picker.cluster, pods):
        with picker.cluster.trial():
            placed = {placement.pod.uid for placement in fill_minimum(picker, gang, order, place)}
            needs = gang.minimum.members
            fits = min(gang.ready_count, needs - sum(map(gang.lacks, gang.minimum.roles)))
            left = [pod for pod in order if pod.uid not in placed]
            wanted = [pod for pod in left if gang.lacks(role_of(pod))] or (left if gang.ready_count < needs else [])
            if not wanted:
                return fits, ""
            if fits > best[0]:
                best = fits, _room(fits, needs) + ("For the next, " if fits else "") + why_no_node(picker, wanted[0])
    with picker.cluster.trial():
        if best[0] and place_by_search(picker, gang, lacking(gang, pods), place):
            return gang.minimum.members, ""
    return best
