"""What users do in one seed: a small cluster with a few of the features, work that comes, and changes.

Every workload fits the cluster as it is at first, if it has it to itself. That is what lets the checker require that
all of them run in the end.
"""

import json
import math
from functools import cache
from random import Random
from typing import NamedTuple

from pumice.api.manifests import parse_documents
from pumice.api.queue import QUEUE_GATE
from pumice.api.times import format_time
from pumice.policy import load_policy
from pumice.policy.presets import PRESETS, QUEUE_KINDS
from tests.faults.checker import CARD_MEMORY
from tests.support import claims, configs, devices, flavors, manifests, sharing, storage, topology, volcano, yunikorn
from tests.support.manifests import GPU, HOST, manifest
from tests.support.reservations import CHECKPOINTS

SECONDS = 40  # for which work comes and faults strike
NODES = {"n0": "a", "n1": "a", "n2": "b", "n3": "b"}  # with their racks
QUEUES = "q0", "q1"
FEATURES = "gpus", "vgpu", "hami", "volumes", "dra", "topology", "affinity", "gates"
# Each steers a seed towards one of the rules of reserved room, which random work would seldom meet.
THEMES = "empty groups", "restart", "run times", "slow pods", "stuck pods", "refused binding"
# The same for `goodput`. Each takes the place of the first two workloads, or of all.
PLOTS = "scattered pods", "broken gang"
_PRESETS = sorted(PRESETS.keys() - QUEUE_KINDS)  # those need queues of other kinds than the seeds make
_RUN_TIMES = "sim.pumice/run-for", "scheduling.pumice/expected-run-time"
_OTHER_GPU = "amd.com/gpu"  # which no feature uses
_NODE_CPUS = 4
_MOST_CPUS = 8  # of a gang's minimum: a rack holds it, and so does any queue


class Configuration(NamedTuple):
    """The configuration files of a seed, as a JSON list."""

    text: str
    limits: dict  # of YuniKorn's queues

    @property
    def policy(self):
        return _compiled(self.text)

    @property
    def keeps_room_in_memory(self):
        """If it does, a restart may rightly come to other decisions."""
        return bool(self.policy.patience) or any(word in self.text for word in ("partitions", '"sla"'))


class Action(NamedTuple):
    """One thing that a user or a kubelet does."""

    verb: str  # create, patch, delete, configure; lose or fail, of a running pod; take down or bring up, of a node
    what: object
    patch: dict | None = None


@cache
def _compiled(text):
    documents = [each for part in json.loads(text) for each in parse_documents(json.dumps(part), "config")]
    return load_policy(documents)[0]


def _with_goodput(configuration):
    return (
        configuration._replace(text=json.dumps([*json.loads(configuration.text), {"presets": ["goodput"]}]))
        if not configuration.policy.goodput
        else configuration
    )


def _workload_of(action):
    """The name of the workload that a new object belongs to."""
    return action.what["metadata"]["name"].removeprefix("pv-").partition("-")[0] if action.verb == "create" else None


def _pod_metadata(obj):
    """Where a workload's pods get their annotations from, if from this object."""
    if obj["kind"] == "ReplicaSet":
        return obj["spec"]["template"]["metadata"]
    return obj["metadata"] if obj["kind"] in ("Pod", "Job") else None


class Inputs:
    """The configuration, objects and actions of one seed."""

    theme = plot = None
    keeps_accounts = False
    refused_pod = None  # its binding is refused on every node, long after the other faults have stopped

    def __init__(self, seed):
        self._rng = rng = Random(f"plot {seed}")
        self.theme = THEMES[seed % 25 % len(THEMES)] if seed % 25 > 12 else None  # two in 25 for each
        self.dialect = rng.choice(["default", "kube", "volcano", "volcano", "volcano", "yunikorn", "yunikorn"])
        self.features = sorted(rng.sample(FEATURES, rng.choice([0, 1, 1, 2])), key=FEATURES.index)
        for cards in [each for each in self.features if each in ("gpus", "vgpu", "hami")][1:]:
            self.features.remove(cards)
        self.features = [] if self.theme == "run times" else self.features  # a job is to need every node
        needs_groups = "vgpu" in self.features or self.theme in ("empty groups", "restart", "run times")
        if needs_groups and self.dialect == "yunikorn":
            self.dialect = "volcano"
        self.configuration = self._configuration()
        self.initial_objects = [*sharing.CLASSES, *self._queues(), *map(self._node, NODES), *self._feature_objects()]
        self.actions = []  # with their times
        self.repairs = []  # which undo the changes
        for index in range(rng.randint(3, 5)):
            time = rng.uniform(0, SECONDS - 5) if index > 1 else 0
            objects = self._workload(f"w{index}", is_early=index < 2)
            self.actions += [(time, Action("create", each)) for each in objects]
        if self.theme:
            self._add_theme()
        for _ in range(rng.choice([0, 0, 1, 3])):
            self._change(rng.uniform(1, SECONDS))
        if rng.random() < 0.3:
            self.actions.append((rng.uniform(1, SECONDS), Action("configure", self._configuration())))
        self._add_flavors(Random(f"flavors {seed}"))

    def _add_flavors(self, rng):
        """Each rack is a flavor. A stream of its own leaves the rest of a seed's story as it is."""
        if self.theme or rng.random() > 0.15:
            return
        self.initial_objects += [flavors.node_flavor(rack, rack=rack) for rack in "ab"]
        for name, own in zip(QUEUES, "ab", strict=True):
            quota = {"deserved": {"cpu": rng.choice([4, 8])}, "capability": {"cpu": _MOST_CPUS}}
            self.initial_objects.append(policy := flavors.policy(name, **{own: quota}))
            if rng.random() < 0.5:
                lower = flavors.policy(name, **{rng.choice("ab"): {"capability": {"cpu": rng.choice([0, 2, 4])}}})
                self.actions.append((rng.uniform(1, SECONDS), Action("patch", policy, {"spec": lower["spec"]})))
                self.repairs.append(Action("patch", policy, {"spec": policy["spec"]}))

    def add_goodput(self, seed):
        """The preset, and jobs that declare checkpoints, in two seeds of five. They have a stream of their own."""
        self._rng = rng = Random(f"goodput {seed}")
        if rng.random() >= 0.4:
            return
        self.configuration = _with_goodput(self.configuration)
        self.actions = [
            (time, action._replace(what=_with_goodput(action.what)) if action.verb == "configure" else action)
            for time, action in self.actions
        ]
        if self.theme != "run times" and (plot := rng.choice([None, *PLOTS])):
            self.plot = plot
            self.actions = [each for each in self.actions if _workload_of(each[1]) not in ("w0", "w1")]
            if rng.random() < 0.7:  # other work and changes mostly get in its way
                self.actions = [each for each in self.actions if each[1].verb == "configure"]
            (self._scatter_pods if plot == "scattered pods" else self._break_a_gang)()
        declarations = {}
        for _, action in self.actions:
            if (name := _workload_of(action)) and (metadata := _pod_metadata(action.what)):
                if name not in declarations:
                    declarations[name] = self._declaration(is_likely=name.startswith("mover"))
                metadata["annotations"] = metadata.get("annotations", {}) | declarations[name]

    def _declaration(self, *, is_likely):
        rng, notes = self._rng, {}
        if rng.random() < (0.95 if is_likely else 0.6):
            notes[CHECKPOINTS] = rng.choice(["10s", "60s", "600s"])
            notes["scheduling.pumice/start-up-time"] = rng.choice(["0s", "5s"])
        return notes | ({"scheduling.pumice/movable": rng.choice(["true", "false"])} if rng.random() < 0.1 else {})

    def _scatter_pods(self):
        """Pods that soon end leave one CPU of each node to a small pod. Then two jobs need whole nodes."""
        rng, has_jobs = self._rng, self.dialect != "yunikorn"
        for node in (each for each in self.initial_objects if each["kind"] == "Node"):
            for amounts in node["status"]["capacity"], node["status"]["allocatable"]:
                amounts[_OTHER_GPU] = str(_NODE_CPUS)
        for index, node in enumerate(NODES):
            template = self._template(f"filler{index}", _NODE_CPUS - 1, QUEUES[index % 2], "low", None, 1)
            template["metadata"]["annotations"] |= dict.fromkeys(_RUN_TIMES, "4s")
            spec = template["spec"] | {"nodeSelector": {HOST: node}}
            self._create_at(0, [manifest("v1", "Pod", f"filler{index}", **template["metadata"], spec=spec)])
        for index, size in enumerate(rng.choice([(1, 1, 1, 1), (2, 1, 1), (2, 2)])):
            shape = rng.choice(["job", "replicas"]) if has_jobs else "replicas"
            self._create_at(1, self._workload(f"mover{index}", is_early=True, given=(shape, size, 1, "low", "q0")))
        for name, size in ("w0", rng.choice([1, 2])), ("w1", 1):
            given = rng.choice(["job", "gang"]) if has_jobs else "gang", size, _NODE_CPUS, "low", "q1"
            self._create_at(time := rng.uniform(8, SECONDS - 6), self._workload(name, is_early=False, given=given))
            if rng.random() < 0.4:  # these would take any place that is not kept for a moved pod
                self._create_at(
                    time + 1,
                    self._workload(f"after{name}", is_early=False, given=("pods", 4, _NODE_CPUS - 1, "low", "q1")),
                )

    def _break_a_gang(self):
        """Two Jobs fill the cluster, one node goes down for long, and small pods wait."""
        rng, shape = self._rng, "job" if self.dialect != "yunikorn" else "task groups"
        for name in "w0", "w1":
            self._create_at(0, self._workload(name, is_early=True, given=(shape, 2, _NODE_CPUS, "mid", None)))
        given = "pods", 1, rng.choice([1, 4]), "low", None
        self._create_at(rng.uniform(5, SECONDS - 5), self._workload("next", is_early=False, given=given))
        self._add_outage(rng.uniform(5, SECONDS), math.inf)

    def _create_at(self, time, objects):
        self.actions += [(time, Action("create", each)) for each in objects]

    def add_outages(self, seed):
        """In a fifth of the seeds, with a stream of their own."""
        self._rng = rng = Random(f"outages {seed}")
        for _ in range(rng.choice([1, 1, 2]) if rng.random() < 0.2 else 0):
            start = rng.uniform(1, SECONDS)
            self._add_outage(start, start + rng.choice([0.1, 3, 15, math.inf]))

    def _add_outage(self, start, end):
        """One that outlasts the faults ends with the repairs."""
        node = self._rng.choice(list(NODES))
        self.actions.append((start, Action("take down", node)))
        self.actions += [(end, Action("bring up", node))] * (end < SECONDS)
        self.repairs.append(Action("bring up", node))

    def add_reservations(self, seed, origin):
        """In a quarter of the seeds. They have a stream of their own, so a seed's other draws stay as they were."""
        rng, prefix = Random(f"reservations {seed}"), "root." * (self.dialect == "yunikorn")
        if rng.random() >= 0.25:
            return
        saving = {f"w{index}" for index in range(5) if rng.random() < 0.5}
        for _, action in self.actions:
            is_work = action.verb == "create" and action.what["kind"] in ("Pod", "Job")
            if is_work and (metadata := action.what["metadata"])["name"].partition("-")[0] in saving:
                metadata["annotations"] = metadata.get("annotations", {}) | {CHECKPOINTS: "60s"}
        for index in range(rng.choice([1, 1, 2, 3])):
            time = rng.uniform(1, SECONDS - 5)
            start = time + rng.choice([0, 20, 20, 300, 300, 500, 12 * 3600 + 20])
            spec = {"start": format_time(origin + start), "duration": f"{rng.choice([10, 200, 600])}s"}
            if rng.random() < 0.6:
                spec |= {"nodes": rng.randint(1, 3), "queues": [prefix + rng.choice(QUEUES)]}
            if "nodes" not in spec or rng.random() < 0.3:
                spec["nodeSelector"] = {"matchLabels": {"rack": rng.choice("ab")}}
            booked = manifest("scheduling.pumice/v1alpha1", "Reservation", f"booked{index}", spec=spec)
            self.actions.append((time, Action("create", booked)))
            self.actions += [(rng.uniform(time, SECONDS), Action("delete", booked))] * (rng.random() < 0.15)
            self.repairs.append(Action("delete", booked))

    def add_time_rules(self, seed):
        """A time limit, a budget or both in some seeds, and accounts. They too have a stream of their own."""
        rng = Random(f"time {seed}")
        self.keeps_accounts = "gpus" in self.features and "dra" not in self.features and rng.random() < 0.7
        if self.theme or "vgpu" in self.features or rng.random() > 0.3:  # a vGPU lock can hold a binding for minutes
            return
        limit = rng.choice([20, 40, 240])
        rules = {"maxRunTime": f"{limit}s"}
        rules["budget"] = {"resource": "cpu", "hours": rng.choice([30, 200, 2000]) / 3600, "per": "week"}
        spec = {name: rules[name] for name in rng.sample(sorted(rules), rng.choice([1, 1, 2]))}
        policy = sharing.queue_rules("root", **spec)
        self.actions.insert(0, (rng.choice([0, 0, rng.uniform(1, SECONDS)]), Action("create", policy)))
        if "maxRunTime" in spec:  # or a ReplicaSet would never be at rest
            self.actions.append((SECONDS + 210 + limit, Action("delete", policy)))
        self.repairs.append(Action("delete", policy))
        main, self._rng = self._rng, rng
        template = self._template("late", 1, QUEUES[0], "high", None, 1)
        self._rng = main
        late = manifest("v1", "Pod", "late", **template["metadata"], spec=template["spec"])
        if not any(action.verb == "create" and action.what["kind"] == "Command" for _, action in self.actions):
            self.actions.append((SECONDS + 200, Action("create", late)))  # a closed queue would refuse it

    def _add_theme(self):
        """Small pods come last, and would take any room that is not kept."""
        rng, objects = self._rng, []
        for name in ("small0", "small1"):
            queue = QUEUES[0] if self.theme == "run times" else rng.choice(QUEUES)
            template = self._template(name, rng.choice([1, 2]), queue, "low", None, 1)
            pod = manifest("v1", "Pod", name, **template["metadata"], spec=template["spec"])
            self.actions.append((rng.uniform(SECONDS - 5, SECONDS - 4), Action("create", pod)))
        if self.theme == "empty groups":
            objects = [
                manifests.pod_group(f"empty-{each}", 2, queue=each, minResources={"cpu": "8"}) for each in QUEUES
            ]
        elif self.theme == "refused binding":
            self.refused_pod = f"w{rng.randrange(3)}-1"
        self.actions[:0] = [(0, Action("create", each)) for each in objects]

    def _configuration(self):
        rng, parts, limits = self._rng, [], {}
        if self.dialect == "kube":
            scoring = {"type": rng.choice(["MostAllocated", "LeastAllocated"])}
            parts = [configs.kube(configs.configured("NodeResourcesFit", scoringStrategy=scoring))]
        elif self.dialect == "volcano":
            actions = rng.choice(["preempt, reclaim", "reclaim, preempt", "gangpreempt, gangreclaim"])
            second = [rng.choice(["proportion", "capacity"]), rng.choice(["nodeorder", "binpack"])]
            if "vgpu" in self.features:
                switches = {"deviceshare.VGPUEnable": True, "deviceshare.NodeLockEnable": rng.random() < 0.6}
                second.append({"name": "deviceshare", "arguments": switches})
            first = [{"name": "sla", "arguments": {"sla-waiting-time": "10s"}}] * (rng.random() < 0.2)
            parts = [sharing.tiers(actions, first, second)]
        elif self.dialect == "yunikorn":
            limits = {f"root.{name}": {"cpu": rng.choice([_MOST_CPUS, 16])} for name in QUEUES}
            soon = {"preemption.delay": "2s"}
            leaves = [yunikorn.queue(n, max=limits[f"root.{n}"]["cpu"], guaranteed=8, properties=soon) for n in QUEUES]
            parts = [yunikorn.queues_yaml(*leaves)]
        if self.theme == "run times":
            parts.append({"presets": ["short-waits"]})
        elif rng.random() < 0.25:
            parts.append({"presets": [rng.choice(_PRESETS)]})
        return Configuration(json.dumps(parts), limits)

    def _queues(self):
        for name in QUEUES if self.dialect != "yunikorn" else ():
            capability = self._rng.choice([16, 32, 32] if self.theme == "run times" else [_MOST_CPUS, 16, 16])
            yield sharing.queue(name, deserved=8, capability=capability, state="Open")

    def _node(self, name):
        if "vgpu" in self.features:
            node = devices.vgpu_node(name, CARD_MEMORY, CARD_MEMORY)
        elif "hami" in self.features:
            node = devices.hami_node(name, CARD_MEMORY, CARD_MEMORY)
        else:
            node = manifests.node(name, gpus=2 if "gpus" in self.features else None)
        node["metadata"]["labels"]["rack"] = NODES[name]
        node["status"]["allocatable"]["cpu"] = node["status"]["capacity"]["cpu"] = str(_NODE_CPUS)
        return node

    def _feature_objects(self):
        if "volumes" in self.features:
            yield storage.storage_class("local")
            yield storage.storage_class("made", storage.DRIVER)
        if "dra" in self.features:
            yield from (claims.GPU_CLASS, claims.template("gpu"), claims.claim("shared"))
            yield from (claims.device_slice(name, 2, nodeName=name) for name in NODES)
        if "topology" in self.features:
            for rack in "ab":
                yield topology.hyper_node(rack, 1, nodes=[name for name in NODES if NODES[name] == rack])
            yield topology.hyper_node("spine", 2, children="ab")

    def _workload(self, name, *, is_early, given=None):
        """The first two fill the cluster at a low priority, so that the rest have someone to evict.

        `given` is its shape, its size, the CPUs of each pod, its priority and its queue. It then runs for ever.
        """
        rng = self._rng
        shapes = ["job", "job", "gang", "gang", "coscheduled", "native", "pods", "replicas"]
        shape = rng.choice(["gang", "pods", "task groups"] if self.dialect == "yunikorn" else shapes)
        shape = "job" if is_early and self.theme == "restart" else shape
        shape = rng.choice(["job", "gang"]) if self.theme == "run times" else shape
        size, cpu = rng.choice([(2, 4), (4, 2), (3, 2)] if is_early else [(1, 4), (2, 2), (2, 4), (3, 1), (3, 2)])
        if self.theme == "run times":
            size, cpu = (3, 2) if is_early else (len(NODES), _NODE_CPUS)
        least = (
            size if rng.random() < 0.7 or shape == "task groups" or self.theme == "run times" else rng.randint(1, size)
        )
        queue = QUEUES[0] if is_early and rng.random() < 0.7 else rng.choice(QUEUES)
        queue = QUEUES[0] if self.theme == "run times" else queue
        priority = "low" if is_early else rng.choice(list(sharing.PRIORITIES))
        priority = "low" if self.theme in ("restart", "run times") and rng.random() < 0.7 else priority
        if self.theme in ("slow pods", "stuck pods") and not is_early:  # so that it preempts
            queue, priority = QUEUES[0], rng.choice(["mid", "high"])
        if given:
            shape, size, cpu, priority, queue = given
            least, queue = size, queue or rng.choice(QUEUES)
        feature = rng.choice(self.features) if self.features and rng.random() < 0.8 else None
        feature = None if shape == "task groups" else feature  # their holds would have to describe it too
        template = self._template(name, cpu, queue, priority, feature, size)
        if self.plot == "scattered pods" and cpu == _NODE_CPUS:  # moves are worth little to a job with no GPUs
            resources = template["spec"]["containers"][0]["resources"]
            for field in "requests", "limits":
                resources[field] = resources.get(field, {}) | {_OTHER_GPU: str(cpu)}
        for key in _RUN_TIMES if given else ():
            template["metadata"]["annotations"].pop(key, None)
        group = {"queue": queue, "priorityClassName": priority}
        if feature == "topology":
            group["networkTopology"] = rng.choice([topology.hard(1), topology.hard(1), topology.SOFT])

        if shape == "job":
            task = {"name": "w", "replicas": size, "minAvailable": least, "template": template}
            spec = group | {"minAvailable": least, "tasks": [task], "schedulerName": "volcano", "maxRetry": 50}
            events = ["PodFailed", "PodEvicted"] if rng.random() < 0.3 else ["PodFailed"]
            spec["policies"] = [{"events": events, "action": "RestartJob"}]
            if rng.random() < 0.2:
                spec["plugins"] = {"svc": [], "env": []}
            return [manifest("batch.volcano.sh/v1alpha1", "Job", name, spec=spec)]
        if shape == "replicas":
            template["metadata"]["annotations"].pop("sim.pumice/run-for", None)  # or it would never be at rest
            spec = {"replicas": size, "selector": {"matchLabels": {"app": name}}, "template": template}
            return [manifest("apps/v1", "ReplicaSet", name, spec=spec)]

        metadata, objects = template["metadata"], []
        if shape == "gang":
            metadata["annotations"][manifests.GROUP_ANNOTATION] = name
            if rng.random() < 0.3:
                group["minResources"] = {"cpu": str(least * cpu)}
            if feature == "topology" and size == least == 4:
                parts = {"name": "parts", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": [topology.PART]}
                group["subGroupPolicy"] = [parts]
            objects = [manifests.pod_group(name, least, **group)]
        elif shape == "coscheduled":
            metadata["labels"][manifests.COSCHEDULING_LABEL] = name
            objects = [manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": least})]
        elif shape == "native":
            template["spec"]["schedulingGroup"] = {"podGroupName": name}
            spec = {"schedulingPolicy": {"gang": {"minCount": least}}}
            objects = [manifest("scheduling.k8s.io/v1alpha2", "PodGroup", name, spec=spec)]
        elif shape == "task groups":
            patient = "placeholderTimeoutInSeconds=100000 gangSchedulingStyle=Hard"
            metadata["annotations"] |= yunikorn.task_groups("all", patient, all=(size, cpu))
        for index in range(size):
            labels = metadata["labels"] | {topology.PART: str(index // 2)}
            pod = manifest("v1", "Pod", f"{name}-{index}", labels=labels, annotations=metadata["annotations"])
            own = self._storage(f"{name}-{index}", index, objects) if feature == "volumes" else {}
            objects.append(pod | {"spec": manifests.with_token(f"{name}-{index}", template["spec"] | own)})
        return objects

    def _template(self, name, cpu, queue, priority, feature, size):
        rng, labels, notes, requests = self._rng, {"app": name}, {}, {"cpu": cpu}
        graces = {"slow pods": [15, 300, 900, 3600], "stuck pods": [3, 15]}.get(self.theme, [0, 0, 3, 15])
        spec = {"priorityClassName": priority, "terminationGracePeriodSeconds": rng.choice(graces)}
        if self.dialect == "yunikorn":
            labels |= {"applicationId": name, "queue": f"root.{queue}"}
        else:
            notes[sharing.QUEUE] = queue
        spec["schedulerName"] = "yunikorn" if self.dialect == "yunikorn" else "volcano"
        if self.theme == "run times":  # one small pod overruns, and the other is too long to be backfilled
            seconds = {"small0": "20s", "small1": "2000h"}.get(name) or rng.choice(["200s", "200s", "200s", "1000h"])
            notes["scheduling.pumice/expected-run-time"] = seconds
            notes["sim.pumice/run-for"] = seconds if seconds == "200s" else "forever"
        elif rng.random() < 0.25:
            seconds = f"{rng.randint(3, 30)}s"
            notes |= dict.fromkeys(_RUN_TIMES, seconds)
        if feature == "gpus":
            requests[GPU] = 1
        elif feature in ("vgpu", "hami"):
            requests |= getattr(devices, feature)(rng.choice([400, 600, CARD_MEMORY]))
        elif feature == "dra" and size * cpu <= _NODE_CPUS and rng.random() < 0.6:
            spec |= claims.using("shared")
        elif feature == "dra":
            spec |= claims.using_template("gpu")
        elif feature == "gates":
            notes[QUEUE_GATE] = "true"
            spec["schedulingGates"] = [{"name": QUEUE_GATE}]
        elif feature == "affinity" and rng.random() < 0.5:
            spec["affinity"] = manifests.apart(manifests.term({"app": name}, HOST))
        elif feature == "affinity" and size > 1:
            spec["topologySpreadConstraints"] = [manifests.spread({"app": name}, "rack")]
        spec["containers"] = [manifests.container(requests=requests)]
        return {"metadata": {"labels": labels, "annotations": notes}, "spec": spec}

    def _storage(self, name, index, objects):
        """A claim for one pod. Local volumes are all alike, so gangs compete for them."""
        kind = self._rng.choice(["local", "made"])
        objects.append(storage.claim(name, of=kind))
        if kind == "local":
            rack = [node for node in NODES if NODES[node] == "ab"[index % 2]]
            reach = rack if "topology" not in self.features else list(NODES)
            objects.append(storage.volume(f"pv-{name}", nodeAffinity=storage.on(*reach)))
        return {"volumes": storage.using(name)}

    def _change(self, time):
        rng = self._rng
        node = next(each for each in self.initial_objects if each["metadata"]["name"] == f"n{int(time) % len(NODES)}")
        queues = [each for each in self.initial_objects if each["kind"] == "Queue"]
        what = rng.choice(
            ["cordon", "shrink", "remove", "lose", "fail", *(["cap", "weigh", "close"] if queues else [])]
        )
        if what in ("lose", "fail"):
            self.actions.append((time, Action(what, rng.random())))
            return
        if what == "close":  # after the last arrival, which admission would refuse
            name = rng.choice(QUEUES)
            self.actions.append((SECONDS - time / 10, Action("create", volcano.command("CloseQueue", name))))
            self.repairs.append(Action("create", volcano.command("OpenQueue", name)))
            return
        if what == "remove":
            self.actions.append((time, Action("delete", node)))
            self.actions += [(time + rng.uniform(0, 9), Action("create", node))] * (rng.random() < 0.5)
            self.repairs.insert(0, Action("create", node))
            return
        queue = rng.choice(queues) if queues else None
        target, change, repair = {
            "cordon": (node, {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}),
            "shrink": (node, {"status": {"allocatable": {"cpu": "2"}}}, {"status": node["status"]}),
            "cap": (queue, {"spec": {"capability": {"cpu": "4"}, "deserved": {"cpu": "4"}}}, None),
            "weigh": (queue, {"spec": {"weight": 3, "deserved": {"cpu": "2"}}}, None),
        }[what]
        self.actions.append((time, Action("patch", target, change)))
        self.repairs.append(Action("patch", target, repair or {"spec": target["spec"]}))
