"""A thin client of the API server. It hands on bytes, so that callers decode only what they read.

async with Client(find_endpoint(kubeconfig, context)) as client:
    nodes = [decode(NODE, raw) async for raw in client.list(NODE)]
    await client.request("PATCH", path_of(QUEUE, name="ml"), {"spec": {"weight": 2}}, MERGE_PATCH)
"""

from __future__ import annotations

import asyncio
import os
import random
import re
import socket
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from msgspec import Raw
from yarl import URL

from pumice.api.nesting import pruned
from pumice.api.objects import Kind
from pumice.api.wire import Json, Wire
from pumice.live.kube.auth import Auth, Credentials
from pumice.live.kube.direct import CONNECT_SECONDS, HANDSHAKES_AT_ONCE, Answer, DirectConnections, NotSentError
from pumice.live.kube.kubeconfig import Endpoint
from pumice.live.kube.proxy import proxy_for

_T = TypeVar("_T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
_PAGE_SIZE = 500
_REQUEST_SECONDS = 70.0  # the server gives up after 60
_MOST_RETRIES = 10
_LONGEST_PAUSE_SECONDS = 300.0  # whatever Retry-After says
_WATCH_SECONDS = (300, 600)
_SILENCE_SECONDS = 90.0  # a dead connection says nothing, while a live watch has a bookmark every minute
# The kernel notices sooner that the other end has gone: after 10 s of silence it asks three times, 5 s apart.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class ApiError(Exception):
    """A request failed. The status is 0 if there was no answer.

    `missing` is the resource, such as `pods`, of an object that the API server says does not exist. A 404 without it
    says nothing about any object: it is for a path that is not served, or from a proxy whose back end is away.
    """

    def __init__(
        self, status: int, message: str, *, retry_after: float | None = None, sent: bool = True, missing: str = ""
    ) -> None:
        super().__init__(message)
        self.status = status
        self.missing = missing
        self.retry_after = retry_after
        self.in_doubt = sent and (status in (0, 408) or status >= 500)  # the server may have acted on it all the same

    @property
    def is_passing(self) -> bool:
        """Whether the same request could succeed later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500 or (self.status == 404 and not self.missing)


class _Details(Wire, frozen=True):
    """The `details` of an error's Status."""

    kind: str = ""


class Status(Wire, frozen=True):
    """The API server's account of a failure."""

    code: int = 0
    message: str = ""
    details: _Details | None = None


class WatchEvent(Wire, frozen=True):
    """One line of a watch."""

    type: str
    object: Raw


class Page(NamedTuple):
    """One page of a list."""

    items: Sequence[Raw]  # each keeps the whole page in memory
    version: str


class _ListMetadata(Wire, frozen=True):
    """A list's `metadata`."""

    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class _List(Wire, frozen=True):
    """One page of a list."""

    metadata: _ListMetadata
    items: list[Raw] | None = None


_LISTS = msgspec.json.Decoder(_List)
_WATCH_EVENTS = msgspec.json.Decoder(WatchEvent)


def path_of(kind: Kind[Any], namespace: str = "", name: str = "", subresource: str = "") -> str:
    path = f"/apis/{kind.api_version}" if kind.group else "/api/v1"
    if namespace and kind.namespaced:
        path += f"/namespaces/{quote(namespace, safe='')}"
    path += f"/{kind.plural}/{quote(name, safe='')}" if name else f"/{kind.plural}"
    return f"{path}/{subresource}" if subresource else path


class _Connector(aiohttp.TCPConnector):
    """A pool of connections that opens only a few at a time."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._handshakes = asyncio.Semaphore(HANDSHAKES_AT_ONCE)

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        async with self._handshakes:
            return await super().connect(*arguments, **options)


class Client:
    """A client of one API server.

    An async context manager, for one event loop. Every failure of a request is an `ApiError`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._credentials = Credentials(endpoint)
        self._address = endpoint.server.server
        self._proxy = endpoint.server.proxy_url or proxy_for(self._address, os.environ)
        self._direct = DirectConnections(endpoint.server)
        self._served: dict[Kind[Any], Kind[Any]] = {}

    def served(self, kind: Kind[Any]) -> Kind[Any]:
        """For paths: the kind in the version that this server is known to have, which is the latest until a 404."""
        return self._served.get(kind, kind)

    def use_version(self, kind: Kind[Any], version: str) -> None:
        self._served[kind] = replace(kind, version=version)

    async def __aenter__(self) -> Self:
        """Raises `CredentialsError` if there are none to start with."""
        await self._credentials.current()
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, socket_factory=_probed_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "pumice", "Accept-Encoding": "identity"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._direct.close()
        await self._session.close()

    async def request(
        self, method: str, path: str, body: Json | None = None, content_type: str = JSON, *, accept: str = JSON
    ) -> bytes:
        """Waits and tries again for as long as the server asks for that, up to a point."""
        for _ in range(_MOST_RETRIES):
            try:
                return await self.attempt(method, path, body, content_type, accept=accept)
            except ApiError as error:
                if error.retry_after is None or (error.in_doubt and method != "GET"):
                    raise
                await asyncio.sleep(error.retry_after)
        return await self.attempt(method, path, body, content_type, accept=accept)

    async def attempt(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        content_type: str = JSON,
        *,
        accept: str = JSON,
        seconds: float = _REQUEST_SECONDS,
    ) -> bytes:
        """One request, which is not repeated."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        if data is not None and self._proxy is None and accept == JSON:
            auth = await self._credentials.current()
            try:
                answer = await self._direct.send(auth, method, path, content_type, data, seconds)
            except OSError as error:
                raise self._silence(error, sent=not isinstance(error, NotSentError)) from None
            if answer.status >= 300:
                raise self._refusal(auth, answer)
            return answer.body
        headers = {"Accept": accept} if body is None else {"Accept": accept, "Content-Type": content_type}
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        async with self._response(method, path, data, headers, timeout) as response:
            return await response.read()

    async def list(self, kind: Kind[Any], namespace: str = "", **query: str) -> AsyncIterator[bytes]:
        """The JSON of each object. The query may hold a `labelSelector` or a `fieldSelector`."""
        try:
            pages = deque([page async for page in self.pages(kind, namespace, query)])
        except ApiError as error:
            if error.status != 410:
                raise
            # The list outlasted its continue token, which one without pages cannot.
            pages = deque([page async for page in self.pages(kind, namespace, query, at_once=True)])
        while pages:
            for item in pages.popleft().items:
                yield bytes(item)

    async def pages(
        self,
        kind: Kind[Any],
        namespace: str,
        query: Mapping[str, str],
        *,
        metadata_only: bool = False,
        at_once: bool = False,
    ) -> AsyncIterator[Page]:
        """A list of what is there now. It is never served from a stale cache, as one at version 0 could be."""
        accept = _METADATA.format("List") if metadata_only else JSON
        served, limit = self.served(kind), 0 if at_once else _PAGE_SIZE
        more: dict[str, str] = {}
        while True:
            path = f"{path_of(served, namespace)}?{urlencode({**query, 'limit': limit, **more})}"
            try:
                page = _decoded(_LISTS.decode, await self.request("GET", path, accept=accept))
            except msgspec.DecodeError as error:
                raise ApiError(0, f"{self._address} did not answer with a list: {error}") from None
            items = page.items or []
            if served.version != kind.version:
                items = [_with_version(served, item) for item in items]
            yield Page(items, page.metadata.resource_version)
            if not page.metadata.more:
                return
            more = {"continue": page.metadata.more}

    async def watch(
        self, kind: Kind[Any], namespace: str, query: Mapping[str, str], version: str, *, metadata_only: bool = False
    ) -> AsyncGenerator[Sequence[WatchEvent], None]:
        """The changes after `version` in batches, until the server ends the watch. The first batch is empty."""
        seconds = random.randint(*_WATCH_SECONDS)
        options = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = f"{path_of(self.served(kind), namespace)}?{urlencode({**query, **options})}"
        headers = {"Accept": _METADATA.format("") if metadata_only else JSON}
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
        async with self._response("GET", path, None, headers, timeout) as response:
            yield ()
            rest = b""
            async for chunk in response.content.iter_any():
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                if lines:
                    yield _decoded(_WATCH_EVENTS.decode_lines, lines)

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, data: bytes | None, headers: Mapping[str, str], timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        auth = await self._credentials.current()
        try:
            async with self._session.request(
                method,
                URL(self._address + path, encoded=True),
                data=data,
                headers=(*auth.headers, *headers.items()),
                ssl=auth.tls,
                server_hostname=self.endpoint.server.tls_server_name or None,
                proxy=self._proxy,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    wait = response.headers.get("Retry-After", "")
                    raise self._refusal(auth, Answer(response.status, wait, await response.read()))
                yield response
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise self._silence(error, sent=not unsent) from None

    def _refusal(self, auth: Auth, answer: Answer) -> ApiError:
        status, wait, body = answer
        if status == 401:
            self._credentials.refused(auth)
        try:
            said = msgspec.json.decode(body, type=Status)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            said = Status(message=body[:200].decode(errors="replace").strip())
        pause = min(float(wait), _LONGEST_PAUSE_SECONDS) if wait.isdecimal() else None
        missing = said.details.kind if status == 404 and said.details else ""
        return ApiError(status, said.message or f"HTTP {status}", retry_after=pause, missing=missing)

    def _silence(self, error: Exception, *, sent: bool) -> ApiError:
        cause = re.sub(r" ssl:<[^>]*>", "", str(error))  # aiohttp shows where in memory its TLS settings are
        return ApiError(0, f"no answer from {self._address}: {cause or type(error).__name__}", sent=sent)


def _with_version(kind: Kind[Any], item: Raw) -> Raw:
    """The items of a built-in list do not say which version they are in."""
    return Raw(b'{"apiVersion":"%b",%b' % (kind.api_version.encode(), bytes(item)[1:]))


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):  # Linux and macOS name the first differently
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def _decoded(decode: Callable[[bytes], _T], data: bytes) -> _T:
    """One object that nests too deeply to decode must not hide the others of its kind."""
    try:
        return decode(data)
    except RecursionError:
        return decode(pruned(data))
