"""Devices that are kept from a claim: by taints, or since something has a field that pumice does not know."""

from copy import deepcopy

import pytest

from tests.support.claims import DRIVER, GPU_CLASS, asking, claim, devices_of, gpu_node, taint_rule, using
from tests.support.cli import explain, run, simulate
from tests.support.driver import Driver
from tests.support.manifests import pod

UNHEALTHY = "example.com/unhealthy"


def allocated(*objects):
    result = simulate([GPU_CLASS, *gpu_node("n1", 2), pod("a", **using("c")), *objects])
    return next(each for each in result["objects"] if each["kind"] == "ResourceClaim")


@pytest.mark.parametrize(
    ("rule", "devices"),
    [
        pytest.param(taint_rule("r", driver=DRIVER, pool="n1", device="gpu-0"), ["n1/gpu-1"], id="one device"),
        pytest.param(taint_rule("r", "NoExecute", pool="n1"), [], id="a pool"),
        pytest.param(taint_rule("r"), [], id="an empty selector takes all"),
        pytest.param(taint_rule("r", driver="other.example.com"), ["n1/gpu-0"], id="another driver"),
        pytest.param(taint_rule("r", "None"), ["n1/gpu-0"], id="the effect None"),
    ],
)
def test_a_rule_takes_devices_out_of_use(rule, devices):
    assert devices_of(allocated(rule, claim("c"))) == devices


def test_a_request_for_all_devices_does_not_make_do_with_the_untainted():
    assert devices_of(allocated(taint_rule("r", device="gpu-0"), claim("c", "All"))) == []


def test_tolerations_are_copied_into_the_allocation_for_the_eviction_controller():
    lasting = {"key": UNHEALTHY, "operator": "Exists", "effect": "NoExecute"}
    tolerations = [lasting | {"tolerationSeconds": 0}, lasting]

    tolerant = allocated(taint_rule("r", "NoExecute"), claim("c", **asking(tolerations=tolerations)))

    assert [each["tolerations"] for each in tolerant["status"]["allocation"]["devices"]["results"]] == [tolerations]


def test_a_pod_starts_when_the_rule_is_deleted():
    driver = Driver(GPU_CLASS, *gpu_node("n1", 1), taint_rule("r", pool="n1"), claim("c"), pod("a", **using("c")))
    assert driver.settle() == {}

    driver.delete("DeviceTaintRule", "r")

    assert driver.settle() == {"a": "n1"}


def test_explain_names_the_taint():
    objects = [GPU_CLASS, *gpu_node("n1", 2), taint_rule("r", device="gpu-0"), claim("c", 2), pod("a", **using("c"))]

    assert f"1 of 2 matching devices have the taint {UNHEALTHY}:NoSchedule" in str(explain(objects)["pods"])


def with_field(kind, path, value):
    machine, devices = gpu_node("n1", 1)
    constrained = claim("c", constraints=[{"matchAttribute": f"{DRIVER}/numa"}])
    objects = deepcopy([GPU_CLASS, machine, devices, taint_rule("r", "None"), constrained, pod("a", **using("c"))])
    part = next(each for each in objects if each["kind"] == kind)
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = value
    return objects


REQUEST = "spec", "devices", "requests", 0
DEVICE = "spec", "devices", 0


@pytest.mark.parametrize(
    ("kind", "path", "value", "told"),
    [
        ("ResourceClaim", ("spec", "future"), True, "ResourceClaim default/c has the field spec.future"),
        ("ResourceClaim", (*REQUEST, "exactly", "future"), {}, "the field spec.devices.requests[0].exactly.future"),
        ("ResourceClaim", (*REQUEST, "exactly", "allocationMode"), "Most", "the allocationMode 'Most'"),
        ("ResourceClaim", (*REQUEST, "exactly", "selectors"), [{"future": 1}], "exactly.selectors[0].future"),
        ("ResourceClaim", ("spec", "devices", "constraints", 0, "future"), "x", "constraints[0].future"),
        ("DeviceClass", ("spec", "future"), 1, "DeviceClass gpu has the field spec.future"),
        ("ResourceSlice", ("spec", "future"), ["x"], "a ResourceSlice has the field spec.future"),
        ("ResourceSlice", (*DEVICE, "future"), {"cpu": 1}, "a device has the field future"),
        ("ResourceSlice", (*DEVICE, "attributes", "numa"), {"ints": [0, 1]}, "the field attributes[numa].ints"),
        ("ResourceSlice", (*DEVICE, "bindingConditions"), ["Attached"], "the field bindingConditions"),
        ("DeviceTaintRule", ("spec", "deviceSelector", "future"), "x", "DeviceTaintRule r has the field spec.device"),
    ],
)
def test_a_pod_waits_and_names_the_field_that_pumice_does_not_know(kind, path, value, told):
    driver = Driver(*with_field(kind, path, value))

    assert driver.settle() == {}
    assert told in driver.why_waiting("a")[1]


def test_an_unknown_field_in_a_file_is_not_passed_over_either():
    objects = with_field("ResourceClaim", (*REQUEST, "exactly", "future"), 1)

    assert "has the field spec.devices.requests[0].exactly.future" in explain(objects)["pods"][0]["message"]
    assert "unknown field, so the pods that it bears on will wait" in run("simulate", objects=objects).stderr


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("ResourceClaim", ("status",), {"future": 1}),
        ("ResourceClaim", ("spec", "future"), None),
        ("ResourceSlice", ("spec", "partitionTypeAttribute"), f"{DRIVER}/profile"),
        ("ResourceSlice", ("spec", "devices"), [{"name": "x", "future": 1}, *gpu_node("n1", 1)[1]["spec"]["devices"]]),
    ],
)
def test_a_field_that_has_no_bearing_on_a_pod_does_not_stop_it(kind, path, value):
    assert Driver(*with_field(kind, path, value)).settle() == {"a": "n1"}
