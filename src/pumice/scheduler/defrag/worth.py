"""Whether a plan gains enough for the work that it loses.

Nobody knows how much longer a job would wait, so it is taken to wait as long again as it has. The moves may lose a
part of the GPU time that this would cost it. A plan that is too dear now becomes cheap at a checkpoint, or worth its
cost as the wait goes on.
"""

from __future__ import annotations

import math

from pumice.api.gpu_amounts import weight
from pumice.cluster.end_times import EndTimes
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.earliest_start import earliest_start
from pumice.scheduler.defrag.bookings import evicted_at
from pumice.scheduler.defrag.plan import MovePlan
from pumice.scheduler.placement.nodes import NodePicker

SHARE_OF_GAIN = 0.5
_LEAST_WAIT_SECONDS = 600
_LEAST_START_UP_SECONDS = 60
_SAVING_SECONDS = 30  # a checkpoint is not yet written at the moment when it is due
_LATER = [60 * 2 ** (step / 2) // 1 for step in range(22)]  # from a minute to a day


def worthwhile_from(picker: NodePicker, unit: PendingUnit, plan: MovePlan) -> float:
    """The first time, from now on, at which the plan is worth carrying out. Infinite if that is not within a day."""
    now, gpus = picker.cluster.now, weight(unit.demand)
    evictions = (evicted_at(picker.cluster, each.pod, unit.job.queue, each.row) for each in plan.placements)
    since, gains_until = max(pod.created for pod in unit.least_pods), min(_declared_start(picker, unit), *evictions)
    work = [each for mover in plan.moves for each in mover.work]
    start_up = sum([size * max(saves.start_up, _LEAST_START_UP_SECONDS) for size, _, saves in work])
    checkpoints = {now + saves.seconds_to_next(started, now) + _SAVING_SECONDS for _, started, saves in work}
    for time in sorted({now, *checkpoints, *(now + each for each in _LATER)} - {math.inf}):
        seconds = min(max(time - since, _LEAST_WAIT_SECONDS), unit.run_time, gains_until - time)
        if time <= now + _LATER[-1] and plan.lost(time) + start_up <= SHARE_OF_GAIN * gpus * seconds:
            return time
    return math.inf


def _declared_start(picker: NodePicker, unit: PendingUnit) -> float:
    """When it would start with no move, if the pods that declare their ends keep to them."""
    cluster = picker.cluster
    end_times = cluster.shared(EndTimes).counted_on_by(cluster.now)
    declared = [each for each in end_times if cluster.now < each.declared < math.inf]
    found = earliest_start(picker, unit, lambda: declared) if declared else None
    return found.awaited[-1].declared if found and found.awaited else math.inf
