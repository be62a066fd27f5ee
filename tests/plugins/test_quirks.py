"""Where kube-scheduler surprises, and the one place where pumice does not follow it."""

import pytest

from tests.support.cli import explain
from tests.support.manifests import apart, namespace, node, pod, term

NOT_TEAM_A = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["a"]}]}
AVOIDING = {"affinity": apart(term({"app": "db"}, namespaceSelector=NOT_TEAM_A))}
DB = {"labels": {"app": "db"}}


@pytest.mark.parametrize(
    ("placed", "incoming", "feasible"),
    [
        pytest.param(DB, AVOIDING, [], id="the incoming pod's selects every namespace"),
        pytest.param(AVOIDING, DB, ["n1"], id="a placed pod's is read as written"),
    ],
)
def test_a_negative_namespace_selector(placed, incoming, feasible):
    objects = [
        namespace("a", {"team": "a"}),
        node("n1"),
        pod("a/old", nodeName="n1", **placed),
        pod("a/new", **incoming),
    ]

    assert explain(objects)["pods"][0]["feasible"] == feasible


def test_an_image_volume_earns_no_score():
    cached = node("n1", images=[{"names": ["model:1"], "sizeBytes": 10**9}])
    mounting = pod("p", volumes=[{"name": "model", "image": {"reference": "model:1"}}])

    assert explain([cached, mounting])["pods"][0]["nodes"]["n1"]["scores"]["ImageLocality"] == 0


def test_scores_do_not_overflow_on_exbibytes():
    answer = explain([node("n1", 4, "4Ei"), pod("p", 1, "1Ei")], config={"presets": []})

    assert answer["pods"][0]["nodes"]["n1"]["scores"]["NodeResourcesFit"] == 75
