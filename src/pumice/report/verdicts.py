"""The first line of an answer. It follows what the scheduler did in a dry run, with all that waits taking part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pumice.api.kinds import RESOURCE_QUOTA
from pumice.api.pod import Pod
from pumice.report.words import counted, duration, some_of
from pumice.scheduler.explain.gangs import GroupExplanation
from pumice.scheduler.explain.pods import PodExplanation
from pumice.sim.explain import Explainer
from pumice.sim.whatif.adviser import Adviser
from pumice.sim.whatif.outcomes import MOVED, Cause, Eviction, Start
from pumice.sim.whatif.snapshot import Job
from pumice.sim.whatif.waiting_job import WaitingJob


class Verdict(NamedTuple):
    """What follows the name of a job or a pod."""

    words: str  # such as "cannot start"
    color: str
    reason: str = ""  # a clause
    evictions: tuple[Eviction, ...] = ()  # those that start it
    starts: bool = False
    names_those_ahead: bool = False


def job_verdict(explainer: Explainer, adviser: Adviser | None, job: Job) -> Verdict:
    if surplus := explainer.surplus(job):
        return _of_running_job(adviser, *surplus)
    found = explainer.explain_job(job)
    if adviser is not None and (obj := explainer.what_must_start(job)) is not None:
        waiting = explainer.waiting_job(obj)
        if start := adviser.start_now(waiting):
            return _of_starting_job(adviser, waiting, found, start)
        if adviser.waits(waiting) and (found.victims or not found.blocked_by):
            return _of_passed_job(adviser, waiting, found)
    return _job_alone(found)


def _job_alone(found: GroupExplanation) -> Verdict:
    """As if nothing else waited."""
    if found.victims:
        evictions = tuple(Eviction(key, "", key) for key in found.victims)
        return Verdict(f"can start {_by(evictions)}", "yellow", "", evictions, starts=True)
    if found.blocked_by:
        return Verdict("cannot start", "red", found.summary)
    room = f"there is room for the {counted(found.needs, 'pod')} that it needs" if found.needs else ""
    return Verdict("can start", "green", room, starts=True)


def _of_running_job(adviser: Adviser | None, running: int, pending: Sequence[Pod]) -> Verdict:
    words = f"is running {running:,} of its {running + len(pending):,} pods"
    if adviser is None or not adviser.present.is_complete:
        return Verdict(words, "yellow", f"{len(pending):,} {'is' if len(pending) == 1 else 'are'} pending")
    starts = [adviser.present.starts[pod.uid] for pod in pending if pod.uid in adviser.present.starts]
    evictions = tuple(sorted({each for start in starts for each in start.evictions}))
    more = f"{len(starts):,} more can start{f' {_by(evictions)}' if evictions else ''}" if starts else ""
    rest = f"{len(pending) - len(starts):,} must wait" if len(starts) < len(pending) else ""
    return Verdict(words, "yellow", ", and ".join(filter(None, (more, rest))), evictions, starts=not rest)


def _of_starting_job(adviser: Adviser, waiting: WaitingJob, found: GroupExplanation, start: Start) -> Verdict:
    placed = waiting.gang.placed if waiting.gang else 0
    running, total = placed + len(start.nodes), placed + len(waiting.pods)
    words = "can start" + (f" with {running:,} of its {total:,} pods" if running < total else "")
    if start.evictions:
        return Verdict(f"{words} {_how(start)}", "yellow", "", start.evictions, starts=True)
    if start.seconds:
        meanwhile = f"for now it {found.summary}" if found.summary.startswith("needs") else ""
        return Verdict(f"{words} {_how(start)}", "yellow", meanwhile, starts=True)
    if found.blocked_by:
        reason = "evictions for other jobs leave room for it" if adviser.present.trial.evictions else ""
        return Verdict(words, "green", reason, starts=True)
    if running < total:
        return Verdict(words, "green", f"its minimum is {found.needs:,}, and the rest must wait", starts=True)
    return _job_alone(found)


def _of_passed_job(adviser: Adviser, waiting: WaitingJob, found: GroupExplanation) -> Verdict:
    first = _who_goes_first(adviser, waiting)
    has_quota = any(
        each.namespace == waiting.obj.namespace for each in waiting.cluster.store.of(RESOURCE_QUOTA).values()
    )
    cause = adviser.cause_met(waiting) if not first or (has_quota and waiting.unmade) else Cause("")
    if cause.took_its_quota:
        first = f"{_go_first(cause.took_its_quota)}, and then too little of its ResourceQuota is left"
    if first:
        alone = f"it could evict {counted(len(found.victims), 'pod')}" if found.victims else "it would fit alone"
        return Verdict("must wait its turn", "yellow", f"{alone}, but {first}", names_those_ahead=True)
    after_others = "once all else that waits has been tried, it " * cause.summary.startswith("needs")
    return Verdict("cannot start", "red", found.summary or after_others + cause.summary)


def _who_goes_first(adviser: Adviser, waiting: WaitingJob) -> str:
    return _go_first(list(adviser.served_first(waiting)) or list(adviser.ahead_in_line(waiting)))


def _go_first(names: Sequence[str]) -> str:
    return f"{some_of(names)} {'goes' if len(names) == 1 else 'go'} first" if names else ""


def pod_alone(explanation: PodExplanation) -> Verdict:
    """As if nothing else waited."""
    if explanation.gates:
        return Verdict("is held by scheduling gates", "yellow")
    if not explanation.feasible:
        return Verdict(_fits(explanation), "red", explanation.beyond_room)
    if explanation.queue_message:
        obstacle = "must wait" if explanation.must_wait else "its queue holds it back"
        return Verdict(
            f"{_fits(explanation)}, but {'its gang cannot start' if explanation.awaits_gang else obstacle}", "red"
        )
    return Verdict(f"{_fits(explanation)}, and would go to {explanation.best}", "green", starts=True)


def pod_verdict(explainer: Explainer, adviser: Adviser | None, alike: Sequence[Pod]) -> Verdict:
    """For the first of some pods of one template."""
    pod = alike[0]
    explanation = explainer.explain_pod(pod)
    alone = pod_alone(explanation)
    if adviser is None or (obj := explainer.what_must_start(pod)) is None or not adviser.present.is_complete:
        return _with_victims(explainer, explanation, alone)
    starting = sum(each.uid in adviser.present.starts for each in alike)
    some = f"{starting:,} of the {len(alike):,} can start now" if 0 < starting < len(alike) else ""
    fits = _fits(explanation)
    if start := adviser.start_now(explainer.waiting_job(pod)):
        if alone.starts and not start.evictions and not start.seconds:
            return Verdict(f"{fits}, and would go to {start.nodes[0]}", "green", some, starts=True)
        words = f"{fits}, {'and' if alone.starts else 'but'} can start on {start.nodes[0]} {_how(start)}".rstrip()
        return Verdict(words, "yellow", some, start.evictions, starts=True)
    if not alone.starts:
        return alone._replace(reason=some or alone.reason)
    if (gang := explainer.cluster.gang_of(pod)) and not gang.is_ready and obj.uid not in adviser.present.starts:
        return Verdict(f"{fits}, but its gang cannot start", "red")
    first = some or _who_goes_first(adviser, explainer.waiting_job(pod))
    if not first and gang and any(uid in adviser.present.starts for uid in gang.waiting):
        first = "other pods of its job go first"
    return Verdict(f"{fits}, but must wait{' its turn' * bool(first)}", "yellow", first, names_those_ahead=not some)


def _with_victims(explainer: Explainer, explanation: PodExplanation, alone: Verdict) -> Verdict:
    """A member of a gang evicts nobody for itself alone, so then the verdict on its job tells."""
    gang = explainer.cluster.gang_of(explanation.pod)
    if (preemption := explanation.preemption) is None or (gang and gang.group and not gang.is_ready):
        return alone
    evictions = tuple(Eviction(key, "", key) for key in preemption.victims)
    words = f"{_fits(explanation)}, but can start on {preemption.node} {_by(evictions)}"
    return Verdict(words, "yellow", "", evictions, starts=True)


def _fits(explanation: PodExplanation) -> str:
    if not explanation.nodes:
        return "fits nowhere: there are no nodes"
    count = f"{len(explanation.feasible):,}" if explanation.feasible else "none"
    return f"fits {count} of {counted(len(explanation.nodes), 'node')}"


def _how(start: Start) -> str:
    """Such as "in 30s by evicting 2 pods"."""
    when = f"in {duration(start.seconds)}" if start.seconds else ""
    return f"{when} {_by(start.evictions)}".strip() if start.evictions else when


def _by(evictions: Sequence[Eviction]) -> str:
    moved = sum(each.reason == MOVED for each in evictions)
    counts = ("evicting", len(evictions) - moved), ("moving", moved)
    return "by " + " and ".join(f"{verb} {counted(count, 'pod')}" for verb, count in counts if count)
