"""Who has room held for it, and who may go ahead meanwhile.

The first turn in order that finds no room gets the hold, and keeps it until it starts. Only a higher priority, or a
job of a larger class that is also ahead in order, takes it away. Nothing is stored: after a restart the turns are
taken in the same order, and the first that fails is given the hold again.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Hashable, Mapping

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import News, Reads
from pumice.cluster.endings import Ending, Endings, declared_run_time
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Outlook, Queue
from pumice.framework.sharing import Shares
from pumice.plugins.waits.order import Sizes, first_to_start, size_class
from pumice.scheduler.assembly import charge_of, least_needed
from pumice.scheduler.backfill.hold import Hold
from pumice.scheduler.backfill.outlook import earliest_opening
from pumice.scheduler.backlog import Line, Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.filing import Filing
from pumice.scheduler.order import Rank

_NODE_PODS = Reads.NODE_PODS.value
_SYSTEM_PRIORITY = 2_000_000_000


class Keeper:
    def __init__(self, chooser: Chooser, filing: Filing, shares: Shares, patience: float) -> None:
        self.hold: Hold | None = None
        self._chooser, self._cluster = chooser, chooser.cluster
        self._filing, self._backlog = filing, filing.backlog
        self._shares = shares
        self._endings = self._cluster.shared(Endings)
        self._endings.patience = patience
        self._sizes = self._cluster.shared(Sizes)
        self._is_stale = False
        self._is_on_offer = False  # nobody has the hold, and a line that sleeps may be due it
        self._next_in_line: Turn | None = None  # the best of those, once it has been sought
        self._hopeless: set[Line] = set()  # no ending would make room for them
        self._hopeless_as_of: Hashable = None
        self._deputies: dict[Line, list[Turn]] = {}  # who is tried in place of a head that the hold bars, last first
        self._gives_up_at = math.inf
        self._is_foreseen = False  # the hold, if any, is only for explaining, and goes with the next cycle
        filing.on_filed = self._filed

    @property
    def next_wake(self) -> float | None:
        return self._gives_up_at if self.hold and self._gives_up_at < math.inf else None

    @property
    def is_due(self) -> bool:
        return self._is_stale or self._is_on_offer

    def advance(self, now: float) -> None:
        self._endings.now = now
        if self._is_foreseen:
            self._is_foreseen = False
            self._set(None)
        self._is_stale |= self.hold is not None and self._gives_up_at <= now

    def declarations_changed(self, gang: Gang) -> None:
        self._endings.read_again(gang)
        self._is_stale |= self.hold is not None and bool(gang.placements)

    def hear(self, news: News) -> None:
        if self._hopeless and self._hopeless_as_of != self._circumstances():
            self._hopeless.clear()
            self._is_on_offer |= self.hold is None
        if (hold := self.hold) is None:
            self._is_on_offer |= bool(news.accounts and self._backlog.failed)
            return
        if news.nodes:
            self._deputies.clear()
        self._is_stale = self._is_stale or self._bears_on(hold, news)
        for line in list(self._backlog.failed) if news.accounts else ():
            if line.lane in news.accounts and line.lane and _entitlement(line.lane):  # it may be within that now
                self._backlog.wake(line)

    def next_turn(self) -> Turn | None:
        """`Backlog.first`, once the hold is up to date."""
        self._review()
        turn = self._backlog.first()
        while self._is_on_offer and (best := self._best_asleep()):
            if turn is not None and self._standing(turn) <= self._standing(best):
                return turn
            self._give_to(best)
            turn = self._backlog.first()
        if self._deputies and turn is not None and turn.line in self._deputies:
            deputies = self._deputies[turn.line]
            while deputies:
                if (deputy := deputies.pop()).line is turn.line:
                    return deputy
            del self._deputies[turn.line]
        return turn

    def failed(self, turn: Turn, line: Line) -> None:
        """A turn has found no room, and its line has gone to sleep."""
        self._deputies.pop(line, None)
        if any(needs.wide for needs in line.needs):  # any pod's coming may have given it hope
            self._hopeless.discard(line)
        if (hold := self.hold) is None:
            if self._may_hold(turn):
                self._give_to(turn)
        elif turn is hold.turn:
            if not hold.awaited:  # it has all the room that it wants, so something else keeps it waiting
                self._despair_of(line)
        elif self._displaces(turn, hold.turn) and self._may_hold(turn) and self._give_to(turn):
            return
        elif deputies := self._deputies_of(turn, line, hold):
            self._deputies[line] = deputies
            self._backlog.wake(line)

    def foresee(self) -> None:
        """For explaining a cluster in which no turn has been taken: gives the hold to who would get it first."""
        if self.hold or self._is_foreseen or not self._backlog.is_awake:
            return
        self._is_foreseen = True
        heads = [line.head() for line in self._backlog.lines]
        for turn in sorted(filter(self._may_hold, heads), key=self._standing):
            if (hold := self._plan(turn)) and hold.awaited:
                self._set(hold)
                return

    def _filed(self, turn: Turn) -> None:
        """Turns of one line differ in how long they run, so a newcomer may get in where the rest could not."""
        pods, line, hold = turn.pods, turn.line, self.hold
        turn.run_time = max([declared_run_time(self._cluster, pod) for pod in pods])
        if hold is None or line is None or line.hints is None or turn.run_time > hold.seconds_left:
            return
        if any(map(line.has_room_on, hold.seats)):
            self._backlog.wake(line)

    def _deputies_of(self, turn: Turn, line: Line, hold: Hold) -> list[Turn]:
        seconds = hold.seconds_left
        if line.size == 1 or turn is hold.turn or turn.run_time <= seconds or not any(map(hold.binds, turn.pods)):
            return []
        if not any(map(line.has_room_on, hold.seats)):
            return []
        if hold.turn.line is line:
            return [hold.turn]
        return sorted([each for each in line if each.run_time <= seconds], key=lambda each: each.rank, reverse=True)

    def _bears_on(self, hold: Hold, news: News) -> bool:
        line, placed = hold.turn.line, self._cluster.placements.by_uid
        for row, changed in news.nodes.items():
            if row in hold.seats or changed != _NODE_PODS or (line and line.has_room_on(row)):
                return True
        # A pod that the hold does not bind, such as another scheduler's, may have taken the room.
        intruders = (placed[pod.uid] for pod in news.pods if pod.uid in placed)
        return any(each.row in hold.seats and (each.job is None or self._is_exempt(each.pod)) for each in intruders)

    def _review(self) -> None:
        if (hold := self.hold) is None:
            return
        turn = self._filing.turn_of(hold.turn.owner)
        if (
            turn is None
            or not self._may_hold(turn)
            or ((self._is_stale or turn is not hold.turn) and not self._give_to(turn))
        ):
            self._set(None)

    def _best_asleep(self) -> Turn | None:
        best = self._next_in_line
        if best is None or not self._may_hold(best):
            heads = filter(self._may_hold, (line.head() for line in self._backlog.failed))
            best = self._next_in_line = min(heads, key=self._standing, default=None)
        self._is_on_offer = best is not None
        return best

    def _may_hold(self, turn: Turn) -> bool:
        """Not if it has room promised, nor if more nodes would be of no use to it."""
        job, line = turn.job, turn.line
        if line is None or line in self._hopeless or job.queue.problem or self._backlog.is_at_a_limit(line):
            return False
        if turn.pods[0].uid in self._cluster.promises.by_uid:
            return False
        is_limited = job.queue.is_bounded or job.accounts or job.slots
        return not is_limited or not job.excess(self._amounts(turn), Outlook.CAUTIOUS)

    def _give_to(self, turn: Turn) -> bool:
        if hold := self._plan(turn):
            self._set(hold)
        return hold is not None

    def _plan(self, turn: Turn) -> Hold | None:
        assert turn.line is not None
        self._chooser.hold = None
        try:
            opening = earliest_opening(self._chooser, turn, lambda: self._to_wait_for(turn))
        finally:
            self._chooser.hold = self.hold
        if opening is None:
            self._despair_of(turn.line)
        return opening and Hold(self._chooser, turn, opening, self._is_exempt)

    def _despair_of(self, line: Line) -> None:
        if len(self._hopeless) > 2 * len(self._backlog.lines):
            self._hopeless = {each for each in self._hopeless if each.size}
        self._hopeless.add(line)
        self._hopeless_as_of = self._circumstances()

    def _set(self, hold: Hold | None) -> None:
        old, self.hold = self.hold, hold
        self._chooser.hold = hold
        self._is_stale, self._is_on_offer, self._next_in_line = False, hold is None, None
        self._deputies.clear()
        if hold is not None:
            self._gives_up_at = min([self._patience_ends(each, hold.turn) for each in hold.awaited], default=math.inf)
            if old is None or (old.turn, old.start) != (hold.turn, hold.start):
                self._backlog.tell_again(hold.turn)
            if not hold.awaited and hold.turn.line:
                self._backlog.wake(hold.turn.line)
        if old is not None:
            is_as_strict = hold is not None and hold.turn.owner == old.turn.owner and hold.start <= old.start
            freed = [row for row in old.seats if not (hold and is_as_strict and hold.seats.get(row) == old.seats[row])]
            self._backlog.hear(News(nodes=dict.fromkeys(freed, _NODE_PODS)))
            if hold is None or hold.turn.owner != old.turn.owner:
                self._backlog.tell_again(old.turn)

    def _to_wait_for(self, turn: Turn) -> list[Ending]:
        now, endings = self._endings.now, self._endings.in_order()
        # Patience cannot have run out with a pod before it is assumed to end.
        due = bisect_right(endings, now, key=lambda each: each.assumed)
        endings[:due] = [each for each in endings[:due] if now < self._patience_ends(each, turn)]
        if turn.gang is not None and turn.gang.placements:
            return [each for each in endings if each.placement.gang is not turn.gang]
        return endings

    def _patience_ends(self, ending: Ending, turn: Turn) -> float:
        """The longer a job had waited when a pod started, the longer it waits for that pod.

        So it gives up on a pod that never ends, but no stream of pods that do can outlast it for ever.
        """
        return ending.doubtful_from + max(self._endings.patience, ending.started - turn.job.obj.created)

    def _circumstances(self) -> Hashable:
        return self._cluster.nodes.log.end, self._cluster.promises.log.end, self._endings.surprises()

    def _standing(self, turn: Turn) -> Rank:
        lane = turn.line.lane if turn.line else None
        is_contested = len(self._cluster.queues.by_name) > 2
        queues = tuple(map(self._shares.rank, lane.path[-2::-1])) if lane and is_contested else ()
        return lane is not None, queues, turn.rank

    def _displaces(self, turn: Turn, holder: Turn) -> bool:
        if turn is holder:
            return False
        if self._goes_before(turn.job, turn, holder, turn.pods):
            return True
        return self._class_of(turn) > self._class_of(holder) and self._standing(turn) < self._standing(holder)

    def _is_exempt(self, pod: Pod) -> bool:
        assert self.hold is not None
        holder, gang = self.hold.turn, self._cluster.gang_of(pod)
        if holder.owner in (pod.uid, gang) or pod.is_daemon or pod.uid in self._cluster.promises.by_uid:
            return True
        turn = (gang and self._filing.turn_of(gang)) or self._filing.turn_of(pod.uid)
        if self._is_foreseen and turn and self._standing(turn) < self._standing(holder):
            return True  # its turn comes before there is any hold
        return self._goes_before(self._cluster.job_of(pod, gang), turn, holder, [pod])

    def _goes_before(self, job: Job, turn: Turn | None, holder: Turn, pods: list[Pod]) -> bool:
        """Whether it has a better right to any room than the holder, however long that has waited."""
        if _mends(holder) or (turn is not None and _mends(turn)):
            return not _mends(holder)
        queue, other = job.queue, holder.job.queue
        if queue is other or not self._shares.orders_queues or job.priority >= _SYSTEM_PRIORITY:
            return job.priority > holder.job.priority
        if lead := _lead(queue, other):
            return lead > 0
        if not _entitlement(queue) or _is_entitled(other, self._amounts(holder)):
            return False
        is_whole = turn is not None and pods is turn.pods
        return _is_entitled(queue, self._amounts(turn) if turn and is_whole else charge_of(self._cluster, pods[0]))

    def _class_of(self, turn: Turn) -> int:
        pods = first_to_start(turn.owner, turn.pods, whole=True) if isinstance(turn.owner, Gang) else turn.pods[:1]
        return size_class(self._sizes.of(pods))

    def _amounts(self, turn: Turn) -> Amounts:
        if isinstance(turn.owner, Gang):
            return least_needed(self._cluster, turn.owner, turn.pods)
        return charge_of(self._cluster, turn.pods[0])


def _mends(turn: Turn) -> bool:
    """Whether it is a gang's that has lost a member."""
    return turn.line is not None and turn.line.lane is None


def _lead(queue: Queue, other: Queue) -> int:
    """By how much its priority is higher, where their paths from the root part."""
    pairs = zip(reversed(queue.path), reversed(other.path), strict=False)
    return next((own.spec.priority - rival.spec.priority for own, rival in pairs if own is not rival), 0)


def _entitlement(queue: Queue) -> Mapping[str, int]:
    return queue.spec.deserved or queue.spec.guarantee


def _is_entitled(queue: Queue, amounts: Amounts) -> bool:
    """Whether so much more is within what was set aside for it."""
    own = _entitlement(queue)
    named = [(name, amount) for name, amount in amounts if name in own]
    return bool(named) and all(queue.held(name) + amount <= own[name] for name, amount in named)
