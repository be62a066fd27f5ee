import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pumice.cli import main
from tests.support.cli import explain, run, simulate
from tests.support.timelines import gang, job, node, pod, timed

ROOT = Path(__file__).parents[2]
PUMICE = [sys.executable, "-m", "pumice"]


def test_the_summary_counts():
    widget = timed("example.com/v1", "Widget", "w")

    result = simulate([node("n", cpu=2), pod("a", run_for="1m"), pod("b"), pod("c", cpu=3), widget], "--summary")

    assert result["summary"].pop("schedulingSeconds") > 0
    counts = {"nodes": 1, "pods": 3, "bound": 2, "pending": 1, "evicted": 0, "simulatedSeconds": 60}
    assert result == {"formatVersion": 1, "summary": counts | {"skipped": {"Widget": 1}}}


def test_an_event_has_the_pods_node_and_labels():
    (event,) = simulate([node("n"), pod("ml/a", meta={"labels": {"app": "x"}})])["events"]

    assert event == {"time": 0, "type": "Bound", "namespace": "ml", "name": "a", "node": "n", "labels": {"app": "x"}}


def test_standard_input():
    done = run("simulate", "-f", "-", "-o", "json", stdin=json.dumps(node("n")))

    assert done.json()["summary"]["nodes"] == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["simulate"], "-f"),
        (["simulate", "-f", "-", "--until", "10"], "expected a duration such as 90s"),
        (["simulate", "-f", "-", "--until", "2d"], "write days as hours"),
        (["simulate", "-f", "-", "-o", "xml"], "xml"),
        (["explain", "-f", "missing.yaml", "--config", "absent.yaml"], "missing.yaml"),
        (["explain", "-f", "missing.yaml", "--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_usage_has_exit_status_2(arguments, said):
    done = run(*arguments)

    assert (done.status, done.stdout) == (2, "")
    assert said in done.stderr


def test_version():
    assert re.fullmatch(r"pumice \d+\.\d+\.\d+\S*\n", run("--version").stdout)


@pytest.mark.parametrize(
    ("error", "said"), [(KeyboardInterrupt(), "interrupted"), (KeyError("k"), "a fault in pumice: KeyError")]
)
def test_any_other_failure_is_one_line_and_exit_status_1(monkeypatch, error, said):
    def fail(*_):
        raise error

    monkeypatch.setattr("pumice.cli.offline.load", fail)

    result = CliRunner().invoke(main, ["simulate", "-f", "-"], env={"PUMICE_DEBUG": ""}, catch_exceptions=False)

    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert said in result.stderr


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)

    done = subprocess.run([*PUMICE, "simulate", "-f", ROOT / "examples/gpu-cluster"], stdout=writing, stderr=-1)
    os.close(writing)

    assert (done.returncode, done.stderr) == (1, b"")


def test_help_imports_no_heavy_library():
    done = subprocess.run([sys.executable, "-X", "importtime", *PUMICE[1:], "--help"], capture_output=True, text=True)

    assert "simulate" in done.stdout
    assert not re.search(r"\| +(numpy|rich|yaml|msgspec)\b", done.stderr)


def test_the_output_does_not_depend_on_the_hash_seed():
    objects = [node("m", cpu=4, delete_at="90s"), node("n", cpu=4), *gang("g", 3, run_for="1m"), *gang("h", 9)]
    listed = {"apiVersion": "v1", "kind": "List", "items": [*objects, job("j", 4, spec={"plugins": {"svc": []}})]}

    def output(seed):
        command, env = [*PUMICE, "simulate", "-f", "-", "-o", "json"], os.environ | {"PYTHONHASHSEED": seed}
        return re.sub(rb'"schedulingSeconds":[^,}]*', b"", subprocess.check_output(command, input=given, env=env))

    given = json.dumps(listed).encode()
    assert output("1") == output("2")


def test_explain_judges_every_pending_pod_alone_and_ignores_the_clock():
    result = explain(
        [node("n", submit_at="1h"), pod("a"), pod("b"), pod("big", cpu=2), pod("x", spec={"nodeName": "m"})]
    )

    assert {each["name"]: each["feasible"] for each in result["pods"]} == {"a": ["n"], "b": ["n"], "big": []}
    assert result["pods"][2]["nodes"]["n"] == {
        "fits": False,
        "plugin": "NodeResourcesFit",
        "reasons": ["Insufficient cpu"],
    }


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([job("j", 3)], id="a Job with no pods"),
        pytest.param(gang("j", 3), id="a PodGroup"),
        pytest.param(None, id="a Job with its PodGroup and pods"),
    ],
)
@pytest.mark.parametrize("names", [(), ("job/default/j",)])
def test_explain_a_job(objects, names):
    squeezed = [node("n", cpu=3, spec={"taints": [{"key": "k", "effect": "NoSchedule"}]}), job("j", 3)]
    objects = objects or [each for each in simulate(squeezed)["objects"] if each["kind"] != "Node"]

    (found,) = explain([node("n", cpu=2), *objects], *names)["jobs"]

    assert (found["name"], found["needs"], found["fits"]) == ("j", 3, 2)
    assert "nodes" in found["blockedBy"]


def test_explain_a_job_whose_pod_group_was_left_out_of_the_dump():
    running = simulate([node("n", cpu=2), job("j", 2)])["objects"]

    (found,) = explain([each for each in running if each["kind"] != "PodGroup"], "job/default/j")["jobs"]

    assert (found["fits"], found["blockedBy"]) == (2, [])


def test_explain_a_pod_group_with_no_pods():
    (found,) = explain([node("n"), gang("g", 3)[0]], "job/default/g")["jobs"]

    assert found["needs"] == 3


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("web", "did you mean shop/web?"),
        ("shop/wev", "did you mean shop/web?"),
        ("ml/train", "did you mean job/ml/train?"),
        ("job/train", "did you mean job/ml/train?"),
        ("a/b/c/d", "name one as NAMESPACE/POD or job/NAMESPACE/NAME"),
    ],
)
def test_explain_suggests_a_name(name, advice):
    done = run("explain", name, objects=[pod("shop/web"), job("ml/train", 1)])

    assert (done.status, done.stdout) == (2, "")
    assert advice in done.stderr
