"""The extension that docs/architecture.md shows, listed as it says."""

import re
from pathlib import Path

import pytest

from pumice import scheduler
from pumice.scheduler import registry
from tests.support.cli import explain, run, simulate
from tests.support.manifests import node
from tests.support.sharing import job, pod, queue

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
MESSAGE = "Queue batch starts nothing in the first five minutes of an hour."
CLUSTER = [
    node("n1", 8),
    queue("batch"),
    pod("free", 1),
    pod("lone", 1, queue="batch"),
    job("g", 2, 1, queue="batch"),
]


@pytest.fixture(autouse=True)
def listed(monkeypatch, tmp_path):
    page = PAGE.read_text()
    (tmp_path / "quiet_minutes.py").write_text(re.search(r"```python\n(from pumice.*?)```", page, re.DOTALL)[1])
    monkeypatch.setattr(scheduler, "__path__", [*scheduler.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "EXTENSIONS", (*registry.EXTENSIONS, re.search(r'`"(pumice\S+)",`', page)[1]))


def test_a_unit_that_must_wait_starts_when_its_time_is_up():
    starts = {each["name"]: each["time"] for each in simulate(CLUSTER)["events"] if each["type"] == "Bound"}

    assert starts == {"free": 0, "lone": 300, "g-w-0": 300, "g-w-1": 300}


def test_its_pods_are_told_why_and_do_not_ask_for_nodes():
    pods = [each for each in simulate(CLUSTER, until="1m")["objects"] if each["kind"] == "Pod"]
    waiting = [each["status"]["conditions"][0] for each in pods if "nodeName" not in each["spec"]]

    assert [(each["reason"], each["message"]) for each in waiting] == [("WaitingForQueue", MESSAGE)] * 3


def test_explain_gives_the_message():
    [found] = explain(CLUSTER, "job/default/g")["jobs"]

    assert (found["blockedBy"], found["message"]) == (["wait"], MESSAGE)


def test_explain_does_not_blame_the_queue():
    text = " ".join(run("explain", objects=CLUSTER).stdout.split())

    assert f"but must wait. It asks for 1 cpu. {MESSAGE}" in text


def test_the_page_names_every_extension():
    page = PAGE.read_text()

    assert [each for each in registry.EXTENSIONS if each.partition(":")[2] not in page] == []
