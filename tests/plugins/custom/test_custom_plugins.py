import sys
from collections import namedtuple

import numpy as np
import pytest

from pumice import Filter, Order, Reads, Score
from pumice.policy import load_policy
from tests.support.cli import explain, run, simulate
from tests.support.configs import complaints, configured, kube, point, volcano
from tests.support.manifests import gang, node, pod, priority_class
from tests.support.packages import EXAMPLE, install, install_classes, install_example
from tests.support.timelines import clock_annotations, final


@pytest.fixture
def example(tmp_path, monkeypatch):
    install_example(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("example_plugins", None)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Installs a class as Own, with a base and members, and gives the configuration that names it."""

    def provide(base, **members):
        install_classes(tmp_path, monkeypatch, Own=type("Own", (base,), members))
        return volcano("gang", "predicates", "Own")

    return provide


def bindings(result):
    return {each["name"]: (each["time"], each["node"]) for each in result["events"] if each["type"] == "Bound"}


def condition(result, name):
    (scheduled,) = [
        each for each in final(result, "Pod")[name]["status"]["conditions"] if each["type"] == "PodScheduled"
    ]
    return scheduled["reason"], scheduled["message"]


def later(manifest, when):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": clock_annotations(submit_at=when)}}


@pytest.mark.parametrize("config", ["volcano.yaml", "kube-scheduler.yaml"])
def test_the_example_filters_scores_and_orders(example, config):
    flags = "-f", EXAMPLE / "cluster.yaml", "--config", EXAMPLE / config, "-o", "json"
    done = run("simulate", *flags)
    long, _, web = run("explain", *flags).json()["pods"]

    assert (bindings(done.json()), done.stderr) == ({"short": (0, "a100"), "long": (300, "a100"), "web": (0, "t4")}, "")
    assert long["nodes"]["t4"] == {
        "fits": False,
        "plugin": "MinGpuMemory",
        "reasons": ["node(s) had too little GPU memory"],
    }
    assert web["nodes"]["t4"]["scores"]["CheapNodes"] == 5 * 90


def test_a_plugin_that_is_not_named_is_not_imported(example):
    assert complaints(volcano("predicates", "Absent"))[0] == 0
    assert "example_plugins" not in sys.modules


def test_the_same_configuration_gives_the_same_policy(example):
    sources = [str(EXAMPLE / "kube-scheduler.yaml")]

    assert load_policy(sources) == load_policy(sources)


def test_a_waiting_pod_is_woken_by_what_the_plugin_reads(example):
    wanting = pod("p", annotations={"example.com/min-gpu-memory-mib": "2"})
    grown = later(node("n1", labels={"nvidia.com/gpu.memory": "2"}), "1m")

    assert bindings(simulate([node("n1"), grown, wanting], config=volcano("MinGpuMemory"))) == {"p": (60, "n1")}


def test_a_plugin_that_declares_nothing_sees_every_placement(own):
    config = own(Filter, ask=lambda *_: 2000, reject=lambda _, spare, nodes: {"full": nodes.free("cpu") <= spare})
    first = pod("p1", annotations=clock_annotations(run_for="1m"))
    result = simulate([node("n1", cpu=4), first, pod("p2"), pod("p3")], config=config)

    assert bindings(result) == {"p1": (0, "n1"), "p2": (0, "n1"), "p3": (60, "n1")}


def test_what_a_plugin_sees(own):
    def reject(_, ask, nodes):
        seen = nodes.names(), nodes.label("zone", "none"), nodes.has_label("zone"), nodes.allocatable("cpu")
        return {f"{ask} {[each.tolist() for each in seen]}": nodes.label("zone") == "a"}

    config = own(Filter, ask=lambda _, pod: (pod.namespace, pod.name, pod.queue, pod.requests["cpu"]), reject=reject)
    nodes = explain([node("n1", labels={"zone": "a"}), node("n2", 8), pod("p")], config=config)["pods"][0]["nodes"]

    assert nodes["n2"]["fits"]
    assert nodes["n1"]["reasons"] == [
        "('default', 'p', 'default', 1000) [['n1', 'n2'], ['a', 'none'], [True, False], [4000.0, 8000.0]]"
    ]


def test_an_ask_may_have_named_fields(own):
    wish = namedtuple("Wish", "node")("n2")
    config = own(Filter, ask=lambda *_: wish, reject=lambda _, ask, nodes: {"other": nodes.names() != ask.node})

    assert explain([node("n1"), node("n2"), pod("p")], config=config)["pods"][0]["feasible"] == ["n2"]


def test_nobody_is_evicted_for_a_pod_whose_plugin_fails(own):
    own(Score, reads=Reads.NODE_LABELS, ask=lambda _, pod: of_bad(pod), score=lambda *_: None)
    full = [node("n1"), priority_class("high", 9), pod("low", 4, nodeName="n1")]

    def evicted(name):
        config = kube({"plugins": {"score": point(["Own"])}})
        return simulate([*full, pod(name, priorityClassName="high")], config=config)["summary"]["evicted"]

    assert (evicted("good"), evicted("bad")) == (1, 0)


def of_bad(pod):
    return pod.name.startswith("bad") or None


@pytest.mark.parametrize(
    ("base", "method", "fault", "message"),
    [
        (Filter, "ask", lambda *_: 1 / 0, "ZeroDivisionError: division by zero (test_custom_plugins.py:"),
        (Filter, "ask", lambda *_: sys.exit(3), "SystemExit: 3"),
        (Filter, "ask", lambda *_: (1, [2]), "or a tuple or frozenset of those, not a list"),
        (Filter, "ask", lambda pod: pod.labels.update(a="b"), "AttributeError"),
        (Filter, "reject", lambda *_: {}["\x1b[2J"], "KeyError: '\\x1b[2J'"),
        (Filter, "reject", lambda *_: None, "reject must return a dictionary from reasons to masks, not None"),
        (Filter, "reject", lambda *_: {"no": True}, "a boolean for each of the 2 nodes, not True"),
        (Filter, "reject", lambda *_: {"no": [1, 0]}, "a boolean for each of the 2 nodes, not 2 of int64"),
        (Filter, "reject", lambda _, nodes: nodes.free("cpu"), "must include Reads.NODE_ALLOCATABLE | Reads.NODE_PODS"),
        (Score, "ask", lambda *_: float("nan"), "not nan"),
        (Score, "score", lambda *_: int("x"), "ValueError"),
        (Score, "score", lambda *_: [1], "a number for each of the 2 nodes, not 1 of int64"),
        (Score, "score", lambda *_: [0, 101], "from 0 to 100, not 101"),
        (Score, "score", lambda *_: np.array([np.nan, 1]), "from 0 to 100, not nan"),
        (Order, "key", lambda *_: [][0], "IndexError"),
        (Order, "key", lambda *_: "first", "key must return a number, not a str"),
    ],
)
def test_a_fault_fails_its_pod_or_gang_and_no_other(own, base, method, fault, message):
    members = {
        "reads": Reads.NODE_LABELS,
        "ask": lambda _, pod: of_bad(pod) and (fault(pod) if method == "ask" else True),
        "reject": lambda _, *given: fault(*given),
        "score": lambda _, *given: fault(*given),
        "key": lambda _, job: fault(job) if of_bad(job) else 0,
    }
    objects = [node("n1"), node("n2"), pod("bad"), *gang("bad-gang", 2), pod("good")]
    result = simulate(objects, config=(config := own(base, **members)))

    assert bindings(result).keys() == {"good"}
    for name in ("bad", "bad-gang-1"):
        reason, said = condition(result, name)
        assert (reason, said.startswith("plugin Own failed: "), message in said) == ("SchedulerError", True, True), said
    assert message in explain(objects, "bad", config=config)["pods"][0]["message"]


def test_a_fault_that_one_node_brings_holds_for_all_and_ends_with_it(own):
    def reject(_, ask, nodes):
        return {"small": np.array([int(size) < 1 for size in nodes.label("size")])}

    config = own(Filter, reads=Reads.NODE_LABELS, ask=lambda *_: True, reject=reject)
    odd = [later(node("odd", labels={"size": size}), when) for size, when in (("x", "1m"), ("0", "3m"))]
    result = simulate([node("n1", labels={"size": "1"}), *odd, pod("p1"), later(pod("p2"), "2m")], config=config)

    assert bindings(result) == {"p1": (0, "n1"), "p2": (180, "n1")}


def test_an_order_fails_the_pods_of_every_profile(own):
    config = [own(Order, key=lambda *_: None), kube({"schedulerName": "other"})]

    assert condition(simulate([node("n1"), pod("p", schedulerName="other")], config=config), "p")[0] == "SchedulerError"


@pytest.mark.parametrize(
    ("config", "status", "complaint"),
    [
        (volcano("predicates", {"name": "CheapNodes", "arguments": {"deerest": 1}}), 2, "keyword argument 'deerest'"),
        (kube({"plugins": {"score": point(["MinGpuMemory"])}}), 2, "MinGpuMemory cannot run at score, only at filter"),
        (kube({"plugins": {"preFilter": point(["MinGpuMemory"])}}), 0, "no effect unless MinGpuMemory is enabled at"),
        (kube({"plugins": {"filter": point({"MinGpuMemory": 2})}}), 0, "only scores are weighted"),
        (kube(configured("CheapNodes", dearest=1)), 0, "has no effect: CheapNodes is not enabled"),
        (volcano("predicates", "Lost"), 2, "the plugin Lost (nowhere:Lost) cannot be imported: ModuleNotFoundError"),
        (volcano("predicates", "Odd"), 2, "the plugin Odd (math:pi) is not a subclass of pumice.Filter"),
        (volcano("predicates", "Bare"), 2, "cannot be made: TypeError: Can't instantiate abstract class"),
        (volcano("predicates", "ShortestFirst"), 2, "several packages provide the plugin ShortestFirst"),
    ],
)
def test_a_plugin_that_cannot_be_used_as_named_is_told_of(example, tmp_path, config, status, complaint):
    targets = {"Lost": "nowhere:Lost", "Odd": "math:pi", "Bare": "pumice:Filter", "ShortestFirst": "math:e"}
    install(tmp_path, "faulty", {"pumice.plugins": targets})
    got, (line,) = complaints(config)

    assert (got, line.count("config0.yaml"), complaint in line) == (status, 1, True), line


def test_one_point_can_disable_what_multi_point_enables(example):
    config = kube({"plugins": {"multiPoint": point(["MinGpuMemory"]), "filter": point(disabled=["MinGpuMemory"])}})
    wanting = pod("p", annotations={"example.com/min-gpu-memory-mib": "2"})

    assert explain([node("n1"), wanting], config=config)["pods"][0]["feasible"] == ["n1"]
