import pytest

from tests.support.cli import run, simulate
from tests.support.configs import configured, kube, policy_of, volcano
from tests.support.driver import Driver, decoded
from tests.support.manifests import HOST, ZONE, member, node, pod, pod_group
from tests.support.storage import (
    DRIVER,
    SELECTED_NODE,
    attachment,
    bound,
    capacity,
    claim,
    csi_node,
    on,
    storage_class,
    tracking_capacity,
    using,
    volume,
)

NODES = [node("n1"), node("n2")]
DYNAMIC = storage_class("dynamic", DRIVER)


def outcome(*objects):
    """Each pod's node, and each claim's volume."""
    after = simulate([*objects, storage_class()])["objects"]
    return tuple(
        {each["metadata"]["name"]: each["spec"].get(field) for each in after if each["kind"] == kind}
        for kind, field in (("Pod", "nodeName"), ("PersistentVolumeClaim", "volumeName"))
    )


def with_claims(*names, group=None, of="local"):
    pods = [member(group, each, volumes=using(each)) if group else pod(each, volumes=using(each)) for each in names]
    return [*(claim(name, of=of) for name in names), *pods]


def kept_for(driver, name):
    return driver.objects["PersistentVolume", name]["spec"].get("claimRef", {}).get("name")


def selected(driver, name):
    return driver.objects["PersistentVolumeClaim", name]["metadata"].get("annotations", {}).get(SELECTED_NODE)


def complete(driver, claim_name, volume_name):
    """As the volume controller would."""
    marks = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    driver.patch("PersistentVolumeClaim", claim_name, metadata=marks, spec={"volumeName": volume_name})


def test_each_claim_gets_the_smallest_volume_that_will_do():
    disks = [volume(f"{size}g", f"{size}Gi") for size in (9, 1, 5, 3)]
    claims = [claim("large", "4Gi"), claim("small", "2Gi")]

    assert outcome(*NODES, *disks, *claims, pod("a", volumes=using("large", "small")))[1] == {
        "large": "5g",
        "small": "3g",
    }


def test_two_nodes_with_one_hostname_share_its_volume_once():
    twins = [node(name, labels={HOST: "twin"}) for name in ("n1", "n2")]
    nodes, _ = outcome(
        *twins, node("twin", labels={HOST: "x"}), volume("disk", nodeAffinity=on("twin")), *with_claims(*"ab")
    )

    assert nodes == {"a": "n1", "b": None}


def test_a_gang_that_lacks_a_volume_takes_none():
    gang = [pod_group("g", 3), *with_claims(*"abc", group="g")]
    nodes, volumes = outcome(*NODES, volume("d1"), volume("d2"), *gang, *with_claims("y", "z"))

    assert volumes == {"a": None, "b": None, "c": None, "y": "d1", "z": "d2"}
    assert {name for name in nodes if nodes[name]} == {"y", "z"}


@pytest.mark.parametrize("of", ["local", "pinned"])
def test_members_that_share_a_claim_share_its_volume_and_its_node(of):
    allowed = [{"matchLabelExpressions": [{"key": HOST, "values": ["n1", "n2"]}]}]
    supply = [
        storage_class("pinned", DRIVER, allowedTopologies=allowed),
        *(volume(n, nodeAffinity=on(n)) for n in ("n1", "n2")),
    ]
    members = [member("g", name, volumes=using("data")) for name in "abc"]

    assert outcome(*NODES, *supply, pod_group("g", 3), claim("data", of=of), *members)[0] == dict.fromkeys("abc", "n1")


def test_no_member_is_bound_until_every_claim_is():
    driver = Driver(*NODES, storage_class(), DYNAMIC, volume("disk"), pod_group("g", 2))
    driver.apply(*with_claims("a", group="g"), *with_claims("b", group="g", of="dynamic"))
    assert driver.settle() == {}
    assert (kept_for(driver, "disk"), selected(driver, "b")) == ("a", "n2")

    complete(driver, "a", "disk")
    complete(driver, "b", "made")
    assert driver.settle() == {}

    driver.apply(volume("made", of="dynamic", claimRef={"namespace": "default", "name": "b"}))
    assert driver.settle() == {"a": "n1", "b": "n2"}


def provisioned_elsewhere(driver):
    driver.apply(volume("made", of="dynamic", claimRef={"namespace": "default", "name": "b"}, nodeAffinity=on("n9")))
    complete(driver, "b", "made")


MISHAPS = {
    "PersistentVolume disk is no longer set aside": lambda d: d.patch(
        "PersistentVolume", "disk", spec={"claimRef": None}
    ),
    "PersistentVolume disk was deleted": lambda d: d.delete("PersistentVolume", "disk"),
    "PersistentVolumeClaim default/a was deleted": lambda d: d.delete("PersistentVolumeClaim", "a"),
    "the provisioner gave up": lambda d: d.patch("PersistentVolumeClaim", "b", metadata={"annotations": None}),
    "PersistentVolume made cannot be reached from node n1": provisioned_elsewhere,
    "was not bound within 600 s": lambda d: d.settle(after=600),
}


@pytest.mark.parametrize("words", MISHAPS)
def test_a_binding_that_goes_wrong_frees_the_room_and_says_why(words):
    driver = Driver(node("n1", cpu=1), storage_class(), DYNAMIC, volume("disk"), claim("a"), claim("b", of="dynamic"))
    driver.apply(pod("p", volumes=using("a", "b")), pod("q"))
    assert driver.settle() == {}

    MISHAPS[words](driver)
    reason, message = driver.why_waiting("p")
    assert (reason, words in message) == ("SchedulerError", True), message
    assert driver.objects["Pod", "q"]["spec"]["nodeName"] == "n1"


@pytest.mark.parametrize(
    "config",
    [
        kube(configured("VolumeBinding", bindTimeoutSeconds=30)),
        volcano({"name": "predicates", "arguments": {"volumebinding.bindTimeoutSeconds": 30}}),
    ],
    ids=["kube-scheduler", "volcano"],
)
def test_the_timeout_can_be_set(config):
    driver = Driver(*NODES, DYNAMIC, *with_claims("a", of="dynamic"), policy=policy_of(config))
    driver.settle()

    assert driver.engine.next_wake == driver.now + 30


@pytest.mark.parametrize(
    ("switch", "objects"),
    [
        ("VolumeBinding", bound("data", nodeAffinity=on("elsewhere"))),
        ("VolumeZone", bound("data", labels={ZONE: "elsewhere"})),
        ("NodeVolumeLimits", [*bound("data"), csi_node("n1", 0)]),
    ],
)
def test_volcanos_switches(switch, objects):
    objects = [node("n1", labels={ZONE: "here"}), *objects, pod("a", volumes=using("data"))]
    configs = [
        volcano({"name": "predicates", "arguments": {f"predicate.{switch}Enable": is_on}}) for is_on in (True, False)
    ]

    assert [simulate(objects, config=each)["summary"]["bound"] for each in configs] == [0, 1]


WAKERS = {
    "its claim comes": ([bound("a")[0]], lambda d: d.apply(bound("a")[1])),
    "its volume comes": ([bound("a")[1]], lambda d: d.apply(bound("a")[0])),
    "a node gets the label": (
        bound("a", nodeAffinity=on("z", key=ZONE)),
        lambda d: d.patch("Node", "n1", metadata={"labels": {ZONE: "z"}}),
    ),
    "a free volume comes": ([storage_class(), claim("a")], lambda d: d.apply(volume("disk"))),
    "a node comes to a free volume": (
        [storage_class(), claim("a"), volume("disk", nodeAffinity=on("n2"))],
        lambda d: d.apply(node("n2")),
    ),
    "its class comes": ([claim("a", of="dynamic")], lambda d: d.apply(DYNAMIC)),
    "capacity grows": (
        [DYNAMIC, tracking_capacity(), claim("a", of="dynamic"), capacity("c", "dynamic", "1Mi", {HOST: "n1"})],
        lambda d: d.patch("CSIStorageCapacity", "c", capacity="1Ti"),
    ),
    "the limit rises": ([*bound("a"), csi_node("n1", 0)], lambda d: d.apply(csi_node("n1", 1))),
    "a volume is detached": (
        [*bound("a"), *bound("b"), csi_node("n1", 1), attachment("b", "n1")],
        lambda d: d.delete("VolumeAttachment", "b-n1"),
    ),
    "its only other user goes": (
        [*bound("a", modes=["ReadWriteOncePod"]), pod("other", volumes=using("a"), nodeName="n9")],
        lambda d: d.set_phase("Succeeded", "other"),
    ),
}


@pytest.mark.parametrize("event", WAKERS)
def test_a_pod_wakes_when(event):
    objects, happen = WAKERS[event]
    driver = Driver(node("n1"), *objects, pod("p", volumes=using("a")))
    driver.settle()
    assert not is_placed(driver, "p")

    happen(driver)
    driver.settle()
    assert is_placed(driver, "p")


def is_placed(driver, name):
    return driver.objects["Pod", name]["metadata"]["uid"] in driver.engine.cluster.placements.by_uid


def test_a_limit_counts_each_volume_once_as_pods_are_placed():
    sharing = [pod(name, "1m", volumes=using("a")) for name in ("a1", "a2", "a3")]
    others = [pod(name, "1m", volumes=using(name)) for name in "bc"]
    driver = Driver(node("n1"), csi_node("n1", 2), *bound("a"), *bound("b"), *bound("c"), *sharing, *others)

    assert driver.settle().keys() == {"a1", "a2", "a3", "b"}


def test_pods_with_like_claims_are_one_class_and_a_claim_wakes_no_other_pod():
    driver = Driver(*NODES, storage_class(), *with_claims(*"abc"))
    driver.settle()
    [line] = driver.engine.scheduler.backlog.failed
    turns = {turn.pods[0].name: turn for turn in line}

    driver.patch("PersistentVolumeClaim", "a", metadata={"labels": {"new": "label"}})
    driver.settle()
    assert {turn.pods[0].name for turn in line if turns[turn.pods[0].name] is turn} == {"b", "c"}


@pytest.mark.parametrize("claims", [[], using("shared")], ids=["no claim", "one claim"])
def test_pods_that_differ_in_their_token_volume_share_a_spec(claims):
    first, second = (
        decoded(pod(n, volumes=[*claims, {"name": f"kube-api-access-{n}", "projected": {}}])) for n in "ab"
    )

    assert first.spec is second.spec
    assert (first.spec.volumes is None) == (not claims)


BAD = {
    "spec.resources.requests[storage]: expected a quantity": claim("a", "lots"),
    "spec.resources.requests[storage]: is required": claim("a", "0"),
    "spec.accessModes[0]: expected": claim("a", modes=["RWO"]),
    "spec.accessModes: is required": volume("a", modes=[]),
    "nodeSelectorTerms: is required": volume("a", source={"local": {"path": "/mnt"}}),
    "provisioner: is required": storage_class(provisioner=""),
    "capacity: expected a quantity": capacity("a", "local", "lots", {}),
    "claimName: expected a string": pod("a", volumes=using(3)),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_named(words):
    done = run("simulate", objects=[node("n1"), BAD[words]])

    assert (done.status, words in done.stderr) == (2, True), done.stderr


def test_a_gang_is_tried_again_with_its_largest_claims_first():
    disks = [volume("large", "100Gi", nodeAffinity=on("n1")), volume("small", "2Gi", nodeAffinity=on("n2"))]
    members = [member("g", name, volumes=using(name)) for name in "ab"]

    nodes, _ = outcome(*NODES, *disks, claim("a", "1Gi"), claim("b", "50Gi"), pod_group("g", 2), *members)

    assert nodes == {"a": "n2", "b": "n1"}


def test_members_that_share_a_claim_go_where_there_is_a_volume_and_room_for_them_all():
    diskless = [node(f"large-{index}", 64) for index in range(5)]
    nodes = [*diskless, node("n1", 2), node("n2", 8), pod("old", 5, nodeName="n2")]
    disks = [volume(name, nodeAffinity=on(name)) for name in ("n1", "n2")]
    members = [member("g", name, volumes=using("shared")) for name in "abc"]

    assert outcome(*nodes, *disks, claim("shared"), pod_group("g", 3), *members)[1] == {"shared": "n2"}
