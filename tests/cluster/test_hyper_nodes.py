import random
import re

import pytest

from pumice.cluster.hyper_nodes import HyperNodeIndex
from tests.support.driver import decoded
from tests.support.topology import hyper_node

SELECTORS = [
    ({"exactMatch": {"name": "n1"}}, lambda name, _: name == "n1"),
    ({"regexMatch": {"pattern": "[23]$"}}, lambda name, _: re.search("[23]$", name)),
    ({"labelMatch": {"matchLabels": {"rack": "a"}}}, lambda _, labels: labels.get("rack") == "a"),
    ({"labelMatch": {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}}, lambda _, labels: "rack" in labels),
]


@pytest.mark.parametrize("seed", range(20))
def test_membership_kept_by_events_equals_membership_worked_out_afresh(seed):
    rng, wiring = random.Random(seed), HyperNodeIndex()
    nodes, objects, members, before = {}, {}, {}, {}

    def under(name, seen=()):
        if name not in members or name in seen:
            return set()
        selectors, children = members[name]
        own = {each for each, labels in nodes.items() if any(test(each, labels) for _, test in selectors)}
        return own.union(*(under(child, (*seen, name)) for child in children))

    for _ in range(80):
        if rng.random() < 0.5:
            name, labels = f"n{rng.randrange(5)}", rng.choice([None, {}, {"rack": "a"}, {"rack": "b"}])
            nodes = {each: has for each, has in (nodes | {name: labels}).items() if has is not None}
            told = wiring.set_node(name, labels)
        else:
            name = rng.choice("pqr")
            old, _ = objects.pop(name, None), members.pop(name, None)
            if old is None or rng.random() < 0.5:
                selectors, children = members[name] = rng.sample(SELECTORS, rng.randrange(3)), rng.sample("pqr", 1)
                objects[name] = decoded(
                    hyper_node(name, 1, children=children, selectors=[each for each, _ in selectors])
                )
            told = wiring.set_hyper_node(old, objects.get(name))
        now = {name: under(name) for name in members}
        assert {name: wiring.nodes_under(name) for name in members} == now
        assert told >= {name for name in now if now[name] != before.get(name)}
        before = now
