"""The load of the nodes, from the custom metrics API that prometheus-adapter serves."""

from __future__ import annotations

import time

import msgspec

from pumice.api.load import STALE_SECONDS, Load
from pumice.api.quantity import Quantity, millis
from pumice.api.times import parse_time
from pumice.api.wire import Wire
from pumice.live.kube.client import ApiError, Client
from pumice.live.permissions import LOAD_METRICS, NODE_METRICS


class _Described(Wire, frozen=True):
    """The object that a custom metric describes."""

    name: str


class _Value(Wire, frozen=True):
    """A MetricValue of the custom metrics API."""

    described_object: _Described
    timestamp: str
    value: Quantity


class _Values(Wire, frozen=True):
    """A MetricValueList of the custom metrics API."""

    items: list[_Value] | None = None


async def node_loads(client: Client) -> dict[str, Load]:
    """Two requests, however many nodes there are."""
    cpu, memory = [await _read(client, metric) for metric in LOAD_METRICS]
    return {name: Load(cpu[name], memory[name]) for name in cpu if name in memory}


async def _read(client: Client, metric: str) -> dict[str, float]:
    try:
        body = await client.attempt("GET", f"/apis/{NODE_METRICS.api_version}/nodes/*/{metric}")
    except ApiError as error:
        if error.status != 404:
            raise
        # An adapter may be registered for either version.
        body = await client.attempt("GET", f"/apis/{NODE_METRICS.group}/v1beta2/nodes/*/{metric}")
    oldest = time.time() - STALE_SECONDS
    return {
        each.described_object.name: min(1.0, max(0.0, millis(each.value) / 1000))
        for each in msgspec.json.decode(body, type=_Values).items or ()
        if parse_time(each.timestamp) > oldest
    }
