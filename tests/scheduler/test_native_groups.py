import msgspec
import pytest

from pumice.api.decoding import decode
from pumice.api.kinds import POD
from tests.support.cli import explain, run, simulate
from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, gang, priority_class
from tests.support.manifests import node as full_node
from tests.support.timelines import final, history, node, pod, timed
from tests.support.volcano import queue


def group(name, min_count=None, *, meta=None, status=None, clock=None, version="v1alpha2", **spec):
    spec = {"schedulingPolicy": {"basic": {}} if min_count is None else {"gang": {"minCount": min_count}}} | spec
    fields = {"spec": spec} | ({"status": status} if status else {})
    return timed(f"scheduling.k8s.io/{version}", "PodGroup", name, meta=meta, fields=fields, **clock or {})


def members(name, count, spec=None, **keywords):
    spec = {"schedulingGroup": {"podGroupName": name}} | (spec or {})
    return [pod(f"{name}-{index}", spec=spec, **keywords) for index in range(count)]


def names(result, event_type):
    return [name for _, each, name in history(result) if each == event_type]


def conditions(result, name):
    status = final(result, "PodGroup")[name]["status"]
    assert list(status) == ["conditions"]
    return [(each["type"], each["status"], each["reason"]) for each in status["conditions"]]


def test_a_gang_waits_whole_and_then_starts_whole():
    objects = [node("n1", 2), node("n2", 1, submit_at="1m"), group("train", 3), *members("train", 3)]

    early, late = simulate(objects, until="30s"), simulate(objects)

    assert (history(early), conditions(early, "train")) == ([], [("PodGroupScheduled", "False", "Unschedulable")])
    assert (
        "Needs 3 pods of 1 CPU, there is room for 2"
        in final(early, "PodGroup")["train"]["status"]["conditions"][0]["message"]
    )
    assert history(late) == [(60, "Bound", f"train-{index}") for index in range(3)]
    assert conditions(late, "train") == [("PodGroupScheduled", "True", "Scheduled")]
    assert list(final(late, "PodGroup")) == ["train"]


def test_a_basic_group_s_pods_go_one_by_one_once_it_exists():
    result = simulate([node("n1", 2), group("web", clock={"submit_at": "1m"}), *members("web", 3)])

    assert history(result) == [(60, "Bound", "web-0"), (60, "Bound", "web-1")]


def test_groups_of_one_name_in_two_spellings_are_two_gangs():
    theirs, *their_pods = gang("train", 1)
    their_pods[0]["metadata"]["name"] = "other"

    result = simulate([node("n1", 2), theirs, *their_pods, group("train", 3), *members("train", 2)])

    assert names(result, "Bound") == ["other"]


def test_the_spec_wins_over_an_annotation_that_another_controller_added():
    pods = members("train", 2, meta={"annotations": {GROUP_ANNOTATION: "podgroup-1234"}})

    assert len(names(simulate([node("n1", 2), group("train", 2), *pods]), "Bound")) == 2


def test_pods_of_different_groups_share_one_spec():
    first, second = (decode(POD, msgspec.json.encode(members(name, 1)[0])) for name in "ab")

    assert first.spec is second.spec
    assert (first.native_group, second.native_group) == ("a", "b")


def test_an_annotation_names_its_queue():
    in_small = {"annotations": {"scheduling.volcano.sh/queue-name": "small"}}
    small = queue("small", {"capability": {"cpu": "1"}})

    [job] = explain([node("n1", 4), small, group("train", 2, meta=in_small), *members("train", 2)])["jobs"]

    assert (job["queue"], job["needs"], job["fits"], job["blockedBy"]) == ("small", 2, 2, ["queue"])


@pytest.mark.parametrize(
    ("of_group", "of_pods"),
    [
        pytest.param({"priorityClassName": "high"}, {}, id="its class"),
        pytest.param({"priority": 100}, {}, id="the number that admission gave it"),
        pytest.param({}, {"priorityClassName": "high"}, id="else its pods'"),
    ],
)
def test_priority(of_group, of_pods):
    first, second = [group("a", 2), *members("a", 2)], [group("b", 2, **of_group), *members("b", 2, of_pods)]

    result = simulate([node("n1", 2), priority_class("high", 100), *first, *second])

    assert names(result, "Bound") == ["b-0", "b-1"]


@pytest.mark.parametrize(
    ("version", "mode", "evicted"),
    [("v1alpha2", "Pod", 1), ("v1alpha2", "PodGroup", 3), ("v1beta1", {"single": {}}, 1), ("v1alpha3", {"all": {}}, 3)],
)
def test_the_disruption_mode_says_whether_members_may_be_evicted_singly(version, mode, evicted):
    urgent = pod("urgent", spec={"priorityClassName": "high"}, submit_at="1m")
    running = [group("train", 1, version=version, disruptionMode=mode), *members("train", 3)]

    result = simulate([node("n1", 2), node("n2", 1), priority_class("high", 100), *running, urgent])

    assert len(names(result, "Evicted")) == evicted
    assert names(result, "Bound")[-1] == "urgent"


IN_ONE_RACK = {"schedulingConstraints": {"topology": [{"key": "example.com/rack"}]}}


def racked(name, rack, cpu=1, **clock):
    return node(name, cpu, meta={"labels": {"example.com/rack": rack}}, **clock)


def nodes_used(result, prefix):
    return sorted(each["node"] for each in result["events"] if each["type"] == "Bound" and prefix in each["name"])


def test_a_topology_key_keeps_a_gang_and_its_surplus_in_one_domain():
    nodes = [node("bare", 8), racked("a1", "a"), racked("b1", "b"), racked("b2", "b")]

    result = simulate([*nodes, group("train", 2, **IN_ONE_RACK), *members("train", 3)])

    assert nodes_used(result, "train") == ["b1", "b2"]
    assert "annotations" not in final(result, "PodGroup")["train"]["metadata"]


def test_a_gang_starts_when_a_node_is_relabelled_into_a_domain():
    objects = [racked("a1", "a"), racked("b1", "b"), group("train", 2, **IN_ONE_RACK), *members("train", 2)]

    [job] = explain(objects)["jobs"]

    assert job["message"].startswith(
        "Its pods must share a value of the node label example.com/rack. The best, example.com/rack=a, has room for 1 "
    )
    assert history(simulate([*objects, racked("b1", "a", submit_at="1m")]))[0] == (60, "Bound", "train-0")


def test_a_gang_waits_for_the_first_node_with_its_topology_key():
    objects = [node("bare", 8), group("train", 1, **IN_ONE_RACK), *members("train", 1)]

    assert explain(objects)["jobs"][0]["message"].endswith("No node has it.")
    assert nodes_used(simulate([*objects, racked("a1", "a", submit_at="1m")]), "train") == ["a1"]


def test_preemption_clears_one_domain():
    nodes = [racked(name, name[0]) for name in ("a1", "a2", "b1", "b2")]
    low = [pod(f"low-{name}", spec={"nodeName": name}) for name in ("a1", "a2", "b1")]
    urgent = [group("train", 2, **IN_ONE_RACK), *members("train", 2, {"priorityClassName": "high"})]

    result = simulate([*nodes, priority_class("high", 100), *low, *urgent])

    assert (names(result, "Evicted"), nodes_used(result, "train")) == (["low-b1"], ["b1", "b2"])


def test_others_conditions_are_kept():
    theirs = {"type": "Audited", "status": "True", "reason": "Yes", "lastTransitionTime": "2025-01-01T00:00:00Z"}

    result = simulate([node("n1"), group("train", 1, status={"conditions": [theirs]}), *members("train", 1)])

    assert final(result, "PodGroup")["train"]["status"]["conditions"][0] == theirs
    assert conditions(result, "train")[1:] == [("PodGroupScheduled", "True", "Scheduled")]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"schedulingPolicy": {}}, "spec.schedulingPolicy: expected exactly one"),
        ({"schedulingPolicy": {"basic": {}, "gang": {"minCount": 1}}}, "spec.schedulingPolicy: expected exactly one"),
        ({"schedulingPolicy": {"gang": {"minCount": 0}}}, "spec.schedulingPolicy.gang.minCount"),
        ({"disruptionMode": "All"}, "spec.disruptionMode: expected Pod or PodGroup"),
        ({"disruptionMode": {"all": {}}}, "spec.disruptionMode: expected Pod or PodGroup"),
        ({"version": "v1beta1", "disruptionMode": "Pod"}, "spec.disruptionMode: expected exactly one of `single"),
        ({"version": "v2"}, "use scheduling.k8s.io/v1beta1, scheduling.k8s.io/v1alpha3 or"),
        ({"schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}}, "topology: expected one key"),
        ({"schedulingConstraints": {"topology": [{"key": "a b"}]}}, "topology[0].key"),
    ],
)
def test_a_bad_group_is_refused(spec, field):
    done = run("simulate", objects=[group("train", 1, **spec)])

    assert done.status == 2
    assert "PodGroup default/train" in done.stderr
    assert field in done.stderr


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta1"])
def test_a_group_of_1_37_gets_that_release_s_condition_and_its_workload_is_skipped(version):
    template = timed(f"scheduling.k8s.io/{version}", "Workload", "w", fields={"spec": {"podGroupTemplates": []}})
    made = group("train", 2, version=version, workloadRef={"workloadName": "w", "templateName": "t"})

    done = run("simulate", "-o", "json", objects=[node("n1", 2), template, made, *members("train", 2)])

    assert conditions(done.json(), "train") == [("PodGroupInitiallyScheduled", "True", "Scheduled")]
    assert final(done.json(), "PodGroup")["train"]["apiVersion"] == f"scheduling.k8s.io/{version}"
    assert "unknown" not in done.stderr


@pytest.mark.parametrize("minimum", [None, 1])
@pytest.mark.parametrize(
    ("field", "value"),
    [("parentCompositePodGroupName", "all"), ("resourceClaims", [{"name": "link", "resourceClaimName": "link"}])],
)
def test_a_group_with_a_field_that_is_not_supported_waits_and_names_it(field, value, minimum):
    train = group("train", minimum, version="v1beta1", **{field: value})

    result = simulate([node("n1", 2), train, *members("train", 1)])

    assert history(result) == []
    assert f"spec.{field}" in str(final(result, "Pod")["train-0"]["status"])


def test_nothing_is_evicted_for_a_group_that_never_preempts_though_its_like_may_preempt():
    urgent = {"version": "v1beta1", "priorityClassName": "high", "clock": {"submit_at": "1m"}}
    objects = [node("n1", 2), priority_class("high", 100), pod("low-0"), pod("low-1")]
    objects += [group("calm", 1, preemptionPolicy="Never", **urgent), *members("calm", 1, submit_at="1m")]
    objects += [group("eager", 1, **urgent), *members("eager", 1, submit_at="1m")]

    result = simulate(objects, config={"presets": []})

    assert (len(names(result, "Evicted")), names(result, "Bound")[2:]) == (1, ["eager-0"])


def workload(minimum, **clock):
    spec = {"podGroups": [{"name": "workers", "policy": {"gang": {"minCount": minimum}}}]}
    return timed("scheduling.k8s.io/v1alpha1", "Workload", "train", fields={"spec": spec}, **clock)


def replica(key, count, pod_group="workers", **keywords):
    reference = {"name": "train", "podGroup": pod_group, "podGroupReplicaKey": key}
    return [pod(f"{key}-{index}", spec={"workloadRef": reference}, **keywords) for index in range(count)]


def test_each_replica_of_a_group_in_a_workload_of_1_35_is_a_gang():
    objects = [node("n1", 3), workload(2, submit_at="1m"), *replica("a", 2, run_for="1m"), *replica("b", 2)]

    result = simulate([*objects, *replica("c", 1, "absent")])

    bound = [(time, name) for time, each, name in history(result) if each == "Bound"]
    assert bound == [(60, "a-0"), (60, "a-1"), (120, "b-0"), (120, "b-1")]
    assert "no Workload default/train with a pod group named 'absent'" in str(final(result, "Pod")["c-0"]["status"])
    assert not final(result, "PodGroup")


def test_a_waiting_gang_of_1_35_is_explained():
    objects = [node("n1", 1), workload(2), *replica("a", 2)]

    [job] = explain(objects)["jobs"]

    assert (job["name"], job["needs"], job["fits"]) == ("train:workers:a", 2, 1)
    assert "train:workers:a" in run("explain", objects=objects).stdout
    assert "2 pods still waiting" in run("simulate", objects=objects).stdout


def test_on_a_cluster_a_group_has_a_place_in_line_until_it_starts():
    driver = Driver(group("first", 2), *members("first", 2), group("train", 2), *members("train", 2), live=True)

    def said():
        return {each["type"]: each["message"] for each in driver.status("PodGroup", "train")["conditions"]}

    assert said()["InLine"] == "2nd in default"
    assert driver.report() == []

    driver.apply(full_node("n1", cpu=4))
    assert list(said()) == ["PodGroupScheduled"]
