import pytest

from benchmarks.audit import audit
from benchmarks.workloads import WORKLOADS, generate
from tests.support.cli import simulate


@pytest.mark.parametrize("workload", WORKLOADS)
def test_pumice_passes_the_audit(workload):
    objects = generate(workload, nodes=53, pods=200)

    events = simulate(objects)["events"]

    assert audit(objects, {event["name"]: event["node"] for event in events}) == []


@pytest.mark.parametrize(
    ("workload", "pods", "node", "fault"),
    [
        ("basic", 65, "node-00000", "node-00000 is over its cpu"),
        ("basic", 1, "node-00022", "pod-000000 may not run on node-00022"),
        ("anti", 2, "node-00000", "2 pods of app-0 are on node-00000"),
        ("spread", 2, "node-00000", "app-0 is skewed"),
        ("basic", 1, None, "pod-000000 is not placed"),
    ],
)
def test_the_audit_finds_a_wrong_placement(workload, pods, node, fault):
    node_of = {f"pod-{index:06}": node for index in range(pods) if node}

    assert audit(generate(workload, nodes=53, pods=pods), node_of) == [fault]
