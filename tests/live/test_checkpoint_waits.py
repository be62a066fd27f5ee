"""Waiting for a victim's checkpoint on a real API server, with the shipped RBAC."""

import time

from pumice.api.checkpoints import CHECKPOINT_INTERVAL, EVICT_AT, LAST_CHECKPOINT
from pumice.api.times import format_time
from tests.support import sharing
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import OURS, events, node_of


def test_a_victim_is_told_and_is_evicted_once_it_reports_a_checkpoint(cluster, kubelets, start_pumice):
    def told():
        return cluster.get("Pod", "victim")["metadata"]["annotations"].get(EVICT_AT)

    victim = sharing.pod("victim", 1, "low", on="n1", gpus=8, grace=1, notes={CHECKPOINT_INTERVAL: "9m"}, **OURS)
    urgent = sharing.pod("urgent", 1, "high", gpus=1, **OURS)
    cluster.create(*sharing.CLASSES, node("n1", gpus=8), victim)
    eventually(lambda: cluster.get("Pod", "victim")["status"]["phase"] == "Running")
    cluster.create(urgent)
    first = start_pumice("--config", "goodput")

    due = eventually(told)
    [event] = eventually(lambda: events(cluster, "victim", "EvictionPlanned"))
    assert event["note"].startswith(f"Will be evicted at {due}, after its next checkpoint.")

    # The next leader takes back a notice that it finds, and gives its own.
    first.kill()
    first.wait()
    cluster.patch("Pod", "victim", {"metadata": {"annotations": {EVICT_AT: "2000-01-01T00:00:00Z"}}})
    start_pumice("--config", "goodput")
    eventually(lambda: told() == due)
    assert "deletionTimestamp" not in cluster.get("Pod", "victim")["metadata"]

    cluster.patch("Pod", "victim", {"metadata": {"annotations": {LAST_CHECKPOINT: format_time(time.time())}}})

    assert eventually(lambda: node_of(cluster, "urgent")) == "n1"
    assert eventually(lambda: events(cluster, "victim", "Preempted"))
