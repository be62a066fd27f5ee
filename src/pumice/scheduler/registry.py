"""The extensions of the cycle. Each is made with the `Scheduler`, if its `is_enabled` says so of the policy."""

from __future__ import annotations

from pkgutil import resolve_name

from pumice.api.queue_policy import QueuePolicySpec
from pumice.framework.extension import Extension
from pumice.scheduler.scheduler import Scheduler

EXTENSIONS = (  # each hook is called in this order
    "pumice.scheduler.checkpoint_waits:CheckpointWaits",  # first, so that the others hear of no eviction too early
    "pumice.scheduler.lost_pods:LostPods",
    "pumice.scheduler.deadlocks:Deadlocks",
    "pumice.scheduler.shuffle:Shuffle",
    "pumice.scheduler.fair_share:FairShare",
    "pumice.scheduler.extenders.extenders:Extenders",
    "pumice.scheduler.repair:GangRepair",
    "pumice.scheduler.placeholders:Placeholders",
    "pumice.scheduler.restarts.restarts:Restarts",
    "pumice.scheduler.broken_gangs:BrokenGangs",
    "pumice.scheduler.refused_bindings:RefusedBindings",
    "pumice.scheduler.refusing_nodes:RefusingNodes",
    "pumice.scheduler.awaited_replacements:AwaitedReplacements",
    "pumice.scheduler.backfill.backfill:Backfill",
    "pumice.scheduler.backfill.overruns:Overruns",
    "pumice.scheduler.defrag.places:MovedPlaces",
    "pumice.scheduler.defrag.defrag:Defrag",
    "pumice.scheduler.reservation_ends:ReservationEnds",
    "pumice.scheduler.unsupported:UnsupportedFields",
    "pumice.scheduler.kueue:StoppedQueues",
    "pumice.scheduler.kueue:StrictOrder",
    "pumice.scheduler.kueue:FlavorChoice",
    "pumice.scheduler.queue_gate:QueueGate",
    "pumice.scheduler.over_quota:OverQuotaEviction",
    "pumice.scheduler.stale_reservations:StaleReservations",
    "pumice.scheduler.pool_conflicts:PoolConflicts",
)

CALENDAR = "pumice.scheduler.calendar.calendar:Calendar"  # added once there is a Reservation
BY_QUEUE_POLICY = {  # each is added once a QueuePolicy has that field
    "max_run_time": "pumice.scheduler.time_limits:TimeLimits",
    "budget": "pumice.scheduler.budgets:Budgets",
}


def add_extensions_for(scheduler: Scheduler, spec: QueuePolicySpec) -> None:
    for field, name in BY_QUEUE_POLICY.items():
        if getattr(spec, field) is not None:
            add_extension(scheduler, name)


def add_extension(scheduler: Scheduler, name: str) -> None:
    if scheduler.hooks.find(extension := resolve_name(name)) is None:
        scheduler.hooks.add(extension(scheduler))


def extensions_for(scheduler: Scheduler) -> list[Extension]:
    classes = map(resolve_name, EXTENSIONS)
    return [extension(scheduler) for extension in classes if extension.is_enabled(scheduler.policy)]
