"""The PyTorch job in examples/checkpoints: its manifests, what it tells the API server, and its training loop."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from pumice.api.checkpoints import LAST_CHECKPOINT
from pumice.api.times import parse_time
from testbed.control_plane import free_ports
from tests.support.cli import run, simulate
from tests.support.live import eventually
from tests.support.timelines import final, job, node, times

EXAMPLE = Path(__file__).parents[2] / "examples/checkpoints"
MINUTE = 60


def test_it_goes_on_from_its_checkpoint_after_an_outage():
    done = run("simulate", "-f", EXAMPLE, "-o", "json")

    assert times(done.json(), "Succeeded") == [(180 + 2 + 270) * MINUTE] * 2
    assert done.stderr == ""


def test_a_group_gets_no_copy_of_the_last_checkpoint_which_would_hide_later_ones():
    train = job("train", 1, meta={"annotations": {LAST_CHECKPOINT: "2026-01-01T00:00:00Z", "team": "vision"}})

    (group,) = final(simulate([node("n"), train]), "PodGroup").values()

    assert group["metadata"]["annotations"] == {"team": "vision"}


def test_it_reports_a_checkpoint_on_its_own_job_and_on_no_other(cluster, tmp_path, monkeypatch, caplog):
    cluster.create(*yaml.safe_load_all((EXAMPLE / "job.yaml").read_text()), job("other", 1))
    token = cluster.plane.request("POST", "/api/v1/namespaces/default/serviceaccounts/train/token", {"spec": {}})
    (tmp_path / "token").write_text(token["status"]["token"])
    (tmp_path / "namespace").write_text("default")
    shutil.copy(cluster.plane.certificate, tmp_path / "ca.crt")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", cluster.plane.address)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    report, before = runpy.run_path(str(EXAMPLE / "reporting.py"))["report_checkpoint"], int(time.time())

    def reported(name):
        report(name, tmp_path)
        found = cluster.plane.request("GET", f"/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs/{name}")
        return found["metadata"].get("annotations", {}).get(LAST_CHECKPOINT)

    assert before <= parse_time(eventually(lambda: reported("train"))) <= time.time()  # once the Role has taken effect
    caplog.clear()
    assert reported("other") is None
    assert "not reported: 403" in caplog.text


@pytest.mark.skipif(find_spec("torch") is None, reason="PyTorch is not installed")
def test_all_ranks_stop_when_one_gets_sigterm_and_go_on_from_that_step(tmp_path):
    def start():
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "GLOO_SOCKET_IFNAME": "lo"}
        world = os.environ | meeting | {"WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, EXAMPLE / "train.py", f"--checkpoint={tmp_path / 'latest.pt'}", "--interval=0.2s"]
        return [
            subprocess.Popen(command, env=world | {"RANK": rank}, stdout=subprocess.PIPE, text=True) for rank in "01"
        ]

    def train_until_the_first_checkpoint():
        first, second = start()
        try:
            lines = [first.stdout.readline(), first.stdout.readline()]
            second.send_signal(signal.SIGTERM)
            assert [first.wait(60), second.wait(60)] == [143, 143]
            return [int(line.split()[-1]) for line in (*lines, *first.stdout)]
        finally:
            for process in first, second:
                process.kill()
                process.communicate()

    before, after = train_until_the_first_checkpoint(), train_until_the_first_checkpoint()

    assert before[0] == 0
    assert before[1] < before[-1] == after[0]
