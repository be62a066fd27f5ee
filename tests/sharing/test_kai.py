"""KAI's Queues, PodGroups and fractions, as a spelling of the queue tree."""

from collections import Counter

import pytest

from tests.support.cli import Preset, explain, run, simulate
from tests.support.kai import group, kai_pod, kai_pods, queue
from tests.support.kueue import job
from tests.support.manifests import HOST, manifest, node, pod


def nodes(count, gpus=8, **labels):
    return [node(f"n{index}", cpu=64, gpus=gpus, labels=labels) for index in range(count)]


def running(result):
    """How many pods run at the end, by their names less the last part."""
    pods = [each for each in result["objects"] if each["kind"] == "Pod" and each["spec"].get("nodeName")]
    return dict(Counter(each["metadata"]["name"].rpartition("-")[0] for each in pods))


def evictions(result):
    return [(each["time"], each["reason"]) for each in result["events"] if each["type"] == "Evicted"]


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        pytest.param([queue("a", 2, limit=5), queue("b", 2, limit=6)], (5, 6), id="a limit holds"),
        pytest.param([queue("a", 2, weight=1), queue("b", 2, weight=3)], (5, 11), id="the rest goes by weight"),
        pytest.param([queue("a", 2, priority=200), queue("b", 3)], (13, 3), id="and by priority before that"),
        pytest.param([queue("a", 2, weight=0), queue("b", 2)], (2, 14), id="a weight of 0 gets only its quota"),
        pytest.param(
            [queue("top", 0, limit=6), queue("a", 2, parentQueue="top"), queue("b", 4, parentQueue="top")],
            (2, 4),
            id="a parent's limit binds its children",
        ),
    ],
)
@pytest.mark.parametrize("second_comes", [None, "1h"])
def test_shares_are_the_same_whoever_comes_first(queues, expected, second_comes):
    pods = [*kai_pods("a", 16, "a"), *kai_pods("b", 16, "b", at=second_comes)]

    assert running(simulate([*nodes(2), *queues, *pods])) == dict(zip("ab", expected, strict=True))


def test_a_limit_that_is_left_out_forbids():
    gpus_only = manifest("scheduling.run.ai/v2", "Queue", "a", spec={"resources": {"gpu": {"quota": 8, "limit": 8}}})

    told = run("explain", "default/p", objects=[*nodes(1), gpus_only, kai_pod("p", "a")]).stdout

    assert "queue a is at 0 of 0 cpu" in told


@pytest.mark.parametrize(
    "marks",
    [{"priorityClassName": "build"}, {"labels": {"kai.scheduler/preemptibility": "non-preemptible"}}],
    ids=["by priority", "by label"],
)
def test_work_that_is_not_preemptible_stays_within_quota_and_is_never_evicted(marks):
    urgent = kai_pods("urgent", 8, "a", at="1h", priorityClassName="inference")

    result = simulate([*nodes(1), queue("a", 3), *kai_pods("held", 8, "a", **marks), *urgent])

    assert running(result) == {"held": 3}
    assert not evictions(result)


def test_priority_preempts_within_a_queue_once_the_minimum_run_time_is_up():
    queues = [queue("top", 8, preemptMinRuntime="30m"), queue("a", 8, parentQueue="top")]
    urgent = kai_pod("urgent-0", "a", gpus=8, at="1m", labels={"priorityClassName": "build-preemptible"})

    result = simulate([*nodes(1), *queues, kai_pod("train-0", "a", gpus=8), urgent])

    assert running(result) == {"urgent": 1}
    assert evictions(result) == [(1800, "Preempted")]


def test_reclaim_waits_for_the_minimum_run_time_of_the_victims_branch():
    queues = [queue("a", 0, reclaimMinRuntime="2h"), queue("b", 8, reclaimMinRuntime="9h")]

    result = simulate([*nodes(1), *queues, kai_pod("a-0", "a", gpus=8), kai_pod("b-0", "b", gpus=8, at="1m")])

    assert evictions(result) == [(7200, "Reclaimed")]


def test_the_queue_is_the_top_owners_then_the_pods_then_the_project_then_default_queue():
    template = kai_pod("any", "of-pod")
    template["metadata"] = {"labels": {"app": "web", **template["metadata"]["labels"]}}
    spec = {
        "selector": {"matchLabels": {"app": "web"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    owner = manifest("apps/v1", "Deployment", "web", labels={"kai.scheduler/queue": "of-owner"}, spec=spec)
    pods = [kai_pod("own", "of-pod"), kai_pod("project", None, labels={"project": "p"}), kai_pod("bare", None)]

    result = simulate([queue("other", 0), owner, *pods, pod("system"), *nodes(1)])

    told = {
        each["metadata"]["name"].partition("-")[0]: each["status"]["conditions"][0].get("message")
        for each in result["objects"]
        if each["kind"] == "Pod"
    }
    names = {"web": "of-owner", "own": "of-pod", "project": "p", "bare": "default-queue"}
    assert told == {key: f"Queue {name} does not exist." for key, name in names.items()} | {"system": None}


def test_a_pod_cannot_name_the_queue_of_unmanaged_work():
    assert not running(simulate([*nodes(1), queue("a", 1, limit=1), kai_pod("p-0", "default")]))


def test_a_group_starts_whole_or_not_at_all():
    groups = [group("first", queue="a", minMember=3), group("second", queue="a", minMember=3)]
    pods = [each for name in ("first", "second") for each in kai_pods(name, 3, None, gpus=2, group=name)]

    assert running(simulate([*nodes(1), queue("a", 8), *groups, *pods])) == {"first": 3}
    assert explain([*nodes(1, 4), queue("a", 8), *groups, *pods], "job/default/first")["jobs"][0]["fits"] == 2


def test_each_subgroup_keeps_to_a_rack_inside_the_groups_block():
    places = {"a1": "ax", "a2": "ay", "a3": "az", "a4": "aw", "b1": "bx", "b2": "bx", "b3": "by", "b4": "by"}
    cluster = [node(name, gpus=1, labels={"block": block, "rack": rack}) for name, (block, rack) in places.items()]
    in_rack = {"minMember": 2, "topologyConstraint": {"topology": "t", "requiredTopologyLevel": "rack"}}
    gang = group(
        "job",
        queue="a",
        topologyConstraint={"topology": "t", "requiredTopologyLevel": "block"},
        subGroups=[{"name": "left", **in_rack}, {"name": "right", **in_rack}],
    )
    pods = [
        each
        for name in ("left", "right")
        for each in kai_pods(name, 2, None, group="job", labels={"kai.scheduler/subgroup-name": name})
    ]

    result = simulate([*cluster, queue("a", 8), gang, *pods])

    where = {(each["name"][:-2], places[each["node"]]) for each in result["events"] if each["type"] == "Bound"}
    assert running(result) == {"left": 2, "right": 2}
    assert sorted(place for _, place in where) == ["bx", "by"]


def test_a_group_that_needs_only_some_subgroups_starts_with_those():
    gang = group("job", queue="a", minSubGroup=2, subGroups=[{"name": name, "minMember": 2} for name in "xyz"])
    pods = [
        each
        for name in "xyz"
        for each in kai_pods(name, 2, None, group="job", labels={"kai.scheduler/subgroup-name": name})
    ]

    assert running(simulate([*nodes(1, gpus=5), queue("a", 8), gang, *pods])) == {"x": 2, "y": 2}


def test_a_job_is_a_gang_only_if_it_asks_for_a_minimum():
    def batch_job(name, **notes):
        made = job(name, None, {"nvidia.com/gpu": 1}, 4, schedulerName="kai-scheduler")
        made["metadata"] |= {"labels": {"kai.scheduler/queue": name}, "annotations": notes}
        return made | {"spec": made["spec"] | {"suspend": False}}

    jobs = [batch_job("loose"), batch_job("whole", **{"kai.scheduler/batch-min-member": "4"})]

    assert running(simulate([*nodes(1), queue("loose", 3, limit=3), queue("whole", 3, limit=3), *jobs])) == {"loose": 3}


def fractions(name, count, notes, **more):
    return kai_pods(name, count, "a", gpus=None, annotations=notes, **more)


@pytest.mark.parametrize(
    ("notes", "fit"),
    [
        pytest.param({"gpu-fraction": "0.4"}, 4, id="a fraction does not span cards"),
        pytest.param({"gpu-fraction": "0.1"}, 20, id="tenths fill a card"),
        pytest.param({"gpu-memory": "10000"}, 8, id="memory"),
        pytest.param({"gpu-memory": "50000"}, 0, id="more memory than a card has"),
        pytest.param({"gpu-fraction": "0.3", "gpu-fraction-num-devices": "2"}, 3, id="several cards"),
        pytest.param({"gpu-fraction": "half"}, 0, id="what cannot be read waits"),
    ],
)
def test_fractions_share_cards(notes, fit):
    cluster = nodes(1, gpus=2, **{"nvidia.com/gpu.memory": "40000"})

    assert running(simulate([*cluster, queue("a", 8), *fractions("part", 22, notes)])).get("part", 0) == fit


def test_fractions_count_against_the_limit_and_keep_their_card_from_whole_gpus():
    objects = [
        *nodes(1, gpus=4),
        queue("a", 1.5, limit=1.5),
        queue("b", 0),
        *fractions("part", 5, {"gpu-fraction": "0.5"}),
    ]

    result = simulate([*objects, *kai_pods("whole", 4, "b", at="1m")])

    assert running(result) == {"part": 3, "whole": 2}
    told = " ".join(run("explain", "default/part-4", objects=result["objects"]).stdout.split())
    assert "It needs 0.5 nvidia.com/gpu, and queue a is at 1.5 of 1.5 nvidia.com/gpu" in told


def test_a_shared_card_is_reclaimed_for_a_whole_gpu():
    objects = [*nodes(1, gpus=2), queue("a", 1), queue("b", 1), *fractions("part", 4, {"gpu-fraction": "0.5"})]

    assert running(simulate([*objects, kai_pod("whole-0", "b", at="1m")])) == {"part": 2, "whole": 1}


def test_a_card_that_a_reservation_pod_holds_is_counted_once():
    shared = {"labels": {"runai-gpu-group": "g"}, "nodeName": "n0"}
    dump = [
        pod("kai-resource-reservation/gpu-0", gpus=1, **shared),
        *fractions("old", 1, {"gpu-fraction": "0.5"}, **shared),
    ]
    new = [*fractions("new", 2, {"gpu-fraction": "0.5"}, at="1m"), kai_pod("whole-0", "a")]

    assert running(simulate([*nodes(1, gpus=2), queue("a", 8), *dump, *new])) == {
        "gpu": 1,
        "old": 1,
        "new": 1,
        "whole": 1,
    }


def test_unsupported_fields_are_named():
    nested = [{"name": "up", "topologyConstraint": {"requiredTopologyLevel": HOST}}, {"name": "down", "parent": "up"}]
    groups = [group("late", queue="a", preemptionDelay="5m"), group("deep", queue="a", subGroups=nested)]

    done = run("validate", objects=[*nodes(1), queue("a", 8), *groups])

    assert "PodGroup default/late: spec.preemptionDelay: is not supported" in done.stderr
    assert "PodGroup default/deep: spec.subGroups[0].topologyConstraint" in done.stderr


def test_a_bad_quota_is_an_error_that_names_the_field():
    done = run("simulate", objects=[queue("a", -2)])

    assert done.status == 2
    assert "Queue a: spec.resources.gpu.quota: expected 0 or more, or -1 for unlimited, got -2" in done.stderr


def test_the_preset_contradicts_a_queues_yaml():
    done = run(
        "simulate", objects=nodes(1), config=[Preset("kai"), "partitions: [{name: default, queues: [{name: root}]}]"]
    )

    assert done.status == 2
    assert "both define the queue tree" in done.stderr


@pytest.mark.parametrize(
    ("quota", "label", "expected"),
    [
        pytest.param(0, {"kai.scheduler/preemptibility": "non-preemptible"}, "owed", id="not preemptible"),
        pytest.param(0, {"priorityClassName": "build"}, "owed", id="a higher priority"),
        pytest.param(0, {"kai.scheduler/queue": "default"}, "owed", id="the queue of unmanaged work"),
        pytest.param(8, {"kai.scheduler/preemptibility": "non-preemptible"}, "lent", id="within quota it counts"),
    ],
)
def test_a_label_that_is_changed_on_borrowed_room_does_not_keep_it(quota, label, expected):
    versions = [kai_pod("lent-0", "a", gpus=8, at=at) for at in (None, "1m")]
    versions[1]["metadata"]["labels"] |= label
    owed = kai_pod("owed-0", "a" if quota else "b", gpus=8, at="1h", labels={"priorityClassName": "build-preemptible"})

    result = simulate([*nodes(1), queue("a", quota), queue("b", 8), *versions, owed])

    assert running(result) == {expected: 1}
