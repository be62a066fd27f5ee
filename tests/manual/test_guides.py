"""The README, the guides and the reference, followed as a new user would. Migration has a test of its own."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pumice.api.manifests import read_documents
from testbed.cluster import Objects
from testbed.control_plane import ControlPlane, free_ports
from testbed.kubelets import Kubelets
from tests.support import packages
from tests.support.cli import run
from tests.support.live import eventually, program
from tests.support.manifests import manifest, namespace, node, pod
from tests.support.timelines import job
from tests.support.volcano import queue

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in MANUAL}
# In the order in which they build on each other.
GUIDES = ("production", "teams", "waiting", "try-a-change", "maintenance", "autoscaling", "upgrade")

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
    r"|^helm (upgrade|uninstall)| --no-crds --image "  # tests/install/test_upgrade.py does, from an earlier release
)
ENDLESS = re.compile(r"pumice (run|record)\b")
CLOCK = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:]+Z?|\d\d:\d\d(?: on \d+ \w{3})?|\b(?:\d+[dhms])+\b")


def samples(text):
    """Each command on the examples that is shown with its output."""
    return re.findall(r"\$ pumice ([^\n]*examples/[^\n]*)\n(.*?)```", text, re.DOTALL)


def steps(text):
    """Each command in order, with the output that it shows from a cluster, or else None."""
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            lines = block.replace("\\\n", " ").replace("|\n", "| ").splitlines()
            yield from ((line, None) for line in lines if line and not NOT_RUN.search(line))
        elif not samples(block + "```"):
            line, _, shown = block.removeprefix("$ ").partition("\n")
            yield line, shown


def commands(text):
    return [line for line, shown in steps(text) if shown is None]


def timeless(output):
    return [CLOCK.sub("TIME", line).split() for line in output.splitlines()]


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
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")]:
        for name, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            if not target.exists() or (heading and heading not in headings(target)):
                broken.append(f"{page.name}: {name}#{heading}")

    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


class Reader:
    """Someone with a checkout, a cluster, and files under the names that the guides use."""

    def __init__(self, plane, folder):
        self._folder = folder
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
        for name in ("examples", "deploy"):
            (folder / name).symlink_to(ROOT / name)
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
        return done.stdout

    def follow(self, steps):
        for line, shown in steps:
            if shown is not None:
                self.await_output(line, shown)
            elif not ENDLESS.match(line):
                self.type(line)

    def await_output(self, line, shown):
        """The scheduler works meanwhile, so the command is repeated until the cluster has caught up."""
        deadline = time.monotonic() + 60
        while timeless(output := self.type(line)) != timeless(shown):
            assert time.monotonic() < deadline, f"{line}\n{output}"
            time.sleep(2)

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


def add_demo_objects(cluster):
    """What `make demo-live` starts with, since the guides say that they work there."""
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    nodes = [document.value for document in read_documents(str(ROOT / "examples/gpu-cluster/nodes.yaml"))]
    cluster.create(*(each | {"status": each["status"] | ready} for each in nodes))
    cluster.create(namespace("vision"), namespace("language"))


def add_reference_objects(cluster):
    config = manifest("v1", "ConfigMap", "volcano-system/volcano-scheduler-configmap", data={"a.conf": VOLCANO})
    cluster.create(*map(namespace, ("my-team", "ml", "volcano-system")), config)
    cluster.create(pod("my-team/my-pod"), job("ml/llm", 2))


def test_every_command_works_and_the_guides_show_its_real_output(tmp_path):
    install, *guides = [step for name in GUIDES for step in steps(PAGES[f"docs/guides/{name}.md"])]
    pages = [page for page in PAGES if "/guides/" not in page and page != "docs/install.md"]
    reference = [(line, None) for page in pages for line in commands(PAGES[page])]
    program("kube-apiserver")
    with ControlPlane() as plane, Kubelets(plane):
        reader = Reader(plane, tmp_path)
        reader.follow([install])
        cluster = Objects(plane)
        add_demo_objects(cluster)
        plane.start_controller_manager("clusterrole-aggregation-controller")

        # In place of the Deployment's pods, and with their rights.
        account = plane.account_kubeconfig("pumice-system", "pumice")
        scheduler = reader.start(f"pumice run --kubeconfig {account} --config-map pumice-system/pumice")
        try:
            reader.follow(guides)
            add_reference_objects(cluster)
            reader.follow(reference)
        finally:
            stop(scheduler)

        for line in dict.fromkeys(line for line, _ in guides + reference if ENDLESS.match(line)):
            stop(reader.start(line))
        reader.follow(steps(PAGES["docs/install.md"]))


def test_every_guide_is_followed():
    assert {path.stem for path in ROOT.glob("docs/guides/*.md")} == {*GUIDES, "migration"}
