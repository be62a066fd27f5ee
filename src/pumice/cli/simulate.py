"""`pumice simulate`."""

from __future__ import annotations

import sys

import click

from pumice.cli import options, printing
from pumice.cli.process import collector_paused


@click.command()
@options.files
@options.config
@options.node_selector
@options.until
@click.option(
    "--delays",
    metavar="DURATION",
    callback=options.duration,
    help="Let each write and watch event take up to this long.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="The seed of the random delays.")
@click.option("--summary", is_flag=True, help="Print the totals only.")
@options.html
@options.call_extenders
@options.output
def simulate(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    node_selector: options.NodeSelector,
    until: float | None,
    delays: float | None,
    seed: int,
    summary: bool,
    html: str | None,
    call_extenders: bool,
    output: str,
) -> None:
    """Schedule manifests on a virtual clock.

    Runs admission, the controllers and the scheduler until nothing more can happen. Annotations drive the clock:
    sim.pumice/submit-at and delete-at on any object, run-for and exit-code on a pod, unreachable on a node, and more.
    """
    with collector_paused():
        from pumice.api.errors import Problem
        from pumice.cli import offline
        from pumice.cli.failures import tell
        from pumice.report.history.goodput import total_goodput
        from pumice.report.history.simulated import SimulatedHistory, has_gpus
        from pumice.report.progress import progress
        from pumice.sim.delays import Delays
        from pumice.sim.simulation import Simulation

        script, policy = offline.load(paths, configs, node_selector)
        with offline.extenders(policy, may_call=call_extenders) as (policy, call):
            simulation = Simulation(script, policy, until, call, Delays(delays, seed) if delays else None)
            if (counts_gpus := has_gpus(script)) or html or output == "table":
                history = SimulatedHistory(simulation, with_details=output == "table", for_a_page=bool(html))
            with progress(sys.stderr, simulation.cluster, script, until):
                outcome = simulation.run()
        if outcome.endless:
            tell("warning", [Problem(f"stopped a run that would never end: {outcome.endless}")])
        if html or output == "table":
            played = history.finish(offline.configured_by(configs), outcome)
        if html:
            from pumice.report.html.document import simulation_page

            printing.save(html, simulation_page(played))
        if output == "json":
            from pumice.report.simulation_json import simulation_json

            work = total_goodput(history.history) if counts_gpus else None
            printing.write(simulation_json(outcome, script.manifests.skipped, work, summary_only=summary))
        else:
            from pumice.report.simulation_text import describe_run

            with printing.page() as page:
                describe_run(page, outcome, played, script.manifests.skipped, summary_only=summary)
