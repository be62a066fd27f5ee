"""ProvisioningRequests on a real API server, under the shipped RBAC, with the test as the autoscaler."""

import time

from pumice.api.times import format_time
from tests.support.live import eventually
from tests.support.manifests import GPU, apart, container, manifest, node, spread, term
from tests.support.observing import gang, node_of, placements, pod, scheduled_condition

KIND = "ProvisioningRequest"
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "provisioningrequests.autoscaling.x-k8s.io",
    spec={
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": KIND, "plural": "provisioningrequests"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": SCHEMA, "subresources": {"status": {}}}],
    },
)


def condition(cluster, name):
    return scheduled_condition(cluster.get("Pod", name))


def test_a_gang_asks_for_its_nodes_and_keeps_them_over_a_restart(cluster, start_pumice):
    labels = {"app": "train"}
    main = container(requests={"cpu": 1, "memory": "1Gi", GPU: 8}, ports=[{"containerPort": 80, "hostPort": 80}])
    placing = {"affinity": apart(term(labels)), "topologySpreadConstraints": [spread(labels, when="ScheduleAnyway")]}
    cluster.create(DEFINITION)
    cluster.create(*gang("train", 2, containers=[main], labels=labels, **placing))
    first = start_pumice()

    [request] = eventually(lambda: cluster.all(KIND))
    assert request["spec"]["podSets"][0]["count"] == 2
    assert eventually(lambda: condition(cluster, "train-0"))["reason"] == "WaitingForNodes"
    granted = {"type": "Provisioned", "status": "True", "lastTransitionTime": format_time(int(time.time()))}
    cluster.patch(KIND, request["metadata"]["name"], {"status": {"conditions": [granted]}}, status=True)
    first.kill()
    first.wait()

    cluster.create(node("new-1", gpus=8), pod("small"))
    start_pumice()
    assert "reserved for PodGroup default/train" in eventually(lambda: condition(cluster, "small"))["message"]
    assert [each["metadata"]["uid"] for each in cluster.all(KIND)] == [request["metadata"]["uid"]]

    cluster.create(node("new-2", gpus=8))
    eventually(lambda: len(placements(cluster)) == 3)
    assert {node_of(cluster, "train-0"), node_of(cluster, "train-1")} == {"new-1", "new-2"}
    eventually(lambda: not cluster.all(KIND) and not cluster.all("PodTemplate"))
