"""kube-scheduler's extender protocol. Keys are sent capitalised, unused ones as null, and read in any case."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pumice.api.effects import Answer, Bind, Call
from pumice.api.extender import Extender
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.wire import Json, printable, show
from pumice.plugins.extenders import ExtenderResult
from pumice.scheduler.extenders.calls import Exchange

_POINTS_PER_SCORE = 10  # an extender scores from 0 to 10, and a plugin to 100
HIGHEST_SCORE = 10**8  # totals have 32 bits, and an extender's scores are taken as they come
LONGEST_REASON = 500


class ExtenderError(Exception):
    """A call that failed, or an answer that cannot be used."""

    def __init__(self, extender: Extender, problem: str) -> None:
        super().__init__(f"extender {extender.service.url}: {printable(problem[:LONGEST_REASON])}")


class Victims(NamedTuple):
    """The pods that would be evicted from one node."""

    pods: Sequence[Pod]
    budget_violations: int


def advise(extenders: Sequence[Extender], pod: Pod, nodes: Sequence[Node]) -> Exchange[ExtenderResult]:
    """Each extender filters what those before it let through, and then all score the rest."""
    offered = {node.name: node for node in nodes}
    rejected: dict[str, list[str]] = {}
    for extender in extenders:
        if not extender.filter_verb or not offered:
            continue
        answer = yield Call(extender.service, extender.filter_verb, pod, _offer(extender, pod, offered))
        try:
            passed, reasons = _read_filtered(extender, answer, offered)
        except ExtenderError as error:
            if extender.ignorable:
                continue
            return ExtenderResult(error=str(error))
        for name in sorted(offered.keys() - passed):
            reason = reasons.get(name) or f"node(s) were left out by extender {extender.service.url}"
            rejected.setdefault(printable(str(reason)[:LONGEST_REASON]), []).append(name)
        offered = {name: node for name, node in offered.items() if name in passed}
    totals = dict.fromkeys(offered, 0)
    for extender in extenders if len(offered) > 1 else ():
        if extender.prioritize_verb:
            answer = yield Call(extender.service, extender.prioritize_verb, pod, _offer(extender, pod, offered))
            for name, score in _read_scores(extender, answer):
                if name in totals:
                    totals[name] += score * extender.weight * _POINTS_PER_SCORE
    lowest = min(0, *totals.values()) if totals else 0  # a total below 0 would read as a node that does not fit
    scores = {name: min(total - lowest, HIGHEST_SCORE) for name, total in totals.items() if total != lowest}
    return ExtenderResult(frozenset(offered), rejected, scores)


def check_victims(
    extenders: Sequence[Extender], pod: Pod, candidates: Mapping[str, Victims], on_node: Mapping[str, Sequence[Pod]]
) -> Exchange[Mapping[str, Victims]]:
    """The nodes on which the extenders allow preemption, and the victims that they want. Raises `ExtenderError`."""
    for extender in extenders:
        if not extender.preempt_verb or not candidates:
            continue
        answer = yield Call(extender.service, extender.preempt_verb, pod, _proposal(extender, pod, candidates))
        try:
            candidates = _read_victims(extender, answer, {name: on_node[name] for name in candidates})
        except ExtenderError:
            if not extender.ignorable:
                raise
    return candidates


def binding_call(extender: Extender, bind: Bind) -> Call:
    pod = bind.pod
    body = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": bind.node}
    return Call(extender.service, extender.bind_verb, pod, body)


def binding_error(answer: Answer) -> str:
    """Why an extender did not bind; empty if it says that it did."""
    try:
        problem = answer.error or _fields(msgspec.json.decode(answer.body)).get("error") or ""
    except (msgspec.DecodeError, TypeError) as error:
        problem = f"its answer cannot be understood: {error}"
    return printable(str(problem)[:LONGEST_REASON])


def _document(pod: Pod) -> Json:
    return {key: value for key, value in pod.json().items() if key not in ("apiVersion", "kind")}


def _offer(extender: Extender, pod: Pod, nodes: Mapping[str, Node]) -> Json:
    if extender.knows_nodes:
        return {"Pod": _document(pod), "Nodes": None, "NodeNames": list(nodes)}
    listed = {"metadata": {}, "items": [Raw(node.raw) for node in nodes.values()]}
    return {"Pod": _document(pod), "Nodes": listed, "NodeNames": None}


def _proposal(extender: Extender, pod: Pod, candidates: Mapping[str, Victims]) -> Json:
    by_node = {
        name: {
            "Pods": [{"UID": each.uid} if extender.knows_nodes else _document(each) for each in victims.pods],
            "NumPDBViolations": victims.budget_violations,
        }
        for name, victims in candidates.items()
    }
    whole, named = (None, by_node) if extender.knows_nodes else (by_node, None)
    return {"Pod": _document(pod), "NodeNameToVictims": whole, "NodeNameToMetaVictims": named}


class _NodeName(msgspec.Struct):
    """A Node's metadata, as far as it is read."""

    name: str


class _NodeItem(msgspec.Struct):
    """A Node in a filter's answer."""

    metadata: _NodeName


class _NodeList(msgspec.Struct):
    """The Nodes in a filter's answer."""

    items: list[_NodeItem] | None = None


def _read_filtered(extender: Extender, answer: Answer, offered: Mapping[str, Node]) -> tuple[set[str], dict[str, str]]:
    with reading(extender, answer):
        parts = _fields(msgspec.json.decode(answer.body, type=dict[str, Raw]))

        def part(name: str, schema: Any) -> Any:
            return msgspec.json.decode(parts.get(name, b"null"), type=schema | None)

        if problem := part("error", str):
            raise ExtenderError(extender, problem)
        names = part("nodenames", list[str]) if extender.knows_nodes else None
        if names is None:
            names = [each.metadata.name for each in (part("nodes", _NodeList) or _NodeList()).items or ()]
        _require_offered(extender, names, offered)
        failed, unresolvable = part("failednodes", dict[str, str]), part("failedandunresolvablenodes", dict[str, str])
        return set(names), (failed or {}) | (unresolvable or {})


def _read_scores(extender: Extender, answer: Answer) -> list[tuple[str, int]]:
    """As in kube-scheduler, one that fails to score is passed over, whether or not it is ignorable."""
    try:
        with reading(extender, answer):
            entries = map(_fields, msgspec.json.decode(answer.body) or ())
            return [(str(each.get("host")), msgspec.convert(each.get("score") or 0, int)) for each in entries]
    except ExtenderError:
        return []


def _read_victims(extender: Extender, answer: Answer, on_node: Mapping[str, Sequence[Pod]]) -> dict[str, Victims]:
    with reading(extender, answer):
        given = _fields(msgspec.json.decode(answer.body)).get("nodenametometavictims")
        by_node = msgspec.convert(given or {}, dict[str, Any])
        _require_offered(extender, by_node, on_node)
        chosen = {}
        for name, entry in by_node.items():
            pods, fields = {each.uid: each for each in on_node[name]}, _fields(entry or {})
            uids = dict.fromkeys(str(_fields(each).get("uid")) for each in fields.get("pods") or ())
            if stranger := next((uid for uid in uids if uid not in pods), None):
                raise ExtenderError(extender, f"it names the victim {show(stranger)}, which is not on node {name}")
            if uids:
                violations = msgspec.convert(fields.get("numpdbviolations") or 0, int)
                chosen[name] = Victims([pods[uid] for uid in uids], violations)
        return chosen


def _require_offered(extender: Extender, names: Iterable[str], offered: Mapping[str, object]) -> None:
    for name in names:
        if name not in offered:
            raise ExtenderError(extender, f"it names the node {show(name)}, which was not offered")


def _fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"expected an object, got {show(value)}")
    return {key.lower(): member for key, member in value.items()}


@contextmanager
def reading(extender: Extender, answer: Answer) -> Iterator[None]:
    """Turns a failed call, or an answer of the wrong shape, into an `ExtenderError`."""
    if answer.error:
        raise ExtenderError(extender, answer.error)
    try:
        yield
    except (msgspec.DecodeError, TypeError, RecursionError, UnicodeError) as error:
        raise ExtenderError(extender, f"its answer cannot be understood: {error}") from None
