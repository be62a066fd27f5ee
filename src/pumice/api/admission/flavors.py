"""The rules of NodeFlavors, and of the amounts that a QueuePolicy gives by flavor."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import DNS_NAME, check_labels, check_unique_names
from pumice.api.admission.queue import above, unreadable
from pumice.api.admission.spelling import fields, resource_warning
from pumice.api.errors import FieldError
from pumice.api.node_flavor import NodeFlavorBody
from pumice.api.queue_policy import FlavorQuota
from pumice.api.wire import Json, read_value

NODE_FLAVOR_FIELDS = top_level(spec=fields("nodeLabels"))
QUOTA_FIELDS = fields("name", guarantee=resource_warning, deserved=resource_warning, capability=resource_warning)


def check_node_flavor(manifest: Json) -> Iterator[FieldError]:
    labels = read_value(manifest, NodeFlavorBody).spec.node_labels
    if not labels:
        yield FieldError("spec.nodeLabels", "is required: expected the labels of its nodes, such as {pool: h100}")
    yield from check_labels(labels, "spec.nodeLabels")


def check_quotas(quotas: tuple[FlavorQuota, ...]) -> Iterator[FieldError]:
    by_field = {f"spec.flavors[{index}]": quota for index, quota in enumerate(quotas)}
    yield from check_unique_names(((f"{field}.name", quota.name) for field, quota in by_field.items()), DNS_NAME)
    for field, quota in by_field.items():
        for name in ("guarantee", "deserved", "capability"):
            yield from unreadable(getattr(quota, name), f"{field}.{name}")
        yield from above(quota.guarantee, f"{field}.guarantee", quota.deserved, "its deserved")
        yield from above(quota.guarantee, f"{field}.guarantee", quota.capability, "its capability")
        yield from above(quota.deserved, f"{field}.deserved", quota.capability, "its capability")
