"""`pumice queue`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from pumice.cli import connection, live_cluster, options, printing
from pumice.cli.process import collector_paused

if TYPE_CHECKING:
    from pumice.live.kube.client import Client
    from pumice.scheduler.scheduler import Scheduler

_names = click.argument(
    "names", nargs=-1, required=True, metavar="NAME...", shell_complete=connection.names_of("QUEUE")
)


@click.group()
def queue() -> None:
    """Show, open and close queues."""


@queue.command("list")
@click.option("-f", "--filename", "paths", type=click.Path(), multiple=True, help="Manifests, in place of a cluster.")
@options.config
@live_cluster.config_map
@click.option(
    "--scheduler-name",
    "names",
    metavar="NAME",
    multiple=True,
    help="The scheduler names that `pumice run` was given. Repeatable.",
)
@connection.output
@connection.flags
def list_queues(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    names: tuple[str, ...],
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show the queue tree, with each queue's use, share, limits and backlog.

    The figures are the scheduler's own, for the cluster or the files as they are now. Nothing is placed.
    """
    from pumice.report.queues import queue_usage, queues_json, queues_text

    if paths and (config_map or names or kubeconfig or context):
        raise click.UsageError("--kubeconfig, --context, --config-map and --scheduler-name have no effect with -f")
    with collector_paused():
        scheduler = _of_files(paths, configs) if paths else _of_cluster(kubeconfig, context, configs, config_map, names)
        if output == "table":
            with printing.page() as page:
                queues_text(page, queue_usage(scheduler))
        else:
            printing.document(queues_json(queue_usage(scheduler)), output)


_command_namespace = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    default="default",
    help="The namespace of the Command. Only default and pumice's own namespace work.",
)


@queue.command("open")
@_names
@_command_namespace
@connection.timeout
@connection.flags
def open_queues(
    names: tuple[str, ...], namespace: str, patience: float, kubeconfig: str | None, context: str | None
) -> None:
    """Let queues take jobs again."""
    connection.talk_for_each(
        kubeconfig, context, names, lambda client, name: _order(client, name, namespace, patience, opening=True)
    )


@queue.command("close")
@_names
@_command_namespace
@connection.timeout
@connection.flags
def close_queues(
    names: tuple[str, ...], namespace: str, patience: float, kubeconfig: str | None, context: str | None
) -> None:
    """Stop queues, and those below them, from taking jobs. Running pods stay."""
    connection.talk_for_each(
        kubeconfig, context, names, lambda client, name: _order(client, name, namespace, patience, opening=False)
    )


async def _order(client: Client, name: str, namespace: str, patience: float, *, opening: bool) -> str:
    from pumice.api.command import CLOSE_QUEUE, OPEN_QUEUE
    from pumice.api.kinds import QUEUE
    from pumice.api.queue import ROOT_QUEUE
    from pumice.live import commands

    name = connection.checked_name(name.removeprefix("queue/"))
    target = await commands.fetch(client, QUEUE, "", name)
    if opening:
        tree = await commands.queue_tree(client)
        if name in tree.queues and (closed := tree.closed_ancestor(tree.queues[name])):
            raise OSError(f"queue/{name} cannot open while {closed.name}, above it, is closed")
    elif name == ROOT_QUEUE:
        raise OSError("the root queue cannot be closed")
    action, done = (OPEN_QUEUE, "opened") if opening else (CLOSE_QUEUE, "closed")
    await commands.send_command(client, action, target, namespace, patience)
    return f"queue/{name} {done if patience else f'will be {done}'}"


def _of_files(paths: Sequence[str], configs: Sequence[str]) -> Scheduler:
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.sim.explain import Explainer

    explainer = Explainer(*offline.load(paths, configs))
    tell("warning", explainer.warnings)
    explainer.unfold_jobs()
    return explainer.scheduler


def _of_cluster(
    kubeconfig: str | None,
    context: str | None,
    configs: Sequence[str],
    config_map: tuple[str, str] | None,
    names: Sequence[str],
) -> Scheduler:
    from pumice.engine import Engine

    manifests, policy = live_cluster.read(kubeconfig, context, configs, config_map)
    engine = Engine(policy, serves=policy.served_names(names), controllers=False)
    for obj in manifests.objects:
        engine.observe(obj)
    engine.run(time.time(), limit=0)
    return engine.scheduler
