"""The smallest changes that would start a job, each proved by a dry run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from pumice.sim.whatif import room, smaller
from pumice.sim.whatif.changes import Finish, Remedy
from pumice.sim.whatif.finishing import in_its_way
from pumice.sim.whatif.limits import WaitingDemand, guarantees_to_lower, limits_on, prerequisites
from pumice.sim.whatif.search import Adjustment, Starts, least, remedy, switch
from pumice.sim.whatif.waiting_job import WaitingJob


def find_remedies(
    waiting: WaitingJob,
    demand: WaitingDemand,
    ahead: Mapping[str, int],
    starts: Starts,
    can_afford: Callable[[int], bool],
) -> Iterator[Remedy]:
    """For a job that does not start as things are.

    `ahead` is what the jobs ahead of it in line ask for. `can_afford` says whether so many trials may go on one detail.
    """
    required, limits = prerequisites(waiting), limits_on(waiting)
    others = max(demand.terms["pods"] - len(waiting.pods), 0)
    raises = (each.adjustment(demand, ahead=ahead.get(each.resource, 0)) for each in limits)
    quota = [each for each in raises if each.most]
    quota += guarantees_to_lower(waiting, demand)

    def proved(*adjustments: Adjustment, only_the_guess: bool = False) -> list[Remedy]:
        steps = least(adjustments, starts, only_the_guess=only_the_guess)
        return [] if steps is None else [remedy(adjustments, steps)]

    # With too few nodes, quota alone can help only by letting it in to evict.
    found = proved(*quota, *required, only_the_guess=waiting.lack > 0) if quota or required else []
    yield from found
    for adjustments in room.other_nodes(waiting) if waiting.pods and not found else ():
        yield from proved(*adjustments, *quota, *required)
    for adjustments in smaller.fewer_pods(waiting, limits):
        yield from proved(*adjustments, *required)
    for adjustments in smaller.smaller_pods(waiting) if waiting.pods else ():
        finer = [
            adjustment
            for each in limits
            if (adjustment := each.adjustment(demand, grain=smaller.grain(each.resource))).most
        ]
        yield from proved(*adjustments, *finer, *required)

    pods, guess = in_its_way(waiting, limits, others)
    rest = [
        *(adjustment for each in limits if (adjustment := each.adjustment(demand, once_empty=True)).most),
        *required,
    ]
    if pods and (steps := least([_finishing(pods, guess), *rest], starts)) and steps[0]:
        besides, pods = remedy(rest, steps[1:]), pods[: steps[0]]
        if can_afford(len(pods)):
            # The costliest are the last, and the first to be left out.
            pods = _needed(pods[::-1], lambda fewer: starts((Finish(tuple(fewer[::-1])), *besides)))[::-1]
        fixed = [Adjustment(adjustment.change, count, count) for adjustment, count in zip(rest, steps[1:], strict=True)]
        if len(pods) == steps[0] or not besides:
            yield Finish(tuple(pods)), *besides
        else:
            yield from proved(switch(Finish(tuple(pods))), *fixed)

    for adjustments in room.more_nodes(waiting, others, ahead) if waiting.pods and not found else ():
        yield from proved(*adjustments, *quota, *required)


def _finishing(pods: Sequence[str], guess: int) -> Adjustment:
    return Adjustment(lambda count: Finish(tuple(pods[:count])), max(guess, 1), len(pods))


def _needed(pods: list[str], works: Callable[[list[str]], bool]) -> list[str]:
    """Leaves out ever shorter runs of the pods, until not one can be spared."""
    run = max(len(pods) // 2, 1) if len(pods) > 8 else 1
    while True:
        count, start = len(pods), 0
        while start < len(pods):
            if (fewer := pods[:start] + pods[start + run :]) and works(fewer):
                pods = fewer
            else:
                start += run
        if run == 1 and len(pods) == count:
            return pods
        run = max(run // 4, 1)
