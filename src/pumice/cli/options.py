"""Flags that commands share."""

from __future__ import annotations

import re

import click

NodeSelector = frozenset[tuple[str, str]]


def _node_labels(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> NodeSelector:
    labels = set()
    for label in (label for text in texts for label in text.split(",")):
        if not (match := re.fullmatch(r" *([\w./-]+) *: *([\w.-]*) *", label, re.ASCII)):
            raise click.BadParameter(f"expected KEY:VALUE, such as example.com/pool:train, got {label!r}")
        labels.add((match[1], match[2]))
    return frozenset(labels)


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
node_selector = click.option(
    "--node-selector",
    metavar="KEY:VALUE",
    multiple=True,
    callback=_node_labels,
    help="Use only the nodes with this label. Repeatable: any one of the labels will do.",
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
    help="Call the configuration's extenders, which may act on what they hear. They are never asked to bind.",
)
