"""Stands in for the claim controller: it makes claims from templates, and frees those whose pods are done."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from pumice.api.admission import Invalid, Refused
from pumice.api.claims import DELETE_PROTECTION, Claim, PodClaim, User
from pumice.api.kinds import CLAIM_TEMPLATE, DEVICE_CLASS, POD, RESOURCE_CLAIM, RESOURCE_QUOTA
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.sim.cluster.server import ApiServer, Change, WriteError, object_of

_ENTRY_ANNOTATION = "resource.kubernetes.io/pod-claim-name"


class ClaimController:
    """Kubernetes' controller of ResourceClaims.

    It acts only on pods that it sees go, so a claim stays taken if the input leaves out the pod that uses it.
    """

    needed_for = frozenset({RESOURCE_CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS})

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._claims = server.store.of(RESOURCE_CLAIM)
        self._unserved: dict[str, None] = {}  # the keys of pods whose claims could not be made

    def follow(self, changes: list[Change]) -> list[Change]:
        """Acts on the changes, and returns them with those that it made."""
        batch = changes
        while batch:
            for change in batch:
                obj = object_of(change)
                if isinstance(obj, Pod):
                    if obj.spec.claims:
                        self._see_pod(obj, is_gone=obj is not change)
                elif self._unserved and obj.kind in (CLAIM_TEMPLATE, RESOURCE_QUOTA):
                    self._serve_again()
            batch = self._server.take_changes()
            changes = changes + batch
        return changes

    def furnish(self, pod: Pod) -> Pod:
        """Makes the claims that a pod lacks, as far as it can, and returns the pod with their names."""
        entries = tuple(entry if entry.key else replace(entry, key=self._make(pod, entry)) for entry in pod.spec.claims)
        if not all(entry.key for entry in entries):
            self._unserved[pod.key] = None
        if entries == pod.spec.claims:
            return pod
        document = msgspec.json.decode(pod.raw)
        status = document["status"] = document.get("status") or {}
        status["resourceClaimStatuses"] = (status.get("resourceClaimStatuses") or []) + [
            {"name": entry.name, "resourceClaimName": entry.key.partition("/")[2]}
            for entry in entries
            if entry not in pod.spec.claims
        ]
        return replace(pod, spec=replace(pod.spec, claims=entries), raw=msgspec.json.encode(document))

    def delete(self, claim: Any) -> None:
        """One that is in use stays, terminating, until its last user has gone."""
        if not claim.body.status.reserved_for:
            self._server.remove(claim)
        elif claim.deleted is None:
            self._server.update(claim, deleted=self._server.now)

    def _see_pod(self, pod: Pod, *, is_gone: bool) -> None:
        if is_gone or pod.status.ended:
            for claim in self._claims_of(pod):
                self._release(claim, pod)
        elif self._server.store.get(POD, pod.key) is pod:  # else a later change will bring it up
            if pod.deleted is None and (furnished := self.furnish(pod)) is not pod:
                self._server.update(furnished)
            elif pod.node_name:
                for claim in self._claims_of(pod):
                    self._reserve(claim, pod)

    def _serve_again(self) -> None:
        keys, self._unserved = self._unserved, {}
        for pod in filter(None, map(self._server.store.of(POD).get, keys)):
            self._see_pod(pod, is_gone=False)

    def _claims_of(self, pod: Pod) -> list[Claim]:
        return list(filter(None, map(self._claims.get, dict.fromkeys(entry.key for entry in pod.spec.claims))))

    def _make(self, pod: Pod, entry: PodClaim) -> str:
        """The key of the claim, or an empty string."""
        store = self._server.store
        for key, claim in store.owned(RESOURCE_CLAIM, pod.uid).items():
            if claim.annotations.get(_ENTRY_ANNOTATION) == entry.name:
                return key
        if (template := store.get(CLAIM_TEMPLATE, f"{pod.namespace}/{entry.template}")) is None:
            return ""
        spec = msgspec.json.decode(template.raw).get("spec") or {}
        given = spec.get("metadata") or {}
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "generateName": f"{pod.name}-{entry.name}-",
            "namespace": pod.namespace,
            "annotations": (given.get("annotations") or {}) | {_ENTRY_ANNOTATION: entry.name},
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        } | ({"labels": given["labels"]} if given.get("labels") else {})
        while True:
            try:
                return self._server.post(RESOURCE_CLAIM, {"metadata": metadata, "spec": spec.get("spec") or {}}).key
            except WriteError:
                continue  # the generated name is taken
            except (Invalid, Refused):
                return ""

    def _reserve(self, claim: Claim, pod: Pod) -> None:
        """For a pod that came bound. A reservation that was written by hand cannot know the UID that it would get."""
        users = claim.body.status.reserved_for
        if claim.body.status.allocation is not None and all(user.uid != pod.uid for user in users):
            self._set_users(
                claim, [*(user for user in users if user.name != pod.name), User("pods", pod.name, pod.uid)]
            )

    def _release(self, claim: Claim, pod: Pod) -> None:
        users = claim.body.status.reserved_for
        left = [user for user in users if user.uid != pod.uid]
        if not left and (claim.deleted is not None or any(owner.uid == pod.uid for owner in claim.owners)):
            self._server.remove(claim)
        elif len(left) < len(users):
            self._set_users(claim, left)

    def _set_users(self, claim: Claim, users: Iterable[User]) -> None:
        status: Json = {"reservedFor": [msgspec.to_builtins(user) for user in users]}
        if not status["reservedFor"]:
            status = dict.fromkeys(("reservedFor", "allocation", "devices"))
            finalizers = [name for name in claim.body.metadata.finalizers if name != DELETE_PROTECTION]
            self._server.patch(claim, {"metadata": {"finalizers": finalizers or None}})
        self._server.patch(claim, {"status": status}, status=True)
