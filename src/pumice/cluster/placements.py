"""Which pod is on which node, and the trials in which that may change.

A placement coming or going is the only write there is. Its opposite undoes it, so a trial needs only a list of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from pumice.api.constraints import PodTerms
from pumice.api.quantity import Amounts
from pumice.cluster.changes import NEVER, Changes, Log, Reads
from pumice.cluster.flavors import Flavors
from pumice.cluster.gangs import Placement
from pumice.cluster.node_table import NodeTable
from pumice.cluster.queues import Queue, post
from pumice.cluster.reservations import Reservations

_NODE_PODS = Reads.NODE_PODS.value


def with_usage(requested: Amounts, usage: Amounts) -> Amounts:
    return tuple((dict(requested) | dict(usage)).items()) if usage else requested


def added(first: Amounts, second: Amounts) -> Amounts:
    return tuple((Counter(dict(first)) + Counter(dict(second))).items()) if second else first


Change = tuple[Placement, int]
"""A placement, with 1 if it came and -1 if it went."""

Booked = Mapping[int, Callable[[Queue], bool]]
"""The rows that are booked now, each with the test of whether it is for a queue."""


class Placements:
    """The placed pods, by UID and by node, with a log of their changes."""

    def __init__(self, table: NodeTable, changes: Changes, flavors: Flavors) -> None:
        self.by_uid: dict[str, Placement] = {}
        self.on_row: defaultdict[int, dict[str, Placement]] = defaultdict(dict)
        self.terminating: dict[str, Placement] = {}  # by UID: those that are charged to a queue
        self.booked: Booked = {}
        self.inside: set[Placement] = set()  # the running pods on nodes that are booked for their queues
        self.log: Log[Change] = Log(table.caches)
        self.rows: Log[int] = Log(table.caches)  # the same changes, as numpy can take them
        self.commits = 0  # advances whenever a change is for good
        self.with_terms = 0  # how many placed pods have affinity or anti-affinity to others
        self.reservations = Reservations(table, changes, self.by_uid, flavors)
        self._bearers: dict[PodTerms, int] = {}
        self._table = table
        self._changes = changes
        self._journal: list[Change] = []
        self._depth = 0

    @property
    def has_uncommitted(self) -> bool:
        """Whether an open trial has changed anything."""
        return bool(self._journal)

    def _apply(self, change: Change) -> None:
        placement, sign = change
        pod, row = placement.pod, placement.row
        if sign > 0:
            self.by_uid[pod.uid] = self.on_row[row][pod.uid] = placement
        else:
            del self.by_uid[pod.uid], self.on_row[row][pod.uid]
        self._table.charge(row, pod.spec.requests.charge, sign)
        amounts = placement.amounts if placement.allocations else pod.spec.requests.charge
        if placement.gang is not None:
            placement.gang.count_placed(placement, amounts, sign)
        if self.booked and (_is_inside(placement, self.booked) if sign > 0 else placement in self.inside):
            self._charge_inside(placement, amounts + placement.by_flavor, sign)
        elif (job := placement.job) is not None:
            amounts += placement.by_flavor
            job.queue.charge(amounts, job.priority, sign)
            for account in job.accounts:
                post(account.used, amounts, sign)
            if job.slots:
                job.count_placed(sign)
            if pod.deleted is not None:
                if self.terminating.pop(pod.uid, None) is None:
                    self.terminating[pod.uid] = placement
                for account in job.all_accounts():
                    post(account.leaving, amounts, sign)
        if pod.uid in self.reservations.by_uid:
            self.reservations.by_uid[pod.uid].count(-sign)
        if pod.spec.terms is not None:
            self._count_terms(pod.spec.terms, sign)
        if pod.spec.claims:  # it may share one, which has devices or not according to this pod
            self._changes.generation += 1
        log, rows = self.log, self.rows  # `Log.append`, unrolled for the hottest path there is
        log.entries.append(change)
        rows.entries.append(row)
        log.end = rows.end = log.end + 1

    def _charge_inside(self, placement: Placement, amounts: Amounts, sign: int) -> None:
        """It counts towards limits, and towards no share."""
        job = placement.job
        assert job is not None
        self.inside ^= {placement}
        job.queue.charge((), job.priority, sign)
        job.count_placed(sign)
        for account in job.all_accounts():
            if account is not job.queue.protected:
                post(account.elsewhere, amounts, sign)

    def book(self, booked: Booked) -> list[Placement]:
        """Charges anew, and returns, the pods that this brings inside a booking or leaves outside."""
        residents = (each for row in sorted({*self.booked, *booked}) for each in self.on_row[row].values())
        crossing = [each for each in residents if (each in self.inside) != _is_inside(each, booked)]
        with Trial(self) as trial:
            for placement in crossing:
                trial.remove(placement)
            self.booked = booked
            for placement in crossing:
                trial.place(placement)
            trial.keep()
        return crossing

    def _count_terms(self, terms: PodTerms, sign: int) -> None:
        """What is asked of other pods depends on which terms are borne, not on how many pods bear them."""
        self.with_terms += sign
        before = self._bearers.pop(terms, 0)
        if before + sign:
            self._bearers[terms] = before + sign
        if not before or not before + sign:
            self._changes.generation += 1

    def _publish(self) -> None:
        self.commits += len(self._journal)
        for placement, sign in self._journal:
            self._changes.pods.append(placement.pod)
            if sign < 0:
                self._changes.touch(placement.row, _NODE_PODS)
                if placement.job is not None:
                    self._changes.accounts.update(placement.job.all_accounts())
        self._journal.clear()

    def settle(self, placement: Placement) -> None:
        """A trial of one placement that is sure to be kept."""
        self._apply((placement, 1))
        if self._depth:
            self._journal.append((placement, 1))
        else:
            self.commits += 1
            self._changes.pods.append(placement.pod)

    def trim_logs(self) -> None:
        self.log.trim(8 * len(self.by_uid))  # an entry that was undone costs its readers little
        self.rows.trim(2 * len(self._table))


def _is_inside(placement: Placement, booked: Booked) -> bool:
    admits, job = booked.get(placement.row), placement.job
    return admits is not None and job is not None and placement.pod.deleted is None and admits(job.queue)


class Trial:
    """A block whose changes are undone unless it is kept. A kept trial still falls with the one around it."""

    __slots__ = ("_kept", "_mark", "_placements")

    def __init__(self, placements: Placements) -> None:
        self._placements = placements
        self._mark = len(placements._journal)
        self._kept = False

    def __enter__(self) -> Trial:
        self._placements._depth += 1
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        placements = self._placements
        if failure is not None or not self._kept:
            journal = placements._journal
            while len(journal) > self._mark:
                placement, sign = journal.pop()
                placements._apply((placement, -sign))
        placements._depth -= 1
        if not placements._depth:
            placements._publish()

    def place(self, placement: Placement) -> None:
        change = placement, 1
        self._placements._apply(change)
        self._placements._journal.append(change)

    def remove(self, placement: Placement) -> None:
        change = placement, -1
        self._placements._apply(change)
        self._placements._journal.append(change)

    def keep(self) -> None:
        self._kept = True


class PlacementIndex(ABC):
    """State derived from the placements. It costs nothing until `catch_up` is called, and needs no undo code."""

    def __init__(self, placements: Placements) -> None:
        self._placements = placements
        self._position = NEVER

    def catch_up(self) -> None:
        log = self._placements.log
        if self._position == log.end:
            return
        changes = log.since(self._position)
        if changes is None:
            self.clear()
            changes = [(placement, 1) for placement in self._relevant()]
        elif len(changes) > 1:
            changes = _net(changes)
        self._position = log.end
        for placement, sign in changes:
            self.count(placement, sign)

    def _relevant(self) -> Iterable[Placement]:
        """Those that `count` could have a use for, when it starts afresh."""
        return self._placements.by_uid.values()

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def count(self, placement: Placement, sign: int) -> None: ...


def _net(changes: list[Change]) -> list[Change]:
    """Without the changes that were undone again. Most are, since most are made in trials."""
    left: dict[int, Change] = {}
    for change in changes:
        if left.pop(key := id(change[0]), None) is None:
            left[key] = change
    return list(left.values())
