"""Confirming a Reservation, or saying why not and from when it could be."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.admission.reservation import check_spec
from pumice.api.reservation import ReservationObject
from pumice.api.times import format_time
from pumice.scheduler.calendar.booking import Booking, Lending
from pumice.scheduler.calendar.losses import Loss
from pumice.scheduler.calendar.plan import Plan
from pumice.scheduler.preemption.terminating import due
from pumice.scheduler.scheduler import Scheduler

_MOST_TIMES = 100  # that are tried for a refusal's advice


class Refusal(NamedTuple):
    """Why a Reservation is refused."""

    message: str
    earliest: float | None = None  # the first later start that would do


class Preview(NamedTuple):
    """What would come of a Reservation, as things stand."""

    start: float
    end: float
    nodes: list[str]
    losses: list[Loss]
    refusal: Refusal | None = None


def preview(scheduler: Scheduler, obj: ReservationObject) -> Preview:
    """For a valid Reservation that the cluster does not have. Nothing is changed."""
    plan = Plan(scheduler, [each for each in scheduler.cluster.reservations.node_holds if isinstance(each, Booking)])
    verdict = judge(plan, Lending(scheduler.cluster, 0), obj, None)
    if isinstance(verdict, Refusal) or verdict not in plan.rows:
        return Preview(*obj.body.spec.span(), [], [], verdict if isinstance(verdict, Refusal) else None)
    plan.choose(verdict)
    rows = sorted(plan.rows[verdict], key=plan.name_of)
    return Preview(verdict.start, verdict.end, [*map(plan.name_of, rows)], [*plan.losses(verdict).on(rows).values()])


def judge(plan: Plan, lending: Lending, obj: ReservationObject, former: Booking | None) -> Booking | Refusal:
    """A booking is in the plan, in place of the `former`. A refusal leaves the plan as it was."""
    spec = obj.body.spec
    if fault := next(check_spec(spec), None):
        return Refusal(f"{fault}.")
    booking, before = Booking(lending, obj, spec), plan.rows
    if booking.end <= lending.cluster.now or _fits(plan, booking, former):
        plan.rows = {each: rows for each, rows in plan.rows.items() if each is not former}
        return booking
    why, earliest = _why_not(plan, booking), None
    for time in plan.times_to_try(booking)[:_MOST_TIMES] if plan.most_nodes(booking) >= plan.wanted(booking) else ():
        plan.rows = before
        if _fits(plan, Booking(lending, obj, replace(spec, start=format_time(time))), former):
            earliest = time
            break
    plan.rows = before
    return Refusal(
        why + (f" The earliest start that would do is {format_time(earliest)}." if earliest else ""), earliest
    )


def _fits(plan: Plan, booking: Booking, former: Booking | None) -> bool:
    """A start that has passed asks for the nodes as soon as can be, so no grace period is too long for it."""
    held = plan.rows.get(former, frozenset()) if former else frozenset()
    plan.rows = {each: rows for each, rows in plan.rows.items() if each is not former}
    is_ahead = booking.start > booking.cluster.now
    if former is not None and (not is_ahead or booking.start == former.start):
        booking.is_active = former.is_active
        plan.take_up(booking, map(plan.name_of, held))
    return plan.fill(booking, in_time=is_ahead) and bool(plan.rows[booking])


def _why_not(plan: Plan, booking: Booking) -> str:
    matching, usable, wanted = len(plan.matching(booking)), plan.usable(booking), plan.wanted(booking)
    if not matching:
        return "No node matches."
    needs = f"It needs {wanted} node{'s' * (wanted != 1)}"
    if len(usable) < wanted:
        failed = f", of which {matching - len(usable)} are cordoned or not ready" if len(usable) < matching else ""
        return f"{needs}, and only {matching} match{failed}."
    where = " in one network domain" if booking.spec.network_topology else ""
    if (most := plan.most_nodes(booking)) < wanted:
        found = f"the largest of that tier has {most} that match" if most else "no HyperNode of that tier has any"
        return f"{needs}{where}, and {found}."
    sentences = [f"{needs}{where}, and can have {len(plan.rows[booking])} at that time."]
    rivals = sorted(each.job.obj.name for each, rows in plan.rows.items() if each.overlaps(booking) and rows & usable)
    if rivals:
        sentences.append(f"Others are kept by Reservation {', '.join(rivals[:5])}.")
    outsiders = (each.pod for row in usable for each in booking.outsiders(row))
    if slow := [pod.key for pod in outsiders if due(booking.cluster, pod) > booking.start > booking.cluster.now]:
        sentences.append(f"The grace period of Pod {min(slow)} would not be over by then.")
    return " ".join(sentences)
