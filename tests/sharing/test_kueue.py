"""Kueue's objects as a spelling of the queue tree. `tests/conformance/test_kueue.py` has its quota and preemption."""

from collections import Counter

import pytest

from tests.support import operators, volcano
from tests.support.cli import explain, run, simulate
from tests.support.kueue import (
    GPU,
    QUEUE_NAME,
    cluster_queue,
    cohort,
    flavor,
    job,
    kueue_object,
    local_queue,
    priority_class,
)
from tests.support.manifests import HOST, gang, node, pod, taint

KUEUE = "kueue.x-k8s.io"
RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
FAIR = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "fairSharing": {}}


def nodes(count, gpus=8):
    return [*(node(f"n{index}", cpu=64, gpus=gpus) for index in range(count)), flavor("any")]


def team(name, gpus, **spec):
    return [cluster_queue(name, {"any": {GPU: gpus}}, **spec), local_queue(name)]


def gpu_job(name, queue, gpus=1, pods=1, **keywords):
    return job(name, queue, {GPU: gpus}, pods, **keywords)


def later(manifest, time, **spec):
    notes = {"sim.pumice/submit-at": time}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": notes}, "spec": manifest["spec"] | spec}


def pods_in(result):
    return [each for each in result["objects"] if each["kind"] == "Pod"]


def running(result):
    """How many pods run at the end, by the first part of their names."""
    return dict(
        Counter(each["metadata"]["name"].split("-")[0] for each in pods_in(result) if each["spec"].get("nodeName"))
    )


def nodes_of(result):
    return sorted(each["spec"]["nodeName"] for each in pods_in(result) if each["spec"].get("nodeName"))


def why(result):
    return {each["status"]["conditions"][0].get("message") for each in pods_in(result)} - {None}


def evictions(result):
    return [(each["name"].split("-")[0], each["reason"]) for each in result["events"] if each["type"] == "Evicted"]


def test_a_job_starts_whole_and_says_which_quota_it_lacks():
    result = simulate([*nodes(2), *team("a", 6), gpu_job("first", "a", pods=4), gpu_job("second", "a", pods=4)])

    assert running(result) == {"first": 4}
    assert why(result) == {"It needs 4 nvidia.com/gpu, and queue a is at 4 of 6 nvidia.com/gpu on any."}


def test_a_job_may_start_with_its_minimum_parallelism():
    elastic = gpu_job("elastic", "a", pods=8)
    elastic["metadata"]["annotations"][f"{KUEUE}/job-min-parallelism"] = "4"

    assert running(simulate([*nodes(2), *team("a", 6), elastic])) == {"elastic": 6}


def test_a_job_with_more_completions_than_parallelism_runs_to_its_end():
    long = gpu_job("long", "a", pods=2, notes={"sim.pumice/run-for": "1m"})
    long["spec"]["completions"] = 5

    assert sum(each["type"] == "Succeeded" for each in simulate([*nodes(1), *team("a", 2), long])["events"]) == 5


def test_a_group_of_plain_pods_is_a_gang_and_loses_kueues_gates():
    def group(name):
        labels = {QUEUE_NAME: "a", f"{KUEUE}/pod-group-name": name.upper()}
        more = {
            "annotations": {f"{KUEUE}/pod-group-total-count": "3"},
            "schedulingGates": [{"name": f"{KUEUE}/admission"}],
        }
        return [pod(f"{name}-{index}", cpu=None, gpus=1, labels=labels, **more) for index in range(3)]

    assert sorted(running(simulate([*nodes(1), *team("a", 5), *group("x"), *group("y")])).values()) == [3]


def test_what_a_queue_does_not_lend_stays_idle_for_it():
    lender = team("a", {"nominalQuota": 8, "lendingLimit": 3}, cohortName="all")
    jobs = [gpu_job(f"b-{index}", "b") for index in range(8)]

    result = simulate([*nodes(2), *lender, *team("b", 2, cohortName="all"), *jobs, gpu_job("a", "a", 5, at="1h")])

    assert running(result) == {"a": 1, "b": 5}
    assert not evictions(result)


def test_reclaim_also_makes_room_on_the_nodes():
    teams = [*team("a", 8, cohortName="all", preemption=RECLAIMS), *team("b", 8, cohortName="all")]
    # Each node has old pods and new ones, so the newest eight would leave no node empty.
    spread = [
        gpu_job(f"b-{index}", "b", 2, at=f"{index + 1}m", nodeSelector={HOST: f"n{index % 2}"}) for index in range(8)
    ]

    result = simulate([*nodes(2), *teams, *spread, gpu_job("a", "a", 8, at="1h")])

    assert running(result) == {"a": 1, "b": 4}
    assert evictions(result) == [("b", "Reclaimed")] * 4


def test_nothing_is_evicted_for_a_job_that_no_node_could_take():
    teams = [*team("a", 16, cohortName="all", preemption=RECLAIMS), *team("b", 0, cohortName="all")]

    assert not evictions(simulate([*nodes(2), *teams, gpu_job("b", "b", 8, 2), gpu_job("a", "a", 16, at="1h")]))


def test_a_workload_priority_class_preempts_and_the_victim_keeps_its_place():
    jobs = [
        gpu_job("old", "a", 2, 2, priority="low"),
        gpu_job("new", "a", 2, 2, priority="low", at="1m"),
        gpu_job("urgent", "a", 4, priority="high", at="2m", until="3m"),
    ]
    classes = [priority_class("low", 1), priority_class("high", 2)]

    result = simulate([*nodes(1), *team("a", 4, preemption=RECLAIMS), *classes, *jobs], config={"presets": ["kueue"]})

    assert evictions(result) == [("old", "Preempted")] * 2
    assert running(result) == {"old": 2}


def test_under_fair_sharing_what_is_borrowed_goes_by_weight():
    teams = [
        each
        for name, weight in (("a", 1), ("b", 3))
        for each in team(name, 0, cohortName="all", preemption=RECLAIMS, fairSharing={"weight": weight})
    ]
    jobs = [gpu_job(f"{name}-{index}", name, at=at) for name, at in (("a", None), ("b", "1h")) for index in range(8)]
    objects = [*nodes(2), cohort("all", {"any": {GPU: 8}}), *teams, *jobs]

    assert running(simulate(objects, config=FAIR)) == {"a": 2, "b": 6}
    assert running(simulate(objects)) == {"a": 8}


def test_strict_order_lets_nothing_pass_the_first_job():
    jobs = [gpu_job("first", "a", 3, until="1h"), gpu_job("large", "a", 3, at="1m"), gpu_job("small", "a", at="2m")]

    result = simulate([*nodes(1), *team("a", 4, queueingStrategy="StrictFIFO"), *jobs])

    assert [each["time"] for each in result["events"] if each["type"] == "Bound"] == [0, 3600, 3600]


@pytest.mark.parametrize(("strategy", "first"), [("StrictFIFO", "default/huge"), ("BestEffortFIFO", "default/next")])
def test_a_job_that_can_never_fit_is_first_in_line_only_in_a_strict_queue(strategy, first):
    jobs = [gpu_job("old", "a", 4, until="9h"), gpu_job("huge", "a", 99, at="1m"), gpu_job("next", "a", at="2m")]
    objects = [*nodes(1), *team("a", 4, queueingStrategy=strategy), *jobs]

    page = run("simulate", "--until", "1h", objects=objects).stdout

    assert [line.split()[0].partition("-")[0] for line in page.splitlines() if "1st in" in line] == [first]


def test_nobody_borrows_what_the_first_job_of_a_strict_queue_waits_for():
    teams = [*team("a", 4, cohortName="all", queueingStrategy="StrictFIFO"), *team("b", 0, cohortName="all")]
    jobs = [gpu_job("loan", "b", 2, until="1h"), gpu_job("owed", "a", 3, at="1m"), gpu_job("more", "b", at="2m")]

    result = simulate([*nodes(1), *teams, *jobs])

    assert [each["time"] for each in result["events"] if each["type"] == "Bound"] == [0, 3600, 3600]


def test_work_that_cannot_be_evicted_does_not_borrow():
    teams = [*team("a", 2, cohortName="all"), *team("b", 2, cohortName="all", preemption=RECLAIMS)]
    stubborn = {"volcano.sh/preemptable": "false"}
    jobs = [gpu_job(f"a-{index}", "a", notes=stubborn) for index in range(4)]

    assert running(simulate([*nodes(1), *teams, *jobs, pod("free", gpus=1, annotations=stubborn)])) == {
        "a": 2,
        "free": 1,
    }


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], "LocalQueue default/a does not exist."),
        ([local_queue("a")], "ClusterQueue a, of LocalQueue default/a, does not exist."),
        (team("a", 8, namespaceSelector=None), "The namespaceSelector of ClusterQueue a leaves out its namespace."),
        (team("a", 8, stopPolicy="Hold"), "ClusterQueue a is stopped: its stopPolicy is Hold."),
        (
            [team("a", 8)[0], local_queue("a", stopPolicy="Hold")],
            "LocalQueue default/a is stopped: its stopPolicy is Hold.",
        ),
        (
            [cluster_queue("a", {"any": {GPU: 8}, "lost": {GPU: 8}}), local_queue("a")],
            "ClusterQueue a is inactive: its ResourceFlavor lost does not exist.",
        ),
        (
            [cluster_queue("a", {"any": {"cpu": 8}}), local_queue("a")],
            "It requests nvidia.com/gpu, of which ClusterQueue a has no quota.",
        ),
        (
            [*team("a", 8, cohortName="x"), cohort("x", parentName="y"), cohort("y", parentName="x")],
            "Queue cohort/x is its own ancestor.",
        ),
    ],
)
def test_a_job_that_its_queues_refuse_waits_and_harms_no_other(objects, message):
    result = simulate([*nodes(1), *objects, *team("b", 1), gpu_job("a", "a", pods=2), gpu_job("b", "b")])

    assert running(result) == {"b": 1}
    assert why(result) == {message}


def test_a_queue_that_is_drained_gives_up_its_jobs_until_it_is_started_again():
    queue, local = team("a", 8)
    changes = [later(queue, "1h", stopPolicy="HoldAndDrain"), later(queue, "2h", stopPolicy="None")]

    result = simulate([*nodes(1), queue, local, *changes, gpu_job("a", "a", pods=2)])

    seen = {(each["time"], each["type"]) for each in result["events"]}
    assert seen == {(0, "Bound"), (3600, "Evicted"), (7200, "Bound")}


def test_work_that_names_no_local_queue_takes_no_quota_even_by_volcanos_spelling():
    named = pod("named", gpus=4, annotations={"scheduling.volcano.sh/queue-name": "default"})

    result = simulate(
        [
            *nodes(1),
            cluster_queue("default", {"any": {GPU: 4}}),
            local_queue("a", "default"),
            named,
            gpu_job("a", "a", 4, at="1m"),
        ]
    )

    assert running(result) == {"named": 1, "a": 1}


def test_the_local_queue_called_default_takes_work_that_names_none():
    pods = [pod(f"p-{index}", cpu=None, gpus=1) for index in range(3)]

    assert running(simulate([*nodes(1), team("a", 2)[0], local_queue("default", "a"), *pods])) == {"p": 2}


def test_a_deactivated_job_stays_suspended():
    stopped = gpu_job("stopped", "a")
    stopped["metadata"]["uid"] = "of-job"
    workload = kueue_object("Workload", "job-stopped", "default", spec={"active": False})
    workload["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "stopped", "uid": "of-job"}
    ]

    assert not pods_in(simulate([*nodes(1), *team("a", 8), stopped, workload]))


def pools(**tainted):
    cluster = [node(name, gpus=8, labels={"pool": name}, taints=tainted.get(name, [])) for name in ("spot", "own")]
    return [*cluster, cluster_queue("a", {"spot": {GPU: 3}, "own": {GPU: 3}}), local_queue("a")]


def test_a_pod_set_never_spans_flavors():
    flavors = [flavor(name, nodeLabels={"pool": name}) for name in ("spot", "own")]

    assert not running(simulate([*pools(), *flavors, gpu_job("a", "a", pods=4)]))


def test_a_gang_may_span_the_flavors_of_other_queues_and_evict_on_all():
    cluster = [node(name, gpus=2, labels={"pool": name}) for name in "xy"]
    flavors = [flavor("any"), *(flavor(name, nodeLabels={"pool": name}) for name in "xy")]
    classes = [priority_class("low", 1), priority_class("high", 2)]
    jobs = [gpu_job("low", "a", 2, 2, priority="low"), gpu_job("high", "a", 2, 2, priority="high", at="1m")]

    result = simulate([*cluster, *flavors, *team("a", 4, preemption=RECLAIMS), *classes, *jobs])

    assert running(result) == {"high": 2}
    assert evictions(result) == [("low", "Preempted")] * 2


@pytest.mark.parametrize(
    ("on_node", "of_flavor", "chosen"),
    [
        pytest.param([], {}, "spot", id="the first that is listed"),
        pytest.param([], {"nodeTaints": [taint("spot")]}, "own", id="its nodeTaints must be tolerated"),
        pytest.param([taint("spot")], {"tolerations": [{"key": "spot"}]}, "spot", id="its tolerations are added"),
        pytest.param([taint("spot", "NoExecute")], {"tolerations": [{"key": "spot"}]}, "own", id="but not to the pod"),
    ],
)
def test_the_taints_of_a_flavor(on_node, of_flavor, chosen):
    flavors = [flavor("spot", nodeLabels={"pool": "spot"}, **of_flavor), flavor("own", nodeLabels={"pool": "own"})]

    assert nodes_of(simulate([*pools(spot=on_node), *flavors, gpu_job("a", "a")])) == [chosen]


def racks(*names):
    """A node's name is its block, its rack and a number. Racks of different blocks share names."""
    levels = [{"nodeLabel": key} for key in ("block", "rack", HOST)]
    cluster = [node(name, gpus=1, labels={"block": name[0], "rack": name[1]}) for name in names]
    return [*cluster, kueue_object("Topology", "t", spec={"levels": levels}), flavor("any"), *team("a", 8)]


@pytest.mark.parametrize(
    ("pods", "notes", "chosen"),
    [
        pytest.param(2, {"required-topology": "rack"}, "by1 by2", id="required"),
        pytest.param(3, {"required-topology": "rack"}, "", id="and so it waits"),
        pytest.param(3, {"preferred-topology": "rack"}, "bx1 by1 by2", id="preferred, and then the next level"),
        pytest.param(5, {"preferred-topology": "rack"}, "ax1 ay1 bx1 by1 by2", id="and at last anywhere"),
    ],
)
def test_a_pod_set_keeps_to_its_topology(pods, notes, chosen):
    placed = gpu_job("a", "a", pods=pods, notes={f"{KUEUE}/podset-{key}": value for key, value in notes.items()})

    assert nodes_of(simulate([*racks("ax1", "ay1", "bx1", "by1", "by2"), placed])) == chosen.split()


def test_each_slice_keeps_to_one_domain():
    notes = {f"{KUEUE}/podset-slice-required-topology": "rack", f"{KUEUE}/podset-slice-size": "2"}
    sliced = gpu_job("a", "a", pods=4, notes=notes)
    sliced["spec"]["completionMode"] = "Indexed"

    result = simulate([*racks("ax1", "ax2", "ax3", "ay1", "by1", "by2"), sliced])

    racks_by_index = [
        each["spec"]["nodeName"][:2] for each in sorted(pods_in(result), key=lambda p: p["metadata"]["name"])
    ]
    assert racks_by_index in (["ax", "ax", "by", "by"], ["by", "by", "ax", "ax"])


def in_queue(make, name, pods, **keywords):
    """An operator's job of so many pods with one CPU each, suspended as Kueue's webhook leaves it."""
    in_policy = make in (operators.pytorch_job, operators.mpi_job)
    made = make(name, pods, spec={"runPolicy": {"suspend": True}} if in_policy else {"suspend": True}, **keywords)
    made["metadata"]["labels"] = {QUEUE_NAME: "a", f"{KUEUE}/priority-class": name}
    return made


@pytest.mark.parametrize(
    "make",
    [
        operators.pytorch_job,
        operators.mpi_job,
        operators.job_set,
        operators.ray_cluster,
        operators.ray_job,
        operators.train_job,
    ],
)
def test_an_operators_job_is_resumed_and_is_one_workload(make):
    queue = cluster_queue("a", {"any": {"cpu": 6}}, preemption=RECLAIMS)
    given = [
        *nodes(1),
        queue,
        local_queue("a"),
        priority_class("low", 1),
        priority_class("high", 2),
        operators.runtime(),
    ]

    result = simulate([*given, in_queue(make, "low", 4), in_queue(make, "high", 4, at="1m")], until="2m")

    assert running(result).keys() == {"high"}
    assert set(evictions(result)) == {("low", "Preempted")}


def test_each_pod_set_of_an_operators_job_has_its_own_topology():
    made = in_queue(operators.pytorch_job, "low", 3)
    worker = made["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    worker["metadata"] = {"annotations": {f"{KUEUE}/podset-required-topology": "rack"}}
    cluster = [node(name, cpu=1, labels={"rack": name[0]}) for name in ("w1", "x1", "y1", "z1", "z2")]
    queues = [flavor("any"), cluster_queue("a", {"any": {"cpu": 6}}), local_queue("a"), priority_class("low", 1)]

    where = {
        each["metadata"]["name"]: each["spec"]["nodeName"][0] for each in pods_in(simulate([*cluster, *queues, made]))
    }

    assert where["low-worker-0"] == where["low-worker-1"] == "z" != where["low-master-0"]


def test_explain_answers_for_a_job_that_kueue_has_suspended():
    dump = simulate([*nodes(2), *team("a", 6), gpu_job("first", "a", pods=4)])["objects"]
    dump = [each for each in dump if each["kind"] != "PodGroup"]
    for each in pods_in({"objects": dump}):
        del each["metadata"]["annotations"]
    objects = [*dump, gpu_job("second", "a", pods=4)]

    [waiting] = explain(objects, "job/default/second")["jobs"]

    assert (waiting["queue"], waiting["needs"], waiting["fits"], waiting["blockedBy"]) == ("a", 4, 4, ["queue"])
    assert "queue a is at 4 of 6 nvidia.com/gpu on any" in run("explain", objects=objects).stdout


def test_compare_counts_each_job_once_and_in_its_cluster_queue():
    jobs = [gpu_job(name, "a", pods=2, notes={"sim.pumice/run-for": "1h"}) for name in ("first", "second")]

    told = run("compare", "--with-config", "short-waits", objects=[*nodes(1), *team("a", 2), *jobs]).stdout

    rows = [line.split()[:3] for line in told.splitlines()]
    assert ["Jobs", "2", "2"] in rows
    assert ["Never", "started", "0"] in rows


def test_volcanos_queues_beside_kueues_have_no_effect_and_say_so():
    objects = [*nodes(1), *team("a", 1), volcano.queue("small", capability={GPU: 1}), *gang("g", 2, gpus=1)]
    objects[-3]["spec"]["queue"] = "small"

    done = run("simulate", "-o", "json", objects=objects)

    assert running(done.json()) == {"g": 2}
    assert "Queue small: has no effect, since the queue tree is that of kueue" in done.stderr


def test_the_earlier_version_is_read():
    earlier = [
        cluster_queue(name, {"any": {GPU: 2}}, cohort="all") | {"apiVersion": f"{KUEUE}/v1beta1"} for name in "ab"
    ]

    assert running(simulate([*nodes(1), *earlier, local_queue("a"), gpu_job("a", "a", 4)])) == {"a": 1}


def test_unsupported_fields_are_named():
    checked = team(
        "a", 8, admissionChecksStrategy={"admissionChecks": [{"name": "provision"}]}, fairSharing={"weight": 2}
    )
    shadowed = [flavor("also"), cluster_queue("b", {"any": {GPU: 1}, "also": {GPU: 1}})]
    timed = gpu_job("timed", "a", notes={f"{KUEUE}/podset-slice-required-topology-constraints": "g"})
    timed["metadata"]["labels"][f"{KUEUE}/max-exec-time-seconds"] = "60"

    told = run("validate", objects=[*nodes(1), *checked, *shadowed, timed]).stderr

    for field in (
        "ClusterQueue a: spec.admissionChecksStrategy: is not supported",
        "ClusterQueue a: spec.fairSharing.weight: has no effect",
        "ClusterQueue b: spec.resourceGroups[0].flavors[1]: is not supported",
        f"metadata.labels[{KUEUE}/max-exec-time-seconds]: is not supported",
        f"annotations[{KUEUE}/podset-slice-required-topology-constraints]: is not supported",
    ):
        assert field in told


@pytest.mark.parametrize(
    ("quota", "spec", "error"),
    [
        ("many", {}, "resources[0].nominalQuota: expected a quantity such as 2"),
        ({"nominalQuota": 1, "borrowingLimit": 1}, {}, "resources[0].borrowingLimit: needs a spec.cohortName"),
        (
            {"nominalQuota": 1, "lendingLimit": 2},
            {"cohortName": "c"},
            "lendingLimit: expected no more than nominalQuota",
        ),
        (1, {"preemption": {"reclaimWithinCohort": "All"}}, "spec.preemption.reclaimWithinCohort: expected"),
    ],
)
def test_a_bad_cluster_queue_is_an_error_that_names_the_field(quota, spec, error):
    done = run("simulate", objects=team("a", quota, **spec))

    assert done.status == 2
    assert error in done.stderr
