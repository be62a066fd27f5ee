"""Placing a gang's minimum: all of it or none."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pumice.api.kinds import PERSISTENT_VOLUME_CLAIM
from pumice.api.pod import Pod
from pumice.api.requests import Requests
from pumice.api.storage import claimed_size, is_bound
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Placement, role_of
from pumice.cluster.jobs import Job
from pumice.cluster.network import Domain
from pumice.cluster.queues import OverLimit
from pumice.framework.runtime import PodClass
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.placement.capacity import Capacity, PodSet
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom
from pumice.scheduler.placement.search import find_assignments, nodes_to_share_on, pinned, zones_to_gather_in

Place = Callable[[Pod, PodClass], Placement | None]
"""Places one pod in the trial that is open, if it can."""


def place_minimum(picker: NodePicker, gang: Gang, unit: PendingUnit) -> Placed | Blocked:
    """While every gang has fitted, checking first would only add to the cost of placing them."""
    if not picker.all_gangs_have_fitted and len(unit.pods) > 1 and (blocked := sure_to_fail(picker, gang, unit)):
        picker.all_gangs_have_fitted = False
        return blocked
    limits_met: list[OverLimit] = []
    place, any_fit = pod_placer(picker, gang, limits_met), False
    for order in orders_to_try(picker.cluster, unit.pods):
        with picker.cluster.trial() as trial:
            placed = fill_minimum(picker, gang, order, place)
            if gang.is_ready:
                trial.keep()
                picker.all_gangs_have_fitted = picker.all_gangs_have_fitted is not False
                return Placed(placed)
            any_fit |= bool(placed)
    was_unchecked, picker.all_gangs_have_fitted = picker.all_gangs_have_fitted, False
    if was_unchecked and len(unit.pods) > 1 and (blocked := sure_to_fail(picker, gang, unit)):
        return blocked
    if any_fit and not limits_met and (placed := place_by_search(picker, gang, PodSet.of(unit), place)):
        return Placed(placed)
    return Blocked(limits_met)


def sure_to_fail(picker: NodePicker, gang: Gang, unit: PendingUnit) -> Blocked | None:
    """Why a gang's minimum cannot fit, if arithmetic shows it."""
    size = unit.size
    if gang.job is not None and (limit := _limit_in_way(picker, gang.job, unit, size)):
        return Blocked([limit])
    return None if OpenRoom(picker, unit.pods).could_take(size) else Blocked()


def _limit_in_way(picker: NodePicker, job: Job, unit: PendingUnit, size: int) -> OverLimit | None:
    cluster, pods = picker.cluster, unit.pods
    if not (job.queue.is_bounded or job.accounts or job.slots):
        return None
    if (limit := picker.limit_in_way(pods[0], job, unit.demand)) is None:
        return None
    # The demand is only a guess if other pods could make up the minimum, or if it depends on the devices they get.
    templates = {id(pod.spec): pod for pod in pods}.values()
    if size < len(pods) and len({pod.spec.requests for pod in templates}) > 1:
        return None
    if any(pod.spec.claims or picker.pod_class(pod).allocators for pod in templates):
        return None
    if any(pod.uid in cluster.reservations.by_uid or picker.is_owed_room(pod) for pod in pods):
        return None  # what is reserved for them already counts against the limit
    is_held = job.queue in cluster.reservations.quota_holds  # which may let some of them pass
    return None if is_held and not all(picker.limit_in_way(pod, job, unit.demand) for pod in pods) else limit


def pod_placer(picker: NodePicker, gang: Gang, limits_met: list[OverLimit]) -> Place:
    """Places a gang's pods, and notes the limits that stand in their way."""
    cluster = picker.cluster

    def place(pod: Pod, pod_class: PodClass) -> Placement | None:
        found = picker.placement(pod, pod_class, gang.job or cluster.job_of(pod, gang), gang)
        if isinstance(found, Placement):
            cluster.placements.settle(found)
            return found
        if found is not None:
            limits_met.append(found)
        return None

    return place


def place_by_search(
    picker: NodePicker, gang: Gang, pod_set: PodSet, place: Place, domain: Domain | None = None
) -> list[Placement]:
    """For after placing pods one by one has failed."""
    domain = domain or picker.cluster.network.tree.top
    sharers, nodes = nodes_to_share_on(picker, pod_set, domain)
    if any(_gather_in(dict.fromkeys(sharers, node), domain, picker, gang, pod_set, place) for node in nodes):
        return _placed(gang, pod_set)
    for zone in zones_to_gather_in(picker, pod_set, domain):
        drawn = {pod.uid: zone for pod in pod_set.pods if pod.spec.terms and pod.spec.terms.near}
        if _gather_in(drawn, domain, picker, gang, pod_set, place) or _assign_in(zone, picker, gang, pod_set, place):
            break
    else:
        _assign_in(domain, picker, gang, pod_set, place)
    return _placed(gang, pod_set)


def _placed(gang: Gang, pod_set: PodSet) -> list[Placement]:
    return [gang.placements[pod.uid] for pod in pod_set.pods if pod.uid in gang.placements]


def _gather_in(
    drawn: dict[str, Domain], outer: Domain, picker: NodePicker, gang: Gang, pod_set: PodSet, place: Place
) -> bool:
    """`drawn` says, by UID, in which part of `outer` some of the pods must be."""
    room = picker.cluster.shared(Capacity)

    def place_inside(pod: Pod, pod_class: PodClass) -> Placement | None:
        return place(pod, room.confine(pod_class, drawn.get(pod.uid, outer)))

    with picker.cluster.trial() as trial:
        if fits := fill_pod_set(picker, gang, pod_set, pod_set.pods, place_inside):
            trial.keep()
        return fits


def _assign_in(domain: Domain, picker: NodePicker, gang: Gang, pod_set: PodSet, place: Place) -> bool:
    """Each assignment that the search finds must still pass every filter."""
    assignments, room, left = find_assignments(picker, pod_set, domain), picker.cluster.shared(Capacity), pod_set.least
    with picker.cluster.trial() as trial:
        for pod, row in assignments:
            pod_class = picker.pod_class(pod)
            left -= bool(
                place(pod, room.confine(pod_class, pinned(row))) or place(pod, room.confine(pod_class, domain))
            )
            if gang.is_ready if pod_set.is_minimum else not left:
                trial.keep()
                return True
    return False


def fill_pod_set(picker: NodePicker, gang: Gang, pod_set: PodSet, pods: list[Pod], place: Place) -> bool:
    """Places enough of the pods, in the order given, or as many as fit."""
    if pod_set.is_minimum:
        fill_minimum(picker, gang, pods, place)
        return gang.is_ready
    left = pod_set.least
    while True:  # a pod that must be near another may come before it
        missed = []
        for pod in pods:
            if place(pod, picker.pod_class(pod)) is None:
                missed.append(pod)
            elif not (left := left - 1):
                return True
        if len(missed) in (0, len(pods)):
            return False
        pods = missed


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
            yield (pods := largest_first)
    if any(pod.spec.claims or pod.spec.volumes for pod in pods):
        largest_first = sorted(pods, key=lambda pod: _claimed(cluster, pod), reverse=True)
        if largest_first != pods:
            yield largest_first


def fit_in_any_order(picker: NodePicker, pods: list[Pod]) -> bool:
    """Whether as many of them fit, whichever nodes the first ones take."""
    pod_class = picker.pod_class(pods[0])
    return not pod_class.wide and not pod_class.allocators and all(picker.pod_class(pod) is pod_class for pod in pods)


def _claimed(cluster: Cluster, pod: Pod) -> tuple[int, list[int]]:
    """How many devices a pod has yet to be given, and volumes of which sizes."""
    uses = pod.spec.volumes.claims if pod.spec.volumes else ()
    claims = (cluster.store.get(PERSISTENT_VOLUME_CLAIM, use.key) for use in uses)
    sizes = [claimed_size(claim) for claim in claims if claim is not None and not is_bound(claim)]
    return sum(count for _, count in cluster.expected_devices([pod])), sorted(sizes, reverse=True)


def fill_minimum(picker: NodePicker, gang: Gang, pods: list[Pod], place: Place) -> list[Placement]:
    """Places pods until the gang is ready or no more fit, starting with the tasks that have a minimum of their own."""
    placed: dict[str, Placement] = {}
    hopeless: set[tuple[PodClass, Requests]] = set()

    def attempt(pod: Pod) -> None:
        pod_class = picker.pod_class(pod)
        if (
            hopeless
            and (pod_class, pod.spec.requests) in hopeless
            and pod.uid not in picker.cluster.reservations.by_uid
        ):
            return
        if (placement := place(pod, pod_class)) is not None:
            placed[pod.uid] = placement
        elif not pod_class.wide and not picker.cluster.reservations.repelling:
            hopeless.add((pod_class, pod.spec.requests))

    # A pod that must be near another member may come before it, so go round again for as long as that helps.
    placed_before = -1
    while len(placed) > placed_before and not gang.is_ready:
        placed_before = len(placed)
        for pod in pods if gang.minimum.roles else ():
            if pod.uid not in placed and gang.lacks(role_of(pod)):
                attempt(pod)
        for pod in pods:
            if pod.uid not in placed and gang.ready_count < gang.minimum.members:
                attempt(pod)
    return list(placed.values())
