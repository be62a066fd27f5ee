"""For tests of what a waiting job's status tells its owner."""

from pumice.api.place_in_line import IN_LINE, PlaceInLine
from pumice.api.run_times import EXPECTED_RUN_TIME
from tests.support.manifests import gang
from tests.support.sharing import PRIORITIES
from tests.support.timelines import clock_annotations


def training(name, size, gpus, run_time=None, *, queue="default", priority=None):
    """A PodGroup and its pods."""
    ranked = {"priorityClassName": priority, "priority": PRIORITIES[priority]} if priority else {}
    group, *pods = gang(name, size, gpus=gpus, **ranked)
    group["spec"] |= {"queue": queue} | ({"priorityClassName": priority} if priority else {})
    if run_time:
        group["metadata"]["annotations"] = {EXPECTED_RUN_TIME: run_time}
        for pod in pods:
            pod["metadata"]["annotations"] |= clock_annotations(run_for=run_time)
    return [group, *pods]


def conditions(status):
    return {each["type"]: each.get("message", "") for each in status.get("conditions", ())}


def place_of(driver, name):
    return PlaceInLine.read(conditions(driver.status("PodGroup", name)).get(IN_LINE, ""))
