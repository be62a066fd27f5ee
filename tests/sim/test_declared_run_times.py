"""A pod with no `sim.pumice/run-for` ends after the run time that it declares, so that a snapshot plays forward."""

import pytest

from tests.support.cli import simulate
from tests.support.job_cluster import job, task
from tests.support.manifests import gang, node, pod

DECLARED = {"scheduling.pumice/expected-run-time": "2h"}
HOUR = 3600


def declaring_gang():
    group, *members = gang("train", 1)
    group["metadata"]["annotations"] = DECLARED
    return [group, *members]


def running_since(hour):
    status = {"phase": "Running", "startTime": f"2025-12-31T{hour}:00:00Z"}
    return [pod("old", annotations=DECLARED, nodeName="n1", status=status)]


@pytest.mark.parametrize(
    ("objects", "hours"),
    [
        pytest.param([pod("a", annotations=DECLARED)], [2], id="on the pod"),
        pytest.param(declaring_gang(), [2], id="on its group"),
        pytest.param([job(task(replicas=1), runningEstimate="2h")], [2], id="on its Job"),
        pytest.param([job(task(replicas=1, metadata={"annotations": DECLARED}))], [2], id="in a template"),
        pytest.param(running_since(23), [1], id="counted from its start"),
        pytest.param(running_since(21), [], id="one that has overrun runs on"),
        pytest.param([pod("a", annotations=DECLARED | {"sim.pumice/start-up": "1h"})], [3], id="after start-up"),
        pytest.param([pod("a", annotations=DECLARED | {"sim.pumice/run-for": "5h"})], [5], id="run-for comes first"),
        pytest.param([pod("a", annotations=DECLARED | {"sim.pumice/run-for": "forever"})], [], id="forever"),
    ],
)
def test_when_a_pod_that_declares_its_run_time_ends(objects, hours):
    events = simulate([node("n1"), *objects])["events"]

    assert [each["time"] / HOUR for each in events if each["type"] == "Succeeded"] == hours
