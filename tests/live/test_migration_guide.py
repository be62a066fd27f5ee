"""Every command of the migration guide, in order, on a control plane that holds Volcano's objects but not Volcano."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pumice.install.crds import definitions
from testbed.control_plane import ControlPlane
from tests.support.job_cluster import job
from tests.support.live import eventually, program
from tests.support.manifests import manifest, namespace, node
from tests.support.observing import gang
from tests.support.timelines import workload

ROOT = Path(__file__).parents[2]
CONFIG = "actions: enqueue, allocate\ntiers:\n- plugins: [{name: gang}, {name: predicates}]\n"


@pytest.fixture
def plane():
    program("kube-apiserver")
    with ControlPlane() as running:
        yield running


def test_every_command_works(plane, tmp_path):
    def get(*arguments):
        return plane.kubectl("get", *arguments).stdout.split()

    def shell(script):
        return subprocess.run(["bash", "-euo", "pipefail", "-c", script], **where, capture_output=True, text=True)

    parts = [f"volcano-system/volcano-{part}" for part in ("scheduler", "controllers", "admission")]
    for each in definitions():
        plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", each)
    plane.kubectl("wait", "crd", "--all", "--for=condition=Established")
    existing = [
        namespace("volcano-system"),
        manifest("v1", "ConfigMap", f"{parts[0]}-configmap", data={"volcano-scheduler.conf": CONFIG}),
        *(workload("Deployment", part.partition("/")[2], meta={"namespace": "volcano-system"}) for part in parts),
        manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "volcano-admission-service-pods"),
        node("gpu-1"),
        *gang("train", 2),
    ]
    made = plane.kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, existing)))
    assert made.returncode == 0, made.stderr
    plane.kubectl("taint", "node", "gpu-1", "node.kubernetes.io/not-ready-")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    folders = [Path(sys.executable).parent, *(Path(program(name)).parent for name in ("kubectl", "helm"))]
    homes = dict.fromkeys(("HOME", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(tmp_path))
    settings = {"KUBECONFIG": str(plane.kubeconfig), "PATH": os.pathsep.join([*map(str, folders), os.defpath])}
    where = {"cwd": tmp_path, "env": os.environ | homes | settings}
    guide = (ROOT / "docs" / "guides" / "migration.md").read_text("utf-8")
    offline, shadow, one_team, everyone, back = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    flags = ("deployment/pumice", "-n", "pumice-system", "-o", "jsonpath={..containers[0].args[*]}")

    done = shell(offline)
    assert done.returncode == 0, done.stderr
    assert "train" in done.stdout

    impatient = [*shlex.split(shadow), "--patience=0"]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(impatient, **where, stdout=log) as process:
        try:
            eventually(lambda: "job/default/train" in (tmp_path / "log").read_text())
        finally:
            process.send_signal(signal.SIGTERM)
    assert get("pods", "-o", "jsonpath={..nodeName}") == []

    assert (done := shell(one_team)).returncode == 0, done.stderr
    assert {"--no-controllers", "--node-selector=example.com/pool:vision"} <= set(get(*flags))

    assert (done := shell(everyone)).returncode == 0, done.stderr
    assert not {"--no-controllers", "--scheduler-name=pumice"} & set(get(*flags))
    assert get("mutatingwebhookconfigurations", "-o", "name") == []

    plane.kubectl("create", "-f", "-", stdin="\n".join(json.dumps(job(name=name)) for name in ("seen", "unseen")))
    plane.kubectl("patch", "vcjob/seen", "--subresource=status", "--type=merge", "-p", '{"status":{"minAvailable":2}}')
    assert (done := shell(back)).returncode == 0, done.stderr
    assert get("vcjob", "-o", "jsonpath={..spec.minAvailable}") == ["2"]
    assert len(get("mutatingwebhookconfigurations,podgroups", "-o", "name")) == 2
    assert get("deployments", "-A", "-o", "jsonpath={..spec.replicas}") == ["1", "1", "1"]
