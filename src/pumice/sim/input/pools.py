"""Node pools that an autoscaler grows. A Node with `sim.pumice/scale-up-to` is the model of one, and is not there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.node import Node
from pumice.api.objects import Object
from pumice.api.wire import Json
from pumice.sim.input.annotations import DELETE_AT, SCALE_UP_TAKES, SCALE_UP_TO, SUBMIT_AT, pool_size, seconds
from pumice.sim.input.more_nodes import copy_for, describing, new_names

_OF_THE_POOL = (SUBMIT_AT, DELETE_AT, SCALE_UP_TO, SCALE_UP_TAKES)


class PoolLimit(NamedTuple):
    """How a pool may grow, from some time after the start."""

    since: float
    most_nodes: int
    takes_seconds: float


class Pool(NamedTuple):
    """The nodes that a pool could have."""

    model: Node
    limits: list[PoolLimit]  # in order of time
    members: dict[str, list[Object]]  # by name: the Node, and whatever else describes its hardware


def pools_of(objects: Sequence[Object], models: Iterable[str]) -> list[Pool]:
    taken = {obj.name for obj in objects if obj.kind is kinds.NODE}
    return [_pool(objects, name, taken) for name in models]


def _pool(objects: Sequence[Object], name: str, taken: set[str]) -> Pool:
    """A later document of the model changes the limit, and `delete-at` ends the pool's growth."""
    limits = []
    for notes in (obj.annotations for obj in objects if obj.kind is kinds.NODE and obj.name == name):
        takes = seconds(notes.get(SCALE_UP_TAKES, "0s"))
        limits.append(PoolLimit(seconds(notes.get(SUBMIT_AT, "0s")), pool_size(notes.get(SCALE_UP_TO, "0")), takes))
        limits += [PoolLimit(seconds(notes[DELETE_AT]), 0, 0)] if DELETE_AT in notes else []
    originals = describing(objects, name)
    members = {
        new: [decode(each.kind, msgspec.json.encode(_member(each, name, new))) for each in originals]
        for new in new_names(name, max(limit.most_nodes for limit in limits), taken)
    }
    model = next(each for each in originals if isinstance(each, Node))
    return Pool(model, sorted(limits, key=lambda limit: limit.since), members)


def _member(original: Object, model: str, name: str) -> Json:
    copy = copy_for(original, model, name)
    played = {key: text for key, text in original.annotations.items() if key.startswith("sim.pumice/")}
    notes = copy["metadata"]["annotations"] | played
    copy["metadata"]["annotations"] = {key: text for key, text in notes.items() if key not in _OF_THE_POOL}
    return copy
