import pytest
import yaml

from pumice.api.queue import QUEUE_ANNOTATION
from tests.support.cli import run
from tests.support.configs import volcano
from tests.support.manifests import node, pod
from tests.support.timelines import job
from tests.support.volcano import queue

TREE = volcano("gang", "predicates", {"name": "capacity", "enableHierarchy": True})


def queued(name, queue_name, cpu=1, **spec):
    return pod(name, cpu, annotations={QUEUE_ANNOTATION: queue_name}, **spec)


def listed(objects, config=None):
    queues = run("queue", "list", "-o", "json", objects=objects, config=config).json()["queues"]
    return {each["name"]: each for each in queues}


def teams():
    return [
        node("n1", cpu=16),
        queue("research", {"deserved": {"cpu": "12"}}),
        queue("speech", {"parent": "research", "deserved": {"cpu": "4"}}, state="Closing"),
        queue("vision", {"parent": "research", "deserved": {"cpu": "8"}, "capability": {"cpu": "10"}}),
        queued("running", "vision", 2, nodeName="n1"),
        job("next", 3, spec={"queue": "vision"}),
    ]


def test_a_queue_shows_its_use_share_limit_and_backlog():
    assert listed(teams(), TREE)["vision"] == {
        "name": "vision",
        "parent": "research",
        "state": "Open",
        "share": 0.25,
        "runningJobs": 1,
        "waitingJobs": 1,
        "waitingPods": 3,
        "used": {"cpu": "2"},
        "deserved": {"cpu": "8"},
        "guarantee": {},
        "limit": {"cpu": "10"},
        "wanted": {"cpu": "3"},
    }


def test_the_table_draws_the_tree_and_parents_include_their_children():
    assert run("queue", "list", objects=teams(), config=TREE).stdout.splitlines() == [
        "QUEUE         STATE    SHARE  RUNNING  WAITING  RESOURCE  USED  DESERVED  LIMIT  WANTED",
        "root          Open         -        1        1  cpu          2         -      -       3",
        "├─ default    Open         -        0        0               -         -      -       -",
        "└─ research   Open       17%        1        1  cpu          2        12      -       3",
        "   ├─ speech  Closing     0%        0        0  cpu          -         4      -       -",
        "   └─ vision  Open       25%        1        1  cpu          2         8     10       3",
    ]


def test_by_default_what_is_deserved_follows_weight_and_demand():
    demand = [queued(f"{name}{index}", name, 4) for name in "ab" for index in range(4)]
    queues = listed([node("n1", cpu=16), queue("a", {"weight": 3}), queue("b"), *demand])

    assert [queues[name]["deserved"] for name in ("a", "b", "default")] == [{"cpu": "12"}, {"cpu": "4"}, {}]


def test_a_yunikorn_tree_is_shown_the_same_way():
    leaf = {"name": "a", "resources": {"guaranteed": {"vcore": 2}, "max": {"vcore": 3}}}
    config = {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [leaf]}]}]}
    ours = {"labels": {"applicationId": "app", "queue": "root.a"}, "schedulerName": "yunikorn"}
    queues = listed([node("n1"), pod("running", nodeName="n1", **ours), pod("waiting", 2, **ours)], config)

    assert list(queues) == ["root", "root.a"]
    figures = [queues["root.a"][name] for name in ("share", "used", "limit", "wanted")]
    assert figures == [0.5, {"cpu": "1"}, {"cpu": "3"}, {"cpu": "2"}]


def test_a_queue_that_is_only_named_is_shown_with_those_that_wait_for_it():
    orphan = queued("orphan", "gone")
    orphan["metadata"]["uid"] = "from-a-cluster"
    gone = listed([node("n1"), orphan])["gone"]

    assert (gone["state"], gone["problem"], gone["waitingPods"]) == ("Missing", "queue gone does not exist", 1)


def test_yaml_says_what_json_does():
    document = yaml.safe_load(run("queue", "list", "-o", "yaml", objects=teams(), config=TREE).stdout)

    assert document["queues"] == list(listed(teams(), TREE).values())


def test_a_flag_for_a_cluster_is_refused_beside_files():
    done = run("queue", "list", "--context", "prod", objects=teams())

    assert (done.status, "no effect with -f" in done.stderr) == (2, True)


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_a_completion_script_calls_back(shell):
    assert f"_PUMICE_COMPLETE={shell}_complete" in run("completion", shell).stdout
