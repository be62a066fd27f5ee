"""Why a gang waits, in one line and in its owner's words, such as "needs 32 whole nodes, 29 are free"."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pumice.api.node_flavor import split_flavor
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, spell
from pumice.api.requests import is_extended
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import JOBS, UsageView
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker

_WHAT_IT_NEEDS = re.compile(r"^it needs \S+ \S+, and ")


def in_words(resource: str, amount: int | str) -> str:
    """Such as `8 GPUs`, `64 CPUs` or `512Gi of memory`."""
    resource, flavor = split_flavor(resource)
    if flavor:
        return f"{in_words(resource, amount)} on {flavor}"
    text = spell(resource, amount) if isinstance(amount, int) else amount
    if resource == "cpu" and isinstance(amount, int) and amount % 1000:
        text = f"{amount // 1000}.{amount % 1000:03}".rstrip("0")
    if resource == "cpu" or resource.endswith("/gpu"):
        return f"{text} {'CPU' if resource == 'cpu' else 'GPU'}{'' if text == '1' else 's'}"
    return f"{text} of {resource}" if resource in ("memory", "ephemeral-storage") else f"{text} {resource}"


def scarcest_first(amounts: Amounts) -> Amounts:
    """People count a job in GPUs, if it has any."""
    return tuple(sorted(amounts, key=lambda each: (not is_extended(each[0]), each[0] == "pods", each[0])))


def summarise(
    picker: NodePicker, gang: Gang, pods: Sequence[Pod], fits: int, obstacles: Mapping[str, str], beyond_room: str = ""
) -> str:
    """`obstacles` has a sentence for each cause.

    If "nodes" is one, `fits` pods could be placed, and `beyond_room` says what kept the next off nodes that have room.
    """
    if not obstacles:
        return ""
    if gang.job and gang.job.queue.problem and "queue" in obstacles:  # no amount of room would start it
        return _clause(obstacles["queue"])
    cluster = picker.cluster
    wanted = scarcest_first(
        (PendingUnit.of_gang(cluster, gang, list(pods)).demand if pods else ()) or gang.minimum.resources
    )
    clauses = {cause: _clause(text) for cause, text in obstacles.items() if cause not in ("nodes", "admission")}
    first = ""
    if "nodes" in obstacles:
        first = _lack_of_nodes(picker, gang, pods, fits, beyond_room)
    elif "admission" in obstacles:
        short = [(name, size, free) for name, size in wanted if 0 <= (free := cluster.totals.free(name)) < size]
        first = _clause(obstacles["admission"])
        for name, size, free in [each for each in short if cluster.nodes.provides(each[0])][:1]:
            first = f"needs {in_words(name, size)}, {_are_free(spell(name, free))}"
    if gang.job and not gang.job.queue.problem and (excess := gang.job.excess(wanted, UsageView.CAUTIOUS)):
        clauses["queue"] = excess.told_to(gang.job.queue, in_words)
        if not first and excess.resource != JOBS:
            first = f"needs {in_words(excess.resource, dict(wanted)[excess.resource])}"
    if first.startswith("needs"):  # once is enough
        clauses = {cause: _WHAT_IT_NEEDS.sub("", clause) for cause, clause in clauses.items()}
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


def _lack_of_nodes(picker: NodePicker, gang: Gang, pods: Sequence[Pod], fits: int, cause: str) -> str:
    needs, requests = max(gang.minimum.members, 1), {pod.spec.requests.amounts for pod in pods}
    where = " in one network domain" if gang.layout and gang.layout.topology and gang.layout.topology.is_hard else ""
    count = "1 pod" if needs == 1 else f"{needs:,} pods"
    if gang.layout is not None and fits >= needs:
        return cause or "has no room for its subgroups"
    room = f"there is room for {f'{fits:,}' if fits else 'none'}"
    if len(requests) == 1 and not gang.ready_count and (amounts := requests.pop()):
        asked = picker.pod_class(pods[0])
        resource, size = _telling_amount(asked, amounts, needs)
        count += f" of {in_words(resource, size)}"
        if not fits and (reason := _why_nowhere(asked, cause)):
            return f"needs {count}, but {reason}"
        if cause and not fits and not _has_room(asked):
            return f"needs {count}{where}, and no node that is open to it has room; {cause}"
        # Subgroups are placed whole, so fewer pods may fit than there are free nodes.
        counts_nodes = not (gang.layout and gang.layout.policies and cause) and (fits or not cause)
        if counts_nodes and _takes_whole_nodes(asked, resource, size):
            count, room = "a whole node" if needs == 1 else f"{needs:,} whole nodes", _are_free(f"{fits:,}")
    elif len(requests) > 1 and not gang.ready_count:
        demand = PendingUnit.of_gang(picker.cluster, gang, list(pods)).demand
        count += f" ({in_words(*scarcest_first(demand)[0])} in all)"
    if not cause:
        return f"needs {count}{where}, {room}"
    return f"needs {count}{where}, {room}; {cause}" if fits else f"needs {count}{where}, but {cause}"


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


def _has_room(pod_class: PodClass) -> bool:
    """Whether any node that is open to it has the resources free."""
    room = pod_class.framework.cluster.shared(Capacity).by_resources(dict(pod_class.amounts), slice(None))
    return bool(room[pod_class.framework.static_fit(pod_class)].any())


def _why_nowhere(pod_class: PodClass, cause: str) -> str:
    """What is wrong, if it is nothing that free room would fix."""
    table, is_open = pod_class.framework.cluster.nodes, pod_class.framework.static_fit(pod_class)
    if not table.count:
        return "there are no nodes"
    if pod_class.refusal:
        return pod_class.refusal[1]
    if not is_open.any():
        return f"no node is open to it: {cause}" if cause else "no node is open to it"
    if not copies_if_empty(dict(pod_class.amounts), table)[is_open].any():
        return "no node that is open to it is large enough" + (f"; {cause}" if cause else "")
    return ""


def _takes_whole_nodes(pod_class: PodClass, resource: str, size: int) -> bool:
    """Whether it asks for all that there is of a resource, on every node that it could have."""
    table, amounts = pod_class.framework.cluster.nodes, dict(pod_class.amounts)
    if resource not in amounts:  # it is a part of a card
        return False
    rows = np.flatnonzero((copies_if_empty(amounts, table) > 0) & pod_class.framework.static_fit(pod_class))
    return bool(len(rows)) and bool((table.resource(resource).allocatable[rows] == size).all())


def _are_free(count: str) -> str:
    return {"0": "none is free", "1": "1 is free"}.get(count, f"{count} are free")


def _clause(sentence: str) -> str:
    start = sentence[:1] if sentence.startswith(("PodGroup", "ResourceQuota")) else sentence[:1].lower()
    return start + sentence[1:].removesuffix(".")
