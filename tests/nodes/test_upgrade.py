"""From the image and chart of an earlier release to today's, by the commands in docs/guides/upgrade.md."""

import pytest

from testbed.nodes import images
from tests.nodes.installation import CONFIG, NAMESPACE, install, replicas
from tests.nodes.workloads import RESTART_IF_EVICTED, UNTIL_TOLD, await_phase, await_running, job, pods_of, task
from tests.support.cli import run
from tests.support.live import eventually

pytestmark = pytest.mark.real_nodes


def images_in_use(cluster):
    return {pod["spec"]["containers"][0]["image"] for pod in replicas(cluster)}


def test_an_upgrade_leaves_a_running_job_alone_and_then_starts_the_one_that_waited(real_nodes):
    real_nodes.helm("uninstall", "pumice", "-n", NAMESPACE)
    real_nodes.kubectl("delete", "crd", "--all")
    real_nodes.kubectl("delete", "configmap", "pumice", "-n", NAMESPACE)
    eventually(lambda: not replicas(real_nodes))
    install(real_nodes, images.earlier_source(), images.EARLIER_PUMICE)
    eventually(lambda: real_nodes.get("Queue", "default"), seconds=120)
    plugins = {"svc": [], "ssh": []}
    real_nodes.create(job("running", task("rank", 2, UNTIL_TOLD, gpus=4), plugins=plugins, policies=RESTART_IF_EVICTED))
    before = await_running(real_nodes, "running", 2)
    real_nodes.create(job("waiting", task("rank", 2, "true", gpus=4)))
    await_phase(real_nodes, "waiting", "Pending")
    key = real_nodes.get("Secret", "running-ssh")["data"]
    assert images_in_use(real_nodes) == {images.EARLIER_PUMICE}

    real_nodes.kubectl("apply", "-f", "-", stdin=run("manifests", "--crds").stdout)
    values = "--reset-then-reuse-values", f"--set=image={images.PUMICE}", "--set=config=null"
    real_nodes.helm("upgrade", "pumice", images.ROOT / "deploy/chart", "-n", NAMESPACE, *values)
    eventually(lambda: images_in_use(real_nodes) == {images.PUMICE}, seconds=180)
    real_nodes.create(job("new", task("main", 1, "true")))
    await_phase(real_nodes, "new", "Completed")

    assert await_running(real_nodes, "running", 2) == before
    assert real_nodes.get("Secret", "running-ssh")["data"] == key
    assert real_nodes.get("ConfigMap", "pumice", NAMESPACE)["data"] == {"volcano-scheduler.conf": CONFIG}
    for pod in pods_of(real_nodes, "running"):
        real_nodes.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/done")
    assert not await_phase(real_nodes, "running", "Completed").get("retryCount")
    await_phase(real_nodes, "waiting", "Completed")
