"""Each test runs against the in-memory API server and the real one, through the writer that `pumice run` uses.

What the fault simulation finds holds for a cluster only as far as the two agree.
"""

import asyncio
from random import Random

import msgspec
import pytest

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.effects import Bind, Create, Delete, Evict, Failure, MarkWaiting, Nominate, Patch
from pumice.api.manifests import Manifests
from pumice.live.kube.client import ApiError, Client
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.writing.writer import Done, Write, Writer
from pumice.sim.cluster.documents import document_of
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Removed
from pumice.sim.input.script import Script
from tests.faults.network import Network
from tests.faults.timeline import Timeline
from tests.support import claims, storage
from tests.support.manifests import node, pod, pod_group

LABEL = {"metadata": {"labels": {"a": "b"}}}


class InMemory:
    def __init__(self):
        script = Script(Manifests())
        self._cluster = FakeCluster(script)
        self._cluster.advance(script.start)
        self._network = Network(Timeline(script.start, Random()), self._cluster, Random(), lambda _: None, None)
        self._changes = []

    def write(self, effect):
        self._effect = effect
        return asyncio.run(Writer(self, "test").attempt(Write(effect), 10))

    def served(self, kind):
        return kind

    async def attempt(self, method, *_, **__):
        if isinstance(answer := self._network.serve(method, self._effect), ApiError):
            raise answer
        return answer

    def document(self, obj):
        found = self._cluster.server.store.get(obj.kind, obj.key)
        return found and document_of(found)

    def events_after(self, obj, count):
        changes = self._cluster.server.take_changes()
        ours = [each for each in changes if getattr(each, "last", each).kind is obj.kind][1:]
        return ["DELETED" if isinstance(each, Removed) else each.resource_version for each in ours]


class Real:
    def __init__(self, cluster):
        self._cluster = cluster
        self._endpoint = find_endpoint(str(cluster.plane.kubeconfig))

    def write(self, effect):
        return self._with_client(lambda client: Writer(client, "test").attempt(Write(effect), 10))

    def document(self, obj):
        return self._cluster.get(f"{obj.kind.api_version}/{obj.kind.name}", obj.name)

    def events_after(self, obj, count):
        async def watch(client):
            seen = []
            async for events in client.watch(obj.kind, "", {}, obj.resource_version):
                for event in (each for each in events if each.type != "BOOKMARK"):
                    seen.append(event.type if event.type == "DELETED" else decode(obj.kind, bytes(event.object)))
                if len(seen) >= count:
                    return [getattr(each, "resource_version", each) for each in seen]
            return seen

        return self._with_client(watch)

    def _with_client(self, use):
        async def run():
            async with Client(self._endpoint) as client:
                return await asyncio.wait_for(use(client), 60)

        return asyncio.run(run())


class Server:
    def __init__(self, backend):
        self.document, self.events_after, self._write = backend.document, backend.events_after, backend.write

    def failure(self, effect):
        """None if it went through."""
        outcome = self._write(effect)
        return None if isinstance(outcome, Done) else outcome.failure

    def result(self, effect):
        outcome = self._write(effect)
        assert isinstance(outcome, Done), outcome
        return outcome.result

    def create(self, manifest):
        return self.result(creation(manifest))

    def now(self, obj):
        document = self.document(obj)
        return document and decode(obj.kind, msgspec.json.encode(document))


@pytest.fixture(params=["in memory", "real"])
def server(request):
    return Server(Real(request.getfixturevalue("cluster")) if request.param == "real" else InMemory())


def creation(manifest):
    kind = kinds.find(manifest["apiVersion"], manifest["kind"])
    namespace = {"namespace": "default"} if kind.namespaced else {}
    return Create(kind, manifest | {"metadata": manifest["metadata"] | namespace})


def every_write_to(target):
    return {
        "bind": Bind(target, "n1"),
        "evict": Evict(target, "n1", "Preempted"),
        "nominate": Nominate(target, "n1"),
        "mark": MarkWaiting(target, "Unschedulable", "no room"),
        "patch": Patch(target, LABEL),
        "patch if unchanged": Patch(target, LABEL, if_unchanged=True),
        "delete": Delete(target),
    }


def test_a_name_is_taken_once_and_a_bad_object_is_refused(server):
    server.create(pod("a"))

    assert server.failure(creation(pod("a"))) is Failure.CONFLICT
    assert server.failure(creation(pod("b", containers=[]))) is Failure.REFUSED


def test_every_write_to_a_pod_that_is_gone_says_so(server):
    gone = server.create(pod("a"))
    server.result(Delete(gone))

    assert {server.failure(each) for each in every_write_to(gone).values()} == {Failure.GONE}


def test_no_write_lands_on_a_later_pod_of_the_name_nor_passes_for_a_refusal(server):
    first = server.create(pod("a"))
    server.result(Delete(first))
    second = server.create(pod("a"))

    failures = {name: server.failure(each) for name, each in every_write_to(first).items()}

    assert {name: each for name, each in failures.items() if each not in (Failure.GONE, Failure.CONFLICT)} == {}
    assert server.now(second).resource_version == second.resource_version


def test_a_binding_brings_its_annotations_and_may_be_repeated_but_not_changed(server):
    waiting = server.create(pod("a"))

    assert [server.failure(Bind(waiting, "missing", {"card": "0"})) for _ in range(2)] == [None, None]
    assert server.failure(Bind(waiting, "other", {"card": "1"})) is Failure.CONFLICT
    bound = server.now(waiting)
    assert (bound.node_name, bound.annotations, bound.status.scheduled.status) == ("missing", {"card": "0"}, "True")


def test_a_gated_pod_is_bound_only_once_its_gate_is_lifted(server):
    gated = server.create(pod("a", schedulingGates=[{"name": "example.com/wait"}]))

    assert server.failure(Bind(gated, "n1")) is Failure.CONFLICT
    server.result(Patch(gated, {"spec": {"schedulingGates": None}}))
    assert server.failure(Bind(gated, "n1")) is None


def test_a_late_mark_does_not_turn_a_bound_pod_back(server):
    waiting = server.create(pod("a"))
    server.result(MarkWaiting(waiting, "Unschedulable", "no room"))
    marked = server.now(waiting)
    server.result(Bind(marked, "n1"))

    assert marked.status.scheduled.message == "no room"
    assert server.failure(MarkWaiting(marked, "Unschedulable", "still no room")) is Failure.CONFLICT


def test_a_nomination_outlasts_a_mark_and_can_be_cleared(server):
    waiting = server.create(pod("a"))
    server.result(Nominate(waiting, "n1"))
    server.result(MarkWaiting(server.now(waiting), "Unschedulable", "no room"))

    assert server.now(waiting).status.nominated_node == "n1"
    server.result(Nominate(waiting, ""))
    assert server.now(waiting).status.nominated_node == ""


@pytest.mark.parametrize(
    ("is_bound", "grace", "stays"),
    [
        pytest.param(True, 30, True, id="a bound pod stays through its grace"),
        pytest.param(True, 0, False, id="with no grace it goes at once"),
        pytest.param(False, 30, False, id="so does one that is not bound"),
    ],
)
def test_eviction(server, is_bound, grace, stays):
    victim = server.create(pod("a", terminationGracePeriodSeconds=grace))
    if is_bound:
        server.result(Bind(victim, "n1"))
    server.result(Evict(victim, "n1", "Preempted"))

    assert server.failure(Evict(victim, "n1", "Preempted")) is (None if stays else Failure.GONE)
    assert (left := server.now(victim)) is None or left.deleted is not None
    assert bool(left) == stays


@pytest.mark.parametrize(
    "manifest",
    [pod("a"), node("a"), pod_group("a", 1), storage.claim("a"), storage.volume("a"), claims.claim("a")],
    ids=lambda manifest: manifest["kind"],
)
def test_a_patch_has_a_version_of_its_own_unless_it_changes_nothing(server, manifest):
    first = server.create(manifest)
    second = server.result(Patch(first, LABEL, if_unchanged=True))

    assert int(second.resource_version) > int(first.resource_version)
    assert server.result(Patch(first, LABEL)).resource_version == second.resource_version
    assert server.failure(Patch(first, {"metadata": {"labels": None}}, if_unchanged=True)) is Failure.CONFLICT
    assert server.result(Patch(first, {"metadata": {"labels": {"a": None}}})).labels == first.labels


def test_a_pods_status_is_written_apart_and_a_pod_groups_is_not(server):
    plain = server.result(Patch(server.create(pod("a")), LABEL | {"status": {"nominatedNodeName": "n1"}}))
    group = server.result(Patch(server.create(pod_group("g", 1)), LABEL | {"status": {"phase": "Inqueue"}}))

    assert (plain.labels, plain.status.nominated_node) == ({"a": "b"}, "")
    assert (group.labels, group.body.status.phase) == ({"a": "b"}, "Inqueue")


def test_a_pods_node_cannot_be_patched(server):
    assert server.failure(Patch(server.create(pod("a")), {"spec": {"nodeName": "n1"}})) is Failure.REFUSED


def test_a_watch_tells_each_change_in_order(server):
    first = server.create(pod_group("g", 1))
    versions = [server.result(Patch(first, {"spec": {"minMember": size}})).resource_version for size in (2, 2, 3)]
    server.result(Delete(first))

    assert server.events_after(first, 3) == [versions[0], versions[2], "DELETED"]
