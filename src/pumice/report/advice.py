"""Remedies and estimates, in words and in JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.report.page import Page
from pumice.report.words import counted, duration, some_of
from pumice.scheduler.explain.summary import in_words
from pumice.sim.whatif import changes, reconfiguring
from pumice.sim.whatif.adviser import Adviser, Estimate
from pumice.sim.whatif.changes import Change, Remedy
from pumice.sim.whatif.harm import Proved
from pumice.sim.whatif.outcomes import MOVED, Eviction
from pumice.sim.whatif.waiting_job import WaitingJob

_MOST_AHEAD = 20  # in JSON, where each of thousands of jobs would otherwise list all the others
_MOST_NAMED = 5


def advice_json(adviser: Adviser, job: WaitingJob, *, with_remedies: bool = True) -> Json:
    fields: Json = {}
    if with_remedies:
        found, is_cut_short, why_no_eviction = adviser.remedies(job)
        fields["remedies"] = [_remedy_json(each) for each in found]
        fields |= {"remediesCutShort": True} if is_cut_short else {}
        fields |= {"whyNoEviction": why_no_eviction} if why_no_eviction else {}
        fields |= {"ahead": ahead} if (ahead := list(islice(adviser.ahead(job), _MOST_AHEAD))) else {}
    start, reason = adviser.estimate(job)
    when = {"inSeconds": start and start.seconds, "time": start and format_time(adviser.now + start.seconds)}
    evictions = {"evictions": _evictions_json(start.evictions)} if start and start.evictions else {}
    return fields | {"start": when | {"reason": reason} | evictions}


def _remedy_json(remedy: Proved) -> Json:
    return {
        "message": _sentence(remedy.changes),
        "changes": remedy.changes,
        "effects": list(_effects(remedy)),
        "inSeconds": remedy.start.seconds,
        "evictions": _evictions_json(remedy.start.evictions),
    }


def _evictions_json(evictions: Sequence[Eviction]) -> list[Json]:
    return [{"pod": each.pod, "reason": each.reason} for each in evictions]


def advice_text(page: Page, adviser: Adviser, job: WaitingJob, *, has_named_those_ahead: bool = False) -> None:
    if start := adviser.start_now(job):
        if start.seconds:
            page.line(("Estimated start: ", "bold"), _moment(adviser.now, start.seconds), ".")
        return
    found, is_cut_short, why_no_eviction = adviser.remedies(job)
    estimate = adviser.estimate(job)
    if why_no_eviction:
        page.line(why_no_eviction)
    if not has_named_those_ahead and (ahead := list(adviser.ahead(job))):
        page.line(f"Ahead of it: {some_of(ahead, _MOST_NAMED)}.")
    if found:
        outcome = "start it now" if job.pods else "get it admitted"
        page.line((f"{'This' if len(found) == 1 else 'Any one of these'} would {outcome}:", "bold"))
        for remedy in found:
            page.line(
                f"- {_sentence(remedy.changes)}", *((f" {each}", "yellow") for each in _effects(remedy)), indent=4
            )
    if is_cut_short:
        page.line(("The search for remedies was cut short. It goes furthest for a job that is named.", "dim"))
    elif not found and estimate.start is None and job.pods:
        page.line("None of the changes that were tried would start it.")
    page.line(("Estimated start: ", "bold"), _when(adviser.now, estimate))


def _moment(now: float, seconds: float) -> str:
    return f"in {duration(seconds)} ({format_time(now + seconds)})"


def _when(now: float, estimate: Estimate) -> str:
    if (start := estimate.start) is None:
        return f"unknown; {estimate.reason}."
    then = f" It then {_evicts(start.evictions)}." if start.evictions else ""
    return f"{_moment(now, start.seconds)}, if jobs run as long as they declare and no others arrive.{then}"


def _evicts(evictions: Sequence[Eviction]) -> str:
    """Such as "evicts ml/a (4 pods) and moves ml/b"."""
    clauses = []
    for verb, is_moved in (("evicts", False), ("moves", True)):
        pods = [each for each in evictions if (each.reason == MOVED) == is_moved]
        sizes = Counter(each.job for each in pods)
        names = {
            each.job: f"{sizes[each.job]:,} pods of {each.job}" if sizes[each.job] > 1 else each.pod for each in pods
        }
        clauses += [f"{verb} {some_of(list(names.values()))}"] if names else []
    return " and ".join(clauses)


def _effects(remedy: Proved) -> Iterator[str]:
    """What else it does, in a sentence for each."""
    for pod, protector in remedy.protected[:1]:
        others = len(remedy.protected) - 1
        yield f"But {protector} protects {pod}{f', and {others:,} more are protected' if others else ''}."
    if remedy.broken:
        yield f"That stops all of {some_of([f'{name} ({size:,} pods)' for name, size in remedy.broken])}."
    if remedy.start.evictions:
        yield f"It then {_evicts(remedy.start.evictions)}."
    if remedy.other_evictions:
        yield f"For other jobs, the scheduler then {_evicts(remedy.other_evictions)}."
    if remedy.also_started:
        yield f"That also starts {some_of(remedy.also_started)}."
    if remedy.displaced:
        yield f"That holds up {some_of(remedy.displaced)}, which would otherwise start now."
    for key, before, after, is_model in remedy.other_nodes:
        nodes = f"{some_of(after)} GPUs" if is_model else f"nodes whose {key} is {some_of(after)}"
        yield f"It then runs on {nodes}, not {some_of(before)}."
    if remedy.start.seconds:
        yield f"It starts after {duration(remedy.start.seconds)}."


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
        case changes.LowerGuarantee(name, resource, before, after):
            return f"lower the guarantee of queue {name} from {before} to {in_words(resource, after)}"
        case changes.Configure(setting, value):
            return _configure(setting, _as_yaml(value))
        case changes.SetField(kind, name, field, value):
            where = f"queue {name}" if kind == "queues.yaml" else f"{kind.partition('.')[0]} {name}"
            return f"set {field}: {_as_yaml(value)} on {where}"
        case changes.Mark(_, names, key, value):
            return f"set {key} to {value} on {some_of(names)}"
        case changes.AllowDisruptions(name, before, after):
            return f"let PodDisruptionBudget {name} allow {counted(after, 'disruption')} in place of {before:,}"
        case changes.AllowPreemption(priority_class):
            source = f"a PriorityClass like {priority_class}, but with " if priority_class else ""
            return f"give it {source}preemptionPolicy: PreemptLowerPriority"


def _configure(setting: str, value: str) -> str:
    name, _, key = setting.partition(".")
    if setting in (reconfiguring.ACTIONS, reconfiguring.PLUGINS):
        return f"add {value} to the {setting} of the Volcano configuration"
    if setting == reconfiguring.DEFAULT_PREEMPTION:
        return f"enable the plugin {setting} in its scheduler profile"
    if setting == reconfiguring.YUNIKORN_PREEMPTION:
        return f"set {setting}: {value} in queues.yaml"
    return f"set {key}: {value} on the {'action' if key == 'allowWholeBundle' else 'plugin'} {name}"


def _as_yaml(value: bool | str) -> str:
    return str(value).lower() if isinstance(value, bool) else value
