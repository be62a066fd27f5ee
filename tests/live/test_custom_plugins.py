from tests.support.live import eventually
from tests.support.manifests import node, pod
from tests.support.packages import EXAMPLE, install_example

WANTED = "example.com/min-gpu-memory-mib"


def test_a_plugin_that_raises_fails_one_pod_until_that_is_mended(
    cluster, kubelets, start_pumice, tmp_path, monkeypatch
):
    install_example(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cluster.create(node("a-small"), node("large", labels={"nvidia.com/gpu.memory": "81920"}))
    for name, wanted in (("bad", "40G"), ("good", "40960")):
        cluster.create(pod(name, annotations={WANTED: wanted}, schedulerName="pumice"))
    process = start_pumice("--config", EXAMPLE / "volcano.yaml")

    assert eventually(lambda: cluster.get("Pod", "good")["spec"].get("nodeName")) == "large"
    (condition,) = eventually(lambda: cluster.get("Pod", "bad")["status"].get("conditions"))
    assert condition["reason"] == "SchedulerError"
    assert condition["message"] == (
        f"plugin MinGpuMemory failed: ValueError: the annotation {WANTED} must be a whole number, not '40G' "
        "(example_plugins.py:14)"
    )
    cluster.patch("Pod", "bad", {"metadata": {"annotations": {WANTED: "40960"}}})
    assert eventually(lambda: cluster.get("Pod", "bad")["spec"].get("nodeName")) == "large"
    assert "a fault in pumice" not in process.log.read_text()
