"""`pumice validate`."""

from __future__ import annotations

import click

from pumice.cli import options, printing
from pumice.cli.process import collector_paused


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Manifests in YAML or JSON: a file, a folder, or - for standard input. Repeatable.",
)
@options.config
@click.option("--strict", is_flag=True, help="Count warnings as errors, as kubectl does unknown fields.")
@options.output
@click.pass_context
def validate(
    context: click.Context, paths: tuple[str, ...], configs: tuple[str, ...], strict: bool, output: str
) -> None:
    """Check manifests and configurations, without running them.

    Reports all that admission would refuse, fields that look misspelt, and shares that a queue could never get. The
    exit status is 2 if there is an error, and 0 if there are only warnings. Give the Queues and classes that the
    manifests name along with them. A configuration can be checked alone, with no -f.
    """
    from dataclasses import asdict

    from pumice.cli.failures import BAD_INPUT, tell
    from pumice.report.streaming import json_document
    from pumice.report.words import counted, incomplete
    from pumice.sim.loading import load_input

    if not paths and not configs:
        raise click.UsageError("there is nothing to check: give -f, --config or both")
    with collector_paused():
        loaded = load_input(paths, configs, admit=True)
    errors, warnings, manifests = loaded.errors, loaded.warnings, loaded.script.manifests
    if strict:
        errors, warnings = errors + warnings, []
    if output == "json":
        summary = {"valid": not errors, "objects": len(manifests.objects), "skipped": {}} | manifests.skipped.as_json()
        printing.write(json_document(summary, {"errors": map(asdict, errors), "warnings": map(asdict, warnings)}))
    else:
        tell("warning", warnings)
    tell("error", errors)
    if output != "json":
        skipped = f", {manifests.skipped.total():,} of other kinds skipped" if manifests.skipped else ""
        checked = counted(len(manifests.objects), "object") if paths else counted(len(configs), "configuration")
        verdict = counted(len(errors), "error") if errors else f"Valid: {checked}{skipped}"
        verdict += f", {counted(len(warnings), 'warning')}." if warnings else "."
        click.echo(f"{verdict} {incomplete(manifests.skipped)}" if manifests.skipped.with_pods else verdict)
    context.exit(BAD_INPUT if errors else 0)
