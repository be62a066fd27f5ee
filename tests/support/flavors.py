"""Manifests for tests of flavors, and their invariant."""

from pumice.api.kinds import NODE, NODE_FLAVOR
from pumice.api.node_flavor import on_flavor, split_flavor
from pumice.api.requests import PADDING_OF
from tests.support import manifests

_OWN = "scheduling.pumice/v1alpha1"


def node_flavor(name, **labels):
    return manifests.manifest(_OWN, "NodeFlavor", name, spec={"nodeLabels": labels or {"pool": name}})


def policy(queue, **by_flavor):
    """As in `h100={"deserved": 8}`. An amount is GPUs unless it is a mapping."""
    quotas = [
        {"name": flavor}
        | {field: size if isinstance(size, dict) else {manifests.GPU: size} for field, size in sizes.items()}
        for flavor, sizes in by_flavor.items()
    ]
    return manifests.manifest(_OWN, "QueuePolicy", queue, spec={"flavors": quotas})


def charges_follow_the_labels(engine):
    """Each pod, and each reservation, is charged all its amounts on each NodeFlavor of its node, and on no other."""
    cluster, flavors = engine.cluster, engine.store.of(NODE_FLAVOR)
    if engine.busy or not (flavors or cluster.flavors.in_use):
        return
    charged = [(each, cluster.nodes.names[each.row]) for each in cluster.placements.by_uid.values() if each.job]
    for each, name in [*charged, *((each, each.node) for each in cluster.reservations.by_uid.values())]:
        if each.job.queue.spec.flavor_groups:  # which choose among a node's flavors
            continue
        labels = node.labels if (node := engine.store.get(NODE, name)) else {}
        own = [flavor for flavor, obj in flavors.items() if obj.body.spec.node_labels.items() <= labels.items()]
        amounts = [(resource, size) for resource, size in each.amounts if resource not in PADDING_OF.values()]
        expected = {on_flavor(resource, flavor): size for resource, size in amounts for flavor in own}
        others = cluster.flavors.usable_nodes.keys() | cluster.flavors.labels.keys() - flavors.keys()
        assert {key: size for key, size in each.by_flavor if split_flavor(key)[1] not in others} == expected, each.pod
