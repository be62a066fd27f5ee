import pytest

from tests.support.cli import explain
from tests.support.configs import complaints, configured, kube, point
from tests.support.manifests import PREFERRED, REQUIRED, ZONE, node, pod, taint

FIT, BALANCE, SPREAD = "NodeResourcesFit", "NodeResourcesBalancedAllocation", "PodTopologySpread"
BY_ZONE = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}


def plugins(**points):
    return kube({"plugins": points})


def arguments(plugin, **args):
    return kube(configured(plugin, **args))


def strategy(type="MostAllocated", **fields):
    return arguments(FIT, scoringStrategy={"type": type, **fields})


def ratio(*points, type="RequestedToCapacityRatio"):
    return strategy(type, requestedToCapacityRatio={"shape": [{"utilization": u, "score": s} for u, s in points]})


def listed(*constraints):
    return arguments(SPREAD, defaultingType="List", defaultConstraints=list(constraints))


def added(operator, *values):
    term = {"matchExpressions": [{"key": "rack", "operator": operator, "values": list(values)}]}
    return arguments("NodeAffinity", addedAffinity={REQUIRED: {"nodeSelectorTerms": [term]}})


def verdict(config, target=None, **spec):
    return explain([target or node("n1"), pod("p", **spec)], config=config)["pods"][0]["nodes"]["n1"]


@pytest.mark.parametrize(
    ("config", "score"),
    [
        pytest.param(kube(), 300, id="the default weight"),
        pytest.param(plugins(multiPoint=point({"TaintToleration": 5})), 500, id="a weight at multiPoint"),
        pytest.param(plugins(score=point(["TaintToleration"])), 100, id="enabled again with no weight is 1"),
        pytest.param(
            plugins(multiPoint=point({"TaintToleration": 5}), score=point({"TaintToleration": 7})),
            700,
            id="score overrides multiPoint",
        ),
        pytest.param(plugins(score=point(disabled=["*"])), None, id="all disabled"),
        pytest.param(plugins(score=point({"TaintToleration": 2}, ["*"])), 200, id="all disabled but one"),
        pytest.param(plugins(multiPoint=point(disabled=["TaintToleration"])), None, id="disabled everywhere"),
    ],
)
def test_weights(config, score):
    assert verdict(config)["scores"].get("TaintToleration") == score


@pytest.mark.parametrize(
    ("config", "plugin"),
    [
        pytest.param(kube(), "TaintToleration", id="the default order"),
        pytest.param(plugins(filter=point([FIT])), FIT, id="named at the point comes first"),
        pytest.param(plugins(multiPoint=point([FIT])), "TaintToleration", id="named at multiPoint keeps its place"),
        pytest.param(plugins(filter=point(["TaintToleration"], ["TaintToleration"])), FIT, id="off and on goes last"),
    ],
)
def test_the_first_filter_to_reject_gives_the_reason(config, plugin):
    assert verdict(config, node("n1", taints=[taint("t")]), cpu=100)["plugin"] == plugin


@pytest.mark.parametrize(("name", "score"), [("a", 100), ("b", 200), ("unlisted", 100)])
def test_a_pod_uses_its_own_profile_or_else_the_first(name, score):
    profiles = [
        {"schedulerName": each, "plugins": {"score": point({"TaintToleration": weight})}}
        for each, weight in (("a", 1), ("b", 2))
    ]

    assert verdict(kube(*profiles), schedulerName=name)["scores"]["TaintToleration"] == score


ERRORS = {
    "apiVersion: expected kubescheduler.config.k8s.io/v1": kube(apiVersion="kubescheduler.config.k8s.io/v1beta2"),
    "percentageOfNodesToScore: expected a whole number from 0 to 100": kube(percentageOfNodesToScore=101),
    "profiles[0]: expected a mapping": kube("default"),
    "profiles[1].schedulerName: is required": kube({"schedulerName": "a"}, {}),
    "profiles[1].schedulerName: repeats 'a'": kube({"schedulerName": "a"}, {"schedulerName": "a"}),
    "filter.enabled[0].name: ImageLocality cannot run at filter": plugins(filter=point(["ImageLocality"])),
    "score.enabled[1].name: repeats": plugins(score={"enabled": [{"name": FIT}] * 2}),
    "score.enabled[0].weight: expected a whole number, 0 or more": plugins(score=point({FIT: -1})),
    "plugins: expected weights that add up to 20000000 at most": plugins(score=point({FIT: 20_000_000})),
    "pluginConfig[1].name: repeats": kube({"pluginConfig": [{"name": FIT}] * 2}),
    "args.kind: expected NodeResourcesFitArgs": arguments(FIT, kind="NodeAffinityArgs"),
    "ignoredResources[0]: expected a key": arguments(FIT, ignoredResources=["a b/c"]),
    "ignoredResourceGroups[0]: expected the part": arguments(FIT, ignoredResourceGroups=["a.io/b"]),
    "scoringStrategy.type: is required": arguments(FIT, scoringStrategy={}),
    "scoringStrategy.type: expected LeastAllocated, MostAllocated or": strategy("Most"),
    "resources[0].weight: expected a whole number from 0 to 100": strategy(resources=[{"name": "cpu", "weight": 101}]),
    "shape: is required": ratio(),
    "shape[1].utilization: expected more than the 50": ratio((50, 1), (50, 2)),
    "shape[0].score: expected a whole number from 0 to 10": ratio((0, 11)),
    "resources[0].weight: expected 1": arguments(BALANCE, resources=[{"name": "cpu", "weight": 2}]),
    "resources[1].name: repeats 'cpu'": arguments(BALANCE, resources=[{"name": "cpu"}] * 2),
    "hardPodAffinityWeight: expected": arguments("InterPodAffinity", hardPodAffinityWeight=101),
    "defaultingType: expected List": arguments(SPREAD, defaultConstraints=[BY_ZONE]),
    "defaultConstraints[0].labelSelector: expected none": listed(BY_ZONE | {"labelSelector": {}}),
    "defaultConstraints[0].maxSkew: expected": listed(BY_ZONE | {"maxSkew": 0}),
    "defaultConstraints[1]: repeats": listed(BY_ZONE, BY_ZONE),
    "nodeSelectorTerms[0].matchExpressions[0].values: expected at least one value": added("In"),
    "matchExpressions[0].values: expected a whole number with Gt": added("Gt", "many"),
    "[0].weight: expected a whole number from 0": arguments(
        "NodeAffinity", addedAffinity={PREFERRED: [{"weight": -1}]}
    ),
}
WARNINGS = {
    "profile: unknown field, ignored; did you mean profiles?": kube(profile=[]),
    "percentageOfNodesToScore: has no effect": kube(percentageOfNodesToScore=50),
    "parallelism: has no effect": kube(parallelism=8),
    "plugins.scores: unknown extension point, ignored; did you mean score?": plugins(scores={}),
    "did you mean NodeResourcesFit?": plugins(score=point(disabled=["NodeResourceFit"])),
    "unknown plugin 'Coscheduling', ignored": plugins(multiPoint=point(["Coscheduling"])),
    "nodes are not scored by their storage": arguments("VolumeBinding", shape=[{"utilization": 0}]),
    "every node is a candidate": arguments("DefaultPreemption", minCandidateNodesAbsolute=5),
    "NodePorts does not run at score": plugins(score=point(disabled=["NodePorts"])),
    "weight: has no effect: only scores are weighted": plugins(filter=point({FIT: 2})),
    "leaving out NodePorts has no effect": plugins(preFilter=point(disabled=["NodePorts"])),
    "leaving out SchedulingGates has no effect": plugins(preEnqueue=point(disabled=["*"])),
    "leaving out PrioritySort has no effect": plugins(queueSort=point(disabled=["*"])),
    "args: has no effect: this plugin takes no arguments": arguments("ImageLocality", weight=2),
    "did you mean scoringStrategy?": arguments(FIT, scoringStrategi={}),
    "did you mean memory?": strategy(resources=[{"name": "memroy"}]),
    "'pods' is not a resource that is scored": strategy(resources=[{"name": "pods"}]),
    "only an extended resource": arguments(FIT, ignoredResources=["cpu"]),
    "has no effect with the type MostAllocated": ratio((0, 0), type="MostAllocated"),
    "NodeResourcesFit is disabled": kube(configured(FIT) | {"plugins": {"multiPoint": point(disabled=[FIT])}}),
    "NodeResourcesFit is disabled at score": kube(
        configured(FIT, scoringStrategy={"type": "MostAllocated"}) | {"plugins": {"score": point(disabled=[FIT])}}
    ),
}


@pytest.mark.parametrize("words", ERRORS)
def test_errors(words):
    status, (line,) = complaints(ERRORS[words])

    assert (status, line[:21]) == (2, "error: config0.yaml:1")
    assert words in line


@pytest.mark.parametrize("words", WARNINGS)
def test_warnings(words):
    status, (line,) = complaints(WARNINGS[words])

    assert (status, line[:23]) == (0, "warning: config0.yaml:1")
    assert words in line


def test_turning_off_what_is_not_supported_needs_no_warning():
    assert complaints(plugins(multiPoint=point(disabled=["DefaultPreemption"]))) == (0, [])


def test_all_errors_are_reported_with_their_lines():
    status, lines = complaints(
        """\
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
parallelism: many
profiles:
- percentageOfNodesToScore: 200
  pluginConfig:
  - name: NodeResourcesFit
    args:
      ignoredResourceGroups: [a.io/b]
      scoringStrategy: {type: Fullest}
"""
    )

    assert status == 2
    assert [line.split(": ")[1:3] for line in lines] == [
        ["config0.yaml:3", "parallelism"],
        ["config0.yaml:5", "profiles[0].percentageOfNodesToScore"],
        ["config0.yaml:9", "profiles[0].pluginConfig[0].args.ignoredResourceGroups[0]"],
        ["config0.yaml:10", "profiles[0].pluginConfig[0].args.scoringStrategy.type"],
    ]
