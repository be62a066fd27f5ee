"""Reading manifests: quantities, requests, selectors and tolerations."""

import re
from collections import Counter
from fractions import Fraction
from functools import cache
from math import ceil

from tests.support.manifests import PREFERRED, REQUIRED

_SUFFIXES = {"": 1, "m": Fraction(1, 1000)} | {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_ASSUMED = {"cpu": "100m", "memory": "200Mi"}


@cache
def amount(resource, text):
    number, suffix = re.fullmatch(r"([\d.]+)(\D*)", text).groups()
    return ceil(Fraction(number) * _SUFFIXES[suffix] * (1000 if resource == "cpu" else 1))


def amounts(quantities):
    return Counter({resource: amount(resource, text) for resource, text in quantities.items()})


class Object:
    def __init__(self, manifest):
        meta = manifest["metadata"]
        self.namespace = meta.get("namespace", "default")
        self.name = meta["name"] if self.namespace == "default" else f"{self.namespace}/{meta['name']}"
        self.uid, self.created = meta["uid"], meta["creationTimestamp"]
        self.labels, self.annotations = meta.get("labels", {}), meta.get("annotations", {})
        self.terminating = "deletionTimestamp" in meta
        self.spec, self.status = manifest.get("spec", {}), manifest.get("status", {})
        self.manifest = manifest


class Node(Object):
    def __init__(self, manifest):
        super().__init__(manifest)
        self.allocatable = amounts(self.status["allocatable"])
        self.images = {name: image["sizeBytes"] for image in self.status.get("images", []) for name in image["names"]}


class Pod(Object):
    def __init__(self, manifest):
        super().__init__(manifest)
        self.priority = self.spec.get("priority", 0)
        self.phase = self.status.get("phase", "Pending")
        self.nominated = self.status.get("nominatedNodeName")
        self.requests = self._requests({}) + Counter(pods=1)
        self.scored_requests = self._requests(_ASSUMED)
        self.images = [each["image"] for each in self.spec.get("initContainers", []) + self.spec["containers"]]
        self.ports = [
            (port.get("protocol", "TCP"), port["hostPort"], port.get("hostIP"))
            for each in self.spec["containers"]
            for port in each.get("ports", [])
        ]
        affinity = self.spec.get("affinity", {})
        self.node_affinity = affinity.get("nodeAffinity", {})
        liked, disliked = affinity.get("podAffinity", {}), affinity.get("podAntiAffinity", {})
        self.near, self.apart = liked.get(REQUIRED, []), disliked.get(REQUIRED, [])
        self.leanings = [
            (each["podAffinityTerm"], sign * each["weight"])
            for sign, terms in ((1, liked), (-1, disliked))
            for each in terms.get(PREFERRED, [])
        ]
        self.spreads = self.spec.get("topologySpreadConstraints", [])

    def _requests(self, assumed):
        def of(container):
            return amounts(assumed | container["resources"].get("requests", {}))

        given = {each["name"]: each for each in self.status.get("containerStatuses", [])}
        sidecars, starting = Counter(), Counter()
        for container in self.spec.get("initContainers", []):
            starting |= sidecars + of(container)
            if container.get("restartPolicy") == "Always":
                sidecars += of(container)
        running = sum((of(each) | of(given.get(each["name"], each)) for each in self.spec["containers"]), sidecars)
        return (running | starting) + amounts(self.spec.get("overhead", {}))

    def tolerates(self, taint):
        return any(
            each.get("key", taint["key"]) == taint["key"]
            and each.get("effect", taint["effect"]) == taint["effect"]
            and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
            for each in self.spec.get("tolerations", [])
        )

    def bears_taints_of(self, node):
        return all(each["effect"] == "PreferNoSchedule" or self.tolerates(each) for each in node.spec.get("taints", []))

    def accepts(self, node):
        required = self.node_affinity.get(REQUIRED)
        return self.spec.get("nodeSelector", {}).items() <= node.labels.items() and (
            required is None or any(term_matches(term, node) for term in required["nodeSelectorTerms"])
        )


def holds(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values", [])
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return value is not None and int(value) > int(values[0])
        case "Lt":
            return value is not None and int(value) < int(values[0])


def selects(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(each, labels) for each in selector.get("matchExpressions", [])
    )


def term_matches(term, node):
    return all(holds(each, node.labels) for each in term.get("matchExpressions", [])) and all(
        holds(each, {"metadata.name": node.name}) for each in term.get("matchFields", [])
    )


class Snapshot:
    """The nodes, and the pods on each. A pod on a node that does not exist counts for nothing."""

    def __init__(self, nodes, placed, namespaces, services):
        self.nodes, self.namespaces, self.services = nodes, namespaces, services
        self.placed = [(pod, nodes[name]) for pod, name in placed.items() if name in nodes]
        self.on = {name: [] for name in nodes}
        for pod, node in self.placed:
            self.on[node.name].append(pod)

    def with_pods(self, pods, node):
        placed = {pod: host.name for pod, host in self.placed} | dict.fromkeys(pods, node.name)
        return Snapshot(self.nodes, placed, self.namespaces, self.services)

    def term_selects(self, term, owner, pod):
        if not selects(term["labelSelector"], pod.labels):
            return False
        if "namespaceSelector" in term and selects(term["namespaceSelector"], self.namespaces.get(pod.namespace, {})):
            return True
        return pod.namespace in term.get("namespaces", [] if "namespaceSelector" in term else [owner.namespace])

    def spread_count(self, constraint, pod, node):
        return sum(
            other.namespace == pod.namespace
            and not other.terminating
            and selects(constraint["labelSelector"], other.labels)
            for other in self.on[node.name]
        )

    def spread_counts(self, constraint, pod, needed_keys):
        """The matching pods in each domain that counts."""
        counts = {}
        for node in self.nodes.values():
            if (
                all(key in node.labels for key in needed_keys)
                and (constraint.get("nodeAffinityPolicy") == "Ignore" or pod.accepts(node))
                and (constraint.get("nodeTaintsPolicy") != "Honor" or pod.bears_taints_of(node))
            ):
                domain = node.labels.get(constraint["topologyKey"], "")
                counts[domain] = counts.get(domain, 0) + self.spread_count(constraint, pod, node)
        return counts
