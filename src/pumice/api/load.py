"""How busy nodes really are, and where to find that out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

STALE_SECONDS = 300


class Load(NamedTuple):
    """A node's measured use, each from 0 to 1."""

    cpu: float
    memory: float


@dataclass(frozen=True)
class Measurement:
    """The loads of all nodes at one time."""

    taken: float
    period_seconds: int  # over which the loads are averaged
    by_node: Mapping[str, Load]


@dataclass(frozen=True)
class LoadSource:
    """A Prometheus server that has node_exporter's series or, with no `url`, the cluster's custom metrics API."""

    url: str = field(repr=False)  # it may hold a password
    periods_seconds: tuple[int, ...]
    interval_seconds: float = 30.0
    insecure: bool = False
