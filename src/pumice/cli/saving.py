"""`pumice snapshot` and `pumice record`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from pumice.cli import connection, live_cluster, options, printing

if TYPE_CHECKING:
    from pumice.api.manifests import Manifests
    from pumice.live.kube.client import Client
    from pumice.live.recording.redaction import Redactor


def _prefixes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        if "kubectl.kubernetes.io/last-applied-configuration".startswith(text):
            raise click.BadParameter(
                f"{text!r} would keep kubectl's copy of each manifest, with its secrets: give another prefix"
            )
    return texts


_keep_annotations = click.option(
    "--keep-annotation",
    "prefixes",
    metavar="PREFIX",
    multiple=True,
    callback=_prefixes,
    help="Also keep the annotations whose keys begin so, such as those that your own plugins read. Repeatable.",
)


async def _redactor(
    client: Client, prefixes: tuple[str, ...], configs: tuple[str, ...], config_map: tuple[str, str] | None
) -> Redactor:
    """The scheduler's configuration is read only because it may name a ConfigMap of device settings."""
    from pumice.api.errors import InputError, Problem
    from pumice.cli.failures import tell
    from pumice.live.recording.redaction import Redactor
    from pumice.policy import load_policy

    held = [] if configs and not config_map else await live_cluster.configuration(client, config_map, warn=False)
    try:
        policy, _ = load_policy([*configs, *held])
    except InputError:
        if configs or config_map:
            raise
        message = (
            "the installed configuration is not valid, so any ConfigMap of device settings that it names is left out"
        )
        tell("warning", [Problem(f"{message}: give a valid one with --config")])
        policy = None
    return Redactor(prefixes, policy)


@click.command()
@connection.flags
@options.config
@live_cluster.config_map
@_keep_annotations
def snapshot(
    kubeconfig: str | None,
    context: str | None,
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    prefixes: tuple[str, ...],
) -> None:
    """Save a cluster as it stands, for the offline commands.

    It prints the objects that scheduling reads.
    They have no Secrets, environment values or commands, and any command that takes -f reads them:

    \b
        pumice snapshot > cluster.json
        pumice explain -f cluster.json
    """
    from pumice.api.formats import as_list, header
    from pumice.cli.failures import tell
    from pumice.live.recording.snapshot import read_cluster

    async def read(client: Client) -> tuple[Redactor, Manifests]:
        await live_cluster.check_rights(client)
        redactor = await _redactor(client, prefixes, configs, config_map)
        return redactor, await read_cluster(client, redactor.more_kinds)

    redactor, manifests = connection.talk(kubeconfig, context, read)
    tell("warning", manifests.warnings)
    documents = filter(None, map(redactor.document, manifests.objects))
    printing.write(as_list(header("Snapshot"), documents))


@click.command()
@connection.flags
@click.option("--for", "seconds", metavar="DURATION", callback=options.duration, help="Stop after this long.")
@options.config
@live_cluster.config_map
@_keep_annotations
def record(
    kubeconfig: str | None,
    context: str | None,
    seconds: float | None,
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    prefixes: tuple[str, ...],
) -> None:
    """Record a cluster's jobs, with their arrivals and run times.

    It prints a trace until it is stopped.
    It writes nothing to the cluster, saves no Secrets, environment values or commands, and can be killed at any time:

    \b
        pumice record --for 24h > day.json
        pumice simulate -f day.json
    """
    import logging

    from pumice.live.logs import about, log_to_standard_error
    from pumice.live.recording.recorder import Recorder

    async def until_signalled(client: Client) -> None:
        await live_cluster.check_rights(client)
        recorder = Recorder(client, await _redactor(client, prefixes, configs, config_map), sys.stdout.buffer)
        connection.on_stop_signal(recorder.stop)
        pods = await recorder.record(seconds)
        unfinished = pods["arrived"] - pods["ended"]
        logging.getLogger(__name__).info("stopped", extra=about(pods=pods["arrived"], unfinished=unfinished))

    log_to_standard_error(as_json=False, verbose=False)
    connection.talk(kubeconfig, context, until_signalled)
