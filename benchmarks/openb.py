"""How much of the GPU the default configuration allocates on the openb trace, at 130% demand.

python -m benchmarks.openb FOLDER
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks import openb_trace

LOAD = 1.3
LONGEST_RUN_SECONDS = 15
GOALS = {  # FGD's published share, and the least that pumice may have
    "default": (95.39, 96.0),
    "gpushare40": (94.15, 94.4),
    "multigpu30": (96.46, 97.0),
    "gpuspec25": (94.74, 95.8),
    "cpu100": (95.35, 96.0),
}


def run_once(pods, hosts, seed):
    """The percentage allocated, the pods that were passed over, and the seconds that the whole command took."""
    arrivals, named = openb_trace.arrange(pods, hosts, LOAD, seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "openb.json")
        path.write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": openb_trace.manifests(arrivals, named)})
        )
        command = [sys.executable, "-m", "pumice", "simulate", "-f", str(path), "-o", "json"]
        began = time.perf_counter()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.perf_counter() - began
    return *openb_trace.replay(arrivals, named, json.loads(output), LOAD), seconds


@click.command(help=__doc__.splitlines()[0] + " FOLDER holds the openb_*.csv lists.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("traces", nargs=-1)
@click.option("--first-seed", default=42, show_default=True)
@click.option("--seeds", default=10, type=click.IntRange(min=1), show_default=True)
@click.option("--cpu-only", type=click.FloatRange(0, 0.9), help="Make this share of the pods ask for no GPU.")
def main(folder, traces, first_seed, seeds, cpu_only):
    failures = []
    print(f"{'trace':<14}{'allocated':>10}{'lowest':>8}{'FGD':>8}{'goal':>8}{'slowest run':>13}")
    for trace in traces or GOALS:
        try:
            hosts = openb_trace.read_hosts(folder / "openb_node_list_gpu_node.csv")
            pods = openb_trace.read_pods(folder / f"openb_pod_list_{trace}.csv")
            if cpu_only is not None:
                pods = openb_trace.with_cpu_only_share(pods, cpu_only)
            runs = [run_once(pods, hosts, seed) for seed in range(first_seed, first_seed + seeds)]
        except (OSError, ValueError) as error:
            raise click.ClickException(f"{trace}: {error}") from None
        shares, slowest = [share for share, _, _ in runs], max(seconds for _, _, seconds in runs)
        mean = statistics.mean(shares)
        published, goal = GOALS[trace] if trace in GOALS and cpu_only is None else ("-", "-")
        print(f"{trace:<14}{mean:>10.2f}{min(shares):>8.2f}{published:>8}{goal:>8}{slowest:>11.1f} s", flush=True)
        if goal != "-" and mean < goal:
            failures.append(f"{trace} is below its goal")
        if passed_over := sum(len(names) for _, names, _ in runs):
            failures.append(f"{passed_over} pods of {trace} fitted, but were passed over")
        if slowest > LONGEST_RUN_SECONDS:
            failures.append(f"a run of {trace} took over {LONGEST_RUN_SECONDS} s")
    if failures:
        raise click.ClickException("; ".join(failures))


if __name__ == "__main__":
    main()
