import copy
import json

import pytest

from pumice.api.errors import InputError
from pumice.policy import load_policy
from tests.support.cli import explain, run
from tests.support.configs import complaints, configured, kube, point, volcano
from tests.support.manifests import GPU, PREFERRED, REQUIRED, ZONE, manifest, node, pod

PACKING = volcano("predicates", "binpack")


def only(plugin, name):
    return kube({"schedulerName": name, "plugins": {"score": point([plugin], ["*"])}})


def config_map(data):
    return manifest("v1", "ConfigMap", "volcano-system/scheduler", data=data)


def scorers(config, scheduler="volcano"):
    answer = explain([node("n1"), pod("p", schedulerName=scheduler)], config=config)
    return list(answer["pods"][0]["nodes"]["n1"]["scores"])


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(PACKING, id="bare"),
        pytest.param(config_map({"any-key": json.dumps(PACKING), "notes": "a: b: c"}), id="in a ConfigMap"),
        pytest.param({"kind": "List", "items": [config_map({"a.conf": json.dumps(PACKING)})]}, id="in a list"),
        pytest.param(f"kind: ServiceAccount\n---\n{json.dumps(PACKING)}", id="beside other objects"),
        pytest.param([PACKING, PACKING], id="twice"),
    ],
)
def test_a_configuration_is_known_by_its_content(config):
    assert scorers(config) == ["binpack"]


def test_an_empty_kube_configuration_is_the_default_policy_less_its_presets(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(kube()))

    assert (
        load_policy([str(path), "gpu-packing", "short-waits", "goodput"])[0].default_profile
        == load_policy([])[0].default_profile
    )


def test_profiles_speak_for_their_names_and_volcano_for_the_rest():
    configs = [only("ImageLocality", "a"), PACKING, only("TaintToleration", "b")]

    assert [scorers(configs, name) for name in "abc"] == [["ImageLocality"], ["TaintToleration"], ["binpack"]]


def test_a_profile_named_volcano_replaces_untuned_node_plugins():
    assert scorers([volcano("predicates", "nodeorder"), only("ImageLocality", "volcano")]) == ["ImageLocality"]


@pytest.mark.parametrize(
    "configs",
    [
        pytest.param([PACKING, volcano("predicates")], id="two of Volcano's"),
        pytest.param([only("ImageLocality", "a"), only("TaintToleration", "a")], id="one profile twice"),
        pytest.param([PACKING, only("ImageLocality", "volcano")], id="both judge nodes for volcano"),
    ],
)
def test_a_contradiction_names_both_sources(configs):
    status, (line,) = complaints(configs)

    assert status == 2
    assert all(words in line for words in ("contradicts", "config0.yaml:1", "config1.yaml:1"))


@pytest.mark.parametrize(
    ("config", "start"),
    [
        ("# nothing", "config0.yaml: is empty"),
        ("just words", "config0.yaml:1: is not a configuration"),
        (config_map({"colour": "red"}), "config0.yaml:1: is not a configuration"),
        (config_map({"a.conf": "tiers: []\nactions: sweep, allocate"}), "config0.yaml[a.conf]:2: actions: unknown"),
        (config_map({"a.conf": "a: b: c"}), "config0.yaml[a.conf]:1: "),
    ],
)
def test_a_file_that_cannot_be_used_is_named(config, start):
    status, (line,) = complaints(config)

    assert status == 2
    assert line.startswith(f"error: {start}")


def test_a_missing_file_is_named():
    done = run("explain", "--config", "missing.yaml", objects=[node("n1")])

    assert done.status == 2
    assert "missing.yaml: cannot be read" in done.stderr


TERM = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}
STRATEGY = {
    "type": "RequestedToCapacityRatio",
    "resources": [{"name": "cpu", "weight": 2}],
    "requestedToCapacityRatio": {"shape": [{"utilization": 0, "score": 1}, {"utilization": 9, "score": 2}]},
}
ADDED = {REQUIRED: {"nodeSelectorTerms": [TERM]}, PREFERRED: [{"weight": 1, "preference": TERM}]}
SPREAD = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
BINPACK = {"name": "binpack", "enableNodeOrder": True, "arguments": {"binpack.resources": GPU, "binpack.cpu": 2}}


def spoilt(value):
    """Copies of a value, each with one part replaced by something of another type."""
    yield from (None, True, -1, 1.5, "", "\x1b[2J", [], [None], {}, {"\x1b[2J": []})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for part in spoilt(value[key]):
            changed = copy.copy(value)
            changed[key] = part
            yield changed


@pytest.mark.parametrize(
    "config",
    [
        kube({"schedulerName": "a", "plugins": {"score": point({"ImageLocality": 2}, ["*"])}}, extenders=[{}]),
        kube(configured("NodeResourcesFit", ignoredResources=[GPU], scoringStrategy=STRATEGY)),
        kube(configured("NodeAffinity", addedAffinity=ADDED)),
        kube(configured("PodTopologySpread", defaultingType="List", defaultConstraints=[SPREAD])),
        volcano(BINPACK, configurations=[{"name": "allocate", "arguments": {"a": 1}}]),
        {"kind": "List", "items": [config_map({"a.conf": json.dumps(PACKING)})]},
    ],
)
def test_a_value_of_any_type_anywhere_is_read_or_plainly_refused(config, tmp_path):
    path = tmp_path / "config.json"
    for each in spoilt(config):
        path.write_text(json.dumps(each))
        try:
            problems = load_policy([str(path)])[1]
        except InputError as error:
            problems = error.problems
        assert all(problem.file.startswith(str(path)) and str(problem).isprintable() for problem in problems), each
