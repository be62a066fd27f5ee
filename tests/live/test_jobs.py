import random
import time

from testbed.proxy import Faults
from tests.support.live import eventually
from tests.support.manifests import node

JOB = "Job"
PODS = ["train-master-0", "train-worker-0", "train-worker-1"]


def training_job():
    template = {
        "metadata": {"labels": {"team": "vision"}, "annotations": {"example.com/note": "kept"}},
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "train:1", "resources": {"requests": {"cpu": "1"}}}],
        },
    }
    tasks = [{"name": name, "replicas": count, "template": template} for name, count in (("master", 1), ("worker", 2))]
    policies = [{"event": "PodFailed", "action": "RestartJob"}]
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": "train", "namespace": "default"},
        "spec": {"tasks": tasks, "policies": policies, "plugins": {"mpi": []}},
    }


def status(cluster):
    return cluster.get(JOB, "train").get("status", {})


def phase(cluster):
    return status(cluster).get("state", {}).get("phase")


def running(cluster, retries):
    """The Job's pods, once all those of that run do."""
    pods = [each for each in cluster.all("Pod") if each["status"]["phase"] == "Running"]
    pods = [each for each in pods if each["metadata"]["annotations"]["volcano.sh/job-retry-count"] == str(retries)]
    return pods if len(pods) == len(PODS) and phase(cluster) == "Running" else None


def live_a_life(cluster, kubelets, until):
    """The Job runs, loses a pod, runs again and completes. `until` waits for each step."""
    cluster.create(node("n1"), training_job())
    first = until(lambda: running(cluster, 0))
    key = cluster.get("Secret", "train-ssh")["data"]["id_rsa"]
    kubelets.finish(first[-1], exit_code=1)
    second = until(lambda: running(cluster, 1))

    assert [each["metadata"]["name"] for each in cluster.all("Pod")] == PODS
    assert cluster.get("Secret", "train-ssh")["data"]["id_rsa"] == key
    for pod in second:
        assert pod["metadata"]["labels"]["team"] == "vision"
        assert pod["metadata"]["annotations"]["example.com/note"] == "kept"
        kubelets.finish(pod)
    until(lambda: phase(cluster) == "Completed")

    assert (status(cluster)["retryCount"], status(cluster)["succeeded"]) == (1, len(PODS))
    assert {each["metadata"]["uid"] for each in cluster.all("Pod")} == {each["metadata"]["uid"] for each in second}


def test_a_job_runs_restarts_completes_and_is_collected(cluster, kubelets, controller_manager, start_pumice):
    start_pumice()
    live_a_life(cluster, kubelets, eventually)
    for task in cluster.get(JOB, "train")["spec"]["tasks"]:
        assert task["template"]["metadata"] == training_job()["spec"]["tasks"][0]["template"]["metadata"]

    cluster.delete(JOB, "train", propagationPolicy="Background")

    eventually(lambda: not cluster.all("Pod") and not cluster.get("Secret", "train-ssh"), seconds=120)


def test_a_job_comes_to_the_same_end_through_kills_and_a_lagging_watch(cluster, proxy, kubelets, start_pumice):
    proxy.faults = Faults(watch_lag=0.2)
    dice = random.Random(4)

    def killing_until(probe):
        for _ in range(40):
            process, enough = start_pumice(), proxy.writes.total() + dice.randint(3, 9)
            eventually(lambda enough=enough: proxy.writes.total() >= enough or probe())
            process.kill()
            process.wait()
            time.sleep(0.1)  # for writes that were on their way
            if outcome := probe():
                return outcome
        raise AssertionError("the Job makes no progress between kills")

    live_a_life(cluster, kubelets, killing_until)
