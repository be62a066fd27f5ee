"""`/healthz`, `/readyz` and `/metrics`. The first two are answered even during a long decision."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from pumice.live.configuration import Configuration
from pumice.live.driver import Driver
from pumice.live.exporter import Metrics, with_volcano_types

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serving(
    host: str,
    port: int,
    driver: Driver,
    configuration: Configuration,
    is_stuck: Callable[[], bool],
    *,
    names_workloads: bool,
) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    is_private = host in ("127.0.0.1", "::1", "localhost")  # any other address is open to every tenant's pods
    registry.register(Metrics(driver, configuration, names_workloads=names_workloads or is_private))
    ProcessCollector(registry=registry)

    async def health(_: web.Request) -> web.Response:
        if is_stuck():
            return web.Response(status=503, text=f"no progress for {driver.thread.stalled_seconds:.0f} seconds\n")
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        # A standby is ready too, or a rolling update would never go on.
        if behind := [repr(informer.kind) for informer in driver.informers if not informer.is_current]:
            return web.Response(status=503, text=f"not in step with {', '.join(behind)}\n")
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        await driver.thread.idle()
        return web.Response(body=with_volcano_types(generate_latest(registry)), headers={"Content-Type": _METRICS_TYPE})

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host or None, port).start()
        yield
    finally:
        await runner.cleanup()
