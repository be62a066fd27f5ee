import pytest

from pumice.api.admission import Admission, Invalid, prepare
from pumice.api.kinds import LIMIT_RANGE, POD, PRIORITY_CLASS, RUNTIME_CLASS
from pumice.api.store import Store


def make(kind, name, **fields):
    return prepare(kind, {"metadata": {"name": name}, **fields})


def pod(resources=None, image="work:1", **spec):
    return make(POD, "p", spec={"containers": [{"name": "main", "image": image, "resources": resources}], **spec})


def limit_range(**limit):
    return make(LIMIT_RANGE, "bounds", spec={"limits": [{"type": "Container"} | limit]})


def admission(*objects):
    store = Store()
    for obj in objects:
        store.put(obj)
    return Admission(store)


HIGH = make(PRIORITY_CLASS, "high", value=100, preemptionPolicy="Never")
USUAL = make(PRIORITY_CLASS, "usual", value=5, globalDefault=True)
KATA = make(
    RUNTIME_CLASS,
    "kata",
    handler="kata",
    overhead={"podFixed": {"cpu": "250m"}},
    scheduling={"nodeSelector": {"vm": "1"}, "tolerations": [{"key": "vm", "operator": "Exists"}]},
)


def test_a_pod_to_which_nothing_applies_comes_back_itself():
    plain = pod()

    assert admission(HIGH, KATA).admit(plain) is plain


@pytest.mark.parametrize(
    ("name", "priority", "may_preempt"),
    [("high", 100, False), ("", 5, True), ("system-node-critical", 2_000_001_000, True)],
)
def test_priority(name, priority, may_preempt):
    admitted = admission(HIGH, USUAL).admit(pod(priorityClassName=name))

    spec = admitted.json()["spec"]
    assert (admitted.priority, admitted.spec.may_preempt) == (priority, may_preempt)
    assert (spec["priority"], spec["priorityClassName"]) == (priority, name or "usual")


def test_admission_follows_the_store():
    store = Store()
    admit = Admission(store).admit
    store.put(HIGH)
    store.put(limit_range(max={"cpu": 1}))
    before = admit(pod())

    store.put(USUAL)
    store.put(limit_range(max={"cpu": 2}))
    after = admit(pod())

    assert [(each.priority, each.spec.requests.amounts) for each in (before, after)] == [
        (0, (("cpu", 1000),)),
        (5, (("cpu", 2000),)),
    ]


def test_a_runtime_class_adds_overhead_and_placement():
    admitted = admission(KATA).admit(pod({"requests": {"cpu": 1}}, runtimeClassName="kata"))

    assert admitted.spec.requests.amounts == (("cpu", 1250),)
    assert admitted.spec.required_nodes.selector.matches({"vm": "1"})
    assert admitted.spec.tolerations.items[-1].key == "vm"


def test_overhead_is_added_to_a_resized_pod():
    manifest = pod({"requests": {"cpu": 1}}, runtimeClassName="kata").json()
    manifest["status"] = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": 2}}}]}

    assert admission(KATA).admit(prepare(POD, manifest)).spec.requests.amounts == (("cpu", 2250),)


@pytest.mark.parametrize(
    ("present", "obj", "told"),
    [
        (HIGH, pod(priorityClassName="hihg"), "did you mean high"),
        (HIGH, pod(priority=7), "spec.priority: expected none"),
        (HIGH, pod(preemptionPolicy="Never"), "spec.preemptionPolicy: expected none"),
        (USUAL, make(PRIORITY_CLASS, "second", globalDefault=True), "usual is the global default already"),
        (KATA, pod(runtimeClassName="gvisor"), "no RuntimeClass 'gvisor'"),
        (KATA, pod(runtimeClassName="kata", nodeSelector={"vm": "0"}), "expected the '1' of RuntimeClass kata"),
        (limit_range(max={"cpu": 1}), pod({"limits": {"cpu": 2}}), "at most the 1 that LimitRange bounds"),
        (limit_range(type="Pod", min={"cpu": 1}), pod(), "at least the 1 .* got none"),
        (limit_range(default={"cpu": 1}), pod({"requests": {"cpu": 2}}), "with the defaults of LimitRange bounds"),
        (limit_range(maxLimitRequestRatio={"cpu": 2}), pod({"requests": {"cpu": 1}, "limits": {"cpu": 3}}), "2 times"),
    ],
)
def test_turned_away(present, obj, told):
    with pytest.raises(Invalid, match=told):
        admission(present).admit(obj)


def test_an_update_keeps_what_admission_gave():
    cluster = admission(USUAL, KATA, limit_range(max={"cpu": 1}))
    old = cluster.admit(pod(runtimeClassName="kata", schedulingGates=[{"name": "wait"}]))

    new = cluster.admit_update(old, pod(runtimeClassName="kata", image="work:2"))

    assert (new.priority, new.spec.requests, new.spec.tolerations) == (5, old.spec.requests, old.spec.tolerations)
    assert (new.spec.gates, new.spec.images) == ((), ("work:2",))


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (pod(), pod({"requests": {"cpu": 1}}), "spec.containers"),
        (pod(), pod(nodeSelector={"a": "b"}), "spec.nodeSelector"),
        (pod(), pod(schedulingGates=[{"name": "wait"}]), "spec.schedulingGates"),
        (USUAL, make(PRIORITY_CLASS, "usual", value=6), "value"),
    ],
)
def test_what_an_update_may_not_change(old, new, field):
    with pytest.raises(Invalid, match=f"^{field}: cannot be changed"):
        admission().admit_update(old, new)


def test_a_pod_within_its_limit_range_comes_back_itself():
    within = pod({"limits": {"cpu": 1}})

    assert admission(limit_range(min={"cpu": 1}, max={"cpu": 2})).admit(within) is within
