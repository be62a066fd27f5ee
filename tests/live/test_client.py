"""The client by itself, with each form of credentials, against a real API server that trusts a test authority."""

import asyncio
import base64
import datetime
import json
import sys
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pumice.api.kinds import CONFIG_MAP, NODE
from pumice.live.kube.auth import CredentialsError
from pumice.live.kube.client import ApiError, Client, path_of
from pumice.live.kube.kubeconfig import find_endpoint
from testbed.control_plane import ControlPlane, free_ports
from testbed.proxy import FaultProxy, Faults
from tests.support.live import program

PEM = serialization.Encoding.PEM
EXEC_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = """
import json, os, pathlib
request, issued = json.loads(os.environ["KUBERNETES_EXEC_INFO"]), pathlib.Path(os.environ["ISSUED"])
assert request["spec"]["cluster"]["server"] and request["spec"]["cluster"]["certificate-authority-data"]
print(json.dumps({"apiVersion": request["apiVersion"], "status": json.loads(issued.read_text())}))
"""


def certify(name, signer=None):
    """A certificate and its key. Without a signer, it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    issuer, signing_key = (signer[0].subject, signer[1]) if signer else (subject, key)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=signer is None, path_length=None), critical=True)
    return builder.sign(signing_key, hashes.SHA256()), key


def as_text(certificate, key):
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(PEM).decode(), private.decode()


@pytest.fixture(scope="module")
def authority():
    return certify("authority")


@pytest.fixture(scope="module")
def plane(authority, tmp_path_factory):
    program("kube-apiserver")
    trusted = tmp_path_factory.mktemp("authority") / "ca.crt"
    trusted.write_text(as_text(*authority)[0])
    with ControlPlane(f"--client-ca-file={trusted}") as running:
        yield running


@pytest.fixture
def admin_token(plane):
    return json.loads(plane.kubeconfig.read_text())["users"][0]["user"]["token"]


@pytest.fixture
def client_for(plane, admin_token, tmp_path):
    def make(user=None, **cluster):
        document = json.loads(plane.kubeconfig.read_text())
        document["users"][0]["user"] = user or {"token": admin_token}
        document["clusters"][0]["cluster"] |= {name.replace("_", "-"): value for name, value in cluster.items()}
        (tmp_path / "kubeconfig").write_text(json.dumps(document))
        return Client(find_endpoint(str(tmp_path / "kubeconfig")))

    return make


def plugin_user(issued):
    plugin = {"apiVersion": EXEC_VERSION, "command": sys.executable, "args": ["-c", PLUGIN], "provideClusterInfo": True}
    return {"exec": plugin | {"env": [{"name": "ISSUED", "value": str(issued)}]}}


async def user_name(client):
    await client.request("GET", "/api")  # reads and writes go by different connections
    answer = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(answer)["status"]["userInfo"]["username"]


def who(client):
    async def ask():
        async with client:
            return await user_name(client)

    return asyncio.run(ask())


def names_across(client, rotate, later):
    """Who the client is after `rotate`, once that is `later`."""

    async def ask():
        async with client, asyncio.timeout(60):
            with suppress(ApiError):
                assert await user_name(client) != later
            rotate()
            while True:
                with suppress(ApiError):
                    if (name := await user_name(client)) == later:
                        return name
                await asyncio.sleep(0.1)

    return asyncio.run(ask())


def test_client_certificates_in_files_or_inline(client_for, authority, tmp_path):
    parts = dict(zip(("client-certificate", "client-key"), as_text(*certify("ada", authority)), strict=True))
    for name, text in parts.items():
        (tmp_path / name).write_text(text)
    inline = {f"{name}-data": base64.b64encode(text.encode()).decode() for name, text in parts.items()}

    assert who(client_for({name: name for name in parts})) == who(client_for(inline)) == "ada"


def test_impersonation(client_for, admin_token):
    assert who(client_for({"token": admin_token, "as": "ada", "as-groups": ["a", "b"]})) == "ada"


def test_a_token_file_is_read_again_after_a_refusal(client_for, admin_token, tmp_path):
    file = tmp_path / "token"
    file.write_text("expired")

    assert names_across(client_for({"tokenFile": "token"}), lambda: file.write_text(f"{admin_token}\n"), "admin")


def test_credentials_outlast_a_failure_to_renew_them(client_for, admin_token, tmp_path, caplog):
    issued = tmp_path / "issued"
    issued.write_text(json.dumps({"token": admin_token, "expirationTimestamp": "2020-01-01T00:00:00Z"}))

    async def names():
        async with client_for(plugin_user(issued)) as client, asyncio.timeout(60):
            issued.write_text("{}")
            while "cannot be renewed" not in caplog.text:
                await user_name(client)
                await asyncio.sleep(0.1)
            return await user_name(client)

    assert asyncio.run(names()) == "admin"


def test_a_plugin_is_run_again_when_its_certificate_expires(client_for, authority, admin_token, tmp_path):
    issued = tmp_path / "issued"

    def issue(name):
        certificate, key = as_text(*certify(name, authority))
        expiry = datetime.datetime.now(datetime.UTC).isoformat()
        issued.write_text(
            json.dumps({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": expiry})
        )

    issue("ada")

    assert names_across(client_for(plugin_user(issued)), lambda: issue("grace"), "grace")


def test_a_plugin_may_issue_a_token(client_for, admin_token, tmp_path):
    (tmp_path / "issued").write_text(json.dumps({"token": admin_token}))

    assert who(client_for(plugin_user(tmp_path / "issued"))) == "admin"


@pytest.mark.parametrize(
    ("plugin", "complaint"),
    [
        ({"command": "no-such-login", "installHint": "Get it."}, "no-such-login is not installed. Get it."),
        ({"command": "false"}, "false ended with status 1"),
        ({"command": "echo"}, "echo did not print an ExecCredential"),
    ],
)
def test_a_plugin_that_fails(client_for, plugin, complaint):
    with pytest.raises(CredentialsError, match=complaint):
        who(client_for({"exec": {"apiVersion": EXEC_VERSION} | plugin}))


@pytest.mark.parametrize("body", [None, {}], ids=["read", "write"])
def test_the_server_must_prove_its_name(client_for, body):
    async def call(client):
        async with client:
            return await client.request("POST" if body == {} else "GET", "/api", body)

    with pytest.raises(ApiError, match="certificate") as raised:
        asyncio.run(call(client_for(tls_server_name="other.test")))

    assert not raised.value.in_doubt
    assert "SSLContext" not in str(raised.value)
    assert who(client_for(tls_server_name="other.test", insecure_skip_tls_verify=True)) == "admin"


def test_a_proxy_url(client_for, plane):
    [port], tunnels = free_ports(1), []

    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def ask():
        server = await asyncio.start_server(tunnel, "127.0.0.1", port)
        async with client_for(proxy_url=f"http://127.0.0.1:{port}") as client:
            name = await user_name(client)
        server.close()
        return name

    assert asyncio.run(ask()) == "admin"
    assert tunnels[0] == [b"CONNECT", b"127.0.0.1:%d" % plane.port]


def test_a_list_goes_page_by_page_and_waits_when_throttled(client_for, plane):
    async def make_and_list(client):
        async with client:
            for index in range(501):
                await client.request("POST", path_of(CONFIG_MAP, "default"), {"metadata": {"name": f"c{index}"}})
            return {json.loads(raw)["metadata"]["name"] async for raw in client.list(CONFIG_MAP, "default")}

    with FaultProxy(plane) as proxy:
        proxy.faults = Faults(throttle=0.2, retry_after=0)
        names = asyncio.run(make_and_list(client_for(server=f"https://127.0.0.1:{proxy.port}")))

    assert len(names) == 501
    assert proxy.injected["throttle"]
    assert proxy.calls["list", "configmaps"] >= 2


def test_a_refusal_has_the_servers_words(client_for):
    async def get():
        async with client_for() as client:
            await client.request("GET", path_of(NODE, name="a b"))

    with pytest.raises(ApiError, match='nodes "a b" not found') as raised:
        asyncio.run(get())

    assert raised.value.status == 404
