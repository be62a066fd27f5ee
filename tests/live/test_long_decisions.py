"""A long decision does not hold the event loop up, and one that never ends does not keep the Lease."""

import asyncio
import gc
import json
import threading
import time
import weakref
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec import Raw

from pumice import Filter, Reads
from pumice.api.kinds import NODE
from pumice.live import engine_thread, memory, slices
from pumice.live.engine_thread import EngineThread
from pumice.live.kube.client import Page, WatchEvent
from pumice.live.kube.informer import Informer
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.kube.lease import Timing
from pumice.live.permissions import Detail
from pumice.live.service import LeaseLostError, Settings, serve
from testbed.proxy import Faults
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, fetch, node_of, pod
from tests.support.packages import install_classes

CONFIG = "actions: allocate\ntiers:\n- plugins: [{name: predicates}, {name: Slow}]\n"
IMPATIENT = Timing(lease=8, deadline=6, retry=0.5, stuck=2)


class Search:
    """A decision about the pod `slow`, which computes until the test lets it end."""

    def __init__(self, config):
        self.config, self.has_begun, self.may_end = str(config), threading.Event(), threading.Event()

    def run(self):
        self.has_begun.set()
        while not self.may_end.wait(0.001):
            sum(range(10_000))


@pytest.fixture
def search(tmp_path, monkeypatch):
    search = Search(tmp_path / "volcano.yaml")

    class Slow(Filter):
        reads = Reads.NODE_LABELS

        def ask(self, pod):
            return pod.name == "slow" or None

        def reject(self, ask, nodes):
            search.run()
            return {}

    install_classes(tmp_path, monkeypatch, Slow=Slow)
    (tmp_path / "volcano.yaml").write_text(CONFIG)
    yield search
    search.may_end.set()


def beside_a_leader(kubeconfig, settings, script):
    """Runs `script` on another thread, and gives it the leader's event loop and task."""

    async def lead():
        stop = asyncio.Event()
        serving = asyncio.create_task(serve(find_endpoint(str(kubeconfig)), settings, stop))
        try:
            await asyncio.to_thread(script, asyncio.get_running_loop(), serving)
        finally:
            stop.set()
            with suppress(LeaseLostError):
                await serving

    asyncio.run(lead())


def renewed_at(cluster):
    return cluster.get("Lease", "pumice", "pumice-system")["spec"]["renewTime"]


def test_pods_are_bound_and_probes_answered_during_a_long_decision(cluster, proxy, pumice_kubeconfig, search, port):
    cluster.create(node("n1", 3), pod("earlier"))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "pods/binding")

    def script(loop, serving):
        eventually(lambda: proxy.injected["server_error"])
        cluster.create(pod("slow"))
        eventually(search.has_begun.is_set)
        proxy.faults, before = Faults(), renewed_at(cluster)
        cluster.create(pod("later"))

        eventually(lambda: node_of(cluster, "earlier"))
        eventually(lambda: renewed_at(cluster) != before)
        assert (fetch(port, "/healthz")[0], fetch(port, "/readyz")[0]) == (200, 200)
        assert not node_of(cluster, "slow")

        search.may_end.set()
        eventually(lambda: node_of(cluster, "slow") and node_of(cluster, "later"))

    settings = Settings(config_files=(search.config,), listen=("127.0.0.1", port), timing=Timing(retry=0.5, stuck=600))
    beside_a_leader(pumice_kubeconfig, settings, script)


@pytest.mark.parametrize("stuck", ["a decision", "the event loop"])
def test_a_standby_takes_over_from_a_leader_that_is_stuck(cluster, pumice_kubeconfig, start_pumice, search, stuck):
    cluster.create(node("n1", 2), pod("before"))

    def script(loop, serving):
        eventually(lambda: node_of(cluster, "before"))
        await_log(start_pumice(), "standing by")
        if stuck == "the event loop":
            loop.call_soon_threadsafe(search.run)
        cluster.create(pod("slow"))
        try:
            eventually(search.has_begun.is_set)
            assert eventually(lambda: node_of(cluster, "slow")) == "n1"
        finally:
            if stuck == "the event loop":
                search.may_end.set()
        eventually(serving.done)
        assert isinstance(serving.exception(), LeaseLostError)

    beside_a_leader(pumice_kubeconfig, Settings(config_files=(search.config,), timing=IMPATIENT), script)


def test_a_stuck_leader_is_unhealthy_and_goes_on_if_no_other_has_led(cluster, pumice_kubeconfig, search, port, caplog):
    cluster.create(node("n1"), pod("slow"))

    def script(loop, serving):
        eventually(search.has_begun.is_set)
        eventually(lambda: fetch(port, "/healthz")[0] == 503)
        eventually(lambda: "the lease is not renewed" in caplog.text)
        since = loop.time()
        eventually(lambda: loop.time() > since + IMPATIENT.deadline + IMPATIENT.retry)

        search.may_end.set()

        assert eventually(lambda: serving.done() or node_of(cluster, "slow")) == "n1"
        eventually(lambda: fetch(port, "/healthz")[0] == 200)

    settings = Settings(config_files=(search.config,), listen=("127.0.0.1", port), timing=IMPATIENT)
    beside_a_leader(pumice_kubeconfig, settings, script)


@pytest.mark.parametrize("burst", ["a page of a list", "a batch of a watch"])
def test_a_burst_of_changes_is_applied_in_slices_and_never_during_a_step(monkeypatch, burst):
    raws = [Raw(json.dumps(node(f"n{index}")).encode()) for index in range(100)]
    is_listed, steps, seen = burst == "a page of a list", [], []
    monkeypatch.setattr(slices, "time", SimpleNamespace(monotonic=lambda: len(seen) / 1000))  # 1 ms for each change
    monkeypatch.setattr(engine_thread, "_SHORT_STEP_SECONDS", 0)

    async def pages(*_, **__):
        yield Page(raws if is_listed else [], "1")

    async def watch(*_, **__):
        yield [] if is_listed else [WatchEvent("ADDED", raw) for raw in raws]
        await asyncio.Event().wait()

    def step():
        before = len(seen)
        time.sleep(0.005)
        steps.append((before, len(seen)))

    async def follow():
        thread, client = EngineThread(), SimpleNamespace(pages=pages, watch=watch)
        nodes = Informer(client, NODE, Detail.FIELDS, lambda _, new: seen.append(new), lambda: None, gate=thread.idle)
        following = asyncio.create_task(nodes.follow())
        while not nodes.is_current:
            await thread.run(step)
            await asyncio.sleep(0)
        following.cancel()
        thread.stop()

    asyncio.run(follow())

    assert len(seen) == 100
    assert all(before == after for before, after in steps)
    assert len(set(steps)) >= 5


def test_what_survives_a_slow_collection_is_left_out_of_the_next_but_freed_in_the_end(monkeypatch):
    monkeypatch.setattr(memory, "time", SimpleNamespace(thread_time=count().__next__))
    cycle = Search("")
    cycle.itself, is_alive = cycle, weakref.ref(cycle)
    try:
        with memory.short_collections():
            gc.collect()
            del cycle
            gc.collect()
            assert is_alive()

            memory.collect_all()

            assert not is_alive()
    finally:
        gc.unfreeze()
