"""Clusters with a network, and gangs that care about it."""

import json

from tests.support.manifests import manifest, member, node, pod_group

PART = "part"
LEVELS = [{"nodeLabel": "spine"}, {"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]


def hyper_node(name, tier, *, nodes=(), children=(), selectors=(), labels=None, **spec):
    members = [{"type": "Node", "selector": {"exactMatch": {"name": each}}} for each in nodes]
    members += [{"type": "HyperNode", "selector": {"exactMatch": {"name": each}}} for each in children]
    members += [{"type": "Node", "selector": each} for each in selectors]
    spec |= {"tier": tier, "members": members}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, labels=labels, spec=spec)


def network(*spines, cpu=1):
    """`network({"a": 2, "b": 1})` is racks a (nodes a1, a2) and b (b1) under `spine-ab`. `core` holds every spine."""
    objects = []
    for racks in spines:
        for rack, size in racks.items():
            names = [f"{rack}{index + 1}" for index in range(size)]
            objects += [*(node(name, cpu) for name in names), hyper_node(rack, 1, nodes=names, tierName="rack")]
        objects.append(hyper_node("spine-" + "".join(racks), 2, children=racks, tierName="spine"))
    return [*objects, hyper_node("core", 3, children=["spine-" + "".join(racks) for racks in spines])]


def hard(tier):
    return {"mode": "hard", "highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier}


SOFT = {"mode": "soft"}


def close_gang(name, size, topology, *, min_member=None, cpu=1, group=None, **keywords):
    pods = [member(name, f"{name}-{index}", cpu, **keywords) for index in range(size)]
    return [pod_group(name, size if min_member is None else min_member, networkTopology=topology, **group or {}), *pods]


def parted_gang(name, parts, size, topology=None, *, job=None, least=None, min_member=None, group=None, **keywords):
    """Pods NAME-PART-INDEX, in subgroups of `size` that each have the `topology`."""
    least = parts if least is None else least
    policy = {"name": "workers", "subGroupSize": size, "minSubGroups": least, "matchLabelKeys": [PART]}
    spec = {"subGroupPolicy": [policy | ({"networkTopology": topology} if topology else {})], **(group or {})}
    pods = [
        member(name, f"{name}-{part}-{index}", labels={PART: str(part)}, **keywords)
        for part in range(parts)
        for index in range(size)
    ]
    spec |= {"networkTopology": job} if job else {}
    return [pod_group(name, least * size if min_member is None else min_member, **spec), *pods]


def discovery(topology=LEVELS, *, namespace="volcano-system", text=None):
    source = {"source": "label", "enabled": True, "config": {"networkTopologyTypes": {"fabric": topology}}}
    data = {"volcano-controller.conf": text or json.dumps({"networkTopologyDiscovery": [source]})}
    return manifest("v1", "ConfigMap", f"{namespace}/volcano-controller-configmap", data=data)
