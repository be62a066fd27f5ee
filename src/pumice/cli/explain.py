"""`pumice explain`."""

from __future__ import annotations

import sys
from contextlib import ExitStack

import click

from pumice.cli import options


@click.command()
@options.files
@options.config
@options.node_selector
@options.call_extenders
@options.output
@click.argument("names", nargs=-1, metavar="[NAMESPACE/POD | job/NAMESPACE/NAME]...")
def explain(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    node_selector: options.NodeSelector,
    call_extenders: bool,
    output: str,
    names: tuple[str, ...],
) -> None:
    """Say where a pod or job fits, or why it waits.

    Each is judged alone against the cluster as given, and nothing is placed. With no names, every pending pod and
    job is judged. A job is a Volcano Job or a PodGroup, with or without pods.
    """
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.sim.inquiry import Inquiry

    with offline.collector_paused(), ExitStack() as stack:
        script, policy = offline.load(paths, configs, node_selector)
        inquiry = Inquiry(script, *stack.enter_context(offline.extenders(policy, may_call=call_extenders)))
        tell("warning", inquiry.warnings)
        pods, jobs = inquiry.named(names) if names else inquiry.pending()
        if output == "json":
            from pumice.report.explanation_json import explanation_json

            offline.write(explanation_json(inquiry, pods, jobs))
        else:
            from pumice.report.explanation_text import answer
            from pumice.report.page import Page

            page = Page(sys.stdout)
            answer(page, inquiry, pods, jobs, named=bool(names))
            offline.write([page.render()])
