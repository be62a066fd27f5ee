"""What `queue list`, `explain` and `job list` say of past use, budgets, limits and run times."""

import io

from pumice.report.jobs import Row, jobs_text
from pumice.report.page import Page
from tests.support.cli import explain, run, simulate
from tests.support.manifests import node
from tests.support.sharing import job, pod, queue, queue_rules
from tests.support.timelines import final

FAIR_SHARE = {"presets": ["fair-share"], "halfLife": "1h"}


def test_past_use_is_shown_where_it_puts_a_queue_behind():
    queues = [queue("a"), queue("b")]
    root = final(simulate([node("n1"), *queues, pod("past", 4, queue="a", run_for="1h")], config=FAIR_SHARE), "Queue")
    objects = [node("n1"), root["root"], *queues, job("first", 1, 4, queue="a"), job("second", 1, 4, queue="b")]

    listed = run("queue", "list", objects=objects, config=FAIR_SHARE).stdout.splitlines()
    assert ("PAST USE" in listed[0], "150%" in next(line for line in listed if "─ a" in line)) == (True, True)
    assert "PAST USE" not in run("queue", "list", objects=objects, config={"presets": []}).stdout

    objects += [pod("waits", 4, queue="b")]
    said = "Queue a has lately used 150% of its share, and that counts against it: it comes after b (0%)."
    assert [each.get("queueNotes") for each in explain(objects, config=FAIR_SHARE)["jobs"]] == [[said], None]
    assert said in run("explain", "job/default/first", objects=objects, config=FAIR_SHARE).stdout


def test_past_use_that_rounds_to_nothing_is_not_given_as_a_reason():
    queues = [queue("a"), queue("b")]
    root = final(simulate([node("n1"), *queues, pod("past", 4, queue="a", run_for="5s")], config=FAIR_SHARE), "Queue")
    waiting = [job("first", 1, 4, queue="a"), job("second", 1, 4, queue="b"), pod("waits", 4, queue="b")]

    answer = explain([node("n1"), root["root"], *queues, *waiting], config=FAIR_SHARE)

    assert [each.get("queueNotes") for each in answer["jobs"]] == [None, None]


def test_a_budget_and_a_limit_are_shown():
    policy = queue_rules("default", maxRunTime="2h", budget={"hours": 100, "per": "month"})
    objects = [node("n1"), policy, job("long", 1, notes={"scheduling.pumice/expected-run-time": "10h"})]
    used = "0.0 are used, and it renews at 2026-02-01T00:00:00Z"
    budget = f"QueuePolicy default has a budget of 100 GPU-hours a month: {used}."
    limit = "QueuePolicy default stops a job after 2h."

    assert run("queue", "list", objects=objects).stdout.splitlines()[-2:] == [budget, limit]
    listed = run("queue", "list", "-o", "json", objects=objects).json()["queues"][1]
    assert (listed["maxRunSeconds"], listed["budgets"][0]["usedHours"]) == (7200, 0)
    assert explain(objects)["jobs"][0]["queueNotes"] == [budget, f"It declares a run time of 10h, and {limit}"]


def test_jobs_are_listed_with_their_gpus_and_run_time():
    work = [job("done", 2, gpus=2, run_for="90m"), job("runs", 1, gpus=1, at="1h"), job("waits", 1, gpus=9)]
    jobs = list(final(simulate([node("n1", gpus=8), *work], until="3h"), "Job").values())
    page = Page(io.StringIO())

    jobs_text(page, [Row(each, "default", None) for each in jobs], 1767225600 + 3 * 3600, with_namespace=False)

    rows = {line.split()[0]: line.split()[-3:-1] for line in page.render().decode().splitlines()[1:]}
    assert rows == {"done": ["4", "1h30m"], "runs": ["1", "2h"], "waits": ["9", "-"]}
