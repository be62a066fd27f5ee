"""`pumice run`."""

from __future__ import annotations

import re

import click

from pumice.cli import connection, options
from pumice.cli.failures import tell_in_logs


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise click.BadParameter(f"expected an address and a port such as 127.0.0.1:8080 or :8080, got {text!r}")
    return match[1] or match[2], int(match[3])


def _own_address(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    """On loopback, unless it names an address."""
    address = _address(context, option, f":{text}" if text and text.isdigit() else text)
    return address and (address[0] or "127.0.0.1", address[1])


def _name(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise click.BadParameter(f"expected up to 63 lower-case letters, digits and dashes, got {text!r}")
    return text


@click.command()
@connection.flags
@click.option(
    "--scheduler-name",
    "names",
    metavar="NAME",
    multiple=True,
    help="Schedule the pods with this schedulerName, in place of volcano and pumice. Repeatable.",
)
@options.config
@click.option(
    "--config-map", metavar="NAMESPACE/NAME", callback=options.object_name, help="A ConfigMap with a configuration."
)
@options.node_selector
@click.option(
    "--controllers/--no-controllers",
    default=None,
    help="Turn off to leave Jobs to Volcano's controllers.  [default: on, but off in a dry run]",
)
@click.option(
    "--leader-elect/--no-leader-elect",
    default=None,
    help="Take turns with other replicas, by a Lease.  [default: on]",
)
@click.option(
    "--lease-name",
    metavar="NAME",
    callback=_name,
    help="The name of the Lease.  [default: pumice with --leader-elect, else one for these scheduler names and nodes]",
)
@click.option("--listen", metavar="ADDRESS:PORT", callback=_address, help="Serve /healthz, /readyz and /metrics.")
@click.option(
    "--metrics-name-workloads",
    is_flag=True,
    help="Name jobs and pods in /metrics, even if --listen is not on loopback.",
)
@click.option(
    "--dashboard",
    metavar="[ADDRESS:]PORT",
    callback=_own_address,
    help="Serve a read-only dashboard. It listens on loopback, unless an address is given.",
)
@click.option(
    "--dashboard-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="A host name that the dashboard answers to. Repeatable.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format of the log, and of a dry run's report.",
)
@click.option("-v", "--verbose", is_flag=True, help="Log every write; in a dry run, every one that would be made.")
@click.option("--dry-run", is_flag=True, help="Write nothing, and list where the scheduler in charge does otherwise.")
@click.option(
    "--patience",
    metavar="DURATION",
    callback=options.duration,
    help="How long a dry run gives the other scheduler to come to the same decision.  [default: 10s]",
)
def run(
    kubeconfig: str | None,
    context: str | None,
    names: tuple[str, ...],
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    node_selector: options.NodeSelector,
    controllers: bool | None,
    leader_elect: bool | None,
    lease_name: str | None,
    listen: tuple[str, int] | None,
    metrics_name_workloads: bool,
    dashboard: tuple[str, int] | None,
    hosts: tuple[str, ...],
    log_format: str,
    verbose: bool,
    dry_run: bool,
    patience: float | None,
) -> None:
    """Schedule a real cluster's pods, and run its Jobs."""
    import asyncio
    import time

    from pumice.live.kube.auth import CredentialsError
    from pumice.live.kube.kubeconfig import find_endpoint
    from pumice.live.kube.lease import DEFAULT_LEASE
    from pumice.live.logs import log_to_standard_error
    from pumice.live.service import LeaseLostError, Settings, serve
    from pumice.live.shadow import Disagreement, Shadow
    from pumice.report.shadow import closing_line, disagreement_line

    if "-" in configs:
        raise click.BadParameter("standard input cannot be read again: give a file", param_hint="--config")
    if hosts and not dashboard:
        raise click.UsageError("--dashboard-host has no effect without --dashboard")
    if patience is not None and not dry_run:
        raise click.UsageError("--patience has no effect without --dry-run")
    if lease_name and leader_elect is False:
        raise click.UsageError("--lease-name has no effect with --no-leader-elect")
    if leader_elect:
        # A Deployment gives the flag. Its replicas must take turns even while a rollout changes their other flags.
        lease_name = lease_name or DEFAULT_LEASE
    leader_elect = leader_elect is not False
    if controllers is None:
        controllers = not dry_run  # they list Secrets, which read-only rights seldom allow
    as_json = log_format == "json"
    log_to_standard_error(as_json=as_json, verbose=verbose)
    if as_json:
        tell_in_logs()

    def tell(disagreement: Disagreement, now: float) -> None:
        click.echo(disagreement_line(disagreement, now, as_json=as_json))

    shadow = Shadow(10 if patience is None else patience, tell) if dry_run else None
    endpoint = find_endpoint(kubeconfig, context)
    settings = Settings(
        names,
        configs,
        config_map,
        controllers,
        leader_elect,
        listen,
        dry_run,
        node_selector,
        lease_name,
        shadow=shadow,
        metrics_name_workloads=metrics_name_workloads,
    )
    observer = None
    if dashboard:
        from pumice.report.html.dashboard import Dashboard

        observer = Dashboard(*dashboard, hosts, endpoint.server.server.rpartition("@")[2])

    async def until_signalled() -> None:
        stop = asyncio.Event()
        connection.on_stop_signal(stop.set)
        await serve(endpoint, settings, stop, observer)

    try:
        asyncio.run(until_signalled())
    except (CredentialsError, LeaseLostError) as error:
        raise OSError(str(error)) from None
    if shadow:
        shadow.report_spared(time.time())
        click.echo(closing_line(shadow, time.time(), as_json=as_json))
