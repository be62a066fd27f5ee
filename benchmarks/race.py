"""Races `pumice simulate` against the real kube-scheduler on the same workloads, and audits both."""

import click

from benchmarks.audit import audit
from benchmarks.contestants import kube_scheduler, simulate
from benchmarks.workloads import WORKLOADS, generate
from testbed.binaries import SetupError

_MOST_CLAIMS = 1000  # at 5,000 nodes kube-scheduler takes minutes over this many
_MOST_PEER_DISKS = 20  # it takes seconds for each pod: it reads every free volume for every node
_ROW = "{:<9}{:>16}{:>10}{:>10}{:>18}{:>9}"
_LEGEND = "\b\nWorkloads:\n" + "\n".join(f"  {name:<8}{about}" for name, about in WORKLOADS.items())


@click.command(epilog=_LEGEND)
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--nodes", type=click.IntRange(53), default=5000, show_default=True)
@click.option("--pods", type=click.IntRange(1), default=10000, show_default=True)
def race(workloads: tuple[str, ...], nodes: int, pods: int) -> None:
    """Compares decisions per second, on all the workloads unless some are named. Use an otherwise idle machine."""
    if pods > 30 * nodes:
        raise click.UsageError("more than 30 pods a node may not fit")
    click.echo(f"{nodes:,} nodes, {pods:,} pods")
    click.echo(f"{'':9}{'decisions per second':>36}{'seconds, start to end':>27}")
    click.echo(_ROW.format("workload", "kube-scheduler", "pumice", "ratio", "kube-scheduler", "pumice"))
    faults = []
    for workload in workloads or WORKLOADS:
        objects = generate(workload, nodes, min(pods, _MOST_CLAIMS) if workload in ("claims", "disks") else pods)
        sample = generate(workload, nodes, min(pods, _MOST_PEER_DISKS)) if workload == "disks" else objects
        try:
            peer, ours = kube_scheduler(sample), simulate(objects)
        except SetupError as error:
            raise click.ClickException(str(error)) from None
        for name, given, result in (("kube-scheduler", sample, peer), ("pumice", objects, ours)):
            faults += [f"{workload}, {name}: {fault}" for fault in audit(given, result.node_of)[:3]]
        theirs, own = peer.decisions_per_second, ours.decisions_per_second
        rates = f"{theirs:,.{0 if theirs >= 10 else 2}f}", f"{own:,.0f}", f"{own / theirs:.1f}x" if theirs else "-"
        click.echo(_ROW.format(workload, *rates, f"{peer.wall_seconds:.1f}", f"{ours.wall_seconds:.1f}"))
    if faults:
        raise click.ClickException("wrong placements\n" + "\n".join(faults))


if __name__ == "__main__":
    race()
