import json

import pytest

from tests.support import yunikorn
from tests.support.live import eventually
from tests.support.manifests import node, pod
from tests.support.observing import metrics, node_of
from tests.support.sharing import QUEUE, queue
from tests.support.waits import EXPECTED, group

PAST_USE = "scheduling.pumice/past-use"
OURS = {"schedulerName": "volcano"}


def declaring(name, cpu, run_time):
    return pod(name, cpu, annotations={EXPECTED: run_time}, **OURS)


def why_waiting(cluster, name):
    return "".join(each.get("message", "") for each in cluster.get("Pod", name)["status"].get("conditions", ()))


def end(cluster, name):
    cluster.delete("Pod", name, gracePeriodSeconds=0)


def test_room_stays_held_over_a_restart(cluster, start_pumice):
    cluster.create(node("n1"), node("n2"), declaring("first", 4, "1h"))
    first = start_pumice("--config", "short-waits")
    eventually(lambda: node_of(cluster, "first"))
    cluster.create(*group("big", 2, 4, None, says=600, **OURS))
    eventually(lambda: "Room is held for it on 2 nodes" in why_waiting(cluster, "big-0"))
    first.kill()
    first.wait()

    cluster.create(declaring("long", 1, "2h"), declaring("short", 1, "10m"))
    start_pumice("--config", "short-waits")

    eventually(lambda: node_of(cluster, "short"))
    eventually(lambda: "held for PodGroup default/big" in why_waiting(cluster, "long"))
    end(cluster, "short")
    end(cluster, "first")
    eventually(lambda: node_of(cluster, "big-0") and node_of(cluster, "big-1"))
    assert not node_of(cluster, "long")


def test_held_gpus_are_counted_as_idle(cluster, start_pumice, port):
    def gpus(name, count):
        return pod(name, 1, annotations={EXPECTED: "1h"}, gpus=count, **OURS)

    cluster.create(node("n1", gpus=8), gpus("first", 3))
    start_pumice("--config", "short-waits", "--listen", f"127.0.0.1:{port}")
    eventually(lambda: node_of(cluster, "first"))
    cluster.create(gpus("big", 8))

    eventually(lambda: metrics(port).get('pumice_reserved_idle_gpus{kind="backfill"}') == 5)
    assert metrics(port)['pumice_reserved_idle_gpus{kind="nomination"}'] == 0


@pytest.mark.parametrize("spelling", ["Queue objects", "queues.yaml"])
def test_past_use_survives_a_restart(cluster, start_pumice, tmp_path, spelling):
    """Were it forgotten, queue a would go first by its name."""
    config, flags = tmp_path / "queues.yaml", ["--config", "short-waits"]
    if is_yaml := spelling == "queues.yaml":
        config.write_text(json.dumps(yunikorn.queues_yaml(yunikorn.queue("a"), yunikorn.queue("b"))))
        flags += ["--config", config]
    else:
        cluster.create(queue("a"), queue("b"))

    def whole_node(name, owner):
        in_yaml = yunikorn.app(name, f"root.{owner}", cpu=4)[0]
        return in_yaml if is_yaml else pod(f"{name}-0", 4, annotations={QUEUE: owner}, **OURS)

    cluster.create(node("n1"), whole_node("past", "a"))
    first = start_pumice(*flags)
    eventually(lambda: PAST_USE in (cluster.get("Queue", "root") or {}).get("metadata", {}).get("annotations", {}))
    first.kill()
    first.wait()

    end(cluster, "past-0")
    cluster.create(whole_node("a", "a"), whole_node("b", "b"))
    start_pumice(*flags)

    assert eventually(lambda: [name for name in "ab" if node_of(cluster, f"{name}-0")]) == ["b"]
