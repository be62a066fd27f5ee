import json

import pytest

from tests.support.cli import run
from tests.support.manifests import priority_class
from tests.support.timelines import job, pod, timed
from tests.support.volcano import queue

FAULTY = [
    pod("unread", "lots"),
    pod("uncued", exit_code=999, run_for="1m"),
    pod("unadmitted", spec={"priorityClassName": "absent"}),
    job("later", 1, spec={"queue": "absent"}, submit_at="1h"),
]


def test_a_sound_input_passes_with_its_warnings():
    done = run("validate", objects=[job("j", 1), pod("p", spec={"nodeSelecter": {}})])

    assert (done.status, done.stdout) == (0, "Valid: 2 objects, 1 warning.\n")
    assert "did you mean nodeSelector?" in done.stderr


def test_strict_counts_warnings_as_errors():
    assert run("validate", "--strict", objects=[pod("p", spec={"nodeSelecter": {}})]).status == 2


@pytest.mark.parametrize("command", ["validate", "simulate", "explain"])
def test_errors_of_every_stage_come_together(command):
    done = run(command, objects=FAULTY, config="actions: nonsense\ntiers: []")

    assert done.status == 2
    assert [name for name in ("nonsense", "unread", "uncued", "unadmitted", "later") if name not in done.stderr] == []


def test_json_names_the_place_of_each_error():
    done = run("validate", "-o", "json", objects=FAULTY)

    result = json.loads(done.stdout)
    assert (done.status, result["valid"], len(result["errors"])) == (2, False, 4)
    assert (result["errors"][3]["subject"], result["errors"][3]["field"]) == ("Job default/later", "spec.queue")


def test_an_object_that_is_wrong_is_not_called_missing_too():
    broken = [priority_class("high", "top"), queue("q", {"weight": 0})]
    users = [pod("p", spec={"priorityClassName": "high"}), job("j", 1, spec={"queue": "q"})]

    assert run("validate", objects=broken + users).stdout == "2 errors.\n"


def test_what_only_the_cluster_would_refuse_is_a_warning():
    quota = timed("v1", "ResourceQuota", "q", fields={"spec": {"hard": {"pods": 0}}})

    done = run("validate", objects=[quota, pod("p")])

    assert done.status == 0
    assert "would be refused: exceeded quota" in done.stderr
