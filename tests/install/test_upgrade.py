"""The commands that upgrade and remove pumice lose nothing, starting from an install of the first release."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from testbed.control_plane import ControlPlane
from tests.support.job_cluster import job
from tests.support.live import program
from tests.support.manifests import manifest, namespace

ROOT = Path(__file__).parents[2]
EARLIER_CHART = Path(__file__).parent / "earlier_chart"
KEY = "volcano-scheduler.conf"
FIRST, EDITED, GIVEN = (
    f"actions: enqueue, allocate\ntiers:\n- plugins:\n  - name: {name}\n" for name in ("gang", "drf", "priority")
)
SET_FIRST = r"--set-file 'config.volcano-scheduler\.conf=first.conf'"
LABELS = {"pod-security.kubernetes.io/enforce": "restricted"}


def documented(words):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("guides/upgrade.md", "install.md"))
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    [block] = [each for each in blocks if words in each]
    return block


class Administrator:
    """A shell with pumice, kubectl and Helm, on a cluster of its own."""

    def __init__(self, plane, folder):
        folders = [Path(sys.executable).parent, *(Path(program(name)).parent for name in ("kubectl", "helm"))]
        homes = dict.fromkeys(("HOME", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(folder))
        settings = {"KUBECONFIG": str(plane.kubeconfig), "PATH": os.pathsep.join([*map(str, folders), os.defpath])}
        self._where = {"cwd": folder, "env": os.environ | homes | settings}
        (folder / "deploy").symlink_to(ROOT / "deploy")
        (folder / "earlier").symlink_to(EARLIER_CHART)
        (folder / "first.conf").write_text(FIRST)
        (folder / "given.conf").write_text(GIVEN)

    def run(self, script, stdin=""):
        command = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(command, **self._where, input=stdin, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *manifests):
        self.run("kubectl apply -f -", "\n".join(map(json.dumps, manifests)))

    def get(self, what):
        return json.loads(self.run(f"kubectl -n pumice-system get {what} --ignore-not-found -o json") or "null")

    def configuration(self):
        return self.get("configmap/pumice").get("data")

    def edit_configuration(self, text):
        patch = json.dumps({"data": {KEY: text}})
        self.run("kubectl -n pumice-system patch configmap/pumice --patch-file=/dev/stdin", patch)

    def container(self):
        return self.get("deployment/pumice")["spec"]["template"]["spec"]["containers"][0]

    def add_belongings(self):
        self.run("pumice manifests --crds | kubectl apply -f - && kubectl wait crd --all --for=condition=Established")
        queue = manifest("scheduling.volcano.sh/v1beta1", "Queue", "ours", spec={"weight": 1})
        neighbour = manifest("v1", "Secret", "pumice-system/neighbour")
        self.apply(namespace("pumice-system", LABELS), neighbour, queue, job(metadata={"namespace": "pumice-system"}))

    def has_belongings(self):
        found = self.get("namespace/pumice-system secret/neighbour queue/ours vcjob/train")["items"]
        is_going = any("deletionTimestamp" in each["metadata"] for each in found)
        return len(found) == 4 and not is_going and LABELS.items() <= found[0]["metadata"]["labels"].items()

    def installed(self):
        kinds = "deployments,clusterroles,clusterrolebindings,validatingadmissionpolicies,flowschemas"
        return self.run(f"kubectl get {kinds} -A -l app.kubernetes.io/name=pumice -o name")


@pytest.fixture
def admin(tmp_path):
    program("kube-apiserver")
    with ControlPlane() as plane:
        yield Administrator(plane, tmp_path)


def test_by_manifests(admin):
    # That release's `pumice manifests --config` printed its chart's objects, after a Namespace.
    earlier = yaml.safe_load_all(admin.run(f"helm template earlier -n pumice-system {SET_FIRST}"))
    admin.apply(namespace("pumice-system"), *filter(None, earlier))

    admin.run("pumice manifests --image second | kubectl apply -f -")
    assert (admin.container()["image"], admin.configuration()) == ("second", {KEY: FIRST})
    assert "pumice-user-info" in admin.installed()

    admin.add_belongings()
    admin.edit_configuration(EDITED)
    admin.run(documented("--no-crds --image"))
    assert (admin.container()["image"], admin.configuration()) == ("IMAGE", {KEY: EDITED})

    admin.run("pumice manifests --no-crds --config given.conf | kubectl apply -f -")
    admin.run(documented("kubectl delete"))
    assert (admin.installed(), admin.configuration()) == ("", {KEY: GIVEN})
    assert admin.has_belongings()

    admin.apply(namespace("shared", LABELS))
    admin.run("pumice manifests -n shared | kubectl apply -f -")
    assert LABELS.items() <= admin.get("namespace/shared")["metadata"]["labels"].items()


def test_by_helm(admin):
    release = "pumice deploy/chart -n pumice-system"
    admin.run(f"helm install pumice earlier -n pumice-system --create-namespace {SET_FIRST} --set 'extraArgs={{-v}}'")
    admin.add_belongings()
    admin.edit_configuration(EDITED)

    admin.run(documented("helm upgrade"))
    assert (admin.container()["image"], admin.container()["args"][-1]) == ("IMAGE", "-v")
    assert admin.configuration() == {KEY: EDITED}
    assert "pumice-user-info" in admin.installed()

    admin.run(f"helm upgrade {release} --set image=third")
    assert (admin.container()["image"], admin.configuration()) == ("third", {KEY: EDITED})

    admin.run(documented("helm uninstall"))
    assert (admin.installed(), admin.configuration()) == ("", {KEY: EDITED})
    assert admin.has_belongings()

    admin.run(f"helm install {release}")
    assert admin.configuration() == {KEY: EDITED}


def test_helm_changes_the_configuration_only_when_it_is_given_one(admin):
    release = "pumice deploy/chart -n pumice-system"
    admin.run(f"helm install pumice earlier -n pumice-system --create-namespace {SET_FIRST}")

    admin.run(f"helm upgrade {release} --set image=second")
    assert admin.configuration() == {KEY: FIRST}

    admin.run(f"helm upgrade {release} --set-file config.other=given.conf")
    assert admin.configuration() == {"other": GIVEN}

    admin.run("helm uninstall pumice -n pumice-system && kubectl -n pumice-system delete configmap pumice")
    admin.run("kubectl -n pumice-system create configmap pumice --from-file=first.conf")
    admin.run(f"helm install {release}")
    assert admin.configuration() == {"first.conf": FIRST}
