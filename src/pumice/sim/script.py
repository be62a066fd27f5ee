"""The input, checked and put in the order in which it happens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from pumice.api.admission import Invalid
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.kinds import NODE, POD
from pumice.api.manifests import Manifests
from pumice.api.objects import Object
from pumice.api.times import parse_time
from pumice.sim import cues
from pumice.sim.cues import DELETE_AT, ONLY_ON, READERS, SUBMIT_AT
from pumice.sim.timers import after

_DEFAULT_START = parse_time("2026-01-01T00:00:00Z")


class Script:
    """Raises `InputError` with every annotation that cannot be understood."""

    def __init__(self, manifests: Manifests) -> None:
        self.manifests = manifests
        self.warnings: list[Problem] = []
        self._errors: list[Problem] = []
        objects = manifests.objects
        self.start = max((obj.created for obj in objects if obj.created), default=_DEFAULT_START)
        # Seeded by the UIDs that are given, so that the objects of one run can go into the next without a clash.
        self.seed = sha256("".join(sorted(obj.uid for obj in objects if obj.uid)).encode()).digest()

        due: defaultdict[float, list[Object]] = defaultdict(list)
        for obj in objects:
            due[self._arrival(obj) if obj.annotations else self.start].append(obj)
            if obj.kind is not POD and b'emplate"' in obj.raw and b"sim.pumice" in obj.raw:
                self._check_templates(obj)
        if self._errors:
            raise InputError(self._errors)
        self.arrivals = [(time, _in_dependency_order(due[time])) for time in sorted(due)]

    def all_at_once(self) -> list[Object]:
        """The last document of every object, with no regard to the clock."""
        return _in_dependency_order(obj for _, objects in self.arrivals for obj in objects)

    def problems(self, document: Object, refusal: Invalid | FieldError) -> list[Problem]:
        """What admission said of one of the documents, with its file and line."""
        errors = refusal.errors if isinstance(refusal, Invalid) else [refusal]
        return [self.manifests.problem(document, error.field, error.message) for error in errors]

    def _arrival(self, obj: Object) -> float:
        values = self._read(obj, "metadata.annotations", obj.annotations)
        for name in values:
            if (kind := ONLY_ON.get(name, obj.kind.name)) != obj.kind.name:
                place = "a Pod or a pod template" if kind == "Pod" else f"a {kind}"
                message = f"has no effect here; it belongs on {place}"
                self.warnings.append(self.manifests.problem(obj, f"metadata.annotations[{name}]", message))
        submitted = values.get(SUBMIT_AT, 0)
        if values.get(DELETE_AT, submitted) < submitted:
            wanted, got = obj.annotations[SUBMIT_AT], obj.annotations[DELETE_AT]
            message = f"expected a time no earlier than its submit-at of {wanted}, got {got!r}"
            self._errors.append(self.manifests.problem(obj, f"metadata.annotations[{DELETE_AT}]", message))
        return after(self.start, submitted) if submitted else self.start

    def _check_templates(self, obj: Object) -> None:
        for field, given in cues.of_templates(obj.json().get("spec"), "spec"):
            for name in self._read(obj, field, given):
                if name in (SUBMIT_AT, cues.FAIL_BINDS):
                    self.warnings.append(self.manifests.problem(obj, f"{field}[{name}]", "has no effect in a template"))

    def _read(self, obj: Object, field: str, given: Mapping[str, Any]) -> dict[str, float]:
        values = {}
        for name, text in given.items():
            if name in READERS:
                try:
                    values[name] = READERS[name](str(text))
                except FieldError as error:
                    self._errors.append(self.manifests.problem(obj, f"{field}[{name}]", error.message))
        if cues.EXIT_CODE in values and cues.RUN_FOR not in given and (obj.kind is POD or field.startswith("spec")):
            message = f"has no effect without {cues.RUN_FOR}: the pod runs for ever"
            self.warnings.append(self.manifests.problem(obj, f"{field}[{cues.EXIT_CODE}]", message))
        return values


def _in_dependency_order(objects: Iterable[Object]) -> list[Object]:
    """One document for each object, the later of two, each after whatever its admission looks up."""
    return sorted({(obj.kind, obj.key): obj for obj in objects}.values(), key=_rank)


def _rank(obj: Object) -> tuple[int, str]:
    kind = obj.kind
    if kind is POD:
        return 4, ""
    if kind is NODE:
        return 1, obj.name
    if not kind.namespaced:
        return 0, ""
    return 3 if kind.name == "Job" else 2, ""
