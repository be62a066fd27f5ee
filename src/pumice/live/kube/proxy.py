"""HTTPS_PROXY and NO_PROXY, read as kubectl reads them.

Python's own rules know no address ranges, and a range is how most clusters exempt their Services.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

_LOOPBACK = ("127.0.0.0/8", "::1")


def proxy_for(address: str, environment: Mapping[str, str]) -> str | None:
    """The proxy through which to reach a server, if any."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = urlsplit(address)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy, exempt = variable(f"{url.scheme}_proxy"), (*_LOOPBACK, *variable("no_proxy").lower().split(","))
    if not proxy or host == "localhost" or any(_matches(entry.strip(), host, port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches(entry: str, host: str, port: int) -> bool:
    """`example.com` stands for itself and all below it; `.example.com` and `*.example.com` only for those below."""
    if entry == "*":
        return True
    if entry.startswith("[") or entry.count(":") == 1:  # a bare IPv6 address has no port
        entry = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):  # either may be a name
        return ip_address(host) in ip_network(entry, strict=False)
    if host.replace(".", "").isdecimal():  # an address is below no domain
        return False
    if entry.startswith(("*.", ".")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))
