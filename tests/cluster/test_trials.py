import pytest

from pumice.api.kinds import POD
from pumice.cluster.gangs import Placement
from tests.support.driver import Driver
from tests.support.manifests import gang, node, pod


@pytest.fixture
def cluster():
    return Driver(node("n1"), pod("bound", nodeName="n1"), *gang("train", 2)).engine.cluster


def placement(cluster, name):
    member = cluster.store.get(POD, f"default/{name}")
    return Placement(member, cluster.nodes.row_of["n1"], cluster.gang_of(member))


def state(cluster):
    [train] = cluster.gangs.values()
    names = sorted(each.pod.name for each in cluster.placements.by_uid.values())
    return names, cluster.nodes.resource("cpu").free[cluster.nodes.row_of["n1"]], train.ready_count


def test_a_trial_that_is_not_kept_leaves_no_trace(cluster):
    before = state(cluster)

    with cluster.trial() as trial:
        trial.remove(*cluster.placements.by_uid.values())
        trial.place(placement(cluster, "train-0"))
        trial.place(placement(cluster, "train-1"))
        assert state(cluster) == (["train-0", "train-1"], 2000, 2)

    assert state(cluster) == before == (["bound"], 3000, 0)


def test_a_kept_trial_falls_with_the_one_around_it(cluster):
    before = state(cluster)

    with cluster.trial():
        with cluster.trial() as inner:
            inner.place(placement(cluster, "train-0"))
            inner.keep()
        assert state(cluster) != before

    assert state(cluster) == before


def test_a_dropped_trial_spares_the_one_around_it(cluster):
    with cluster.trial() as outer:
        outer.place(placement(cluster, "train-0"))
        with cluster.trial() as inner:
            inner.place(placement(cluster, "train-1"))

        assert state(cluster) == (["bound", "train-0"], 2000, 1)


def test_an_exception_undoes_even_a_kept_trial(cluster):
    def fail_after_keeping():
        with cluster.trial() as trial:
            trial.place(placement(cluster, "train-0"))
            trial.keep()
            raise LookupError

    before = state(cluster)

    with pytest.raises(LookupError):
        fail_after_keeping()

    assert state(cluster) == before
