"""Which claims have which devices: by the objects, and by the placements whose writes are yet to come."""

from __future__ import annotations

from msgspec import Struct

from pumice.api.claims import AllocationResult, Claim, User
from pumice.api.effects import Patch
from pumice.api.kinds import DEVICE_TAINT_RULE, POD, RESOURCE_CLAIM, RESOURCE_SLICE
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Allocation, Placement
from pumice.cluster.placements import PlacementIndex
from pumice.plugins.dra.extended import NAME_INFIX, ExtendedClaim, ExtendedResources
from pumice.plugins.dra.inventory import Inventory
from pumice.plugins.indexes import remove_under


def claim_id(claim: Claim) -> str:
    """Its UID. But a claim for extended resources has devices before it exists, so it goes by its key."""
    return claim.key if NAME_INFIX in claim.name else claim.uid


class Share(Struct, frozen=True, gc=False):
    """A pod's use of one claim."""

    key: str
    claim_id: str
    allocation: AllocationResult
    to_make: ExtendedClaim | None = None


class ClaimAllocation(Allocation, frozen=True, kw_only=True):
    """The devices of all of one pod's claims."""

    shares: tuple[Share, ...]


class ClaimTracker(PlacementIndex):
    """The allocation and the placed users of each claim.

    A device stays taken until its claim is deallocated, even after its pods have gone.
    The one exception is a claim whose users are all bound but not placed, which happens only inside a trial: it counts
    as deallocated, as it would be once they were evicted.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.inventory = Inventory(cluster.nodes)
        self.extended = ExtendedResources(cluster, self.inventory)
        self.dropping: dict[str, Patch] = {}  # by a claim's UID: a write that drops users from its present version
        self._cluster = cluster
        self._claims = cluster.store.of(RESOURCE_CLAIM)
        self._users: dict[str, dict[str, tuple[Pod, Share]]] = {}  # by claim ID and the placed pod's UID
        self._counted: dict[str, AllocationResult] = {}  # by claim ID
        self._unused: dict[str, Claim] = {}  # by claim ID: those that are reserved, but for no placed pod
        self._stale: dict[str, str] = {}  # the keys of claims, by ID
        cluster.watch(RESOURCE_CLAIM, self._claim_changed)
        cluster.watch(RESOURCE_SLICE, lambda old, new: self._devices_changed(self.inventory.replace(old, new)))
        cluster.watch(DEVICE_TAINT_RULE, lambda old, new: self._devices_changed(self.inventory.replace_rule(old, new)))

    def catch_up(self) -> None:
        super().catch_up()
        while self._stale:
            self._recount(*self._stale.popitem())

    def clear(self) -> None:
        self._stale |= {share.claim_id: share.key for users in self._users.values() for _, share in users.values()}
        self._stale |= {claim_id(claim): key for key, claim in self._claims.items()}
        self._users.clear()

    def count(self, placement: Placement, sign: int) -> None:
        pod = placement.pod
        for share in (
            share for claimed in placement.allocations if type(claimed) is ClaimAllocation for share in claimed.shares
        ):
            self._stale[share.claim_id] = share.key
            if sign > 0:
                self._users.setdefault(share.claim_id, {})[pod.uid] = pod, share
            else:
                remove_under(self._users, share.claim_id, pod.uid)

    def allocation(self, claim: Claim) -> AllocationResult | None:
        return self._counted.get(claim_id(claim))

    def placed_users(self, claim: Claim) -> list[Pod]:
        return [pod for pod, _ in self._users.get(claim_id(claim), {}).values()]

    def user_uids(self, claim: Claim) -> list[str]:
        """Those for whom it is reserved or is about to be, oldest first."""
        return list(
            dict.fromkeys(
                [*(user.uid for user in claim.body.status.reserved_for), *self._users.get(claim_id(claim), ())]
            )
        )

    def claim_of(self, share: Share) -> Claim | None:
        claim = self._claims.get(share.key)
        return claim if claim is not None and claim_id(claim) == share.claim_id else None

    def pod_of(self, claim: Claim, user: User) -> Pod | None:
        pod = self._cluster.store.get(POD, f"{claim.namespace}/{user.name}")
        return pod if pod is not None and pod.uid == user.uid else None

    def is_waiting(self, claim: Claim, user: User) -> bool:
        """Whether a reservation is left from an attempt to bind a pod that has no node now."""
        pod = self.pod_of(claim, user)
        return pod is not None and self._cluster.is_waiting(pod)

    def is_clearing(self, row: int) -> bool:
        """Whether a node has devices whose pods are done, which the claim controller is about to free."""
        self.catch_up()
        return any(
            self.inventory.reaches(row, claim.body.status.allocation.devices.results)
            for claim in self._unused.values()
            if claim.body.status.allocation and all(pod is None or pod.status.ended for pod in self._pods_of(claim))
        )

    def _pods_of(self, claim: Claim) -> list[Pod | None]:
        return [self.pod_of(claim, user) for user in claim.body.status.reserved_for]

    def _recount(self, identity: str, key: str) -> None:
        claim, users = self._claims.get(key), self._users.get(identity)
        now = None
        self._unused.pop(identity, None)
        if claim is not None and claim_id(claim) == identity and claim.body.status.allocation is not None:
            now = claim.body.status.allocation if users or not self._is_vacated(claim) else None
            if not users and claim.body.status.reserved_for:
                self._unused[identity] = claim
        elif users:
            now = next(iter(users.values()))[1].allocation
        if now != (before := self._counted.pop(identity, None)):
            self.inventory.count(before.devices.results if before else (), -1)
            self.inventory.count(now.devices.results if now else (), 1)
        if now is not None:
            self._counted[identity] = now

    def _is_vacated(self, claim: Claim) -> bool:
        pods = self._pods_of(claim)
        placed = self._placements.by_uid
        return bool(pods) and all(
            pod and pod.node_name and not pod.status.ended and pod.uid not in placed for pod in pods
        )

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        claim = new or old
        assert claim is not None
        drop = self.dropping.get(claim.uid)
        if drop is not None and (new is None or new.resource_version != drop.target.resource_version):
            del self.dropping[claim.uid]
        # What a bound pod holds is read from its claims, which may be seen after it.
        cluster = self._cluster
        for user in {user.uid: user for each in (old, new) if each for user in each.body.status.reserved_for}.values():
            if (pod := self.pod_of(claim, user)) is not None and pod.node_name:
                cluster.update_pod(pod, pod)
        before = self._counted.get(claim_id(claim))
        self._stale[claim_id(claim)] = claim.key
        self.catch_up()
        if (after := self._counted.get(claim_id(claim))) != before:
            results = [result for each in (before, after) if each for result in each.devices.results]
            slices = self.inventory.slices_of(results)
            local = [slice_ for slice_ in slices if slice_.spec.node_name]
            cluster.touch_rows(self.inventory.rows_reaching(local), Reads.NODE_DEVICES)
            # Whoever could take those is tried afresh each time.
            cluster.changes.supplied |= any(map(self.inventory.reaches_far, slices))

    def _devices_changed(self, rows: set[int]) -> None:
        self._cluster.touch_rows(rows, Reads.NODE_DEVICES)
        self.extended.recount(rows)
