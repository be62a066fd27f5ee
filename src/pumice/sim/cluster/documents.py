"""Objects as the API server would return them.

While a run goes on, a pod's status is a small typed value that many pods share. It is spelt out only here.
"""

from __future__ import annotations

from pumice.api.objects import Object
from pumice.api.pod import Pod, PodStatus
from pumice.api.times import format_time
from pumice.api.wire import Json

_WHY_NOT_READY = {"Pending": "ContainersNotReady", "Succeeded": "PodCompleted", "Failed": "PodFailed"}


class NewStatus(PodStatus, frozen=True, kw_only=True):
    """A status that the pod's JSON does not hold yet."""

    since: float
    reason: str = ""
    message: str = ""
    container_reason: str = ""  # why the containers wait, in a Pending pod, or why they ended


def document_of(obj: Object) -> Json:
    document = obj.json()
    if isinstance(obj, Pod):
        given = document.get("status") or {}
        new = _status_json(obj.status, document["spec"], given) if isinstance(obj.status, NewStatus) else {}
        document["status"] = given | {"phase": obj.status.phase} | new
    return document


def _status_json(status: NewStatus, spec: Json, given: Json) -> Json:
    since = format_time(status.since)
    started = since if status.started is None else format_time(status.started)
    conditions = {each.get("type"): each for each in given.get("conditions") or ()}

    def set_condition(name: str, value: str, time: str, **details: str) -> None:
        old = conditions.get(name, {})
        time = old.get("lastTransitionTime", time) if old.get("status") == value else time
        said = {key: text for key, text in details.items() if text}
        conditions[name] = {"type": name, "status": value, "lastProbeTime": None, "lastTransitionTime": time, **said}

    fields: Json = {key: text for key, text in (("reason", status.reason), ("message", status.message)) if text}
    if status.nominated_node or given.get("nominatedNodeName"):
        fields["nominatedNodeName"] = status.nominated_node or None
    if status.phase != "Pending" or status.container_reason:
        over = _WHY_NOT_READY.get(status.phase, "")
        set_condition("Initialized", "True", started)
        for name in ("Ready", "ContainersReady"):
            set_condition(name, str(status.ready), since, reason=over)
        set_condition("PodReadyToStartContainers", str(not status.ended), since)
        fields["startTime"] = started
        for listed, field in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
            if spec.get(listed):
                known = {each.get("name"): each for each in given.get(field) or ()}
                fields[field] = [
                    {"restartCount": 0, "imageID": ""}
                    | known.get(each.get("name"), {})
                    | _container(each, status, started, init=listed == "initContainers")
                    for each in spec[listed]
                ]
        if "containerStatuses" in fields:  # as a kubelet does; those of init containers keep the spec's order
            fields["containerStatuses"].sort(key=lambda each: each["name"])
    if scheduled := status.scheduled:
        set_condition("PodScheduled", scheduled.status, started, reason=scheduled.reason, message=scheduled.message)
    fields["conditions"] = list(conditions.values())
    return fields


def _container(container: Json, status: NewStatus, started: str, *, init: bool) -> Json:
    identity = {"name": container.get("name", ""), "image": container.get("image", "")}
    if status.phase == "Pending" and not init:
        return identity | {"ready": False, "started": False, "state": {"waiting": {"reason": status.container_reason}}}
    brief = init and container.get("restartPolicy") != "Always"
    running = not brief and not status.ended
    state: Json = {"running": {"startedAt": started}}
    if not running:
        code = 0 if init else status.exit_code
        finished = started if brief else format_time(status.since)
        reason = (not init and status.container_reason) or ("Error" if code else "Completed")
        state = {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}}
    return identity | {"ready": running or brief, "started": running, "state": state}
