import pytest

from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, node, pod, pod_group

NOMINATED = {"nominatedNodeName": "n1"}


@pytest.mark.parametrize(
    "nominee",
    [
        pytest.param([pod("first", 4, schedulingGates=[{"name": "later"}], status=NOMINATED)], id="gated"),
        pytest.param(
            [pod_group("pair", 2), pod("first", 4, annotations={GROUP_ANNOTATION: "pair"}, status=NOMINATED)],
            id="its gang lacks a pod",
        ),
    ],
)
def test_a_pod_that_is_not_tried_keeps_its_nomination_for_two_minutes(nominee):
    driver = Driver(node("n1", 4), *nominee, pod("other", 4))

    assert driver.settle() == driver.settle(after=119) == {}
    assert driver.settle(after=1) == {"other": "n1"}
    assert "nominatedNodeName" not in driver.objects["Pod", "first"]["status"]
