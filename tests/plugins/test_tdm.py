from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest

from pumice.plugins.nodes.tdm import Window
from tests.support.cli import explain, run, simulate
from tests.support.configs import complaints, volcano
from tests.support.manifests import GROUP_ANNOTATION, pod_group
from tests.support.timelines import history, node, pod, times, workload
from tests.support.topology import parted_gang

HOUR = 3600
PREEMPTABLE = "volcano.sh/preemptable"
LENT = node("lent", 8, meta={"labels": {"volcano.sh/revocable-zone": "night"}})


def tdm(hours="00:00-06:00", *plugins, actions="allocate, shuffle"):
    """A simulation starts at midnight."""
    arguments = {"tdm.revocable-zone.night": hours, "tdm.revocable-zone.day": "09:00-17:00"}
    return volcano({"name": "tdm", "arguments": arguments}, "gang", "predicates", *plugins, actions=actions)


def marked(name, preemptable="true", cpu=1, group=None, **keywords):
    annotations = {PREEMPTABLE: preemptable} | ({GROUP_ANNOTATION: group} if group else {})
    return pod(name, cpu, meta={"annotations": annotations}, **keywords)


def job(size, min_member=1, **budget):
    group = pod_group("job", min_member)
    group["metadata"]["annotations"] = {f"volcano.sh/jdb-{key.replace('_', '-')}": text for key, text in budget.items()}
    return [group, *(marked(f"job-{index}", group="job") for index in range(size))]


@pytest.mark.parametrize(
    ("hours", "annotations", "verdict"),
    [
        pytest.param("00:00-06:00", {PREEMPTABLE: "true"}, 100, id="open, to a preemptable pod"),
        pytest.param("22:00-06:00", {"volcano.sh/revocable-zone": "*"}, 100, id="open since yesterday"),
        pytest.param("03:00-03:00", {PREEMPTABLE: "true"}, 100, id="open all day"),
        pytest.param("00:01-06:00", {PREEMPTABLE: "true"}, "is closed", id="not yet open"),
        pytest.param("22:00-00:00", {PREEMPTABLE: "true"}, "is closed", id="just closed"),
        pytest.param("00:00-06:00", {}, "takes only preemptable pods", id="not to an ordinary pod"),
    ],
)
def test_who_may_use_a_zone(hours, annotations, verdict):
    answer = explain([LENT, pod("p", meta={"annotations": annotations})], config=tdm(hours))["pods"][0]["nodes"]["lent"]

    assert answer["scores"]["tdm"] == verdict if answer["fits"] else verdict in answer["reasons"][0]


def test_a_pod_waits_for_its_zone_and_is_evicted_when_it_closes():
    result = simulate([LENT, marked("p")], config=tdm("10:00-21:00"))

    assert history(result) == [(10 * HOUR, "Bound", "p"), (21 * HOUR, "Evicted", "p")]
    assert result["events"][-1]["reason"] == "Revoked"


@pytest.mark.parametrize(
    ("objects", "minutes"),
    [
        pytest.param(job(3), [0, 1, 2], id="one pod of a job in each period"),
        pytest.param(job(4, max_unavailable="50%"), [0, 0, 1, 2], id="as many as may be unavailable"),
        pytest.param(job(4, min_available="1"), [0, 0, 0], id="never below those that must be available"),
        pytest.param(job(3, min_member=2), [0, 1, 1], id="a gang that falls below its minimum goes whole"),
        pytest.param([marked("a"), marked("b")], [0, 0], id="jobs do not wait for each other"),
        pytest.param([marked("kube-system/dns")], [], id="a protected pod stays"),
    ],
)
def test_the_pace_of_eviction(objects, minutes):
    result = simulate([LENT, *objects], config=tdm("00:00-06:00", "conformance"))

    assert times(result, "Evicted") == [6 * HOUR + 60 * minute for minute in minutes]


def test_a_subgroup_goes_whole():
    group, *pods = parted_gang("job", 3, 2, least=1)
    for each in pods:
        each["metadata"]["labels"][PREEMPTABLE] = "true"

    result = simulate([LENT, group, *pods], config=tdm())

    assert times(result, "Evicted") == [6 * HOUR + 60 * minute for minute in (0, 0, 1, 1, 2, 2)]


def test_without_shuffle_pods_stay():
    assert history(simulate([LENT, marked("p")], config=tdm(actions="allocate"))) == [(0, "Bound", "p")]


def test_a_pod_that_fits_no_zone_does_not_keep_the_run_going():
    assert simulate([LENT, marked("huge", cpu=100)], config=tdm())["summary"]["simulatedSeconds"] <= 25 * HOUR


def test_a_workload_that_comes_back_every_night_is_stopped():
    web = workload("Deployment", "web")
    web["spec"]["template"]["metadata"]["annotations"][PREEMPTABLE] = "true"

    done = run("simulate", objects=[LENT, web], config=tdm())

    assert "has had pods evicted on 100 days" in done.stdout + done.stderr


def test_a_pod_that_is_submitted_again_every_night_is_stopped():
    done = run("simulate", objects=[LENT, marked("web", resubmit="true")], config=tdm())

    assert "has had pods evicted on 100 days" in done.stdout + done.stderr


def test_jobs_that_are_not_preemptable_go_first():
    assert history(simulate([node("n1"), marked("a"), pod("b")], config=tdm())) == [(0, "Bound", "b")]


@pytest.mark.parametrize(("preemptable", "evicted"), [("false", ["here"]), ("true", []), ("", [])])
def test_only_a_pod_that_is_not_preemptable_preempts_and_only_on_ordinary_nodes(preemptable, evicted):
    running = [marked("here", spec={"nodeName": "n1"}), marked("there", cpu=8, spec={"nodeName": "lent"})]
    objects = [node("n1"), LENT, *running, marked("new", preemptable, submit_at="1m")]

    result = simulate(objects, config=tdm(actions="allocate, preempt"))

    assert [name for _, event, name in history(result) if event == "Evicted"] == evicted


@pytest.mark.parametrize(
    ("now", "window", "is_open", "until"),
    [
        ("2026-03-28T23:00+01:00", (22, 6), True, "2026-03-29T06:00+02:00"),
        ("2026-03-29T01:00+01:00", (2, 3), False, "2026-03-30T02:00+02:00"),
    ],
    ids=["a short night", "a window that is skipped"],
)
def test_windows_follow_summer_time(now, window, is_open, until):
    state = Window(*map(time, window)).at(datetime.fromisoformat(now).timestamp(), ZoneInfo("Europe/Berlin"))

    assert state == (is_open, datetime.fromisoformat(until).timestamp())


def test_bad_hours_are_an_error():
    status, [line] = complaints(tdm("10:00-25:00"))

    assert status == 2
    assert "expected hours such as 10:00-21:00, got '10:00-25:00'" in line
