"""`explain` says why nothing is evicted for a job, and `simulate` confirms the change that it offers."""

import pytest

from tests.support import kai, kueue, yunikorn
from tests.support.cli import explain, run, simulate
from tests.support.configs import kube, point, volcano
from tests.support.manifests import GPU, GROUP_ANNOTATION, node, pod_group, priority_class
from tests.support.remedies import changed
from tests.support.sharing import CLASSES, UNGUARDED_GANG, budget, pod, queue, tiers

EVICTS = tiers("preempt, reclaim", ["conformance", "pdb", "cdp"], ["capacity"])
HALF = {GPU: 4}
URGENT = pod("new", priority="high", gpus=4, queue="a")
OWED = pod("new", gpus=4, queue="b")
SHARES = [queue("a", deserved=HALF), queue("b", deserved=HALF)]
PROTECTED = {"volcano.sh/preemptable": "false"}


def old(namespace="default", **keywords):
    """Two pods of queue a that fill the node."""
    return [pod(f"{namespace}/old-{index}", gpus=4, queue="a", on="n", **keywords) for index in (0, 1)]


OLD_GANG = [pod_group("old", 2, queue="a"), *old(notes={GROUP_ANNOTATION: "old"})]


def applications(of_a=None, of_b=None, guaranteed=HALF, **partition):
    queues = (
        yunikorn.queue("a", guaranteed=HALF, properties=of_a),
        yunikorn.queue("b", guaranteed=guaranteed, properties=of_b),
    )
    pods = [*yunikorn.app("old", "root.a", 2, gpus=4, nodeName="n"), *yunikorn.app("app", "root.b", gpus=4)]
    pods[-1]["metadata"]["name"] = "new"
    return pods, yunikorn.queues_yaml(*queues, **partition)


def in_kueue(own, quota, priority=None, **preemption):
    spec = {"cohortName": "all", "preemption": preemption}
    queues = [
        kueue.cluster_queue(name, {"f": {GPU: size, "cpu": 9}}, **spec)
        for name, size in (("a", quota), ("b", 8 - quota))
    ]
    pods = [*old(labels={kueue.QUEUE_NAME: "a"}), pod("new", 1, priority, gpus=4, labels={kueue.QUEUE_NAME: own})]
    return [kueue.flavor("f"), *queues, *map(kueue.local_queue, "ab"), *pods], None


def in_kai(own, of_a=None, **of_pods):
    pods = kai.kai_pods("old", 2, "a", gpus=4, nodeName="n", **of_pods)
    new = kai.kai_pod("new", own, gpus=4, labels={"priorityClassName": "build-preemptible"})
    return [kai.queue("a", 8 if own == "a" else 4, **of_a or {}), kai.queue("b", 4), *pods, new], None


def cluster(objects):
    return [node("n", 64, gpus=8), *CLASSES, *objects]


def gang_actions(action):
    arguments = [{"name": action, "arguments": {"allowWholeBundle": False}}]
    return tiers(action, second=["capacity"], configurations=arguments)


@pytest.mark.parametrize(
    ("objects", "config", "settings"),
    [
        pytest.param([*SHARES, *old(), OWED], tiers("preempt", second=["capacity"]), ["reclaim"], id="no reclaim"),
        pytest.param([*SHARES, *old(), URGENT], tiers("reclaim", second=["capacity"]), ["preempt"], id="no preempt"),
        pytest.param(
            [*SHARES, *old(), URGENT], volcano("predicates", actions="allocate, preempt"), ["priority"], id="no voter"
        ),
        pytest.param(
            [*SHARES, *old(), URGENT], tiers("preempt", ["drf"]), ["drf has enablePreemptable"], id="drf's veto"
        ),
        pytest.param(
            [queue("a", deserved=HALF, reclaimable=False), SHARES[1], *old(), OWED],
            EVICTS,
            ["queue a is above its share, but has reclaimable: false"],
            id="a queue that is not reclaimable",
        ),
        pytest.param(
            [*SHARES, *OLD_GANG, URGENT], tiers("preempt", gang="gang"), ["enablePreemptable"], id="the gang guard"
        ),
        pytest.param(
            [queue("a", reclaimable=False), SHARES[1], *OLD_GANG, OWED],
            tiers("preempt", second=["capacity"], gang="gang"),
            ["reclaim is not among", "enableReclaimable", "reclaimable: false"],
            id="three at once",
        ),
        pytest.param([*SHARES, *OLD_GANG, OWED], gang_actions("gangreclaim"), ["allowWholeBundle"], id="gangreclaim"),
        pytest.param([*SHARES, *old(notes=PROTECTED), URGENT], tiers("preempt"), ["preemptable"], id="an annotation"),
        pytest.param(
            [*SHARES, *old(notes={"volcano.sh/cooldown-time": "5h"}), URGENT], EVICTS, ["cooldown-time"], id="cdp"
        ),
        pytest.param(
            [*SHARES, *old(labels={"a": "b"}), budget("chat", {"a": "b"}, maxUnavailable=0), URGENT],
            EVICTS,
            ["PodDisruptionBudget default/chat allows no disruption"],
            id="a budget",
        ),
        pytest.param(
            [
                *SHARES,
                *old(),
                priority_class("polite", 99, preemptionPolicy="Never"),
                pod("new", 1, "polite", gpus=4, queue="a"),
            ],
            None,
            ["PriorityClass polite has preemptionPolicy: Never"],
            id="its own class",
        ),
        pytest.param(
            [*SHARES, *old(), URGENT],
            kube({"plugins": {"postFilter": point(disabled=["DefaultPreemption"])}}),
            ["DefaultPreemption"],
            id="kube-scheduler's profile",
        ),
        pytest.param(*applications(preemption={"enabled": False}), ["preemption.enabled"], id="YuniKorn's switch"),
        pytest.param(*applications({"preemption.policy": "disabled"}), ["root.a", "disabled"], id="YuniKorn's policy"),
        pytest.param(*applications(None, {"preemption.policy": "fence"}), ["root.b", "fence"], id="YuniKorn's fence"),
        pytest.param(*applications(None, {"preemption.delay": "1h"}), ["preemption.delay"], id="YuniKorn's delay"),
        pytest.param(*in_kueue("a", 8, "high"), ["withinClusterQueue: Never"], id="within a ClusterQueue"),
        pytest.param(*in_kueue("b", 4), ["reclaimWithinCohort: Never"], id="within a cohort"),
        pytest.param(
            *in_kueue("b", 4, reclaimWithinCohort="LowerPriority"), ["LowerPriority"], id="equals within a cohort"
        ),
        pytest.param(*in_kai("b", {"reclaimMinRuntime": "2h"}), ["reclaimMinRuntime"], id="KAI's minimum run time"),
        pytest.param(
            *in_kai("a", labels={"kai.scheduler/preemptibility": "non-preemptible"}),
            ["preemptibility"],
            id="KAI's label",
        ),
    ],
)
def test_the_setting_is_named_and_changing_it_evicts_whom_explain_says(objects, config, settings):
    [answer] = explain(cluster(objects), "new", config=config)["pods"]
    [remedy] = [each for each in answer["remedies"] if each["evictions"]]

    objects, config = changed("new", cluster(objects), config, remedy["changes"])
    events = simulate(objects, config=config, until="1m")["events"]

    assert [each for each in settings if each not in answer["whyNoEviction"]] == []
    assert answer["whyNoEviction"].count("; and ") == len(remedy["changes"]) - 1
    assert [each["time"] for each in events if (each["type"], each["name"]) == ("Bound", "new")] == [
        remedy["inSeconds"]
    ]
    evicted = sorted(f"default/{each['name']}" for each in events if each["type"] == "Evicted")
    assert [each["pod"] for each in remedy["evictions"]] == evicted


@pytest.mark.parametrize(
    ("objects", "config", "reason"),
    [
        pytest.param(
            [*SHARES, *old(), pod("new", gpus=4, queue="a")], EVICTS, "no job of queue a has a lower priority"
        ),
        pytest.param([*SHARES, *old(), pod("new", gpus=8, queue="b")], EVICTS, "queue b above its share of 4 GPUs"),
        pytest.param([queue("a", deserved={GPU: 8}), SHARES[1], *old(), OWED], EVICTS, "no other queue is above"),
        pytest.param([SHARES[0], queue("b"), *old(), OWED], EVICTS, "no share of nvidia.com/gpu to take back (spec.de"),
        pytest.param([*SHARES, *old(), OWED], tiers("preempt", gang=UNGUARDED_GANG), "proportion or capacity"),
        pytest.param([*SHARES, *old("kube-system"), URGENT], EVICTS, "conformance protects"),
        pytest.param(*applications(guaranteed=None), "(resources.guaranteed)"),
        pytest.param(
            [*SHARES, old()[0], old(priority="high")[1], pod("new", 1, "mid", gpus=8, queue="a")],
            EVICTS,
            "would not make enough room",
        ),
    ],
)
def test_a_job_with_no_right_to_evict_is_told_why_and_is_offered_no_setting(objects, config, reason):
    [answer] = explain(cluster(objects), "new", config=config)["pods"]

    assert reason in answer["whyNoEviction"]
    assert {change["type"] for each in answer["remedies"] for change in each["changes"]} <= {"addNodes", "finish"}


def test_with_no_configuration_it_says_that_nothing_is_reclaimed():
    told = run("explain", "new", objects=cluster([queue("a"), queue("b"), *old(), OWED])).stdout

    assert "Nothing is evicted for it: without a Volcano configuration there is no reclaim action" in told
    assert "- Add reclaim to the actions of the Volcano configuration. It then evicts default/old-" in told


def test_a_protection_is_not_blamed_where_a_setting_is_all_that_is_in_the_way():
    objects = [*SHARES, old()[0], old(notes=PROTECTED)[1], URGENT]

    [answer] = explain(cluster(objects), "new", config=tiers("backfill"))["pods"]

    assert answer["whyNoEviction"] == "Nothing is evicted for it: preempt is not among the configuration's actions."


def test_an_eviction_that_only_waits_for_its_delay_is_foretold():
    objects, config = applications()

    told = run("explain", "new", objects=cluster(objects), config=config).stdout

    assert told.startswith("Pod default/new fits none of 1 node, but can start on n in 30s by evicting 1 pod.")
    assert "Estimated start: in 30s" in told
