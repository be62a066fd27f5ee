"""The input, checked and put in the order in which it happens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from itertools import takewhile
from typing import Any

import msgspec

from pumice.api.admission import Invalid, Refused, prepare
from pumice.api.admission.verdicts import Missing, QueueRefused
from pumice.api.errors import FieldError, Problem
from pumice.api.kai import SHIPPED_CLASSES
from pumice.api.kinds import JOB_FLOW, JOB_TEMPLATE, KAI_QUEUE, NODE, POD, PRIORITY_CLASS, QUEUE, RESOURCE_QUOTA
from pumice.api.manifests import Manifests
from pumice.api.objects import Object
from pumice.api.operators.membership import JOB_KINDS
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE, builtin_queue
from pumice.api.queue_tree import QueueTree
from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.api.times import parse_time
from pumice.sim.clock import after
from pumice.sim.input import annotations as sim_annotations
from pumice.sim.input.annotations import DELETE_AT, ONLY_ON, READERS, SCALE_UP_TAKES, SCALE_UP_TO, SUBMIT_AT
from pumice.sim.input.more_nodes import describing
from pumice.sim.input.recorded import Recorded

_DEFAULT_START = parse_time("2026-01-01T00:00:00Z")


class Script:
    """The documents of the input, by the time at which each is submitted.

    It must not be run if it has `errors`: annotations that cannot be understood.

    It adds the Queues `root` and `default`, unless `builtin_queues` is off because a configuration defines the tree.
    """

    def __init__(self, manifests: Manifests, *, builtin_queues: bool = True) -> None:
        self.manifests = manifests
        self.warnings: list[Problem] = []
        self.errors: list[Problem] = []
        self.pool_models: dict[str, None] = {}  # the names of the Nodes that stand for pools, and are not submitted
        self.annotations_used: set[str] = set()  # of `sim.pumice/*`, on any object or template
        self._left_out: set[str] = set()
        objects = manifests.objects
        self.start = manifests.start or max((obj.created for obj in objects if obj.created), default=_DEFAULT_START)
        # Seeded by the UIDs that are given, so that the objects of one run can go into the next without a clash.
        self.seed = sha256("".join(sorted(obj.uid for obj in objects if obj.uid)).encode()).digest()

        due: defaultdict[float, list[Object]] = defaultdict(list)
        for obj in objects:
            if not obj.annotations:
                due[self.start].append(obj)
            elif (time := self._arrival(obj)) is not None:
                due[time].append(obj)
            if obj.kind is not POD and (b'emplate"' in obj.raw or obj.kind in JOB_KINDS) and b"sim.pumice" in obj.raw:
                self._check_templates(obj)
        if self.pool_models and not self.errors:
            absent = {(each.kind, each.key) for name in self.pool_models for each in describing(objects, name)}
            for documents in due.values():
                documents[:] = [obj for obj in documents if (obj.kind, obj.key) not in absent]
        self.recorded = None
        if manifests.start is not None:
            self.recorded = Recorded(obj for time in sorted(due) for obj in due[time])
            for documents in due.values():
                documents[:] = filter(None, map(self.recorded.to_submit, documents))
        self.kinds: set[object] = {obj.kind for obj in objects}
        if builtin_queues:  # first, so that a document of the same name wins
            due[self.start][:0] = [prepare(QUEUE, builtin_queue(name)) for name in (ROOT_QUEUE, DEFAULT_QUEUE)]
        if KAI_QUEUE in self.kinds:  # KAI installs these
            given = {obj.name for obj in objects if obj.kind is PRIORITY_CLASS}
            header = {"apiVersion": PRIORITY_CLASS.api_version, "kind": PRIORITY_CLASS.name}
            for name in sorted(SHIPPED_CLASSES.keys() - given):
                fields = {"metadata": {"name": name}, "value": SHIPPED_CLASSES[name]}
                due[self.start].append(prepare(PRIORITY_CLASS, header | fields))
        self.arrivals = [
            (time, _in_dependency_order(due[time])) for time in sorted(due) if due[time] or time == self.start
        ]
        if JOB_FLOW in self.kinds:
            self._check_flows()

    @property
    def declares_run_times(self) -> bool:
        """Whether any object or template may. If none does, no pod needs a look at its group and its Job."""
        declared = EXPECTED_RUN_TIME.partition("/")[2].encode()
        return any(
            EXPECTED_RUN_TIME in obj.annotations if obj.kind is POD else declared in obj.raw or b"runningEst" in obj.raw
            for obj in self.manifests.objects
        )

    def all_at_once(self) -> list[Object]:
        """The last document of every object, with no regard to the clock."""
        if len(self.arrivals) == 1:
            return self.arrivals[0][1]
        return _in_dependency_order(obj for _, objects in self.arrivals for obj in objects)

    def problems(self, document: Object, refusal: Invalid | FieldError) -> list[Problem]:
        """What admission said of one of the documents, with its file and line."""
        errors = refusal.errors if isinstance(refusal, Invalid) else [refusal]
        # An object that could not be read has its own error, and is not missing as well.
        told = (each for each in errors if not (isinstance(each, Missing) and self._is_lost(each.name)))
        return [self.manifests.problem(document, error.field, error.message) for error in told]

    def foreseeable(self, refusal: Refused) -> FieldError | None:
        """A refusal by a queue is a fault of the input if the queues refuse even as they are first given."""
        if isinstance(refusal, QueueRefused) and (message := self._first_queues.refusal(refusal.queue)):
            return Missing("spec.queue", message + refusal.origin, refusal.queue)
        return None

    def _is_lost(self, name: str) -> bool:
        return name in self._left_out or self.manifests.may_have_lost(name)

    @cached_property
    def _first_queues(self) -> QueueTree:
        queues: list[Any] = [obj for _, objects in reversed(self.arrivals) for obj in objects if obj.kind is QUEUE]
        return QueueTree({queue.name: queue for queue in queues})

    def _check_flows(self) -> None:
        objects: list[Any] = self.manifests.objects
        templates = {obj.key for obj in objects if obj.kind is JOB_TEMPLATE}
        for flow in (obj for obj in objects if obj.kind is JOB_FLOW):
            for position, step in enumerate(flow.body.spec.flows):
                if f"{flow.namespace}/{step.name}" not in templates and not self.manifests.may_have_lost(step.name):
                    message = f"there is no JobTemplate {step.name!r} in the input, so the flow waits there"
                    self.warnings.append(self.manifests.problem(flow, f"spec.flows[{position}].name", message))

    def _arrival(self, obj: Object) -> float | None:
        """None if its annotations cannot be followed."""
        errors = len(self.errors)
        values = self._read(obj, "metadata.annotations", obj.annotations)
        for name in values:
            if (kind := ONLY_ON.get(name, obj.kind.name)) != obj.kind.name:
                place = "a Pod or a pod template" if kind == "Pod" else f"a {kind}"
                message = f"has no effect here; it belongs on {place}"
                self.warnings.append(self.manifests.problem(obj, f"metadata.annotations[{name}]", message))
        if obj.kind is NODE and SCALE_UP_TO in values:
            self.pool_models[obj.name] = None
        elif obj.kind is NODE and SCALE_UP_TAKES in values and SCALE_UP_TO not in obj.annotations:
            message = f"has no effect without {SCALE_UP_TO}: the node is there from the start"
            self.warnings.append(self.manifests.problem(obj, f"metadata.annotations[{SCALE_UP_TAKES}]", message))
        submitted = values.get(SUBMIT_AT, 0)
        if values.get(DELETE_AT, submitted) < submitted:
            wanted, got = obj.annotations[SUBMIT_AT], obj.annotations[DELETE_AT]
            message = f"expected a time no earlier than its submit-at of {wanted}, got {got!r}"
            self.errors.append(self.manifests.problem(obj, f"metadata.annotations[{DELETE_AT}]", message))
        if len(self.errors) > errors:
            self._left_out.add(obj.name)
            return None
        return after(self.start, submitted) if submitted else self.start

    def _check_templates(self, obj: Object) -> None:
        for field, given in sim_annotations.of_templates(msgspec.json.decode(obj.raw).get("spec"), "spec"):
            for name in self._read(obj, field, given):
                if name in (SUBMIT_AT, sim_annotations.RESUBMIT) or ONLY_ON.get(name) == "Node":
                    self.warnings.append(self.manifests.problem(obj, f"{field}[{name}]", "has no effect in a template"))

    def _read(self, obj: Object, field: str, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        for name, text in given.items():
            if name in READERS:
                self.annotations_used.add(name)
                try:
                    values[name] = READERS[name](str(text))
                except FieldError as error:
                    self.errors.append(self.manifests.problem(obj, f"{field}[{name}]", error.message))
        if (
            sim_annotations.EXIT_CODE in values
            and sim_annotations.RUN_FOR not in given
            and (obj.kind is POD or field.startswith("spec"))
        ):
            message = f"has no effect without {sim_annotations.RUN_FOR}"
            self.warnings.append(self.manifests.problem(obj, f"{field}[{sim_annotations.EXIT_CODE}]", message))
        return values


def _in_dependency_order(objects: Iterable[Object]) -> list[Object]:
    """One document for each object, the later of two, each after whatever its admission looks up."""
    ordered: list[Any] = sorted({(obj.kind, obj.key): obj for obj in objects}.values(), key=_rank)
    queues = list(takewhile(lambda obj: obj.kind is QUEUE, ordered))
    tree = QueueTree({queue.name: queue for queue in queues})
    ordered[: len(queues)] = sorted(queues, key=lambda queue: sum(1 for _ in tree.ancestors(queue)))
    return ordered


def _rank(obj: Object) -> tuple[int, str]:
    kind = obj.kind
    if kind is POD:
        return 4, ""
    if kind is NODE:
        return 1, obj.name
    if not kind.namespaced:
        return -1 if kind is QUEUE else 0, ""
    return (
        (3, "")
        if kind.name == "Job" or kind in JOB_KINDS
        else (2, "" if kind is RESOURCE_QUOTA else "after the quotas")
    )
