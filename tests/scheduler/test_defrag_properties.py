"""On random busy clusters, every move serves its purpose."""

import os
import random

import pytest

from tests.support import manifests, sharing, topology
from tests.support.cli import simulate
from tests.support.defrag import EVERY, RESUBMIT, config
from tests.support.manifests import GPU
from tests.support.reservations import RUN_TIME

SEEDS = int(os.environ.get("PUMICE_SEEDS", "6"))
GRACE = 30


def busy_cluster(rng):
    names = [f"n{index}" for index in range(8)]
    objects = [manifests.node(name, 64, gpus=8) for name in names]
    objects += [topology.hyper_node(f"rack{index}", 1, nodes=names[4 * index : 4 * index + 4]) for index in (0, 1)]
    objects += [sharing.queue("a", capability={GPU: rng.choice([24, 64])}), sharing.queue("b")]
    for index in range(50):
        minutes, is_large = rng.randint(20, 400), index % 8 == 7
        notes = {EVERY: f"{rng.choice([10, 30])}m"} | ({RUN_TIME: f"{minutes}m"} if rng.random() < 0.3 else {})
        common = {"queue": rng.choice("ab"), "at": f"{index * 7}m", "run_for": f"{minutes}m", "grace": GRACE}
        common["gpus"] = 8 if is_large else rng.choice([1, 1, 2, 4])
        if not is_large and rng.random() < 0.7:
            objects.append(sharing.pod(f"job{index}", notes=notes | RESUBMIT, **common))
            continue
        if rng.random() < 0.2:
            labels = {"app": f"job{index}"}
            common |= {"labels": labels, "affinity": manifests.apart(manifests.term(labels))}
        objects.append(job := sharing.job(f"job{index}", rng.randint(1, 3), notes=notes, **common))
        job["spec"]["policies"] = rng.choice([[], [{"event": "PodEvicted", "action": "RestartJob"}]])
        if rng.random() < 0.3:
            job["spec"]["networkTopology"] = topology.hard(1)
    return objects


@pytest.mark.parametrize("seed", range(SEEDS))
def test_moved_jobs_start_again_at_once_and_so_does_the_job_that_they_left_for(seed):
    rng = random.Random(seed)
    presets = rng.choice([(), ("short-waits",), ("gpu-packing", "short-waits")])
    result = simulate(busy_cluster(rng), config=config(rng.choice(["backfill", "preempt"]), *presets), until="20h")
    moves = [each for each in result["events"] if each.get("reason") == "Moved"]
    bound = [each for each in result["events"] if each["type"] == "Bound"]

    assert moves
    assert len({each["name"] for each in moves}) == len(moves)
    for move in moves:
        soon = [each["name"] for each in bound if move["time"] < each["time"] <= move["time"] + GRACE]
        assert move["name"] in soon
        assert sharing.job_of(move["for"]["name"]) in map(sharing.job_of, soon)
