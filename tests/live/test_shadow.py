"""`pumice run --dry-run` under the read-only rights that are shipped for it. The test is the scheduler in charge."""

import json
import signal
import subprocess
import sys

import pytest
import yaml

from pumice.live.shadow import Disagreement
from pumice.report.shadow import disagreement_line
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import member, node, pod_group, priority_class
from tests.support.observing import await_log, gang, pod

PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


@pytest.fixture
def start_shadow(cluster, proxy, tmp_path):
    installed = list(yaml.safe_load_all(run("manifests", "--shadow").stdout))
    cluster.create(*installed[1:])  # the namespace is there
    rules = [rule for each in installed for rule in each.get("rules", ())]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert "secrets" not in {name for rule in rules for name in rule["resources"]}
    [container] = installed[-1]["spec"]["template"]["spec"]["containers"]
    # A plain --dry-run, as people type it, must do with these rights too.
    arguments = [each for each in container["args"] if not each.startswith(("--listen", "--no-controllers"))]
    kubeconfig = cluster.plane.account_kubeconfig("pumice-system", "pumice-shadow", port=proxy.port)
    processes = []

    def start(patience):
        command = [sys.executable, "-m", "pumice", *arguments, "-v", "--kubeconfig", kubeconfig, "--patience", patience]
        with (tmp_path / "report").open("wb") as report, (tmp_path / "log").open("wb") as log:
            processes.append(process := subprocess.Popen(command, stdout=report, stderr=log))
        process.log, process.report = tmp_path / "log", tmp_path / "report"
        await_log(process, '"scheduling"')
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(process.log.read_text()[-5000:], process.report.read_text())
    assert not proxy.writes


def told(process):
    lines = map(json.loads, process.report.read_text().splitlines())
    return {(each["disagreement"], each["job"]): each for each in lines if "disagreement" in each}


def bind(cluster, name, node_name):
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node_name}}
    cluster.plane.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)


def evict(cluster, name):
    cluster.patch("Pod", name, {"status": {"conditions": [PREEMPTED]}}, status=True)
    cluster.delete("Pod", name, gracePeriodSeconds=0)


def test_it_lists_the_jobs_that_it_would_have_started(cluster, start_shadow):
    cluster.create(node("n1", 2), node("n2", 2), priority_class("high", 10), pod("low", 2, nodeName="n1"))
    cluster.create(*gang("train", 2, priorityClassName="high"), pod("huge", 3))
    cluster.patch("PodGroup", "train", {"spec": {"priorityClassName": "high"}})
    shadow = start_shadow("0s")
    assert eventually(lambda: told(shadow))["start", "job/default/train"]["pods"] == [
        "default/train-0",
        "default/train-1",
    ]

    cluster.create(pod("urgent", 2, priorityClassName="high"), pod_group("podless", 1))
    bind(cluster, "train-0", "n2")

    eventually(lambda: len(told(shadow)) == 4)
    assert told(shadow)["start", "pod/default/urgent"]["victims"] == ["default/low"]
    assert {("late", "job/default/train"), ("admit", "job/default/podless")} < told(shadow).keys()

    cluster.create(node("n3"), member("podless", "podless-0", schedulerName="volcano"))

    eventually(lambda: ("start", "job/default/podless") in told(shadow))


def test_it_lists_an_eviction_that_it_would_have_spared_but_no_difference_of_node(cluster, start_shadow):
    cluster.create(*(node(name, 2) for name in ("n1", "n2", "n3", "n4")), priority_class("high", 10))
    cluster.create(pod("low-1", 2, nodeName="n1"), pod("low-2", 2, nodeName="n2"), pod("done", 2, nodeName="n3"))
    shadow = start_shadow("1h")

    cluster.delete("Pod", "done", gracePeriodSeconds=0)
    cluster.create(pod("a", 2, priorityClassName="high"), pod("b", 2, priorityClassName="high"))
    bind(cluster, "a", "n4")
    bind(cluster, "b", "n3")
    cluster.create(pod("urgent", 2, priorityClassName="high"))
    await_log(shadow, "Evict")
    chosen = next(each for each in map(json.loads, shadow.log.read_text().splitlines()) if each.get("write") == "Evict")
    ours, theirs = ("1", "2") if chosen["node"] == "n1" else ("2", "1")
    evict(cluster, f"low-{theirs}")
    bind(cluster, "urgent", f"n{theirs}")
    evict(cluster, f"low-{ours}")

    eventually(lambda: told(shadow))
    shadow.terminate()
    assert shadow.wait(60) == 0
    assert list(told(shadow)) == [("spare", f"pod/default/low-{ours}")]
    closing = json.loads(shadow.report.read_text().splitlines()[-1])
    assert (closing["disagreements"], closing["undecided"]) == ({"start": 0, "late": 0, "admit": 0, "spare": 1}, [])


def test_an_eviction_that_comes_hard_on_its_cause_is_no_disagreement(cluster, start_shadow):
    cluster.create(node("n1", 2), priority_class("high", 10), pod("low", 2, nodeName="n1"))
    shadow = start_shadow("0s")

    shadow.send_signal(signal.SIGSTOP)  # so that it hears of all this at once
    cluster.create(pod("urgent", 2, priorityClassName="high"))
    evict(cluster, "low")
    shadow.send_signal(signal.SIGCONT)

    eventually(lambda: told(shadow))
    shadow.terminate()
    assert shadow.wait(60) == 0
    assert list(told(shadow)) == [("start", "pod/default/urgent")]


def test_a_name_stays_text_in_the_report():
    hostile = Disagreement("spare", "job/ml/\x1b[2J", "a\nb", 0, ["\x9b31m"])

    assert all(disagreement_line(hostile, 1, as_json=as_json).isprintable() for as_json in (True, False))
