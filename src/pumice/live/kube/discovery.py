"""Whether the API server serves a kind, and in which version.

A 404 for a list does not tell. An ingress or a cluster proxy gives one for every path while its back end is away, and
to take that for "no Queues" would lift every limit. So a kind is absent only if the server's own index leaves it out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from pumice.api.objects import Kind
from pumice.api.wire import Wire
from pumice.live.kube.client import ApiError, Client

_T = TypeVar("_T")


class _Version(Wire, frozen=True):
    """One version of an API group."""

    group_version: str


class _Group(Wire, frozen=True):
    """An APIGroup."""

    versions: list[_Version]


class _Groups(Wire, frozen=True):
    """An APIGroupList."""

    groups: list[_Group]


class _Resource(Wire, frozen=True):
    """An APIResource."""

    name: str


class _Resources(Wire, frozen=True):
    """An APIResourceList."""

    resources: list[_Resource] | None


async def is_not_installed(client: Client, kind: Kind[Any], error: ApiError) -> bool:
    """Whether a request failed because the cluster lacks the kind. Raises `ApiError` if that cannot be found out."""
    return error.status == 404 and bool(kind.group) and await _first_served(client, kind, kind.api_versions) is None


async def change_version(client: Client, kind: Kind[Any], error: ApiError) -> bool:
    """Has the client use another version of the kind, if a request failed for want of that. Returns whether it did."""
    if error.status != 404 or not kind.earlier_versions:
        return False
    found = await _first_served(client, kind, kind.api_versions)
    if found is None or found == client.served(kind).api_version:
        return False
    client.use_version(kind, found.rpartition("/")[2])
    return True


async def unknown_version(client: Client, kind: Kind[Any]) -> str | None:
    """For a kind that is not installed: a version of it that the server has, and that pumice cannot read."""
    if not kind.earlier_versions:
        return None
    of_group = [each for each in await _api_versions(client) if each.rpartition("/")[0] == kind.group]
    return await _first_served(client, kind, [each for each in of_group if each not in kind.api_versions])


async def _first_served(client: Client, kind: Kind[Any], api_versions: Iterable[str]) -> str | None:
    served = await _api_versions(client)
    for api_version in filter(served.__contains__, api_versions):
        resources = (await _get(client, f"/apis/{api_version}", _Resources)).resources
        if any(resource.name == kind.plural for resource in resources or ()):
            return api_version
    return None


async def _api_versions(client: Client) -> list[str]:
    groups = (await _get(client, "/apis", _Groups)).groups
    return [version.group_version for group in groups for version in group.versions]


async def _get(client: Client, path: str, schema: type[_T]) -> _T:
    try:
        return msgspec.json.decode(await client.request("GET", path), type=schema)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the answer to {path} is not that of an API server: {error}") from None
