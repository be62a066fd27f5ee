"""Judges the output of `pumice simulate -o json` against a scenario's `expect` list (see README.md)."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
EVENT_COUNTS = {name.lower(): name for name in ("Bound", "Evicted", "Succeeded", "Failed", "Deleted")}
POD_KEYS = {"pods", "at", "running", "nodes", "spread", "domains", "firstBound", "exist", "fields", *EVENT_COUNTS}


def seconds(value: str | float) -> float:
    if not isinstance(value, str):
        return float(value)
    if not re.fullmatch(r"(\d+(\.\d+)?(ms|s|m|h))+|0", value):
        raise ValueError(f"not a duration: {value!r}")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+)(ms|s|m|h)", value))


def within(actual: float, wanted: Any, slack: float = 0) -> bool:
    bounds = wanted if isinstance(wanted, dict) else {"min": wanted, "max": wanted}
    return seconds(bounds.get("min", actual)) <= actual <= seconds(bounds.get("max", actual)) + slack


def lookup(value: Any, path: str) -> Any:
    for bracketed, plain in re.findall(r"\[([^\]]*)\]|([^.\[\]]+)", path):
        key = bracketed or plain
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and "=" in key:
            field, _, wanted = key.partition("=")
            value = next((item for item in value if str(item.get(field)) == wanted), None)
        elif isinstance(value, list) and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def field_problems(obj: Json, fields: Json) -> Iterator[str]:
    for path, wanted in fields.items():
        actual = lookup(obj, path)
        if isinstance(wanted, dict) and set(wanted) == {"matches"}:
            holds = actual is not None and re.search(wanted["matches"], str(actual)) is not None
        else:
            holds = actual == wanted
        if not holds:
            yield f"{obj['metadata']['name']} {path}: wanted {wanted!r}, got {actual!r}"


def selects(selector: Json, meta: Json) -> bool:
    if unknown := set(selector) - {"name", "prefix", "namespace", "labels"}:
        raise ValueError(f"unknown selector keys {sorted(unknown)}")
    namespace, labels = meta.get("namespace", "default"), meta.get("labels") or {}
    return (
        meta["name"] == selector.get("name", meta["name"])
        and meta["name"].startswith(selector.get("prefix", ""))
        and namespace == selector.get("namespace", namespace)
        and all(labels.get(key) == value for key, value in selector.get("labels", {}).items())
    )


def running_at(time: float, selector: Json, given: list[Json], events: list[Json]) -> list[str]:
    """The nodes of the selected pods that run at `time`: those given with a node, moved on by the events."""
    placed = {}
    for obj in given:
        meta = obj.get("metadata", {})
        if obj.get("kind") == "Pod" and obj["spec"].get("nodeName") and selects(selector, meta):
            appears = seconds((meta.get("annotations") or {}).get("sim.pumice/submit-at", 0))
            if appears <= time and obj.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
                placed[meta.get("namespace", "default"), meta["name"]] = obj["spec"]["nodeName"]
    for event in events:
        if event["time"] <= time:
            key = event["namespace"], event["name"]
            if event["type"] == "Bound":
                placed[key] = event["node"]
            else:
                placed.pop(key, None)
    return list(placed.values())


def pod_problems(entry: Json, given: list[Json], result: Json, slack: float) -> Iterator[str]:
    if unknown := set(entry) - POD_KEYS:
        raise ValueError(f"unknown expectation keys {sorted(unknown)}")
    selector = entry["pods"]
    events = [e for e in result["events"] if e["type"] in EVENT_COUNTS.values() and selects(selector, e)]
    pods = [o for o in result["objects"] if o["kind"] == "Pod" and selects(selector, o["metadata"])]
    if "at" in entry:
        nodes = running_at(seconds(entry["at"]) + slack, selector, given, events)
    else:
        nodes = [
            p["spec"]["nodeName"]
            for p in pods
            if p["spec"].get("nodeName") and p.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        ]
    counts = {"running": len(nodes), "exist": len(pods)}
    counts |= {key: sum(e["type"] == kind for e in events) for key, kind in EVENT_COUNTS.items()}
    for key, count in counts.items():
        if key in entry and not within(count, entry[key]):
            yield f"{key}: wanted {entry[key]}, got {count}"
    if "nodes" in entry and not (nodes and set(nodes) <= set(entry["nodes"])):
        yield f"nodes: wanted within {entry['nodes']}, got {sorted(set(nodes))}"
    if "spread" in entry and +Counter(entry["spread"]) != Counter(nodes):
        yield f"spread: wanted {entry['spread']}, got {dict(Counter(nodes))}"
    if "domains" in entry:
        label = entry["domains"]["label"]
        labels = {o["metadata"]["name"]: o["metadata"].get("labels", {}) for o in given if o.get("kind") == "Node"}
        domains = {node if label == "node" else labels[node].get(label) for node in nodes}
        if not within(len(domains), entry["domains"]["count"]):
            yield f"domains: wanted {entry['domains']}, got {sorted(map(str, domains))}"
    if "firstBound" in entry:
        first = next((e["time"] for e in events if e["type"] == "Bound"), None)
        if first is None or not within(first, entry["firstBound"], slack):
            yield f"firstBound: wanted {entry['firstBound']}, got {first}"
    if "fields" in entry:
        if not pods:
            yield "fields: no such pod"
        for pod in pods:
            yield from field_problems(pod, entry["fields"])


def object_problems(entry: Json, result: Json) -> Iterator[str]:
    if unknown := set(entry) - {"object", "absent", "fields"}:
        raise ValueError(f"unknown expectation keys {sorted(unknown)}")
    selector = dict(entry["object"])
    kind = selector.pop("kind")
    found = [o for o in result["objects"] if o["kind"] == kind and selects(selector, o["metadata"])]
    if bool(found) == bool(entry.get("absent")):
        yield "is there" if found else "is missing"
    for obj in found:
        yield from field_problems(obj, entry.get("fields", {}))


def problems(case: Json, result: Json, slack: float = 0) -> list[str]:
    """`slack` is how many seconds late anything may happen."""
    found = []
    for entry in case["expect"]:
        if "pods" in entry:
            subject = f"pods {entry['pods']}" + (f" at {entry['at']}" if "at" in entry else "")
            found += [f"{subject}: {text}" for text in pod_problems(entry, case["objects"], result, slack)]
        else:
            found += [f"{entry['object']}: {text}" for text in object_problems(entry, result)]
    return found
