"""`pumice explain`, and its short form, on a real API server."""

from tests.support import sharing
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GPU, gang, node, pod_group
from tests.support.remedies import EXPECTED


def test_a_cluster_is_explained_without_a_write_and_the_remedy_starts_the_job(cluster, kubelets, start_pumice):
    cluster.create(node("n1", gpus=8), node("n2", gpus=8), sharing.queue("vision", capability={GPU: 16}))
    cluster.create(sharing.pod("old", gpus=8, queue="vision", on="n1", notes={EXPECTED: "1h"}, schedulerName="volcano"))
    cluster.create(pod_group("llm", 2, queue="vision"), *gang("llm", 2, gpus=8, schedulerName="volcano")[1:])
    cluster.create(sharing.job("unsound", 1, priorityClassName="missing"))
    eventually(lambda: cluster.get("Pod", "old")["status"]["phase"] == "Running")
    before = [cluster.all(kind) for kind in ("Pod", "PodGroup", "Job", "Queue")]

    done = run("explain", "-o", "json", "--kubeconfig", cluster.plane.kubeconfig)

    [job] = done.json()["jobs"]
    assert "Job default/unsound" in done.stderr
    assert job["summary"] == "needs 2 whole nodes, 1 is free; queue vision is at 8 of 16 GPUs"
    assert 3400 < job["start"]["inSeconds"] <= 3600
    assert [cluster.all(kind) for kind in ("Pod", "PodGroup", "Job", "Queue")] == before

    start_pumice()
    condition, _ = eventually(lambda: cluster.get("PodGroup", "llm").get("status", {}).get("conditions"))
    assert condition["message"].startswith(f"N{job['summary'][1:]}.")

    [(nodes, quota)] = [each["changes"] for each in job["remedies"] if "count" in each["changes"][0]]
    cluster.create(*(node(f"new{index}", gpus=8) for index in range(nodes["count"])))
    cluster.patch("Queue", quota["name"], {"spec": {"capability": {quota["resource"]: quota["after"]}}})
    eventually(lambda: cluster.get("PodGroup", "llm")["status"]["phase"] == "Running")
