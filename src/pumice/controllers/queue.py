"""The Queue controller: the built-in queues, and each queue's state."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.admission.queue import check_place, check_queue
from pumice.api.effects import Create, Effect, Patch
from pumice.api.pod_group import PodGroup
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE, Queue, builtin_queue, own_queue
from pumice.api.queue_tree import is_open, parent_of
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import invalid_spec

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


class QueueController:
    """Makes the built-in queues, and opens and closes each queue with its parent."""

    watches = (kinds.QUEUE, kinds.POD_GROUP, kinds.NAMESPACE)
    wants_unowned_pods = False

    def __init__(self, *, builtin: bool) -> None:
        self.first_keys = (ROOT_QUEUE, DEFAULT_QUEUE) if builtin else ()
        self._groups: Counter[str] = Counter()  # by queue
        self._unnamed: Counter[str] = Counter()  # by namespace: the groups that follow its queue
        self._own_queues: dict[str, str] = {}  # by namespace
        self._children: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = old or new
        if obj.kind is kinds.POD_GROUP:
            if old and new and old.body.spec.queue == new.body.spec.queue:
                return []
            return self._count_group(old, -1) + self._count_group(new, 1)
        if obj.kind is kinds.NAMESPACE:
            was, now = self._own_queues.pop(obj.name, DEFAULT_QUEUE), own_queue(new)
            if now != DEFAULT_QUEUE:
                self._own_queues[obj.name] = now
            moving = self._unnamed[obj.name]
            return self._count(was, -moving) + self._count(now, moving) if moving and was != now else []
        if old and new and _state_inputs(old) == _state_inputs(new):
            return []  # the scheduler writes `status.allocated` often
        if old:
            siblings = self._children[parent_of(old)]
            siblings.pop(old.name, None)
            if not siblings:
                del self._children[parent_of(old)]
        if new:
            self._children[parent_of(new)][new.name] = None
        return [obj.name, *self._children.get(obj.name, ())]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        queue = view.store.get(kinds.QUEUE, key)
        if queue is None:
            return Plan([Create(kinds.QUEUE, builtin_queue(key))] if key in self.first_keys else ())
        if not queue.body.spec.parent and key != ROOT_QUEUE and ROOT_QUEUE in view.queues.queues:
            return Plan([Patch(queue, {"spec": {"parent": ROOT_QUEUE}}, if_unchanged=True)])
        parent = view.queues.queues.get(parent_of(queue))
        under_closed = parent is not None and not is_open(parent)
        marked = queue.annotations.get(CLOSED_BY_PARENT) == "true"
        # The mark goes on before the queue closes and comes off after it opens, so a crash in between loses nothing.
        if is_open(queue) and under_closed != marked:
            return Plan([mark(queue, closed_by_parent=under_closed)])
        stays_open = not under_closed and (is_open(queue) or marked)
        state = "Open" if stays_open else "Closing" if self._groups[key] else "Closed"
        if state == queue.body.status.state:
            return Plan()
        return Plan([enter(queue, state), *([] if queue.body.status.state else _check_new(view, queue))])

    def _count_group(self, group: PodGroup | None, sign: int) -> list[str]:
        if group is None:
            return []
        if group.body.spec.queue not in ("", DEFAULT_QUEUE):
            return self._count(group.body.spec.queue, sign)
        if count := self._unnamed.pop(group.namespace, 0) + sign:
            self._unnamed[group.namespace] = count
        return self._count(self._own_queues.get(group.namespace, DEFAULT_QUEUE), sign)

    def _count(self, queue: str, change: int) -> list[str]:
        """Returns the queue if these were its first groups, or its last."""
        if count := self._groups.pop(queue, 0) + change:
            self._groups[queue] = count
        return [queue] if count == max(change, 0) else []


def enter(queue: Queue, state: str) -> Patch:
    return Patch(queue, {"status": {"state": state}}, status=True, if_unchanged=True)


def mark(queue: Queue, *, closed_by_parent: bool) -> Patch:
    return Patch(
        queue,
        {"metadata": {"annotations": {CLOSED_BY_PARENT: "true" if closed_by_parent else None}}},
        if_unchanged=True,
    )


def _state_inputs(queue: Queue) -> tuple[str, str, str, str | None]:
    return queue.uid, queue.body.spec.parent, queue.body.status.state, queue.annotations.get(CLOSED_BY_PARENT)


def _check_new(view: View, queue: Queue) -> list[Effect]:
    return invalid_spec(queue, [*check_queue(msgspec.json.decode(queue.raw)), *check_place(view.queues, queue)])
