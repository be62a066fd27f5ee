"""`pumice explain`."""

from __future__ import annotations

from contextlib import ExitStack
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
@options.config
@live_cluster.config_map
@options.node_selector
@options.call_extenders
@options.output
@connection.flags
@click.option("-n", "--namespace", metavar="NAME", help="The namespace of names that do not give one.")
@click.argument("names", nargs=-1, metavar="[NAMESPACE/POD | job/NAMESPACE/NAME | KIND/NAME]...")
def explain(
    paths: tuple[str, ...],
    configs: tuple[str, ...],
    config_map: tuple[str, str] | None,
    node_selector: options.NodeSelector,
    call_extenders: bool,
    output: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    names: tuple[str, ...],
) -> None:
    """Say why a job waits, what would start it, and when.

    With no -f, it reads the cluster of your kubeconfig, and writes nothing to it. With no names, every pending pod
    and job is judged. A job is a Volcano Job or a PodGroup, with or without pods, or an operator's job such as
    pytorchjob/NAME.

    If you may not list nodes and all pods, it says what the scheduler has reported in your namespace.
    """
    from pumice.cli import offline
    from pumice.cli.failures import tell
    from pumice.sim.explain import Explainer

    if paths and (config_map or kubeconfig or context):
        raise click.UsageError("--kubeconfig, --context and --config-map have no effect with -f")
    if not paths and not live_cluster.may_read(kubeconfig, context):
        from pumice.cli.explain_own import explain_own

        if configs or config_map or node_selector or call_extenders:
            raise OSError("to judge the cluster by other settings, you must be allowed to list nodes and all pods")
        explain_own(kubeconfig, context, namespace, names, output)
        return
    with collector_paused(), ExitStack() as stack:
        if paths:
            script, policy = offline.load(paths, configs, node_selector)
        else:
            script, policy = live_cluster.load(kubeconfig, context, configs, config_map)
            policy = replace(policy, node_selector=node_selector)
        policy, call = stack.enter_context(offline.extenders(policy, may_call=call_extenders))
        explainer = Explainer(script, policy, call, advises=True)
        tell("warning", explainer.warnings)
        pods, jobs = explainer.named(names, namespace or "default") if names else explainer.pending()
        if not paths and not names:
            pods, jobs, problems = explainer.without_refused(pods, jobs)
            tell("warning", problems)
        if output == "json":
            from pumice.report.explanation_json import explanation_json

            printing.write(explanation_json(explainer, pods, jobs, named=bool(names)))
        else:
            from pumice.report.explanation_text import answer

            with printing.page() as page:
                answer(page, explainer, pods, jobs, named=bool(names))
