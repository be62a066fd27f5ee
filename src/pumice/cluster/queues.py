"""The queue tree, and each queue's usage."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from pumice.api.node_flavor import is_by_flavor, split_flavor
from pumice.api.quantity import Amounts, spell
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE

ResourceTotals = defaultdict[str, int]

JOBS = "applications"
"""Stands for a resource in an `OverLimit` of jobs."""


def post(totals: ResourceTotals, amounts: Amounts, sign: int) -> None:
    for name, amount in amounts:
        totals[name] += sign * amount


def _drop_zeros(totals: ResourceTotals) -> None:
    for name in [name for name, amount in totals.items() if not amount]:
        del totals[name]


class FlavorGroup(NamedTuple):
    """Resources that a pod takes from one flavor, and the only flavors that it may take them from, best first."""

    resources: frozenset[str]
    flavors: tuple[str, ...]


@dataclass(frozen=True)
class QueueSpec:
    """A queue as any spelling of one is compiled. Its amounts may be by flavor: see `api/node_flavor.py`."""

    name: str
    parent: str = ROOT_QUEUE
    weight: float = 1
    priority: int = 0
    created: float = 0
    limit: Mapping[str, int] = field(default_factory=dict)  # never passed; a resource left out has none
    deserved: Mapping[str, int] = field(default_factory=dict)  # lent while it is idle, and taken back
    guarantee: Mapping[str, int] = field(default_factory=dict)  # kept from others even while it is idle
    reclaimable: bool = True
    shares: bool = True  # False for work that no quota applies to, and that so never borrows
    is_open: bool = True
    most_jobs: int = 0  # that hold room at once; 0 for any number
    over_quota_seconds: float = 0  # for which it may hold more than its limit before pods are evicted; 0 for ever
    flavor_groups: tuple[FlavorGroup, ...] = ()  # with none, a pod is charged on every flavor that its node has
    borrows_last: bool = False  # flavors on which it is within its share go before the order of its groups

    def guaranteed(self, resource: str) -> int:
        """Its guarantee of a plain resource, on whichever nodes."""
        by_flavor = (size for name, size in self.guarantee.items() if name != resource == split_flavor(name)[0])
        return max(self.guarantee.get(resource, 0), sum(by_flavor)) if self.guarantee else 0


class UsageView(Enum):
    """How to count pods that are on their way out or in."""

    ACTUAL = auto()  # as they are: for a pod whose room is reserved
    SETTLED = auto()  # as if those that are leaving had gone, and those with a reservation had come
    CLEARED = auto()  # as if those that are leaving had gone: for telling whether a reservation can still be kept
    CAUTIOUS = auto()  # the worse of the first two: for any other pod
    BOOKED = auto()  # as they are, and as if those with a reservation had come too: for a pod that starts early


class OverLimit(NamedTuple):
    """A limit that a pod would pass."""

    account: Account
    resource: str
    held: int
    limit: int
    for_guarantees: bool = False
    is_partial: bool = False  # it is on one flavor, and room on another would do as well

    def __str__(self) -> str:
        return self.told_to(None)

    def told_to(self, queue: Queue | None, words: Callable[[str, int], str] | None = None) -> str:
        """A clause for a job of this queue. `words` gives an amount with its resource."""
        name, account = self.resource, self.account
        amount = max(self.limit - self.held, 0) if self.for_guarantees else self.limit
        text = words(name, amount) if words else f"{spell(name, amount)} {name}"
        if not self.for_guarantees:
            used = self.held if name == JOBS else account.used.get(name, 0) + account.elsewhere.get(name, 0)
            clause = f"{account.title} is at {spell(name, min(used, self.held))} of {text}"
            if self.held > used:
                clause += f", with {spell(name, self.held - used)} more promised to jobs that have yet to start"
            return clause
        others = queue.idle_guarantees(name) if queue else []
        whose = ", ".join(f"{each.name}: {spell(name, each.spec.guarantee[name])}" for each in others[:3])
        whose = whose and f" ({whose}{', ...' * (len(others) > 3)})"
        flavor = split_flavor(name)[1]
        left = f"only {text}" if amount else f"none on {flavor}" if flavor else "none"
        return f"what is in use or guaranteed to other queues{whose} leaves it {left}"


class Account:
    """Anything that pods are charged to and that may have a limit: a queue, or one user's part of a queue."""

    def __init__(self, title: str, limit: Mapping[str, int] | None = None, most_jobs: int = 0) -> None:
        self.title = title  # such as "queue vision"
        self.limit = limit or {}
        self.most_jobs = most_jobs
        self.jobs: dict[str, int] = {}  # by UID, for jobs with a slot here: how many placed pods each has
        self.used: ResourceTotals = defaultdict(int)
        self.leaving: ResourceTotals = defaultdict(int)  # the part of `used` that terminating pods hold
        self.reserved: ResourceTotals = defaultdict(int)  # to pods that still wait
        # What pods hold in other node pools, or on nodes booked for them. It counts towards limits, and is not `used`.
        self.elsewhere: ResourceTotals = defaultdict(int)

    def __repr__(self) -> str:
        return self.title

    def held(self, resource: str, view: UsageView = UsageView.SETTLED) -> int:
        used = self.used[resource]
        settled = used - self.leaving[resource] + self.reserved[resource]
        if view is UsageView.SETTLED:
            return settled
        if view is UsageView.CLEARED:
            return used - self.leaving[resource]
        if view is UsageView.BOOKED:
            return used + self.reserved[resource]
        return used if view is UsageView.ACTUAL else max(used, settled)

    def used_in_all_pools(self) -> Mapping[str, int]:
        return Counter(self.used) + Counter(self.elsewhere) if self.elsewhere else self.used

    def excess(self, amounts: Amounts, view: UsageView) -> OverLimit | None:
        for name, amount in amounts:
            limit = self.limit.get(name)
            if limit is not None and (held := self.held(name, view) + self.elsewhere.get(name, 0)) + amount > limit:
                return OverLimit(self, name, held, limit)
        return None


class Queue(Account):
    """A node of the queue tree. Its usage includes its descendants'. One that is not defined has a `problem`."""

    def __init__(self, name: str, tree: QueueTree) -> None:
        super().__init__(f"queue {name}")
        self.name = name
        self.tree = tree
        self.spec = QueueSpec(name)
        self.problem = f"queue {name} does not exist"  # why it takes no pods; empty if it does
        self.is_paused = False  # it starts nothing for now, since its budget is spent
        self.parent: Queue | None = None
        self.children: list[Queue] = []
        self.path: tuple[Queue, ...] = (self,)  # from itself up to the root
        self.is_bounded = False  # whether anything on its path could refuse a pod
        self.guaranteed_to_children: ResourceTotals = defaultdict(int)
        self.kept: ResourceTotals = defaultdict(int)  # the idle part of that
        self.guaranteed_by_flavor: list[Queue] = []  # the children that have a guarantee on some flavor
        self.wanted: ResourceTotals = defaultdict(int)  # by its own waiting pods, and by groups that have no pods yet
        self.claimed: ResourceTotals = defaultdict(int)  # by admitted groups, for pods that are yet to be tried
        self.elastic: ResourceTotals = defaultdict(int)  # what groups hold above their minimum
        self.priorities: dict[int, int] = {}  # how many of its own placed pods have each job priority
        self.protected = Account(f"the work in queue {name} that is not preemptable, and so may not borrow,")
        self.deserved_below: set[str] = set()  # the resources of which some descendant deserves a stated amount

    def borrows(self, amounts: Amounts) -> bool:
        """Whether it holds more of any of these resources than it is stated to deserve."""
        own = self.protected.limit if self.tree.reclaims else {}
        return any(name in own and self.held(name) > own[name] for name, _ in amounts)

    def shared_resources(self) -> list[str]:
        """The resources that it uses, but of those by flavor only the ones that some queue deserves."""
        return [name for name in self.used if not is_by_flavor(name) or name in self.tree.root.deserved_below]

    def __lt__(self, other: Queue) -> bool:
        """Breaks a tie in rank, which only a queue and what stands for it can have."""
        return (self.name, self.problem) < (other.name, other.problem)

    def charge(self, amounts: Amounts, priority: int, sign: int) -> None:
        if count := self.priorities.get(priority, 0) + sign:
            self.priorities[priority] = count
        else:
            del self.priorities[priority]
        for queue in self.path:
            guaranteed = self.is_bounded and queue.spec.guarantee
            if guaranteed:
                queue._count_idle_guarantee(-1)
            used = queue.used
            for name, amount in amounts:
                used[name] += sign * amount
            if guaranteed:
                queue._count_idle_guarantee(1)

    def excess(self, amounts: Amounts, view: UsageView) -> OverLimit | None:
        if found := super().excess(amounts, view):
            return found
        if (parent := self.parent) is None:
            return None
        for name, amount in amounts if self.tree.heeds_guarantees else ():
            if parent.guaranteed_to_children.get(name) and (found := self._encroachment(name, amount, view)):
                return found
        return parent.excess(amounts, view)

    def ceiling(self, resource: str) -> int:
        """The most that it could hold."""
        if self.parent is None:
            room = self.tree.total(resource) + self.tree.stranded(resource)
        else:
            to_others = self.parent.guaranteed_to_children[resource] - self.spec.guarantee.get(resource, 0)
            room = self.parent.ceiling(resource) - to_others
        return min(room, self.limit.get(resource, room))

    def idle_guarantees(self, resource: str) -> list[Queue]:
        """The queues beside its path that keep some of a resource from it, the one that keeps most first."""
        others = (each for above in self.path[1:] for each in above.children if each not in self.path)
        keeping = [each for each in others if each._idle_guarantee(resource)]
        return sorted(keeping, key=lambda each: (-each._idle_guarantee(resource), each.name))

    def _encroachment(self, resource: str, amount: int, view: UsageView) -> OverLimit | None:
        """On what is guaranteed to its siblings and idle."""
        parent = self.parent
        assert parent is not None
        is_settled = not parent.leaving[resource] and not parent.reserved[resource]
        if is_settled or view is UsageView.ACTUAL:
            kept = parent.kept[resource] - self._idle_guarantee(resource)
        elif view is not UsageView.CAUTIOUS:
            siblings = (each for each in parent.children if each is not self and resource in each.spec.guarantee)
            kept = sum(max(0, each.spec.guarantee[resource] - each.held(resource, view)) for each in siblings)
        else:
            found = self._encroachment(resource, amount, UsageView.ACTUAL)
            return found or self._encroachment(resource, amount, UsageView.SETTLED)
        if not kept or self.held(resource, view) + amount <= self.spec.guarantee.get(resource, 0):
            return None
        if parent.guaranteed_by_flavor:
            kept += sum(
                self._kept_inside(each, resource, view) for each in parent.guaranteed_by_flavor if each is not self
            )
        held, left = parent.held(resource, view), parent.ceiling(resource) - kept
        return OverLimit(parent, resource, held, max(left, 0), for_guarantees=True) if held + amount > left else None

    def _kept_inside(self, sibling: Queue, resource: str, view: UsageView) -> int:
        """What a sibling keeps idle on flavors within a resource's nodes, beyond its guarantee of that resource.

        That room cannot also serve a wider guarantee. Where a flavor is promised twice, this queue's own part of it
        is left out, or the answer would depend on how many of a gang's pods had been placed.
        """

        def idle(queue: Queue, name: str) -> int:
            return max(0, queue.spec.guarantee.get(name, 0) - queue.held(name, view))

        assert self.parent is not None
        plain, flavor = split_flavor(resource)
        inside, kept = self.tree.flavors_inside(flavor), 0
        for name in sibling.spec.guarantee:
            if (parts := split_flavor(name))[0] == plain and parts[1] in inside:
                free = self.parent.ceiling(name) - self.parent.held(name, view) - idle(self, name)
                kept += max(0, min(idle(sibling, name), free))
        return max(0, kept - idle(sibling, resource))

    def _idle_guarantee(self, resource: str) -> int:
        return max(0, self.spec.guarantee.get(resource, 0) - self.used[resource])

    def _count_idle_guarantee(self, sign: int) -> None:
        if self.parent is not None:
            for name in self.spec.guarantee:
                self.parent.kept[name] += sign * self._idle_guarantee(name)


class QueueTree:
    """All queues, by name and as a tree."""

    def __init__(self, total: Callable[[str], int], stranded: Callable[[str], int]) -> None:
        self.total = total  # of a resource, over the nodes that are ready, and neither cordoned nor booked
        self.stranded = stranded  # what pods hold on the others
        self.flavors_inside: Callable[[str], Container[str]] = lambda _: ()  # see `Flavors.inside`
        self.version = 0  # advances whenever a queue's spec may have changed
        self.root = Queue(ROOT_QUEUE, self)
        self.by_name = {ROOT_QUEUE: self.root}
        self.builtin: tuple[str, ...] = (ROOT_QUEUE, DEFAULT_QUEUE)  # they exist whether or not they are defined
        self.evicting_over_quota: dict[Queue, None] = {}  # those with `over_quota_seconds`
        self.reclaims = False  # whether the policy takes back what a queue has borrowed
        self.heeds_guarantees = True
        self._specs: dict[str, QueueSpec] = {}
        self._lost_a_share = False  # a leaf has been dropped whose amounts its ancestors still count
        self.define(())

    def get(self, name: str) -> Queue:
        queue = self.by_name.get(name)
        if queue is None:
            queue = self.by_name[name] = Queue(name, self)
            queue.parent, queue.path = self.root, (queue, self.root)
        return queue

    def leaves(self) -> frozenset[str]:
        """The names of the queues that are defined and have none below them."""
        return frozenset(name for name in self._specs if not self.by_name[name].children)

    def define(self, given: Iterable[QueueSpec]) -> bool:
        """Gives the tree its shape, and tells whether that changed. A queue that cannot hang in it harms no other."""
        specs = {name: QueueSpec(name) for name in self.builtin} | {spec.name: spec for spec in given}
        if specs == self._specs and not self._lost_a_share:
            return False
        self._specs, self._lost_a_share = specs, False
        queues = [self.get(name) for name in sorted(specs.keys() | self.by_name.keys())]
        _carry_up(sorted(queues, key=lambda queue: len(queue.path)), -1)
        for queue in queues:
            ancestors, queue.problem = _ancestors(queue.name, specs)
            queue.spec = QueueSpec(queue.name) if queue.problem else specs[queue.name]
            queue.limit, queue.children = queue.spec.limit, []
            queue.path = (queue, *map(self.by_name.__getitem__, ancestors))
            queue.parent = queue.path[1] if ancestors else None
            queue.kept.clear()
            queue.deserved_below.clear()
            queue.guaranteed_to_children.clear()
            queue.guaranteed_by_flavor.clear()
        _carry_up(sorted(queues, key=lambda queue: -len(queue.path)), 1)
        for queue in queues:
            if queue.parent is not None and not queue.problem:
                queue.parent.children.append(queue)
                post(queue.parent.guaranteed_to_children, tuple(queue.spec.guarantee.items()), 1)
                queue._count_idle_guarantee(1)
                if any(map(is_by_flavor, queue.spec.guarantee)):
                    queue.parent.guaranteed_by_flavor.append(queue)
                for ancestor in queue.path[1:]:
                    ancestor.deserved_below.update(queue.spec.deserved)
        for queue in queues:
            queue.problem = queue.problem or _closed(queue)
            self._follow_spec(queue)
        return True

    @contextmanager
    def beyond_shares(self, queue: Queue) -> Iterator[None]:
        """For placing pods on nodes that are booked for their queue. There they borrow from nobody."""
        share, queue.protected.limit, self.heeds_guarantees = queue.protected.limit, {}, False
        try:
            yield
        finally:
            queue.protected.limit, self.heeds_guarantees = share, True

    def put_leaf(self, spec: QueueSpec) -> Queue:
        """Adds an empty queue, or changes a leaf's limits, and touches no other. It must have no `guarantee`."""
        queue, parent = self.get(spec.name), self.by_name[spec.parent]
        if spec.name not in self._specs:
            parent.children.append(queue)
            queue.parent, queue.path = parent, (queue, *parent.path)
        self._specs[spec.name] = queue.spec = spec
        queue.limit, queue.problem = spec.limit, _closed(queue)
        self._follow_spec(queue)
        return queue

    def drop_leaf(self, queue: Queue) -> None:
        del self.by_name[queue.name]
        self.evicting_over_quota.pop(queue, None)
        self._lost_a_share |= any(map(is_by_flavor, queue.spec.deserved))
        if self._specs.pop(queue.name, None) and queue.parent is not None:
            queue.parent.children.remove(queue)

    def sweep(self, named: Container[Queue]) -> None:
        """Forgets the resources that a queue has none of, and the queues that are not defined, in use or `named`."""
        for queue in list(self.by_name.values()):
            held = queue.used, queue.leaving, queue.reserved, queue.elsewhere
            counters = *held, queue.wanted, queue.claimed, queue.elastic
            protected = queue.protected.used, queue.protected.leaving, queue.protected.reserved
            for totals in (*counters, *protected, queue.kept, queue.guaranteed_to_children):
                _drop_zeros(totals)
            if queue.name not in self._specs and queue not in named and not queue.priorities and not any(counters):
                del self.by_name[queue.name]

    def _follow_spec(self, queue: Queue) -> None:
        self.version += 1
        queue.most_jobs = queue.spec.most_jobs
        queue.protected.limit = {**_stated_share(queue), **_stated_share_of_flavors(queue)} if queue.spec.shares else {}
        queue.is_bounded = any(each.limit or each.guaranteed_to_children for each in queue.path)
        if queue.spec.over_quota_seconds and queue.limit:
            self.evicting_over_quota[queue] = None
        else:
            self.evicting_over_quota.pop(queue, None)


def _stated_share(queue: Queue) -> Mapping[str, int]:
    """What it deserves. One that states nothing has its parent's share, or none of what its relatives deserve."""
    for each, parent in pairwise(queue.path):
        if own := {name: size for name, size in each.spec.deserved.items() if not is_by_flavor(name)}:
            return own
        if others := {name: 0 for name in parent.deserved_below if not is_by_flavor(name)}:
            return others
    return {}


def _stated_share_of_flavors(queue: Queue) -> Mapping[str, int]:
    """The same for each resource and flavor that some queue deserves: a plain share is no right to those."""
    return {
        name: next(each.spec.deserved.get(name, 0) for each, up in pairwise(queue.path) if name in up.deserved_below)
        for name in filter(is_by_flavor, queue.tree.root.deserved_below if queue.parent else ())
    }


def _carry_up(queues: list[Queue], sign: int) -> None:
    """Takes each queue's usage out of its parent's, from the top down, or adds them, from the bottom up."""
    for queue in queues:
        if (parent := queue.parent) is not None:
            post(parent.used, tuple(queue.used.items()), sign)
            post(parent.leaving, tuple(queue.leaving.items()), sign)
            post(parent.reserved, tuple(queue.reserved.items()), sign)
            post(parent.elsewhere, tuple(queue.elsewhere.items()), sign)


def _ancestors(name: str, specs: Mapping[str, QueueSpec]) -> tuple[list[str], str]:
    if name not in specs:
        return [ROOT_QUEUE], f"queue {name} does not exist"
    chain = [name]
    while chain[-1] != ROOT_QUEUE:
        parent = specs[chain[-1]].parent
        if parent not in specs:
            return [ROOT_QUEUE], f"the parent of queue {chain[-1]}, {parent}, does not exist"
        if parent in chain:
            return [ROOT_QUEUE], f"queue {parent} is its own ancestor"
        chain.append(parent)
    return chain[1:], ""


def _closed(queue: Queue) -> str:
    if queue.children:
        return f"queue {queue.name} has children, and only a leaf takes jobs"
    return next((f"queue {each.name} is not open" for each in queue.path if not each.spec.is_open), "")
