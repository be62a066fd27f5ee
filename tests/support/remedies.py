"""Applies the remedies of `explain -o json` to manifests, as a user's script would. It shares no code with pumice."""

from copy import deepcopy

from tests.support.cli import simulate
from tests.support.manifests import GROUP_ANNOTATION, HOST

RUN_FOR, EXPECTED = "sim.pumice/run-for", "scheduling.pumice/expected-run-time"


def key_of(obj):
    return f"{obj['metadata'].get('namespace', 'default')}/{obj['metadata']['name']}"


def starts(objects, config, *, until=None):
    """When each job's first pod is bound, and not evicted at once. A job's pods are named after it, up to a dash."""
    events = simulate(objects, config=config, until=until)["events"]
    undone = {(each["name"], each["time"]) for each in events if each["type"] == "Evicted"}
    bound = (
        each for each in reversed(events) if each["type"] == "Bound" and (each["name"], each["time"]) not in undone
    )
    return {each["name"].partition("-")[0]: each["time"] for each in bound}


def changed(job, objects, config, changes):
    objects, config = deepcopy(objects), deepcopy(config)
    for change in changes:
        _apply(change, job, objects, config)
    return objects, config


def starts_at_once(job, objects, config, changes):
    return job in starts(*changed(job, objects, config, changes), until="0s")


def one_unit_less(change):
    """Each way to have a little less of a change; None stands for none of it."""
    match change["type"]:
        case "raiseLimit":
            return [change | {"after": _nudged(change, -1)}]
        case "askLess" | "lowerGuarantee":
            return [change | {"after": _nudged(change, 1)}]
        case "addNodes":
            return [change | {"count": change["count"] - 1}]
        case "uncordon":
            return [change | {"nodes": change["nodes"][:-1]}]
        case "finish":
            return [change | {"pods": [key for key in change["pods"] if key != spared]} for spared in change["pods"]]
        case "shrink":
            return [change | {"patch": [_one_more_pod(step, change) for step in change["patch"]]}]
    return [None]


def _nudged(change, units):
    return str(int(change["after"]) + units)


def _one_more_pod(step, change):
    if "minResources" in step["path"]:
        return step | {"value": str(int(step["value"]) // change["after"] * (change["after"] + 1))}
    return step | {"value": step["value"] + 1}


def _apply(change, job, objects, config):
    def find(kind, name):
        return next(
            each for each in objects if each["kind"] == kind and name in (key_of(each), each["metadata"]["name"])
        )

    owner = next((each for each in objects if each["kind"] != "Pod" and each["metadata"]["name"] == job), None)
    specs = [task["template"]["spec"] for task in owner["spec"].get("tasks", ())] if owner else []
    for each in objects:
        notes, name = each["metadata"].get("annotations", {}), each["metadata"]["name"]
        if each["kind"] == "Pod" and job in (notes.get(GROUP_ANNOTATION), name):
            specs.append(each["spec"])
    match change:
        case {"type": "raiseLimit", "kind": "queues.yaml", "name": path, "resource": resource, "after": after}:
            queue = _yunikorn_queue(config, path)
            if resource == "applications":
                queue["maxapplications"] = int(after)
            else:
                queue["resources"]["max"]["vcore" if resource == "cpu" else resource] = after
        case {"type": "raiseLimit", "kind": kind, "name": name, "resource": resource, "after": after}:
            find(kind, name)["spec"]["capability" if kind == "Queue" else "hard"][resource] = after
        case {"type": "openQueue", "name": name}:
            find("Queue", name)["status"]["state"] = "Open"
        case {"type": "finish", "pods": pods}:
            for key in pods:
                find("Pod", key)["status"] = {"phase": "Succeeded"}
        case {"type": "addNodes", "like": like, "count": count}:
            for index in range(count):
                objects.append(new := deepcopy(find("Node", like)))
                new["metadata"]["name"] = new["metadata"]["labels"][HOST] = f"{like}-new-{index}"
        case {"type": "uncordon", "nodes": nodes}:
            for name in nodes:
                del find("Node", name)["spec"]["unschedulable"]
        case {"type": "tolerate", "toleration": toleration}:
            for spec in specs:
                spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
        case {"type": "dropNodeSelector", "key": key}:
            for spec in specs:
                spec["nodeSelector"] = {name: value for name, value in spec["nodeSelector"].items() if name != key}
        case {"type": "liftGates"}:
            for spec in specs:
                del spec["schedulingGates"]
        case {"type": "askLess", "resource": resource, "before": before, "after": after}:
            for amounts in (each for spec in specs for each in spec["containers"][0]["resources"].values()):
                amounts |= {resource: after} if resource in amounts else {}
            if owner and resource in (minimum := owner["spec"].get("minResources", {})):
                minimum[resource] = str(int(minimum[resource]) * int(after) // int(before))
        case {"type": "shrink", "patch": patch}:
            for step in patch:
                place, (*parents, last) = owner, step["path"].split("/")[1:]
                for name in parents:
                    place = place[int(name) if name.isdigit() else name]
                place[last.replace("~1", "/")] = step["value"]
        case {"type": "lowerGuarantee", "name": name, "resource": resource, "after": after}:
            find("Queue", name)["spec"]["guarantee"]["resource"][resource] = after
        case {"type": "configure", "setting": setting, "value": value}:
            _configure(config, setting, value)
        case {"type": "setField", "kind": "queues.yaml", "name": path, "field": field, "value": value}:
            _yunikorn_queue(config, path).setdefault("properties", {})[field] = value
        case {"type": "setField", "kind": kind, "name": name, "field": field, "value": value}:
            place, (*parents, last) = find(kind.partition(".")[0], name), field.split(".")
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = value
        case {"type": "mark", "kind": kind, "names": names, "key": key, "value": value}:
            for metadata in (find(kind, name)["metadata"] for name in names):
                metadata.get("annotations", {}).pop(key, None)
                metadata.setdefault("labels", {})[key] = value
        case {"type": "allowDisruptions", "name": name, "after": after}:
            find("PodDisruptionBudget", name)["spec"]["maxUnavailable"] = after
        case {"type": "allowPreemption", "priorityClass": name}:
            del find("PriorityClass", name)["preemptionPolicy"]
        case _:
            raise AssertionError(change)


def _yunikorn_queue(config, path):
    queue = config["partitions"][0]
    for name in path.split("."):
        queue = next(each for each in queue["queues"] if each["name"] == name)
    return queue


def _configure(config, setting, value):
    name, _, key = setting.partition(".")
    if setting == "actions":
        config["actions"] += f", {value}"
    elif setting == "plugins":
        config["tiers"][0]["plugins"].append({"name": value})
    elif setting == "DefaultPreemption":
        del config["profiles"][0]["plugins"]["postFilter"]
    elif setting == "preemption.enabled":
        config["partitions"][0]["preemption"]["enabled"] = value
    elif key == "allowWholeBundle":
        next(each for each in config["configurations"] if each["name"] == name)["arguments"][key] = value
    else:
        next(each for tier in config["tiers"] for each in tier["plugins"] if each["name"] == name)[key] = value
