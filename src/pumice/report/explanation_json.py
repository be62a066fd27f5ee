"""The output of `explain -o json`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.report.advice import advice_json
from pumice.report.queue_notes import notes_for_waiting
from pumice.report.streaming import json_document
from pumice.report.troubles import troubles
from pumice.report.verdicts import job_verdict
from pumice.scheduler.explain.pods import NodeVerdict
from pumice.sim.explain import Explainer, what_became_of
from pumice.sim.whatif.adviser import Adviser
from pumice.sim.whatif.snapshot import Job, is_pending
from pumice.sim.without_pods import notes_on_workloads


def explanation_json(explainer: Explainer, pods: Sequence[Pod], jobs: Sequence[Job], *, named: bool) -> Iterator[bytes]:
    adviser = explainer.adviser(pods, jobs, named=named)

    def advice(asked: Object) -> Json:
        is_in_a_job = isinstance(asked, Pod) and not named and explainer.job_of(asked)  # which has the same notes
        notes = [] if is_in_a_job else notes_for_waiting(explainer, asked)
        return remedies_and_start(asked) | ({"queueNotes": notes} if notes else {})

    def remedies_and_start(asked: Object) -> Json:
        if adviser is None or (waiting := explainer.what_must_start(asked)) is None:
            return {}
        if not adviser.is_thorough and isinstance(asked, Pod):  # there may be thousands, and their jobs speak for them
            return advice_json(adviser, explainer.waiting_job(asked), with_remedies=False) if waiting is asked else {}
        return advice_json(adviser, explainer.waiting_job(waiting))

    # Before any output, since a Job can still prove to be bad input.
    explained = [_job(explainer, adviser, job) | advice(job) for job in jobs]
    notes = explainer.notes if named else list(notes_on_workloads(explainer.store))
    head = explainer.skipped.as_json() | ({"notes": notes} if notes else {})
    return json_document(head, {"pods": (_pod(explainer, pod) | advice(pod) for pod in pods), "jobs": explained})


def _pod(explainer: Explainer, pod: Pod) -> Json:
    identity = {"namespace": pod.namespace, "name": pod.name}
    if not is_pending(pod):
        return identity | {"feasible": [], "message": f"the pod {what_became_of(pod)}", "nodes": {}, "preemption": None}
    explanation = explainer.explain_pod(pod)
    return {
        **identity,
        "feasible": explanation.feasible,
        "message": explanation.message,
        "nodes": {name: _verdict(verdict) for name, verdict in explanation.nodes.items()},
        "preemption": explanation.preemption,
        **({"queueMessage": explanation.queue_message} if explanation.queue_message else {}),
        **({"reservations": explanation.reservations} if explanation.reservations else {}),
        **({"gates": explanation.gates} if explanation.gates else {}),
    }


def _verdict(verdict: NodeVerdict) -> Json:
    if verdict.fits:
        return {"fits": True, "scores": verdict.scores, "total": verdict.total}
    details = {"details": verdict.details} if verdict.details else {}
    return {"fits": False, "plugin": verdict.plugin, "reasons": verdict.reasons, **details}


def _job(explainer: Explainer, adviser: Adviser | None, job: Job) -> Json:
    explanation, verdict = explainer.explain_job(job), job_verdict(explainer, adviser, job)
    summary = explanation.summary if verdict.starts else verdict.reason
    if explainer.surplus(job):
        summary = f"{verdict.words}: {verdict.reason}"
    from_nodes = troubles(pod.json() for pod in explainer.placed_members(job))
    submitted = explainer.submitted_as(job)
    return {
        "namespace": job.namespace,
        "name": (submitted or job).name,
        **({"kind": submitted.kind.name, "podGroup": job.name} if submitted else {}),
        "queue": explanation.queue,
        "needs": explanation.needs,
        "fits": explanation.fits,
        "blockedBy": explanation.blocked_by,
        "summary": summary,
        "message": explanation.message,
        "preemption": {"victims": [each.pod for each in verdict.evictions]} if verdict.evictions else None,
        **({"nodeMessages": from_nodes} if from_nodes else {}),
    }
