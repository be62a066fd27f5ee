"""Random shared clusters: a queue tree, a configuration, nodes that come and go, and jobs of like pods."""

import math
import random
from dataclasses import dataclass, field

from tests.support import manifests, sharing
from tests.support.manifests import GPU
from tests.support.timelines import clock_annotations

RESOURCES = "cpu", GPU
LONGEST_GRACE = 40
_LAST_ARRIVAL = 600


@dataclass
class Node:
    name: str
    has: dict
    added: int = 0
    cordoned: float = math.inf
    deleted: float = math.inf

    def manifests(self):
        clock = {"submit_at": f"{self.added}s"} | ({"delete_at": f"{self.deleted}s"} if self.deleted < math.inf else {})
        yield self._manifest(clock)
        if self.cordoned < math.inf:
            yield self._manifest({"submit_at": f"{self.cordoned}s"}, unschedulable=True)

    def _manifest(self, clock, **spec):
        made = manifests.node(self.name, self.has["cpu"], gpus=self.has[GPU] or None, **spec)
        made["metadata"]["annotations"] = clock_annotations(**clock)
        return made


@dataclass
class Queue:
    name: str
    parent: str
    deserved: dict
    capability: dict
    guarantee: dict
    spec: dict

    def manifest(self):
        amounts = {"deserved": self.deserved, "capability": self.capability, "guarantee": self.guarantee}
        return sharing.queue(self.name, parent=self.parent, **amounts, **self.spec)


@dataclass
class Job:
    name: str
    queue: str
    priority: str
    asks: dict  # for each pod
    replicas: int
    minimum: int
    arrives: int
    grace: int
    run_for: int | None
    is_bare: bool  # a pod that nothing makes again
    waiting_time: int | None

    def manifest(self):
        notes = self.waiting_time and {"sla-waiting-time": f"{self.waiting_time}s"}
        keywords = {"queue": self.queue, "at": f"{self.arrives}s", "grace": self.grace, "notes": notes}
        keywords |= {"gpus": self.asks[GPU] or None, "run_for": self.run_for and f"{self.run_for}s"}
        if self.is_bare:
            return sharing.pod(self.name, self.asks["cpu"], self.priority, **keywords)
        return sharing.job(self.name, self.replicas, self.asks["cpu"], self.priority, minimum=self.minimum, **keywords)


@dataclass
class SharedCluster:
    config: dict
    nodes: dict = field(default_factory=dict)
    queues: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)

    def manifests(self):
        nodes = [each for node in self.nodes.values() for each in node.manifests()]
        return [*sharing.CLASSES, *nodes, *(each.manifest() for each in (*self.queues.values(), *self.jobs.values()))]

    def path(self, name):
        """From a queue up to, but without, the root."""
        return [] if name == "root" else [self.queues[name], *self.path(self.queues[name].parent)]


def shared_cluster(seed):
    rng = random.Random(seed)
    plugin, has_sla = rng.choice(["proportion", "capacity", "tree", "tree"]), rng.random() < 0.3
    cluster = SharedCluster(_config(rng, plugin, has_sla))
    has_gpus, nodes_change = rng.random() < 0.5, rng.random() < 0.3
    for index in range(rng.randint(2, 5)):
        node = Node(f"n{index}", {"cpu": rng.choice([4, 6, 8]), GPU: rng.choice([0, 2, 4]) * has_gpus})
        if nodes_change and index and rng.random() < 0.6:
            setattr(node, rng.choice(["added", "cordoned", "deleted"]), rng.randrange(5, _LAST_ARRIVAL, 10))
        cluster.nodes[node.name] = node
    judged = rng.choice([RESOURCES, RESOURCES[:1], RESOURCES[1:]]) if has_gpus else RESOURCES[:1]
    whole = {name: sum(node.has[name] for node in cluster.nodes.values()) for name in judged}
    leaves = list(_divide(rng, cluster, "root", whole, whole, {}, depth=2 if plugin == "tree" else 0))
    graces = rng.choice([[0], [0, 15, LONGEST_GRACE], [LONGEST_GRACE]])
    for index in range(rng.randint(6, 16)):
        is_bare = rng.random() < 0.3
        replicas = 1 if is_bare else rng.choice([1, 2, 3, 4, 6, 8])
        cluster.jobs[f"j{index}"] = Job(
            f"j{index}",
            rng.choice(leaves),
            rng.choice(list(sharing.PRIORITIES)),
            {"cpu": rng.choice([1, 1, 2, 3, 4]), GPU: rng.choice([0, 1, 1, 2]) * has_gpus},
            replicas,
            rng.choice([1, replicas, rng.randint(1, replicas)]),
            rng.randrange(0, _LAST_ARRIVAL, 30),
            rng.choice(graces),
            rng.choice([None, None, None, rng.randrange(53, 400)]),
            is_bare,
            rng.choice([None, 100]) if has_sla else None,
        )
    return cluster


def _config(rng, plugin, has_sla):
    actions = [rng.choice(["preempt", "preempt", "gangpreempt"]), rng.choice(["reclaim", "reclaim", "gangreclaim"])]
    rng.shuffle(actions)
    shares = {"name": "capacity" if plugin == "tree" else plugin}
    if plugin == "tree":
        shares |= {"enableHierarchy": True, "arguments": {"ancestorReclaimLevel": rng.choice([0, 0, 1, 2])}}
    second = [shares, "nodeorder", *rng.sample(["overcommit", "drf", "binpack"], rng.randint(0, 3))]
    gang = rng.choice(["gang", sharing.UNGUARDED_GANG, sharing.UNGUARDED_GANG])
    config = sharing.tiers(", ".join(actions), ["sla"] * has_sla, second, gang=gang)
    if "drf" in second and rng.random() < 0.4:
        config["tiers"][0]["plugins"][0]["enablePreemptable"] = False  # so drf names the victims
    return config


def _divide(rng, cluster, parent, deserved, guaranteed, capability, depth):
    """Adds the children of a queue, and yields the names of the leaves."""
    weights = [rng.randint(1, 3) for _ in range(rng.randint(2, 3))]
    for index, weight in enumerate(weights):
        name = f"{'q' if parent == 'root' else parent}{index}"
        own = {resource: amount * weight // sum(weights) for resource, amount in deserved.items()}
        kept = {
            resource: min(own[resource], amount * weight // sum(weights)) // 2
            for resource, amount in guaranteed.items()
        }
        most = {resource: min(2 * amount + 1, capability.get(resource, 99)) for resource, amount in own.items()}
        spec = {"weight": weight, "reclaimable": rng.random() < 0.9, "priority": rng.choice([0, 0, 0, 1])}
        queue = Queue(name, parent, own, most if rng.random() < 0.3 else {}, kept if rng.random() < 0.2 else {}, spec)
        cluster.queues[name] = queue
        if depth and rng.random() < 0.25 * depth:
            yield from _divide(rng, cluster, name, own, queue.guarantee, capability | queue.capability, depth - 1)
        else:
            yield name
