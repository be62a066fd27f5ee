"""Pods, gathered under the names that their users know them by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pumice.api.objects import object_key
from pumice.api.operators.membership import job_key
from pumice.api.pod import Pod
from pumice.api.quantity import spell
from pumice.sim.explain import group_key


def by_workload(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    """By job or controller, else by PodGroup. Other pods go together when their names differ in a last number only."""
    gathered: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.owners and (owner := pod.controller):
            name = job[1] if (job := job_key(pod)) else object_key(pod.namespace, owner.name)
        else:
            name = (group_key(pod) if pod.annotations or pod.labels else "") or f"{pod.key.rstrip('0123456789')}*"
        gathered[name].append(pod)
    return {
        members[0].key if name.endswith("*") and len(members) == 1 else name: members
        for name, members in gathered.items()
    }


def requests_of(pod: Pod) -> str:
    amounts = sorted(pod.spec.requests.amounts, key=lambda pair: resource_order(pair[0]))
    return ", ".join(f"{spell(name, size)} {name}" for name, size in amounts) or "no resources"


def resource_order(name: str) -> tuple[bool, str]:
    """Devices first: they are what runs out."""
    return "/" not in name, name
