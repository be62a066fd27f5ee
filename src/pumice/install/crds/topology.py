"""HyperNode and Numatopology: how nodes are wired together, and inside."""

from __future__ import annotations

from pumice.api.wire import Json
from pumice.install.crds.schema import (
    AGE,
    ANY_OBJECT,
    COUNT,
    DNS_NAME,
    LABEL_SELECTOR,
    TEXT,
    about,
    checked,
    column,
    definition,
    list_of,
    map_of,
    one_of,
    open_record,
    record,
    rule,
    text,
)


def hyper_node() -> Json:
    selector = checked(
        record(
            exactMatch=record(required="name", name=DNS_NAME),
            regexMatch=record(required="pattern", pattern=TEXT | {"minLength": 1}),
            labelMatch=LABEL_SELECTOR,
        ),
        rule(
            "[has(self.exactMatch), has(self.regexMatch), has(self.labelMatch)].exists_one(given, given)",
            "expected exactly one of exactMatch, regexMatch and labelMatch",
        ),
    )
    member = record(required="type selector", type=one_of("Node", "HyperNode"), selector=selector)
    spec = record(
        required="tier members",
        tier=about(COUNT, "The lower, the closer its members are."),
        tierName=text(253),
        members=list_of(member, most=100_000) | {"minItems": 1},
    )
    status = open_record(nodeCount=COUNT | {"format": "int64"}, conditions=list_of(ANY_OBJECT))
    schema = about(record(required="spec", spec=spec, status=status), "Nodes, or HyperNodes, that share a switch.")
    columns = [
        column("Tier", "spec.tier", "integer"),
        column("TierName", "spec.tierName"),
        column("NodeCount", "status.nodeCount", "integer"),
        AGE,
    ]
    return definition(
        "topology.volcano.sh/v1alpha1",
        "HyperNode",
        "hypernodes",
        schema,
        short_names=["hn"],
        columns=columns,
        namespaced=False,
    )


def numa_topology() -> Json:
    container = record(name=TEXT, allocations=map_of(TEXT))
    spec = record(
        policies=map_of(TEXT),
        resReserved=map_of(TEXT),
        numares=map_of(record(allocatable=TEXT, capacity={"type": "integer"})),
        cpuDetail=map_of(record(numa=COUNT, socket=COUNT, core=COUNT)),
        podAllocations=list_of(record(name=TEXT, namespace=TEXT, uid=TEXT, containerAllocations=list_of(container))),
    )
    return definition(
        "nodeinfo.volcano.sh/v1alpha1",
        "Numatopology",
        "numatopologies",
        about(record(spec=spec), "The CPUs of one node and their NUMA nodes, as its exporter reports them."),
        short_names=["numatopo"],
        columns=[column("Policy", "spec.policies.TopologyManagerPolicy"), AGE],
        namespaced=False,
        status_subresource=False,
    )
