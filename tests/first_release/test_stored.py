"""What the first release stored still opens, and means what it meant.

That release, commit 4c5eee0, wrote the JSON files in `stored/`. Never write them again with a later one.

On a real API server, the Job `train` lost a pod and restarted, and the pod `rival` took its room: that is the
recording. A node was then added, the Job `delayed` failed under a policy with a timeout of an hour, and `paused` was
suspended: that is the snapshot. `objects.json` has the same cluster's custom resources, as the server held them. The
rest come from `jobs.csv`, by `trace import --nodes 2`, `simulate` and `compare --add-nodes node-0=1`.
"""

import json
from pathlib import Path

import pytest

from pumice.engine import Engine
from tests.support.cli import run
from tests.support.configs import policy_of
from tests.support.driver import Driver, decoded
from tests.support.manifests import gang, node, pod

STORED = Path(__file__).parent / "stored"
AN_HOUR = {"sim.pumice/run-for": "1h"}
POLICY = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def stored(name):
    return json.loads((STORED / name).read_text())


def play(*arguments, **keywords):
    done = run("simulate", "-o", "json", *arguments, **keywords)
    assert not done.stderr
    return done.json()


def by_name(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def differences(old, new, path=""):
    """Where `new` lacks a field of `old`, or has another value. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in differences(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for index, item in enumerate(old) for each in differences(item, new[index], f"{path}[{index}]")]
    return [] if old == new else [(path, old, new)]


def test_its_recording_plays_as_the_cluster_ran():
    played = play("-f", STORED / "recording.json", "--config", "short-waits")

    assert [each["name"] for each in played["events"] if each["type"] == "Bound"][2:] == ["rival"]
    assert (played["summary"]["pending"], played["summary"]["evicted"]) == (2, 0)


def test_jobs_go_on_from_the_state_in_its_snapshot():
    played = play("-f", STORED / "snapshot.json", "--config", "short-waits")

    statuses = {name: each["status"] for name, each in by_name(played["objects"], "Job").items()}
    phases = {name: each["state"]["phase"] for name, each in statuses.items()}
    assert phases == {"train": "Running", "delayed": "Aborted", "paused": "Aborted"}
    assert statuses["train"]["retryCount"] == 1
    assert statuses["delayed"]["state"]["lastTransitionTime"] == "2027-01-01T00:03:50Z"  # the end of its timeout


def test_a_job_knows_of_a_pod_that_went_during_the_upgrade():
    objects = [
        each for each in stored("snapshot.json")["items"] if each.get("metadata", {}).get("name") != "train-worker-0"
    ]

    assert by_name(play(objects=objects)["objects"], "Job")["train"]["status"]["retryCount"] == 2


@pytest.mark.parametrize(("edit", "is_refused"), [({"replicas": 3}, False), ({"name": "other"}, True)])
def test_a_job_that_was_edited_during_the_upgrade_is_judged_by_its_stored_digest(edit, is_refused):
    objects = stored("objects.json")["items"]
    train = by_name(objects, "Job")["train"]
    train["metadata"]["generation"] += 1
    train["spec"]["tasks"][0] |= edit

    played = play("--until", "0s", objects=[*by_name(objects, "Queue").values(), train])

    assert (by_name(played["objects"], "Job")["train"]["status"]["state"]["reason"] == "InvalidSpec") == is_refused


def test_past_use_is_carried_on():
    queues = list(by_name(stored("snapshot.json")["items"], "Queue").values())

    played = play("--config", "fair-share", objects=[*queues, node("n1"), pod("any", annotations=AN_HOUR)])

    record = by_name(played["objects"], "Queue")["root"]["metadata"]["annotations"]["scheduling.pumice/past-use"]
    assert json.loads(record)["time"] > "2027"
    assert json.loads(record)["queues"]["vision"][0] > 0


def test_the_eviction_of_a_gang_that_it_had_marked_is_finished():
    driver = Driver(node("n1"), *gang("low", 2, nodeName="n1", status={"phase": "Running"}))
    metadata = by_name(driver.objects.values(), "Pod")["low-0"]["metadata"]
    metadata["annotations"]["scheduling.pumice/evicted-with-gang"] = metadata["uid"]
    driver.engine = Engine(policy_of(POLICY), controllers=False, live=True, marks_victims=True)
    for each in driver.objects.values():
        driver.engine.observe(decoded(each))

    driver.settle()

    assert sorted(driver.evicted) == ["low-0", "low-1"]


def test_its_custom_resources_are_kept_whole_under_todays_definitions(cluster):
    for old in stored("objects.json")["items"]:
        metadata = {key: each for key, each in old["metadata"].items() if key not in ("resourceVersion", "uid")}
        cluster.create(old | {"metadata": metadata})
        has_subresource = old["kind"] != "PodGroup"
        new = cluster.patch(old["kind"], metadata["name"], {"status": old.get("status", {})}, status=has_subresource)

        assert not differences({key: old.get(key, {}) for key in ("spec", "status")}, {"status": {}} | new)


def test_its_custom_resources_are_valid_input():
    assert run("validate", "--strict", "-f", STORED / "objects.json", objects=[node("n1")]).status == 0


def test_a_log_gives_the_same_trace():
    assert run("trace", "import", STORED / "jobs.csv", "--nodes", 2).json() == stored("imported.json")


def test_the_fields_of_its_saved_results_keep_their_names_and_values():
    simulation, comparison = stored("simulation.json"), stored("comparison.json")
    del simulation["summary"]["schedulingSeconds"], simulation["objects"]
    del comparison["baseline"]["label"], comparison["candidate"]["label"]  # they name the default configuration
    trace = ("-f", STORED / "imported.json", "--config", "gpu-packing")

    assert not differences(simulation, play(*trace))
    assert not differences(comparison, run("compare", *trace, "--add-nodes", "node-0=1", "-o", "json").json())


def test_the_objects_of_a_saved_simulation_go_into_the_next():
    objects = stored("simulation.json")["objects"]

    assert len(play(objects=objects)["objects"]) == len(objects)
