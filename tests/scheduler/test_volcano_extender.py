import json
from types import SimpleNamespace

import pytest

from pumice.api.effects import Answer, Call
from tests.support.cli import run
from tests.support.configs import policy_of, volcano
from tests.support.driver import Driver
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
    assert request["node"]["Idle"]["ScalarResources"] == {
        "pods": 109,
        GPU: 7000,
        "hugepages-1Gi": 0,
        "hugepages-2Mi": 0,
    }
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


ENQUEUE = "enqueue, allocate"


def job(name, **keywords):
    group, *pods = gang(name, 2, **keywords)
    group["spec"]["minResources"] = {"cpu": 2}
    return [group, *pods]


def told(server, *verbs):
    return [(verb, each["task"]["Name"], each["task"]["NodeName"]) for verb, each in server.requests if verb in verbs]


def test_it_votes_on_each_job_and_is_told_of_those_admitted():
    votes = {"a": -1, "b": 1, "c": 0}
    with extender(jobEnqueueable=lambda r: {"status": votes[r["job"]["Name"]]}, jobEnqueued=lambda _: {}) as server:
        objects, config = [*NODES, *job("a"), *job("b"), *job("c")], configured(server, ENQUEUE)
        assert events(objects, config).keys() == {"b-0", "b-1", "c-0", "c-1"}
        assert [each["job"]["UID"] for verb, each in server.requests if verb == "jobEnqueued"] == [
            "default/b",
            "default/c",
        ]

        answer = run("explain", "-o", "json", "--call-extenders", "job/default/a", objects=objects, config=config)
        assert answer.json()["jobs"][0]["blockedBy"] == ["admission"]


def test_a_job_that_was_turned_down_is_asked_about_again_when_a_pod_leaves():
    votes = iter([-1, 1])
    short = pod("short", nodeName="n1", annotations={"sim.pumice/run-for": "1m"})
    with extender(jobEnqueueable=lambda _: {"status": next(votes)}) as server:
        assert events([*NODES, short, *job("a")], configured(server, ENQUEUE)).keys() == {"a-0", "a-1"}


@pytest.mark.parametrize("verb", ["jobEnqueueable", "jobReady", "queueOverused", "allocateFunc"])
def test_a_failed_call_holds_only_the_jobs_that_it_manages(verb):
    objects = [*NODES, *job("web"), *job("one", gpus=1), *job("two", gpus=1)]
    with extender(**{verb: lambda _: 500}) as server:
        assert events(objects, configured(server, ENQUEUE, managedResources=[GPU])).keys() == {"web-0", "web-1"}
        assert len(events(objects, configured(server, ENQUEUE, ignorable=True))) == 6


def test_an_overused_queue_starts_nothing():
    queue = manifest("scheduling.volcano.sh/v1beta1", "Queue", "other", spec={"weight": 1})
    objects = [*NODES, queue, pod("a", annotations={"scheduling.volcano.sh/queue-name": "other"}), pod("b")]
    with extender(queueOverused=lambda request: {"overused": request["queue"]["Name"] == "other"}) as server:
        assert events(objects, configured(server)).keys() == {"b"}


@pytest.mark.parametrize(
    ("verb", "answer"), [("queueOverused", {"overused": True}), ("jobReady", {"status": False})], ids=str
)
def test_nothing_is_evicted_for_a_job_that_it_would_hold(verb, answer):
    objects = [NODES[0], priority_class("up", 10), pod("low", 4, nodeName="n1"), pod("high", 4, priorityClassName="up")]
    with extender(**{verb: lambda _: answer}) as server:
        assert events(objects, configured(server), "Evicted") == {}
        server.verbs[verb] = lambda _: {"status": True}
        assert events(objects, configured(server), "Evicted") == {"low": "n1"}


def test_a_job_that_is_not_ready_gives_back_what_it_was_allocated():
    def ready(request):
        return {"status": request["job"]["Name"] == "b" and len(request["job"]["TaskStatusIndex"]["2"]) == 2}

    with extender(jobReady=ready, allocateFunc=lambda _: {}, deallocateFunc=lambda _: {}) as server:
        placed = events([*NODES, *gang("a", 2), *gang("b", 3, min_member=2)], configured(server))

    assert placed.keys() == {"b-0", "b-1", "b-2"}
    ledger = {}
    for verb, name, where in told(server, "allocateFunc", "deallocateFunc"):
        assert ledger.pop(name, None) == (where if verb == "deallocateFunc" else None)
        ledger |= {name: where} if verb == "allocateFunc" else {}
    assert ledger == placed


def test_one_refused_allocation_holds_the_whole_gang():
    def allocate(request):
        return {"errorMessage": "no licence" if request["task"]["Name"] == "g-1" else ""}

    with extender(allocateFunc=allocate, deallocateFunc=lambda _: {}) as server:
        objects = [*NODES, *gang("g", 2)]
        result = run("simulate", "-o", "json", "--call-extenders", objects=objects, config=configured(server)).json()

    assert result["summary"]["bound"] == 0
    assert told(server, "deallocateFunc") == [("deallocateFunc", "g-0", "n1")]
    [condition] = next(each for each in result["objects"] if each["kind"] == "Pod")["status"]["conditions"]
    assert (condition["reason"], condition["message"]) == ("Unschedulable", f"extender {server.url}: no licence")


def test_an_eviction_and_a_failed_binding_are_deallocated():
    flaky = node("n1")
    flaky["metadata"]["annotations"] = {"sim.pumice/fail-binds": "1"}
    objects = [flaky, priority_class("up", 10), pod("low", 4, nodeName="n1"), pod("high", 4, priorityClassName="up")]
    with extender(allocateFunc=lambda _: {}, deallocateFunc=lambda _: {}) as server:
        assert events(objects, configured(server)) == {"high": "n1"}

    assert [(verb, name) for verb, name, _ in told(server, "allocateFunc", "deallocateFunc")] == [
        ("deallocateFunc", "low"),
        ("allocateFunc", "high"),
        ("deallocateFunc", "high"),
        ("allocateFunc", "high"),
    ]


def test_a_session_shows_the_cluster_before_the_questions_and_closes_after():
    def on_the_last_node(request):
        return {"status": "" if request["node"]["Name"] == server.requests[0][1]["NodeList"][-1] else "no"}

    with extender(onSessionOpen=lambda _: {}, predicate=on_the_last_node, onSessionClose=lambda _: {}) as server:
        assert events([*NODES, *gang("g", 1)], configured(server)) == {"g-0": "n3"}

    assert [verb for verb, _ in server.requests] == ["onSessionOpen", *["predicate"] * 3, "onSessionClose"]
    assert server.requests[0][1]["Jobs"]["default/g"]["MinAvailable"] == 1


class ExtenderClient(Driver):
    """Calls are effects, as on a cluster, and wait until the test lets them be answered."""

    def __init__(self, objects, verbs, **more):
        self.verbs, self.calls, self.heard = verbs, [], []
        config = configured(SimpleNamespace(url="http://127.0.0.1:1", verbs=verbs), ENQUEUE, **more)
        super().__init__(*objects, policy=policy_of(config))

    def perform(self, effects):
        self.calls += [each for each in effects if isinstance(each, Call)]
        super().perform([each for each in effects if not isinstance(each, Call)])

    def answer(self):
        call = self.calls.pop(0)
        self.heard.append(call.verb)
        self.engine.answered(call, Answer(json.dumps(self.verbs[call.verb]).encode()))
        return self.settle()

    def converse(self, after=0):
        placed = self.settle(after)
        while self.calls:
            placed |= self.answer()
        return placed


def test_on_a_cluster_others_go_ahead_while_it_is_asked_and_it_is_asked_again():
    verbs = {verb: {} for verb in ("onSessionOpen", "jobEnqueued", "queueOverused", "allocateFunc", "onSessionClose")}
    verbs |= {"jobEnqueueable": {"status": -1}, "jobReady": {"status": True}}
    driver = ExtenderClient([*NODES, *job("web"), *job("train", gpus=1)], verbs, managedResources=[GPU])

    assert driver.settle().keys() == {"web-0", "web-1"}
    assert driver.converse() == {}
    verbs["jobEnqueueable"], driver.heard = {"status": 1}, []
    assert driver.converse(after=9) == {}
    assert driver.converse(after=1).keys() == {"train-0", "train-1"}
    assert driver.heard == [
        *("onSessionOpen", "jobEnqueueable", "jobEnqueued", "queueOverused"),
        *("allocateFunc", "allocateFunc", "jobReady", "onSessionClose"),
    ]
    assert driver.engine.next_wake is None


def test_a_pod_whose_room_is_taken_during_its_allocation_is_deallocated_and_goes_elsewhere():
    verbs = {"allocateFunc": {}, "deallocateFunc": {}}
    driver = ExtenderClient([*NODES, pod("train", 3, gpus=1)], verbs, managedResources=[GPU])
    driver.settle()
    driver.apply(pod("intruder", 3, nodeName="n1"))

    assert driver.converse() | driver.converse(after=1) == {"train": "n2"}
    assert driver.heard == ["allocateFunc", "deallocateFunc", "allocateFunc"]
