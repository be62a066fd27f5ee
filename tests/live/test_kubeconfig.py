import asyncio
import json
import os
import subprocess
import sys

import pytest

from pumice.api.errors import InputError
from pumice.live.kube import auth as credentials
from pumice.live.kube.kubeconfig import Endpoint, Server, User, find_endpoint, in_cluster
from pumice.live.kube.proxy import proxy_for


def write(path, *, current="main", cluster=None, user=None, namespace=None):
    context = {"cluster": "c", "user": "u", "namespace": namespace}
    document = {
        "current-context": current,
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443"} | (cluster or {})}],
        "users": [{"name": "u", "user": user or {}}, {"name": "unused", "user": {"token": 5}}],
        "contexts": [{"name": current or "main", "context": context}],
    }
    path.write_text(json.dumps(document))
    return str(path)


def test_the_first_file_to_set_a_name_wins(tmp_path):
    first = write(tmp_path / "first", current="", user={"token": "first"})
    second = write(tmp_path / "second", current="other", user={"token": "second"}, namespace="ml")
    environment = {"KUBECONFIG": f"{tmp_path / 'absent'}:{first}:{second}"}

    endpoint = find_endpoint(environment=environment)

    assert (endpoint.user.token, endpoint.namespace) == ("first", "ml")
    assert find_endpoint(context="main", environment=environment).namespace == "default"


def test_paths_are_relative_to_the_file(tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "bin/login"}
    user = {"tokenFile": "token", "client-key": "/keys/key", "exec": plugin}

    endpoint = find_endpoint(write(tmp_path / "config", cluster={"certificate-authority": "ca.crt"}, user=user))

    assert endpoint.server.certificate_authority == f"{tmp_path}/ca.crt"
    assert (endpoint.user.token_file, endpoint.user.client_key) == (f"{tmp_path}/token", "/keys/key")
    assert endpoint.user.exec.command == f"{tmp_path}/bin/login"


@pytest.mark.parametrize(("host", "server"), [("127.0.0.1", "https://127.0.0.1:443"), ("::1", "https://[::1]:443")])
def test_in_a_pod(tmp_path, host, server):
    (tmp_path / "namespace").write_text("pumice-system\n")

    endpoint = in_cluster({"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": "443"}, tmp_path)

    assert (endpoint.server.server, endpoint.namespace) == (server, "pumice-system")
    assert endpoint.user.token_file == f"{tmp_path}/token"


@pytest.mark.parametrize(
    ("fields", "context", "complaint"),
    [
        ({"current": ""}, None, "current-context: is not set: give --context"),
        ({}, "prod", "contexts: has no context 'prod' (it has 'main')"),
        ({"cluster": {"server": ""}}, None, "cluster 'c': server: expected an http:// or https:// address"),
        ({"cluster": {"proxy-url": "socks5://127.0.0.1:1"}}, None, "cluster 'c': proxy-url: expected an http://"),
        ({"user": {"auth-provider": {"name": "gcp"}}}, None, "user 'u': auth-provider: is not supported"),
        ({"user": {"token": 123456}}, None, "user 'u': token: expected a string"),
    ],
)
def test_a_fault_is_named_and_no_secret_is_shown(tmp_path, fields, context, complaint):
    path = write(tmp_path / "config", **fields)

    with pytest.raises(InputError) as raised:
        find_endpoint(path, context)

    assert str(raised.value).startswith(f"{path}: {complaint}")
    assert "123456" not in str(raised.value)


def test_credentials_that_are_read_again_stay_the_same_object_until_they_change(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "_SHORTEST_LIFE_SECONDS", 0)
    token = tmp_path / "token"
    source = credentials.Credentials(Endpoint(Server(), User(token_file=str(token)), "default", "test"))

    async def auth_for(text):
        token.write_text(text)
        return await source.current()

    first, again, rotated = (asyncio.run(auth_for(text)) for text in ("a", "a", "b"))

    assert first is again
    assert rotated.headers == (("Authorization", "Bearer b"),)


@pytest.mark.parametrize(
    ("server", "exempt", "not_exempt"),
    [
        ("10.96.0.1:443", "other.test, 10.96.0.0/12", "10.0.0.0/16,.0.1"),
        ("10.96.0.1", "10.96.0.1:443", "10.96.0.1:80"),
        ("[fd00::1]:6443", "fd00::/8", "fe00::/8"),
        ("[fd00::1]:6443", "[fd00::1]:6443", "[fd00::1]:443"),
        ("api.corp.test", "*.corp.test", "*.api.corp.test"),
        ("api.corp.test", "CORP.test", "orp.test,,"),
        ("corp.test:6443", "corp.test:6443", ".corp.test,corp.test:443"),
        ("corp.test", "*", ""),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, exempt, not_exempt):
    environment = {"HTTPS_PROXY": "proxy.test:3128"}

    assert proxy_for(f"https://{server}", environment | {"no_proxy": exempt}) is None
    assert proxy_for(f"https://{server}", environment | {"NO_PROXY": not_exempt}) == "http://proxy.test:3128"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "[::1]"])
def test_loopback_needs_no_proxy(host):
    assert proxy_for(f"https://{host}:6443", {"HTTPS_PROXY": "proxy.test"}) is None


ASKING_PLUGIN = """
import json, os
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
token = input() if request["spec"]["interactive"] else "unasked"
print(json.dumps({"apiVersion": request["apiVersion"], "status": {"token": token}}))
"""
SIGN_IN = """
import asyncio, sys
from pumice.live.kube import auth, kubeconfig
print(asyncio.run(auth.Credentials(kubeconfig.find_endpoint(sys.argv[1])).current()).headers)
"""


@pytest.mark.parametrize(
    ("mode", "has_terminal", "outcome"),
    [
        ("IfAvailable", True, "Bearer typed"),
        ("Never", True, "Bearer unasked"),
        ("Always", False, "standard input is not a terminal"),
    ],
)
def test_a_plugin_may_ask_at_the_terminal(tmp_path, mode, has_terminal, outcome):
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", ASKING_PLUGIN], "interactiveMode": mode}
    command = [sys.executable, "-c", SIGN_IN, write(tmp_path / "config", user={"exec": plugin})]
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:
        keys.write(b"typed\n")
        result = subprocess.run(command, stdin=stdin if has_terminal else subprocess.DEVNULL, capture_output=True)

    assert outcome.encode() in result.stdout + result.stderr
