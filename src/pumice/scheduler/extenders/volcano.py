"""Volcano's extender protocol."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from pumice.api.effects import Call
from pumice.api.extender import VolcanoExtender
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.wire import Json, printable
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue
from pumice.plugins.extenders import ExtenderResult
from pumice.scheduler.extenders.calls import Exchange
from pumice.scheduler.extenders.kube import HIGHEST_SCORE, LONGEST_REASON, ExtenderError, Victims, reading
from pumice.scheduler.extenders.volcano_types import describe_node, describe_task

T = TypeVar("T")

_LARGEST_ANSWER_BYTES = 10 * 2**20
_ABSTAIN, _PERMIT = 0, 1


class _Verdict(Struct):
    """The answer to `predicate`."""

    status: str | None = None


class _Scores(Struct, rename="camel"):
    """The answer to `prioritize`."""

    node_score: dict[str, float] | None = None
    error_message: str | None = None


class _Task(Struct, rename="upper"):
    """A victim in a `Vote`."""

    uid: str


class Vote(Struct):
    """The answer to `preemptable`, `reclaimable` and `jobEnqueueable`."""

    status: int = _ABSTAIN
    victims: list[_Task] | None = None


class Usage(Struct):
    """The answer to `queueOverused`."""

    overused: bool = False


class Readiness(Struct):
    """The answer to `jobReady`."""

    status: bool = False


class Receipt(Struct, rename="camel"):
    """The answer to `allocateFunc`."""

    error_message: str | None = None


def advise(cluster: Cluster, extender: VolcanoExtender, pod: Pod, nodes: Sequence[Node]) -> Exchange[ExtenderResult]:
    """It is asked about each node by itself, and then scores those that it let through."""
    if not extender.filter_verb and not extender.prioritize_verb:
        return ExtenderResult(frozenset(node.name for node in nodes))
    task, described = describe_task(cluster, pod), {node.name: describe_node(cluster, node) for node in nodes}
    rejected: dict[str, list[str]] = {}
    scores: dict[str, float] = {}
    try:
        for name, node in list(described.items()) if extender.filter_verb else ():
            verdict = yield from ask(extender, extender.filter_verb, pod, {"task": task, "node": node}, _Verdict)
            if verdict.status:
                rejected.setdefault(printable(verdict.status[:LONGEST_REASON]), []).append(name)
                del described[name]
        if extender.prioritize_verb and len(described) > 1:
            body = {"task": task, "nodes": list(described.values())}
            answer = yield from ask(extender, extender.prioritize_verb, pod, body, _Scores)
            if answer.error_message:
                raise ExtenderError(extender, answer.error_message)
            scores = {name: (answer.node_score or {}).get(name, 0) for name in described}
    except ExtenderError as error:
        if not extender.ignorable:
            return ExtenderResult(error=str(error))
    lowest = min([0, *scores.values()])  # a total below 0 would read as a node that does not fit
    points = {name: round(min(score - lowest, HIGHEST_SCORE)) for name, score in scores.items()}
    return ExtenderResult(frozenset(described), rejected, points)


def check_victims(
    cluster: Cluster, extender: VolcanoExtender, pod: Pod, candidates: Mapping[str, Victims]
) -> Exchange[Mapping[str, Victims]]:
    """The nodes on which it allows every victim. Raises `ExtenderError`."""
    queue, by_verb = _queue(cluster, pod), dict[str, list[Pod]]()
    for victim in (victim for each in candidates.values() for victim in each.pods):
        verb = extender.preemptable_verb if _queue(cluster, victim) is queue else extender.reclaimable_verb
        by_verb.setdefault(verb, []).append(victim)
    by_verb.pop("", None)
    spared: set[str] = set()
    for verb, victims in by_verb.items():
        body = {"evictor": describe_task(cluster, pod), "evictees": [describe_task(cluster, each) for each in victims]}
        try:
            vote = yield from ask(extender, verb, pod, body, Vote)
        except ExtenderError:
            if extender.ignorable:
                continue
            raise
        if vote.status != _ABSTAIN:
            allowed = {each.uid for each in vote.victims or () if vote.status == _PERMIT}
            spared |= {each.uid for each in victims} - allowed
    return {name: each for name, each in candidates.items() if spared.isdisjoint(victim.uid for victim in each.pods)}


def ask(extender: VolcanoExtender, verb: str, pod: Pod | None, body: Json, schema: type[T]) -> Exchange[T]:
    answer = yield Call(extender.service, verb, pod, body)
    with reading(extender, answer):
        if len(answer.body) > _LARGEST_ANSWER_BYTES:
            raise ExtenderError(extender, f"{verb} answered with more than 10 MiB")
        return msgspec.json.decode(answer.body, type=schema)


def _queue(cluster: Cluster, pod: Pod) -> Queue:
    return cluster.job_of(pod, cluster.gang_of(pod)).queue
