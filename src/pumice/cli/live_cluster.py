"""Reading a cluster and its configuration once, for a command that can also take files."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from pumice.cli import connection, options

if TYPE_CHECKING:
    from pumice.api.errors import Problem
    from pumice.api.manifests import Document, Manifests
    from pumice.framework.policy import Policy
    from pumice.live.kube.client import Client
    from pumice.sim.input.script import Script

_INSTALLED_CONFIG_MAP = ("pumice-system", "pumice")
_NEEDS_THE_CLUSTER = (
    "this command needs the right to list nodes and the pods of all namespaces. With rights in your own namespace, "
    "`pumice explain` says why a job waits, and `pumice job list` gives its place in line"
)


config_map = click.option(
    "--config-map",
    metavar="NAMESPACE/NAME",
    callback=options.object_name,
    help=f"The cluster's configuration.  [default: {'/'.join(_INSTALLED_CONFIG_MAP)}, unless --config is given]",
)


def may_read(kubeconfig: str | None, context: str | None) -> bool:
    """Whether the user may list the nodes and all pods, without which there is no judging a cluster."""
    from pumice.live.own_namespace import may_read_cluster

    return connection.talk(kubeconfig, context, may_read_cluster)


async def check_rights(client: Client) -> None:
    """Before anything else is read, so that a user who lacks them gets one message."""
    from pumice.live.own_namespace import may_read_cluster

    if not await may_read_cluster(client):
        raise OSError(_NEEDS_THE_CLUSTER)


def read(
    kubeconfig: str | None, context: str | None, configs: Sequence[str], config_map: tuple[str, str] | None
) -> tuple[Manifests, Policy]:
    """Prints the warnings. Queue objects are left out if the configuration defines the tree."""
    from pumice.api.kinds import QUEUE
    from pumice.cli.failures import tell
    from pumice.live.recording.snapshot import read_cluster
    from pumice.policy import load_policy

    async def read_both(client: Client) -> tuple[Manifests, Policy, list[Problem]]:
        await check_rights(client)
        held = [] if configs and not config_map else await configuration(client, config_map)
        policy, warnings = load_policy([*configs, *held])
        return await read_cluster(client, policy.kinds), policy, warnings

    manifests, policy, warnings = connection.talk(kubeconfig, context, read_both)
    tell("warning", warnings + manifests.warnings)
    if policy.defines_queues:
        manifests.objects = [obj for obj in manifests.objects if obj.kind is not QUEUE]
    return manifests, policy


def load(
    kubeconfig: str | None, context: str | None, configs: Sequence[str], config_map: tuple[str, str] | None
) -> tuple[Script, Policy]:
    """The cluster as it is now, in the form in which files are loaded."""
    from pumice.cli.failures import tell
    from pumice.sim.input.script import Script

    manifests, policy = read(kubeconfig, context, configs, config_map)
    manifests.start = float(int(time.time()))
    script = Script(manifests, builtin_queues=not policy.defines_queues)
    tell("warning", script.errors)  # one tenant's bad annotation must not keep the others from an answer
    return script, policy


async def configuration(client: Client, named: tuple[str, str] | None, *, warn: bool = True) -> list[Document]:
    """What that ConfigMap holds or, if none is named, the one that is installed with pumice."""
    import msgspec

    from pumice.api.errors import Problem
    from pumice.api.kinds import CONFIG_MAP
    from pumice.api.manifests import parse_documents
    from pumice.cli.failures import tell
    from pumice.live.commands import fetch
    from pumice.live.kube.client import ApiError

    namespace, name = named or _INSTALLED_CONFIG_MAP
    subject = f"ConfigMap {namespace}/{name}"
    try:
        data = (await fetch(client, CONFIG_MAP, namespace, name)).get("data")
    except ApiError as error:
        if named or not (error.missing or error.status == 403):
            raise
        if warn and not error.missing:  # an installation with no configuration has no ConfigMap
            tell("warning", [Problem(f"the default configuration is used, as the {subject} cannot be read")])
        return []
    text = msgspec.json.encode({"kind": "ConfigMap", "data": data}).decode()
    return parse_documents(text, subject) if data else []
