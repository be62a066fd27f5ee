"""`pumice job` and `pumice queue`, on a real API server."""

import asyncio
import json

import pytest
import yaml
from click.shell_completion import ShellComplete

from pumice.api.queue import QUEUE_ANNOTATION
from pumice.cli import main
from pumice.live.kube.client import Client
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.recording.snapshot import read_cluster
from pumice.policy import load_policy
from pumice.sim.explain import Explainer
from pumice.sim.input.script import Script
from tests.support.cli import run
from tests.support.configs import volcano
from tests.support.job_cluster import job, task
from tests.support.live import eventually
from tests.support.manifests import manifest, namespace, node, pod
from tests.support.volcano import queue


@pytest.fixture
def pumice(cluster):
    def call(group, verb, *arguments, **options):
        return run(group, verb, "--kubeconfig", cluster.plane.kubeconfig, *arguments, **options)

    return call


def phase(cluster, name):
    return cluster.get("Job", name).get("status", {}).get("state", {}).get("phase")


def test_the_life_of_a_job_and_of_its_queue(cluster, kubelets, start_pumice, pumice):
    cluster.create(node("n1"), queue("team"), queue("child", {"parent": "team"}))
    start_pumice()
    flags = "--image", "busybox", "--replicas", "2", "--requests", "cpu=1", "--queue", "child"
    assert pumice("job", "submit", "train", *flags, "--", "sleep", "-n").stdout == "job/train submitted\n"
    assert pumice("job", "submit", "huge", "--image", "busybox", "--requests", "cpu=1,example.com/fpga=1").status == 0
    eventually(lambda: phase(cluster, "train") == "Running")
    assert cluster.get("Pod", "train-worker-1")["spec"]["containers"][0]["command"] == ["sleep", "-n"]
    rows = [line.split() for line in pumice("job", "list", "--queue", "child").stdout.splitlines()]
    assert [row[:6] for row in rows[1:]] == [["train", "Running", "child", "2", "0", "2"]]
    assert (rows[0][-4:], rows[1][-3], rows[1][-2][-1]) == (["GPUS", "RUN", "TIME", "AGE"], "0", "s")
    assert "train-worker-1  Running  n1" in pumice("job", "describe", "train").stdout
    eventually(lambda: "example.com/fpga" in pumice("job", "describe", "huge").stdout)

    assert pumice("job", "resume", "train").stdout == "job/train unchanged: it is Running\n"
    assert pumice("job", "suspend", "job/train").stdout == "job/train suspended\n"
    assert phase(cluster, "train") in ("Aborting", "Aborted")
    assert pumice("job", "resume", "train").stdout == "job/train resumed\n"
    eventually(lambda: phase(cluster, "train") == "Running")
    eventually(lambda: "ResumeJob, by the Command" in pumice("job", "describe", "train").stdout)

    assert pumice("queue", "close", "team").stdout == "queue/team closed\n"
    assert cluster.get("Queue", "team")["status"]["state"] in ("Closing", "Closed")
    assert pumice("queue", "open", "child").stderr == "error: queue/child cannot open while team, above it, is closed\n"
    assert pumice("queue", "close", "root").stderr == "error: the root queue cannot be closed\n"
    assert "it will wait" in pumice("job", "submit", "late", *flags, "--dry-run").stderr
    assert pumice("queue", "open", "team").stdout == "queue/team opened\n"
    assert cluster.get("Queue", "team")["status"]["state"] == "Open"


def test_jobs_go_where_kubectl_would_put_them(cluster, pumice):
    cluster.create(namespace("ml"))
    generated = job() | {"metadata": {"generateName": "sweep-", "labels": {"team": "ml"}}}
    stored = pumice("job", "submit", "-n", "ml", "-o", "json", "-f", "-", stdin=json.dumps(generated)).json()
    assert (
        pumice("job", "submit", objects=[job(name="a"), job(name="b")]).stdout == "job/a submitted\njob/b submitted\n"
    )
    assert pumice("job", "submit", "--dry-run", objects=[job(name="c")]).stdout.startswith(
        "job/c submitted (dry run)\n"
    )

    def names(*flags):
        listed = yaml.safe_load(pumice("job", "list", "-o", "yaml", *flags).stdout)
        return [each["metadata"]["name"] for each in listed["items"]]

    sweep = stored["metadata"]["name"]
    assert (names(), names("-n", "ml"), names("-A")) == (["a", "b"], [sweep], ["a", "b", sweep])
    assert names("-A", "-l", "team=ml") == [sweep]
    assert pumice("job", "list", "-A").stdout.splitlines()[3].split()[:3] == ["ml", sweep, "New"]
    assert pumice("job", "describe", "a", "-o", "json").json()["job"] == cluster.get("Job", "a")
    words = ["job", "delete", "--kubeconfig", str(cluster.plane.kubeconfig), "-n", "ml"]
    assert [each.value for each in ShellComplete(main, {}, "pumice", "").get_completions(words, "sw")] == [sweep]

    assert (pumice("job", "delete", "").status, names()) == (2, ["a", "b"])
    done = pumice("job", "delete", "a", "absent", "b")
    assert (done.status, done.stdout) == (1, "job/a deleted\njob/b deleted\n")
    assert '"absent" not found' in done.stderr
    assert pumice("job", "list").stderr == "No jobs found in namespace default.\n"


def test_nothing_is_submitted_unless_all_is_sound(cluster, pumice):
    for faulty, flags, complaint in (
        (job(task(replicas=2), name="bad", minAvailable=3), (), "Job default/bad: spec.minAvailable"),
        (pod("web"), (), "Pod web: is not a Job"),
        (job(name="other"), ("-n", "ml"), "metadata.namespace: is 'default', but --namespace is 'ml'"),
        (job(name="other"), ("--replicas", "2"), "give either -f alone"),
        (job(name="other"), ("--context", "absent"), "absent"),
    ):
        done = pumice("job", "submit", *flags, objects=[job(), faulty])
        assert (done.status, complaint in done.stderr) == (2, True), done.stderr
    assert cluster.all("Job") == []


def test_an_order_says_so_if_it_cannot_be_carried_out(cluster, pumice):
    cluster.create(job(name="idle"), job(name="done"))
    cluster.patch("Job", "done", {"status": {"state": {"phase": "Completed"}}}, status=True)
    done = pumice("job", "suspend", "done", "idle", "--timeout", "200ms")

    assert done.status == 1
    assert "job/done is Completed, so it cannot be suspended" in done.stderr
    assert "Is pumice running? It has been withdrawn" in done.stderr
    assert pumice("job", "resume", "idle", "--timeout", "0").stdout == "job/idle will be resumed\n"
    assert [each["action"] for each in cluster.all("Command")] == ["ResumeJob"]


def test_a_job_that_names_no_queue_is_shown_in_its_namespaces(cluster, pumice):
    cluster.create(manifest("v1", "Namespace", "ml", annotations={QUEUE_ANNOTATION: "team"}))
    cluster.create(queue("root"), queue("default"))

    assert "team" in pumice("job", "submit", "train", "--image", "busybox", "-n", "ml").stderr
    assert pumice("job", "list", "-A", "--queue", "team").stdout.splitlines()[1].split()[3] == "team"
    assert "Queue: team." in pumice("job", "describe", "train", "-n", "ml").stdout


def test_queues_are_listed_by_the_installed_configuration(cluster, pumice):
    ours = {"annotations": {QUEUE_ANNOTATION: "team"}, "schedulerName": "volcano"}
    cluster.create(node("n1"), queue("team", {"deserved": {"cpu": "4"}}), pod("foreign", nodeName="n1"))
    cluster.create(pod("running", nodeName="n1", **ours), pod("waiting", 2, **ours))
    cluster.patch("ConfigMap", "pumice", {"data": {"a.yaml": json.dumps(volcano("capacity"))}}, "pumice-system")

    def team(*flags, **options):
        root, _, listed = pumice("queue", "list", "-o", "json", *flags, **options).json()["queues"]
        return root["used"], listed["share"], listed["wanted"]

    assert team() == ({"cpu": "1"}, 0.25, {"cpu": "2"})
    assert team(config=volcano("proportion"))[1] == 0.3333
    assert team("--scheduler-name", "default-scheduler") == ({"cpu": "1"}, 0, {})
    assert pumice("queue", "list", "--config-map", "default/absent").status == 1


def test_a_yunikorn_tree_counts_yunikorns_pods_and_no_queue_objects(cluster, pumice):
    root = {"name": "root", "submitacl": "*", "queues": [{"name": "a"}]}
    labels = {"applicationId": "app", "queue": "root.a"}
    cluster.create(node("n1"), queue("left-over"), pod("p", labels=labels, nodeName="n1", schedulerName="yunikorn"))
    done = pumice("queue", "list", "-o", "json", config={"partitions": [{"name": "default", "queues": [root]}]})

    assert {each["name"]: each["used"] for each in done.json()["queues"]} == {
        "root": {"cpu": "1"},
        "root.a": {"cpu": "1"},
    }


def test_a_cluster_that_was_read_can_be_judged_offline(cluster):
    cluster.create(node("n1"), pod("big", 3, nodeName="n1"), pod("next", 2), manifest("v1", "ConfigMap", "private"))
    cluster.patch("Node", "n1", {"spec": {"taints": None}})

    async def read():
        async with Client(find_endpoint(str(cluster.pumice_kubeconfig()))) as client:
            return await read_cluster(client)

    manifests = asyncio.run(read())
    explainer = Explainer(Script(manifests), load_policy([])[0])

    assert "1 Insufficient cpu" in explainer.explain_pod(*explainer.pending()[0]).message
    assert "private" not in [each.name for each in manifests.objects]
    assert "left out, as you may not list them: limitranges of v1" in map(str, manifests.warnings)
