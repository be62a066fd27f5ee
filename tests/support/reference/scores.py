"""kube-scheduler's scores, with their default weights. Each gives a list in the order of the feasible nodes."""

import math
from collections import Counter
from itertools import pairwise

from tests.support.manifests import HOST, PREFERRED, ZONE
from tests.support.reference.model import selects, term_matches

_MIB = 2**20


def weighted_scores(snapshot, pod, nodes, strategy):
    """By node and plugin. `strategy` has the `type`, `weights` and `shape` of NodeResourcesFit's scoring."""
    plugins = {
        "TaintToleration": (3, soft_taints(pod, nodes)),
        "NodeAffinity": (2, preferred_nodes(pod, nodes)),
        "NodeResourcesFit": (1, [allocation(snapshot, pod, node, strategy) for node in nodes]),
        "PodTopologySpread": (2, soft_spread(snapshot, pod, nodes)),
        "InterPodAffinity": (2, preferred_pods(snapshot, pod, nodes)),
        "NodeResourcesBalancedAllocation": (1, [balance(snapshot, pod, node) for node in nodes]),
        "ImageLocality": (1, images(snapshot, pod, nodes)),
    }
    return {
        node.name: {name: weight * scores[index] for name, (weight, scores) in plugins.items() if scores[index]}
        for index, node in enumerate(nodes)
    }


def _normalised(raw):
    highest = max(raw) or 1
    return [100 * each // highest for each in raw]


def soft_taints(pod, nodes):
    raw = [
        sum(each["effect"] == "PreferNoSchedule" and not pod.tolerates(each) for each in node.spec.get("taints", []))
        for node in nodes
    ]
    return [100 - each for each in _normalised(raw)]


def preferred_nodes(pod, nodes):
    terms = pod.node_affinity.get(PREFERRED, [])
    return _normalised([sum(t["weight"] for t in terms if term_matches(t["preference"], node)) for node in nodes])


def allocation(snapshot, pod, node, strategy):
    total = weights = 0
    for resource, weight in strategy.weights:
        has = node.allocatable[resource]
        if not has or ("/" in resource and not pod.requests[resource]):
            continue
        used = min(has, sum(each.scored_requests[resource] for each in [pod, *snapshot.on[node.name]]))
        score = 100 * (has - used if strategy.type == "LeastAllocated" else used) // has
        if strategy.shape and not (score := _on_curve(strategy.shape, score)):
            continue
        total, weights = total + score * weight, weights + weight
    if not weights:
        return 0
    return math.floor(total / weights + 0.5) if strategy.shape else total // weights


def _on_curve(shape, percent):
    if percent <= shape[0][0]:
        return 10 * shape[0][1]
    for (start, low), (end, high) in pairwise(shape):
        if percent <= end:
            return 10 * low + math.trunc(10 * (high - low) * (percent - start) / (end - start))
    return 10 * shape[-1][1]


def balance(snapshot, pod, node):
    if not (pod.requests["cpu"] or pod.requests["memory"]):
        return 0
    shares = [
        min(1, sum(each.requests[resource] for each in [pod, *snapshot.on[node.name]]) / node.allocatable[resource])
        for resource in ("cpu", "memory")
        if node.allocatable[resource]
    ]
    return int((1 - abs(shares[0] - shares[1]) / 2) * 100) if len(shares) == 2 else 100


def _default_spreads(snapshot, pod):
    labels = {}
    for service in snapshot.services:
        if service.namespace == pod.namespace and selects({"matchLabels": service.spec["selector"]}, pod.labels):
            labels |= service.spec["selector"]
    skews = {HOST: 3, ZONE: 5} if labels else {}
    return [{"topologyKey": key, "maxSkew": n, "labelSelector": {"matchLabels": labels}} for key, n in skews.items()]


def soft_spread(snapshot, pod, nodes):
    own = [each for each in pod.spreads if each["whenUnsatisfiable"] == "ScheduleAnyway"]
    constraints = own if pod.spreads else _default_spreads(snapshot, pod)
    if not constraints:
        return [0] * len(nodes)
    needed = [each["topologyKey"] for each in own]
    crowding = {node: 0.0 for node in nodes if all(key in node.labels for key in needed)}
    for constraint in constraints:
        key = constraint["topologyKey"]
        counts = snapshot.spread_counts(constraint, pod, needed)
        size = len(crowding) if key == HOST else len({node.labels.get(key, "") for node in crowding})
        for node in (node for node in crowding if key in node.labels):
            count = snapshot.spread_count(constraint, pod, node) if key == HOST else counts.get(node.labels[key], 0)
            crowding[node] += count * math.log(size + 2) + (constraint["maxSkew"] - 1)
    raw = {node: math.floor(value + 0.5) for node, value in crowding.items()}
    least, most = min(raw.values(), default=0), max(raw.values(), default=0)
    scores = {node: 100 * (most + least - value) // most if most else 100 for node, value in raw.items()}
    return [scores.get(node, 0) for node in nodes]


def preferred_pods(snapshot, pod, nodes):
    pull = Counter()
    for other, host in snapshot.placed:
        theirs = other.leanings + [(term, 1) for term in other.near]
        for terms, owner, target in ((pod.leanings, pod, other), (theirs, other, pod)):
            for term, weight in terms:
                if term["topologyKey"] in host.labels and snapshot.term_selects(term, owner, target):
                    pull[term["topologyKey"], host.labels[term["topologyKey"]]] += weight
    raw = [sum(pull[label] for label in node.labels.items()) for node in nodes]
    least, span = min(raw), max(raw) - min(raw)
    return [int(100 * ((each - least) / span)) if span else 0 for each in raw]


def images(snapshot, pod, nodes):
    share = {
        image: sum(image in node.images for node in snapshot.nodes.values()) / len(snapshot.nodes)
        for image in pod.images
    }
    least, most = 23 * _MIB, 1000 * _MIB * len(pod.images)
    held = [sum(int(node.images.get(image, 0) * share[image]) for image in pod.images) for node in nodes]
    return [100 * (min(max(size, least), most) - least) // (most - least) for size in held]
