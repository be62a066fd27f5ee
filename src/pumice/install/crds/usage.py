"""ClusterUsageRecord and UsageRecord."""

from __future__ import annotations

from pumice.api.kinds import CLUSTER_USAGE_RECORD, USAGE_RECORD
from pumice.api.wire import Json
from pumice.install.crds.schema import (
    AGE,
    COUNT,
    POSITIVE,
    TEXT,
    TIME,
    about,
    column,
    definition,
    each,
    list_of,
    map_of,
    open_record,
    record,
)

_SECONDS: Json = {"type": "number"}
_VERSION = about(POSITIVE, "Of the rows. A pumice leaves out the records of a version that it does not know.")
_USE = open_record(
    **each(TEXT, "day queue namespace flavor"),
    **each(_SECONDS, "allocated lost startUp entitled borrowed waitSeconds longestWaitSeconds"),
    jobs=COUNT,
) | {"required": ["day", "queue"]}
_PERIOD = {**each(TIME, "since until"), "use": about(list_of(_USE), "GPU-seconds, by the day in UTC.")}


def cluster_usage_record() -> Json:
    capacity = open_record(day=TEXT, **each(_SECONDS, "total down reserved idleWhileJobsWaited")) | {
        "required": ["day"]
    }
    spec = open_record(version=_VERSION, pool=TEXT, began=TIME, **_PERIOD, capacity=list_of(capacity))
    return definition(
        CLUSTER_USAGE_RECORD.api_version,
        CLUSTER_USAGE_RECORD.name,
        CLUSTER_USAGE_RECORD.plural,
        about(record(spec=spec), "About a day of the cluster's accounts. Read them with: pumice usage"),
        columns=[column("Since", "spec.since"), column("Until", "spec.until")],
        namespaced=False,
        status_subresource=False,
    )


def usage_record() -> Json:
    spec = open_record(version=_VERSION, periods=map_of(open_record(**_PERIOD)))
    return definition(
        USAGE_RECORD.api_version,
        USAGE_RECORD.name,
        USAGE_RECORD.plural,
        about(record(spec=spec), "A copy of a month of one namespace's accounts. Read them with: pumice usage"),
        columns=[AGE],
        status_subresource=False,
    )
