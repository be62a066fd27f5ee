"""Polling Prometheus, or its adapter, for the load of the nodes. Nothing ever waits for it."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import aiohttp
import msgspec

from pumice.api.errors import FieldError
from pumice.api.load import Load, LoadSource, Measurement
from pumice.engine import Engine
from pumice.live.kube.client import ApiError, Client
from pumice.live.logs import about
from pumice.live.metrics.custom import node_loads

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_LARGEST_ANSWER_BYTES = 2**26
# `rate` divides by the whole period, so a node that is newer than that would look busy. The rate of its own clock is
# too low by the same factor. Where that is not collected, the divisor is 1.
_CPU = (
    '1 - avg by (instance) (rate(node_cpu_seconds_total{{mode="idle"}}[{0}s])) / '
    "(max by (instance) (rate(node_time_seconds[{0}s])) or group by (instance) (node_memory_MemTotal_bytes))"
)
# The total is taken as of now, which leaves out a node whose exporter has stopped answering.
_MEMORY = "1 - avg by (instance) (avg_over_time(node_memory_MemAvailable_bytes[{0}s]) / node_memory_MemTotal_bytes)"


class _Sample(msgspec.Struct):
    """One sample in Prometheus's answer."""

    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    """The `data` of Prometheus's answer."""

    result: list[_Sample]


class _Answer(msgspec.Struct):
    """Prometheus's answer to an instant query."""

    data: _Vector


class LoadPoller:
    """The poller of nodes' CPU and memory use.

    It polls the source that the latest engine names, if any, and sends Prometheus no credential of the cluster's.
    """

    def __init__(self, client: Client, deliver: Callable[[Measurement], None]) -> None:
        self._client = client
        self._deliver = deliver
        self._source: LoadSource | None = None
        self._latest: dict[int, Measurement] = {}
        self._source_changed = asyncio.Event()
        self._problem: str | None = None  # of the last poll

    def informed(self, engine: Engine) -> Engine:
        """Takes a new engine, and tells it what the last one knew."""
        if engine.load_source != self._source:
            self._source, self._latest = engine.load_source, {}
            self._source_changed.set()
        for measurement in self._latest.values():
            engine.measured(measurement)
        return engine

    async def follow(self) -> NoReturn:
        while True:
            self._source_changed.clear()
            if (source := self._source) is not None:
                self._note(await self._poll(source))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if source is None else source.interval_seconds):
                    await self._source_changed.wait()

    async def _poll(self, source: LoadSource) -> str:
        """Returns what went wrong."""
        try:
            # The adapter's rules fix one period, which has to do for all.
            taken, adapted = time.time(), {} if source.url else await node_loads(self._client)
            for period in source.periods_seconds:
                measurement = await measure(source, period) if source.url else Measurement(taken, period, adapted)
                if source != self._source:
                    return ""
                self._latest[period] = measurement
                self._deliver(measurement)
                if not measurement.by_node:
                    return (
                        "it has no current series of node_exporter's"
                        if source.url
                        else "its adapter has no current load"
                    )
        except aiohttp.InvalidURL:
            return "its address is not valid"
        except (aiohttp.ClientError, ApiError, FieldError, OSError, ValueError, msgspec.DecodeError) as error:
            return str(error) or type(error).__name__
        return ""

    def _note(self, problem: str) -> None:
        if problem and not self._problem:
            _log.warning("Prometheus gives no loads, and scheduling goes on without", extra=about(error=problem))
        elif not problem and self._problem != "":
            _log.info("Prometheus gives loads")
        self._problem = problem


async def measure(source: LoadSource, period_seconds: int) -> Measurement:
    """Two queries, however many nodes there are."""
    taken = time.time()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)) as session:
        cpu, memory = [await _query(session, source, each.format(period_seconds)) for each in (_CPU, _MEMORY)]
    return Measurement(taken, period_seconds, {name: Load(cpu[name], memory[name]) for name in cpu if name in memory})


async def _query(session: aiohttp.ClientSession, source: LoadSource, query: str) -> dict[str, float]:
    url = f"{source.url}/api/v1/query"
    async with session.get(url, params={"query": query}, ssl=not source.insecure, allow_redirects=False) as response:
        if response.status != 200:
            raise ValueError(f"it answered with status {response.status}")
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _LARGEST_ANSWER_BYTES:
                raise ValueError("it answered with more than 64 MiB")
    samples = msgspec.json.decode(body, type=_Answer).data.result
    values = {each.metric.get("instance", "").partition(":")[0]: float(each.value[1]) for each in samples}
    return {name: min(1.0, max(0.0, value)) for name, value in values.items() if math.isfinite(value)}
