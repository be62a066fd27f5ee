"""Builders of YuniKorn's configurations and pods, and a reader of what became of them."""

import json

from tests.support.cli import simulate
from tests.support.manifests import pod

Y = "yunikorn.apache.org/"


def queue(name, *children, max=None, guaranteed=None, properties=None, **fields):
    """A plain number for `max` or `guaranteed` is in vcores."""
    given = {"max": max, "guaranteed": guaranteed}
    resources = {key: {"vcore": size} if isinstance(size, int) else size for key, size in given.items() if size}
    more = {"queues": list(children), "resources": resources, "properties": properties}
    return {"name": name, **fields} | {key: value for key, value in more.items() if value}


def queues_yaml(*queues, root=None, **partition):
    return {"partitions": [{"name": "default", "queues": [queue("root", *queues, **OPEN | (root or {}))], **partition}]}


OPEN = {"submitacl": "*"}


def app(name, path=None, count=1, cpu=1, *, at=0, run=None, user=None, first=0, notes=None, **keywords):
    """The pods NAME-0 and so on. `user` is a name followed by its groups."""
    notes = dict(notes or {})
    notes |= {"sim.pumice/submit-at": f"{at}s"} if at else {}
    notes |= {"sim.pumice/run-for": f"{run}s"} if run else {}
    if user:
        notes[Y + "user.info"] = json.dumps({"user": user.split()[0], "groups": user.split()[1:]})
    labels = {"applicationId": name.rpartition("/")[2]} | ({"queue": path} if path else {})
    keywords = {"schedulerName": "yunikorn"} | keywords
    indexes = range(first, first + count)
    return [pod(f"{name}-{index}", cpu, labels=labels, annotations=notes, **keywords) for index in indexes]


def task_groups(own, parameters="", **groups):
    """The annotations of a member of the group `own`. Each group is given as (members, CPUs for each)."""
    listed = [{"name": name, "minMember": size, "minResource": {"cpu": cpu}} for name, (size, cpu) in groups.items()]
    return {
        Y + "task-group-name": own,
        Y + "task-groups": json.dumps(listed),
        Y + "schedulingPolicyParameters": parameters,
    }


class Played:
    def __init__(self, config, *objects, until=None):
        flat = [each for given in objects for each in (given if isinstance(given, list) else [given])]
        result = simulate(flat, config=config, until=until)
        self.events = result["events"]
        self.pods = {each["metadata"]["name"]: each for each in result["objects"] if each["kind"] == "Pod"}

    def times(self, kind="Bound", prefix=""):
        events = (each for each in self.events if each["type"] == kind and each["name"].startswith(prefix))
        return {each["name"]: each["time"] for each in events}

    def running(self, prefix=""):
        return sum(name.startswith(prefix) and each["status"]["phase"] == "Running" for name, each in self.pods.items())

    def node(self, name):
        return self.pods[name]["spec"].get("nodeName")

    def why(self, name):
        """The reason and message of a pod that has failed, or waits."""
        status = self.pods[name]["status"]
        told = status if status["phase"] == "Failed" else status["conditions"][0]
        return told["reason"], told["message"]
