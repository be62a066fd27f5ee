"""Which queue work goes to, who may use a queue, and who may close one."""

import pytest

from tests.support import manifests, volcano, yunikorn
from tests.support.cli import explain, run, simulate
from tests.support.driver import Driver
from tests.support.manifests import node
from tests.support.sharing import CLASSES, QUEUE, evicted, job, pod, queue, queue_policy, running, starts, team, tiers

BARRED = "Its namespace may not use queue vision: QueuePolicy {} does not list it."
TREE = tiers("reclaim", second=[{"name": "capacity", "enableHierarchy": True}])
BY_WEIGHT = tiers("reclaim", second=["proportion"])


def inside(namespace, manifest, **clock):
    metadata = manifest["metadata"]
    notes = metadata.get("annotations", {}) | {f"sim.pumice/{k.replace('_', '-')}": v for k, v in clock.items()}
    return manifest | {"metadata": metadata | {"namespace": namespace, "annotations": notes}}


def found(result, kind):
    return {each["metadata"]["name"]: each for each in result["objects"] if each["kind"] == kind}


def reason(result, name):
    [condition] = found(result, "Pod")[name]["status"]["conditions"]
    return condition["reason"], condition["message"]


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(lambda name: [pod(name, 2)], id="a pod"),
        pytest.param(lambda name: [pod(name, 2, queue="default")], id="a pod that names default"),
        pytest.param(lambda name: [job(name, 1, 2)], id="a Job"),
        pytest.param(lambda name: [job(name, 1, 2, queue="default")], id="a Job as the CRD stores it"),
        pytest.param(lambda name: manifests.gang(name, 1, 2), id="a PodGroup"),
        pytest.param(lambda name: manifests.coscheduled_gang(name, 1, 2), id="a coscheduling PodGroup"),
    ],
)
def test_work_that_names_no_queue_is_held_to_the_limit_of_its_namespaces(work):
    ours = [inside("ml", each) for name in ("a", "b") for each in work(name)]
    named = inside("ml", pod("named", 2, queue="other"))

    result = simulate([node("n1", 16), team("ml", "small"), queue("small", capability=2), queue("other"), *ours, named])

    assert running(result) == {"a": 1, "named": 1}
    assert found(result, "Queue")["small"]["status"]["allocated"]["cpu"] == "2"


def test_the_groups_that_pumice_makes_name_the_namespaces_queue():
    work = [inside("ml", pod("lone")), inside("ml", job("train", 1))]

    result = simulate([node("n1"), team("ml", "small"), queue("small"), queue("default", state="Closed"), *work])

    assert [group["spec"]["queue"] for group in found(result, "PodGroup").values()] == ["small", "small"]


def test_a_missing_queue_is_traced_to_the_namespace_that_names_it():
    done = run("simulate", objects=[node("n1"), team("ml", "gone"), inside("ml", job("train", 1))])

    assert done.status == 2
    assert "Job ml/train: spec.queue: unable to find job queue `gone` (the queue of Namespace ml)" in done.stderr


def test_work_follows_a_namespace_that_is_seen_late_or_changes():
    driver = Driver(node("n1", 8), queue("small", capability=2), pod("first", 2))
    assert driver.settle() == {"first": "n1"}

    driver.apply(pod("second", 2), *manifests.gang("g", 1, 2), team("default", "small"))
    assert driver.settle() == {}
    assert driver.why_waiting("second")[1] == "It needs 2 cpu, and queue small is at 2 of 2 cpu."

    driver.apply(manifests.namespace("default"))
    assert driver.settle() == {"second": "n1", "g-0": "n1"}


def test_a_queue_is_closing_while_it_has_a_group_by_its_namespace():
    work = [inside("ml", each) for each in manifests.gang("g", 1)]
    close = volcano.command("CloseQueue", "small", submit_at="1m")

    result = simulate([node("n1"), team("ml", "small"), queue("small"), *work, close])

    assert found(result, "Queue")["small"]["status"]["state"] == "Closing"


@pytest.mark.parametrize(("namespace", "state"), [("default", "Closed"), ("pumice-system", "Closed"), ("ml", "Open")])
def test_a_command_for_a_queue_counts_only_in_two_namespaces(namespace, state):
    result = simulate([node("n1"), queue("prod"), inside(namespace, volcano.command("CloseQueue", "prod"))])

    assert found(result, "Queue")["prod"]["status"]["state"] == state
    assert found(result, "Command") == {}


@pytest.mark.parametrize("config", [None, TREE, BY_WEIGHT, tiers("backfill")], ids=["default", "tree", "flat", "none"])
def test_a_policy_binds_the_queues_below_and_others_are_told_why_they_wait(config):
    objects = [
        *(node("n1", 8), queue("research"), queue("vision", parent="research")),
        *(queue_policy("research", "ml"), queue_policy("vision", "ml", "guest")),
        inside("guest", pod("lone", queue="vision")),
        inside("guest", job("gang", 2, queue="vision")),
        inside("ml", pod("mine", queue="vision")),
        inside("ml", job("ours", 2, queue="vision")),
    ]

    result, answer = simulate(objects, config=config), explain(objects, "job/guest/gang", config=config)

    assert running(result) == {"mine": 1, "ours": 2}
    assert reason(result, "lone") == ("WaitingForQueue", BARRED.format("research"))
    [group] = [each for name, each in found(result, "PodGroup").items() if name.startswith("gang")]
    assert group["status"]["conditions"][0]["message"].startswith(BARRED.format("research").rstrip("."))
    assert (answer["jobs"][0]["queue"], answer["jobs"][0]["blockedBy"]) == ("vision", ["queue"])
    assert BARRED.format("research") in run("explain", "guest/lone", objects=objects, config=config).stdout


def test_a_pod_is_told_when_those_before_it_use_up_the_limit_of_its_queue():
    waiting = [pod(name, 4, queue="small") for name in ("a", "b")]

    result = simulate([node("n1", 2), queue("small", capability=6), *waiting])

    said = "With the pods that wait before it, it would take queue small above its limit of 6 cpu."
    assert reason(result, "b") == ("WaitingForQueue", said)


def test_a_job_that_may_not_use_its_queue_is_told_that_first_on_a_full_cluster():
    busy = pod("busy", 4, nodeName="n1")
    objects = [node("n1", 4), busy, queue("vision"), queue_policy("vision", "ml"), job("train", 1, 4, queue="vision")]

    said = run("explain", objects=objects).stdout

    assert said.startswith(f"Job default/train cannot start: i{BARRED.format('vision')[1:]}\n")


@pytest.mark.parametrize("name", ["root.research.vision-x", "research.vision-x", "research", "root"])
def test_a_policy_names_a_queue_of_a_queues_yaml_by_its_path(name):
    config = yunikorn.queues_yaml(yunikorn.queue("research", yunikorn.queue("vision_x")))
    # The same application, which the stranger has joined.
    first, stranger, last = yunikorn.app("train", "root.research.vision_x", 3)
    objects = [node("n1"), queue_policy(name, "ml"), inside("ml", first), inside("guest", stranger), inside("ml", last)]

    done = run("simulate", "-o", "json", objects=objects, config=config)

    assert [event["name"] for event in done.json()["events"]] == ["train-0", "train-2"]
    assert f"QueuePolicy {name} does not list it" in reason(done.json(), "train-1")[1]
    assert done.stderr == ""


def test_a_policy_names_a_level_that_only_annotations_spell():
    notes = {"volcano.sh/hierarchy": "root/research/vision", "volcano.sh/hierarchy-weights": "1/1/1"}
    work = [inside(name, pod(name, queue="vision")) for name in ("ml", "guest")]
    objects = [node("n1"), queue("vision", notes=notes), queue_policy("research", "ml"), *work]

    result = simulate(objects, config=tiers("reclaim", second=[{"name": "drf", "enableHierarchy": True}]))

    assert running(result) == {"ml": 1}


@pytest.mark.parametrize("config", [None, TREE, BY_WEIGHT], ids=["default", "tree", "flat"])
def test_barred_work_holds_nothing_and_evicts_nothing(config):
    admitted = manifests.pod_group("claim", 1, queue="vision", minResources={"cpu": "4"})
    objects = [
        *(node("n1", 4), *CLASSES, queue("vision", deserved=4), queue_policy("vision", "ml")),
        inside("guest", admitted | {"status": {"phase": "Inqueue"}}),
        inside("guest", pod("nominated", 4, "high", queue="vision", status={"nominatedNodeName": "n1"})),
        inside("guest", pod("urgent", 4, "high", queue="vision", at="2m")),
        job("other", 4, 1, "low", at="1m"),
    ]

    result = simulate(objects, config=config)

    assert (starts(result), evicted(result)) == ({"other": 60}, [])


def test_a_stranger_that_names_its_node_is_charged_to_its_own_queue():
    objects = [
        *(node("n1", 8), queue("vision", capability=2), queue("small", capability=2), queue_policy("vision", "ml")),
        *(team("guest", "small"), inside("guest", pod("bound", 2, queue="vision", on="n1"))),
        *(inside("guest", pod("more", 2)), inside("ml", pod("mine", 2, queue="vision"))),
    ]

    assert running(simulate(objects)) == {"bound": 1, "mine": 1}


def test_a_change_of_policy_takes_effect_at_once_and_stops_nothing_that_runs():
    driver = Driver(node("n1", 8), queue("vision"), pod("early", queue="vision"))
    assert driver.settle() == {"early": "n1"}

    group, member = manifests.gang("g", 1)
    driver.apply(pod("late", queue="vision"), group | {"spec": {"minMember": 1, "queue": "vision"}}, member)
    driver.apply(queue_policy("vision"))
    assert (driver.settle(), driver.evicted) == ({}, [])
    assert driver.why_waiting("g-0") == ("WaitingForQueue", BARRED.format("vision"))

    driver.apply(queue_policy("vision", "default"))
    assert driver.settle() == {"late": "n1", "g-0": "n1"}

    driver.apply(queue("research"), queue_policy("research", "ml"))
    driver.settle()
    driver.apply(pod("moved", queue="vision"), queue("vision", parent="research"))
    assert driver.settle() == {}

    driver.delete("QueuePolicy", "research")
    assert driver.settle() == {"moved": "n1"}


@pytest.mark.parametrize(
    ("name", "spec", "status", "said"),
    [
        ("default", {"maxRunTime": "7d"}, 2, "spec.maxRunTime: expected a duration such as 90s"),
        ("default", {"maxRunTime": "0s"}, 2, "spec.maxRunTime: expected a duration above 0"),
        ("default", {"flavors": [{"name": "h100"}]}, 0, "spec.flavors[0].name: names no NodeFlavor"),
        ("default", {"budget": {"hours": 1}}, 2, "spec.budget.per: is required"),
        ("default", {"budget": {"hours": 1, "per": "day"}}, 2, "spec.budget.per: expected month or week"),
        ("default", {"budget": {"hours": -1, "per": "week"}}, 2, "spec.budget.hours: expected a number, 0 or more"),
        ("default", {"budget": {"hours": 1, "per": "week", "resource": "nvidia.com/gpus"}}, 0, "did you mean"),
        ("default", {"namespaces": ["ml", "team-*"]}, 2, "spec.namespaces[1]"),
        ("default", {"namespaces": "ml"}, 2, "spec.namespaces"),
        ("default", {"namespace": ["ml"]}, 0, "did you mean namespaces?"),
        ("defualt", {"namespaces": ["ml"]}, 0, "metadata.name: names no queue"),
    ],
)
def test_a_policy_that_would_not_do_what_it_says_is_reported(name, spec, status, said):
    done = run("simulate", objects=[node("n1"), queue_policy(name) | {"spec": spec}])

    assert (done.status, said in done.stderr, f"QueuePolicy {name}" in done.stderr) == (status, True, True), done.stderr


def test_a_barred_queue_that_a_namespace_names_takes_none_of_its_work():
    objects = [node("n1"), queue("vision"), queue_policy("vision", "ml"), team("guest", "vision")]

    result = simulate([*objects, inside("guest", pod("lone"))])

    assert QUEUE not in found(result, "Pod")["lone"]["metadata"]["annotations"]
    assert reason(result, "lone")[1] == BARRED.format("vision")
