"""DynamicResources."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from pumice.api.claims import DELETE_PROTECTION, MOST_USERS, AllocationResult, Claim, Request, User
from pumice.api.effects import Create, Patch
from pumice.api.kinds import DEVICE_CLASS, POD, RESOURCE_CLAIM
from pumice.api.pod import Pod
from pumice.api.selectors import NodeSelector
from pumice.api.wire import printable
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import gang_key
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache
from pumice.framework.plugin import Allocator
from pumice.framework.steps import Binding, Step
from pumice.plugins.dra import writes
from pumice.plugins.dra.claim_tracker import ClaimAllocation, ClaimTracker, Share, claim_id
from pumice.plugins.dra.demand import least_devices, usage_of
from pumice.plugins.dra.extended import ExtendedClaim, ExtendedNeed, requests_of, unlisted
from pumice.plugins.dra.search import Demand, Unsatisfiable
from pumice.plugins.dra.slices import unknown_field
from pumice.plugins.dra.verdicts import READS, Verdicts

_MOST_SEARCHES = 256


class ClaimRequests(NamedTuple):
    """What a pod's claims ask for. It names few of them, so that pods with equal claim specs share answers."""

    refusal: str = ""
    demands: tuple[Demand, ...] = ()  # of the claims that have no devices yet
    pins: tuple[NodeSelector, ...] = ()  # where the devices of the others can be used
    is_wide: bool = False
    idle: tuple[str, ...] = ()  # the keys of claims whose devices no placed pod has
    in_common: tuple[str, ...] = ()  # those that a gang's members may share: the gang then needs fewer devices
    extended: tuple[ExtendedNeed, ...] = ()  # a claim serves each of these on the nodes that do not list its resource

    def on_nodes_without(self, resources: Iterable[str]) -> tuple[Demand, ...]:
        needs = [need for need in self.extended if need.resource in resources]
        return (*self.demands, (requests_of(needs), ())) if needs else self.demands


class DynamicResources(Allocator[ClaimRequests]):
    """The DRA plugin. Claims and slices are not among its `kinds`: the tracker wakes only the pods concerned."""

    name = "DynamicResources"
    reads = READS
    kinds = (DEVICE_CLASS,)
    by_template = True
    staged = ClaimAllocation

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        cluster.expected_devices = partial(least_devices, cluster)
        self._tracker = cluster.shared(ClaimTracker)
        self._claims = cluster.store.of(RESOURCE_CLAIM)
        self._classes = cluster.object_log(DEVICE_CLASS)
        self._classes_seen = self._classes.end
        self._verdicts: LruCache[tuple[Demand, ...], Verdicts] = LruCache(cluster.caches, _MOST_SEARCHES)
        cluster.watch(
            DEVICE_CLASS, lambda old, new: cluster.touch_rows(cluster.nodes.row_of.values(), Reads.NODE_DEVICES)
        )

    def ask(self, pod: Pod) -> ClaimRequests | None:
        tracker = self._tracker
        extended = tracker.extended.needs(pod)
        if not pod.spec.claims and not extended:
            return None
        tracker.catch_up()
        try:
            claims = self._claims_of(pod)
            demands = self._demands(claims)
            is_wide = bool(demands) and self._verdicts_on(demands).search.may_take_remote()
        except Unsatisfiable as refusal:
            return ClaimRequests(str(refusal))
        if self._extended_claim(pod) is not None:
            extended = ()
        for need in extended:
            with suppress(Unsatisfiable):  # it may yet go to a node that lists the resource
                is_wide = is_wide or self._verdicts_on(((need.requests, ()),)).search.may_take_remote()
        allocated = [(claim, allocation) for claim in claims if (allocation := tracker.allocation(claim))]
        return ClaimRequests(
            demands=demands,
            pins=tuple([allocation.node_selector for _, allocation in allocated if allocation.node_selector]),
            is_wide=is_wide,
            idle=tuple([claim.key for claim, _ in allocated if self._is_idle(claim)]),
            in_common=tuple(
                [each.key for each in pod.spec.claims if each.name and not each.template and gang_key(pod)]
            ),
            extended=extended,
        )

    def refuse(self, ask: ClaimRequests) -> str | None:
        return ask.refusal or None

    def is_wide(self, ask: ClaimRequests) -> bool:
        return ask.is_wide

    def concerns(self, ask: ClaimRequests, pod: Pod) -> bool:
        return bool(pod.spec.claims or self._tracker.extended.needs(pod))

    def reject(self, ask: ClaimRequests, nodes: Nodes) -> dict[str, Mask]:
        found = self._reject_by_node(ask, nodes) if ask.extended else self._reject(ask.demands, nodes)
        if ask.pins:
            elsewhere = np.logical_or.reduce([~nodes.matching_any(pin) for pin in ask.pins])
            for mask in found.values():
                elsewhere &= ~mask
            found["resourceclaim not available on the node"] = elsewhere
        return found

    def row_test(self, ask: ClaimRequests) -> Callable[[int], bool] | None:
        if ask.pins or not (ask.demands or ask.extended):
            return None

        def fits(row: int) -> bool:
            try:
                return not (demands := self._demands_on(ask, row)) or not self._verdicts_on(demands).of_row(row)
            except Unsatisfiable:
                return False

        return fits

    def details(self, ask: ClaimRequests, row: int) -> tuple[str, ...]:
        try:
            return tuple(self._verdicts_on(self._demands_on(ask, row)).search.details(row))
        except Unsatisfiable:
            return ()

    def allocate(self, ask: ClaimRequests, pod: Pod, row: int) -> ClaimAllocation | None:
        tracker, resources = self._tracker, self._unlisted(ask, row)
        needs = tuple([need for need in ask.extended if need.resource in resources])
        if not pod.spec.claims and not needs:
            return None
        tracker.catch_up()
        to_make = ExtendedClaim.of(pod, needs) if needs else None
        try:
            claims = self._claims_of(pod)
            ids = [claim_id(claim) for claim in claims if tracker.allocation(claim) is None]
            ids += [f"{pod.namespace}/{to_make.name}"] if to_make else []
            demands = ask._replace(demands=self._demands(claims)).on_nodes_without(resources)
            found = self._verdicts_on(demands).search.allocate(row, self.cluster.nodes.names[row], ids) if ids else []
        except Unsatisfiable:
            found = None
        if found is None:  # a trial has changed the pod's claims since it was asked
            return None
        fresh = iter(found)
        given = [(claim, tracker.allocation(claim) or next(fresh)) for claim in claims]
        made = Share(ids[-1], ids[-1], next(fresh), to_make) if to_make else None
        return self._claim_allocation(pod, given, lambda claim: next(iter(tracker.user_uids(claim)), pod.uid), made)

    def holding(self, pod: Pod) -> ClaimAllocation | None:
        if not pod.spec.claims:
            return None
        held = [
            (claim, claim.body.status.allocation)
            for claim in filter(None, map(self._claims.get, dict.fromkeys(entry.key for entry in pod.spec.claims)))
            if claim.body.status.allocation is not None and _is_reserved(claim, pod)
        ]
        return self._claim_allocation(pod, held, lambda claim: claim.body.status.reserved_for[0].uid) if held else None

    def prepare(self, claimed: ClaimAllocation, binding: Binding) -> Step:
        tracker, patches = self._tracker, []
        tracker.catch_up()
        if (step := self._make_extended_claim(claimed, binding)) is not None:
            return step
        for share in claimed.shares:
            claim = tracker.claim_of(share)
            if claim is None or claim.deleted is not None:
                return Step(failure=f"claim {share.key} got deleted in the meantime")
            written = claim.body.status.allocation
            # An allocation that was given up may still land, beside another of the same device. The watch shows them
            # in order, so whoever would use the later one sees both here.
            if self._is_contested(share.allocation) and not any(pod.node_name for pod in tracker.placed_users(claim)):
                return Step(failure=f"a device of claim {share.key} got allocated to another in the meantime")
            if written is not None and not written.devices.is_same(share.allocation.devices):
                return Step(failure=f"claim {share.key} got allocated elsewhere in the meantime")
            if claim.uid in tracker.dropping:  # that write may still land, so nothing may rest on the claim before it
                patches.append(replace(tracker.dropping[claim.uid]))
            elif written is None and DELETE_PROTECTION not in claim.body.metadata.finalizers:
                patches.append(writes.protect(claim))
            elif written is None or not _is_reserved(claim, binding.pod):
                # All at once, or the members of a gang would take as many rounds of conflicts as there are of them.
                patches.append(writes.reserve(claim, share.allocation, tracker.placed_users(claim), self.cluster.store))
        return Step(ready=not patches, writes=patches, awaits=[(RESOURCE_CLAIM, share.key) for share in claimed.shares])

    def release(self, claimed: ClaimAllocation, binding: Binding) -> Step:
        tracker, pod, patches = self._tracker, binding.pod, []
        tracker.catch_up()
        # If another scheduler has bound the pod, it runs on what the claims say.
        for claim in filter(None, map(tracker.claim_of, () if pod.node_name else claimed.shares)):
            if _is_reserved(claim, pod) or (self._is_contested(claim.body.status.allocation) and self._is_idle(claim)):
                users = claim.body.status.reserved_for
                others = [user for user in users if user.uid != pod.uid and not tracker.is_waiting(claim, user)]
                patches.append(self._keep_only(claim, others))
        return Step(ready=not patches, writes=patches)

    def is_clearing(self, ask: ClaimRequests, row: int) -> bool:
        return bool(self._demands_on(ask, row)) and self._tracker.is_clearing(row)

    def unblock(self, ask: ClaimRequests) -> list[Patch]:
        self._tracker.catch_up()
        return [
            self._keep_only(claim, []) for claim in map(self._claims.get, ask.idle) if claim and self._is_idle(claim)
        ]

    def _claim_allocation(
        self,
        pod: Pod,
        given: list[tuple[Claim, AllocationResult]],
        first_user: Callable[[Claim], str],
        made: Share | None = None,
    ) -> ClaimAllocation:
        """A shared claim is charged to the queue of its first user."""
        shares = [Share(claim.key, claim_id(claim), allocation) for claim, allocation in given]
        paid_for = [
            (claim.key, claim.body.spec.devices.requests, allocation)
            for claim, allocation in given
            if first_user(claim) == pod.uid
        ]
        if made is not None and made.to_make is not None:
            shares.append(made)
            paid_for.append((made.key, requests_of(made.to_make.needs), made.allocation))
        return ClaimAllocation(shares=tuple(shares), usage=usage_of(pod, paid_for, self._tracker.extended.resource_of))

    def _reject(self, demands: tuple[Demand, ...], nodes: Nodes) -> dict[str, Mask]:
        try:
            return self._verdicts_on(demands).reject(nodes) if demands else {}
        except Unsatisfiable as refusal:  # its class has gone since the pod was asked
            return {str(refusal): ~nodes.none()}

    def _reject_by_node(self, ask: ClaimRequests, nodes: Nodes) -> dict[str, Mask]:
        """A pod with extended resources has other demands on the nodes whose device plugins offer them."""
        resources = tuple([need.resource for need in ask.extended])
        column = nodes.table.coded(("unlisted", resources), partial(unlisted, resources=resources))
        found: dict[str, Mask] = {}
        for lacked in column.values:
            if lacked is not None and (alike := column.among([lacked], nodes.rows)).any():
                for reason, mask in self._reject(ask.on_nodes_without(lacked), nodes).items():
                    found[reason] = found.get(reason, nodes.none()) | (mask & alike)
        return found

    def _unlisted(self, ask: ClaimRequests, row: int) -> tuple[str, ...]:
        node = self.cluster.nodes.objects[row]
        return unlisted(node, (need.resource for need in ask.extended)) if node and ask.extended else ()

    def _demands_on(self, ask: ClaimRequests, row: int) -> tuple[Demand, ...]:
        return ask.on_nodes_without(self._unlisted(ask, row)) if ask.extended else ask.demands

    def _extended_claim(self, pod: Pod) -> Claim | None:
        """The one that an earlier attempt has left with devices. The pod then uses it as it would any claim."""
        claim = self._claims.get(_extended_key(pod))
        is_usable = claim is not None and _is_made_for(claim, pod) and self._tracker.allocation(claim) is not None
        return claim if is_usable else None

    def _make_extended_claim(self, claimed: ClaimAllocation, binding: Binding) -> Step | None:
        """The claim exists, and the pod names it, before it gets devices: so those are found again after a restart."""
        pod = binding.pod
        share, named = next((each for each in claimed.shares if each.to_make), None), _extended_key(pod)
        write: Create | Patch
        if share is None or share.to_make is None:
            if not named or any(each.key == named for each in claimed.shares):
                return None
            write = writes.name_extended_claim(pod, None)
        elif (claim := self._claims.get(share.key)) is None:
            write = writes.create(share.to_make, pod)
        elif not _is_made_for(claim, pod) or _sizes(claim.body.spec.devices.requests) != _sizes(
            requests_of(share.to_make.needs)
        ):
            return Step(failure=f"claim {share.key} exists, but is not the one for the pod's extended resources")
        elif named == share.key:
            return None
        elif (POD, pod.key) in binding.wrote:
            return Step(failure="the API server drops extendedResourceClaimStatus: turn on DRAExtendedResource")
        else:
            write = writes.name_extended_claim(pod, share.to_make)
        return Step(writes=[write], awaits=[(POD, pod.key), *((RESOURCE_CLAIM, each.key) for each in claimed.shares)])

    def _keep_only(self, claim: Claim, users: list[User]) -> Patch:
        patch = self._tracker.dropping[claim.uid] = writes.keep_only(claim, users)
        return patch

    def _claims_of(self, pod: Pod) -> list[Claim]:
        claims: dict[str, Claim] = {}
        for entry in pod.spec.claims:
            if entry.is_extended and self._extended_claim(pod) is None:
                continue
            if not entry.key:
                raise Unsatisfiable(f'ResourceClaim not created yet from template "{printable(entry.template)}"')
            if (claim := self._claims.get(entry.key)) is None:
                raise Unsatisfiable(f'could not find ResourceClaim "{printable(entry.key)}"')
            if claim.deleted is not None:
                raise Unsatisfiable(f'resourceclaim "{claim.name}" is being deleted')
            if entry.template and not _is_made_for(claim, pod):
                raise Unsatisfiable(f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)")
            if field := claim.body.spec.unknown_field:
                raise Unsatisfiable(unknown_field(f"ResourceClaim {claim.key}", field))
            if len(users := self._tracker.user_uids(claim)) >= MOST_USERS and pod.uid not in users:
                raise Unsatisfiable("resourceclaim in use")
            claims[claim.key] = claim
        return list(claims.values())

    def _demands(self, claims: list[Claim]) -> tuple[Demand, ...]:
        wanted = (claim.body.spec.devices for claim in claims if self._tracker.allocation(claim) is None)
        return tuple([(each.requests, each.constraints) for each in wanted])

    def _is_contested(self, allocation: AllocationResult | None) -> bool:
        return allocation is not None and any(map(self._tracker.inventory.is_contested, allocation.devices.results))

    def _is_idle(self, claim: Claim) -> bool:
        """Whether deallocating it would harm no one, and would let its pod choose again or give devices back."""
        tracker, status = self._tracker, claim.body.status
        if status.allocation is None or not (status.allocation.node_selector or status.reserved_for):
            return False
        return not tracker.placed_users(claim) and all(tracker.is_waiting(claim, user) for user in status.reserved_for)

    def _verdicts_on(self, demands: tuple[Demand, ...]) -> Verdicts:
        if self._classes_seen != self._classes.end:
            self._classes_seen, self._verdicts = self._classes.end, LruCache(self.cluster.caches, _MOST_SEARCHES)
        return self._verdicts.get(demands) or self._verdicts.put(demands, Verdicts(self.cluster, demands))


def _is_reserved(claim: Claim, pod: Pod) -> bool:
    return any(user.uid == pod.uid for user in claim.body.status.reserved_for)


def _is_made_for(claim: Claim, pod: Pod) -> bool:
    return any(owner.controller and owner.uid == pod.uid for owner in claim.owners)


def _extended_key(pod: Pod) -> str:
    return next((entry.key for entry in pod.spec.claims if entry.is_extended), "")


def _sizes(requests: Iterable[Request]) -> list[tuple[str, str, int]]:
    """The part of a claim that its queue is charged by. A webhook may add to the rest."""
    return [(name, each.device_class_name, each.count) for one in requests for name, each in one.options().items()]
