"""`pumice usage -f`. Time 0 of a simulation is the start of 1 January."""

from random import Random

import pytest

from benchmarks.usage import day_number, summed, worst_error
from tests.support import claims, devices, manifests, timelines
from tests.support.cli import run, simulate
from tests.support.manifests import GPU, manifest
from tests.support.sharing import CLASSES, job, pod, queue, queue_rules, tiers

CAPACITY = tiers("reclaim, preempt", second=["capacity"])
RESTARTS = [{"events": ["PodEvicted", "PodFailed"], "action": "RestartJob"}]


def node(name, gpus=8, *, labels=None, unschedulable=False, **clock):
    made = manifests.node(name, 64, gpus=gpus, labels=labels, unschedulable=unschedulable)
    made["metadata"]["annotations"] = timelines.clock_annotations(**clock)
    return made


def flavor(name):
    return manifest("scheduling.pumice/v1alpha1", "NodeFlavor", name, spec={"nodeLabels": {"pool": name}})


def usage(objects, *flags, config=None):
    return run("usage", "-o", "json", *flags, objects=objects, config=config).json()


def columns(found, *names):
    """Of each row, by its first key."""
    return {next(iter(row.values())): tuple(row[name] for name in names) for row in found["rows"]}


def annotated(obj, **clock):
    obj["metadata"].setdefault("annotations", {}).update(timelines.clock_annotations(**clock))
    return obj


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_sum_of_the_events_on_a_busy_cluster(seed):
    rng, pools = Random(seed), ("a100", "h100")
    nodes = [node(f"{pool}-{n}", labels={"pool": pool}) for pool in pools for n in range(2)]
    nodes.append(node("h100-lost", labels={"pool": "h100"}, delete_at="30h"))
    objects = [*nodes, *map(flavor, pools), *CLASSES, *(queue(name, deserved={GPU: 16}) for name in "ab")]
    objects += [queue_rules("a", maxRunTime="20h"), queue_rules("b", budget={"hours": 700, "per": "week"})]
    for index in range(30):
        size, name, priority = rng.choice([1, 4, 8]), rng.choice("ab"), rng.choice(["low", "high"])
        times = {"at": f"{rng.randrange(200_000)}s", "run_for": f"{rng.randrange(600, 100_000)}s"}
        labels = {"team": name, "gpus": str(size)}
        made = job(f"{rng.choice('xy')}/j{index}", rng.randint(1, 2), 1, priority, queue=name, gpus=size, **times)
        made["spec"]["tasks"][0]["template"]["metadata"] |= {"labels": labels, "namespace": None}
        made["spec"] |= {"policies": RESTARTS * rng.randrange(2), "maxRetry": 99}
        objects.append(made)

    events = simulate(objects, config=CAPACITY)["events"]
    found = usage(objects, "--by", "queue,namespace,flavor,day", config=CAPACITY)

    def key_of(event, day):
        return event["labels"]["team"], event["namespace"], event["node"][:4], day

    expected = summed(events, lambda event: int(event["labels"]["gpus"]), key_of)
    assert {"Evicted", "Deleted"} <= {each["type"] for each in events}
    assert worst_error(expected, found["rows"], lambda row: (*list(row.values())[:3], day_number(row))) < 0.001
    assert sum(found["cluster"].values()) == pytest.approx(2 * found["cluster"]["total"])


def test_a_queue_borrows_what_it_holds_above_its_share_and_a_waiting_one_is_entitled():
    queues = [queue("a", deserved={GPU: 2}), queue("b", deserved={GPU: 6})]
    work = [pod("x/greedy", gpus=8, queue="a", run_for="2h"), pod("y/late", gpus=4, queue="b", at="1h", run_for="1h")]

    found = usage([node("n1"), *queues, *work], config=tiers("backfill", second=["capacity"]))

    assert columns(found, "used", "entitled", "borrowed", "jobs", "longestWaitSeconds") == {
        "a": (16, 6, 12, 1, 0),
        "b": (4, 18, 0, 1, 3600),
    }
    own = usage([node("n1"), *queues, *work], "-n", "y", config=tiers("backfill", second=["capacity"]))
    assert (columns(own, "used", "entitled"), own["cluster"]) == ({"b": (4, 12)}, None)


def test_a_share_of_a_flavor_counts_on_that_flavor():
    nodes = [node(name, labels={"pool": name}) for name in ("a100", "h100")]
    share = queue_rules("default", flavors=[{"name": "h100", "deserved": {GPU: 2}}])
    objects = [*nodes, flavor("a100"), flavor("h100"), share, job("both", 2, gpus=8, run_for="1h")]

    found = usage(objects, "--by", "flavor", config=CAPACITY)

    assert columns(found, "used", "entitled", "borrowed") == {"a100": (8, 0, 8), "h100": (8, 2, 6)}


def test_all_of_the_clusters_time_is_divided():
    spec = {"start": "2026-01-01T00:00:00Z", "duration": "1h", "nodeSelector": {"matchLabels": {"rack": "r"}}}
    maintenance = manifest("scheduling.pumice/v1alpha1", "Reservation", "repair", spec=spec)
    maintenance["status"] = {"phase": "Active", "nodes": ["repaired"]}
    nodes = [node("n1"), node("cordoned", 2, unschedulable=True), node("repaired", 1, labels={"rack": "r"})]
    work = [pod("runs", gpus=3), pod("cannot", gpus=2, nodeSelector={"no": "where"})]

    found = usage([*nodes, maintenance, *work], "--until", "1h")

    parts = {"used": 3, "lost": 0, "down": 2, "reserved": 1, "idleWhileJobsWaited": 2, "idle": 3, "total": 11}
    assert found["cluster"] == parts


def restarting(**keywords):
    made = job("gang", 2, gpus=8, **keywords)
    made["spec"] |= {"policies": RESTARTS, "maxRetry": 2}
    return made


def retried():
    made = timelines.workload("Job", "retried", {"backoffLimit": 1}, template={"run_for": "1h", "exit_code": 1})
    made["spec"]["template"]["spec"] = {
        "restartPolicy": "Never",
        "containers": [manifests.container(requests={GPU: 8})],
    }
    return made


@pytest.mark.parametrize(
    ("objects", "used", "lost"),
    [
        pytest.param(
            [pod("low", 1, "low", gpus=8, grace=1800), pod("high", 1, "high", gpus=8, at="1h", run_for="1h")],
            8,
            12,
            id="an eviction, with its grace period",
        ),
        pytest.param(
            [node("n2", delete_at="24h"), node("n3", submit_at="24h"), restarting(run_for="25h")],
            400,
            384,
            id="a node goes under a day-old gang",
        ),
        pytest.param(
            [node("n1", unreachable="true", submit_at="55m"), pod("cut-off", gpus=8)],
            0,
            8,
            id="a node cannot be reached, and its pod stays Terminating",
        ),
        pytest.param([node("n2"), restarting(run_for="1h")], 16, 0, id="a job that runs to its end loses nothing"),
        pytest.param([retried()], 8, 8, id="a failure that is followed by another try, but not the last"),
        pytest.param([annotated(job("cancelled", 1, gpus=8), delete_at="1h")], 8, 0, id="a job that its owner deletes"),
    ],
)
def test_whatever_ends_a_run_early_is_lost(objects, used, lost):
    total = usage([node("n1"), *CLASSES, *objects])["total"]

    assert (total["used"], total["lost"]) == (used, lost)


def test_a_gang_that_restarts_for_a_failed_member_loses_the_time_of_all():
    gang = restarting(run_for="5h")
    gang["spec"]["tasks"].append(job("", 1, gpus=1, run_for="1h")["spec"]["tasks"][0] | {"name": "fails"})
    annotated(gang["spec"]["tasks"][1]["template"], exit_code=1)

    total = usage([node("n1"), node("n2"), node("n3"), gang])["total"]

    assert (total["allocated"], total["lost"], total["jobs"]) == (34, 17, 2)


def test_lost_time_counts_on_the_days_on_which_it_was_spent():
    objects = [node("n1"), queue_rules("default", maxRunTime="60h"), pod("long", gpus=1)]

    assert columns(usage(objects, "--by", "day", "--since", "2d"), "lost") == {"2026-01-02": (24,), "2026-01-03": (12,)}
    assert columns(usage(objects, "--by", "month", "--before", "2026-01-02"), "lost") == {"2026-01": (24,)}


def test_parts_of_cards_and_claimed_devices_count_as_the_gpus_that_they_are():
    half = pod("half", run_for="2h", containers=[manifests.container(requests=devices.hami(500))])
    shared = [pod(f"claims/{name}", run_for=f"{hours}h", **claims.using("gpu")) for name, hours in (("a", 1), ("b", 3))]
    with_claims = [node("n2", None), claims.GPU_CLASS, claims.device_slice("n2", 2, nodeName="n2")]

    found = usage(
        [devices.hami_node("n1", 1000), half, *with_claims, claims.claim("claims/gpu"), *shared], "--by=namespace"
    )

    assert (columns(found, "used"), found["cluster"]["total"]) == ({"claims": (3,), "default": (1,)}, 9)


def test_csv_has_the_rows():
    done = run("usage", "-o", "csv", objects=[node("n1"), pod("train", gpus=2, run_for="90m")])

    assert done.stdout.splitlines() == [
        "queue,used,lost,allocated,entitled,borrowed,jobs,meanWaitSeconds,longestWaitSeconds,useful,startUp",
        "default,3.0,0.0,3.0,3.0,0.0,1,0.0,0,3.0,0.0",
    ]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--by", "user"], "expected some of queue, namespace"),
        (["--since", "12h"], "expected whole days such as 30d"),
        (["--context", "prod"], "no effect with -f"),
    ],
)
def test_bad_flags_are_refused(flags, said):
    done = run("usage", *flags, objects=[node("n1")])

    assert (done.status, said in done.stderr) == (2, True), done.stderr
