"""Warns of installed CRDs under which the API server would drop a template's labels and annotations.

The server does that without an error, so the first sign would be pods that no Service or policy selects.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.objects import Kind
from pumice.api.wire import Json
from pumice.live.kube.client import ApiError, Client, path_of
from pumice.live.logs import about
from pumice.live.permissions import DEFINITION

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_TEMPLATES: Mapping[Kind[Any], tuple[str, ...]] = {
    kinds.JOB: ("spec.tasks.template",),
    kinds.CRON_JOB: ("spec.jobTemplate", "spec.jobTemplate.spec.tasks.template"),
    kinds.JOB_TEMPLATE: ("spec.tasks.template",),
    kinds.JOB_FLOW: ("spec.flows.patch.jobSpec.tasks.template",),
}


async def warn_of_pruning(client: Client) -> None:
    for kind in _TEMPLATES:
        name = f"{kind.plural}.{kind.group}"
        if (definition := await _fetch(client, name)) and (fields := pruned_fields(kind, definition)):
            details = about(crd=name, fields=",".join(fields), remedy="pumice manifests --crds | kubectl apply -f -")
            _log.warning("an installed CRD drops the labels or annotations of templates", extra=details)


def pruned_fields(kind: Kind[Any], definition: Json) -> list[str]:
    spec = definition["spec"]
    if spec.get("preserveUnknownFields"):
        return []
    fields = [f"{template}.metadata.{part}" for template in _TEMPLATES[kind] for part in ("labels", "annotations")]
    schemas = [each["schema"]["openAPIV3Schema"] for each in spec["versions"] if each["name"] == kind.version]
    return [field for field in fields for schema in schemas if not _keeps(schema, [*field.split("."), "any key"])]


def _keeps(schema: Json, path: Sequence[str], *, in_open_list: bool = False) -> bool:
    """Keeping unknown fields holds for a list's items too, but not inside a field that is spelt out."""
    is_open = in_open_list or bool(schema.get("x-kubernetes-preserve-unknown-fields"))
    if "items" in schema:
        return _keeps(schema["items"], path, in_open_list=is_open)
    if not path or (path[0] == "metadata" and schema.get("x-kubernetes-embedded-resource")):
        return True
    inner = schema.get("properties", {}).get(path[0], schema.get("additionalProperties"))
    if isinstance(inner, dict):
        return _keeps(inner, path[1:])
    return len(path) == 1 if inner else is_open


async def _fetch(client: Client, name: str) -> Json | None:
    while True:
        try:
            return msgspec.json.decode(await client.request("GET", path_of(DEFINITION, name=name)), type=Json)
        except ApiError as error:
            if not error.is_passing:
                if error.status != 404:
                    _log.warning("a CRD could not be checked", extra=about(crd=name, error=str(error)))
                return None
        await asyncio.sleep(_RETRY_SECONDS)
