"""The defaults and refusals of Volcano's Queue."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import DNS_NAME
from pumice.api.admission.spelling import fields, resource_warning
from pumice.api.admission.verdicts import Missing
from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, millis, read_millis
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE, Queue, QueueBody, QueueSpec
from pumice.api.queue_tree import QueueTree, parent_of
from pumice.api.wire import Json, one_of, printable, read_value, show

_HIERARCHY, _WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_STATES = ("Open", "Closed", "Closing", "Unknown")
_HEAVIEST = 65535
_DEEPEST = 5

_GROUPS = fields("requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution")
QUEUE_FIELDS = top_level(
    "status",
    spec=fields(
        "weight reclaimable priority parent type extendClusters dequeueStrategy",
        capability=resource_warning,
        deserved=resource_warning,
        guarantee=fields(resource=resource_warning),
        affinity=fields(nodeGroupAffinity=_GROUPS, nodeGroupAntiAffinity=_GROUPS),
    ),
)


def default_queue(manifest: Json) -> None:
    spec = manifest["spec"] = manifest.get("spec") or {}
    for name, value in (("weight", 1), ("reclaimable", True)):
        if spec.get(name) is None:
            spec[name] = value
    annotations = (manifest.get("metadata") or {}).get("annotations") or {}
    if annotations.get(_HIERARCHY) and annotations.get(_WEIGHTS) and annotations[_HIERARCHY].split("/")[0] != "root":
        annotations |= {_HIERARCHY: f"root/{annotations[_HIERARCHY]}", _WEIGHTS: f"1/{annotations[_WEIGHTS]}"}


def check_queue(manifest: Json) -> Iterator[FieldError]:
    """What is wrong with a Queue in itself."""
    body, metadata = read_value(manifest, QueueBody), manifest.get("metadata") or {}
    spec, name = body.spec, metadata.get("name")
    if not 1 <= spec.weight <= _HEAVIEST:
        yield FieldError("spec.weight", f"expected a whole number from 1 to {_HEAVIEST}, got {spec.weight}")
    if body.status.state not in ("", *_STATES):
        yield FieldError("status.state", f"expected {one_of(_STATES)}, got {show(body.status.state)}")
    elif name == ROOT_QUEUE and body.status.state not in ("", "Open"):
        yield FieldError("status.state", "the root queue cannot be closed")
    if spec.parent and name in (spec.parent, ROOT_QUEUE):
        yield FieldError("spec.parent", "a queue cannot use itself as parent, and root has none")
    elif spec.parent:
        yield from DNS_NAME.check(spec.parent, "spec.parent")
    yield from _check_amounts(spec)
    yield from _check_hierarchy(metadata.get("annotations") or {})


def check_queue_update(old: Queue, new: Queue) -> Iterator[FieldError]:
    if new.name == ROOT_QUEUE:
        before = _amounts(old.body.spec)
        for field, amounts in _amounts(new.body.spec).items():
            if _read(amounts) != _read(before[field]):
                yield FieldError(field, "the amounts of the root queue cannot be changed")


def check_place(tree: QueueTree, queue: Queue) -> Iterator[FieldError]:
    """What is wrong with a Queue among the others. The tree may hold an earlier version of it."""
    name, spec = parent_of(queue), queue.body.spec
    if name not in ("", ROOT_QUEUE) and name not in tree.queues:
        yield Missing("spec.parent", f"there is no parent Queue {show(name)}: add it to the input", name)
        return
    ancestors = list(tree.ancestors(queue))
    if ancestors and parent_of(ancestors[-1]) == queue.name:
        yield FieldError("spec.parent", f"{show(name)} is below this queue, so it cannot be its parent")
        return
    if (depth := 1 + sum(each.name != ROOT_QUEUE for each in ancestors)) > _DEEPEST:
        yield FieldError("spec.parent", f"expected a depth of {_DEEPEST} at most below root, got {depth}")
    for each in ancestors:
        ceiling = each.body.spec.capability
        yield from above(spec.capability, "spec.capability", ceiling, f"the capability of its ancestor {each.name}")
    if name != ROOT_QUEUE and ancestors:
        siblings = [each for each in tree.children(name) if each.name != queue.name]
        yield from _check_shares(ancestors[0], [*siblings, queue])
    if queue.name != ROOT_QUEUE and queue.name in tree.queues and (children := tree.children(queue.name)):
        yield from _check_shares(queue, list(children))
        for child in children:
            for resource in _exceeding(child.body.spec.capability, spec.capability):
                yield FieldError(f"spec.capability[{printable(resource)}]", f"is below that of its child {child.name}")


def deletion_refusal(tree: QueueTree, name: str) -> str:
    if name in (ROOT_QUEUE, DEFAULT_QUEUE):
        return f"the queue `{name}` can not be deleted"
    children = tree.children(name)
    return f"the queue `{name}` can not be deleted, as it is the parent of `{children[0].name}`" if children else ""


def _amounts(spec: QueueSpec) -> dict[str, Mapping[str, Quantity]]:
    guarantee = spec.guarantee.resource
    return {"spec.capability": spec.capability, "spec.deserved": spec.deserved, "spec.guarantee.resource": guarantee}


def _read(amounts: Mapping[str, Quantity]) -> dict[str, int]:
    """Leaves out what cannot be read: a Queue from a cluster has not been checked."""
    try:
        return read_millis(amounts, "")
    except FieldError:
        return {}


def unreadable(amounts: Mapping[str, Quantity], field: str) -> Iterator[FieldError]:
    for name, quantity in amounts.items():
        try:
            read_millis({name: quantity}, field)
        except FieldError as error:
            yield error


def _check_amounts(spec: QueueSpec) -> Iterator[FieldError]:
    for field, amounts in _amounts(spec).items():
        yield from unreadable(amounts, field)
    for name, amount in _read(spec.guarantee.resource).items():
        if amount and name not in spec.deserved:
            yield FieldError(f"spec.deserved[{printable(name)}]", "is required: expected at least the guarantee")
    yield from above(spec.guarantee.resource, "spec.guarantee.resource", spec.deserved, "its deserved")
    yield from above(spec.deserved, "spec.deserved", spec.capability, "its capability")


def _exceeding(amounts: Mapping[str, Quantity], ceiling: Mapping[str, Quantity]) -> list[str]:
    most = _read(ceiling)
    return [name for name, amount in _read(amounts).items() if amount > most.get(name, amount)]


def above(
    amounts: Mapping[str, Quantity], field: str, ceiling: Mapping[str, Quantity], whose: str
) -> Iterator[FieldError]:
    for name in _exceeding(amounts, ceiling):
        message = f"expected at most {whose}, {ceiling[name]}, got {amounts[name]}"
        yield FieldError(f"{field}[{printable(name)}]", message)


def _check_shares(parent: Queue, children: list[Queue]) -> Iterator[FieldError]:
    for field in ("spec.deserved", "spec.guarantee.resource"):
        whole = _amounts(parent.body.spec)[field]
        for name in _read(whole):
            if sum(_read(_amounts(each.body.spec)[field]).get(name, 0) for each in children) > millis(whole[name]):
                message = f"the sum over the children of {parent.name} is above that parent's {whole[name]}"
                yield FieldError(f"{field}[{printable(name)}]", message)


def _check_hierarchy(annotations: Mapping[str, object]) -> Iterator[FieldError]:
    path, weights = str(annotations.get(_HIERARCHY) or ""), str(annotations.get(_WEIGHTS) or "")
    if not path and not weights:
        return
    field = f"metadata.annotations[{_WEIGHTS}]"
    if not path or path.count("/") != weights.count("/"):
        yield FieldError(field, f"must have the same length as {_HIERARCHY}: {show(weights)} against {show(path)}")
    elif not all(map(_is_weight, weights.split("/"))):
        yield FieldError(field, f"expected numbers above 0, such as 1/2/8, got {show(weights)}")


def _is_weight(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False
