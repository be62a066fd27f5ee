"""NodeFlavors and limits by flavor, against a real API server."""

import pytest

from testbed.control_plane import ApiError
from tests.support.cli import run
from tests.support.flavors import node_flavor, policy
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import metrics, node_of, pod, why_waiting
from tests.support.sharing import QUEUE, queue


def test_a_limit_on_a_flavor_is_enforced_saved_and_followed(cluster, start_pumice, port):
    with pytest.raises(ApiError, match=r"spec\.nodeLabels"):
        cluster.create(node_flavor("h100") | {"spec": {"nodeLabels": {}}})
    with pytest.raises(ApiError, match="Duplicate value"):
        cluster.create(policy("vision") | {"spec": {"flavors": [{"name": "h100"}] * 2}})
    limit = policy("vision", h100={"capability": {"cpu": "1"}})
    cluster.create(node("h0", labels={"pool": "h100"}), node_flavor("h100"), queue("vision"), limit)
    cluster.create(
        pod("first", annotations={QUEUE: "vision"}, nodeName="h0"), pod("second", annotations={QUEUE: "vision"})
    )

    start_pumice("--listen", f"127.0.0.1:{port}")

    assert "queue vision is at 1 of 1 cpu on h100" in why_waiting(cluster, "second")
    found, labels = metrics(port), '{flavor="h100",queue_name="vision",resource="cpu"}'
    assert found[f"pumice_queue_flavor_allocated{labels}"] == found[f"pumice_queue_flavor_capability{labels}"] == 1
    assert found['pumice_flavor_allocatable{flavor="h100",resource="cpu"}'] == 4
    assert not [name for name in found if " on " in name]
    saved = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).stdout
    assert "1 of 1 cpu on h100" in run("explain", "-f", "-", "default/second", stdin=saved).stdout
    cluster.delete("NodeFlavor", "h100")
    assert eventually(lambda: node_of(cluster, "second")) == "h0"
