"""Short manifests for tests of moves. Sizes are GPUs."""

from tests.support import manifests, sharing
from tests.support.cli import Preset
from tests.support.manifests import HOST
from tests.support.timelines import workload

MOVABLE, EVERY = "scheduling.pumice/movable", "scheduling.pumice/checkpoint-interval"
SAVES = {EVERY: "30m"}
RESUBMIT = {"sim.pumice/resubmit": "true"}


def config(actions="preempt, reclaim", *presets):
    return [sharing.tiers(actions, second=["capacity", "nodeorder"]), Preset("goodput"), *map(Preset, presets)]


def nodes(count):
    return [manifests.node(f"n{index}", 64, gpus=8) for index in range(count)]


def drawn_to(node):
    """It starts on that node, and may go to any other."""
    preference = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    preferred = [{"weight": 100, "preference": preference}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def small(name, node, gpus=1, *, notes=SAVES, **keywords):
    """A pod that the simulator makes again."""
    return sharing.pod(name, gpus=gpus, notes=RESUBMIT | notes, affinity=drawn_to(node), **keywords)


def fixed(node, gpus, **keywords):
    return sharing.pod(f"fixed-{node}", gpus=gpus, on=node, **keywords)


def owned(kind, name, node, spec=None, *, notes=SAVES, gpus=1, **keywords):
    """A ReplicaSet, a StatefulSet or a batch/v1 Job of one pod."""
    made, pod = workload(kind, name, spec), sharing.pod(name, gpus=gpus, affinity=drawn_to(node), **keywords)
    made["spec"]["template"]["metadata"]["annotations"] = notes
    made["spec"]["template"]["spec"] = pod["spec"] | ({"restartPolicy": "Never"} if kind == "Job" else {})
    return made


def train(replicas=1, gpus=8, *, at="1h", name="train", **keywords):
    return sharing.job(name, replicas, gpus=gpus, at=at, **keywords)


def moved(result):
    """The names of the pods that were moved, in order."""
    return [each["name"] for each in result["events"] if each["type"] == "Evicted" and each["reason"] == "Moved"]


def bindings(result, name):
    """When and where each pod whose name starts so was bound."""
    bound = (each for each in result["events"] if each["type"] == "Bound" and each["name"].startswith(name))
    return [(each["time"], each["node"]) for each in bound]
