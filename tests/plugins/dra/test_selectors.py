import sys

import pytest

from pumice.api.cel import compile_selector
from tests.support.claims import DRIVER, GPU_CLASS, claim, gpu_node, using
from tests.support.cli import explain, run, simulate
from tests.support.manifests import pod
from tests.support.timelines import history

OWN = f'device.attributes["{DRIVER}"]'
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


@pytest.mark.parametrize(
    ("selector", "reason"),
    [
        pytest.param(f"{OWN}.colour == 1", "CEL runtime error: no such key: colour", id="a missing attribute"),
        pytest.param(f"{OWN}.index", "CEL runtime error: expected a bool, got int", id="not a condition"),
        pytest.param('isSemver(string(semver("one")))', "expected a version such as 1.2.3", id="a bad version"),
        pytest.param('quantity("1").major() == 1', "expected a version", id="a quantity is no version"),
        pytest.param(f"{TEN}.all(x, " * 6 + "true" + ")" * 6, "cost limit exceeded", id="too costly"),
        pytest.param("frobnicate(device.driver)", "CEL compile error", id="an unknown function"),
    ],
)
def test_a_selector_that_errs_stops_only_its_pod(selector, reason):
    objects = [GPU_CLASS, *gpu_node("n1", 2), claim("bad", 1, selector), claim("good")]
    result = simulate([*objects, pod("a", **using("bad")), pod("b", **using("good"))])

    assert history(result) == [(0, "Bound", "b")]
    [waiting] = (each for each in result["objects"] if each["metadata"]["name"] == "a")
    assert reason in waiting["status"]["conditions"][0]["message"]


def test_a_node_on_which_a_selector_errs_does_not_rule_out_the_others():
    nodes = [*gpu_node("n1", 1), *gpu_node("n2", 1, attributes={"fast": {"bool": True}})]

    [answer] = explain([GPU_CLASS, *nodes, claim("c", 1, f"{OWN}.fast"), pod("a", **using("c"))])["pods"]

    assert answer["feasible"] == ["n2"]
    assert answer["nodes"]["n1"]["reasons"] == ["request gpu: CEL runtime error: no such key: fast"]


@pytest.mark.parametrize("selector", ["device.driver ==", "1 + 1", "true" + " " * 20_000])
def test_a_selector_that_the_api_server_would_refuse_is_bad_input(selector):
    done = run("simulate", objects=[claim("c", 1, selector)])

    assert done.status == 2
    assert "ResourceClaim default/c: spec.devices.requests[0].exactly.selectors[0].cel.expression" in done.stderr


def test_without_the_library_a_pod_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pumice.api.cel.environment", None)
    compile_selector.cache_clear()

    plain, wanting = explain([GPU_CLASS, *gpu_node("n1", 1), claim("c"), pod("a"), pod("b", **using("c"))])["pods"]

    assert plain["feasible"] == ["n1"]
    assert "cel-expr-python" in wanting["message"]
