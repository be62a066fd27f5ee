import pytest

from tests.support.cli import run, simulate
from tests.support.manifests import priority_class
from tests.support.timelines import final, history, job, node, pod, timed, times


def quota(hard, spec=None, **clock):
    return timed("v1", "ResourceQuota", "q", fields={"spec": {"hard": hard} | (spec or {})}, **clock)


def asking(name, **resources):
    return pod(name, spec={"containers": [{"name": "main", "image": "work", "resources": resources}]})


def used(result):
    return final(result, "ResourceQuota")["q"]["status"]["used"]


def refused(result):
    return [name for _, event, name in history(result) if event == "Refused"]


@pytest.mark.parametrize(
    ("term", "resources"),
    [
        ("cpu", {"requests": {"cpu": "1"}}),
        ("limits.memory", {"limits": {"memory": "1"}}),
        ("requests.ephemeral-storage", {"requests": {"ephemeral-storage": "1"}}),
        ("limits.ephemeral-storage", {"limits": {"ephemeral-storage": "1"}}),
        ("requests.nvidia.com/gpu", {"limits": {"nvidia.com/gpu": "1"}}),
        ("pods", {}),
    ],
)
def test_a_full_quota_refuses_the_next_pod_of_its_namespace(term, resources):
    result = simulate([*(asking(name, **resources) for name in ("a", "b", "other/c")), quota({term: "1"})])

    assert (refused(result), used(result)) == (["b"], {term: "1"})
    assert result["events"][0]["reason"] == f"exceeded quota: q, requested: {term}=1, used: {term}=1, limited: {term}=1"


def test_a_pod_that_has_ended_is_only_counted_as_an_object():
    result = simulate([node("n"), quota({"cpu": 1, "count/pods": 5}), pod("a", run_for="1m"), pod("b", submit_at="1m")])

    assert (refused(result), used(result)) == ([], {"cpu": "1", "count/pods": "2"})


def test_a_late_quota_counts_what_is_there_and_a_deleted_one_refuses_nothing():
    objects = [pod("a"), pod("b"), quota({"pods": 1}, submit_at="1m", delete_at="3m")]
    objects += [pod("c", submit_at="2m"), pod("d", submit_at="4m")]

    assert used(simulate(objects, until="2m")) == {"pods": "2"}
    assert refused(simulate(objects)) == ["c"]


def of_class(operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}
    }


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"scopes": ["BestEffort"]}, ["free"]),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, ["high"]),
        ({"scopes": ["Terminating"]}, ["timed"]),
        (of_class("In", "high"), ["high"]),
        (of_class("NotIn", "high"), ["free", "timed"]),
    ],
)
def test_scopes(spec, names):
    pods = [
        asking("free"),
        pod("timed", spec={"activeDeadlineSeconds": 9}),
        pod("high", spec={"priorityClassName": "high"}),
    ]

    assert refused(simulate([priority_class("high", 5), quota({"pods": 0}, spec), *pods])) == names


def test_other_kinds_are_counted():
    result = simulate([quota({"count/jobs.batch.volcano.sh": 1}), job("a", 1), job("b", 1)])

    assert refused(result) == ["b"]


def test_a_job_waits_for_room_in_the_quota():
    result = simulate([node("n", 4), quota({"cpu": 1}), pod("first", run_for="1h"), job("j", 1)])

    assert 3600 <= times(result, "Bound")[1] <= 3660


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([quota({"limits.cpu": 1}), pod("a")], "must specify limits.cpu for: main"),
        ([quota({"gpus": 1})], "spec.hard[gpus]"),
        ([quota({"cpu": "much"})], "expected a quantity"),
        ([quota({}, {"scopes": ["BestEffort", "NotBestEffort"]})], "conflicting scopes"),
    ],
)
def test_bad_input(objects, said):
    done = run("simulate", objects=objects)

    assert done.status == 2
    assert said in done.stderr
