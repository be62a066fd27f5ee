"""Rules by which the labels of a job, and of its owners, give it a queue and a priority: Kueue's or KAI's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from pumice.api.objects import Kind, Object
from pumice.api.owners import lineage
from pumice.api.pod import Pod
from pumice.api.queue import DEFAULT_QUEUE
from pumice.api.store import Store
from pumice.cluster.gangs import Placement
from pumice.cluster.jobs import Job


class JobRules(ABC):
    """Decides what a job is charged to, in place of Volcano's `queue` and annotation."""

    leaf_kind: ClassVar[Kind[Any]]
    kinds: ClassVar[tuple[Kind[Any], ...]]  # those that define the tree, or that the answers depend on
    labels: ClassVar[tuple[str, ...]]  # those of owners that the answers depend on

    def __init__(self, store: Store) -> None:
        self.store = store
        self.is_stale = False  # whether all jobs must be worked out again

    @property
    def unmanaged(self) -> str:
        """The name of the queue, with no quota, for work that these rules leave alone."""
        return f"{DEFAULT_QUEUE}/unmanaged" if DEFAULT_QUEUE in self.store.of(self.leaf_kind) else DEFAULT_QUEUE

    @abstractmethod
    def job_of(self, obj: Object, member: Pod | None, priority: int) -> Job:
        """For a lone pod, or for a group and one of its pods. `priority` is what it has by pumice's own rules."""

    @abstractmethod
    def awaits_group(self, pod: Pod) -> bool:
        """Whether a pod with no group asks for a gang, which it has yet to join."""

    @abstractmethod
    def usual_queue(self, namespace: str) -> str:
        """The name in the tree of the queue for work that names none."""

    def recharged(self, current: Placement, job: Job) -> Job:
        """For a placed pod whose labels may have changed: what it is charged to, where `job` is what they say."""
        return job

    def sources(self, obj: Object, member: Pod | None) -> list[Object]:
        """Whose labels count for a job, in order."""
        return lineage(self.store, obj) + (lineage(self.store, member) if member and member is not obj else [])

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> bool:
        """Takes note of a change to an object, and tells whether jobs or the tree must be worked out again."""
        if kind in self.kinds:
            self.is_stale |= not (old and new) or (old.body, old.labels) != (new.body, new.labels)
        elif new is not None and self.store.kinds_owned_by(new.uid):
            self.is_stale |= old is None or list(self._said(old)) != list(self._said(new))
        return self.is_stale

    def _said(self, owner: Object) -> Iterator[str | None]:
        return map(owner.labels.get, self.labels)
