"""kube-scheduler's filters. Each takes a snapshot and a pod, and returns a test of one node."""

from tests.support.reference.model import selects

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def cordons(snapshot, pod):
    return lambda node: not node.spec.get("unschedulable") or pod.tolerates(_CORDON)


def taints(snapshot, pod):
    return pod.bears_taints_of


def node_affinity(snapshot, pod):
    return pod.accepts


def ports(snapshot, pod):
    def clash(one, other):
        return one[:2] == other[:2] and (one[2] == other[2] or None in (one[2], other[2]))

    return lambda node: (
        not any(clash(wanted, used) for wanted in pod.ports for other in snapshot.on[node.name] for used in other.ports)
    )


def resources(snapshot, pod):
    return lambda node: all(
        wanted + sum(other.requests[resource] for other in snapshot.on[node.name]) <= node.allocatable[resource]
        for resource, wanted in pod.requests.items()
    )


def topology_spread(snapshot, pod):
    hard = [each for each in pod.spreads if each["whenUnsatisfiable"] == "DoNotSchedule"]
    keys = [each["topologyKey"] for each in hard]
    counted = [(each, snapshot.spread_counts(each, pod, keys)) for each in hard]

    def within_skew(constraint, counts, node):
        fewest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        here = counts.get(node.labels[constraint["topologyKey"]], 0) + selects(constraint["labelSelector"], pod.labels)
        return here - fewest <= constraint["maxSkew"]

    return lambda node: all(key in node.labels for key in keys) and all(within_skew(*each, node) for each in counted)


def pod_affinity(snapshot, pod):
    def domains(terms, node):
        return {(key, node.labels[key]) for key in (term["topologyKey"] for term in terms) if key in node.labels}

    def is_friend(other):
        return all(snapshot.term_selects(term, pod, other) for term in pod.near)

    wanted, forbidden = set(), set()
    for other, host in snapshot.placed:
        if pod.near and is_friend(other):
            wanted |= domains(pod.near, host)
        if pod.apart or other.apart:
            forbidden |= domains([term for term in pod.apart if snapshot.term_selects(term, pod, other)], host)
            forbidden |= domains([term for term in other.apart if snapshot.term_selects(term, other, pod)], host)
    is_first_of_its_kind = not wanted and is_friend(pod)

    return lambda node: (
        all(term["topologyKey"] in node.labels for term in pod.near)
        and (is_first_of_its_kind or domains(pod.near, node) <= wanted)
        and forbidden.isdisjoint(node.labels.items())
    )


def feasible_nodes(snapshot, pod, among=None):
    nodes = list(snapshot.nodes.values()) if among is None else among
    for make_test in (cordons, taints, node_affinity, ports, resources, topology_spread, pod_affinity):
        nodes = nodes and list(filter(make_test(snapshot, pod), nodes))
    return nodes
