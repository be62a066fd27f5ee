import json
import re
import tomllib
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from pumice.install.installation import USER_ID
from testbed.cluster import NAMESPACE
from testbed.control_plane import ControlPlane, free_ports
from tests.support.cli import Preset, run
from tests.support.live import eventually, program
from tests.support.manifests import node, pod

ROOT = Path(__file__).parents[2]
VOLCANO = "actions: enqueue, allocate\ntiers:\n- plugins:\n  - name: gang\n"
KUBE = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [{"schedulerName": "pumice"}],
}


def printed(*flags, config=None):
    done = run("manifests", *flags, config=config)
    assert done.status == 0, done.stderr
    return list(yaml.load_all(done.stdout, yaml.CSafeLoader))


def only(kind, objects):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def container(objects):
    return only("Deployment", objects)["spec"]["template"]["spec"]["containers"][0]


def test_the_crds_the_namespace_and_the_rest_make_the_whole():
    crds = printed("--crds")

    assert {each["kind"] for each in crds} == {"CustomResourceDefinition"}
    assert [*crds, only("Namespace", printed()), *printed("--no-crds")] == printed()


def test_the_namespace_and_the_image_reach_everything():
    done = run("manifests", "--no-crds", "-n", "batch", "--image", "example.com/pumice:7")

    assert NAMESPACE not in done.stdout
    assert container(yaml.safe_load_all(done.stdout))["image"] == "example.com/pumice:7"


def test_without_controllers_it_leaves_volcanos_crds_and_cannot_touch_secrets():
    objects = printed("--no-controllers")

    assert "--no-controllers" in container(objects)["args"]
    assert all(each["kind"] != "CustomResourceDefinition" for each in objects)
    assert "secrets" not in json.dumps(objects)


@pytest.mark.parametrize(
    ("config", "may_patch"),
    [
        (None, False),
        (Preset("kai"), False),
        (Preset("kueue"), True),
        ({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}, True),
    ],
)
def test_only_in_kueues_place_may_it_patch_other_tools_jobs(config, may_patch):
    rules = [rule for each in printed("--no-crds", config=config) for rule in each.get("rules", ())]

    patched = {group for rule in rules if "patch" in rule["verbs"] for group in rule["apiGroups"]}
    assert [group in patched for group in ("batch", "kubeflow.org", "ray.io")] == [may_patch] * 3


def test_configurations_go_in_the_config_map_however_they_came():
    wrapped = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}, "data": {"x.conf": VOLCANO}}

    config_map = only("ConfigMap", printed("--no-crds", config=[wrapped, KUBE]))

    assert {key: yaml.safe_load(text) for key, text in config_map["data"].items()} == {
        "volcano-scheduler.conf": yaml.safe_load(VOLCANO),
        "kube-scheduler.yaml": KUBE,
    }


@pytest.mark.parametrize(
    ("flags", "config", "text"),
    [
        (["-n", "Big"], None, "--namespace"),
        (["--image", "a b"], None, "--image"),
        (["--crds", "-n", "batch"], None, "--namespace has no effect with --crds"),
        (["--config", "-"], None, "<stdin>: expected an ordinary file"),
        (["--config", "absent.yaml"], None, "absent.yaml"),
        ([], "actions: 5\n", "config0.yaml:1: actions"),
    ],
)
def test_bad_input_prints_nothing_to_apply(flags, config, text):
    done = run("manifests", *flags, config=config)

    assert (done.status, done.stdout) == (2, "")
    assert text in done.stderr


def test_plain_kubectl_installs_it_twice_without_a_warning_under_restricted_pod_security():
    program("kubectl")
    manifests = run("manifests", config=VOLCANO).stdout
    with ControlPlane() as plane:
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}
        plane.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(namespace))
        plane.kubectl("annotate", "namespace", NAMESPACE, "kubectl.kubernetes.io/last-applied-configuration={}")
        first = plane.kubectl("apply", "-f", "-", stdin=manifests)
        second = plane.kubectl("apply", "-f", "-", stdin=manifests)
        established = plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        assert labels.items() <= plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}")["metadata"]["labels"].items()

    assert [(each.returncode, each.stderr) for each in (first, second, established)] == [(0, "")] * 3
    assert {line.split()[-1] for line in second.stdout.splitlines()} == {"unchanged"}


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("create pods --subresource=binding", "yes"),
        (f"update leases -n {NAMESPACE}", "yes"),
        ("update leases -n kube-system", "no"),
        ("create pods --subresource=exec", "no"),
        ("delete nodes", "no"),
        ("create clusterrolebindings", "no"),
        ("patch customresourcedefinitions", "no"),
    ],
)
def test_what_the_account_may_do(session_cluster, question, answer):
    account = f"--as=system:serviceaccount:{NAMESPACE}:pumice"

    assert session_cluster.plane.kubectl("auth", "can-i", account, *question.split()).stdout.strip() == answer


@pytest.mark.parametrize(("metric", "reason"), [("node_cpu_usage_avg", "NotFound"), ("other", "Forbidden")])
def test_the_account_may_ask_for_loads_though_no_adapter_answers(session_cluster, metric, reason):
    account = f"--as=system:serviceaccount:{NAMESPACE}:pumice"
    path = f"/apis/custom.metrics.k8s.io/v1beta1/nodes/*/{metric}"

    assert reason in session_cluster.plane.kubectl("get", account, "--raw", path).stderr


def test_the_deployments_own_flags_lead_schedule_and_answer_its_probes(cluster, start_pumice):
    def answers(probe):
        try:
            return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{probe['httpGet']['path']}").read()
        except URLError:
            return None

    def dispatched(flow_schema):
        series = rf'flowcontrol_dispatched_requests_total{{flow_schema="{flow_schema}",priority_level="(.*?)"'
        return re.findall(series, cluster.plane.request("GET", "/metrics"))

    shipped, [port] = container(printed("--no-crds")), free_ports(1)
    command, *flags = shipped["args"]
    cluster.create(node("n1"), pod("web", schedulerName="pumice"))

    start_pumice(*(flag.replace(f":{shipped['ports'][0]['containerPort']}", f"127.0.0.1:{port}") for flag in flags))

    assert command == "run"
    eventually(lambda: cluster.get("Pod", "web")["spec"].get("nodeName"))
    eventually(lambda: answers(shipped["readinessProbe"]) and answers(shipped["livenessProbe"]))
    assert cluster.get("Lease", "pumice", NAMESPACE)["spec"]["holderIdentity"]
    assert (dispatched("pumice"), dispatched("pumice-leader-election")) == (["workload-high"], ["leader-election"])


def test_the_dockerfile_copies_what_the_build_reads_and_runs_as_the_deployments_user():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = {path for line in re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.M) for path in line.split()}
    readme = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["readme"]

    assert copied >= {"pyproject.toml", "constraints.txt", readme, "src"}
    assert all((ROOT / path).exists() for path in copied)
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert f"\nUSER {USER_ID}:{USER_ID}\n" in dockerfile
