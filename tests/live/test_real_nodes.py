"""`pumice run` with nodes as kubelets write them, and after a fault of its own."""

from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, events, node_of, pod

# pumice, but the first sight of the node `unlucky` is a fault, and a cluster's state says when it is freed.
PROGRAM = """
import runpy, weakref
from pumice.cluster.cluster import Cluster

build, update_node, faults, serials = Cluster.__init__, Cluster.update_node, ["a bug"], iter(range(1, 1000))

def build_and_follow(cluster, *arguments, **options):
    build(cluster, *arguments, **options)
    cluster.serial = next(serials)
    weakref.finalize(cluster, print, f"freed {cluster.serial}.", flush=True)

def fail_once(cluster, name, node):
    if name == "unlucky" and faults:
        raise RuntimeError(f"{faults.pop()} in engine <{cluster.serial}>")
    update_node(cluster, name, node)

Cluster.__init__, Cluster.update_node = build_and_follow, fail_once
runpy.run_module("pumice", run_name="__main__")
"""


def test_nodes_are_resized_and_deleted_after_pods_have_come_and_gone(cluster, kubelets, start_pumice):
    cluster.create(node("grows", 2), node("goes", 1))
    process = start_pumice()
    for name in (f"brief-{index}" for index in range(10)):
        cluster.create(pod(name))
        eventually(lambda name=name: node_of(cluster, name))
        cluster.delete("Pod", name, gracePeriodSeconds=0)

    cluster.delete("Node", "goes")
    cluster.patch("Node", "grows", {"status": node("grows", 8)["status"]}, status=True)
    cluster.create(pod("large", 8))

    assert eventually(lambda: node_of(cluster, "large")) == "grows"
    assert "a fault in pumice" not in process.log.read_text()


def test_after_a_fault_an_unchanged_node_is_used_again_and_the_old_engine_is_freed(cluster, start_pumice):
    cluster.create(node("n1", 1), pod("first"))
    process = start_pumice(program=("-c", PROGRAM))
    eventually(lambda: node_of(cluster, "first"))

    cluster.create(node("unlucky", 1), pod("second"))

    assert eventually(lambda: node_of(cluster, "second")) == "unlucky"
    [event] = eventually(lambda: events(cluster, "unlucky", "SchedulerError"))
    await_log(process, f"freed {event['note'].partition('<')[2].rstrip('>')}.")
