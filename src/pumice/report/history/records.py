"""The rows of a history. Times are seconds since it began, and an `end` of None is yet to come.

Pages get the rows as they are, as JSON arrays, and learn the order of the fields from the classes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from pumice.api.node_flavor import FlavorLabels
from pumice.api.pod import Pod
from pumice.plugins.gpus import Cards

WAITING, RUNNING = "waiting", "running"
LOST = "lost"

Sizes = tuple[tuple[str, float], ...]
"""Amounts by resource, in which a share of a card is a fraction."""

SIZES = (
    ("no GPU", 0),
    ("up to 1 GPU", 1),
    ("2-4 GPUs", 4),
    ("5-8 GPUs", 8),
    ("9-32 GPUs", 32),
    ("over 32 GPUs", None),
)
"""The classes of job, each with the most GPUs that it asks for."""


class Row(Struct, array_like=True, gc=False, eq=False):
    """A row of a history. Rows compare by identity."""


class JobRow(Row):
    """A Volcano Job, a gang, or a pod on its own."""

    id: int
    name: str
    queue: str
    arrived: float
    gpus: float = 0  # that it asks for; a part of a card counts as one
    pods: int = 0
    state: str = WAITING  # or running, or how its last pod ended
    started: float | None = None
    end: float | None = None
    waited: float | None = 0  # in its `Wait`s that are over; None if it came running and has never had to

    @property
    def size(self) -> str:
        return next(name for name, most in SIZES if most is None or self.gpus <= most)


class Wait(Row):
    """A time in which a job wanted to run and had no pod on a node."""

    job: int
    start: float
    end: float | None = None


class PodRun(Row):
    """A pod's time on a node."""

    job: int
    node: str
    gpus: float  # `cards` included
    cpu: int
    memory: int
    cards: Cards
    start: float
    end: float | None = None


class Machine(Row):
    """A node, for as long as it offered the same."""

    name: str
    gpus: float  # `cards` included
    cpu: int
    memory: int
    cards: tuple[str, ...]  # those that have names
    is_node: bool  # otherwise a pool of devices that many nodes reach
    closed: str  # why its free room is not for every pod: it is not ready, cordoned or tainted
    start: float
    end: float | None = None


class Interruption(Row):
    """What ended a job's run early, or that of some of its pods."""

    id: int
    time: float
    job: int
    name: str  # the job's, whose own row may be forgotten first
    queue: str
    for_job: str  # empty if it was for nobody
    for_queue: str
    reason: str
    pods: int = 0  # that lost their work
    evicted: int = 0  # pods, by pumice
    held: float = 0  # the GPU-seconds that those had had, and the pods that their Job stopped because of it


class OverheadRow(Row):
    """A part of a pod's time on a node that was not useful. It may begin before the history does."""

    queue: str
    node: str
    gpus: float
    interruption: int | None  # in which it was lost. Otherwise it is start-up
    start: float
    end: float | None


class ReservationRow(Row):
    """A Reservation, as it last stood."""

    name: str
    queues: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    phase: str = ""  # or Cancelled
    message: str = ""
    start: float = 0
    end: float = 0


class ReservedRoom(Row):
    """Room that the scheduler keeps for a job."""

    job: str
    queue: str
    purpose: str
    nodes: tuple[str, ...]  # none if it is only a part of the queue's limit
    start: float
    end: float | None = None
    latest_end: float | None = None


class PastReason(Row):
    """Why some jobs waited at one time."""

    time: float
    message: str
    jobs: list[int]


class Reason(Row):
    """Why a job, or some of its pods, waits at the end."""

    job: int
    pods: int
    message: str
    place: str = ""  # in line, such as "3rd in vision"
    start: float | None = None  # as estimated


RowT = TypeVar("RowT", bound=Row)


class Table(Generic[RowT]):
    """The rows of one type, in the order in which they were added."""

    def __init__(self, row_type: type[RowT]) -> None:
        self.row_type = row_type
        self.rows: dict[RowT, None] = {}

    def add(self, row: RowT) -> RowT:
        self.rows[row] = None
        return row


class PodRecord(Struct, eq=False):
    """One pod, from its arrival to its end."""

    pod: Pod
    waits_from: float
    came_with_node: bool
    started: float | None = None
    ending: str = ""  # succeeded, failed, evicted, lost with its node, or deleted: whichever came first


class Details(NamedTuple):
    """What the text of a simulation shows and pages do not. It is never forgotten, so a live history has none."""

    pods: dict[str, PodRecord]  # by UID; those that started are in the order in which they did
    amounts: dict[PodRun | Machine, Sizes]  # of every resource


class History:
    """What ran and waited, and on what. It is complete from `horizon` to `now`."""

    def __init__(self, origin: float) -> None:
        self.origin = origin  # time 0, as Unix time
        self.horizon = self.now = 0.0
        self.jobs = Table(JobRow)
        self.waits = Table(Wait)
        self.pod_runs = Table(PodRun)
        self.machines = Table(Machine)
        self.interruptions = Table(Interruption)
        self.overheads = Table(OverheadRow)
        self.reservations = Table(ReservationRow)
        self.reserved_room = Table(ReservedRoom)
        self.past_reasons = Table(PastReason)
        self.details: Details | None = None
        self.node_labels: dict[str, Mapping[str, str]] | None = None  # as last seen; a live history has none
        self.flavors: FlavorLabels = {}  # as of the end
        self.job_ids = count()
        self._past: deque[tuple[float, Row]] = deque()
        self._table_of = {table.row_type: table for table in self.tables.values()}

    @property
    def tables(self) -> dict[str, Table[Any]]:
        """By their names in a page's data."""
        return {
            "jobs": self.jobs,
            "waits": self.waits,
            "stints": self.pod_runs,
            "machines": self.machines,
            "interruptions": self.interruptions,
            "overheads": self.overheads,
            "reservations": self.reservations,
            "reservedRoom": self.reserved_room,
            "pastReasons": self.past_reasons,
        }

    def retire(self, row: Row) -> None:
        """The row is of the past, and may be forgotten."""
        self._past.append((self.now, row))

    def forget(self, *, most_rows: int, most_seconds: float) -> None:
        """Drops the oldest of the past. What still runs or waits stays, however old."""
        past = self._past
        self.horizon = max(self.horizon, self.now - most_seconds)
        while past and (len(past) > most_rows or past[0][0] < self.horizon):
            time, row = past.popleft()
            self._table_of[type(row)].rows.pop(row, None)
            self.horizon = max(self.horizon, time)


class Run(NamedTuple):
    """A history with what a report shows beside it."""

    label: str
    history: History
    reasons: list[Reason]
    cut_short: bool = False  # more would have happened
