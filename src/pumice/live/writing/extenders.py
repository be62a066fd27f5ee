"""Calls to extenders."""

from __future__ import annotations

import asyncio
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import msgspec

from pumice.api.effects import Answer, Call
from pumice.api.extender import Tls
from pumice.live.kube.auth import tls_context

_LARGEST_ANSWER_BYTES = 2**30
_CERTIFICATE_SECONDS = 60  # how long until the files are read again, since certificates are rotated


class ExtenderClient:
    """An HTTP client for extenders. It sends no credential of the cluster's, and follows no redirect."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._contexts: dict[Tls, tuple[float, list[bytes], ssl.SSLContext]] = {}

    async def call(self, call: Call) -> Answer:
        service = call.service
        try:
            async with asyncio.timeout(service.timeout_seconds):
                return await self._post(call)
        except TimeoutError:
            return Answer(error=f"{call.verb} did not answer within {service.timeout_seconds:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Answer(error=f"{call.verb} failed: {str(error) or type(error).__name__}")

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _post(self, call: Call) -> Answer:
        if self._session is None:
            connector, no_timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
            self._session = aiohttp.ClientSession(
                connector=connector, timeout=no_timeout, cookie_jar=aiohttp.DummyCookieJar()
            )
        service = call.service
        is_secure = service.url.lower().startswith("https:")
        async with self._session.post(
            f"{service.url}/{call.verb}",
            data=aiohttp.BytesPayload(memoryview(msgspec.json.encode(call.body)), content_type="application/json"),
            ssl=await self._context(service.tls) if is_secure else True,
            server_hostname=service.tls.server_name if is_secure and service.tls.server_name else None,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                return Answer(error=f"{call.verb} answered with status {response.status}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _LARGEST_ANSWER_BYTES:
                    return Answer(error=f"{call.verb} answered with more than 1 GiB")
            return Answer(bytes(body))

    async def _context(self, tls: Tls) -> ssl.SSLContext:
        known = self._contexts.get(tls)
        if known is None or time.monotonic() > known[0]:
            parts = await asyncio.to_thread(_certificates, tls)
            if known is not None and known[1] == parts:
                context = known[2]  # the same object, so that connections are kept
            else:
                context = await asyncio.to_thread(tls_context, *parts, verify=not tls.insecure)
            known = self._contexts[tls] = time.monotonic() + _CERTIFICATE_SECONDS, parts, context
        return known[2]


def _certificates(tls: Tls) -> list[bytes]:
    sources = (tls.ca_data, tls.ca_file), (tls.cert_data, tls.cert_file), (tls.key_data, tls.key_file)
    return [data or (Path(path).read_bytes() if path else b"") for data, path in sources]


@contextmanager
def blocking_calls() -> Iterator[Callable[[Call], Answer]]:
    """For the commands that have no event loop."""
    extender_client = ExtenderClient()
    with asyncio.Runner() as runner:
        try:
            yield lambda call: runner.run(extender_client.call(call))
        finally:
            runner.run(extender_client.close())
