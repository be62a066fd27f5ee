from collections import defaultdict

import pytest

from tests.support import timelines
from tests.support.cli import simulate
from tests.support.configs import volcano
from tests.support.manifests import member, node, pod_group

TOPOLOGY = {"name": "task-topology", "arguments": {"task-topology.weight": 10}}


def job(tasks, min_member=None, **wishes):
    group = pod_group("job", min_member or sum(tasks.values()))
    group["metadata"]["annotations"] = {
        f"volcano.sh/task-topology-{name.replace('_', '-')}": text for name, text in wishes.items()
    }
    return [group, *(member("job", f"{task}-{n}", task=task) for task, size in tasks.items() for n in range(size))]


def company(objects, *plugins):
    """The tasks that share each node."""
    result, by_node = simulate(objects, config=volcano("gang", "predicates", *plugins)), defaultdict(list)
    for obj in result["objects"]:
        if obj["kind"] == "Pod" and "nodeName" in obj["spec"]:
            by_node[obj["spec"]["nodeName"]].append(obj["metadata"]["name"].partition("-")[0])
    return sorted(" ".join(sorted(tasks)) for tasks in by_node.values())


def nodes(*cpus):
    return [node(f"n{index}", cpu) for index, cpu in enumerate(cpus)]


@pytest.mark.parametrize("min_member", [6, 1], ids=["as a gang", "one by one"])
def test_each_server_gets_its_share_of_the_workers(min_member):
    objects = nodes(8, 8, 8, 8) + job({"ps": 2, "worker": 4}, min_member, affinity="ps,worker", anti_affinity="ps")

    assert company(objects, "nodeorder", TOPOLOGY) == ["ps worker worker"] * 2
    assert len(company(objects, "nodeorder")) == 4


def test_a_bucket_goes_where_all_of_it_fits():
    objects = nodes(2, 4) + job({"worker": 4}, affinity="worker")

    assert company(objects, TOPOLOGY) == ["worker worker worker worker"]
    assert company(objects) == ["worker worker"] * 2


def test_pods_that_shun_each_other_share_nodes_evenly_when_they_must():
    objects = nodes(8, 8) + job({"ps": 6}, anti_affinity="ps")

    assert company(objects, TOPOLOGY) == ["ps ps ps"] * 2


def test_a_later_pod_joins_those_that_run():
    group, server, worker = job({"ps": 1, "worker": 1}, 1, affinity="ps,worker;ps,absent")
    server["spec"]["nodeName"] = "n1"

    assert company([*nodes(8, 8), group, server, worker], "nodeorder", TOPOLOGY) == ["ps worker"]


@pytest.mark.parametrize("first", ["a", "b"])
def test_the_task_order_decides_who_gets_the_last_room(first):
    objects = nodes(2) + job({"a": 2, "b": 2}, 1, affinity="a,b", task_order=first)

    assert company(objects, TOPOLOGY) == [f"{first} {first}"]


def test_the_annotations_of_a_job_reach_its_group():
    training = timelines.job("train", 4)
    training["metadata"]["annotations"] = {"volcano.sh/task-topology-affinity": "worker"}

    assert company([*nodes(8, 8), training], "nodeorder", TOPOLOGY) == ["train train train train"]
