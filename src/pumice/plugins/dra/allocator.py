"""The search for devices, on nothing but sets of bits. Nodes with the same hardware share one allocator.

It finds the answer that kube-scheduler would: the first in the order of claims, requests, options and devices.
Counters and shared capacities are a list of amounts beside the bits, and it is empty where no device has any.

Kubernetes 1.34 has a bug. When a prioritised list falls back on an option that asks for all devices, it takes the
first of them, and then goes on as if it were filling the list's first option. Which nodes fit is decided with the bug,
to agree with it. But a node that can give what the claim really asks for does so.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pumice.api.claims import MOST_DEVICES
from pumice.plugins.dra.consumption import Consumption, Remaining

NO_DEVICES = "cannot allocate all claims"
GAVE_UP = "timed out trying to allocate devices"

_MOST_STEPS = 50_000  # in place of kube-scheduler's timeout, which would make answers depend on the machine
_MOST_ANSWERS = 4096


Consumptions = tuple[tuple[int, Consumption], ...]
"""Each with its device."""


class Choice(NamedTuple):
    """One option of a request, on one node."""

    selected: int
    count: int | None  # type: ignore[assignment]  # None for all that are selected
    is_admin: bool
    constraints: tuple[int, ...]  # those that bear on it, by position
    erring: int
    error: str
    barred: int  # those of the selected that it cannot have, which a request for all of them does not get round
    shares: Consumptions  # what it would take of the capacity of each device that allows multiple allocations


class Slot(NamedTuple):
    """One request."""

    claim: int
    choices: tuple[Choice, ...]


class Groups(NamedTuple):
    """A constraint: the devices that have its attribute, in a set for each value."""

    sets: tuple[int, ...]
    is_distinct: bool  # its devices must be from different sets, and not from one


class Problem(NamedTuple):
    """Some requests on one sort of node."""

    slots: tuple[Slot, ...]
    constraints: tuple[Groups, ...]
    counters: Consumptions


class _State(NamedTuple):
    """What the devices that are chosen so far have left for the others."""

    allowed: tuple[int, ...]  # by each constraint
    remaining: Remaining


Answer = tuple[tuple[int, int, int], ...]
"""The positions of a slot and of its choice, and the devices that it gets."""


class _AbortError(Exception):
    """The end of a search that met a selector's error, or ran out of steps."""


class DeviceAllocator:
    """One problem, with its answer for each set of taken devices."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._answers: dict[tuple[int, Remaining], Answer | str] = {}
        self._bug_applies = any(choice.count is None for slot in problem.slots for choice in slot.choices[1:])
        self.matters = 0  # the devices that bear on the answer
        self.consumes = bool(problem.counters)  # whether what is `Remaining` bears on it
        for slot in problem.slots:
            for choice in slot.choices:
                self.matters |= choice.selected | choice.erring
                self.consumes |= bool(choice.shares)

    def solve(self, taken: int, remaining: Remaining) -> Answer | str:
        """The answer, or the reason why there is none."""
        key = taken & self.matters, remaining
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = _Attempt(self._problem, *key, with_bug=True).run()
            if self._bug_applies and not isinstance(answer, str):
                sound = _Attempt(self._problem, *key, with_bug=False).run()
                answer = answer if isinstance(sound, str) else sound
            self._answers[key] = answer
        return answer


class _Attempt:
    """One backtracking search."""

    def __init__(self, problem: Problem, taken: int, remaining: Remaining, *, with_bug: bool) -> None:
        self._with_bug = with_bug
        self._slots = problem.slots
        self._constraints = problem.constraints
        self._counters = dict(problem.counters)
        self._taken = taken
        self._remaining = remaining
        self._steps = 0
        self._shareable = sum({device for slot in self._slots for each in slot.choices for device, _ in each.shares})
        if self._counters or self._shareable:
            self._slots = tuple(Slot(slot.claim, tuple(map(self._narrowed, slot.choices))) for slot in self._slots)
        # By the position of a counter: the devices for which it is the scarcest, and the least that one of them takes.
        self._rivals: dict[int, tuple[int, int]] = {}
        for device, consumed in problem.counters:
            if not device & self._shareable and (taking := [each for each in consumed if each[1]]):
                position, amount = min(taking, key=lambda each: (remaining.amounts[each[0]] // each[1], each[1]))
                rivals, least = self._rivals.get(position, (0, amount))
                self._rivals[position] = rivals | device, min(least, amount)

    def run(self) -> Answer | str:
        allowed = tuple(sum(constraint.sets) for constraint in self._constraints)
        try:
            answer = self._fill(0, 0, 0, 0, _State(allowed, self._remaining))
        except _AbortError as stop:
            return str(stop)
        except RecursionError:
            return GAVE_UP
        return NO_DEVICES if answer is None else answer

    def _narrowed(self, choice: Choice) -> Choice:
        """Without the devices for which too little is left from the start. "All" means those with capacity enough."""
        amounts, in_use = self._remaining
        full = sum(device for device, share in choice.shares if _after(amounts, share) is None)
        short = sum(device for device, consumed in self._counters.items() if _after(amounts, consumed) is None)
        return choice._replace(selected=choice.selected & ~full, barred=choice.barred | (short & ~in_use))

    def _fill(self, index: int, by_pod: int, by_claim: int, size: int, state: _State) -> Answer | None:
        """Fills the slots from `index` on, given the whole devices that are chosen and how many the claim has."""
        if index == len(self._slots):
            return ()
        slot = self._slots[index]
        if index and slot.claim != self._slots[index - 1].claim:
            by_claim = size = 0
        if self._is_hopeless(index, by_pod, state.remaining):
            return None
        for position, choice in enumerate(slot.choices):
            count = choice.selected.bit_count() if choice.count is None else choice.count
            if not count or size + count > MOST_DEVICES:
                continue
            free = ~by_claim if choice.is_admin else ~(self._taken | by_pod)
            if self._with_bug and position and choice.count is None:
                ways = self._picks_with_bug(choice, slot.choices[0], free, state)
            else:
                picks = self._picks(choice, (choice.selected | choice.erring) & free, count, state)
                ways = ((devices, 0, left) for devices, left in picks)
            for devices, strays, left in ways:
                both = devices | strays
                whole, grown = both & ~self._shareable, size + both.bit_count()
                if grown > MOST_DEVICES:
                    break
                if (rest := self._fill(index + 1, by_pod | whole, by_claim | whole, grown, left)) is not None:
                    return (index, position, devices), (index, 0, strays), *rest
        return None

    def _picks_with_bug(
        self, choice: Choice, first: Choice, free: int, state: _State
    ) -> Iterator[tuple[int, int, _State]]:
        """One device of `choice`, with all but one of those that `first` asks for."""
        if first.count is None:
            count, others = first.selected.bit_count(), first.selected & (first.selected - 1)
        else:
            count, others = first.count, first.selected | first.erring
        for device, left in self._picks(choice, choice.selected & -choice.selected & free, 1, state) if count else ():
            for strays, finally_left in self._picks(first, others & free & ~device, count - 1, left):
                yield device, strays, finally_left

    def _picks(self, choice: Choice, candidates: int, count: int, state: _State) -> Iterator[tuple[int, _State]]:
        """Each way to take `count` of the candidates, with what is left after it."""
        if not count:
            yield 0, state
            return
        candidates &= ~choice.barred | choice.erring
        for constraint in choice.constraints:
            candidates &= state.allowed[constraint] | choice.erring
        while candidates.bit_count() >= count or candidates & choice.erring:
            self._steps += 1
            device = candidates & -candidates
            if device & choice.erring or self._steps > _MOST_STEPS:
                raise _AbortError(choice.error if device & choice.erring else GAVE_UP)
            candidates ^= device
            if (left := self._take(choice, device, state)) is not None:
                for others, finally_left in self._picks(choice, candidates, count - 1, left):
                    yield device | others, finally_left

    def _take(self, choice: Choice, device: int, state: _State) -> _State | None:
        remaining = state.remaining
        if device & self._shareable or device in self._counters:
            consumed = () if device & remaining.in_use else self._counters.get(device, ())
            consumed += next((share for each, share in choice.shares if each == device), ())
            if (amounts := _after(remaining.amounts, consumed)) is None:
                return None
            remaining = Remaining(amounts, remaining.in_use | (device & self._shareable))
        allowed = list(state.allowed)
        for constraint in choice.constraints:
            sets, is_distinct = self._constraints[constraint]
            alike = next(each for each in sets if each & device)
            allowed[constraint] = allowed[constraint] & ~alike if is_distinct else alike
        return _State(tuple(allowed), remaining)

    def _is_hopeless(self, index: int, by_pod: int, remaining: Remaining) -> bool:
        """Whether some run of the remaining slots wants more devices than they have between them.

        Without it, nine requests for one of eight devices would be tried in every order.
        """
        wanted = offered = 0
        for slot in self._slots[index:]:
            if any(choice.erring or choice.is_admin for choice in slot.choices):
                return False
            own = 0
            for choice in slot.choices:
                own |= choice.selected & ~(self._taken | by_pod | choice.barred)
            least = min(choice.count or 1 for choice in slot.choices)
            if not own & self._shareable:
                wanted, offered = wanted + least, offered | own
            if self._most_at_once(own, remaining) < least or self._most_at_once(offered, remaining) < wanted:
                return True
        return False

    def _most_at_once(self, devices: int, remaining: Remaining) -> int:
        """An upper bound on how many of some devices can be had together, since partitions exclude each other."""
        most = devices.bit_count()
        for position, (rivals, least) in self._rivals.items():
            most -= max(0, (devices & rivals).bit_count() - max(0, remaining.amounts[position]) // least)
        return most


def _after(amounts: tuple[int, ...], consumed: Consumption) -> tuple[int, ...] | None:
    """What is left after a consumption, or None if there is too little for it."""
    left = list(amounts)
    for position, amount in consumed:
        left[position] -= amount
        if left[position] < 0:
            return None
    return tuple(left)
