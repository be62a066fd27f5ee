"""Reading a cluster once, for a command that judges it offline. Nothing is written, and no Secret is read."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from pumice.api import kinds
from pumice.api.errors import Problem
from pumice.api.manifests import Manifests
from pumice.api.objects import Kind, Object
from pumice.live.kube.client import ApiError, Client
from pumice.live.kube.decoding import Unreadable, keep
from pumice.live.kube.discovery import change_version, is_not_installed
from pumice.live.permissions import ONLY_FOR_WRITING, Detail, watched

_FOR_ADMISSION = (kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, kinds.CLAIM_TEMPLATE)
OF_OPERATORS = (*kinds.OPERATOR_JOBS, *kinds.TRAINING_RUNTIMES)
INDISPENSABLE = (kinds.NODE, kinds.POD)
_FOR_SCHEDULING = tuple(kind for kind in watched(controllers=False) if kind not in ONLY_FOR_WRITING)
SAVED_KINDS = tuple(dict.fromkeys((*_FOR_SCHEDULING, kinds.JOB, *OF_OPERATORS, *_FOR_ADMISSION)))


async def read_cluster(client: Client, more: Sequence[Kind[Any]] = ()) -> Manifests:
    """All that scheduling reads, with the Jobs and what admission looks up, as if from a dump by kubectl.

    What cannot be understood or may not be listed is left out with a warning. Raises `ApiError` for any other
    failure, and if the nodes or the pods are not to be had.
    """
    wanted = dict.fromkeys((*SAVED_KINDS, *more))
    parts = await asyncio.gather(*(_read_kind(client, kind) for kind in wanted), return_exceptions=True)
    manifests = Manifests()
    for part in parts:
        if isinstance(part, BaseException):
            raise part
        manifests.objects += part[0]
        manifests.warnings += part[1]
    return manifests


async def _read_kind(client: Client, kind: Kind[Any]) -> tuple[list[Object], list[Problem]]:
    objects, warnings = [], []
    try:
        async for raw in client.list(kind):
            obj = keep(kind, Detail.OURS if kind is kinds.CONFIG_MAP else Detail.WHOLE, raw)
            if isinstance(obj, Unreadable):
                warnings.append(Problem(f"cannot be understood: {obj.problem}", subject=repr(obj)))
                objects += [obj.remains] if obj.remains else []
            elif obj.raw:  # a ConfigMap that is of no concern has only its name
                objects.append(obj)
    except ApiError as error:
        if error.status == 403 and kind not in INDISPENSABLE:
            warnings.append(Problem(f"left out, as you may not list them: {kind.plural} of {kind.api_version}"))
        elif await change_version(client, kind, error):
            return await _read_kind(client, kind)
        elif not await is_not_installed(client, kind, error):
            raise
    return objects, warnings
