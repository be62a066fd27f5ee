"""Nodes that are drained or lost, with a gang on them and a replica of pumice too."""

import json

import pytest

from tests.nodes.installation import await_replicas, leader
from tests.nodes.workloads import (
    IMPATIENT,
    RESTART_IF_EVICTED,
    UNTIL_STOPPED,
    await_phase,
    await_running,
    job,
    pods_of,
    task,
)
from tests.support.live import eventually
from tests.support.manifests import HOST, PREFERRED, term

pytestmark = pytest.mark.real_nodes


def start_a_gang_on_both_nodes(cluster):
    """Either node alone has room for all of it."""
    apart = {
        "podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term({"volcano.sh/job-name": "gang"})}]}
    }
    spec = {"affinity": apart, "tolerations": IMPATIENT, "terminationGracePeriodSeconds": 2}
    cluster.create(job("gang", task("rank", 2, UNTIL_STOPPED, gpus=2, **spec), policies=RESTART_IF_EVICTED))
    pods = await_running(cluster, "gang", 2)
    assert sorted(pods.values()) == ["n1", "n2"]
    await_phase(cluster, "gang", "Running")
    return pods


def nodes_of_leader_and_standby(cluster):
    await_replicas(cluster)
    leading = leader(cluster)["spec"]["nodeName"]
    return leading, *set(cluster.nodes) - {leading}


def test_a_gang_restarts_when_a_node_is_lost_though_its_pod_there_stays_terminating(real_nodes):
    other, lost = nodes_of_leader_and_standby(real_nodes)
    first = start_a_gang_on_both_nodes(real_nodes)

    with real_nodes.unreachable(lost):
        assert set(await_running(real_nodes, "gang", 2, instead_of=first).values()) == {other}
        assert await_phase(real_nodes, "gang", "Running")["retryCount"] == 1
        [stuck] = [pod for pod in pods_of(real_nodes, "gang") if pod["metadata"]["uid"] in first]
        assert (stuck["spec"]["nodeName"], "deletionTimestamp" in stuck["metadata"]) == (lost, True)

    eventually(lambda: len(pods_of(real_nodes, "gang")) == 2)
    assert await_phase(real_nodes, "gang", "Running")["retryCount"] == 1


def test_the_standby_takes_over_when_the_node_of_the_leader_is_lost(real_nodes):
    lost, other = nodes_of_leader_and_standby(real_nodes)
    former = leader(real_nodes)
    run = former["status"]["containerStatuses"][0]["restartCount"]

    def log():
        return real_nodes.nodes[lost].container_log(former, run)

    with real_nodes.unreachable(lost):
        real_nodes.create(job("after", task("main", 2, "true", gpus=1, nodeSelector={HOST: other})))
        await_phase(real_nodes, "after", "Completed")

    # If it took the API server to be down, it exits only now that it sees the new holder.
    eventually(lambda: "the lease was not renewed" in log()[-1])
    assert [json.loads(line)["level"] for line in log()][-1] == "error"
    assert nodes_of_leader_and_standby(real_nodes) == (other, lost)


def test_a_drain_moves_the_lease_and_restarts_the_gang_on_the_other_node(real_nodes):
    drained, other = nodes_of_leader_and_standby(real_nodes)
    first = start_a_gang_on_both_nodes(real_nodes)

    real_nodes.kubectl("drain", drained)

    assert set(await_running(real_nodes, "gang", 2, instead_of=first).values()) == {other}
    assert await_phase(real_nodes, "gang", "Running")["retryCount"] == 1
    assert leader(real_nodes)["spec"]["nodeName"] == other
