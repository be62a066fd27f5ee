"""Each row's verdict is also that of kube-apiserver 1.34.3."""

import pytest

from pumice.api.admission import Invalid, check_pod_template, prepare
from pumice.api.kinds import POD

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GPU = "nvidia.com/gpu"


def container(name="main", **fields):
    return {"name": name, "image": "work:1", **fields}


def pod(spec, **metadata):
    metadata = {"name": "p", "labels": {"app": "a"}} | metadata
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container()]} | spec}


def asks(**resources):
    return {"containers": [container(resources=resources)]}


def ports(*given):
    return {"containers": [container(ports=[{"containerPort": 80} | each for each in given])]}


def nodes(operator, *values, key="k", match="matchExpressions"):
    term = {match: [{"key": key, "operator": operator, "values": list(values)}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def prefers(weight, value):
    term = {"matchExpressions": [{"key": "k", "operator": "In", "values": [value]}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": weight, "preference": term}]}}}


def apart(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"} | term]}}}


def spread(*given):
    base = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [base | each for each in given]}


def tolerates(**toleration):
    return {"tolerations": [toleration]}


ACCEPTED = {
    "a limit alone": asks(limits={GPU: 1, "cpu": "1"}),
    "equal in other spellings": asks(requests={GPU: "1000m"}, limits={GPU: 1}),
    "part of a byte": asks(requests={"memory": "100m"}),
    "huge pages beside memory": asks(limits={"hugepages-2Mi": "4Mi", "memory": "1Gi"}),
    "nulls": {"affinity": None, "tolerations": None, "containers": [container(resources={"limits": None})]},
    "one port in two protocols": ports({"hostPort": 80}, {"hostPort": 80, "protocol": "UDP"}),
    "one port on two addresses": ports({"hostPort": 80}, {"hostPort": 80, "hostIP": "0.0.0.0"}),
    "the host's network": ports({}) | {"hostNetwork": True},
    "Gt with a word": nodes("Gt", "many"),
    "any preferred value": prefers(1, "a b"),
    "an empty term": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}}}},
    "tolerating everything": tolerates(operator="Exists"),
    "label keys": apart(labelSelector={}, matchLabelKeys=["app", "absent"]),
    "mismatched keys": apart(labelSelector={"matchLabels": {"app": "b"}}, mismatchLabelKeys=["app"]),
    "spread by label keys": spread({"labelSelector": {}, "matchLabelKeys": ["app"]}),
    "an absent label key in the selector": apart(labelSelector={"matchLabels": {"x": "b"}}, matchLabelKeys=["x"]),
    "hard and soft spreading": spread({}, {"whenUnsatisfiable": "ScheduleAnyway"}),
    "any topology key": spread({"topologyKey": "a b"}),
    "pod-level limits": asks(requests={"cpu": "1"}) | {"resources": {"limits": {"cpu": "2", "memory": "1Gi"}}},
    "pod-level huge pages": asks(limits={"hugepages-2Mi": "4Mi", "cpu": 1}) | {"resources": {"requests": {"cpu": 2}}},
    "any scheduler": {"schedulerName": "My Scheduler"},
    "a negative grace period": {"terminationGracePeriodSeconds": -5},
}

REFUSED = {
    "no containers": ({"containers": []}, "spec.containers"),
    "no image": ({"containers": [{"name": "a"}]}, "containers[0].image"),
    "one name twice": ({"initContainers": [container()]}, "initContainers[0].name"),
    "a capital in a name": ({"containers": [container("Main")]}, "containers[0].name"),
    "a request above its limit": (asks(requests={"cpu": 2}, limits={"cpu": 1}), "requests[cpu]"),
    "half a GPU": (asks(limits={GPU: "0.5"}), f"limits[{GPU}]"),
    "a GPU with no limit": (asks(requests={GPU: 1}), f"limits[{GPU}]"),
    "fewer GPUs than the limit": (asks(requests={GPU: 1}, limits={GPU: 2}), f"requests[{GPU}]"),
    "a resource with no domain": (asks(limits={"gpu": 1}), "limits[gpu]"),
    "a negative quantity": (asks(requests={"cpu": -1}), "requests[cpu]"),
    "GB": (asks(requests={"memory": "1GB"}), "requests[memory]"),
    "huge pages alone": (asks(limits={"hugepages-2Mi": "4Mi"}), "resources"),
    "half a huge page": (asks(limits={"hugepages-2Mi": "3Mi", "cpu": 1}), "limits[hugepages-2Mi]"),
    "a pod-level GPU": ({"resources": {"limits": {GPU: 1}}}, f"spec.resources.limits[{GPU}]"),
    "a pod below its parts": (asks(requests={"cpu": 2}) | {"resources": {"requests": {"cpu": 1}}}, "requests[cpu]"),
    "a port twice": (ports({"hostPort": 80}, {"hostPort": 80, "protocol": "TCP"}), "ports[1].hostPort"),
    "a port too high": (ports({"hostPort": 70000}), "ports[0].hostPort"),
    "another port on the host's network": (ports({"hostPort": 81}) | {"hostNetwork": True}, "hostPort"),
    "In nothing": (nodes("In"), "values"),
    "Exists something": (nodes("Exists", "a"), "values"),
    "an unknown operator": (nodes("Equals", "a"), "operator"),
    "a space in a required value": (nodes("In", "a b"), "values[0]"),
    "two names": (nodes("In", "a", "b", key="metadata.name", match="matchFields"), "values"),
    "no terms": ({"affinity": {"nodeAffinity": {REQUIRED: {}}}}, "nodeSelectorTerms"),
    "no weight": (prefers(0, "a"), "weight"),
    "a number in a selector": ({"nodeSelector": {"gpus": 8}}, "spec.nodeSelector[gpus]"),
    "no topology key": (apart(topologyKey=""), "topologyKey"),
    "label keys with no selector": (apart(matchLabelKeys=["app"]), "matchLabelKeys"),
    "a label key in the selector": (
        apart(labelSelector={"matchLabels": {"app": "a"}}, matchLabelKeys=["app"]),
        "matchLabelKeys[0]",
    ),
    "a spread key in the selector": (
        spread({"labelSelector": {"matchLabels": {"app": "a"}}, "matchLabelKeys": ["app"]}),
        "matchLabelKeys[0]",
    ),
    "no skew": (spread({"maxSkew": 0}), "maxSkew"),
    "one spread twice": (spread({}, {}), "topologySpreadConstraints[1]"),
    "soft minDomains": (spread({"minDomains": 1, "whenUnsatisfiable": "ScheduleAnyway"}), "minDomains"),
    "Equal with no key": (tolerates(value="a"), "operator"),
    "Exists with a value": (tolerates(key="a", operator="Exists", value="b"), "value"),
    "seconds without NoExecute": (tolerates(key="a", tolerationSeconds=1), "effect"),
    "gated and bound": ({"nodeName": "n", "schedulingGates": [{"name": "a"}]}, "nodeName"),
    "no time to run": ({"activeDeadlineSeconds": 0}, "activeDeadlineSeconds"),
}


def faults(manifest):
    with pytest.raises(Invalid) as caught:
        prepare(POD, manifest)
    return caught.value.errors


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted_and_defaults_settle(name):
    once = prepare(POD, pod(ACCEPTED[name]))

    assert prepare(POD, once.json()).json() == once.json()
    assert not list(check_pod_template(pod(ACCEPTED[name]), "template"))


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    spec, field = REFUSED[name]

    assert [error.field[-len(field) :] for error in faults(pod(spec))] == [field]


def test_faults_of_every_sort_are_told_together():
    manifest = pod(asks(limits={GPU: "0.5"}) | {"priority": "7", "nodeSelector": {"a": True}}, name="Bad_Name")

    assert {error.field for error in faults(manifest)} == {
        "metadata.name",
        "spec.priority",
        "spec.nodeSelector[a]",
        f"spec.containers[0].resources.limits[{GPU}]",
    }


def test_a_missing_field_is_told_with_its_misspelling():
    errors = faults(pod({}) | {"spec": {"contianers": [container()]}})

    assert str(errors[1]) == "spec.contianers: unknown field, ignored; did you mean containers?"


def test_defaults():
    given = {"containers": [container(resources={"limits": {"cpu": "2"}}, ports=[{"containerPort": 80}])]}

    made = prepare(POD, pod(given | {"hostNetwork": True, "later": {"x": None}}))

    spec = made.json()["spec"]
    assert made.spec.requests.amounts == (("cpu", 2000),)
    assert made.spec.host_ports == (("TCP", 80, "0.0.0.0"),)
    assert [each["tolerationSeconds"] for each in spec["tolerations"]] == [300, 300]
    assert (spec["schedulerName"], spec["restartPolicy"]) == ("default-scheduler", "Always")
    assert spec["later"] == {"x": None}
    assert "terminationGracePeriodSeconds" not in spec


def test_pods_of_one_spec_merge_their_own_labels():
    one, other = (prepare(POD, pod(ACCEPTED["label keys"], labels={"app": app})) for app in "ab")

    assert one.spec.terms.apart[0].selector.matches({"app": "a"})
    assert not other.spec.terms.apart[0].selector.matches({"app": "a"})


def test_a_pod_from_a_cluster_is_taken_as_it_is():
    manifest = pod(asks(requests={GPU: 1}), uid="u", namespace="ml")

    assert prepare(POD, manifest).json() == manifest
