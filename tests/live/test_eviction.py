"""Preemption and reclaim on a real API server. With no kubelets, a victim terminates until the test sees it out."""

import json

import pytest

from pumice.engine.eviction_marks import MARK
from testbed.proxy import Faults
from tests.support import sharing
from tests.support.live import eventually
from tests.support.manifests import GPU, GROUP_ANNOTATION, HOST, node, pod_group
from tests.support.observing import OURS, events, metrics, node_of, placements, why_waiting
from tests.support.sharing import CLASSES, queue, tiers


def pod(name, cpu, priority=None, **keywords):
    return sharing.pod(name, cpu, priority, grace=600, **OURS | keywords)


def terminating(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.all("Pod") if "deletionTimestamp" in each["metadata"])


def nominated(cluster, name):
    return cluster.get("Pod", name)["status"].get("nominatedNodeName")


def see_out(cluster, name):
    cluster.delete("Pod", name, gracePeriodSeconds=0)


def test_a_preemptor_keeps_its_room_through_a_grace_period_and_a_kill(cluster, start_pumice):
    olds = [pod(f"{name}-{index}", 2, "low", on=name) for name in ("n1", "n2") for index in range(2)]
    cluster.create(*CLASSES, node("n1"), node("n2"), *olds, pod("urgent", 4, "high"))
    first = start_pumice()

    eventually(lambda: len(terminating(cluster)) == 2 and nominated(cluster, "urgent"))
    target, victims = nominated(cluster, "urgent"), terminating(cluster)
    assert victims == [f"{target}-0", f"{target}-1"]
    [condition] = [each for each in cluster.get("Pod", victims[0])["status"]["conditions"] if "Disr" in each["type"]]
    assert (condition["type"], condition["status"]) == ("DisruptionTarget", "True")
    assert condition["reason"] == "PreemptionByScheduler"
    [event] = eventually(lambda: events(cluster, victims[0], "Preempted"))
    assert event["note"] == f"Preempted by Pod default/urgent on node {target}"

    first.kill()
    first.wait()
    see_out(cluster, victims[0])
    cluster.create(pod("filler", 2, "low"))
    start_pumice()

    assert "Insufficient cpu" in why_waiting(cluster, "filler")
    assert (terminating(cluster), node_of(cluster, "urgent")) == (victims[1:], None)
    see_out(cluster, victims[1])
    assert eventually(lambda: node_of(cluster, "urgent")) == target
    assert (terminating(cluster), node_of(cluster, "filler")) == ([], None)


def test_a_gang_is_marked_and_evicted_whole_and_a_new_leader_finishes_what_was_begun(cluster, start_pumice, tmp_path):
    def members(gang, host):
        return [pod(f"{gang}-{index}", 2, "low", on=host, notes={GROUP_ANNOTATION: gang}) for index in range(2)]

    def marks():
        return [each["metadata"].get("annotations", {}).get(MARK) for each in cluster.all("Pod")]

    cluster.create(*CLASSES, node("n1"), node("n2"), pod_group("begun", 2), pod_group("whole", 2))
    begun, *_ = cluster.create(*members("begun", "n1"), *members("whole", "n2"))
    cluster.patch("Pod", "begun-0", {"metadata": {"annotations": {MARK: begun["metadata"]["uid"]}}})
    (config := tmp_path / "volcano.yaml").write_text(json.dumps(tiers("preempt")))
    start_pumice("--config", config)
    eventually(lambda: terminating(cluster) == ["begun-0", "begun-1"])

    cluster.create(pod("urgent", 2, "high", nodeSelector={HOST: "n2"}))

    eventually(lambda: len(terminating(cluster)) == 4)
    assert sum(map(bool, marks())) == 4


@pytest.fixture
def reclaiming(tmp_path):
    path = tmp_path / "volcano.yaml"
    path.write_text(json.dumps(tiers("reclaim", second=["capacity"])))
    return path


def test_a_queue_reclaims_its_share_and_the_metrics_show_it(cluster, kubelets, start_pumice, reclaiming, port):
    lent = [sharing.pod(f"lent-{index}", 1, on="n1", queue="a", gpus=1, grace=2, **OURS) for index in range(4)]
    cluster.create(node("n1", 8, gpus=4), queue("a", deserved={GPU: 2}), queue("b", deserved={GPU: 2}), *lent)
    cluster.create(*(pod(f"owner-{index}", 1, queue="b", gpus=1) for index in range(3)))

    start_pumice("--config", reclaiming, "--listen", f"127.0.0.1:{port}")

    eventually(lambda: sorted(map(sharing.job_of, placements(cluster))) == ["lent", "lent", "owner", "owner"])
    gone = {each["metadata"]["name"] for each in lent} - placements(cluster).keys()
    eventually(lambda: all(events(cluster, name, "Reclaimed") for name in gone))
    found, of_b = metrics(port), f'{{queue_name="b",resource="{GPU}"}}'
    assert found['volcano_eviction_transactions_total{action="reclaim"}'] == 2
    assert found["volcano_pod_preemption_victims"] == found['volcano_queue_share{queue_name="b"}'] == 1
    assert found['volcano_queue_allocated_milli_cpu{queue_name="b"}'] == 2000
    assert found[f"volcano_queue_deserved_scalar_resources{of_b}"] == 2000
    assert found[f"volcano_queue_request_scalar_resources{of_b}"] == 3000


def test_a_new_pod_with_a_victims_name_is_not_deleted(cluster, proxy, start_pumice, port):
    cluster.create(*CLASSES, node("n1"), node("n2", 1), pod("old", 4, "low", on="n1"), pod("urgent", 4, "high"))

    def replace_the_victim_first(call):
        if (call.verb, call.resource) == ("delete", "pods") and node_of(cluster, "old") == "n1":
            see_out(cluster, "old")
            cluster.create(pod("old", 1, "low", on="n2"))
        return False

    proxy.faults = Faults(only=replace_the_victim_first)
    start_pumice("--listen", f"127.0.0.1:{port}")

    eventually(lambda: [series for series in metrics(port) if 'write="Evict"' in series])
    eventually(lambda: node_of(cluster, "urgent"))
    assert (placements(cluster), terminating(cluster)) == ({"old": "n2", "urgent": "n1"}, [])
