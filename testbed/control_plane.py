"""A throw-away etcd and kube-apiserver, with no kubelets."""

import http.client
import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from testbed.binaries import SetupError, binary

_START_SECONDS = 120
_IDLE_SECONDS = 30  # the server closes connections that are idle for longer


class ApiError(Exception):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"{status}: {body[:600]}")
        self.status = status


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class ControlPlane:
    """A context manager. Every process that it started ends with the block, and its folder is removed."""

    def __init__(self, *apiserver_flags: str) -> None:
        self._flags = apiserver_flags
        self._token = secrets.token_hex(16)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._thread = threading.local()

    def __enter__(self) -> Self:
        # etcd syncs every write, which a disk would make the slowest part of any measurement.
        memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
        self.folder = Path(tempfile.mkdtemp(prefix="pumice-testbed-", dir=memory))
        self.kubeconfig = self.folder / "kubeconfig"
        self._certificate = self.folder / "certs" / "apiserver.crt"
        try:
            self._start()
            self._await_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        """Starts a program in `folder`, where its output goes to NAME.log."""
        with open(self.folder / f"{Path(program).name}.log", "ab") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log, cwd=self.folder)
        self._processes.append(process)
        return process

    def request(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Any:
        """One call, on a connection that is kept for each thread."""
        kept, now = self._thread, time.monotonic()
        if getattr(kept, "connection", None) is None or now - kept.used > _IDLE_SECONDS:
            kept.connection = self._connect(timeout=120)
        kept.used = now
        try:
            headers = self._headers({"Content-Type": content_type})
            kept.connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = kept.connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException):
            kept.connection = None
            raise
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text) if text.startswith("{") else text

    def stream(self, path: str, *, timeout: float, accept: str = "application/json") -> http.client.HTTPResponse:
        """A response to read line by line, such as a watch."""
        connection = self._connect(timeout)
        connection.request("GET", path, headers=self._headers({"Accept": accept}))
        response = connection.getresponse()
        if response.status >= 400:
            raise ApiError(response.status, response.read().decode())
        return response

    def _headers(self, more: dict[str, str]) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"} | more

    def _connect(self, timeout: float) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self._certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the server's own certificate lacks optional extensions
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=timeout)

    def _start(self) -> None:
        self.port, *etcd_ports = free_ports(3)
        client, peer = (f"http://127.0.0.1:{port}" for port in etcd_ports)
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        (self.folder / "accounts.key").write_bytes(pem)
        (self.folder / "tokens.csv").write_text(f'{self._token},admin,1,"system:masters"\n')
        self.kubeconfig.write_text(json.dumps(self._kubeconfig()))
        self.spawn(
            binary("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.spawn(
            binary("kube-apiserver"),
            f"--etcd-servers={client}",
            "--cert-dir=certs",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/16",
            # No controller runs to make service accounts, or to lift the taint from a new node.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        )

    def _kubeconfig(self) -> dict[str, Any]:
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self._certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "admin"}}],
        }

    def _await_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and all(process.poll() is None for process in self._processes):
            try:
                self.request("GET", "/readyz")
                self.request("GET", "/api/v1/namespaces/default")
            except (OSError, http.client.HTTPException, ApiError):
                time.sleep(0.2)
            else:
                return
        logs = "\n".join(f"{log.name}:\n{log.read_text()[-1500:]}" for log in sorted(self.folder.glob("*.log")))
        raise SetupError(f"the API server did not start\n{logs}")
