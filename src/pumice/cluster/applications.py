"""Applications: gangs that have no group object, and that a configuration's rules assign to a queue."""

from __future__ import annotations

from abc import ABC, abstractmethod

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, GangKey
from pumice.cluster.jobs import Job


class ApplicationRules(ABC):
    """Decides, in place of groups and Volcano's annotations, which gang a pod is in and what it is charged to."""

    def __init__(self) -> None:
        self.changed: dict[Gang, bool] = {}  # for the scheduler to review; True if its job or spec is new
        self.doubts: list[tuple[Pod, str]] = []  # warnings, for the scheduler to record as Events on those pods

    def note(self, gang: Gang, *, is_new: bool = False) -> None:
        self.changed[gang] = self.changed.get(gang, False) or is_new

    @abstractmethod
    def key(self, pod: Pod) -> GangKey:
        """The application of a pod that names no group."""

    @abstractmethod
    def count_member(self, pod: Pod, gang: Gang, sign: int) -> None:
        """A pod comes or goes. The first gives an application its `Gang.application`."""

    @abstractmethod
    def count_waiting(self, pod: Pod, job: Job, gang: Gang, sign: int) -> None: ...

    @abstractmethod
    def job_of(self, pod: Pod, gang: Gang) -> Job: ...

    @abstractmethod
    def job_of_gang(self, gang: Gang) -> Job | None: ...

    @abstractmethod
    def enter_from_other_pool(self, pod: Pod) -> Job | None:
        """What a pod of another node pool is charged to. Its queue lasts until `leave_from_other_pool`."""

    @abstractmethod
    def leave_from_other_pool(self, job: Job) -> None: ...

    @abstractmethod
    def is_over(self, gang: Gang) -> bool: ...

    @abstractmethod
    def retire(self, gang: Gang) -> None:
        """Forgets a gang that is over. A later pod of the same name starts afresh."""
