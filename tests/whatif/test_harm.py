"""Remedies take the least from others, come in the order of their harm, and say what else they do."""

import pytest

from tests.support.cli import explain
from tests.support.manifests import GPU, GROUP_ANNOTATION, manifest, node, pod_group
from tests.support.sharing import CLASSES, budget, job, pod, queue, tiers

CONFIG = tiers("backfill", second=["capacity"])
MODEL = "nvidia.com/gpu.product"
CHAT = budget("chat", {"app": "chat"}, maxUnavailable=0)


def nodes(count):
    return [node(f"n{index}", 64, gpus=8) for index in range(count)]


def chat(count, gpus=1, per_node=1, **keywords):
    places = (f"n{index // per_node}" for index in range(count))
    return [pod(f"chat-{i}", gpus=gpus, on=on, labels={"app": "chat"}, **keywords) for i, on in enumerate(places)]


def members(name, gpus, *places):
    pods = (pod(f"{name}-{on}", gpus=gpus, on=on, notes={GROUP_ANNOTATION: name}) for on in places)
    return [pod_group(name, len(places)), *pods]


def answer(*objects, config=CONFIG):
    return explain([*CLASSES, *objects], "job/default/train", config=config)["jobs"][0]


def of_type(found, name):
    return next(each for each in found["remedies"] if each["changes"][0]["type"] == name)


@pytest.mark.parametrize(
    ("objects", "ending"),
    [
        pytest.param(
            [
                *nodes(83),
                CHAT,
                *chat(80),
                *(pod(f"nb{i}", gpus=4, on=f"n{80 + i}") for i in range(3)),
                job("train", 3, gpus=8),
            ],
            ["nb0", "nb1", "nb2"],
            id="notebooks, and not a protected service on nodes that are nearer to empty",
        ),
        pytest.param(
            [*nodes(3), *members("big", 1, "n0", "n1"), pod("small", gpus=1, on="n2"), job("train", 1, gpus=8)],
            ["small"],
            id="a lone pod, and not a member whose gang would stop",
        ),
        pytest.param(
            [*nodes(4), *members("a", 8, "n0", "n2"), *members("b", 8, "n1", "n3"), job("train", 2, gpus=8)],
            ["a-n0", "a-n2"],
            id="one gang whole, and not half of two",
        ),
        pytest.param(
            [*nodes(2), pod("a", 1, "high", gpus=2, on="n0"), pod("b", gpus=2, on="n1"), job("train", 1, gpus=8)],
            ["b"],
            id="no pod that outranks it",
        ),
        pytest.param(
            [
                *nodes(4),
                queue("q", capability={GPU: 14}),
                CHAT,
                *chat(1, 8, queue="q"),
                *(pod(f"nb{size}", gpus=size, on="n1", queue="q") for size in (2, 4)),
                job("train", 1, gpus=2, queue="q"),
            ],
            ["nb2"],
            id="for quota, the smallest pod that will do",
        ),
    ],
)
def test_the_pods_that_should_finish_are(objects, ending):
    [change] = of_type(answer(*objects), "finish")["changes"]

    assert sorted(change["pods"]) == [f"default/{name}" for name in ending]


def test_a_remedy_that_ends_a_protected_pod_says_so_and_comes_last():
    found = answer(*nodes(1), CHAT, *chat(1), job("train", 1, gpus=8))

    assert found["remedies"][-1]["effects"] == ["But PodDisruptionBudget default/chat protects default/chat-0."]


def test_a_remedy_says_which_gang_it_would_stop():
    found = answer(*nodes(2), *members("big", 8, "n0", "n1"), job("train", 1, gpus=8))

    assert of_type(found, "finish")["effects"] == ["That stops all of default/big (2 pods)."]


def test_a_remedy_says_whom_it_would_evict():
    objects = [queue("q", capability={GPU: 4}), pod("old", gpus=4, on="n0", queue="q")]

    found = answer(
        *nodes(1),
        *objects,
        job("train", 1, priority="high", gpus=8, queue="q"),
        config=tiers("preempt", second=["capacity"]),
    )

    assert of_type(found, "raiseLimit")["effects"] == ["It then evicts default/old."]


def test_a_remedy_says_that_it_changes_the_model_of_gpu():
    cluster = [node(name, 64, gpus=8, labels={MODEL: name.upper()}) for name in ("h100", "t4")]

    found = answer(*cluster, pod("old", gpus=8, on="h100"), job("train", 1, gpus=8, nodeSelector={MODEL: "H100"}))

    assert of_type(found, "dropNodeSelector")["effects"] == ["It then runs on T4 GPUs, not H100."]


def test_a_remedy_says_whose_room_it_takes():
    limited = [queue("q", capability={GPU: 4}, priority=1), job("train", 1, gpus=8, queue="q")]

    found = answer(*nodes(1), *limited, job("other", 1, gpus=8))

    assert of_type(found, "raiseLimit")["effects"] == ["That holds up default/other, which would otherwise start now."]


def test_a_remedy_says_that_it_makes_room_for_a_job_that_is_ahead_too():
    found = answer(*nodes(1), pod("old", gpus=8, on="n0"), job("ahead", 1, gpus=8), job("train", 1, gpus=8))

    assert of_type(found, "addNodes")["effects"] == ["That also starts default/ahead."]


def test_a_guarantee_that_keeps_it_out_is_named_and_lowered_no_more_than_it_must_be():
    found = answer(*nodes(2), queue("typo", guarantee={GPU: 800}, deserved={GPU: 800}), job("train", 1, gpus=1))

    assert found["summary"] == "needs 1 GPU; what is in use or guaranteed to other queues (typo: 800) leaves it none"
    assert [each["message"] for each in found["remedies"]] == ["Lower the guarantee of queue typo from 800 to 15 GPUs."]


def test_the_jobs_ahead_are_those_that_wait_for_the_same_room():
    waiting = [job("urgent", 1, priority="high", gpus=8), job("cpus", 1, 99, "high"), job("later", 1, gpus=8, at="1m")]

    found = answer(*nodes(1), pod("old", gpus=8, on="n0"), *waiting, job("train", 1, gpus=8))

    assert found["ahead"] == ["default/urgent"]


@pytest.mark.parametrize(
    "hopeless",
    [
        pytest.param([job("huge", 1, priority="high", gpus=16)], id="a pod larger than any node"),
        pytest.param([job("huge", 2, priority="high", gpus=8)], id="more pods than the nodes hold"),
        pytest.param([pod("huge", priority="high", gpus=16)], id="a lone pod"),
        pytest.param(
            [job("huge", 2, priority="high", gpus=4), queue("default", capability={GPU: 6})],
            id="more than its queue's limit",
        ),
        pytest.param(
            [
                job("ml/huge", 1, priority="high", gpus=8),
                manifest("v1", "ResourceQuota", "ml/gpus", spec={"hard": {f"requests.{GPU}": "4"}}),
            ],
            id="more than its ResourceQuota",
        ),
    ],
)
def test_a_job_that_can_never_fit_is_not_ahead(hopeless):
    running = pod("old", priority="high", gpus=8, on="n0")
    objects = [
        *CLASSES,
        *nodes(1),
        running,
        *hopeless,
        job("urgent", 1, priority="mid", gpus=4),
        job("train", 1, gpus=4),
    ]

    [found] = explain(objects, "job/default/train", config=tiers("backfill", second=["capacity", "resourcequota"]))[
        "jobs"
    ]

    assert found["ahead"] == ["default/urgent"]
