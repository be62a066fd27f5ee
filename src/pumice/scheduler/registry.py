"""The extensions of the cycle. Each is made with the `Scheduler`, if its `is_enabled` says so of the policy."""

from __future__ import annotations

from pumice.framework.extension import Extension
from pumice.scheduler.awaited_replacements import AwaitedReplacements
from pumice.scheduler.backfill.backfill import Backfill
from pumice.scheduler.backfill.overruns import Overruns
from pumice.scheduler.deadlocks import Deadlocks
from pumice.scheduler.extenders.extenders import Extenders
from pumice.scheduler.fair_share import FairShare
from pumice.scheduler.over_quota import OverQuotaEviction
from pumice.scheduler.placeholders import Placeholders
from pumice.scheduler.pool_conflicts import PoolConflicts
from pumice.scheduler.queue_gate import QueueGate
from pumice.scheduler.refused_bindings import RefusedBindings
from pumice.scheduler.refusing_nodes import RefusingNodes
from pumice.scheduler.repair import GangRepair
from pumice.scheduler.reservation_ends import ReservationEnds
from pumice.scheduler.restarts.restarts import Restarts
from pumice.scheduler.scheduler import Scheduler
from pumice.scheduler.shuffle import Shuffle
from pumice.scheduler.stale_reservations import StaleReservations

EXTENSIONS = (  # each hook is called in this order
    Deadlocks,
    Shuffle,
    FairShare,
    Extenders,
    GangRepair,
    Placeholders,
    Restarts,
    RefusedBindings,
    RefusingNodes,
    AwaitedReplacements,
    Backfill,
    Overruns,
    ReservationEnds,
    QueueGate,
    OverQuotaEviction,
    StaleReservations,
    PoolConflicts,
)


def extensions_for(scheduler: Scheduler) -> list[Extension]:
    return [extension(scheduler) for extension in EXTENSIONS if extension.is_enabled(scheduler.policy)]
