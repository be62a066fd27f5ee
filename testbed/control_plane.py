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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from testbed.binaries import SetupError, binary

SERVICE_RANGE = "10.0.0.0/16"
_START_SECONDS = 120
_IDLE_SECONDS = 30  # the server closes connections that are idle for longer
_TOKEN_SECONDS = 7 * 24 * 3600
# Nodes here send no heartbeats, for which this controller would taint them.
_CONTROLLERS = "*,-node-lifecycle-controller"


class ApiError(Exception):
    def __init__(self, status: int, body: str) -> None:
        self.status = status
        self.message = json.loads(body).get("message", body) if body.startswith("{") else body
        super().__init__(f"{status}: {self.message[:600]}")


REQUEST_ERRORS = (OSError, http.client.HTTPException, ApiError)


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class ControlPlane:
    """A context manager. Every process that it started ends with the block, and its folder is removed."""

    address = "127.0.0.1"
    # Nothing could reach its Service. No controller makes service accounts, or lifts the taint from a new node.
    _node_flags: tuple[str, ...] = (
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    )

    def __init__(self, *apiserver_flags: str) -> None:
        self.is_ready = False  # until then the API server may not have read its roles, and refuses everyone
        self._flags = apiserver_flags
        self._token = secrets.token_hex(16)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._thread = threading.local()

    def __enter__(self) -> Self:
        # etcd syncs every write, which a disk would make the slowest part of any measurement.
        memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
        self.folder = Path(tempfile.mkdtemp(prefix="pumice-testbed-", dir=memory))
        self.certificate = self.folder / "certs" / "apiserver.crt"
        try:
            self._start_etcd()
            self.start_api_server()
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

    def end(self, process: subprocess.Popen[bytes]) -> None:
        """Kills a process that `spawn` started."""
        process.kill()
        process.wait()
        self._processes.remove(process)

    def start_api_server(self) -> None:
        self._api_server = self.spawn(
            binary("kube-apiserver"),
            f"--etcd-servers={self._etcd}",
            "--cert-dir=certs",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            *self._node_flags,
            *self._flags,
        )
        paths = ("/readyz", "/api/v1/namespaces/default")
        self._await(self._api_server, lambda: all(self.request("GET", path) for path in paths))
        self.is_ready = True

    def stop_api_server(self) -> None:
        """As a crash would. etcd keeps the objects."""
        self.is_ready = False
        self.end(self._api_server)
        self._thread = threading.local()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def start_controller_manager(self, controllers: str = _CONTROLLERS, *flags: str) -> subprocess.Popen[bytes]:
        """Returns once it collects garbage. It is slow to notice a new CRD, so install those first."""
        process = self.spawn(
            binary("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={controllers},garbage-collector-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            *flags,
        )
        path = "/api/v1/namespaces/kube-system/configmaps"
        nobody = {"apiVersion": "v1", "kind": "ConfigMap", "name": "nobody", "uid": "nobody"}
        orphan = self.request("POST", path, {"metadata": {"generateName": "orphan-", "ownerReferences": [nobody]}})
        search = f"{path}?fieldSelector=metadata.name%3D{orphan['metadata']['name']}"
        self._await(process, lambda: not self.request("GET", search)["items"])
        return process

    def kubectl(self, *arguments: str, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        """As an administrator. The caller looks at the exit status."""
        command = [binary("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        return subprocess.run([*command, *arguments], input=stdin or "", capture_output=True, text=True, timeout=120)

    def account_kubeconfig(self, namespace: str, name: str, *, port: int | None = None) -> Path:
        """A kubeconfig with a real token of a ServiceAccount. `port` is that of a proxy to go through."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}})["status"]["token"]
        return self._write_kubeconfig(f"kubeconfig-{namespace}-{name}-{port or self.port}", token, port, namespace)

    def request(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Any:
        """One call, on a connection that is kept for each thread."""
        kept, now = self._thread, time.monotonic()
        if getattr(kept, "connection", None) is None or now - kept.used > _IDLE_SECONDS:
            kept.connection = self.connect(timeout=120)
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
        connection = self.connect(timeout)
        connection.request("GET", path, headers=self._headers({"Accept": accept}))
        response = connection.getresponse()
        if response.status >= 400:
            raise ApiError(response.status, response.read().decode())
        return response

    def connect(self, timeout: float) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the server's own certificate lacks optional extensions
        return http.client.HTTPSConnection(self.address, self.port, context=context, timeout=timeout)

    def _headers(self, more: dict[str, str]) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"} | more

    def _start_etcd(self) -> None:
        self.port, *etcd_ports = free_ports(3)
        client, peer = (f"http://127.0.0.1:{port}" for port in etcd_ports)
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        (self.folder / "accounts.key").write_bytes(pem)
        (self.folder / "tokens.csv").write_text(f'{self._token},admin,1,"system:masters"\n')
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self._token)
        self._etcd = client
        self.spawn(
            binary("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )

    def _write_kubeconfig(self, name: str, token: str, port: int | None = None, namespace: str = "default") -> Path:
        server = f"https://{self.address}:{port or self.port}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        context = {"cluster": "testbed", "user": "testbed", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": context}],
        }
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_text(json.dumps(document))
        return path

    def _await(self, process: subprocess.Popen[bytes], ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and process.poll() is None:
            with suppress(*REQUEST_ERRORS):
                if ready():
                    return
            time.sleep(0.1)
        logs = "\n".join(f"{log.name}:\n{log.read_text()[-1500:]}" for log in sorted(self.folder.glob("*.log")))
        raise SetupError(f"{Path(process.args[0]).name} did not start\n{logs}")
