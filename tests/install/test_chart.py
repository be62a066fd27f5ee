"""The chart, through the real Helm."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from pumice.install.chart import chart_files
from testbed.control_plane import ControlPlane
from tests.support.cli import run
from tests.support.live import program

CHART = Path(__file__).parents[2] / "deploy" / "chart"
CONFIG = "actions: enqueue, allocate\ntiers:\n- plugins:\n  - name: gang\n"


@pytest.fixture
def helm(tmp_path):
    def call(*arguments, **values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        homes = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(tmp_path))
        environment = os.environ | homes | {"KUBECONFIG": str(tmp_path / "none")}
        command = [program("helm"), *arguments, CHART, "--values", tmp_path / "values.json"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return call


def by_name(text):
    """Less the Namespace, which Helm makes, and the empty values and the empty ConfigMap that the chart spells out."""

    def trimmed(value):
        if isinstance(value, dict):
            return {key: trimmed(each) for key, each in value.items() if each not in ({}, [])}
        return [trimmed(each) for each in value] if isinstance(value, list) else value

    objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each and each["kind"] != "Namespace"]
    for each in objects:
        each["metadata"].get("annotations", {}).pop("helm.sh/resource-policy", None)
    return {(each["kind"], each["metadata"]["name"]): trimmed(each) for each in objects if each.get("data") != {}}


def test_the_chart_is_in_step_with_its_source():
    kept = {str(path.relative_to(CHART)): path.read_text("utf-8") for path in CHART.rglob("*") if path.is_file()}
    fresh = chart_files()

    stale = sorted(name for name in kept | fresh if kept.get(name) != fresh.get(name))
    assert not stale, "run `make chart`"


def test_by_default_it_renders_what_pumice_manifests_prints(helm):
    rendered = helm("template", "--include-crds", "--namespace=batch")

    assert by_name(rendered.stdout) == by_name(run("manifests", "-n", "batch").stdout), rendered.stderr


def test_values_do_what_the_flags_do(helm):
    values = {"controllers": False, "image": "example.com/pumice:7", "config": {"volcano-scheduler.conf": CONFIG}}
    rendered = helm("template", "--namespace=1234", **values)
    printed = run("manifests", "-n", "1234", "--no-controllers", "--image", values["image"], config=CONFIG)

    assert by_name(rendered.stdout) == by_name(printed.stdout), rendered.stderr


def test_the_value_kueue_grants_what_the_preset_needs(helm):
    role, binding = (("ClusterRole", "pumice-kueue"), ("ClusterRoleBinding", "pumice-kueue"))
    rendered = by_name(helm("template", "--namespace=batch", kueue=True).stdout)
    printed = by_name(run("manifests", "--no-crds", "-n", "batch", "--config", "kueue").stdout)

    assert (rendered[role], rendered[binding]) == (printed[role], printed[binding])


def test_the_user_can_be_left_to_the_cluster(helm):
    rendered = helm("template", securityContext={"runAsUser": None, "runAsGroup": None})

    context = by_name(rendered.stdout)["Deployment", "pumice"]["spec"]["template"]["spec"]["securityContext"]
    assert context["runAsNonRoot"]
    assert not {"runAsUser", "runAsGroup"} & context.keys()


def test_a_misspelt_value_is_refused(helm):
    done = helm("template", replica=3)

    assert done.returncode == 1
    assert "replica" in done.stderr


def test_it_installs(helm):
    program("kube-apiserver")
    values = {"replicas": 1, "nodeSelector": {"pool": "system"}, "extraArgs": ["--scheduler-name=a: b"]}
    assert helm("lint", "--strict").returncode == 0
    with ControlPlane() as plane:
        done = helm("install", f"--kubeconfig={plane.kubeconfig}", "-n=batch", "--create-namespace", "pumice", **values)
        assert done.returncode == 0, done.stderr
        spec = plane.request("GET", "/apis/apps/v1/namespaces/batch/deployments/pumice")["spec"]
        jobs = plane.request("GET", "/apis/batch.volcano.sh/v1alpha1/jobs")

    pod = spec["template"]["spec"]
    assert (spec["replicas"], pod["nodeSelector"]) == (1, {"pool": "system"})
    assert pod["containers"][0]["args"][-1] == "--scheduler-name=a: b"
    assert jobs["items"] == []
