"""Plans of moves for the jobs that wait in a snapshot, or why there are none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pumice.api.automatic_groups import is_automatic
from pumice.api.errors import InputError
from pumice.api.gpu_amounts import sizes
from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.run_times import job_of
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang, Placement
from pumice.framework.unit import PendingUnit
from pumice.report.page import Page
from pumice.report.words import amount, counted, duration, some_of
from pumice.scheduler.admission import sentence
from pumice.scheduler.defrag.movers import UNDECLARED, Mover, Movers
from pumice.scheduler.defrag.plan import FreeTotals, MovePlan, NoPlan, limit_in_way, plan_moves
from pumice.scheduler.defrag.worth import worthwhile_from
from pumice.scheduler.placement.nodes import NodePicker
from pumice.sim.explain import Explainer, what_became_of

_MOST_JOBS = 20  # unless they are named
_MOST_ROWS = 30


def plans_json(explainer: Explainer, names: Sequence[str], namespace: str, *, assumes_movable: bool) -> Json:
    """Raises `InputError` for a name that is not there."""
    asked = {obj.uid: obj for name in dict.fromkeys(names) for obj in _named(explainer, name, namespace)}
    explainer.unfold_jobs()
    waiting = _waiting(explainer)
    if names:
        by_uid = {uid: unit for obj, unit in reversed(waiting) for uid in _uids(explainer, obj, unit)}
        shown, rest = [(obj, by_uid.get(uid)) for uid, obj in asked.items()], 0
    else:
        free = FreeTotals(explainer.scheduler.picker)
        waiting.sort(key=lambda each: bool(free.lacking(each[1]) or limit_in_way(each[1])))  # the likely ones first
        shown, rest = [*waiting[:_MOST_JOBS]], len(waiting[_MOST_JOBS:])
    plans = [_plan(explainer, obj, unit, assumes_movable=assumes_movable) for obj, unit in shown]
    return {"plans": plans, "notLookedAt": rest, "notes": explainer.notes}


def plans_text(page: Page, found: Json) -> None:
    for plan in found["plans"]:
        moves, name = plan["moves"], f"{plan['namespace']}/{plan['name']}"
        if moves:
            lost = f"{plan['lostGpuHours']:,.2f} GPU-hours"
            page.heading(
                f"{name} would start on {some_of(plan['nodes'], 8)}: move {counted(len(moves), 'job')}, and lose {lost}"
            )
            rows = [row for move in moves for row in _rows(move)]
            page.table(["Job", "Queue", ">GPUs", ">Unsaved", ">GPU-hours lost", "Pod", "From", "To"], rows[:_MOST_ROWS])
            if rest := len(rows[_MOST_ROWS:]):
                page.line((f"-o json has {counted(rest, 'other pod')}.", "dim"))
        else:
            page.heading(f"{name}: no moves")
        page.sentences(plan["message"])
        for each in plan["unmovable"]:
            page.line(f"{some_of(each['jobs'])}: {each['reason']}.", indent=4)
    for note in found["notes"] or ["Nothing waits."] * (not found["plans"]):
        page.heading(note)
    if sum(bool(plan["moves"]) for plan in found["plans"]) > 1:
        page.heading("Each plan is for the cluster as it is, so carry out only one.")
    if found["notLookedAt"]:
        page.heading(f"Not looked at: {counted(found['notLookedAt'], 'other job')}. Name one with --for.")


def _rows(move: Json) -> Iterator[list[str]]:
    job = [move["job"], move["queue"], f"{move['gpus']:,g}", duration(move["unsavedSeconds"])]
    job.append(f"{move['lostGpuHours']:,.2f}")
    for index, pod in enumerate(move["pods"]):
        yield [*([""] * len(job) if index else job), pod["name"], pod["from"], pod["to"]]


def _named(explainer: Explainer, name: str, namespace: str) -> list[Object]:
    """A job goes before a pod of the same name. A member stands for its job, unless that has started."""
    with suppress(InputError):
        pods, jobs = explainer.named([f"job/{name}" if "/" in name else f"job/{namespace}/{name}"])
        return [*jobs, *pods]
    pods, jobs = explainer.named([name], namespace)
    return [*jobs, *(explainer.what_must_start(pod) or pod for pod in pods)]


def _waiting(explainer: Explainer) -> list[tuple[Object, PendingUnit]]:
    """Each gang that lacks its minimum and each other pod that waits, from the highest priority and the oldest."""
    cluster, units = explainer.cluster, dict[Gang | str, PendingUnit]()
    for pod in (pod for pod in cluster.store.of(POD).values() if pod.uid in cluster.waiting):
        gang = cluster.gang_of(pod)
        if gang is None or gang.is_ready or not cluster.places_gangs_whole:
            units[pod.uid] = PendingUnit.of_pod(cluster, pod)
        elif gang not in units:
            units[gang] = PendingUnit.of_gang(cluster, gang, explainer.scheduler.updates.candidates(gang) or [pod])
    in_order = sorted(units.values(), key=lambda unit: (-unit.job.priority, unit.job.obj.created, unit.pods[0].key))
    return [(_job_of(explainer, unit.pods[0]) if unit.is_minimum else unit.pods[0], unit) for unit in in_order]


def _uids(explainer: Explainer, obj: Object, unit: PendingUnit) -> list[str]:
    """Of all the objects by whose names a unit may be asked for."""
    return [obj.uid, unit.job.obj.uid, _job_of(explainer, unit.pods[0]).uid, *(pod.uid for pod in unit.pods)]


def _job_of(explainer: Explainer, pod: Pod) -> Object:
    """What its user knows it by. The name of a group that was made for it is a UID."""
    job = explainer.job_of(pod) or job_of(pod, explainer.store)
    if job is None or is_automatic(job):
        return pod
    return explainer.submitted_as(job) or job


def _plan(explainer: Explainer, obj: Object, unit: PendingUnit | None, *, assumes_movable: bool) -> Json:
    named = {"namespace": obj.namespace, "name": obj.name}
    entry: Json = named | {"moves": [], "nodes": [], "lostGpuHours": 0, "worthItInSeconds": None, "unmovable": []}
    if unit is None:
        message = f"It {what_became_of(obj)}." if isinstance(obj, Pod) else "None of its pods waits for a node."
        return entry | {"reason": "NotWaiting", "message": message}
    if message := _held_back(explainer, unit):
        return entry | {"reason": "HeldBack", "message": message}
    scheduler, cluster = explainer.scheduler, explainer.cluster
    plan = plan_moves(scheduler, unit, movers := Movers(scheduler, unit, assumes_movable=assumes_movable))
    if not isinstance(plan, MovePlan):
        unmovable = _unmovable(explainer, movers) if plan is NoPlan.NOT_FOUND else []
        return entry | {
            "reason": plan.value,
            "message": _why_not(plan, scheduler.picker, unit, movers),
            "unmovable": unmovable,
        }
    moves = [_move(explainer, mover, targets) for mover, targets in plan.moves.items()]
    seconds = worthwhile_from(scheduler.picker, unit, plan) - cluster.now
    when = "now" if not seconds else f"in {duration(seconds)}" if seconds < math.inf else "at no time in the next day"
    message = f"By the rule of the preset goodput, these moves are worth their cost {when}."
    if not (unit.job.may_preempt and unit.pods[0].spec.may_preempt):
        seconds, message = math.inf, "Its preemptionPolicy is Never, so pumice would not make these moves."
    return entry | {
        "moves": sorted(moves, key=lambda each: each["job"]),
        "nodes": sorted({cluster.nodes.names[each.row] for each in plan.placements}),
        "lostGpuHours": round(plan.lost() / 3600, 6),
        "worthItInSeconds": seconds if seconds < math.inf else None,
        "reason": "",
        "message": message,
    }


def _held_back(explainer: Explainer, unit: PendingUnit) -> str:
    """Why it would not start on any nodes."""
    gang = unit.gang
    if unit.job.queue.problem:
        return sentence(unit.job.queue.problem)
    if unit.pods[0].spec.gates:
        return "Scheduling gates hold its pods."
    if gang is not None and gang.job is None:
        return "Its PodGroup does not exist."
    if gang is not None and unit.is_minimum and not gang.could_start_with(unit.pods):
        return "It has too few pods to start."
    return wait.message if (wait := explainer.scheduler.hooks.wait_for(unit)) else ""


def _why_not(why: NoPlan, picker: NodePicker, unit: PendingUnit, movers: Movers) -> str:
    if why is NoPlan.FITS:
        return "It fits as things are, or once the pods that are terminating have gone."
    if why is NoPlan.AT_A_LIMIT:
        return f"It waits for a limit, which no move would change: {limit_in_way(unit)}."
    if why is NoPlan.TOO_FEW_NODES:
        return "The nodes that it may use could not hold it even if they were empty."
    is_reserved = next(iter(unit.cluster.reservations), None) is not None
    if why is NoPlan.TOO_LITTLE_FREE and (lack := FreeTotals(picker).lacking(unit)):
        needed, free = (amount(lack.resource, each) for each in (lack.needed, lack.free))
        beside = " beside what is reserved for others" * is_reserved
        return f"It needs {needed} {lack.resource}, and all nodes together have {free} free{beside}."
    if movers.count:
        message = f"{counted(movers.count, 'job')} may be moved, but no moves were found that leave room for all."
    else:
        message = "What is in its way may not be moved, or has nowhere to go."
    if is_reserved:
        message += " Room that is reserved for others is left to them."
    if UNDECLARED in movers.refusals.values():
        message += " With --assume-movable, jobs that declare nothing are moved too."
    return message


def _unmovable(explainer: Explainer, movers: Movers) -> list[Json]:
    """The jobs that were looked at and must stay, by reason."""
    jobs = defaultdict(set)
    for key, reason in movers.refusals.items():
        pod = key.pod if isinstance(key, Placement) else next(iter(key.placements.values())).pod
        if not pod.is_daemon:
            jobs[reason].add(_job_of(explainer, pod).key)
    in_order = sorted(jobs, key=lambda reason: (-len(jobs[reason]), reason))
    return [{"reason": reason, "jobs": sorted(jobs[reason])} for reason in in_order]


def _move(explainer: Explainer, mover: Mover, targets: list[Placement]) -> Json:
    names = explainer.cluster.nodes.names
    pods = [
        {"name": old.pod.name, "from": names[old.row], "to": names[new.row]}
        for old, new in zip(mover.placements, targets, strict=True)
    ]
    return {
        "job": _job_of(explainer, mover.placements[0].pod).key,
        "queue": mover.job.queue.name,
        "gpus": sum(sizes(each.amounts).asked for each in mover.placements),
        "unsavedSeconds": max(saves.unsaved_seconds(started, mover.now) for _, started, saves in mover.work),
        "lostGpuHours": round(mover.lost() / 3600, 6),
        "pods": sorted(pods, key=lambda each: each["name"]),
    }
