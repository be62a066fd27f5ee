"""`pumice trace import` on the formats of public traces, and on titles that have a unit or that mislead."""

import json

import pytest

from tests.support.cli import run
from tests.traces import samples
from tests.traces.imports import GPU, imported, jobs, of_kind, pods


def size(cpu=None, memory=None, gpus=None, percent=None):
    parts = dict.fromkeys(("nvidia.com/gpumem-percentage", "nvidia.com/gpucores"), percent)
    return {name: str(each) for name, each in ({GPU: gpus, "cpu": cpu, "memory": memory} | parts).items() if each}


FORMATS = {
    "Helios": (samples.HELIOS, ["vcone", "vctwo"], [(0, 7200, [(2, size(32, gpus=8))]), (1800, 20, [(1, size(4))])]),
    "Acme's Seren": (
        samples.SEREN,
        ["default"],
        [(0, 100, [(1, size(128, gpus=8))]), (60, 600, [(1, size(16, gpus=1))])],
    ),
    "Acme's Kalos": (samples.KALOS, ["default"], [(0, 60, [(4, size(120, "500Gi", 8))])]),
    "openb": (
        samples.OPENB,
        ["default"],
        [
            (0, 900, [(1, size(32, "64Gi", 4))]),
            (50, 600, [(1, size("3152m", "5600Mi", 1, 47))]),
            (60, 30, [(1, size(8, "30517Mi"))]),
        ],
    ),
    "PAI's jobs": (samples.PAI_JOBS, ["default"], [(0, 800, [(4, size(6, None, 1, 50))]), (9, 70, [(1, size(2))])]),
    "PAI's tasks": (
        samples.PAI_TASKS,
        ["default"],
        [(1000, 600, [(2, size(4, "30000Mi", 2))]), (1300, 300, [(1, size(6, "10Gi", 1, 25))])],
    ),
    "DLRM": (
        samples.DLRM,
        ["default"],
        [(200, 1000, [(1, size(48, "240Gi"))]), (1000, 230, [(1, size(8, "40Gi", 1))])],
    ),
    "spot GPUs": (
        samples.SPOT,
        ["queue-12", "queue-3"],
        [(0, 1800, [(6, size(20, gpus=2))]), (60, 30, [(1, size(4, None, 1, 50))])],
    ),
    "Philly": (json.dumps(samples.PHILLY), ["ab12"], [(0, 660, [(2, size(gpus=4))])]),
    "Philly as a table": (
        "timestamp,duration,num_gpus,gpu_time,cluster\n2017-10-01 00:00:00,50.0,2,100.0,6c7d",
        ["queue-6c7d"],
        [(0, 50, [(1, size(gpus=2))])],
    ),
    "SWF": (
        samples.SWF,
        ["queue-1", "queue-2"],
        [
            (0, 3600, [(2, size(96, "96Gi")), (1, size(8, "8Gi"))]),
            (30, 100, [(1, size(2))]),
            (70, 12.5, [(1, size(8))]),
        ],
    ),
}


@pytest.mark.parametrize(("log", "queues", "expected"), FORMATS.values(), ids=FORMATS)
def test_a_public_trace_is_read_as_its_authors_mean_it_and_plays_to_the_end(log, queues, expected):
    done = imported(log, "--nodes", 4)

    assert [(*job[1:3], sizes) for job, sizes in zip(jobs(done), pods(done), strict=True)] == expected
    assert [each["metadata"]["name"] for each in of_kind(done, "Queue")] == queues
    played = run("simulate", "-f", "-", "-o", "json", stdin=done.stdout)
    assert {each["status"]["phase"] for each in played.json()["objects"] if each["kind"] == "Pod"} == {"Succeeded"}
    assert not played.stderr


def test_rows_that_the_start_or_the_end_of_a_log_cuts_are_counted():
    said = imported(samples.DLRM).stderr

    assert "began before the log did: 2" in said
    assert "had run so far: 1" in said


def test_a_spot_job_keeps_its_model_and_ranks_below_the_others():
    done = imported(samples.SPOT, "--nodes", 1)

    assert [each["spec"].get("priorityClassName") for each in of_kind(done)] == [None, "priority-1"]
    assert all(each["spec"]["nodeSelector"] == {"nvidia.com/gpu.product": "h800"} for each in of_kind(done, "Pod"))
    assert "6.0 GPU-hours" in done.stderr
    assert "2 nodes of nvidia.com/gpu=8" in done.stderr


@pytest.mark.parametrize("config", [(), ("--config", "short-waits")])
def test_parts_of_a_gpu_share_a_card_until_it_is_full(config):
    trace = imported(
        "submit,duration,gpus\n0,10,0.5\n0,10,0.25\n0,10,0.25\n1,10,0.1\n2,5,1", "--nodes", 1, "--node-gpus", 1
    )

    events = run("simulate", "-f", "-", "-o", "json", *config, stdin=trace.stdout).json()["events"]

    starts = [each["time"] for each in events if each["type"] == "Bound"]
    assert starts in ([0, 0, 0, 10, 20], [0, 0, 0, 10, 15])


@pytest.mark.parametrize(
    ("titles", "values", "expected"),
    [
        ("cpu (millicores)", "1500", [(1, size("1500m"))]),
        ("CPU %", "250", [(1, size("2500m"))]),
        ("gpu_milli", "250", [(1, size(gpus=1, percent=25))]),
        ("gpus (%)", "200", [(1, size(gpus=2))]),
        ("gpus,gpu_fraction", "2,0.5", [(1, size(gpus=2, percent=50))]),
        ("gpus,gpu_hours,cpu_time", "2,7,9", [(1, size(gpus=2))]),
        ("workers,cpus_per_worker,mem_per_pod_mb", "3,2,512", [(3, size(2, "512Mi"))]),
    ],
)
def test_the_unit_in_a_title_counts(titles, values, expected):
    assert pods(imported(f"submit,duration,{titles}\n0,5,{values}")) == [expected]


@pytest.mark.parametrize(
    ("log", "holds"),
    [
        ("submit,start,end,gpus,queue\n0,7,67,2,7", "queue holds waits"),
        ("submit,duration,gpus,queue\n0,60,2,0:00:07", "queue holds waits"),
        ("submit,start,end,duration,gpus\n0,30,90,90,2", "duration holds the wait and the run time together"),
        ("submit,start,end,duration,gpus\n0,30,90,1,2", "duration holds another unit"),
        ("submit,start,end,duration,gpus\n0,30,90,60000,2", "duration holds another unit"),
        ("submit,duration,gpus,nodes\n0,60,2,gpu[01-02]", "nodes holds names"),
        ("submit,duration,gpus,num_gpus\n0,60,A100,2", "gpus holds names"),
        ("submit,duration,gpus,gpu\n0,60,2,97.5", "gpu holds numbers"),
        ("queued,time,start,duration,gpus\n7,2026-01-05 09:00,2026-01-05 09:01,60,2", "queued holds waits"),
    ],
)
def test_a_column_is_not_taken_on_its_name_when_its_values_say_otherwise(log, holds):
    done = imported(log)

    assert [job[1:] for job in jobs(done)] == [(0, 60, 2)]
    assert [each["metadata"]["name"] for each in of_kind(done, "Queue")] == ["default"]
    assert f"The column {holds}" in done.stderr


def test_a_column_that_the_user_chooses_is_taken_whatever_it_holds():
    assert len(of_kind(imported(samples.SEREN, "--column", "queue=queue"), "Queue")) == 2
    assert len(of_kind(imported(samples.SWF, "--column", "queue=group"), "Queue")) == 1


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (samples.SWF + "5 80 0 1\n", ":10: expected the 18 numbers of the Standard Workload Format, got '5 80 0 1'"),
        ('[{"jobid": "a"}]', "is a JSON list, but not Philly's cluster_job_log"),
        ("submit,duration,gpu\n0,5,A100", "The column gpu holds names"),
        (
            "submit,duration,gpus,gpu_share\n0,5,1,50",
            ":2: gpu_share: expected a part of one GPU, such as 0.5, got '50'",
        ),
    ],
)
def test_a_log_that_is_not_what_it_seems_is_refused(log, message):
    done = imported(log)

    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr
