import pytest

from tests.support.cli import run
from tests.support.timelines import job, node, pod, timed


def sized(name, **capacity):
    return timed("v1", "Node", name, fields={"status": {"capacity": capacity}})


@pytest.mark.parametrize("command", ["simulate", "explain"])
@pytest.mark.parametrize(
    ("objects", "said"),
    [
        pytest.param(
            [sized("m", cpu="4"), sized("n", cpu="4")],
            "Node m: status.allocatable[pods]: is missing, so no pod fits this node",
            id="nodes that give no number of pods",
        ),
        pytest.param(
            [node("n"), pod("a", spec={"nodeName": "x"}), pod("b", spec={"nodeName": "y"})],
            "spec.nodeName: the input has no node x, so the pod takes no room (and in 1 more)",
            id="pods on absent nodes",
        ),
        pytest.param([pod("a", exit_code=1)], "has no effect without sim.pumice/run-for", id="a pod that never exits"),
        pytest.param([job("j", 1, template={"exit_code": 1})], "without sim.pumice/run-for", id="or its template"),
        pytest.param([], "cluster.json: holds no objects", id="nothing at all"),
    ],
)
def test_a_gap_gets_one_warning(command, objects, said):
    done = run(command, objects=objects)

    assert (done.status, len(done.stderr.splitlines())) == (0, 1)
    assert said in done.stderr


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([sized("n", pods="0")], id="a node that says that it takes no pods"),
        pytest.param([node("n"), timed("v1", "Node", "n", submit_at="1m")], id="an update with no status"),
        pytest.param([pod("a", spec={"nodeName": "x"}, status={"phase": "Succeeded"})], id="a pod outlives its node"),
        pytest.param([timed("example.com/v1", "Widget", "w")], id="only kinds that are skipped"),
    ],
)
def test_what_is_no_gap_gets_none(objects):
    done = run("simulate", objects=objects)

    assert (done.status, done.stderr) == (0, "")
