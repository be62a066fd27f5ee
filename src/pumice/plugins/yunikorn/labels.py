"""What pods, Namespaces and PriorityClasses say in YuniKorn's labels and annotations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from pumice.api.decoding import decode
from pumice.api.errors import FieldError
from pumice.api.kinds import NAMESPACE, POD
from pumice.api.memos import memoized
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import COSCHEDULING_LABEL, GROUP_ANNOTATION
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.selectors import whole_number
from pumice.api.wire import Json, Wire, read, show
from pumice.cluster.application_spec import Role
from pumice.plugins.yunikorn.config import Quota, User

T = TypeVar("T")

PREFIX = "yunikorn.apache.org/"
TASK_GROUPS, TASK_GROUP_NAME = PREFIX + "task-groups", PREFIX + "task-group-name"
ALLOW_PREEMPTION, PARENT_QUEUE = PREFIX + "allow-preemption", PREFIX + "parentqueue"

_APP_ID, _QUEUE, _USER = PREFIX + "app-id", PREFIX + "queue", PREFIX + "user.info"
_PARAMETERS, _NAMESPACE = PREFIX + "schedulingPolicyParameters", PREFIX + "namespace."
_NOBODY = User("nobody", ("nobody",))
_DEFAULT_TIMEOUT_SECONDS = 900
_MOST_MEMBERS = 20_000  # each costs memory, and an annotation may ask for billions


class _UserInfo(Wire, frozen=True):
    """The annotation `user.info`."""

    user: str = ""
    groups: tuple[str, ...] | None = None


class _TaskGroup(Wire, frozen=True):
    """An entry of the annotation `task-groups`."""

    name: Annotated[str, Meta(min_length=1)]
    min_member: Annotated[int, Meta(ge=1, le=_MOST_MEMBERS)]
    min_resource: dict[str, Quantity]
    node_selector: dict[str, str] | None = None
    tolerations: list[Any] | None = None
    affinity: Json | None = None
    topology_spread_constraints: list[Any] | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


def application_of(pod: Pod) -> str:
    labels = pod.labels
    stated = labels.get(_APP_ID) or pod.annotations.get(_APP_ID) or labels.get("applicationId")
    return stated or labels.get("spark-app-selector") or f"yunikorn-{pod.namespace}-autogen"


def queue_of(obj: Object) -> str:
    return obj.labels.get(_QUEUE) or obj.annotations.get(_QUEUE) or obj.labels.get("queue", "")


def user_of(obj: Object) -> User:
    return _legible(obj.annotations, _USER, _user) or _NOBODY


@memoized(1024)
def _user(text: str) -> User:
    """A user with no groups is in one of the same name."""
    info = _read(text, _UserInfo)
    if not info.user:
        raise FieldError("user", "is required")
    return User(info.user, info.groups or (info.user,))


def gang_parameters(pod: Pod) -> tuple[int, bool]:
    """The timeout in seconds, and whether the style is Hard."""
    given = _parameters(pod.annotations.get(_PARAMETERS, ""))
    timeout = whole_number(given.get("placeholderTimeoutInSeconds", "")) or 0
    return timeout if timeout > 0 else _DEFAULT_TIMEOUT_SECONDS, given.get("gangSchedulingStyle") == "Hard"


def _parameters(text: str) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in text.split())


def task_groups(first: Pod) -> tuple[Role, ...]:
    """Raises `FieldError` if they cannot be read."""
    if not (text := first.annotations.get(TASK_GROUPS)):
        return ()
    groups = _read(text, tuple[_TaskGroup, ...])
    if len({group.name for group in groups}) < len(groups):
        raise FieldError("", "two task groups have one name")
    if sum(group.min_member for group in groups) > _MOST_MEMBERS:
        raise FieldError("", f"expected at most {_MOST_MEMBERS} members in all")
    return tuple(Role(group.name, group.min_member, _member(first, group)) for group in groups)


def _member(first: Pod, group: _TaskGroup) -> Pod:
    application = application_of(first)
    read_amounts(group.min_resource, "minResource")
    resources = {"requests": group.min_resource, "limits": group.min_resource}
    spec = {
        "schedulerName": first.spec.scheduler_name,
        "priority": first.priority,
        "priorityClassName": first.spec.priority_class,
        "preemptionPolicy": None if first.spec.may_preempt else "Never",
        "containers": [{"name": "hold", "resources": resources}],
        "nodeSelector": group.node_selector,
        "tolerations": group.tolerations,
        "affinity": group.affinity,
        "topologySpreadConstraints": group.topology_spread_constraints,
    }
    metadata = {
        "name": f"{application} {group.name}",
        "namespace": first.namespace,
        "labels": _ungrouped(group.labels) | {_APP_ID: application},
        "annotations": _ungrouped(group.annotations) | {TASK_GROUP_NAME: group.name},
    }
    manifest = {"metadata": metadata, "spec": {key: value for key, value in spec.items() if value}}
    return msgspec.structs.replace(decode(POD, msgspec.json.encode(manifest)), created=first.created)


def _ungrouped(given: Mapping[str, str] | None) -> dict[str, str]:
    return {key: text for key, text in (given or {}).items() if key not in (GROUP_ANNOTATION, COSCHEDULING_LABEL)}


def with_namespace(quota: Quota, namespace: Object | None) -> Quota:
    """A created queue's quota, with whatever a Namespace legibly says in place of the template's."""
    notes = namespace.annotations if namespace else {}
    said = {name: _legible(notes, _NAMESPACE + name, reader) for name, reader in _OF_NAMESPACES.items()}
    return replace(
        quota,
        max=said["quota"] or (said["max.cpu"] or {}) | (said["max.memory"] or {}) or quota.max,
        guaranteed=said["guaranteed"] or quota.guaranteed,
        applications=said["maxApps"] or quota.applications,
    )


def illegible(obj: Object) -> Iterator[tuple[str, str]]:
    """The annotations that are ignored because they cannot be read, each with what is wrong."""
    notes = obj.annotations
    if obj.kind is NAMESPACE:
        readers = {_NAMESPACE + name: reader for name, reader in _OF_NAMESPACES.items()}
    else:
        readers = {_USER: _user}
    for key, reader in readers.items():
        try:
            if notes.get(key):
                reader(notes[key])
        except FieldError as error:
            yield key, f"is ignored{', so the user is nobody' if key == _USER else ''}: {error}"
    for name, value in _parameters(notes.get(_PARAMETERS, "")).items():
        is_timeout = name == "placeholderTimeoutInSeconds" and (whole_number(value) or 0) > 0
        if not is_timeout and not (name == "gangSchedulingStyle" and value in ("Soft", "Hard")):
            wanted = "placeholderTimeoutInSeconds=N above 0, or gangSchedulingStyle=Soft or Hard, with spaces between"
            yield _PARAMETERS, f"has {show(f'{name}={value}')}, which is ignored: expected {wanted}"


def _legible(notes: Mapping[str, str], key: str, reader: Callable[[str], T]) -> T | None:
    try:
        return reader(notes[key]) if notes.get(key) else None
    except FieldError:
        return None


def _read(text: str, schema: type[T]) -> T:
    try:
        return read(text.encode(), schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FieldError("", f"expected JSON: {error}") from None


def _amounts(text: str) -> dict[str, int]:
    return dict(read_amounts(_read(text, dict[str, Quantity]), ""))


def _count(text: str) -> int:
    if (count := whole_number(text)) is None or count < 0:
        raise FieldError("", f"expected a whole number, 0 or more, got {show(text)}")
    return count


_OF_NAMESPACES: Mapping[str, Callable[[str], Any]] = {
    "quota": _amounts,
    "guaranteed": _amounts,
    "maxApps": _count,
    "max.cpu": lambda text: dict(read_amounts({"cpu": text}, "")),
    "max.memory": lambda text: dict(read_amounts({"memory": text}, "")),
}
