"""`prometheus_adaptor`, against a stand-in for the API server's custom metrics."""

import asyncio
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

from pumice.api.times import format_time
from pumice.live.kube.client import Client
from pumice.live.kube.kubeconfig import Endpoint, Server, User
from pumice.live.metrics.node_usage import LoadPoller
from tests.support.configs import policy_of, volcano
from tests.support.driver import Driver
from tests.support.manifests import node, pod

CONFIG = volcano("predicates", "usage", metrics={"type": "prometheus_adaptor"})


def listing(values, age=0):
    stamp = format_time(time.time() - age)
    items = [
        {"describedObject": {"kind": "Node", "name": n}, "timestamp": stamp, "value": v} for n, v in values.items()
    ]
    return {"kind": "MetricValueList", "items": items}


def placed_after_a_poll(caplog, cpu, memory, version="v1beta1"):
    driver = Driver(node("n1"), node("n2"), node("n3"), policy=policy_of(CONFIG))
    driver.now = time.time()
    answers = {"node_cpu_usage_avg": cpu, "node_memory_usage_avg": memory}

    async def serve(request):
        answer = answers[request.match_info["metric"]]
        return web.Response(status=answer) if isinstance(answer, int) else web.json_response(answer)

    async def poll():
        application = web.Application()
        application.router.add_get(f"/apis/custom.metrics.k8s.io/{version}/nodes/*/{{metric}}", serve)
        async with (
            asyncio.timeout(20),
            Loopback(application, host="127.0.0.1") as server,
            Client(Endpoint(Server(f"http://127.0.0.1:{server.port}"), User(), "default", "test")) as client,
        ):
            poller = LoadPoller(client, driver.engine.measured)
            poller.informed(driver.engine)
            following = asyncio.create_task(poller.follow())
            while "Prometheus gives" not in caplog.text and not following.done():
                await asyncio.sleep(0.01)
            assert following.cancel()

    caplog.set_level("INFO", "pumice.live.metrics.node_usage")
    asyncio.run(poll())
    driver.apply(pod("p"))
    return driver.settle()["p"]


CPU, MEMORY = {"n1": "900m", "n2": "0", "n3": "500m"}, {"n1": "100m", "n2": "1", "n3": "500m"}


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_pod_avoids_the_nodes_that_the_adapter_says_are_busy(caplog, version):
    assert placed_after_a_poll(caplog, listing(CPU), listing(MEMORY), version) == "n3"


@pytest.mark.parametrize(
    "cpu",
    [403, 404, 503, [], listing(CPU, age=301), listing({"n1": "much"})],
    ids=["forbidden", "absent", "down", "the wrong shape", "stale", "not a quantity"],
)
def test_scheduling_goes_on_without_an_adapter_that_is_of_no_use(caplog, cpu):
    assert placed_after_a_poll(caplog, cpu, listing(MEMORY)) == "n1"
    assert "gives no loads" in caplog.text
