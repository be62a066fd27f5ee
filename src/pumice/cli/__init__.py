"""Commands and flags. A command is imported when it is named, and what it needs when it runs."""

from __future__ import annotations

from importlib import import_module

import click

from pumice.cli.failures import GuardedGroup

_MODULE_OF_COMMAND = {
    "compare": "compare",
    "completion": "completion",
    "defrag": "defrag",
    "devices": "devices",
    "explain": "explain",
    "job": "job",
    "manifests": "manifests",
    "queue": "queue",
    "record": "saving",
    "reserve": "reserve",
    "run": "run",
    "simulate": "simulate",
    "snapshot": "saving",
    "trace": "trace",
    "usage": "usage",
    "validate": "validate",
}


class _Commands(GuardedGroup):
    """The root command, which imports only the subcommand that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # An unknown name loads them all, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULE_OF_COMMAND else _MODULE_OF_COMMAND:
            self.add_command(getattr(import_module(f"pumice.cli.{_MODULE_OF_COMMAND[name]}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Commands, name="pumice", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pumice", message="pumice %(version)s")
def main() -> None:
    """A Kubernetes scheduler for batch and AI work."""
