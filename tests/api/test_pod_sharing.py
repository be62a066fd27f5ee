"""Bound pods of one template are decoded once, and each still keeps what is its own."""

import msgspec
import pytest

from pumice.api.decoding import decode
from pumice.api.kinds import POD
from tests.support.manifests import pod


def decoded(name, **spec):
    return decode(POD, msgspec.json.encode(pod(name, **spec)))


def test_siblings_share_a_spec_and_keep_their_nodes():
    first, second = (
        decoded(name, nodeName=f"n-{name}", volumes=[{"name": f"kube-api-access-{name * 5}", "projected": {}}])
        for name in "ab"
    )

    assert first.spec is second.spec
    assert (first.node_name, second.node_name) == ("n-a", "n-b")


@pytest.mark.parametrize("node_name", ["", "n2"])
def test_a_label_called_node_name_is_not_taken_for_the_node(node_name):
    found = decoded("web", nodeSelector={"nodeName": "n1"}, nodeName=node_name)

    assert found.node_name == node_name
    assert found.spec.required_nodes == decoded("web", nodeSelector={"nodeName": "n1"}).spec.required_nodes
    assert found.spec.required_nodes != decoded("web", nodeSelector={"nodeName": "n3"}).spec.required_nodes
