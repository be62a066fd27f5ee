"""`pumice trace import`, on logs as Slurm prints them and as people save them."""

import gzip
import json
from pathlib import Path
from random import Random

import pytest

from tests.support.cli import run
from tests.traces.imports import GPU, imported, jobs, of_kind, pods
from tests.traces.samples import DLRM, HELIOS, OPENB, PAI_TASKS, PHILLY, SWF

EXAMPLE = Path(__file__).parents[2] / "examples" / "traces" / "jobs.csv"
PLAIN = "name,submit,duration,gpus\na,2026-01-31 08:00:00,90.5,1\nb,2026-02-01 14:30:00,3600,12\n"
PLAIN_JOBS = [("a", 0, 90.5, 1), ("b", 109800, 3600, 12)]

SACCT = [
    ["JobID", "JobName", "User", "Account", "Submit", "Start", "Elapsed", "Timelimit", "AllocTRES", "State"],
    ["71", "träin", "u1", "root", "2026-01-31T08:00:00", "2026-01-31T09:00:00", "1-02:03:04", "2-00:00:00",
     "billing=9,cpu=32,gres/gpu:a100=6,gres/gpu=6,mem=1.50T,node=2", "COMPLETED"],
    ["71.batch", "batch", "", "root", "2026-01-31T09:00:00", "2026-01-31T09:00:00", "1-02:03:04", "",
     "cpu=16,gres/gpu=3,mem=768G,node=1", "COMPLETED"],
    ["72_1", "a|b", "u2", "lab", "2026-01-31T08:01:00", "2026-01-31T08:01:00", "05:00", "UNLIMITED",
     "cpu=4,gres/gpu:v100=1,gres/gpumem=32G,mem=4000M,node=1", "RUNNING"],
    ["72_[2-9]", "a|b", "u2", "lab", "2026-01-31T08:01:00", "Unknown", "00:00:00", "UNLIMITED", "", "PENDING"],
    ["73", "oops", "u2", "lab", "2026-01-31T08:02:00", "None", "00:00:00", "Partition_Limit", "", "CANCELLED by 5"],
]  # fmt: skip
SACCT_JOBS = [("train-71", 0, 93784, 6), ("a-b-72-1", 60, 300, 1)]


def fixed_width(rows, widths=(12, 10, 9, 10, 19, 19, 10, 10, 70, 10)):
    """As sacct prints it: padded and cut by bytes."""

    def cell(text, width):
        data = text.encode()
        return data.rjust(width) if len(data) <= width else data[: width - 1] + b"+"

    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return b"".join(b"".join(cell(*each) + b" " for each in zip(line, widths, strict=True)) + b"\n" for line in lines)


def parsable(rows, end=""):
    return "".join("|".join(row) + end + "\n" for row in rows)


def test_the_example_plays_on_the_nodes_that_are_asked_for():
    trace = run("trace", "import", EXAMPLE, "--nodes", 4)

    played = run("simulate", "-f", "-", "-o", "json", stdin=trace.stdout)

    assert "40 jobs in 3 queues" in trace.stderr
    assert "warning" not in trace.stderr + played.stderr
    phases = [each["status"]["phase"] for each in played.json()["objects"] if each["kind"] == "Pod"]
    assert phases == ["Succeeded"] * len(of_kind(trace, "Pod"))


def starts(log):
    trace = imported(log, "--nodes", 2).stdout
    events = run("simulate", "-f", "-", "-o", "json", stdin=trace).json()["events"]
    return [each["time"] for each in events if each["type"] == "Bound"]


def test_a_job_starts_whole():
    assert starts("name,submit,duration,gpus\na,0,50,4\na-0,1,5,12\na,2,5,16") == [0, 1, 1, 50, 50]


def test_a_job_that_is_evicted_starts_again():
    assert starts("submit,duration,gpus,priority\n0,100,16,0\n10,5,8,1") == [0, 0, 10, 15, 15]


def test_a_few_lines_cannot_ask_for_a_huge_trace():
    done = imported("submit,duration,cpus,nodes\n" + "0,1,1,150000\n" * 40)

    assert (done.status, done.stdout) == (2, "")
    assert "comes to 6,000,000 pods" in done.stderr


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(PLAIN.encode("utf-8-sig"), id="a byte order mark"),
        pytest.param(PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), id="Excel's Unicode text"),
        pytest.param(PLAIN.encode("utf-16-le"), id="UTF-16 with no mark"),
        pytest.param(("Aufträge\r" + PLAIN.replace("\n", "\r")).encode(), id="CR alone"),
        pytest.param(gzip.compress(PLAIN.encode(), mtime=0), id="gzip"),
        pytest.param("sep=;\n" + PLAIN.replace(",", ";").replace(".", ","), id="semicolons and decimal commas"),
        pytest.param("Jobs, by name\n\n# date: today\n" + PLAIN + ",,,\nTotal,,3690.5,13\n", id="titles and a total"),
        pytest.param(PLAIN.replace("\nb", "\n\nname,submit,duration,gpus\nb"), id="two files joined"),
        pytest.param(
            "name,submit,duration,gpus\na,0,90.5,1\nb,109800,3600,12\nTotal,109800,3690.5,13", id="all summed"
        ),
        pytest.param(PLAIN.replace(",", " , "), id="spaces round the cells"),
        pytest.param("".join(f"| {line.replace(',', ' | ')} |\n" for line in PLAIN.splitlines()), id="Markdown"),
        pytest.param(
            '# of rows\nNum GPUs,Notes,Job Name,Run time (min),submittedAt\n12.0,"two\nlines",b,60,2/1/2026 2:30 PM\n'
            "1,,a,90.5s,1/31/2026 8:00 AM",
            id="other titles, units and order",
        ),
        pytest.param(
            "job;arrival;start;end;gpus\na;31.01.26 08:00;31.01.26 09:00;31.01.26 09:01:30,5;1\n"
            "b;01.02.26 14:30;01.02.26 23:30;02.02.26 00:30;12\nc;01.02.26 14:30;;;1",
            id="a start and an end",
        ),
        pytest.param(
            'name,submit,duration,gpus\na,"Sat, 31 Jan 2026 08:00:00 GMT",PT1M30.5S,1\n'
            'b,"February 1st, 2026 15:30 +01:00",0 days 01:00:00,gpu:a100:12',
            id="months by name, and zones",
        ),
        pytest.param(
            "name,submit,start,end,walltime,gpus\na,0,10,100.5,24:00:00,1\nb,109800,109800,113400,24:00:00,12",
            id="the wall time that was asked for",
        ),
        pytest.param("name,submit,duration,gpu,num_gpus\na,0,90.5,A100,1\nb,109800,1h,T4,12", id="a model and a count"),
        pytest.param("name,date,time,duration,gpus\na,2026/1/31,8:00,90.5,1\nb,2026/2/1,14:30,1h,12", id="date apart"),
        pytest.param("name,submit,duration,gpus\na,20260131080000,90.5,1\nb,20260201143000,1h,12", id="digits only"),
        pytest.param("name,submit,duration,gpus\na,1769846400000,90.5,1\nb,1769956200000,1h,12", id="since 1970"),
        pytest.param('name,submit,duration,gpus\na,0,90.5,1\nb,"109,800","3,600",12', id="thousands, from zero"),
        pytest.param("name,submit (days),duration,gpus\na,46053.25,90.5,1\nb,46054.52083333,3600,12", id="serial days"),
    ],
)
def test_a_csv_means_the_same_however_it_was_saved(log):
    assert jobs(imported(log)) == PLAIN_JOBS


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (PLAIN.replace("b,", "bär,").encode("cp1252"), ":3: is not text in UTF-8 (at the byte 0xE4): save it as UTF-8"),
        (PLAIN.encode("utf-16")[:-1], ":3: is not text in UTF-16"),
        (PLAIN.encode() + bytes(9), "is not text: it has zero bytes"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "cannot be unpacked"),
    ],
)
def test_a_log_that_cannot_be_decoded_is_refused_with_the_cause(log, message):
    done = imported(log)

    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            "01/02/2026 08:00;5;1;1G",
            ":2: submit: '01/02/2026 08:00' could have the day or the month first: give --date",
        ),
        ("0;1.234;1;1G", ":2: duration: '1.234' could be a fraction or thousands: give --decimal"),
        ("0;1:30;1;1G", ":2: duration: '1:30' could be hours or minutes: write it as H:MM:SS"),
        ("0;5;1;16", ":2: mem: '16' has no unit"),
        ("46053,25;5;1;1G", ":2: submit: 46053.2 could be seconds, or a spreadsheet's date: name the column"),
        ("2026-02-30;5;1;1G", ":2: submit: expected a time such as"),
        ("2026-01-01;5;1;1G\n2026-01-01T00:00Z;5;1;1G", ":3: submit: expected a date with no time zone"),
        (";5;1;1G", ":2: submit: expected a time such as"),
        ("0;-5;1;1G", ":2: duration: expected a duration"),
        ("0;5;2,5;1G", ":2: gpus: expected a whole number or a part of one GPU, got '2,5'"),
        ("0;5;1e9;1G", ":2: expected at most 150,000 GPUs in a job"),
        ("0;5", ":2: expected 4 values as in the header, got 2"),
        ("0;5;1;1G;more", ":2: expected 4 values as in the header, got 5"),
        ('0;5;1;"1G\n0;5;1;1G', ":2: expected 4 values as in the header"),
        ("0;;1;1G", "holds no job that ran"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line_and_value(row, message):
    done = imported(f"submit;duration;gpus;mem\n{row}\n")

    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


def test_flags_settle_what_the_file_leaves_open():
    log = "when;duration;gpus\n01/02/2026;1.234;1\n01/03/2026;1;1"

    def read(order, decimal):
        found = jobs(imported(log, "--column", "submit=when", "--date-order", order, "--decimal", decimal))
        return found[1][1] / 86400, found[0][2]

    assert "say which it is with --column submit=TITLE" in imported(log).stderr
    assert read("dmy", "comma") == (28, 1234)
    assert read("mdy", "point") == (1, 1.234)


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(parsable(SACCT), id="-P"),
        pytest.param(parsable(SACCT, "|"), id="-p"),
        pytest.param("\n".join(map(",".join, SACCT)), id="--delimiter=,"),
        pytest.param(b"$ sacct -a\n" + fixed_width(SACCT), id="fixed widths"),
        pytest.param(parsable(SACCT + SACCT[:2]), id="two periods that overlap"),
    ],
)
def test_sacct_gives_the_jobs_that_ran_without_their_steps(log):
    done = imported(log)

    assert jobs(done) == SACCT_JOBS
    large, small = of_kind(done)
    assert pods(done)[0] == [(2, {GPU: "3", "cpu": "16", "memory": "768Gi"})]
    assert large["metadata"]["annotations"]["scheduling.pumice/expected-run-time"] == "172800s"
    assert "scheduling.pumice/expected-run-time" not in small["metadata"]["annotations"]
    assert (large["spec"]["queue"], small["spec"]["queue"]) == ("root-2", "lab")
    assert "no run time for them: 2" in done.stderr
    assert "so far: 1" in done.stderr


@pytest.mark.parametrize("number", [int, lambda value: {"set": True, "infinite": False, "number": value}])
def test_sacct_json_is_read_in_its_old_and_new_forms(number):
    held = [{"type": "gres", "name": "gpu", "count": 4}, {"type": "mem", "name": None, "count": 2048}]
    times = {"submission": 1769846400, "start": 1769846500, "elapsed": 217, "limit": number(60)}
    ran = {"job_id": 7, "name": "fit", "time": times, "tres": {"allocated": held}, "state": {"current": ["FAILED"]}}
    waits = {"job_id": 8, "time": times | {"start": 0, "elapsed": 0}}

    done = imported(json.dumps({"jobs": [ran, waits]}))

    assert jobs(done) == [("fit-7", 0, 217, 4)]
    assert pods(done)[0] == [(1, {GPU: "4", "memory": "2Gi"})]
    assert of_kind(done)[0]["metadata"]["annotations"]["scheduling.pumice/expected-run-time"] == "3600s"


def test_an_older_sacct_gives_memory_for_each_cpu_or_node():
    log = "JobID|Submit|ElapsedRaw|NCPUS|NNodes|ReqMem|ReqGRES\n1|0|5|8|2|2Gc|gpu:k80:2\n2|0|5|8|2|2Gn|"

    assert pods(imported(log)) == [
        [(2, {GPU: "2", "cpu": "4", "memory": "8Gi"})],
        [(2, {"cpu": "4", "memory": "2Gi"})],
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_ran_on_into_the_next_period_gets_its_whole_run_time(order):
    periods = ["JobID|Submit|Elapsed|NCPUS|State\n1|0|" + end for end in ("01:00|4|RUNNING\n", "09:00|4|COMPLETED\n")]

    done = imported("".join(periods[::order]))

    assert jobs(done) == [("job-1", 0, 540, 0)]
    assert "still running" not in done.stderr


def test_sacct_shortens_large_counts():
    done = imported("JobID|Submit|Elapsed|NCPUS|NNodes\n1|0|01:00|6K|1.50K")

    assert pods(done)[0] == [(1536, {"cpu": "4"})]


@pytest.mark.parametrize(
    ("log", "doubt"),
    [
        ("submit,duration,gpus,queue\n0,5,1,0\n0,5,1,600", "queue holds only numbers"),
        ("submit,duration,gpus,workers\n0,5,1,4", "give --column gpus-per-node=gpus"),
        ("submit,duration_min,gpus\n30,5,1", "submit is read as seconds, unlike duration_min"),
        (fixed_width([SACCT[0], [*SACCT[1][:3], "a-long-account", *SACCT[1][4:]]]), "Account is cut short"),
    ],
)
def test_a_column_that_may_mean_something_else_gets_a_warning(log, doubt):
    done = imported(log)

    assert done.status == 0
    assert doubt in done.stderr


def test_a_number_that_is_a_name_is_the_same_with_a_decimal_point():
    assert (
        imported("id,team,submit,duration,gpus\n7.0,3.0,0,1,1").stdout
        == imported("id,team,submit,duration,gpus\n7,3,0,1,1").stdout
    )


def test_jobs_with_no_queue_share_the_default_one():
    done = imported("queue,submit,duration,gpus\n,0,1,1\nDefault,0,1,1\n")

    assert [job["spec"]["queue"] for job in of_kind(done)] == ["default", "default"]


def test_resources_that_sacct_cut_short_are_refused():
    done = imported(fixed_width(SACCT, (12, 10, 9, 10, 19, 19, 10, 10, 10, 10)))

    assert done.status == 2
    assert ":3: AllocTRES: 'billing=9+' is cut short: run sacct with -P, or with a width such as" in done.stderr


def test_a_step_whose_id_is_cut_short_is_still_a_step():
    rows = [SACCT[0], ["12345678_1000", *SACCT[1][1:]], ["12345678_1000.0", "python", *SACCT[2][2:]]]

    assert len(jobs(imported(fixed_width(rows)))) == 1


def test_sacct_with_its_default_columns_is_answered_with_the_command_to_run():
    done = imported("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|p|lab|4|COMPLETED|0:0\n")

    assert done.status == 2
    assert "save it with: sacct -a -X -P" in done.stderr


def test_a_job_is_split_to_fit_the_nodes_and_one_that_cannot_is_counted():
    log = "submit,duration,gpus,cpus,priority\n0,5,10,20,-3\n0,5,1,64,\n"

    done = imported(log, "--nodes", 3, "--node-gpus", 4, "--node-cpus", 32)

    assert pods(done)[0] == [(2, {GPU: "4", "cpu": "8"}), (1, {GPU: "2", "cpu": "4"})]
    assert "larger than a node: 1" in done.stderr
    assert run("simulate", "-f", "-", "-o", "json", stdin=done.stdout).json()["summary"]["bound"] == 3


def test_spellings_of_one_queue_are_one_queue_and_a_job_that_asks_nothing_is_counted():
    done = imported("queue,submit,duration,ＧＰＵs\nVision,0,1,４\nvision.,0,1,n/a\n研究,0,1,1\n")

    assert [each["metadata"]["name"] for each in of_kind(done, "Queue")] == ["vision", "queue"]
    assert "研究" in of_kind(done, "Queue")[1]["metadata"]["annotations"].values()
    assert [gpus for *_, gpus in jobs(done)] == [4, 0, 1]
    assert "no GPUs, CPUs or memory: 1" in done.stderr


def test_any_text_makes_a_valid_name_and_reaches_no_terminal():
    names = ["=cmd()", "<b>x</b>", "\x1b[31mred", "7", "模型", "模型", "x" * 300, "x" * 300, "a", "a", "a-2", "root"]
    log = "name,queue,user,submit,duration,gpus,\x1b]0;title\n" + "".join(f"{n},{n},{n},0,1,1,\n" for n in names)

    done = imported(log, "--nodes", 2)

    assert "\x1b" not in done.stdout + done.stderr + imported(log.replace(",1,1,", ",1,\x1b[2J,")).stderr
    assert run("simulate", "-f", "-", "-o", "json", stdin=done.stdout).json()["summary"]["bound"] == len(names)


@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_log_is_refused_or_gives_a_valid_trace(seed):
    random = Random(seed)
    report = {"jobs": [{"job_id": 7, "time": {"submission": 1769846400, "start": 1, "elapsed": 2, "limit": 60}}]}
    wide = "submit;duration;limit;gpus;cpus;mem;nodes;priority\n1 Feb 2026 2:30 PM;1h 5m;PT2H;2;1,5;1,5G;2;3\n"
    logs = [PLAIN.encode(), wide.encode(), parsable(SACCT).encode(), fixed_width(SACCT), json.dumps(report).encode()]
    logs += [each.encode() for each in (HELIOS, OPENB, PAI_TASKS, DLRM, SWF, json.dumps(PHILLY))]
    debris = [*(bytes([each]) for each in b"\"',;|\n\r\t\0 +-.:=/e09\xff"), b"9" * 25, b"e99", "²٣".encode(), b""]

    for _ in range(100):
        log = bytearray(random.choice(logs))
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(log))
            log[at : at + random.choice((0, 0, 1, 5))] = random.choice(debris)
        done = imported(bytes(log), "--nodes", 1)

        assert done.status in (0, 2), (log, done.stderr)
        if done.status == 0:
            assert run("validate", "-f", "-", stdin=done.stdout).status == 0, log


RUNS = """\
JobID|Submit|Eligible|Start|Elapsed|AllocTRES|State
11|2026-01-05T09:00:00|2026-01-05T09:00:00|2026-01-05T09:00:00|01:00:00|gres/gpu=8,node=1|REQUEUED
11|2026-01-05T10:00:00|2026-01-05T10:02:00|2026-01-05T10:02:00|01:00:00|gres/gpu=8,node=1|COMPLETED
12|2026-01-05T09:00:00|2026-01-05T12:00:00|2026-01-05T12:00:00|01:00:00|gres/gpu=8,node=1|COMPLETED
13|2026-01-05T14:00:00|Unknown|2026-01-05T14:00:00|01:00:00|gres/gpu=8,node=1|COMPLETED
"""


def test_each_run_of_a_slurm_job_arrives_when_it_became_eligible():
    done = imported(RUNS, "--nodes", 1)

    events = run("simulate", "-o", "json", "-f", "-", stdin=done.stdout).json()["events"]
    assert [each["time"] for each in events if each["type"] == "Bound"] == [0, 3720, 10800, 18000]
    assert "the peak would fill 1 node " in done.stderr
    assert "warning" not in done.stderr
    assert "the peak would fill 2 nodes" in imported(RUNS, "--column", "submit=Submit").stderr
    advice = imported(RUNS.replace("Eligible", "Other")).stderr
    assert "with no column Eligible" in advice
    assert "sacct -a -X -P -D" in advice


def test_sacct_s_json_says_when_a_job_became_eligible():
    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 8}]}
    times = [{"submission": 1767600000, "eligible": at, "start": at, "elapsed": 60} for at in (1767600000, 1767603600)]
    log = {"jobs": [{"job_id": number, "time": time, "tres": tres} for number, time in enumerate(times)]}

    assert "the peak would fill 1 node " in imported(json.dumps(log)).stderr


def test_steps_with_clipped_ids_are_told_from_the_other_tasks_of_their_array():
    rows = [
        ("JobID", "JobName", "Submit", "Start", "Elapsed", "NCPUS"),
        ("12345678_100", "train", "2026-01-05T09:00:00", "2026-01-05T09:00:00", "01:00:00", "8"),
        ("12345678_10+", "python", "2026-01-05T09:00:01", "2026-01-05T09:00:01", "00:59:59", "8"),
        ("12345678_10+", "train", "2026-01-05T09:00:00", "2026-01-05T09:00:00", "02:00:00", "8"),
        ("12345678_10+", "train", "2026-01-05T09:00:02", "2026-01-05T09:00:02", "01:59:58", "8"),
    ]

    assert len(of_kind(imported("\n".join(map("|".join, rows))))) == 2


MODELS = {
    "a column": "name,submit,duration,gpus,gpu_type\nold,0,60,8,V100\nnew,0,60,24,A100\nany,0,60,1,",
    "beside a count": "name,submit,duration,num_gpus,gpu\nold,0,60,8,V100\nnew,0,60,24,A100\nany,0,60,1,V100|A100",
    "in AllocTRES": "JobName|Submit|ElapsedRaw|AllocTRES\nold|0|60|gres/gpu:v100=8,node=1\n"
    "new|0|60|gres/gpu:a100=24,gres/gpu=24,node=3\nany|0|60|gres/gpu=1,node=1",
}


def by_model(log, *flags):
    """How many nodes each model has, and the model that each job asks for."""
    items = run("trace", "import", "-", *flags, stdin=log).json()["items"]
    label = "nvidia.com/gpu.product"
    nodes = [each["metadata"]["labels"].get(label) for each in items if each["kind"] == "Node"]
    pods = (each for each in items if each["kind"] == "Pod")
    asked = {each["metadata"]["name"][:3]: each["spec"].get("nodeSelector", {}).get(label) for each in pods}
    assert {each["metadata"]["name"] for each in items if each["kind"] == "NodeFlavor"} == set(asked.values()) - {None}
    return {model: nodes.count(model) for model in nodes}, asked


@pytest.mark.parametrize("log", MODELS.values(), ids=MODELS)
def test_gpu_models_are_kept_apart_and_share_the_nodes_by_their_peaks(log):
    assert by_model(log, "--nodes", 8) == ({"a100": 6, "v100": 2}, {"old": "v100", "new": "a100", "any": None})
    assert by_model(log, "--nodes", 8, "--nodes-of", "V100=5")[0] == {"a100": 6, "v100": 5}
    assert by_model(log, "--nodes", 8, "--column", "model=") == ({None: 8}, dict.fromkeys(("old", "new", "any")))


def test_nodes_of_a_model_that_the_log_lacks_are_refused():
    done = run("trace", "import", "-", "--nodes-of", "h100=2", stdin=MODELS["a column"])

    assert (done.status, "'h100' is no GPU model of the log: a100, v100" in done.stderr) == (2, True)
