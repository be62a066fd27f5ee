"""An engine is replaced, after a fault or for a new policy, without freeing room that a binding may yet take."""

import time
from itertools import count, pairwise

import pytest

from pumice.api.claims import DELETE_PROTECTION
from pumice.api.effects import Bind, Evict, Failure
from pumice.controllers.job.controller import JobController
from pumice.engine import Engine
from pumice.live import supervisor
from pumice.live.supervisor import Supervisor
from pumice.live.writing.writer import Done, Failed
from pumice.scheduler import cycle
from tests.faults.timeline import Timeline
from tests.support.claims import GPU_CLASS, claim, gpu_node, using
from tests.support.driver import decoded
from tests.support.manifests import gang, node, pod
from tests.support.sharing import job
from tests.support.spies import AttemptSpy, with_spy


@pytest.fixture
def break_on_poison():
    """Makes a method fail for a pod that is labelled so. That ends before the engines' invariants are checked."""
    with pytest.MonkeyPatch.context() as patch:

        def sabotage(owner, name):
            method = getattr(owner, name)

            def faulty(self, obj):
                if obj.labels.get("kind") == "poison":
                    raise RuntimeError("a bug")
                return method(self, obj)

            patch.setattr(owner, name, faulty)

        yield sabotage


class Bench:
    def __init__(self, *manifests):
        self.objects, self.events, self._versions = {}, [], count(1)
        self.supervisor = Supervisor(lambda: Engine(with_spy(AttemptSpy, [])), self.objects.values, self.events.append)
        for manifest in manifests:
            self.put(manifest)

    def put(self, manifest):
        uid = f"{manifest['kind']}-{manifest['metadata']['name']}"
        manifest["metadata"] |= {"uid": uid, "resourceVersion": str(next(self._versions))}
        old, self.objects[uid] = self.objects.get(uid), decoded(manifest)
        self.supervisor.changed(old, self.objects[uid])

    def binds(self):
        return self.decisions(Bind)

    def decisions(self, sort):
        effects = []
        for _ in range(10):
            if not self.supervisor.is_sound:
                self.supervisor.rebuild()
            effects += self.supervisor.run(0, 100)
        return {effect.pod.name: effect for effect in effects if isinstance(effect, sort)}


def test_a_new_engine_holds_the_room_of_a_binding_until_it_fails():
    bench = Bench(node("n1", 1), pod("first"))
    in_flight = bench.binds()["first"]

    bench.supervisor.rebuild()
    bench.put(pod("urgent", priority=10))
    bench.put(pod("first", labels={"edited": "meanwhile"}))
    assert not bench.binds()

    bench.supervisor.ended(in_flight, Failed(Failure.REFUSED, ""))
    assert bench.binds().keys() == {"urgent"}
    bench.put(node("n2", 1))
    assert bench.binds()["first"].pod.labels == {"edited": "meanwhile"}


def test_a_new_engine_counts_on_an_eviction_until_it_fails():
    bench = Bench(node("n1", 1), pod("victim", nodeName="n1"), pod("urgent", priority=10))
    in_flight = bench.decisions(Evict)["victim"]

    bench.supervisor.rebuild()
    assert not bench.decisions(Evict)

    bench.supervisor.ended(in_flight, Failed(Failure.UNAVAILABLE, ""))
    assert bench.decisions(Evict).keys() == {"victim"}


def test_a_new_engine_binds_no_pod_on_a_reservation_that_the_old_one_is_taking_back():
    unreserved = claim("gpu")
    unreserved["metadata"]["finalizers"] = [DELETE_PROTECTION]
    bench = Bench(GPU_CLASS, *gpu_node("n1", 1), unreserved, pod("a", **using("gpu")))
    [reserve] = bench.supervisor.run(0, 100)
    bench.put(unreserved | reserve.patch)
    bench.supervisor.ended(reserve, Done(bench.objects["ResourceClaim-gpu"]))
    bench.supervisor.ended(bench.binds()["a"], Failed(Failure.REFUSED, ""))
    [in_flight] = bench.supervisor.run(0, 100)
    assert in_flight.patch["status"]["reservedFor"] is None

    bench.supervisor.rebuild()
    assert not bench.binds()

    bench.put(unreserved)
    bench.supervisor.ended(in_flight, Done(bench.objects["ResourceClaim-gpu"]))
    bench.supervisor.rebuild()
    assert [effect.patch for effect in bench.supervisor.run(0, 100)] == [reserve.patch]


@pytest.mark.parametrize("is_gang", [False, True], ids=["lone pods", "a gang"])
def test_pods_that_make_the_engine_fail_are_set_aside_until_they_change(break_on_poison, is_gang):
    break_on_poison(AttemptSpy, "ask")
    labels = {"kind": "poison"}
    poison = gang("m", 3, labels=labels) if is_gang else [pod(f"m-{index}", labels=labels) for index in range(3)]
    bench = Bench(node("n1", 8), pod("a"), *poison, pod("z"))

    assert bench.binds().keys() == {"a", "z"}
    assert [(each.target.name, each.reason) for each in bench.events] == [
        (f"m-{i}", "SchedulerError") for i in range(3)
    ]
    assert bench.supervisor.faults == 1

    for manifest in poison[-3:]:
        bench.put(manifest | {"metadata": manifest["metadata"] | {"labels": {}}})
    assert bench.binds().keys() == {"m-0", "m-1", "m-2"}


def test_a_pod_is_set_aside_for_a_fault_in_placing_it(monkeypatch):
    place = cycle.place
    monkeypatch.setattr(cycle, "place", lambda picker, unit: 1 / 0 if unit.pod.name == "odd" else place(picker, unit))
    bench = Bench(node("n1", 8), pod("odd", 2), pod("z"))

    assert bench.binds().keys() == {"z"}
    assert [each.target.name for each in bench.events] == ["odd"]


def test_a_job_is_set_aside_for_a_fault_in_its_controller(monkeypatch):
    monkeypatch.setattr(JobController, "reconcile", lambda *_: 1 / 0)
    bench = Bench(node("n1"), job("odd", 1), pod("a"))

    assert bench.binds().keys() == {"a"}
    assert [each.target.name for each in bench.events] == ["odd"]


def test_nothing_goes_to_a_node_with_a_pod_that_cannot_be_counted(break_on_poison):
    break_on_poison(Engine, "observe")
    bench = Bench(node("n1", 8), node("n2", 1), pod("odd", 8, nodeName="n1", labels={"kind": "poison"}), pod("a"))
    assert bench.binds()["a"].node == "n2"

    bench.put(node("n1", 8))
    bench.put(pod("b"))

    assert not bench.binds()


@pytest.mark.parametrize("comes_back", ["by a retry", "by changing"])
def test_a_node_comes_back_with_the_pod_that_could_not_be_counted(comes_back):
    odd = pod("odd", nodeName="n1")
    bench = Bench(node("n1", 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "observe", lambda *_: 1 / 0)
        bench.put(odd)
    bench.put(pod("a"))
    bench.put(pod("b"))
    assert not bench.binds()

    bench.put(odd) if comes_back == "by changing" else bench.supervisor.retry(time.time() + 2)

    assert bench.binds().keys() == {"a"}
    assert not bench.supervisor.set_aside


def test_an_object_that_goes_on_failing_is_tried_less_and_less_often(break_on_poison, monkeypatch):
    break_on_poison(AttemptSpy, "ask")
    clock = Timeline(0, None)
    monkeypatch.setattr(supervisor, "time", clock)
    bench, faults = Bench(node("n1"), pod("odd", labels={"kind": "poison"})), {}

    for clock.now in range(1200):
        bench.supervisor.retry(clock.now)
        bench.binds()
        faults.setdefault(bench.supervisor.faults, clock.now)

    pauses = [later - earlier for earlier, later in pairwise(faults.values())]
    assert pauses == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_many_failing_objects_leave_a_large_cluster_most_of_its_time(break_on_poison, monkeypatch):
    break_on_poison(Engine, "observe")
    clock = Timeline(0, None)
    monkeypatch.setattr(supervisor, "time", clock)
    monkeypatch.setattr(Engine, "follow", lambda *_: setattr(clock, "now", clock.now + 10))  # a slow rebuild
    bench = Bench(*(node(f"n{index}", labels={"kind": "poison"}) for index in range(30)))

    sound_seconds = 0
    while clock.now < 12_000:
        bench.supervisor.retry(clock.now)
        if bench.supervisor.is_sound:
            sound_seconds, clock.now = sound_seconds + 1, clock.now + 1
        else:
            bench.supervisor.rebuild()

    assert bench.supervisor.faults > 60
    assert sound_seconds > 0.8 * 12_000
