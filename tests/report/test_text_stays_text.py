"""Names, labels and messages that hold markup, quotes, a terminal's escapes or a formula, in every kind of output."""

import csv
import io
import json
import logging
import re

import pytest

from pumice.live.logs import about, log_to_standard_error
from pumice.report.spreadsheet import csv_document
from tests.support import devices
from tests.support.cli import run
from tests.support.manifests import node, taint
from tests.support.sharing import QUEUE, pod, queue

NAMES = [
    "</script><script>document.title='run'</script>",
    "<!--<script>",
    "<img src=x onerror=\"document.title='run'\">",
    "[bold red]rich[/] &amp; {script}",
    "\"double\", 'single' \\ `back`",
    "\x1b[2J\x1b]0;title\x07\x9b31m\r\nnext\u202eline\u2028",
    '=HYPERLINK("x")',
    "__proto__",
]
ESCAPES = r"\x1b[2J\x1b]0;title\x07\x9b31m"
ACTED_ON = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028]")


def named(obj, name, *, namespace=None):
    """Admission would refuse such a name, but an object that has a UID is taken as it is."""
    own = {"name": name, "uid": f"{obj['kind']}-{name}", "labels": {name: name}}
    return obj | {"metadata": obj["metadata"] | own | ({"namespace": namespace} if namespace else {})}


def cluster():
    """Under each name: a node, a queue, a pod that is evicted, the pod that it is evicted for, and one that waits."""
    objects = [node("spare", cpu=0)]
    for name in NAMES:
        own = {"nodeSelector": {name: name}, "notes": {QUEUE: name}, "gpus": 1}
        pods = {
            "low": pod("x", **own),
            "high": pod("x", at="1h", **own),
            "gated": pod("x", schedulingGates=[{"name": name}], **own),
            "lost": pod("x", 99, **own),
        }
        pods["high"]["spec"]["priority"] = 10
        objects += [named(node("x", gpus=1), name), named(queue("x"), name)]
        objects += [named(node("x", taints=[taint(name, value=name)]), f"{name} tainted")]
        objects += [named(each, f"{name} {role}", namespace=name) for role, each in pods.items()]
    return objects


@pytest.mark.parametrize(
    "command",
    [
        ("simulate",),
        ("explain",),
        ("queue", "list"),
        ("compare", "--add-nodes", "spare=1", "--fail-if", "*:evicted-pods>0"),
        ("compare", "--add-nodes", "spare=1", "-o", "csv"),
    ],
    ids=" ".join,
)
def test_on_a_terminal(command):
    done = run(*command, objects=cluster())

    assert not ACTED_ON.search(done.stdout + done.stderr)
    assert ESCAPES in done.stdout
    assert "[bold red]rich[/] &amp;" in done.stdout


def test_in_the_table_of_devices():
    card = {"id": "\x1bc<b>\x9b", "type": "\x1bc"}
    objects = [named(devices.hami_node("x", card), NAMES[5])]

    done = run("devices", objects=objects)

    assert not ACTED_ON.search(done.stdout + done.stderr)
    assert ESCAPES in done.stdout
    assert r"\x1bc<b>\x9b" in done.stdout


@pytest.mark.parametrize("command", ["simulate", "explain", "validate"])
def test_in_errors(command):
    objects = [node(name, labels={name: name}) for name in NAMES]

    done = run(command, objects=objects)

    assert done.status == 2
    assert not ACTED_ON.search(done.stdout + done.stderr)
    assert "[2J" in done.stderr


@pytest.mark.parametrize("as_json", [False, True])
def test_in_logs(capsys, monkeypatch, as_json):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.getLogger("pumice"), "level", logging.NOTSET)
    log_to_standard_error(as_json=as_json, verbose=False)

    for name in NAMES:
        logging.getLogger("pumice").warning(name, exc_info=ValueError(name), extra=about(object=name))

    logged = capsys.readouterr().err
    assert not ACTED_ON.search(logged)
    assert len(logged.splitlines()) == len(NAMES)


def test_in_csv():
    done = run("compare", "--add-nodes", "spare=1", "-o", "csv", objects=cluster())

    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    queues = {row["queue"] for row in rows if row["by"] == "queue"}
    assert queues == {*NAMES[:5], rf"{ESCAPES}\r\nnext\u202eline\u2028", f"'{NAMES[6]}", NAMES[7]}
    assert f"'{NAMES[6]}/{NAMES[6]} high" in {row["for_job"] for row in rows}


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *((f"{mark}1+1", f"'{mark}1+1") for mark in "=+-@＝"),
        (" =1", "' =1"),
        ("\t=1", r"\t=1"),
        ("a;=1", "a;'=1"),
        ("a-b=c", "a-b=c"),
        (-1.5, "-1.5"),
    ],
)
def test_no_cell_is_a_formula(cell, written):
    assert csv_document(["x"], [[cell]]).decode().splitlines() == ["x", written]


def test_json_keeps_them_as_they_are():
    result = json.loads(run("compare", "--add-nodes", "spare=1", "-o", "json", objects=cluster()).stdout)

    assert [row["queue"] for row in result["queues"]] == sorted(NAMES)


@pytest.mark.parametrize("command", [("simulate",), ("compare", "--add-nodes", "spare=1")], ids=lambda each: each[0])
def test_in_pages(open_page, command):
    tab = open_page(*command, objects=cluster())
    shown = [*NAMES[:5], rf"{ESCAPES}\x0d\x0anext\u202eline\u2028", *NAMES[6:]]

    assert sorted(tab.texts("#legend .name")) == sorted(shown)
    assert {row[1] for row in tab.table("Evictions")} == {f"{name}/{name} low" for name in shown}
    assert f"Held by scheduling gates: {NAMES[0]}." in tab.text("#waiting")
    tab.find("#node-filter").send_keys("<img")
    tab.find("#job-filter").send_keys("<img")
    assert tab.text("#node h3") == NAMES[2]
    assert tab.find("#job-0").get_attribute("title").startswith(f"{NAMES[2]}/{NAMES[2]}")
    assert not ACTED_ON.search(tab.text("header, main").replace("\n", ""))
    assert tab.browser.title == f"pumice {command[0]}"
    assert tab.script("return [document.scripts.length, document.images.length]") == [1, 0]
