"""Fixtures for tests on real nodes. Those are marked `real_nodes`, and only `make test-nodes` runs them."""

import pytest

from testbed.nodes import images
from testbed.nodes.cluster import real_cluster
from tests.nodes.installation import NAMESPACE, install, replicas
from tests.support.live import eventually


@pytest.fixture(scope="session")
def session_nodes():
    with real_cluster() as cluster:
        install(cluster, images.ROOT, images.PUMICE)
        yield cluster


@pytest.fixture
def real_nodes(session_nodes):
    """Two empty nodes with four GPUs each, and pumice's chart installed. A failure shows what they all said."""
    cluster = session_nodes
    yield cluster
    print(cluster.kubectl("get", "nodes,vcjob,podgroups,pods,events", "--output=wide"))
    for pod in replicas(cluster):
        print(cluster.plane.kubectl("logs", "--tail=30", "-n", NAMESPACE, pod["metadata"]["name"]).stdout)
    for name, node in cluster.nodes.items():
        print(node.logs())
        node.set_unhealthy_gpus(0)
        cluster.patch("Node", name, {"spec": {"unschedulable": None}})
    cluster.kubectl("delete", "vcjob,podgroups,pods,events", "--all", "--wait=false", "--grace-period=1")
    eventually(lambda: not cluster.all("Pod", "default"))
    cluster.await_nodes()
