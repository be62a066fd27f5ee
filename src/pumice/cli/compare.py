"""`pumice compare`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from pumice.cli import options, printing
from pumice.cli.process import collector_paused

if TYPE_CHECKING:
    from pumice.report.comparison.thresholds import Threshold

_MOST_ADDED = 100_000


def _additions(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str, int]]:
    additions = []
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,6})", text)) or not 0 < int(match[2]) <= _MOST_ADDED:
            raise click.BadParameter(
                f"expected a node and a count from 1 to {_MOST_ADDED:,}, as in gpu-1=8, got {text!r}"
            )
        additions.append((match[1], int(match[2])))
    return additions


def _thresholds(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[Threshold]:
    from pumice.report.comparison.thresholds import Threshold

    try:
        return [Threshold.parse(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@options.files
@options.config
@options.node_selector
@click.option(
    "--with-config",
    "other_configs",
    metavar="FILE",
    multiple=True,
    help="The candidate's configuration or preset, in place of every --config. Repeatable.",
)
@click.option(
    "--with",
    "other_paths",
    metavar="PATH",
    multiple=True,
    help="More manifests for the candidate, such as Queues. They replace objects of the same name. Repeatable.",
)
@click.option(
    "--add-nodes",
    "additions",
    metavar="NODE=COUNT",
    multiple=True,
    callback=_additions,
    help="Give the candidate COUNT more nodes like NODE, as in gpu-1=8. Repeatable.",
)
@options.until
@click.option(
    "--fail-if",
    "thresholds",
    metavar="CONDITION",
    multiple=True,
    callback=_thresholds,
    help="Exit with 1 if this holds of the candidate: 'p95-waited>1h', or as a change, 'goodput<-5%'. Repeatable.",
)
@options.html
@options.call_extenders
@options.output_option("A table for people, one JSON document, or a row for each figure.", "json", "csv")
def compare(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    node_selector: options.NodeSelector,
    other_configs: tuple[str, ...],
    other_paths: tuple[str, ...],
    additions: list[tuple[str, int]],
    until: float | None,
    thresholds: list[Threshold],
    html: str | None,
    call_extenders: bool,
    output: str,
) -> None:
    """Show what a change would do.

    Simulates the input twice: as it is (the baseline), and with another configuration, other manifests or more nodes
    (the candidate). Shows useful and lost GPU-hours, waits by queue and job size, and who is evicted for whom.
    """
    from pumice.api.errors import Problem
    from pumice.cli.compare_inputs import Change, load_sides, play
    from pumice.cli.failures import tell
    from pumice.report.comparison.figures import compare_runs
    from pumice.report.comparison.saved import comparison_csv, comparison_json
    from pumice.report.comparison.text import describe_comparison
    from pumice.report.comparison.thresholds import evaluate
    from pumice.report.html.document import comparison_page
    from pumice.report.words import incomplete

    if not (other_configs or other_paths or additions):
        raise click.UsageError("say what to change, with --with-config, --with or --add-nodes")
    with collector_paused():
        sides = load_sides(paths, configs, node_selector, Change(other_configs, other_paths, additions))
        runs = [play(side, until, call_extenders=call_extenders, for_a_page=bool(html)) for side in sides]
        comparison = compare_runs(*runs)
        skipped = sides[-1].script.manifests.skipped
        verdicts = evaluate(comparison, thresholds)
        if html:
            printing.save(html, comparison_page(runs, comparison, verdicts))
        if output == "json":
            printing.write(comparison_json(comparison, verdicts, skipped.as_json()))
        elif output == "csv":
            printing.write([comparison_csv(comparison)])
        else:
            with printing.page() as page:
                describe_comparison(page, comparison, verdicts)
                if skipped.with_pods:
                    page.heading((incomplete(skipped), "yellow"))
    if crossed := [Problem(f"--fail-if {verdict}") for verdict in verdicts if verdict.is_crossed]:
        tell("error", crossed)
        raise click.exceptions.Exit(1)
