"""Waking nominated units in turn, as their victims give back the quota that they wait for."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from typing import Any, Generic, TypeVar

from pumice.cluster.queues import Account

T = TypeVar("T", bound=Hashable)

_AT_ONCE = 16


class QuotaWaiters(Generic[T]):
    """Those that wait for one resource of one account. Waking all for each victim would cost their number squared."""

    def __init__(self, account: Account, resource: str, rank: Callable[[T], Any]) -> None:
        self.members: dict[T, None] = {}
        self._account, self._resource, self._rank = account, resource, rank
        self._in_line: list[T] = []  # last first
        self._has_changed = False

    def take_due(self, changed: Container[Account]) -> list[T]:
        """The next few to try. It must be asked again after each attempt."""
        account, resource = self._account, self._resource
        self._has_changed |= account in changed
        if account.leaving[resource] and account.used[resource] >= account.limit.get(resource, 0):
            self._in_line.clear()
            return []
        due: list[T] = []
        while not due and (self._in_line or self._has_changed):
            if not self._in_line:
                self._in_line, self._has_changed = sorted(self.members, key=self._rank)[::-1], False
            due = [each for each in self._in_line[-_AT_ONCE:] if each in self.members]
            del self._in_line[-_AT_ONCE:]
        return due
