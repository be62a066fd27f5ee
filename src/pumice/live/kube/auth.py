"""What each request carries to prove who we are, kept fresh as tokens and certificates rotate."""

from __future__ import annotations

import asyncio
import base64
import codecs
import logging
import math
import os
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from pumice.api.errors import FieldError, InputError
from pumice.api.manifests.files import read_utf8
from pumice.api.times import parse_time
from pumice.api.wire import Json, Wire, read
from pumice.live.kube.kubeconfig import Endpoint, Plugin, Server, User
from pumice.live.logs import about

_log = logging.getLogger(__name__)

_REREAD_SECONDS = 60
_RETRY_SECONDS = 5
_EXPIRY_MARGIN_SECONDS = 10
_SHORTEST_LIFE_SECONDS = 1  # so that a server that refuses everything does not have a plugin run for each request
_PLUGIN_SECONDS = 120
_LARGEST_FILE_MIB = 16


class CredentialsError(Exception):
    """A file cannot be read, or a plugin has failed."""


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Auth:
    """The headers and TLS settings with which a request is made."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext  # the same object for as long as the certificates are, so that connections are kept


class _Issued(Wire, frozen=True):
    """The token or certificate that a credential plugin issued."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _ExecCredential(Wire, frozen=True):
    """What a credential plugin prints."""

    api_version: str = ""
    status: _Issued = _Issued()


class Credentials:
    """The source of an endpoint's `Auth`, which renews it when it expires or is refused."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = asyncio.Lock()
        self._auth: Auth | None = None
        self._certificates = (b"", b"", b"")
        self._loaded = self._expires = -math.inf

    async def current(self) -> Auth:
        if time.monotonic() >= self._expires:
            async with self._lock:
                if time.monotonic() >= self._expires:
                    life = await self._renew()
                    self._loaded = time.monotonic()
                    self._expires = self._loaded + max(life, _SHORTEST_LIFE_SECONDS)
        assert self._auth is not None
        return self._auth

    def refused(self, auth: Auth) -> None:
        """The server answered 401."""
        if auth is self._auth:
            self._expires = min(self._expires, self._loaded + _SHORTEST_LIFE_SECONDS)

    async def _renew(self) -> float:
        try:
            auth, life = await asyncio.to_thread(self._load)
        except CredentialsError as error:
            if self._auth is None:
                raise
            _log.warning("the credentials cannot be renewed, and the old ones stay", extra=about(error=str(error)))
            return _RETRY_SECONDS
        # Each watch holds the auth that it began with, and a new one makes the writers drop their busy connections.
        if self._auth is None or auth.headers != self._auth.headers or auth.tls is not self._auth.tls:
            self._auth = auth
        return life

    def _load(self) -> tuple[Auth, float]:
        server, user = self._endpoint.server, self._endpoint.user
        try:
            token = _contents(user.token_file).decode().strip() or user.token
            certificate = user.client_certificate_data or _contents(user.client_certificate)
            key = user.client_key_data or _contents(user.client_key)
            life: float = _REREAD_SECONDS
            if user.exec is not None and not token:
                issued, life = _run(user.exec, server)
                token = issued.token
                if issued.client_certificate_data:
                    certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
            authority = server.certificate_authority_data or _contents(server.certificate_authority)
            if self._auth is not None and self._certificates == (authority, certificate, key):
                tls = self._auth.tls
            else:
                tls = tls_context(authority, certificate, key, verify=not server.insecure_skip_tls_verify)
            self._certificates = authority, certificate, key
            return Auth(tuple(_headers(user, token)), tls), life
        except (OSError, ValueError) as error:
            raise CredentialsError(f"{self._endpoint.origin}: the credentials cannot be used: {error}") from None


def _headers(user: User, token: str) -> Iterator[tuple[str, str]]:
    if not all(each.isprintable() for each in (token, user.as_user, user.as_uid, *user.as_groups)):
        raise ValueError("the token or a name holds a control character")
    if token:
        yield "Authorization", f"Bearer {token}"
    elif user.username:
        yield "Authorization", f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group


def _run(plugin: Plugin, server: Server) -> tuple[_Issued, float]:
    """What the plugin issues, and for how many seconds it can be used."""
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise ValueError(f"{plugin.command} has interactiveMode Always, and standard input is not a terminal")
    spec: Json = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each.name: each.value for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        # Its standard error is ours, since that is where it asks a person to sign in.
        output = subprocess.run(
            [plugin.command, *plugin.args],
            env=environment,
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_PLUGIN_SECONDS,
            check=True,
        ).stdout
        answer = read(output, _ExecCredential)
        expiry = answer.status.expiration_timestamp
        life = parse_time(expiry) - time.time() - _EXPIRY_MARGIN_SECONDS if expiry else math.inf
    except FileNotFoundError:
        raise ValueError(f"{plugin.command} is not installed. {plugin.install_hint}".strip()) from None
    except subprocess.CalledProcessError as error:
        raise ValueError(f"{plugin.command} ended with status {error.returncode}") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"{plugin.command} gave no answer in {_PLUGIN_SECONDS} s") from None
    except (FieldError, msgspec.DecodeError):
        raise ValueError(f"{plugin.command} did not print an ExecCredential") from None
    if answer.api_version != plugin.api_version or not (answer.status.token or answer.status.client_certificate_data):
        raise ValueError(f"{plugin.command} did not print a token or a certificate as {plugin.api_version}")
    return answer.status, life


def _cluster_info(server: Server) -> Json:
    authority = server.certificate_authority_data or _contents(server.certificate_authority)
    info: Json = msgspec.to_builtins(
        msgspec.structs.replace(server, certificate_authority="", certificate_authority_data=authority, extensions=())
    )
    for each in server.extensions:
        if each.name == "client.authentication.k8s.io/exec":
            info["config"] = each.extension
    return info


def tls_context(authority: bytes, certificate: bytes, key: bytes, *, verify: bool) -> ssl.SSLContext:
    # `ssl` takes PEM only as ASCII, and a bundle may name its authorities in any script between the certificates.
    pem = authority.removeprefix(codecs.BOM_UTF8).decode("ascii", "replace").replace("\ufffd", "?")
    context = ssl.create_default_context(cadata=pem or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' certificates lack optional extensions
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate may be the one that is trusted
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        with _as_file(certificate + b"\n" + key) as path:
            context.load_cert_chain(path, password="")
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """`ssl` reads a key only from a file. On Linux it need never touch a disk, which may be read-only."""
    in_memory = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
    with open(os.memfd_create("key"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else file.name


def _contents(path: str) -> bytes:
    try:
        return read_utf8(path, _LARGEST_FILE_MIB) if path else b""
    except InputError as error:
        raise ValueError(str(error)) from None
