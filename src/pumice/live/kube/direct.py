"""Writes on bare, kept connections.

Bindings are most of a scheduler's work. Sent through aiohttp, they take `benchmarks.live race` from a quarter to two
thirds more CPU a pod.
"""

from __future__ import annotations

import asyncio
import time
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httptools

from pumice.live.kube.auth import Auth
from pumice.live.kube.kubeconfig import Server

CONNECT_SECONDS = 10.0
HANDSHAKES_AT_ONCE = 8  # each takes some 3 ms of CPU, and all that are answered together hold the event loop

_IDLE_SECONDS = 15.0  # a load balancer may drop an older connection without a word


class NotSentError(OSError):
    """There was no connection, so the server has heard nothing."""


class Answer(NamedTuple):
    """An HTTP response."""

    status: int
    retry_after: str
    body: bytes


class DirectConnections:
    """A pool of HTTP/1.1 connections to the API server."""

    def __init__(self, server: Server) -> None:
        self._url = urlsplit(server.server)
        self._tls_name = server.tls_server_name or None
        self._idle: list[_Connection] = []
        self._handshakes = asyncio.Semaphore(HANDSHAKES_AT_ONCE)
        self._auth: Auth | None = None
        self._headers = ""

    async def send(self, auth: Auth, method: str, path: str, content_type: str, body: bytes, seconds: float) -> Answer:
        """`path` must be quoted. Raises `OSError` if no whole answer comes in time."""
        if auth is not self._auth:
            self._adopt(auth)
        head = (
            f"{method} {self._url.path}{path} HTTP/1.1\r\n{self._headers}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        deadline = time.monotonic() + seconds
        connection = self._kept() or await self._connect(auth, min(seconds, CONNECT_SECONDS))
        try:
            answer = await connection.exchange(head.encode() + body, deadline)
        except BaseException:
            connection.close()
            raise
        if auth is self._auth:
            self._idle.append(connection)
        else:
            connection.close()
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _adopt(self, auth: Auth) -> None:
        if self._auth is None or auth.tls is not self._auth.tls:
            self.close()
        fixed = ("Host", self._url.netloc.rpartition("@")[2]), ("User-Agent", "pumice"), ("Accept", "application/json")
        self._auth, self._headers = auth, "".join(f"{name}: {value}\r\n" for name, value in fixed + auth.headers)

    def _kept(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open and time.monotonic() - connection.last_used < _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    async def _connect(self, auth: Auth, seconds: float) -> _Connection:
        url, secure = self._url, self._url.scheme == "https"
        try:
            async with asyncio.timeout(seconds), self._handshakes:
                _, connection = await asyncio.get_running_loop().create_connection(
                    _Connection,
                    url.hostname or "",
                    url.port or (443 if secure else 80),
                    ssl=auth.tls if secure else None,
                    server_hostname=self._tls_name if secure else None,
                )
        except OSError as error:
            raise NotSentError(str(error) or "timed out") from None
        return connection


class _Connection(asyncio.Protocol):
    """One request at a time. The methods whose names begin with `on_` are called by the parser."""

    def __init__(self) -> None:
        self.is_open = True
        self.last_used = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None
        self._retry_after = ""
        self._body: list[bytes] = []

    async def exchange(self, request: bytes, deadline: float) -> Answer:
        self._answer, self._retry_after, self._body = self._loop.create_future(), "", []
        timer = self._loop.call_at(deadline, self._fail, "timed out")
        self._transport.write(request)
        try:
            return await self._answer
        finally:
            timer.cancel()
            self.last_used = time.monotonic()

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the answer is not HTTP")

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return  # the real answer follows
        if self._answer is None or self._answer.done():
            self.close()  # nobody asked for this one, so later answers could be taken for the wrong requests
            return
        self._answer.set_result(Answer(status, self._retry_after, b"".join(self._body)))
        if not self._parser.should_keep_alive():
            self.close()

    def _fail(self, reason: str) -> None:
        self.close()
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(ConnectionError(reason))
