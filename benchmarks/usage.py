"""Whether `pumice usage` agrees with a sum of `simulate`'s events, on Microsoft's Philly trace.

python -m benchmarks.usage FOLDER
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import click

from benchmarks import philly

DAY_SECONDS = 86400
GOAL = 0.001


def summed(events, gpus_of, key_of):
    """GPU-hours allocated and lost, by `key_of(event, day)`. Pods must have no grace period, and nobody cancel them."""
    hours, starts = {"allocated": Counter(), "lost": Counter()}, {}
    for event in events:
        name = event["namespace"], event["name"]
        if event["type"] == "Bound":
            starts[name] = event["time"]
        elif (start := starts.pop(name, None)) is not None:
            for day in range(int(start // DAY_SECONDS), int(event["time"] // DAY_SECONDS) + 1):
                seconds = min(event["time"], (day + 1) * DAY_SECONDS) - max(start, day * DAY_SECONDS)
                for column in hours if event["type"] != "Succeeded" else ["allocated"]:
                    hours[column][key_of(event, day)] += gpus_of(event) * seconds / 3600
    return hours


def worst_error(expected, rows, key_of):
    """The largest difference in any row and column, as a part of the larger figure."""
    errors = [0]
    for column, wanted in expected.items():
        got = {key_of(row): row[column] for row in rows}
        pairs = ((wanted[key], got.get(key, 0)) for key in wanted.keys() | got.keys())
        errors += [abs(first - second) / max(first, second) for first, second in pairs if first or second]
    return max(errors)


def day_number(row):
    return (datetime.fromisoformat(row["day"]) - datetime(2026, 1, 1)).days


@click.command(help=__doc__.splitlines()[0] + " FOLDER holds jobs.csv.gz and virtual_clusters.csv.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--since", default="2017-10-01", type=click.DateTime(), show_default=True)
@click.option("--before", default="2017-10-15", type=click.DateTime(), show_default=True)
def main(folder, since, before):
    jobs = philly.read_jobs(folder, since, before, overestimate=3)
    gpus = {f"{job.name}-{index}": size for job in jobs for index, size in enumerate(job.pods)}
    limit = {"metadata": {"name": "default"}, "spec": {"maxRunTime": "168h"}}  # so that some work is lost
    objects = [{"apiVersion": "scheduling.pumice/v1alpha1", "kind": "QueuePolicy", **limit}]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "philly.json")
        path.write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": [*objects, *philly.manifests(jobs, 96)]})
        )
        simulation, usage = (
            json.loads(subprocess.check_output([sys.executable, "-m", "pumice", *words, "-f", path, "-o", "json"]))
            for words in (["simulate"], ["usage", "--by", "day"])
        )
    expected = summed(simulation["events"], lambda event: gpus[event["name"]], lambda _, day: day)
    print(f"{len(jobs):,} jobs, of which usage counts {usage['total']['jobs']:,}, over {len(usage['rows'])} days")
    for column, hours in expected.items():
        print(f"{column:<10}{usage['total'][column]:>14,.3f} GPU-hours by usage {hours.total():>14,.3f} by the events")
    print(f"worst day {(error := worst_error(expected, usage['rows'], day_number)):>14.6%}   goal {GOAL:.1%}")
    if error > GOAL:
        raise click.ClickException("above its goal")


if __name__ == "__main__":
    main()
