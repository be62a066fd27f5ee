"""The objects that ask for a gang's nodes, and what the autoscaler's answer means."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pumice.api.constraints import NodeAffinity, WireAffinity
from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.pod import Pod
from pumice.api.pod_decoding import WirePodSpec
from pumice.api.provisioning import ACCEPTED, ATOMIC_CLASS, BAD_TEMPLATE, FAILED, FOUND, PROVISIONED, RequestBody
from pumice.api.quantity import spell
from pumice.api.requests import is_scalar
from pumice.api.selectors import NodeSelector, NodeSelectorTerm
from pumice.api.times import parse_time
from pumice.api.wire import Json, read
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.flavors import leading_pod
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.provisioning.flavors import Terms, allowed_nodes
from pumice.scheduler.provisioning.headroom import pods_for_guarantees

Request = Resource[RequestBody]

_OUR_NAME = re.compile(r".*-pumice-[0-9a-f]{10}")
_LONGEST_STEM = 36  # the autoscaler makes pods' names from the request's
_LONGEST_MESSAGE = 200


class Stage(Enum):
    """How far the autoscaler has come with a request."""

    UNANSWERED = auto()
    ACCEPTED = auto()
    FOUND = auto()  # it sees enough room, or nodes on their way, and adds none
    ADDED = auto()  # it has ordered nodes
    REFUSED = auto()  # for now: it tries again by itself
    FAILED = auto()  # for good
    UNREADABLE = auto()  # it could make no pods of the templates


class Answer(NamedTuple):
    """A request's conditions, in short."""

    stage: Stage
    since: float
    message: str = ""


def answer_to(request: Request) -> Answer:
    conditions = {each.type: each for each in request.body.status.conditions}
    if (found := conditions.get(FAILED)) and found.status == "True":
        stage = Stage.UNREADABLE if found.reason == BAD_TEMPLATE else Stage.FAILED
    elif (found := conditions.get(PROVISIONED)) and found.status == "True":
        stage = Stage.FOUND if found.reason == FOUND else Stage.ADDED
    elif found and found.status == "False":
        stage = Stage.REFUSED
    elif (found := conditions.get(ACCEPTED)) and found.status == "True":
        stage = Stage.ACCEPTED
    else:
        return Answer(Stage.UNANSWERED, request.created)
    try:
        since = parse_time(found.last_transition_time)
    except FieldError:
        since = request.created
    return Answer(stage, since, (found.message or found.reason)[:_LONGEST_MESSAGE].rstrip("."))


def is_named_by_pumice(request: Request) -> bool:
    return bool(_OUR_NAME.fullmatch(request.name))


def pod_sets(pods: Sequence[Pod]) -> list[list[Pod]]:
    """Those that one template describes, in an order that does not depend on that of the pods."""
    sets: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        sets.setdefault((pod.spec.source, _volume_claims(pod)), []).append(pod)
    return sorted(sets.values(), key=lambda alike: (alike[0].spec.source, _volume_claims(alike[0])))


def request_name(unit: PendingUnit, owner: Pod) -> str:
    """A request's spec cannot change, so other pods make another name."""
    assert unit.gang is not None
    shape = [
        (alike[0].spec.source, _volume_claims(alike[0]), len(alike), allowed_nodes(unit, alike[0]))
        for alike in pod_sets(unit.least_pods)
    ]
    job = owner.controller.name if owner.controller else unit.gang.key[1].partition("/")[2]
    stem = re.sub("[^a-z0-9]+", "-", job.lower())[:_LONGEST_STEM].strip("-") or "gang"
    return f"{stem}-pumice-{sha256(msgspec.json.encode([owner.uid, shape])).hexdigest()[:10]}"


def manifests(picker: NodePicker, unit: PendingUnit, owner: Pod) -> tuple[Json, list[Json]]:
    """Of a request and its templates. One of the gang's pods owns them, since not every gang has a PodGroup."""
    name = request_name(unit, owner)
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}
    metadata = {"namespace": owner.namespace, "ownerReferences": [reference]}
    named = {f"{name}-{index}": alike for index, alike in enumerate(pod_sets(unit.least_pods))}
    listed = [{"podTemplateRef": {"name": each}, "count": _count(picker, unit, alike)} for each, alike in named.items()]
    return (
        {"metadata": metadata | {"name": name}, "spec": {"provisioningClassName": ATOMIC_CLASS, "podSets": listed}},
        [
            {"metadata": metadata | {"name": each}, "template": _template(alike, allowed_nodes(unit, alike[0]))}
            for each, alike in named.items()
        ],
    )


def _count(picker: NodePicker, unit: PendingUnit, alike: list[Pod]) -> int:
    """The autoscaler takes the room of an idle guarantee to be free, so a request asks for more in its place."""
    pod = leading_pod(unit)
    if not any(each is pod for each in alike) or not (more := pods_for_guarantees(unit, pod)):
        return len(alike)
    free = int(picker.cluster.shared(Capacity).slots(picker.pod_class(pod)).sum())
    return max(len(alike), free + more)


def _template(alike: list[Pod], allowed: Terms) -> Json:
    """Only what bears on which nodes suit: a pod's commands and environment are not kept, and may hold secrets."""
    first = alike[0]
    given = read(first.spec.source, WirePodSpec)
    requests = {name: spell(name, amount) for name, amount in first.spec.requests.amounts}
    container = {
        "name": "main",
        "image": next(filter(None, reversed(first.spec.images)), "none"),  # a placeholder has none
        "resources": {"requests": requests, "limits": {name: requests[name] for name in filter(is_scalar, requests)}},
        "ports": [
            {"containerPort": each.port, "hostPort": each.port, "hostIP": each.address, "protocol": each.protocol}
            for each in first.spec.host_ports
        ],
    }
    placing = WirePodSpec(
        tolerations=given.tolerations,
        node_selector=given.node_selector,
        affinity=_narrowed(given.affinity, allowed) if any(allowed) else given.affinity,
        topology_spread_constraints=given.topology_spread_constraints,
    )
    volumes = [
        {"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}}
        for index, claim in enumerate(_volume_claims(first))
    ]
    labels = {key: text for key, text in first.labels.items() if all(pod.labels.get(key) == text for pod in alike)}
    spec = msgspec.to_builtins(placing) | {"containers": [container], "volumes": volumes}
    return {"metadata": {"labels": labels}, "spec": spec}


def _narrowed(affinity: WireAffinity, allowed: Terms) -> WireAffinity:
    required = affinity.node_affinity.required
    terms = required.node_selector_terms if required else (NodeSelectorTerm(),)
    narrower = tuple(
        replace(term, match_expressions=term.match_expressions + each) for term in terms for each in allowed
    )
    return replace(affinity, node_affinity=NodeAffinity(NodeSelector(narrower)))


def _volume_claims(pod: Pod) -> tuple[str, ...]:
    return tuple([each.name for each in pod.spec.volumes.claims]) if pod.spec.volumes else ()
