"""Under random comings and goings, the arrays and the caches say what a search of every choice says."""

import random

import pytest

from pumice.api.manifests import parse_documents
from pumice.cluster.nodes import Nodes
from pumice.plugins.devices.fitting import choose
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.score import DeviceScore
from pumice.policy import load_policy
from tests.support import devices
from tests.support.devices import HAMI_CARDS, VGPU_CARDS, VGPU_REGISTER, annotated, device_pod
from tests.support.driver import Driver, decoded
from tests.support.reference import cards as reference

CONFIG = """
actions: allocate
tiers: [{plugins: [{name: predicates}, {name: deviceshare, arguments:
  {deviceshare.VGPUEnable: true, deviceshare.SchedulePolicy: %s, deviceshare.ScheduleWeight: 3}}]}]
"""


def random_cards(dice, name):
    return {
        f"{name}-{index}": {
            "memory": dice.choice([8000, 16000, 16001]),
            "slots": dice.choice([2, 10]),
            "healthy": not index or dice.random() > 0.2,
            "model": dice.choice(["T4", "A10"]),
        }
        for index in range(dice.randint(1, 4))
    }


def as_node(protocol, name, cards):
    if protocol == "hami":
        fields = (
            {"devmem": c["memory"], "count": c["slots"], "health": c["healthy"], "type": c["model"]}
            for c in cards.values()
        )
        made = devices.hami_node(name, *fields)
        made["status"]["allocatable"]["nvidia.com/gpu"] = "999"
        return made
    made = devices.vgpu_node(name, *[10**6] * 99)  # so much that only the cards decide
    entries = (
        f"{key},{c['slots']},{c['memory']},{c['model']},{str(c['healthy']).lower()},:" for key, c in cards.items()
    )
    return annotated(made, {VGPU_REGISTER: "".join(entries)})


def random_pod(dice, protocol, name):
    model = dice.choice(["", "", "T4"])
    containers = []
    for _ in range(dice.choice([1, 1, 2])):
        memory = dice.choice([0, 2000, 4000, 8000])
        request = {"count": dice.choice([1, 1, 2]), "memory": memory, "cores": dice.choice([0, 0, 30, 50, 100])}
        containers.append(request | {"percent": 0 if memory else dice.choice([25, 50, 100]), "model": model})
    spell = devices.hami if protocol == "hami" else devices.vgpu
    limits = [
        spell(c["memory"] or None, count=c["count"], cores=c["cores"], percent=c["percent"] or None) for c in containers
    ]
    return containers, device_pod(name, *limits, cpu=0, annotations={"nvidia.com/use-gputype": model})


def held_in(driver):
    held = {}
    for (kind, _), each in driver.objects.items():
        annotations = each["metadata"].get("annotations", {}) if kind == "Pod" else {}
        for entry in annotations.get(VGPU_CARDS, annotations.get(HAMI_CARDS, "")).replace(";", "").split(":")[:-1]:
            card, _, memory, cores = entry.split(",")
            held.setdefault(card, []).append((int(memory), int(cores)))
    return held


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("protocol", "policy"), [("vgpu", "binpack"), ("vgpu", "spread"), ("hami", "binpack")])
def test_nodes_fit_as_a_search_of_every_choice_says(protocol, policy, seed):
    dice = random.Random(seed)
    nodes = {name: random_cards(dice, name) for name in "abcde"}
    compiled, _ = load_policy([*parse_documents(CONFIG % policy, "config"), *["gpu-packing"] * (seed == 3)])
    driver = Driver(*(as_node(protocol, name, cards) for name, cards in nodes.items()), policy=compiled)
    running, outcomes = [], set()
    for step in range(70):
        if running and dice.random() < 0.3:
            driver.delete("Pod", running.pop(dice.randrange(len(running))))
        if dice.random() < 0.1:
            name = dice.choice("abcde")
            nodes[name] = random_cards(dice, name)
            driver.apply(as_node(protocol, name, nodes[name]))
        containers, manifest = random_pod(dice, protocol, name := f"p{step}")
        held = held_in(driver)
        expected = [node for node, cards in nodes.items() if reference.fits(cards, held, containers)]
        driver.apply(manifest)

        explanation = driver.explain(name)
        assert explanation.feasible == expected
        assert all(verdict.details for verdict in explanation.nodes.values() if not verdict.fits)
        _check_rows_and_scores(driver, decoded(driver.objects["Pod", name]), expected)
        assert driver.settle().get(name) == explanation.best

        outcomes.add(bool(expected))
        if expected:
            driver.set_phase("Running", name)
            running.append(name)
        else:
            driver.delete("Pod", name)
    assert outcomes == {True, False}


def _check_rows_and_scores(driver, pod, expected):
    cluster, framework = driver.engine.cluster, driver.engine.scheduler.picker.framework(pod)
    rows = cluster.nodes.row_of
    assert [name for name in sorted(rows) if framework.fits(framework.pod_class(pod), rows[name])] == expected
    scorer = DeviceScore(cluster)
    if (demand := scorer.ask(pod)).card_points is not None:
        pool, scores = cluster.shared(Inventory).pools[demand.pool], scorer.score(demand, Nodes(cluster.nodes))
        for row in map(rows.get, expected):
            picks = choose(pool.adapter, demand, pool.rooms(row))
            assert scores[row] == int(3 * pool.adapter.points(demand, picks) + 1e-6)
