"""Moving a job on a real API server."""

from tests.support import sharing
from tests.support.cli import run
from tests.support.defrag import SAVES, drawn_to, fixed, nodes, train
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import OURS, events, node_of, why_waiting


def records(cluster):
    return [name for name in cluster.get("Queue", "default")["metadata"].get("annotations", {}) if "move" in name]


def phase(cluster, name):
    return (cluster.get("Pod", name) or {}).get("status", {}).get("phase")


def test_a_moved_job_keeps_its_place_and_is_not_moved_again_though_pumice_is_killed(cluster, kubelets, start_pumice):
    small = sharing.job("small", 1, gpus=1, notes=SAVES, grace=1, affinity=drawn_to("n0"))
    cluster.create(*nodes(2), fixed("n1", 4, **OURS), small)
    process = start_pumice("--config", "goodput")
    eventually(lambda: phase(cluster, "small-w-0") == "Running")
    assert node_of(cluster, "small-w-0") == "n0"

    # The finalizer lets the test say when the old pod has gone.
    cluster.patch("Pod", "small-w-0", {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.create(train(at=None, grace=1))
    eventually(lambda: events(cluster, "small-w-0", "Moved") and records(cluster))
    process.kill()
    process.wait()
    cluster.create(sharing.pod("filler", gpus=4, **OURS))
    start_pumice("--config", "goodput")
    assert "Room is reserved for" in why_waiting(cluster, "filler")

    cluster.patch("Pod", "small-w-0", {"metadata": {"finalizers": None}})
    eventually(lambda: phase(cluster, "train-w-0") == phase(cluster, "small-w-0") == "Running")
    eventually(lambda: not records(cluster))
    assert [node_of(cluster, name) for name in ("train-w-0", "small-w-0", "filler")] == ["n0", "n1", None]

    # The filler would fit if the small job went to this node.
    cluster.create(node("n2", 64, gpus=1))
    [plan] = run("defrag", "--for", "filler", "-o", "json", "--kubeconfig", cluster.plane.kubeconfig).json()["plans"]
    assert {"reason": "it was moved less than a day ago", "jobs": ["default/small"]} in plan["unmovable"]
