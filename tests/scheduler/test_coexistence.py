"""What pumice leaves alone while another scheduler runs in the cluster."""

import pytest

from tests.support.driver import Driver
from tests.support.manifests import gang, node, pod_group
from tests.support.volcano import queue


@pytest.mark.parametrize(
    ("serves", "written"),
    [
        pytest.param({"pumice"}, {"ours"}, id="beside Volcano's scheduler"),
        pytest.param({"pumice", "volcano"}, {"ours", "empty", "default"}, id="in its place"),
    ],
)
def test_whose_status_is_written(serves, written):
    groups = [
        *gang("ours", 2, schedulerName="pumice"),
        *gang("theirs", 2, schedulerName="other"),
        pod_group("empty", 1),
    ]
    driver = Driver(node("n1"), queue("default"), *groups, serves=frozenset(serves))

    driver.report()

    reported = {key for key, each in driver.objects.items() if "status" in each}
    assert {name for kind, name in reported if kind in ("PodGroup", "Queue")} == written
