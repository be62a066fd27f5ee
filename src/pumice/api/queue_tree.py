"""Queue objects as a tree, and which of them take jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pumice.api.queue import ROOT_QUEUE, Queue
from pumice.api.wire import printable


def parent_of(queue: Queue) -> str:
    return "" if queue.name == ROOT_QUEUE else queue.body.spec.parent or ROOT_QUEUE


def is_open(queue: Queue) -> bool:
    return queue.body.status.state in ("", "Open")


class QueueTree:
    """It follows the mapping that it is given, which may hold cycles and name parents that are missing."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.queues = queues
        self._indexed: dict[str, Queue] = {}
        self._children: dict[str, list[Queue]] = {}

    def children(self, name: str) -> Sequence[Queue]:
        if self._indexed != self.queues:
            self._indexed, self._children = dict(self.queues), {}
            for queue in self._indexed.values():
                self._children.setdefault(parent_of(queue), []).append(queue)
        return self._children.get(name, ())

    def ancestors(self, queue: Queue) -> Iterator[Queue]:
        """Nearest first."""
        seen = {queue.name}
        while (parent := self.queues.get(parent_of(queue))) and parent.name not in seen:
            seen.add(parent.name)
            yield (queue := parent)

    def closed_ancestor(self, queue: Queue) -> Queue | None:
        return next((each for each in self.ancestors(queue) if not is_open(each)), None)

    def refusal(self, name: str) -> str:
        """Why a queue takes no new job; empty if it does."""
        queue, shown = self.queues.get(name), printable(name)
        if queue is None:
            # With no root, the tree is defined by something other than Queue objects.
            return f"unable to find job queue `{shown}`" if ROOT_QUEUE in self.queues else ""
        if closed := self.closed_ancestor(queue) if is_open(queue) else queue:
            state = f"queue `{closed.name}` status is `{printable(closed.body.status.state)}`"
            return f"can only submit job to queue with state `Open`, {state}"
        if name == ROOT_QUEUE:
            return "can not submit job to root queue"
        if children := self.children(name):
            return f"can only submit job to leaf queue, and `{shown}` is the parent of `{children[0].name}`"
        return ""
