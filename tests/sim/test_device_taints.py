"""A simulation evicts the users of a device that gets a NoExecute taint."""

import pytest

from tests.support.claims import (
    EXTENDED_CLASS,
    asking,
    claim,
    gpu_node,
    slice_of,
    taint_rule,
    template,
    using,
    using_template,
)
from tests.support.cli import simulate
from tests.support.timelines import clock_annotations, history, job, pod

TOLERATION = {"key": "example.com/unhealthy", "operator": "Exists", "effect": "NoExecute"}


def at(given, submit_at, **clock):
    return given | {"metadata": given["metadata"] | {"annotations": clock_annotations(submit_at=submit_at, **clock)}}


RULE = at(taint_rule("r", "NoExecute", pool="n1"), "1m")


@pytest.mark.parametrize(
    ("tainting", "tolerations", "deleted_at"),
    [
        pytest.param(RULE, [], [60], id="a rule"),
        pytest.param(
            at(slice_of("n1", [{"name": "gpu-0", "taints": [RULE["spec"]["taint"]]}]), "1m"), [], [60], id="a slice"
        ),
        pytest.param(at(taint_rule("r", "NoExecute", device="gpu-1"), "1m"), [], [], id="another device"),
        pytest.param(at(taint_rule("r", "NoSchedule"), "1m"), [], [], id="NoSchedule"),
        pytest.param(RULE, [TOLERATION], [], id="tolerated"),
        pytest.param(RULE, [TOLERATION | {"tolerationSeconds": 90}], [150], id="tolerated for a time"),
        pytest.param(
            at(RULE, "1m", delete_at="2m"), [TOLERATION | {"tolerationSeconds": 90}], [], id="taken off in time"
        ),
    ],
)
def test_when_the_user_of_a_device_is_evicted(tainting, tolerations, deleted_at):
    cluster = [EXTENDED_CLASS, *gpu_node("n1", 1), claim("c", **asking(tolerations=tolerations))]

    result = simulate([*cluster, tainting, pod("a", spec=using("c"))])

    assert [time for time, what, _ in history(result) if what == "Deleted"] == deleted_at


def test_a_gang_restarts_on_healthy_devices():
    nodes = *gpu_node("n1", 1), *gpu_node("n2", 1), *(at(each, "30s") for each in gpu_node("n3", 1))
    train = job("train", 2, spec={"policies": [{"event": "PodEvicted", "action": "RestartJob"}]})
    train["spec"]["tasks"][0]["template"]["spec"] |= using_template("one")

    result = simulate([EXTENDED_CLASS, *nodes, template("one"), RULE, train])

    bound = sorted((each["time"] >= 60, each["node"]) for each in result["events"] if each["type"] == "Bound")
    assert bound == [(False, "n1"), (False, "n2"), (True, "n2"), (True, "n3")]
