"""Which namespaces may use which queues, as QueuePolicies say."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from pumice.api import queue_tree
from pumice.api.kinds import QUEUE, QUEUE_POLICY
from pumice.api.objects import Kind, Resource
from pumice.api.queue_policy import QueuePolicyBody, not_listed, policy_names
from pumice.api.store import Store
from pumice.cluster.queues import Queue, QueueTree


class BarredQueue(Queue):
    """Stands for a queue in the jobs that may not use it.

    Like a queue that does not exist, it is outside the tree and has a `problem`. So those jobs wait and are told why,
    and what they want counts in no share of the real queue.
    """

    def __init__(self, name: str, tree: QueueTree, problem: str) -> None:
        super().__init__(name, tree)
        self.problem = problem
        self.parent, self.path = tree.root, (self, tree.root)


class QueueAccess:
    """Which namespaces may use which queues.

    Its answers change only at `refresh`, so that all jobs can be worked out again at that one moment.
    """

    def __init__(self, store: Store, tree: QueueTree) -> None:
        self.allowed: dict[str, frozenset[str]] = {}  # by policy: the namespaces
        self._objects = queue_tree.QueueTree(store.of(QUEUE))
        self._policies = store.of(QUEUE_POLICY)
        self._tree = tree
        self._policies_by_queue: dict[str, tuple[str, ...]] = {}  # by queue: the policies that bind it, nearest first
        self._barred: WeakValueDictionary[tuple[str, str], BarredQueue] = WeakValueDictionary()

    def refresh(self) -> bool:
        """Takes in the policies and the tree as they now are. Tells whether an answer may have changed."""
        before = self.allowed, self._policies_by_queue
        specs = ((name, policy.body.spec) for name, policy in self._policies.items())
        self.allowed = {name: spec.namespaces for name, spec in specs if spec.namespaces is not None}
        queues = self._tree.by_name
        self._policies_by_queue = {
            name: self._policies_of(queues[name]) for name in self._policies_by_queue if name in queues
        }
        return before != (self.allowed, self._policies_by_queue)

    def sweep(self) -> None:
        self._policies_by_queue = {
            name: found for name, found in self._policies_by_queue.items() if name in self._tree.by_name
        }

    def barred(self, queue: Queue, namespace: str) -> BarredQueue | None:
        """What stands for the queue, if the namespace may not use it."""
        if not queue.name:  # that of an application which no rule could place
            return None
        if (policies := self._policies_by_queue.get(queue.name)) is None:
            policies = self._policies_by_queue[queue.name] = self._policies_of(queue)
        for policy in policies:
            if namespace not in self.allowed[policy]:
                return self.stand_in(queue.name, not_listed(queue.name, policy))
        return None

    def stand_in(self, name: str, problem: str) -> BarredQueue:
        """The one that all jobs with this problem share."""
        key = name, problem
        return self._barred.get(key) or self._barred.setdefault(key, BarredQueue(name, self._tree, problem))

    def policies_binding(self, queue: Queue) -> list[Resource[QueuePolicyBody]]:
        """As the objects now are, the nearest first."""
        return [self._policies[name] for name in self.names_of(queue) if name in self._policies]

    def names_of(self, queue: Queue) -> list[str]:
        """The names by which an object may refer to a queue or to one above it, nearest first."""
        objects, names = self._objects.queues, list[str]()
        # A Queue's `spec.parent` counts even under a configuration that shares the cluster as if the tree were flat.
        if (obj := objects.get(queue.name)) is not None:
            names += [each.name for each in (obj, *self._objects.ancestors(obj))]
        for each in queue.path:
            names += (each.name,) if each.name in objects else policy_names(each.name)
        return list(dict.fromkeys(names))

    def _policies_of(self, queue: Queue) -> tuple[str, ...]:
        return tuple(policy.name for policy in self.policies_binding(queue) if policy.name in self.allowed)


def bears_on_policies(kind: Kind[Any], old: Any, new: Any) -> bool:
    """Whether a change to an object may alter what QueuePolicies say of some queue."""
    if kind is not QUEUE_POLICY and kind is not QUEUE:
        return False
    return old is None or new is None or bool(old.body.spec != new.body.spec)
