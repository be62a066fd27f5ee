"""What a pod's node says is wrong with it. It is read from the pod's JSON, and only when someone is to be told."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pumice.api.wire import Json

_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_LONGEST_MESSAGE = 300  # a container's message may be the end of its log


class Trouble(NamedTuple):
    """Why a pod does not run, or why it failed."""

    reason: str  # the kubelet's word, such as OOMKilled
    description: str


def trouble_of(pod: Json) -> Trouble | None:
    status = pod.get("status") or {}
    if status.get("phase") == "Succeeded":
        return None
    if reason := status.get("reason"):
        return Trouble(reason, _with_message(reason, status))
    for condition in status.get("conditions") or ():
        if (condition.get("type"), condition.get("status")) == ("DisruptionTarget", "True"):
            return Trouble("Evicted", _with_message(condition.get("reason") or "Evicted", condition))
    return next(_of_containers(pod.get("spec") or {}, status), None)


def _of_containers(spec: Json, status: Json) -> Iterator[Trouble]:
    listed = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    reported = {each.get("name"): each for each in listed}
    init = spec.get("initContainers") or ()
    has_failed = status.get("phase") == "Failed"
    for container in (*init, *(spec.get("containers") or ())):
        if has_failed and container.get("restartPolicy") == "Always":  # a sidecar is killed when its pod ends
            continue
        its = reported.get(container.get("name"), {})
        subject = f"{'init container' if container in init else 'container'} {container.get('name')}"
        state, last = its.get("state") or {}, (its.get("lastState") or {}).get("terminated")
        if (ending := state.get("terminated") or {}).get("exitCode"):
            yield Trouble(ending.get("reason") or "Error", _with_message(f"{subject} {_exit(ending)}", ending))
        elif (reason := (state.get("waiting") or {}).get("reason") or "") == "CrashLoopBackOff" and last:
            yield Trouble(
                reason, f"{subject} is in {reason} (restarts: {its.get('restartCount', 0)}); it {_exit(last)}"
            )
        elif reason not in _ON_ITS_WAY:
            yield Trouble(reason, _with_message(f"{subject} is waiting: {reason}", state["waiting"]))


def _exit(ending: Json) -> str:
    reason = ending.get("reason") or "Error"
    return f"exited with code {ending.get('exitCode', 0)}{'' if reason == 'Error' else f' ({reason})'}"


def _with_message(text: str, source: Json) -> str:
    message = " ".join(str(source.get("message") or "").split())[:_LONGEST_MESSAGE].rstrip(".")
    return f"{text}: {message}" if message else text
