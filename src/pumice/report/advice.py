"""Remedies and estimates, in words and in JSON."""

from __future__ import annotations

from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.report.page import Page
from pumice.report.words import counted, duration, some_of
from pumice.scheduler.explain.summary import in_words
from pumice.sim.whatif import changes
from pumice.sim.whatif.adviser import Adviser, Estimate
from pumice.sim.whatif.changes import Change, Remedy
from pumice.sim.whatif.waiting_job import WaitingJob

OUTRUN = "it would fit alone, but others that wait go first"


def advice_json(adviser: Adviser, job: WaitingJob, *, with_remedies: bool = True) -> Json:
    fields: Json = {}
    if with_remedies:
        found, is_cut_short, _ = adviser.remedies(job)
        fields["remedies"] = [{"message": _sentence(each), "changes": each} for each in found]
        fields |= {"remediesCutShort": True} if is_cut_short else {}
    seconds, reason = adviser.estimate(job)
    time = None if seconds is None else format_time(adviser.now + seconds)
    return fields | {"start": {"inSeconds": seconds, "time": time, "reason": reason}}


def advice_text(page: Page, adviser: Adviser, job: WaitingJob) -> None:
    found, is_cut_short, _ = adviser.remedies(job)
    estimate = adviser.estimate(job)
    if estimate.seconds == 0:
        return
    if found:
        outcome = "start it now" if job.pods else "get it admitted"
        page.line((f"{'This' if len(found) == 1 else 'Any one of these'} would {outcome}:", "bold"))
        for remedy in found:
            page.line(f"- {_sentence(remedy)}", indent=4)
    if is_cut_short:
        page.line(("The search for remedies was cut short. It goes furthest for a job that is named.", "dim"))
    elif not found and estimate.seconds is None and job.pods:
        page.line("None of the changes that were tried would start it.")
    page.line(("Estimated start: ", "bold"), _when(adviser.now, estimate))


def _when(now: float, estimate: Estimate) -> str:
    if estimate.seconds is None:
        return f"unknown; {estimate.reason}."
    moment = format_time(now + estimate.seconds)
    return f"in {duration(estimate.seconds)} ({moment}), if jobs run as long as they declare and no others arrive."


def _sentence(remedy: Remedy) -> str:
    *others, last = map(_phrase, remedy)
    text = f"{', '.join(others)}, and {last}" if others else last
    return f"{text[0].upper()}{text[1:]}."


def _phrase(change: Change) -> str:
    match change:
        case changes.RaiseLimit(kind, name, resource, before, after, holder, flavor):
            if kind == "ResourceQuota":
                return f"raise {resource} in ResourceQuota {name} from {before} to {after}"
            if flavor:
                limit = f"the capability on {flavor} in QueuePolicy {name}"
                return f"raise {limit} from {before} to {in_words(resource, after)}"
            whose = f"{holder} in queue {name}" if holder else f"queue {name}"
            return f"raise the limit of {whose} from {before} to {in_words(resource, after)}"
        case changes.OpenQueue(name):
            return f"open queue {name}"
        case changes.Finish(pods):
            return f"have {counted(len(pods), 'pod')} finish ({some_of(pods)})"
        case changes.AddNodes(like, count):
            return f"add {counted(count, 'node')} like {like}"
        case changes.Uncordon(nodes):
            return f"uncordon {some_of(nodes)}"
        case changes.Tolerate(taint):
            return f"tolerate the taint {taint.key}{f'={taint.value}' if taint.value else ''}:{taint.effect}"
        case changes.DropNodeSelector(key):
            return f"drop {key} from its nodeSelector"
        case changes.LiftGates(gates):
            return f"lift its scheduling gates ({some_of(gates)})"
        case changes.Shrink(before, after):
            return f"start it with {counted(after, 'pod')} in place of {before:,}"
        case changes.AskLess(resource, before, after):
            return f"ask for {in_words(resource, after)} a pod in place of {before}"
