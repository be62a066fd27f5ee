"""One count of GPUs, however they are handed out: whole by a device plugin, in shares of a card, or through claims.

Other accelerators, such as NPUs and TPUs, count as GPUs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pumice.api.claims import Option, PodClaim, Result, SliceSpec, WirePodClaim, pod_claims
from pumice.api.demand import Demand
from pumice.api.errors import FieldError
from pumice.api.gpu_amounts import ACCELERATOR, Sizes, sizes
from pumice.api.job import Job
from pumice.api.kinds import CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_CLAIM
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.wire import Wire, read
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import CardAllocation, by_card, charge
from pumice.plugins.devices.pool import Pool
from pumice.plugins.dra.claim_tracker import ClaimAllocation, ClaimTracker, Share

Cards = tuple[tuple[str, float], ...]
"""Cards by name, with the part of each that is held."""


def are_wanted(pod: Pod) -> bool:
    """False if it is sure to hold none."""
    return bool(pod.spec.claims or sizes(pod.spec.requests.amounts).asked)


def offered(cluster: Cluster, node: Node) -> tuple[Sizes, tuple[str, ...]]:
    """What a node has, and the cards that it registers for sharing. Their plugin's counts are of slots, not GPUs."""
    row, cards, counted_in_slots = cluster.nodes.row_of[node.name], list[str](), set[str]()
    for pool in cluster.shared(Inventory).pools.values():
        pool.follow_nodes()
        if own := pool.cards.get(row):
            cards += [card.id for card in own]
            counted_in_slots |= pool.adapter.resources
    amounts = tuple(each for each in node.allocatable if each[0] not in counted_in_slots)
    return sizes(amounts), tuple(dict.fromkeys(cards))


def allocatable_in_cards(cluster: Cluster, node: Node) -> dict[str, int]:
    """For each resource that is named as whole GPUs are, but that the node counts in slots: how many cards it has."""
    row, counts = cluster.nodes.row_of[node.name], dict[str, int]()
    for pool in cluster.shared(Inventory).pools.values():
        pool.follow_nodes()
        if own := pool.cards.get(row):
            counts |= dict.fromkeys(_named_as_whole(pool), len(own))
    return counts


def held_in_cards(cluster: Cluster, placement: Placement) -> dict[str, float]:
    """The same for a pod: the sum of its parts of cards."""
    held: dict[str, float] = {}
    for each in placement.allocations:
        if isinstance(each, CardAllocation) and each.shares:
            pool = cluster.shared(Inventory).pools.get(each.shares[0].pool)
            parts = sum(part for _, part in parts_held(cluster, placement.row, each))
            held |= dict.fromkeys(_named_as_whole(pool) if pool else (), parts)
    return held


def _named_as_whole(pool: Pool) -> list[str]:
    return [name for name in sorted(pool.adapter.resources) if sizes(((name, 1),)).whole]


class Holdings:
    """What bound pods hold. A claim that several pods share counts for the first of them."""

    def __init__(self) -> None:
        self._claim_users: dict[str, dict[str, None]] = {}  # by the claim's UID: those of the pods

    def of(self, cluster: Cluster, pod: Pod, placement: Placement | None) -> tuple[float, int, int, Cards]:
        """Its GPUs, CPU and memory, and the cards among those GPUs. On a node that is not there, it holds nothing."""
        row = cluster.nodes.row_of.get(pod.node_name)
        if row is None or cluster.nodes.objects[row] is None:
            return 0, 0, 0, ()
        whole, _, cpu, memory = sizes(pod.spec.requests.amounts)
        cards: Cards = ()
        for allocation in placement.allocations if placement else ():
            if isinstance(allocation, CardAllocation):
                whole, cards = 0, cards + parts_held(cluster, row, allocation)
            elif isinstance(allocation, ClaimAllocation):
                for share in allocation.shares:
                    users = self._claim_users.setdefault(share.claim_id, {})
                    users[pod.uid] = None
                    cards += tuple(claimed(cluster, share)) if next(iter(users)) == pod.uid else ()
                if cards and any(entry.is_extended for entry in pod.spec.claims):
                    whole = 0  # the cards are what it requested
        return (round(whole + sum(part for _, part in cards), 6) if cards else whole), cpu, memory, cards

    def release(self, placement: Placement) -> Iterator[str]:
        """For a pod that has ended. Yields the UIDs of the pods for which its claims now count."""
        for allocation in placement.allocations:
            for share in allocation.shares if isinstance(allocation, ClaimAllocation) else ():
                users = self._claim_users.get(share.claim_id, {})
                users.pop(placement.pod.uid, None)
                if users:
                    yield next(iter(users))
                else:
                    self._claim_users.pop(share.claim_id, None)


def parts_held(cluster: Cluster, row: int, holding: CardAllocation) -> Cards:
    """By memory or, for a card that has none counted, by cores."""
    held = []
    for name, shares in by_card(holding.shares).items():
        if (pool := cluster.shared(Inventory).pools.get(shares[0].pool)) is None:
            continue
        pool.follow_nodes()
        if card := next((each for each in pool.cards.get(row, ()) if each.id == name), None):
            memory, cores, _ = charge(shares, card)
            part = memory / card.memory if card.memory else cores / card.cores if card.cores else 1
            held.append((name, round(min(part, 1), 6)))
    return tuple(held)


def published(spec: SliceSpec) -> list[str]:
    """The GPUs among a ResourceSlice's devices. Partitions that share a counter set are one GPU."""
    devices = spec.devices if ACCELERATOR.search(spec.driver) else ()
    names = (device.consumes_counters[0].counter_set if device.consumes_counters else device.name for device in devices)
    return [f"{spec.pool.name}/{name}" for name in dict.fromkeys(names)]


def claimed(cluster: Cluster, share: Share) -> Iterator[tuple[str, float]]:
    for result in filter(_takes_gpu, share.allocation.devices.results):
        name, fraction = cluster.shared(ClaimTracker).inventory.portion(result)
        yield f"{result.pool}/{name}", round(fraction, 6)


def _takes_gpu(result: Result) -> bool:
    return not result.admin_access and bool(ACCELERATOR.search(result.driver))


def asked_by_claims(store: Store, namespace: str, claims: Iterable[PodClaim]) -> int:
    """By each request's first choice. One for all of a node's devices counts as one."""
    total = 0
    for entry in (each for each in claims if not each.is_extended):
        if claim := store.get(RESOURCE_CLAIM, entry.key):
            requests = claim.body.spec.devices.requests
        elif template := store.get(CLAIM_TEMPLATE, f"{namespace}/{entry.template}"):
            requests = template.body.spec.spec.devices.requests
        else:
            continue
        firsts = (next(iter(request.options().values()), None) for request in requests)
        total += sum(option.count or 1 for option in firsts if option and _is_for_gpus(store, option))
    return total


def _is_for_gpus(store: Store, option: Option) -> bool:
    found = store.get(DEVICE_CLASS, option.device_class_name)
    texts = [option.device_class_name, *(each.cel.expression for each in (found.body.spec.selectors if found else ()))]
    return not option.admin_access and any(map(ACCELERATOR.search, texts))


class _ClaimingSpec(Wire, frozen=True):
    """A pod spec, for its `resourceClaims`."""

    resource_claims: tuple[WirePodClaim, ...] = ()


class _Template(Wire, frozen=True):
    """A pod template, for its `resourceClaims`."""

    spec: _ClaimingSpec = _ClaimingSpec()


def asked_by_job(store: Store, job: Job) -> float:
    """By its spec, since a Job that is not admitted has no pods."""
    total = 0.0
    for task in job.body.spec.tasks:
        try:
            amounts = tuple(each for each in Demand.of(task).amounts.items() if not each[0].startswith("requests."))
            claims = pod_claims(job.namespace, read(task.template, _Template).spec.resource_claims, ())
        except FieldError:
            continue  # the controller says what is wrong with it
        total += task.replicas * (sizes(amounts).asked + asked_by_claims(store, job.namespace, claims))
    return total
