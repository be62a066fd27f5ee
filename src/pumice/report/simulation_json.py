"""The output of `simulate -o json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pumice.api import kinds
from pumice.api.manifests.skipped import Skipped
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.report.history.goodput import Goodput
from pumice.report.streaming import FORMAT_VERSION, json_document
from pumice.sim.cluster.journal import EVICTED, REFUSED, UNLISTED, Event
from pumice.sim.listing import list_objects
from pumice.sim.simulation import Outcome


def simulation_json(outcome: Outcome, skipped: Skipped, work: Goodput | None, *, summary_only: bool) -> Iterator[bytes]:
    events = (_event(event, outcome.start) for event in outcome.journal if event.type not in UNLISTED)
    objects = list_objects(outcome.store)
    lists = {} if summary_only else {"events": events, "objects": objects}
    return json_document({"formatVersion": FORMAT_VERSION, "summary": _summary(outcome, skipped, work)}, lists)


def _summary(outcome: Outcome, skipped: Skipped, work: Goodput | None) -> Json:
    pods = outcome.store.of(kinds.POD).values()
    events = Counter(event.type for event in outcome.journal)
    summary: Json = {
        **(
            {"usefulGpuHours": work.useful, "lostWorkGpuHours": work.lost, "startUpGpuHours": work.start_up}
            if work
            else {}
        ),
        "nodes": len(outcome.store.of(kinds.NODE)),
        "pods": len(pods),
        "bound": sum(1 for pod in pods if pod.node_name),
        "pending": sum(1 for pod in pods if not pod.node_name and not pod.status.ended),
        "evicted": events[EVICTED],
        "simulatedSeconds": round(outcome.end - outcome.start, 6),
        "schedulingSeconds": round(outcome.scheduling_seconds, 6),
    }
    summary |= skipped.as_json()
    if outcome.endless:
        summary["stopped"] = outcome.endless
    return summary


def _event(event: Event, start: float) -> Json:
    subject = event.subject
    listed = {
        "time": round(event.time - start, 6),
        "type": event.type,
        "namespace": subject.namespace,
        "name": subject.name,
        "node": subject.node_name if isinstance(subject, Pod) else "",
        "labels": subject.labels,
    }
    if event.type == REFUSED:
        listed["kind"] = subject.kind.name
    if event.reason:
        listed["reason"] = event.reason
    if whom := event.beneficiary:
        listed["for"] = {"kind": whom.kind.name, "namespace": whom.namespace, "name": whom.name}
    return listed
