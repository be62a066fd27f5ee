"""What one pod asks for, in the terms of a ResourceQuota."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from pumice.api.job import Task
from pumice.api.memos import memoized
from pumice.api.pod import Pod, PodSpec
from pumice.api.pod_decoding import WirePodSpec
from pumice.api.quantity import Amounts, read_millis, spell, to_amounts
from pumice.api.requests import Container, Requests
from pumice.api.wire import Wire, read

_LIMITED = ("cpu", "memory", "ephemeral-storage")


class _Template(Wire, frozen=True):
    """A pod template, for its `spec`."""

    spec: Raw = Raw()


class Demand(NamedTuple):
    """One pod's PriorityClass, and its amounts under the names that a ResourceQuota uses."""

    priority_class: str
    amounts: dict[str, int]

    @staticmethod
    def of(task: Task) -> Demand:
        return _demand(bytes(read(task.template, _Template).spec))

    @staticmethod
    def of_pod(pod: Pod) -> Demand:
        return _demand(bytes(read(pod.raw, _Template).spec) or b"{}")

    @staticmethod
    def of_spec(spec: bytes) -> Demand:
        return _demand(spec)

    @staticmethod
    def of_fields(spec: PodSpec) -> Amounts:
        """For a pod whose document is not at hand. Its limits are those of its containers alone."""
        return _terms(spec.requests, tuple([(tuple(each.limits.items()), each.lasting) for each in spec.containers]))


def spell_term(term: str, amount: int) -> str:
    return spell(term.removeprefix("requests.").removeprefix("limits."), amount)


@memoized(1024)
def spell_terms(terms: Amounts, pods: int) -> dict[str, str]:
    return {term: spell_term(term, amount * pods) for term, amount in terms}


@memoized(1024)
def _terms(requests: Requests, limits: tuple[tuple[Amounts, bool], ...]) -> Amounts:
    containers = tuple(Container("", dict(given), {}, not lasting, lasting) for given, lasting in limits)
    return tuple(sorted(_in_quota_terms(requests, Requests.of(containers, {}, {}), {}).items()))


def _in_quota_terms(requests: Requests, limits: Requests, overhead: dict[str, int]) -> dict[str, int]:
    amounts = {"pods": 1, "count/pods": 1}
    for name, amount in requests.amounts:
        amounts[name] = amounts[f"requests.{name}"] = amount
    limited = ((name, amount) for name, amount in limits.amounts if name in _LIMITED)
    return amounts | {f"limits.{name}": amount + overhead.get(name, 0) for name, amount in limited}


@memoized(256)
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
    return Demand(pod.priority_class_name, _in_quota_terms(requests, limits, dict(to_amounts(overhead))))
