"""Why a gang waits, in one line and in its owner's words, such as "needs 32 whole nodes, 29 are free"."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pumice.api.node_flavor import split_flavor
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, spell
from pumice.api.requests import is_extended
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import JOBS, OverLimit, UsageView
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker


def in_words(resource: str, amount: int | str) -> str:
    """Such as `8 GPUs`, `64 CPUs` or `512Gi of memory`."""
    resource, flavor = split_flavor(resource)
    if flavor:
        return f"{in_words(resource, amount)} on {flavor}"
    text = spell(resource, amount) if isinstance(amount, int) else amount
    if resource == "cpu" or resource.endswith("/gpu"):
        return f"{text} {'CPU' if resource == 'cpu' else 'GPU'}{'' if text == '1' else 's'}"
    return f"{text} of {resource}" if resource in ("memory", "ephemeral-storage") else f"{text} {resource}"


def scarcest_first(amounts: Amounts) -> Amounts:
    """People count a job in GPUs, if it has any."""
    return tuple(sorted(amounts, key=lambda each: (not is_extended(each[0]), each[0] == "pods", each[0])))


def summarise(picker: NodePicker, gang: Gang, pods: Sequence[Pod], fits: int, obstacles: Mapping[str, str]) -> str:
    """`obstacles` has a sentence for each cause. `fits` matters only if "nodes" is one."""
    if not obstacles:
        return ""
    cluster = picker.cluster
    wanted = scarcest_first(
        (PendingUnit.of_gang(cluster, gang, list(pods)).demand if pods else ()) or gang.minimum.resources
    )
    clauses = {cause: _clause(text) for cause, text in obstacles.items() if cause not in ("nodes", "admission")}
    first = ""
    if "nodes" in obstacles:
        first = _lack_of_nodes(picker, gang, pods, fits)
    elif "admission" in obstacles:
        short = [(name, size, free) for name, size in wanted if 0 <= (free := cluster.totals.free(name)) < size]
        first = _clause(obstacles["admission"])
        for name, size, free in [each for each in short if cluster.nodes.provides(each[0])][:1]:
            first = f"needs {in_words(name, size)}, {_are_free(spell(name, free))}"
    if gang.job and not gang.job.queue.problem and (excess := gang.job.excess(wanted, UsageView.CAUTIOUS)):
        clauses["queue"] = _at_limit(excess)
        if not first and excess.resource != JOBS:
            first = f"needs {in_words(excess.resource, dict(wanted)[excess.resource])}"
    if first and not pods:
        clauses.pop("pods", None)  # they are made once it is admitted
    return "; ".join(filter(None, (first, *clauses.values())))


def summarise_untried(picker: NodePicker, gang: Gang, obstacles: Mapping[str, str]) -> str:
    """For a gang that is held back. There may be thousands, so its room is counted, not tried."""
    pods, fits = list(gang.waiting.values()), 0
    if pods and gang.layout is None and "pods" not in obstacles and all(pod.spec is pods[0].spec for pod in pods):
        slots = picker.cluster.shared(Capacity).slots(picker.pod_class(pods[0]))
        if (fits := gang.ready_count + int(slots.sum(dtype=np.int64))) < gang.minimum.members:
            obstacles = {**obstacles, "nodes": ""}
    return summarise(picker, gang, pods, fits, obstacles)


def _lack_of_nodes(picker: NodePicker, gang: Gang, pods: Sequence[Pod], fits: int) -> str:
    needs, requests = max(gang.minimum.members, 1), {pod.spec.requests.amounts for pod in pods}
    where = " in one network domain" if gang.layout and gang.layout.topology and gang.layout.topology.is_hard else ""
    count = "1 pod" if needs == 1 else f"{needs:,} pods"
    if gang.layout is not None and fits >= needs:
        return "has no room for its subgroups"
    room = f"there is room for {f'{fits:,}' if fits else 'none'}"
    if len(requests) != 1 or gang.ready_count or not (amounts := requests.pop()):
        return f"needs {count}{where}, {room}"
    asked = picker.pod_class(pods[0])
    count += f" of {in_words(*_telling_amount(asked, amounts, needs))}"
    if not fits and (reason := _why_nowhere(asked)):
        return f"needs {count}, but {reason}"
    if _takes_whole_nodes(picker, pods[0]):
        count, room = "a whole node" if needs == 1 else f"{needs:,} whole nodes", _are_free(f"{fits:,}")
    return f"needs {count}{where}, {room}{_held_for_another(picker, gang, pods, asked)}"


def _telling_amount(pod_class: PodClass, amounts: Amounts, count: int) -> tuple[str, int]:
    """The first of which the nodes lack enough, so that a job that is short of memory is not told of its GPUs."""
    room, is_open, counted = (
        pod_class.framework.cluster.shared(Capacity),
        pod_class.framework.static_fit(pod_class),
        dict(pod_class.amounts),
    )
    ordered = scarcest_first(amounts)
    for name, size in ordered:
        if name in counted and room.by_resources({name: size}, slice(None))[is_open].sum(dtype=np.int64) < count:
            return name, size
    return ordered[0]


def _why_nowhere(pod_class: PodClass) -> str:
    """What is wrong, if it is nothing that free room would fix."""
    table, is_open = pod_class.framework.cluster.nodes, pod_class.framework.static_fit(pod_class)
    if not table.count:
        return "there are no nodes"
    if pod_class.refusal:
        return pod_class.refusal[1]
    if not is_open.any():
        return "no node is open to it"
    if not copies_if_empty(dict(pod_class.amounts), table)[is_open].any():
        return "no node that is open to it is so large"
    return ""


def _held_for_another(picker: NodePicker, gang: Gang, pods: Sequence[Pod], pod_class: PodClass) -> str:
    """Only if that is what it lacks."""
    for hold in picker.cluster.reservations.node_holds:
        slots = picker.cluster.shared(Capacity).slots(pod_class)
        rows = hold.rows if hold.pod else hold.surely_blocks(pods)  # a booking lends its nodes to most
        if hold.owner is not gang and slots[list(rows)].any() and slots.sum(dtype=np.int64) >= gang.minimum.members:
            return f"; room is held for {hold.job.obj!r}"
    return ""


def _takes_whole_nodes(picker: NodePicker, pod: Pod) -> bool:
    """Whether it asks for all that there is of something, on every node that it could have."""
    table, pod_class = picker.cluster.nodes, picker.pod_class(pod)
    amounts = {name: size for name, size in pod_class.amounts if name != "pods"}
    large_enough = copies_if_empty(amounts, table) > 0
    rows = np.flatnonzero(large_enough & pod_class.framework.static_fit(pod_class))
    return bool(len(rows)) and any(
        (table.resource(name).allocatable[rows] == size).all() for name, size in amounts.items()
    )


def _are_free(count: str) -> str:
    return {"0": "none is free", "1": "1 is free"}.get(count, f"{count} are free")


def _at_limit(excess: OverLimit) -> str:
    held, limit = spell(excess.resource, excess.held), in_words(excess.resource, excess.limit)
    if excess.for_guarantees:
        return f"{excess.account.title} is at {held} of the {limit} that guarantees to others leave"
    return f"{excess.account.title} is at {held} of {limit}"


def _clause(sentence: str) -> str:
    start = sentence[:1] if sentence.startswith(("PodGroup", "ResourceQuota")) else sentence[:1].lower()
    return start + sentence[1:].removesuffix(".")
