import asyncio
import json
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta, timezone

import aiohttp
import pytest

from pumice.api.load import LoadSource
from pumice.live.metrics.node_usage import measure
from testbed.prometheus import prometheus
from tests.support.configs import volcano
from tests.support.live import eventually, program
from tests.support.manifests import node
from tests.support.observing import await_log, node_of, pod


def loads_at(url):
    with suppress(aiohttp.ClientError, ValueError):  # while it starts
        return asyncio.run(measure(LoadSource(url, (600,)), 600)).by_node
    return {}


def configured(tmp_path, config):
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps(config))
    return "--config", path


def test_usage_follows_a_real_prometheus_and_outlives_it(cluster, start_pumice, tmp_path):
    program("prometheus")
    loads = {"busy": (1.0, 0.25), "full": (0.0, 0.9), "quiet": (0.0, 0.5)}
    cluster.create(*(node(name) for name in loads))
    with ExitStack() as stack:
        url = stack.enter_context(prometheus(loads))
        eventually(lambda: loads_at(url) == {name: pytest.approx(load, abs=0.05) for name, load in loads.items()})

        config = volcano("predicates", "usage", metrics={"address": url, "interval": "1s"})
        process = start_pumice(*configured(tmp_path, config))
        await_log(process, "Prometheus gives loads")
        cluster.create(pod("first", cpu=3), pod("second", cpu=3))
        assert eventually(lambda: node_of(cluster, "first")) == "quiet"
        assert (
            "a CPU load above"
            in eventually(lambda: cluster.get("Pod", "second")["status"].get("conditions"))[0]["message"]
        )

        del loads["full"]
        assert eventually(lambda: node_of(cluster, "second")) == "full"

    await_log(process, "Prometheus gives no loads")
    cluster.create(pod("third"))
    assert eventually(lambda: node_of(cluster, "third"))


def test_a_zone_goes_by_the_local_time_of_the_scheduler(cluster, start_pumice, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    hour = datetime.now(timezone(timedelta(hours=9))).hour
    hours = {"local": hour, "utc": hour - 9}
    windows = {f"tdm.revocable-zone.{zone}": f"{(at - 1) % 24}:00-{(at + 2) % 24}:00" for zone, at in hours.items()}
    guest = pod("guest", annotations={"volcano.sh/preemptable": "true"})
    stayer = pod("stayer", annotations={"volcano.sh/preemptable": "true"}, nodeName="utc")
    cluster.create(*(node(zone, labels={"volcano.sh/revocable-zone": zone}) for zone in hours), guest, stayer)

    config = volcano("predicates", {"name": "tdm", "arguments": windows}, actions="allocate, shuffle")
    start_pumice(*configured(tmp_path, config))

    assert eventually(lambda: node_of(cluster, "guest")) == "local"
    assert eventually(lambda: cluster.get("Pod", "stayer")["metadata"].get("deletionTimestamp"))
