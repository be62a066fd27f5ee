"""`pumice run` on a real API server, under the RBAC that is shipped."""

import json

import pytest

from benchmarks.workloads import generate
from pumice.install.crds import definitions
from testbed.control_plane import free_ports
from testbed.proxy import Faults
from tests.support.cli import run, simulate
from tests.support.job_cluster import job, task
from tests.support.live import eventually
from tests.support.manifests import container, manifest, node
from tests.support.observing import (
    await_log,
    events,
    fetch,
    gang,
    metrics,
    node_of,
    placements,
    pod,
    scheduled_condition,
    why_waiting,
)


def test_it_binds_its_own_pods_and_counts_everyone_else(cluster, start_pumice):
    cluster.create(node("n1", 4), node("n2", 2), pod("theirs", 3, nodeName="n1", schedulerName="other"))
    cluster.create(pod("ignored", schedulerName="other"), pod("web", 2, schedulerName="pumice"))

    start_pumice()

    [event] = eventually(lambda: events(cluster, "web", "Scheduled"))
    assert event["note"] == "Successfully assigned default/web to n2"
    assert placements(cluster) == {"theirs": "n1", "web": "n2"}
    assert not scheduled_condition(cluster.get("Pod", "ignored"))


def test_run_and_simulate_place_every_pod_on_the_same_node(cluster, start_pumice):
    backlog = generate("basic", 60, 0)
    for workload in ("mixed", "spread", "anti", "gang"):
        text = json.dumps(generate(workload, 0, 96))
        backlog += json.loads(text.replace('"pod-', f'"{workload}-pod-').replace('"app-', f'"{workload}-app-'))
    stored = cluster.create(*reversed(backlog))
    predicted = {each["name"]: each["node"] for each in simulate(stored)["events"] if each["type"] == "Bound"}
    assert len(predicted) == 4 * 96

    start_pumice()

    eventually(lambda: len(placements(cluster)) == len(predicted))
    assert placements(cluster) == predicted


def test_what_waits_is_told_why_once_and_starts_when_there_is_room(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("big", 8), *gang("train", 2))
    process = start_pumice()

    assert why_waiting(cluster, "big").startswith("0/1 nodes are available: 1 Insufficient cpu.")
    for name in ("big", "train-0", "train-1"):
        [event] = eventually(lambda name=name: events(cluster, name, "FailedScheduling"))
        condition = scheduled_condition(cluster.get("Pod", name))
        assert (condition["reason"], condition["message"], event["type"]) == ("Unschedulable", event["note"], "Warning")
    conditions = eventually(lambda: cluster.get("PodGroup", "train").get("status", {}).get("conditions"))
    assert [each["type"] for each in conditions] == ["Unschedulable", "InLine"]
    eventually(lambda: cluster.get("Pod", "big")["metadata"].get("annotations"))  # it has joined its own group

    # A second process finds nothing to say about them, and neither does a heartbeat.
    process.kill()
    marks = proxy.writes["patch", "pods/status"]
    start_pumice()
    cluster.patch("Node", "n1", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, status=True)
    cluster.create(pod("last", 8))
    eventually(lambda: events(cluster, "last", "FailedScheduling"))
    assert proxy.writes["patch", "pods/status"] == marks + 1

    cluster.create(node("n2", 1))
    eventually(lambda: cluster.get("PodGroup", "train")["status"]["phase"] == "Running")
    assert placements(cluster).keys() == {"train-0", "train-1"}


def test_a_job_runs_to_its_end_through_faults(cluster, proxy, kubelets, start_pumice):
    short = {"annotations": {"sim.pumice/run-for": "1s"}}
    cluster.create(node("n1"), job(task(replicas=3, metadata=short), plugins={"ssh": [], "svc": [], "env": []}))
    proxy.faults = Faults(lost_reply=0.2, late_error=0.1, server_error=0.1)

    process = start_pumice("--verbose")

    eventually(lambda: cluster.get("Secret", "train-ssh"))
    eventually(lambda: cluster.get("Job", "train").get("status", {}).get("state", {}).get("phase") == "Completed")
    assert cluster.get("Job", "train")["status"]["succeeded"] == 3
    assert "id_rsa" not in process.log.read_text()


def test_without_controllers_jobs_are_left_alone(cluster, proxy, start_pumice):
    cluster.create(node("n1"), job(), pod("mine", schedulerName="batch"), pod("volcano"))

    start_pumice("--no-controllers", "--scheduler-name", "batch")

    eventually(lambda: events(cluster, "mine", "Scheduled"))
    assert placements(cluster) == {"mine": "n1"}
    assert not proxy.calls["list", "secrets"]
    assert "status" not in cluster.get("Job", "train")


def test_a_dry_run_writes_nothing(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("a"), pod("b"), job())

    process = start_pumice("--dry-run", "--controllers", "--verbose", "--log-format", "json")

    await_log(process, "MarkWaiting")
    process.terminate()
    assert process.wait(60) == 0
    records = [json.loads(line) for line in process.log.read_text().splitlines()]
    assert [(each["object"], each["node"]) for each in records if each.get("write") == "Bind"] == [
        ("Pod default/a", "n1")
    ]
    assert not proxy.writes


def test_a_stop_finishes_the_gang_that_is_being_bound(cluster, proxy, start_pumice):
    cluster.create(node("n1"), *gang("train", 4))
    proxy.faults = Faults(throttle=1, only=lambda call: call.name == "train-3")
    process = start_pumice()
    eventually(lambda: proxy.injected["throttle"])

    process.terminate()
    proxy.faults = Faults()

    assert process.wait(60) == 0
    assert len(placements(cluster)) == 4
    assert not cluster.get("Lease", "pumice", "pumice-system")["spec"].get("holderIdentity")


def test_an_object_that_cannot_be_understood_stops_no_other(cluster, start_pumice):
    beyond_counting = [container(requests={"cpu": 1, "ephemeral-storage": "1e1002"})]
    cluster.create(node("n1", 2), pod("odd", containers=beyond_counting), pod("a"), pod("b"))
    cluster.create(pod("odd-but-bound", containers=beyond_counting, nodeName="n1"))

    start_pumice()

    [event] = eventually(lambda: events(cluster, "odd", "Unreadable"))
    assert "spec.containers[0].resources.requests" in event["note"]
    assert "does not understand the pod's spec.containers[0].resources.requests" in why_waiting(cluster, "odd")
    assert "Insufficient cpu" in why_waiting(cluster, "b")
    assert placements(cluster) == {"odd-but-bound": "n1", "a": "n1"}


def test_a_refused_binding_is_reported_and_tried_elsewhere(cluster, start_pumice):
    group, name = "admissionregistration.k8s.io/v1", "not-on-n1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        # It names the pod, since the API server obeys a policy for a moment after the test has deleted it.
        "validations": [{"expression": "request.name != 'barred' || object.target.name != 'n1'"}],
    }
    cluster.create(
        manifest(group, "ValidatingAdmissionPolicy", name, spec=policy),
        manifest(
            group, "ValidatingAdmissionPolicyBinding", name, spec={"policyName": name, "validationActions": ["Deny"]}
        ),
        node("n1", 2),  # which the pod fills best
        node("n2", 8),
        pod("barred"),
    )
    binding = json.dumps({"metadata": {"name": "barred"}, "target": {"name": "n1"}})
    trial = "create", "--raw", "/api/v1/namespaces/default/pods/barred/binding?dryRun=All", "-f", "-"
    eventually(lambda: name in cluster.plane.kubectl(*trial, stdin=binding).stderr)

    start_pumice()

    assert eventually(lambda: node_of(cluster, "barred")) == "n2"
    assert name in eventually(lambda: events(cluster, "barred", "FailedScheduling"))[0]["note"]


def test_a_crd_may_be_installed_later(cluster, start_pumice):
    name = "podgroups.scheduling.volcano.sh"
    cluster.delete("CustomResourceDefinition", name)
    eventually(lambda: cluster.get("CustomResourceDefinition", name) is None)
    cluster.create(node("n1"), pod("web"))
    start_pumice()
    eventually(lambda: node_of(cluster, "web"))

    cluster.create(*(each for each in definitions() if each["metadata"]["name"] == name))
    cluster.create(*gang("train", 2))

    eventually(lambda: len(placements(cluster)) == 3)


def test_health_and_metrics(cluster, proxy, start_pumice, port):
    cluster.create(node("n1", 1), pod("web"), *gang("train", 2))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "nodes")
    start_pumice("--listen", f"127.0.0.1:{port}")
    eventually(lambda: fetch(port, "/readyz") == (503, "not in step with Node\n"))
    assert fetch(port, "/healthz")[0] == 200
    assert not placements(cluster)

    proxy.faults = Faults()

    lacking = 'volcano_unschedule_task_count{job_id="default/train"}'
    eventually(lambda: metrics(port).get('volcano_schedule_attempts_total{result="scheduled"}') == 1)
    assert fetch(port, "/readyz")[0] == 200
    assert metrics(port)[lacking] == 2
    assert metrics(port)['volcano_task_scheduling_latency_milliseconds_bucket{le="+Inf"}'] == 1
    for name in ("train-0", "train-1"):
        cluster.delete("Pod", name)
    eventually(lambda: lacking not in metrics(port))


def test_only_the_leader_describes_the_cluster(cluster, start_pumice):
    ports = free_ports(2)
    cluster.create(node("n1", 1), *gang("train", 2))
    start_pumice("--listen", f"127.0.0.1:{ports[0]}")
    eventually(lambda: fetch(ports[0], "/readyz")[0] == 200 and metrics(ports[0]).get("volcano_unschedule_job_count"))
    start_pumice("--listen", f"127.0.0.1:{ports[1]}")
    eventually(lambda: fetch(ports[1], "/readyz")[0] == 200)

    leader, standby = (fetch(each, "/metrics")[1] for each in ports)

    for series in ("volcano_queue_weight", "volcano_queue_pod_group_", "volcano_unschedule_job_count"):
        assert (series in leader, series in standby) == (True, False)
    assert "pumice_leader 0" in standby
    assert "# TYPE volcano_total_preemption_attempts counter\nvolcano_total_preemption_attempts " in leader

    cluster.create(node("n2", 1))
    eventually(lambda: metrics(ports[0])["volcano_e2e_job_scheduling_latency_milliseconds_count"] == 2)
    labels = 'job_name="train",job_namespace="default",queue="default"'
    assert metrics(ports[0])[f"volcano_e2e_job_scheduling_duration{{{labels}}}"] > 0


def test_metrics_name_no_job_on_an_address_that_may_be_shared(cluster, start_pumice, port):
    cluster.create(*gang("pretrain", 2))
    start_pumice("--listen", f"127.1:{port}")  # loopback, but not by a name that pumice takes for it

    eventually(lambda: fetch(port, "/readyz") == (200, "ok\n") and metrics(port)["volcano_unschedule_job_count"] == 1)
    assert "pretrain" not in fetch(port, "/metrics")[1]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--listen", "8080"], "expected an address and a port"),
        (["--listen", ":70000"], "expected an address and a port"),
        (["--config-map", "pumice"], "expected NAMESPACE/NAME"),
        (["--config", "-"], "give a file"),
        (["--kubeconfig", "/no/such/kubeconfig"], "/no/such/kubeconfig"),
    ],
)
def test_bad_usage(flags, complaint, tmp_path):
    done = run("run", "--kubeconfig", tmp_path / "absent", *flags)

    assert done.status == 2
    assert complaint in done.stderr
