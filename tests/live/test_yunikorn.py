import json

from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import node_of
from tests.support.yunikorn import app, queue, queues_yaml, task_groups


def test_a_queues_yaml_places_holds_and_rejects(cluster, start_pumice, tmp_path):
    config = tmp_path / "queues.yaml"
    config.write_text(json.dumps(queues_yaml(queue("q", max=3))))
    cluster.create(node("n1", 8), *app("gang", "q", notes=task_groups("w", w=(3, 1))))
    start_pumice("--config", config)
    eventually(lambda: node_of(cluster, "gang-0"))

    cluster.create(*app("lost", "gone"), *app("other", "q"))

    eventually(lambda: cluster.get("Pod", "lost-0")["status"].get("reason") == "ApplicationRejected")
    assert cluster.get("Pod", "lost-0")["status"]["phase"] == "Failed"
    [condition] = eventually(lambda: cluster.get("Pod", "other-0")["status"].get("conditions"))
    assert (condition["reason"], condition["message"]) == (
        "WaitingForQueue",
        "It needs 1 cpu, and queue root.q is at 3 of 3 cpu.",
    )

    cluster.create(*app("gang", "q", first=1, notes=task_groups("w", w=(3, 1))))
    eventually(lambda: node_of(cluster, "gang-1"))
    assert not node_of(cluster, "other-0")
