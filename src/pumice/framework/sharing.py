"""The protocols by which plugins share a cluster: among queues, among jobs, and by taking room back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from pumice.api.node_flavor import FlavorLabels, FlavorSet, split_flavor
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import OverLimit, Queue, QueueSpec, UsageView
from pumice.cluster.reservations import ReservationKind
from pumice.cluster.residents import VictimScope
from pumice.framework.unit import PendingUnit


class Rule:
    """A plugin that decides about jobs or queues, not nodes."""

    name: ClassVar[str]
    kinds: ClassVar[tuple[Kind[Any], ...]] = ()  # other objects that its answers depend on

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        self.cluster = cluster
        for kind in self.kinds:
            cluster.object_log(kind)  # from now on a change to one wakes what waits


class JobOrder(Rule, ABC):
    """One criterion in the order of waiting jobs."""

    @abstractmethod
    def key(self, job: Job, gang: Gang | None) -> Any:
        """Lower goes first; equals are left to the next order, and at last to arrival. A lone pod has no gang.

        It is asked again whenever the job or one of its pods changes, and not otherwise.
        """


class MemberOrder(Rule, ABC):
    """One criterion in the order of a gang's waiting pods."""

    @abstractmethod
    def key(self, pod: Pod) -> Any:
        """Among the waiting members of a gang that have one priority, lower goes first."""


class Shares(Rule, ABC):
    """What the queues are, what each deserves, and which is served next."""

    orders_queues = True
    takes_turns = False  # queues are served in turn, by `rank_in_turn`, and not by `rank`
    _past_share: Callable[[Queue], float] | None = None

    def count_past_use(self, past_share: Callable[[Queue], float]) -> None:
        """From now on a queue's past use counts against it in its rank."""
        self._past_share = past_share

    @abstractmethod
    def specs(self) -> Iterable[QueueSpec]: ...

    def flavors(self) -> FlavorLabels:
        """Those that its own objects define, beside NodeFlavors."""
        return {}

    def deserved(self, queue: Queue) -> Mapping[str, float]:
        """It may change from one `Changes.round` to the next, and not within one."""
        return queue.spec.deserved

    def share(self, queue: Queue) -> float:
        """The largest part of anything that it deserves which it holds. With nothing deserved, 1."""
        deserved = self.deserved(queue)
        most = 0.0 if deserved else 1.0
        for name, amount in deserved.items():
            if (held := queue.held(name)) and (share := held / amount if amount else 1.0) > most:
                resource, flavor = split_flavor(name)
                if not flavor or resource not in deserved:  # a share of a flavor as well must not put it behind
                    most = share
        return most

    def past_share(self, queue: Queue) -> float | None:
        """What it has lately held, as a part of its due. None if that has no bearing on the order."""
        return self._past_share(queue) if self._past_share and self.orders_queues and queue.parent else None

    def burden(self, queue: Queue) -> float:
        """Its share, as its rank counts it."""
        return self.share(queue) + (self._past_share(queue) if self._past_share else 0)

    def rank(self, queue: Queue) -> tuple[Any, ...]:
        """Among siblings, lower goes first. It must not fall as the queue is given pods."""
        return -queue.spec.priority, self.burden(queue), not self.deserved(queue), queue.spec.created, queue.name

    def rank_in_turn(self, unit: PendingUnit) -> tuple[Any, ...]:
        """Among the first units of all queues, lower goes first. Equals go in the order of jobs."""
        return ()

    def is_short(self) -> bool:
        """False if no queue could have to yield."""
        return False

    def must_yield(self, queue: Queue, amounts: Amounts) -> bool:
        """Whether taking so much more has to wait until other queues have their share."""
        return False


class Obstacle(Hashable, Protocol):
    """Why a rule can do nothing for a unit. Units with equal obstacles wait for one check."""

    def stands(self, changed_rows: Collection[int]) -> bool:
        """Asked in each round, with the nodes that have changed or lost a pod since the last."""


class Condition(NamedTuple):
    """An obstacle that stands for as long as a function is true of some arguments."""

    function: Callable[..., bool]
    arguments: tuple[Hashable, ...]

    def stands(self, changed_rows: Collection[int]) -> bool:
        return self.function(*self.arguments)


class PreemptionRule(Rule, ABC):
    """A rule by which a job may have the room that others hold."""

    reason: ClassVar[str]  # as events give it
    evicts: ClassVar[bool] = True  # otherwise the room is reserved, and its holders are waited for
    is_firm: ClassVar[bool] = False  # whether the room is kept even from higher priorities in the unit's queue
    reserves: ClassVar[ReservationKind] = ReservationKind.NOMINATION  # how the room is kept for the unit
    view: ClassVar[UsageView] = UsageView.SETTLED  # in which its plans are held to limits
    spares_gangs = False  # only what a gang holds above its minimum may be taken
    flavors: FlavorSet | None = None  # set on a copy that makes room on only such nodes, and is given `unit.on` them
    shares: Shares

    def could_apply(self, unit: PendingUnit) -> bool:
        """False if only a change to the queue tree, or to the unit, could make the rule apply."""
        return True

    def due(self, unit: PendingUnit) -> float:
        """The time from which it applies."""
        return 0

    def signature(self, job: Job) -> Hashable:
        """What, besides queue and priority, two jobs must share for the first in order to speak for both."""
        return None

    @abstractmethod
    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        """None if the unit has no claim now. Otherwise a value that is equal for as long as `covers` is."""

    @abstractmethod
    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        """Tells which placed pods are possible victims."""

    def scope(self, unit: PendingUnit) -> VictimScope | None:
        """Where all the pods that it `covers` are, if it can say. Knowing that spares most trials.

        A rule that says must give one `victim_tier` to pods of one queue that are charged for the same resources.
        """
        return None

    def lasting_scope(self, unit: PendingUnit) -> tuple[VictimScope, list[Obstacle]] | None:
        """A scope that its own stays inside for as long as some obstacles stand, if it can say."""
        return None

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        """Why the unit has no `eligibility`, if that can be watched at less cost than asking again."""
        return None

    def slack(self) -> Hashable:
        """Asked after an `eligibility`. It changes when `allows` may have come to let more go."""
        return None

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        """Whether a pod, followed by any that would fall with it, may go too, in the trial as it stands."""
        return True

    def spares_its_like(self, unit: PendingUnit, victim: Placement) -> bool:
        """Whether it `allows` no pod of that queue that is charged for the same resources, whoever else goes."""
        return False

    def victims_for_quota(self, unit: PendingUnit, may_go: Callable[[Placement], bool]) -> Sequence[Placement] | None:
        """Those that go before any node is looked at, if the rule chooses them itself. None if no choice will do."""
        return ()

    def reason_for(self, unit: PendingUnit, victim: Placement) -> str:
        return self.for_victim(victim).reason

    def is_last_resort(self, unit: PendingUnit, victim: Placement) -> bool:
        """Whether a pod that it `allows` is to go only if the unit cannot start otherwise."""
        return False

    def for_victim(self, victim: Placement) -> PreemptionRule:
        """The rule that a pod is evicted under, which is another only where rules are combined."""
        return self

    def excess(self, unit: PendingUnit, placed: Sequence[Placement]) -> OverLimit | None:
        """A limit of the rule's own that the placed pods pass, and that more victims could bring them under."""
        return None

    def approves(self, unit: PendingUnit, placed: Sequence[Placement]) -> bool:
        """The final check, in the trial in which the victims have gone and the unit's pods are placed."""
        return True

    def would_loop(self, unit: PendingUnit, placed: Sequence[Placement], victims: Sequence[Placement]) -> bool:
        """In the same trial: whether taking these very victims would only set off more evictions."""
        return False

    def note_taken(self, placed: Sequence[Placement], victims: Sequence[Placement]) -> None:
        """A plan under this rule is being carried out."""

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        """Victims with a lower number are taken first, whatever their priority."""
        return 0


class Protection(Rule, ABC):
    """Keeps some pods from being evicted, under any rule."""

    @abstractmethod
    def protects(self, victim: Placement, now: float) -> bool: ...

    def is_idle(self) -> bool:
        """True if it is sure to protect nobody for now, so that it need not be asked about each pod."""
        return False

    def protects_together(self, victims: Iterable[Placement], now: float) -> bool:
        return any(self.protects(victim, now) for victim in victims)

    def version(self, now: float) -> Hashable:
        """Changes whenever a pod that was protected may have ceased to be."""
        return None

    def next_lapse(self) -> float | None:
        """When it next stops protecting a pod through the passing of time alone."""
        return None


class Gate(Rule, ABC):
    """Has a say in the admission of groups with `minResources`, which eviction cannot overrule."""

    @abstractmethod
    def objection(self, gang: Gang, ahead: Iterable[Gang]) -> str:
        """Why not, or nothing. `ahead` are the admitted groups of its namespace that still await their pods."""

    def rules_out(self, gang: Gang) -> bool:
        """Whether it would object even if nothing else ran."""
        return False
