import random

import pytest

from pumice.cluster.nodes import Nodes
from pumice.framework.verdicts import rejections, weighted_scores
from tests.support.driver import Driver, decoded
from tests.support.manifests import node, pod


@pytest.mark.parametrize("padded", [False, True], ids=["every pod states its requests", "some state none"])
@pytest.mark.parametrize("seed", range(4))
def test_the_shortcut_gives_each_node_the_total_that_the_plugins_give(seed, padded):
    dice = random.Random(seed)

    def some(name, **spec):
        return pod(name, f"{dice.randint(1, 40) * 50}m", f"{dice.randint(1, 32) * 100}Mi", **spec)

    nodes = [node(f"n{i}", dice.choice((0, 2, 4, 7)), dice.choice(("0", "4000Mi", "9Gi")), pods=3) for i in range(60)]
    residents = [some(f"old-{i}", nodeName=f"n{dice.randrange(60)}") for i in range(80)]
    residents += [pod(f"bare-{i}", None, nodeName=f"n{i}") for i in range(30 if padded else 0)]
    engine = Driver(*nodes, *residents).engine
    framework, table = engine.scheduler.picker.default, engine.cluster.nodes

    for probe in (decoded(some("probe")) for _ in range(25)):
        needs, fitting = framework.pod_class(probe), table.present.copy()
        for rejection in rejections(needs, Nodes(table)):
            fitting &= ~rejection.nodes
        scores = weighted_scores(framework, probe, Nodes(table, fitting.nonzero()[0]))
        candidates = framework.candidates(probe, needs)
        totals = candidates.totals()[candidates.rows.argsort()]

        assert sorted(candidates.rows) == fitting.nonzero()[0].tolist()
        assert (totals == scores["NodeResourcesFit"] + scores["NodeResourcesBalancedAllocation"]).all()
