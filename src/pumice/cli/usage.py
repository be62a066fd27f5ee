"""`pumice usage`."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from pumice.cli import connection, options, printing
from pumice.cli.process import collector_paused

if TYPE_CHECKING:
    from pumice.api.usage_record import Period
    from pumice.live.kube.client import Client

_KEYS = ("queue", "namespace", "flavor", "day", "month")
_DAY_SECONDS = 86400
_LAST_DAY = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


def _keys(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if not set(names) <= set(_KEYS):
        raise click.BadParameter(f"expected some of {', '.join(_KEYS)}, with commas between them, got {text!r}")
    return names


def _day(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """The start of a date or, below zero, so many days back."""
    if text is None:
        return None
    if re.fullmatch(r"[1-9][0-9]{0,4}d", text):
        return -int(text[:-1])
    try:
        return max(0, datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=UTC).timestamp())
    except ValueError:
        raise click.BadParameter(
            f"expected whole days such as 30d, or a date such as 2026-01-31, got {text!r}"
        ) from None


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Simulate these, in place of a cluster. Repeatable.",
)
@options.config
@options.until
@click.option(
    "--since", metavar="DAYS|DATE", callback=_day, help="From this day on: 30d, or 2026-01-01.  [default: all]"
)
@click.option("--before", metavar="DAYS|DATE", callback=_day, help="Up to the start of this day.")
@click.option(
    "--by",
    metavar="LIST",
    default="queue",
    show_default=True,
    callback=_keys,
    help=f"Group by any of {', '.join(_KEYS)}.",
)
@click.option("-n", "--namespace", metavar="NAME", help="Only this namespace's figures.")
@options.output_option("A table for people, one JSON document, or the rows as CSV.", "json", "csv")
@connection.flags
def usage(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    until: float | None,
    since: float | None,
    before: float | None,
    by: list[str],
    namespace: str | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show who used the GPUs, and how much was useful, lost or idle.

    It reads the records that `pumice run` keeps or, with -f, simulates a trace. Days are in UTC, and 1d is today.
    """
    from pumice.report.accounts import statement, statement_csv, statement_json, statement_text

    if paths and (kubeconfig or context):
        raise click.UsageError("--kubeconfig and --context have no effect with -f")
    if not paths and (configs or until is not None):
        raise click.UsageError("--config and --until have no effect without -f")
    if paths:
        periods, now = _simulated(paths, configs, until)
    else:
        periods, namespace = connection.talk(kubeconfig, context, lambda client: _recorded(client, namespace))
        now = time.time()
    tomorrow = -(-now // _DAY_SECONDS) * _DAY_SECONDS
    first, last = (
        max(0, tomorrow + day * _DAY_SECONDS) if day < 0 else day
        for day in (since or 0, _LAST_DAY if before is None else before)
    )
    found = statement(periods, by, first, last, namespace)
    if output == "json":
        printing.document(statement_json(found), output)
    elif output == "csv":
        printing.write([statement_csv(found)])
    else:
        with printing.page() as page:
            statement_text(page, found)


def _simulated(paths: Sequence[str], configs: Sequence[str], until: float | None) -> tuple[list[Period], float]:
    """With the time at which the run ended."""
    from pumice.accounts.meter import Meter
    from pumice.api.errors import Problem
    from pumice.api.times import micro_time
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.sim.cluster.progress import played_checkpoints
    from pumice.sim.simulation import Simulation

    with collector_paused():
        script, policy = offline.load(paths, configs)
        with offline.extenders(policy, may_call=False) as (policy, _):
            simulation = Simulation(script, policy, until)
        simulation.scheduler.hooks.add(
            meter := Meter(simulation.scheduler, script.start, script.start, played_checkpoints)
        )
        outcome = simulation.run()
    if outcome.endless:
        tell("warning", [Problem(f"stopped a run that would never end: {outcome.endless}")])
    end = outcome.end if until is None or outcome.cut_short else min(script.start + until, _LAST_DAY)
    return [meter.take(end).as_period(micro_time(script.start), micro_time(end))], end


async def _recorded(client: Client, namespace: str | None) -> tuple[list[Period], str | None]:
    """With the namespace that they are for, which is the context's if the whole cluster's may not be read."""
    from pumice.api.errors import FieldError, Problem
    from pumice.api.kinds import CLUSTER_USAGE_RECORD, USAGE_RECORD
    from pumice.api.times import parse_time
    from pumice.api.usage_record import VERSION, Period, UsageRecordSpec
    from pumice.api.wire import read_value
    from pumice.cli.failures import tell
    from pumice.live.commands import fetch_all
    from pumice.live.kube.client import ApiError

    try:
        records = await fetch_all(client, CLUSTER_USAGE_RECORD)
    except ApiError as error:
        if error.status != 403:
            raise
        records = await fetch_all(client, USAGE_RECORD, own := namespace or client.endpoint.namespace)
        if not namespace:
            tell("warning", [Problem(f"only the namespace {own} is shown, as you may not read the cluster's records")])
        namespace = own
    periods: list[Period] = []
    for record in records:
        spec = record.get("spec", {})
        try:
            if spec.get("version") != VERSION:
                raise FieldError("spec.version", f"this pumice reads only version {VERSION}")
            is_copy = record["kind"] == USAGE_RECORD.name
            own_periods = read_value(spec, UsageRecordSpec).periods.values() if is_copy else [read_value(spec, Period)]
            periods += [each for each in own_periods if parse_time(each.since) <= parse_time(each.until)]
        except FieldError as error:
            tell("warning", [Problem(f"left out: {error}", subject=f"{record['kind']} {record['metadata']['name']}")])
    return periods, namespace
