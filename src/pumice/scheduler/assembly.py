"""Placing a gang's minimum: all of it or none."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.placements import Placement, Trial
from pumice.framework.needs import Needs
from pumice.scheduler.chooser import Chooser


def place_gang(chooser: Chooser, gang: Gang, pods: list[Pod]) -> list[Placement] | None:
    for order in orders_to_try(chooser.cluster, pods):
        with chooser.cluster.trial() as trial:
            placed = fill_minimum(chooser, trial, gang, order)
            if gang.is_ready:
                trial.keep()
                return placed
    return None


def orders_to_try(cluster: Cluster, pods: list[Pod]) -> Iterator[list[Pod]]:
    """A small pod may take the only node that holds a large one, so a mixed gang gets a second try, largest first."""
    yield pods
    sizes = {pod.spec.requests for pod in pods}
    if len(sizes) > 1:
        totals = {
            name: float(cluster.nodes.resource(name).allocatable.sum()) or 1.0
            for name in {name for requests in sizes for name, _ in requests.amounts}
        }
        shares = {each: sorted((size / totals[name] for name, size in each.amounts), reverse=True) for each in sizes}
        largest_first = sorted(pods, key=lambda pod: shares[pod.spec.requests], reverse=True)
        if largest_first != pods:
            yield largest_first


def fill_minimum(chooser: Chooser, trial: Trial, gang: Gang, pods: list[Pod]) -> list[Placement]:
    """Places pods until the gang is ready or no more fit, starting with the tasks that have a minimum of their own."""
    placed: dict[str, Placement] = {}
    hopeless: set[Needs] = set()

    def place(pod: Pod) -> None:
        needs = chooser.judge(pod).needs(pod)
        if needs in hopeless:
            return
        if (placement := chooser.placement(pod, needs, gang)) is not None:
            placed[pod.uid] = placement
            trial.place(placement)
        elif not needs.wide and not chooser.cluster.nominees:
            hopeless.add(needs)

    # A pod that must be near another member may come before it, so go round again for as long as that helps.
    placed_before = -1
    while len(placed) > placed_before and not gang.is_ready:
        placed_before = len(placed)
        for pod in pods if gang.minimum.roles else ():
            if pod.uid not in placed and gang.lacks(role_of(pod)):
                place(pod)
        for pod in pods:
            if pod.uid not in placed and gang.standing < gang.minimum.members:
                place(pod)
    return list(placed.values())
