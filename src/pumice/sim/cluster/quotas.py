"""ResourceQuotas: what each has in use, and what it keeps out. The server has a ledger only once there is a quota."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from pumice.api import kinds
from pumice.api.admission import Invalid, Refused
from pumice.api.demand import Demand, spell_term
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.quantity import millis
from pumice.api.quota import ResourceQuota, ScopeRequirement
from pumice.api.store import Store
from pumice.api.wire import Json

Usage = Mapping[str, int]  # thousandths for the cpu terms, whole units for the rest

_COUNTED_BY_PLURAL = ("services", "configmaps", "secrets", "persistentvolumeclaims", "replicationcontrollers")
_REQUIRED = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


@dataclass(slots=True)
class _Account:
    """One ResourceQuota, with what it has in use."""

    quota: ResourceQuota
    hard: dict[str, int]
    used: Counter[str] = field(default_factory=Counter)

    def charge(self, obj: Object) -> Usage:
        if not all(_in_scope(obj, each) for each in self.quota.body.spec.requirements):
            return {}
        return {name: amount for name, amount in _usage(obj).items() if amount and name in self.hard}


class QuotaLedger:
    """The use of every ResourceQuota, kept up to date with the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._accounts: dict[str, dict[str, _Account]] = {}  # by namespace and key
        self._stale: dict[str, _Account] = {}

    def check(self, obj: Object) -> None:
        """Raises `Refused` if a quota has no room for a new object, or `Invalid` if it does not say what it takes."""
        for account in self._accounts.get(obj.namespace, {}).values():
            charge, name = account.charge(obj), account.quota.name
            if isinstance(obj, Pod) and (faults := list(_unspecified(obj, account))):
                raise Invalid(faults)
            if over := sorted(term for term, size in charge.items() if account.used[term] + size > account.hard[term]):
                asked, used, most = (
                    ",".join(f"{term}={spell_term(term, amounts[term])}" for term in over)
                    for amounts in (charge, account.used, account.hard)
                )
                raise Refused(f"exceeded quota: {name}, requested: {asked}, used: {used}, limited: {most}")

    def follow(self, old: Object | None, new: Object | None) -> None:
        """Takes in a change that the store already holds."""
        for obj, sign in ((old, -1), (new, 1)):
            for account in self._accounts.get(obj.namespace, {}).values() if obj else ():
                assert obj is not None
                for term, amount in account.charge(obj).items():
                    account.used[term] += sign * amount
                    self._stale[account.quota.key] = account
        if (changed := new or old) and changed.kind is kinds.RESOURCE_QUOTA:
            self._reopen(changed.namespace, changed.key)

    def take_statuses(self) -> Iterator[tuple[ResourceQuota, Json]]:
        stale, self._stale = self._stale, {}
        for account in stale.values():
            quota = account.quota
            used = {term: spell_term(term, account.used[term]) for term in account.hard}
            dropped = dict.fromkeys((quota.body.status.hard | quota.body.status.used).keys() - used.keys())
            hard = {term: str(quantity) for term, quantity in quota.body.spec.hard.items()}
            yield quota, {"hard": dropped | hard, "used": dropped | used}

    def _reopen(self, namespace: str, key: str) -> None:
        quota, accounts = self._store.get(kinds.RESOURCE_QUOTA, key), self._accounts.setdefault(namespace, {})
        if quota is None:
            del accounts[key]
            self._stale.pop(key, None)
        elif key in accounts and accounts[key].quota.body.spec == quota.body.spec:
            accounts[key].quota = quota
        else:
            account = accounts[key] = self._stale[key] = _Account(quota, dict(_limits(quota)))
            for kind in kinds.ALL:
                if kind.namespaced and (kind is not kinds.RESOURCE_QUOTA or _counts_quotas(account)):
                    for obj in self._store.of(kind).values():
                        if obj.namespace == namespace:
                            account.used.update(account.charge(obj))


def _counts_quotas(account: _Account) -> bool:
    return any(term.endswith("resourcequotas") for term in account.hard)


def _limits(quota: ResourceQuota) -> Iterator[tuple[str, int]]:
    for term, quantity in quota.body.spec.hard.items():
        try:
            yield term, millis(quantity) // (1 if term.rpartition(".")[2] == "cpu" else 1000)
        except FieldError:
            continue  # only one with a UID gets here unchecked


def _usage(obj: Object) -> Usage:
    kind = obj.kind
    if isinstance(obj, Pod):
        # An extended resource is counted only under `requests.`.
        amounts = {} if obj.status.ended else Demand.of_pod(obj).amounts
        counted = {term: size for term, size in amounts.items() if "/" not in term or term.startswith("requests.")}
        return counted | {"count/pods": 1}
    usage = {f"count/{kind.plural}.{kind.group}".rstrip("."): 1}
    if kind.plural in _COUNTED_BY_PLURAL or kind is kinds.RESOURCE_QUOTA:
        usage[kind.plural] = 1
    if kind is kinds.PERSISTENT_VOLUME_CLAIM:
        storage, storage_class = _storage(obj)
        usage["requests.storage"] = storage
        prefix = f"{storage_class}.storageclass.storage.k8s.io"
        usage |= {f"{prefix}/requests.storage": storage, f"{prefix}/{kind.plural}": 1}
    return usage


def _storage(claim: Object) -> tuple[int, str]:
    try:
        spec = msgspec.json.decode(claim.raw)["spec"]
        return -(-millis(spec["resources"]["requests"]["storage"]) // 1000), spec.get("storageClassName") or ""
    except (KeyError, TypeError, FieldError):
        return 0, ""  # claims are not validated


def _in_scope(obj: Object, requirement: ScopeRequirement) -> bool:
    scope = requirement.scope_name
    if not isinstance(obj, Pod) or scope == "VolumeAttributesClass":
        return False
    spec = obj.spec
    if scope == "PriorityClass":
        named = spec.priority_class
        holds = named in requirement.values if requirement.operator in ("In", "NotIn") else bool(named)
        return holds == (requirement.operator in ("In", "Exists"))
    if scope == "CrossNamespacePodAffinity":
        affinity = msgspec.json.encode(msgspec.json.decode(obj.raw)["spec"].get("affinity"))
        return b'"namespaces":["' in affinity or b'"namespaceSelector":{' in affinity
    if scope.endswith("Terminating"):
        return (spec.deadline_seconds is not None) == (scope == "Terminating")
    return any(term in Demand.of_pod(obj).amounts for term in _REQUIRED) == (scope == "NotBestEffort")


def _unspecified(pod: Pod, account: _Account) -> Iterator[FieldError]:
    for term in _REQUIRED:
        if term in account.hard:
            side, _, resource = term.rpartition(".")
            lacking = [
                c.name for c in pod.spec.containers if resource not in (c.limits if side == "limits" else c.requests)
            ]
            applies = lacking and all(_in_scope(pod, each) for each in account.quota.body.spec.requirements)
            if applies and not msgspec.json.decode(pod.raw)["spec"].get("resources"):
                message = f"failed quota: {account.quota.name}: must specify {term} for: {','.join(lacking)}"
                yield FieldError("spec.containers", message)
