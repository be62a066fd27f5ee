"""Commands, CronJobs and JobFlows, through the simulator."""

import pytest

from tests.support.cli import run, simulate
from tests.support.timelines import final, job, node, times
from tests.support.volcano import command, cron_job, job_flow, job_template

HOUR = 3600


def lasting(run_for, exit_code=0, **spec):
    return job("j", 1, template={"run_for": run_for, "exit_code": exit_code}, spec=spec)


def test_commands_suspend_and_resume_a_job():
    orders = [command("AbortJob", "j", submit_at="1m"), command("ResumeJob", "j", submit_at="5m")]

    result = simulate([node("n"), lasting("10m"), *orders])

    assert (times(result, "Bound"), times(result, "Deleted"), times(result, "Succeeded")) == ([0, 300], [60], [900])
    assert not final(result, "Command")


def test_a_command_with_no_target_is_dropped():
    assert not final(simulate([command("AbortJob", "nobody")]), "Command")


@pytest.mark.parametrize(("until", "kept"), [("80s", True), ("2m", False)])
def test_a_job_past_its_ttl_stays_until_its_pods_have_gone(until, kept):
    work = lasting(
        "1m", 1, ttlSecondsAfterFinished=0, maxRetry=1, policies=[{"event": "PodFailed", "action": "RestartJob"}]
    )
    slow = job("j", 1)["spec"]["tasks"][0] | {"name": "slow"}
    slow["template"]["spec"]["terminationGracePeriodSeconds"] = 30
    work["spec"]["tasks"].append(slow)

    jobs = final(simulate([node("n", 2), work], until=until), "Job")

    assert ["deletionTimestamp" in each["metadata"] for each in jobs.values()] == [True] * kept


@pytest.mark.parametrize(
    ("schedule", "spec", "hours"),
    [
        pytest.param("0 */2 * * ?", {}, [2, 4, 6], id="steps"),
        pytest.param("@every 2h30m", {}, [2.5, 5], id="an interval"),
        pytest.param("0 9 * * *", {"timeZone": "Asia/Kolkata"}, [3.5], id="a time zone"),
        pytest.param("0 0 30 2 *", {}, [], id="a day that never comes"),
        pytest.param("@hourly", {"suspend": True}, [], id="suspended"),
        pytest.param("@hourly", {}, [1, 2, 3, 4, 5, 6], id="runs overlap"),
        pytest.param("@hourly", {"concurrencyPolicy": "Forbid"}, [1, 3.5, 6], id="the latest missed run follows"),
        pytest.param(
            "@hourly", {"concurrencyPolicy": "Forbid", "startingDeadlineSeconds": 60}, [1, 4], id="unless late"
        ),
    ],
)
def test_when_a_cron_job_runs(schedule, spec, hours):
    result = simulate([node("n", 8), cron_job("c", schedule, lasting("2h30m"), **spec)], until="6h")

    assert times(result, "Bound") == [hour * HOUR for hour in hours]


def test_a_new_run_replaces_the_last():
    result = simulate([node("n"), cron_job("c", "@hourly", lasting("2h"), concurrencyPolicy="Replace")], until="2h")

    assert (times(result, "Deleted"), list(final(result, "Job"))) == ([2 * HOUR], ["c-29453880"])


@pytest.mark.parametrize(("exit_code", "kept"), [(0, 3), (1, 1)])
def test_a_cron_job_keeps_a_short_history(exit_code, kept):
    result = simulate([node("n"), cron_job("c", "@hourly", lasting("1m", exit_code))], until="6h30m")

    jobs, status = list(final(result, "Job").values()), final(result, "CronJob")["c"]["status"]
    assert len(jobs) == kept
    assert jobs[-1]["metadata"]["annotations"]["volcano.sh/cronjob-scheduled-timestamp"] == "2026-01-01T06:00:00Z"
    assert status == {"lastScheduleTime": "2026-01-01T06:00:00Z"} | (
        {} if exit_code else {"lastSuccessfulTime": "2026-01-01T06:01:00Z"}
    )


@pytest.mark.parametrize("queue", ["default", "absent"])
def test_a_cron_job_does_not_run_for_ever(queue):
    result = simulate([node("n"), cron_job("c", "@daily", lasting("1m", queue=queue))], "--summary")

    assert result["summary"]["stopped"]


def diamond(failing="", **spec):
    templates = [job_template(name, lasting("1h", int(name == failing), **spec)) for name in "abcd"]
    return [node("n", 2), *templates]


STEPS = {"a": "", "b": "a", "c": "a", "d": "bc"}


@pytest.mark.parametrize(
    ("flow", "jobs", "left"),
    [({}, {}, 4), ({"jobRetainPolicy": "delete"}, {}, 0), ({}, {"ttlSecondsAfterFinished": 0}, 0)],
)
def test_a_flow_runs_each_job_once_after_those_it_depends_on(flow, jobs, left):
    result = simulate([*diamond(**jobs), job_flow("f", STEPS, **flow)])

    status = final(result, "JobFlow")["f"]["status"]
    assert times(result, "Bound") == [0, HOUR, HOUR, 2 * HOUR]
    assert (status["state"]["phase"], status["completedJobs"]) == ("Succeed", ["f-a", "f-b", "f-c", "f-d"])
    assert len(final(result, "Job")) == left


def test_a_flow_fails_with_a_job():
    result = simulate([*diamond("b"), job_flow("f", STEPS)])

    status = final(result, "JobFlow")["f"]["status"]
    assert (status["state"]["phase"], status["failedJobs"], len(final(result, "Job"))) == ("Failed", ["f-b"], 3)
    assert final(result, "JobTemplate")["b"]["status"] == {"jobDependsOnList": ["f-b"]}
    assert final(result, "Job")["f-b"]["metadata"]["labels"]["volcano.sh/createdByJobFlow"] == "default.f"


def test_a_flow_with_no_template_gets_a_warning():
    assert "there is no JobTemplate 'a'" in run("simulate", objects=[job_flow("f", {"a": ""})]).stderr


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        *(
            (cron_job("c", text, lasting("1m")), "spec.schedule")
            for text in ("", "* * * * * *", "61 * * * *", "0 0 L * *", "@every day", "TZ=UTC @daily")
        ),
        *(
            (cron_job("c", "@daily", lasting("1m"), timeZone=zone), "spec.timeZone")
            for zone in ("", "Local", "Mars/Olympus", "../x", "Europe")
        ),
        (cron_job("c" * 53, "@daily", lasting("1m")), "52 characters"),
        (cron_job("c", "@daily", lasting("1m", minAvailable=2)), "spec.jobTemplate.spec.minAvailable"),
        (job_template("t", {"spec": {}}), "No task specified"),
        (job_flow("f", {"a": "b", "b": "a"}), "cycle"),
        (job_flow("f", {"a": "z"}), "there is no flow 'z'"),
        (command("PauseJob", "j"), "action: expected RestartJob"),
    ],
)
def test_refusals(manifest, said):
    done = run("validate", objects=[manifest])

    assert done.status == 2
    assert said in done.stderr
