"""Manifests in DRA's beta versions."""

import pytest

from tests.support.claims import as_beta, claim, device_slice, devices_of, template, using, using_template
from tests.support.cli import run
from tests.support.manifests import manifest, node, pod


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_claims_in_a_beta_version_get_the_devices_that_they_would_in_v1(version):
    either = {"name": "gpu", "firstAvailable": [{"name": "few", "deviceClassName": "gpu", "count": 1}]}
    numa = [{"matchAttribute": "gpu.example.com/numa"}]
    latest = [
        manifest("resource.k8s.io/v1", "DeviceClass", "gpu", spec={}),
        device_slice("n1", 5, nodeName="n1"),
        claim("one", requests=[either]),
        claim("pair", 2, constraints=numa),
        template("t"),
    ]
    rest = [node("n1"), pod("a", **using("one")), pod("b", **using("pair")), pod("c", **using_template("t"))]

    expected = run("simulate", "-o", "json", objects=[*latest, *rest])
    done = run("simulate", "-o", "json", objects=[*(as_beta(each, version) for each in latest), *rest])

    claims = [each for each in done.json()["objects"] if each["kind"] == "ResourceClaim"]
    assert sorted(len(devices_of(each)) for each in claims) == [1, 1, 2]
    assert (done.json()["objects"], done.stderr) == (expected.json()["objects"], expected.stderr)
