import json

import pytest

from tests.support.cli import run
from tests.support.configs import volcano
from tests.support.manifests import node
from tests.support.yunikorn import queue, queues_yaml

A = queue("a")


def check(config):
    return run("simulate", objects=[node("n1")], config=config)


def limited(*limits, **fields):
    return queue("a", limits=list(limits), **fields)


def apps(count, **subjects):
    return {"maxapplications": count, **subjects}


def ruled(*rules, queues=(A,)):
    return queues_yaml(*queues, placementrules=list(rules))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (queues_yaml(queue("a", maxApplications=1)), "queues[0].maxApplications: unknown key; did you mean maxapp"),
        (queues_yaml(queue("a.b")), "expected a queue name of 1 to 64"),
        (queues_yaml(queue("x" * 65)), "expected a queue name of 1 to 64"),
        (queues_yaml(A, queue("A")), "two children called a"),
        (queues_yaml(A, root={"max": 1}), "root may have no resources"),
        (queues_yaml(queue("a", max=1, guaranteed=2)), "root.a is guaranteed 2 vcore, which is above 1, its max"),
        (queues_yaml(queue("a", queue("b", queue("c", max=3)), max=2)), "root.a.b.c is 3 vcore, which is above 2"),
        (queues_yaml(queue("p", queue("a", guaranteed=2), queue("b", guaranteed=2), guaranteed=3)), "sum to 4 vcore"),
        (queues_yaml(queue("p", queue("m", queue("a", guaranteed=2)), queue("b", guaranteed=2), max=3)), "its max"),
        (queues_yaml(queue("p", queue("a", maxapplications=3), maxapplications=2)), "maxapplications from 1 to 2"),
        (queues_yaml(queue("p", A, maxapplications=2)), "root.p.a must have a maxapplications"),
        (queues_yaml(queue("a", max={"vcore": "1.5"})), "max.vcore: expected a whole number"),
        (queues_yaml(queue("a", max={"memory": "500m"})), "max.memory: expected a whole number"),
        (queues_yaml(queue("a", max={"memory": -1})), "max.memory: expected a whole number"),
        (queues_yaml(queue("a", submitacl="a b c")), "submitacl: expected an ACL"),
        (queues_yaml(limited(apps(1))), "names no users and no groups"),
        (queues_yaml(limited({"users": ["sue"]})), "neither maxresources nor maxapplications"),
        (queues_yaml(limited(apps(1, users=["sue"]), apps(2, users=["sue"]))), "user 'sue' has two limits"),
        (queues_yaml(limited(apps(1, users=["*", "sue"]))), "follows the wildcard"),
        (queues_yaml(limited(apps(1, groups=["*"]))), "the only group"),
        (queues_yaml(limited(apps(3, users=["sue"]), maxapplications=2)), "above 2, the queue's"),
        (queues_yaml(limited({"users": ["sue"], "maxresources": {"vcore": 3}}, max=2)), "above 2, the queue's"),
        (queues_yaml(limited(apps(3, users=["sue"])), limits=[apps(2, users=["*"])]), "above 2, that in root"),
        (queues_yaml(A, root={"limits": [apps(1, users=["a"])]}, limits=[apps(2, users=["a"])]), "the same as"),
        (ruled({"name": "fixed", "value": "root.p"}, queues=[queue("p", A)]), "names the parent queue root.p"),
        (ruled({"name": "fixed", "value": "b"}), "root.b, which does not exist"),
        (ruled({"name": "user", "create": True, "parent": {"name": "fixed", "value": "a"}}), "which is a leaf"),
        (ruled({"name": "tag"}), "is required by a tag rule"),
        (ruled({"name": "guess"}), "expected a placement rule"),
        (ruled({"name": "user", "filter": {"type": "maybe"}}), "expected allow or deny"),
        (ruled({"name": "user", "filter": {"users": ["a("]}}), "regular expression"),
        (queues_yaml(A, nodesortpolicy={"type": "tight"}), "fair or binpacking"),
        (queues_yaml(A, nodesortpolicy={"resourceweights": {"vcore": -1}}), "not negative"),
        ({"partitions": [{"name": "gpu", "queues": [A]}]}, "expected a partition named default"),
        ({"partitions": [{"name": "default", "queues": [3, None, {"name": []}]}]}, "expected text"),
        ({"partitions": "default"}, "expected a list"),
        ([queues_yaml(A), volcano("gang", "predicates")], "contradicts config1.yaml"),
        ([queues_yaml(A), queues_yaml(queue("b"))], "give only one queues.yaml"),
    ],
)
def test_a_bad_configuration_is_refused_with_the_cause(config, cause):
    done = check(config)

    assert done.status == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"partitions": [{"name": "default", "queues": [A, queue("b")]}]}, id="root left out"),
        pytest.param(queues_yaml(queue("p", queue("a", max=2), queue("b", max=2), max=3)), id="maximums that overlap"),
        pytest.param(queues_yaml(queue("a", A), queue("b", A)), id="cousins of one name"),
        pytest.param(ruled({"name": "Fixed", "value": "new", "create": True}), id="a fixed queue that is created"),
        pytest.param({"kind": "ConfigMap", "data": {"queues.yaml": json.dumps(queues_yaml(A))}}, id="a ConfigMap"),
        pytest.param({"queues.yaml": json.dumps(queues_yaml(A))}, id="a ConfigMap's key alone"),
    ],
)
def test_a_good_configuration_loads_without_a_word(config):
    done = check(config)

    assert (done.status, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("properties", "warning"),
    [
        ({"preemption.dealy": "1s"}, "unknown property, ignored; did you mean preemption.delay?"),
        ({"preemption.delay": "0s"}, "is ignored: expected a duration above 0"),
        ({"priority.offset": str(2**31)}, "is ignored: expected a whole number"),
        ({"application.sort.policy": "lifo"}, "is ignored: expected"),
    ],
)
def test_a_bad_property_is_only_a_warning(properties, warning):
    done = check(queues_yaml(queue("a", properties=properties)))

    assert done.status == 0
    assert warning in done.stderr
