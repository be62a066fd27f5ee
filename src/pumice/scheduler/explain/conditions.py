"""The conditions of a Volcano PodGroup."""

from __future__ import annotations

from msgspec.structs import asdict, replace

from pumice.api.pod_group import PodGroup, PodGroupCondition
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.scheduler.explain.without_figures import says_the_same


def condition_changes(group: PodGroup, wanted: list[PodGroupCondition], since: float) -> Json:
    """A merge patch replaces the whole list, so a condition that stands is written back as it is stored."""
    had = group.body.status.conditions
    places = [next((index for index, old in enumerate(had) if _still_holds(old, new)), None) for new in wanted]
    if places == list(range(len(had))):
        return {}
    stored = (group.json().get("status") or {}).get("conditions") or () if had else ()
    stamps = {"lastTransitionTime": format_time(since), "transitionID": group.uid}
    conditions = [
        {key: value for key, value in asdict(new).items() if value} | stamps if index is None else stored[index]
        for new, index in zip(wanted, places, strict=True)
    ]
    return {"conditions": conditions}


def _still_holds(old: PodGroupCondition, new: PodGroupCondition) -> bool:
    return replace(old, message=new.message) == new and says_the_same(old.message, new.message)
