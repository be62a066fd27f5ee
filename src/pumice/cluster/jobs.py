"""Jobs: a gang or a lone pod, as queues and priorities see it."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from pumice.api.native_group import NativeSpec
from pumice.api.objects import Object, Resource
from pumice.api.quantity import Amounts
from pumice.cluster.queues import JOBS, Account, OverLimit, Queue, UsageView


class Job(Struct, frozen=True, eq=False):
    """A gang or a lone pod, with the queue, accounts and priority that it is charged to."""

    obj: Object  # the PodGroup, or the pod
    queue: Queue
    priority: int
    accounts: tuple[Account, ...] = ()  # what it is charged to besides its queue
    slots: tuple[Account, ...] = ()  # the accounts that count it among their `jobs` while it holds room

    def is_charged_like(self, other: Job | None) -> bool:
        if other is None or self.queue is not other.queue:
            return False
        return self.priority == other.priority and self.accounts == other.accounts and self.slots == other.slots

    @property
    def is_protected(self) -> bool:
        """Whether it is charged as work that cannot be evicted."""
        return self.queue.protected in self.accounts

    @property
    def may_preempt(self) -> bool:
        """Kubernetes' own PodGroup can forbid it for all its pods."""
        spec = self.obj.body.spec if isinstance(self.obj, Resource) else None
        return not isinstance(spec, NativeSpec) or spec.may_preempt

    def charged_as(self, *, protected: bool) -> Job:
        if protected == self.is_protected:
            return self
        return replace(self, accounts=(*self.accounts, self.queue.protected) if protected else self.accounts[:-1])

    @property
    def needs_slot(self) -> bool:
        return bool(self.slots) and self.obj.uid not in self.slots[0].jobs

    def count_placed(self, sign: int) -> None:
        for account in self.slots:
            if count := account.jobs.get(self.obj.uid, 0) + sign:
                account.jobs[self.obj.uid] = count
            else:
                del account.jobs[self.obj.uid]

    def all_accounts(self) -> tuple[Account, ...]:
        return self.queue.path + self.accounts

    def excess(self, amounts: Amounts, view: UsageView) -> OverLimit | None:
        """The first limit that it would pass by taking so much more."""
        if self.slots and self.needs_slot:
            for account in self.slots:
                if 0 < account.most_jobs <= len(account.jobs):
                    return OverLimit(account, JOBS, len(account.jobs), account.most_jobs)
        found = self.queue.excess(amounts, view) if self.queue.is_bounded else None
        for account in self.accounts:
            found = found or account.excess(amounts, view)
        return found
