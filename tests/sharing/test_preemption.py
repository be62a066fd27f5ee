"""Who is evicted for whom within a queue."""

from collections import Counter

import pytest

from pumice.api.effects import Evict, Failure
from tests.support import manifests
from tests.support.cli import simulate
from tests.support.configs import kube, point, volcano
from tests.support.driver import Driver
from tests.support.manifests import HOST, node
from tests.support.sharing import CLASSES, budget, evicted, job, job_of, losses, pod, queue, running, starts, tiers
from tests.support.timelines import final, workload
from tests.support.topology import close_gang, hard, network

PREEMPT = tiers("preempt")
WEB = {"app": "web"}


def play(*objects, config=PREEMPT):
    return simulate([*CLASSES, *objects], config=config)


def urgent(cpu=4, **keywords):
    return pod("urgent", cpu, "high", at="1m", **keywords)


def test_an_eviction_says_why_and_for_whom():
    result = play(node("n1"), pod("old", 4, "low"), urgent())

    [event] = [each for each in result["events"] if each["type"] == "Evicted"]
    assert (event["name"], event["node"], event["time"], event["reason"]) == ("old", "n1", 60, "Preempted")
    assert event["for"] == {"kind": "Pod", "namespace": "default", "name": "urgent"}


@pytest.mark.parametrize(
    "old",
    [
        pytest.param(pod("old", 4, "high"), id="of equal priority"),
        pytest.param(pod("old", 4, "low", queue="other"), id="in another queue"),
        pytest.param(pod("old", 4, "low", notes={"volcano.sh/preemptable": "false"}), id="annotated not preemptable"),
        pytest.param(pod("old", 4, "low", labels={"volcano.sh/preemptable": "false"}), id="labelled not preemptable"),
        pytest.param(pod("old", 4, "low", notes={"volcano.sh/preemptable": "nope"}), id="with an unreadable word"),
        pytest.param(job("old", 1, 4, "low", notes={"volcano.sh/preemptable": "false"}), id="whose job opts out"),
        pytest.param(pod("kube-system/old", 4, "low"), id="in kube-system, whichever tier says so"),
    ],
)
def test_no_victim_is_a_pod(old):
    result = play(node("n1"), queue("other"), old, urgent(), config=tiers("preempt", second=["conformance"]))

    assert running(result) == {"old": 1}


def test_without_conformance_kube_system_is_like_any_namespace():
    assert evicted(play(node("n1"), pod("kube-system/old", 4, "low"), urgent())) == ["old"]


@pytest.mark.parametrize(
    "polite",
    [
        pytest.param(pod("urgent", 4, "polite", at="1m"), id="a pod of that class"),
        pytest.param(job("urgent", 1, 4, "polite", at="1m"), id="a Job of that class"),
    ],
)
def test_preemption_policy_never_goes_first_but_evicts_nobody(polite):
    never = manifests.priority_class("polite", 5000, preemptionPolicy="Never")

    result = play(never, node("n1"), pod("old", 4, "low", run_for="5m"), pod("next", 4, "low", at="30s"), polite)

    assert (evicted(result), starts(result)) == ([], {"old": 0, "urgent": 300})


@pytest.mark.parametrize(
    ("config", "victims"),
    [
        pytest.param(None, ["old"], id="no configuration"),
        pytest.param(tiers("backfill"), [], id="no preempt action"),
        pytest.param(tiers("gangpreempt"), ["old"], id="gangpreempt"),
        pytest.param(tiers("preempt", gang="gang"), ["old"], id="gang's guard does not cover a lone pod"),
        pytest.param(kube({"plugins": {"postFilter": point(["DefaultPreemption"])}}), ["old"], id="DefaultPreemption"),
        pytest.param(kube({"plugins": {"postFilter": point(disabled=["*"])}}), [], id="no postFilter"),
        pytest.param(kube({"plugins": {"multiPoint": point(disabled=["DefaultPreemption"])}}), [], id="disabled"),
    ],
)
def test_the_configuration_says_whether_priority_preempts(config, victims):
    assert evicted(play(node("n1"), pod("old", 4, "low"), urgent(), config=config)) == victims


def test_disabling_default_preemption_affects_only_that_profile():
    gentle = {"schedulerName": "gentle", "plugins": {"postFilter": point(disabled=["DefaultPreemption"])}}
    pods = pod("a", 4, "high", at="1m", schedulerName="gentle"), pod("b", 4, "high", at="1m")

    result = play(node("n1"), pod("old", 4, "low"), *pods, config=kube({"schedulerName": "default-scheduler"}, gentle))

    assert running(result) == {"b": 1}


@pytest.mark.parametrize(
    ("arguments", "lost"),
    [
        pytest.param({}, {"old": 4}, id="whole gangs by default"),
        pytest.param({"allowWholeBundle": False}, {}, id="only surplus without allowWholeBundle"),
    ],
)
def test_gangpreempt_takes(arguments, lost):
    config = tiers("gangpreempt", gang="gang", configurations=[{"name": "gangpreempt", "arguments": arguments}])

    assert losses(play(node("n1"), job("old", 4, 1, "low", minimum=3), urgent(2), config=config)) == lost


def test_a_surplus_pod_goes_before_a_whole_gang():
    result = play(node("n1"), job("rigid", 2, 1, "low"), job("elastic", 2, 1, "low", minimum=1), urgent(1))

    assert evicted(result) == ["elastic-w-1"]


def test_a_gang_spares_an_earlier_victim_when_a_later_one_leaves_room_enough():
    olds = pod("small", 2, "low", on="n1"), pod("large", 4, "mid", on="n2")

    result = play(node("n1", 2), node("n2", 4), *olds, job("urgent", 2, 2, "high", at="1m"))

    assert running(result) == {"small": 1, "urgent": 2}


def test_preemption_makes_room_under_a_queue_limit():
    olds = job("old", 4, 1, "low", minimum=1, queue="lab")
    config = tiers("preempt", second=["capacity"])

    result = play(
        node("n1", 16),
        queue("lab", capability=4),
        olds,
        job("urgent", 2, 1, "high", queue="lab", at="1m"),
        config=config,
    )

    assert (running(result), losses(result)) == ({"old": 2, "urgent": 2}, {"old": 2})


def test_within_a_job_a_higher_task_priority_preempts():
    def member(name, priority, **keywords):
        return pod(name, 2, notes={manifests.GROUP_ANNOTATION: "g", "volcano.sh/task-priority": priority}, **keywords)

    members = member("a", "5"), member("b", "1"), member("c", "9", at="1m")

    assert running(play(node("n1"), manifests.pod_group("g", 1), *members)) == {"a": 1, "c": 1}


@pytest.mark.parametrize(
    ("config", "early", "lost"),
    [
        pytest.param(volcano("gang", "drf", actions="allocate, preempt"), "low", 4, id="equals end level"),
        pytest.param(tiers("preempt", second=["drf"]), "low", 4, id="a tier with no victims passes to the next"),
        pytest.param(tiers("preempt", second=["drf"]), "high", 0, id="never from a higher priority"),
        pytest.param(tiers("preempt", ["drf"]), "low", 0, id="in one tier with priority, both must agree"),
        pytest.param(tiers("preempt", second=[{"name": "drf", "enablePreemptable": False}]), "low", 0, id="off"),
    ],
)
def test_drf_preempts_by_dominant_share(config, early, lost):
    jobs = job("early", 8, 1, early, minimum=1, grace=30), job("late", 8, 1, "low", minimum=1, at="1m")

    assert list(map(job_of, evicted(play(node("n1", 8), *jobs, config=config)))) == ["early"] * lost


def test_a_pod_with_no_requests_evicts_only_its_like():
    olds = pod("busy", 1, "low"), pod("idle", None, "mid")
    urgents = pod("first", None, "high", at="1m"), pod("second", None, "high", at="2m")

    assert running(play(node("n1", pods=2), *olds, *urgents)) == {"busy": 1, "first": 1}


def test_when_an_eviction_is_refused_another_victim_is_found():
    olds = pod("guarded", 4, on="n1"), pod("other", 4, on="n2")
    driver = Driver(node("n1"), node("n2"), *olds)
    driver.settle()
    driver.apply(manifests.pod("urgent", 4, priority=9))
    [evict] = [effect for effect in driver.engine.run(driver.now) if isinstance(effect, Evict)]

    driver.engine.failed(evict, Failure.REFUSED, "denied by a webhook", driver.now)
    driver.settle()

    assert (evict.pod.name, driver.evicted) == ("guarded", ["other"])
    driver.delete("Pod", "other")
    assert driver.settle() == {"urgent": "n2"}


def test_a_pod_with_no_requests_starts_on_a_full_node_and_is_no_victim():
    result = play(node("n1"), pod("old", 4, "mid"), pod("idle", None, "low", at="30s"), urgent())

    assert running(result) == {"idle": 1, "urgent": 1}


@pytest.mark.parametrize("where", ["labels", "notes"])
def test_a_pod_is_left_alone_for_its_cooldown(where):
    old = pod("old", 4, "low", **{where: {"volcano.sh/cooldown-time": "10m"}})

    assert starts(play(node("n1"), old, urgent(), config=tiers("preempt", second=["cdp"])))["urgent"] == 600


def test_a_cooldown_runs_from_when_a_pod_that_came_bound_was_started():
    status = {"phase": "Running", "startTime": "2025-12-31T23:55:00Z"}
    old = pod("old", 4, "low", on="n1", status=status, notes={"volcano.sh/cooldown-time": "10m"})

    assert starts(play(node("n1"), old, urgent(), config=tiers("preempt", second=["cdp"])))["urgent"] == 300


@pytest.mark.parametrize(
    ("terms", "lost"),
    [
        pytest.param({"minAvailable": 3}, 1, id="minAvailable"),
        pytest.param({"minAvailable": "50%"}, 2, id="minAvailable in percent"),
        pytest.param({"maxUnavailable": 1}, 1, id="maxUnavailable"),
        pytest.param({"maxUnavailable": "30%"}, 2, id="maxUnavailable in percent, rounded up"),
        pytest.param({"maxUnavailable": 0}, 0, id="none"),
        pytest.param({"minAvailable": 0, "status": {"disruptionsAllowed": 1}}, 1, id="a status, which comes first"),
    ],
)
def test_evictions_stop_where_a_budget_says(terms, lost):
    # The pod that never fits has the budget looked at before any of its own pods is there.
    olds = [pod(f"web-{index}", 1, "low", labels=WEB, at="10s") for index in range(4)]
    urgents = [pod(f"urgent-{index}", 1, "high", at=f"{index + 1}m") for index in range(4)]
    first = pod("first", 1, "low", run_for="5s"), pod("huge", 9, "high", at="1s")

    result = play(node("n1"), budget("web", WEB, **terms), *first, *olds, *urgents, config=tiers("preempt", ["pdb"]))

    assert len(evicted(result)) == lost


def test_a_budget_allows_more_once_an_evicted_pod_is_back():
    web = workload("Deployment", "web", {"replicas": 2})
    urgents = [pod(f"urgent-{index}", 1, "high", at="1m", nodeSelector={HOST: "n1"}) for index in range(2)]
    later = node("n2", 2)
    later["metadata"]["annotations"] = {"sim.pumice/submit-at": "5m"}

    result = play(
        node("n1", 2), later, web, budget("web", WEB, maxUnavailable=1), *urgents, config=tiers("preempt", ["pdb"])
    )

    assert [event["time"] for event in result["events"] if event["type"] == "Evicted"] == [60, 300]


def test_without_the_pdb_plugin_a_budget_is_only_avoided():
    olds = pod("web", 4, "low", on="n1", labels=WEB), pod("batch", 4, "mid", on="n2")
    urgents = pod("first", 4, "high", at="1m"), pod("second", 4, "high", at="2m")

    result = play(node("n1"), node("n2"), budget("web", WEB, minAvailable=1), *olds, *urgents)

    assert [event["name"] for event in result["events"] if event["type"] == "Evicted"] == ["batch", "web"]


@pytest.mark.parametrize("presets", [[], ["goodput"]], ids=["plain", "goodput"])
@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(
            [
                node("n1", 16),
                queue("a", capability=8),
                pod("web", 4, "low", queue="a", labels=WEB),
                pod("batch", 4, "mid", queue="a"),
            ],
            id="under a queue's limit",
        ),
        pytest.param(
            [
                *(node("n1"), node("n2"), node("n3", 1)),
                queue("a"),
                job("web", 2, 1, "low", queue="a", labels=WEB, affinity=manifests.apart(manifests.term(WEB))),
                pod("batch", 4, "mid", queue="a", on="n2"),
            ],
            id="by the rest of a gang, on other nodes",
        ),
        pytest.param(
            [
                *(node("n1"), node("n2"), queue("a", deserved=8), queue("b")),
                pod("web", 4, "low", queue="a", labels=WEB),
                pod("batch", 4, "low", queue="b"),
            ],
            id="by preemption, where reclaim will do",
        ),
    ],
)
def test_no_budget_is_broken_while_another_victim_will_do(objects, presets):
    allowed = sum(each["kind"] == "Job" for each in objects)  # one member of the gang
    config = [tiers("preempt, reclaim", second=["capacity"]), {"presets": presets}]

    result = play(budget("web", WEB, maxUnavailable=allowed), *objects, urgent(queue="a"), config=config)

    assert evicted(result) == ["batch"]


def many_web_nodes_and_three_others():
    """More nodes than a search compares. The budget's pods have the lowest priority, so all of theirs come first."""
    names = [*(f"web-{index:03}" for index in range(120)), *(f"batch-{index}" for index in range(3))]
    olds = [
        pod(name, 4, "low", on=name, labels=WEB) if "web" in name else pod(name, 4, "mid", on=name) for name in names
    ]
    return [*map(node, names), *olds]


@pytest.mark.parametrize("config", [None, PREEMPT], ids=["default", "volcano"])
@pytest.mark.parametrize("allowed", [0, 1])
@pytest.mark.parametrize(
    "urgents",
    [
        pytest.param([pod(f"urgent-{index}", 4, "high", at=f"{index + 1}s") for index in range(3)], id="one by one"),
        pytest.param([job("urgent", 3, 4, "high", at="1s")], id="a gang"),
    ],
)
def test_a_large_cluster_is_searched_past_the_nodes_that_would_break_a_budget(urgents, allowed, config):
    web = budget("web", WEB, maxUnavailable=allowed)

    result = play(*many_web_nodes_and_three_others(), web, *urgents, config=config)

    assert Counter(losses(result)) == Counter(web=allowed, batch=3 - allowed)


def test_a_gang_in_one_rack_searches_past_the_racks_in_which_it_would_break_a_budget():
    racks = {f"web{index}x": 2 for index in range(12)} | {"z": 2}
    webs = [pod(f"web-{rack}{n}", 1, "low", on=f"{rack}{n}", labels=WEB) for rack in list(racks)[:-1] for n in (1, 2)]
    others = [pod(f"batch-{n}", 1, "mid", on=f"z{n}") for n in (1, 2)]
    high = {"priorityClassName": "high"}

    result = play(
        *network(racks),
        budget("web", WEB, maxUnavailable=1),
        *webs,
        *others,
        *close_gang("new", 2, hard(1), group=high, **high),
        config=None,
    )

    assert losses(result) == {"batch": 2}


def test_in_a_large_cluster_a_budgets_pods_are_victims_again_once_it_allows_that():
    relaxed = budget("web", WEB, maxUnavailable=1)
    relaxed["metadata"]["annotations"] = {"sim.pumice/submit-at": "2s"}
    urgents = pod("first", 4, "high", at="1s"), pod("second", 4, "high", at="3s")

    result = play(*many_web_nodes_and_three_others(), budget("web", WEB, maxUnavailable=0), relaxed, *urgents)

    assert losses(result) == {"batch": 1, "web": 1}


def test_a_preemptor_is_nominated_while_its_victim_terminates():
    result = simulate([*CLASSES, node("n1"), pod("old", 4, "low", grace=300), urgent()], until="2m")

    assert final(result, "Pod")["urgent"]["status"]["nominatedNodeName"] == "n1"


def test_a_higher_priority_of_the_same_queue_takes_over_the_room_and_evicts_nobody_more():
    olds = pod("old", 4, "low", on="n1", grace=60), pod("other", 4, "low", on="n2")
    newcomers = (
        pod("middling", 4, "mid", at="1m", nodeSelector={HOST: "n1"}),
        pod("urgent", 4, "high", at="90s"),
    )

    result = play(node("n1"), node("n2"), *olds, *newcomers)

    assert (running(result), evicted(result)) == ({"other": 1, "urgent": 1}, ["old"])


def test_room_is_let_go_when_its_preemptor_is_deleted():
    gone = urgent(notes={"sim.pumice/delete-at": "80s"})

    result = play(node("n1"), pod("old", 2, "low", grace=300), gone, pod("small", 2, "low", at="70s"))

    assert starts(result)["small"] == 80


def test_a_pod_is_not_bound_only_to_be_evicted_for_a_job_that_gave_way_to_other_queues():
    lesser = pod("lesser", 1, "low", queue="a")
    above_its_share = job("greater", 2, 4, "high", queue="a", run_for="1m")
    fits_no_node = pod("other", 5, queue="b")

    result = play(node("n1"), node("n2"), queue("a"), queue("b"), above_its_share, lesser, fits_no_node, config=None)

    assert evicted(result) == []
    assert starts(result) == {"greater": 0, "lesser": 60}
