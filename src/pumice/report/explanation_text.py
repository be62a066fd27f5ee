"""The answer to "why is my pod pending?"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from pumice.api.kinds import JOB, NODE
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_trouble import trouble_of
from pumice.report.advice import advice_text
from pumice.report.page import Page, Span
from pumice.report.queue_notes import notes_for_waiting
from pumice.report.troubles import troubles
from pumice.report.verdicts import Verdict, job_verdict, pod_alone, pod_verdict
from pumice.report.words import amount, counted, incomplete, skipped_kinds, some_of
from pumice.report.workloads import requests_of
from pumice.scheduler.explain.pods import PodExplanation
from pumice.sim.explain import Explainer, group_key, phase_of, what_became_of
from pumice.sim.whatif.adviser import Adviser
from pumice.sim.whatif.outcomes import MOVED
from pumice.sim.whatif.snapshot import Job, is_pending
from pumice.sim.without_pods import notes_on_workloads, why_no_pods

_MOST_UNASKED = 8  # answers of each sort, when no names were given
_MOST_EXPLAINED = 100  # among this many, those that are stuck are shown first
_MOST_TASKS = 3
_MOST_DETAILED = 3
_MOST_REASONS = 10
_MOST_VICTIMS = 8
_BEST_NODES = 3


def answer(page: Page, explainer: Explainer, pods: Sequence[Pod], jobs: Sequence[Job], *, named: bool) -> None:
    notes = [] if named else list(notes_on_workloads(explainer.store))
    if named:
        adviser = explainer.adviser(pods, jobs, named=True)
        for note in explainer.notes:
            page.heading(note)
        for job in jobs:
            _named_job(page, explainer, adviser, job)
        for pod in pods:
            _named_pod(page, explainer, adviser, pod)
    elif pods or jobs:
        _all_pending(page, explainer, pods, jobs)
    elif not explainer.skipped.with_pods and not notes:
        page.heading("Nothing is pending.")
    for note in notes[:_MOST_UNASKED]:
        page.heading(note)
    if rest := len(notes[_MOST_UNASKED:]):
        page.line(f"Not shown: {counted(rest, 'more workload')} with no pods.")
    if explainer.skipped.with_pods:
        page.heading(
            ("" if named or pods or jobs or notes else "Nothing that was read is pending. "),
            (incomplete(explainer.skipped), "yellow"),
        )
    if explainer.skipped:
        page.gap()
        page.line((skipped_kinds(explainer.skipped), "dim"), indent=0)


def _all_pending(page: Page, explainer: Explainer, pods: Sequence[Pod], jobs: Sequence[Job]) -> None:
    explained = [(job, explainer.explain_job(job)) for job in jobs[:_MOST_EXPLAINED]]
    stuck_first = [job for job, found in sorted(explained, key=lambda each: not each[1].blocked_by)[:_MOST_UNASKED]]
    groups = _by_template(explainer, (pod for pod in pods if explainer.job_of(pod) is None))
    shown = sorted(groups[:_MOST_EXPLAINED], key=lambda group: _can_start(explainer, group[0]))
    adviser = explainer.adviser([group[0] for group in shown[:_MOST_UNASKED]], stuck_first, named=False)
    for job in stuck_first:
        _job(page, explainer, adviser, job)
    for group in shown[:_MOST_UNASKED]:
        _advice(page, explainer, adviser, group[0], _pods(page, explainer, adviser, group, named=False))
    left = {"job": len(jobs[_MOST_UNASKED:]), "pod": sum(map(len, shown[_MOST_UNASKED:] + groups[_MOST_EXPLAINED:]))}
    if others := [counted(count, f"more pending {noun}") for noun, count in left.items() if count]:
        page.heading(f"Not shown: {' and '.join(others)}.")
        page.line("Name those that you want, or use -o json for all.")


def _can_start(explainer: Explainer, pod: Pod) -> bool:
    """For a pod of no known job, so any PodGroup that it names is missing."""
    if pod.spec.gates or group_key(pod):
        return False
    explanation = explainer.explain_pod(pod)
    return bool(explanation.feasible) and not explanation.queue_message


def _named_job(page: Page, explainer: Explainer, adviser: Adviser | None, job: Job) -> None:
    if explainer.waits(job):
        _job(page, explainer, adviser, job)
    elif job.kind is JOB and (why := why_no_pods(explainer.store, job)):
        page.heading(f"{explainer.title(job)} {why}.")
    elif (phase := phase_of(job)) == "Pending":
        page.heading(f"{explainer.title(job)} waits for no node: ", "its pods are placed, and have yet to start.")
    else:
        page.heading(
            f"{explainer.title(job)} is not pending: ", f"it is {phase}." if phase else "none of its pods waits."
        )
    for sentence in troubles(pod.json() for pod in explainer.placed_members(job)):
        page.line(sentence)


def _named_pod(page: Page, explainer: Explainer, adviser: Adviser | None, pod: Pod) -> None:
    if not is_pending(pod):
        cannot_start = pod.status.phase == "Pending" and trouble_of(pod.json())
        page.heading(
            f"Pod {pod.key} {'waits for no node' if cannot_start else 'is not pending'}: it {what_became_of(pod)}."
        )
        return
    verdict = _pods(page, explainer, adviser, [pod], named=True)
    if job := explainer.job_of(pod):
        title = explainer.title(job) if explainer.submitted_as(job) else f"job {job.key}"
        of_job = job_verdict(explainer, adviser, job)
        _heading(page, f"Its {title}", of_job._replace(evictions=()) if verdict.evictions else of_job)
        verdict = of_job if of_job.names_those_ahead else verdict
        if not of_job.starts and (found := explainer.explain_job(job)).blocked_by:
            page.sentences(found.message)
    _advice(page, explainer, adviser, pod, verdict)


def _advice(page: Page, explainer: Explainer, adviser: Adviser | None, asked: Object, verdict: Verdict) -> None:
    if adviser is not None and (waiting := explainer.what_must_start(asked)) is not None:
        advice_text(page, adviser, explainer.waiting_job(waiting), has_named_those_ahead=verdict.names_those_ahead)
    for note in notes_for_waiting(explainer, asked):
        page.line(note)


def _job(page: Page, explainer: Explainer, adviser: Adviser | None, job: Job) -> None:
    _heading(page, explainer.title(job), verdict := job_verdict(explainer, adviser, job))
    if surplus := explainer.surplus(job):
        if not verdict.starts:
            pod = adviser.first_to_wait(surplus[1]) if adviser else surplus[1][0]
            page.gap()
            page.line(
                f"The next, {pod.name}, ", _span(verdict := pod_verdict(explainer, adviser, [pod])), _end(verdict)
            )
            _details(page, explainer, explainer.explain_pod(pod), indent=4)
            _advice(page, explainer, adviser, pod, verdict)
        return
    _advice(page, explainer, adviser, job, verdict)
    if not (found := explainer.explain_job(job)).blocked_by:
        return
    page.gap()
    page.sentences(found.message)
    planned = explainer.plan(job)[1] if job.kind is JOB else []
    groups = _by_template(explainer, [*explainer.pending_members(job), *planned])
    for group in groups[:_MOST_TASKS]:
        explanation = explainer.explain_pod(group[0])
        page.gap()
        page.line(f"{_subject(group, group[0].name)}, taken alone, ", _span(pod_alone(explanation)), ".")
        _details(page, explainer, explanation, indent=4)
    if rest := sum(map(len, groups[_MOST_TASKS:])):
        page.line((f"and {counted(rest, 'more pod')}", "dim"))


def _heading(page: Page, subject: str, verdict: Verdict) -> None:
    page.heading(f"{subject} ", _span(verdict), _end(verdict))
    if evicted := [each.pod for each in verdict.evictions if each.reason != MOVED]:
        page.line(f"It would evict {some_of(evicted, _MOST_VICTIMS)}.")
    if saving := [each.pod for each in verdict.evictions if each.after_checkpoint]:
        page.line(f"It first waits for the next checkpoint of {some_of(saving)}, so that less work is lost.")
    if moved := [each.pod for each in verdict.evictions if each.reason == MOVED]:
        page.line(f"It would move {some_of(moved, _MOST_VICTIMS)}, which would start again on other nodes.")


def _span(verdict: Verdict) -> Span:
    return verdict.words, verdict.color


def _end(verdict: Verdict) -> str:
    return f": {verdict.reason}." if verdict.reason else "."


def _pods(page: Page, explainer: Explainer, adviser: Adviser | None, group: Sequence[Pod], *, named: bool) -> Verdict:
    explanation, verdict = explainer.explain_pod(group[0]), pod_verdict(explainer, adviser, group)
    _heading(page, _subject(group, group[0].key), verdict)
    if (key := group_key(group[0])) and explainer.job_of(group[0]) is None:
        page.line((f"It waits for its PodGroup {key}, which is not in the input.", "yellow"))
    _details(page, explainer, explanation, indent=2)
    if named and len(explanation.feasible) > 1:
        _scores(page, explanation)
    return verdict


def _subject(group: Sequence[Pod], name: str) -> str:
    return f"Pod {name}" + (f" (and {len(group) - 1:,} like it)" if len(group) > 1 else "")


def _details(page: Page, explainer: Explainer, explanation: PodExplanation, indent: int) -> None:
    if explanation.gates:
        page.line(f"It is not scheduled until these are removed: {', '.join(explanation.gates)}.", indent=indent)
    page.line(f"It asks for {requests_of(explanation.pod)}.", indent=indent)
    if explanation.queue_message:
        page.line(explanation.queue_message, indent=indent)
    rejected: defaultdict[str, list[str]] = defaultdict(list)
    for name, verdict in explanation.nodes.items():
        for reason in verdict.reasons:
            rejected[reason].append(name)
    if not rejected:
        return
    reasons = sorted(rejected.items(), key=lambda each: (-len(each[1]), each[0]))
    rows = (
        [f"{len(nodes):,}", reason + _nearest_miss(explainer, reason, nodes), some_of(sorted(nodes))]
        for reason, nodes in reasons[:_MOST_REASONS]
    )
    page.table([">Nodes", "Why not", "Which"], rows, indent=indent)
    if rest := len(reasons[_MOST_REASONS:]):
        page.line((f"and {counted(rest, 'other reason')}", "dim"), indent=indent)
    for reserved in explanation.reservations[:_MOST_DETAILED]:
        page.line(reserved.reason, indent=indent)
    detailed = [(name, verdict.details) for name, verdict in explanation.nodes.items() if verdict.details]
    for name, details in detailed[:_MOST_DETAILED]:
        for detail in details:
            page.line(f"On {name}, {detail}.", indent=indent)
    if rest := len(detailed[_MOST_DETAILED:]):
        page.line((f"-o json has the same for {counted(rest, 'other node')}.", "dim"), indent=indent)


def _nearest_miss(explainer: Explainer, reason: str, nodes: Sequence[str]) -> str:
    resource = reason.removeprefix("Insufficient ")
    if resource == reason:
        return ""
    known = explainer.store.of(NODE)
    table = explainer.cluster.nodes
    if not any(table.resource(resource).allocatable[table.row_of[name]] for name in nodes):
        return " (none installed)"
    most = max(explainer.free(known[name], resource) for name in nodes)
    return f" (at most {amount(resource, most)} free)" if most > 0 else " (none free)"


def _scores(page: Page, explanation: PodExplanation) -> None:
    verdicts = explanation.nodes
    best = sorted(explanation.feasible, key=lambda name: -verdicts[name].total)[:_BEST_NODES]
    plugins = sorted({plugin for name in best for plugin, score in verdicts[name].scores.items() if score})
    rows: list[list[Span]] = [
        [plugin, *(str(verdicts[name].scores.get(plugin, 0)) for name in best)] for plugin in plugins
    ]
    rows.append([("Total", "bold"), *((str(verdicts[name].total), "bold") for name in best)])
    page.gap()
    page.table(["Best scores", *(f">{name}" for name in best)], rows)


def _by_template(explainer: Explainer, pods: Iterable[Pod]) -> list[list[Pod]]:
    """Pods of one template and one queue, the largest group first."""
    groups: defaultdict[Hashable, list[Pod]] = defaultdict(list)
    cluster = explainer.cluster
    for pod in pods:
        spec = pod.spec
        # Labels decide where a pod fits only through rules about other pods, and an owner's pods differ in an index.
        matter = spec.terms or spec.hard_spread or (explainer.has_pod_affinity and not pod.owners)
        labels = frozenset(pod.labels.items()) if matter else None
        key = id(spec), pod.namespace, pod.priority, pod.owners, group_key(pod), pod.status.nominated_node, labels
        groups[key, cluster.job_of(pod, cluster.gang_of(pod)).queue].append(pod)
    return sorted(groups.values(), key=len, reverse=True)
