import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import explain, simulate

KUBE_DEFAULTS = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def recorded_clusters():
    for path in sorted(Path(__file__).with_name("cases").glob("*.json.gz")):
        for case in json.loads(gzip.decompress(path.read_bytes()))["cases"]:
            for form in ("objects", "submitted"):
                if form in case:
                    config = case["config"] or KUBE_DEFAULTS
                    yield pytest.param(case[form], config, case["answers"], id=f"{case['name']}-{form}")


CLUSTERS = list(recorded_clusters())


def key_of(manifest):
    return f"{manifest['metadata']['namespace']}/{manifest['metadata']['name']}"


def as_recorded(explained):
    nodes = explained["nodes"]
    preemption = explained["preemption"]
    return {
        "feasible": sorted(explained["feasible"]),
        "reasons": dict(Counter(reason for node in nodes.values() for reason in node.get("reasons", ()))),
        "message": explained["message"],
        "scores": without_zeros({name: node["scores"] for name, node in nodes.items() if node["fits"]}),
        "preemption": preemption and {"node": preemption["node"], "victims": sorted(preemption["victims"])},
    }


def at_rest(objects):
    """No controller ran during the recording. Here they do, but one leaves alone what is being deleted."""
    going = {"deletionTimestamp": "2100-01-01T00:00:00Z", "finalizers": ["example.com/hold"]}
    return [
        each | {"metadata": each["metadata"] | going} if each["kind"] in ("ReplicaSet", "StatefulSet") else each
        for each in objects
    ]


def without_zeros(scores):
    return {node: {plugin: score for plugin, score in each.items() if score} for node, each in scores.items()}


@pytest.mark.parametrize(("objects", "config", "answers"), CLUSTERS)
def test_explain_agrees_with_kube_scheduler(objects, config, answers):
    pods = explain(objects, *answers, config=config)["pods"]

    assert sorted(f"{pod['namespace']}/{pod['name']}" for pod in pods) == sorted(answers)
    for pod in pods:
        answer, got = answers[f"{pod['namespace']}/{pod['name']}"], as_recorded(pod)
        wanted = answer | ({"scores": without_zeros(answer["scores"])} if "scores" in answer else {})
        assert {part: got[part] for part in wanted} == wanted, pod["name"]
        fitting = {name: node for name, node in pod["nodes"].items() if node["fits"]}
        assert sorted(fitting) == answer["feasible"]
        assert all(node["total"] == sum(node["scores"].values()) for node in fitting.values())


@pytest.mark.parametrize(("objects", "config", "answers"), [each for each in CLUSTERS if each.id.endswith("objects")])
def test_simulate_picks_a_node_that_kube_scheduler_scored_highest(objects, config, answers):
    """`explain` works everything out afresh, while `simulate` goes through the caches."""
    cluster = [each for each in objects if each["kind"] != "Pod" or key_of(each) not in answers]
    pending = [each for each in objects if each["kind"] == "Pod" and key_of(each) in answers]
    probe = max(pending, key=lambda each: len(answers[key_of(each)].get("scores", ())))
    answer = answers[key_of(probe)]
    totals = {name: sum(answer.get("scores", {}).get(name, {}).values()) for name in answer["feasible"]}

    patient = probe | {"spec": probe["spec"] | {"preemptionPolicy": "Never"}}
    after = simulate(at_rest([*cluster, patient]), config=config, until="0s")["objects"]

    (placed,) = (each for each in after if each["kind"] == "Pod" and key_of(each) == key_of(probe))
    assert placed["spec"].get("nodeName") == max(totals, key=totals.get, default=None)
