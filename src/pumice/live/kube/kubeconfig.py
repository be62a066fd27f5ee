"""Where the API server is and who we are to it: from kubeconfig files, or from the pod that we run in.

`kubernetes_asyncio.config` would not do. It ignores impersonation, does not read a kubeconfig's token file again, gives
plugins no cluster information and writes keys to disk. Importing it also takes 40 MiB.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.manifests import read_documents
from pumice.api.wire import Json, Wire, read, show

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

T = TypeVar("T")


class _Extension(Wire, frozen=True):
    """An entry of `extensions` in a kubeconfig."""

    name: str = ""
    extension: Any = None


class Server(Wire, frozen=True, rename="kebab"):
    """A kubeconfig's `cluster`."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    extensions: tuple[_Extension, ...] = ()


class _Variable(Wire, frozen=True):
    """An environment variable for a credential plugin."""

    name: str
    value: str = ""


class Plugin(Wire, frozen=True):
    """A user's `exec`: a program that prints credentials."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    provide_cluster_info: bool = False
    install_hint: str = ""
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""  # unset is IfAvailable


class User(Wire, frozen=True, rename="kebab"):
    """A kubeconfig's `user`."""

    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    exec: Plugin | None = None
    auth_provider: Json | None = None


class _Context(Wire, frozen=True):
    """A kubeconfig's context."""

    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Wire, frozen=True):
    """Only the entries in use are read further, so that a fault in another does no harm."""

    name: str = ""
    cluster: Json = {}
    user: Json = {}
    context: Json = {}


class _File(Wire, frozen=True, rename="kebab"):
    """A kubeconfig."""

    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True, slots=True, repr=False)  # no repr: it holds secrets
class Endpoint:
    """An API server, and who we are to it."""

    server: Server
    user: User
    namespace: str  # the context's, or the pod's own
    origin: str  # where it was read, for messages


def find_endpoint(
    path: str | None = None, context: str | None = None, environment: Mapping[str, str] = os.environ
) -> Endpoint:
    """Looks at `path`, else $KUBECONFIG, else ~/.kube/config, else the pod's own account. Raises `InputError`."""
    listed = environment.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    paths = [path] if path else [each for each in listed.split(os.pathsep) if os.path.isfile(each)]
    if paths:
        return _Merged(paths).endpoint(context)
    if context is None and environment.get("KUBERNETES_SERVICE_HOST"):
        return in_cluster(environment, SERVICE_ACCOUNT)
    raise InputError([Problem("no such file, and this is not a pod: give --kubeconfig", listed)])


def in_cluster(environment: Mapping[str, str], account: Path) -> Endpoint:
    host, port = environment["KUBERNETES_SERVICE_HOST"], environment.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = (account / "namespace").read_text().strip()
    except OSError as error:
        raise InputError([Problem(f"the service account is not mounted: {error.strerror}", str(account))]) from None
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    server = Server(server=address, certificate_authority=str(account / "ca.crt"))
    return Endpoint(server, User(token_file=str(account / "token")), namespace, str(account))


class _Merged:
    """Several files, of which the first to set a name wins."""

    def __init__(self, paths: list[str]) -> None:
        self._origin = os.pathsep.join(paths)
        self._current = ""
        self._entries: dict[tuple[str, str], tuple[str, Json]] = {}
        for path in paths:
            for document in read_documents(path):
                given = _typed(document.value, _File, path, "")
                self._current = self._current or given.current_context
                for sort, entries in (("cluster", given.clusters), ("user", given.users), ("context", given.contexts)):
                    for entry in entries:
                        self._entries.setdefault((sort, entry.name), (path, getattr(entry, sort)))

    def endpoint(self, name: str | None) -> Endpoint:
        if not (name := name or self._current):
            _fail(self._origin, "", "current-context", "is not set: give --context")
        _, context = self._find("context", name, _Context)
        user = self._user(context.user) if context.user else User()
        return Endpoint(self._server(context.cluster), user, context.namespace or "default", self._origin)

    def _server(self, name: str) -> Server:
        path, server = self._find("cluster", name, Server)
        address = server.server if "://" in server.server else f"https://{server.server}"
        for field, url in (("server", address), ("proxy-url", server.proxy_url)):
            if url and not _is_http(url):
                _fail(path, f"cluster {show(name)}", field, "expected an http:// or https:// address")
        authority = _beside(path, server.certificate_authority)
        return replace(server, server=address.rstrip("/"), certificate_authority=authority)

    def _user(self, name: str) -> User:
        path, user = self._find("user", name, User)
        if user.auth_provider is not None:
            _fail(path, f"user {show(name)}", "auth-provider", "is not supported: use the provider's exec plugin")
        if user.exec is not None and os.sep in user.exec.command:  # a bare name is looked up on the PATH
            user = replace(user, exec=replace(user.exec, command=_beside(path, user.exec.command)))
        files = {field: _beside(path, getattr(user, field)) for field in ("client_certificate", "client_key")}
        return replace(user, token_file=_beside(path, user.token_file), **files)

    def _find(self, sort: str, name: str, schema: type[T]) -> tuple[str, T]:
        if (sort, name) not in self._entries:
            others = ", ".join(show(each) for kind, each in self._entries if kind == sort) or "none"
            _fail(self._origin, "", f"{sort}s", f"has no {sort} {show(name)} (it has {others})")
        path, value = self._entries[sort, name]
        # `base64` wraps its lines, and a paste may add spaces.
        value = value | {key: "".join(str(value[key] or "").split()) for key in value if key.endswith("-data")}
        return path, _typed(value, schema, path, f"{sort} {show(name)}")


def _typed(value: Any, schema: type[T], path: str, subject: str) -> T:
    try:
        return read(msgspec.json.encode(value), schema)
    except FieldError as error:
        if field := error.message.partition("base64 encoded string - at `$.")[2].rstrip("`"):
            _fail(path, subject, field, "expected base64, of the whole PEM file")
        _fail(path, subject, error.field, error.message.partition(", got ")[0])  # the value may be a secret


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _beside(kubeconfig: str, path: str) -> str:
    return path and str(Path(kubeconfig).absolute().parent / path)


def _fail(path: str, subject: str, field: str, message: str) -> NoReturn:
    raise InputError([Problem(message, path, None, subject, field)]) from None
