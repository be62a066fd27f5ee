"""Namespaces' own queues, QueuePolicies and Commands, against a real API server."""

import pytest

from testbed.control_plane import ApiError
from tests.support import volcano
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, events, gang, node_of, placements, pod, why_waiting
from tests.support.sharing import QUEUE, job, queue, queue_policy, team

CRD, POLICIES = "CustomResourceDefinition", "queuepolicies.scheduling.pumice"


def inside(namespace, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


def test_a_namespaces_queue_outranks_the_default_that_the_crds_fill_in_and_a_tenant_cannot_close_it(
    cluster, start_pumice
):
    small, *_ = cluster.create(queue("small", capability=3), node("n1", 16), team("ml", "small"))
    close = volcano.command("CloseQueue", "small", "shut")
    close["target"] |= {"apiVersion": small["apiVersion"], "uid": small["metadata"]["uid"]}
    work = [job("train", 1), *gang("group", 1), pod("lone")]
    stored = cluster.create(*(inside("ml", each) for each in [*work, close]))
    assert [each["spec"]["queue"] for each in stored[:2]] == ["default", "default"]

    start_pumice()

    eventually(lambda: cluster.get("Queue", "small").get("status", {}).get("allocated", {}).get("cpu") == "3")
    eventually(lambda: sorted(g["spec"]["queue"] for g in cluster.all("PodGroup")) == ["default", "small", "small"])
    [ignored] = eventually(lambda: events(cluster, "shut", "CommandIgnored"))
    assert "only in the namespace default or pumice-system" in ignored["note"]
    eventually(lambda: cluster.get("Queue", "small")["status"].get("state") == "Open")


def test_a_policy_is_enforced_and_saved_and_a_bad_one_is_refused(cluster, start_pumice):
    for spec in {"maxRunTime": "0s"}, {"maxRunTime": "7d"}, {"budget": {"hours": 1}}:
        with pytest.raises(ApiError, match=f"spec.{next(iter(spec))}"):
            cluster.create(queue_policy("vision") | {"spec": spec})
    cluster.create(
        node("n1"), queue("vision"), queue_policy("vision", "ml"), pod("lone", annotations={QUEUE: "vision"})
    )

    start_pumice()

    assert "QueuePolicy vision does not list it" in why_waiting(cluster, "lone")
    saved = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).stdout
    assert "QueuePolicy vision does not list it" in run("explain", "-f", "-", "default/lone", stdin=saved).stdout
    cluster.patch("QueuePolicy", "vision", {"spec": {"namespaces": ["default"]}})
    assert eventually(lambda: node_of(cluster, "lone")) == "n1"


def test_a_cluster_that_lacks_the_crd_is_scheduled(cluster, start_pumice):
    cluster.delete(CRD, POLICIES)
    eventually(lambda: cluster.get(CRD, POLICIES) is None)
    cluster.create(node("n1"), pod("lone"))

    await_log(start_pumice(), "scheduling")

    assert eventually(lambda: placements(cluster)) == {"lone": "n1"}
