"""Finding the least of a change that starts a job.

Arithmetic gives a guess, and only trials decide. More is not always better, since room may tempt a job that is further
ahead. So nothing is inferred: a result was seen to start the job, and to fail with one step less of any part.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pumice.sim.whatif.changes import Change, Remedy

Starts = Callable[[Remedy], bool]

_REACHES = (0, 1 / 64, 1 / 8, 1)  # how far from the guess towards the most


class Adjustment(NamedTuple):
    """A change that comes in steps. No steps are no change."""

    change: Callable[[int], Change]
    guess: int = 1  # enough, if nothing else were waiting
    most: int = 1  # enough for all that waits
    for_those_ahead: int = 0  # so many more than the guess, if the jobs ahead of it in line must start too


def switch(change: Change) -> Adjustment:
    return Adjustment(lambda _: change)


def least(adjustments: Sequence[Adjustment], starts: Starts, *, only_the_guess: bool = False) -> list[int] | None:
    """How many steps of each adjustment start the job; None if no setting that was tried does."""
    settings = [
        [each.guess + int(reach * max(each.most - each.guess, 0)) for each in adjustments] for reach in _REACHES
    ]
    settings.insert(1, [each.guess + min(each.for_those_ahead, max(each.most - each.guess, 0)) for each in adjustments])
    for steps in settings[:1] if only_the_guess else settings:
        if starts(remedy(adjustments, steps)):
            return _minimized(adjustments, steps, starts)
    return None


def remedy(adjustments: Sequence[Adjustment], steps: Sequence[int]) -> Remedy:
    return tuple(adjustment.change(count) for adjustment, count in zip(adjustments, steps, strict=True) if count)


def _minimized(adjustments: Sequence[Adjustment], steps: list[int], starts: Starts) -> list[int]:
    before: list[int] = []
    while steps != before:  # lowering one may leave slack in another
        before = steps.copy()
        for index, adjustment in enumerate(adjustments):

            def works(count: int, index: int = index) -> bool:
                return starts(remedy(adjustments, [*steps[:index], count, *steps[index + 1 :]]))

            steps[index] = _fewest(steps[index], adjustment.guess, works)
    return steps


def _fewest(enough: int, guess: int, works: Callable[[int], bool]) -> int:
    if guess < enough and works(guess):
        enough = guess
    if not enough or not works(enough - 1):
        return enough
    enough, too_few = enough - 1, guess if guess < enough else 0
    if not too_few and works(0):
        return 0
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        enough, too_few = (middle, too_few) if works(middle) else (enough, middle)
    return enough
