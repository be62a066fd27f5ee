"""One extender, given first to the real kube-scheduler and then to pumice."""

import json
import threading

import pytest

from tests.support.configs import kube
from tests.support.extender import choosing, extender, keeping, offered, proposed
from tests.support.live import eventually, program
from tests.support.manifests import container, node, pod, priority_class

FPGA = "example.test/fpga"
OURS = {"schedulerName": "pumice", "terminationGracePeriodSeconds": 0}


def node_of(cluster, name):
    return cluster.get("Pod", name)["spec"].get("nodeName")


def binding_through(cluster):
    def bind(asked):
        body = {"metadata": {"name": asked["PodName"], "uid": asked["PodUID"]}, "target": {"name": asked["Node"]}}
        cluster.plane.request("POST", f"/api/v1/namespaces/default/pods/{asked['PodName']}/binding", body)
        return {}

    return bind


def configuration(folder, entry, **fields):
    path = folder / "scheduler.json"
    path.write_text(json.dumps(kube({"schedulerName": "pumice"}, extenders=[entry], **fields)))
    return path


def shape(value):
    """Keys and types. An object stands for itself by its name, as its fields are the API server's business."""
    if isinstance(value, dict) and "spec" in value:
        return value["metadata"]["name"]
    if isinstance(value, dict):
        return {key: shape(member) for key, member in value.items()}
    return sorted(map(shape, value), key=str) if isinstance(value, list) else type(value).__name__


def play(cluster, folder, by_name, start):
    cluster.create(priority_class("high", 10), *(node(f"n{index}") for index in (1, 2, 3, 4)))
    residents = [pod(f"on-{name}-{index}", 1, nodeName=name, **OURS) for name in ("n1", "n2") for index in (0, 1)]
    uid = {each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.create(*residents)}
    cluster.create(*(pod(f"on-{name}", 2, nodeName=name, priorityClassName="high", **OURS) for name in ("n3", "n4")))
    verbs = {
        "filter": lambda asked: keeping(asked, "n2", "n3", "n4"),
        "prioritize": lambda asked: [{"Host": name, "Score": 10 * (name == "n4")} for name in offered(asked)],
        "preempt": lambda asked: choosing({"n2": [uid["on-n2-0"], uid["on-n2-1"]]} if "n2" in proposed(asked) else {}),
        "bind": binding_through(cluster),
    }
    with extender(**verbs) as server:
        stop = start(folder, server.config | {"nodeCacheCapable": by_name})
        cluster.create(pod("first", 1, priorityClassName="high", **OURS))
        nodes = [eventually(lambda: node_of(cluster, "first"))]
        cluster.create(pod("second", 3, priorityClassName="high", **OURS))
        nodes.append(eventually(lambda: node_of(cluster, "second")))
        # One victim makes room enough, so the binding may overtake the other's deletion.
        eventually(lambda: not any(cluster.get("Pod", name) for name in ("on-n2-0", "on-n2-1")))
        stop()
    victims = uid.keys() - {each["metadata"]["name"] for each in cluster.all("Pod")}
    firsts = dict(reversed(server.requests))
    # Which of two equal pods is proposed is left to chance by kube-scheduler.
    return nodes, victims, json.loads(json.dumps(shape(firsts)).replace('-0"', '"').replace('-1"', '"'))


@pytest.mark.parametrize("by_name", [True, False], ids=["names", "whole objects"])
def test_it_is_asked_the_same_and_leads_to_the_same_as_with_kube_scheduler(cluster, start_pumice, tmp_path, by_name):
    def kube_scheduler(folder, entry):
        own = {
            "clientConnection": {"kubeconfig": str(cluster.plane.kubeconfig)},
            "leaderElection": {"leaderElect": False},
        }
        flags = f"--config={configuration(folder, entry, **own)}", "--secure-port=0"
        process = cluster.plane.spawn(program("kube-scheduler"), *flags)
        return lambda: cluster.plane.end(process)

    def pumice(folder, entry):
        return start_pumice("--config", configuration(folder, entry)).kill

    theirs = play(cluster, tmp_path, by_name, kube_scheduler)
    cluster.clear()
    ours = play(cluster, tmp_path, by_name, pumice)

    assert ours == theirs
    assert ours[:2] == (["n4", "n2"], {"on-n2-0", "on-n2-1"})
    assert ours[2].keys() == {"filter", "prioritize", "preempt", "bind"}


def test_one_that_hangs_delays_only_its_pods_and_a_refused_binding_is_tried_again(cluster, start_pumice, tmp_path):
    awake, refusals, bind = threading.Event(), [{"Error": "not yet"}], binding_through(cluster)
    verbs = {
        "filter": lambda asked: awake.wait(60) and keeping(asked, "n1"),
        "bind": lambda asked: refusals.pop() if refusals else bind(asked),
    }
    with extender(**verbs) as server:
        managing = {"httpTimeout": "1m", "managedResources": [{"name": FPGA, "ignoredByScheduler": True}]}
        cluster.create(node("n1"), pod("managed", containers=[container(requests={FPGA: 1})], **OURS))
        start_pumice("--config", configuration(tmp_path, server.config | managing))
        eventually(lambda: server.requests)
        cluster.create(pod("plain", **OURS))
        eventually(lambda: node_of(cluster, "plain"))
        assert node_of(cluster, "managed") is None

        awake.set()
        eventually(lambda: node_of(cluster, "managed"))
    assert [verb for verb, _ in server.requests] == ["filter", "bind", "filter", "bind"]
