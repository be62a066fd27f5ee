"""A gang starts whenever it can, though placing its pods one by one would fail."""

import pytest

from pumice.scheduler.placement import search
from tests.support.driver import Driver, decoded
from tests.support.libraries import HAS_EVERY_LIBRARY
from tests.support.manifests import ZONE, gang, member, near, node, pod, pod_group, term


def mixed(*sizes):
    return [pod_group("job", len(sizes)), *(member("job", f"job-{index}", cpu) for index, cpu in enumerate(sizes))]


@pytest.mark.parametrize("kind", ["identical", "mixed"])
def test_it_agrees_with_an_exact_solver(kind):
    if not HAS_EVERY_LIBRARY:
        pytest.skip("ortools is not built for this Python")
    from benchmarks.exact import compare

    counts = compare(kind, range(40))

    assert 20 < counts["possible"] < 40
    assert (counts["placed"], counts["lowest"], counts["wrong"]) == (counts["possible"], counts["possible"], 0)


def test_an_exact_fit_that_neither_order_finds():
    driver = Driver(node("n1", 6), node("n2", 6), *mixed(3, 3, 2, 2, 2))
    explanation = driver.engine.explain_group(decoded(driver.objects["PodGroup", "job"]))
    binds = driver.settle()

    assert explanation.fits == 5
    assert binds["job-0"] == binds["job-1"] != binds["job-2"] == binds["job-3"] == binds["job-4"]


def test_room_that_is_reserved_for_another_pod_is_left_to_it():
    nominee = pod("first", 1, schedulingGates=[{"name": "later"}], status={"nominatedNodeName": "n1"})

    assert Driver(node("n1", 6), node("n2", 6), nominee, *mixed(3, 3, 2, 2, 2)).settle() == {}


def test_pods_that_must_be_near_each_other_find_the_zone_that_holds_them():
    nodes = [node(name, cpu, labels={ZONE: name[0]}) for name, cpu in (("a1", 3), ("b1", 2), ("b2", 2))]
    pods = gang("job", 2, 2, labels={"app": "job"}, affinity=near(term({"app": "job"}, ZONE)))

    assert sorted(Driver(*nodes, *pods).settle().values()) == ["b1", "b2"]


def test_a_gang_that_plainly_cannot_fit_is_not_searched_for(monkeypatch):
    searches, run = [], search._Backtracking.run
    monkeypatch.setattr(search._Backtracking, "run", lambda self: searches.append(self) or run(self))
    driver = Driver(node("n1", 6), node("n2", 1), *mixed(3, 3, 2, 2, 2))
    assert (driver.settle(), searches) == ({}, [])

    driver.apply(node("n2", 6))
    driver.settle()
    assert len(searches) == 1
