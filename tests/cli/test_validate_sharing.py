"""`validate` warns of shares that a queue could never get, under every spelling of the queue tree."""

import json

import pytest

from tests.support import kai, kueue, yunikorn
from tests.support.cli import run
from tests.support.manifests import GPU, manifest, node
from tests.support.sharing import queue, queue_rules, tiers

NODES = [node("n1", gpus=8, labels={"pool": "h100"}), node("n2", gpus=8, unschedulable=True)]
RECLAIM, NO_RECLAIM = tiers("reclaim", second=["capacity"]), tiers("preempt", second=["capacity"])
HALF = {GPU: 8}
H100 = manifest("scheduling.pumice/v1alpha1", "NodeFlavor", "h100", spec={"nodeLabels": {"pool": "h100"}})


def halves(**of_a):
    return [queue("a", deserved=HALF, **of_a), queue("b", deserved=HALF)]


def guaranteed(size=8, partition=None, **of_a):
    queues = yunikorn.queue("a", guaranteed={GPU: size}, **of_a), yunikorn.queue("b", guaranteed=HALF)
    return yunikorn.queues_yaml(*queues, **partition or {})


def cohort(quota=8, policy="Any"):
    spec = {"cohortName": "all", "preemption": {"reclaimWithinCohort": policy}}
    return [kueue.flavor("f"), *(kueue.cluster_queue(name, {"f": {GPU: quota}}, **spec) for name in "ab")]


def warnings(objects, config):
    found = run("validate", "-o", "json", objects=[*NODES, *objects], config=config).json()["warnings"]
    return [f"{each['subject']} {each['field']}: {each['message']}" for each in found]


@pytest.mark.parametrize(
    ("objects", "config", "warning"),
    [
        pytest.param(halves(), NO_RECLAIM, "actions: reclaim is not among the actions", id="no reclaim action"),
        pytest.param([queue("a"), queue("b")], tiers("preempt", second=["proportion"]), "reclaim", id="only weights"),
        pytest.param(halves(), None, "spec.deserved: has no effect without the plugin capacity", id="the default"),
        pytest.param(
            halves(),
            tiers("reclaim", second=["capacity"], gang="gang"),
            "enableReclaimable: false",
            id="the gang guard",
        ),
        pytest.param(halves(reclaimable=False), RECLAIM, "Queue a spec.reclaimable", id="a queue that keeps all"),
        pytest.param(
            [], guaranteed(partition={"preemption": {"enabled": False}}), "preemption.enabled", id="YuniKorn's switch"
        ),
        pytest.param(
            [],
            guaranteed(properties={"preemption.policy": "disabled"}),
            "queue root.a properties[preemption.policy]",
            id="YuniKorn's property",
        ),
        pytest.param(cohort(policy="Never"), None, "spec.preemption.reclaimWithinCohort", id="a cohort"),
        pytest.param(
            [queue("a", guarantee={GPU: 9}, deserved={GPU: 9}), queue("b", guarantee=HALF, deserved=HALF)],
            RECLAIM,
            "Queue a spec.guarantee: queues are guaranteed 17 GPUs (a: 9, b: 8), and the nodes have only 16",
            id="guarantees that are too large together",
        ),
        pytest.param([], guaranteed(9), "queue root.a resources.guaranteed: queues are", id="YuniKorn's guarantees"),
        pytest.param(cohort(9), None, "guaranteed 18 GPUs on f", id="Kueue's quotas"),
        pytest.param([kai.queue("a", 17)], None, "guaranteed 17 GPUs (a: 17)", id="KAI's quotas"),
        pytest.param(
            [H100, queue("a"), queue_rules("a", flavors=[{"name": "h100", "guarantee": {GPU: 9}}])],
            RECLAIM,
            "QueuePolicy a spec.flavors: queues are guaranteed 9 GPUs on h100",
            id="a guarantee on a flavor",
        ),
        pytest.param([queue("a", dequeueStrategy="fifo")], None, "dequeueStrategy: has no effect", id="fifo"),
    ],
)
def test_there_is_a_warning_of(objects, config, warning):
    found = warnings(objects, config)

    assert found
    assert all(warning in each for each in found)


@pytest.mark.parametrize(
    ("objects", "config"),
    [
        pytest.param(halves(), RECLAIM, id="shares with reclaim"),
        pytest.param(halves(reclaimable=False, capability=HALF), RECLAIM, id="a queue that cannot borrow"),
        pytest.param([queue(name, deserved=HALF, guarantee=HALF) for name in "ab"], NO_RECLAIM, id="nothing is lent"),
        pytest.param([queue("a"), queue("b", dequeueStrategy="traverse")], None, id="the defaults"),
        pytest.param([], guaranteed(properties={"preemption.policy": "disabled"}, max=HALF), id="YuniKorn"),
        pytest.param(cohort(), None, id="Kueue"),
        pytest.param([kai.queue("a", 16)], None, id="KAI"),
    ],
)
def test_there_is_no_warning_of(objects, config):
    assert warnings(objects, config) == []


def test_a_configuration_is_checked_alone_also_inside_the_values_of_yunikorns_chart():
    def values(*queues):
        return {"replicaCount": 1, "yunikornDefaults": {"queues.yaml": json.dumps(yunikorn.queues_yaml(*queues))}}

    assert run("validate", config=values(yunikorn.queue("a"))).stdout == "Valid: 1 configuration.\n"
    assert "duplicate name" in run("validate", config=values(yunikorn.queue("a"), yunikorn.queue("a"))).stderr


def test_with_nothing_to_check_it_is_a_usage_error():
    assert run("validate").status == 2
