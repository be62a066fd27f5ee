"""PodGroup, Queue, QueuePolicy and NodeFlavor."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.kinds import NODE_FLAVOR, QUEUE_POLICY
from pumice.api.place_in_line import IN_LINE
from pumice.api.wire import Json
from pumice.install.crds.schema import (
    AGE,
    AMOUNTS,
    COUNT,
    DNS_LABEL,
    DNS_NAME,
    DURATION,
    FLAG,
    INT32,
    LABEL_SELECTOR,
    NETWORK_TOPOLOGY,
    POSITIVE,
    TEXT,
    TEXTS,
    TIME,
    about,
    checked,
    column,
    definition,
    each,
    list_of,
    map_of,
    one_of,
    open_record,
    record,
    rule,
    text,
)

_SCHEDULING = "scheduling.volcano.sh/v1beta1"
# Reading a quantity is priced so high that a rule over every name would not fit the API server's budget.
_COMPARED = ("cpu", "memory", "nvidia.com/gpu")


def pod_group() -> Json:
    sub_group = record(
        name=text(253),
        subGroupSize=POSITIVE | {"default": 1},
        minSubGroups=COUNT | {"default": 0},
        labelSelector=LABEL_SELECTOR,
        matchLabelKeys=TEXTS,
        networkTopology=NETWORK_TOPOLOGY,
    )
    spec = record(
        minMember=about(COUNT, "How many pods must be placed together."),
        minTaskMember=about(map_of(COUNT), "The same, for each value of volcano.sh/task-spec."),
        minResources=about(AMOUNTS, "What the queue must have room for before the group is admitted."),
        queue=about(DNS_NAME, "The queue that the group waits in.", default="default"),
        priorityClassName=text(253),
        networkTopology=NETWORK_TOPOLOGY,
        subGroupPolicy=list_of(sub_group),
    )
    condition = open_record(**each(TEXT, "type status reason message transitionID"), lastTransitionTime=TIME)
    status = open_record(phase=TEXT, **each(COUNT, "running succeeded failed"), conditions=list_of(condition))
    columns = [
        column("Status", "status.phase"),
        column("Queue", "spec.queue"),
        column("MinMember", "spec.minMember", "integer"),
        column("Running", "status.running", "integer"),
        AGE,
        column("Place", f'status.conditions[?(@.type=="{IN_LINE}")].message'),
        column("Message", 'status.conditions[?(@.type=="Unschedulable")].message', wide=True),
    ]
    return definition(
        _SCHEDULING,
        "PodGroup",
        "podgroups",
        about(record(spec=spec | {"default": {}}, status=status), "Pods that are placed together or not at all."),
        short_names=["pg", "podgroup-v1beta1"],
        columns=columns,
        status_subresource=False,  # Volcano's clients write the status with the object
    )


def queue() -> Json:
    node_groups = record(
        requiredDuringSchedulingIgnoredDuringExecution=TEXTS, preferredDuringSchedulingIgnoredDuringExecution=TEXTS
    )
    spec = record(
        weight=about(POSITIVE | {"maximum": 65535}, "Its share of the cluster, against its siblings'.", default=1),
        reclaimable=about(FLAG, "Whether others may take back what it uses above its share.", default=True),
        priority=about(COUNT, "A queue of higher priority is served first."),
        parent=about(DNS_NAME, "By default, root."),
        capability=about(AMOUNTS, "The most that it may use."),
        deserved=about(AMOUNTS, "Its share, as amounts."),
        guarantee=about(record(resource=AMOUNTS), "What is kept for it even while it is idle."),
        affinity=record(nodeGroupAffinity=node_groups, nodeGroupAntiAffinity=node_groups),
        dequeueStrategy=one_of("traverse", "fifo") | {"default": "traverse"},
        extendClusters=list_of(record(name=TEXT, weight=INT32, capacity=AMOUNTS)),
        type=text(253),
    )
    status = open_record(state=TEXT, allocated=AMOUNTS, **each(COUNT, "pending inqueue running completed unknown"))
    schema = checked(
        about(record(spec=checked(spec, *_amount_rules()) | {"default": {}}, status=status), "A share of the cluster."),
        rule(
            "!has(self.spec.parent) || self.metadata.name != self.spec.parent && self.metadata.name != 'root'",
            "a queue cannot use itself as parent, and root has none",
            at="spec.parent",
        ),
    )
    columns = [
        column("State", "status.state"),
        column("Parent", "spec.parent"),
        column("Weight", "spec.weight", "integer"),
        column("CPU", "status.allocated.cpu"),
        column("Memory", "status.allocated.memory"),
        column("GPUs", r"status.allocated.nvidia\.com/gpu"),
        AGE,
        column("Deserved", "spec.deserved", wide=True),
        column("Capability", "spec.capability", wide=True),
    ]
    short_names = ["q", "queue-v1beta1"]
    return definition(
        _SCHEDULING, "Queue", "queues", schema, short_names=short_names, columns=columns, namespaced=False
    )


def queue_policy() -> Json:
    max_run_time = checked(DURATION | {"maxLength": 32}, rule("duration(self) > duration('0s')", "must be above 0"))
    budget = record(
        required="hours per",
        resource=text(317) | {"minLength": 1, "default": "nvidia.com/gpu"},
        hours={"type": "number", "minimum": 0},
        per=about(one_of("week", "month"), "By the calendar, in UTC. A week begins on Monday."),
    )
    spent = record(
        required="resource usedHours since asOf renewsAt",
        resource=TEXT,
        usedHours={"type": "number"},
        **each(TIME, "since asOf renewsAt"),
    )
    spec = record(
        namespaces=about(list_of(DNS_LABEL), "Only their work may use the queue. Left out, any namespace's may."),
        flavors=_flavor_quotas(),
        maxRunTime=about(max_run_time, "A job that has run for so long is evicted, such as 168h."),
        budget=about(budget, "Once it is spent, the queue starts nothing until the next period."),
    )
    return definition(
        QUEUE_POLICY.api_version,
        QUEUE_POLICY.name,
        QUEUE_POLICY.plural,
        about(
            record(spec=spec, status=record(budget=spent)),
            "Rules for the queue of the same name, and for the queues below it.",
        ),
        columns=[
            column("Namespaces", "spec.namespaces"),
            column("MaxRunTime", "spec.maxRunTime"),
            column("Budget", "spec.budget.hours", "number"),
            column("Used", "status.budget.usedHours", "number"),
            AGE,
        ],
        namespaced=False,
    )


def node_flavor() -> Json:
    labels = about(map_of(TEXT) | {"minProperties": 1}, "A node has the flavor if it has all these labels.")
    spec = record(required="nodeLabels", nodeLabels=labels)
    return definition(
        NODE_FLAVOR.api_version,
        NODE_FLAVOR.name,
        NODE_FLAVOR.plural,
        about(record(required="spec", spec=spec), "A name for some nodes, such as those of one GPU model."),
        columns=[column("Labels", "spec.nodeLabels"), AGE],
        namespaced=False,
        status_subresource=False,
    )


def _flavor_quotas() -> Json:
    quota = record(
        required="name",
        name=about(DNS_NAME, "A NodeFlavor."),
        guarantee=about(AMOUNTS, "Kept from other queues, even while it is idle."),
        deserved=about(AMOUNTS, "Lent while it is idle, and taken back by reclaim. At least the guarantee."),
        capability=about(AMOUNTS, "Never passed. It caps the other two."),
    )
    by_name = list_of(quota) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    return about(by_name, "As the queue's own amounts, but counting only the pods on a flavor's nodes.")


def _amount_rules() -> Iterator[Json]:
    for name in _COMPARED:
        has_guarantee, guarantee = _amount(name, "guarantee", "resource")
        has_deserved, deserved = _amount(name, "deserved")
        has_capability, capability = _amount(name, "capability")
        yield rule(
            f"!({has_guarantee}) || !{guarantee}.isGreaterThan({has_deserved} ? {deserved} : quantity('0'))",
            f"{name}: expected at most its deserved, which is required",
            at="guarantee.resource",
        )
        yield rule(
            f"!({has_deserved} && {has_capability}) || !{deserved}.isGreaterThan({capability})",
            f"{name}: expected at most its capability",
            at="deserved",
        )


def _amount(name: str, *path: str) -> tuple[str, str]:
    """Expressions for whether a queue gives that amount, and for the amount as a quantity."""
    steps = [".".join(("self", *path[: depth + 1])) for depth in range(len(path))]
    value = f"{steps[-1]}['{name}']"
    given = " && ".join([*(f"has({step})" for step in steps), f"'{name}' in {steps[-1]}"])
    return given, f"(type({value}) == int ? quantity('0').add(int({value})) : quantity({value}))"
