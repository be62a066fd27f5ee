"""Queue objects as a tree, and which of them take jobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from pumice.api.queue import ROOT_QUEUE, Queue
from pumice.api.wire import printable


def parent_of(queue: Queue) -> str:
    return "" if queue.name == ROOT_QUEUE else queue.body.spec.parent or ROOT_QUEUE


def is_open(queue: Queue) -> bool:
    return queue.body.status.state in ("", "Open")


class Queues(dict[str, Queue]):
    """Queues by name, as a store keeps them. Only assignment and `pop` keep `children` true."""

    def __init__(self, queues: Iterable[Queue] = ()) -> None:
        super().__init__()
        self.children: dict[str, dict[str, Queue]] = {}
        for queue in queues:
            self[queue.name] = queue

    def __setitem__(self, name: str, queue: Queue) -> None:
        if name in self and parent_of(self[name]) != parent_of(queue):
            self._disown(self[name])
        super().__setitem__(name, queue)
        self.children.setdefault(parent_of(queue), {})[name] = queue

    def pop(self, name: str, default: None = None) -> Queue | None:  # type: ignore[override]
        if name in self:
            self._disown(self[name])
        return super().pop(name, default)

    def _disown(self, queue: Queue) -> None:
        del self.children[parent_of(queue)][queue.name]
        if not self.children[parent_of(queue)]:
            del self.children[parent_of(queue)]


class QueueTree:
    """Queues with their parents and children. There may be cycles and missing parents.

    A store's queues are followed as they change; any other mapping is copied.
    """

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.queues = queues if isinstance(queues, Queues) else Queues(queues.values())

    @property
    def is_in_use(self) -> bool:
        """With no root, or a lone one that only keeps the record of past use, something else defines the tree."""
        return ROOT_QUEUE in self.queues and len(self.queues) > 1

    def children(self, name: str) -> Sequence[Queue]:
        return list(self.queues.children.get(name, {}).values())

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
            return f"unable to find job queue `{shown}`" if self.is_in_use else ""
        if closed := self.closed_ancestor(queue) if is_open(queue) else queue:
            state = f"queue `{closed.name}` status is `{printable(closed.body.status.state)}`"
            return f"can only submit job to queue with state `Open`, {state}"
        if name == ROOT_QUEUE:
            return "can not submit job to root queue"
        if children := self.children(name):
            return f"can only submit job to leaf queue, and `{shown}` is the parent of `{children[0].name}`"
        return ""
