"""What one pod of a task asks for, in the terms of a ResourceQuota."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from pumice.api.job import Task
from pumice.api.pod_decoding import WirePodSpec
from pumice.api.quantity import read_millis, to_amounts
from pumice.api.requests import Container, Requests
from pumice.api.wire import Wire, read

_LIMITED = ("cpu", "memory", "ephemeral-storage")


class _Template(Wire, frozen=True):
    spec: Raw


class Demand(NamedTuple):
    priority_class: str
    amounts: dict[str, int]

    @staticmethod
    def of(task: Task) -> Demand:
        return _demand(bytes(read(task.template, _Template).spec))


@lru_cache(maxsize=256)
def _demand(spec: bytes) -> Demand:
    pod = read(spec, WirePodSpec)
    containers = [Container.of(each, "", init=True) for each in pod.init_containers]
    containers += [Container.of(each, "", init=False) for each in pod.containers]
    overhead, pod_limits = read_millis(pod.overhead, ""), read_millis(pod.resources.limits, "")
    # A limit stands in for a missing request, as it will once the API server has the pod.
    asking = tuple(replace(each, requests=each.limits | each.requests) for each in containers)
    pod_requests = {name: size for name, size in pod_limits.items() if all(name not in c.requests for c in asking)}
    requests = Requests.of(asking, pod_requests | read_millis(pod.resources.requests, ""), overhead)
    limits = Requests.of(tuple(replace(each, requests=each.limits) for each in containers), pod_limits, {})
    amounts = {"pods": 1, "count/pods": 1}
    for name, amount in requests.amounts:
        amounts[name] = amounts[f"requests.{name}"] = amount
    extra = dict(to_amounts(overhead))
    amounts |= {f"limits.{name}": amount + extra.get(name, 0) for name, amount in limits.amounts if name in _LIMITED}
    return Demand(pod.priority_class_name, amounts)
