"""The search for devices, on nothing but sets of bits. Nodes with the same hardware share one allocator.

It finds the answer that kube-scheduler would: the first in the order of claims, requests, options and devices.

Kubernetes 1.34 has a bug. When a prioritised list falls back on an option that asks for all devices, it takes the
first of them, and then goes on as if it were filling the list's first option. Which nodes fit is decided with the bug,
to agree with it. But a node that can give what the claim really asks for does so.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pumice.api.claims import MOST_DEVICES

NO_DEVICES = "cannot allocate all claims"
GAVE_UP = "timed out trying to allocate devices"

_MOST_STEPS = 50_000  # in place of kube-scheduler's timeout, which would make answers depend on the machine
_MOST_ANSWERS = 4096


class Choice(NamedTuple):
    """One option of a request, on one node."""

    selected: int
    count: int | None  # type: ignore[assignment]  # None for all that are selected
    is_admin: bool
    constraints: tuple[int, ...]  # those that bear on it, by position
    erring: int
    error: str


class Slot(NamedTuple):
    """One request."""

    claim: int
    choices: tuple[Choice, ...]


Groups = tuple[int, ...]
"""A constraint: the devices that have its attribute, in a set for each value."""

Answer = tuple[tuple[int, int, int], ...]
"""The positions of a slot and of its choice, and the devices that it gets."""


class _AbortError(Exception):
    """The end of a search that met a selector's error, or ran out of steps."""


class DeviceAllocator:
    """Some requests on one sort of node, with the answer for each set of taken devices."""

    def __init__(self, slots: tuple[Slot, ...], constraints: tuple[Groups, ...]) -> None:
        self._slots = slots
        self._constraints = constraints
        self._answers: dict[int, Answer | str] = {}
        self._bug_applies = any(choice.count is None for slot in slots for choice in slot.choices[1:])
        self.matters = 0  # the devices that bear on the answer
        for slot in slots:
            for choice in slot.choices:
                self.matters |= choice.selected | choice.erring

    def solve(self, taken: int) -> Answer | str:
        """The answer, or the reason why there is none."""
        taken &= self.matters
        answer = self._answers.get(taken)
        if answer is None:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = _Attempt(self._slots, self._constraints, taken, with_bug=True).run()
            if self._bug_applies and not isinstance(answer, str):
                sound = _Attempt(self._slots, self._constraints, taken, with_bug=False).run()
                answer = answer if isinstance(sound, str) else sound
            self._answers[taken] = answer
        return answer


class _Attempt:
    """One backtracking search."""

    def __init__(self, slots: tuple[Slot, ...], constraints: tuple[Groups, ...], taken: int, *, with_bug: bool) -> None:
        self._with_bug = with_bug
        self._slots = slots
        self._constraints = constraints
        self._taken = taken
        self._steps = 0

    def run(self) -> Answer | str:
        try:
            answer = self._fill(0, 0, 0, tuple(map(sum, self._constraints)))
        except _AbortError as stop:
            return str(stop)
        except RecursionError:
            return GAVE_UP
        return NO_DEVICES if answer is None else answer

    def _fill(self, index: int, by_pod: int, by_claim: int, allowed: tuple[int, ...]) -> Answer | None:
        """Fills the slots from `index` on, given what is already chosen and what each constraint still allows."""
        if index == len(self._slots):
            return ()
        slot = self._slots[index]
        if index and slot.claim != self._slots[index - 1].claim:
            by_claim = 0
        if self._is_hopeless(index, by_pod):
            return None
        for position, choice in enumerate(slot.choices):
            count = choice.selected.bit_count() if choice.count is None else choice.count
            if not count or by_claim.bit_count() + count > MOST_DEVICES:
                continue
            free = ~by_claim if choice.is_admin else ~(self._taken | by_pod)
            if self._with_bug and position and choice.count is None:
                ways = self._picks_with_bug(choice, slot.choices[0], free, allowed)
            else:
                picks = self._picks(choice, (choice.selected | choice.erring) & free, count, allowed)
                ways = ((devices, 0, left) for devices, left in picks)
            for devices, strays, left in ways:
                both = devices | strays
                if (by_claim | both).bit_count() > MOST_DEVICES:
                    break
                if (rest := self._fill(index + 1, by_pod | both, by_claim | both, left)) is not None:
                    return (index, position, devices), (index, 0, strays), *rest
        return None

    def _picks_with_bug(
        self, choice: Choice, first: Choice, free: int, allowed: tuple[int, ...]
    ) -> Iterator[tuple[int, int, tuple[int, ...]]]:
        """One device of `choice`, with all but one of those that `first` asks for."""
        if first.count is None:
            count, others = first.selected.bit_count(), first.selected & (first.selected - 1)
        else:
            count, others = first.count, first.selected | first.erring
        for device, left in self._picks(choice, choice.selected & -choice.selected & free, 1, allowed) if count else ():
            for strays, finally_left in self._picks(first, others & free & ~device, count - 1, left):
                yield device, strays, finally_left

    def _picks(
        self, choice: Choice, candidates: int, count: int, allowed: tuple[int, ...]
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each way to take `count` of the candidates, with what the constraints allow after it."""
        if not count:
            yield 0, allowed
            return
        for constraint in choice.constraints:
            candidates &= allowed[constraint] | choice.erring
        while candidates.bit_count() >= count or candidates & choice.erring:
            self._steps += 1
            device = candidates & -candidates
            if device & choice.erring or self._steps > _MOST_STEPS:
                raise _AbortError(choice.error if device & choice.erring else GAVE_UP)
            candidates ^= device
            left = list(allowed)
            for constraint in choice.constraints:
                left[constraint] = next(group for group in self._constraints[constraint] if group & device)
            for others, finally_left in self._picks(choice, candidates, count - 1, tuple(left)):
                yield device | others, finally_left

    def _is_hopeless(self, index: int, by_pod: int) -> bool:
        """Whether some run of the remaining slots wants more devices than they have between them.

        Without it, nine requests for one of eight devices would be tried in every order.
        """
        wanted = offered = 0
        for slot in self._slots[index:]:
            if any(choice.erring or choice.is_admin for choice in slot.choices):
                return False
            own = 0
            for choice in slot.choices:
                own |= choice.selected & ~(self._taken | by_pod)
            least = min(choice.count or 1 for choice in slot.choices)
            wanted, offered = wanted + least, offered | own
            if own.bit_count() < least or offered.bit_count() < wanted:
                return True
        return False
