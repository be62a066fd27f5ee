"""What waits, in order, and what is worth trying again.

Turns that need the same stand in one line. If the first of a line cannot be placed, none of the others can, so the
whole line sleeps at the cost of one attempt. It wakes only for news that could help it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.run_times import UNKNOWN
from pumice.cluster.changes import News, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account, Queue
from pumice.framework.needs import Needs
from pumice.framework.sharing import Shares
from pumice.scheduler.order import Rank
from pumice.scheduler.ranked import Entry, Ranked
from pumice.scheduler.rota import Rota

_MOST_HINTS = 16  # with more nodes than this to look at, an attempt costs less than looking
_NODE_NAME = Reads.NODE_NAME.value
_RESHAPES_DOMAINS = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value
_CHANGES_TOTALS = (Reads.NODE_ALLOCATABLE | Reads.NODE_CORDON).value


class Turn:
    """One decision: a single pod, or the minimum of a gang, which is chosen from `pods`."""

    __slots__ = ("context", "gang", "job", "line", "owner", "pods", "rank", "run_time")

    def __init__(
        self, owner: str | Gang, rank: Rank, pods: list[Pod], job: Job, gang: Gang | None, context: int
    ) -> None:
        self.owner = owner  # the single pod's UID, or the gang
        self.rank = rank
        self.pods = pods
        self.job = job
        self.gang = gang
        self.context = context  # the `News.context` in which its needs were worked out
        self.line: Line | None = None
        self.run_time = UNKNOWN  # of the longest of its pods; worked out only where there is backfill

    def __lt__(self, other: Turn) -> bool:
        return False  # two turns have one rank only when the later replaced the earlier


class Line:
    __slots__ = ("entry", "hints", "lane", "needs", "promised_rows", "ranked_as", "shape", "size", "turns")

    def __init__(self, shape: Hashable, needs: tuple[Needs, ...], lane: Queue | None) -> None:
        self.shape = shape
        self.needs = needs
        self.lane = lane  # the queue in whose turn it is served; None to go before them all
        self.turns = Ranked()  # ranks, each with its turn appended, which may have since left
        self.size = 0
        self.hints: set[int] | None = None  # after a failure: the only rows that can have become of use
        self.promised_rows: frozenset[int] | None = None
        self.ranked_as: Rank = ()
        self.entry: Entry | None = None  # its place among the lines that are awake

    def __lt__(self, other: object) -> bool:
        return False  # it ends an entry, and is compared only where the rest is a stale twin of another's

    __gt__ = __lt__

    def __iter__(self) -> Iterator[Turn]:
        return (entry[-1] for entry in self.turns if entry[-1].line is self)

    def head(self) -> Turn:
        while (entry := self.turns.first()) is not None:
            turn: Turn = entry[-1]
            if turn.line is self:
                return turn
            self.turns.drop_first(entry)
        raise AssertionError("an empty line has no head")

    def has_room_on(self, row: int) -> bool:
        return any(needs.judge.fits_locally(needs, row) for needs in self.needs)


_ByNeeds = dict[tuple[Needs, ...], dict[Line, None]]
"""Lines that differ only in their queue, say, have room on the same nodes."""


class Backlog:
    def __init__(self, cluster: Cluster, shares: Shares) -> None:
        self.untold: dict[Line, dict[Turn, None] | None] = {}  # failed lines, with who has yet to hear why; None: all
        self.failed: dict[Line, None] = {}
        self.rota = Rota(shares)
        self._cluster = cluster
        self._lines: dict[Hashable, Line] = {}
        self._awake: dict[Queue | None, Ranked] = {}  # by lane
        self._yielded: list[Line] = []
        self._all_have_had_their_due = False
        self._unpromised: _ByNeeds = {}  # the failed lines that have no room promised
        self._promised: _ByNeeds = {}  # the others
        self._promised_on: dict[int, dict[Line, None]] = {}  # the same, by row
        self._failed_wide: dict[Line, None] = {}
        self._failed_on_limits: dict[Line, frozenset[Account]] = {}

    @property
    def lines(self) -> Collection[Line]:
        return self._lines.values()

    @property
    def is_awake(self) -> bool:
        return bool(self._awake or self._yielded)

    @property
    def minds_every_pod(self) -> bool:
        """Whether a pod's being placed could help another."""
        return bool(self._failed_wide)

    @property
    def is_contested(self) -> bool:
        """Whether other queues than the first turn's may still have a claim."""
        return (len(self._awake) > 1 or bool(self._yielded)) and not self._all_have_had_their_due

    def add(self, turn: Turn, shape: Hashable, needs: tuple[Needs, ...], lane: Queue | None) -> None:
        line = self._lines.get(shape)
        if line is None:
            line = self._lines[shape] = Line(shape, needs, lane)
        turn.line = line
        line.size += 1
        line.turns.push((*turn.rank, turn))
        if line.hints is not None and (untold := self.untold.setdefault(line, {})) is not None:
            untold[turn] = None
        if (line.hints is None or line.hints) and (line.entry is None or turn.rank < line.ranked_as):
            self._enqueue(line)

    def remove(self, turn: Turn) -> None:
        line, turn.line = turn.line, None
        if line is None:
            return
        line.size -= 1
        if line.hints is not None and (untold := self.untold.get(line)):
            untold.pop(turn, None)
        if not line.size:
            del self._lines[line.shape]
            line.entry = None
            if line.hints is not None:
                self._unblock(line)
        elif len(line.turns) > 4 * line.size + 16:
            line.turns = Ranked(entry for entry in line.turns if entry[-1].line is line)

    def first(self) -> Turn | None:
        """The first turn that is worth an attempt. It stays first until it is removed, or its line blocks or yields."""
        lanes = self._awake
        while lanes or self._recall_yielded():
            lane = next(iter(lanes)) if len(lanes) == 1 else None if None in lanes else self.rota.first(lanes)
            if (turn := self._first_in(lanes[lane])) is not None:
                return turn
            del lanes[lane]
        return None

    def before_all_queues(self) -> list[Turn]:
        """The turns that are awake and wait for no queue, in order."""
        entries = sorted(entry for entry in self._awake.get(None, ()) if entry[-1].entry is entry)
        return [entry[-1].head() for entry in entries]

    def give_way(self, line: Line) -> None:
        """Sets a line aside until no other is left to try."""
        line.entry = None
        self._yielded.append(line)

    def block(self, line: Line, limits: Iterable[Account] = (), promised_rows: frozenset[int] | None = None) -> None:
        if line.hints is not None:
            self._unblock(line)
        line.hints, line.entry, line.promised_rows = set(), None, promised_rows
        self.failed[line] = self.untold[line] = None
        (self._promised if promised_rows else self._unpromised).setdefault(line.needs, {})[line] = None
        for row in promised_rows or ():
            self._promised_on.setdefault(row, {})[line] = None
        if any(needs.wide for needs in line.needs):
            self._failed_wide[line] = None
        if accounts := frozenset(limits):
            self._failed_on_limits[line] = accounts

    def wake(self, line: Line) -> None:
        if line.hints is not None and line.size:
            self._unblock(line)
            if line.entry is None:
                self._enqueue(line)

    def is_at_a_limit(self, line: Line) -> bool:
        return line in self._failed_on_limits

    def tell_again(self, turn: Turn) -> None:
        """Why it waits may have changed."""
        if turn.line in self.failed and turn.line and (untold := self.untold.setdefault(turn.line, {})) is not None:
            untold[turn] = None

    def hear(self, news: News) -> None:
        """Wakes the lines that the news could help."""
        if not self.failed:
            return
        changed = 0
        for aspects in news.nodes.values():
            changed |= aspects
        reshaped = news.supplied or changed & _RESHAPES_DOMAINS
        if reshaped or news.pods:
            for line in list(self._failed_wide):
                if reshaped or any(needs.concerned_by(news.pods) for needs in line.needs):
                    self.wake(line)
        if changed & _CHANGES_TOTALS or news.accounts:
            for line, accounts in list(self._failed_on_limits.items()):
                if changed & _CHANGES_TOTALS or any(account in news.accounts for account in accounts):
                    self.wake(line)
        if news.nodes:
            self._hint(self._unpromised, news.nodes)
            if self._promised_on:
                self._hear_for_promised(news.nodes)

    def blocked_turns_reading(self, kinds: set[Kind[Any]]) -> list[Turn]:
        """The turns of failed lines whose needs may have changed with objects of these kinds."""
        return [
            turn
            for line in self.failed
            if any(kind in kinds for needs in line.needs for plugin, _ in needs.questions for kind in plugin.kinds)
            for turn in line
        ]

    def _first_in(self, awake: Ranked) -> Turn | None:
        while (entry := awake.first()) is not None:
            line: Line = entry[-1]
            if line.entry is not entry:
                awake.drop_first(entry)
                continue
            head = line.head()
            if head.rank is not line.ranked_as and len(awake) > 1:  # with no other line, its place is of no account
                awake.drop_first(entry)
                self._enqueue(line)
                continue
            if line.hints is None or any(map(line.has_room_on, line.hints)):
                return head
            line.hints.clear()  # others have taken the room that woke it
            line.entry = None
        return None

    def _recall_yielded(self) -> bool:
        yielded, self._yielded = self._yielded, []
        for line in yielded:
            if line.size and line.entry is None and (line.hints is None or line.hints):
                self._enqueue(line)
        self._all_have_had_their_due = bool(self._awake)
        return bool(self._awake)

    def _hear_for_promised(self, changes: dict[int, int]) -> None:
        """They mind their own nodes and those promised to nobody, or each victim's going would wake them all."""
        for row in changes:
            for line in list(self._promised_on.get(row, ())):
                self.wake(line)
        names, promised = self._cluster.nodes.names, self._cluster.promises.on_node
        if elsewhere := {row: changed for row, changed in changes.items() if names[row] not in promised}:
            self._hint(self._promised, elsewhere)

    def _hint(self, failed: _ByNeeds, changes: dict[int, int]) -> None:
        for all_needs, lines in list(failed.items()):
            reads = _NODE_NAME
            for needs in all_needs:
                reads |= needs.reads
            rows = [row for row, changed in changes.items() if changed & reads]
            if len(rows) <= _MOST_HINTS:
                rows = list(filter(next(iter(lines)).has_room_on, rows))
            for line in list(lines) if rows else ():
                assert line.hints is not None
                if len(rows) + len(line.hints) > _MOST_HINTS:
                    self.wake(line)
                else:
                    line.hints.update(rows)
                    if line.entry is None:
                        self._enqueue(line)

    def _unblock(self, line: Line) -> None:
        line.hints = None
        del self.failed[line]
        failed = self._promised if line.promised_rows else self._unpromised
        del failed[line.needs][line]
        if not failed[line.needs]:
            del failed[line.needs]
        for row in line.promised_rows or ():
            del self._promised_on[row][line]
            if not self._promised_on[row]:
                del self._promised_on[row]
        self._failed_wide.pop(line, None)
        self._failed_on_limits.pop(line, None)
        self.untold.pop(line, None)

    def _enqueue(self, line: Line) -> None:
        line.ranked_as = line.head().rank
        line.entry = *line.ranked_as, line
        if line.lane not in self._awake:
            self._awake[line.lane] = Ranked()
            self.rota.expire()
        self._awake[line.lane].push(line.entry)
