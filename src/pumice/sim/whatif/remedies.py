"""The smallest changes that would start a job, each proved by a rehearsal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from pumice.sim.whatif import room, smaller
from pumice.sim.whatif.changes import Finish, Remedy
from pumice.sim.whatif.finishing import in_its_way
from pumice.sim.whatif.limits import Backlog, limits_on, locks_on
from pumice.sim.whatif.search import Adjustment, Starts, least, remedy, switch
from pumice.sim.whatif.waiting_job import WaitingJob


def find_remedies(
    case: WaitingJob, backlog: Backlog, starts: Starts, can_afford: Callable[[int], bool]
) -> Iterator[Remedy]:
    """For a job that does not start as things are. `can_afford` says whether so many trials may go on one detail."""
    locks, limits = locks_on(case), limits_on(case)
    others = max(backlog.terms["pods"] - len(case.pods), 0)
    quota = [lever for each in limits if (lever := each.lever(backlog)).most]

    def proved(*levers: Adjustment, only_the_guess: bool = False) -> list[Remedy]:
        steps = least(levers, starts, only_the_guess=only_the_guess)
        return [] if steps is None else [remedy(levers, steps)]

    # With too few nodes, quota alone can help only by letting it in to evict.
    found = proved(*quota, *locks, only_the_guess=case.lack > 0) if quota or locks else []
    yield from found
    for levers in room.other_nodes(case) if case.pods and not found else ():
        yield from proved(*levers, *quota, *locks)
    for levers in smaller.fewer_pods(case, limits):
        yield from proved(*levers, *locks)
    for levers in smaller.smaller_pods(case) if case.pods else ():
        finer = [lever for each in limits if (lever := each.lever(backlog, grain=smaller.grain(each.resource))).most]
        yield from proved(*levers, *finer, *locks)

    pods, guess = in_its_way(case, limits, others)
    rest = [*(lever for each in limits if (lever := each.lever(backlog, once_empty=True)).most), *locks]
    if pods and (steps := least([_finishing(pods, guess), *rest], starts)) and steps[0]:
        besides, pods = remedy(rest, steps[1:]), pods[: steps[0]]
        if can_afford(len(pods)):
            pods = _needed(pods, lambda fewer: starts((Finish(tuple(fewer)), *besides)))
        eased = [Adjustment(lever.change, count, count) for lever, count in zip(rest, steps[1:], strict=True)]
        if len(pods) == steps[0] or not besides:
            yield Finish(tuple(pods)), *besides
        else:
            yield from proved(switch(Finish(tuple(pods))), *eased)

    for levers in room.more_nodes(case, others) if case.pods and not found else ():
        yield from proved(*levers, *quota, *locks)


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
