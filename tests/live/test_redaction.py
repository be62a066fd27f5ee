"""Cutting objects down for a snapshot changes no answer."""

import json
from pathlib import Path

import pytest
import yaml

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.live.recording.redaction import Redactor
from tests.support.cli import explain, run
from tests.support.manifests import node, pod

ROOT = Path(__file__).parents[2]
SCENARIOS = [each for each in sorted(ROOT.glob("tests/scenarios/*/*.yaml")) if "refused" not in each.read_text()][::6]


def redacted(documents):
    redactor = Redactor()
    objects = (decode(kinds.find(each["apiVersion"], each["kind"]), json.dumps(each).encode()) for each in documents)
    return list(filter(None, map(redactor.document, objects)))


def answers(objects, config):
    played = run("simulate", "-o", "json", "--until", "1h", objects=objects, config=config).json()
    return played["events"], run("explain", "-o", "json", objects=objects, config=config).json()


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_a_scenario_goes_on_as_it_would_have(path):
    case = yaml.safe_load(path.read_text())
    begun = run("simulate", "-o", "json", "--until", "20s", objects=case["objects"], config=case.get("config"))
    unsaved = ("Secret", "NetworkPolicy", "CronJob", "JobFlow", "JobTemplate", "Deployment", "Command")
    cluster = [each for each in begun.json()["objects"] if each["kind"] not in unsaved]

    assert answers(redacted(cluster), case.get("config")) == answers(cluster, case.get("config"))


@pytest.mark.parametrize(
    "template", ["hunter2", {"spec": "hunter2"}, {"spec": {"volumes": [["hunter2"]]}}, ["hunter2"]]
)
def test_a_template_of_any_shape_is_cut_down(template):
    job = {"apiVersion": kinds.JOB.api_version, "kind": "Job", "spec": {"tasks": [{"template": template}]}}

    assert "hunter2" not in json.dumps(redacted([job | {"metadata": {"name": "odd"}}]))


def test_a_mount_keeps_only_what_needs_a_feature_of_the_node():
    mounts = [{"name": "a", "mountPath": "/hunter2", "bindMountOptions": ["noexec"]}, {"name": "b", "mountPath": "/b"}]
    needy = pod("needy", containers=[{"name": "main", "image": "work", "volumeMounts": mounts}])
    new = node("new")
    new["status"]["declaredFeatures"] = ["VolumeBindMountOptions"]

    saved = redacted([node("old"), new, needy])

    assert explain(saved)["pods"][0]["feasible"] == ["new"]
    assert "hunter2" not in json.dumps(saved)
