"""Gangs with a network topology or subgroups. A node takes one pod, and is named after its rack."""

import random
from collections import Counter, defaultdict

import pytest

from pumice.api.effects import Evict
from pumice.api.hyper_node import ALLOCATED_ANNOTATION
from pumice.policy.loading import load_policy
from tests.support.driver import Driver, decoded
from tests.support.manifests import manifest, member, node, pod, pod_group, priority_class
from tests.support.topology import PART, SOFT, close_gang, hard, hyper_node, network, parted_gang

URGENT = {"priorityClassName": "urgent"}


def racks(binds, prefix=""):
    return dict(Counter(name[0] for pod_name, name in binds.items() if pod_name.startswith(prefix)))


def busy(*names, priority=0):
    return [pod(f"on-{name}", nodeName=name, priority=priority) for name in names]


def why(driver, name):
    return driver.engine.explain_group(decoded(driver.objects["PodGroup", name]))


def evicted(driver):
    """The nodes whose pods the next step evicts."""
    effects = driver.engine.run(driver.now)
    driver.perform(effects)
    return sorted(effect.node for effect in effects if isinstance(effect, Evict))


def vacate(driver, nodes):
    driver.delete("Pod", *(f"on-{name}" for name in nodes if ("Pod", f"on-{name}") in driver.objects))


def configured(tmp_path, plugins):
    path = tmp_path / "volcano.yaml"
    path.write_text(f"actions: allocate\ntiers:\n- plugins: [{{name: predicates}}, {plugins}]\n")
    policy, warnings = load_policy([str(path)])
    assert warnings == []
    return policy


@pytest.mark.parametrize(
    ("size", "topology", "expected"),
    [
        pytest.param(2, hard(1), {"b": 2}, id="the fullest rack that holds it"),
        pytest.param(3, hard(3), {"a": 3}, id="the lowest tier, not the highest allowed"),
        pytest.param(4, hard(1), {}, id="too large for a rack"),
        pytest.param(4, hard("rack"), {}, id="too large for a tier by name"),
        pytest.param(4, hard("spine"), {"a": 3, "b": 1}, id="in as few racks as can be"),
        pytest.param(6, hard(2), {}, id="too large for a spine"),
        pytest.param(6, SOFT, {"a": 3, "b": 2, "c": 1}, id="soft goes as high as it must"),
        pytest.param(2, SOFT, {"b": 2}, id="and no higher"),
        pytest.param(7, {"mode": "hard"}, {}, id="hard with no limit still needs one HyperNode"),
        pytest.param(7, SOFT, {"a": 3, "b": 2, "c": 1, "l": 1}, id="soft may use nodes that are in none"),
        pytest.param(1, hard("shelf"), {}, id="a tier that does not exist"),
    ],
)
def test_choice_of_domain(size, topology, expected):
    driver = Driver(*network({"a": 3, "b": 2}, {"c": 1}), node("loose", 1), *close_gang("job", size, topology))

    assert racks(driver.settle()) == expected


def test_a_domain_that_holds_the_surplus_too_is_preferred():
    driver = Driver(*network({"a": 3, "b": 2}), *close_gang("job", 3, hard(1), min_member=1))

    assert racks(driver.settle()) == {"a": 3}


@pytest.mark.parametrize("topology", [hard(2), SOFT], ids=["hard", "soft"])
def test_a_job_starts_under_the_spine_that_holds_its_surplus(topology):
    driver = Driver(*network({"a": 2, "b": 1}, {"c": 2, "d": 2}), *close_gang("job", 4, topology, min_member=2))

    assert racks(driver.settle()) == {"c": 2, "d": 2}


@pytest.mark.parametrize("min_member", [0, 1, 2])
def test_surplus_pods_stay_in_the_domain(min_member):
    driver = Driver(*network({"a": 2, "b": 2}), *close_gang("job", 4, hard(1), min_member=min_member))

    assert racks(driver.settle()) == {"a": 2}
    assert "2 node(s) were outside the job's network domain" in driver.why_waiting("job-3")[1]
    assert driver.explain("job-3").feasible == []


def test_hard_holds_without_the_gang_or_topology_plugin(tmp_path):
    policy = configured(tmp_path, "{name: nodeorder}")
    driver = Driver(*network({"a": 2, "b": 2}), *close_gang("job", 4, hard(1)), policy=policy)

    assert racks(driver.settle()) == {"a": 2}


@pytest.mark.parametrize("restarted", [False, True])
def test_a_replacement_waits_for_room_in_its_domain(restarted):
    driver = Driver(*network({"a": 2, "b": 2}), *close_gang("job", 2, hard(1)))
    assert driver.settle() == {"job-0": "a1", "job-1": "a2"}
    driver.delete("Pod", "job-1")
    driver.apply(*busy("a2"), member("job", "job-2"))
    if restarted:
        driver = Driver(*driver.objects.values())

    assert driver.settle() == {}
    driver.delete("Pod", "on-a2")
    assert driver.settle() == {"job-2": "a2"}


def test_a_waiting_gang_does_not_hold_up_its_like_with_another_limit():
    driver = Driver(*network({"a": 1, "b": 1}), *close_gang("first", 2, hard(1)), *close_gang("second", 2, hard(2)))

    assert sorted(driver.settle()) == ["second-0", "second-1"]


@pytest.mark.parametrize(
    "selector",
    [{"labelMatch": {"matchLabels": {"rack": "x"}}}, {"regexMatch": {"pattern": "^x"}}],
    ids=["label", "regex"],
)
def test_a_gang_wakes_when_the_network_changes(selector):
    driver = Driver(node("x1", 1, labels={"rack": "x"}), node("other", 1), *close_gang("job", 2, hard(1)))
    assert driver.settle() == {}
    assert why(driver, "job").message.endswith("No HyperNode holds any node.")
    driver.apply(hyper_node("x", 1, selectors=[selector]))
    assert driver.settle() == {}

    driver.apply(node("x2", 1, labels={"rack": "x"}))
    assert racks(driver.settle()) == {"x": 2}


def test_a_gang_wakes_when_only_a_hyper_node_or_a_label_changes():
    selectors = [{"labelMatch": {"matchLabels": {"rack": "x"}}}]
    driver = Driver(node("n1", 2, labels={"rack": "x"}), node("n2", 2), *close_gang("small", 2, hard(1)))
    assert driver.settle() == {}
    driver.apply(hyper_node("x", 1, selectors=selectors), *close_gang("later", 2, hard(1)))
    assert set(driver.settle().values()) == {"n1"}

    driver.patch("Node", "n2", metadata={"labels": {"rack": "x"}})
    assert set(driver.settle().values()) == {"n2"}


def test_a_loop_of_hyper_nodes_or_a_missing_member_stops_nothing():
    loop = hyper_node("p", 2, children=["q", "gone"], nodes=["n1"]), hyper_node("q", 2, children=["p"], nodes=["n2"])
    driver = Driver(node("n1", 1), node("n2", 1), *loop, *close_gang("job", 2, hard(2)))

    assert len(driver.settle()) == 2


def test_the_domain_is_recorded():
    driver = Driver(*network({"a": 1, "b": 1}), *close_gang("job", 2, SOFT))
    driver.report()
    driver.report()

    assert driver.objects["PodGroup", "job"]["metadata"]["annotations"] == {ALLOCATED_ANNOTATION: "spine-ab"}


def test_explain_says_how_near_the_best_domain_came():
    driver = Driver(*network({"a": 2, "b": 4}), *busy("b1"), *close_gang("job", 4, hard(1)))

    explanation = why(driver, "job")

    assert (explanation.fits, explanation.blocked_by) == (3, ("nodes",))
    assert explanation.message == (
        "Its pods must share a HyperNode of tier 1 or lower. The best, HyperNode b (tier 1), has room for 3 of the 4 "
        "pods that must start together. For the next, 0/6 nodes are available: 2 node(s) were outside the job's "
        "network domain, 4 Insufficient cpu."
    )


def test_each_subgroup_gets_a_domain_inside_the_jobs():
    cluster = network({"a": 3, "b": 1}, {"c": 2, "d": 3})
    binds = Driver(*cluster, *parted_gang("job", 2, 2, hard(1), job=hard(2))).settle()

    assert (racks(binds, "job-0"), racks(binds, "job-1")) == ({"c": 2}, {"d": 2})


def test_too_few_subgroups_start_none():
    driver = Driver(*network({"a": 3, "b": 1}), *parted_gang("job", 2, 2, hard(1), min_member=1))

    assert driver.settle() == {}
    assert "Subgroup workers/1 has room for 1 of its 2 pods" in why(driver, "job").message


def test_a_surplus_subgroup_starts_whole_or_not_at_all():
    driver = Driver(*(node(f"n{index}", 1) for index in range(5)), *parted_gang("job", 3, 2, least=1))
    assert sorted(driver.settle()) == ["job-0-0", "job-0-1", "job-1-0", "job-1-1"]
    assert "Subgroup workers/2 has room for 1 of its 2 pods" in driver.why_waiting("job-2-1")[1]

    driver.apply(node("n5", 1))
    assert sorted(driver.settle()) == ["job-2-0", "job-2-1"]


@pytest.mark.parametrize(("least", "reason"), [(1, "Subgroup workers/1 has only 1 of the 2"), (2, "1 of the 2 subg")])
def test_a_subgroup_waits_for_all_its_pods(least, reason):
    *objects, last = parted_gang("job", 2, 2, least=least, min_member=2)
    driver = Driver(node("n1", 4), *objects)
    assert "job-1-0" not in driver.settle()
    assert reason in driver.why_waiting("job-1-0")[1]

    driver.apply(last)
    assert {"job-1-0", "job-1-1"} <= driver.settle().keys()


def test_a_replacement_stays_with_its_subgroup():
    driver = Driver(*network({"a": 2, "b": 3}), *parted_gang("job", 2, 2, hard(1)))
    assert racks(driver.settle(), "job-0") == {"a": 2}
    driver.delete("Pod", "job-0-1")
    driver.apply(*busy("a2"), member("job", "job-0-2", labels={PART: "0"}))

    assert driver.settle() == {}
    driver.delete("Pod", "on-a2")
    assert driver.settle() == {"job-0-2": "a2"}


def test_members_that_succeeded_before_their_group_was_seen_count_for_their_subgroup():
    group, first, second = parted_gang("job", 1, 2)
    first |= {"status": {"phase": "Succeeded"}}

    assert Driver(node("n1", 1), first, second, group).settle() == {"job-0-1": "n1"}


def test_a_large_pod_outside_the_subgroups_is_not_crowded_out():
    objects = parted_gang("job", 1, 2, min_member=3)
    driver = Driver(node("large", 8), node("small", 2), *objects, member("job", "launcher-9", 8))

    assert driver.settle() == {"launcher-9": "large", "job-0-0": "small", "job-0-1": "small"}


@pytest.mark.parametrize("residents", [(), ("b1", "b2", "b3", "b4")], ids=["idle", "by preemption"])
def test_small_subgroups_do_not_break_up_the_rack_that_a_large_one_needs(residents):
    policies = [
        {"name": key, "matchLabelKeys": [key], "subGroupSize": size, "networkTopology": hard(1)}
        for key, size in (("pair", 2), ("triple", 3))
    ]
    labels = [{"pair": "0"}] * 2 + [{"pair": "1"}] * 2 + [{"triple": "0"}] * 3
    pods = [member("job", f"job-{index}", labels=each, priority=100) for index, each in enumerate(labels)]
    driver = Driver(priority_class("urgent", 100), *network({"a": 3, "b": 4}), *busy(*residents))
    driver.apply(pod_group("job", 7, subGroupPolicy=policies, **URGENT), *pods)
    for _ in range(3):
        vacate(driver, evicted(driver))
    driver.settle()

    assert "".join(driver.objects["Pod", f"job-{index}"]["spec"]["nodeName"][0] for index in range(7)) == "bbbbaaa"


def test_a_pod_outside_the_subgroups_does_not_break_up_their_only_rack():
    objects = parted_gang("job", 1, 2, hard(1), least=0, min_member=3)
    binds = Driver(*network({"a": 2, "b": 1}), member("job", "driver-0"), *objects).settle()

    assert (racks(binds, "job"), racks(binds, "driver")) == ({"a": 2}, {"b": 1})


def test_a_failed_trial_in_one_tier_does_not_hide_the_room_in_the_next(tmp_path):
    objects = parted_gang("job", 3, 2, hard(1), job=hard(3), least=0, min_member=6)
    driver = Driver(*network({"a": 3, "b": 3}, {"c": 2, "d": 1}), policy=configured(tmp_path, "{name: gang}"))
    driver.apply(*close_gang("earlier", 1, hard(1)))
    assert racks(driver.settle()) == {"d": 1}
    driver.apply(*objects)

    assert racks(driver.settle()) == {"a": 2, "b": 2, "c": 2}


def test_a_subgroup_that_no_rack_holds_whole_starts_in_the_roomiest():
    policy = {"name": "workers", "matchLabelKeys": [PART], "networkTopology": hard(1)}
    pods = [member("job", f"job-{index}", labels={PART: "0"}) for index in range(3)]
    driver = Driver(*network({"a": 2, "b": 1}), pod_group("job", 2, subGroupPolicy=[policy]), *pods)

    assert racks(driver.settle()) == {"a": 2}


def test_a_policy_without_keys_matches_nothing():
    group = pod_group("job", 1, subGroupPolicy=[{"name": "all", "subGroupSize": 2}])

    assert Driver(node("n1"), group, member("job", "job-0")).settle() == {"job-0": "n1"}


@pytest.mark.parametrize(
    ("residents", "expected"),
    [
        pytest.param(busy("a1", "a2", "b1", "c1", "c2"), ["b1"], id="the fewest victims"),
        pytest.param(busy("a1", "b1", priority=5) + busy("c1", "c2"), ["c1", "c2"], id="the lowest priority"),
        pytest.param(busy("a1", "b1", "c1", priority=500) + busy("a2", "b2"), [], id="none if no domain clears"),
    ],
)
def test_preemption_clears_the_cheapest_domain(residents, expected):
    driver = Driver(priority_class("urgent", 100), *network({"a": 2, "b": 2, "c": 2}), *residents)
    driver.apply(*close_gang("job", 2, hard(1), group=URGENT, priority=100))

    assert evicted(driver) == expected
    assert evicted(driver) == []
    vacate(driver, expected)
    assert racks(driver.settle()) == ({expected[0][0]: 2} if expected else {})


@pytest.mark.parametrize("least", [1, 2])
def test_preemption_clears_a_domain_for_each_subgroup(least):
    driver = Driver(priority_class("urgent", 100), *network({"a": 2, "b": 2, "c": 2}), *busy("a1", "a2", "b1", "c2"))
    driver.apply(*parted_gang("job", 2, 2, hard(1), job=hard(2), least=least, group=URGENT, priority=100))

    gone, binds = [], {}
    for _ in range(3):
        gone += evicted(driver)
        vacate(driver, gone)
        binds |= driver.step(limit=1)
    binds |= driver.settle()

    assert sorted(gone) == ["b1", "c2"]
    placed = {name: each["spec"]["nodeName"] for (_, name), each in driver.objects.items() if name.startswith("job-")}
    assert (racks(placed, "job-0"), racks(placed, "job-1")) == ({"b": 2}, {"c": 2})


def test_a_replacement_preempts_only_in_its_domain():
    driver = Driver(priority_class("urgent", 100), *network({"a": 2, "b": 1}), *busy("b1"), *busy("a2", priority=5))
    group, first, second = close_gang("job", 2, hard(1), min_member=1, group=URGENT, priority=100)
    first["spec"]["nodeName"] = "a1"
    driver.apply(group, first, second)

    assert evicted(driver) == ["a2"]


def test_eviction_takes_no_gang_below_its_subgroups_without_taking_it_whole():
    driver = Driver(*network({"a": 2}), *parted_gang("job", 1, 2, min_member=1))
    driver.settle()
    driver.apply(pod("urgent", priority=100))

    assert evicted(driver) == ["a1", "a2"]


@pytest.mark.parametrize(("enabled", "expected"), [("true", "b2"), ("false", "a1")])
def test_the_plugin_packs_other_pods_into_the_fullest_domain(tmp_path, enabled, expected):
    plugin = f"{{name: network-topology-aware, arguments: {{hypernode.binpack.normal-pod.enable: {enabled}}}}}"
    driver = Driver(*network({"a": 2, "b": 2}), *busy("b1"), pod("web"), policy=configured(tmp_path, plugin))

    assert driver.settle() == {"web": expected}


def test_eviction_takes_a_surplus_subgroup_whole():
    driver = Driver(*network({"a": 2, "b": 2}), *parted_gang("job", 2, 2, hard(1), least=1))
    driver.settle()
    driver.apply(pod("urgent", priority=100))

    assert evicted(driver) == ["a1", "a2"]


def test_reclaim_clears_a_domain(tmp_path):
    path = tmp_path / "volcano.yaml"
    path.write_text(
        "actions: allocate, reclaim\ntiers: [{plugins: [{name: gang}, {name: predicates}, {name: proportion}]}]"
    )
    queues = [
        manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec={"weight": 1}) for name in ("default", "ml")
    ]
    cluster = network({"a": 2, "b": 2})
    driver = Driver(*queues, *cluster, *busy("a1", "a2", "b1"), policy=load_policy([str(path)])[0])
    driver.apply(*close_gang("job", 2, hard(1), group={"queue": "ml"}))

    assert evicted(driver) == ["b1"]
    vacate(driver, ["b1"])
    assert racks(driver.settle()) == {"b": 2}


@pytest.mark.parametrize("seed", range(25))
def test_limits_hold_and_no_gang_is_overlooked_as_jobs_come_and_go(seed):
    rng = random.Random(seed)
    driver = Driver(priority_class("urgent", 100), *network({"a": 2, "b": 3}, {"c": 2, "d": 1}, cpu=2))
    spine_of = {"a": 0, "b": 0, "c": 1, "d": 1}

    def settle():
        for _ in range(100):
            effects = driver.engine.run(driver.now)
            driver.perform(effects)
            gone = [each.pod.name for each in effects if isinstance(each, Evict)]
            driver.delete("Pod", *(name for name in gone if ("Pod", name) in driver.objects))
            if not effects and not driver.engine.busy:
                return
        pytest.fail("the engine never rests")

    for step in range(14):
        standing = {"group": URGENT, "priority": 100} if rng.random() < 0.3 else {}
        pods = [name for kind, name in driver.objects if kind == "Pod"]
        if pods and rng.random() < 0.3:
            driver.delete("Pod", *rng.sample(pods, min(len(pods), 3)))
        elif rng.random() < 0.5:
            size = rng.randint(1, 5)
            shape = {"min_member": rng.randint(1, size), "cpu": rng.randint(1, 2)}
            driver.apply(*close_gang(f"rack{step}", size, hard(1), **shape, **standing))
        else:
            shape = {"job": hard(2), "least": rng.randint(1, 2), "cpu": rng.randint(1, 2)}
            driver.apply(*parted_gang(f"parts{step}", 3, 2, hard(1), **shape, **standing))
        settle()
        driver.now += 600  # the room of a deleted member is kept meanwhile
        settle()
        driver.report()
        in_racks, in_spines = defaultdict(set), defaultdict(set)
        for (kind, name), each in driver.objects.items():
            if kind == "Pod" and (where := each["spec"].get("nodeName")):
                in_racks[name.rpartition("-")[0]].add(where[0])
                in_spines[name.partition("-")[0]].add(spine_of[where[0]])
        assert all(len(used) == 1 for used in (*in_racks.values(), *in_spines.values()))
        assert Driver(*driver.objects.values()).step() == []
