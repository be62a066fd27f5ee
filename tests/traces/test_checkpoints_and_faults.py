"""`pumice trace import` with checkpoints, start-up times and a log of faults."""

import json

import pytest

from tests.support.cli import run
from tests.traces.imports import imported, of_kind

LOG = "name,submit,duration,gpus\ntrain,0,10h,16\n"
DATED = LOG.replace(",0,", ",2026-03-01 00:00,")
HOUR = 3600


@pytest.fixture
def with_faults(tmp_path):
    def do(faults, *flags, log=LOG, nodes=2):
        (tmp_path / "faults").write_text(faults)
        return imported(log, "--nodes", nodes, "--faults", tmp_path / "faults", *flags)

    return do


def outages(done):
    nodes = (each["metadata"] for each in of_kind(done, "Node"))
    return {each["name"]: each["annotations"]["sim.pumice/outages"] for each in nodes if "annotations" in each}


def end(done):
    events = run("simulate", "-f", "-", "-o", "json", stdin=done.stdout).json()["events"]
    return max(each["time"] for each in events if each["type"] == "Succeeded")


def events(*rows):
    return json.dumps([{"node_id": node, "event_time": day, "event_type": f"fault_{what}"} for node, day, what in rows])


def test_a_job_goes_on_from_its_checkpoint_after_an_outage(with_faults):
    flags = ("--checkpoint-interval", "1h", "--start-up-time", "10m")

    assert end(imported(LOG, "--nodes", 2, *flags)) == 10 * HOUR
    # It has saved 4 hours of work, is away until hour 6, and starts up again.
    assert end(with_faults("node,start,end\nnode-1,5h,6h", *flags)) == (6 + 10 - 4) * HOUR


def test_checkpoints_are_declared_to_the_scheduler_and_a_jobs_own_come_first():
    log = "submit,duration,gpus,checkpoint_interval_min\n0,1h,1,5\n0,30s,1,"

    done = imported(log, "--checkpoint-interval", "1h", "--start-up-time", "1m")

    names = ("scheduling.pumice/checkpoint-interval", "scheduling.pumice/start-up-time")
    declared = [[each["metadata"]["annotations"][name] for name in names] for each in of_kind(done)]
    assert declared == [["300s", "60s"], ["3600s", "30s"]]


@pytest.mark.parametrize(
    ("faults", "log"),
    [
        pytest.param("node,start,end\na,21600,43200\nb,0,1\na,30000,64800", LOG, id="seconds"),
        pytest.param("Faults\n\nHost;Start (h);End (h)\na;6;18,0\nb;0;0\n", LOG, id="as a spreadsheet saves it"),
        pytest.param(events(("a", 0.75, "end"), ("a", 0.25, "start"), ("b", 1e-5, "end")), LOG, id="events"),
        pytest.param(
            events(
                ("a", 0.25, "start"), ("a", 0.3, "start"), ("a", 0.4, "end"), ("a", 0.75, "end"), ("b", 0, "start")
            ).replace("]", ',{"node_id":"b","event_time":0,"event_type":"fault_end"}]'),
            LOG,
            id="events that overlap",
        ),
        pytest.param(
            "node,start,end\na,2026-03-01 06:00,2026-03-01 18:00\nb,2026-02-27 00:00,2026-03-01 00:00:01\n"
            "b,2026-01-01 00:00,2026-01-02 00:00",
            DATED,
            id="on the calendar of the jobs",
        ),
        pytest.param(
            "node,start,end\na,2019-07-01 06:00,2019-07-01 18:00\nb,2019-07-01 00:00,2019-07-01 00:00:01",
            LOG,
            id="dates beside jobs that have none",
        ),
    ],
)
def test_faults_become_outages_spread_over_the_nodes(with_faults, faults, log):
    assert outages(with_faults(faults, log=log, nodes=4)) == {"node-0": "21600s-64800s", "node-2": "0s-1s"}


def test_a_fault_with_no_end_lasts_as_long_as_the_logs_and_nodes_that_are_left_over_are_counted(with_faults):
    done = with_faults("node,start,end\na,1h,\nb,2h,3h", nodes=1)

    assert outages(done) == {"node-0": "3600s-36000s"}
    assert "the faults of 1 are left out" in done.stderr


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ("a,1,2", "has no header that names its columns: expected the line node,start,end"),
        ("node,start,end\n", "holds no fault"),
        ("node,start,end\na,5,4", ":2: end: expected a time after the start, 5, got '4'"),
        ("node,start,end\na,soon,4", ":2: start: expected a time"),
        ("node,start,end\n,1,4", ":2: node: expected a node's name"),
        ("node,start,end\na,46094.25,46095", ":2: start: 46094.2 could be seconds, or a spreadsheet's date"),
        ("node,start,end\na,1", ":2: expected 3 values"),
        ("node,start,end\na,1,2026-01-01", ":2: end: expected a number, as in the first row"),
        (events(("a", 1, "middle")), "expected a list of events with node_id, event_time and event_type"),
        (events(("a", -1, "start")), "events[0].event_time: expected days from the start of the log"),
    ],
)
def test_a_bad_log_of_faults_is_refused_with_its_line(with_faults, faults, message):
    done = with_faults(faults)

    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


def test_faults_need_nodes():
    assert "add --nodes N" in imported(LOG, "--faults", "any").stderr
