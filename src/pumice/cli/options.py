"""Flags that commands share."""

from __future__ import annotations

import click

files = click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    required=True,
    help="Manifests in YAML or JSON: a file, a folder, or - for standard input. Repeatable.",
)
config = click.option(
    "--config",
    "configs",
    metavar="FILE",
    multiple=True,
    help="A scheduler configuration, a ConfigMap that holds one, or the preset gpu-packing. Repeatable.",
)
output = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"]),
    default="table",
    show_default=True,
    help="A table for people, or one JSON document.",
)
call_extenders = click.option(
    "--call-extenders",
    is_flag=True,
    help="Ask the configuration's extenders to filter, score and choose victims. They are never asked to bind.",
)
