"""What waits, in order, and what is worth trying again.

Turns that need the same stand in one line. If the first of a line cannot be placed, none of the others can, so the
whole line sleeps at the cost of one attempt. It wakes only for news that could help it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.changes import News, Reads
from pumice.cluster.gangs import Gang
from pumice.framework.needs import Needs
from pumice.scheduler.order import Rank

_MOST_HINTS = 16  # with more nodes than this to look at, an attempt costs less than looking
_RESHAPES_DOMAINS = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value


class Turn:
    """One decision: a single pod, or the minimum of a gang, which is chosen from `pods`."""

    __slots__ = ("context", "gang", "line", "owner", "pods", "rank")

    def __init__(self, owner: str | Gang, rank: Rank, pods: list[Pod], gang: Gang | None, context: int) -> None:
        self.owner = owner  # the single pod's UID, or the gang
        self.rank = rank
        self.pods = pods
        self.gang = gang
        self.context = context  # the `News.context` in which its needs were worked out
        self.line: Line | None = None

    def __lt__(self, other: Turn) -> bool:
        return False  # two turns have one rank only when the later replaced the earlier


class Line:
    __slots__ = ("entry", "hints", "needs", "shape", "size", "turns")

    def __init__(self, shape: Hashable, needs: tuple[Needs, ...]) -> None:
        self.shape = shape
        self.needs = needs
        self.turns: list[
            Rank
        ] = []  # a heap of ranks, each with its turn appended, which may hold turns that have since left
        self.size = 0
        self.hints: set[int] | None = None  # after a failure: the only rows that can have become of use
        self.entry: tuple[Rank, Line] | None = None  # its place among the lines that are awake

    def __lt__(self, other: Line) -> bool:
        return False

    def __iter__(self) -> Iterator[Turn]:
        return (entry[-1] for entry in self.turns if entry[-1].line is self)

    def head(self) -> Turn:
        turns = self.turns
        while turns[0][-1].line is not self:
            heappop(turns)
        head: Turn = turns[0][-1]
        return head

    def has_room_on(self, row: int) -> bool:
        return any(needs.judge.fits_locally(needs, row) for needs in self.needs)


class Backlog:
    def __init__(self) -> None:
        self.untold: dict[Line, dict[Turn, None] | None] = {}  # failed lines, with who has yet to hear why; None: all
        self._lines: dict[Hashable, Line] = {}
        self._awake: list[tuple[Rank, Line]] = []
        self._failed: dict[Line, None] = {}
        self._failed_wide: dict[Line, None] = {}

    @property
    def is_awake(self) -> bool:
        return bool(self._awake)

    @property
    def minds_every_pod(self) -> bool:
        """Whether a pod's being placed could help another."""
        return bool(self._failed_wide)

    def add(self, turn: Turn, shape: Hashable, needs: tuple[Needs, ...]) -> None:
        line = self._lines.get(shape)
        if line is None:
            line = self._lines[shape] = Line(shape, needs)
        turn.line = line
        line.size += 1
        heappush(line.turns, (*turn.rank, turn))
        if line.hints is not None and (untold := self.untold.setdefault(line, {})) is not None:
            untold[turn] = None
        if (line.hints is None or line.hints) and (line.entry is None or turn.rank < line.entry[0]):
            self._enqueue(line)

    def remove(self, turn: Turn) -> None:
        line, turn.line = turn.line, None
        if line is None:
            return
        line.size -= 1
        if not line.size:
            del self._lines[line.shape]
            line.entry = None
            if line.hints is not None:
                self._unblock(line)
        elif line.turns[0][-1] is turn:
            heappop(line.turns)
        elif len(line.turns) > 4 * line.size + 16:
            line.turns = [entry for entry in line.turns if entry[-1].line is line]
            heapify(line.turns)

    def first(self) -> Turn | None:
        """The first turn that is worth an attempt. It stays first until it is removed or its line is blocked."""
        awake = self._awake
        while awake:
            entry = awake[0]
            line = entry[1]
            if line.entry is not entry:
                heappop(awake)
                continue
            head = line.head()
            if head.rank is not entry[0]:
                line.entry = head.rank, line
                heapreplace(awake, line.entry)
                if awake[0] is not line.entry:
                    continue
            if line.hints is None or any(map(line.has_room_on, line.hints)):
                return head
            line.hints.clear()  # others have taken the room that woke it
            line.entry = None
        return None

    def block(self, line: Line) -> None:
        line.hints, line.entry = set(), None
        self._failed[line] = self.untold[line] = None
        if any(needs.wide for needs in line.needs):
            self._failed_wide[line] = None

    def hear(self, news: News) -> None:
        """Wakes the lines that the news could help."""
        reshaped = news.supplied or any(changed & _RESHAPES_DOMAINS for changed in news.nodes.values())
        if reshaped or news.pods:
            for line in list(self._failed_wide):
                if reshaped or any(needs.concerned_by(news.pods) for needs in line.needs):
                    self._wake(line)
        if news.nodes:
            for line in list(self._failed):
                self._hint(line, news.nodes)

    def blocked_turns_reading(self, kinds: set[Kind[Any]]) -> list[Turn]:
        """The turns of failed lines whose needs may have changed with objects of these kinds."""
        return [
            turn
            for line in self._failed
            if any(kind in kinds for needs in line.needs for plugin, _ in needs.questions for kind in plugin.kinds)
            for turn in line
        ]

    def _hint(self, line: Line, changes: dict[int, int]) -> None:
        assert line.hints is not None
        reads = Reads.NODE_NAME.value
        for needs in line.needs:
            reads |= needs.reads
        rows = [row for row, changed in changes.items() if changed & reads]
        if len(rows) + len(line.hints) > _MOST_HINTS:
            self._wake(line)
            return
        line.hints.update(filter(line.has_room_on, rows))
        if line.hints and line.entry is None:
            self._enqueue(line)

    def _wake(self, line: Line) -> None:
        self._unblock(line)
        if line.entry is None:
            self._enqueue(line)

    def _unblock(self, line: Line) -> None:
        line.hints = None
        del self._failed[line]
        self._failed_wide.pop(line, None)
        self.untold.pop(line, None)

    def _enqueue(self, line: Line) -> None:
        line.entry = line.head().rank, line
        heappush(self._awake, line.entry)
