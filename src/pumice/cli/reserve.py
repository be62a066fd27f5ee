"""`pumice reserve`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import click

from pumice.cli import connection, live_cluster, options, printing
from pumice.cli.process import collector_paused

if TYPE_CHECKING:
    from pumice.api.wire import Json
    from pumice.live.kube.client import Client

_POLL_SECONDS = 0.1


class _CreatesByDefault(click.Group):
    """A group in which `reserve NAME` is `reserve create NAME`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_command = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_command else ["create", *args])


@click.group(cls=_CreatesByDefault)
def reserve() -> None:
    """Book nodes for a queue, or for maintenance.

    `pumice reserve NAME ...` is short for `pumice reserve create NAME ...`.
    """


@reserve.command()
@click.argument("name")
@click.option(
    "--from", "start", metavar="TIME", required=True, help="When it starts, such as 2026-01-06T09:00Z, +2h or now."
)
@click.option("--for", "duration", metavar="DURATION", required=True, help="How long it lasts, such as 48h.")
@click.option(
    "--queue",
    "queues",
    metavar="NAME",
    multiple=True,
    help="A queue that may use the nodes. Repeatable. With none, they are kept empty for maintenance.",
)
@click.option("-l", "--selector", metavar="KEY=VALUE", multiple=True, help="Only nodes with this label. Repeatable.")
@click.option(
    "--nodes", type=click.IntRange(1, 2**31 - 1), help="How many nodes to book.  [default: all that match -l]"
)
@click.option("--gpus", type=click.IntRange(1, 2**31 - 1), help="Book enough whole nodes for this many GPUs.")
@click.option("--tier", metavar="NUMBER|NAME", help="Keep the nodes in one HyperNode of this tier or a lower.")
@click.option("--job", type=click.Path(), help="Take the size, queue, nodeSelector and topology from this Volcano Job.")
@click.option("--dry-run", is_flag=True, help="Stop after showing who would be evicted.")
@click.option(
    "-f",
    "--filename",
    "paths",
    type=click.Path(),
    multiple=True,
    help="Make a dry run on these manifests, in place of a cluster.",
)
@options.config
@live_cluster.config_map
@options.output
@connection.timeout
@connection.flags
def create(
    dry_run: bool,
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    output: str,
    patience: float,
    kubeconfig: str | None,
    context: str | None,
    **flags: Any,
) -> None:
    """Show who would be evicted for a Reservation, then make it and wait until it is confirmed.

    One that cannot be kept is not made. The refusal gives the earliest start that would do.
    """
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.cli.reserve_request import Request
    from pumice.report.reservations import preview_json, preview_text
    from pumice.sim.explain import Explainer
    from pumice.sim.input.script import Script

    if paths and (config_map or kubeconfig or context):
        raise click.UsageError("--kubeconfig, --context and --config-map have no effect with -f")
    request = Request(**flags)
    with collector_paused():
        if paths:
            script, policy = offline.load(paths, configs)
        else:
            manifests, policy = live_cluster.read(kubeconfig, context, configs, config_map)
            manifests.start = float(int(time.time()))
            script = Script(manifests, builtin_queues=not policy.defines_queues)
        explainer = Explainer(script, policy)
        manifest, found, warnings = request.tried_on(explainer)
    tell("warning", explainer.warnings + warnings)
    if output == "table" and not found.refusal:
        with printing.page() as page:
            preview_text(page, explainer, found)
    if not (found.refusal or dry_run or paths):
        manifest = connection.talk(kubeconfig, context, lambda client: _book(client, manifest, patience))
        if output == "table":
            click.echo(f"\nreservation/{request.name} {'confirmed' if patience else 'created'}")
    if output == "json":
        printing.document(preview_json(explainer, found) | {"reservation": manifest}, output)
    if found.refusal:
        raise OSError(f"reservation/{request.name} is refused: {found.refusal.message}")


@reserve.command("list")
@connection.output
@connection.flags
def list_reservations(output: str, kubeconfig: str | None, context: str | None) -> None:
    """Show the Reservations, by their start."""
    from pumice.api.kinds import RESERVATION
    from pumice.live.commands import fetch_all
    from pumice.report.reservations import reservations_text

    found = connection.talk(kubeconfig, context, lambda client: fetch_all(client, RESERVATION))
    if output == "table":
        with printing.page() as page:
            reservations_text(page, found)
    else:
        printing.document({"apiVersion": "v1", "kind": "List", "items": found}, output)


@reserve.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...", shell_complete=connection.names_of("RESERVATION"))
@connection.flags
def cancel(names: tuple[str, ...], kubeconfig: str | None, context: str | None) -> None:
    """Delete Reservations, which opens their nodes to all. Running pods stay."""
    connection.talk_for_each(kubeconfig, context, names, _cancel)


async def _cancel(client: Client, name: str) -> str:
    from pumice.api.kinds import RESERVATION
    from pumice.live.kube.client import path_of

    name = connection.checked_name(name.removeprefix("reservation/"))
    await client.request("DELETE", path_of(RESERVATION, "", name))
    return f"reservation/{name} cancelled"


async def _book(client: Client, manifest: Json, patience: float) -> Json:
    """Only the scheduler can promise, and the cluster may have changed. One that it does not confirm is deleted."""
    import asyncio

    from pumice.api.kinds import RESERVATION
    from pumice.api.reservation import REFUSED
    from pumice.live import commands

    stored, name = await commands.create(client, RESERVATION, manifest), manifest["metadata"]["name"]
    deadline = time.monotonic() + patience
    while patience and not stored.get("status", {}).get("phase"):
        if time.monotonic() > deadline:
            await _cancel(client, name)
            raise TimeoutError(f"no scheduler has confirmed reservation/{name} in {patience:g}s, so it is withdrawn")
        await asyncio.sleep(_POLL_SECONDS)
        stored = await commands.fetch(client, RESERVATION, "", name)
    if stored.get("status", {}).get("phase") == REFUSED:
        await _cancel(client, name)
        raise OSError(f"reservation/{name} is refused: {stored['status'].get('message')}")
    return stored
