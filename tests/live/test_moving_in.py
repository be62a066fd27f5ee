"""The steps of docs/guides/migration.md on a real API server, as far as they go without Volcano itself."""

from tests.support.live import eventually
from tests.support.manifests import manifest, node
from tests.support.observing import await_log, gang, placements, pod

GATE = "scheduling.volcano.sh/queue-allocation-gate"


def test_one_team_moves_to_its_own_nodes_and_the_rest_is_left_alone(cluster, start_pumice):
    nodes = node("a", 8), node("b", 2, labels={"example.com/pool": "vision"})
    cluster.create(*nodes, *gang("moved", 2, schedulerName="pumice"), *gang("stays", 2))
    untouched = cluster.get("PodGroup", "stays")

    process = start_pumice("--scheduler-name=pumice", "--no-controllers", "--node-selector=example.com/pool:vision")

    eventually(lambda: cluster.get("PodGroup", "moved").get("status", {}).get("phase") == "Running")
    eventually(lambda: placements(cluster) == {"moved-0": "b", "moved-1": "b"})
    assert cluster.get("PodGroup", "stays") == untouched
    await_log(process, "PodGroup.scheduling.k8s.io")  # this server has no such kind


def test_the_gate_that_volcano_s_webhook_adds_is_lifted_as_the_queue_has_room(cluster, start_pumice):
    team = manifest("scheduling.volcano.sh/v1beta1", "Queue", "team", spec={"capability": {"cpu": "1"}})
    gated = {"annotations": {GATE: "true", "scheduling.volcano.sh/queue-name": "team"}}
    cluster.create(node("n1"), team, *(pod(name, schedulingGates=[{"name": GATE}], **gated) for name in ("p0", "p1")))

    start_pumice()

    eventually(lambda: placements(cluster) == {"p0": "n1"})
    assert cluster.get("Pod", "p1")["spec"]["schedulingGates"] == [{"name": GATE}]
    cluster.delete("Pod", "p0", gracePeriodSeconds=0)
    eventually(lambda: placements(cluster) == {"p1": "n1"})
