"""Who has room held for it, and who may go ahead meanwhile.

The first turn in order that finds no room gets the hold, and keeps it until it starts. Only a better right, or a job of
a larger class that is also ahead in order, takes it away. There is one hold on nodes, and one on each queue's limit.
Nothing is stored: after a restart the turns are taken in the same order, and the first that fails gets the hold again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from pumice.cluster.changes import News, Reads
from pumice.cluster.endings import Ending, Endings, declared_run_time
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import Outlook, Queue
from pumice.framework.sharing import Shares
from pumice.scheduler.backfill.hold import Hold, NodeHold, QuotaHold, start_after
from pumice.scheduler.backfill.opening import Opening, earliest_opening
from pumice.scheduler.backfill.quotas import endings_for_quota, needs_much
from pumice.scheduler.backfill.rights import Rights, entitlement
from pumice.scheduler.backlog import Line, Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.filing import Filing

_NODE_PODS = Reads.NODE_PODS.value


class Keeper:
    """The holds themselves are the chooser's, which is where they take effect."""

    def __init__(self, chooser: Chooser, filing: Filing, shares: Shares, patience: float) -> None:
        self._chooser, self._cluster = chooser, chooser.cluster
        self._filing, self._backlog = filing, filing.backlog
        self._rights = Rights(self._cluster, filing, shares)
        self._endings = self._cluster.shared(Endings)
        self._endings.patience = patience
        self._is_stale = False
        self._stale_queues: dict[Queue, None] = {}
        self._is_on_offer = False  # nobody holds nodes, and a line that sleeps may be due them
        self._next_in_line: Turn | None = None  # the best of those, once it has been sought
        self._hopeless: set[Line] = set()  # no ending would make room for them
        self._hopeless_as_of: Hashable = None
        self._deputies: dict[Line, list[Turn]] = {}  # who is tried in place of a head that a hold bars, last first
        self._takers: set[tuple[Turn, type[Hold]]] = set()
        self._takers_as_of = 0
        filing.on_filed = self._filed

    @property
    def next_wake(self) -> float | None:
        holds: list[Hold | None] = [self._chooser.hold, *self._chooser.quota_holds.values()]
        return min([each.lapses for each in holds if each and each.lapses < math.inf], default=None)

    @property
    def is_due(self) -> bool:
        return self._is_stale or self._is_on_offer or bool(self._stale_queues)

    def advance(self, now: float) -> None:
        self._endings.now, chooser = now, self._chooser
        if self._rights.is_before_any_turn:
            self._rights.is_before_any_turn, chooser.hold, chooser.quota_holds = False, None, {}
        self._is_stale |= chooser.hold is not None and chooser.hold.lapses <= now
        for queue, hold in chooser.quota_holds.items():
            if hold.lapses <= now:
                self._stale_queues[queue] = None

    def declarations_changed(self, gang: Gang) -> None:
        if gang.placements:
            self._endings.read_again(gang)
            self.start_afresh()

    def start_afresh(self) -> None:
        """Anything that a hold rests on may have changed."""
        self._hopeless.clear()
        self._stale_queues |= dict.fromkeys(self._chooser.quota_holds)
        self._is_stale, self._is_on_offer = self._chooser.hold is not None, self._chooser.hold is None

    def hear(self, news: News) -> None:
        hold = self._chooser.hold
        if self._hopeless and self._hopeless_as_of != self._circumstances():
            self._hopeless.clear()
            self._is_on_offer = hold is None
        if news.nodes:
            self._deputies.clear()
        if news.accounts:
            self._stale_queues |= {queue: None for queue in self._chooser.quota_holds if queue in news.accounts}
            self._is_on_offer |= hold is None and bool(self._backlog.failed)
        if hold is not None:
            self._is_stale = self._is_stale or self._bears_on(hold, news)
            for line in list(self._backlog.failed) if news.accounts else ():
                if line.lane and line.lane in news.accounts and entitlement(line.lane):  # it may be within that now
                    self._backlog.wake(line)

    def next_turn(self) -> Turn | None:
        """`Backlog.first`, once the holds are up to date."""
        self._review_nodes()
        for queue, hold in self._chooser.quota_holds.items():
            if not self._may_hold(hold.turn):
                self._stale_queues[queue] = None
        while self._stale_queues:
            self._review_quota(self._stale_queues.popitem()[0])
        turn = self._backlog.first()
        while self._is_on_offer and (best := self._best_asleep()):
            if turn is not None and self._rights.standing(turn) <= self._rights.standing(best):
                break
            self._hold_nodes(best)
            turn = self._backlog.first()
        if turn is None or turn.line is None:
            return None
        deputies = self._deputies.get(turn.line)
        while deputies:
            if (deputy := deputies.pop()).line is turn.line:
                return deputy
        return turn

    def failed(self, turn: Turn, line: Line) -> None:
        """A turn has found no room, and its line has gone to sleep."""
        untried = self._deputies.pop(line, [])
        if any(needs.wide for needs in line.needs):  # any pod's coming may have given it hope
            self._hopeless.discard(line)
        self._offer_quota(turn)
        if (hold := self._chooser.hold) and turn is hold.turn:
            if not hold.awaited:  # it has all the room that it wants, so something else keeps it waiting
                self._despair_of(line)
        elif self._may_hold_nodes(turn) and self._may_take(turn, hold) and (opening := self._opening(turn)):
            if opening.awaited or hold is not None:
                self._replace_node_hold(NodeHold(self._chooser, self._rights, turn, opening))
            else:
                self._despair_of(line)
        # A deputy that fails leaves only those after it, or two holds could have two turns stand in for each other.
        others = line if turn is line.head() else untried
        if line.hints is not None and (deputies := self._deputies_of(turn, line, others)):
            self._deputies[line] = deputies
            self._backlog.wake(line)

    def foresee(self) -> None:
        """For explaining a cluster in which no turn has been taken: holds that last until the next cycle."""
        chooser, rights = self._chooser, self._rights
        if chooser.hold or chooser.quota_holds or rights.is_before_any_turn or not self._backlog.is_awake:
            return
        rights.is_before_any_turn = True
        for turn in sorted([line.head() for line in self._backlog.lines], key=rights.standing):
            opening = self._opening(turn) if chooser.hold is None and self._may_hold_nodes(turn) else None
            if opening and opening.awaited:
                chooser.hold = NodeHold(chooser, rights, turn, opening)
            if not opening or opening.awaited:
                self._offer_quota(turn)

    def _filed(self, turn: Turn) -> None:
        """Turns of one line differ in how long they run, so a newcomer may get in where the rest could not."""
        line = turn.line
        turn.run_time = max([declared_run_time(self._cluster, pod) for pod in turn.pods])
        if line and line.hints is not None and any(turn.run_time <= each.seconds_left for each in self._in_way(line)):
            self._backlog.wake(line)

    def _in_way(self, line: Line) -> list[Hold]:
        """The holds that may be what keeps a line waiting."""
        if self._backlog.is_at_a_limit(line):
            quota = self._chooser.quota_holds.get(line.head().job.queue)
            return [quota] if quota else []
        hold = self._chooser.hold
        return [hold] if hold and any(map(line.has_room_on, hold.seats)) else []

    def _deputies_of(self, turn: Turn, line: Line, others: Iterable[Turn]) -> list[Turn]:
        for hold in self._in_way(line) if line.size > 1 else ():
            if any(map(hold.binds, turn.pods)):
                seconds = hold.seconds_left
                in_time = [each for each in others if each.run_time <= seconds or each is hold.turn]
                return sorted(in_time, key=lambda each: (each is not hold.turn, each.rank), reverse=True)
        return []

    def _bears_on(self, hold: NodeHold, news: News) -> bool:
        line, placed = hold.turn.line, self._cluster.placements.by_uid
        for row, changed in news.nodes.items():
            if row in hold.seats or changed != _NODE_PODS or (line and line.has_room_on(row)):
                return True
        # A pod that the hold does not bind, such as another scheduler's, may have taken the room.
        intruders = (placed[pod.uid] for pod in news.pods if pod.uid in placed and placed[pod.uid].row in hold.seats)
        return any(each.job is None or self._rights.is_exempt(each.pod, hold.turn) for each in intruders)

    def _review_nodes(self) -> None:
        if (hold := self._chooser.hold) is not None:
            turn = self._filing.turn_of(hold.turn.owner)
            needs_plan = self._is_stale or turn is not hold.turn
            if turn is None or not self._may_hold_nodes(turn) or (needs_plan and not self._hold_nodes(turn)):
                self._replace_node_hold(None)

    def _best_asleep(self) -> Turn | None:
        best = self._next_in_line
        if best is None or not self._may_hold_nodes(best):
            heads = filter(self._may_hold_nodes, (line.head() for line in self._backlog.failed))
            best = self._next_in_line = min(heads, key=self._rights.standing, default=None)
        self._is_on_offer = best is not None
        return best

    def _may_take(self, turn: Turn, hold: Hold | None) -> bool:
        """Rights of several sorts can form a circle, so each turn gets one go while nothing starts or ends."""
        if hold is None:
            return True
        if self._takers_as_of != self._cluster.placements.commits:
            self._takers, self._takers_as_of = set(), self._cluster.placements.commits
        if (taker := (turn, type(hold))) in self._takers or not self._rights.displaces(turn, hold.turn):
            return False
        self._takers.add(taker)
        return True

    def _may_hold(self, turn: Turn) -> bool:
        is_promised = turn.pods[0].uid in self._cluster.promises.by_uid
        return not (turn.line is None or turn.line in self._hopeless or turn.job.queue.problem or is_promised)

    def _may_hold_nodes(self, turn: Turn) -> bool:
        """Not while more nodes would be of no use to it."""
        job = turn.job
        if not self._may_hold(turn) or (turn.line and self._backlog.is_at_a_limit(turn.line)):
            return False
        is_limited = job.queue.is_bounded or job.accounts or job.slots
        return not is_limited or not job.excess(self._rights.amounts(turn), Outlook.CAUTIOUS)

    def _hold_nodes(self, turn: Turn) -> bool:
        if opening := self._opening(turn):
            self._replace_node_hold(NodeHold(self._chooser, self._rights, turn, opening))
        return opening is not None

    def _replace_node_hold(self, new: NodeHold | None) -> None:
        old, self._chooser.hold = self._chooser.hold, new
        self._is_stale, self._is_on_offer, self._next_in_line = False, new is None, None
        self._deputies.clear()
        if new is not None and not new.awaited and new.turn.line:
            self._backlog.wake(new.turn.line)
        if old and new and old.turn is new.turn and (old.start, old.seats) == (new.start, new.seats):
            return
        for hold in filter(None, (old, new)):
            self._backlog.tell_again(hold.turn)
            if hold.turn.job.queue in self._chooser.quota_holds:
                self._stale_queues[hold.turn.job.queue] = None
        if old is not None:
            self._backlog.hear(News(nodes=dict.fromkeys(old.seats, _NODE_PODS)))

    def _offer_quota(self, turn: Turn) -> None:
        queue = turn.job.queue
        if not (queue.limit and self._may_hold(turn) and needs_much(queue, self._rights.amounts(turn))):
            return
        held = self._chooser.quota_holds.get(queue)
        opening = self._opening(turn) if self._may_take(turn, held) else None
        if opening and self._hold_quota(turn, start_after(opening.awaited)) and held:
            self._backlog.hear(News(accounts={queue}))

    def _hold_quota(self, turn: Turn, nodes_start: float) -> bool:
        queue, chooser = turn.job.queue, self._chooser
        awaited = endings_for_quota(queue, self._rights.amounts(turn), self._to_wait_for(turn), nodes_start)
        if awaited is not None:
            chooser.quota_holds[queue] = QuotaHold(chooser, self._rights, turn, awaited, nodes_start)
        elif turn.line:
            self._despair_of(turn.line)
        return awaited is not None

    def _review_quota(self, queue: Queue) -> None:
        if (old := self._chooser.quota_holds.pop(queue, None)) is None:
            return
        turn, nodes = self._filing.turn_of(old.turn.owner), self._chooser.hold
        if turn is not None and self._may_hold(turn) and needs_much(queue, self._rights.amounts(turn)):
            self._hold_quota(turn, nodes.start if nodes and nodes.turn is turn else old.nodes_start)
        self._deputies.clear()
        self._backlog.hear(News(accounts={queue}))

    def _opening(self, turn: Turn) -> Opening | None:
        hold, self._chooser.hold = self._chooser.hold, None
        try:
            opening = earliest_opening(self._chooser, turn, lambda: self._to_wait_for(turn))
        finally:
            self._chooser.hold = hold
        if opening is None and turn.line:
            self._despair_of(turn.line)
        return opening

    def _to_wait_for(self, turn: Turn) -> list[Ending]:
        endings = self._endings.counted_on_by(turn.job.obj.created)
        if turn.gang is not None and turn.gang.placements:
            return [each for each in endings if each.placement.gang is not turn.gang]
        return endings

    def _despair_of(self, line: Line) -> None:
        if len(self._hopeless) > 2 * len(self._backlog.lines):
            self._hopeless = {each for each in self._hopeless if each.size}
        self._hopeless.add(line)
        self._hopeless_as_of = self._circumstances()

    def _circumstances(self) -> Hashable:
        return self._cluster.nodes.log.end, self._cluster.promises.log.end, self._endings.surprises()
