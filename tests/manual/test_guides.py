"""The README and the guides, followed as a new user would. The migration guide's steps have a test of their own."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane, free_ports
from tests.support import packages
from tests.support.cli import run
from tests.support.live import eventually, program
from tests.support.manifests import manifest, namespace, node, pod
from tests.support.timelines import job
from tests.support.volcano import queue

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

VOLCANO = "actions: enqueue, allocate\ntiers:\n- plugins: [{name: gang}, {name: predicates}, {name: nodeorder}]\n"
KUBE = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
YUNIKORN = "partitions:\n- name: default\n  queues: [{name: root, submitacl: '*'}]\n"
SACCT = (
    "JobID|JobName|User|Account|Submit|Start|Elapsed|Timelimit|AllocTRES|State\n"
    "7|train|u1|vision|2026-01-02T08:00:00|2026-01-02T08:00:05|01:00:00|02:00:00|cpu=8,gres/gpu=2,node=1|COMPLETED\n"
)

NOT_RUN = re.compile(
    r"^(make|pip|\. \.venv)"  # these set up what runs the tests
    r"|^(docker|sacct) "  # programs that the test bed lacks
    r"| (rollout status|logs) deployment/"  # no kubelet here runs a container
    r"|^helm (install|upgrade|uninstall)"  # other tests do, on a cluster that has none of the chart's objects
)
ENDLESS = re.compile(r"pumice (run|record)\b")


def samples(text):
    """Each command on the examples that is shown with its output."""
    return re.findall(r"\$ pumice ([^\n]*examples/[^\n]*)\n(.*?)```", text, re.DOTALL)


def commands(text):
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").replace("|\n", "| ").splitlines()
    return [line for line in lines if line and not NOT_RUN.search(line)]


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if samples(text)])
def test_the_output_that_a_page_shows_is_real(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    shown = dict(samples(PAGES[page]))

    assert {command: run(*shlex.split(command)).stdout for command in shown} == shown


def test_every_link_leads_somewhere():
    def headings(path):
        titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]:
        for name, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            if not target.exists() or (heading and heading not in headings(target)):
                broken.append(f"{page.name}: {name}#{heading}")

    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"(docs/{page})" not in PAGES["README.md"]] == []


class Reader:
    """Someone with a checkout, a cluster, and files under the names that the guides use."""

    def __init__(self, plane, folder):
        self._folder = folder
        cluster = Cluster(plane)
        config = manifest("v1", "ConfigMap", "volcano-system/volcano-scheduler-configmap", data={"a.conf": VOLCANO})
        cluster.create(*map(namespace, ("my-team", "ml", "volcano-system")), config, node("n1"), queue("vision"))
        cluster.create(node("gpu-1", gpus=8, labels={"rack": "h03"}))
        cluster.create(pod("my-team/my-pod"), job("ml/llm", 2))
        files = {
            **dict.fromkeys(("cluster.yaml", "nodes.yaml"), json.dumps(node("n1"))),
            **dict.fromkeys(("train.yaml", "jobs/a.yaml", "chart/templates/a.yaml"), json.dumps(job("train", 1))),
            **dict.fromkeys(("config.yaml", "scheduler.yaml", "volcano.yaml", "main.yaml", "proposed.yaml"), VOLCANO),
            "chart/Chart.yaml": "apiVersion: v2\nname: train\nversion: 1.0.0\n",
            "queues/vision.yaml": json.dumps(queue("vision")),
            "kube-scheduler.yaml": KUBE,
            "queues.yaml": YUNIKORN,
            "sacct.txt": SACCT,
            "kubeconfig": plane.kubeconfig.read_text(),
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "site").mkdir()
        packages.install_example(folder / "site")
        programs = [Path(sys.executable).parent, *(Path(program(name)).parent for name in ("kubectl", "helm"))]
        self._env = os.environ | {
            **dict.fromkeys(("HOME", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(folder)),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
            "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT / "src")]),
        }
        self.type('kubectl config rename-context "$(kubectl config current-context)" prod')
        self.type("pumice trace import sacct.txt --nodes 1 > trace.json")

    def type(self, line):
        done = subprocess.run(**self._shell(line), capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stderr}"

    def start(self, line):
        """Returns the process once it is at work."""
        log = self._folder / "log"
        with log.open("w") as output:
            line = "exec " + line.replace("8090", str(free_ports(1)[0]))
            process = subprocess.Popen(**self._shell(line), stdout=subprocess.DEVNULL, stderr=output)
        try:
            eventually(lambda: re.search(r"\b(scheduling|recording)\b ", log.read_text()) or process.poll() is not None)
            assert process.poll() is None, f"{line}\n{log.read_text()}"
        except AssertionError:
            process.kill()
            process.wait()
            raise
        return process

    def _shell(self, line):
        return {"args": ["bash", "-o", "pipefail", "-c", line], "cwd": self._folder, "env": self._env}


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0, process.args


def test_every_command_of_every_guide_works(tmp_path):
    guides = [page for page in PAGES if page not in ("migration.md", "install.md")]
    lines = [line for page in guides for line in commands(PAGES[page])]
    program("kube-apiserver")
    with ControlPlane() as plane:
        reader = Reader(plane, tmp_path)
        for line in dict.fromkeys(filter(ENDLESS.match, lines)):
            stop(reader.start(line))

        scheduler = reader.start("pumice run")
        try:
            for line in lines:
                if not ENDLESS.match(line):
                    reader.type(line)
        finally:
            stop(scheduler)

        for line in commands(PAGES["install.md"]):
            reader.type(line)
