"""`pumice snapshot` and `pumice record` on a real API server."""

import json
import signal
import subprocess
import sys
import time

import pytest

from testbed.proxy import Faults
from tests.support.cli import run
from tests.support.job_cluster import job, task
from tests.support.live import eventually
from tests.support.manifests import container, manifest, node, priority_class
from tests.support.observing import await_log, gang, placements, pod, why_waiting

SECRET = "hunter2"
LEAKY = {
    "command": [SECRET],
    "args": [SECRET],
    "env": [{"name": "TOKEN", "value": SECRET}],
    "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
    "lifecycle": {"postStart": {"exec": {"command": [SECRET]}}},
}
NOTES = {"example.com/token": SECRET}
DEVICES = {"device-config.yaml": "nvidia: {}"}


def leaky_objects():
    spec = {"containers": [container(**LEAKY)], "initContainers": [container("init", env=LEAKY["env"])]}
    spec["volumes"] = [{"name": "v", "csi": {"driver": "d", "volumeAttributes": {"key": SECRET}}}]
    template = {"metadata": {"labels": {"app": "a"}, "annotations": NOTES}, "spec": spec}
    owning = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "mountOptions": [SECRET]}
    volume["csi"] = {"driver": "d", "volumeHandle": "h", "volumeAttributes": {"key": SECRET}}
    opaque = {"opaque": {"driver": "d.example.com", "parameters": {"key": SECRET}}}
    once = {"template": template | {"spec": spec | {"restartPolicy": "Never"}}}
    leaky_task = task(container=LEAKY, metadata={"annotations": NOTES})
    return [
        pod("leaky", annotations=NOTES, **spec),
        manifest("v1", "Secret", "key", stringData={"key": SECRET}),
        manifest("v1", "ConfigMap", "settings", data={"key": SECRET}),
        manifest("v1", "ConfigMap", "devices", data={"device-config.yaml": f"password: {SECRET}"}),
        manifest("v1", "ConfigMap", "hami-scheduler-device", data={"device-config.yaml": f"password: {SECRET}"}),
        manifest("v1", "Namespace", "hami-system"),
        manifest("v1", "ConfigMap", "hami-system/hami-scheduler-device", data=DEVICES | {"key": SECRET}),
        manifest("v1", "Namespace", "mindx-dl"),
        manifest("v1", "ConfigMap", "mindx-dl/mindx-dl-deviceinfo-n1", data={"DeviceInfoCfg": "{}", "key": SECRET}),
        manifest("v1", "ConfigMap", "mindx-dl/mindx-dl-login", data={"key": SECRET}),
        manifest("apps/v1", "ReplicaSet", "set", spec=owning),
        manifest("apps/v1", "StatefulSet", "stateful", spec=owning),
        manifest("batch/v1", "Job", "once", spec=once),
        manifest("v1", "ReplicationController", "old", spec=owning | {"selector": {"app": "a"}}),
        manifest("v1", "PersistentVolume", "disk", spec=volume),
        manifest("storage.k8s.io/v1", "StorageClass", "fast", provisioner="d", parameters={"key": SECRET}),
        manifest("resource.k8s.io/v1", "DeviceClass", "card", spec={"config": [opaque]}),
        job(leaky_task, plugins={"ssh": [f"--ssh-private-key={SECRET}"]}),
    ]


def apply_leaky_objects(cluster):
    """kubectl copies each of them into an annotation too."""
    done = cluster.plane.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, leaky_objects())))
    assert done.returncode == 0, done.stderr
    ending = {"terminated": {"exitCode": 1, "message": SECRET}}
    state = {"name": "main", "image": "i", "imageID": "", "ready": False, "restartCount": 0, "state": ending}
    cluster.patch("Pod", "leaky", {"status": {"message": SECRET, "containerStatuses": [state]}}, status=True)


@pytest.fixture
def start_recorder(cluster, proxy, tmp_path):
    """Its trace is the file `process.trace`."""
    processes = []

    def start(*flags):
        kubeconfig = cluster.plane.kubeconfig.read_text().replace(f":{cluster.plane.port}", f":{proxy.port}")
        (tmp_path / "kubeconfig").write_text(kubeconfig)
        command = [sys.executable, "-m", "pumice", "record", "--kubeconfig", tmp_path / "kubeconfig", *flags]
        trace, log = tmp_path / "trace.json", tmp_path / "record.log"
        with trace.open("wb") as output, log.open("wb") as errors:
            processes.append(process := subprocess.Popen(command, stdout=output, stderr=errors))
        process.trace, process.log = trace, log
        await_log(process, "recording")
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        assert "fault" not in process.log.read_text()


def replayed(trace, kind="Bound"):
    events = run("simulate", "-f", trace, "-o", "json").json()["events"]
    return {event["name"]: event["time"] for event in events if event["type"] == kind}


def lasting(seconds):
    return {"sim.pumice/run-for": f"{seconds}s"}


def lasting_gang(name, seconds):
    group, *members = gang(name, 2)
    for each in members:
        each["metadata"]["annotations"] |= lasting(seconds)
    return [group, *members]


def test_a_snapshot_holds_no_secret(cluster):
    apply_leaky_objects(cluster)

    done = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig)

    saved = {(each["kind"], each.get("metadata", {}).get("name")) for each in done.json()["items"]}
    given = {(each["kind"], each["metadata"]["name"]) for each in leaky_objects()}
    left_out = {("Secret", "key"), *(("ConfigMap", name) for name in ("settings", "devices", "mindx-dl-login"))}
    assert given - saved == left_out
    assert SECRET not in done.stdout + done.stderr
    assert "managedFields" not in done.stdout
    assert run("simulate", "-f", "-", stdin=done.stdout).status == 0


def test_the_device_settings_that_the_configuration_names_are_saved(cluster, start_recorder, tmp_path):
    arguments = {"deviceshare.KnownGeometriesCMName": "ours", "deviceshare.KnownGeometriesCMNamespace": "default"}
    config = json.dumps(
        {"actions": "allocate", "tiers": [{"plugins": [{"name": "deviceshare", "arguments": arguments}]}]}
    )
    (tmp_path / "config.json").write_text(config)
    cluster.create(*(manifest("v1", "ConfigMap", name, data=DEVICES) for name in ("ours", "theirs")))

    def saved(*flags):
        items = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig, *flags).json()["items"]
        return [each["metadata"]["name"] for each in items if each["kind"] == "ConfigMap"]

    assert saved() == []
    assert saved("--config", tmp_path / "config.json") == ["ours"]
    cluster.patch("ConfigMap", "pumice", {"data": {"scheduler.conf": config}}, "pumice-system")
    assert saved() == ["ours"]
    trace = start_recorder().trace.read_text()
    assert ('"ours"' in trace, '"theirs"' in trace) == (True, False)
    cluster.patch("ConfigMap", "pumice", {"data": {"scheduler.conf": "actions: ["}}, "pumice-system")
    assert saved() == []


def test_a_snapshot_answers_as_the_cluster_does(cluster, kubelets, start_pumice):
    cluster.create(node("n1", 2), node("n2", 2), pod("web", 2, nodeName="n1"), *gang("train", 3), pod("huge", 3))
    start_pumice()
    said = why_waiting(cluster, "huge")

    saved = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).stdout

    answer = run("explain", "-f", "-", "-o", "json", "default/huge", "job/default/train", stdin=saved).json()
    assert said.startswith(answer["pods"][0]["message"][:50])
    assert (answer["jobs"][0]["needs"], answer["jobs"][0]["fits"]) == (3, 2)
    summary = run("simulate", "-f", "-", "-o", "json", stdin=saved).json()["summary"]
    assert (summary["pending"], summary["evicted"]) == (4, 0)


def test_more_annotations_are_kept_on_request_but_never_kubectls(cluster):
    cluster.create(pod("web", annotations={"example.com/size": "large"}))
    command = ("snapshot", "--kubeconfig", cluster.plane.kubeconfig, "--keep-annotation")

    assert "large" in run(*command, "example.com/").stdout
    assert run(*command, "kube").status == 2


def test_a_recording_holds_no_secret(cluster, start_recorder):
    recorder = start_recorder()

    apply_leaky_objects(cluster)

    eventually(lambda: all(f'"{name}"' in recorder.trace.read_text() for name in ("leaky", "disk", "fast", "card")))
    recorder.terminate()
    assert recorder.wait(60) == 0
    assert SECRET not in recorder.trace.read_text() + recorder.log.read_text()


def test_a_recorded_workload_replays_in_the_same_start_order(cluster, kubelets, start_pumice, start_recorder):
    def worker(seconds):
        return task(replicas=2, metadata={"annotations": lasting(seconds)})

    # The spare node gets the Job admitted at once. Else making its pods would race with jobs that end in a moment.
    spare = node("spare", 64, taints=[{"key": "spare", "effect": "NoSchedule"}])
    cluster.create(node("n1", 2), spare, priority_class("high", 10), priority_class("urgent", 20))
    cluster.create(pod("before", 2, annotations=lasting(600), priorityClassName="high"))
    start_pumice()
    eventually(lambda: cluster.get("Pod", "before")["status"]["phase"] == "Running")
    recorder = start_recorder()
    # Every job takes the whole node, so the order of bindings is the order of starts. Names run against arrival.
    cluster.create(pod("z", 2, annotations=lasting(0.4)), *lasting_gang("y", 0.6))
    cluster.create(job(worker(0.3), name="x"), pod("w", 2, annotations=lasting(0.2)), pod("cancelled", 2))
    eventually(lambda: sum(each["metadata"]["name"].startswith("x-") for each in cluster.all("Pod")) == 2)
    time.sleep(1)
    cluster.create(pod("a", 2, annotations=lasting(0.3)))
    cluster.create(pod("b", 2, annotations=lasting(0.5), priorityClassName="high"))
    cluster.delete("Pod", "cancelled")
    watch = f"/api/v1/pods?watch=1&resourceVersion={cluster.get('Pod', 'b')['metadata']['resourceVersion']}"
    really = {}

    with cluster.plane.stream(watch, timeout=60) as events:
        cluster.create(pod("preemptor", 2, annotations=lasting(0.3), priorityClassName="urgent"))
        for seen in (json.loads(line)["object"] for line in events):
            if "nodeName" in seen["spec"] and seen["metadata"]["name"] != "before":
                really[seen["metadata"]["name"]] = seen["status"]["phase"]
            if list(really.values()) == ["Succeeded"] * 9:
                break
    eventually(lambda: recorder.trace.read_text().count("run-for") == 10)  # with the one that was evicted
    recorder.kill()

    def jobs(pods):
        return list(dict.fromkeys(name.partition("-")[0] for name in pods))

    assert jobs(really)[:2] == ["preemptor", "b"]
    assert jobs(replayed(recorder.trace)) == jobs(really)
    assert replayed(recorder.trace, "Evicted").keys() == {"before"}
    assert len(replayed(recorder.trace, "Succeeded")) == 9


def test_a_busy_cluster_replays_as_it_ran(cluster, kubelets, start_pumice, start_recorder):
    def workers(name, seconds, priority, *others, **spec):
        main = task(replicas=2 - len(others), metadata={"annotations": lasting(seconds)})
        policies = [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]
        return job(main, *others, name=name, priorityClassName=priority, policies=policies, **spec)

    def await_phase(name, phase, retries=0):
        def has_come():
            status = cluster.get("Job", name).get("status", {})
            return (status.get("state", {}).get("phase"), status.get("retryCount", 0)) == (phase, retries)

        eventually(has_come)

    classes = [priority_class(name, value) for value, name in enumerate(("low", "normal", "urgent"))]
    cluster.create(*(node(f"n{index}", 1) for index in range(4)), *classes, workers("old", 600, "low"))
    start_pumice()
    await_phase("old", "Running")
    recorder = start_recorder()
    fails = task("bad", 1, metadata={"annotations": lasting(0.5) | {"sim.pumice/exit-code": "1"}})
    cluster.create(workers("flaky", 600, "normal", fails, maxRetry=2))
    await_phase("flaky", "Failed", retries=2)
    cluster.create(workers("next", 600, "normal"))
    await_phase("next", "Running")
    cluster.create(workers("urgent", 0.5, "urgent"))
    await_phase("urgent", "Completed")
    await_phase("old", "Running", retries=1)
    assert run("job", "suspend", "next", "--kubeconfig", cluster.plane.kubeconfig).status == 0
    await_phase("next", "Aborted")
    eventually(lambda: recorder.trace.read_text().count("run-for") == 10)
    recorder.kill()

    played = run("simulate", "-f", recorder.trace, "-o", "json").json()

    def outcomes(objects):
        statuses = {each["metadata"]["name"]: each["status"] for each in objects}
        return {name: (each["state"]["phase"], each.get("retryCount", 0)) for name, each in statuses.items()}

    def jobs(kind):
        return [each["name"].partition("-")[0] for each in played["events"] if each["type"] == kind]

    assert outcomes(each for each in played["objects"] if each["kind"] == "Job") == outcomes(cluster.all("Job"))
    assert jobs("Bound") == [name for name in ("flaky", "flaky", "next", "urgent", "old") for _ in range(2)]
    assert jobs("Evicted") == ["old", "old"]
    more = [node(f"more{index}", 1) for index in range(2)]
    with_room = run("simulate", "-f", recorder.trace, "-o", "json", objects=more).json()["events"]
    assert not any(each["name"].startswith("old") for each in with_room)


def test_a_recording_goes_on_after_its_watches_break(cluster, proxy, kubelets, start_recorder):
    cluster.create(node("n1", 4))
    recorder = start_recorder()
    proxy.faults = Faults(server_error=1, only=lambda call: call.verb == "watch")
    proxy.cut_watches()
    cluster.create(pod("unseen", annotations=lasting(0.1), nodeName="n1"))
    eventually(lambda: cluster.get("Pod", "unseen")["status"]["phase"] == "Succeeded")

    proxy.faults = Faults()

    eventually(lambda: "run-for" in recorder.trace.read_text())
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(60) == 0
    assert replayed(recorder.trace, "Succeeded").keys() == {"unseen"}
    assert not proxy.writes


def test_a_recording_stops_when_its_time_is_up(cluster, start_recorder):
    cluster.create(node("n1"), pod("web"))

    recorder = start_recorder("--for", "0.1s")

    assert recorder.wait(60) == 0
    assert replayed(recorder.trace) == {"web": 0}
    assert not placements(cluster)
