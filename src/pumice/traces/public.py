"""Public traces in CSV whose titles do not say all: that an amount is for each worker, say, or is in percent."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class PublicFormat(NamedTuple):
    """What the documentation of a trace says of its columns."""

    name: str
    titles: str  # a header that has all of these is in this format
    columns: Mapping[str, tuple[str, str]]  # by field: a title, and the unit of its numbers
    priorities: Mapping[str, int] = {}  # by their names, in lower case


_FORMATS = (
    PublicFormat(
        "Alibaba's PAI jobs",
        "num_inst num_cpu num_gpu",
        {"nodes": ("num_inst", ""), "gpus-per-node": ("num_gpu", ""), "cpus-per-node": ("num_cpu", "")},
    ),
    PublicFormat(
        "Alibaba's PAI tasks",
        "inst_num plan_cpu plan_mem plan_gpu",
        {
            "submit": ("start_time", ""),  # when a task was submitted is in another table
            "start": ("start_time", ""),
            "nodes": ("inst_num", ""),
            "gpus-per-node": ("plan_gpu", "percent"),
            "cpus-per-node": ("plan_cpu", "percent"),
            "memory-per-node": ("plan_mem", "gb"),
        },
    ),
    PublicFormat("Alibaba's DLRM trace", "instance_sn memory_request", {"memory": ("memory_request", "gib")}),
    PublicFormat(
        "Alibaba's spot GPU trace",
        "worker_num gpu_request cpu_request",
        {"gpus-per-node": ("gpu_request", ""), "cpus-per-node": ("cpu_request", ""), "priority": ("job_type", "")},
        {"hp": 1, "spot": 0},
    ),
    PublicFormat("Philly, as a table", "timestamp num_gpus gpu_time cluster", {"queue": ("cluster", "")}),
)


def public_format(titles: Sequence[str]) -> PublicFormat | None:
    given = {_plain(title) for title in titles}
    return next((each for each in _FORMATS if given >= set(map(_plain, each.titles.split()))), None)


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
