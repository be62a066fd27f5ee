import pytest

from tests.support.cli import explain, simulate
from tests.support.configs import complaints, volcano
from tests.support.manifests import gang, node, pod, priority_class, taint


def given(name, arguments):
    return {"name": name, "arguments": arguments}


def bound(objects, config):
    return [event["name"] for event in simulate(objects, config=config)["events"] if event["type"] == "Bound"]


@pytest.mark.parametrize(
    ("plugins", "placed"),
    [
        pytest.param(["gang"], 0, id="listed"),
        pytest.param([], 2, id="left out"),
        pytest.param([{"name": "gang", "enableJobReady": False}], 2, id="switched off"),
    ],
)
def test_gangs_hold_only_with_the_gang_plugin(plugins, placed):
    assert len(bound([node("n1"), *gang("g", 3, cpu=2)], volcano("predicates", *plugins))) == placed


@pytest.mark.parametrize(("plugins", "winner"), [(["priority"], "b"), ([], "a")])
def test_priority_counts_only_with_the_priority_plugin(plugins, winner):
    objects = [node("n1"), priority_class("high", 10), pod("a", 4), pod("b", 4, priorityClassName="high")]

    assert bound(objects, volcano("predicates", *plugins)) == [winner]


@pytest.mark.parametrize(
    ("plugin", "cpu", "rejected_by"),
    [
        pytest.param("predicates", 100, "TaintToleration", id="reasons keep kube-scheduler's order"),
        pytest.param("gang", 1, None, id="no predicates"),
        pytest.param("gang", 100, "NodeResourcesFit", id="resources hold without predicates"),
        pytest.param({"name": "predicates", "enablePredicate": False}, 1, None, id="switched off"),
        pytest.param(given("predicates", {"predicate.TaintTolerationEnable": "false"}), 1, None, id="a quoted boolean"),
    ],
)
def test_predicates(plugin, cpu, rejected_by):
    answer = explain([node("n1", taints=[taint("t")]), pod("p", cpu)], config=volcano(plugin))

    assert answer["pods"][0]["nodes"]["n1"].get("plugin") == rejected_by


@pytest.mark.parametrize(
    ("arguments", "scores"),
    [
        pytest.param({}, {"NodeResourcesFit": 75, "NodeResourcesBalancedAllocation": 64}, id="balance counts GPUs"),
        pytest.param(
            {"mostrequested.weight": 2, "balancedresource.weight": 0},
            {"NodeResourcesFit": 75, "NodeResourcesMostAllocated": 50},
            id="least and most together",
        ),
        pytest.param(
            {"leastrequested.weight": "5", "balancedresource.weight": 0}, {"NodeResourcesFit": 75}, id="quoted"
        ),
    ],
)
def test_nodeorder(arguments, scores):
    objects = [node("n1", gpus=1), pod("p", 1, "4Gi", gpus=1)]

    answer = explain(objects, config=volcano(given("nodeorder", arguments)))

    assert answer["pods"][0]["nodes"]["n1"]["scores"] == scores | {"TaintToleration": 300, "ImageLocality": 0}


ERRORS = {
    "actions: unknown action 'alocate'; did you mean allocate?": volcano("predicates", actions="allocate, alocate"),
    "actions: is required": {"tiers": [{"plugins": [{"name": "predicates"}]}]},
    "tiers[0].plugins[0].name: is required": volcano({}),
    "enableJobReady: expected true or false": volcano({"name": "gang", "enableJobReady": "no"}),
    "arguments: expected a mapping": volcano(given("binpack", [1])),
    "binpack.weight: expected a whole number, 0 or more": volcano(given("binpack", {"binpack.weight": -1})),
    "tiers: expected weights that add up to": volcano(given("binpack", {"binpack.weight": 10**9})),
}
WARNINGS = {
    "unknown plugin 'binpak', ignored; did you mean binpack?": volcano("predicates", "binpak"),
    "pods stay in a zone that has closed": volcano("predicates", "tdm"),
    "shuffle has no effect without": volcano("predicates", actions="allocate, shuffle"),
    "leaving out allocate has no effect": volcano("predicates", actions="enqueue"),
    "without the predicates plugin": volcano("gang"),
    "predicates is listed above": volcano("predicates", "predicates"),
    "did you mean enablePredicate?": volcano({"name": "predicates", "enabledPredicate": False}),
    "enableQueueOrder: has no effect on this plugin": volcano({"name": "predicates", "enableQueueOrder": False}),
    "a switch goes beside the plugin's name": volcano(given("predicates", {"enablePredicate": False})),
    "enableReclaimable: has no effect alone": volcano("predicates", {"name": "cdp", "enableReclaimable": False}),
    "did you mean binpack.weight?": volcano("predicates", given("binpack", {"binpack.wieght": 2})),
    "got '5': using 1, as Volcano does": volcano("predicates", given("binpack", {"binpack.weight": "5"})),
    "unless binpack.resources lists": volcano("predicates", given("binpack", {"binpack.resources.a.io/b": 2})),
    "preempt is not among the actions": volcano("predicates", configurations=[{"name": "preempt"}]),
}


@pytest.mark.parametrize("words", ERRORS)
def test_errors(words):
    status, (line,) = complaints(ERRORS[words])

    assert status == 2
    assert words in line


@pytest.mark.parametrize("words", WARNINGS)
def test_warnings(words):
    status, (line,) = complaints(WARNINGS[words])

    assert status == 0
    assert words in line
