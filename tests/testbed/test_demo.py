import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import eventually, program

ROOT = Path(__file__).parents[2]
AS_SIMULATED = {"finetune": "Running/PodsStarted"} | dict.fromkeys(("pretrain", "validate"), "Pending/PodsPending")


def test_the_demo_runs_the_example_and_leaves_nothing_behind(tmp_path):
    def kubectl(*arguments):
        command = [program("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def states():
        listed = json.loads(kubectl("get", "vcjob", "-A", "-o", "json"))["items"]
        found = {job["metadata"]["name"]: job.get("status", {}).get("state", {}) for job in listed}
        return {name: f"{state.get('phase')}/{state.get('reason')}" for name, state in found.items()}

    program("kubectl")
    log = tmp_path / "log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "testbed.demo"]
        demo = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
    try:
        kubeconfig, jobs = eventually(lambda: re.search(r"KUBECONFIG=(\S+).*\n.*-f (\S+)", log.read_text())).groups()
        kubectl("apply", "-f", jobs)
        eventually(lambda: states() == AS_SIMULATED)
        kubectl("delete", "vcjob", "-n", "vision", "finetune")
        eventually(lambda: states().get("validate") == "Running/PodsStarted")
    finally:
        demo.send_signal(signal.SIGTERM)
        status = demo.wait(60)
        print(log.read_text())

    assert status == 0
    assert not Path(kubeconfig).parent.exists()
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
