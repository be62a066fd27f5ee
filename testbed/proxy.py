"""A proxy in front of the API server that makes it misbehave, and counts what passes.

    with FaultProxy(plane, seed=1) as proxy:
        kubeconfig = plane.account_kubeconfig("pumice-system", "pumice", port=proxy.port)
        proxy.faults = Faults(lost_reply=0.2, only=lambda call: call.resource == "pods/binding")
        ...
        proxy.faults = Faults()
        assert proxy.writes["create", "pods/binding"] >= 8

The fate of a request depends on the seed, on its verb and path, and on how many like it came before; not on timing.
"""

import http.client
import queue
import random
import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Self
from urllib.parse import parse_qs, urlsplit

from testbed.control_plane import ControlPlane

_Headers = list[tuple[str, str]]

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PER_HOP = ("connection", "content-length", "transfer-encoding", "host")
_UPSTREAM_SECONDS = 700  # longer than any watch


@dataclass(frozen=True)
class Call:
    """A request in RBAC's words, such as create on pods/binding."""

    verb: str
    resource: str
    namespace: str = ""
    name: str = ""

    @property
    def is_write(self) -> bool:
        return self.verb in _VERBS.values()

    @classmethod
    def of(cls, method: str, target: str) -> Self:
        url = urlsplit(target)
        parts = url.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        namespace = ""
        if len(parts) > 2 and parts[0] == "namespaces":
            _, namespace, *parts = parts
        resource, name, subresource = [*parts, "", "", ""][:3]
        watching = parse_qs(url.query).get("watch", [""])[0] in ("1", "true")
        verb = _VERBS.get(method) or ("watch" if watching else "list" if resource and not name else "get")
        return cls(verb, f"{resource}/{subresource}" if subresource else resource, namespace, name)


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Chances from 0 to 1, and times in seconds."""

    throttle: float = 0  # 429 with Retry-After; nothing was done
    server_error: float = 0  # 500 or 503; nothing was done
    not_found: float = 0  # 404, as from an ingress whose back end is away; nothing was done
    late_error: float = 0  # 500 or 504, though the write went through
    lost_reply: float = 0  # the connection closes, though the write went through
    cut_watch: float = 0  # for each event: the connection closes in the middle of it
    delay: float = 0  # a request waits up to this long before it is passed on
    watch_lag: float = 0  # every event comes this late
    retry_after: int = 1
    only: Callable[[Call], bool] = lambda call: True


class FaultProxy:
    """A context manager. `faults` may be replaced at any time, and open watches follow."""

    def __init__(self, plane: ControlPlane, *, seed: int = 0) -> None:
        self.faults = Faults()
        self.seed = seed
        self.calls: Counter[tuple[str, str]] = Counter()  # by verb and resource, whatever became of them
        self.injected: Counter[str] = Counter()  # by the name of the fault
        self.forbidden: list[Call] = []  # what RBAC refused
        self._plane = plane
        self._lock = threading.Lock()
        self._attempts: Counter[Call] = Counter()
        self._clients: set[socket.socket] = set()
        self._watches: set[socket.socket] = set()

    def __enter__(self) -> Self:
        # With the API server's own certificate, a kubeconfig needs only another port.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self._plane.certificate, self._plane.certificate.with_suffix(".key"))
        self._server = _Server(("127.0.0.1", 0), self._serve)
        self.port: int = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._cut(self._clients | self._watches)

    @property
    def writes(self) -> Counter[tuple[str, str]]:
        """All but the renewals of a Lease, which go on for as long as a process leads."""
        with self._lock:
            writes = Counter({key: count for key, count in self.calls.items() if key[0] in _VERBS.values()})
        del writes["update", "leases"]
        return writes

    def cut_watches(self) -> None:
        """Closes every open watch without its proper end."""
        self._cut(self._watches)

    def _cut(self, connections: set[socket.socket]) -> None:
        for connection in connections.copy():
            _shut(connection)

    def _serve(self, plain: socket.socket, address: tuple[str, int], server: socketserver.BaseServer) -> None:
        # Either end may hang up at any moment, and the client then sees a closed connection.
        with suppress(OSError, http.client.HTTPException), self._tls.wrap_socket(plain, server_side=True) as client:
            self._clients.add(client)
            upstream = self._plane.connect(_UPSTREAM_SECONDS)
            try:
                _Exchange(self, upstream, client, address, server)
            finally:
                self._clients.discard(client)
                upstream.close()

    def _dice(self, call: Call) -> random.Random:
        with self._lock:
            self.calls[call.verb, call.resource] += 1
            self._attempts[call] += 1
            return random.Random(f"{self.seed} {call} {self._attempts[call]}")

    def _setting(self, fault: str, call: Call) -> float:
        faults = self.faults
        return getattr(faults, fault) if faults.only(call) else 0

    def _strikes(self, fault: str, call: Call, dice: random.Random) -> bool:
        if dice.random() >= self._setting(fault, call):
            return False
        with self._lock:
            self.injected[fault] += 1
        return True


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


class _Exchange(BaseHTTPRequestHandler):
    """The requests of one client connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, proxy: FaultProxy, upstream: http.client.HTTPConnection, *arguments) -> None:
        self._proxy, self._upstream = proxy, upstream
        super().__init__(*arguments)

    def log_message(self, *_: object) -> None:
        """Stays quiet, since the counters say what passed."""

    def _relay(self) -> None:
        proxy, call = self._proxy, Call.of(self.command, self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        dice = proxy._dice(call)
        time.sleep(dice.random() * proxy._setting("delay", call))
        if proxy._strikes("throttle", call, dice):
            return self._refuse(429, ("Retry-After", str(proxy.faults.retry_after)))
        if proxy._strikes("server_error", call, dice):
            return self._refuse(dice.choice((500, 503)))
        if proxy.faults.not_found and proxy._strikes("not_found", call, dice):
            return self._refuse(404)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_HOP}
        knows_its_roles = proxy._plane.is_ready
        self._upstream.request(self.command, self.path, body or None, headers)
        response = self._upstream.getresponse()
        passed_on = [(name, value) for name, value in response.getheaders() if name.lower() not in _PER_HOP]
        if call.verb == "watch" and response.status == 200:
            return self._stream(call, response, passed_on, dice)
        content = response.read()
        if (
            response.status == 403
            and knows_its_roles
            and any(words in content for words in (b"cannot " + call.verb.encode(), b"cannot set"))
        ):
            proxy.forbidden.append(call)
        if call.is_write and proxy._strikes("lost_reply", call, dice):
            self.close_connection = True
            return None
        if call.is_write and proxy._strikes("late_error", call, dice):
            return self._refuse(dice.choice((500, 504)))
        return self._answer(response.status, passed_on, content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def _stream(self, call: Call, response: http.client.HTTPResponse, headers: _Headers, dice: random.Random) -> None:
        proxy, source = self._proxy, self._upstream.sock
        events: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()
        reader = threading.Thread(target=_read_events, args=(response, events), daemon=True)
        reader.start()
        proxy._watches.update((self.connection, source))
        self.close_connection = True
        try:
            self._begin(200, [*headers, ("Transfer-Encoding", "chunked")])
            while event := events.get():
                arrived, line = event
                while (early := arrived + proxy._setting("watch_lag", call) - time.monotonic()) > 0:
                    time.sleep(min(early, 0.05))
                chunk = b"%x\r\n%b\r\n" % (len(line), line)
                if proxy._strikes("cut_watch", call, dice):
                    self.wfile.write(chunk[: len(chunk) // 2])
                    return
                self.wfile.write(chunk)
        finally:
            proxy._watches.difference_update((self.connection, source))
            _shut(source)
            reader.join()

    def _refuse(self, status: int, *headers: tuple[str, str]) -> None:
        self._answer(status, [("Content-Type", "text/plain"), *headers], b"a fault injected by the proxy\n")

    def _answer(self, status: int, headers: _Headers, content: bytes) -> None:
        self._begin(status, [*headers, ("Content-Length", str(len(content)))])
        self.wfile.write(content)

    def _begin(self, status: int, headers: _Headers) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()


def _read_events(response: http.client.HTTPResponse, events: queue.SimpleQueue[tuple[float, bytes] | None]) -> None:
    """Notes when each event came, so that a lag does not add up. An empty line is the watch's proper end."""
    with suppress(OSError, http.client.HTTPException):
        rest = b""
        while piece := response.read1():  # readline would take a broken connection for the proper end
            *lines, rest = (rest + piece).split(b"\n")
            for line in lines:
                events.put((time.monotonic(), line + b"\n"))
        events.put((time.monotonic(), b""))
    events.put(None)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        # Below TLS, so that it is safe while another thread reads.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
