"""More nodes like one that the input has, with all that describes its hardware."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import count, islice
from typing import Any

from pumice.api.config_map import DEVICE_REPORT_PREFIXES
from pumice.api.errors import InputError, Problem
from pumice.api.kinds import CONFIG_MAP, CSI_NODE, NODE, NUMA_TOPOLOGY, RESOURCE_SLICE
from pumice.api.manifests import Document, parse_documents
from pumice.api.objects import Object
from pumice.api.wire import Json, printable
from pumice.sim.input.annotations import SUBMIT_AT, seconds

_LONGEST_STEM = 48  # the name goes in a label, which takes 63 characters
_OF_ITS_STATE = re.compile(r"sim\.pumice/.*|hami\.io/mutex\.lock|hamivgpu|gpu|volcano\.sh/gpu-unhealthy-ids")
_AILMENTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")


def nodes_like(objects: Sequence[Object], wanted: Sequence[tuple[str, int]], source: str) -> list[Document]:
    """For each name and count, so many empty and healthy nodes. They come when their model does."""
    taken = {obj.name for obj in objects if obj.kind is NODE}
    unknown = [_unknown(model, taken, source) for model, _ in wanted if model not in taken]
    if unknown:
        raise InputError(unknown)
    copies = []
    for model, number in wanted:
        originals = describing(objects, model)
        for name in new_names(model, number, taken):
            copies += [copy_for(original, model, name) for original in originals]
    return parse_documents(json.dumps({"apiVersion": "v1", "kind": "List", "items": copies}), source) if copies else []


def new_names(model: str, number: int, taken: set[str]) -> list[str]:
    """They are added to `taken`."""
    names = (f"{model[:_LONGEST_STEM].rstrip('.-')}-new-{index}" for index in count(1))
    chosen = list(islice((name for name in names if name not in taken), number))
    taken.update(chosen)
    return chosen


def _unknown(name: str, names: set[str], source: str) -> Problem:
    close = get_close_matches(name, sorted(names), 1)
    return Problem(
        f"the input has no node {printable(name)}" + (f"; did you mean {close[0]}?" if close else ""), source
    )


def describing(objects: Sequence[Any], name: str) -> list[Object]:
    """Each as it is when it first appears."""
    first: dict[object, Object] = {}
    for obj in objects:
        is_named_for_it = obj.kind in (NODE, CSI_NODE, NUMA_TOPOLOGY) and obj.name == name
        is_report = (
            obj.kind is CONFIG_MAP and obj.key.startswith(DEVICE_REPORT_PREFIXES) and obj.name.endswith(f"info-{name}")
        )
        if is_named_for_it or is_report or (obj.kind is RESOURCE_SLICE and obj.body.spec.node_name == name):
            earlier = first.get((obj.kind, obj.key))
            if earlier is None or _arrival(obj) <= _arrival(earlier):
                first[obj.kind, obj.key] = obj
    return list(first.values())


def _arrival(obj: Object) -> float:
    return seconds(obj.annotations.get(SUBMIT_AT, "0s"))


def copy_for(original: Object, model: str, name: str) -> Json:
    copy = original.json()
    notes = {
        key: text for key, text in original.annotations.items() if key == SUBMIT_AT or not _OF_ITS_STATE.fullmatch(key)
    }
    labels = {key: name if key.endswith("/hostname") else text for key, text in original.labels.items()}
    copy["metadata"] = {"name": name, "labels": labels, "annotations": notes}
    if original.kind is NODE:
        taints = (copy.get("spec") or {}).get("taints") or ()
        copy["spec"] = {"taints": [taint for taint in taints if not taint["key"].startswith(_AILMENTS)]}
        (copy.get("status") or {}).pop("conditions", None)
    elif original.kind is CONFIG_MAP:
        copy["metadata"] |= {"name": original.name.removesuffix(model) + name, "namespace": original.namespace}
    elif original.kind is RESOURCE_SLICE:
        pool = copy["spec"]["pool"]
        pool["name"] = name if pool["name"] == model else f"{name}/{pool['name']}"
        copy["spec"]["nodeName"], copy["metadata"]["name"] = name, f"{name}-{original.name}"
    return copy
