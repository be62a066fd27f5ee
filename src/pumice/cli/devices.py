"""`pumice devices`."""

from __future__ import annotations

import click

from pumice.cli import options, printing
from pumice.cli.process import collector_paused


@click.command()
@options.files
@options.config
@options.output
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
def devices(paths: tuple[str, ...], configs: tuple[str, ...], output: str, nodes: tuple[str, ...]) -> None:
    """Show who uses each shared GPU and NPU, and what is stranded.

    Free space is stranded if none of the pods that run or wait could use it. Nothing is placed.
    """
    from pumice.api.errors import InputError, Problem
    from pumice.api.wire import printable
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.plugins.devices.usage import Stranding, card_uses, registration_warnings
    from pumice.report.devices import devices_json, devices_text
    from pumice.sim.explain import Explainer

    with collector_paused():
        explainer = Explainer(*offline.load(paths, configs))
        tell("warning", explainer.warnings)
        cluster = explainer.cluster
        tell("warning", [Problem(printable(doubt)) for doubt in registration_warnings(cluster)])
        if missing := [name for name in nodes if name not in cluster.nodes.row_of]:
            raise InputError(Problem(f"the input has no node {name}") for name in missing)
        uses = [use for use in card_uses(cluster) if not nodes or use.node in nodes]
        if output == "json":
            printing.write(devices_json(uses, Stranding(cluster)))
        else:
            with printing.page() as page:
                devices_text(page, uses, Stranding(cluster))
