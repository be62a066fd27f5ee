"""Random clusters, and random things that happen to them. Few names and labels are used, so that they collide."""

import copy
from itertools import count

from tests.support import manifests as make
from tests.support.manifests import GPU, HOST, PREFERRED, REQUIRED, TASK, ZONE

APPS = ("web", "db", "train")
NAMESPACES = ("default", "default", "default", "ml")
IMAGE_SIZES = {"work:1": 300 * 2**20, "torch:2": 2500 * 2**20}
FEATURES = ("selectors", "taints", "ports", "images", "spread", "affinity", "services", "gangs", "nominees", "refusals")


class Churn:
    """`features` are the parts of `FEATURES`, and "huge", that are in play: fast paths need the others to be absent."""

    def __init__(self, driver, rng, features, node_count):
        self.driver, self.rng, self.features = driver, rng, features
        self._node_names = [f"n{index:03}" for index in range(node_count + node_count // 2 + 1)]
        self._batch = max(6, node_count)
        self._serials = count()
        first = rng.sample(self._node_names, node_count)
        driver.apply(*map(self._node, first if rng.random() < 0.5 else sorted(first)))
        self._templates = [self._template() for _ in range(6)]

    def happen(self):
        events = [
            (None, 6, self.pods_arrive),
            (None, 4, self.pods_leave),
            (None, 1, self.pod_is_relabelled),
            (None, 1, self.pod_is_resized),
            (None, 1, self.pod_comes_bound),
            (None, 1, self.gates_lift),
            (None, 2, self.nodes_join),
            (None, 1, self.node_leaves),
            (None, 4, self.nodes_change),
            (None, 2, self.time_passes),
            ("services", 2, self.service_changes),
            ("affinity", 1, self.namespace_changes),
            ("gangs", 5, self.gang_arrives),
            ("gangs", 2, self.group_changes),
            ("gangs", 1, self.priority_class_changes),
            ("nominees", 3, self.pod_is_nominated),
            ("refusals", 2, self.nodes_refuse),
        ]
        _, weights, actions = zip(*(each for each in events if each[0] in (None, *self.features)), strict=True)
        self.rng.choices(actions, weights)[0]()

    def probe(self, name):
        return self._pod(name, self.rng.choice(self._templates))

    def pods_arrive(self):
        rng = self.rng
        if len(self._waiting()) < 2 * self._batch:
            templates, space = rng.sample(self._templates, rng.choice((1, 1, 3))), rng.choice(NAMESPACES)
            for _ in range(rng.randint(1, self._batch)):
                self.driver.apply(self._pod(f"{space}/p-{next(self._serials)}", rng.choice(templates)))
        if rng.random() < 0.3:
            self._templates[rng.randrange(len(self._templates))] = self._template()

    def pods_leave(self):
        for name in self._some("Pod", self.rng.choice((1, 2, self._batch))):
            way = self.rng.choice(("Succeeded", "Failed", "terminating", "deleted", "deleted"))
            if way == "deleted" or self.driver.objects["Pod", name].get("status", {}).get("phase"):
                self.driver.delete("Pod", name)
            elif way == "terminating":
                self.driver.patch("Pod", name, metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
            else:
                self.driver.set_phase(way, name)

    def pod_is_relabelled(self):
        for name in self._some("Pod", 2):
            self.driver.patch("Pod", name, metadata={"labels": {"app": self.rng.choice(APPS)}})

    def pod_is_resized(self):
        for name in self._some("Pod"):
            spec = self.driver.objects["Pod", name]["spec"]
            [old] = spec["containers"]
            new = old | {"resources": make.container(requests=self._requests())["resources"]}
            under_way = "nodeName" in spec and self.rng.random() < 0.5
            given = [{"name": "main", "resources": old["resources"]}] if under_way else None
            if not under_way or {"cpu", "memory"} <= _requested(old) & _requested(new):
                self.driver.patch("Pod", name, spec={"containers": [new]}, status={"containerStatuses": given})

    def pod_comes_bound(self):
        pod = self._pod(f"bound-{next(self._serials)}", self.rng.choice(self._templates))
        pod["spec"]["nodeName"] = self.rng.choice(self._node_names)
        self.driver.apply(pod)

    def pod_is_nominated(self):
        for name in self.rng.sample(waiting := self._waiting(), min(2, len(waiting))):
            self.driver.patch("Pod", name, status={"nominatedNodeName": self.rng.choice([None, *self._node_names])})

    def gates_lift(self):
        for name in self._waiting():
            if "schedulingGates" in self.driver.objects["Pod", name]["spec"]:
                self.driver.patch("Pod", name, spec={"schedulingGates": None})

    def nodes_join(self):
        absent = [name for name in self._node_names if ("Node", name) not in self.driver.objects]
        self.driver.apply(*map(self._node, self.rng.sample(absent, min(len(absent), self.rng.choice((1, 1, 9))))))

    def node_leaves(self):
        self.driver.delete("Node", *self._some("Node", self.rng.choice((1, 1, 3))))

    def nodes_change(self):
        """One aspect at a time, since a change to another could hide that this one was missed."""
        part, field = self.rng.choice(
            [
                ("metadata", "labels"),
                ("spec", "taints"),
                ("spec", "unschedulable"),
                ("status", "allocatable"),
                ("status", "images"),
            ]
        )
        for name in self._some("Node", self.rng.choice((1, 2, 3, self._batch))):
            node, other = copy.deepcopy(self.driver.objects["Node", name]), self._node(name)
            node[part].pop(field, None)
            if field in other[part]:
                node[part][field] = other[part][field]
            self.driver.apply(node)

    def nodes_refuse(self):
        self.driver.refusing = set(self._some("Node", self.rng.choice((0, 1, 3))))

    def time_passes(self):
        self.driver.now += self.rng.choice((1, 3, 20))

    def service_changes(self):
        name = self.rng.choice(("front", "back", "ml/front"))
        self._apply_or_delete("Service", name, make.service(name, {"app": self.rng.choice(APPS)}))

    def namespace_changes(self):
        name = self.rng.choice(NAMESPACES[-2:])
        self._apply_or_delete("Namespace", name, make.namespace(name, {"team": self.rng.choice("ab")}))

    def priority_class_changes(self):
        self._apply_or_delete("PriorityClass", "high", make.priority_class("high", self.rng.choice((-1, 5, 9))))

    def gang_arrives(self):
        rng = self.rng
        if len(self._waiting()) >= 2 * self._batch:
            return
        name, size = f"{rng.choice(NAMESPACES)}/g-{next(self._serials)}", rng.randint(1, 6)
        spelling = rng.choice((make.gang, make.gang, make.coscheduled_gang))
        group, *shells = spelling(name, size, min_member=rng.choice((size, size, rng.randint(1, size + 1))))
        tasks = dict(zip("ab", rng.sample(self._templates, rng.choice((1, 1, 2))), strict=False))
        objects = [group]
        for shell in shells:
            task = rng.choice(list(tasks))
            pod, meta = self._pod("member", tasks[task]), shell["metadata"]
            labels = pod["metadata"]["labels"] | meta.get("labels", {})
            pod["metadata"] = meta | {"labels": labels, "annotations": meta.get("annotations", {}) | {TASK: task}}
            objects.append(pod)
        if spelling is make.gang and rng.random() < 0.3:
            group["spec"]["priorityClassName"] = "high"
        if spelling is make.gang and rng.random() < 0.3:
            group["spec"]["minTaskMember"] = {task: rng.randint(0, 2) for task in tasks}
        self.driver.apply(*rng.sample(objects, len(objects)))

    def group_changes(self):
        for name in self._some("PodGroup"):
            if self.rng.random() < 0.2:
                self.driver.delete("PodGroup", name)
            else:
                self.driver.patch("PodGroup", name, spec={"minMember": self.rng.randint(0, 5)})

    def _apply_or_delete(self, kind, name, manifest):
        if (kind, name) in self.driver.objects and self.rng.random() < 0.3:
            self.driver.delete(kind, name)
        else:
            self.driver.apply(manifest)

    def _some(self, kind, most=1):
        names = [name for each, name in self.driver.objects if each == kind]
        return self.rng.sample(names, min(most, len(names)))

    def _waiting(self):
        pods = ((name, pod) for (kind, name), pod in self.driver.objects.items() if kind == "Pod")
        return [name for name, pod in pods if "nodeName" not in pod["spec"]]

    def _maybe(self, feature, chance):
        return feature in (None, *self.features) and self.rng.random() < chance

    def _node(self, name):
        rng = self.rng
        labels = {ZONE: rng.choice("abc"), "disk": rng.choice(("ssd", "hdd")), "rank": str(rng.randrange(4))}
        labels = {key: value for key, value in labels.items() if rng.random() < 0.9}
        memory = rng.choice(("200Ti", "3Pi")) if self._maybe("huge", 0.1) else rng.choice(("4Gi", "8Gi", "15Gi"))
        effects = ("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
        taints = [make.taint(key, rng.choice(effects), "x") for key in ("gpu", "spot") if self._maybe("taints", 0.2)]
        images = [{"names": [i], "sizeBytes": size} for i, size in IMAGE_SIZES.items() if self._maybe("images", 0.4)]
        cpu, gpus, pods = rng.choice((2, 4, 4, 7)), rng.choice((None, None, 2, 4)), rng.choice((3, 110, 110))
        spec = {"taints": taints, "unschedulable": rng.random() < 0.15}
        return make.node(name, cpu, memory, gpus=gpus, pods=pods, labels=labels, images=images, **spec)

    def _requests(self):
        rng = self.rng
        huge = self._maybe("huge", 0.2)
        return {
            "cpu": rng.choice((None, "250m", "1", "1", "1500m", "3")),
            "memory": rng.choice(("90Ti", str(2**50 + 1)) if huge else (None, "700Mi", "2Gi", "5Gi")),
            GPU: rng.choice((None, None, None, 1, 2)),
        }

    def _pod(self, name, template):
        return make.pod(name, labels={"app": self.rng.choice(template["apps"])}, **template["spec"])

    def _template(self):
        rng, maybe = self.rng, self._maybe
        main = make.container(requests=self._requests(), image=rng.choice(list(IMAGE_SIZES)))
        spec = {"containers": [main], "priority": rng.choice((0, 0, 0, 5)), "affinity": {}}
        if maybe(None, 0.1):
            sidecar = make.container("sidecar", {"cpu": "250m"}, restartPolicy="Always")
            spec["initContainers"] = rng.sample([sidecar, make.container("init", {"cpu": 2})], rng.randint(1, 2))
        if maybe(None, 0.1):
            spec["overhead"] = {"cpu": "100m", "memory": "64Mi"}
        if maybe(None, 0.05):
            spec["schedulingGates"] = [{"name": "example.com/hold"}]
        if maybe("ports", 0.3):
            port = {"hostPort": rng.choice((80, 443)), "protocol": rng.choice(("TCP", "TCP", "UDP"))}
            main["ports"] = [port | rng.choice(({}, {"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}))]
        if maybe("taints", 0.5):
            spec["tolerations"] = [rng.choice(_TOLERATIONS)]
        if maybe("selectors", 0.2):
            spec["nodeSelector"] = {"disk": "ssd"}
        if maybe("selectors", 0.4):
            required = {"nodeSelectorTerms": [self._node_term() for _ in range(rng.randint(1, 2))]}
            preferred = [{"weight": rng.randint(1, 100), "preference": self._node_term()} for _ in range(2)]
            spec["affinity"]["nodeAffinity"] = rng.choice(({REQUIRED: required}, {PREFERRED: preferred}))
        for side in (side for side in ("podAffinity", "podAntiAffinity") if maybe("affinity", 0.3)):
            preferred = [{"weight": rng.randint(1, 100), "podAffinityTerm": self._pod_term()}]
            required = [self._pod_term() for _ in range(rng.choice((1, 1, 2)))]
            spec["affinity"][side] = rng.choice(({REQUIRED: required}, {REQUIRED: required}, {PREFERRED: preferred}))
        if maybe("spread", 0.5):
            spec["topologySpreadConstraints"] = list(map(self._spread, rng.sample((ZONE, HOST), rng.choice((1, 1, 2)))))
        return {"apps": rng.sample(APPS, rng.choice((1, 1, 2))), "spec": spec}

    def _node_term(self):
        rng = self.rng
        if rng.random() < 0.15:
            name = {"key": "metadata.name", "operator": rng.choice(("In", "NotIn"))}
            return {"matchFields": [name | {"values": [rng.choice(self._node_names)]}]}
        return {"matchExpressions": [rng.choice(_NODE_EXPRESSIONS)]}

    def _pod_term(self):
        rng = self.rng
        by_team = {"namespaceSelector": {"matchLabels": {"team": "a"}}}
        scope = rng.choice(({}, {}, {"namespaces": ["ml"]}, {"namespaceSelector": {}}, by_team))
        term = make.term({"app": rng.choice(APPS)}, rng.choice((ZONE, HOST)), **scope)
        if rng.random() < 0.2:
            term["labelSelector"] = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["db"]}]}
        return term

    def _spread(self, key):
        rng = self.rng
        when = rng.choice(("DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"))
        more = [{}, {}, {"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}]
        more += [{"minDomains": 3}] if when == "DoNotSchedule" else []
        return make.spread({"app": rng.choice(APPS)}, key, rng.choice((1, 1, 2)), when, **rng.choice(more))


def _requested(container):
    return container["resources"].get("requests", {}).keys()


_TOLERATIONS = (
    {"operator": "Exists"},
    {"key": "gpu", "operator": "Exists"},
    {"key": "spot", "value": "x", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
)
_NODE_EXPRESSIONS = (
    {"key": ZONE, "operator": "In", "values": ["a", "b"]},
    {"key": ZONE, "operator": "NotIn", "values": ["a"]},
    {"key": "disk", "operator": "Exists"},
    {"key": "disk", "operator": "DoesNotExist"},
    {"key": "rank", "operator": "Gt", "values": ["1"]},
    {"key": "rank", "operator": "Lt", "values": ["2"]},
)
