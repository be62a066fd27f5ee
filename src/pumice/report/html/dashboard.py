"""The pages of `pumice run --dashboard`: read-only, and for this machine alone unless it is told otherwise."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web

from pumice.live.driver import Driver
from pumice.live.logs import about
from pumice.live.slices import in_slices
from pumice.report.history.live import SLICE_SECONDS, LiveHistory
from pumice.report.html.document import data, live_page

_log = logging.getLogger(__name__)

_FRESH_SECONDS = 1.0
_REST_PER_WORK = 20  # however many viewers there are, they get about a twentieth of the loop's time
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Dashboard(LiveHistory):
    """The web server of a live history. It answers to localhost, to addresses, and to the host names in `names`."""

    def __init__(self, host: str, port: int, names: Iterable[str], label: str) -> None:
        super().__init__()
        self._host, self._port, self._label = host, port, label
        self._names = {name.lower().removesuffix(".") for name in ("localhost", host, *names)}
        self._pieces: list[bytes] = []
        self._stale_at = 0.0
        self._making = asyncio.Lock()

    @asynccontextmanager
    async def attend(self, driver: Driver) -> AsyncIterator[None]:
        document, policy = live_page()

        async def page(_: web.Request) -> web.Response:
            headers = {**_HEADERS, "Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}
            return web.Response(body=document, content_type="text/html", charset="utf-8", headers=headers)

        async def history(request: web.Request) -> web.StreamResponse:
            return await self._send(request, await self._data(driver))

        @web.middleware
        async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
            if not self._is_ours(request.headers.get("Host", "")):
                return web.Response(status=403, text="This host name was not given to --dashboard-host.\n")
            return await handler(request)

        application = web.Application(middlewares=[guard])
        application.add_routes([web.get("/", page), web.get("/history.json", history, allow_head=False)])
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        writing = asyncio.create_task(self.follow(driver))
        try:
            site = web.TCPSite(runner, self._host, self._port)
            await site.start()
            _log.info("serving the dashboard", extra=about(url=site.name))
            yield
        finally:
            writing.cancel()
            await runner.cleanup()

    def _is_ours(self, host: str) -> bool:
        """Any site can point a name of its own at this port, and its script could then read the answers.

        It cannot do that with an address. The port is not looked at, since a forwarded one differs.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name.removesuffix(".") in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    async def _data(self, driver: Driver) -> list[bytes]:
        async with self._making:
            if time.monotonic() >= self._stale_at:
                began = time.thread_time()
                async with self.paused(driver, self._label) as run:
                    if run is None:
                        return []
                    more = {"live": True, "inStep": driver.is_current}
                    self._pieces = [piece async for piece in in_slices(data([run], more), SLICE_SECONDS)]
                self._stale_at = time.monotonic() + max(_FRESH_SECONDS, _REST_PER_WORK * (time.thread_time() - began))
            return self._pieces

    async def _send(self, request: web.Request, pieces: list[bytes]) -> web.StreamResponse:
        if not pieces:
            return web.Response(status=503, text="The cluster is still being read.\n", headers=_HEADERS)
        response = web.StreamResponse(headers={**_HEADERS, "Content-Type": "application/json"})
        response.content_length = sum(map(len, pieces))
        try:
            await response.prepare(request)
            async for piece in in_slices(pieces, SLICE_SECONDS):
                await response.write(piece)
        except ConnectionError:
            pass  # the tab was closed
        return response
