"""Whether the API server serves a kind.

A 404 for a list does not tell. An ingress or a cluster proxy gives one for every path while its back end is away, and
to take that for "no Queues" would lift every limit. So a kind is absent only if the server's own index leaves it out.
"""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from pumice.api.objects import Kind
from pumice.api.wire import Wire
from pumice.live.kube.client import ApiError, Client

_T = TypeVar("_T")


class _Version(Wire, frozen=True):
    group_version: str


class _Group(Wire, frozen=True):
    versions: list[_Version]


class _Groups(Wire, frozen=True):
    groups: list[_Group]


class _Resource(Wire, frozen=True):
    name: str


class _Resources(Wire, frozen=True):
    resources: list[_Resource] | None


async def is_not_installed(client: Client, kind: Kind[Any], error: ApiError) -> bool:
    """Whether a request failed because the cluster lacks the kind. Raises `ApiError` if that cannot be found out."""
    if error.status != 404 or not kind.group:
        return False
    groups = (await _get(client, "/apis", _Groups)).groups
    if all(version.group_version != kind.api_version for group in groups for version in group.versions):
        return True
    resources = (await _get(client, f"/apis/{kind.api_version}", _Resources)).resources
    return all(resource.name != kind.plural for resource in resources or ())


async def _get(client: Client, path: str, schema: type[_T]) -> _T:
    try:
        return msgspec.json.decode(await client.request("GET", path), type=schema)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the answer to {path} is not that of an API server: {error}") from None
