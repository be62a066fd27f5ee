"""What a dry run saw, in terms that mean the same in every copy of a snapshot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pumice.api.objects import Object, object_key
from pumice.api.quantity import Amounts
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import GROUP_KINDS

MOVED = "Moved"


class Eviction(NamedTuple):
    """One evicted pod."""

    pod: str  # NAMESPACE/NAME
    reason: str
    job: str
    after_checkpoint: bool = False  # the eviction was put off until then


class Start(NamedTuple):
    """How a job or a pod started."""

    seconds: float  # from the snapshot's instant
    nodes: tuple[str, ...]  # one for each of its pods that was bound then
    evictions: tuple[Eviction, ...]  # those that were made for it


class Trial(NamedTuple):
    """What came of a remedy, and the work that it took to find out."""

    start: Start | None
    work: int
    evictions: tuple[Eviction, ...] = ()  # for whichever job
    started: tuple[str, ...] = ()  # the names of all the jobs that started


class Contender(NamedTuple):
    """A job that waited, as far as it may be in another's way."""

    name: str
    uids: frozenset[str]  # its own and its owners'
    queues: frozenset[str]  # from its own up to the root
    rows: int  # a bit for each node that it took or, if it still waits, could take
    resources: frozenset[str]
    demand: Amounts = ()  # if it still waits
    is_out_of_reach: bool = False  # it could not start even if nothing else ran, though a remedy may change that


class Share(NamedTuple):
    """What a queue holds and what it deserves."""

    held: Mapping[str, int]
    deserved: Mapping[str, float]


class Present(NamedTuple):
    """What the scheduler does with the cluster as it is, before any running pod ends."""

    starts: dict[str, Start]  # by UID, of jobs, groups and pods
    trial: Trial
    is_complete: bool
    served: list[Contender]  # those that started, in order, and then those for which room is held
    lines: dict[str, list[Contender]]  # those that still wait, in order: by queue, or all under "" if that is the order
    shares: dict[str, Share]  # by queue


class Cause(NamedTuple):
    """Why a job still waited once all else had been tried."""

    summary: str
    took_its_quota: tuple[str, ...] = ()  # the jobs whose new pods left it too little of a ResourceQuota


class Forecast(NamedTuple):
    """When the jobs that were asked about will start."""

    starts: dict[str, Start]  # by UID
    until: float  # how far it was played
    is_cut_short: bool
    still_running: int  # pods that were still running at the end, DaemonSets' apart


def name_of(job: Object) -> str:
    """What people call a job. A PodGroup that a controller made goes by the name of its owner."""
    owner = job.controller if job.kind in GROUP_KINDS else None
    return object_key(job.namespace, owner.name) if owner else job.key


def bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
