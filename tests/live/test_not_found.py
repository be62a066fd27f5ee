"""A proxy whose back end is away answers 404. That must not be taken to mean that a kind or an object has gone."""

import asyncio

import pytest

from pumice.api.kinds import QUEUE
from pumice.live.kube import informer
from pumice.live.kube.client import Client
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.permissions import Detail
from testbed.proxy import Faults
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import manifest, node
from tests.support.observing import await_log, fetch, placements, pod, why_waiting

LIMITED = manifest(QUEUE.api_version, "Queue", "small", spec={"capability": {"cpu": "1"}})
NO_QUEUES = Faults(not_found=1, only=lambda call: call.resource == "queues")


def limited_pod(name):
    return pod(name, annotations={"scheduling.volcano.sh/queue-name": "small"})


def test_a_queues_limit_holds_through_404s_at_the_start_and_later(cluster, proxy, start_pumice, port):
    def await_retries():
        seen = proxy.calls["list", "queues"] + proxy.calls["watch", "queues"]
        eventually(lambda: proxy.calls["list", "queues"] + proxy.calls["watch", "queues"] >= seen + 3)

    cluster.create(node("n1", 8), LIMITED, limited_pod("a"), limited_pod("b"))
    proxy.faults = NO_QUEUES
    process = start_pumice(f"--listen=127.0.0.1:{port}")
    await_log(process, "cannot follow a kind")
    assert not placements(cluster)

    proxy.faults = Faults()
    assert "small" in why_waiting(cluster, "b")

    proxy.faults = Faults(not_found=1)
    proxy.cut_watches()
    await_retries()
    proxy.faults = NO_QUEUES  # pods and nodes come back first
    cluster.create(limited_pod("c"))
    eventually(lambda: fetch(port, "/readyz") == (503, f"not in step with {QUEUE!r}\n"))
    proxy.faults = Faults()

    assert "small" in why_waiting(cluster, "c")
    assert placements(cluster) == {"a": "n1"}


def test_a_404_does_not_free_the_room_of_a_binding_in_doubt(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("a"), pod("b"))
    proxy.faults = Faults(lost_reply=1, watch_lag=3600, only=lambda call: call.name == "a" or call.verb == "watch")
    start_pumice()
    eventually(lambda: proxy.injected["lost_reply"])

    proxy.faults = Faults(not_found=1, only=lambda call: call.name == "a")
    eventually(lambda: proxy.injected["not_found"] >= 3)

    assert "Insufficient cpu" in why_waiting(cluster, "b")
    assert placements(cluster) == {"a": "n1"}


@pytest.mark.parametrize("command", ["snapshot", "explain", "queue list"])
def test_a_command_fails_rather_than_answer_without_a_kind(cluster, proxy, tmp_path, command):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(cluster.plane.kubeconfig.read_text().replace(f":{cluster.plane.port}", f":{proxy.port}"))
    proxy.faults = NO_QUEUES

    done = run(*command.split(), "--kubeconfig", kubeconfig)

    assert (done.status, done.stdout) == (1, "")
    assert "install the CRDs" not in done.stderr


def test_a_kind_that_had_objects_goes_only_after_discovery_has_long_left_it_out(
    cluster, proxy, pumice_kubeconfig, monkeypatch
):
    cluster.create(LIMITED)

    async def follow():
        async with Client(find_endpoint(str(pumice_kubeconfig))) as client:
            queues = informer.Informer(client, QUEUE, Detail.FIELDS, lambda *_: None, lambda: None)
            following = asyncio.create_task(queues.follow())
            await asyncio.to_thread(eventually, lambda: queues.is_current)
            proxy.faults = NO_QUEUES
            proxy.cut_watches()
            cluster.delete("CustomResourceDefinition", "queues.scheduling.volcano.sh")
            discovery = f"/apis/{QUEUE.api_version}"
            await asyncio.to_thread(eventually, lambda: "queues" not in str(cluster.plane.request("GET", discovery)))
            seen = proxy.injected["not_found"]
            await asyncio.to_thread(eventually, lambda: proxy.injected["not_found"] >= seen + 2)
            assert (list(queues.objects), queues.is_current) == (["small"], False)

            monkeypatch.setattr(informer, "_DOUBT_SECONDS", 0)
            await asyncio.to_thread(eventually, lambda: queues.is_current)
            assert not queues.objects
            following.cancel()

    asyncio.run(follow())
