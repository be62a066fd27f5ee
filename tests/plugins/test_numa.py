import pytest

from tests.support.cli import explain, run, simulate
from tests.support.configs import volcano
from tests.support.manifests import manifest, node, pod

CONFIG = volcano("priority", "predicates", "numa-aware", actions="allocate, preempt")
SINGLE = "single-numa-node"
MISALIGNED = "node(s) couldn't align the pod's CPUs on their NUMA nodes"


def report(name, free="0-15", policy=SINGLE, manager="static", *, annotations=None, **more):
    """Two NUMA nodes of eight CPUs."""
    spec = {
        "policies": {"CPUManagerPolicy": manager, "TopologyManagerPolicy": policy},
        "numares": {"cpu": {"allocatable": free, "capacity": 16}},
        "cpuDetail": {str(cpu): {"numa": cpu // 8, "socket": cpu // 8, "core": cpu} for cpu in range(16)},
    }
    return manifest("nodeinfo.volcano.sh/v1alpha1", "Numatopology", name, annotations=annotations, spec=spec | more)


def pinned(name, *cpus, policy=SINGLE, **spec):
    containers = [
        {"name": f"c{index}", "image": "work", "resources": {"limits": {"cpu": str(cpu), "memory": "1Gi"}}}
        for index, cpu in enumerate(cpus)
    ]
    return pod(name, annotations=policy and {"volcano.sh/numa-topology-policy": policy}, containers=containers, **spec)


def history(objects, config=CONFIG):
    return [(event["time"], event["type"], event["name"]) for event in simulate(objects, config=config)["events"]]


@pytest.mark.parametrize(
    ("reported", "new", "reason"),
    [
        pytest.param(report("n1", "4-15"), pinned("p", 8), None, id="one NUMA node has exactly enough"),
        pytest.param(report("n1", "2-13"), pinned("p", 7), MISALIGNED, id="only both together have"),
        pytest.param(report("n1", "2-13"), pinned("p", 6, 6), None, id="each container is aligned by itself"),
        pytest.param(report("n1", "2-13"), pinned("p", 4, 4, 4), MISALIGNED, id="and takes from the next"),
        pytest.param(report("n1", "2-13"), pinned("p", "7500m"), None, id="part of a CPU is never pinned"),
        pytest.param(report("n1", "2-13"), pinned("p", 7, policy=None), MISALIGNED, id="the node's policy binds all"),
        pytest.param(report("n1", "2-13"), pod("p", 7), None, id="but not a Burstable pod"),
        pytest.param(report("n1", "0-7", resReserved={"cpu": "500m"}), pinned("p", 8), MISALIGNED, id="reserved"),
        pytest.param(
            report("n1", "2-13", "restricted"), pinned("p", 7, policy="restricted"), MISALIGNED, id="wider than needed"
        ),
        pytest.param(report("n1", "2-13", "restricted"), pinned("p", 9, policy="restricted"), None, id="no wider"),
        pytest.param(report("n1", "2-13", "best-effort"), pinned("p", 7, policy="best-effort"), None, id="best effort"),
        pytest.param(report("n1", policy="restricted"), pinned("p", 1), "node(s) had another NUMA topology policy"),
        pytest.param(report("n1", manager="none"), pinned("p", 1), "node(s) didn't have the static CPU manager policy"),
        pytest.param(report("other"), pinned("p", 1), "node(s) had no Numatopology"),
        pytest.param(report("other"), pinned("p", 1, policy=None), None, id="a pod with no policy needs no report"),
    ],
)
def test_filter(reported, new, reason):
    verdict = explain([node("n1", 16), reported, new], config=CONFIG)["pods"][0]["nodes"]["n1"]

    assert verdict.get("reasons") == (reason and [reason])


def test_the_node_with_fewer_numa_nodes_in_use_wins():
    reports = [report("n1", "2-13", "best-effort"), report("n2", "8-15", "best-effort")]
    objects = [node("n1", 16), node("n2", 16), *reports, pinned("p", 7, policy="best-effort")]

    assert [event["node"] for event in simulate(objects, config=CONFIG)["events"]] == ["n2"]


def test_pods_that_the_report_does_not_show_yet_are_counted():
    pods = [pinned(f"p-{index}", 5) for index in range(3)]
    pods[0]["metadata"]["annotations"]["sim.pumice/run-for"] = "1m"
    objects = [node("n1", 16), report("n1"), *pods]

    assert history(objects)[-2:] == [(60, "Succeeded", "p-0"), (60, "Bound", "p-2")]
    assert (0, "Bound", "p-2") in history(objects, volcano("predicates"))


def test_a_pod_that_the_report_shows_is_not_counted_twice():
    objects = [node("n1", 16), report("n1", "5-15"), pinned("old", 5, nodeName="n1"), pinned("new", 8)]

    assert (0, "Bound", "new") in history(objects)


def test_a_new_report_wakes_a_pod():
    later = report("n1", annotations={"sim.pumice/submit-at": "1m"})

    assert history([node("n1", 16), report("n1", "2-13"), later, pinned("p", 8)]) == [(60, "Bound", "p")]


def test_preemption_frees_the_cpus_that_the_report_gives_a_victim():
    held = [{"name": "low", "namespace": "default", "containerAllocations": [{"allocations": {"cpu": "0-1"}}]}]
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    pods = [pinned("low", 2, nodeName="n1"), pinned("high", 8, priorityClassName="urgent")]

    events = history([node("n1", 16), report("n1", "2-13", podAllocations=held), urgent, *pods])

    assert events[-2:] == [(0, "Evicted", "low"), (0, "Bound", "high")]


def test_a_bad_set_of_cpus_is_named():
    done = run("explain", objects=[node("n1"), report("n1", "all")], config=CONFIG)

    assert done.status == 2
    assert "Numatopology n1: spec.numares" in done.stderr
