"""Commands and flags. A command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import click

from pumice.cli.compare import compare
from pumice.cli.completion import completion
from pumice.cli.devices import devices
from pumice.cli.explain import explain
from pumice.cli.failures import GuardedGroup
from pumice.cli.job import job
from pumice.cli.manifests import manifests
from pumice.cli.queue import queue
from pumice.cli.run import run
from pumice.cli.saving import record, snapshot
from pumice.cli.simulate import simulate
from pumice.cli.trace import trace
from pumice.cli.validate import validate


@click.group(cls=GuardedGroup, name="pumice", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pumice", message="pumice %(version)s")
def main() -> None:
    """A Kubernetes scheduler for batch and AI work."""


main.add_command(compare)
main.add_command(completion)
main.add_command(devices)
main.add_command(explain)
main.add_command(job)
main.add_command(manifests)
main.add_command(queue)
main.add_command(record)
main.add_command(run)
main.add_command(simulate)
main.add_command(snapshot)
main.add_command(trace)
main.add_command(validate)
