"""`pumice trace`."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import click

from pumice.cli import options, printing

if TYPE_CHECKING:
    from pumice.traces.faults import Span
    from pumice.traces.jobs import JobReader, LoggedJob
    from pumice.traces.manifests import Size
    from pumice.traces.table import Table

_MOST_PODS = 5_000_000  # about 2 GB of trace, which a few lines of a log could ask for


def _columns(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    from pumice.traces.columns import FIELDS

    for text in texts:
        if "=" not in text or text.partition("=")[0] not in FIELDS:
            raise click.BadParameter(f"expected FIELD=TITLE with one of {', '.join(FIELDS)}, got {text!r}")
    return dict(text.split("=", 1) for text in texts)


def _node_counts(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    for text in texts:
        if not re.fullmatch(r"[^=]+=[0-9]{1,5}", text):
            raise click.BadParameter(f"expected MODEL=N, such as a100=16, got {text!r}")
    return {model.casefold(): int(count) for model, _, count in (text.partition("=") for text in texts)}


def _mebibytes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    from pumice.api.errors import FieldError
    from pumice.traces.values import ValueFormat

    if text is None:
        return None
    try:
        size = ValueFormat(".", "", is_slurm=False).size(text, "b")
    except FieldError:
        size = 0
    if not 2**20 <= size < 2**60:
        raise click.BadParameter(f"expected a size such as 768Gi, got {text!r}")
    return round(size / 2**20)


@click.group()
def trace() -> None:
    """Make traces from other systems' job logs."""


@trace.command("import")
@click.argument("path", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
@click.option("--nodes", metavar="N", type=click.IntRange(1, 10**5), help="Add this many nodes to play it on.")
@click.option(
    "--nodes-of",
    metavar="MODEL=N",
    multiple=True,
    callback=_node_counts,
    help="Add N nodes of this GPU model, in place of its share of --nodes. Repeatable.",
)
@click.option(
    "--node-gpus",
    metavar="N",
    type=click.IntRange(0, 1024),
    help="GPUs of each node. [default: the largest pod's, or 8]",
)
@click.option(
    "--node-cpus",
    metavar="N",
    type=click.IntRange(1, 10**5),
    help="CPUs of each node. [default: 96, or the largest pod's]",
)
@click.option(
    "--node-memory",
    metavar="SIZE",
    callback=_mebibytes,
    help="Memory of each node. [default: 768Gi, or the largest pod's]",
)
@click.option(
    "--column",
    "chosen",
    metavar="FIELD=TITLE",
    multiple=True,
    callback=_columns,
    help="Read a field from this column, as in queue=Partition; with no title, do without it. Repeatable.",
)
@click.option(
    "--checkpoint-interval",
    metavar="DURATION",
    callback=options.duration,
    help="Each job saves its work this often, and goes on from there after an interruption.",
)
@click.option(
    "--start-up-time", metavar="DURATION", callback=options.duration, help="Each start of a job takes this long."
)
@click.option(
    "--faults",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Nodes fail as in this log: a CSV of node, start and end, or InfiniteHBD's JSON.",
)
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read dates such as 01/02/2026.")
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="Which mark is the decimal one, in numbers such as 1.234."
)
def import_log(
    path: str,
    nodes: int | None,
    nodes_of: dict[str, int],
    node_gpus: int | None,
    node_cpus: int | None,
    node_memory: int | None,
    chosen: dict[str, str],
    checkpoint_interval: float | None,
    start_up_time: float | None,
    faults: str | None,
    date_order: str | None,
    decimal: str | None,
) -> None:
    """Print a job log as a trace.

    FILE is the output of Slurm's sacct, a public trace (Acme, Alibaba's, Helios, Philly or SWF), or any CSV with a
    column each for the time of submission, the run time, and GPUs or CPUs. It may be compressed by gzip, or be - for
    standard input.

    \b
        pumice trace import jobs.csv --nodes 16 > trace.json
        pumice simulate -f trace.json
    """
    from pumice.api.errors import InputError, Problem
    from pumice.api.formats import as_list, header
    from pumice.api.manifests.files import display_name
    from pumice.traces.jobs import JobReader
    from pumice.traces.logs import read_log
    from pumice.traces.manifests import (
        node_for,
        nodes_by_model,
        pod_count,
        trace_objects,
        with_checkpoints,
        with_models,
    )
    from pumice.traces.text import read_text

    if faults is not None and not (nodes or any(nodes_of.values())):
        raise click.UsageError("--faults needs nodes that can fail: add --nodes N")
    file, formats = display_name(path), ({"point": ".", "comma": ","}.get(decimal or "", ""), date_order or "")
    table = read_log(read_text(path), file, chosen)
    reader = JobReader(table, file, *formats)
    # A site's own log with one model is played on its own nodes, which may not have the label.
    jobs = with_models(reader.read(), fewest=math.inf if chosen.get("model") == "" else 1 if table.public else 2)
    if checkpoint_interval or start_up_time:
        jobs = with_checkpoints(jobs, checkpoint_interval or 0, start_up_time or 0)
    counts_pods = table.public is not None and "gpus-per-node" in table.public.columns
    node = node_for(jobs, node_gpus, node_cpus and 1000 * node_cpus, node_memory, counts_pods=counts_pods)
    if (pods := pod_count(jobs, node)) > _MOST_PODS:
        raise InputError(
            [Problem(f"comes to {pods:,} pods, and the limit is {_MOST_PODS:,}: import a shorter period", file)]
        )
    counts = nodes_by_model(jobs, nodes or 0, node)
    if unknown := [model for model in nodes_of if model not in counts]:
        known = ", ".join(filter(None, counts))
        message = (
            f"{unknown[0]!r} is no GPU model of the log: {known}" if known else "the log has no models to keep apart"
        )
        raise click.BadParameter(message, param_hint="--nodes-of")
    counts |= nodes_of
    outages: dict[str, list[Span]] = {}
    about_outages: list[str] = []
    if faults is not None:
        outages, about_outages = _outages(faults, formats, jobs, reader.zero, sum(counts.values()))
    printing.write(as_list(header("Trace"), trace_objects(jobs, counts, node, outages)))
    _describe(table, reader, jobs, counts, node, about_outages)


def _outages(
    path: str, formats: tuple[str, str], jobs: list[LoggedJob], zero: float, nodes: int
) -> tuple[dict[str, list[Span]], list[str]]:
    """By the trace's node, with the lines that describe them."""
    from pumice.api.manifests.files import display_name
    from pumice.report.words import counted
    from pumice.traces.faults import on_nodes, outages, read_faults
    from pumice.traces.manifests import node_names
    from pumice.traces.text import read_text

    end = max(job.submit + job.duration for job in jobs)
    logged = outages(read_faults(read_text(path), display_name(path), *formats), zero, end)
    placed = on_nodes(logged, node_names(nodes))
    starts = [start for spans in placed.values() for start, _ in spans]
    lines = [f"The trace has {counted(len(starts), 'outage')} on {counted(sum(map(bool, placed.values())), 'node')}."]
    if late := sum(start >= end for start in starts):
        lines.append(f"With no waiting, the jobs end before {late:,} of those begin. To stop sooner, simulate --until.")
    if left_over := len(logged) - len(placed):
        lines.append(f"The fault log has more nodes than the trace, so the faults of {left_over:,} are left out.")
    return placed, lines


def _describe(
    table: Table, reader: JobReader, jobs: list[LoggedJob], counts: dict[str, int], node: Size, more: list[str]
) -> None:
    """Says how the log was understood, so that a wrong column is noticed."""
    from pumice.api.errors import Problem
    from pumice.cli.failures import tell
    from pumice.report.words import counted, duration, escaped, some_of
    from pumice.traces.manifests import MODEL_LABEL, nodes_at_peak, pods_of

    nodes, queues = sum(counts.values()), len({job.queue for job in jobs})
    gpu_hours = sum(job.gpus * job.gpu_share * job.duration for job in jobs) / 3600
    read = ", ".join(field if each.title == field else f"{field}={each.title}" for field, each in table.columns.items())
    size = " ".join(f"{name}={amount}" for name, amount in node.quantities().items())
    lines = [
        f"{counted(len(jobs), 'job')} in {counted(queues, 'queue')}, submitted over {duration(jobs[-1].submit)}: "
        f"{gpu_hours:,.1f} GPU-hours.",
        *([f"The format is {table.public.name}."] if table.public else []),
        f"Columns read: {read}." + (f" Not read: {some_of(table.unread, 8)}." if table.unread else ""),
        *(
            f"The column {title} holds {holds}, so it is not read as {field}. If it should be: --column {field}={title}"
            for title, field, holds in table.misnamed
        ),
        f"With no waiting, the peak would fill {counted(nodes_at_peak(jobs, node), 'node')} of {size}. "
        + (f"The trace has {nodes:,}." if nodes else "The trace has none: add --nodes N, or give simulate your own."),
    ]
    if "" not in counts:
        models = ", ".join(f"{model} ({counted(count, 'node')})" if nodes else model for model, count in counts.items())
        lines.append(
            f"Jobs select their GPU model by the node label {MODEL_LABEL}: {models}. To take any, give --column model="
        )
    if sharing := sum(job.gpu_share < 1 for job in jobs):
        lines.append(f"Jobs that take part of a GPU, and so need nodes that HAMi has registered: {sharing:,}.")
    for line in [*lines, *more]:
        click.echo(escaped(line), err=True)
    too_large = sum(not all(node.holds(each) for _, each in pods_of(job, node)) for job in jobs) if nodes else 0
    warnings = {**reader.warning_counts, "that will never start, as a pod is larger than a node": too_large}
    warnings["that will never start, as their GPU model has no node"] = nodes and sum(
        bool(job.model) and not counts[job.model] for job in jobs
    )
    problems = [Problem(f"jobs {what}: {count:,}") for what, count in warnings.items() if count]
    problems += [Problem(escaped(warning)) for warning in reader.column_warnings(jobs)]
    tell("warning", problems)
