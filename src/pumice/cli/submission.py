"""The Jobs that `pumice job submit` sends. They are checked by admission's rules, and go as they were written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click
import msgspec

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.kinds import JOB
from pumice.api.manifests import Document, read_documents, read_manifests
from pumice.api.manifests.files import list_files
from pumice.api.manifests.places import Place
from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.api.times import parse_duration
from pumice.api.wire import Json
from pumice.cli.failures import tell


def from_files(paths: Sequence[str], namespace: str | None) -> list[Json]:
    """Raises `InputError`, so that nothing is sent unless all of it is sound."""
    return _checked([each for path in paths for file in list_files(path) for each in read_documents(file)], namespace)


def from_flags(
    name: str, image: str, command: Sequence[str], replicas: int, requests: str, queue: str, run_time: str | None
) -> list[Json]:
    amounts = {}
    for pair in filter(None, requests.split(",")):
        resource, _, amount = pair.partition("=")
        if not resource or not amount:
            raise click.BadParameter(f"expected pairs such as cpu=2,memory=8Gi, got {pair!r}", param_hint="--requests")
        amounts[resource] = amount
    limits = {key: amount for key, amount in amounts.items() if "/" in key or key.startswith("hugepages-")}
    container = {"name": "main", "image": image, "resources": {"requests": amounts, "limits": limits}}
    pod = {"restartPolicy": "Never", "containers": [container | ({"command": command} if command else {})]}
    spec = {"queue": queue, "tasks": [{"name": "worker", "replicas": replicas, "template": {"spec": pod}}]}
    metadata: Json = {"name": name}
    if run_time is not None:
        try:
            if parse_duration(run_time) <= 0:
                raise click.BadParameter(f"expected a duration above 0, got {run_time!r}", param_hint="--run-time")
        except FieldError as error:
            raise click.BadParameter(error.message, param_hint="--run-time") from None
        metadata["annotations"] = {EXPECTED_RUN_TIME: run_time}
    job = {"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": metadata, "spec": spec}
    return _checked([Document("", msgspec.json.encode(job), Place(0))], None)


def _checked(documents: list[Document], namespace: str | None) -> list[Json]:
    tell("warning", read_manifests(documents).warnings)
    jobs, errors = [], []
    for document in documents:
        for manifest in _flattened(document.value):
            metadata = manifest.get("metadata") or {}
            subject = f"{manifest.get('kind')} {metadata.get('name') or metadata.get('generateName')}"
            place = document.file, document.place.line, subject
            if (manifest.get("apiVersion"), manifest.get("kind")) != (JOB.api_version, JOB.name):
                errors.append(Problem(f"is not a Job of {JOB.api_version}: apply it with kubectl", *place))
            elif namespace and (given := metadata.get("namespace")) and given != namespace:
                errors.append(Problem(f"is {given!r}, but --namespace is {namespace!r}", *place, "metadata.namespace"))
            jobs.append(manifest)
    if errors or not jobs:
        raise InputError(errors or [Problem("the input holds no Jobs")])
    return jobs


def _flattened(manifest: Json) -> Iterator[Json]:
    kind = manifest.get("kind") or ""
    if not kind.endswith("List"):
        yield manifest
        return
    implied = {} if kind == "List" else {"apiVersion": manifest.get("apiVersion"), "kind": kind.removesuffix("List")}
    for item in manifest.get("items") or ():
        yield from _flattened(implied | item)
