import pytest

from benchmarks.checkouts import Checkout, Load
from benchmarks.loads import production_day
from benchmarks.loads.manifests import GPU, SUBMIT_AT, manifest
from benchmarks.quality import judge

HOUR = 3600


def job(name, replicas, submitted):
    template = {"spec": {"containers": [{"resources": {"limits": {GPU: "8"}}}]}}
    spec = {"tasks": [{"name": "worker", "replicas": replicas, "template": template}]}
    return manifest("Job", name, annotations={SUBMIT_AT: f"{submitted * HOUR}s"}, spec=spec)


def event(hour, kind, job, index=0):
    labels = {"volcano.sh/job-name": job, "volcano.sh/task-spec": "worker"}
    return {"time": hour * HOUR, "type": kind, "namespace": "default", "name": f"{job}-{index}", "labels": labels}


def test_quality_counts_held_and_lost_time_and_the_waits_of_large_jobs():
    nodes = [manifest("Node", name, status={"allocatable": {GPU: "8"}}) for name in "ab"]
    jobs = [job("small", 1, 0), job("large", 2, 1), job("starved", 2, 5), job("never-1", 12, 0)]
    events = [
        event(0, "Bound", "small"),
        event(2, "Evicted", "small"),
        *(event(2, "Bound", "large", index) for index in range(2)),
        *(event(6, "Succeeded", "large", index) for index in range(2)),
        event(6, "Bound", "small"),
        event(7, "Deleted", "large"),
    ]

    quality = judge([*nodes, *jobs], events, 10 * HOUR)

    assert quality.gpu_use == pytest.approx(100 * (16 + 64 + 32) / 160)
    assert quality.lost_gpu_hours == 16
    assert quality.large_jobs_wait == (1 + 5) / 2 * HOUR


def test_a_small_production_day_is_judged_once_and_then_read_from_the_saved_results(tmp_path, monkeypatch):
    load = Load(lambda: production_day.generate(20, 100, seed=1), production_day.CONFIG, until=HOUR)
    quality = Checkout(saved=tmp_path / "saved.json").quality(load)
    monkeypatch.setattr("sys.executable", "/nonexistent")

    assert 0 < quality.gpu_use <= 100
    assert Checkout(saved=tmp_path / "saved.json").quality(load) == quality
