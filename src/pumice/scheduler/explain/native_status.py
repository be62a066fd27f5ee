"""The status of Kubernetes' own PodGroup, which has conditions alone."""

from __future__ import annotations

from msgspec.structs import asdict

from pumice.api.native_group import NativeSpec
from pumice.api.place_in_line import IN_LINE
from pumice.api.pod_group import PodGroupCondition
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang
from pumice.scheduler.explain.without_figures import says_the_same


def native_status(
    gang: Gang, verdict: PodGroupCondition | None, in_line: PodGroupCondition | None, since: float
) -> Json:
    """What to change, given the conditions that a Volcano PodGroup would get."""
    assert gang.group is not None
    assert isinstance(gang.group.body.spec, NativeSpec)
    if not (condition_type := gang.group.body.spec.scheduled_condition):
        return {}
    had = {each.type: each for each in gang.group.body.status.conditions}
    changes: dict[str, PodGroupCondition | None] = {}
    if (in_line := in_line if gang.members else None) != had.get(IN_LINE):
        changes[IN_LINE] = in_line
    # Until it has pods, it may prove to be kube-scheduler's. Once true, the condition says that it has started once.
    if verdict and gang.members and not ((was := had.get(condition_type)) and was.status == "True"):
        if verdict.type == "Scheduled":
            changes[condition_type] = PodGroupCondition(condition_type, "True", "Scheduled")
        elif not (was and was.reason == "Unschedulable" and says_the_same(was.message, verdict.message)):
            changes[condition_type] = PodGroupCondition(condition_type, "False", "Unschedulable", verdict.message)
    if not changes:
        return {}
    # A merge patch replaces the whole list.
    stored = (gang.group.json().get("status") or {}).get("conditions") or ()
    conditions = {each.get("type"): each for each in stored}
    for name, wanted in reversed(changes.items()):
        if wanted is None:
            del conditions[name]
            continue
        changed_at = name in had and had[name].status == wanted.status and conditions[name].get("lastTransitionTime")
        stamps = {"observedGeneration": gang.group.generation, "lastTransitionTime": changed_at or format_time(since)}
        conditions[name] = asdict(wanted) | stamps
    return {"conditions": list(conditions.values())}
