"""The status of Kubernetes' own PodGroup, which has conditions alone."""

from __future__ import annotations

from pumice.api.native_group import NativeSpec
from pumice.api.pod_group import PodGroupCondition
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang


def native_status(gang: Gang, verdict: PodGroupCondition | None, since: float) -> Json:
    """What to change, given the condition that a Volcano PodGroup would get."""
    assert gang.group is not None
    assert isinstance(gang.group.body.spec, NativeSpec)
    if not (condition_type := gang.group.body.spec.scheduled_condition):
        return {}
    if verdict is None or not gang.members:  # until it has pods, it may prove to be kube-scheduler's
        return {}
    was = next((each for each in gang.group.body.status.conditions if each.type == condition_type), None)
    if verdict.type == "Scheduled":
        wanted = PodGroupCondition(condition_type, "True", "Scheduled")
    else:
        wanted = PodGroupCondition(condition_type, "False", "Unschedulable", verdict.message)
    if was == wanted or (was and was.status == "True"):  # it says that the group has started once, so it stays
        return {}
    # A merge patch replaces the whole list.
    stored = (gang.group.json().get("status") or {}).get("conditions") or ()
    conditions = {each.get("type"): each for each in stored}
    changed_at = was and was.status == wanted.status and conditions[condition_type].get("lastTransitionTime")
    conditions[condition_type] = {
        "type": condition_type,
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message,
        "observedGeneration": gang.group.generation,
        "lastTransitionTime": changed_at or format_time(since),
    }
    return {"conditions": list(conditions.values())}
