"""A few seeds, and proof that they can fail. `python -m tests.faults SEED` tells the story of one that does."""

import ast
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Minimum
from pumice.cluster.jobs import Job
from pumice.engine.eviction_marks import EvictionMarks
from pumice.scheduler.binding.backoff import BindBackoff
from tests.faults import checker
from tests.faults.network import MISHAPS
from tests.faults.ordeal import Ordeal
from tests.faults.plot import FEATURES

SEEDS = range(80)
_MOST_SEEDS_TO_CATCH = 1000


@pytest.fixture(autouse=True)
def invariants_hold():
    """Takes the place of the fixture that looks inside every engine: here the checker must find faults by itself."""


def test_the_promises_hold_under_every_fault_and_with_every_feature():
    met = Counter()
    for seed in SEEDS:
        ordeal = Ordeal(seed)
        try:
            ordeal.run()
        except Exception as error:
            error.add_note(f"Replay it with: python -m tests.faults {seed}")
            raise
        met += ordeal.tally + Counter([ordeal.plot.dialect, *ordeal.plot.features])

    faults = {*MISHAPS, "watch lags", "watch is cut", "watch is cut and expires", "crash", "change of leader", "reload"}
    assert {*faults, *FEATURES, "default", "kube", "volcano", "yunikorn", "Evict"} <= met.keys()


def test_gangs_that_block_each_other_under_a_lowered_limit_come_to_an_end():
    ordeal = Ordeal(18180)
    ordeal.run()

    assert "GangBroken" in ordeal.story()


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_tells_the_same_story_again(seed):
    first, second = Ordeal(seed), Ordeal(seed)
    first.run()
    second.run()

    assert "pumice: bind" in first.story()
    assert first.story() == second.story()


def test_the_checker_shares_no_code_with_pumice():
    nodes = list(ast.walk(ast.parse(Path(checker.__file__).read_text())))
    imported = {each.module for each in nodes if isinstance(each, ast.ImportFrom)}
    imported |= {alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names}

    assert not {name.partition(".")[0] for name in imported} & {"pumice", "tests"}


def a_gang_starts_one_short(patch):
    of = Minimum.of
    patch.setattr(Minimum, "of", lambda group: replace(of(group), members=max(1, of(group).members - 1)))


def a_terminating_pod_holds_no_room(patch):
    follow = Cluster._follow_placement

    def follow_unless_terminating(cluster, current, pod, gang):
        if pod.deleted is not None:
            pod = replace(pod, status=replace(pod.status, ended=True))
        follow(cluster, current, pod, gang)

    patch.setattr(Cluster, "_follow_placement", follow_unless_terminating)


def queues_have_no_limits(patch):
    patch.setattr(Job, "excess", lambda *_: None)


def the_cards_of_bound_pods_are_forgotten(patch):
    patch.setattr(Cluster, "_holdings", lambda *_: ())


def a_refused_binding_is_never_tried_again(patch):
    patch.setattr(BindBackoff, "_try_again", lambda *_: None)


def a_new_leader_does_not_finish_an_eviction(patch):
    patch.setattr(EvictionMarks, "changed", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "promises", "first_seed"),
    [
        (a_gang_starts_one_short, {"gang"}, 34),
        (a_terminating_pod_holds_no_room, {"node"}, 6),
        (queues_have_no_limits, {"queue"}, 2),
        (the_cards_of_bound_pods_are_forgotten, {"card"}, 11),
        (a_refused_binding_is_never_tried_again, {"progress", "restart"}, 26),
        (a_new_leader_does_not_finish_an_eviction, {"gang"}, 159),
    ],
)
def test_a_planted_fault_is_caught(plant, promises, first_seed):
    """The search starts at a seed that is known to catch it, and goes on if that seed's story has changed."""

    def is_caught(seed):
        try:
            Ordeal(seed).run()
        except Exception as error:
            return isinstance(error, checker.Broken) and error.args[0] in promises
        return False

    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        seed = next(filter(is_caught, range(first_seed, first_seed + _MOST_SEEDS_TO_CATCH)), None)

    assert seed is not None
    Ordeal(seed).run()  # without the fault
