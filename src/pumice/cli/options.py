"""Flags that commands share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import click

NodeSelector = frozenset[tuple[str, str]]


def _node_labels(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> NodeSelector:
    labels = set()
    for label in (label for text in texts for label in text.split(",")):
        if not (match := re.fullmatch(r" *([\w./-]+) *: *([\w.-]*) *", label, re.ASCII)):
            raise click.BadParameter(f"expected KEY:VALUE, such as example.com/pool:train, got {label!r}")
        labels.add((match[1], match[2]))
    return frozenset(labels)


def duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    from pumice.api.errors import FieldError
    from pumice.sim.input.annotations import seconds

    try:
        return None if text is None else seconds(text)
    except FieldError as error:
        raise click.BadParameter(error.message) from None


def object_name(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([a-z0-9-]+)/([a-z0-9.-]+)", text)):
        raise click.BadParameter(f"expected NAMESPACE/NAME, got {text!r}")
    return match[1], match[2]


def _new_file(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    """Checked before a run that may be long, and not after it."""
    if path is None:
        return None
    if path in ("", "-") or os.path.isdir(path):
        raise click.BadParameter(f"expected the name of a file, got {path!r}")
    if path.lower().endswith((".json", ".yaml", ".yml", ".csv")):  # one mistake would write over a day's recording
        raise click.BadParameter(f"expected a name such as page.html, got {path!r}")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise click.BadParameter(f"there is no folder {folder!r}")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise click.BadParameter(f"{path!r} cannot be written")
    return path


def output_option(description: str, *formats: str) -> Callable[[Any], Any]:
    choice = click.Choice(["table", *formats])
    return click.option("-o", "--output", type=choice, default="table", show_default=True, help=description)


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
    help="A scheduler configuration, a ConfigMap that holds one, "
    "or a preset: gpu-packing, short-waits, goodput, fair-share, kueue or kai. Repeatable. "
    "With no configuration, the first three presets are on. With any, only those that you name are.",
)
node_selector = click.option(
    "--node-selector",
    metavar="KEY:VALUE",
    multiple=True,
    callback=_node_labels,
    help="Use only the nodes with this label. Repeatable: any one of the labels will do.",
)
output = output_option("A table for people, or one JSON document.", "json")
until = click.option(
    "--until", metavar="DURATION", callback=duration, help="Stop at this simulated time, such as 1h30m."
)
html = click.option(
    "--html", metavar="FILE", callback=_new_file, help="Also write an HTML page with charts, which needs no network."
)
call_extenders = click.option(
    "--call-extenders",
    is_flag=True,
    help="Call the configuration's extenders, which may have side effects. They are never asked to bind.",
)
