import csv
import io
import json
import os
from pathlib import Path

import pytest

from pumice.api.formats import header, line_of
from pumice.api.pod_group import MIN_MEMBER_ANNOTATION
from tests.support import claims, devices, manifests, yunikorn
from tests.support.cli import run, simulate
from tests.support.devices import annotated
from tests.support.manifests import GPU, node, taint
from tests.support.sharing import CLASSES, job, pod, queue, tiers

EXAMPLE = Path(__file__).parents[2] / "examples" / "busy-day"
RECLAIM = tiers("reclaim", second=["capacity"])
SPARE = ("--add-nodes", "spare=1")  # a change that changes nothing


@pytest.fixture
def saved(tmp_path):
    def save(document):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(document))
        return path

    return save


def compare(objects, *flags, config=None):
    return run("compare", "-o", "json", *flags, objects=objects, config=config).json()


def figures(objects, *flags, config=None):
    return compare([*objects, node("spare", cpu=0)], *SPARE, *flags, config=config)["baseline"]


def both(row, field):
    return row["baseline"][field], row["candidate"][field]


def by(result, rows, key):
    return {row[key]: row for row in result[rows]}


def one_at_a_time():
    """Four jobs of an hour, each of which needs the whole node."""
    return [node("n", gpus=8), queue("a"), *(pod(f"p{i}", gpus=8, run_for="1h", queue="a") for i in range(4))]


def borrower_and_owner(**borrower):
    queues = [queue("lender", deserved={GPU: 4}), queue("borrower", deserved={GPU: 4})]
    jobs = [
        job("big", 2, queue="borrower", gpus=4, run_for="10h", **borrower),
        job("own", 1, queue="lender", gpus=4, run_for="1h", at="2h"),
    ]
    return [node("n", gpus=8), *queues, *jobs]


def test_more_nodes_shorten_the_waits():
    result = compare(one_at_a_time(), "--add-nodes", "n=2")

    assert result["formatVersion"] == 1
    assert both(result, "nodes") == (1, 3)
    assert both(result, "gpus") == (8, 24)
    assert both(result, "medianWaitSeconds") == (3600, 0)
    assert both(result, "p95WaitSeconds") == (3 * 3600, 3600)
    assert both(result, "gpuHours") == (32, 32)
    assert both(result, "gpuUse") == (1, pytest.approx(2 / 3))
    assert both(by(result, "queues", "queue")["a"], "p95WaitSeconds") == (3 * 3600, 3600)
    assert both(by(result, "sizes", "size")["5-8 GPUs"], "jobs") == (4, 4)


def test_another_configuration_shows_who_is_evicted_for_whom_and_what_that_costs(saved):
    result = compare(borrower_and_owner(), "--with-config", saved(RECLAIM))

    (eviction,) = result["evictions"]
    assert (eviction["job"], eviction["queue"]) == ("default/big", "borrower")
    assert eviction["for"] == {"job": "default/own", "queue": "lender"}
    assert both(eviction, "evictedPods") == (0, 2)
    assert both(eviction, "lostGpuHours") == both(result, "lostGpuHours") == (0, 8 * 2)
    queues = by(result, "queues", "queue")
    assert both(queues["lender"], "p95WaitSeconds") == (8 * 3600, 0)
    assert both(queues["borrower"], "p95WaitSeconds") == (0, 3600), "the wait after an eviction counts"


def test_pods_that_a_job_restarts_because_of_an_eviction_are_lost_too():
    objects = borrower_and_owner(minimum=1)
    elastic = figures(objects, config=RECLAIM)
    objects[3]["spec"]["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    brittle = figures(objects, config=RECLAIM)

    assert (elastic["evictedPods"], elastic["lostGpuHours"]) == (1, 4 * 2)
    assert (brittle["evictedPods"], brittle["lostGpuHours"]) == (1, 8 * 2)


def test_a_pod_that_came_running_loses_the_time_before_the_run_and_has_no_wait():
    old = pod("old", gpus=8, on="n", status={"phase": "Running", "startTime": "2025-12-31T21:00:00Z"})

    result = figures([*CLASSES, node("n", gpus=8), old, pod("new", 1, "high", gpus=8, at="1h")])

    assert (result["lostGpuHours"], result["jobs"]) == (8 * 4, 1)


def test_other_queues_replace_those_of_the_same_name(saved):
    objects = [*one_at_a_time(), node("m", gpus=8)]

    result = compare(objects, "--with", saved(queue("a", capability={GPU: 8})))

    assert both(result, "p95WaitSeconds") == (3600, 3 * 3600)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(queue("a", capability={GPU: 4}), id="it is never admitted"),
        pytest.param(annotated(node("n", gpus=8), {"sim.pumice/delete-at": "30m"}), id="its node goes"),
        pytest.param(queue("a", state="Closed", at="30m"), id="it is refused"),
    ],
)
def test_a_job_that_never_starts_does_not_shorten_the_waits(saved, change):
    jobs = [pod("small", gpus=4, run_for="2h"), job("large", 2, gpus=4, run_for="1h", queue="a", at="1h")]

    result = compare([node("n", gpus=8), queue("a"), *jobs], "--with", saved(change))

    assert both(result, "p95WaitSeconds") == (3600, "never")
    assert both(result, "jobs") == (2, 2)
    assert both(by(result, "sizes", "size")["5-8 GPUs"], "neverStarted") == (0, 1)


def test_a_job_that_gives_up_has_never_started():
    quitter = pod("quitter", gpus=8, at="1m", notes={"sim.pumice/delete-at": "2m"})

    result = figures([node("n", gpus=8), pod("first", gpus=8, run_for="1h"), quitter])

    assert (result["neverStarted"], result["p95WaitSeconds"]) == (1, "never")


def test_a_gang_is_one_job_of_the_size_of_all_its_pods():
    result = compare([node("n", gpus=16), *manifests.gang("g", 3, gpus=4)], "--add-nodes", "n=1")

    assert [(row["size"], row["baseline"]["jobs"]) for row in result["sizes"]] == [("9-32 GPUs", 1)]
    assert both(result, "gpuUse") == (12 / 16, 12 / 32), "a run that takes no time is judged as it stands"


def test_a_queue_is_the_one_that_the_configuration_chooses(saved):
    objects = [node("n"), *yunikorn.app("app", "root.team", count=2)]

    result = compare(objects, "--with-config", saved(yunikorn.queues_yaml(yunikorn.queue("team"))))

    jobs = {row["queue"]: both(row, "jobs") for row in result["queues"]}
    assert jobs == {"default": (2, 0), "root.team": (0, 2)}


def sharing_a_claim(name, run_for):
    return pod(name, run_for=run_for, **claims.using("pair"))


@pytest.mark.parametrize(
    ("objects", "gpus", "gpu_hours"),
    [
        pytest.param(
            [devices.vgpu_node("n", 16000, 16000), devices.device_pod("a", devices.vgpu(4000))],
            2,
            0.25,
            id="a share of a card",
        ),
        pytest.param(
            [devices.hami_node("n", {}, {}), devices.device_pod("a", devices.hami(percent=50, count=2))],
            2,
            1,
            id="HAMi's slots are not GPUs",
        ),
        pytest.param(
            [*devices.mindcluster_node("n", 2), devices.npu_pod("a", 4)], 2, 0.5, id="half an NPU, by its cores"
        ),
        pytest.param(
            [*claims.gpu_node("n", 4), claims.template("t", 3), pod("a", **claims.using_template("t"))],
            4,
            3,
            id="claims",
        ),
        pytest.param(
            [
                *claims.gpu_node("n", 4),
                claims.claim("pair", 2),
                sharing_a_claim("a", "20m"),
                sharing_a_claim("b", "2h"),
            ],
            4,
            2,
            id="a shared claim counts once, and outlasts its first user",
        ),
        pytest.param(
            [
                node("n", resources={"nvidia.com/mig-1g.10gb": 7}),
                devices.device_pod("a", {"nvidia.com/mig-1g.10gb": 2}),
            ],
            1,
            2 / 7,
            id="MIG slices",
        ),
    ],
)
def test_gpus_count_however_they_are_handed_out(objects, gpus, gpu_hours):
    clock = pod("clock", run_for="2h")

    result = compare([claims.GPU_CLASS, *objects, clock], "--add-nodes", "n=2", "--until", "1h")

    assert both(result, "gpus") == (gpus, 3 * gpus)
    assert both(result, "gpuHours") == pytest.approx((gpu_hours, gpu_hours), abs=1e-5)
    assert result["baseline"]["gpuUse"] == pytest.approx(gpu_hours / gpus, abs=1e-5)


def test_added_nodes_are_empty_and_healthy_and_have_their_own_names_and_devices():
    model, devices_of_model = claims.gpu_node("n", 1, labels={"pool": "a"})
    ailments = [taint("node.kubernetes.io/not-ready"), taint("dedicated")]
    model["spec"] = {"unschedulable": True, "taints": ailments}
    model["metadata"]["uid"] = "from-a-cluster"
    picky = {
        "nodeSelector": {"pool": "a"},
        "labels": {"app": "x"},
        "affinity": manifests.apart(manifests.term({"app": "x"})),
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        **claims.using_template("t"),
    }
    pods = [*(pod(f"p{i}", **picky) for i in range(3)), pod("intolerant", nodeSelector={"pool": "a"})]
    objects = [claims.GPU_CLASS, claims.template("t"), model, devices_of_model, node("n-new-1"), *pods]

    result = compare(objects, "--add-nodes", "n=2", "--add-nodes", "n=1")

    assert both(result, "nodes") == (2, 5)
    assert both(result, "neverStarted") == (4, 1)


def test_input_that_can_be_read_only_once_serves_both_sides():
    reading, writing = os.pipe()
    os.write(writing, json.dumps(RECLAIM).encode())
    os.close(writing)
    piped = "\n".join(map(json.dumps, borrower_and_owner()))

    done = run("compare", "-f", "-", "--config", f"/dev/fd/{reading}", "--add-nodes", "n=1", "-o", "json", stdin=piped)

    os.close(reading)
    assert both(done.json(), "evictedPods") == (2, 0)


def test_a_piped_trace_may_be_cut_short():
    trace = b"\n".join(map(line_of, [header("Trace"), *one_at_a_time(), pod("torn")]))[:-20]

    done = run("compare", "-f", "-", "--add-nodes", "n=3", "-o", "json", stdin=trace)

    assert both(done.json(), "p95WaitSeconds") == (3 * 3600, 0)
    assert done.stderr.count("is cut short") == 1


def test_replicas_are_one_job_only_if_they_must_start_together():
    def replica_set(name, **notes):
        template = {"metadata": {"labels": {"app": name}}, "spec": pod("x", gpus=1)["spec"]}
        spec = {"replicas": 3, "selector": {"matchLabels": {"app": name}}, "template": template}
        return manifests.manifest("apps/v1", "ReplicaSet", name, annotations=notes, spec=spec)

    objects = [node("n", cpu=8, gpus=8), replica_set("loose"), replica_set("tight", **{MIN_MEMBER_ANNOTATION: "3"})]

    result = compare(objects, "--add-nodes", "n=1")

    assert {row["size"]: row["baseline"]["jobs"] for row in result["sizes"]} == {"up to 1 GPU": 3, "2-4 GPUs": 1}


def test_an_operators_group_waits_before_it_has_pods():
    group = manifests.pod_group("llm", 2, minResources={GPU: "16"})
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "llm", "uid": "u", "controller": True}
    group["metadata"]["ownerReferences"] = [owner]

    result = compare([node("n", gpus=8), group], "--add-nodes", "n=1")

    assert [(row["size"], row["baseline"]["neverStarted"]) for row in result["sizes"]] == [("9-32 GPUs", 1)]


def test_a_warning_is_given_once():
    done = run("compare", "--add-nodes", "n=1", objects=[node("n"), pod("a", notes={"sim.pumice/run-fro": "1h"})])

    assert done.stderr.count("did you mean") == 1


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("p95-wait>1h", 0),
        ("p95-wait>=1h", 1),
        ("p95-wait > 59m", 1),
        ("p95-wait>+0s", 0),
        ("p95-wait>-2h", 0),
        ("p95-wait>-2h1s", 1),
        ("p95-wait>-60%", 0),
        ("p95-wait>-70%", 1),
        ("gpu-use<66%", 0),
        ("gpu-use<67%", 1),
        ("gpu-use<-34%", 0),
        ("gpu-use<-33%", 1),
        ("nodes>+1", 1),
        ("lost-gpu-hours>+0%", 0),
        ("a:median-wait>0s", 0),
        ("a:p95-wait>0s", 1),
        ("*:p95-wait>30m", 1),
    ],
)
def test_a_threshold_sets_the_exit_status(condition, status):
    done = run("compare", "--add-nodes", "n=2", "--fail-if", condition, "-o", "json", objects=one_at_a_time())

    assert done.status == status
    assert json.loads(done.stdout)["passed"] == (not status)
    assert (condition in done.stderr) == bool(status)


@pytest.mark.parametrize(
    ("change", "status", "figure"),
    [
        pytest.param(node("m", gpus=8), 0, "p95-wait of those that started is 1h, against 3h", id="the rest gain"),
        pytest.param(pod("p9", gpus=8, run_for="1h"), 1, "p95-wait of those that started is 4h", id="the rest lose"),
        pytest.param(pod("huger", gpus=99), 1, "never-started is 2, against 1", id="more are left out"),
    ],
)
def test_a_job_that_starts_on_neither_side_does_not_blind_a_threshold(saved, change, status, figure):
    objects = [*one_at_a_time(), pod("huge", gpus=64)]

    done = run("compare", "--with", saved(change), "--fail-if", "p95-wait>+10%", objects=objects)

    assert done.status == status
    assert figure in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "say what to change"),
        (("--add-nodes", "n"), "as in gpu-1=8"),
        (("--add-nodes", "n=0"), "as in gpu-1=8"),
        (("--add-nodes", "sparse=1"), "--add-nodes: the input has no node sparse; did you mean spare?"),
        (("--with", "missing.yaml"), "missing.yaml: cannot be read"),
        (("--with", "-", "--config", "-"), "only once"),
        ((*SPARE, "--fail-if", "p95-wait"), "in quotes"),
        ((*SPARE, "--fail-if", "p99-wait>1h"), "got 'p99-wait'"),
        ((*SPARE, "--fail-if", "p95-wait>10"), "a duration"),
        ((*SPARE, "--fail-if", "p95-wait>10%"), "needs a sign"),
        ((*SPARE, "--fail-if", "gpu-use<0.6"), "a percentage"),
        ((*SPARE, "--fail-if", "jobs>nan"), "a number"),
        ((*SPARE, "--fail-if", "default:nodes>1"), "whole cluster"),
        ((*SPARE, "--fail-if", "visoin:p95-wait>1h"), "no job is in a queue 'visoin'; those with jobs are default"),
        ((*SPARE, "--fail-if", "gpu-use<60%"), "there are no GPUs"),
        ((*SPARE, "--html", "no/such/folder.html"), "there is no folder"),
        ((*SPARE, "--html", "day.json"), "expected a name such as page.html"),
        (("--with", "short-waits"), "give --with-config"),
        (("--with", EXAMPLE / "reclaim.yaml"), "give --with-config"),
        (("--with", EXAMPLE.parent / "traces" / "jobs.csv"), "`pumice trace import` reads a log of jobs"),
    ],
)
def test_bad_usage_is_told(flags, message):
    done = run("compare", *flags, objects=[node("spare"), pod("a")])

    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    "document",
    [
        {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a.conf": "actions: allocate"}},
    ],
)
def test_a_configuration_among_the_manifests_does_not_pass_for_no_change(saved, document):
    done = run("compare", "--with", saved(document), objects=one_at_a_time())

    assert (done.status, done.stdout) == (2, "")
    assert "give --with-config" in done.stderr


def test_the_table_says_when_a_figure_misleads():
    urgent = pod("urgent", priority="high", gpus=8, run_for="10h", at="1h")
    objects = [*CLASSES, node("n", gpus=8), pod("lone", gpus=8, run_for="2h"), urgent]

    told = run("compare", "--add-nodes", "n=1", objects=objects).stdout

    assert "In the baseline, 1 interrupted job never came back" in told
    assert "In the candidate" not in told
    assert "are of the same 11h on both sides" in told


def test_kinds_that_are_not_read_are_told(saved):
    unread = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitor", "metadata": {"name": "a"}}

    assert "these kinds: 1 PodMonitor" in run("compare", "--with", saved(unread), objects=one_at_a_time()).stderr


@pytest.mark.parametrize(("condition", "status"), [("p95-wait>+10%", 2), ("evicted-pods>0", 2), ("never-started>0", 1)])
def test_no_threshold_passes_because_nothing_ran(condition, status):
    done = run("compare", "--with-config", "gpu-packing", "--fail-if", condition, objects=[pod("a")])

    assert done.status == status
    assert "the input has no nodes" in done.stderr
    assert ("no job ran on either side" in done.stderr) == (status == 2)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_page_that_cannot_be_written_is_named():
    done = run("compare", "--add-nodes", "n=1", "--html", "/dev/full", objects=one_at_a_time())

    assert (done.status, done.stderr) == (1, "error: /dev/full: cannot be written: no space left on device\n")


def test_the_table_and_the_csv_say_the_same(saved):
    flags = "compare", "--with-config", saved(RECLAIM)

    lines = [" ".join(line.split()) for line in run(*flags, objects=borrower_and_owner()).stdout.splitlines()]
    rows = list(csv.reader(io.StringIO(run(*flags, "-o", "csv", objects=borrower_and_owner()).stdout)))

    assert "p95 wait 8h 1h -7h" in lines
    assert "default/big borrower Reclaimed default/own lender 0 → 2 0.0 → 16.0" in lines
    assert ["total", "", "", "", "", "", "p95-wait", "28800.0", "3600.0", "-25200.0"] in rows
    parties = ["eviction", "borrower", "", "default/big", "lender", "default/own"]
    assert [*parties, "lost-gpu-hours", "0.0", "16.0", "16.0"] in rows


def test_the_example_agrees_with_the_events_of_simulate(tmp_path):
    cluster, config = ("-f", EXAMPLE / "cluster"), EXAMPLE / "reclaim.yaml"
    plain, paged = (simulate(None, *cluster, "--config", config, *more) for more in ((), ("--html", tmp_path / "page")))
    assert (plain["events"], plain["objects"]) == (paged["events"], paged["objects"]), "looking changes nothing"

    def gpus(event):
        (task,) = specs[event["namespace"], event["labels"]["volcano.sh/job-name"]]["tasks"]
        limits = task["template"]["spec"]["containers"][0]["resources"]["limits"]
        return int(limits.get(GPU, 0)) + int(limits.get(devices.MEMORY, 0)) / 24000

    jobs = (each for each in plain["objects"] if each["kind"] == "Job")
    specs = {(each["metadata"]["namespace"], each["metadata"]["name"]): each["spec"] for each in jobs}
    since, hours = {}, {"Succeeded": 0, "Evicted": 0}
    for event in plain["events"]:
        if event["type"] == "Bound":
            since[event["namespace"], event["name"]] = event["time"]
        elif event["type"] in hours:
            hours[event["type"]] += gpus(event) * (event["time"] - since[event["namespace"], event["name"]]) / 3600

    candidate = compare(None, *cluster, "--with-config", config)["candidate"]

    assert candidate["evictedPods"] == plain["summary"]["evicted"] > 0
    assert candidate["lostGpuHours"] == pytest.approx(hours["Evicted"])
    assert candidate["gpuHours"] == pytest.approx(sum(hours.values()))
