"""`pumice job`."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from pumice.cli import connection, printing

if TYPE_CHECKING:
    from pumice.api.wire import Json
    from pumice.live.kube.client import Client

_SUSPENDED = ("Aborting", "Aborted")
_ENDED = ("Completing", "Completed", "Terminating", "Terminated", "Failed")

_names = click.argument("names", nargs=-1, required=True, metavar="NAME...", shell_complete=connection.names_of("JOB"))


@click.group()
def job() -> None:
    """Submit and manage Volcano Jobs on a cluster."""


@job.command()
@click.argument("words", nargs=-1, metavar="[NAME [-- COMMAND...]]")
@click.option("-f", "--filename", "paths", type=click.Path(), multiple=True, help="Jobs: a file, a folder, or -.")
@click.option("--image", metavar="IMAGE", help="Make a Job of one task with this image, in place of -f.")
@click.option("--replicas", type=click.IntRange(1), default=1, help="How many pods it has. They start together.")
@click.option("--requests", metavar="LIST", default="", help="What each pod asks for, such as cpu=8,nvidia.com/gpu=1.")
@click.option(
    "--queue",
    metavar="NAME",
    default="default",
    shell_complete=connection.names_of("QUEUE"),
    help="Its queue, if not the namespace's.",
)
@click.option("--run-time", metavar="DURATION", help="How long it runs, such as 2h. Estimated starts depend on this.")
@click.option("--dry-run", is_flag=True, help="Store nothing, and say whether and when it would start.")
@connection.namespace
@connection.output
@connection.flags
@click.pass_context
def submit(
    ctx: click.Context,
    words: tuple[str, ...],
    paths: tuple[str, ...],
    image: str | None,
    replicas: int,
    requests: str,
    queue: str,
    run_time: str | None,
    dry_run: bool,
    namespace: str | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Check Jobs, and create them.

    \b
        pumice job submit -f train.yaml
        pumice job submit hello --image busybox --replicas 4 -- echo hello
    """
    from pumice.api.errors import Problem
    from pumice.api.kinds import JOB
    from pumice.cli import submission
    from pumice.cli.failures import tell
    from pumice.live import commands

    shaping = ("image", "replicas", "requests", "queue", "run_time")
    if paths and not words and all(ctx.get_parameter_source(name) is ParameterSource.DEFAULT for name in shaping):
        jobs = submission.from_files(paths, namespace)
    elif words and image and not paths:
        jobs = submission.from_flags(words[0], image, words[1:], replicas, requests, queue, run_time)
    else:
        raise click.UsageError("give either -f alone, or a NAME with --image")

    async def create(client: Client) -> list[Json]:
        queues, stored = await commands.queue_tree(client), []
        refusals: dict[tuple[str, str | None], str] = {}  # by namespace and queue
        for manifest in jobs:
            metadata = manifest["metadata"]
            metadata["namespace"] = metadata.get("namespace") or namespace or client.endpoint.namespace
            stored.append(await commands.create(client, JOB, manifest, dry_run=dry_run))
            name = stored[-1]["metadata"]["name"]
            if (key := (metadata["namespace"], manifest.get("spec", {}).get("queue"))) not in refusals:
                refusals[key] = await commands.queue_refusal(client, queues, *key)
            if refusal := refusals[key]:
                tell("warning", [Problem(f"it will wait: {refusal}", subject=f"Job {name}", field="spec.queue")])
            if output == "table" and not dry_run:
                click.echo(f"job/{name} submitted")
        return stored

    stored = connection.talk(kubeconfig, context, create)
    if dry_run:
        _tell_outlooks(kubeconfig, context, stored, aside=output != "table")
    if output != "table":
        printing.document(stored[0] if len(stored) == 1 else _listed(stored), output)


@job.command("list")
@connection.namespace
@click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
@click.option("--queue", metavar="NAME", shell_complete=connection.names_of("QUEUE"), help="Only those in this queue.")
@click.option("-l", "--selector", metavar="LABELS", default="", help="Only those with these labels, such as team=ml.")
@connection.output
@connection.flags
def list_jobs(
    namespace: str | None,
    all_namespaces: bool,
    queue: str | None,
    selector: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """List Jobs, with their state, their pods and their place in line."""
    from pumice.api.kinds import JOB
    from pumice.live.commands import fetch_all, queues_of
    from pumice.live.own_namespace import with_groups
    from pumice.report.jobs import Row, jobs_text

    async def read(client: Client) -> tuple[str, list[Row]]:
        scope = "" if all_namespaces else namespace or client.endpoint.namespace
        found = await fetch_all(client, JOB, scope, labelSelector=selector)
        jobs = zip(await with_groups(client, scope, found), await queues_of(client, found), strict=True)
        return scope, [Row(each.job, each.queue or named, each.place) for each, named in jobs]

    scope, listed = connection.talk(kubeconfig, context, read)
    rows = [row for row in listed if queue in (None, row.queue)]
    if output != "table":
        printing.document(_listed([row.job for row in rows]), output)
    elif not rows:
        which = "No matching jobs" if selector or listed else "No jobs"
        click.echo(f"{which} found in namespace {scope}." if scope else f"{which} found.", err=True)
    else:
        with printing.page() as page:
            jobs_text(page, rows, time.time(), with_namespace=all_namespaces)


@job.command()
@click.argument("name", shell_complete=connection.names_of("JOB"))
@connection.namespace
@connection.output
@connection.flags
def describe(name: str, namespace: str | None, output: str, kubeconfig: str | None, context: str | None) -> None:
    """Show a Job's tasks, pods and events, and why it waits."""
    from pumice.live.commands import describe_job
    from pumice.report.jobs import job_text

    details = connection.talk(
        kubeconfig, context, lambda client: describe_job(client, *_locate(client, namespace, name))
    )
    if output != "table":
        printing.document(details, output)
    else:
        with printing.page() as page:
            job_text(page, details, time.time())


@job.command()
@_names
@connection.namespace
@connection.timeout
@connection.flags
def suspend(
    names: tuple[str, ...], namespace: str | None, patience: float, kubeconfig: str | None, context: str | None
) -> None:
    """Stop Jobs' pods and free their room, until they are resumed."""
    _for_each(names, namespace, kubeconfig, context, _order(patience, suspending=True))


@job.command()
@_names
@connection.namespace
@connection.timeout
@connection.flags
def resume(
    names: tuple[str, ...], namespace: str | None, patience: float, kubeconfig: str | None, context: str | None
) -> None:
    """Start suspended Jobs again, with new pods."""
    _for_each(names, namespace, kubeconfig, context, _order(patience, suspending=False))


@job.command()
@_names
@connection.namespace
@connection.flags
def delete(names: tuple[str, ...], namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Delete Jobs, and with them their pods."""
    from pumice.api.kinds import JOB
    from pumice.live.kube.client import path_of

    async def remove(client: Client, namespace: str, name: str) -> str:
        await client.request("DELETE", path_of(JOB, namespace, name), {"propagationPolicy": "Background"})
        return "deleted"

    _for_each(names, namespace, kubeconfig, context, remove)


def _tell_outlooks(kubeconfig: str | None, context: str | None, jobs: list[Json], *, aside: bool) -> None:
    from pumice.cli.dry_run import outlooks
    from pumice.report.words import escaped

    for stored, sentences in zip(jobs, outlooks(kubeconfig, context, jobs), strict=True):
        lines = f"job/{stored['metadata']['name']} submitted (dry run)", *map(escaped, sentences)
        click.echo("\n  ".join(lines), err=aside)


def _order(patience: float, *, suspending: bool) -> Callable[[Client, str, str], Awaitable[str]]:
    from pumice.api.job import Action
    from pumice.api.kinds import JOB
    from pumice.live.commands import fetch, send_command
    from pumice.report.jobs import phase_of

    action, done = (Action.ABORT_JOB, "suspended") if suspending else (Action.RESUME_JOB, "resumed")

    async def carry_out(client: Client, namespace: str, name: str) -> str:
        target = await fetch(client, JOB, namespace, name)
        if (phase := phase_of(target)) in _ENDED:
            raise OSError(f"job/{name} is {phase}, so it cannot be {done}")
        # It is sent even if it seems needless, since the opposite order may still be on its way.
        await send_command(client, action.value, target, namespace, patience)
        if not patience:
            return f"will be {done}"
        is_moot = (phase in _SUSPENDED) == suspending and phase == phase_of(await fetch(client, JOB, namespace, name))
        return f"unchanged: it is {phase}" if is_moot else done

    return carry_out


def _for_each(
    names: Sequence[str],
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    act: Callable[[Client, str, str], Awaitable[str]],
) -> None:
    async def with_name(client: Client, given: str) -> str:
        where, name = _locate(client, namespace, given)
        return f"job/{name} {await act(client, where, name)}"

    connection.talk_for_each(kubeconfig, context, names, with_name)


def _locate(client: Client, namespace: str | None, name: str) -> tuple[str, str]:
    """A name may be given as it is printed: job/NAME."""
    return namespace or client.endpoint.namespace, connection.checked_name(name.removeprefix("job/"))


def _listed(items: list[Json]) -> Json:
    return {"apiVersion": "v1", "kind": "List", "items": items}
