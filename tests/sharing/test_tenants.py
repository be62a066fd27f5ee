"""What one tenant writes takes nothing from another. `docs/tenants.md` lists the same fields."""

import pytest

from pumice.api.effects import RecordEvent
from tests.support import kueue, manifests, yunikorn
from tests.support.cli import explain, simulate
from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, manifest, member, node, pod_group
from tests.support.sharing import CLASSES, QUEUE, budget, evicted, job, losses, pod, queue, running, starts, tiers

PROTECTED = {"volcano.sh/preemptable": "false"}
CAPACITY = tiers("preempt, reclaim", ["conformance", "cdp", "sla"], ["capacity"])
HALVES = [node("n1", 4), node("n2", 4), queue("a", deserved=4), queue("b", deserved=4), *CLASSES]


def quota(hard, operator="In", values=("high",), namespace="default"):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    spec = {"hard": hard, "scopeSelector": {"matchExpressions": [scope]}}
    return manifest("v1", "ResourceQuota", f"{namespace}/classes", spec=spec)


def later(obj, at):
    notes = obj["metadata"].get("annotations", {}) | {"sim.pumice/submit-at": at}
    return obj | {"metadata": obj["metadata"] | {"annotations": notes}}


def members(group, count, cpu, notes=None, **keywords):
    notes = {GROUP_ANNOTATION: group} | (notes or {})
    return [pod(f"{group}-{index}", cpu, notes=notes, **keywords) for index in range(count)]


class TestGroupPriority:
    FULL = (node("n1", 4), *CLASSES, pod("prod/old", 4, "mid"))

    @pytest.mark.parametrize(
        ("quotas", "victims"),
        [
            pytest.param([], ["old"], id="no quota"),
            pytest.param([quota({"pods": "0"})], [], id="no pod may have the class"),
            pytest.param([quota({"count/pods": "1"})], [], id="fewer pods than it has"),
            pytest.param([quota({"requests.cpu": "3"})], [], id="less than it requests"),
            pytest.param([quota({"pods": "2", "cpu": "4"})], ["old"], id="just enough"),
            pytest.param([quota({"requests.nvidia.com/gpu": "0"})], ["old"], id="none of what it does not request"),
            pytest.param([quota({"pods": "0"}, "NotIn", ["low"])], [], id="only its pods' class is allowed"),
            pytest.param([quota({"pods": "2"}, "In", ["low", "high"])], ["old"], id="its pods are counted anyway"),
            pytest.param([quota({"pods": "0"}, values=["mid"])], ["old"], id="another class"),
            pytest.param([quota({"pods": "0"}, namespace="other")], ["old"], id="another namespace"),
        ],
    )
    def test_a_job_has_a_class_only_if_the_quotas_would_allow_it_to_its_pods(self, quotas, victims):
        new = job("new", 2, 2, "high", at="1m", priorityClassName="low")

        assert evicted(simulate([*self.FULL, *quotas, new])) == victims

    @pytest.mark.parametrize(("of_pods", "victims"), [("low", []), ("system-node-critical", ["old"])])
    def test_a_job_has_a_system_class_only_if_its_pods_do(self, of_pods, victims):
        new = job("new", 2, 2, "system-node-critical", at="1m", priorityClassName=of_pods)

        assert evicted(simulate([*self.FULL, new])) == victims

    def test_a_refused_job_ranks_as_its_highest_pod(self):
        new = job("new", 2, 2, "system-node-critical", at="1m", priorityClassName="high")

        assert evicted(simulate([*self.FULL, new])) == ["old"]

    @pytest.mark.parametrize("stated", [{"priorityClassName": "high"}, {"priority": 5000}, {"priority": 2_000_001_000}])
    def test_kubernetes_own_group_is_held_to_the_same(self, stated):
        spec = {"schedulingPolicy": {"gang": {"minCount": 1}}} | stated
        group = manifest("scheduling.k8s.io/v1alpha2", "PodGroup", "new", spec=spec)
        new = manifests.pod("new-0", 4, priority=10, schedulingGroup={"podGroupName": "new"})
        old = manifests.pod("old", 4, priority=100, nodeName="n1")
        driver = Driver(node("n1", 4), *CLASSES, quota({"pods": "0"}), old, group, new)

        driver.settle()

        assert driver.evicted == []

    def test_one_event_says_why_and_the_class_counts_once_the_quota_goes(self):
        old = manifests.pod("old", 4, priority=100, nodeName="n1")
        new = pod_group("new", 1, priorityClassName="high"), member("new", "new-0", 4, priority=10)
        driver = Driver(node("n1", 4), *CLASSES, old, *new, quota({"pods": "0"}))

        def events():
            driver.settle()
            return [each.message for each in driver.engine.report(driver.now) if isinstance(each, RecordEvent)]

        assert events() == [
            "It ranks as its highest pod, not at priority 1000: "
            "ResourceQuota classes would not allow its pods the class high."
        ]
        driver.apply(member("new", "new-1", 4, priority=10))
        assert (events(), driver.evicted) == ([], [])
        driver.delete("ResourceQuota", "classes")
        assert (events(), driver.evicted) == ([], ["old"])

    @pytest.mark.parametrize(("hard", "preemption"), [("0", None), ("2", {"victims": ["prod/old"]})])
    def test_explain_judges_a_job_that_has_no_pods_yet_the_same(self, hard, preemption):
        objects = [node("n1", 4), *CLASSES, pod("prod/old", 4, "mid", on="n1"), quota({"pods": hard})]
        new = job("new", 2, 2, "high", priorityClassName="low")

        [answer] = explain([*objects, new], "job/default/new")["jobs"]

        assert answer["preemption"] == preemption


class TestGrowth:
    """`guest` runs on n1 beside `prod`, whose queue goes first and has a pod waiting. Then room comes free."""

    @pytest.fixture
    def driver(self):
        queues = queue("prod", priority=100), queue("guest")
        guest = pod_group("guest", 2, queue="guest"), member("guest", "guest-0", 1), member("guest", "guest-1", 1)
        driver = Driver(node("n1", 6), *queues, *guest, pod("prod-0", 4, queue="prod"))
        assert len(driver.settle()) == 3
        return driver

    def test_a_gang_that_lost_a_member_goes_before_all_queues(self, driver):
        driver.delete("Pod", "guest-1")
        driver.apply(pod("prod-1", 1, queue="prod"), member("guest", "guest-2", 1))

        assert driver.settle() == {"guest-2": "n1"}

    def test_a_larger_pod_is_no_replacement(self, driver):
        driver.delete("Pod", "guest-1", "prod-0")
        driver.apply(pod("prod-1", 4, queue="prod"), member("guest", "guest-2", 4))

        assert driver.settle() == {"prod-1": "n1"}

    @pytest.mark.parametrize("how", ["raised", "made again", "another group"])
    def test_a_gang_with_a_higher_minimum_waits_its_turn(self, driver, how):
        name = "next" if how == "another group" else "guest"
        if how == "made again":
            driver.delete("PodGroup", "guest")
        driver.apply(pod_group(name, 3, queue="guest"))
        for each in ("guest-0", "guest-1"):
            driver.patch("Pod", each, metadata={"annotations": {GROUP_ANNOTATION: name}})
        driver.delete("Pod", "prod-0")
        driver.apply(pod("prod-1", 4, queue="prod"), member(name, "guest-2", 4))

        assert driver.settle() == {"prod-1": "n1"}
        driver.delete("Pod", "prod-1")
        assert driver.settle() == {"guest-2": "n1"}


class TestProtectedWork:
    OWED = job("owed", 1, 4, queue="b", at="5m")

    @pytest.mark.parametrize(
        "greedy",
        [
            pytest.param([pod(f"g-{index}", 4, queue="a", notes=PROTECTED) for index in range(2)], id="pods"),
            pytest.param([pod(f"g-{index}", 4, queue="a", labels=PROTECTED) for index in range(2)], id="by label"),
            pytest.param([job("g", 2, 4, minimum=1, queue="a", notes=PROTECTED)], id="an elastic job"),
        ],
    )
    def test_it_stays_within_its_queues_share(self, greedy):
        result = simulate([*HALVES, *greedy, self.OWED], config=CAPACITY)

        assert (running(result), evicted(result)) == ({"g": 1, "owed": 1}, [])

    def test_one_protected_member_counts_for_its_whole_gang(self):
        chief = pod("g-chief", 1, notes={GROUP_ANNOTATION: "g"} | PROTECTED)
        objects = [*HALVES, pod_group("g", 3, queue="a"), chief, *members("g", 2, 3), self.OWED]

        assert running(simulate(objects, config=CAPACITY)) == {"owed": 1}

    def test_the_executors_of_a_protected_driver_borrow_and_give_back(self):
        chief = pod("g-driver", 1, notes={GROUP_ANNOTATION: "g"} | PROTECTED)
        objects = [*HALVES, pod_group("g", 1, queue="a"), chief, *members("g", 7, 1, at="1s")]

        assert running(simulate(objects, config=CAPACITY)) == {"g": 8}
        assert running(simulate([*objects, job("owed", 4, 1, queue="b", at="5m")], config=CAPACITY))["owed"] == 4

    def test_it_starts_when_other_protected_work_ends_and_is_told_why_until_then(self):
        pods = [pod("first", 4, queue="a", notes=PROTECTED, run_for="1h"), pod("next", 4, queue="a", notes=PROTECTED)]

        early = simulate([*HALVES, *pods], config=CAPACITY, until="1m")

        [waiting] = [each for each in early["objects"] if each["metadata"]["name"] == "next"]
        [condition] = waiting["status"]["conditions"]
        assert (condition["reason"], condition["message"]) == (
            "WaitingForQueue",
            "It needs 4 cpu, and the work in queue a that is not preemptable, and so may not borrow, is at 4 of 4 cpu.",
        )
        assert starts(simulate([*HALVES, *pods], config=CAPACITY)) == {"first": 0, "next": 3600}

    def test_a_queue_that_deserves_nothing_runs_none(self):
        assert running(simulate([*HALVES, pod("g", 1, notes=PROTECTED)], config=CAPACITY)) == {}

    @pytest.mark.parametrize("config", [tiers("preempt", [], ["capacity"]), tiers("reclaim", [], ["proportion"])])
    def test_it_has_no_limit_without_reclaim_or_a_stated_share(self, config):
        assert running(simulate([*HALVES, job("g", 2, 4, queue="a", notes=PROTECTED)], config=config)) == {"g": 2}

    @pytest.mark.parametrize("marked", ["pods", "one member", "the group"])
    @pytest.mark.parametrize("minimum", [1, 2])
    def test_a_mark_that_is_added_on_borrowed_room_does_not_keep_it(self, marked, minimum):
        group, pods = pod_group("g", minimum, queue="a"), members("g", 2, 4)
        changes = members("g", 2 if marked == "pods" else 1, 4, PROTECTED, at="1m")
        if marked == "the group":
            changes = [later(group | {"metadata": {"name": "g", "annotations": PROTECTED}}, "1m")]

        assert starts(simulate([*HALVES, group, *pods, *changes, self.OWED], config=CAPACITY))["owed"] == 300

    def test_a_mark_that_is_added_within_the_share_protects(self):
        pods = [pod("old", 4, "low", queue="a"), pod("old", 4, "low", queue="a", notes=PROTECTED, at="1m")]
        others = pod("other", 4, queue="b"), pod("new", 4, "high", queue="a", at="2m")

        assert evicted(simulate([*HALVES, *pods, *others], config=CAPACITY)) == []

    def test_what_already_runs_above_the_share_is_left_alone(self):
        pods = [pod(f"g-{on}", 4, queue="a", on=on, notes=PROTECTED) for on in ("n1", "n2")]

        assert evicted(simulate([*HALVES, *pods, self.OWED], config=CAPACITY)) == []

    def test_it_stays_within_a_yunikorn_guarantee(self):
        config = yunikorn.queues_yaml(yunikorn.queue("a", guaranteed=4), yunikorn.queue("b", guaranteed=4))
        apps = yunikorn.app("g", "root.a", 2, 4, notes=PROTECTED), yunikorn.app("owed", "root.b", 1, 4, at=60)

        played = yunikorn.Played(config, node("n1", 4), node("n2", 4), *apps)

        assert (played.running("g"), played.running("owed")) == (1, 1)


@pytest.mark.parametrize(("cooldown", "start"), [("10m", 600), ("9999h", 3600)])
def test_a_cooldown_keeps_borrowed_room_for_an_hour_at_most(cooldown, start):
    greedy = job("g", 2, 4, minimum=1, queue="a", notes={"volcano.sh/cooldown-time": cooldown})

    result = simulate([*HALVES, greedy, job("owed", 1, 4, queue="b", at="1m")], config=CAPACITY)

    assert (starts(result)["owed"], losses(result)) == (start, {"g": 1})


@pytest.mark.parametrize(
    ("arguments", "first"),
    [
        pytest.param({}, "owed", id="its own time"),
        pytest.param({"sla-waiting-time": "9h"}, "owed", id="its own time, before the plugin's"),
        pytest.param({"sla-waiting-time": "30m"}, "keen", id="the plugin's time"),
    ],
)
def test_a_job_cannot_hurry_itself_into_room_that_another_queue_is_owed(arguments, first):
    config = tiers("backfill", [{"name": "sla", "arguments": arguments}], ["capacity"])
    greedy = pod("long", 4, queue="a"), pod("short", 4, queue="a", run_for="1h")
    keen = pod("keen", 4, queue="a", at="1m", notes={"sla-waiting-time": "1s"})

    result = simulate([node("n1", 8), *HALVES[2:], *greedy, keen, pod("owed", 4, queue="b", at="50m")], config=config)

    assert starts(result) == {"long": 0, "short": 0, first: 3600}


@pytest.mark.parametrize(
    "greedy",
    [
        pytest.param([job("g", 2, 4, "high", minimum=1, queue="a")], id="a high priority"),
        pytest.param(
            [pod_group("g", 1, queue="a"), *members("g", 2, 4, {"volcano.sh/task-priority": "2000000000"})],
            id="a high task priority",
        ),
        pytest.param([job("g", 2, 4, queue="a")], id="a minimum that takes in what it borrowed"),
        pytest.param([pod_group("g", 1, queue="a"), *members("g", 2, 4, {QUEUE: "b"})], id="another queue on its pods"),
        pytest.param(
            [job("g", 2, 4, minimum=1, queue="a", labels={"app": "g"}), budget("g", {"app": "g"}, maxUnavailable=0)],
            id="a budget that allows nothing",
        ),
    ],
)
def test_borrowed_room_comes_back_in_spite_of(greedy):
    result = simulate([*HALVES, *greedy, job("owed", 1, 4, "low", queue="b", at="1m")], config=CAPACITY)

    assert starts(result)["owed"] == 60


@pytest.mark.parametrize("claim", [{"status": {"phase": "Running"}}, {"spec": {"minMember": 2, "queue": "a"}}])
def test_a_group_that_gets_round_admission_is_still_held_to_its_queues_limit(claim):
    group = pod_group("g", 2, queue="a", minResources={"cpu": "8"}) | claim
    driver = Driver(node("n1", 8), queue("a", capability=4), group, member("g", "g-0", 4), member("g", "g-1", 4))

    assert driver.settle() == {}


def test_a_pod_cannot_join_a_group_in_another_namespace():
    theirs = pod_group("prod/train", 1, queue="b")
    pods = [
        pod(f"guest/p{index}", notes={GROUP_ANNOTATION: name}) for index, name in enumerate(["train", "prod/train"])
    ]

    assert running(simulate([*HALVES, theirs, *pods], config=CAPACITY)) == {}


def test_a_pod_cannot_join_an_application_in_another_namespace():
    queues = yunikorn.queue("prod", submitacl="alice"), yunikorn.queue("guest", submitacl="*", max=1)
    config = yunikorn.queues_yaml(*queues, root={"submitacl": ""})
    theirs = yunikorn.app("prod/train", "root.prod", user="alice")
    own = yunikorn.app("guest/train", "root.guest", 3, first=1, at=10, user="bob")

    assert yunikorn.Played(config, node("n1", 8), theirs, own).running() == 2


def test_a_running_pod_does_not_leave_kueues_default_queue_by_naming_a_missing_one():
    team = kueue.cluster_queue("team", {"any": {"cpu": 4}})
    queues = [kueue.flavor("any"), team, kueue.local_queue("default", "team")]
    renamed = pod("first", 4, at="1m")
    renamed["metadata"]["labels"] = {kueue.QUEUE_NAME: "missing"}

    result = simulate([node("n", 8), *queues, pod("first", 4), renamed, pod("second", 4, at="1h")])

    assert running(result) == {"first": 1}
