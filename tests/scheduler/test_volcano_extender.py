import pytest

from tests.support.cli import run
from tests.support.configs import complaints, volcano
from tests.support.extender import extender
from tests.support.manifests import GPU, gang, manifest, node, pod, priority_class

NODES = [node(name, gpus=8) for name in ("n1", "n2", "n3")]


def configured(server, actions="allocate, preempt", **more):
    arguments = {"urlPrefix": server.url} | {f"{verb}Verb": verb for verb in server.verbs} | more
    entry = {"name": "extender", "arguments": {f"extender.{name}": value for name, value in arguments.items()}}
    return volcano("priority", "gang", "predicates", "proportion", entry, actions=actions)


def events(objects, config, kind="Bound"):
    result = run("simulate", "-o", "json", "--call-extenders", objects=objects, config=config).json()
    return {event["name"]: event["node"] for event in result["events"] if event["type"] == kind}


def not_on_n1(request):
    return {"status": "too hot" if request["node"]["Name"] == "n1" else "", "code": 2}


def test_predicate_keeps_a_gang_off_a_node_and_says_why():
    with extender(predicate=not_on_n1) as server:
        assert events(NODES + gang("g", 2, cpu=3), configured(server)) == {"g-0": "n2", "g-1": "n3"}

        answer = run("explain", "-o", "json", "--call-extenders", objects=[*NODES, pod("p")], config=configured(server))
        assert answer.json()["pods"][0]["nodes"]["n1"]["reasons"] == ["too hot"]


def test_prioritize_chooses_among_the_nodes_that_passed():
    scores = {"nodeScore": {"n1": 900, "n2": -5, "n3": 0.5}}
    with extender(predicate=not_on_n1, prioritize=lambda _: scores) as server:
        assert events([*NODES, pod("p")], configured(server)) == {"p": "n3"}

    assert [each["Name"] for each in server.requests[-1][1]["nodes"]] == ["n2", "n3"]


def test_amounts_are_sent_as_volcano_sends_them():
    with extender(predicate=lambda _: {}) as server:
        events([NODES[0], pod("old", 1, gpus=1, nodeName="n1"), pod("new", 2, "1Ki", gpus=2)], configured(server))

    [(_, request)] = server.requests
    assert request["task"]["Resreq"] == {"MilliCPU": 2000, "Memory": 1024, "ScalarResources": {"pods": 1, GPU: 2000}}
    assert request["task"]["Pod"]["metadata"]["name"] == "new"
    assert request["node"]["Idle"]["ScalarResources"] == {"pods": 109, GPU: 7000}
    assert request["node"]["Tasks"]["default/old"]["NodeName"] == "n1"


@pytest.mark.parametrize("verb", ["predicate", "prioritize"])
@pytest.mark.parametrize("answer", [500, b"<html>", []], ids=["a status", "not JSON", "the wrong shape"])
def test_a_failed_call_is_a_no_unless_it_is_ignorable(verb, answer):
    with extender(**{verb: lambda _: answer}) as server:
        assert events([*NODES, pod("p")], configured(server)) == {}
        assert events([*NODES, pod("p")], configured(server, ignorable=True)) == {"p": "n1"}


def test_it_is_asked_only_about_pods_with_its_resources():
    with extender(predicate=not_on_n1) as server:
        placed = events([*NODES, pod("web"), pod("train", gpus=1)], configured(server, managedResources=[GPU]))

    assert placed == {"web": "n1", "train": "n2"}


@pytest.mark.parametrize(
    ("status", "evicted"), [(1, {"low-2": "n2"}), (0, {"low-1": "n1"}), (-1, {})], ids=["permit", "abstain", "reject"]
)
@pytest.mark.parametrize("verb", ["preemptable", "reclaimable"])
def test_it_vets_victims(verb, status, evicted):
    def vote(request):
        return {"status": status, "victims": [each for each in request["evictees"] if each["Name"] == "low-2"]}

    queue = {"scheduling.volcano.sh/queue-name": "other"} if verb == "reclaimable" else None
    objects = [
        *NODES[:2],
        priority_class("urgent", 10),
        manifest("scheduling.volcano.sh/v1beta1", "Queue", "other", spec={"weight": 1}),
        *(pod(f"low-{index}", 4, nodeName=f"n{index}") for index in (1, 2)),
        pod("high", 4, priorityClassName="urgent", annotations=queue),
    ]
    with extender(**{verb: vote}) as server:
        assert events(objects, configured(server, "allocate, preempt, reclaim"), "Evicted") == evicted


def test_a_verb_that_is_never_called_is_named():
    with extender(predicate=not_on_n1) as server:
        _, lines = complaints(configured(server, jobReadyVerb="ready"))

    assert "extender.jobReadyVerb: is not supported" in lines[0]
