"""PriorityClasses, and the priority that they give to pods."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from pumice.api.admission.spelling import nearest
from pumice.api.admission.verdicts import Invalid, Missing
from pumice.api.core import SYSTEM_CLASSES, PriorityClassBody
from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.pod import Pod, PodSpec
from pumice.api.wire import Json, one_of, show

_LOWEST, _HIGHEST_FOR_USERS = -(2**31), 1_000_000_000
_NO_CLASS = PriorityClassBody()
_REMEMBERED_SPECS = 4096

_open = msgspec.json.Decoder(dict[str, Raw]).decode


def check_priority_class(manifest: Json) -> Iterator[FieldError]:
    name, value = (manifest.get("metadata") or {}).get("name") or "", manifest.get("value") or 0
    if name in SYSTEM_CLASSES:
        if value != SYSTEM_CLASSES[name].value:
            yield FieldError("value", f"expected {SYSTEM_CLASSES[name].value} for this built-in class, got {value}")
    elif name.startswith("system-"):
        yield FieldError("metadata.name", f"the prefix system- is kept for {one_of(SYSTEM_CLASSES)}")
    elif not _LOWEST <= value <= _HIGHEST_FOR_USERS:
        yield FieldError("value", f"expected a whole number from {_LOWEST} to {_HIGHEST_FOR_USERS}, got {value}")


class Priorities:
    """Gives pods the priority and preemption policy of their PriorityClass."""

    def __init__(self, classes: Mapping[str, Resource[PriorityClassBody]]) -> None:
        self._classes = classes
        self._seen: dict[str, Resource[PriorityClassBody]] = {}
        self._default = ""
        # By the id of a spec, which the entry keeps alive: pods that shared a spec still do afterwards.
        self._specs: dict[tuple[int, str, bool], tuple[PodSpec, PodSpec]] = {}

    def default_class(self) -> str:
        """Of several global defaults the lowest counts, as in Kubernetes."""
        if self._seen != self._classes:
            self._seen = dict(self._classes)
            defaults = ((each.body.value, name) for name, each in self._seen.items() if each.body.global_default)
            self._default = min(defaults, default=(0, ""))[1]
        return self._default

    def resolve(self, pod: Pod) -> Pod:
        name = pod.spec.priority_class or self.default_class()
        body = self._find(name) if name else _NO_CLASS
        may_preempt = body.preemption_policy != "Never"
        source = f"PriorityClass {name} gives" if name else "a pod with no priorityClassName gets"
        if pod.priority and pod.priority != body.value:
            message = f"expected none or the {body.value} that {source}, got {pod.priority}: use a PriorityClass"
            raise Invalid([FieldError("spec.priority", message)])
        if may_preempt and not pod.spec.may_preempt:
            message = f"expected none or the PreemptLowerPriority that {source}, got 'Never': use a PriorityClass"
            raise Invalid([FieldError("spec.preemptionPolicy", message)])
        if not name:
            return pod
        document: Json = _open(pod.raw)
        given = {"priorityClassName": name, "priority": body.value, "preemptionPolicy": body.preemption_policy}
        document["spec"] = _open(document["spec"]) | given
        spec = self._with_class(pod.spec, name, may_preempt)
        return replace(pod, spec=spec, priority=body.value, raw=msgspec.json.encode(document))

    def _find(self, name: str) -> PriorityClassBody:
        if found := self._classes.get(name):
            return found.body
        if name in SYSTEM_CLASSES:
            return SYSTEM_CLASSES[name]
        meant = nearest(name, [*self._classes, *SYSTEM_CLASSES])
        advice = f"; did you mean {meant}?" if meant else ": add it to the input"
        raise Invalid([Missing("spec.priorityClassName", f"there is no PriorityClass {show(name)}{advice}", name)])

    def _with_class(self, spec: PodSpec, name: str, may_preempt: bool) -> PodSpec:
        if spec.priority_class == name and spec.may_preempt == may_preempt:
            return spec
        key = (id(spec), name, may_preempt)
        if key not in self._specs:
            if len(self._specs) >= _REMEMBERED_SPECS:
                self._specs.clear()
            self._specs[key] = (spec, replace(spec, priority_class=name, may_preempt=may_preempt))
        return self._specs[key][1]
