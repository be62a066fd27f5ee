"""Pods and nodes of releases after 1.34, and of releases that pumice has not met."""

import pytest
from msgspec.json import encode

from pumice.api import pod_decoding
from pumice.api.decoding import decode
from pumice.api.kinds import POD
from pumice.live.recording.redaction import Redactor
from tests.support.cli import explain, run, simulate
from tests.support.manifests import container, gang, manifest, node, pod, taint

VOLCANO = "actions: allocate\ntiers: [{plugins: [{name: gang}]}]"
RESTARTS_ALL = [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}]


def bound(result):
    return {each["name"]: each["node"] for each in result["events"] if each["type"] == "Bound"}


def stored(given):
    return given | {"metadata": given["metadata"] | {"uid": "1"}}


UNKNOWN = {
    "spec.placementPolicy": {"placementPolicy": {}},
    "spec.affinity.rackAffinity": {"affinity": {"rackAffinity": {"key": "a"}}},
    "spec.tolerations[0].expression": {"tolerations": [{"operator": "Exists", "expression": "true"}]},
    "spec.containers[0].accelerators": {"containers": [container(accelerators=["a"])]},
    "spec.volumes[0].bucket": {"volumes": [{"name": "v", "bucket": {"name": "b"}}]},
}


@pytest.mark.parametrize("field", UNKNOWN)
@pytest.mark.parametrize("config", [None, VOLCANO], ids=["default", "volcano"])
def test_a_pod_with_an_unknown_field_waits_and_names_it(field, config):
    objects = [node("n1"), pod("new", **UNKNOWN[field]), pod("plain")]

    done = run("simulate", "-o", "json", objects=objects, config=config)

    assert list(bound(done.json())) == ["plain"]
    [new] = [each for each in done.json()["objects"] if each["metadata"]["name"] == "new"]
    assert f"does not understand the pod's {field}," in new["status"]["conditions"][0]["message"]
    assert f"{field}: unknown field, so the pod will wait" in done.stderr
    assert field in explain(objects, "default/new", config=config)["pods"][0]["message"]


@pytest.mark.parametrize("field", UNKNOWN)
def test_it_still_waits_in_a_snapshot(field):
    saved = Redactor().document(decode(POD, encode(stored(pod("new", **UNKNOWN[field])))))

    assert field in explain([node("n1"), saved])["pods"][0]["message"]


def test_its_gang_waits_with_it_and_nothing_is_evicted_for_it():
    group, first, second = gang("train", 2, priority=10)
    second["spec"]["placementPolicy"] = "x"
    running = pod("running", nodeName="n1", placementPolicy="x")

    result = simulate(
        [node("n1", 2), running, group, stored(first), second | {"metadata": second["metadata"] | {"uid": "2"}}]
    )

    assert not [each for each in result["events"] if each["type"] in ("Bound", "Evicted")]


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param({"evictionResponders": [{"name": "example.com/a", "priority": 1}]}, id="a field of 1.37"),
        pytest.param({"containers": [container(restartPolicyRules=RESTARTS_ALL)]}, id="no node declares features"),
        pytest.param({"securityContext": {"novelty": 1}}, id="in a part that only the kubelet reads"),
        pytest.param({"volumes": [{"name": "v", "emptyDir": {"novelty": 1}}]}, id="in a volume's source"),
        pytest.param({"novelty": None, "another": False}, id="not set"),
        pytest.param({"nodeSelecter": {"a": "b"}}, id="misspelt"),
        pytest.param({"containers": [container(hostNetwork=True)]}, id="misplaced"),
    ],
)
def test_other_fields_do_not_make_a_pod_wait(spec):
    assert bound(simulate([node("n1"), pod("web", **spec)])) == {"web": "n1"}


@pytest.mark.parametrize(("field", "starts"), [("nodeSelecter", 2), ("placementPolicy", 0)])
def test_the_pods_of_a_template_fare_as_single_pods_do(field, starts):
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod("any", **{field: {"a": "b"}})["spec"]}
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "j", spec={"tasks": [{"replicas": 1, "template": template}]})
    web = manifest("apps/v1", "Deployment", "d", spec={"selector": {"matchLabels": {"app": "a"}}, "template": template})

    assert len(bound(simulate([node("n1"), job, web]))) == starts


def test_a_misspelling_that_an_api_server_has_stored_is_a_real_field():
    assert not bound(simulate([node("n1"), stored(pod("web", nodeSelectors=[{"a": "b"}]))]))


def test_pods_of_one_template_are_searched_once(monkeypatch):
    searched = []
    monkeypatch.setattr(pod_decoding, "first_unknown_field", lambda spec: searched.append(spec) or "")

    for index in range(20):
        decode(POD, encode(pod(f"p{index}", subdomain="searched-once")))
        decode(POD, encode(pod(f"q{index}", nodeName=f"n{index}")))

    assert len(searched) == 1


@pytest.mark.parametrize(("operator", "feasible"), [("Gt", ["n950"]), ("Lt", ["n800"])])
def test_a_toleration_may_compare_numbers(operator, feasible):
    nodes = [node(f"n{value}", taints=[taint("sla", value=value)]) for value in ("800", "900", "950", "0950", "high")]
    web = pod("web", tolerations=[{"key": "sla", "operator": operator, "value": "900"}])

    assert explain([*nodes, web])["pods"][0]["feasible"] == feasible


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [container(restartPolicyRules=RESTARTS_ALL)]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]}),
    ],
)
def test_a_pod_goes_only_to_a_kubelet_that_declares_what_it_needs(feature, spec):
    old, new = node("a-old"), node("b-new")
    new["status"]["declaredFeatures"] = [feature]

    needy, plain = explain([old, new, pod("needy", **spec), pod("plain")], "default/needy", "default/plain")["pods"]

    assert (needy["feasible"], plain["feasible"]) == (["b-new"], ["a-old", "b-new"])
    assert needy["nodes"]["a-old"]["reasons"] == ["node(s) didn't match Pod's required features"]


@pytest.mark.parametrize(
    ("asked", "held", "reason", "fits"),
    [(2, 8, "", False), (2, 2, "", True), (8, 2, "Deferred", False), (8, 2, "Infeasible", True)],
)
def test_a_pod_that_is_resized_as_a_whole_takes_the_larger_amount(asked, held, reason, fits):
    status = {
        "phase": "Running",
        "resources": {"requests": {"cpu": str(held)}},
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else [],
    }
    resized = pod("resized", nodeName="n1", resources={"requests": {"cpu": str(asked)}}, status=status)

    [found] = explain([node("n1", 8), stored(resized), pod("next", 4)])["pods"]

    assert bool(found["feasible"]) == fits
