"""`pumice defrag`."""

from __future__ import annotations

from dataclasses import replace

import click

from pumice.cli import connection, live_cluster, options, printing
from pumice.cli.process import collector_paused


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Manifests in YAML or JSON, in place of a cluster: a file, a folder, or - for standard input. Repeatable.",
)
@click.option(
    "--for", "names", metavar="JOB", multiple=True, help="The waiting job or pod to make room for. Repeatable."
)
@click.option("--assume-movable", is_flag=True, help="Also move jobs that do not say whether they are movable.")
@options.config
@live_cluster.config_map
@options.output
@connection.flags
@click.option(
    "-n", "--namespace", default="default", metavar="NAME", help="The namespace of names that do not give one."
)
def defrag(
    paths: tuple[str, ...],
    names: tuple[str, ...],
    assume_movable: bool,
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str,
) -> None:
    """Say which running jobs to move so that a waiting one starts.

    It prints the moves and the work that they would lose, or why there are none, whichever scheduler runs the
    cluster. With no -f, it reads the cluster of your kubeconfig, and writes nothing to it. A JOB is NAME,
    NAMESPACE/NAME, or any name that `explain` takes.
    """
    from pumice.api.errors import Problem
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.policy.devices import map_profiles
    from pumice.report.defrag import plans_json, plans_text
    from pumice.sim.explain import Explainer

    if paths and (config_map or kubeconfig or context):
        raise click.UsageError("--kubeconfig, --context and --config-map have no effect with -f")
    with collector_paused():
        script, policy = (
            offline.load(paths, configs) if paths else live_cluster.load(kubeconfig, context, configs, config_map)
        )
        unasked = "is not asked, and may refuse a node that a plan uses"
        tell("warning", [Problem(f"the extender {each.service.url} {unasked}") for each in policy.extenders])
        explainer = Explainer(script, map_profiles(policy, lambda profile: replace(profile, extenders=())))
        tell("warning", explainer.warnings)
        plans = plans_json(explainer, names, namespace, assumes_movable=assume_movable)
        if output == "json":
            printing.document(plans, output)
        else:
            with printing.page() as page:
                plans_text(page, plans)
