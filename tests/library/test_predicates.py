import pytest

import pumice
from pumice import Event, Verdict
from tests.support.configs import kube, point, volcano
from tests.support.manifests import HOST, REQUIRED, ZONE, apart, container, node, pod, spread, taint, term
from tests.support.packages import install_classes

WEB = {"app": "web"}
PORT = [container(ports=[{"containerPort": 80, "hostPort": 80}])]


def manager(*objects, config=()):
    return pumice.load(objects, config=config).predicates


def only_on(name):
    field = {"key": "metadata.name", "operator": "In", "values": [name]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}}


def zoned(name):
    return node(name, labels={HOST: name, ZONE: name})


@pytest.mark.parametrize(
    ("spec", "plugin", "stops_reservations"),
    [
        ({"cpu": 9}, "NodeResourcesFit", False),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}, "VolumeRestrictions", False),
        ({"nodeSelector": {"disk": "ssd"}}, "NodeAffinity", True),
        ({"containers": PORT}, "NodePorts", True),
        ({"affinity": apart(term(WEB))}, "InterPodAffinity", True),
        ({"topologySpreadConstraints": [spread(WEB)], "labels": WEB}, "PodTopologySpread", True),
        ({"nodeName": "n2"}, "NodeName", True),
    ],
)
def test_each_phase_names_the_plugin_that_rejects(spec, plugin, stops_reservations):
    resident = pod("resident", labels=WEB, nodeName="n1", containers=PORT)
    predicates = manager(zoned("n1"), zoned("n2"), resident, pod("p", **spec))

    assert predicates.check("p", "n1").plugin == plugin
    assert predicates.check("default/p", "n1", "reservation").plugin == (plugin if stops_reservations else "")


@pytest.mark.parametrize("phase", ["allocation", "reservation"])
def test_only_the_first_plugin_to_reject_is_heard(phase):
    nodes = node("cordoned", unschedulable=True, taints=[taint("a")]), node("tainted", taints=[taint("a")])
    predicates = manager(*nodes, pod("p", 9))

    assert [predicates.check("p", name, phase).plugin for name in ("cordoned", "tainted")] == [
        "NodeUnschedulable",
        "TaintToleration",
    ]


def test_a_node_outside_the_narrowed_set_is_not_eligible_whoever_goes():
    predicates = manager(node("n1"), node("n2"), pod("victim", nodeName="n1"), pod("p", affinity=only_on("n2")))

    assert predicates.check("p", "n1") == Verdict(False, "NodeAffinity", ("node not eligible",))
    assert predicates.first_fit("p", "n1", ["victim"]) == -1
    assert predicates.check("p", "n2") == Verdict(True)


def test_a_pod_does_not_stand_in_its_own_way_but_reserved_room_does():
    nominee = pod("nominee", 4, status={"nominatedNodeName": "n2"})
    nominee["metadata"]["uid"] = "from-a-cluster"
    predicates = manager(node("n1"), node("n2"), pod("bound", 4, nodeName="n1"), nominee, pod("p"))

    assert [bool(predicates.check(*pair)) for pair in (("bound", "n1"), ("nominee", "n2"), ("p", "n2"))] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("victims", "start", "index"),
    [
        pytest.param(["a", "b", "c"], 0, 1, id="the first that is enough"),
        pytest.param(["a", "b", "c"], 2, 2, id="never before the start, and those before it go too"),
        pytest.param(["a", "absent", "far", "a", "b"], 0, 4, id="missing, distant and repeated victims free nothing"),
        pytest.param(["a"], 0, -1, id="too few"),
        pytest.param(["a", "b"], 2, -1, id="a start past the end"),
        pytest.param([], 0, -1, id="none"),
    ],
)
def test_the_first_index_at_which_a_pod_fits(victims, start, index):
    residents = [pod(name, nodeName="n1") for name in "abc"]
    cluster = pumice.load(node("n1"), node("n2"), residents, pod("far", nodeName="n2"), pod("p", 3))
    before = cluster.explain()

    assert cluster.predicates.first_fit("p", "n1", victims, start) == index
    assert cluster.explain() == before


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"labels": WEB}, {"affinity": apart(term(WEB))}),
        ({"affinity": apart(term(WEB))}, {"labels": WEB}),
        ({"labels": WEB}, {"labels": WEB, "topologySpreadConstraints": [spread(WEB)]}),
    ],
)
def test_eviction_cures_anti_affinity_and_spread(theirs, ours):
    residents = pod("bystander", nodeName="n1"), pod("rival", nodeName="n1", **theirs)
    predicates = manager(zoned("n1"), zoned("n2"), *residents, pod("p", **ours))

    assert predicates.first_fit("p", "n1", ["bystander", "rival"]) == 1
    assert not predicates.check("p", "n1")


def test_events_are_merged_by_resource_and_carry_the_hint():
    events = manager(node("n1"), config={"presets": []}).events(hint=print)
    actions = {event.resource: event.actions for event in events}

    assert [event.resource for event in events] == sorted(actions)
    assert {event.hint for event in events} == {print}
    assert {"Add", "UpdateNodeLabel", "UpdateNodeTaint", "UpdateNodeAllocatable"} <= set(actions["Node"])
    for resource in ("Pod", "PersistentVolumeClaim", "StorageClass.storage.k8s.io", "ResourceClaim.resource.k8s.io"):
        assert actions[resource] == ("All",)


def test_events_follow_the_configured_filters():
    def resources(config):
        return {event.resource for event in manager(node("n1"), config=config).events()}

    assert resources(volcano("nodegroup")) - resources(volcano("gang")) == {"Queue.scheduling.volcano.sh"}
    assert "PersistentVolume" not in resources(volcano("gang"))


class Picky(pumice.Filter):
    def ask(self, pod):
        return pod.labels.get("mood")

    def reject(self, mood, nodes):
        return {"no": [{"sulky": True}[mood]] * len(nodes)}


def test_skip_rejection_error_and_the_wildcard(tmp_path, monkeypatch):
    install_classes(tmp_path, monkeypatch, Picky=Picky)
    pods = pod("skipped"), pod("rejected", labels={"mood": "sulky"}), pod("failed", labels={"mood": "odd"})
    predicates = manager(node("n1"), *pods, config=kube({"plugins": {"filter": point(["Picky"])}}))

    assert predicates.check("skipped", "n1")
    assert predicates.check("rejected", "n1") == Verdict(False, "Picky", ("no",))
    assert predicates.events("hint") == [Event("*", ("All",), "hint")]
    for call in (lambda: predicates.check("failed", "n1"), lambda: predicates.first_fit("failed", "n1", ["any"])):
        with pytest.raises(pumice.PluginError, match="plugin Picky failed: KeyError") as raised:
            call()
        assert raised.value.plugin == "Picky"


def test_a_wrong_name_is_an_error_and_not_a_rejection():
    predicates = manager(node("n1"), pod("p"))

    with pytest.raises(pumice.InputError, match="no node n2"):
        predicates.check("p", "n2")
    with pytest.raises(pumice.InputError, match="no pod default/q"):
        predicates.first_fit("q", "n1", [])
    with pytest.raises(ValueError, match="allocation or reservation"):
        predicates.check("p", "n1", "reserve")
