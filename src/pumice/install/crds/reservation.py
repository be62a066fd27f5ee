"""Reservation."""

from __future__ import annotations

from pumice.api.kinds import RESERVATION
from pumice.api.wire import Json
from pumice.install.crds.schema import (
    AGE,
    AMOUNTS,
    DURATION,
    LABEL_SELECTOR,
    NETWORK_TOPOLOGY,
    POSITIVE,
    TEXT,
    TEXTS,
    TIME,
    about,
    checked,
    column,
    definition,
    list_of,
    open_record,
    record,
    rule,
)


def reservation() -> Json:
    spec = checked(
        record(
            required="start duration",
            start=about(TIME, "From then its nodes hold no pods but those of its queues, and DaemonSets'."),
            duration=about(DURATION | {"minLength": 2, "maxLength": 64}, "For how long, such as 48h."),
            nodeSelector=about(LABEL_SELECTOR, "The nodes that it may have. Left out, any."),
            nodes=about(POSITIVE, "How many of those. Left out, all of them."),
            queues=about(list_of(TEXT | {"minLength": 1}), "Who may use them. Left out, nobody: that is maintenance."),
            minAllocatable=about(AMOUNTS, "Only nodes that have so much, such as 8 GPUs, will do."),
            networkTopology=about(NETWORK_TOPOLOGY, "As a PodGroup's: the nodes are in one such network domain."),
        ),
        rule("duration(self.duration) > duration('0s')", "expected a duration above 0", at="duration"),
        rule("!has(self.networkTopology) || has(self.nodes)", "needs spec.nodes", at="networkTopology"),
    )
    status = open_record(
        phase=about(TEXT, "Refused, Confirmed, Active or Ended."),
        message=TEXT,
        nodes=about(TEXTS, "Those that it holds while it is Active. Until then, those that it would take."),
    )
    columns = [
        column("Phase", "status.phase"),
        column("Start", "spec.start"),
        column("Duration", "spec.duration"),
        column("Nodes", "spec.nodes", "integer"),
        column("Queues", "spec.queues"),
        AGE,
        column("Message", "status.message", wide=True),
    ]
    schema = about(record(required="spec", spec=spec, status=status), "Nodes that are booked for a time.")
    return definition(
        RESERVATION.api_version, RESERVATION.name, RESERVATION.plural, schema, columns=columns, namespaced=False
    )
