import pytest

from pumice.api.effects import Failure, RecordEvent
from tests.support.cli import explain, run
from tests.support.configs import policy_of
from tests.support.driver import Driver
from tests.support.manifests import gang, manifest, node, pod
from tests.support.yunikorn import Played, Y, app, queue, queues_yaml

BIG = node("n1", 64)
QUEUES = (
    queue("Leaf"),
    queue("teams", parent=True),
    queue("sue"),
    queue("locked", submitacl="ann", adminacl=" admins"),
)


def rule(name, value=None, **fields):
    return {"name": name, **fields} | ({"value": value} if value else {})


def queue_given(config, *objects):
    driver = Driver(BIG, *objects, policy=policy_of(config))
    driver.settle()
    return next((each.job.queue.name for each in driver.engine.cluster.placements.by_uid.values()), None)


@pytest.mark.parametrize(
    ("rules", "asked", "user", "expected"),
    [
        pytest.param([], "LEAF", None, "root.leaf", id="no rules mean provided, in any case"),
        pytest.param([], "root.missing", None, None, id="nothing is created unasked"),
        pytest.param([], "root.teams", None, None, id="a parent takes nothing"),
        pytest.param([rule("provided", create=True)], "root.leaf.x", None, None, id="nothing goes under a leaf"),
        pytest.param([rule("provided", create=True)], "root.x.y", None, "root.x.y", id="parents are created too"),
        pytest.param([rule("provided", create=True)], "a.b", None, "root.a_dot_b", id="a short name is one queue"),
        pytest.param([rule("provided"), rule("user")], "gone", "sue", "root.sue", id="a miss passes on"),
        pytest.param([rule("user", create=True)], None, "a.b", "root.a_dot_b", id="dots in a user"),
        pytest.param([rule("user", create=True)], None, None, "root.nobody", id="no user"),
        pytest.param(
            [rule("tag", "namespace", create=True, parent=rule("fixed", "teams"))],
            None,
            None,
            "root.teams.default",
            id="under a parent rule",
        ),
        pytest.param(
            [rule("provided", parent=rule("fixed", "teams"))], "root.leaf", None, "root.leaf", id="a full path"
        ),
        pytest.param(
            [rule("user", create=True, parent=rule("provided"))], "new", "sue", None, id="a parent has its own create"
        ),
        pytest.param([rule("user", filter={"groups": ["dev"]})], None, "sue dev", "root.sue", id="allowed by group"),
        pytest.param([rule("user", filter={"users": ["su"]})], None, "sue", None, id="a name is matched whole"),
        pytest.param([rule("user", filter={"users": ["^s.*"]})], None, "sue", "root.sue", id="a regular expression"),
        pytest.param([rule("user", filter={"users": ["^[[:lower:]]+$"]})], None, "sue", "root.sue", id="as in Go"),
        pytest.param([rule("user", filter={"type": "deny", "users": ["sue"]})], None, "sue", None, id="denied"),
    ],
)
def test_rules(rules, asked, user, expected):
    config = queues_yaml(*QUEUES, placementrules=rules)

    assert Played(config, BIG, app("a", asked, user=user)).running() == bool(expected)
    if expected:
        assert queue_given(config, *app("a", asked, user=user)) == expected


@pytest.mark.parametrize(("user", "runs"), [("ann", 1), ("bob admins", 1), ("bob ann", 0), ("admins dev", 0)])
def test_either_acl_admits_and_none_admits_nobody(user, runs):
    config = queues_yaml(*QUEUES, root={"submitacl": ""})

    played = Played(config, BIG, app("a", "locked", user=user), app("b", "leaf", user=user))

    assert (played.running("a"), played.running("b")) == (runs, 0)


def test_a_rejected_pod_fails_and_says_why():
    played = Played(queues_yaml(*QUEUES), BIG, app("a", "gone"))

    assert [(each["type"], each["reason"]) for each in played.events] == [("Failed", "ApplicationRejected")]
    assert played.why("a-0")[1] == (
        "Application a is rejected: by the rule provided, queue root.gone does not exist; "
        "failing that, queue root.default does not exist."
    )


def test_a_deployment_that_is_rejected_stalls_nobody_and_ends_the_run():
    [member] = app("web", "gone")
    template = {"metadata": {"labels": member["metadata"]["labels"]}, "spec": member["spec"]}
    spec = {"selector": {"matchLabels": {"applicationId": "web"}}, "template": template}
    objects = [BIG, manifest("apps/v1", "Deployment", "web", spec=spec), *app("a", "leaf", at=5)]

    played = Played(queues_yaml(*QUEUES), objects, until="25s")

    assert (list(played.times("Failed").values()), played.times()) == ([0, 10, 20], {"a-0": 5})
    done = run("simulate", objects=objects, config=queues_yaml(*QUEUES))
    assert "keeps making pods that are failed" in done.stdout + done.stderr


def test_a_failure_that_could_not_be_written_is_written_again():
    engine = Driver(BIG, *app("a", "gone"), policy=policy_of(queues_yaml(*QUEUES))).engine
    [write] = engine.run(0)
    assert engine.run(1) == []

    engine.failed(write, Failure.UNAVAILABLE, "timed out", 2)

    assert [each.patch for each in engine.run(3)] == [write.patch]


@pytest.mark.parametrize("command", ["explain", "simulate"])
def test_the_tables_say_why_a_pod_is_rejected(command):
    done = run(command, objects=[BIG, *app("a", "gone")], config=queues_yaml(*QUEUES))

    assert "queue root.gone does not exist" in " ".join(done.stdout.split())


def test_the_first_pod_places_the_whole_application():
    config = queues_yaml(queue("small", max=1), queue("large"))

    assert Played(config, BIG, app("a", "small"), app("a", "large", 2, first=1, at=5)).running() == 1


def test_pods_with_no_application_share_their_namespaces():
    config = queues_yaml(queue("default", maxapplications=1))

    played = Played(config, BIG, pod("x/a"), pod("x/b"), pod("y/c"))

    assert played.times().keys() == {"a", "b"}


def test_a_bound_pod_is_never_rejected():
    pods = [*app("a", "gone"), *app("a", "gone", first=1, nodeName="n1")]

    assert Played(queues_yaml(*QUEUES), BIG, pods).running() == 2
    assert queue_given(queues_yaml(*QUEUES), *pods) == "root.@recovery@"


def test_a_namespace_names_the_parent_and_overrides_the_template():
    parent = rule("tag", "namespace.parentqueue")
    template = {"resources": {"max": {"vcore": 1}}}
    config = queues_yaml(
        queue("teams", parent=True),
        root={"childtemplate": template},
        placementrules=[rule("tag", "namespace", create=True, parent=parent)],
    )
    spaces = [
        manifest("v1", "Namespace", name, annotations={Y + "parentqueue": "root.teams"} | notes)
        for name, notes in (("x", {}), ("y", {Y + "namespace.max.cpu": "2"}))
    ]
    raised = spaces[1]["metadata"]["annotations"] | {Y + "namespace.quota": '{"cpu":"3"}', "sim.pumice/submit-at": "9s"}

    played = Played(
        config,
        BIG,
        spaces,
        manifest("v1", "Namespace", "y", annotations=raised),
        app("x/a", count=4),
        app("y/b", count=4),
    )

    assert played.times() == {"a-0": 0, "b-0": 0, "b-1": 0, "b-2": 9}


def test_a_namespace_that_is_seen_after_its_pods_still_counts():
    config = queues_yaml(placementrules=[rule("tag", "namespace", create=True)])
    space = manifest("v1", "Namespace", "x", annotations={Y + "namespace.maxApps": "1"})

    driver = Driver(BIG, *app("x/a"), *app("x/b"), space, policy=policy_of(config))

    assert list(driver.settle()) == ["x/a-0"]


def test_created_queues_go_when_empty():
    config = queues_yaml(placementrules=[rule("provided", create=True)])
    driver = Driver(BIG, *app("a", "root.x.a"), *app("b", "root.x.b"), policy=policy_of(config))
    driver.settle()

    driver.set_phase("Succeeded", "a-0")
    driver.settle()
    assert list(driver.engine.cluster.queues.by_name) == ["root", "root.x", "root.x.b"]

    driver.delete("Pod", "b-0")
    driver.settle()
    assert list(driver.engine.cluster.queues.by_name) == ["root"]


def test_a_pod_group_is_placed_by_the_rules_and_stays_a_gang():
    config = queues_yaml(queue("default", max=3))
    objects = [BIG, *gang("large", 4), *gang("small", 2)]

    assert Played(config, objects).times().keys() == {"small-0", "small-1"}
    [job] = explain(objects, "job/default/large", config=config)["jobs"]
    assert (job["queue"], job["blockedBy"]) == ("root.default", ["queue"])


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("user.info", "sue"),
        ("user.info", '{"name": "sue"}'),
        ("schedulingPolicyParameters", "gangSchedulingStyle=hard"),
        ("schedulingPolicyParameters", "placeholderTimeoutInSeconds=1m"),
        ("namespace.quota", "cpu=2"),
        ("namespace.guaranteed", '{"cpu": "two"}'),
        ("namespace.maxApps", "-1"),
        ("namespace.max.memory", "4 gigs"),
    ],
)
def test_an_annotation_that_cannot_be_read_is_named_and_ignored(key, text):
    config = queues_yaml(placementrules=[rule("tag", "namespace", create=True)])
    on_space, on_pods = ({Y + key: text}, {}) if key.startswith("namespace") else ({}, {Y + key: text})
    objects = [BIG, manifest("v1", "Namespace", "x", annotations=on_space), *app("x/a", count=2, notes=on_pods)]

    done = run("simulate", "-o", "json", objects=objects, config=config)
    assert done.json()["summary"]["bound"] == 2
    assert done.stderr.count(f"metadata.annotations[{Y}{key}]") == 1

    driver = Driver(*objects, policy=policy_of(config))
    [doubt] = [
        each for each in driver.engine.run(driver.now) if isinstance(each, RecordEvent) and each.reason == "Doubtful"
    ]
    assert Y + key in doubt.message


def test_an_application_is_explained_by_its_name():
    config = queues_yaml(queue("leaf", max=1))
    objects = [BIG, *app("a", "leaf", nodeName="n1"), *app("a", "leaf", 3, first=1), *app("b", "leaf")]

    [told] = explain(objects, "job/default/a", config=config)["pods"]

    assert told["name"] == "a-1"
    assert "root.leaf" in told["queueMessage"]
    assert run("explain", "job/elsewhere/a", objects=objects, config=config).status == 2
